import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from bayesgp.data.align import align
from bayesgp.errors import InputError
from bayesgp.io.genes import read_genes
from bayesgp.io.read_genotypes import read_genotypes
from tests.io.files import items, panel

NAN = np.nan


@pytest.mark.parametrize(
    ("calls", "counted"),
    [
        (("Rht-D1a", "Rht-D1b_het", "Rht-D1b", "no call"), "Rht-D1b"),
        (("Rht-D1a", "Rht-D1a/Rht-D1b", "Rht-D1b", ""), "Rht-D1b"),
        (("no", "Sr24/Lr24_het", "Sr24/Lr24", "Sr24/Lr24_or_het"), "Sr24/Lr24"),
        (("**", "Ppd-D1a (het)", "Ppd-D1a", "Ppd-D1a?"), "Ppd-D1a"),
        (("2+12", "het", "5+10", "NA"), "5+10"),
        (("X:X", "X:Y", "Y:Y", "X:X_or_X:Y"), "Y"),
        (("A:A", "G:A", "G:G", "Uncallable"), "G"),
        (("0", "1", "2", ""), ""),
    ],
)
def test_random_sheets_give_their_dosages(calls, counted):
    codes = np.random.default_rng(len(calls[1])).permutation(np.arange(40) % 4)
    sheet = pd.DataFrame({"Entry": range(40), "Line": [f"L{i}" for i in range(40)]})
    genes = read_genes(sheet.assign(gene=np.array(calls)[codes]))
    assert_array_equal(genes.dosage[:, 0], np.array([0, 1, 2, NAN])[codes])
    assert genes.markers.loc["gene", ["counted_allele", "fixed_only"]].tolist() == [counted, True]


def test_a_gene_with_three_alleles_gives_a_marker_for_each_but_the_baseline():
    calls = ["no", "1AL", "1BL_het", "1BL"]
    genes = read_genes(pd.DataFrame({"line": list("wxyz"), "1RS": calls}))
    assert genes.markers.index.tolist() == ["1RS=1AL", "1RS=1BL"]
    assert_array_equal(genes.dosage.T, [[0, 2, 0, 0], [0, 0, 1, 2]])


def test_genes_join_by_name_and_new_lines_are_counted_alike():
    p = panel(lines=4)
    calls = ["Rht-D1b", "Rht-D1a", "Rht-D1a"]
    sheet = pd.DataFrame({"line": ["l 3", "007", "other"], "Rht-D1": calls})
    old = read_genotypes(p.frame, p.map, genes=sheet)
    assert_array_equal(old.dosage[:, -1], [NAN, 0, NAN, 2])
    assert items(old, "genes") == ["NA", "1E5"]
    new = align(p.frame[3:], old, ["Rht-D1"], genes=sheet[:1])
    assert_array_equal(new.dosage, old.dosage[3:])
    with pytest.raises(InputError, match="Rht-D1"):
        align(p.frame, old, ["Rht-D1"])


def test_the_real_gene_sheet(shared):
    path = shared / "data/gawn_kasp_2015/gene_calls.csv"
    typed = pd.read_csv(path).drop_duplicates("line", keep=False).set_index("line")["Rht-D1"]
    genes = read_genes(path)
    got = pd.DataFrame(genes.dosage, genes.lines, genes.markers.index)["Rht-D1"]
    assert_array_equal(got[typed.index], typed.map({"Rht-D1a": 0, "Rht-D1b_het": 1, "Rht-D1b": 2}))
