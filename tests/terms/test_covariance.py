"""A kernel with a sampled bandwidth, against quadrature and dense algebra."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

import bayesgp as bgp
from bayesgp import terms
from tests.cases import TRAIT, population
from tests.model.test_pymc import evaluate, no_compiler, points  # noqa: F401

NAMES = [*population(lines=70).genotypes["line"].sort_values(), "new1", "new2"]
PLACES = np.random.default_rng(0).uniform(size=(72, 2))
D = cdist(PLACES, PLACES, "sqeuclidean") * 5


def smooth(name="smooth", **priors):
    priors = priors or {"rate": pm.LogNormal.dist(0, 1)}
    return terms.Covariance(name, lambda rate: pm.math.exp(-rate * D), lines=NAMES, **priors)


@cache
def data():
    sim, rng = population(lines=70), np.random.default_rng(1)
    values = rng.multivariate_normal(np.zeros(72), np.exp(-2 * D)) + 0.5 * rng.normal(size=72)
    table = sim.phenotypes.assign(
        **{TRAIT: sim.phenotypes["line"].map(pd.Series(values + 9, NAMES))}
    )
    return bgp.Dataset(sim.genotypes, table, sim.markers)


@cache
def fitted():
    prior = {name: pm.LogNormal.dist(-0.5, 1) for name in ("smooth", "residual")}
    return bgp.Model(data(), TRAIT, "none", terms=[smooth()], prior=prior).sample(ess=1000)


def contrasts(model, rate):
    """The contrasts N'y and each line's covariance with them, along their eigenvectors."""
    own = pd.Index(NAMES).get_indexer(model.y.index)
    K, N = np.exp(-rate * D), np.linalg.svd(model.X)[0][:, 1:]
    sizes, axes = np.linalg.eigh(N.T @ K[np.ix_(own, own)] @ N)
    centred = K - K[own].mean(axis=0)
    prior = np.diag(centred) - centred[:, own].mean(axis=1)
    return model.y.to_numpy() @ N @ axes, sizes, centred[:, own] @ N @ axes, prior


def loglik(model, smooth, residual, rate):
    z, sizes, *_ = contrasts(model, rate)
    variances = np.multiply.outer(smooth, sizes) + np.asarray(residual)[..., None]
    return -(np.log(2 * np.pi * variances) + z**2 / variances).sum(axis=-1) / 2


@cache
def quadrature():
    """Weights on a grid of the logs of (rate, smooth, residual), and the lines' moments there."""
    model, rates = fitted().model, np.linspace(-3, 4, 57)
    a, b = np.meshgrid(np.linspace(-4, 4, 49), np.linspace(-3.5, 0.5, 41), indexing="ij")
    weights, means, squares = [], [], []
    for rate in rates:
        prior = -(rate**2 + (a + 0.5) ** 2 + (b + 0.5) ** 2) / 2
        weights.append(np.exp(prior + loglik(model, np.exp(a), np.exp(b), np.exp(rate))))
        z, sizes, cross, own = contrasts(model, np.exp(rate))
        size = np.exp(a)[..., None]
        gain = size / (size * sizes + np.exp(b)[..., None])
        means.append(gain * z @ cross.T)
        squares.append(means[-1] ** 2 + size * (own - gain @ cross.T**2))
    weights = np.array(weights) / np.sum(weights)
    mean, square = (np.tensordot(weights, moment, 3) for moment in (means, squares))
    grids = np.broadcast_arrays(rates[:, None, None], a, b)
    return weights, grids, mean, np.sqrt(square - mean**2)


def test_the_posterior_agrees_with_quadrature():
    fit, (weights, grids, mean, sd) = fitted(), quadrature()
    assert fit.sampling["sampler"] == "tuned"
    draws = np.log([fit.draws("smooth_rate"), *fit.draws("variance").T])
    for own, grid in zip(draws, grids, strict=True):
        centre = (weights * grid).sum()
        spread = np.sqrt((weights * (grid - centre) ** 2).sum())
        assert abs(own.mean() - centre) < 4 * spread / 1000**0.5
        assert own.std() == pytest.approx(spread, rel=0.1)
    later = population(lines=70).genotypes.head(2).assign(line=NAMES[-2:])
    lines = pd.concat([fit.lines(), fit.predict(later)]).query("term == 'total'")
    assert abs((lines["mean"] - mean) / sd).max() < 4.5 / 1000**0.5
    np.testing.assert_allclose(lines["sd"], sd, rtol=0.12)
    assert fit.parameters()["name"].tolist() == ["smooth_rate"]


