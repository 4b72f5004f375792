"""A trial with a trend, solved for many chains at one Cholesky factorisation each.

All is relative to the trial's residual variance. With r = R⁻¹1, P = R⁻¹ - rr' / 1'r. An entry of R
depends only on how its two plots lie to each other, so it is looked up in a short table.

Arrays over plots have a column for each chain.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesgp.linalg.lapack import call
from bayesgp.linalg.packed import Packed
from bayesgp.model.trial_prior import RESIDUAL
from bayesgp.model.trials import Trials
from bayesgp.solvers.trials.reuse import reusing

_SMALL = 70  # plots; with fewer, inverses for all chains at once are quicker than their factors
_SINGLE_FROM, SINGLE_UNDER = 150, 100  # plots; and the other variances over the residual


@dataclass(frozen=True, eq=False)
class _Root:
    """One chain's Cholesky factor, column by column, with r and log|R| + log 1'r."""

    lower: np.ndarray
    ones: np.ndarray
    determinant: float


class TrendedTrial:
    """The trial with this `number`, whose plots are `rows`. Near its `usual` ratios to the
    residual, single precision serves where R is well conditioned."""

    def __init__(self, trials: Trials, number: int, usual: np.ndarray) -> None:
        self.numbers, self.rows = np.array([number]), trials.rows[number]
        covariance, self._columns = trials.covariances[number], trials.columns[number]
        self._packed = packed = Packed(len(self.rows))
        self._residual = 1 / trials.weight[self.rows]
        others = usual[self._columns[: len(covariance.variances)]].sum() / self._residual.min()
        self.dtype = np.float32 if packed.n >= _SINGLE_FROM and others < SINGLE_UNDER else float
        first, second = np.empty((2, packed.size), int)
        row, column = np.tril_indices(packed.n)
        first[places := packed.place(row, column)], second[places] = row, column
        shared = [*covariance.factors.values(), covariance.fields]
        traits = [levels[first] == levels[second] for levels in shared]
        traits += [abs(place[first] - place[second]) for place in covariance.axes.values()]
        code = np.zeros(packed.size, int)
        for trait in traits:
            code = code * (trait.max() + 1) + trait
        _, example, self._pattern = np.unique(code, return_index=True, return_inverse=True)
        table = np.array([trait[example] for trait in traits], float)
        table[list(covariance.factors).index(RESIDUAL)] = 0
        self._same, self._distances = table[: len(shared)], table[len(shared) :]

    def factorise(self, ratios: np.ndarray, earlier: Sequence[Any]) -> "TrendedFactor":
        """At `ratios` to the residual: chains × 1 × terms. A chain's `earlier` root may serve."""
        own, roots = ratios[:, 0, self._columns], {}
        if self._packed.n < _SMALL:
            known = [(factor.ratios, factor.parts) for factor in earlier]
            return SmallFactor(own, reusing(own, known, lambda new: self._inverses(own[new])))
        for factor in earlier:
            for chain in np.flatnonzero(
                (abs(factor.ratios - own) <= 1e-12 * own).all(axis=1)
            ).tolist():
                roots[chain] = factor.roots[chain]
        if new := [chain for chain in range(len(own)) if chain not in roots]:
            roots |= zip(new, map(self._root, self._tables(own[new])), strict=True)
        return TrendedFactor(own, [roots[chain] for chain in range(len(own))])

    def _tables(self, ratios: np.ndarray) -> np.ndarray:
        variances, ranges = np.hsplit(ratios, [len(self._same)])
        # The cap keeps far plots from giving subnormal numbers, which are slow.
        decay = np.minimum(1 / ranges @ self._distances, -np.log(np.finfo(self.dtype).eps))
        tables = variances[:, :-1] @ self._same[:-1]
        return (tables + variances[:, -1:] * self._same[-1] * np.exp(-decay)).astype(self.dtype)

    @cached_property
    def _square(self) -> np.ndarray:
        return self._packed.unpack(self._pattern.astype(float)).astype(int)

    def _inverses(self, ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        matrices = self._tables(ratios).take(self._square, axis=1) + np.diag(self._residual)
        signs, determinants = np.linalg.slogdet(matrices)
        matrices[signs <= 0] = np.eye(len(self.rows))
        return np.linalg.inv(matrices), np.where(signs > 0, determinants, np.inf)

    def _root(self, table: np.ndarray) -> _Root:
        packed, matrix = self._packed, table.take(self._pattern, mode="wrap")
        matrix[packed.diagonal] += self._residual
        ones, lower, status = (
            np.ones(packed.n, self.dtype),
            np.empty_like(matrix),
            np.zeros(1, np.intc),
        )
        if not packed.try_factorise(matrix):
            return _Root(np.ones_like(lower), ones, np.inf)
        call("tfttp", matrix, b"N", b"L", packed.n, matrix, lower, status)
        call("pptrs", matrix, b"L", packed.n, 1, lower, ones, packed.n, status)
        pivots = np.log(matrix[packed.diagonal], dtype=float).sum()
        return _Root(lower, ones, 2 * pivots + np.log(ones.sum(dtype=float)))


class TrendedFactor:
    """`determinant` is log|R| + log 1'r, as 1 × chains."""

    def __init__(self, ratios: np.ndarray, roots: list[_Root]) -> None:
        self.ratios, self.roots = ratios, roots
        self.determinant = np.array([[root.determinant for root in roots]])
        self._ones = np.array([root.ones for root in roots], float).T
        self._total = self._ones.sum(axis=0, keepdims=True)

    def solve(self, right: np.ndarray) -> np.ndarray:
        """P times each chain's column."""
        rows = np.array((right - self.means(right)[0]).T, self.roots[0].lower.dtype, order="C")
        plots, status = len(right), np.zeros(1, np.intc)
        for root, row in zip(self.roots, rows, strict=True):
            call("pptrs", row, b"L", plots, 1, root.lower, row, plots, status)
        return rows.T

    def means(self, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The estimate of the trial's mean, and its error variance."""
        return np.einsum("ic,ic->c", self._ones, right) / self._total, 1 / self._total


class SmallFactor(TrendedFactor):
    """As `TrendedFactor`, from `parts`: each chain's R⁻¹ and log|R|."""

    def __init__(self, ratios: np.ndarray, parts: Sequence[np.ndarray]) -> None:
        self.ratios, self.parts, self._ones = ratios, parts, parts[0].sum(axis=1).T
        self._total = self._ones.sum(axis=0, keepdims=True)
        self.determinant = parts[1] + np.log(self._total)

    def solve(self, right: np.ndarray) -> np.ndarray:
        """P times each chain's column."""
        return np.matvec(self.parts[0], (right - self.means(right)[0]).T).T
