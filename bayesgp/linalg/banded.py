"""A symmetric matrix as QBQ', with Q orthogonal and B banded (Bischof, Lang and Sun 2000).

Each step clears a panel of columns below the band by a block of Householder reflections. That is
all matrix products, so it takes a tenth of the time of an eigendecomposition. Any αB + βI then has
a Cholesky factor at a cost that is linear in the order.
"""

import numpy as np

from bayesgp.linalg.lapack import call, checked

WIDTH = 64


class Band:
    """Overwrites the `matrix`, and works in its precision. `diagonals` has a row for each column of
    B, from its diagonal down. Vectors are the rows of arrays."""

    def __init__(self, matrix: np.ndarray, width: int = WIDTH) -> None:
        self._matrix, self._width, n = np.asfortranarray(matrix.T), width, len(matrix)
        self._blocks = np.zeros((width, n), matrix.dtype, "F")  # T, where a block is I - VTV'
        for start in range(0, n - width, width):
            self._clear(start)
        rows = np.arange(n)[:, None] + np.arange(width + 1)
        self.diagonals = (rows < n) * self._matrix[rows % n, rows[:, :1]].astype(float)

    def rotate(self, right: np.ndarray, back: bool = False) -> np.ndarray:
        """Q'b for each row b, or Qb going `back`."""
        out, width = np.array(right, self._matrix.dtype, order="C"), self._width
        (count, n), work = out.shape, np.empty((len(out), width), out.dtype)
        sizes = b"L", b"N" if back else b"T", n - width, count, n - width, min(width, n - width)
        reflections = self._matrix[width:], n, self._blocks, width
        checked("gemqrt", out, *sizes, *reflections, out[:, width:], n, work)
        return out.astype(float, copy=False)

    def times(self, vector: np.ndarray) -> np.ndarray:
        """B times one `vector`."""
        out, n, width = np.zeros_like(vector), len(vector), self._width
        call("sbmv", out, b"L", n, width, 1.0, self.diagonals, width + 1, vector, 1, 0.0, out, 1)
        return out

    def factorise(self, multiple: float, shift: float) -> np.ndarray:
        """The Cholesky factor of `multiple` × B + `shift` × I, in the form of `diagonals`."""
        factor = multiple * self.diagonals
        factor[:, 0] += shift
        checked("pbtrf", factor, b"L", len(factor), self._width, factor, self._width + 1)
        return factor

    def solve(self, factor: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The inverse of the matrix with this `factor`, times each row."""
        out, n, width = np.array(right, float, order="C"), len(factor), self._width
        checked("pbtrs", out, b"L", n, width, len(out), factor, width + 1, out, n)
        return out

    def _clear(self, start: int) -> None:
        """With X = AVT and W = X - VT'V'X / 2, the rest of A loses VW' + WV'."""
        matrix, width, n = self._matrix, self._width, len(self._matrix)
        panel, rest = np.hsplit(matrix[start + width :, start:], [width])
        rows, count, block = len(panel), min(len(panel), width), self._blocks[:, start:]
        work = np.empty(width * width, matrix.dtype)
        checked("geqrt", work, rows, width, count, panel, n, block, width, work)
        vectors = np.asfortranarray(np.tril(panel[:, :count], -1))
        np.fill_diagonal(vectors, 1)
        turned, own = vectors.copy("F"), np.empty_like(vectors)
        call("trmm", own, b"R", b"U", b"N", b"N", rows, count, 1.0, block, width, turned, rows)
        call("symm", own, b"L", b"L", rows, count, 1.0, rest, n, turned, rows, 0.0, own, rows)
        inner = np.empty((count, count), own.dtype)
        both = turned, rows, own, rows
        call("gemm", own, b"T", b"N", count, count, rows, 1.0, *both, 0.0, inner, count)
        call(
            "gemm",
            own,
            b"N",
            b"N",
            rows,
            count,
            count,
            -0.5,
            vectors,
            rows,
            inner,
            count,
            1.0,
            own,
            rows,
        )
        call("syr2k", own, b"L", b"N", rows, count, -1.0, vectors, rows, own, rows, 1.0, rest, n)
