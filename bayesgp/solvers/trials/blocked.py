"""Trials without a trend in two directions, solved for many chains at once at a cost that is linear
in the plots.

All is relative to a trial's residual variance. R₀ holds the residual and the cells, and is inverted
as in `noise`. B has a column for the trial's mean and for each block, whose precision is Λ. Then

    P = R₀⁻¹ - R₀⁻¹B S⁻¹ B'R₀⁻¹,      S = B'R₀⁻¹B + Λ.

A trend along one direction has a column for each lane, and makes Λ tridiagonal there.
Arrays over plots have a column for each chain.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from bayesgp.linalg.matrices import indicator, members_of
from bayesgp.model.trials import Trials


class BlockedTrials:
    """The trials with these `numbers`, whose B are padded to one `width`. `rows` are their
    plots."""

    def __init__(self, trials: Trials, numbers: np.ndarray) -> None:
        self.numbers, self.rows = numbers, np.concatenate([trials.rows[t] for t in numbers])
        self.trial = np.searchsorted(numbers, trials.trial[self.rows])
        self.weight, self.cell_term = trials.weight[self.rows, None], trials.cell_term
        blocks, (owner, term) = trials.independent(
            np.isin(np.arange(len(trials.rows)), numbers), True
        )
        blocks, owner = blocks[self.rows].tocoo(), np.asarray(np.searchsorted(numbers, owner))
        turn = 1 + np.arange(len(owner)) - np.searchsorted(owner, owner)
        self.width, count = 1 + turn.max(initial=0), len(numbers)
        self.terms = np.zeros((count, self.width), int)  # of B's columns; padding has variance 1
        self.terms[owner, turn] = term
        self.trends = [  # the trial, its range among the terms, its lanes but the last, their gaps
            (place, trials.columns[t][-1], turn[owner == place][-1 - len(lanes[1]) : -1], lanes[1])
            for place, t in enumerate(numbers)
            if (lanes := trials.covariances[t].lanes)
        ]
        plots = np.append(np.arange(len(self.rows)), blocks.coords[0])
        turns = np.append(0 * self.trial, turn[blocks.coords[1]])
        entries = np.ones(len(plots)), (plots, self.trial[plots] * self.width + turns)
        self.design = sparse.csr_array(entries, (len(self.rows), count * self.width))
        self.sums = (self.design * self.weight).T.tocsr()
        local = sparse.csr_array((entries[0], (plots, turns)), (len(self.rows), self.width))
        self.whole = _outer_sums(local, self.trial) @ self.weight
        _, first, self.cell = np.unique(trials.cell[self.rows], True, True)
        self.cells = indicator(self.cell, self.weight[:, 0], (len(first), len(self.rows)))
        self.by_trial = indicator(self.trial, self.weight[:, 0], (count, len(self.rows)))
        # Cells of one trial and one weight are of a kind, and share their Γ.
        pairs = np.c_[self.trial[first], self.cells.sum(axis=1)]
        kinds, self.kind, self.counts = np.unique(pairs, False, True, True, axis=0)
        self.kind_trial, self.kind_weight = kinds[:, 0].astype(int), kinds[:, 1:]
        if self.cell_term:
            by_cell = _outer_sums(self.cells @ local, self.trial[first])
            self.by_kind = by_cell @ members_of(self.kind).T
            self.of_cells, self.cell_trials = (
                self.cells @ self.design,
                members_of(self.trial[first]),
            )
            self.design = sparse.hstack([self.design, members_of(self.cell).T], "csr")

    def factorise(self, ratios: np.ndarray, earlier: Sequence["BlockedFactor"]) -> "BlockedFactor":
        """At `ratios` to the residual: chains × these trials × terms. An `earlier` one may
        serve."""
        for known in earlier:
            if np.allclose(known.ratios, ratios, rtol=1e-12, atol=0):
                return known
        return BlockedFactor(self, ratios)


class BlockedFactor:
    """`determinant` is log|R₀| + log|S| - log|Λ|, less a constant, as trials × chains."""

    def __init__(self, group: BlockedTrials, ratios: np.ndarray) -> None:
        self._group, self.ratios, (chains, count, _) = group, ratios, ratios.shape
        variances = ratios[:, np.arange(count)[:, None], group.terms].swapaxes(0, 1)
        products, self.determinant = group.whole, np.log(variances).sum(axis=2)
        if group.cell_term:
            cell = ratios[:, group.kind_trial, 1].T
            inflation = 1 + cell * group.kind_weight
            self._damping = (cell / inflation)[group.kind]
            products = products - group.by_kind @ (cell / inflation)
            np.add.at(self.determinant, group.kind_trial, group.counts[:, None] * np.log(inflation))
        precision = np.empty((count, chains, group.width, group.width))
        precision[:] = np.moveaxis(products.reshape(count, group.width, group.width, -1), -1, 1)
        np.einsum("tcii->tci", precision)[..., 1:] += 1 / variances[..., 1:]
        for trial, range_place, lanes, gaps in group.trends:
            decay = gaps / ratios[:, trial, [range_place]]
            renewed, kept, own = -np.expm1(-2 * decay), np.exp(-decay), precision[trial]
            link = kept / renewed / variances[trial][:, lanes]
            for first, second in ((lanes, lanes + 1), (lanes + 1, lanes)):
                own[:, first, first] += kept * link
                own[:, first, second] -= link
            self.determinant[trial] += np.log(renewed).sum(axis=1)
        self.determinant += np.linalg.slogdet(precision)[1]
        self._inverse = np.linalg.inv(precision)

    def solve(self, right: np.ndarray) -> np.ndarray:
        """P times each chain's column."""
        group, (sums, cells) = self._group, self._sums(right)
        effects = np.matvec(self._inverse, sums).mT.reshape(-1, right.shape[1])
        if group.cell_term:
            effects = np.vstack([effects, self._damping * (cells - group.of_cells @ effects)])
        left = group.design @ effects
        return np.multiply(np.subtract(right, left, out=left), group.weight, out=left)

    def squares(self, right: np.ndarray) -> np.ndarray:
        """Trials × chains of r'Pr, at half the cost of a solve."""
        group, (sums, cells) = self._group, self._sums(right)
        total = group.by_trial @ right**2 - np.vecdot(sums, np.matvec(self._inverse, sums))
        return total - group.cell_trials @ (self._damping * cells**2) if group.cell_term else total

    def means(self, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The estimates of the trials' means, and their error variances."""
        return np.vecdot(self._inverse[..., 0, :], self._sums(right)[0]), self._inverse[..., 0, 0]

    def _sums(self, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """B'R₀⁻¹r, as trials × chains × columns; and the cells' weighted sums."""
        group, cells = self._group, right[:0]
        sums = group.sums @ right
        if group.cell_term:
            cells = group.cells @ right
            sums -= group.of_cells.T @ (self._damping * cells)
        return sums.reshape(len(self._inverse), -1, right.shape[1]).mT, cells


def _outer_sums(rows: sparse.csr_array, trial: np.ndarray) -> sparse.csr_array:
    """The matrix that sums the weighted outer products of some `rows`, for each one's `trial`."""
    (count, width), entry = rows.shape, rows.tocoo()
    row, column = entry.coords
    pairs = (members_of(row).T @ members_of(row)).tocoo().coords  # of entries in one row
    place = (trial[row[pairs[0]]] * width + column[pairs[0]]) * width + column[pairs[1]]
    products = entry.data[pairs[0]] * entry.data[pairs[1]]
    return sparse.csr_array(
        (products, (place, row[pairs[0]])), ((trial.max() + 1) * width**2, count)
    )
