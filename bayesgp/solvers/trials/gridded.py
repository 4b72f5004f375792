"""Trials that nearly fill a grid, solved for many chains without a matrix of plots × plots.

All is relative to the trial's residual variance. On a full grid, the eigenvectors U and V of the
two AR1 correlations make the trend and the residual diagonal, with variances Λ. There a row's
effect is a_i q_j and a column's p_i b_j, with p = U'1 and q = V'1. Woodbury's identity adds the
rows one by one, and then the columns together, which gives A.

All else is a column of B, and P = A⁻¹ - A⁻¹B S⁻¹ B'A⁻¹ as in `blocked`: the mean and each empty
place, with no prior; and the blocks. A gives every plot a cell's variance c of its own. For a cell
of m plots, B corrects that by (m - 1)c along their mean, and by -c along each contrast.

Trials of about one size are padded to one shape and solved together, with a row of each array for
each trial and chain.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from bayesgp.data.field_layout import POSITIONS
from bayesgp.linalg.autoregressive import ar1_spectra
from bayesgp.model.field_covariance import TREND
from bayesgp.model.trial_prior import CELLS, RESIDUAL
from bayesgp.model.trials import Trials
from bayesgp.solvers.trials.reuse import reusing

_FEWEST_PLOTS, _WIDEST = 100, 0.3  # and B's columns for each plot; else a dense factor is quicker
_TOGETHER = 2**15  # entries of B, for each chain; more would not stay in the cache


class _Grid(NamedTuple):
    """One trial: each direction's step, its plots' `places` along each, and B as columns × rows ×
    columns of the field. `loads` has the term, and the multiple of it, that is each's variance."""

    number: int
    steps: Sequence[float]
    places: Sequence[np.ndarray]
    border: np.ndarray
    loads: list[tuple[int, float]]


class _Parts(NamedTuple):
    """U, V, p, q, 1 / Λ, q / Λ, the rows' and the columns' Woodbury factors, S⁻¹ and log|R|."""

    down: np.ndarray
    across: np.ndarray
    p: np.ndarray
    q: np.ndarray
    precision: np.ndarray
    along: np.ndarray
    of_rows: np.ndarray
    of_columns: np.ndarray
    of_border: np.ndarray
    determinant: np.ndarray


