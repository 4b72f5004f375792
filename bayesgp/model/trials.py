"""The trials of a one-stage model, each with its own scale, precision and layout.

    y = mean_t + s_t (x + Xβ + v + e),      e ~ N(0, R_t)

x is the sum of the kernel terms, and v the independent value of a line without genotypes. R_t is
the trial's `FieldCovariance`: its residual, line × environment, blocks, rows, columns and trend.
`trial_prior` pools each of these parameters. Over the typical trials, the scales s_t have a
geometric mean of 1, and the residual and line × environment have the geometric means that θ holds.
"""

import copy
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayesgp.data.field_layout import LAYOUT, layout_terms, read_layout
from bayesgp.data.trial_checks import check_trials, flag_notes, typical_trials
from bayesgp.data.ungenotyped import joined, usable_ungenotyped
from bayesgp.errors import Note
from bayesgp.families.choice import GAUSSIAN
from bayesgp.io.records import Records
from bayesgp.linalg.matrices import members_of
from bayesgp.model.design import Design, build_design
from bayesgp.model.field_covariance import TREND, FieldCovariance
from bayesgp.model.genome import Genome
from bayesgp.model.inputs import Extras
from bayesgp.model.layout import Layout, combined, levels_of
from bayesgp.model.spec import Spec
from bayesgp.model.trial_prior import CELLS, RESIDUAL, SCALE, belief, is_variance

MOST_PLOTS = 2000  # in a trial with a trend, whose cost is cubic in them
LEAST_VARIANCE = 1e-10  # counted into each plot's square, so that equal values keep a variance
_ORDER = (RESIDUAL, CELLS, *LAYOUT, TREND, "row_range", "column_range")
_ENOUGH = 20  # degrees of freedom, with which a trial counts fully toward the typical variance


def with_layout(
    records: Records, genome: Genome, spec: Spec, extras: Extras
) -> tuple[Records, pd.DataFrame | None]:
    """The `records` with the ungenotyped ones that stay, and the layout of them all. One trial with
    no design needs no model of trials, and has neither.

    Blocks that are among the factors of `spec`, or that an added term has, are left to those.
    """
    plain = replace(records, ungenotyped=None), None
    stated = spec.pool_replicates or spec.residual_by_environment is not None
    if stated or spec.factor_analytic or extras.error_covariance is not None:
        return plain
    given = (*spec.covariates, *filter(None, [spec.weights]))
    numbers = [name for name in given if pd.api.types.is_numeric_dtype(records.column(name))]
    factors = [*spec.factors, *(name for name in given if name not in numbers)]
    kept = usable_ungenotyped(records, genome.genotypes, factors, numbers, **spec.screening)
    both = joined(kept)
    places, notes = read_layout(both.table, spec.spatial == "auto")
    trial, headers = levels_of(records, ["environment"]), places.attrs["headers"]
    for columns in (*([name] for name in factors), *(term.within for term in extras.terms)):
        theirs = combined(trial, levels_of(records, columns))
        for name in places.columns.intersection(["replicate", "block"]):
            ours = combined(trial, pd.factorize(places[name][: len(records)])[0])
            if ours.max() == theirs.max() == combined(ours, theirs).max() > trial.max():
                del places[name]
    if not trial.any() and sum(map(len, layout_terms(places)[:2])) == 1:
        return plain
    if spec.family != GAUSSIAN:
        kept, places = plain[0], places[: len(records)]
    kept = kept.using("rep", *headers)
    return replace(kept, notes=(*kept.notes, *notes)), places


