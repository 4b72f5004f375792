import numpy as np
import pandas as pd
import pytest

import bayesgp as bgp
from tests.cases import TRAIT, plain_model, population


def dense(calls, training):
    scores = ((calls - training.mean()) / np.sqrt(training.var(ddof=0) + 0.04)).fillna(0)
    size = (training.var(ddof=0) / (training.var(ddof=0) + 0.04)).sum()
    related = scores.to_numpy() @ scores.to_numpy().T / size + 0.01 * np.eye(len(calls))
    return pd.DataFrame(related**2 / np.outer(*[np.diag(related)] * 2), calls.index, calls.index)


@pytest.mark.parametrize("missing", [0, 0.05])
def test_the_kernel_is_the_squared_correlation_over_standardised_markers(missing):
    sim = population()
    calls = sim.genotypes.set_index("line").astype(float)
    calls = calls.mask(np.random.default_rng(0).random(calls.shape) < missing)
    model = plain_model(bgp.Dataset(calls, sim.phenotypes), TRAIT, "kin")
    assert [term.name for term in model.terms[:2]] == ["G", "kin"]
    found, calls = model.kernel("kin"), calls[model.genome.genotypes.markers.index]
    np.testing.assert_allclose(found, dense(calls, calls).loc[found.index, found.index], atol=1e-6)


def test_later_lines_are_predicted_as_by_that_matrix(tmp_path):
    sim = population()
    calls = sim.genotypes.set_index("line").astype(float)
    old, new = calls.iloc[5:], calls.iloc[:5]
    data = bgp.Dataset(old, sim.phenotypes[sim.phenotypes["line"].isin(old.index)])
    matrix = {"kin": dense(calls, old)}
    plain_model(data, TRAIT, "G", terms="kin").sample(ess=50).save(tmp_path / "fit", report=False)
    stated = plain_model(data, TRAIT, "G", epistatic_kernels=matrix).sample(ess=50)
    found, expected = bgp.load(tmp_path / "fit").predict(new), stated.predict(new, kernels=matrix)
    np.testing.assert_allclose(found[["mean", "sd"]], expected[["mean", "sd"]], atol=1e-3)
