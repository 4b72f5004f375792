import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayesgp.data import forest
from bayesgp.data.imputation import impute
from bayesgp.data.neighbours import conditional_means
from bayesgp.errors import InputError
from bayesgp.io.genotypes import Genotypes, line_index, marker_table

BEAGLE = pytest.mark.skipif(not shutil.which("beagle"), reason="Beagle is not installed")


def family(markers, placed=True):
    """Doubled haploids with 2% recombination between neighbours, in a shuffled file order."""
    random = np.random.default_rng(1)
    switches = random.random((150, markers)) < [0.5] + [0.02] * (markers - 1)
    order = random.permutation(markers)
    truth = np.float32(2 * (switches.cumsum(axis=1) % 2))[:, order]
    dosage = np.where(random.random(truth.shape) < 0.15, np.float32(np.nan), truth)
    places = {"chromosome": "1A", "position": 2.0 * order} if placed else {}
    table = marker_table(order.astype(str), **places)
    return Genotypes(line_index(map(str, range(150))), table, dosage), truth


def test_conjugate_gradients_reach_the_dense_conditional_mean():
    random = np.random.default_rng(0)
    missing = random.random((30, 8)) < 0.3
    z = np.float32(random.normal(size=(30, 8)).cumsum(axis=1) * ~missing)
    covariance = z.T @ z / 30 + 0.5 * np.eye(8)
    for got, row, gap in zip(conditional_means(z, missing, 0.5, 10), z, missing, strict=True):
        weights = np.linalg.solve(covariance[np.ix_(~gap, ~gap)], row[~gap])
        assert_allclose(got[gap], covariance[np.ix_(gap, ~gap)] @ weights, atol=1e-4)


@pytest.mark.parametrize(
    ("method", "markers", "placed"),
    [
        ("neighbours", 200, True),
        ("neighbours", 60, False),
        ("forest", 12, True),
        pytest.param("beagle", 60, True, marks=BEAGLE),
    ],
)
def test_hidden_calls_are_recovered_and_known_ones_kept(method, markers, placed, monkeypatch):
    monkeypatch.setattr(forest, "TREES", 15)
    genotypes, truth = family(markers, placed)
    hidden = np.isnan(genotypes.dosage)
    filled = impute(genotypes, method).dosage
    assert_array_equal(filled[~hidden], truth[~hidden])
    assert np.mean(filled[hidden] == truth[hidden]) > 0.93  # one neighbour alone gives 0.98


def test_the_mean_and_what_is_left_alone():
    genotypes, _ = family(5)
    genotypes.dosage[:, 0] = np.nan
    genotypes.markers["fixed_only"] = [False, True, False, False, False]
    before = genotypes.dosage.copy()
    expected = before.copy()
    expected[:, 2:] = np.where(np.isnan(rest := before[:, 2:]), np.nanmean(rest, axis=0), rest)
    assert_allclose(impute(genotypes, "mean").dosage, expected, rtol=1e-6)
    assert_array_equal(genotypes.dosage, before)


def test_beagle_must_be_installed(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="not installed"):
        impute(family(5)[0], "beagle")
