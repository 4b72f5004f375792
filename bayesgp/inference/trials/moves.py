"""Metropolis-Hastings steps for the trials' parameters, given the lines' values.

The trials are then independent, but for the geometric means that must stay as they are. So typical
trials move in pairs, one up and one down. A matrix of `signs`, sets × trials, says which move
together, and each set is accepted by itself.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesgp.inference.trials.mode import TrialMode
from bayesgp.inference.trials.pooling import Pooled, centre_precision
from bayesgp.model.trial_variables import TrialVariables
from bayesgp.solvers.trials.errors import Errors

_KEPT = np.array([0.0, 0.0, 0.5, 0.85, 1.0, 1.0])  # of its place, that a proposal may keep

type _OfLogs = Callable[[np.ndarray], np.ndarray]
type _Curve = Callable[[np.ndarray], np.ndarray]
"""At a change of each trial: the log density, its slope, and a positive stand-in for its bend."""


def pairs(typical: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Signs that pair the `typical` trials at random, and let each other one move alone."""
    order, each = rng.permutation(np.flatnonzero(typical)), np.eye(len(typical))
    return np.vstack([each[order[1::2]] - each[order[:-1:2]], each[~typical]])


def move_sizes(
    at: Errors, predictor: np.ndarray, pooled: Pooled, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Move each trial's scale, and then all its variances together. Gives the logs, and the errors'
    quadratic forms there. The likelihood is a quadratic in the scale, so neither factorises."""
    of, errors, signal = pooled.of, at.left(predictor), at.scales * predictor
    solved, logs = at.solve(errors), at.logs.copy()
    squares = at.squares(errors, solved)
    if not of.pooled.any():
        return logs, squares
    across, own = at.forms(signal, solved), at.forms(signal, at.solve(signal))

    def squares_at(change: np.ndarray) -> np.ndarray:
        return np.maximum(squares - np.expm1(change) * (2 * across - np.expm1(change) * own), 0)

    def of_scale(change: np.ndarray) -> np.ndarray:
        growth = np.exp(change)
        slope = growth * (across - (growth - 1) * own)
        return np.stack([-squares_at(change) / 2, slope, growth**2 * own])

    def of_variances(change: np.ndarray) -> np.ndarray:
        half, freedom = squares * np.exp(-change) / 2, (at.of.plots - 1) / 2
        return np.stack([-half - freedom * change, half - freedom, (half + freedom) / 2])

    def step(curve: _Curve, direction: np.ndarray) -> np.ndarray:
        common = of.common(direction)
        pull = (pooled.precision * pooled.deviations(logs)) @ common
        bend = pooled.precision @ common**2

        def posterior(change: np.ndarray) -> np.ndarray:
            slope = -pull - bend * change
            return curve(change) + np.stack([(slope - pull) * change / 2, slope, bend])

        change = _newton_step(posterior, pairs(of.trials.typical, rng), logs.shape[:2], rng)
        logs[:] += change[..., None] * direction
        return change

    squares = squares_at(step(of_scale, np.eye(len(of.terms))[-1]))
    return logs, squares * np.exp(-step(of_variances, of.powers / 2))


def _newton_step(
    curve: _Curve, signs: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator
) -> np.ndarray:
    """Each trial's change, proposed from the normal law that the slope and the bend suggest."""

    def law(change: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        density, slope, bend = curve(change @ signs)
        sd = (bend @ abs(signs.T)) ** -0.5
        return density @ abs(signs.T), change + sd * (sd * (slope @ signs.T)).clip(-3, 3), sd

    before, mean, sd = law(np.zeros((shape[0], len(signs))))
    noise = rng.standard_normal(mean.shape)
    after, back, back_sd = law(change := mean + sd * noise)
    ratio = after - before + np.log(sd / back_sd) + (noise**2 - (back / back_sd) ** 2) / 2
    return np.where(ratio + rng.standard_exponential(ratio.shape) > 0, change, 0) @ signs


@dataclass(frozen=True, eq=False)
class _Move:
    """Trials × terms × the directions in which each trial moves, and whether the centres go
    along."""

    directions: np.ndarray
    signs: Callable[[np.random.Generator], np.ndarray]
    with_centres: bool = False


class Moving(NamedTuple):
    """The errors' covariance, the `errors` with their quadratic forms, and the pooled prior."""

    at: Errors
    errors: np.ndarray
    squares: np.ndarray
    pooled: Pooled


class ShapeMoves:
    """Steps that change a trial's variances against each other, and so need a factorisation.

    REML's `mode` gives each trial a normal likelihood. With the prior that makes a normal law, and
    a proposal is an autoregressive step that leaves this law in place.
    """

    def __init__(self, of: TrialVariables, mode: TrialMode) -> None:
        trials, found, size = of.trials, mode.found, len(of.terms)
        places = np.c_[mode.likelihood.places, mode.likelihood.scales]
        has, blocks = (
            np.c_[trials.has, np.zeros(len(places), bool)],
            (places[:, :, None], places[:, None]),
        )
        both, self._centre = has[:, :, None] & has[:, None], mode.own_logs
        self._score, self._information = found.score[places] * has, found.information[blocks] * both
        each, free = np.eye(len(places)), ~of.pinned
        moves: list[_Move] = []
        if free.any():
            own = (has[:, :, None] * np.eye(size))[..., free]
            moves += [_Move(own, lambda _: each)] * 2
        if (free & of.pooled).any():
            all_alike = np.ones((1, len(each)))
            moves.append(_Move(own[..., of.pooled[free]], lambda _: all_alike, True))
        paired: list[_Move] = []
        if of.pooled.any() and size > 2:  # along the regression of the rest on the noise variances
            prior = np.where(has, found.precision.diagonal()[places], 1)[:, None] * np.eye(size)
            errors = np.linalg.inv(self._information + prior)[..., : trials.noise]
            along = errors @ np.linalg.inv(errors[:, : trials.noise])
            paired = [_Move(along, lambda rng: pairs(trials.typical, rng))]
        self._turns = [[move] for move in (*moves, *paired)] or [[]]
        if trials.cell_term and not trials.with_trend.any():  # cheap, and θ waits on it
            self._turns = [[move, *paired] for move in moves] or [paired]
        whole = _Move((has[:, :, None] * np.eye(size))[..., :-1], lambda _: each)
        self._free_turns = [[whole]] * 3 + [[move] for move in moves if move.with_centres]
        if not trials.with_trend.any():
            self._free_turns = [[whole, *turn] for turn in self._free_turns]

    def step(
        self, now: Moving, prior: _OfLogs | None, turn: int, rng: np.random.Generator
    ) -> Moving:
        """Take the kind of step whose `turn` it is. Given the log `prior` of the geometric means,
        each trial moves alone, and that prior then accepts or refuses all of a chain's steps."""
        turns = self._free_turns if prior else self._turns
        for move in turns[turn % len(turns)]:
            now = self._take(move, now, prior, rng)
        return now

    def _take(
        self, move: _Move, now: Moving, prior: _OfLogs | None, rng: np.random.Generator
    ) -> Moving:
        at, errors, squares, pooled = now
        signs, along, logs = move.signs(rng), move.directions, at.logs
        slope = self._score - np.matvec(self._information, logs - self._centre)
        bend = self._information
        if not move.with_centres:
            slope = slope - pooled.precision * pooled.deviations(logs)
            bend = bend + pooled.precision[..., None] * np.eye(logs.shape[2])
        slope = signs @ np.vecmat(slope, along)
        bend = np.einsum("st,...tij->...sij", abs(signs), along.mT @ bend @ along, optimize=True)
        if move.with_centres:
            own = along.any(axis=(0, 2))
            precision, offset = (
                centre_precision(pooled.of)[own],
                (pooled.centres - pooled.of.medians)[:, own],
            )
            slope, bend = slope - (precision * offset)[:, None], bend + np.diag(precision)
        change, ratio = _autoregressive(slope, bend, rng)

        new = at.of.at(logs + np.matvec(along, signs.T @ change), [at])
        proposed = new.squares(errors, new.solve(errors))
        gain = (at.determinant + squares - new.determinant - proposed) / 2
        if move.with_centres:
            ratio -= (change * (offset[:, None] + change / 2)) @ precision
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
        return Moving(at, errors, np.where(moved, proposed, squares), pooled)


def _autoregressive(
    slope: np.ndarray, bend: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A change that is reversible for the normal law with this `slope` and `bend` here, and the log
    ratio of the proposal's densities. Some are plain random walks, since that law's tails are too
    thin where a variance nears zero. A direction that a trial lacks has no bend, and gets some."""
    lacking = np.einsum("...ii->...i", bend) == 0
    root = np.linalg.inv(np.linalg.cholesky(bend + lacking[..., None] * np.eye(bend.shape[-1])))
    old, kept = -np.matvec(root, slope), rng.choice(_KEPT, slope.shape[:-1])[..., None]
    stride = np.where(kept < 1, np.sqrt(1 - kept**2), 2.2 / np.sqrt(slope.shape[-1]))
    new = kept * old + stride * rng.standard_normal(old.shape) * ~lacking
    return np.vecmat(new - old, root), np.vecdot(new - old, new + old) * (kept[..., 0] < 1) / 2
