"""The audit that lets a sampler factorise in single precision.

An error of ε in log-likelihood ratios changes no posterior probability by more than a factor of
exp(ε), so the two precisions are compared on points spread wider than the posterior.
"""

import numpy as np

from bayesgp import cores
from bayesgp.inference.mode import Density, Mode
from bayesgp.solvers.likelihood import Likelihood

TOLERANCE = 0.01


def audit_points(prior: Density, mode: Mode, rng: np.random.Generator) -> np.ndarray:
    """Six rows of θ around each mode."""
    z = rng.standard_normal((6 * len(mode.with_others), len(mode.point)))
    return prior(mode.scatter(1.5 * z))[1]


def ratio_error(single: Likelihood, exact: Likelihood, thetas: np.ndarray) -> float:
    """The worst error of a log-likelihood ratio between two of these θ."""
    errors = cores.spread(lambda theta: single.value(theta) - exact.value(theta), thetas)
    return float(np.ptp(errors)) if np.isfinite(errors).all() else np.inf
