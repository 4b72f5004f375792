"""New lines in another coding are recounted or refused, and honest ones go through."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from bayesgp.cli.app import run
from bayesgp.data.align import align, aligned_blocks
from bayesgp.errors import InputError
from bayesgp.io import wide_rows
from bayesgp.io.read_genotypes import read_genotypes
from tests.io.files import items

MARKERS = 400
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def table(dosage, prefix="new"):
    lines = pd.Index([f"{prefix}{i}" for i in range(len(dosage))], name="line")
    return pd.DataFrame(dosage, lines, [f"m{j}" for j in range(MARKERS)], dtype=float)


def inbreds(random, frequency, count):
    calls = 2.0 * (random.random((count, MARKERS)) < frequency)
    return np.where(random.random(calls.shape) < 0.03, np.nan, calls)


def family(random, parents, count):
    crossovers = np.cumsum(random.random((count, MARKERS)) < 0.05, axis=1)
    return np.where((crossovers + random.integers(0, 2, (count, 1))) % 2, *parents)


@pytest.fixture(params=range(3))
def world(request):
    random = np.random.default_rng(request.param)
    frequency = random.uniform(0.05, 0.95, MARKERS)
    fitted = read_genotypes(table(inbreds(random, frequency, 100), "old"))
    return random, frequency, fitted, inbreds(random, frequency, 60)


def test_honest_lines_are_untouched(world):
    random, frequency, fitted, new = world
    distant = inbreds(random, random.beta(2.3 * frequency, 2.3 * (1 - frequency)), 40)  # Fst 0.3
    families = [family(random, new[k : k + 2], 50) for k in (10, 12)]
    hybrids = (new[:1] + new[1:]) / 2
    for reference in (fitted, read_genotypes(table(families[1], "old"))):
        for calls in (new, new[:1], new[:2], new[:5], families[0], distant, distant[:1], hybrids):
            assert_array_equal(align(table(calls), reference).dosage, calls)
    assert_array_equal(align(table(new, "old"), fitted).dosage, new)  # other lines, same names


def test_a_population_that_counts_the_other_allele_is_recounted(world):
    _, _, fitted, new = world
    got = align(table(2 - new), fitted)
    assert_array_equal(got.dosage, new)
    assert len(items(got, "alleles")) == MARKERS


def test_other_codings_are_refused_unless_trusted(world):
    random, _, fitted, new = world
    partly = np.where(random.random(MARKERS) < 0.3, 2 - new, new)
    dart = np.where(new > 0, 3 - new, new)
    dart[0, 0] = 2
    pasted = np.vstack([new[:30], 2 - new[30:]])
    for calls in (2 - new[:2], partly, new[:, random.permutation(MARKERS)], dart, pasted):
        with pytest.raises(InputError, match="--trust-coding"):
            align(table(calls), fitted)
        assert_array_equal(align(table(calls), fitted, trust_coding=True).dosage, calls)
    assert_array_equal(align(table(2 - new[:2]), fitted, coding="2/1/0").dosage, new[:2])


def test_shared_lines_settle_each_marker(world):
    random, _, fitted, new = world
    truth = pd.concat([table(fitted.dosage[:8], "old"), table(new[:3])])
    given = truth.where(np.tile(random.random(MARKERS) < 0.6, (11, 1)), 2 - truth)
    assert_array_equal(align(given, fitted).dosage, truth)
    with pytest.raises(InputError, match="opposite calls"):
        align(given[6:], fitted)


def test_a_map_of_alleles_is_not_ignored_where_the_fit_has_none():
    calls = family(np.random.default_rng(0), np.full((2, MARKERS), [[0], [2]]), 101)
    alleles = pd.DataFrame({"marker": table(calls).columns, "counted_allele": "G"})
    with pytest.raises(InputError, match="the fit's are not known"):
        align(table(calls[:1]), read_genotypes(table(calls[1:], "old")), new_markers=alleles)


def test_every_block_is_recounted_as_the_first(world, tmp_path, monkeypatch):
    monkeypatch.setattr(wide_rows, "_CHARACTERS_AT_ONCE", 100)
    _, _, fitted, new = world
    table(2 - new).to_csv(tmp_path / "new.csv")
    blocks = list(aligned_blocks(tmp_path / "new.csv", fitted, most_cells=58 * MARKERS))
    assert [len(block.lines) for block in blocks] == [58, 2]
    assert_array_equal(np.vstack([block.dosage for block in blocks]), new)


def test_the_command_and_its_remedies(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    calls = inbreds(random, random.uniform(0.05, 0.95, MARKERS), 62)
    old = table(calls[:60], "old")
    old.to_csv("old.csv")
    (old.iloc[:, :40].sum(axis=1) + random.normal(0, 4, 60)).rename("y").to_csv("y.csv")
    for name, allele, new in (("same", "A", calls[60:]), ("other", "G", 2 - calls[60:])):
        table(new).to_csv(f"{name}.csv")
        pd.Series(allele, old.columns.rename("marker"), name="counted_allele").to_csv(f"{name}.map")
    fit = "fit --genotypes old.csv --phenotypes y.csv --trait y --model G --markers same.map"
    assert run([*fit.split(), "--no-report"]) == 0

    def predict(options):
        status = run(f"predict bayesgp-fit --no-report --genotypes {options}".split())
        return status or pd.read_csv("bayesgp-predict/lines.csv")["mean"].tolist()

    assert predict("other.csv") == 2
    assert "coded unlike" in capsys.readouterr().err
    assert predict("other.csv --markers other.map") == predict("same.csv") != 2
    assert predict("other.csv --trust-coding") not in (2, predict("same.csv"))


@pytest.mark.parametrize("seed", range(3))
def test_opposite_selections_of_one_family_go_through_and_its_faults_do_not(seed):
    random = np.random.default_rng(seed)
    parent = 2.0 * random.integers(0, 2, MARKERS)
    calls = family(random, [parent, 2 - parent], 160)
    for axis in np.linalg.svd(calls - calls.mean(axis=0), full_matrices=False)[0].T[:3]:
        ranked = calls[np.argsort(axis)]
        fitted = read_genotypes(table(ranked[:40], "old"))
        for new in (ranked[-1:], ranked[-5:], ranked[-40:]):
            assert_array_equal(align(table(new), fitted).dosage, new)
    fitted, new = read_genotypes(table(calls[:120], "old")), calls[120:]
    partly = np.where(random.random(MARKERS) < 0.3, 2 - new, new)
    for wrong, cause in ((partly, "phase"), (new[:, random.permutation(MARKERS)], "linked")):
        with pytest.raises(InputError, match=cause):
            align(table(wrong), fitted)
