"""Solvers for the working records, whose covariance is V = Σ w_l K_l + w N.

The weights w are the kernels' variances and then the level of the working covariance N. There are
no fixed effects. Each chain has weights of its own, and a solver serves a team of them at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import scipy.linalg

from bayesgp import cores
from bayesgp.linalg.krylov import Krylov, conjugate_gradients
from bayesgp.linalg.lapack import call, triangular_times
from bayesgp.linalg.packed import Packed
from bayesgp.solvers.likelihood import BySolution, Derivatives

_LEAST, _MOST = -0.7, 1.2  # of E's Ritz values; beyond them the determinant's estimate is noisy
_TOLERANCES = 0.02, 0.1  # of the squared residuals, for likelihoods and for solves alone


@dataclass(frozen=True, eq=False)
class Solved:
    """At some `weights`: the log-likelihood, V⁻¹ times the working values, and V's packed Cholesky
    factor if that was needed."""

    weights: np.ndarray
    value: float
    dual: np.ndarray
    factor: np.ndarray | None = None


class Solver(Protocol):
    """What the chains ask of a solver."""

    def evaluate(self, weights: np.ndarray, rng: np.random.Generator) -> list[Solved | None]:
        """For each row of `weights`; None where V cannot be factorised."""

    def times_inverse(self, solved: Sequence[Solved], right: np.ndarray) -> np.ndarray:
        """V⁻¹b, for each of `solved` and its row b."""


class Factored(BySolution):
    """One Cholesky factorisation for each set of weights. It is a `Likelihood` of them too.

    `stack` holds the packed kernels and N, in the precision of the factorisations.
    """

    def __init__(self, stack: np.ndarray, values: np.ndarray) -> None:
        self.stack, self.values, self.df = stack, values, len(values)
        self.packed = Packed(len(values))

    def solve(self, theta: np.ndarray) -> Solved:
        factor = theta.astype(self.stack.dtype) @ self.stack
        determinant = self.packed.factorise(factor)
        dual = self._solve(factor, self.values)
        if not np.isfinite(value := -0.5 * float(determinant + self.values @ dual)):
            raise np.linalg.LinAlgError("the covariance overflows")
        return Solved(theta, value, dual, factor)

    def derivatives(self, theta: np.ndarray) -> Derivatives:
        at, packed = self.solve(theta), self.packed
        assert at.factor is not None
        moves = np.array([packed.times(kernel, at.dual) for kernel in self.stack], dtype=float)
        white, quadratic = packed.whiten(at.factor, moves), float(self.values @ at.dual)
        traces = packed.traces(self.stack, packed.inverse(at.factor))
        determinant = -2 * at.value - quadratic
        return Derivatives(determinant, quadratic, traces, moves @ at.dual, white @ white.T)

    def evaluate(self, weights: np.ndarray, rng: np.random.Generator) -> list[Solved | None]:
        return [self.try_solve(row) for row in weights]

    def try_solve(self, weights: np.ndarray) -> Solved | None:
        """`solve`, or None where that fails."""
        try:
            return self.solve(weights)
        except np.linalg.LinAlgError:
            return None

    def times_inverse(self, solved: Sequence[Solved], right: np.ndarray) -> np.ndarray:
        rows = zip(solved, right, strict=True)
        return np.array([self._solve(own.factor, row) for own, row in rows])

    def _solve(self, factor: np.ndarray | None, right: np.ndarray) -> np.ndarray:
        assert factor is not None
        row = right.astype(factor.dtype)
        if self.df < 200:  # the calls are what costs
            call("pftrs", row, b"N", b"L", self.df, 1, factor, row, self.df, np.zeros(1, np.intc))
        else:
            self.packed.substitute(factor, row, back=False)
            self.packed.substitute(factor, row, back=True)
        return row.astype(float)


class Spectral:
    """For one kernel. With U'NU = I and U'KU = Λ, every V⁻¹ is U (w₁Λ + w₂I)⁻¹ U'."""

    def __init__(self, dense: Factored) -> None:
        kernel, noise = (dense.packed.unpack(row).astype(float) for row in dense.stack)
        sizes, vectors = scipy.linalg.eigh(kernel, noise)
        self._determinant = dense.packed.factorise(dense.stack[-1].astype(float))
        self._loadings = np.stack([np.maximum(sizes, 0), np.ones_like(sizes)])
        self._rotated, self._vectors = dense.values @ vectors, vectors.astype(dense.stack.dtype)

    def evaluate(self, weights: np.ndarray, rng: np.random.Generator) -> list[Solved | None]:
        variances = weights @ self._loadings
        scaled = self._rotated / variances
        values = -0.5 * (self._determinant + np.log(variances).sum(axis=1) + scaled @ self._rotated)
        rows = zip(weights, values.tolist(), times(scaled, self._vectors.T), strict=True)
        return [Solved(*row) if np.isfinite(row[1]) else None for row in rows]

    def times_inverse(self, solved: Sequence[Solved], right: np.ndarray) -> np.ndarray:
        variances = np.array([own.weights for own in solved]) @ self._loadings
        return times(times(right, self._vectors) / variances, self._vectors.T)


