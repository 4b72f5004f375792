import copy

import numpy as np
import pytest
from scipy import optimize

from bayesgp.inference.traits.effects import JointConditional
from bayesgp.solvers.traits.between import Dense
from bayesgp.solvers.traits.spectral import Spectral
from tests.traits.joint import CASES, DenseJoint, model_of, some_theta


def every_form(model):
    usual = model.likelihood
    patterns = usual.patterns
    kernels = [np.eye(patterns.lines) if k is None else k for k in usual.kernels]
    ways = [usual.between, Dense(patterns, kernels)]
    ways += [Spectral(patterns, kernels[0])] if len(kernels) == 1 else []
    for way in ways:
        other = copy.copy(usual)
        other.between = way
        yield other


@pytest.mark.parametrize("case", CASES)
def test_every_form_has_the_dense_value_and_derivatives(case):
    model = model_of(case)
    dense, theta = DenseJoint(model), some_theta(model)
    projection = dense.projection(theta * model.variance_unit)
    parts = [dense.covariance(step) - dense.laid_out for step in np.diag(model.variance_unit)]
    moves = np.array(parts) @ (projection @ dense.y)
    expected = dense.loglik(theta * model.variance_unit) - model.loglik_shift
    for likelihood in every_form(model):
        here = likelihood.derivatives(theta)
        assert here.value == pytest.approx(expected, abs=1e-6)
        assert np.allclose(here.traces, [np.sum(projection * part) for part in parts])
        assert np.allclose(here.squares, moves @ projection @ dense.y)
        assert np.allclose(here.average, moves @ projection @ moves.T, atol=1e-6)
        assert likelihood.value(-theta) == -np.inf


@pytest.mark.parametrize("case", ["balanced", "unbalanced", "replicated", "independent", "kernels"])
def test_reml_is_the_maximum_among_valid_covariances(case):
    model = model_of(case)
    shape, reml = model.covariances, model.reml()
    assert reml.loglik == pytest.approx(DenseJoint(model).loglik(reml.estimates), abs=1e-2)
    assert np.linalg.eigvalsh(shape.matrices(reml.estimates / model.variance_unit)).min() > -1e-9

    floor = 1e-4 * (shape.row == shape.column) * (shape.term == shape.term[-1])

    def fall(entries):  # by Cholesky factors and another optimiser
        roots = np.tril(shape.matrices(entries))
        here = model.likelihood.derivatives(shape.entries(roots @ roots.mT) + floor)
        slopes = shape.matrices(here.gradient * (1 + (shape.row == shape.column)))
        return -here.value, -shape.entries(slopes @ roots)

    other = optimize.minimize(fall, 0.6 * (shape.row == shape.column), jac=True, tol=1e-3)
    assert reml.loglik == pytest.approx(model.loglik_shift - other.fun, abs=2e-3)


@pytest.mark.parametrize("case", ["balanced", "unbalanced", "replicated", "fields", "kernels"])
def test_line_values_have_the_dense_conditional_distribution(case):
    model, count = model_of(case), 600
    dense, theta, centre = DenseJoint(model), some_theta(model), model.layout.centre
    draws = JointConditional(model, model.likelihood)(
        np.tile(theta, (count, 1)), np.random.default_rng(1)
    )
    values = draws["values"][:, :, 0] - draws.get("uncalled", 0 * draws["values"])[:, :, 0]
    values = values - (values @ centre)[..., None]
    genetic, kernel = (
        model.covariances.matrices(theta * model.variance_unit)[0],
        model.terms[0].kernel.matrix,
    )
    centring = np.eye(len(centre)) - centre
    for trait in range(len(model.traits)):
        cross = genetic[trait, dense.trait] * dense.scale * (centring @ kernel)[:, dense.line]
        own = genetic[trait, trait] * np.diag(centring @ kernel @ centring.T)
        mean, variance = dense.predict(theta * model.variance_unit, cross, own, 0)
        assert_drawn_from(values[:, trait], mean, variance)


def test_performance_in_one_environment_has_the_dense_conditional_distribution():
    model = model_of("replicated environments")
    dense, theta, centre = DenseJoint(model), some_theta(model), model.layout.centre
    draws = JointConditional(model, model.likelihood)(
        np.tile(theta, (600, 1)), np.random.default_rng(1)
    )
    values = draws["values"][:, :, :2] - draws.get("uncalled", 0 * draws["values"])[:, :, :2]
    values = values.sum(axis=2) - (values.sum(axis=2) @ centre)[..., None]
    matrices, eye = model.covariances.matrices(theta * model.variance_unit), np.eye(len(centre))
    terms, centring = (
        [(matrices[0], model.terms[0].kernel.matrix), (matrices[1], eye)],
        eye - centre,
    )
    for trait in range(len(model.traits)):
        cross = sum(G[trait, dense.trait] * (centring @ K)[:, dense.line] for G, K in terms)
        own = sum(G[trait, trait] * np.diag(centring @ K @ centring.T) for G, K in terms)
        assert_drawn_from(
            values[:, trait], *dense.predict(theta * model.variance_unit, cross, own, 0)
        )


@pytest.mark.parametrize("case", ["environments", "replicated environments", "whole environments"])
def test_untested_records_have_the_dense_predictive_distribution(case):
    model = model_of(case)
    dense, theta = DenseJoint(model), some_theta(model)
    draws = JointConditional(model, model.likelihood)(
        np.tile(theta, (600, 1)), np.random.default_rng(1)
    )
    matrices, kernel = (
        model.covariances.matrices(theta * model.variance_unit),
        model.terms[0].kernel.matrix,
    )
    columns = model.genome.fixed_columns()[0]
    for trait, part in enumerate(model.parts):
        lines, mine = np.flatnonzero(part.layout.centre == 0), dense.trait == trait
        cross = matrices[0, trait, dense.trait] * kernel[np.ix_(lines, dense.line)]
        cross += matrices[1, trait, dense.trait] * (lines[:, None] == dense.line)
        own = matrices[0, trait, trait] * kernel[lines, lines] + matrices[1:, trait, trait].sum()
        plain = np.column_stack([np.ones(len(columns)), columns])
        direct = plain[lines] @ np.linalg.lstsq(plain[dense.line[mine]], dense.x[mine])[0]
        mean, variance = dense.predict(theta * model.variance_unit, cross, own, direct)
        assert_drawn_from(draws["record"][:, trait, lines], mean, variance)


@pytest.mark.parametrize("case", ["balanced", "independent"])
def test_a_stack_of_thetas_equals_each_alone_and_survives_an_invalid_one(case):
    model = model_of(case)
    thetas = np.array([some_theta(model, seed) for seed in range(3)])
    alone = [model.likelihood.value(theta) for theta in thetas]
    complete, rng = JointConditional(model, model.likelihood), np.random.default_rng(0)
    assert model.likelihood.at_once > 3
    assert np.allclose(complete(thetas, rng)["loglik"], alone)
    assert np.allclose(
        complete(thetas * [[1], [-1], [1]], rng)["loglik"], [alone[0], -np.inf, alone[2]]
    )


def assert_drawn_from(draws, mean, variance):
    """Within 4.5 standard errors."""
    assert abs((draws.mean(axis=0) - mean) / np.sqrt(variance / len(draws))).max() < 4.5
    assert abs(draws.var(axis=0) / variance - 1).max() < 4.5 * np.sqrt(2 / len(draws))
