"""Metropolis-Hastings steps for the trials' parameters, given the lines' values.

The trials are then independent, but for the geometric means that must stay as they are. So typical
trials move in pairs, one up and one down. A matrix of `signs`, sets × trials, says which move
together, and each set is accepted by itself.
"""

from collections.abc import Callable

import numpy as np

from bayesgp.inference.trials.pooling import Pooled
from bayesgp.solvers.trials.errors import Errors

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

    squares = squares_at(pooled_step(of_scale, np.eye(len(of.terms))[-1], logs, pooled, rng))
    return logs, squares * np.exp(-pooled_step(of_variances, of.powers / 2, logs, pooled, rng))


def pooled_step(
    curve: _Curve, direction: np.ndarray, logs: np.ndarray, pooled: Pooled, rng: np.random.Generator
) -> np.ndarray:
    """Move each trial's `logs` in place along a `direction`, whose likelihood is the `curve`. Gives
    the changes."""
    common = pooled.of.common(direction)
    pull = (pooled.precision * pooled.deviations(logs)) @ common
    curvature = pooled.precision @ common**2

    def posterior(change: np.ndarray) -> np.ndarray:
        slope = -pull - curvature * change
        return curve(change) + np.stack([(slope - pull) * change / 2, slope, curvature])

    change = _newton_step(posterior, pairs(pooled.of.trials.typical, rng), logs.shape[:2], rng)
    logs += change[..., None] * direction
    return change


def _newton_step(
    curve: _Curve, signs: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator
) -> np.ndarray:
    """Each trial's change, proposed from the normal law that the slope and the bend suggest."""

    def law(change: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        density, slope, curvature = curve(change @ signs)
        sd = (curvature @ abs(signs.T)) ** -0.5
        return density @ abs(signs.T), change + sd * (sd * (slope @ signs.T)).clip(-3, 3), sd

    before, mean, sd = law(np.zeros((shape[0], len(signs))))
    noise = rng.standard_normal(mean.shape)
    after, back, back_sd = law(change := mean + sd * noise)
    ratio = after - before + np.log(sd / back_sd) + (noise**2 - (back / back_sd) ** 2) / 2
    return np.where(ratio + rng.standard_exponential(ratio.shape) > 0, change, 0) @ signs
