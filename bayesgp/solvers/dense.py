"""The likelihood of any sum of kernels, at one Cholesky factorisation of lines × lines.

Let R be the diagonal covariance of the rows' noise, Z map rows to units (lines, as a rule),
D = Z'R⁻¹Z, and B = D⁻¹Z'R⁻¹[X y] hold the units' means. With V = Σ θ_l K_l + D⁻¹,

    log|Σ| = log|R| + log|D| + log|V|
    [X y]'Σ⁻¹[X y] = (cross-products within units) + B'V⁻¹B.

θ lists the kernels' variances, then the noise parameters.
"""

from contextlib import suppress
from functools import cached_property
from typing import cast

import numpy as np

from bayesgp.linalg.packed import Packed
from bayesgp.solvers.bordered import Bordered
from bayesgp.solvers.likelihood import BySolution, Derivatives, SolvedMeans
from bayesgp.solvers.reduced import ReducedRecords
from bayesgp.solvers.units import Factor, PackedFactor, ThinFactor, ThinKernel

_LOG_2PI = np.log(2 * np.pi)
_ALONE_FROM = 2500  # units


class ThinLikelihood(BySolution):
    """The same for one thin `kernel`, with a factor of markers × markers in single precision."""

    fixed_units, kernels = False, 1

    def __init__(self, rows: ReducedRecords, kernel: ThinKernel) -> None:
        self.rows, self.kernel = rows, kernel
        self.df = round(rows.count.sum()) - (rows.data.shape[1] - 1)

    def solve(self, theta: np.ndarray) -> "Solution":
        return Solution(self, np.asarray(theta, dtype=float))

    def factorise(self, theta: np.ndarray, errors: np.ndarray) -> ThinFactor:
        """V, at the kernel's variance and D⁻¹."""
        return ThinFactor(self.kernel, theta, errors)


