"""Covariance matrices, held as a matrix or as FF' + νI."""

from contextlib import suppress
from functools import cached_property, lru_cache

import numpy as np

from bayesgp.limits import require_memory
from bayesgp.linalg.lapack import checked, triangular_times
from bayesgp.linalg.packed import quick_root, square_root

JITTER: dict[type, float] = {np.float64: 1e-8, np.float32: 1e-5}  # of the mean variance
_SLAB = 256  # columns


class Kernel:
    """A positive semi-definite matrix. It also equals FF' + nugget·I, with F its `root`.

    A large one may be held in single precision."""

    nugget, _triangular = 0.0, False

    def __init__(self, matrix: np.ndarray) -> None:
        self._matrix = matrix

    @property
    def matrix(self) -> np.ndarray:
        """The whole matrix."""
        return self._matrix

    def block(self, places: np.ndarray, dtype: type = np.float64) -> np.ndarray:
        """The rows and columns at `places`."""
        matrix = self._single if dtype is np.float32 else self.matrix
        if np.array_equal(places, np.arange(len(matrix))):
            return matrix.astype(dtype, copy=False)
        return matrix.take(places, axis=0).take(places, axis=1).astype(dtype, copy=False)

    def across(self, rows: np.ndarray, columns: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The block between two sets of lines that share none, times a matrix."""
        return self.matrix[rows].take(columns, axis=1) @ right

    def diagonal(self) -> np.ndarray:
        """The matrix's diagonal."""
        return np.diag(self.matrix).astype(float)

    def times(self, right: np.ndarray) -> np.ndarray:
        """Kb for a vector, or for each row b."""
        if right.dtype == np.float32:
            return right @ self._single
        return _in_double(right, self.matrix)

    @cached_property
    def _single(self) -> np.ndarray:
        return self.matrix.astype(np.float32, copy=False)

    def root(self, dtype: type = np.float64) -> np.ndarray:
        """F, which is kept for later calls."""
        roots = self._roots
        if dtype not in roots:
            roots[dtype] = self._factor().astype(dtype, copy=False)
        return roots[dtype]

    def draws(self, count: int, rng: np.random.Generator, dtype: type = np.float64) -> np.ndarray:
        """So many rows of normals with this covariance."""
        root = self.root(dtype)
        normals = rng.standard_normal((count, root.shape[1]), dtype=root.dtype)
        if self._triangular:
            return triangular_times(normals, root, transposed=True, lower=True)
        values = normals @ root.T
        if self.nugget:
            values += self.nugget**0.5 * rng.standard_normal(values.shape, dtype=root.dtype)
        return values

    @cached_property
    def _roots(self) -> dict[type, np.ndarray]:
        return {}

    def _factor(self) -> np.ndarray:
        if self.matrix.dtype == np.float32 and (root := quick_root(self.matrix)) is not None:
            self._triangular = True
            return root
        root, basis = square_root(self.matrix)
        self._triangular = np.array_equal(basis, np.arange(len(root)))
        return root


class VaryingKernel(Kernel):
    """One of many, at some values of its parameters. All is in the precision of its matrix.

    Its root is a Cholesky factor, which changes smoothly with those values. A jitter on the
    diagonal lets a singular kernel have one."""

    def times(self, right: np.ndarray) -> np.ndarray:
        return right.astype(self.matrix.dtype) @ self.matrix

    def _factor(self) -> np.ndarray:
        lines, size = len(self.matrix), self.diagonal().mean()
        for dtype in dict.fromkeys([self.matrix.dtype.type, np.float64]):
            work = np.multiply(self.matrix, _lower(lines), dtype=dtype, order="C")
            work[np.diag_indices(lines)] += JITTER[dtype] * size
            with suppress(np.linalg.LinAlgError):
                checked("potrf", work, b"U", lines, work, lines)
                return work
        root = square_root(self.matrix)[0]
        return np.pad(root, ((0, 0), (0, lines - root.shape[1])))


class LowRankKernel(Kernel):
    """For fewer markers than lines. The matrix is formed only if something asks for it."""

    def __init__(self, features: np.ndarray, nugget: float) -> None:
        self.features, self.nugget = features, nugget

    @cached_property
    def matrix(self) -> np.ndarray:
        lines = len(self.features)
        require_memory(24 * lines**2, f"a kernel of {lines:,} lines")
        features = self.features.astype(float, copy=False)
        matrix = features @ features.T
        matrix[np.diag_indices(len(matrix))] += self.nugget
        return matrix

    def block(self, places: np.ndarray, dtype: type = np.float64) -> np.ndarray:
        if "matrix" in vars(self) or 2 * len(places) > len(self.features):
            return super().block(places, dtype)
        rows = self.features[places].astype(float, copy=False)
        return (rows @ rows.T + self.nugget * (places[:, None] == places)).astype(dtype)

    @classmethod
    def identity(cls, lines: int) -> "LowRankKernel":
        """The identity matrix for a number of `lines`."""
        return cls(np.empty((lines, 0)), 1.0)

    def across(self, rows: np.ndarray, columns: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.linalg.multi_dot([self.features[rows], self.features[columns].T, right])

    def diagonal(self) -> np.ndarray:
        return np.einsum("ij,ij->i", self.features, self.features, dtype=float) + self.nugget

    def times(self, right: np.ndarray) -> np.ndarray:
        if right.dtype != np.float32:
            effects = _in_double(right, self.features)
            return _in_double(effects, self.features.T) + self.nugget * right
        features = self.root(np.float32)
        return right @ features @ features.T + self.nugget * right

    def _factor(self) -> np.ndarray:
        return self.features


@lru_cache(maxsize=1)
def _lower(size: int) -> np.ndarray:
    return np.tri(size, dtype=bool)


def _in_double(right: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`right` times a `matrix` of either precision, with no copy of all of it."""
    if matrix.dtype != np.float32:
        return right @ matrix
    slabs = np.array_split(matrix, -(-matrix.shape[1] // _SLAB), axis=1)
    return np.concatenate([right @ slab.astype(float) for slab in slabs], axis=-1)
