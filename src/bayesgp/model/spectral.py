"""The likelihood of one kernel and one residual variance, after one eigendecomposition.

Scale each unit's mean by the root of its total weight w, and let √w K √w = U Λ U'. The rotated
means are then independent, with variances θ_g λ + θ_e. When K = FF' + νI with fewer markers than
lines, U comes from the small matrix F'F, and all that lies outside it shares the eigenvalue νw.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesgp.model.likelihood import Derivatives
from bayesgp.model.rows import Rows, draw_fixed, root_rows


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Eigenvalues and eigenvectors (columns); `rest` is the eigenvalue of all other directions."""

    values: np.ndarray
    vectors: np.ndarray
    rest: float = 0.0

    @classmethod
    def of_matrix(cls, kernel: np.ndarray, weight: np.ndarray) -> "Spectrum":
        root = np.sqrt(weight)
        values, vectors = np.linalg.eigh(kernel * root * root[:, None])
        return cls(np.maximum(values, 0), vectors)

    @classmethod
    def of_features(cls, features: np.ndarray, nugget: float, weight: np.ndarray) -> "Spectrum":
        """For FF' + nugget·I, where the weights are equal or the nugget is zero."""
        scaled = features * np.sqrt(weight)[:, None]
        values, vectors = np.linalg.eigh(scaled.T @ scaled)
        keep = values > 1e-10 * values[-1]
        rest = nugget * float(weight[0])
        return cls(values[keep] + rest, scaled @ (vectors[:, keep] / np.sqrt(values[keep])), rest)


def unit_weights(rows: Rows) -> np.ndarray:
    return rows.collapse(1 / rows.loadings[:, 0])[0]


class SpectralLikelihood:
    """θ is the kernel's variance and the residual variance."""

    def __init__(self, rows: Rows, spectrum: Spectrum, dtype: type = np.float64) -> None:
        self.rows, self.spectrum = rows, spectrum
        self._vectors: np.ndarray = spectrum.vectors.astype(dtype, copy=False)
        precision = 1 / rows.loadings[:, 0]
        weight, means, within = rows.collapse(precision)
        self._root_weight = np.sqrt(weight)
        self._means = means * self._root_weight
        rotated = self._means @ spectrum.vectors
        outside = self._means - rotated @ spectrum.vectors.T
        records, rank = round(rows.count.sum()), len(spectrum.values)
        parts = [(rotated.T, spectrum.values, np.ones(rank))]
        for products, eigenvalue, freedom in (
            (outside @ outside.T, spectrum.rest, rows.units - rank),
            (within, 0.0, records - rows.units),
        ):
            if freedom:
                data = root_rows(products)
                each = np.ones(len(data))
                parts.append((data, eigenvalue * each, freedom / len(data) * each))
        self._data, eigenvalues, self._count = map(np.concatenate, zip(*parts, strict=True))
        self._loadings = np.stack([eigenvalues, np.ones_like(eigenvalues)])
        self.df = records - (len(means) - 1)
        self._constant = rows.log_determinant(precision) + self.df * np.log(2 * np.pi)

    @cached_property
    def single(self) -> "SpectralLikelihood":
        """The same likelihood, rotating its conditional draws in single precision."""
        return SpectralLikelihood(self.rows, self.spectrum, np.float32)

    def value(self, theta: np.ndarray) -> float:
        try:
            return self.derivatives(theta).value
        except np.linalg.LinAlgError:
            return -np.inf

    def derivatives(self, theta: np.ndarray) -> Derivatives:
        (precision,), (root,), (determinant,) = self._factorise(np.asarray(theta)[None])
        white = np.linalg.solve(root, self._data.T * precision)
        gain, projected = white[:-1], white[-1] * root[-1, -1]
        moves = self._loadings * projected
        explained = moves @ gain.T
        return Derivatives(
            float(determinant + 2 * np.log(np.diag(root)[:-1]).sum()),
            float(root[-1, -1] ** 2),
            self._loadings @ (self._count * precision - (gain**2).sum(axis=0)),
            moves @ projected,
            moves * precision @ moves.T - explained @ explained.T,
        )

    def condition(
        self, thetas: np.ndarray, simulated: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As `DenseLikelihood.condition`, for all θ at once."""
        precision, root, determinant = self._factorise(thetas)
        fixed_part, betas = draw_fixed(root, rng)
        vectors, dtype = self._vectors, self._vectors.dtype
        root_weight = self._root_weight.astype(dtype)
        gap = rng.standard_normal(simulated.shape, dtype=dtype)
        gap *= np.sqrt(thetas[:, 1:], dtype=dtype)
        gap += np.append(-betas, np.ones((len(betas), 1)), axis=1).astype(
            dtype
        ) @ self._means.astype(dtype)
        gap -= simulated * root_weight
        inside = precision[:, : vectors.shape[1]]
        if vectors.shape[1] == len(vectors):
            duals = (gap @ vectors * inside.astype(dtype)) @ vectors.T
        else:
            rest = 1 / (thetas @ [[self.spectrum.rest], [1]])
            duals = (gap @ vectors * (inside - rest).astype(dtype)) @ vectors.T + gap * rest
        return -0.5 * (determinant + fixed_part), betas, duals * root_weight

    def _factorise(self, thetas: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        variance = thetas @ self._loadings
        if not variance.min() > 0:
            raise np.linalg.LinAlgError("a variance is not positive")
        precision = 1 / variance
        root = np.linalg.cholesky((precision[:, None, :] * self._data.T) @ self._data)
        return precision, root, np.log(variance) @ self._count + self._constant
