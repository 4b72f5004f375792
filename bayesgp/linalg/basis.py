"""Regression on the training lines' values: the products k'K⁻¹g, for any k and g.

Each is an inner product of `weights(k)` with `whiten(g)`, and k'K⁻¹k that of the first with itself.
"""

import numpy as np

from bayesgp.linalg.kernel import Kernel, LowRankKernel
from bayesgp.linalg.packed import Packed, square_root


class LineBasis:
    """The Cholesky factor of a kernel, on lines that span it."""

    def __init__(self, kernel: Kernel) -> None:
        root, self._lines = square_root(kernel.matrix)
        self._packed = Packed(len(self._lines))
        self._factor = self._packed.pack(root[self._lines].T)

    def whiten(self, values: np.ndarray) -> np.ndarray:
        """L⁻¹g for each row g of `values`."""
        return self._packed.whiten(self._factor, values.take(self._lines, axis=1))

    def weights(self, cross: np.ndarray, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For rows of `Genome.cross`; also their covariance with the `centre`'s mean."""
        return self.whiten(cross), cross @ centre

    def regress(self, values: np.ndarray, features: np.ndarray) -> np.ndarray:
        """F'K⁻¹g for each row g, where K = FF' + νI."""
        solved = np.zeros(values.shape, features.dtype)
        solved[:, self._lines] = self._packed.whiten(self._factor, self.whiten(values), back=True)
        return solved @ features


class MarkerBasis:
    """The same among the markers, where they are fewer. With F'F = QΛQ' and k = Ff,

    k'K⁻¹g = f'Q (Λ + νI)⁻¹ Q'F'g        k'K⁻¹k = f'Q Λ(Λ + νI)⁻¹ Q'f.
    """

    def __init__(self, kernel: LowRankKernel) -> None:
        self._features = kernel.features.astype(float, copy=False)
        values, axes = np.linalg.eigh(self._features.T @ self._features)
        keep = values > 1e-10 * values[-1]
        self._values, self._axes = (
            values[keep],
            axes[:, keep] / np.sqrt(values[keep] + kernel.nugget),
        )

    def whiten(self, values: np.ndarray) -> np.ndarray:
        return values @ self._features @ self._axes / np.sqrt(self._values)

    def weights(self, cross: np.ndarray, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return cross @ self._axes * np.sqrt(self._values), cross @ (centre @ self._features)

    def regress(self, values: np.ndarray, features: np.ndarray) -> np.ndarray:
        return values @ features @ self._axes @ self._axes.T


def basis_of(kernel: Kernel) -> LineBasis | MarkerBasis:
    """The cheaper basis for a `kernel`."""
    if isinstance(kernel, LowRankKernel) and kernel.features.size:
        return MarkerBasis(kernel)
    return LineBasis(kernel)
