"""Changes of coordinates that make a skewed, correlated density nearly a standard normal, and
mixtures of them for a density with several modes or a long shelf."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesgp.inference.mode import Mode

_LEAST_WEIGHT = 0.02  # of a component, so that chains keep trying it


@dataclass(frozen=True)
class Shape:
    """Maps z to x = centre + slope·u + skew·(√(u² + 4) - 2), where u = root·z."""

    centre: np.ndarray
    slope: np.ndarray
    skew: np.ndarray
    root: np.ndarray

    @classmethod
    def normal(cls, mode: Mode) -> "Shape":
        """That of the normal approximation at a `mode`."""
        return cls(mode.point, np.ones(len(mode.point)), np.zeros(len(mode.point)), mode.root)

    @classmethod
    def fitted(cls, points: np.ndarray) -> "Shape":
        """The shape with the median, the outer quantiles and the correlations of these rows."""
        low, centre, high = np.quantile(points, [0.0228, 0.5, 0.9772], axis=0)
        slope = (high - low) / 4
        skew = np.clip(((high + low) / 2 - centre) / (8**0.5 - 2), -0.8 * slope, 0.8 * slope)
        u = cls(centre, slope, skew, np.eye(len(centre))).backward(points)[0]
        return cls(centre, slope, skew, np.linalg.cholesky(u.T @ u / len(u)))

    @staticmethod
    def can_fit(points: np.ndarray) -> bool:
        """Whether these rows have enough distinct values in every coordinate."""
        return min(len(np.unique(column)) for column in points.T) > 20 + 4 * points.shape[1]

    def forward(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For rows of z: the points, and log|dx/dz| less `log_volume`."""
        u = z @ self.root.T
        arm = np.sqrt(u * u + 4)
        return self.centre + self.slope * u + self.skew * (arm - 2), self._log_stretch(u, arm)

    def backward(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For rows of points: z, and log|dx/dz| less `log_volume`."""
        y, gap = points - self.centre + 2 * self.skew, self.slope**2 - self.skew**2
        u = (self.slope * y - self.skew * np.sqrt(y * y + 4 * gap)) / gap
        return u @ self._whitener, self._log_stretch(u, np.sqrt(u * u + 4))

    @cached_property
    def _whitener(self) -> np.ndarray:
        return np.linalg.inv(self.root).T

    @cached_property
    def log_volume(self) -> float:
        """The constant part of log|dx/dz|."""
        return float(np.log(self.slope).sum() + np.linalg.slogdet(self.root)[1])

    def _log_stretch(self, u: np.ndarray, arm: np.ndarray) -> np.ndarray:
        return np.log((1 + self.skew / self.slope * u / arm).prod(axis=1))


class Mixture:
    """Draws z from a multivariate t with `freedom` degrees, and maps it by one of the `shapes`."""

    def __init__(self, shapes: Sequence[Shape], masses: Sequence[float] | np.ndarray) -> None:
        weights = np.maximum(np.divide(masses, np.sum(masses)), _LEAST_WEIGHT)
        self.shapes, self.weights = list(shapes), weights / weights.sum()
        self._log_factors = np.log(self.weights) - [shape.log_volume for shape in shapes]
        self.size = len(shapes[0].centre)
        self.freedom = max(10, 2 * self.size)

    @classmethod
    def normal(cls, mode: Mode) -> "Mixture":
        """Laplace's approximation at a mode and its others."""
        modes = mode.with_others
        masses = np.exp([each.log_mass - mode.log_mass for each in modes])
        return cls([Shape.normal(each) for each in modes], masses)

    def covering(self, mode: Mode) -> "Mixture":
        """With a further component for each of the modes that lies in none."""
        modes = mode.with_others
        z, _ = self.backward(np.array([each.point for each in modes]))
        outside = np.vecdot(z, z).min(axis=0) > self.size + 4
        added = [Shape.normal(modes[place]) for place in np.flatnonzero(outside)]
        return Mixture(self.shapes + added, [*self.weights, *[0.1] * len(added)])

    def refitted(self, points: np.ndarray, components: np.ndarray) -> "Mixture":
        """Each shape fitted to its own rows of `points`, if they are enough."""
        shapes, masses = [], []
        for place, shape in enumerate(self.shapes):
            own = points[components == place]
            enough = len(self.shapes) == 1 or Shape.can_fit(own)
            shapes.append(Shape.fitted(own) if enough else shape)
            masses.append(len(own))
        return Mixture(shapes, masses)

    def forward(self, components: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's point under its own component, and the mixture's log density there."""
        if len(self.shapes) == 1:
            points, log_jacobian = self.shapes[0].forward(z)
            return points, self._log_factors + self._log_t(z) - log_jacobian
        points = np.empty_like(z)
        for place, shape in enumerate(self.shapes):
            points[components == place] = shape.forward(z[components == place])[0]
        return points, np.logaddexp.reduce(self.backward(points)[1])

    def backward(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Components × points: z, and the log of the component's weight times its density."""
        z, log_jacobians = zip(*(shape.backward(points) for shape in self.shapes), strict=True)
        stacked = np.array(z)
        return stacked, self._log_factors[:, None] + self._log_t(stacked) - log_jacobians

    def assign(self, points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """For each point, a draw of the component that it came from, and its z there."""
        z, log_parts = self.backward(points)
        components = choose(log_parts, rng)
        return components, z[components, np.arange(len(points))]

    def _log_t(self, z: np.ndarray) -> np.ndarray:
        squares = np.einsum("...j,...j->...", z, z)
        return -(self.freedom + self.size) / 2 * np.log(self.freedom + squares)


def choose(log_odds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each column, a row drawn with these log odds."""
    if len(log_odds) == 1:
        return np.zeros(log_odds.shape[1], int)
    return np.argmax(log_odds + rng.gumbel(size=log_odds.shape), axis=0)
