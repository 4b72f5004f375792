"""The density of each line's records, given the other lines' records and θ.

With the random terms and β integrated out, the records have precision P, so line i's are normal
given the rest, with precision P_ii and deviation P_ii⁻¹(Py)_i. With R the noise's covariance,
D = Z'R⁻¹Z and the shares a = R⁻¹ZD⁻¹, which have one entry for each record,

    Σ⁻¹ = R⁻¹ + a(V⁻¹ - D)a'        P = Σ⁻¹ - Σ⁻¹X Cov(β) X'Σ⁻¹.

R is diagonal but for a shared term within each cell. Leaving out a whole line, not a plot, asks
what a breeder asks: how well is a line predicted that has never been grown?
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from bayesgp.inference.chains import Draws
from bayesgp.model.mixed import MixedModel, Solved, Working
from bayesgp.model.rows import independent_columns, indicator


@dataclass(frozen=True, eq=False)
class _Group:
    """The lines with one number of records; the last three are lines × records × records."""

    lines: np.ndarray
    records: np.ndarray
    same_cell: np.ndarray
    pair: np.ndarray  # the two records' units, as a place among the wanted entries of V⁻¹
    absorbed: np.ndarray  # projects on the fixed effects that only this line informs


class LeaveOneOut:
    """Completes rows of θ with `pointwise`, the log density of each phenotyped line's records in
    the trait's units. What a fixed effect of the line's own absorbs is no part of that density.
    With `only`, the other lines are left at zero, which spares the inverse."""

    def __init__(self, model: MixedModel, likelihood: Working, only: int | None = None) -> None:
        layout, self._likelihood = model.layout, likelihood
        self._layout, self._log_unit = layout, np.log(2 * np.pi * model.unit)
        design = model.design.matrix.toarray()
        self._data = np.column_stack([design, model.residuals])
        self._cells = indicator(
            layout.cell, np.ones(len(design)), (int(layout.cell.max()) + 1, len(design))
        )
        basis = design @ np.linalg.inv(np.linalg.cholesky(design.T @ design)).T
        _, starts, sizes = np.unique(layout.line, return_index=True, return_counts=True)
        units, blocks = len(layout.unit_line), []
        chosen = np.arange(len(sizes)) if only is None else np.array([only])
        for size in np.unique(sizes[chosen]):
            lines = chosen[sizes[chosen] == size]
            records = starts[lines, None] + np.arange(size)  # they are sorted by line
            leverage, axes = np.linalg.eigh(basis[records] @ basis[records].mT)
            cell, unit = layout.cell[records], layout.unit[records]
            same, pair = cell[:, :, None] == cell[:, None], unit[:, :, None] * units + unit[:, None]
            absorbed = (axes * (leverage > 1 - 1e-8)[:, None]) @ axes.mT
            blocks.append(_Group(lines, records, same, pair, absorbed))
        wanted = np.unique(np.concatenate([group.pair.ravel() for group in blocks]))
        self._groups = [replace(g, pair=np.searchsorted(wanted, g.pair)) for g in blocks]
        self._pairs = np.divmod(wanted, units)

    def __call__(self, thetas: np.ndarray, rng: np.random.Generator | None = None) -> Draws:
        loglik = np.full(len(thetas), -np.inf)
        pointwise = np.zeros((len(thetas), len(self._layout.phenotyped)))
        for i, theta in enumerate(thetas):
            try:
                at = self._likelihood.solve(theta)
                pointwise[i], loglik[i] = self._densities(theta, at), at.value
            except np.linalg.LinAlgError:
                continue
        return {"loglik": loglik, "pointwise": pointwise}

    def _densities(self, theta: np.ndarray, at: Solved) -> np.ndarray:
        layout, (first, second) = self._layout, self._pairs
        noise = theta[len(layout.kernel_terms) :]
        cell, own = (
            noise[0] * layout.cell_term,
            layout.weight / noise[int(layout.cell_term) :][layout.group],
        )
        damping = 1 / (1 + cell * (self._cells @ own)[layout.cell])
        share = own * damping / at.unit_precision[layout.unit]
        between = at.inverse_at(first, second) - at.unit_precision[first] * (first == second)
        solved = own[:, None] * self._data
        if cell:
            solved -= (cell * own * damping)[:, None] * (self._cells @ solved)[layout.cell]
        solved += share[:, None] * (at.solved_means - at.unit_precision * at.means).T[layout.unit]
        projected, gain = solved @ np.append(-at.beta, 1), solved[:, :-1] @ at.beta_root.T
        densities = np.zeros(len(layout.phenotyped))
        for group in self._groups:
            q, a, g = own[group.records], share[group.records], gain[group.records]
            block = between[group.pair] * a[:, :, None] * a[:, None] - g @ g.mT + group.absorbed
            if cell:
                block -= (
                    group.same_cell * (cell * q * damping[group.records])[:, :, None] * q[:, None]
                )
            block += q[:, :, None] * np.eye(q.shape[1])
            root = np.linalg.cholesky(block)
            white = np.linalg.solve(root, projected[group.records][:, :, None])[:, :, 0]
            count = q.shape[1] - np.trace(group.absorbed, axis1=1, axis2=2)
            densities[group.lines] = np.log(np.diagonal(root, axis1=1, axis2=2)).sum(axis=1)
            densities[group.lines] -= 0.5 * (np.vecdot(white, white) + count * self._log_unit)
        return densities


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
