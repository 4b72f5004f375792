"""Independent draws from a cheap density, by many vectorised Markov chains.

Each step is a Crank-Nicolson proposal that leaves a fitted, skewed multivariate t invariant; with
a full step it is an independence proposal. Where the fit is a mixture, a step may also carry a
chain to the same place in another component. Some steps are followed by one of `Slides`.

The correction with the exact likelihood cannot see whether these chains converged, so they are
tested here, and then run on well past the test.
"""

from collections.abc import Sequence
from itertools import cycle

import numpy as np

from bayesgp.inference.diagnostics import nested_r_hat
from bayesgp.inference.explore import LogDensity, differences, finite
from bayesgp.inference.shape import Mixture
from bayesgp.inference.slides import Slides

_GROUPS, _CHAINS = 16, 1024
_SLIDE_EVERY = 4  # steps


class ProposalError(RuntimeError):
    """The cheap proposals cannot be trusted for this posterior."""


class InnerChains:
    """Chains that have forgotten their dispersed starts within `steps` steps.

    `mixture` is a first fit to the density, which they improve. `particles` are rough draws from
    it, if there are any: they start the fitting, and their differences are further steps. `splits`
    are those of the prior.
    """

    def __init__(
        self,
        log_density: LogDensity,
        mixture: Mixture,
        rng: np.random.Generator,
        most_steps: int,
        particles: np.ndarray | None = None,
        splits: Sequence[np.ndarray] = (),
    ) -> None:
        self._log_density, self._rng, self._particles = log_density, rng, particles
        self.mixture, self._stride, size = mixture, 1.0, mixture.size
        self._spare, self._splits = np.empty((0, size)), splits
        self._slides_due = cycle(np.arange(_SLIDE_EVERY) == 0)
        with np.errstate(all="ignore"):
            self._adapt(min(most_steps, 4 + size))
            self.steps = min(most_steps, 8 + 2 * size)
            while not self._converges():
                if self.steps >= most_steps:
                    raise ProposalError(f"the inner chains did not converge in {self.steps} steps")
                self.steps = min(most_steps, 2 * self.steps)

    def take(self, count: int) -> np.ndarray:
        """`count` draws, each a further full length along its chain."""
        with np.errstate(all="ignore"):
            while len(self._spare) < count:
                self._advance(self.steps)
                self._spare = np.vstack([self._spare, self._rng.permutation(self._points)])
        taken, self._spare = self._spare[:count], self._spare[count:]
        return taken

    def _adapt(self, steps: int) -> None:
        if self._particles is None:
            self._place(*self._dispersed(_CHAINS // 2, 1.2))
        else:
            self._place(*self.mixture.assign(self._rng.choice(self._particles, _CHAINS), self._rng))
        for _ in range(4):
            seen, self._slides = [], Slides(self._splits, self._points)
            for _ in range(steps):
                self._stride = min(3, self._stride * np.exp(self._advance(1) - 0.3))
                seen.append((self._points, self._components))
            late = zip(*seen[steps // 2 :: 1 + steps // 12], strict=True)
            try:
                self.mixture = self.mixture.refitted(*map(np.concatenate, late))
            except np.linalg.LinAlgError:
                raise ProposalError("the inner chains did not move") from None
            self._place(*self.mixture.assign(self._points, self._rng))

    def _converges(self) -> bool:
        """By half length the starts must be forgotten; the second half must have moved every
        coordinate afresh, and left its distribution as it was."""
        starts = self._dispersed(_GROUPS, 1.5)
        self._place(*(np.repeat(part, _CHAINS // _GROUPS, axis=0) for part in starts))
        states = []
        for _ in range(2):
            self._advance(self.steps // 2)
            states.append(np.column_stack([self._points, self._log_densities]))
        half, full = states
        memory = nested_r_hat(half.reshape(_GROUPS, -1, half.shape[1]))
        scores = [(state - state.mean(axis=0)) / state.std(axis=0) for state in states]
        correlation = (scores[0] * scores[1]).mean(axis=0)
        from_half = np.argsort(np.vstack([half, full]), axis=0, kind="stable") < _CHAINS
        distance = abs(np.cumsum(2 * from_half - 1, axis=0)).max() / _CHAINS  # Kolmogorov-Smirnov
        self.r_hat = float(memory.max())
        return bool(self.r_hat < 1.02 and correlation.max() < 0.2 and distance < 0.09)

    def _dispersed(self, count: int, sd: float) -> tuple[np.ndarray, np.ndarray]:
        """Starts in every component alike, whatever its weight."""
        components = np.arange(count) % len(self.mixture.shapes)
        return components, sd * self._rng.standard_normal((count, self.mixture.size))

    def _place(self, components: np.ndarray, z: np.ndarray) -> None:
        self._components, self._z = components, z
        self._points, self._log_fits = self.mixture.forward(components, z)
        self._log_densities = finite(self._log_density(self._points))

    def _advance(self, steps: int) -> float:
        """Take steps; return the share of the last one's proposals that were accepted."""
        accepted = 0.0
        for _ in range(steps):
            accepted = self._crank_nicolson_step()
            if sliding := next(self._slides_due) and self._slides:
                self._try(self._slides(self._points, self._rng))
            if self._particles is not None:
                self._try(self._points + differences(self._particles, len(self._z), self._rng))
            if sliding or self._particles is not None or len(self.mixture.shapes) > 1:
                self._components, self._z = self.mixture.assign(self._points, self._rng)
        return accepted

    def _crank_nicolson_step(self) -> float:
        rng, mixture, (chains, size) = self._rng, self.mixture, self._z.shape
        stride = np.minimum(1, self._stride * (0.1 + 1.8 * rng.random(chains)))
        radius = mixture.freedom + np.einsum("ij,ij->i", self._z, self._z)
        spread = np.sqrt(radius / rng.chisquare(mixture.freedom + size, chains))
        z = np.sqrt(1 - stride**2)[:, None] * self._z
        z += (stride * spread)[:, None] * rng.standard_normal((chains, size))
        components = self._components
        if len(mixture.shapes) > 1:
            fresh = rng.choice(len(mixture.shapes), chains, p=mixture.weights)
            components = np.where(rng.random(chains) < 0.7, fresh, components)
        points, log_fits = mixture.forward(components, z)
        moved = self._accept(points, log_fits, self._log_fits - log_fits)
        self._z = np.where(moved[:, None], z, self._z)
        return float(moved.mean())

    def _try(self, points: np.ndarray) -> None:
        """Take or refuse symmetric proposals."""
        self._accept(points, np.logaddexp.reduce(self.mixture.backward(points)[1]), 0)

    def _accept(
        self, points: np.ndarray, log_fits: np.ndarray, log_hastings: np.ndarray | float
    ) -> np.ndarray:
        """Move to the proposed points by Metropolis-Hastings, and say which chains did."""
        log_densities = finite(self._log_density(points))
        log_ratios = log_densities - self._log_densities + log_hastings
        moved = log_ratios + self._rng.standard_exponential(len(points)) > 0
        self._points = np.where(moved[:, None], points, self._points)
        self._log_densities = np.where(moved, log_densities, self._log_densities)
        self._log_fits = np.where(moved, log_fits, self._log_fits)
        return moved
