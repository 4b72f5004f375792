"""REML by average information, with an active set for variances at zero."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesgp.errors import ConvergenceError
from bayesgp.solvers.likelihood import Derivatives, Likelihood

_MOST_ITERATIONS = 200


@dataclass(frozen=True)
class Optimum:
    """The maximum of a restricted likelihood."""

    theta: np.ndarray
    loglik: float
    covariance: np.ndarray  # inverse average information; zero for a parameter that was held
    iterations: int


def maximise(
    likelihood: Likelihood,
    start: np.ndarray,
    lower: np.ndarray | float = 0.0,
    free: np.ndarray | None = None,
    tolerance: float = 1e-8,
    ahead: bool = False,
    other_starts: Iterable[np.ndarray] = (),
) -> Optimum:
    """Climb from `start` until a Newton step promises less than `tolerance` in log-likelihood.

    Parameters stay at or above `lower`; those not marked `free` keep their starting values. With
    `ahead`, that last step is added to θ unchecked, as the start of a finer search. The result is
    the highest of the maxima that `start` and any `other_starts` lead to.
    """
    climb = partial(_climb, likelihood, lower=lower, free=free, tolerance=tolerance, ahead=ahead)
    best = climb(start)
    for other in other_starts:
        with suppress(ConvergenceError, np.linalg.LinAlgError):
            rough = climb(other, tolerance=max(tolerance, 0.01), ahead=True)
            if rough.loglik > best.loglik - 0.05 and not _same(likelihood, rough, best):
                best = max(best, climb(rough.theta), key=lambda found: found.loglik)
    return best


def _same(likelihood: Likelihood, first: Optimum, second: Optimum) -> bool:
    """Whether no dip parts two maxima of about one height."""
    halfway = likelihood.value((first.theta + second.theta) / 2)
    return first.loglik < second.loglik + 1e-6 and halfway > first.loglik


def _climb(
    likelihood: Likelihood,
    start: np.ndarray,
    lower: np.ndarray | float,
    free: np.ndarray | None,
    tolerance: float,
    ahead: bool,
) -> Optimum:
    theta = np.array(start, dtype=float)
    moving = np.arange(len(theta)) if free is None else np.flatnonzero(free)
    floor = np.broadcast_to(lower, theta.shape)
    block = np.ix_(moving, moving)
    here = likelihood.derivatives(theta)
    curvature = here.information
    for iteration in range(1, _MOST_ITERATIONS + 1):
        step = np.zeros_like(theta)
        step[moving] = bounded_step(
            curvature[block], here.gradient[moving], (floor - theta)[moving]
        )
        gain = here.gradient @ step - 0.5 * step @ curvature @ step
        if gain < tolerance:
            covariance = np.zeros_like(curvature)
            covariance[block] = _solve(here.information[block], np.eye(len(moving)))
            return Optimum(
                np.maximum(theta + ahead * step, floor), here.value, covariance, iteration
            )
        moved, there = _halve(likelihood, theta, step, floor, here.value - tolerance)
        curvature = there.information
        if gain < 0.5:
            curvature = secant_update(curvature, moved - theta, here.gradient - there.gradient)
        theta, here = moved, there
    raise ConvergenceError(f"REML did not converge in {_MOST_ITERATIONS} iterations.")


def _halve(
    likelihood: Likelihood, theta: np.ndarray, step: np.ndarray, floor: np.ndarray, least: float
) -> tuple[np.ndarray, Derivatives]:
    for halvings in range(30):
        moved = np.maximum(theta + step / 2**halvings, floor)
        if not halvings:
            moved = np.where(step == floor - theta, floor, moved)
        try:
            there = likelihood.derivatives(moved)
        except np.linalg.LinAlgError:
            continue
        if there.value >= least - 1e-10 * abs(least):
            return moved, there
    raise ConvergenceError("REML found no step that raises the likelihood.")


def secant_update(curvature: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Correct the curvature along the last step (BFGS): alone, it converges only linearly."""
    expected = curvature @ step
    if step @ change <= 0.1 * (step @ expected) or step @ expected <= 0:
        return curvature
    return (
        curvature
        + np.outer(change, change) / (step @ change)
        - np.outer(expected, expected) / (step @ expected)
    )


def bounded_step(curvature: np.ndarray, gradient: np.ndarray, least: np.ndarray) -> np.ndarray:
    """Maximise g's - s'Hs/2 subject to s ≥ least, by the primal active-set method."""
    step = np.zeros_like(gradient)
    held = (least == 0) & (gradient <= 0)
    for _ in range(4 * len(step) + 4):
        slope = gradient - curvature @ step
        move = np.zeros_like(step)
        move[~held] = _solve(curvature[np.ix_(~held, ~held)], slope[~held])
        crossing = np.flatnonzero(step + move < least)
        if len(crossing):
            room = (least - step)[crossing] / move[crossing]
            first = crossing[np.argmin(room)]
            step += room.min() * move
            step[first], held[first] = least[first], True
            continue
        step += move
        pull = np.where(held, gradient - curvature @ step, 0)
        if pull.max() <= 0:
            break
        held[np.argmax(pull)] = False
    return step


def _solve(curvature: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve with a slight ridge, so that terms the data cannot tell apart do no harm."""
    size = np.sqrt(np.maximum(np.diag(curvature), 1e-200))
    scaled = curvature / np.outer(size, size) + 1e-10 * np.eye(len(size))
    return (np.linalg.solve(scaled, (right.T / size).T).T / size).T