class Trials:
    """The plots are a model's records, and then those of the `ungenotyped` lines.

    Attributes
    ----------
    plots, trial, cell, weight, other
        Each plot's line, environment, value and layout; its trial, cell and known weight; and its
        place in `ungenotyped`, or -1.
    sums, cell_sums
        The matrices that sum the plots into their trials and cells.
    rows, covariances, with_trend, columns
        Each trial's plots, their covariance, whether it has a trend, and its places among `terms`.
    terms, has, powers
        The parameters of the covariances; which trials have each; and the power of a trial's scale
        that takes it from the common scale to the trial's own. The first `noise` are in θ.
    blocks
        The `independent` effects of the trials without a trend.
    typical
        The trials that count toward the geometric means. A failed one would drag them down.
    fixed
        The plots' rows of X, without the trials' means.
    """

    def __init__(
        self,
        records: Records,
        places: pd.DataFrame,
        layout: Layout,
        design: Design,
        spec: Spec,
        weight: np.ndarray,
    ) -> None:
        both, self._layout, self.weight = joined(records), layout, weight
        self.names, self.fixed = (
            np.array(layout.environments, object),
            _fixed_rows(both, layout, design, spec),
        )
        self.cell_term, self.noise = layout.cell_term, 1 + layout.cell_term
        self._lay_out(both.table[["line", "environment", "value"]].join(places))
        self.flags = check_trials(self.trial, self.line, self.values)["flag"].to_numpy()
        self.typical = typical_trials(self.flags, self.trial)

    def _lay_out(self, plots: pd.DataFrame) -> None:
        layout, records = self._layout, len(self._layout.line)
        self.plots, self.weight, self.fixed = (
            plots,
            self.weight[: len(plots)],
            self.fixed[: len(plots)],
        )
        self.trial = pd.Index(self.names).get_indexer(plots["environment"])
        other, self.ungenotyped = pd.factorize(plots["line"][records:], sort=True)
        self.other = np.append(np.full(records, -1), other)
        self.line = np.append(layout.line, len(layout.centre) + other)
        self.unit = np.append(layout.unit, np.full(len(other), -1))
        self.cell = combined(self.line, self.trial)
        self.sums, self.cell_sums = members_of(self.trial), members_of(self.cell)
        ends = np.bincount(self.trial).cumsum()[:-1]
        self.rows = np.split(np.argsort(self.trial, kind="stable"), ends)
        self._too_large: list[str] = []
        self.covariances = [*map(self._covariance, range(len(self.rows)))]
        own = [covariance.parameters for covariance in self.covariances]
        self.terms = [term for term in _ORDER if any(term in each for each in own)]
        self.has = np.array([[term in each for term in self.terms] for each in own])
        self.columns = [np.array([*map(self.terms.index, each)]) for each in own]
        self.powers = 2.0 * np.array([*map(is_variance, self.terms)])
        self.with_trend = np.array([bool(covariance.axes) for covariance in self.covariances])
        self.blocks = self.independent(~self.with_trend)

    def with_values(self, values: np.ndarray) -> Self:
        """The same trials with other `values`. Ungenotyped plots that get none are left out."""
        other = copy.copy(self)
        if len(values) < len(self.plots):
            other._lay_out(self.plots[: len(values)])
        other.plots = self.plots.assign(value=values)
        return other

    @property
    def values(self) -> np.ndarray:
        """Those of the plots."""
        return self.plots["value"].to_numpy(float)

    @property
    def means(self) -> np.ndarray:
        """Each trial's plain mean."""
        return np.bincount(self.trial, self.values) / np.bincount(self.trial)

    def deviations(self, variance_unit: float) -> np.ndarray:
        """The plots less their trials' `means`, in standard units, and alike in every unit."""
        return np.round((self.values - self.means[self.trial]) / np.sqrt(variance_unit), 10)

    def typical_variance(self, residuals: np.ndarray) -> float:
        """The geometric mean over the trials of the variance of the records' `residuals`."""
        trial = self.trial[: len(residuals)]
        freedom, squares = np.bincount(trial) - 1, np.bincount(trial, residuals**2)
        weights = np.minimum(freedom, _ENOUGH) * (squares > 1e-12 * squares.max())
        variances = np.where(weights > 0, squares / np.maximum(freedom, 1), 1)
        return float(np.exp(np.average(np.log(variances), weights=weights)))

    @property
    def loadings(self) -> sparse.csr_array:
        """Plots × (units, columns of `fixed`, ungenotyped lines): what adds up to x + Xβ + v."""
        own, others = (members_of(codes + 1)[1:].T for codes in (self.unit, self.other))
        return sparse.hstack([own, self.fixed, others], format="csr")

    def independent(
        self, chosen: np.ndarray, lanes: bool = False
    ) -> tuple[sparse.csr_array, np.ndarray]:
        """Plots × the independent effects in the layouts of the `chosen` trials (a mask), such as
        blocks; and each effect's trial and place among `terms`. A plot with no position has its own
        effect of the trend. With `lanes`, those of a trend along one direction come last."""
        plots, columns, owners = [np.zeros(0, int)], [np.zeros(0, int)], list[tuple[int, int]]()
        for number in np.flatnonzero(chosen).tolist():
            covariance, rows = self.covariances[number], self.rows[number]
            levels = {term: own for term, own in covariance.factors.items() if term in LAYOUT}
            if lanes and (of_trend := covariance.lanes):
                levels[TREND] = of_trend[0]
            elif covariance.axes and (alone := covariance.fields < 0).any():
                levels[TREND] = np.where(alone, alone.cumsum() - 1, -1)
            for term, own in levels.items():
                plots.append(rows[own >= 0])
                columns.append(len(owners) + own[own >= 0])
                owners += [(number, self.terms.index(term))] * (own.max() + 1)
        entries = np.concatenate(plots), np.concatenate(columns)
        design = sparse.csr_array(
            (np.ones(len(entries[0])), entries), (len(self.trial), len(owners))
        )
        return design, np.array(owners, int).reshape(-1, 2).T

    @property
    def notes(self) -> list[Note]:
        """The flags, and what was left out."""
        notes = flag_notes(self.names, self.flags)
        if self._too_large:
            message = (
                f"A trend takes too long in a trial of over {MOST_PLOTS:,} plots, so these have "
                "only rows and columns. For their trends, fit the result of `blues`"
            )
            notes.append(Note("layout", message, tuple(filter(None, self._too_large))))
        return notes

    def describe(self) -> list[str]:
        """What each trial has of its own, in words."""
        count, parts = len(self.names), [SCALE] * (len(self.names) > 1)
        for term, trials in zip(self.terms, self.has.sum(axis=0), strict=True):
            if is_variance(term) and (count > 1 or term not in (RESIDUAL, CELLS)):
                name = "AR1 × AR1 trend" if term == TREND else term
                parts.append(name + f" (in {trials:,})" * int(trials < count))
        what = "each has its own" if count > 1 else "one, with"
        lines = [f"Trials: {what} {', '.join(parts)}"]
        if len(self.ungenotyped):
            plots, others = (self.other >= 0).sum(), len(self.ungenotyped)
            lines.append(f"        and {plots:,} plots of {others:,} lines without genotypes")
        return lines

    def medians(self, scale: float) -> np.ndarray:
        """The prior median of each of `terms`, where a typical trial's variance is `scale`."""
        return np.array([belief(term).median for term in self.terms]) * scale ** (self.powers / 2)

    def _covariance(self, number: int) -> FieldCovariance:
        rows = self.rows[number]
        factors, axes, fields = layout_terms(self.plots.iloc[rows])
        if self.cell_term:
            factors[CELLS] = np.unique(self.cell[rows], return_inverse=True)[1]
        if axes and len(rows) > MOST_PLOTS:
            axes = {}
            self._too_large.append(self.names[number])
        return FieldCovariance(factors, axes, fields, self.weight[rows])


def _fixed_rows(both: Records, layout: Layout, design: Design, spec: Spec) -> sparse.csr_array:
    """The columns of the `design` after the trials' means, for the records and the ungenotyped
    plots that follow them in `both`. Those have average markers."""
    own, trials = design.matrix[:, len(layout.environments) :], len(layout.environments)
    count, names = len(layout.line), design.names[trials:]
    others = np.zeros((len(both) - count, len(names)))
    if others.size and (of_plots := np.flatnonzero(design.line_column[trials:] < 0)).size:
        line = np.pad(layout.line, (0, len(others)), "edge")
        whole = build_design(both, line, layout.genome, spec)
        for place in of_plots:
            column = whole.names.index(names[place])
            values = whole.matrix[:, column].toarray() * whole.scales[column]
            values /= design.scales[trials + place]
            others[:, place] = values[count:] - values[0] + own[0, place]
    return sparse.vstack([own, sparse.csr_array(others)], format="csr")
