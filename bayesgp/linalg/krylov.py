"""Conjugate gradients on many systems (I + E)x = b at once, each with its own small E.

The steps also give the Lanczos matrix T of each system, whose eigenvalues and first components are
the Gauss quadrature rule for b'f(E)b (Golub and Meurant 2010). After m steps that rule is exact for
polynomials of degree 2m.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

type Products = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Given some systems' places and a row v for each, the rows Ev."""

_MOST_STEPS = 200


@dataclass(frozen=True, eq=False)
class Krylov:
    """A row for each system: x, and a rule by which b'f(E)b is the sum of weights × f(nodes)."""

    solutions: np.ndarray
    nodes: np.ndarray
    weights: np.ndarray

    def forms(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """b'f(E)b."""
        return np.vecdot(self.weights, function(self.nodes))


def conjugate_gradients(times: Products, right: np.ndarray, tolerance: float) -> Krylov:
    """Iterate each row until its squared residual, less where E is small, is under `tolerance`.

    The error of a form is its function's next Taylor coefficient times b'p(E)Ep(E)b, for the monic
    Lanczos polynomial p. That is about the squared residual times |T|² times the size of E, which
    T shows, and is held to the same limit. A last step takes E as zero, and so costs no product.
    """
    count = len(right)
    solutions, residuals, directions = np.zeros_like(right), right.copy(), right.copy()
    squares, growth, size = np.vecdot(right, right), np.ones(count), np.zeros(count)
    lengths, ratios, live = [np.ones(count)], [], np.flatnonzero(squares > tolerance)
    while len(live):
        if len(lengths) > _MOST_STEPS:
            raise np.linalg.LinAlgError("the conjugate gradients did not converge")
        along = directions[live]
        image = along + times(live, along)
        length = squares[live] / np.vecdot(along, image)
        solutions[live] += length[:, None] * along
        residuals[live] = left = residuals[live] - length[:, None] * image
        ratio = np.vecdot(left, left) / squares[live]
        directions[live] = left + ratio[:, None] * along
        squares[live] *= ratio
        growth[live] /= length**2
        size[live] = np.maximum(size[live], abs(1 / length - 1) + 2 * np.sqrt(ratio) / length)
        lengths[-1][live] = length
        lengths.append(np.ones(count))
        ratios.append(np.bincount(live, ratio, count))
        live = live[(squares * np.maximum(growth, 1) * np.minimum(size, 1))[live] > tolerance]
    nodes, vectors = np.linalg.eigh(
        _lanczos(np.array(lengths).T, np.reshape(ratios, (-1, count)).T)
    )
    weights = np.vecdot(right, right)[:, None] * vectors[:, 0] ** 2
    return Krylov(solutions + directions, nodes - 1, weights)


def _lanczos(lengths: np.ndarray, ratios: np.ndarray) -> np.ndarray:
    """T = CC', where C is bidiagonal."""
    steps = np.arange(lengths.shape[1])
    root = np.zeros((*lengths.shape, len(steps)))
    root[:, steps, steps] = lengths**-0.5
    root[:, steps[1:], steps[:-1]] = np.sqrt(ratios / lengths[:, :-1])
    return root @ root.mT
