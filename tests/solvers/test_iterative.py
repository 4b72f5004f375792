"""Iterative solves against dense matrices, on so few lines that the estimate is at its noisiest."""

import numpy as np
import pytest

import bayesgp as bgp
from bayesgp.inference.mode import find_mode
from bayesgp.linalg.krylov import conjugate_gradients
from bayesgp.solvers import iterative as solver
from bayesgp.solvers.iterative import IterativeLikelihood
from tests.cases import pair, population

CASES = [
    ("means", "ABDxABD", {}),
    ("trials", "GxG", {"pcs": 2, "fixed_markers": ["Rht"], "residual_by_environment": True}),
    ("replicates", "G", {"covariates": ["stand"], "weights": "plants"}),
    ("replicates", "G", {"marker_by_environment": True, "line_effect": True}),
]


def around_the_mode(design, name, options):
    model, dense = pair(population(design), name, **options)
    mode = find_mode(model.prior, model.dense)
    kernels = [model.layout.unit_kernel(term, np.float32) for term in model.layout.kernel_terms]
    steps = np.random.default_rng(0).standard_normal((60, len(mode.point))) @ mode.root.T
    steps *= np.linspace(1, 4, len(steps))[:, None]
    thetas = model.prior(mode.point + steps)[1]
    iterative = IterativeLikelihood(model.dense.single, kernels, mode.theta, thetas[10:20])
    return model, dense, iterative, mode.theta, thetas


def covariance(model, theta):
    kernels = [model.layout.unit_kernel(term) for term in model.layout.kernel_terms]
    noise = np.diag(1 / model.dense.solve(theta).unit_precision)
    return np.tensordot(theta[: len(kernels)], kernels, 1) + noise


@pytest.mark.parametrize("seed", range(5))
def test_conjugate_gradients_solve_and_integrate(seed):
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.normal(size=(40, 40)))[0]
    sizes = rng.uniform(-0.8, 1.5, (6, 40)) * np.array([0, 0.01, 0.1, 1, 1, 1])[:, None]
    right = rng.normal(size=(6, 40)) * np.array([1, 1, 1, 1, 100, 0])[:, None]
    found = conjugate_gradients(lambda live, v: v @ axes * sizes[live] @ axes.T, right, 1e-10)
    np.testing.assert_allclose(found.solutions, right @ axes / (1 + sizes) @ axes.T, atol=1e-4)
    for function in (np.log1p, lambda e: 1 / (1 + e)):
        exact = np.vecdot((right @ axes) ** 2, function(sizes))
        np.testing.assert_allclose(found.forms(function), exact, 1e-10, 1e-8)


@pytest.mark.parametrize("case", CASES)
def test_weighted_draws_have_the_exact_likelihood_and_conditionals(case):
    model, _, iterative, _, thetas = around_the_mode(*case)
    rng, count, units = np.random.default_rng(1), 4000, model.reduced.units
    near = thetas[iterative.is_near(thetas)][:3]
    assert len(near) == 3
    for theta in near:
        at, whole = model.dense.solve(theta), covariance(model, theta)
        genetic = whole - np.diag(1 / at.unit_precision)
        simulated = rng.multivariate_normal(np.zeros(units), genetic, count, method="eigh")
        loglik, betas, duals = iterative.condition(np.tile(theta, (count, 1)), simulated, rng)
        weights = np.exp(loglik - at.value)
        assert abs(weights.mean() - 1) < 4 * weights.std() / np.sqrt(count) + 1e-3
        alone = np.exp(iterative.log_likelihoods(np.tile(theta, (count, 1)), rng) - at.value)
        assert abs(alone.mean() - 1) < 4 * alone.std() / np.sqrt(count) + 1e-3

        scores = np.linalg.solve(at.beta_root.T, (betas - at.beta).T).T
        projection = np.linalg.inv(whole) - at.gain.T @ at.gain
        spread = np.sqrt(np.diag(genetic - genetic @ projection @ genetic))
        scores = np.hstack([scores, (simulated + (duals - at.dual) @ genetic) / spread])
        for power, expected in ((1, 0), (2, 1)):
            gaps = weights[:, None] * (scores**power - expected)
            assert (abs(gaps.mean(axis=0)) < 4.5 * gaps.std(axis=0) / np.sqrt(count)).all()


@pytest.mark.parametrize("case", CASES)
def test_far_points_are_factorised_and_near_ones_are_near(case):
    model, _, iterative, centre, thetas = around_the_mode(*case)
    near = iterative.is_near(thetas)
    assert 0 < near.sum() < len(near)
    found = iterative.log_likelihoods(thetas, np.random.default_rng(0))
    np.testing.assert_allclose(found[~near], [*map(model.dense.value, thetas[~near])], atol=1e-3)
    for theta in thetas[near]:
        ratios = np.linalg.eigvals(
            np.linalg.solve(covariance(model, centre), covariance(model, theta))
        ).real
        assert 0.2 < ratios.min() / ratios.mean() < ratios.max() / ratios.mean() < 2.5


@pytest.mark.parametrize("case", CASES)
def test_the_expected_information_of_the_kernels(case):
    model, dense, iterative, centre, _ = around_the_mode(*case)
    P = dense.projection(centre * model.variance_unit) * model.variance_unit
    moves = [P @ dense.parts[term.name] for term in model.layout.kernel_terms]
    np.testing.assert_allclose(iterative.second, np.einsum("lij,mji->lm", moves, moves), 1e-4)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("spoiled", ["_whitener", "_products"])
def test_the_audit_sees_rounding(case, spoiled):
    model, _, iterative, _, thetas = around_the_mode(*case)
    assert iterative.rounding_error(model.dense, thetas) < 1e-3
    getattr(iterative, spoiled)[:] *= 1.02
    assert iterative.rounding_error(model.dense, thetas) > 0.01


def test_some_directions_estimate_the_squares(monkeypatch):
    model = bgp.Model(bgp.simulate(900, 1000, environments=1).dataset(), "grain_yield", "ABD")
    mode, rng = find_mode(model.prior, model.dense.single), np.random.default_rng(0)
    thetas = model.prior(mode.scatter(rng.normal(size=(20, len(mode.point)))))[1]
    kernels = [model.layout.unit_kernel(term, np.float32) for term in model.layout.kernel_terms]
    found = []
    for directions in (solver._DIRECTIONS, 900):
        monkeypatch.setattr(solver, "_DIRECTIONS", directions)
        own = IterativeLikelihood(model.dense.single, kernels, mode.theta, thetas)
        found.append(own.log_likelihoods(thetas, np.random.default_rng(0)))
    assert 0 < np.std(found[0] - found[1]) < 0.01
