"""Sharpening the proposals with what a pilot showed of the surrogate's error.

A kernel regression predicts the error c(θ), and a proposal is kept with probability exp(c - max c).
The kept ones are exact draws from prior × surrogate × exp(c). Since c is clipped to the range that
the pilot saw, it cannot grow a false mode or starve a tail.
"""

from collections.abc import Callable

import numpy as np

from bayesgp.inference.smooth import KernelRegression

type Features = Callable[[np.ndarray], np.ndarray]


class RejectionStep:
    """Maps rows of θ to the log probability of keeping each."""

    def __init__(self, features: Features, thetas: np.ndarray, errors: np.ndarray) -> None:
        finite = np.isfinite(errors)
        errors = errors[finite] - np.median(errors[finite])
        self._features = features
        self._error = KernelRegression(features(thetas[finite]), errors[:, None])
        low, high = np.quantile(errors, [0.02, 0.98])
        self._low, self._high = max(low, -3), min(high, 0.7)

    def __call__(self, thetas: np.ndarray) -> np.ndarray:
        error = self._error(self._features(thetas))[:, 0]
        return np.clip(error, self._low, self._high) - self._high
