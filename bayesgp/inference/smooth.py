"""Smooth functions of θ, learned from their exact values at a few draws.

A held-out moment or a leave-one-out density costs a factorisation for each θ, yet over a posterior
it is nearly a low polynomial. So it is computed at the extremes of each variance and at m other
draws, and a kernel regression gives it at the rest. The regression is a control variate: with r the
leave-one-out error at those m draws, it adds about r²/m to the variance of a posterior mean. More
draws are computed until that is a small part of the Monte Carlo variance, or until none is left.
"""

import numpy as np

from bayesgp.inference.chains import (
    ConditionalDraws,
    Draws,
    count_failures,
    draw_conditionals,
    end_to_end,
)

_FIRST = 4  # draws, beside the extremes
_SHARE = 0.25  # of the Monte Carlo variance, that the regression may add


class KernelRegression:
    """Ridge regression of columns of `values` on rows of `features`, with a Gaussian kernel so wide
    that it acts as a polynomial. The ridge is the one with the least leave-one-out `errors`."""

    def __init__(self, features: np.ndarray, values: np.ndarray) -> None:
        self._centre = features.mean(axis=0)
        self._width = 4 * np.sqrt(features.shape[1]) * (features.std(axis=0) + 1e-12)
        self._seen = (features - self._centre) / self._width
        sizes, axes = np.linalg.eigh(self._similarity(features))

        def fit(ridge: float) -> tuple[np.ndarray, np.ndarray]:
            inverse = axes / (sizes + ridge) @ axes.T
            weights = inverse @ values
            return weights, weights / np.diag(inverse)[:, None]

        fits = map(fit, sizes[-1] * np.logspace(-9, -1, 9))
        self._weights, self.errors = min(fits, key=lambda fit: np.mean(fit[1] ** 2))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return self._similarity(features) @ self._weights

    def _similarity(self, features: np.ndarray) -> np.ndarray:
        points = (features - self._centre) / self._width
        own, theirs = np.vecdot(points, points), np.vecdot(self._seen, self._seen)
        return np.exp(points @ self._seen.T - (own[:, None] + theirs) / 2)


def smooth_draws(
    conditional: ConditionalDraws, thetas: np.ndarray, ess: int, rng: np.random.Generator
) -> Draws:
    """What a `conditional` that draws nothing at random gives for rows of θ, but for `loglik`.
    The rows are worth `ess` independent ones."""
    distinct, place = np.unique(thetas, axis=0, return_inverse=True)
    extremes = np.union1d(distinct.argmin(axis=0), distinct.argmax(axis=0))
    order = np.append(extremes, rng.permutation(np.setdiff1d(place, extremes)))
    blocks: list[Draws] = []
    done, others = 0, _FIRST
    while True:
        known = order[: len(extremes) + others]
        blocks += draw_conditionals(conditional, distinct[known[done:]], rng, 4)
        exact = end_to_end(blocks)
        count_failures(exact.pop("loglik"), most=0)
        if len(known) == len(order):
            return {name: rows[np.argsort(order)[place]] for name, rows in exact.items()}
        fits = {name: _regress(distinct, known, rows, others) for name, rows in exact.items()}
        if all(unexplained / others < _SHARE / ess for _, unexplained in fits.values()):
            return {name: rows[place] for name, (rows, _) in fits.items()}
        done, others = len(known), others + 2 * (others // 4)


def _regress(
    thetas: np.ndarray, known: np.ndarray, exact: np.ndarray, others: int
) -> tuple[np.ndarray, float]:
    """An array for each θ, from the `exact` ones of those that are `known`. With it comes the
    share of variance that is unexplained at the last `others` of them: that of the entries on
    average, or that of their sum, in which errors may add up where changes cancel."""
    values = exact.reshape(len(known), -1)
    centre = values.mean(axis=0)
    rounding = 1e-9 * abs(centre) + 1e-100
    scale = values.std(axis=0) + rounding
    regression = KernelRegression(thetas[known], (values - centre) / scale)
    found, errors = centre + scale * regression(thetas), scale * regression.errors[-others:]
    found[known] = values
    each = np.mean((errors / (found.std(axis=0) + rounding)) ** 2)
    of_sum = np.mean(errors.sum(axis=1) ** 2) / (found.sum(axis=1).var() + rounding @ rounding)
    return found.reshape(len(thetas), *exact.shape[1:]), float(max(each, of_sum))
