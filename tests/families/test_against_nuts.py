"""The sampler, against moments that NUTS gave on each family's latent PyMC model."""

import runpy
from pathlib import Path

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

from bayesgp.errors import ConvergenceError
from bayesgp.graphs import interpreted
from bayesgp.inference.family_posterior import FamilyPosterior
from tests.cases import slow_but
from tests.families.traits import FAMILIES, fit_of, model_of

BENCHMARK = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "families.py")


@pytest.mark.parametrize("family", slow_but(FAMILIES, "student_t"))
def test_the_posterior_is_that_of_nuts(family):
    fit = BENCHMARK["small_model"](family).sample(ess=100, progress=False)
    mean, sd, error = BENCHMARK["moments"](fit)
    nuts_mean, nuts_sd, nuts_error = np.loadtxt(BENCHMARK["NUTS"] / f"{family}.txt").T
    assert abs((mean - nuts_mean) / np.hypot(error, nuts_error)).max() < 4.5
    assert np.median(sd / nuts_sd) == pytest.approx(1, abs=0.1)


def test_auto_moves_to_nuts_on_the_latent_model(monkeypatch):
    """Compiling takes too long, so draws of the prior stand for those of NUTS."""

    def fail(*_):
        raise ConvergenceError("stuck")

    def sample(pymc, draws, chains, **_):
        prior = pm.sample_prior_predictive(20, pymc, random_seed=1)["prior"]
        picked = np.random.default_rng(1).integers(20, size=(chains, draws))
        rows = {name: (own.dims, own.values[0, picked]) for name, own in prior.items()}
        stats = {"diverging": (("chain", "draw"), np.zeros((chains, draws), bool))}
        return {"posterior": xr.Dataset(rows), "sample_stats": xr.Dataset(stats)}

    monkeypatch.setattr(FamilyPosterior, "_by_latent", fail)
    monkeypatch.setattr(nutpie, "compile_pymc_model", lambda pymc: pymc)
    monkeypatch.setattr(nutpie, "sample", sample)
    model = model_of("ordinal")
    with pytest.raises(ConvergenceError, match="stuck"):
        model.sample(sampler="tuned")
    with interpreted():
        fit = model.sample(ess=100)
    assert fit.sampling["moved_to_nuts"]
    pd.testing.assert_series_equal(fit.parameters()["name"], fit_of("ordinal").parameters()["name"])
    np.testing.assert_allclose(fit.draws("genetic_share"), fit.draws("heritability"))
    parts = fit.line_draws()[:, model.line] + fit.draws("offset", "latent")
    parts *= fit.draws("trial_scale")[:, model.layout.environment]
    parts += fit.draws("fixed_effect") @ model.X.T.values
    np.testing.assert_allclose(fit.draws("predictor", "latent"), parts, atol=1e-3)
