"""A model solved at many θ, for quadratic forms in V⁻¹ of vectors that are known beforehand.

`prepare` is linear, and `Solved.white` then gives rows whose inner products are a'V⁻¹b. With one
kernel the rows are rotated once, so that no θ needs a factorisation.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesgp.inference.posterior import Working
from bayesgp.model.dense import DenseLikelihood
from bayesgp.model.spectral import SpectralLikelihood


@dataclass(frozen=True, eq=False)
class Solved:
    """The attributes are those of `dense.Solution`. `inverse()` gives V⁻¹ at the solver's pairs of
    units, and V⁻¹ times each row of `means`."""

    value: float
    beta: np.ndarray
    beta_root: np.ndarray
    unit_precision: np.ndarray
    means: np.ndarray
    white_means: np.ndarray
    white: Callable[[np.ndarray], np.ndarray]
    inverse: Callable[[], tuple[np.ndarray, np.ndarray]]


type Pairs = tuple[np.ndarray, np.ndarray]


def solver(likelihood: Working, pairs: Pairs | None = None) -> "_Factorised | _Rotated":
    """`pairs` lists the entries of V⁻¹ that are wanted. One kernel has only the diagonal."""
    if isinstance(likelihood, SpectralLikelihood):
        return _Rotated(likelihood)
    return _Factorised(likelihood, pairs)


class _Factorised:
    def __init__(self, likelihood: DenseLikelihood, pairs: Pairs | None) -> None:
        self._likelihood, packed = likelihood, likelihood.packed
        self._places = packed.diagonal
        if pairs is not None and len(pairs[0]) > packed.n:
            self._places = packed.unpack(np.arange(packed.size, dtype=float))[pairs].astype(int)

    def prepare(self, rows: np.ndarray) -> np.ndarray:
        return rows.astype(self._likelihood.stack.dtype)

    def __call__(self, theta: np.ndarray) -> Solved:
        at = self._likelihood.solve(theta)
        return Solved(
            *(at.value, at.beta, at.beta_root, at.unit_precision, at.means, at.white_means),
            at.whiten,
            lambda: (at.inverse()[self._places], at.solve(at.means)),
        )


class _Rotated:
    """V⁻¹ = √w U diag(1 / (θ_g λ + θ_e)) U' √w. What lies outside a thin U is kept as it is."""

    def __init__(self, likelihood: SpectralLikelihood) -> None:
        self._likelihood, self._spectrum = likelihood, likelihood.spectrum
        rows, values = likelihood.rows, self._spectrum.values
        self._weight, self._means, self._within = rows.collapse(1 / rows.loadings[:, 0])
        self._thin = len(values) < rows.units
        self._values = np.append(values, np.full(rows.units * self._thin, self._spectrum.rest))
        self._rotated = self.prepare(self._means)

    def prepare(self, rows: np.ndarray) -> np.ndarray:
        vectors, scaled = self._spectrum.vectors, rows * np.sqrt(self._weight)
        inside = scaled @ vectors
        if not self._thin:
            return inside
        return np.concatenate([inside, scaled - inside @ vectors.T], axis=-1)

    def __call__(self, theta: np.ndarray) -> Solved:
        precision = 1 / (theta[0] * self._values + theta[1])
        size = np.sqrt(precision)
        white_means = self._rotated * size
        root = np.linalg.cholesky(self._within / theta[1] + white_means @ white_means.T)
        beta_root = np.linalg.inv(root[:-1, :-1])
        return Solved(
            *(self._likelihood.value(theta), root[-1, :-1] @ beta_root, beta_root),
            *(self._weight / theta[1], self._means, white_means),
            lambda prepared: prepared * size,
            lambda: self._inverse(precision),
        )

    @cached_property
    def _squares(self) -> np.ndarray:
        return self._spectrum.vectors**2

    def _inverse(self, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        vectors = self._spectrum.vectors
        rank, rest = vectors.shape[1], precision[-1] * self._thin
        inside, root = precision[:rank] - rest, np.sqrt(self._weight)
        solved = (self._rotated[:, :rank] * inside) @ vectors.T + rest * self._means * root
        return self._weight * (self._squares @ inside + rest), solved * root
