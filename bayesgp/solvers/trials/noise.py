"""R, the covariance of the plots given the effects, with the derivatives that REML needs.

A trial with a trend has a dense block. In the others, replicates and blocks count among the
effects, which leaves the residual and the cells. With D = weight / σ²_e, their inverse is

    R⁻¹ = D - D Z Γ Z'D,      Γ = σ²_cell / (1 + σ²_cell Z'DZ),

where Z has a column for each cell. So their cost is linear in the plots.
"""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np
from scipy import sparse

from bayesgp import cores
from bayesgp.linalg.frontal import invert
from bayesgp.model.trials import Trials

_FEW_ENTRIES, _ENTRIES_AT_ONCE = 2**17, 2**22
_SHARED_FROM = 800  # plots


class TrialNoise:
    """R at the `logs` of the parameters: trials × `Trials.terms`. `determinant` is log|R|."""

    def __init__(self, trials: Trials, logs: np.ndarray) -> None:
        self._trials, self._logs, trial = trials, logs, trials.trial
        plain = ~trials.with_trend[trial]
        self._residual = np.exp(logs[trial, 0]) / trials.weight
        self._precision, self._cells = plain / self._residual, trials.cell_sums
        self._cell_variance = np.zeros(self._cells.shape[0])
        if trials.cell_term:
            self._cell_variance[trials.cell] = np.exp(logs[trial, 1])
        self._cell_precision = self._cells @ self._precision
        inflation = 1 + self._cell_variance * self._cell_precision
        self._damping = self._cell_variance / inflation  # Γ
        self.determinant = np.log(self._residual) @ plain + np.log(inflation).sum()
        self._fields = np.flatnonzero(trials.with_trend).tolist()
        inverted = self._each_field(
            lambda t: invert(trials.covariances[t].matrix(logs[t, trials.columns[t]]))
        )
        self._inverses = {t: own for t, (own, _) in zip(self._fields, inverted, strict=True)}
        self.determinant += sum(determinant for _, determinant in inverted)

    def solve(self, right: np.ndarray) -> np.ndarray:
        """R⁻¹ times a matrix."""
        precision = self._precision[:, None]
        solved = precision * right
        if self._trials.cell_term:
            solved -= (
                precision * (self._damping[:, None] * (self._cells @ solved))[self._trials.cell]
            )
        for number, inverse in self._inverses.items():
            rows = self._trials.rows[number]
            solved[rows] = inverse @ right[rows]
        return solved

    def inverse(self) -> sparse.csr_array:
        """R⁻¹."""
        weighted = self._cells * self._precision
        total = sparse.diags_array(self._precision) - weighted.T @ (
            weighted * self._damping[:, None]
        )
        if self._inverses:
            rows = np.concatenate([self._trials.rows[number] for number in self._inverses])
            spread = sparse.eye_array(len(self._precision), format="csr")[rows]
            total = (
                total
                + spread.T
                @ sparse.block_diag([*map(sparse.coo_array, self._inverses.values())], "csr")
                @ spread
            )
        return total.tocsr()

    def products(self, left: sparse.csr_array, right: sparse.csr_array) -> np.ndarray:
        """A'R⁻¹B, for matrices of which each trial uses few columns."""
        if right.shape[0] * right.shape[1] < _FEW_ENTRIES:  # sparse products are then all overhead
            return left.T @ self.solve(right.toarray())
        precision = sparse.diags_array(self._precision)
        plain = left.T @ (weighted := precision @ right)
        if self._trials.cell_term:
            damped = sparse.diags_array(self._damping) @ (self._cells @ weighted)
            plain -= (self._cells @ (precision @ left)).T @ damped
        total = plain.toarray(order="C")

        def of_field(number: int) -> tuple[np.ndarray, np.ndarray]:
            (first, a), (second, b) = (self._used(each, number) for each in (left, right))
            return first[:, None] * total.shape[1] + second, a.T @ (b.T @ self._inverses[number]).T

        for places, part in self._each_field(of_field):
            np.add.at(total.ravel(), places.ravel(), part.ravel())
        return total

    def in_blocks(
        self, data: sparse.csr_array, units: int
    ) -> tuple[np.ndarray | sparse.dia_array, np.ndarray, np.ndarray]:
        """A'R⁻¹A among the first columns, which are the `units`; between those and the rest; and
        among the rest. With no trend the first is diagonal, since a cell lies in one unit."""
        if self._fields:
            gram = self.products(data, data)
            return gram[:units, :units], gram[:units, units:], gram[units:, units:]
        members = data[:, :units]
        precision = members.T @ self.solve(members.sum(axis=1)[:, None])[:, 0]
        across, rest = np.vsplit(self.products(data, data[:, units:]), [units])
        return sparse.diags_array(precision), across, rest

    def scores(
        self, projected: np.ndarray, design: sparse.csr_array, shared: np.ndarray, own: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each parameter l: tr(P R_l), as trials × terms; and R_l P y, as plots × terms.

        Py is `projected`, and P = R⁻¹ - R⁻¹M C M'R⁻¹, where M is the `design`. C is HH' with H
        `shared`, plus `own` among the units. Without any trend, its diagonal will do.
        """
        trials, units = self._trials, len(own)
        traces, moves = np.zeros(trials.has.shape), np.zeros((len(projected), len(trials.terms)))
        errors = np.sqrt(np.maximum(own if own.ndim == 1 else own.diagonal(), 0))
        precision, damping = self._precision, self._damping
        of_plots = precision - precision**2 * damping[trials.cell]  # the diagonal of P
        of_cells = self._cell_precision - self._cell_precision**2 * damping  # that of Z'PZ
        for columns in chain([design[:, :units] @ errors[:, None]], self._slabs(design, shared)):
            solved = self.solve(columns)
            sums = self._cells @ solved
            of_plots -= np.vecdot(solved, solved)
            of_cells -= np.vecdot(sums, sums)
        traces[:, 0] = np.bincount(trials.trial, of_plots * self._residual)
        moves[:, 0] = self._residual * projected
        if trials.cell_term:
            per_plot = self._cell_variance * of_cells / np.bincount(trials.cell)
            traces[:, 1] = np.bincount(trials.trial, per_plot[trials.cell])
            moves[:, 1] = (self._cell_variance * (self._cells @ projected))[trials.cell]

        def of_field(number: int) -> None:
            rows, columns, inverse = (
                trials.rows[number],
                trials.columns[number],
                self._inverses[number],
            )
            used, part = self._used(design, number)
            among, count = shared[used] @ shared[used].T, np.searchsorted(used, units)
            among[:count, :count] += own[used[:count]].take(used[:count], axis=1)
            weights = part.T @ inverse
            projection = inverse - weights.T @ (among @ weights)
            derivatives = trials.covariances[number].derivatives(self._logs[number, columns])
            for column, derivative in zip(columns, derivatives, strict=True):
                traces[number, column] = np.vdot(projection, derivative)
                moves[rows, column] = derivative @ projected[rows]

        self._each_field(of_field)
        return traces, moves

    def _each_field[R](self, work: Callable[[int], R]) -> list[R]:
        """For each trial with a trend; on all cores, if they are large enough to repay that."""
        large = self._trials.with_trend[self._trials.trial].sum() >= _SHARED_FROM
        return cores.spread(work, self._fields) if large else [*map(work, self._fields)]

    def _slabs(self, design: sparse.csr_array, columns: np.ndarray) -> Iterator[np.ndarray]:
        step = max(1, _ENTRIES_AT_ONCE // design.shape[0])
        for start in range(0, columns.shape[1] * (not self._trials.with_trend.all()), step):
            yield design @ columns[:, start : start + step]

    def _used(self, matrix: sparse.csr_array, number: int) -> tuple[np.ndarray, sparse.csr_array]:
        """The columns that a trial uses, and its rows of them."""
        part = matrix[self._trials.rows[number]]
        used, local = np.unique(part.indices, return_inverse=True)
        return used, sparse.csr_array((part.data, local, part.indptr), (part.shape[0], len(used)))
