"""The posterior mode of parameters that each trial has, pooled toward their common values.

The parameters are logarithms, and those of one kind form a `Pool`:

    θ_i = c + d_i,      c ~ N(centre, doubt²),      d_i ~ Student(0, τ²)

τ is estimated too, so that trials that are alike share their information and others do not.
The heavy tails let one failed trial differ from a hundred alike.
"""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from bayesgp.errors import ConvergenceError
from bayesgp.inference.reml import secant_update
from bayesgp.linalg.frontal import invert
from bayesgp.solvers.field import FieldSeries, SolvedSeries

_GUESS = 2  # the number of trials that the guess of τ counts for
_TAILS = 4  # degrees of freedom
_LONGEST_STEP = 2.0
_SMALL_GAIN, _SECANTS = 1.0, 6  # so many steps that promised less than this correct the curvature
_MOST_ITERATIONS = 100


@dataclass(frozen=True, eq=False)
class Pool:
    """The `places` in θ of one kind of parameter, and their prior. `spread` is a guess of τ."""

    places: np.ndarray
    centre: float
    centre_sd: float
    spread: float

    def precision(self, weights: np.ndarray) -> np.ndarray:
        """The inverse covariance of the parameters, given each d_i's precision in `weights`."""
        of_mean = 1 / (len(weights) * self.centre_sd) ** 2
        return np.diag(weights) - np.outer(weights, weights) / weights.sum() + of_mean

    def next_weights(
        self, weights: np.ndarray, theta: np.ndarray, covariance: np.ndarray
    ) -> np.ndarray:
        """The weights after one update of τ (MacKay 1992) and of Student's mixing variables."""
        own, errors = theta[self.places], covariance[np.ix_(self.places, self.places)]
        centring = np.eye(len(own)) - weights / weights.sum()
        squares, error_variances = (centring @ own) ** 2, np.vecdot(centring @ errors, centring)
        effective = len(own) - 1 - weights @ error_variances  # the number that the data fix
        relative = weights / weights.mean()
        variance = (relative @ squares + _GUESS * self.spread**2) / (effective + _GUESS)
        return (_TAILS + 1) / (_TAILS * variance + squares + error_variances)


def pooled_mode(
    series: FieldSeries, pools: Sequence[Pool], start: np.ndarray, tolerance: float = 0.002
) -> tuple[SolvedSeries, np.ndarray]:
    """The series at the mode, and the covariance of θ proposed, by average information.

    The search ends when a step promises less than `tolerance` in log density for each trial.
    """
    centre, precision = np.zeros(len(start)), np.zeros((len(start),) * 2)
    weights = [np.full(len(pool.places), pool.spread**-2) for pool in pools]

    def log_posterior(at: SolvedSeries) -> float:
        return at.loglik - (at.theta - centre) @ precision @ (at.theta - centre) / 2

    current, trials = SolvedSeries(series, start), len(series.trials)
    near: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_SECANTS)  # θ, and log L's gradient
    for _ in range(_MOST_ITERATIONS):
        for pool, own in zip(pools, weights, strict=True):
            centre[pool.places] = pool.centre
            precision[np.ix_(pool.places, pool.places)] = pool.precision(own)
        score, information = current.derivatives()
        gradient = score - precision @ (current.theta - centre)
        curvature = information + precision
        covariance = invert(curvature)[0]
        gain = gradient @ covariance @ gradient / 2 / trials
        if gain < tolerance:
            return current, covariance
        if gain < _SMALL_GAIN:
            near.append((current.theta, score))
        for (first, before), (second, after) in pairwise(near):
            move = second - first
            curvature = secant_update(curvature, move, before - after + precision @ move)
        step = np.linalg.solve(curvature, gradient)
        for length in 0.5 ** np.arange(20):
            move = np.clip(length * step, -_LONGEST_STEP, _LONGEST_STEP)
            with suppress(np.linalg.LinAlgError):
                proposed = SolvedSeries(series, current.theta + move)
                if log_posterior(proposed) > log_posterior(current):
                    break
        else:
            return current, covariance  # what is left to gain is below the rounding error
        current = proposed
        weights = [
            pool.next_weights(own, current.theta, covariance)
            for pool, own in zip(pools, weights, strict=True)
        ]
    raise ConvergenceError(f"The field model did not converge in {_MOST_ITERATIONS} iterations.")
