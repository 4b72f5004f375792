"""Several genotype files give what one file of the same calls gives."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from bayesgp.data.align import align
from bayesgp.errors import InputError
from bayesgp.io.read_genotypes import read_genotypes
from tests.io import files
from tests.io.files import NUCLEOTIDES, WITH_ALLELES, items, panel


def frame(genotypes):
    return pd.DataFrame(genotypes.dosage, genotypes.lines, genotypes.markers.index)


@pytest.mark.parametrize("seed", range(8))
def test_random_pieces_in_random_formats_add_up(seed, tmp_path):
    p, random = panel(seed, 20, 40), np.random.default_rng(seed)
    writers = list((WITH_ALLELES | NUCLEOTIDES).values())
    sources, expected = [], np.full_like(p.dosage, np.nan)
    for k in range(3):
        lines, markers = random.permutation(20)[:12], random.permutation(40)[:25]
        piece = p.swapped(random.random(40) < 0.5).take(lines, markers)
        (tmp_path / str(k)).mkdir()
        sources.append(random.choice(writers)(piece, tmp_path / str(k)))
        expected[np.ix_(lines, markers)] = p.dosage[np.ix_(lines, markers)]
    got = read_genotypes(sources, p.map)
    assert_array_equal(frame(got).reindex(index=p.lines, columns=p.markers), expected)
    assert not items(got, "conflicts")


def test_a_folder_with_plink_sets_indexes_and_the_map(tmp_path):
    p = panel()
    files.bed(p.take(markers=slice(20)), tmp_path)
    files.vcf(p.take(markers=slice(20, 30)), tmp_path, "h.vcf.gz")
    for name in ("h.vcf.gz.tbi", "g.log", "README.txt"):
        (tmp_path / name).write_bytes(b"\0\1")
    p.map.to_csv(tmp_path / "markers.csv", index=False)
    got = read_genotypes(tmp_path, tmp_path / "markers.csv")
    assert_array_equal(got.dosage, p.dosage)
    assert_array_equal(align(tmp_path, got, new_markers=tmp_path / "markers.csv").dosage, p.dosage)


def test_a_conflict_stays_missing_whatever_a_third_file_says():
    tables = [pd.DataFrame({"line": [n], "a": a, "b": 2}) for n, a in [("X 1", 0), ("x1", 2)] * 2]
    got = read_genotypes(tables[:3])
    assert_array_equal(got.dosage, [[np.nan, 2]])
    assert items(got, "conflicts") == ["X 1 (1)"]


def test_a_small_file_of_zeros_and_ones_is_coded_as_the_others():
    small = pd.DataFrame({"line": ["z"], "a": 0, "b": 1})
    large = pd.DataFrame({"line": ["x", "y"], "a": [0, 2], "b": [1, 2]})
    assert_array_equal(read_genotypes([small, large]).dosage, [[0, 1], [0, 1], [2, 2]])


def test_shared_lines_recount_a_table_of_numbers():
    p = panel(lines=30, markers=60, missing=0, inbred=True)
    second = p.swapped(np.arange(60) % 3 == 0).frame[10:]
    assert_array_equal(read_genotypes([p.frame[:20], second]).dosage, p.dosage)
    with pytest.raises(InputError, match="table 2 seems to be coded unlike"):
        read_genotypes([p.frame[:13], second])


def test_files_that_number_their_markers_afresh(tmp_path):
    p = panel()
    pieces = [p.take(markers=slice(k, k + 10)) for k in (0, 10, 20)]
    for piece, chromosome in zip(pieces, ["1A", "1B", "1D"], strict=True):
        piece.map = piece.map.assign(marker=p.markers[:10], chromosome=chromosome)
        files.vcf(piece, tmp_path, f"{chromosome}.vcf")
    assert_array_equal(read_genotypes(tmp_path).dosage, p.dosage)
