"""The records of several traits, and the part of their covariance that no kernel touches.

Records of one plot share the residual covariance R, and those of one cell the covariance C, so
this noise N is block diagonal, with a block for each cell. A trial may multiply each trait's part
of both. Its cells with the same traits on the same number of plots have one pattern, and so one
block to invert. Lines with the same patterns are of one kind, and have the same t × t precision
D = Z'N⁻¹Z.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayesgp.limits import require_memory
from bayesgp.linalg.matrices import indicator


@dataclass(frozen=True, eq=False)
class Stacked:
    """Every record's trait, line, cell, plot and trial, as numbers from 0, sorted by cell, plot and
    trait. Trials that are alike count as one. `sizes` is trials × traits of the multipliers of the
    cells' effects, and of the residuals.

    `data` is [X W y], where W has any effects with a normal prior. `known` is what that prior, and
    records that θ does not bear on, add to its cross-products.
    """

    trait: np.ndarray
    line: np.ndarray
    cell: np.ndarray
    plot: np.ndarray
    trial: np.ndarray
    sizes: np.ndarray
    data: sparse.csr_array
    known: np.ndarray | float


class Patterns:
    """`first`, `second` and `entry` list the pairs of records in a cell, with each pair's place in
    the patterns' inverses laid end to end. All sums over records are linear in those inverses.
    A line `mixes` records if it has two of one trait."""

    def __init__(self, records: Stacked, cell_term: bool) -> None:
        self.records, self.cell_term = records, cell_term
        self.traits, self.lines = records.trait.max() + 1, records.line.max() + 1
        cell = records.cell if cell_term else records.plot
        _, starts, sizes = np.unique(cell, return_index=True, return_counts=True)
        require_memory(
            150 * float(sizes @ sizes),
            f"pairing up to {sizes.max():,} records of one line in one environment",
            "Average the replicates first, or use pool_replicates.",
        )
        self._groups: list[tuple[np.ndarray, ...]] = []  # the patterns of each size
        pairs, pattern, entries = [], np.zeros(len(sizes), int), 0
        for size in np.unique(sizes):
            members = starts[sizes == size, None] + np.arange(size)
            plots = records.plot[members] - records.plot[members[:, :1]]
            codes = np.c_[
                plots * self.traits + records.trait[members], records.trial[members[:, 0]]
            ]
            codes, which = np.unique(codes, axis=0, return_inverse=True)
            pattern[sizes == size] = which + sum(len(group[0]) for group in self._groups)
            plots, traits = np.divmod(codes[:, :-1], self.traits)
            of_cell, of_plot = _outer(records.sizes[:, codes[:, -1:], traits])
            of_plot *= plots[:, :, None] == plots[:, None]
            self._groups.append((traits, of_cell, of_plot, np.bincount(which)))
            entry = entries + which[:, None, None] * size**2 + np.arange(size**2).reshape(size, -1)
            grid = np.broadcast_arrays(members[:, :, None], members[:, None], entry)
            pairs.append(np.reshape(grid, (3, -1)))
            entries += len(codes) * size**2
        self.first, self.second, self.entry = np.hstack(pairs)
        self._entries = entries
        counts = np.zeros((self.lines, pattern.max() + 1))
        np.add.at(counts, (records.line[starts], pattern), 1)
        self._counts, self.kind = np.unique(counts, axis=0, return_inverse=True)
        self.slot = records.line * self.traits + records.trait
        self.members = indicator(
            self.slot, np.ones(len(cell)), (self.lines * self.traits, len(cell))
        )
        self.observed = self.members.sum(axis=1).reshape(self.lines, -1) > 0
        self.examples = np.unique(self.kind, return_index=True)[1]  # a line of each kind
        self._seen = self.observed[self.examples]
        self._line_kinds = np.bincount(self.kind)
        self.mixes = np.bincount(records.line) > self.observed.sum(axis=1)
        self._maps = self._linear_maps() if self.mixes.any() else None
        if not self._maps:  # each mean is a record
            self._means = (self.members @ records.data).toarray().reshape(*self.observed.shape, -1)
        self.alike = not records.trial.any()
        if self.alike:
            self._reference(records.line[starts], sizes, starts)
        else:
            self._complete_reference()

    def _linear_maps(self) -> tuple[sparse.csc_array, sparse.csc_array]:
        """From the inverses' entries to Z'N⁻¹[X y] and to [X y]'N⁻¹[X y]."""
        data, width = self.records.data, self.records.data.shape[1]
        left, right = data[self.first].tocoo(), data[self.second]
        entry, columns = self.entry[left.row], left.col.astype(np.int64)
        totals = sparse.csc_array(
            (left.data, (self.slot[self.second[left.row]] * width + columns, entry)),
            (self.members.shape[0] * width, self._entries),
        )
        spread = sparse.csr_array(
            (left.data, (entry * width + columns, left.row)),
            (self._entries * width, len(self.entry)),
        )
        return totals, (spread @ right).reshape((self._entries, width**2)).T.tocsc()

    def _reference(self, line: np.ndarray, sizes: np.ndarray, starts: np.ndarray) -> None:
        """The commonest number r of plots in a cell, and for each line a `weight` w and a `rank`
        such that w(C + R/r)⁻¹ - D is positive semi-definite, of at most that rank."""
        plots = self.records.plot[starts + sizes - 1] - self.records.plot[starts] + 1
        self.replicates = int(np.bincount(plots).argmax())
        self.weight = np.bincount(line, np.maximum(plots / self.replicates, 1))
        short = np.where(plots == self.replicates, plots * self.traits - sizes, self.traits)
        self.rank = np.minimum(np.bincount(line, short), self.traits).astype(int)

    def _complete_reference(self) -> None:
        """The same where trials differ, with the D of a line that lacks nothing in any trial."""
        records = self.records
        plots = np.bincount(records.cell[np.unique(records.plot, return_index=True)[1]])
        most = np.zeros(records.sizes.shape[1:])
        np.maximum.at(most, (records.trial, records.trait), plots[records.cell])
        self._most = most.max(axis=1, keepdims=True) * (most > 0)  # records of that line
        self.weight = np.ones(self.lines)
        self.rank = np.minimum(self._most.sum() - np.bincount(records.line), self.traits).astype(
            int
        )

    def _typical(self, cell: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """The covariance of a mean that has the reference's precision."""
        if self.alike:
            return cell + residual / self.replicates
        of_cell, of_plot = _outer(self.records.sizes * (self._most > 0))
        of_plot /= self._most.max(axis=1)[:, None, None]
        padding = (self._most == 0)[..., None] * np.eye(self.traits)
        blocks = cell[..., None, :, :] * of_cell + residual[..., None, :, :] * of_plot + padding
        return np.linalg.inv((np.linalg.inv(blocks) - padding).sum(axis=-3))

    def solve(self, cell: np.ndarray, residual: np.ndarray) -> "Noise":
        """At the covariances C and R, or at a stack of each."""
        stack, inverses, precisions, determinant = cell.shape[:-2], [], [], np.zeros(())
        for traits, of_cell, of_plot, count in self._groups:
            places = ..., traits[:, :, None], traits[:, None]
            blocks = cell[places] * of_cell + residual[places] * of_plot
            determinant = determinant + log_determinants(blocks) @ count
            inverses.append(np.linalg.inv(blocks))
            marks = np.eye(self.traits)[traits]
            precisions.append(marks.mT @ inverses[-1] @ marks)
        entries = np.concatenate([inverse.reshape(*stack, -1) for inverse in inverses], axis=-1)
        precision = over_lines(self._counts, np.concatenate(precisions, axis=-3))
        padding = ~self._seen[:, :, None] * np.eye(self.traits)
        variance = (np.linalg.inv(precision + padding) - padding).take(self.kind, axis=-3)
        means, within = self._reduced(entries, variance)
        line_determinant = log_determinants(precision + padding) @ self._line_kinds
        typical = self._typical(cell, residual)
        return Noise(
            entries, determinant, precision, line_determinant, variance, means, within, typical
        )

    def _reduced(self, entries: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lines' means, and the cross-products within lines."""
        if not self._maps:
            return self._means, np.zeros(())
        totals, products = (np.ascontiguousarray((own @ entries.T).T) for own in self._maps)
        totals = totals.reshape(*variance.shape[:-1], -1)
        within = inner(totals, means := by_line(variance, totals))
        return means, products.reshape(within.shape) - within

    def by_kind(self, matrices: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Each line's row of ... × lines × traits, times the symmetric matrix of its kind."""
        if len(self._line_kinds) == 1:
            return rows @ matrices[..., 0, :, :]
        return np.einsum("...ij,...j->...i", matrices.take(self.kind, axis=-3), rows)


@dataclass(frozen=True, eq=False)
class Noise:
    """The noise at one θ. Vectors over lines are arrays of lines × traits × columns, with zeros
    where a line has no record of a trait. A stack of θ adds a first axis to all that it changes."""

    entries: np.ndarray  # of the patterns' inverses
    determinant: np.ndarray  # log|N|
    precision: np.ndarray  # D, for each kind of line
    line_determinant: np.ndarray  # Σ log|D|
    variance: np.ndarray  # D⁻¹, for each line
    means: np.ndarray  # D⁻¹Z'N⁻¹[X y]
    within: np.ndarray  # the cross-products of [X y] within lines
    typical: np.ndarray  # C + R/r, where trials are alike


def _outer(rows: np.ndarray) -> np.ndarray:
    return rows[..., None] * rows[..., None, :]


def over_lines(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """A matrix times the axis of lines, in one product however many θ are stacked."""
    return np.moveaxis(np.tensordot(matrix, right, (1, -3)), 0, -3)


def over_traits(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """A matrix times the axis of traits, in one product for each θ."""
    lines, traits, columns = right.shape[-3:]
    product = right.mT.reshape(*right.shape[:-3], -1, traits) @ matrix.mT
    return product.reshape(*product.shape[:-2], lines, columns, traits).mT


def by_line(matrices: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Each line's matrix times its columns. BLAS takes a lock for each product, so with few
    columns its calls would keep threads waiting on each other."""
    if right.shape[-1] > 8:
        return matrices @ right
    return np.einsum("...ij,...kj->...ik", matrices, np.ascontiguousarray(right.mT))


def inner(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The columns' inner products, over lines and traits."""
    shape = *left.shape[:-3], -1, left.shape[-1]
    return left.reshape(shape).mT @ right.reshape(shape)


def log_determinants(matrices: np.ndarray) -> np.ndarray:
    """Raises `LinAlgError` unless all are positive definite."""
    return 2 * np.log(np.diagonal(np.linalg.cholesky(matrices), axis1=-2, axis2=-1)).sum(axis=-1)
