"""The likelihood of one kernel and one residual variance, on too many lines for a spectrum.

As in `spectral`, but √w K √w = QBQ' with B banded. The rotated means then have the banded
covariance θ_g B + θ_e I, which costs a few milliseconds to factorise.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from bayesgp.linalg.banded import Band
from bayesgp.solvers.dense import DenseLikelihood, Solution
from bayesgp.solvers.likelihood import Derivatives
from bayesgp.solvers.reduced import ReducedRecords, draw_fixed

_STEP = 1e-4


class BandedLikelihood:
    """θ is the kernel's variance and the residual variance. It serves REML and the draws of the
    effects. For error variances, `solve` turns to the likelihood that `dense` makes."""

    def __init__(
        self, rows: ReducedRecords, band: Band, dense: Callable[[], DenseLikelihood]
    ) -> None:
        self.rows, self._band, self._dense, self.single = rows, band, dense, self
        precision = 1 / rows.loadings[:, 0]
        weight, means, self._within = rows.collapse(precision)
        self._root_weight, records = np.sqrt(weight), round(rows.count.sum())
        self._means, self._freedom = band.rotate(means * self._root_weight), records - rows.units
        self.df = records - (len(means) - 1)
        self._constant = rows.log_determinant(precision) + self.df * np.log(2 * np.pi)

    def solve(self, theta: np.ndarray) -> Solution:
        """The model solved at `theta`."""
        return self._dense().solve(theta)

    def value(self, theta: np.ndarray) -> float:
        """See `Likelihood`."""
        with suppress(np.linalg.LinAlgError):
            *_, root, determinant = self._factorise(theta)
            return -0.5 * (determinant + root[-1, -1] ** 2)
        return -np.inf

    def derivatives(self, theta: np.ndarray) -> Derivatives:
        """See `Likelihood`. The traces are differences of the determinant, over steps that are
        small beside the variance of every direction."""
        factor, solved, root, determinant = self._factorise(theta)
        least = factor[:, 0].min() ** 2 if not self._freedom else theta[1]
        steps = _STEP * np.diag([theta[0] + least / self._band.diagonals[:, 0].max(), least])
        traces = [self._factorise(theta + h)[3] - self._factorise(theta - h)[3] for h in steps]
        inverse = np.linalg.inv(root)
        mixing = inverse[-1] * root[-1, -1]  # of [X y], which gives y - Xβ
        dual, within = mixing @ solved, self._within @ mixing / theta[1] ** 2
        moves = np.array([self._band.times(dual), dual])
        explained = (moves @ solved.T + np.outer([0, 1], within)) @ inverse[:-1].T
        average = moves @ self._band.solve(factor, moves).T - explained @ explained.T
        average[1, 1] += within @ mixing / theta[1]
        squares = moves @ dual + [0, within @ mixing]
        quadratic = float(root[-1, -1] ** 2)
        return Derivatives(determinant, quadratic, traces / steps.sum(axis=1) / 2, squares, average)

    def log_likelihoods(self, thetas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The `value` of each row of θ."""
        return np.array([*map(self.value, thetas)])

    def condition(
        self, thetas: np.ndarray, simulated: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As `DenseLikelihood.condition`."""
        gaps = self._band.rotate(-simulated * self._root_weight)
        gaps += np.sqrt(thetas[:, 1:]) * rng.standard_normal(gaps.shape)
        loglik, betas = np.full(len(thetas), -np.inf), np.zeros((len(thetas), len(self._means) - 1))
        for draw, theta in enumerate(thetas):
            with suppress(np.linalg.LinAlgError):
                factor, solved, root, determinant = self._factorise(theta)
                loglik[draw] = -0.5 * (determinant + root[-1, -1] ** 2)
                betas[draw] = draw_fixed(root[None], rng)[1][0]
                gaps[draw] = self._band.solve(factor, gaps[[draw]])
                gaps[draw] += np.append(-betas[draw], 1) @ solved
        return loglik, betas, self._band.rotate(gaps, back=True) * self._root_weight

    def _factorise(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """V's factor, V⁻¹ times the means, the root of [X y]'Σ⁻¹[X y], and all of -2 log L but
        y'Py."""
        if not np.isfinite(theta).all() or (self._freedom and theta[1] <= 0):
            raise np.linalg.LinAlgError("a variance is not positive")
        factor = self._band.factorise(*theta)
        solved = self._band.solve(factor, self._means)
        products, determinant = solved @ self._means.T, self._constant
        if self._freedom:
            products += self._within / theta[1]
            determinant += self._freedom * np.log(theta[1])
        root = np.linalg.cholesky(products)
        determinant += 2 * (np.log(factor[:, 0]).sum() + np.log(root.diagonal()[:-1]).sum())
        return factor, solved, root, float(determinant)
