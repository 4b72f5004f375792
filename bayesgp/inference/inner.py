"""Independent draws from a cheap density, by many vectorised Markov chains.

Each step is a Crank-Nicolson proposal that leaves a fitted, skewed multivariate t invariant; with
a full step it is an independence proposal. The correction with the exact likelihood cannot see
whether these chains converged, so they are tested here, and then run on well past the test.
"""

from collections.abc import Callable

import numpy as np

from bayesgp.inference.diagnostics import nested_r_hat
from bayesgp.inference.mode import Mode
from bayesgp.inference.shape import Shape

_GROUPS, _CHAINS = 16, 1024


class ProposalError(RuntimeError):
    """The cheap proposals cannot be trusted for this posterior."""


class InnerChains:
    """Chains that have forgotten their dispersed starts within `steps` steps."""

    def __init__(
        self,
        log_density: Callable[[np.ndarray], np.ndarray],
        mode: Mode,
        rng: np.random.Generator,
        most_steps: int,
    ) -> None:
        self._log_density, self._rng = log_density, rng
        size = len(mode.point)
        self._freedom, self._stride = max(10, 2 * size), 1.0
        self.shape = Shape.normal(mode)
        self._spare = np.empty((0, size))
        with np.errstate(all="ignore"):
            self._adapt(min(most_steps, 4 + size))
            self.steps = min(most_steps, 8 + 2 * size)
            while not self._converges():
                if self.steps >= most_steps:
                    raise ProposalError(f"the inner chains did not converge in {self.steps} steps")
                self.steps = min(most_steps, 2 * self.steps)

    def take(self, count: int) -> np.ndarray:
        """Draws, each a further full length along its chain."""
        with np.errstate(all="ignore"):
            while len(self._spare) < count:
                self._advance(self.steps)
                self._spare = np.vstack([self._spare, self._rng.permutation(self._points)])
        taken, self._spare = self._spare[:count], self._spare[count:]
        return taken

    def _adapt(self, steps: int) -> None:
        self._place(1.2 * self._rng.standard_normal((_CHAINS // 2, len(self.shape.centre))))
        for _ in range(4):
            seen = []
            for _ in range(steps):
                self._stride = min(3, self._stride * np.exp(self._advance(1) - 0.3))
                seen.append(self._points)
            try:
                self.shape = Shape.fitted(np.vstack(seen[steps // 2 :: 1 + steps // 12]))
            except np.linalg.LinAlgError:
                raise ProposalError("the inner chains did not move") from None
            self._place(self.shape.backward(self._points))

    def _converges(self) -> bool:
        """By half length the starts must be forgotten; the second half must have moved every
        coordinate afresh, and left its distribution as it was."""
        starts = 1.5 * self._rng.standard_normal((_GROUPS, len(self.shape.centre)))
        self._place(np.repeat(starts, _CHAINS // _GROUPS, axis=0))
        states = []
        for _ in range(2):
            self._advance(self.steps // 2)
            states.append(np.column_stack([self._points, self._heights]))
        half, full = states
        memory = nested_r_hat(half.reshape(_GROUPS, -1, half.shape[1]))
        scores = [(state - state.mean(axis=0)) / state.std(axis=0) for state in states]
        correlation = (scores[0] * scores[1]).mean(axis=0)
        from_half = np.argsort(np.vstack([half, full]), axis=0, kind="stable") < _CHAINS
        distance = abs(np.cumsum(2 * from_half - 1, axis=0)).max() / _CHAINS  # Kolmogorov-Smirnov
        self.r_hat = float(memory.max())
        return bool(self.r_hat < 1.02 and correlation.max() < 0.2 and distance < 0.09)

    def _place(self, z: np.ndarray) -> None:
        self._z = z
        self._points, self._heights, self._radius, self._weights = self._weigh(z)

    def _weigh(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        points, jacobian = self.shape.forward(z)
        heights, radius = self._log_density(points), self._freedom + np.einsum("ij,ij->i", z, z)
        weights = heights + jacobian + (self._freedom + z.shape[1]) / 2 * np.log(radius)
        return points, heights, radius, np.where(np.isfinite(weights), weights, -np.inf)

    def _advance(self, steps: int) -> float:
        """Take steps; return the share of the last one's proposals that were accepted."""
        rng, (chains, size), moved = self._rng, self._z.shape, np.zeros(1, bool)
        for _ in range(steps):
            stride = np.minimum(1, self._stride * (0.1 + 1.8 * rng.random(chains)))
            spread = np.sqrt(self._radius / rng.chisquare(self._freedom + size, chains))
            z = np.sqrt(1 - stride**2)[:, None] * self._z
            z += (stride * spread)[:, None] * rng.standard_normal((chains, size))
            points, heights, radius, weights = self._weigh(z)
            moved = weights + rng.standard_exponential(chains) > self._weights
            self._z = np.where(moved[:, None], z, self._z)
            self._points = np.where(moved[:, None], points, self._points)
            self._heights = np.where(moved, heights, self._heights)
            self._radius = np.where(moved, radius, self._radius)
            self._weights = np.where(moved, weights, self._weights)
        return float(moved.mean())
