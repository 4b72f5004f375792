"""The covariance of the lines' means, V = Σ_l G_l ⊗ K_l + D⁻¹, factorised in one of three ways.

Each way is a class that is set up once, and whose call gives a `Factor` at one θ.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np

from bayesgp.limits import require_memory
from bayesgp.linalg.packed import Packed
from bayesgp.solvers.traits.noise import Noise, Patterns, by_line, inner, log_determinants


class Factor(Protocol):
    """Right-hand sides are lines × traits × columns. V⁻¹ is zero where there is no record."""

    determinant: np.ndarray  # log|V| + log|D|
    products: np.ndarray  # B'V⁻¹B, for the lines' means B

    def solve(self, right: np.ndarray) -> np.ndarray:
        """V⁻¹ times `right`."""

    def inverse_sums(self) -> tuple[np.ndarray, np.ndarray]:
        """For each kernel, Σ_ij K_ij V⁻¹_ij over the t × t blocks; and each line's block V⁻¹_ii."""


type Between = Callable[[np.ndarray, Noise], Factor]


def pieces(size: int) -> Iterator[slice]:
    """Parts of a long array that are small enough to stay in the cache."""
    return (slice(start, start + 2**14) for start in range(0, size, 2**14))


class Independent:
    """Unrelated lines: V is block diagonal."""

    def __init__(self, patterns: Patterns, genetic: np.ndarray, noise: Noise) -> None:
        seen = patterns.observed
        padding = ~seen[:, :, None] * np.eye(patterns.traits)
        blocks = (
            genetic[..., :1, :, :] * (seen[:, :, None] & seen[:, None]) + noise.variance + padding
        )
        self.determinant = log_determinants(blocks).sum(axis=-1) + noise.line_determinant
        self._inverse = np.linalg.inv(blocks) - padding
        self.products = inner(noise.means, self.solve(noise.means))

    def solve(self, right: np.ndarray) -> np.ndarray:
        """V⁻¹ times `right`."""
        return by_line(self._inverse, right)

    def inverse_sums(self) -> tuple[np.ndarray, np.ndarray]:
        """See `Factor`."""
        return self._inverse.sum(axis=0)[None], self._inverse


class Dense:
    """Any kernels: one Cholesky factorisation, of the pairs of line and trait that have records."""

    def __init__(self, patterns: Patterns, kernels: Sequence[np.ndarray]) -> None:
        self.trait, self.line = np.nonzero(patterns.observed.T)
        size, traits = len(self.line), patterns.traits
        require_memory(
            size**2 * (4 * len(kernels) + 60),
            f"fitting {size:,} pairs of line and trait together",
            "Use fewer traits or lines.",
        )
        self.packed = packed = Packed(size)
        among = np.ix_(self.line, self.line)
        self.stack = np.array([packed.pack(kernel[among]) for kernel in kernels])
        self.pair = packed.pack(np.add.outer(self.trait * traits, self.trait, dtype="f4")).astype(
            int
        )
        lines = np.broadcast_to(self.line.astype("f4"), (size, size))
        self.own = np.flatnonzero(packed.pack(np.equal(lines, lines.T).astype("f4")))
        self.own_entry = packed.pack(lines)[self.own].astype(int) * traits**2 + self.pair[self.own]

    def single(self) -> "Dense":
        """The same, with its factorisations in single precision."""
        other = copy.copy(self)
        other.stack = self.stack.astype(np.float32)
        return other

    def __call__(self, genetic: np.ndarray, noise: Noise) -> Factor:
        return _DenseFactor(self, genetic, noise)


class _DenseFactor:
    def __init__(self, dense: Dense, genetic: np.ndarray, noise: Noise) -> None:
        self._dense, self._shape = dense, noise.variance.shape
        self._factor = factor = np.empty_like(dense.stack[0])
        entries = genetic.reshape(len(genetic), -1).astype(factor.dtype)
        for part in pieces(len(factor)):
            weights = entries.take(dense.pair[part], axis=1)
            np.einsum("lk,lk->k", weights, dense.stack[:, part], out=factor[part])
        factor[dense.own] += noise.variance.ravel()[dense.own_entry]
        self.determinant = dense.packed.factorise(factor) + noise.line_determinant
        white = dense.packed.whiten(factor, noise.means[dense.line, dense.trait].T)
        self.products = white @ white.T

    def solve(self, right: np.ndarray) -> np.ndarray:
        dense, solved = self._dense, np.zeros_like(right)
        places = dense.line, dense.trait
        solved[places] = dense.packed.solve(self._factor, right[places].T).T
        return solved

    def inverse_sums(self) -> tuple[np.ndarray, np.ndarray]:
        dense, traits = self._dense, self._shape[1]
        inverse = dense.packed.inverse(self._factor)
        inverse[dense.packed.diagonal] /= 2  # one triangle is held, and the other is added below
        halves = [np.bincount(dense.pair, kernel * inverse, traits**2) for kernel in dense.stack]
        sums, blocks = np.reshape(halves, (-1, traits, traits)), np.zeros(self._shape)
        blocks.flat[dense.own_entry] = inverse[dense.own]
        return sums + sums.mT, blocks + blocks.mT
