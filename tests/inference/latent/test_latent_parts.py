"""The latent sampler's solvers, gradients and proposals, against short dense versions."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp

import bayesgp as bgp
from bayesgp.inference.latent.laid_out import LaidOutRecords, State
from bayesgp.inference.latent.posterior import _Run
from bayesgp.inference.latent.solvers import Factored, Iterative, Spectral
from bayesgp.inference.latent.tilt import Polynomial
from bayesgp.inference.latent.variance_moves import VarianceMoves
from bayesgp.inference.latent.working_model import Started
from bayesgp.inference.learned import LearnedProposals
from bayesgp.inference.shape import Mixture, Shape
from bayesgp.linalg.packed import Packed


def working(kernels, units=120):
    rng = np.random.default_rng(0)
    matrices = np.array([np.cov(rng.normal(size=(units, 200))) for _ in range(kernels + 1)])
    matrices[-1] += np.eye(units)
    values = rng.multivariate_normal(np.zeros(units), matrices.sum(axis=0))
    return matrices, Factored(np.array([Packed(units).pack(own) for own in matrices]), values)


def dense_value(weights, matrices, values):
    whole = np.tensordot(weights, matrices, 1)
    return -0.5 * (np.linalg.slogdet(whole)[1] + values @ np.linalg.solve(whole, values))


@pytest.mark.parametrize(
    ("kernels", "solver", "error"),
    [
        (3, lambda own: own, 1e-8),
        (1, Spectral, 1e-8),
        (3, lambda own: Iterative(own, np.ones(4)), 0.02),
    ],
)
def test_solvers_agree_with_dense_matrices(kernels, solver, error):
    (matrices, dense), rng = working(kernels), np.random.default_rng(1)
    weights = np.exp(0.3 * rng.normal(size=(6, kernels + 1)))
    weights[0, 0], right = 60, rng.normal(size=(6, dense.df))  # too far for iterative solves
    solver, wholes = solver(dense), np.tensordot(weights, matrices, 1)
    repeats = [solver.evaluate(weights, rng) for _ in range(40 if error > 1e-6 else 1)]
    values = logsumexp([[own.value for own in each] for each in repeats], 0, 1 / len(repeats))
    assert values == pytest.approx(
        [dense_value(own, matrices, dense.values) for own in weights], abs=3 * error
    )
    duals = np.array([own.dual for own in repeats[0]])
    assert np.matvec(wholes, duals) == pytest.approx(np.tile(dense.values, (6, 1)), abs=2 * error)
    assert np.matvec(wholes, solver.times_inverse(repeats[0], right)) == pytest.approx(
        right, abs=3 * error
    )


def test_the_working_likelihood_has_its_gradient():
    (matrices, dense), weights = working(2), np.array([0.7, 1.4, 0.9])
    ends = [
        [dense_value(weights + s * step, matrices, dense.values) for s in (1e-5, -1e-5)]
        for step in np.eye(3)
    ]
    assert dense.derivatives(weights).gradient == pytest.approx(-np.diff(ends)[:, 0] / 2e-5)


@pytest.mark.parametrize("family", ["ordinal", "student_t"])
def test_a_record_side_has_its_gradient(family):
    sim, rng = (
        bgp.simulate(16, 126, environments=2, replicates=2, columns=8, seed=2),
        np.random.default_rng(0),
    )
    plots = sim.phenotypes.assign(score=lambda t: t["grain_yield"].rank() // 20)
    data = bgp.Dataset(sim.genotypes, plots, sim.markers)
    side = LaidOutRecords(bgp.Model(data, "score", "G", family=family))
    state, latent = side.start(3, rng)
    side.tune([state], [latent])
    own = side.step(state, latent, rng).family
    own = own._replace(cells=rng.normal(size=own.cells.shape))
    state = State(own, rng.normal(size=state.logs.shape))
    slope = side.log_density(state, latent)
    for name in ("values", "effects"):
        step = 1e-5 * rng.normal(size=getattr(latent, name).shape)
        moved = (replace(latent, **{name: getattr(latent, name) + own}) for own in (step, -step))
        up, down = (side.log_density(state, own).log_density for own in moved)
        assert (up - down) / 2 == pytest.approx(np.vecdot(getattr(slope, name), step), rel=1e-5)


def test_rescaling_multiplies_the_whole_predictor_and_knows_its_jacobian():
    sim = bgp.simulate(10, 126, environments=2, replicates=2, columns=5, family="ordinal", seed=2)
    data, rng = bgp.Dataset(sim.genotypes.iloc[3:], sim.phenotypes), np.random.default_rng(0)
    side = LaidOutRecords(bgp.Model(data, "grain_yield", "G", family="ordinal"))
    state, latent = side.start(1, rng)
    side.tune([state], [latent])
    cells = state.family.cells.size

    def unpacked(row):
        family = state.family._replace(cells=row[None, :cells])
        return State(family, state.logs + 0.3), replace(latent, effects=row[None, cells:])

    def rescaled(row):
        own, old = unpacked(row)
        new = replace(old, values=1.5 * old.values, noise=old.noise * [1.5**2, 1])
        return side.rescaled(own, old, new, np.log([[1.5]]))

    def image(row):
        own, new, _ = rescaled(row)
        return np.append(own.family.cells, new.effects)

    row = rng.normal(size=cells + latent.effects.size)
    before, after = side.draws(*unpacked(row), rng), side.draws(*rescaled(row)[:2], rng)
    for name, power in {"predictor": 1, "threshold_gap": 1, "ungenotyped_variance": 2}.items():
        np.testing.assert_allclose(after[name], 1.5**power * before[name], 1e-5, 1e-5)
    slopes = [image(row + step) - image(row) for step in np.eye(len(row))]  # it is affine
    assert rescaled(row)[2] == pytest.approx(np.linalg.slogdet(slopes)[1])


@pytest.mark.parametrize("reached", [[[0.0], [1.0], [-1.0]], [[8.0], [8.7], [9.4]]])
def test_moves_of_the_variances_are_exact_for_a_wrong_surrogate(reached):
    """The second chains seem far from the surrogate, so most of their steps stay near."""
    rng, prior = np.random.default_rng(0), Started(lambda x: (0 * x[:, 0], x), np.zeros(1))
    mixture = Mixture([Shape(np.zeros(1), np.ones(1), np.zeros(1), np.eye(1))], [1])
    moves = VarianceMoves(
        prior, lambda x: -((x[:, 0] - 1) ** 2) / 4, mixture, np.array(reached), rng
    )
    points = rng.normal(size=(4000, 1))
    for _ in range(15):
        proposed, log_ratios = moves.propose(points, rng)
        log_ratios += (points**2 - proposed**2)[:, 0] / 2
        points = np.where((log_ratios > -rng.exponential(size=4000))[:, None], proposed, points)
    assert (points.mean(), points.std()) == pytest.approx((0, 1), abs=0.05)


def test_the_tilt_is_found_beneath_the_noise_of_steps():
    rng = np.random.default_rng(0)
    old, new = rng.normal(size=(2, 2000, 1))
    steps = (new - old)[:, 0]
    changes = (new**2 - old**2)[:, 0] / 4 + steps / 2 - steps**2 / 2 + steps * rng.normal(size=2000)
    tilt = Polynomial.of_steps(old, new, changes)
    assert tilt(np.array([[-2.0], [2.0]])) - tilt(np.zeros((1, 1))) == pytest.approx(
        [0, 2], abs=0.25
    )
    assert tilt(np.array([[50.0]])) < 6  # it does not rise beyond what was seen


def test_learned_proposals_are_exact_for_a_posterior_that_they_do_not_fit():
    rng = np.random.default_rng(0)
    proposals = LearnedProposals.among(rng.normal(0.5, 0.7, (200, 2)), logs=1)
    points = rng.standard_normal((20_000, 2))
    for _ in range(10):
        new, ratios = proposals.propose(points, rng)
        ratios += (np.vecdot(points, points) - np.vecdot(new, new)) / 2
        points = np.where((ratios + rng.exponential(size=len(new)) > 0)[:, None], new, points)
    assert points.mean(axis=0) == pytest.approx(0, abs=0.03)
    assert points.std(axis=0) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(("slope", "left"), [(0, 20), (0.05, 10)])
def test_a_drift_that_all_chains_share_is_dropped(slope, left):
    rng, run = np.random.default_rng(0), _Run([], dict)
    run.kept = [{"theta": rng.normal([0, slope * sweep], size=(32, 2))} for sweep in range(20)]
    assert run.drop_drift() == bool(slope)
    assert len(run.kept) == left
