"""The plots' errors e = y - s(x + Xβ + v) in all the trials, for many chains at once.

Each trial's mean is integrated out, so that its errors have the precision P_t / σ²_t, where σ²_t is
its residual variance. Scaling a whole trial then needs no new factorisation.

Arrays over plots have a column for each chain. `logs` are chains × trials × terms, on the trials'
own scales, with the scale itself last.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesgp.model.trial_effects import LayoutEffects
from bayesgp.model.trials import LEAST_VARIANCE, Trials
from bayesgp.solvers.trials.blocked import BlockedFactor, BlockedTrials
from bayesgp.solvers.trials.gridded import gridded_groups
from bayesgp.solvers.trials.trended import SINGLE_UNDER, TrendedTrial

_SINGLE_FROM = 1000  # plots in fields


class TrialErrors:
    """The `trials` in `groups` that are solved together, and their `values` in standard units.
    `usual` holds one chain's logs."""

    def __init__(self, trials: Trials, variance_unit: float, usual: np.ndarray) -> None:
        self.trials, self.values = trials, trials.deviations(variance_unit)[:, None]
        self.variance_unit, self.loadings = variance_unit, trials.loadings
        self.sums, self.plots = trials.sums, np.bincount(trials.trial)
        self.cells = trials.cell_sums
        dense = np.array([bool(own.axes) and not own.lanes for own in trials.covariances], bool)
        levels = np.bincount(trials.independent(~dense, True)[1][0], minlength=len(self.plots))
        bands = np.where(dense, -1, np.log2(levels.clip(8)).astype(int))
        ratios = self.ratios(usual)
        conditioned = ((ratios * trials.has)[dense] @ trials.powers / 2 < SINGLE_UNDER).all()
        dtype = np.float32 if conditioned and self.plots @ dense > _SINGLE_FROM else float
        gridded = gridded_groups(trials, np.flatnonzero(dense).tolist(), dtype)
        rest = set(np.flatnonzero(dense).tolist()).difference(*(own.numbers for own in gridded))
        self.groups: list[Any] = [
            *(BlockedTrials(trials, np.flatnonzero(bands == b)) for b in sorted({*bands} - {-1})),
            *gridded,
            *(TrendedTrial(trials, number, ratios[number]) for number in sorted(rest)),
        ]

    def ratios(self, logs: np.ndarray) -> np.ndarray:
        """The covariances' parameters, with each variance over its trial's residual."""
        relative = logs[..., :-1] - self.trials.powers / 2 * logs[..., :1]
        return np.exp(relative.clip(-30, 30) * self.trials.has)

    def at(self, logs: np.ndarray, earlier: Sequence["Errors"] = ()) -> "Errors":
        """The errors' covariance at `logs`, with what serves of `earlier` factorisations."""
        ratios = self.ratios(logs)
        factors = [
            group.factorise(ratios[:, group.numbers], [known.factors[place] for known in earlier])
            for place, group in enumerate(self.groups)
        ]
        return Errors(self, logs, factors)

    @cached_property
    def effects(self) -> LayoutEffects:
        """What simulates the layouts' effects."""
        return LayoutEffects(self.trials)


@dataclass(frozen=True, eq=False)
class Errors:
    """The covariance of the errors at some `logs`. Results over trials are chains × trials."""

    of: TrialErrors
    logs: np.ndarray
    factors: list[Any]

    @cached_property
    def scales(self) -> np.ndarray:
        """Each plot's."""
        return self._by_plot(np.exp(self.logs[..., -1]))

    @cached_property
    def precision(self) -> np.ndarray:
        """Each plot's 1 / σ²_t."""
        return self._by_plot(np.exp(-self.logs[..., 0]))

    @cached_property
    def determinant(self) -> np.ndarray:
        """Every part of -2 log density but the quadratic form, less a constant."""
        total = (self.of.plots - 1) * self.logs[..., 0]
        for group, factor in zip(self.of.groups, self.factors, strict=True):
            total[:, group.numbers] += factor.determinant.T
        return total

    def left(self, predictor: np.ndarray) -> np.ndarray:
        """The errors, given each plot's x + Xβ + v."""
        left = self.scales * predictor
        return np.subtract(self.of.values, left, out=left)

    def solve(self, right: np.ndarray) -> np.ndarray:
        """The precision times each chain's column."""
        solved = np.empty_like(right)
        for group, factor in zip(self.of.groups, self.factors, strict=True):
            solved[group.rows] = factor.solve(right.take(group.rows, axis=0))
        return np.multiply(solved, self.precision, out=solved)

    def forms(self, left: np.ndarray, solved: np.ndarray) -> np.ndarray:
        """Each trial's inner product of two arrays over the plots."""
        return (self.of.sums @ (left * solved)).T

    def squares(self, errors: np.ndarray, solved: np.ndarray | None = None) -> np.ndarray:
        """The quadratic form of some `errors`, with the floor that equal values need. They may have
        been `solved` already."""
        precision = np.exp(-self.logs[..., 0])
        floor = LEAST_VARIANCE * self.of.plots * precision
        if solved is not None or not all(isinstance(own, BlockedFactor) for own in self.factors):
            return self.forms(errors, self.solve(errors) if solved is None else solved) + floor
        total = np.empty_like(precision)
        for group, factor in zip(self.of.groups, self.factors, strict=True):
            total[:, group.numbers] = factor.squares(errors.take(group.rows, axis=0)).T
        return np.maximum(total, 0) * precision + floor

    def means(self, errors: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """A draw of the trials' means given the `errors`; without `rng`, their expectation."""
        means, variances = np.empty((2, *self.logs.shape[:2]))
        for group, factor in zip(self.of.groups, self.factors, strict=True):
            own = factor.means(errors.take(group.rows, axis=0))
            means[:, group.numbers], variances[:, group.numbers] = own[0].T, own[1].T
        noise = rng.standard_normal(means.shape) if rng else 0
        return means + np.sqrt(variances * np.exp(self.logs[..., 0])) * noise

    def variances(self) -> tuple[np.ndarray, np.ndarray]:
        """Each plot's residual variance, and that of its cell."""
        trials = self.of.trials
        cell = self._by_plot(np.exp(self.logs[..., 1]) * trials.cell_term)
        return 1 / (self.precision * trials.weight[:, None]), cell

    def draw(self, rng: np.random.Generator) -> list[np.ndarray]:
        """From the prior: each plot's residual, its cell's effect, and its layout's effects."""
        (residual, cell), codes = self.variances(), self.of.trials.cell
        if self.of.trials.cell_term:
            cell = np.sqrt(cell) * rng.standard_normal((codes.max() + 1, len(self.logs)))[codes]
        own = np.sqrt(residual) * rng.standard_normal(residual.shape)
        return [own, cell, self.of.effects.draw(self.logs, rng)]

    def parts(
        self, errors: np.ndarray, rng: np.random.Generator | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """A draw of each plot's residual and cell effect given the `errors`, by Matheron's rule;
        without `rng`, their expectation. The rest is the trial's mean and the layout's effects."""
        (residual, cell), drawn = self.variances(), self.draw(rng) if rng else np.zeros(3)
        solved = self.solve(errors - sum(drawn))
        of_cells = (self.of.cells @ solved).take(self.of.trials.cell, axis=0)
        return drawn[0] + residual * solved, drawn[1] + cell * of_cells

    def cells(self, errors: np.ndarray, cell: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Chains × cells: a draw of their effects, given each record's `cell`."""
        return self.parts(errors, rng)[1][np.unique(cell, return_index=True)[1]].T

    def _by_plot(self, by_trial: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(by_trial.T).take(self.of.trials.trial, axis=0)
