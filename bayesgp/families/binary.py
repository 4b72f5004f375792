"""Traits of two classes."""

from typing import Any

import numpy as np
from scipy.special import log_ndtr

from bayesgp.families.intervals import LOG_ROOT_2PI
from bayesgp.families.numerical import Gradient
from bayesgp.families.ordinal import Ordinal


class Binary(Ordinal):
    """A record is in the second of two classes with the chance Φ(predictor)."""

    keyword, most, first = "binary", 2, 0

    def log_density(self, predictor: Any, sigma: Any, **values: Any) -> np.ndarray:
        """Each class has one open end, which halves the work of `Ordinal`."""
        return log_ndtr((2 * self.observed - 1) / sigma * predictor)

    def gradient(self, predictor: Any, sigma: Any, point: np.ndarray) -> Gradient:
        value, steepness = self.log_density(predictor, sigma), (2 * self.observed - 1) / sigma
        slope = steepness * np.exp(-0.5 * (predictor / sigma) ** 2 - LOG_ROOT_2PI - value)
        return value, slope, -slope * predictor, np.zeros((*value.shape[:-1], 0))
