from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import bayesgp as bgp
from tests.cases import MODELS, TRAIT, pair, plain_model, population


@cache
def real_data(folder):
    return bgp.Dataset(*(folder / f for f in ("genotypes.csv.gz", "phenotypes.csv", "markers.csv")))


@pytest.mark.slow
def test_reference_values(shared):
    reference = pd.read_csv(shared / "reference/reml.csv", keep_default_na=False)
    case = ["data", "trait", "environment", "model", "pcs", "pool_replicates"]
    for (data, trait, environment, name, pcs, pool), rows in reference.groupby(case):
        data = real_data(shared / "data" / data)
        found = plain_model(
            data, trait, name, environment or None, pcs=pcs, pool_replicates=pool
        ).reml()
        estimates = found.variances().set_index("term")["reml"]
        assert list(estimates.index) == list(rows["term"])
        np.testing.assert_allclose(estimates, rows["variance"], 0, 1e-4 * rows["variance"].sum())
        assert list(estimates == 0) == list(rows["variance"] == 0)
        assert found.loglik == pytest.approx(rows["loglik"].iloc[0], abs=1e-3)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("design", ["means", "replicates"])
def test_optimum_errors_and_blups_match_the_dense_model(design, name):
    model, dense = pair(population(design), name, pcs=1, fixed_markers=["Rht"])
    found = model.reml()
    theta = np.maximum(found.estimates, 1e-8)
    assert found.loglik == pytest.approx(dense.loglik(theta), abs=1e-5)
    P, parts = dense.projection(theta), dense.parts.values()
    moves = np.array([K @ P @ dense.y for K in parts])
    slope = (moves @ P @ dense.y - [np.sum(P * K) for K in parts]) / 2
    se = np.sqrt(np.diag(np.linalg.inv(moves @ P @ moves.T / 2)))
    assert (np.where(found.estimates > 0, abs(slope), slope) * se).max() < 2e-3
    np.testing.assert_allclose(found.variances()["reml_se"], se, 1e-4)
    assert found.aic == pytest.approx(2 * len(theta) - 2 * found.loglik)
    table = found.lines().set_index(["term", "line"]).sort_index()
    for term, (mean, variance) in dense.line_values(theta).items():
        np.testing.assert_allclose(table.loc[term, "mean"], mean, atol=1e-4)
        np.testing.assert_allclose(table.loc[term, "pev"], variance, atol=1e-4)


@pytest.mark.parametrize("heritability", [0, 0.5, 0.9999])
@pytest.mark.parametrize("seed", range(3))
def test_no_general_optimiser_does_better(seed, heritability):
    sim = bgp.simulate(40, 150, environments=1, heritability=heritability, seed=seed)
    model = plain_model(sim.dataset(), TRAIT, "ABD")
    found = model.reml()
    other = minimize(
        lambda t: -model.log_likelihood(t), found.estimates + 0.05, bounds=[(1e-7, None)] * 4
    )
    assert found.loglik > -other.fun - 1e-5
    assert found.estimates.min() >= 0


def test_lines_of_one_term():
    found = pair(population(), "ABD")[0].reml()
    table = found.lines("A")
    assert set(table["term"]) == {"A"}
    np.testing.assert_allclose(table["mean"], found.blups("A"))
    with pytest.raises(bgp.InputError, match="term"):
        found.lines("Z")