class Iterative:
    """Conjugate gradients around the weights `centre`, with the unbiased estimate of the likelihood
    that `solvers.iterative` derives.

    With V⁰ = LL', the kernels are whitened once, as A_l = L⁻¹K_l L⁻ᵀ. Then N needs no product, for
    L⁻¹V L⁻ᵀ = sI + Σ (w_l - s w⁰_l) A_l, where s is the level over the centre's. That is τ(I + E),
    with τ such that tr E = 0. Weights are factorised if the solve for the working values meets
    large eigenvalues of E. That depends on the weights alone, so it adds no bias.
    """

    def __init__(self, dense: Factored, centre: np.ndarray) -> None:
        self._dense, self._centre, packed = dense, centre, dense.packed
        at, units = dense.solve(centre), dense.df
        assert at.factor is not None
        self._determinant = -2 * at.value - dense.values @ at.dual
        self._whitener = packed.inverse_root(at.factor)
        self._kernels = np.array(cores.spread(self._whiten_kernel, dense.stack[:-1]))
        self._means = np.einsum("lii->l", self._kernels, dtype=float) / units
        self._kernels[:, np.arange(units), np.arange(units)] -= self._means[:, None]
        rows = self._kernels.swapaxes(0, 1)
        self._products = (rows @ rows.mT).sum(axis=0, dtype=float)
        self.second = self._products + units * np.outer(self._means, self._means)  # tr(A_l A_m)
        self._white = self._whiten(dense.values[None])

    def evaluate(self, weights: np.ndarray, rng: np.random.Generator) -> list[Solved | None]:
        count, units = len(weights), self._dense.df
        scale, steps = self._departures(weights)
        squared = np.vecdot(steps @ self._products, steps)  # tr E²
        near = np.flatnonzero(squared < 0.15 * units)  # else the solves may not converge
        found: list[Solved | None] = [None] * count
        if count := len(near):
            probes = rng.standard_normal((count, units))
            right = np.vstack([self._white / np.sqrt(scale[near]), probes])
            krylov = self._solve(np.tile(steps[near], (2, 1)), right, _TOLERANCES[0])
            deviances = self._determinant + units * np.log(scale[near, 0]) - squared[near] / 2
            deviances += krylov.forms(lambda e: 1 / (1 + e))[:count]
            deviances += krylov.forms(lambda e: np.expm1(np.log1p(e) - e + e * e / 2))[count:]
            duals = self._whiten(krylov.solutions[:count], back=True) / np.sqrt(scale[near])
            for row, deviance, dual, nodes in zip(
                near, deviances, duals, krylov.nodes, strict=False
            ):
                if nodes.min() > _LEAST and nodes.max() < _MOST:
                    found[row] = Solved(weights[row], -0.5 * deviance, dual)
        return [own or self._dense.try_solve(row) for own, row in zip(found, weights, strict=True)]

    def times_inverse(self, solved: Sequence[Solved], right: np.ndarray) -> np.ndarray:
        near, found = np.array([own.factor is None for own in solved]), np.empty(right.shape)
        if near.any():
            scale, steps = self._departures(np.array([own.weights for own in solved])[near])
            white = self._whiten(right[near]).astype(float)
            solutions = self._solve(steps, white, _TOLERANCES[1]).solutions
            found[near] = self._whiten(solutions, back=True) / scale
        if far := [own for own in solved if own.factor is not None]:
            found[~near] = self._dense.times_inverse(far, right[~near])
        return found

    def _departures(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """τ, and E as multiples of the whitened kernels less their mean eigenvalues."""
        level = weights[:, -1:] / self._centre[-1]
        changes = weights[:, :-1] - level * self._centre[:-1]
        scale = level + changes @ self._means[:, None]
        return scale, changes / scale

    def _solve(self, steps: np.ndarray, right: np.ndarray, tolerance: float) -> Krylov:
        """A last step multiplies the residual by E, so the error is well under the `tolerance`."""
        dtype, stacked = self._kernels.dtype, self._kernels.reshape(-1, self._dense.df)

        def product(live: np.ndarray, vectors: np.ndarray) -> np.ndarray:
            scaled = np.multiply(steps[live, :, None], vectors[:, None], dtype=dtype)
            return scaled.reshape(len(live), -1) @ stacked

        return conjugate_gradients(product, right, tolerance)

    def _whiten_kernel(self, kernel: np.ndarray) -> np.ndarray:
        return self._whiten(self._whiten(self._dense.packed.unpack(kernel)).T)

    def _whiten(self, right: np.ndarray, back: bool = False) -> np.ndarray:
        return triangular_times(right, self._whitener, back)


def times(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """A product in the precision of the `matrix`, given back in double."""
    return (rows.astype(matrix.dtype, copy=False) @ matrix).astype(float, copy=False)
