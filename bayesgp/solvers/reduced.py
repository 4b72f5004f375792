"""Records reduced to a few independent rows, so that no matrix is ever records × records.

A cell is one line in one environment. Its plots enter through their weighted mean, with variance
σ²_cell + σ²_e / (sum of weights), and through the cross-products of their deviations from that
mean, with variance σ²_e. Those cross-products are replaced by the few rows of their square root,
which together count for all the degrees of freedom within cells.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from bayesgp.linalg.matrices import independent_columns, indicator, root_rows

type Matrix = np.ndarray | sparse.csr_array


@dataclass(frozen=True, eq=False)
class ReducedRecords:
    """Rows that are independent given the kernel terms. The first `len(unit)` are cells."""

    data: sparse.csr_array  # [X y]
    unit: np.ndarray  # each cell's place in the kernels
    kind: np.ndarray  # each row's variance is loadings[kind] @ (noise parameters)
    loadings: np.ndarray
    count: np.ndarray  # the degrees of freedom that each row stands for
    constant: float  # what the reduction leaves out of log|Σ|, less log|X'X|

    @cached_property
    def units(self) -> int:
        """The number of units."""
        return int(self.unit.max()) + 1

    @cached_property
    def design(self) -> Matrix:
        """The rows of X."""
        return _quickest(self.data[:, :-1])

    @cached_property
    def response(self) -> np.ndarray:
        """The rows of y."""
        return self.data[:, -1].toarray()

    @cached_property
    def spread(self) -> sparse.csr_array:
        """Rows × units: each row's unit, if it has one."""
        return self.members.T.tocsr()

    @cached_property
    def members(self) -> sparse.csr_array:
        """Units × rows: which rows belong to each unit."""
        return indicator(self.unit, np.ones(len(self.unit)), (self.units, len(self.kind)))

    def collapse(self, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Given each kind's precision: each unit's precision, its weighted mean of [X y] (a row
        for each column), and the weighted cross-products of what lies within units. Rows of
        precisions give a stack of each."""
        _, sums, products = self._maps
        batch, width = precision.shape[:-1], self.data.shape[1]
        unit_precision = self.unit_precision(precision)
        totals = (sums @ precision.T).T.reshape(*batch, width, self.units)
        means = totals / unit_precision[..., None, :]
        if products is None:
            return unit_precision, means, np.zeros((*batch, width, width))
        whole = (products @ precision.T).T.reshape(*batch, width, width)
        return unit_precision, means, whole - totals @ means.mT

    def unit_precision(self, precision: np.ndarray) -> np.ndarray:
        """Each unit's precision, given each kind of row's `precision`."""
        return (self._maps[0] @ precision.T).T

    def log_determinant(self, precision: np.ndarray) -> np.ndarray:
        """log|R| and the constant, given each kind of row's `precision`."""
        return self.constant - np.log(precision) @ self._kind_count

    def within_units(self) -> "ReducedRecords":
        """The rows with only those fixed effects that can be estimated within units."""
        raw = np.asarray(self.data.power(2).sum(axis=0))
        products = self.collapse(np.ones(len(self.loadings)))[2]
        keep = [*independent_columns(products[:-1, :-1], raw[:-1]), len(raw) - 1]
        return replace(self, data=self.data[:, keep])

    @cached_property
    def _kind_count(self) -> np.ndarray:
        return np.bincount(self.kind, self.count, len(self.loadings))

    @cached_property
    def _maps(self) -> tuple[Matrix, Matrix, Matrix | None]:
        """Linear maps from the kinds' precisions, which make `collapse` independent of the
        number of records."""
        (rows, width), kinds, cells = self.data.shape, len(self.loadings), len(self.unit)
        entry = self.data.tocoo()
        row, column = (index.astype(np.int64) for index in entry.coords)
        counts = sparse.csr_array(
            (np.ones(cells), (self.unit, self.kind[:cells])), shape=(self.units, kinds)
        )
        cell = row < cells
        place = column[cell] * self.units + self.unit[row[cell]], self.kind[row[cell]]
        sums = sparse.csr_array((entry.data[cell], place), shape=(width * self.units, kinds))
        if rows == self.units:
            return _quickest(counts), _quickest(sums), None
        by_kind = sparse.csr_array(
            (entry.data, (self.kind[row] * width + column, row)), shape=(kinds * width, rows)
        )
        products = (by_kind @ self.data).reshape((kinds, width * width)).T.tocsr()
        return _quickest(counts), _quickest(sums), _quickest(products)


def _quickest(matrix: sparse.csr_array) -> Matrix:
    """Dense, where a sparse product would be mostly overhead."""
    return matrix.toarray() if np.prod(matrix.shape) < 20_000 + 2 * matrix.nnz else matrix


def draw_fixed(roots: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """For each Cholesky factor of [X y]'Σ⁻¹[X y]: log|X'Σ⁻¹X| + y'Py, and a draw of β."""
    pivots = np.diagonal(roots, axis1=1, axis2=2)
    shifted = roots[:, -1, :-1] + rng.standard_normal(pivots[:, :-1].shape)
    betas = np.linalg.solve(roots[:, :-1, :-1].mT, shifted[:, :, None])[:, :, 0]
    return 2 * np.log(pivots[:, :-1]).sum(axis=1) + pivots[:, -1] ** 2, betas


def fixed_mixing(beta: np.ndarray, beta_root: np.ndarray) -> np.ndarray:
    """M such that the last column of Σ⁻¹[X y]M is Py, and the others F, where P = Σ⁻¹ - FF'."""
    mixing = np.zeros((len(beta) + 1,) * 2)
    mixing[:-1, :-1], mixing[:, -1] = beta_root.T, np.append(-beta, 1)
    return mixing


def reduce_records(
    data: sparse.csr_array,
    *,
    unit: np.ndarray,
    cell: np.ndarray,
    group: np.ndarray,
    weight: np.ndarray,
    cell_term: bool,
) -> ReducedRecords:
    """Reduce [X y]. Each record has a unit, a cell, a residual group and a known weight.

    The noise parameters are the cell variance, if `cell_term`, then one residual for each group.
    """
    records, groups = len(cell), int(group.max()) + 1
    first = np.unique(cell, return_index=True)[1]
    total = np.bincount(cell, weight)
    means = indicator(cell, weight / total[cell], (len(total), records)) @ data
    blocks, count = [means], [np.ones(len(total))]
    inverse_weight, row_group = [1 / total], [group[first]]
    freedom = np.bincount(group) - np.bincount(group[first])
    if freedom.any():
        deviations = sparse.diags_array(np.sqrt(weight)) @ (data - means[cell])
        for g in np.flatnonzero(freedom):
            own = deviations[group == g]
            rows = root_rows((own.T @ own).toarray())
            blocks.append(sparse.csr_array(rows))
            count.append(np.full(len(rows), freedom[g] / len(rows)))
            inverse_weight.append(np.ones(len(rows)))
            row_group.append(np.full(len(rows), g))
    levels, level = np.unique(np.concatenate(inverse_weight), return_inverse=True)
    is_cell = np.arange(len(level)) < len(total)
    codes, kind = np.unique(
        (level * groups + np.concatenate(row_group)) * 2 + is_cell, return_inverse=True
    )
    loadings = np.zeros((len(codes), 1 + groups))
    loadings[:, 0] = codes % 2
    loadings[np.arange(len(codes)), 1 + codes // 2 % groups] = levels[codes // 2 // groups]
    gram = (data.T @ data).toarray()[:-1, :-1]
    return ReducedRecords(
        data=sparse.vstack(blocks, format="csr") if len(blocks) > 1 else means,
        unit=unit[first],
        kind=kind,
        loadings=loadings if cell_term else loadings[:, 1:],
        count=np.concatenate(count),
        constant=np.log(total).sum() - np.log(weight).sum() - np.linalg.slogdet(gram)[1],
    )
