from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from bayesgp.inference.factors.gibbs import Team
from bayesgp.inference.factors.strata import Prepared
from bayesgp.inference.factors.variances import Normals
from bayesgp.linalg.small import cholesky, draw_normal
from tests.factors import small


@pytest.mark.parametrize(
    ("kind", "repeats"), [((False,), 1), ((False,), 3), ((True,), 1), ((True, True), 1)]
)
@pytest.mark.slow
def test_the_chains_agree_with_importance_sampling_from_the_prior(kind, repeats):
    own, rng = small.structure(*kind), np.random.default_rng(0)
    exact, error = small.by_importance(own, 30_000, rng)
    found, noise = small.by_gibbs(own, 100, 25, rng, repeats)
    z = (found - exact) / np.hypot(error, noise)
    assert abs(z).max() < 4
    assert np.median(np.hypot(error, noise)) < 0.08


def test_lines_are_wide_as_often_as_their_records_say():
    """With all else held, each line's chance follows from two normal densities."""
    own, rng = small.structure(False), np.random.default_rng(3)
    lines = replace(own.strata[0], sources=own.strata[0].sources[2:])
    team = Team(own, [Prepared(own, lines)], 4000, rng)
    scores, loadings = team.lines.scores, np.array([[1, 0.3], [0.8, -0.5], [0.2, 1]])
    records, precision = np.outer([1, 0.5, -0.4], np.arange(6) * 0.7), np.full((4000, 3, 6), 4.0)
    team.lines.loadings.values[:] = loadings
    for _ in range(25):
        scores.variances[0].logs[:] = np.log([0.5, 0.2])
        scores.draw(precision, precision * records, rng)
    usual, wide = (
        stats.multivariate_normal.pdf(records.T, cov=loadings * h @ loadings.T + np.eye(3) / 4)
        for h in np.outer([1, 9], [0.5, 0.2]) / 1.8
    )
    assert np.allclose((scores.widths > 1).mean(axis=0), wide / (wide + 9 * usual), atol=0.03)


@pytest.mark.parametrize("batch", [50, 5000])
def test_small_normals_have_their_mean_and_covariance(batch):
    rng = np.random.default_rng(1)
    root, linear = rng.standard_normal((3, 5)), rng.standard_normal(3)
    precision = np.repeat((root @ root.T)[..., None], batch, axis=2)
    assert np.allclose(cholesky(precision)[..., 7], np.linalg.cholesky(root @ root.T))
    each = (
        draw_normal(precision, np.tile(linear[:, None], batch), rng) for _ in range(5000 // batch)
    )
    white = root.T @ (np.hstack([*each]) - np.linalg.solve(root @ root.T, linear)[:, None])
    assert abs(white.mean(axis=1)).max() < 0.05
    assert np.allclose(np.linalg.eigvalsh(np.cov(white))[2:], 1, atol=0.08)


def test_a_score_is_the_normal_density_with_its_slope():
    rng = np.random.default_rng(2)
    values, sizes, spare = rng.standard_normal((1, 9)), rng.random(9), rng.standard_normal(4)
    normals = Normals(
        values**2, sizes, lambda x: x, lambda x: x.sum(-1, keepdims=True), 0.2, spare @ spare, 4
    )

    def dense(a, b):
        own = stats.norm.logpdf(values, 0, np.sqrt(a * sizes + b + 0.2)).sum()
        return own + stats.norm.logpdf(spare, 0, b**0.5).sum() + 6.5 * np.log(2 * np.pi)

    for of, (up_a, up_b) in enumerate(np.exp(1e-5 * np.eye(2))):
        value, slope, _ = normals.score(np.array([[0.7]]), np.array([[0.4]]), of).ravel()
        assert value == pytest.approx(dense(0.7, 0.4), abs=1e-4)
        assert slope == pytest.approx(
            (dense(0.7 * up_a, 0.4 * up_b) - dense(0.7, 0.4)) / 1e-5, 1e-3
        )
