"""Symmetric matrices in LAPACK's rectangular full packed form, and their Cholesky factors.

The form holds one triangle in a flat array, so that a weighted sum of kernels moves half the
memory, and still factorises at the speed of a full matrix.

For order n the array is a column-major rectangle with three blocks: the lower triangle of the
leading ceil(n/2) rows, the block below it, and the trailing triangle, transposed.
"""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from bayesgp.errors import InputError
from bayesgp.linalg.lapack import call, checked

MOST_ROWS = 65_535  # LAPACK counts a packed matrix's entries in 32 bits
_TILE = 256


class Packed:
    """Operations on packed symmetric matrices of order `n`, in either precision.

    Right-hand sides are the rows of a two-dimensional array, and so are the results.
    """

    def __init__(self, n: int) -> None:
        if n > MOST_ROWS:
            raise InputError(
                f"This needs a matrix of {n:,} lines or cells, and the limit is {MOST_ROWS:,}. "
                "Fit fewer lines, or use G or RRBLUP with fewer markers than lines."
            )
        self.n, self.size = n, n * (n + 1) // 2
        self._head, self._tail = (n + 1) // 2, n // 2
        self._stride, self._first, self._second = (n, 0, n) if n % 2 else (n + 1, 1, 0)
        self.diagonal = self.place(np.arange(n), np.arange(n))

    def place(self, row: np.ndarray, column: np.ndarray) -> np.ndarray:
        """Where entries of the lower triangle are kept."""
        row, column = row.astype(np.int64), column.astype(np.int64)
        trailing = self._second + (row - self._head) * self._stride + column - self._head
        return np.where(column < self._head, self._first + column * self._stride + row, trailing)

    def pack(self, matrix: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """A symmetric `matrix` in packed form, in `out` if that is given."""
        out = np.empty(self.size, matrix.dtype) if out is None else out
        full = np.ascontiguousarray(matrix, dtype=out.dtype)
        checked("trttf", out, b"N", b"L", self.n, full, self.n, out)
        return out

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        """The full matrix."""
        upper = self._triangle(packed)
        full = upper + upper.T
        np.fill_diagonal(full, packed[self.diagonal])
        return full

    def factorise(self, packed: np.ndarray) -> float:
        """Overwrite V with its Cholesky factor L, and return log|V|."""
        if not self.try_factorise(packed):
            raise np.linalg.LinAlgError("the matrix is not positive definite")
        return 2 * float(np.log(packed[self.diagonal], dtype=float).sum())

    def try_factorise(self, packed: np.ndarray) -> bool:
        """Overwrite V with L, and say whether that worked."""
        status = np.zeros(1, np.intc)
        call("pftrf", packed, b"N", b"L", self.n, packed, status)
        return not status[0]

    def whiten(self, factor: np.ndarray, right: np.ndarray, back: bool = False) -> np.ndarray:
        """L⁻¹b for each row b, or L⁻ᵀb going `back`."""
        out = np.array(right, dtype=factor.dtype, order="C")
        if len(out) > 4 or self.n < 200:
            form = b"N", b"L", b"L", b"T" if back else b"N", b"N"
            call("tfsm", out, *form, self.n, len(out), 1.0, factor, out, self.n)
        else:
            for row in out:  # the blocked routine copies the whole factor first
                self.substitute(factor, row, back)
        return out.astype(float, copy=False)

    def solve(self, factor: np.ndarray, right: np.ndarray) -> np.ndarray:
        """V⁻¹b for each row b."""
        return self.whiten(factor, self.whiten(factor, right), back=True)

    def inverse(self, factor: np.ndarray) -> np.ndarray:
        """V⁻¹, packed, from its Cholesky `factor`."""
        out = factor.copy()
        checked("pftri", out, b"N", b"L", self.n, out)
        return out

    def inverse_root(self, factor: np.ndarray) -> np.ndarray:
        """L⁻ᵀ, as a full matrix."""
        out = factor.copy()
        checked("tftri", out, b"N", b"L", b"N", self.n, out)
        return self._triangle(out)

    def subtract_outer(self, packed: np.ndarray, rows: np.ndarray) -> None:
        """Subtract bb' for each row b, in place."""
        rows = np.ascontiguousarray(rows, dtype=packed.dtype)
        call("sfrk", rows, b"N", b"L", b"N", self.n, len(rows), -1.0, rows, self.n, 1.0, packed)

    def traces(self, stack: np.ndarray, packed: np.ndarray) -> np.ndarray:
        """tr(KM) for each K in the stack."""
        on_diagonal = stack[:, self.diagonal].astype(float) @ packed[self.diagonal]
        off = packed.copy()
        off[self.diagonal] = 0
        return on_diagonal + 2 * (stack @ off)

    def times(self, packed: np.ndarray, vector: np.ndarray) -> np.ndarray:
        """The matrix times one vector."""
        x = np.ascontiguousarray(vector, dtype=packed.dtype)
        y = np.zeros_like(x)
        head, tail, stride = self._head, self._tail, self._stride
        first, below, second = self._blocks(packed)
        call("symv", x, b"L", head, 1.0, first, stride, x, 1, 0.0, y, 1)
        call("symv", x, b"U", tail, 1.0, second, stride, x[head:], 1, 0.0, y[head:], 1)
        call("gemv", x, b"N", tail, head, 1.0, below, stride, x, 1, 1.0, y[head:], 1)
        call("gemv", x, b"T", tail, head, 1.0, below, stride, x[head:], 1, 1.0, y, 1)
        return y

    def _triangle(self, packed: np.ndarray) -> np.ndarray:
        upper = np.zeros((self.n, self.n), packed.dtype)
        checked("tfttr", packed, b"N", b"L", self.n, packed, upper, self.n)
        return upper

    def _blocks(self, packed: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return packed[self._first :], packed[self._first + self._head :], packed[self._second :]

    def substitute(self, factor: np.ndarray, x: np.ndarray, back: bool) -> None:
        """`whiten` for one contiguous vector, in place."""
        head, tail, stride = self._head, self._tail, self._stride
        first, below, second = self._blocks(factor)
        rest = x[head:]
        if back:
            call("trsv", x, b"U", b"N", b"N", tail, second, stride, rest, 1)
            call("gemv", x, b"T", tail, head, -1.0, below, stride, rest, 1, 1.0, x, 1)
            call("trsv", x, b"L", b"T", b"N", head, first, stride, x, 1)
        else:
            call("trsv", x, b"L", b"N", b"N", head, first, stride, x, 1)
            call("gemv", x, b"N", tail, head, -1.0, below, stride, x, 1, 1.0, rest, 1)
            call("trsv", x, b"U", b"T", b"N", tail, second, stride, rest, 1)


def cross_products(slabs: Iterable[np.ndarray], n: int, dtype: type) -> np.ndarray:
    """ΣWW' over some `slabs` W of `n` rows. It is summed in place, in the precision of `dtype`."""
    total: np.ndarray = np.zeros((n, n), dtype)
    for slab in slabs:
        own: np.ndarray = np.ascontiguousarray(slab, dtype)
        call("syrk", own, b"U", b"T", n, own.shape[1], 1.0, own, own.shape[1], 1.0, total, n)
    return _mirrored(total)


def times_transpose(upper: np.ndarray) -> np.ndarray:
    """UU', for an `upper` triangle U."""
    work, n = upper.copy(), len(upper)
    checked("lauum", work, b"L", n, work, n)
    return _mirrored(work.T).T


def _mirrored(lower: np.ndarray) -> np.ndarray:
    """In place: the symmetric matrix of a `lower` triangle."""
    for start in range(0, len(lower), _TILE):
        end = start + _TILE
        lower[start:end, start:end] += np.tril(lower[start:end, start:end], -1).T
        lower[start:end, end:] = lower[end:, start:end].T
    return lower


def quick_root(matrix: np.ndarray) -> np.ndarray | None:
    """The Cholesky factor in the `matrix`'s own precision; None unless it is well conditioned."""
    work, n = np.array(matrix, order="C"), len(matrix)
    with suppress(np.linalg.LinAlgError):
        checked("potrf", work, b"U", n, work, n)
        if np.diag(work).min() ** 2 > np.finfo(work.dtype).eps ** 0.5 * np.diag(matrix).max():
            for row in range(n):
                work[row, row + 1 :] = 0
            return work
    return None


def square_root(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """F with FF' = matrix, for a positive semi-definite matrix, and a basis of its rows.

    F has a column for each dimension of the range, and F[basis] is lower triangular.
    """
    n = len(matrix)
    if (root := quick_root(matrix := matrix.astype(float, copy=False))) is not None:
        return root, np.arange(n)
    work = np.array(matrix, order="C")
    order, (rank, status) = np.zeros(n, np.intc), np.zeros((2, 1), np.intc)
    cut = 1e-9 * float(np.diag(matrix).max())
    call("pstrf", work, b"U", n, work, n, order, rank, cut, np.zeros(2 * n), status)
    root = np.empty((n, rank[0]))
    root[order - 1] = np.tril(work)[:, : rank[0]]
    return root, order[: rank[0]] - 1
