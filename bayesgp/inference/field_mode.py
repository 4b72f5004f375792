"""The posterior mode of parameters that each trial has, pooled as `model.trial_prior` says.

τ and Student's mixing variables are estimated along the way, which leaves a normal prior.
"""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np

from bayesgp.errors import ConvergenceError
from bayesgp.inference.reml import bounded_step, secant_update
from bayesgp.linalg.frontal import invert
from bayesgp.model.trial_prior import TAILS, Belief

_LONGEST_STEP = 2.0
_SMALL_GAIN, _SECANTS = 1.0, 6  # so many steps that promised less than this correct the curvature
_MOST_ITERATIONS = 100


class Solved(Protocol):
    """A model solved at `theta`."""

    theta: np.ndarray
    loglik: float

    def derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        """The gradient of `loglik`, and the information."""


@dataclass(frozen=True, eq=False)
class Pool:
    """The `places` in θ of one kind of parameter, and their prior. Its median and doubt are for the
    mean of the `typical` ones, by default all."""

    places: np.ndarray
    belief: Belief
    typical: np.ndarray | bool = True

    @property
    def centre(self) -> float:
        """The log of the median."""
        return np.log(self.belief.median)

    def precision(self, weights: np.ndarray) -> np.ndarray:
        """The inverse covariance of the parameters, given each d_i's precision in `weights`."""
        mean = self.typical * np.ones(len(weights))
        mean /= mean.sum() * self.belief.doubt
        return np.diag(weights) - np.outer(weights, weights) / weights.sum() + np.outer(mean, mean)

    def next_weights(
        self, weights: np.ndarray, theta: np.ndarray, covariance: np.ndarray
    ) -> np.ndarray:
        """The weights after one update of τ (MacKay 1992) and of Student's mixing variables."""
        own, errors = theta[self.places], covariance[np.ix_(self.places, self.places)]
        centring = np.eye(len(own)) - weights / weights.sum()
        squares, error_variances = (centring @ own) ** 2, np.vecdot(centring @ errors, centring)
        effective = len(own) - 1 - weights @ error_variances  # the number that the data fix
        relative = weights / weights.mean()
        _, _, spread, trials = self.belief
        variance = (relative @ squares + trials * spread**2) / (effective + trials)
        return (TAILS + 1) / (TAILS * variance + squares + error_variances)


@dataclass(frozen=True, eq=False)
class PooledMode[S]:
    """The model solved `at` the mode, with the likelihood's `score` and `information` there, and
    the prior's `precision`, which comes from each pool's `weights`."""

    at: S
    score: np.ndarray
    information: np.ndarray
    precision: np.ndarray
    weights: Sequence[np.ndarray]
    covariance: np.ndarray  # of θ
    iterations: int
    converged: bool = True

    def checked(self) -> "PooledMode[S]":
        """The same, unless the search was given up."""
        if not self.converged:
            raise ConvergenceError(
                f"The trials' model did not converge in {self.iterations} steps."
            )
        return self


def pooled_mode[S: Solved](
    solve: Callable[[np.ndarray], S],
    pools: Sequence[Pool],
    start: np.ndarray,
    trials: int,
    tolerance: float = 0.002,
    weights: Sequence[np.ndarray] = (),
) -> PooledMode[S]:
    """Climb by average information, until a step promises less than `tolerance` in log density
    for each of the `trials`. A parameter in no pool is a variance, and stays at or above zero.
    The `weights` of a like model's mode shorten the climb."""
    centre, precision = np.zeros(len(start)), np.zeros((len(start),) * 2)
    weights = weights or [np.full(len(pool.places), pool.belief.spread**-2) for pool in pools]
    lower = np.zeros(len(start))
    for pool in pools:
        centre[pool.places], lower[pool.places] = pool.centre, -np.inf

    def log_posterior(at: S) -> float:
        return at.loglik - (at.theta - centre) @ precision @ (at.theta - centre) / 2

    def newton(curvature: np.ndarray) -> np.ndarray:
        return bounded_step(curvature, gradient, lower - current.theta)

    current = solve(start)
    near: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_SECANTS)  # θ, and log L's gradient
    for iteration in range(1, _MOST_ITERATIONS + 1):
        for pool, own in zip(pools, weights, strict=True):
            precision[np.ix_(pool.places, pool.places)] = pool.precision(own)
        score, information = current.derivatives()
        gradient = score - precision @ (current.theta - centre)
        curvature = information + precision
        covariance = invert(curvature + np.diag(1e-10 * curvature.diagonal() + 1e-12))[0]
        found = current, score, information, precision.copy(), weights, covariance, iteration
        step = newton(curvature)
        gain = (gradient - curvature @ step / 2) @ step / trials
        if gain < tolerance:
            return PooledMode(*found)
        if gain < _SMALL_GAIN:
            near.append((current.theta, score))
        for (first, before), (second, after) in pairwise(near):
            move = second - first
            curvature = secant_update(curvature, move, before - after + precision @ move)
        step = newton(curvature) if len(near) > 1 else step
        for length in 0.5 ** np.arange(20):
            move = np.clip(length * step, -_LONGEST_STEP, _LONGEST_STEP)
            with suppress(np.linalg.LinAlgError):
                proposed = solve(np.maximum(current.theta + move, lower))
                if log_posterior(proposed) > log_posterior(current):
                    break
        else:
            return PooledMode(*found)  # what is left to gain is below the rounding error
        current = proposed
        weights = [
            pool.next_weights(own, current.theta, covariance)
            for pool, own in zip(pools, weights, strict=True)
        ]
    return PooledMode(*found, converged=False)
