"""Functions of θ that are learned from a few draws, against their exact values at all of them."""

import numpy as np
import pytest
from scipy.special import logsumexp

from bayesgp.assess.holdout import Holdout
from bayesgp.inference.chains import FactorisationError, Settings, as_rows
from bayesgp.inference.loo import LeaveOneOut
from bayesgp.inference.posterior import Posterior
from bayesgp.inference.smooth import smooth_draws
from tests.cases import TRAIT, plain_model, population

ESS = 100
THETAS = np.random.default_rng(0).gamma(9, size=(120, 3)).repeat([1, 2] * 60, axis=0)


def learned(function, loglik=0.0):
    """A function's values at `THETAS`, and how many of them were computed."""
    calls = []

    def conditional(thetas, _):
        calls.extend(thetas)
        return {"loglik": np.full(len(thetas), loglik), "y": function(thetas)}

    return smooth_draws(conditional, THETAS, ESS, np.random.default_rng(1))["y"], len(calls)


def test_a_smooth_function_is_computed_at_few_draws():
    def shares(thetas):
        return np.c_[thetas[:, :2] / thetas.sum(axis=1, keepdims=True), np.full(len(thetas), 0.3)]

    found, calls = learned(shares)
    error = (found - shares(THETAS)).mean(axis=0)
    assert (abs(error) < shares(THETAS).std(axis=0) / np.sqrt(ESS) + 1e-12).all()
    assert calls < 40


def test_a_rough_function_is_computed_once_at_every_draw():
    found, calls = learned(lambda thetas: np.sin(50 * thetas))
    assert np.array_equal(found, np.sin(50 * THETAS))
    assert calls == 120


def test_a_failed_factorisation_is_not_smoothed_over():
    with pytest.raises(FactorisationError):
        learned(np.sqrt, loglik=-np.inf)


@pytest.mark.parametrize("name", ["0", "pointwise"])
def test_held_out_moments_and_densities_are_within_monte_carlo_error(name):
    whole = plain_model(population("means", 520, 630).dataset(), TRAIT, "GxG")
    held = np.arange(len(whole.source)) % 5 == 0
    model = whole.with_records(whole.source.take(~held))
    on = Holdout(model, whole.source.take(held), whole).on if name == "0" else LeaveOneOut
    posterior = Posterior(model, np.random.default_rng(0))
    draws = as_rows(posterior.sample_smooth(on, Settings(ess=ESS)).draws)
    found, exact = draws[name], on(model, model.likelihood)(draws["theta"])[name]
    errors = (found - exact).mean(axis=0) / (exact.std(axis=0) / np.sqrt(ESS))
    assert 0.001 < np.sqrt(np.mean(errors**2)) < 0.5  # they were learned, and well
    if name == "pointwise":
        elpd = [-logsumexp(-own, axis=0).sum() for own in (found, exact)]
        assert np.ptp(elpd) < exact.sum(axis=1).std() / np.sqrt(ESS)
