"""The density of each line's records, given the other lines' records and θ.

With the random terms and β integrated out, the records have precision P, so line i's are normal
given the rest, with precision P_ii and deviation P_ii⁻¹(Py)_i. With R the noise's covariance,
D = Z'R⁻¹Z and the shares a = R⁻¹ZD⁻¹, which have one entry for each record,

    Σ⁻¹ = R⁻¹ + a(V⁻¹ - D)a'        P = Σ⁻¹ - Σ⁻¹X Cov(β) X'Σ⁻¹.

R is diagonal but for a shared term within each cell. Leaving out a whole line, not a plot, asks
what a breeder asks: how well is a line predicted that has never been grown?
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from bayesgp.inference.chains import Draws
from bayesgp.limits import require_memory
from bayesgp.linalg.matrices import independent_columns, indicator
from bayesgp.solvers.mixed import MixedModel, Solved, Working
from bayesgp.solvers.reduced import fixed_mixing


@dataclass(frozen=True, eq=False)
class _Group:
    """Lines with about as many records, which a blank one after the last brings to one number. The
    next three are lines × records × records."""

    lines: np.ndarray
    records: np.ndarray
    same_cell: np.ndarray
    pair: np.ndarray  # the two records' units, as a place among the wanted entries of V⁻¹
    absorbed: np.ndarray  # projects on the fixed effects that only this line informs, and blanks
    mean: np.ndarray  # lines × records: takes the line's mean, less what is absorbed


class LeaveOneOut:
    """Completes rows of θ with `pointwise`, the log density of each phenotyped line's records in
    the trait's units. What a fixed effect of the line's own absorbs is no part of that density.
    With `only`, the other lines are left at zero, which spares the inverse. With `replicates`,
    `change` is how the mean of a line's records would move, were they drawn from that density."""

    def __init__(
        self,
        model: MixedModel,
        likelihood: Working,
        only: int | None = None,
        replicates: bool = False,
    ) -> None:
        layout, self._likelihood = model.layout, likelihood
        self._layout, self._unit, self._replicates = layout, model.variance_unit, replicates
        require_memory(
            48 * len(model.records) * len(model.design.names),
            f"leaving out each line of {len(model.records):,} records",
            "Use fewer environments, or compare the models by `cv`.",
        )
        design = model.design.matrix.toarray()
        self._data = sparse.csr_array(np.column_stack([design, model.residuals]))
        self._cells = indicator(
            layout.cell, np.ones(len(design)), (int(layout.cell.max()) + 1, len(design))
        )
        self._cell_unit = layout.unit[np.unique(layout.cell, return_index=True)[1]]
        basis = design @ np.linalg.inv(np.linalg.cholesky(design.T @ design)).T
        basis = np.pad(basis, ((0, 1), (0, 0)))
        _, starts, sizes = np.unique(layout.line, return_index=True, return_counts=True)
        units, blocks, bands = len(layout.unit_line), [], np.floor(2 * np.log2(sizes))
        chosen = np.arange(len(sizes)) if only is None else np.array([only])
        self._freedom = np.zeros(len(sizes))
        for band in np.unique(bands[chosen]):
            lines = chosen[bands[chosen] == band]
            turn = np.arange(sizes[lines].max())
            real = turn < sizes[lines, None]
            records = starts[lines, None] + turn * real  # they are sorted by line
            cell, unit = layout.cell[records], layout.unit[records]
            same, pair = cell[:, :, None] == cell[:, None], unit[:, :, None] * units + unit[:, None]
            records[~real] = len(design)
            leverage, axes = np.linalg.eigh(basis[records] @ basis[records].mT)
            absorbed = (axes * (leverage > 1 - 1e-8)[:, None]) @ axes.mT
            self._freedom[lines] = sizes[lines] - (leverage > 1 - 1e-8).sum(axis=1)
            blank = ~real[:, None] * np.eye(len(turn))
            mean = real / sizes[lines, None]
            mean -= np.matvec(absorbed, mean)
            blocks.append(_Group(lines, records, same, pair, absorbed + blank, mean))
        wanted = np.unique(np.concatenate([group.pair.ravel() for group in blocks]))
        self._groups = [replace(g, pair=np.searchsorted(wanted, g.pair)) for g in blocks]
        self._pairs = np.divmod(wanted, units)

    def __call__(self, thetas: np.ndarray, rng: Any = None) -> Draws:
        loglik = np.full(len(thetas), -np.inf)
        pointwise, change = np.zeros((2, len(thetas), len(self._layout.phenotyped)))
        for i, theta in enumerate(thetas):
            try:
                at = self._likelihood.solve(theta)
                (pointwise[i], change[i]), loglik[i] = self._densities(theta, at, rng), at.value
            except np.linalg.LinAlgError:
                continue
        draws = {"loglik": loglik, "pointwise": pointwise}
        return draws | {"change": change * np.sqrt(self._unit)} if self._replicates else draws

    def _densities(
        self, theta: np.ndarray, at: Solved, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        layout, (first, second) = self._layout, self._pairs
        noise = theta[len(layout.kernel_terms) :]
        cell = noise[0] * layout.cell_term
        own = layout.weight / noise[int(layout.cell_term) :][layout.group]
        damped = own / (1 + cell * (self._cells @ own)[layout.cell])
        share = damped / at.unit_precision[layout.unit]
        between = at.inverse_at(first, second) - at.unit_precision[first] * (first == second)

        mixing = fixed_mixing(at.beta, at.beta_root)
        solved = np.zeros((len(own) + 1, len(mixing)))
        np.multiply(own[:, None], self._data @ mixing, solved[:-1])
        by_cell = (at.solved_means / at.unit_precision - at.means).T @ mixing
        by_cell = by_cell.take(self._cell_unit, axis=0)
        if cell:
            by_cell -= cell * (self._cells @ solved[:-1])
        solved[:-1] += damped[:, None] * by_cell.take(layout.cell, axis=0)

        densities = -0.5 * np.log(2 * np.pi * self._unit) * self._freedom
        change = np.zeros(len(densities))
        parts = np.pad(np.stack([own, share, cell * damped]), ((0, 0), (0, 1)))
        for group in self._groups:
            (q, a, c), rows = parts[:, group.records], solved[group.records]
            size, gain = q.shape[1], rows[:, :, :-1]
            bordered = np.zeros((len(q), size + 1, size + 1))
            block = bordered[:, :-1, :-1]
            block += between[group.pair] * a[:, :, None] * a[:, None] + group.absorbed
            block += (np.eye(size) - group.same_cell * c[:, :, None]) * q[:, None] - gain @ gain.mT
            bordered[:, -1, :-1], bordered[:, -1, -1] = rows[:, :, -1], 1e30
            root = np.linalg.cholesky(bordered)  # whose last row is the whitened Py
            pivots, white = np.einsum("lii->li", root)[:, :-1], root[:, -1, :-1]
            densities[group.lines] += np.log(pivots).sum(axis=1) - 0.5 * np.vecdot(white, white)
            if self._replicates:
                mean = np.linalg.solve(root[:, :-1, :-1], group.mean[:, :, None])[:, :, 0]
                change[group.lines] = np.vecdot(mean, rng.standard_normal(white.shape) - white)
        return densities, change


def without_line(model: MixedModel, place: int) -> MixedModel:
    """The model with a fixed effect for each record of one phenotyped line. Its likelihood is that
    of the other lines, up to a constant, and its terms, units and prior are unchanged."""
    own = np.flatnonzero(model.layout.line == model.layout.phenotyped[place])
    added = indicator(own, np.ones(len(own)), (len(model.records), len(own)))
    matrix = sparse.hstack([model.design.matrix, added], format="csr")
    gram = (matrix.T @ matrix).toarray()
    other = model.with_response(model.records.table["value"].to_numpy(float))
    other.design = replace(model.design, matrix=matrix[:, independent_columns(gram, np.diag(gram))])
    other.prior = model.prior
    return other
