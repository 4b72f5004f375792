"""Lines genotyped after a fit are ranked as if the fit had held them."""

import numpy as np
import pandas as pd
import pytest

import bayesgp as bgp
from bayesgp.cli.app import run
from tests.cases import TRAIT, plain_model, population
from tests.dense import Dense


def split(name, **options):
    sim = population("trials", lines=60, unphenotyped=12)
    tested = sim.genotypes["line"].isin(sim.phenotypes["line"])
    data = bgp.Dataset(sim.genotypes[tested], sim.phenotypes, sim.markers)
    return sim, plain_model(data, TRAIT, name, **options).sample(), sim.genotypes[~tested]


def test_joint_draws_have_the_dense_covariance():
    """Deviations under RRBLUP do not depend on which lines the markers were centred on."""
    sim, fit, later = split("RRBLUP")
    genotypes, values = fit.predict_draws(later)
    draws = np.hstack([fit.line_draws(), fit.line_draws("total", values)])
    dense = Dense(sim, "RRBLUP")
    order = dense.lines.get_indexer(fit.line_names.append(genotypes.lines))
    J, K = (np.eye(60) - dense.centre)[order], dense.kernels["marker"]
    means, covariances = [], []
    for theta in fit.draws("variance"):
        k, P = theta[0] * J @ K @ dense.Z.T, dense.projection(theta)
        means.append(k @ P @ dense.y)
        covariances.append(theta[0] * J @ K @ J.T - k @ P @ k.T)
    expected = np.mean(covariances, axis=0) + np.cov(np.transpose(means))
    sd = np.sqrt(np.diag(expected))
    assert abs((draws.mean(axis=0) - np.mean(means, axis=0)) / sd).max() < 4.5 / len(draws) ** 0.5
    assert abs((np.cov(draws.T) - expected) / np.outer(sd, sd)).max() < 6 / len(draws) ** 0.5


def test_select_and_crosses_take_them(tmp_path):
    _, fit, later = split("ABDxABD", pcs=1, fixed_markers="Rht")
    twins = pd.concat([later, later.head(1).assign(line="twin")])
    ranked = bgp.select(fit, genotypes=twins, check=fit.line_names[0]).table.set_index("line")
    alone = fit.predict(twins).query("term == 'performance'").set_index("line").loc[ranked.index]
    assert set(ranked.index) == set(twins["line"])
    assert abs((ranked["mean"] - alone["mean"]) / alone["sd"]).max() < 0.2
    np.testing.assert_allclose(ranked["sd"], alone["sd"], rtol=0.15)
    values = fit.line_draws("total", fit.predict_draws(twins)[1])
    assert np.corrcoef(values[:, 0], values[:, -1])[0, 1] > 0.9

    fit.save(tmp_path / "fit", report=False)
    later.to_csv(file := tmp_path / "later.csv", index=False)
    for command in ("select", "crosses"):
        words = [command, tmp_path / "fit", "--genotypes", file, "--out", tmp_path / command]
        assert run([*map(str, words)]) == 0
    parents = pd.read_csv(tmp_path / "crosses/crosses.csv")[["parent1", "parent2"]]
    assert set(parents.to_numpy().ravel()) == set(later["line"])
    with pytest.raises(bgp.InputError, match="other calls than in the fit"):
        bgp.select(fit, genotypes=later.replace({later["line"].iloc[0]: fit.line_names[0]}))
