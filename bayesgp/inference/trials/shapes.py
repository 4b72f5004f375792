"""Steps that change a trial's variances against each other, and so need a factorisation.

REML's mode gives each trial a normal likelihood, in the logs on the common scale. With the prior
that makes a normal law, and a proposal is an autoregressive step that leaves this law in place.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesgp.inference.trials.mode import TrialMode
from bayesgp.inference.trials.moves import pairs
from bayesgp.inference.trials.pooling import Pooled, centre_precision
from bayesgp.model.trial_variables import TrialVariables
from bayesgp.solvers.trials.errors import Errors

_KEPT = np.array([0.0, 0.0, 0.5, 0.85, 1.0, 1.0])  # of its place, that a proposal may keep

type OfLogs = Callable[[np.ndarray], np.ndarray]


class Moving(NamedTuple):
    """The errors' covariance, the plots' `predictor`, the quadratic forms, and the pooled prior."""

    at: Errors
    predictor: np.ndarray
    squares: np.ndarray
    pooled: Pooled


class _Move(NamedTuple):
    """Trials × terms × the directions in which each trial moves; which trials move together; and
    whether the centres go along."""

    directions: np.ndarray
    signs: Callable[[np.random.Generator], np.ndarray]
    with_centres: bool = False


class ShapeMoves:
    """They keep the typical trials' geometric mean of each term that is `pinned`."""

    def __init__(self, of: TrialVariables, mode: TrialMode, pinned: np.ndarray) -> None:
        trials, found, size = of.trials, mode.found, len(of.terms)
        places = np.c_[mode.likelihood.places, mode.likelihood.scales]
        blocks, both = (places[:, :, None], places[:, None]), of.has[:, :, None] & of.has[:, None]
        self._centre, self._score = of.common(mode.own_logs), found.score[places] * of.has
        self._information = found.information[blocks] * both
        each, axes = np.eye(len(places)), of.has[:, :, None] * np.eye(size)
        alone = _Move(axes * ~np.outer(trials.typical, pinned)[:, None], lambda _: each)
        moves = [alone] * 2 * int(alone.directions.any())
        if (alike := of.pooled & ~pinned).any():
            moves.append(_Move(axes[..., alike], lambda _: np.ones((1, len(each))), True))
        paired = []
        if of.pooled.any():  # along the regression of the rest on what is pinned
            prior = np.where(of.has, found.precision.diagonal()[places], 1)[:, None] * np.eye(size)
            errors = np.linalg.inv(self._information + prior)[..., pinned]
            along = errors @ np.linalg.inv(errors[:, pinned])
            paired = [_Move(along, lambda rng: pairs(trials.typical, rng))]
        self._turns = [[move] for move in (*moves, *paired)] or [[]]
        if not trials.with_trend.any():  # these are cheap
            self._turns = [[*moves[1:], *paired]]

    def step(
        self, now: Moving, prior: OfLogs | None, turn: int, rng: np.random.Generator
    ) -> Moving:
        """Take the kind of step whose `turn` it is. Any log `prior` of the geometric means then
        accepts or refuses all of a chain's trials together."""
        for move in self._turns[turn % len(self._turns)]:
            now = self._take(move, now, prior, rng)
        return now

    def _take(
        self, move: _Move, now: Moving, prior: OfLogs | None, rng: np.random.Generator
    ) -> Moving:
        (at, predictor, squares, pooled), of = now, now.pooled.of
        signs, along, logs = move.signs(rng), move.directions, at.logs
        slope = self._score - np.matvec(self._information, of.common(logs) - self._centre)
        curvature = self._information
        if not move.with_centres:
            slope = slope - pooled.precision * pooled.deviations(logs)
            curvature = curvature + pooled.precision[..., None] * np.eye(logs.shape[2])
        slope = signs @ np.vecmat(slope, along)
        curvature = np.einsum(
            "st,...tij->...sij", abs(signs), along.mT @ curvature @ along, optimize=True
        )
        if move.with_centres:
            own = along.any(axis=(0, 2))
            precision, offset = of.doubts[own] ** -2, (pooled.centres - of.medians)[:, own]
            slope, curvature = slope - (precision * offset)[:, None], curvature + np.diag(precision)
        change, ratio = autoregressive(slope, curvature, rng)

        common = np.matvec(along, signs.T @ change)
        new = at.of.at(logs + of.has * (common + of.powers * common[..., -1:]), [at])
        proposed = new.squares(new.left(predictor))
        gain = (at.determinant + squares - new.determinant - proposed) / 2
        if move.with_centres:
            ratio -= (change * (offset[:, None] + change / 2)) @ centre_precision(of)[own]
        else:
            gain += pooled.log_density(new.logs) - pooled.log_density(logs)
        ratio += np.nan_to_num(gain, nan=-1e30, posinf=1e20, neginf=-1e30) @ abs(signs.T)
        accepted = ratio + rng.standard_exponential(ratio.shape) > 0
        if prior:
            hoped = np.where((accepted @ abs(signs) > 0)[..., None], new.logs, logs)
            accepted &= (prior(hoped) - prior(logs) > -rng.standard_exponential(len(logs)))[:, None]
        if move.with_centres:
            centres = pooled.centres.copy()
            centres[:, own] += accepted * change[:, 0]
            pooled = replace(pooled, centres=centres)
        moved = accepted @ abs(signs) > 0
        at = at.of.at(np.where(moved[..., None], new.logs, logs), [at, new])
        return Moving(at, predictor, np.where(moved, proposed, squares), pooled)


def autoregressive(
    slope: np.ndarray, curvature: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A change that is reversible for the normal law with this `slope` and `bend` here, and the log
    ratio of the proposal's densities. Some are plain random walks, since that law's tails are too
    thin where a variance nears zero. A direction that a trial lacks has no bend, and gets some."""
    lacking = np.einsum("...ii->...i", curvature) == 0
    root = np.linalg.inv(
        np.linalg.cholesky(curvature + lacking[..., None] * np.eye(curvature.shape[-1]))
    )
    old, kept = -np.matvec(root, slope), rng.choice(_KEPT, slope.shape[:-1])[..., None]
    stride = np.where(kept < 1, np.sqrt(1 - kept**2), 2.2 / np.sqrt(slope.shape[-1]))
    new = kept * old + stride * rng.standard_normal(old.shape) * ~lacking
    return np.vecmat(new - old, root), np.vecdot(new - old, new + old) * (kept[..., 0] < 1) / 2


def autoregressive_steps(
    log_density: Callable[[np.ndarray], np.ndarray],
    start: np.ndarray,
    normal: tuple[np.ndarray, np.ndarray],
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Each chain's row after `count` Metropolis-Hastings steps from its `start`. The proposals keep
    the `normal` law with this slope at zero and this curvature."""
    (slope, curvature), place, here = normal, start, log_density(start)
    for _ in range(count):
        step, ratio = autoregressive(slope - place @ curvature, curvature, rng)
        there = log_density(place + step)
        accepted = there - here + ratio + rng.standard_exponential(len(here)) > 0
        place, here = place + accepted[:, None] * step, np.where(accepted, there, here)
    return place
