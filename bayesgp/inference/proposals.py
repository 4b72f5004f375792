"""Independent proposals from prior × surrogate, over all of the posterior's mass."""

from collections.abc import Callable, Sequence

import numpy as np

from bayesgp import cores
from bayesgp.errors import ConvergenceError
from bayesgp.inference.explore import cluster, explore, finite
from bayesgp.inference.inner import InnerChains
from bayesgp.inference.mode import Density, Mode
from bayesgp.inference.rejection import RejectionStep
from bayesgp.inference.shape import Mixture
from bayesgp.solvers.likelihood import Likelihood

type Approximation = Callable[[np.ndarray], np.ndarray]
"""A cheap log-likelihood for rows of θ, up to a constant."""
type Refit = Callable[[np.ndarray], Approximation]
"""Gives a surrogate that is good at these rows of θ, and at all that it was given before."""

_MOST_REFITS = 3
_TESTED = 36  # points of each of two sorts
_TOLERANCE = 1.0  # of a surrogate, in log units


def refuse_mass_at_the_edge(prior: Density, mode: Mode, points: np.ndarray) -> None:
    """Raise `ConvergenceError` if some of these draws lie where floating point ends, since such
    mass goes on beyond it, unseen."""
    further, far = points + 0.25 * (points - mode.point), abs(points - mode.point).max(axis=1) > 100
    if np.mean(far & ~np.isfinite(prior(further)[0])) > 0.002:
        raise ConvergenceError(
            "The posterior has mass on variances too small to compute with, so "
            "there is no result. Use a prior with less of its mass at zero."
        )


class Proposals:
    """Draws from prior × surrogate, of which a `rejection` step, once set, keeps some.
    `mixture` is the best fit so far to their density."""

    def __init__(
        self, prior: Density, mode: Mode, surrogate: Approximation, rng: np.random.Generator
    ) -> None:
        self._prior, self._mode, self._rng = prior, mode, rng
        self.mixture = Mixture.normal(mode)
        self.rejection: RejectionStep | None = None
        self._particles: np.ndarray | None = None
        self._use(surrogate)

    def explore(self, likelihood: Likelihood, refit: Refit) -> None:
        """Look for mass far from the modes. The surrogate is tested wherever that leads, and is
        fitted again if it is wrong there."""
        with np.errstate(all="ignore"):
            from_prior = explore(lambda points: self._prior(points)[0], self._mode, self._rng)
            if self._mode.others:
                self._use(refit(self._prior(self._test_points(from_prior))[1]))
            for refits in range(_MOST_REFITS + 1):
                self._particles = found = explore(self._before_rejection, self._mode, self._rng)
                self.mixture = cluster(found).covering(self._mode)
                points = self._test_points(from_prior)
                if refits == _MOST_REFITS or self._is_accurate(likelihood, points):
                    break
                self._use(refit(self._prior(points)[1]))
            refuse_mass_at_the_edge(self._prior, self._mode, found)

    def start_chains(self, most_steps: int, splits: Sequence[np.ndarray] = ()) -> None:
        """Make ready to `take`, or raise `ProposalError`. `splits` are those of the prior."""
        self.inner = InnerChains(
            self._before_rejection, self.mixture, self._rng, most_steps, self._particles, splits
        )
        self.mixture = self.inner.mixture

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """For rows of points, up to a constant."""
        log_kept = self.rejection(self._prior(points)[1]) if self.rejection else 0
        return self._before_rejection(points) + log_kept

    def take(self, count: int) -> list[np.ndarray]:
        """`count` points, their θ, and the log of the density that stood in for the likelihood."""
        found = []
        while count:
            points = self.inner.take(count)
            thetas = self._prior(points)[1]
            log_kept = self.rejection(thetas) if self.rejection else np.zeros(count)
            kept = log_kept + self._rng.standard_exponential(count) > 0
            found.append((points[kept], thetas[kept], (self._widened(thetas) + log_kept)[kept]))
            count -= int(kept.sum())
        return [np.concatenate(part) for part in zip(*found, strict=True)]

    def _before_rejection(self, points: np.ndarray) -> np.ndarray:
        log_prior, thetas = self._prior(points)
        return log_prior + self._widened(thetas)

    def _use(self, surrogate: Approximation) -> None:
        self.surrogate = surrogate
        self._top = surrogate(np.array([each.theta for each in self._mode.with_others])).min()

    def _widened(self, thetas: np.ndarray) -> np.ndarray:
        """The surrogate, which past the bulk of every mode falls more slowly than the likelihood,
        so that the proposals have the heavier tail."""
        typical_fall = self.mixture.size / 2
        knee = typical_fall + 2 * np.sqrt(typical_fall) + 1
        tail_slope = max(0.6, typical_fall / knee)
        fall = self._top - self.surrogate(thetas)
        return -np.minimum(fall, knee + tail_slope * (fall - knee))

    def _test_points(self, from_prior: np.ndarray) -> np.ndarray:
        """Draws from every component alike. Half take a few coordinates from the prior, and so go
        where a surrogate that is too low would never lead."""
        rng, size = self._rng, self.mixture.size
        components = np.arange(2 * _TESTED) % len(self.mixture.shapes)
        points = self.mixture.forward(components, rng.standard_normal((2 * _TESTED, size)))[0]
        replaced = rng.random((_TESTED, size)) < min(0.5, 2 / size)
        replaced[np.arange(_TESTED), np.arange(_TESTED) % size] = True
        points[_TESTED:][replaced] = rng.choice(from_prior, _TESTED)[replaced]
        return points

    def _is_accurate(self, likelihood: Likelihood, points: np.ndarray) -> bool:
        """Whether the exact likelihood lies between the surrogate and its widened form, at those
        points where either gives the posterior much density."""
        log_prior, thetas = self._prior(np.vstack([self._mode.point, points]))
        exact = finite(np.array(cores.spread(likelihood.value, thetas)))
        plain, widened = self.surrogate(thetas) - self._top, self._widened(thetas)
        exact += plain[0] - exact[0]
        log_posterior = log_prior + np.maximum(exact, plain)
        matters = log_posterior > log_posterior[0] - 10 - 2 * self.mixture.size
        errors = np.maximum(exact - widened, plain - exact)[matters]
        return bool(errors.max() < 2 * _TOLERANCE and np.quantile(errors, 0.9) < _TOLERANCE / 2)
