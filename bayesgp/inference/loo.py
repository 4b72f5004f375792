"""The density of each line's records, given the other lines' records and θ.

With the random terms and β integrated out, the records have precision P, so line i's are normal
given the rest, with precision P_ii and deviation P_ii⁻¹(Py)_i. With R the noise's covariance,
D = Z'R⁻¹Z and the shares a = R⁻¹ZD⁻¹, which have one entry for each record,

    Σ⁻¹ = R⁻¹ + a(V⁻¹ - D)a'        P = Σ⁻¹ - Σ⁻¹X Cov(β) X'Σ⁻¹.

R is diagonal but for a shared term within each cell. With several traits, the solver gives Σ⁻¹,
and a line's density is that of all its traits together.

Leaving out a whole line, not a plot, asks what a breeder asks: how well is a line predicted that
has never been grown?
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from bayesgp.inference.chains import Draws
from bayesgp.limits import require_memory
from bayesgp.linalg.matrices import independent_columns, indicator, members_of
from bayesgp.model.base import BaseModel
from bayesgp.solvers.mixed import MixedModel, Solved
from bayesgp.solvers.reduced import fixed_mixing
from bayesgp.solvers.traits.joint import AnyModel, JointModel
from bayesgp.solvers.traits.likelihood import JointSolution


@dataclass(frozen=True, eq=False)
class _Group:
    """Lines with about as many records. Blanks, which repeat the first, bring them to one number.
    `absorbed` is lines × records × records, and the others after `lines` are lines × records."""

    lines: np.ndarray
    records: np.ndarray
    real: np.ndarray
    absorbed: np.ndarray  # projects on the fixed effects that only this line informs, and blanks
    mean: np.ndarray  # takes the line's mean, less what is absorbed


type _Inverse = tuple[np.ndarray, list[np.ndarray]]
"""Σ⁻¹[X y] times `fixed_mixing`, and for each group its lines' blocks of Σ⁻¹."""


