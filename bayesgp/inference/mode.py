"""The posterior mode, in the prior's unconstrained coordinates."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bayesgp.errors import ConvergenceError
from bayesgp.model.likelihood import Derivatives, Likelihood

_STEP = 1e-5


class Density(Protocol):
    """A prior as the samplers see it."""

    @property
    def start(self) -> np.ndarray:
        """A point of its unconstrained space."""

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row: the log density, Jacobian included, and the likelihood's θ."""


@dataclass(frozen=True)
class Mode:
    point: np.ndarray
    theta: np.ndarray
    root: np.ndarray  # of the covariance of the normal approximation


def find_mode(prior: Density, likelihood: Likelihood) -> Mode:
    """Newton's method, with the average information as the likelihood's curvature in θ."""
    point = prior.start
    try:
        height, theta, here = _evaluate(prior, likelihood, point)
    except np.linalg.LinAlgError:
        raise ConvergenceError("The prior's central value gives no valid covariance.") from None
    for _ in range(200):
        slope, curvature = _expand(prior, point, theta, here)
        sizes, axes = np.linalg.eigh(curvature)
        root = axes / np.sqrt(np.maximum(abs(sizes), 0.05))
        step = root @ (root.T @ slope)
        if slope @ step < 2e-3:
            break
        step *= min(1, 2 / abs(step).max())
        for _ in range(12):
            try:
                trial = _evaluate(prior, likelihood, point + step)
                if trial[0] > height:
                    break
            except np.linalg.LinAlgError:
                pass
            step /= 2
        else:
            break  # as close as rounding allows; the samplers need no more
        point, (height, theta, here) = point + step, trial
    return Mode(point, theta, root)


def difference_steps(size: int) -> np.ndarray:
    """Offsets for central differences: none, then each axis up, then each down."""
    return _STEP * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])


def slope_from(heights: np.ndarray) -> np.ndarray:
    """The gradient, from a function's values at `difference_steps`."""
    up, down = heights[1:].reshape(2, -1)
    return (up - down) / (2 * _STEP)


def _evaluate(
    prior: Density, likelihood: Likelihood, point: np.ndarray
) -> tuple[float, np.ndarray, Derivatives]:
    (log_prior,), (theta,) = prior(point[None])
    derivatives = likelihood.derivatives(theta)
    return log_prior + derivatives.value, theta, derivatives


def _expand(
    prior: Density, point: np.ndarray, theta: np.ndarray, here: Derivatives
) -> tuple[np.ndarray, np.ndarray]:
    """Gradient and negative Hessian; the prior is cheap, so its part is by differences."""
    size, h = len(point), 1e-3
    steps = h * np.vstack([np.eye(size), -np.eye(size)])
    log_prior, thetas = prior((point + steps[:, None] + steps).reshape(-1, size))
    shift = thetas - theta
    model = log_prior + shift @ here.gradient - 0.5 * ((shift @ here.information) * shift).sum(1)
    grid = model.reshape(2, size, 2, size)
    curvature = (grid[0, :, 1] + grid[1, :, 0] - grid[0, :, 0] - grid[1, :, 1]) / (4 * h * h)
    if not np.isfinite(curvature).all():
        raise ConvergenceError("The prior's density is not finite near the posterior mode.")
    log_prior, thetas = prior(point + difference_steps(size))
    return slope_from(log_prior + thetas @ here.gradient), curvature
