"""A change of coordinates that makes a skewed, correlated density nearly a standard normal."""

from dataclasses import dataclass

import numpy as np

from bayesgp.inference.mode import Mode


@dataclass(frozen=True)
class Shape:
    """Maps z to x = centre + slope·u + bend·(√(u² + 4) - 2), where u = root·z."""

    centre: np.ndarray
    slope: np.ndarray
    bend: np.ndarray
    root: np.ndarray

    @classmethod
    def normal(cls, mode: Mode) -> "Shape":
        return cls(mode.point, np.ones(len(mode.point)), np.zeros(len(mode.point)), mode.root)

    @property
    def log_volume(self) -> float:
        """The constant that `forward` leaves out."""
        return float(np.log(self.slope).sum() + np.linalg.slogdet(self.root)[1])

    @classmethod
    def fitted(cls, points: np.ndarray) -> "Shape":
        low, centre, high = np.quantile(points, [0.0228, 0.5, 0.9772], axis=0)
        slope = (high - low) / 4
        bend = np.clip(((high + low) / 2 - centre) / (8**0.5 - 2), -0.8 * slope, 0.8 * slope)
        u = cls(centre, slope, bend, np.eye(len(centre))).backward(points)
        return cls(centre, slope, bend, np.linalg.cholesky(u.T @ u / len(u)))

    def forward(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points, and the log Jacobian up to a constant."""
        u = z @ self.root.T
        arm = np.sqrt(u * u + 4)
        stretch = (1 + self.bend / self.slope * u / arm).prod(axis=1)
        return self.centre + self.slope * u + self.bend * (arm - 2), np.log(stretch)

    def backward(self, points: np.ndarray) -> np.ndarray:
        y, gap = points - self.centre + 2 * self.bend, self.slope**2 - self.bend**2
        u = (self.slope * y - self.bend * np.sqrt(y * y + 4 * gap)) / gap
        return u @ np.linalg.inv(self.root).T
