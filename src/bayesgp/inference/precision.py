"""The audit that lets a sampler factorise in single precision.

An error of ε in log-likelihood ratios changes no posterior probability by more than a factor of
exp(ε), so the two precisions are compared on points spread wider than the posterior.
"""

import numpy as np
from numpy.typing import ArrayLike

from bayesgp.inference.mode import Density, Mode

TOLERANCE = 0.01


def audit_points(prior: Density, mode: Mode, rng: np.random.Generator) -> np.ndarray:
    """Rows of θ."""
    return prior(mode.point + 1.5 * rng.standard_normal((6, len(mode.point))) @ mode.root.T)[1]


def ratio_error(errors: ArrayLike) -> float:
    """The worst error of a ratio, given the error of each log-likelihood."""
    errors = np.asarray(errors)
    return float(np.ptp(errors)) if np.isfinite(errors).all() else np.inf