def gridded_groups(
    trials: Trials, numbers: Sequence[int], dtype: type = float
) -> list["GriddedTrials"]:
    """Those of the trials with these `numbers` that have one field, equal weights, and one plot in
    most places of an even grid."""
    alike = defaultdict(list)
    for grid in filter(None, (_grid_of(trials, number) for number in numbers)):
        alike[*np.ceil(np.log(grid.border.shape[1:]) / np.log(1.5))].append(grid)
    return [
        GriddedTrials(trials, some, dtype)
        for grids in alike.values()
        for some in batched(
            sorted(grids, key=lambda grid: len(grid.border)),
            max(1, _TOGETHER // int(np.mean([grid.border.size for grid in grids]))),
        )
    ]


def _grid_of(trials: Trials, number: int) -> _Grid | None:
    covariance, plots = trials.covariances[number], len(trials.rows[number])
    one_field = np.ptp(covariance.fields) == 0 and len(covariance.axes) == 2
    if plots < _FEWEST_PLOTS or not one_field or np.ptp(covariance.weight):
        return None
    steps = [np.diff(np.unique(own)).min() for own in covariance.axes.values()]
    along = [
        (own - own.min()) / step for own, step in zip(covariance.axes.values(), steps, strict=True)
    ]
    if np.any(np.mod(along, 1)):
        return None
    places = [own.astype(int) for own in along]
    shape = places[0].max() + 1, places[1].max() + 1
    size, taken = shape[0] * shape[1], np.ravel_multi_index(places, shape)
    if len(np.unique(taken)) < plots or size - plots > _WIDEST * plots:
        return None
    pieces: list[tuple[Any, ...]] = [(np.arange(size), np.ones((1, size)), 0, [np.inf])]
    pieces += [
        ([place], np.ones((1, 1)), 0, [np.inf]) for place in np.setdiff1d(range(size), taken)
    ]
    for term in covariance.factors.keys() - {RESIDUAL, *POSITIONS}:
        levels, column = covariance.factors[term], trials.terms.index(term)
        for level, count in enumerate(np.bincount(levels).tolist()):
            if term != CELLS:
                pieces.append((taken[levels == level], np.ones((1, count)), column, [1]))
            elif count > 1:
                rows, multiples = linalg.helmert(count, full=True), [count - 1, *[-1] * (count - 1)]
                pieces.append((taken[levels == level], rows, column, multiples))
    pieces.sort(key=lambda piece: piece[2])
    loads = [(column, multiple) for *_, column, multiples in pieces for multiple in multiples]
    if len(loads) > _WIDEST * plots:
        return None
    border, start = np.zeros((len(loads), size)), 0
    for where, rows, *_ in pieces:
        border[start : start + len(rows), where] = rows
        start += len(rows)
    return _Grid(number, steps, places, border.reshape(-1, *shape), loads)


class GriddedTrials:
    """The trials of some `grids`. Their plots are `rows`, at `places` among the padded grids."""

    def __init__(self, trials: Trials, grids: Sequence[_Grid], dtype: type) -> None:
        self.numbers, self._terms = np.array([grid.number for grid in grids]), trials.terms
        self.rows = np.concatenate([trials.rows[number] for number in self.numbers])
        width, *shape = np.max([grid.border.shape for grid in grids], axis=0)
        self._border = np.zeros((len(grids), width, *shape), dtype)
        self._loads = np.tile([0.0, 1.0], (len(grids), width, 1))
        self._steps = np.array([grid.steps for grid in grids])
        self._sizes = np.array([grid.border.shape[1:] for grid in grids])
        places = []
        for turn, grid in enumerate(grids):
            count, rows, columns = grid.border.shape
            self._border[turn, :count, :rows, :columns] = grid.border
            self._loads[turn, :count] = grid.loads
            places.append(np.ravel_multi_index([turn, *grid.places], (len(grids), *shape)))
        self.places, self._has = np.concatenate(places), trials.has[self.numbers]
        self._residual = 1 / trials.weight[[trials.rows[number][0] for number in self.numbers]]
        blocks = [sparse.coo_array(own.reshape(width, -1)) for own in self._border]
        self.border = sparse.block_diag(blocks, "csr")
        self.spread = self.border.T.tocsr()

    def factorise(self, ratios: np.ndarray, earlier: Sequence["GriddedFactor"]) -> "GriddedFactor":
        """At `ratios` to the residual: chains × trials × terms. `earlier` parts may serve."""
        own = ratios.swapaxes(0, 1).reshape(-1, ratios.shape[2])
        trial = np.arange(len(self.numbers)).repeat(len(ratios))
        known = [(factor.ratios, factor.parts) for factor in earlier]
        parts = reusing(own, known, lambda new: self._parts(own[new], trial[new]))
        return GriddedFactor(self, own, _Parts(*parts))

    def _parts(self, ratios: np.ndarray, trial: np.ndarray) -> _Parts:
        dtype = self._border.dtype
        own = (ratios * self._has[trial]).astype(dtype)
        had = dict(zip(self._terms, own.T[..., None], strict=True))
        trend, cell, row, column = (had.get(t, 0 * had[TREND]) for t in (TREND, CELLS, *POSITIONS))
        decays, sizes = self._steps[trial] / ratios[:, -2:], self._sizes[trial]
        (first, down), (second, across) = map(
            ar1_spectra, decays.T, sizes.T, self._border.shape[2:], [dtype] * 2
        )
        variances = (trend * first)[:, :, None] * second[:, None]
        variances += (self._residual[trial, None] + cell)[..., None]
        real = (first > 0)[:, :, None] & (second > 0)[:, None]
        precision, p, q = real / variances, down.sum(axis=1), across.sum(axis=1)
        along = precision * q[:, None]
        inflation = 1 + row * np.matvec(along, q)
        of_rows = row / inflation
        among = -along.mT @ (along * (of_rows * p**2)[..., None])
        np.einsum("cii->ci", among)[:] += np.vecmat(p**2, precision)
        among = np.eye(q.shape[1], dtype=dtype) + column[..., None] * among
        of_columns = column[..., None] * np.linalg.inv(among)

        border, (term, multiple) = self._border[trial], np.moveaxis(self._loads[trial], 2, 0)
        count, width, rows, _ = border.shape
        turned = down.mT[:, None] @ (border.reshape(count, width * rows, -1) @ across).reshape(
            border.shape
        )
        weighted = turned * precision[:, None]
        by_row = np.matvec(weighted.reshape(count, width * rows, -1), q).reshape(count, width, rows)
        by_column = np.vecmat(p[:, None], weighted) - (by_row * (of_rows * p)[:, None]) @ along
        products = weighted.reshape(count, width, -1) @ turned.reshape(count, width, -1).mT
        products -= (by_row * of_rows[:, None]) @ by_row.mT + by_column @ of_columns @ by_column.mT
        priors = np.take_along_axis(ratios, term.astype(int), axis=1) * multiple
        products = products + np.eye(width) / priors[:, None]
        determinant = np.log(np.where(real, variances, 1)).sum(axis=(1, 2), dtype=float)
        determinant += np.log(inflation).sum(axis=1)
        determinant += np.linalg.slogdet(among)[1] + np.linalg.slogdet(products)[1]
        determinant += np.log(abs(priors)).sum(axis=1, where=np.isfinite(priors))
        of_border = np.linalg.inv(products).astype(dtype)
        return _Parts(
            down, across, p, q, precision, along, of_rows, of_columns, of_border, determinant
        )


class GriddedFactor:
    """`determinant` is log|R| + log 1'R⁻¹1, as trials × chains."""

    def __init__(self, group: GriddedTrials, ratios: np.ndarray, parts: _Parts) -> None:
        self._group, self.ratios, self.parts = group, ratios, parts
        self.determinant = parts.determinant.reshape(len(group.numbers), -1)

    def solve(self, right: np.ndarray) -> np.ndarray:
        """P times each chain's column."""
        filled, effects = self._effects(right)
        filled -= self._group.spread @ self._by_chain(effects)
        return self._within(filled).take(self._group.places, axis=0)

    def means(self, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The estimates of the trials' means, and their error variances."""
        means, shape = self._effects(right)[1][:, 0], self.determinant.shape
        return means.reshape(shape), self.parts.of_border[:, 0, 0].reshape(shape)

    def _effects(self, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        filled = np.zeros((self._group.spread.shape[0], right.shape[1]), self.parts.p.dtype)
        filled[self._group.places] = right
        sums = self._by_row(self._group.border @ self._within(filled))
        return filled, np.matvec(self.parts.of_border, sums)

    def _within(self, filled: np.ndarray) -> np.ndarray:
        """A⁻¹ times each column."""
        down, across, p, q, precision, along, of_rows, of_columns, *_ = self.parts
        turned = down.mT @ self._by_row(filled).reshape(precision.shape) @ across
        turned *= precision
        rows = of_rows * np.matvec(turned, q)
        columns = np.matvec(of_columns, np.vecmat(p, turned) - np.vecmat(rows * p, along))
        rows -= of_rows * p * np.matvec(along, columns)
        turned -= precision * (np.stack([p, rows], axis=2) @ np.stack([columns, q], axis=1))
        return self._by_chain(down @ turned @ across.mT)

    def _by_row(self, columns: np.ndarray) -> np.ndarray:
        trials, chains = self.determinant.shape
        return columns.reshape(trials, -1, chains).mT.reshape(trials * chains, -1)

    def _by_chain(self, rows: np.ndarray) -> np.ndarray:
        trials, chains = self.determinant.shape
        return rows.reshape(trials, chains, -1).mT.reshape(-1, chains)
