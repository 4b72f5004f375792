"""The trials of a one-stage model, each with its own scale, precision and layout.

    y = mean_t + s_t (x + Xβ + v + e),      e ~ N(0, R_t)

x is the sum of the kernel terms, and v the independent value of a line without genotypes. R_t is
the trial's `FieldCovariance`: its residual, line × environment, blocks, rows, columns and trend.
`trial_prior` pools each of these parameters. Over the typical trials, the scales s_t have a
geometric mean of 1, and the residual and line × environment have the geometric means that θ holds.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from bayesgp.data.field_layout import LAYOUT, layout_terms, read_layout
from bayesgp.data.trial_checks import check_trials, flag_notes, typical_trials
from bayesgp.data.ungenotyped import complete_ungenotyped, joined, with_ungenotyped
from bayesgp.errors import Note
from bayesgp.families.choice import GAUSSIAN
from bayesgp.io.records import Records
from bayesgp.model.design import Design
from bayesgp.model.field_covariance import TREND, FieldCovariance
from bayesgp.model.genome import Genome
from bayesgp.model.inputs import Extras
from bayesgp.model.layout import Layout, combined, levels_of
from bayesgp.model.plots import Plots
from bayesgp.model.spec import Spec
from bayesgp.model.trial_prior import CELLS, RESIDUAL, SCALE, is_variance

MOST_PLOTS = 2000  # in a trial with a trend, whose cost is cubic in them
MOST_UNGENOTYPED = 2000  # lines under a family, whose sampler holds a dense matrix of them
LEAST_VARIANCE = 1e-10  # counted into each plot's square, so that equal values keep a variance
_ORDER = (RESIDUAL, CELLS, *LAYOUT, TREND, "row_range", "column_range")


def with_layout(
    records: Records, genome: Genome, spec: Spec, extras: Extras
) -> tuple[Records, pd.DataFrame | None]:
    """The `records` with the ungenotyped ones that stay, and the layout of them all. One trial with
    no design needs no model of trials, and has neither.

    Blocks that are among the factors of `spec`, or that an added term has, are left to those.
    """
    plain = replace(records, ungenotyped=None), None
    stated = spec.pool_replicates or spec.residual_by_environment is not None
    if (stated and not spec.factor_analytic) or extras.error_covariance is not None:
        return plain
    given = (*spec.covariates, *filter(None, [spec.weights]))
    numbers = [name for name in given if pd.api.types.is_numeric_dtype(records.column(name))]
    factors = [*spec.factors, *(name for name in given if name not in numbers)]
    family = spec.new_family()
    others = complete_ungenotyped(records, factors, [*numbers, *family.columns])
    most = None if spec.family == GAUSSIAN else MOST_UNGENOTYPED
    kept = with_ungenotyped(
        records, others, lambda own: family.screened(own, genome.genotypes, **spec.screening), most
    )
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
    kept = kept.using("rep", *headers)
    return replace(kept, notes=(*kept.notes, *notes)), places


class Trials(Plots):
    """The plots of Gaussian trials, and their covariances.

    Attributes
    ----------
    rows, covariances, with_trend, columns
        Each trial's plots, their covariance, whether it has a trend, and its places among `terms`.
    terms, has, powers
        The parameters of the covariances; which trials have each; and the power of a trial's scale
        that takes it from the common scale to the trial's own. The first `noise` are in θ.
    blocks
        The `independent` effects of the trials without a trend.
    typical
        The trials that count toward the geometric means. A failed one would drag them down.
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
        self.cell_term, self.noise = layout.cell_term, 1 + layout.cell_term
        super().__init__(records, places, layout, design, spec, weight)
        self.flags = check_trials(self.trial, self.line, self.values)["flag"].to_numpy()
        self.typical = typical_trials(self.flags, self.trial)

    def _lay_out(self, table: pd.DataFrame) -> None:
        super()._lay_out(table)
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

    def deviations(self, variance_unit: float) -> np.ndarray:
        """The plots less their trials' `means`, in standard units, and alike in every unit."""
        return np.round((self.values - self.means[self.trial]) / np.sqrt(variance_unit), 10)

    @property
    def loadings(self) -> sparse.csr_array:
        """Plots × (units, columns of `fixed`, ungenotyped lines): what adds up to x + Xβ + v."""
        return sparse.hstack([self.of_units, self.fixed, self.of_ungenotyped], format="csr")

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
        return [f"Trials: {what} {', '.join(parts)}", *super().describe()]

    def _covariance(self, number: int) -> FieldCovariance:
        rows = self.rows[number]
        factors, axes, fields = layout_terms(self.table.iloc[rows])
        if self.cell_term:
            factors[CELLS] = np.unique(self.cell[rows], return_inverse=True)[1]
        if axes and len(rows) > MOST_PLOTS:
            axes = {}
            self._too_large.append(self.names[number])
        return FieldCovariance(factors, axes, fields, self.weight[rows])