class LeaveOneOut:
    """Completes rows of θ with `pointwise`, the log density of each phenotyped line's records in
    the traits' units. What a fixed effect of the line's own absorbs is no part of that density.

    With `only`, the other lines are left at zero, which spares the inverse. With `replicates`,
    `change` is how the mean of a line's records would move in standard units, were they drawn from
    that density."""

    def __init__(
        self, model: AnyModel, likelihood: Any, only: int | None = None, replicates: bool = False
    ) -> None:
        self._likelihood, self._replicates = likelihood, replicates
        require_memory(
            48 * len(model.records) * len(model.design.names),
            f"leaving out each line of {len(model.records):,} records",
            "Use fewer environments, or compare the models by `cv`.",
        )
        design = (
            model.design.matrix.toarray() * (model.record_units[0] / model.record_units)[:, None]
        )
        basis = design @ np.linalg.inv(np.linalg.cholesky(design.T @ design)).T
        _, starts, sizes = np.unique(model.line, return_index=True, return_counts=True)
        bands, log_scales = np.floor(2 * np.log2(sizes)), np.log(2 * np.pi * model.record_units**2)
        chosen = np.arange(len(sizes)) if only is None else np.array([only])
        self._constant, self._groups = np.zeros(len(sizes)), []
        for band in np.unique(bands[chosen]):
            lines = chosen[bands[chosen] == band]
            turn = np.arange(sizes[lines].max())
            real = turn < sizes[lines, None]
            records = starts[lines, None] + turn * real  # they are sorted by line
            rows = basis[records] * real[..., None]
            leverage, axes = np.linalg.eigh(rows @ rows.mT)
            absorbed = (axes * (leverage > 1 - 1e-8)[:, None]) @ axes.mT
            freedom = real - np.einsum("lii->li", absorbed)
            self._constant[lines] = -0.5 * np.vecdot(freedom, log_scales[records])
            mean = real / sizes[lines, None]
            mean -= np.matvec(absorbed, mean)
            absorbed += ~real[:, None] * np.eye(len(turn))
            self._groups.append(_Group(lines, records, real, absorbed, mean))
        self._inverse: Callable[[np.ndarray, Any], _Inverse]
        if isinstance(model, JointModel):
            self._inverse = partial(_joint_inverse, model, self._groups)
        else:
            self._inverse = _OneTraitInverse(model, self._groups)

    def __call__(self, thetas: np.ndarray, rng: Any = None) -> Draws:
        loglik = np.full(len(thetas), -np.inf)
        pointwise, change = np.zeros((2, len(thetas), len(self._constant)))
        for i, theta in enumerate(thetas):
            with suppress(np.linalg.LinAlgError):  # its likelihood stays zero
                at = self._likelihood.solve(theta)
                pointwise[i], change[i] = self._densities(*self._inverse(theta, at), rng)
                loglik[i] = at.value
        draws = {"loglik": loglik, "pointwise": pointwise}
        return draws | {"change": change} if self._replicates else draws

    def _densities(
        self, solved: np.ndarray, blocks: list[np.ndarray], rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        densities, change = self._constant.copy(), np.zeros(len(self._constant))
        for group, block in zip(self._groups, blocks, strict=True):
            rows, (lines, size) = solved[group.records], group.real.shape
            gain, both_real = rows[:, :, :-1], group.real[:, :, None] & group.real[:, None]
            bordered = np.zeros((lines, size + 1, size + 1))
            bordered[:, :-1, :-1] = (block - gain @ gain.mT) * both_real + group.absorbed
            bordered[:, -1, :-1], bordered[:, -1, -1] = rows[:, :, -1] * group.real, 1e30
            root = np.linalg.cholesky(bordered)  # whose last row is the whitened Py
            pivots, white = np.einsum("lii->li", root)[:, :-1], root[:, -1, :-1]
            densities[group.lines] += np.log(pivots).sum(axis=1) - 0.5 * np.vecdot(white, white)
            if self._replicates:
                mean = np.linalg.solve(root[:, :-1, :-1], group.mean[:, :, None])[:, :, 0]
                change[group.lines] = np.vecdot(mean, rng.standard_normal(white.shape) - white)
        return densities, change


class _OneTraitInverse:
    def __init__(self, model: MixedModel, groups: list[_Group]) -> None:
        self._layout = layout = model.layout
        self._data = sparse.hstack([model.design.matrix, model.residuals[:, None]], format="csr")
        self._cells = members_of(layout.cell)
        self._cell_unit = layout.unit[np.unique(layout.cell, return_index=True)[1]]
        self._groups, units = groups, len(layout.unit_line)
        each = [(layout.cell[group.records], layout.unit[group.records]) for group in groups]
        self._same_cell = [cell[:, :, None] == cell[:, None] for cell, _ in each]
        pairs = [unit[:, :, None] * units + unit[:, None] for _, unit in each]
        wanted = np.unique(np.concatenate([pair.ravel() for pair in pairs]))  # entries of V⁻¹
        self._places = [np.searchsorted(wanted, pair) for pair in pairs]
        self._pairs = np.divmod(wanted, units)

    def __call__(self, theta: np.ndarray, at: Solved) -> _Inverse:
        layout, (first, second) = self._layout, self._pairs
        noise = theta[len(layout.kernel_terms) :]
        cell = noise[0] * layout.cell_term
        own = layout.weight / noise[int(layout.cell_term) :][layout.group]
        damped = own / (1 + cell * (self._cells @ own)[layout.cell])
        between = at.inverse_at(first, second) - at.unit_precision[first] * (first == second)

        mixing = fixed_mixing(at.beta, at.beta_root)
        solved = own[:, None] * (self._data @ mixing)
        by_cell = (at.solved_means / at.unit_precision - at.means).T @ mixing
        by_cell = by_cell.take(self._cell_unit, axis=0)
        if cell:
            by_cell -= cell * (self._cells @ solved)
        solved += damped[:, None] * by_cell.take(layout.cell, axis=0)

        blocks = []
        by_record = np.stack([own, damped / at.unit_precision[layout.unit], cell * damped])
        for group, same, place in zip(self._groups, self._same_cell, self._places, strict=True):
            precision, share, common = by_record[:, group.records]
            within = (np.eye(same.shape[1]) - same * common[:, :, None]) * precision[:, None]
            blocks.append(within + between[place] * share[:, :, None] * share[:, None])
        return solved, blocks


def _joint_inverse(model: JointModel, groups: list[_Group], _: Any, at: JointSolution) -> _Inverse:
    blocks = []
    for group in groups:
        pairs = np.broadcast_arrays(group.records[:, :, None], group.records[:, None])
        first, second = (records.ravel() for records in pairs)
        entries = at.precision[first, second] - at.lost_precision(first, second)
        blocks.append(entries.reshape(pairs[0].shape))
    return at.apply_inverse(model.stacked.data @ fixed_mixing(at.beta, at.beta_root)), blocks


def without_line[M: BaseModel](model: M, place: int) -> M:
    """The model with a fixed effect for each record of one phenotyped line. Its likelihood is that
    of the other lines, up to a constant, and its terms, units and prior are unchanged."""
    own = np.flatnonzero(model.line == model.layout.phenotyped[place])
    added = indicator(own, np.ones(len(own)), (len(model.records), len(own)))
    matrix = sparse.hstack([model.design.matrix, added], format="csr")
    gram = (matrix.T @ matrix).toarray()
    other = model.with_response(model.records.table["value"].to_numpy(float))
    other.design = replace(model.design, matrix=matrix[:, independent_columns(gram, np.diag(gram))])
    other.prior = model.prior
    return other
