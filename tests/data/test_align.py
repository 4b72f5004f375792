import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from bayesgp.data.align import align, aligned_blocks
from bayesgp.errors import InputError
from bayesgp.io import wide_rows
from bayesgp.io.read_genotypes import read_genotypes
from tests.io import files
from tests.io.files import FORMATS, NUCLEOTIDES, WITH_ALLELES, Panel, items, panel


def trained(p):
    return read_genotypes(p.frame, p.map)


@pytest.mark.parametrize("form", [*WITH_ALLELES, *NUCLEOTIDES])
@pytest.mark.parametrize("lines", [slice(None), [5]])
def test_swapped_shuffled_and_absent_markers(form, lines, tmp_path):
    p, random = panel(2), np.random.default_rng(2)
    order = random.permutation(30)
    new = p.swapped(random.random(30) < 0.5).take(lines, order[:24])
    got = align(FORMATS[form](new, tmp_path), trained(p))
    expected = p.dosage[lines].copy()
    expected[:, order[24:]] = np.nan
    assert_array_equal(got.dosage, expected)
    assert set(items(got, "absent")) == {p.markers[j] for j in order[24:]}


def test_a_map_states_the_alleles_of_new_numbers(tmp_path):
    p = panel()
    new = p.swapped()
    assert_array_equal(align(new.frame, trained(p), new_markers=new.map).dosage, p.dosage)


@pytest.mark.parametrize(
    ("training", "expected"), [([0, 2], [0, 1, 1]), ([0, 1], [0, 2, 2]), ([-1, 1], [1, 2, 2])]
)
def test_a_line_of_zeros_and_ones_is_coded_as_the_training_file(training, expected):
    old = pd.DataFrame({"line": ["x", "y"], "a": training, "b": training, "c": training})
    new = pd.DataFrame({"line": ["z"], "a": 0, "b": 1, "c": 1})
    assert_array_equal(align(new, read_genotypes(old)).dosage, [expected])


def test_many_lines_of_zeros_and_ones_are_inbred():
    p = panel(lines=60, markers=60, inbred=True)
    assert_array_equal(align(p.frame / 2, trained(p)).dosage, p.dosage)


def test_the_other_strand_is_turned_and_symmetric_markers_left_out(tmp_path):
    p = panel(3)
    other = p.map.replace(dict(zip("ACGT", "TGCA", strict=True)))
    symmetric = (other["counted_allele"] == p.map["other_allele"]).to_numpy()
    got = align(files.vcf(Panel(p.dosage, p.lines, other), tmp_path), trained(p))
    assert 0 < symmetric.sum() < 20
    assert_array_equal(got.dosage, np.where(symmetric, np.nan, p.dosage))


def test_refusals(tmp_path):
    p = panel()
    with pytest.raises(InputError, match="have 5 of the fit's 30"):
        align(p.frame.iloc[:, :5], trained(p))
    with pytest.raises(InputError, match="fixed markers x0q"):
        align(p.frame.iloc[:, 1:], trained(p), required=["x0q"])
    letters = NUCLEOTIDES["A:G"](p, tmp_path)
    with pytest.raises(InputError, match="counted_allele"):
        align(letters, read_genotypes(p.frame))
    with pytest.raises(InputError, match="counted_allele"):
        align(p.frame, read_genotypes(letters))


@pytest.mark.parametrize(("form", "streams"), [("csv", 1), ("A:G", 1), ("bed", 1), ("AG", 0)])
@pytest.mark.parametrize("repeat", [[], [4]])
def test_blocks_add_up_to_the_whole(form, streams, repeat, tmp_path, monkeypatch):
    monkeypatch.setattr(wide_rows, "_CHARACTERS_AT_ONCE", 100)
    p = panel(lines=41)
    source = FORMATS[form](p.take([*range(41), *repeat]), tmp_path)
    blocks = list(aligned_blocks(source, trained(p), most_cells=200))
    assert (len(blocks) > 1) == (streams and not repeat)
    assert [line for block in blocks for line in block.lines] == p.lines
    assert_array_equal(np.vstack([block.dosage for block in blocks]), p.dosage)