class DenseLikelihood(BySolution):
    """`stack` holds the packed kernels, and its precision is that of the factorisations.

    With `fixed_units`, V is infinite: what is left is the likelihood of the contrasts within units.
    """

    def __init__(self, rows: ReducedRecords, stack: np.ndarray, fixed_units: bool = False) -> None:
        self.rows, self.stack, self.fixed_units = rows, stack, fixed_units
        self.packed, self.kernels = Packed(rows.units), len(stack)
        self.df = round(rows.count.sum()) - (rows.data.shape[1] - 1) - fixed_units * rows.units

    @cached_property
    def single(self) -> "DenseLikelihood":
        """The same likelihood with its factorisations in single precision."""
        return DenseLikelihood(self.rows, self.stack.astype(np.float32))

    def solve(self, theta: np.ndarray) -> "Solution":
        return Solution(self, np.asarray(theta, dtype=float))

    def factorise(self, theta: np.ndarray, errors: np.ndarray) -> PackedFactor:
        """V, at the kernels' variances and D⁻¹."""
        return PackedFactor(self.stack, self.packed, theta, errors)

    def prepare(self, rows: np.ndarray) -> np.ndarray:
        """Vectors over units in the form that every `Solution.whiten` takes quickest."""
        return rows.astype(self.stack.dtype)

    def log_likelihoods(self, thetas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The `value` of each row of θ."""
        return self.condition(thetas, None, rng)[0]

    def condition(
        self, thetas: np.ndarray, simulated: np.ndarray | None, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each θ: the log-likelihood, a draw of β, and V⁻¹(data - simulated data).

        `simulated` holds a prior draw of the sum of the kernel terms for each θ. Without it the
        last result is of no use.
        """
        if simulated is None:
            simulated = np.zeros((len(thetas), self.rows.units))
        if len(thetas) == 1 or self.rows.units >= _ALONE_FROM:
            with suppress(np.linalg.LinAlgError):  # not worth setting up a batch for
                rows = zip(thetas, simulated, strict=True)
                each = [self.solve(theta).condition(own[None], rng) for theta, own in rows]
                loglik, betas, duals = map(np.concatenate, zip(*each, strict=True))
                return loglik, betas, duals
        deviances, betas, duals = self.bordered.condition(thetas, simulated, rng)
        return -0.5 * (deviances + self.df * _LOG_2PI), betas, duals

    @cached_property
    def bordered(self) -> Bordered:
        """The form that solves a batch of θ."""
        return Bordered(self.rows, self.stack)


def within_units(rows: ReducedRecords, kernels: int) -> DenseLikelihood | None:
    """The part of the likelihood that no kernel touches, if there is one."""
    if rows.data.shape[0] == rows.units:
        return None
    within = DenseLikelihood(rows.within_units(), np.empty((kernels, 0)), fixed_units=True)
    return within if within.df > 0 else None


class Solution(SolvedMeans):
    """The mixed model solved at one θ. Vectors over units are the rows of arrays."""

    factor: Factor

    def __init__(self, likelihood: DenseLikelihood | ThinLikelihood, theta: np.ndarray) -> None:
        self._likelihood, rows, kernels = likelihood, likelihood.rows, likelihood.kernels
        variance = rows.loadings @ theta[kernels:]
        if not (np.isfinite(theta).all() and variance.min() > 0):
            raise np.linalg.LinAlgError("a noise variance is not positive")
        self.precision = 1 / variance  # of each kind of row
        self.unit_precision, self.means, products = rows.collapse(self.precision)
        determinant = rows.log_determinant(self.precision) + np.log(self.unit_precision).sum()
        if not likelihood.fixed_units:
            self.factor = likelihood.factorise(theta[:kernels], 1 / self.unit_precision)
            determinant += self.factor.determinant
            self.white_means = self.whiten(self.means)
            products += self.white_means @ self.white_means.T
        root = np.linalg.cholesky(products)
        self.beta_root = np.linalg.inv(root[:-1, :-1])
        self.beta = root[-1, :-1] @ self.beta_root
        self.quadratic = float(root[-1, -1] ** 2)
        self._determinant = float(
            determinant + 2 * np.log(np.diag(root)[:-1]).sum() + likelihood.df * _LOG_2PI
        )
        self.value = -0.5 * (self._determinant + self.quadratic)
        if not np.isfinite(self.value):
            raise np.linalg.LinAlgError("the covariance overflows")

    def whiten(self, right: np.ndarray, back: bool = False) -> np.ndarray:
        """Rows whose inner products are a'V⁻¹b; going `back`, V⁻¹b from those."""
        return self.factor.finish(right) if back else self.factor.whiten(right)

    def solve(self, right: np.ndarray) -> np.ndarray:
        """V⁻¹b for each row b."""
        if self._likelihood.fixed_units:
            return np.zeros_like(right)
        return self.factor.finish(self.whiten(right))

    def condition(
        self, simulated: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`DenseLikelihood.condition` for this θ alone."""
        beta = self.beta + rng.standard_normal(len(self.beta)) @ self.beta_root
        noise = rng.standard_normal(simulated.shape) / np.sqrt(self.unit_precision)
        gap = np.append(-beta, 1) @ self.means - simulated - noise
        return np.array([self.value]), beta[None], self.solve(gap)

    @cached_property
    def solved_means(self) -> np.ndarray:
        if self._likelihood.fixed_units:
            return np.zeros_like(self.means)
        return self.factor.finish(self.white_means)

    def whitener(self) -> np.ndarray:
        """L⁻ᵀ, as a full matrix."""
        factor = cast(PackedFactor, self.factor)
        return factor.packed.inverse_root(factor.root)

    def inverse(self) -> np.ndarray:
        """V⁻¹, packed."""
        return cast(PackedFactor, self.factor).inverse()

    def inverse_at(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Entries of V⁻¹, with no more of it than they need."""
        wanted, place = np.unique(first, return_inverse=True)
        packed = cast(PackedFactor, self.factor).packed
        if 8 * len(wanted) < packed.n:
            return self.solve(wanted[:, None] == np.arange(packed.n))[place, second]
        if np.array_equal(first, second):
            root = self.whitener()
            return np.vecdot(root, root)[first]
        lower = np.maximum(first, second), np.minimum(first, second)
        return self.inverse()[packed.place(*lower)]

    def _leverages(self) -> np.ndarray:
        """The diagonal of RΣ⁻¹X Cov(β) X'Σ⁻¹R, in slabs, so that no array is rows × effects."""
        rows = self._likelihood.rows
        of_unit = (self.gain / self.unit_precision - self.beta_root @ self.means[:-1]).T
        found, slab = np.empty(len(rows.kind)), 2**22 // max(len(self.beta), 1)
        for start in range(0, len(found), slab):
            some = slice(start, start + slab)
            whitened = rows.design[some] @ self.beta_root.T + rows.spread[some] @ of_unit
            found[some] = np.vecdot(whitened, whitened)
        return found

    def derivatives(self) -> Derivatives:
        """Everything follows from Σ⁻¹f = R⁻¹(f - Z f̄) + R⁻¹Z D⁻¹V⁻¹f̄, with f̄ the unit means."""
        rows, kernels = self._likelihood.rows, self._likelihood.kernels
        spread, design = rows.spread, rows.design
        precision, loadings = self.precision[rows.kind], rows.loadings[rows.kind]

        def apply_inverse(columns: np.ndarray, solved: np.ndarray | None = None) -> np.ndarray:
            means = (rows.members @ (precision[:, None] * columns)).T / self.unit_precision
            solved = self.solve(means) if solved is None else solved
            between = spread @ (solved / self.unit_precision).T
            return precision[:, None] * (columns - spread @ means.T + between)

        projected = apply_inverse((rows.response - design @ self.beta)[:, None], self.dual[None])
        kernel_traces, inverse_diagonal = np.zeros(kernels), np.zeros(rows.units)
        kernel_moves = np.zeros((kernels, rows.units))
        if not self._likelihood.fixed_units:
            inverse_diagonal, kernel_traces, kernel_moves = self.factor.slopes(self.dual, self.gain)
        moves = np.hstack([spread @ kernel_moves.T, loadings * projected])  # Σ_l P y
        solved = apply_inverse(moves)
        explained = self.beta_root @ (design.T @ solved)
        average = moves.T @ solved - explained.T @ explained
        share = np.zeros_like(precision)  # of its unit's precision
        share[: len(rows.unit)] = precision[: len(rows.unit)] / self.unit_precision[rows.unit]
        diagonal = precision * (rows.count - share) + share**2 * (spread @ inverse_diagonal)
        diagonal -= precision**2 * self._leverages()  # now that of P
        return Derivatives(
            self._determinant,
            self.quadratic,
            np.concatenate([kernel_traces, diagonal @ loadings]),
            projected[:, 0] @ moves,
            (average + average.T) / 2,
        )