def test_shares_follow_each_draws_kernel():
    fit = fitted()
    (rate, *_), (variance, *_) = fit.draws("smooth_rate"), fit.draws("variance")
    K = fit.model.kernel("smooth", smooth_rate=rate).loc[fit.model.y.index, fit.model.y.index]
    explained = variance[0] * (1 - K.to_numpy().mean())
    assert fit.draws("heritability")[0] == pytest.approx(explained / (explained + variance[1]))


def test_reml_finds_the_maximum_over_the_rate():
    fit = fitted()
    best = minimize(lambda x: -loglik(fit.model, *np.exp(x)), np.zeros(3))
    found = [*fit.reml.estimates, *fit.reml.parameters()["reml"]]
    np.testing.assert_allclose(found, np.exp(best.x), rtol=2e-3)
    assert fit.reml.aic == pytest.approx(2 * best.fun + 6)
    assert fit.model.log_likelihood(found[:2], smooth_rate=found[2]) == pytest.approx(-best.fun)


def test_the_pymc_model_has_the_dense_density_and_gradient():
    model = fitted().model
    built, at = model.pymc, points(model.pymc, 2)
    logs = np.array([list(point.values()) for point in at])  # smooth, residual, rate

    def expected(x):
        prior = -((x + [0.5, 0.5, 0]) ** 2 + np.log(2 * np.pi)).sum() / 2  # noqa: RUF005
        return prior + loglik(model, *np.exp(x))

    np.testing.assert_allclose(evaluate(built, built.logp(), at), [*map(expected, logs)])
    slopes = [[(expected(x + h) - expected(x - h)) / 2e-5 for h in 1e-5 * np.eye(3)] for x in logs]
    np.testing.assert_allclose(evaluate(built, built.dlogp(), at), slopes, rtol=1e-5)


@pytest.mark.slow
def test_two_parameters_beside_other_terms_agree_with_nuts():
    def function(rates):
        return pm.math.exp(-sum(rates[k] * cdist(*[PLACES[:, [k]]] * 2) for k in range(2)))

    term = terms.Covariance("field", function, NAMES, rates=pm.LogNormal.dist(0, 1, shape=2))
    model = bgp.Model(data(), TRAIT, "G", terms=[term])
    tuned, nuts = model.sample(ess=400, sampler="tuned"), model.sample(ess=100, sampler="nuts")
    for name in ("field_rates", "variance"):
        a, b = np.log(tuned.draws(name)), np.log(nuts.draws(name))
        assert (
            abs(a.mean(axis=0) - b.mean(axis=0)) < 4 * a.std(axis=0) * np.hypot(1 / 20, 1 / 10)
        ).all()


@pytest.mark.slow
def test_the_analyses_take_it(tmp_path):
    model = bgp.Model(data(), TRAIT, "G", terms=[smooth()])
    variants = {"plain": {"terms": []}, "smooth": {}}
    comparison = bgp.compare(model, variants, ess=100)
    assert comparison.comparison["model"][0] == "smooth"
    assert comparison.bayes_factors["log_bayes_factor"][0] > 5
    for method in ("reml", "bayes"):
        summary = bgp.cv(model, variants, method=method, folds=3, repeats=1, ess=50).summary
        assert summary["accuracy"][1] > summary["accuracy"][0] + 0.3
    fit = model.sample(ess=100)
    assert not bgp.examine(fit, priors={"bglr": "bglr"}, ess=50).checks["extreme"].any()
    fit.save(tmp_path / "fit")
    reopened = bgp.load(tmp_path / "fit")
    pd.testing.assert_frame_equal(reopened.parameters(), fit.parameters())
    pd.testing.assert_frame_equal(bgp.select(reopened).table, bgp.select(fit).table)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: smooth(rate=2.0), r"\.dist\(\)"),
        (lambda: terms.Covariance("k", lambda: -D, NAMES), "positive semi-definite"),
        (lambda: terms.Covariance("k", lambda s: s - D, NAMES, s=pm.Beta.dist(1, 1)), "definite"),
        (lambda: terms.Covariance("k", lambda: D[1:, 1:], NAMES), "shape"),
        (lambda: terms.Covariance("k", lambda: np.exp(-D[1:, 1:]), NAMES[1:]), "lacks 1 lines"),
    ],
)
def test_faulty_functions_are_refused(make, message):
    with pytest.raises(bgp.InputError, match=message):
        bgp.Model(data(), TRAIT, "G", terms=[make()])
