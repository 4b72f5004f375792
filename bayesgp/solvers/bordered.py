"""Many draws' factorisations, each in as few calls as possible.

V is bordered with the rows that must be whitened: the units' means of [X y], and the simulated
data. The Cholesky factor of the larger matrix then holds L⁻¹b in those rows at no extra cost, and
everything else about a draw is computed for a whole batch at once.
"""

import numpy as np

from bayesgp.linalg.packed import Packed
from bayesgp.solvers.reduced import ReducedRecords, draw_fixed

_CORNER = 1e30  # keeps the bordered matrix positive definite


class Bordered:
    """The bordered form of some reduced `rows`, and of a `stack` of packed kernels."""

    def __init__(self, rows: ReducedRecords, stack: np.ndarray) -> None:
        self._rows, units, border = rows, rows.units, rows.data.shape[1] + 1
        self._packed, plain = Packed(units + border), Packed(units)
        self._stack = np.zeros((len(stack), self._packed.size), stack.dtype)
        for kernel, wider in zip(stack, self._stack, strict=True):
            self._packed.pack(np.pad(plain.unpack(kernel), (0, border)), wider)
        edge = self._packed.place(units + np.arange(border)[:, None], np.arange(units))
        self._places = np.vstack([self._packed.diagonal[:units], edge])
        self._batch = int(np.clip(2**23 // self._stack[0].nbytes, 4, 32))

    def condition(
        self, thetas: np.ndarray, simulated: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each θ: log|Σ| + log|X'Σ⁻¹X| + y'Py, a draw of β, and V⁻¹(data - simulated data)."""
        room = np.empty((min(self._batch, len(thetas)), self._packed.size), self._stack.dtype)
        batches = [slice(i, i + self._batch) for i in range(0, len(thetas), self._batch)]
        results = [self._solve(thetas[b], simulated[b], room, rng) for b in batches]
        deviances, betas, duals = map(np.concatenate, zip(*results, strict=True))
        return deviances, betas, duals

    def _solve(
        self, thetas: np.ndarray, simulated: np.ndarray, room: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows, packed, kernels = self._rows, self._packed, len(self._stack)
        precision = 1 / (thetas[:, kernels:] @ rows.loadings.T)
        weight, means, products = rows.collapse(precision)
        noise = rng.standard_normal(weight.shape) / np.sqrt(weight)
        factors = np.matmul(
            thetas[:, :kernels].astype(room.dtype), self._stack, room[: len(thetas)]
        )
        border = np.hstack([1 / weight[:, None], means, (simulated + noise)[:, None]])
        factors[:, self._places] += border
        factors[:, packed.diagonal[rows.units :]] = _CORNER
        failed = np.array([not packed.try_factorise(factor) for factor in factors])
        factored = factors[:, self._places].astype(float)
        factored[failed], products[failed] = 1, np.eye(products.shape[1])
        pivots, white, white_simulated = factored[:, 0], factored[:, 1:-1], factored[:, -1]
        deviances, betas = draw_fixed(np.linalg.cholesky(products + white @ white.mT), rng)
        deviances += rows.log_determinant(precision) + np.log(weight * pivots**2).sum(axis=1)
        gaps = np.zeros((len(thetas), packed.n), room.dtype)
        gaps[:, : rows.units] = white[:, -1] - np.vecmat(betas, white[:, :-1]) - white_simulated
        for factor, gap in zip(factors, gaps, strict=True):
            packed.substitute(factor, gap, back=True)
        gaps[failed], deviances[failed] = 0, np.inf
        return deviances, betas, gaps[:, : rows.units]
