"""Proposals of θ that are fitted to the chains' own draws, for when no surrogate knows better."""

from typing import Self

import numpy as np


class LearnedProposals:
    """Steps of a prior's point that are reversible for a multivariate t, so that the exact
    posterior over that t decides their acceptance. They start from a normal `centre` and `root`.

    The first `logs` coordinates are logs of variances. The t is on their standard deviations, since
    the log of a variance that may be near zero has a long tail in which a chain would stick. Its
    centre moves with any count of large loci, which take variance from the kernels.
    """

    def __init__(self, centre: np.ndarray, root: np.ndarray, logs: int) -> None:
        self._logs, size = logs, len(centre)
        self._freedom, self._local = max(6.0, size - 2), 0.4
        self._centre, self._slope = self._as_sds(centre), np.zeros(size)
        self._set_root(np.where(np.arange(size) < logs, self._centre / 2, 1)[:, None] * root)

    @classmethod
    def among(cls, points: np.ndarray, logs: int) -> Self:
        """For chains that have been at these `points`, and that a surrogate served badly."""
        found = cls(np.median(points, axis=0), np.diag(points.std(axis=0) / 2 + 1e-6), logs)
        found._fit(points, np.zeros(len(points)))
        found._local = 0.8
        return found

    def propose(
        self, points: np.ndarray, rng: np.random.Generator, count: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """A new point for each row, and the log of the t's density at the old one over that at the
        new.

        Some are draws from the half of the t that faces away from the point, which offsets the
        correlation that rejections bring. The others are Crank-Nicolson steps, at a spread drawn
        given the point.
        """
        centre, freedom, logs = self._centre + self._slope * count, self._freedom, self._logs
        old = (self._as_sds(points) - centre) @ self._whitener.T
        (rows, size), noise = old.shape, rng.standard_normal(old.shape)
        before = freedom + np.vecdot(old, old)
        if rng.random() < self._local:
            stride = min(rng.uniform(1, 2.5) / size**0.5, 0.8)
            spread = stride * np.sqrt(before / rng.chisquare(freedom + size, rows))
            new = np.sqrt(1 - stride**2) * old + spread[:, None] * noise
        else:
            spread = np.sqrt(freedom / rng.chisquare(freedom, rows))
            new = np.copysign(spread, -np.vecdot(noise, old))[:, None] * noise
        moved = centre + new @ self._root.T
        possible = (moved[:, :logs] > 0).all(axis=1)
        moved[:, :logs] = 2 * np.log(abs(moved[:, :logs]))
        ratios = (freedom + size) / 2 * np.log((freedom + np.vecdot(new, new)) / before)
        return moved, np.where(
            possible, ratios + (points - moved)[:, :logs].sum(axis=1) / 2, -np.inf
        )

    def learn(self, points: np.ndarray, counts: np.ndarray, acceptance: float) -> None:
        """Fit the t to earlier `points` and `counts`. The better their `acceptance`, the lighter
        its tails may be, and the fewer steps stay near."""
        excess, size = self._fit(points, counts), points.shape[1]
        self._freedom = (
            max(4 + 2 / max(excess, 0.12), size / 2) if acceptance > 0.5 else max(6, size - 2)
        )
        self._local = 0.07 if acceptance > 0.3 else 0.5

    def _fit(self, points: np.ndarray, counts: np.ndarray) -> float:
        """Fit the centre and the spread, in which the present one stands for some more points.
        Gives their excess kurtosis, as 2 / (ν - 4) for a t with ν degrees."""
        rows, apart, earlier = self._as_sds(points), counts - counts.mean(), 8 * points.shape[1]
        self._slope = apart @ rows / (apart @ apart + len(rows))
        self._centre = rows.mean(axis=0) - self._slope * counts.mean()
        left = rows - self._centre - np.outer(counts, self._slope)
        squares = left.T @ left + earlier * self._root @ self._root.T
        self._set_root(np.linalg.cholesky(squares / (len(rows) + earlier)))
        size, lengths = len(squares), np.sum((left @ self._whitener.T) ** 2, axis=1)
        return np.mean(lengths**2) / lengths.mean() ** 2 * size / (size + 2) - 1

    def _set_root(self, root: np.ndarray) -> None:
        self._root, self._whitener = root, np.linalg.inv(root)

    def _as_sds(self, points: np.ndarray) -> np.ndarray:
        logs, others = points[..., : self._logs], points[..., self._logs :]
        return np.concatenate([np.exp(logs / 2), others], axis=-1)
