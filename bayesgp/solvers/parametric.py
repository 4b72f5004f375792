"""The likelihood of kernels that depend smoothly on parameters φ.

At any φ the model is a dense one, with V = Σ θ_l K_l(φ) + D⁻¹. To first order a step in φ_j adds a
multiple of S_j = Σ θ_l ∂K_l/∂φ_j to V, just as a variance does of its kernel. So the derivatives in
φ are those of a dense model with the further kernels S_j, whose variances are zero.
"""

from collections.abc import Callable

import numpy as np

from bayesgp.solvers.dense import DenseLikelihood
from bayesgp.solvers.likelihood import Derivatives

_STEP = 1e-5


class ParametricLikelihood:
    """θ is the variances, then φ. `dense_at(φ)` gives the likelihood of the variances alone, and
    `example` is one of those."""

    def __init__(
        self, dense_at: Callable[[np.ndarray], DenseLikelihood], example: DenseLikelihood
    ) -> None:
        self.dense_at, self.df, self._kernels = dense_at, example.df, len(example.stack)
        self.variances = self._kernels + example.rows.loadings.shape[1]

    def value(self, theta: np.ndarray) -> float:
        """The log-likelihood at `theta`."""
        variances, phi = np.split(theta, [self.variances])
        return self.dense_at(phi).value(variances)

    def derivatives(self, theta: np.ndarray) -> Derivatives:
        """The same, with its gradient and information. The kernels' slopes are differences."""
        of_kernels, of_noise, phi = np.split(theta, [self._kernels, self.variances])
        slopes = [
            of_kernels @ (self.dense_at(phi + step).stack - self.dense_at(phi - step).stack)
            for step in _STEP * np.eye(len(phi))
        ]
        dense = self.dense_at(phi)
        wider = DenseLikelihood(dense.rows, np.vstack([np.divide(slopes, 2 * _STEP), dense.stack]))
        found = wider.derivatives(np.concatenate([0 * phi, of_kernels, of_noise]))
        order = np.roll(np.arange(len(theta)), -len(phi))  # puts φ last again
        return Derivatives(
            found.determinant,
            found.quadratic,
            found.traces[order],
            found.squares[order],
            found.average[np.ix_(order, order)],
        )
