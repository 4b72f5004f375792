"""Sharpening the proposals with what a pilot showed of the surrogate's error.

A kernel regression predicts the error c(θ), and a proposal is kept with probability exp(c - max c).
The kept ones are exact draws from prior × surrogate × exp(c). Since c is clipped to the range that
the pilot saw, it cannot grow a false mode or starve a tail.
"""

from collections.abc import Callable

import numpy as np

type Features = Callable[[np.ndarray], np.ndarray]


class RejectionStep:
    """Maps rows of θ to the log probability of keeping each."""

    def __init__(self, features: Features, thetas: np.ndarray, errors: np.ndarray) -> None:
        finite = np.isfinite(errors)
        errors = errors[finite] - np.median(errors[finite])
        seen = features(thetas[finite])
        self._features, self._centre = features, seen.mean(axis=0)
        self._width = 4 * np.sqrt(seen.shape[1]) * (seen.std(axis=0) + 1e-12)
        self._seen = (seen - self._centre) / self._width
        sizes, axes = np.linalg.eigh(self._similarity(self._seen))
        fits = []
        for ridge in sizes[-1] * np.logspace(-9, -1, 9):
            inverse = axes / (sizes + ridge) @ axes.T
            weights = inverse @ errors
            fits.append((np.mean((weights / np.diag(inverse)) ** 2), weights))  # leave-one-out
        self._weights = min(fits, key=lambda fit: fit[0])[1]
        low, high = np.quantile(errors, [0.02, 0.98])
        self._low, self._high = max(low, -3), min(high, 0.7)

    def __call__(self, thetas: np.ndarray) -> np.ndarray:
        points = (self._features(thetas) - self._centre) / self._width
        return np.clip(self._similarity(points) @ self._weights, self._low, self._high) - self._high

    def _similarity(self, points: np.ndarray) -> np.ndarray:
        own, theirs = np.vecdot(points, points), np.vecdot(self._seen, self._seen)
        return np.exp(points @ self._seen.T - (own[:, None] + theirs) / 2)
