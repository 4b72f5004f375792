"""The posterior's modes, in the prior's unconstrained coordinates."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from bayesgp.errors import ConvergenceError
from bayesgp.solvers.likelihood import Derivatives, Likelihood

_STEP = 1e-5
_NEGLIGIBLE = 12  # log units of mass below the main mode's
_DISPERSION = 3.5  # of a start from the centre: a variance 30 times smaller or larger
_MOST_STARTS = 48


class Density(Protocol):
    """A prior as the samplers see it."""

    @property
    def start(self) -> np.ndarray:
        """A point of its unconstrained space."""

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row: the log density, Jacobian included, and the likelihood's θ."""


@dataclass(frozen=True, eq=False)
class Mode:
    """A local maximum of the posterior, and the `others` that hold less mass."""

    point: np.ndarray
    theta: np.ndarray
    root: np.ndarray  # of the covariance of the normal approximation
    log_posterior: float
    derivatives: Derivatives  # of the likelihood
    others: tuple["Mode", ...] = ()

    @property
    def with_others(self) -> list["Mode"]:
        """This mode, then the others."""
        return [self, *self.others]

    @property
    def log_mass(self) -> float:
        """Laplace's approximation, up to a constant."""
        return self.log_posterior + float(np.linalg.slogdet(self.root)[1])

    def scatter(self, z: np.ndarray) -> np.ndarray:
        """Standard normal rows as points of the normal approximations, to each mode in turn."""
        modes, points = self.with_others, np.empty_like(z)
        for place, mode in enumerate(modes):
            points[place :: len(modes)] = mode.point + z[place :: len(modes)] @ mode.root.T
        return points

    def attracts(self, point: np.ndarray, log_posterior: float) -> bool:
        """Whether a point is on this mode's slope: near it, and about as low as that implies."""
        fall = 0.5 * np.sum(np.linalg.solve(self.root, point - self.point) ** 2)
        return bool(fall < 2 and self.log_posterior - log_posterior > fall / 2 - 0.05)


def find_mode(
    prior: Density, likelihood: Likelihood, search: bool = False, rough: bool = False
) -> Mode:
    """The mode that is reached from the prior's centre. With `search`, the one with most mass
    among those that dispersed starts reach too, with the rest that matter as its `others`.
    Without, a `rough` one may be a third of an SD away."""
    try:
        modes = [_climb(prior, likelihood, prior.start, rough=rough and not search)]
    except np.linalg.LinAlgError:
        raise ConvergenceError("The prior's central value gives no valid covariance.") from None
    for offset in dispersed_offsets(len(prior.start)) if search else ():
        with suppress(ConvergenceError, np.linalg.LinAlgError), np.errstate(all="ignore"):
            if (found := _climb(prior, likelihood, prior.start + offset, modes)) not in modes:
                modes.append(found)
    main, *others = sorted(modes, key=lambda mode: -mode.log_mass)
    least = main.log_mass - _NEGLIGIBLE
    return replace(main, others=tuple(mode for mode in others if mode.log_mass > least))


def dispersed_offsets(size: int) -> np.ndarray:
    """Rows that lead from a centre to dispersed starts: each coordinate down, then each up."""
    return _DISPERSION * np.vstack([-np.eye(size), np.eye(size)])[: max(size, _MOST_STARTS)]


def difference_steps(size: int) -> np.ndarray:
    """Offsets for central differences: none, then each axis up, then each down."""
    return _STEP * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])


def slope_from(values: np.ndarray) -> np.ndarray:
    """The gradient, from a function's values at `difference_steps`."""
    up, down = values[1:].reshape(2, -1)
    return (up - down) / (2 * _STEP)


def _climb(
    prior: Density,
    likelihood: Likelihood,
    point: np.ndarray,
    known: Sequence[Mode] = (),
    rough: bool = False,
) -> Mode:
    """Newton's method, with the average information as the likelihood's curvature in θ. It ends
    early on the slope of a `known` mode, and gives that one."""
    log_posterior, theta, here = _evaluate(prior, likelihood, point)
    for _ in range(200):
        for mode in known:
            if mode.attracts(point, log_posterior):
                return mode
        slope, curvature = _expand(prior, point, theta, here)
        sizes, axes = np.linalg.eigh(curvature)
        root = axes / np.sqrt(np.maximum(abs(sizes), 0.05))
        step = root @ (root.T @ slope)
        if slope @ step < (0.1 if rough else 2e-3):
            break
        step *= min(1, 2 / abs(step).max())
        for _ in range(12):
            with suppress(np.linalg.LinAlgError):
                trial = _evaluate(prior, likelihood, point + step)
                if trial[0] > log_posterior:
                    break
            step /= 2
        else:
            break  # as close as rounding allows; the samplers need no more
        point, (log_posterior, theta, here) = point + step, trial
    return Mode(point, theta, root, log_posterior, here)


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
