import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from bayesgp.errors import InputError
from bayesgp.io.read_genotypes import read_genotypes
from bayesgp.io.subgenomes import subgenomes_of, whole_chromosomes, why_no_subgenomes
from tests.io import files
from tests.io.files import items, panel


@pytest.mark.parametrize(
    ("names", "numbering", "expected"),
    [
        ("1A chr2B Chr7D chr1A_part2 1AS 3DL chrUn Un 0 scaffold_1", None, "ABDAAD----"),
        ("1A 1B 7R", None, "ABR"),
        ("1A 1C 7D Mrg01", None, "ACD-"),
        ("A01 A10 C09 chrA01_random chrAnn_random chrUnn_random", None, "AACAA-"),
        ("N1 N10 N11 N19", None, "AACC"),
        ("A13 D01 Ghir_D13", None, "ADD"),
        ("c1 c13 c14 c26", None, "AADD"),
        ("Arahy.01 Arahy.10 Arahy.11 B10", None, "AABB"),
        ("Fvb1-1 Fvb7-4", None, "--"),
        ("1A 1B 1C 1D", None, "----"),
        ("1H 7H", None, "--"),
        ("1 2 3 8 21", None, "-----"),
        ("1 2 3 8 21 0", "wheat-by-group", "ABDBD-"),
        ("1 2 3 8 chr21", "wheat-by-genome", "AAABD"),
        ("1 2 14", "durum-by-group", "ABB"),
        ("01 10 11 20", "peanut", "AABB"),
    ],
)
def test_subgenomes_from_names(names, numbering, expected):
    found = subgenomes_of(names.split(), numbering)
    assert "".join(found.get(name) or "-" for name in names.split()) == expected


def test_bare_numbers_are_never_guessed_and_a_column_overrides():
    p = panel(markers=21)
    table = p.map.assign(chromosome=np.arange(1, 22))
    markers = read_genotypes(p.frame, table).markers
    assert (markers["subgenome"] == "").all()
    assert "wheat-by-group, wheat-by-genome" in why_no_subgenomes(markers)
    with pytest.raises(InputError, match="has 14 chromosomes"):
        read_genotypes(p.frame, table, numbering="durum-by-group")
    stated = read_genotypes(p.frame, p.map.assign(Subgenome=["X", "Y", ""] * 7)).markers
    assert stated["subgenome"].tolist() == ["X", "Y", ""] * 7


def test_whole_chromosomes():
    names = ["chr1A_part2", "1AL", "Chr2b", "chrA01_random", "10", "chrUn", "0", "scaffold7", ""]
    whole = whole_chromosomes(pd.DataFrame({"chromosome": names}))
    assert whole.tolist() == ["1A", "1A", "2B", "A01", "10", "", "", "", ""]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.csv", "Our map\nSNP;Chr;Pos (cM)\nx1q;1B;2,5\nX0Q;1A;0\n"),
        ("m.txt", "# fjFile = MAP\nx1q\t1B\t2.5\nx0q\t1A\t0\n"),
        ("m.map", "1B x1q 0 2.5\n1A x0q 0 0\n"),
        ("m.csv", "marker,chromosome,position\nx0q,UNK,9\nx0q,1A,0\nx1q,1B,2.5\nx1q,1B,7\n"),
    ],
)
def test_maps_as_people_save_them(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    got = read_genotypes(panel(markers=3).frame, tmp_path / name)
    assert got.markers["subgenome"].tolist() == ["A", "B", ""]
    assert_array_equal(got.markers["position"], [0, 2.5, np.nan])
    assert items(got, "map")[-1] == "x2q"


def test_a_map_chooses_the_counted_allele_and_keeps_its_own_columns(tmp_path):
    p = panel()
    got = read_genotypes(files.vcf(p.swapped(), tmp_path), p.map.assign(r2=0.5))
    assert_array_equal(got.dosage, p.dosage)
    assert (got.markers["r2"] == 0.5).all()
    with pytest.raises(InputError, match="No marker is in both"):
        read_genotypes(p.frame, p.map.assign(marker="z" + p.map["marker"]))
