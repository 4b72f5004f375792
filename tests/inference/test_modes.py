"""Posteriors with several modes, or with mass piled at zero, against dense matrices."""

import numpy as np
import pytest

import bayesgp as bgp
from bayesgp.inference import posterior
from bayesgp.solvers.dense import DenseLikelihood
from tests.inference.awkward import (
    along,
    gamma,
    models,
    reference,
    split,
    trial,
    two_sizes,
    worst_gap,
)


def assert_right(fit, dense, prior):
    """Every probability is within four standard errors."""
    thetas, weights = reference(fit.model, dense, prior, np.random.default_rng(0))
    error = 0.5 * np.sqrt(1 / fit.variances()["ess"].min() + weights @ weights)
    assert error < 0.04
    assert worst_gap(fit.draws("variance"), thetas, weights) < 4 * error


def two_residuals(seed):
    return models(trial(seed, 50, 15, 0.95, 2), "G", residual_by_environment=True)


@pytest.mark.parametrize(
    ("seed", "sampler"), [(0, "tuned"), pytest.param(1, "nuts", marks=pytest.mark.slow)]
)
def test_either_residual_may_be_the_small_one(seed, sampler):
    model, dense = two_residuals(seed)
    fit = model.sample(sampler=sampler, ess=300)
    assert fit.sampling["modes"] == 2
    assert_right(fit, dense, split())


@pytest.mark.parametrize("seed", range(6))
def test_reml_finds_the_higher_maximum(seed):
    model, dense = two_residuals(seed)
    logs = np.mgrid[-3:1:8j, -5:5:31j].reshape(2, -1).T
    directions = np.c_[np.exp(logs[:, 0]), np.exp(logs[:, 1]), np.ones(len(logs))]
    directions[:, 0] *= directions[:, 1:].sum(axis=1)
    assert model.reml().loglik > along(dense, directions)[1].max() - 1e-6


@pytest.mark.slow
def test_a_prior_with_two_peaks():
    peaks = [(100, 100), (2000, 2)]
    prior = split(peaks)
    model, dense = models(trial(0, 50, 200, 0.6), "GxG", prior.given)
    fit = model.sample(sampler="tuned")
    assert 0.2 < (fit.draws("epistatic_share") < 0.1).mean() < 0.8
    assert_right(fit, dense, prior)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("heritability", "name"), [pytest.param(0.8, "G", marks=pytest.mark.slow), (0.5, "ABD")]
)
def test_mass_piled_at_zero(heritability, name):
    prior = gamma(0.1)
    model, dense = models(trial(1, 60, 200, heritability), name, prior.given)
    fit = model.sample(sampler="tuned")
    assert (fit.draws("share").min(axis=1) < 1e-3).mean() > 0.05
    assert_right(fit, dense, prior)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_two_peaks_for_each_of_four_variances(seed):
    """No climb reaches the main mode, where two variances are at their lower peaks."""
    prior = two_sizes(0.002, 0.4, 0.4)
    model, dense = models(trial(16, 40, 24, 0.5), "ABD", prior.given)
    assert_right(model.sample(seed, sampler="tuned"), dense, prior)


@pytest.mark.slow
def test_mass_beyond_floating_point_is_refused():
    model, _ = models(trial(0, 40, 100, 0.1), "G", gamma(0.001).given)
    with pytest.raises(bgp.ConvergenceError, match="too small to compute with"):
        model.sample()


def fail_in(precision, monkeypatch):
    """Make factorisations fail for the largest tenth or so of the residual's shares."""
    usual = DenseLikelihood.condition

    def condition(self, thetas, simulated, rng):
        loglik, *rest = usual(self, thetas, simulated, rng)
        failing = (self.stack.dtype == precision) & (thetas[:, -1] > 0.7 * thetas.sum(axis=1))
        return np.where(failing, -np.inf, loglik), *rest

    monkeypatch.setattr(DenseLikelihood, "condition", condition)


def test_failures_in_single_precision_restart_in_double(monkeypatch):
    monkeypatch.setattr(posterior, "_SINGLE_FROM", 0)
    model, _ = models(trial(0, 40, 100, 0.5), "GxG")
    assert "rounding_error" in model.sample(ess=200).sampling
    fail_in(np.float32, monkeypatch)
    fit = model.sample(ess=200)
    assert "rounding_error" not in fit.sampling
    assert fit.sampling["failed_factorisations"] == 0


@pytest.mark.parametrize("sampler", ["auto", pytest.param("nuts", marks=pytest.mark.slow)])
def test_failures_in_double_precision_are_refused(sampler, monkeypatch):
    fail_in(np.float64, monkeypatch)
    with pytest.raises(bgp.ConvergenceError, match="could not be factorised"):
        models(trial(0, 40, 100, 0.5), "GxG")[0].sample(ess=100, sampler=sampler)
