"""A model's plots: its records, and then those of the checks and other lines without genotypes."""

import copy
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayesgp.data.ungenotyped import joined
from bayesgp.io.records import Records
from bayesgp.linalg.matrices import members_of
from bayesgp.model.design import Design, build_design
from bayesgp.model.layout import Layout, combined
from bayesgp.model.spec import Spec

_ENOUGH = 20  # degrees of freedom, with which a trial counts fully toward the typical variance


class Plots:
    """Those of the `records`, at any `places` in their fields, and with a known `weight` each.

    Attributes
    ----------
    table
        Each plot's line, environment, value and layout.
    names, ungenotyped
        Those of the trials, and of the lines without genotypes.
    trial, line, cell, unit, other
        Each plot's codes. It has a unit or a place in `ungenotyped`, and the other code is -1.
    group
        Each plot's place among the residual variances in θ.
    sums, cell_sums
        The matrices that sum the plots into their trials and cells.
    fixed
        The plots' rows of X, without the trials' means.
    """

    def __init__(
        self,
        records: Records,
        places: pd.DataFrame | None,
        layout: Layout,
        design: Design,
        spec: Spec,
        weight: np.ndarray,
    ) -> None:
        both, self._layout, self.weight = joined(records), layout, weight
        self.names = np.array(layout.environments, object)
        self.fixed = _fixed_rows(both, layout, design, spec)
        self._lay_out(pd.concat([both.table[["line", "environment", "value"]], places], axis=1))

    def _lay_out(self, table: pd.DataFrame) -> None:
        layout, records = self._layout, len(self._layout.line)
        self.table = table
        self.weight, self.fixed = self.weight[: len(table)], self.fixed[: len(table)]
        self.trial = pd.Index(self.names).get_indexer(table["environment"])
        other, self.ungenotyped = pd.factorize(table["line"][records:], sort=True)
        self.other = np.append(np.full(records, -1), other)
        self.line = np.append(layout.line, len(layout.centre) + other)
        self.unit = np.append(layout.unit, np.full(len(other), -1))
        self.cell = combined(self.line, self.trial)
        self.group = self.trial * layout.group.any()
        self.sums, self.cell_sums = members_of(self.trial), members_of(self.cell)

    def with_values(self, values: np.ndarray) -> Self:
        """The same plots with other `values`. Ungenotyped ones that get none are left out."""
        other = copy.copy(self)
        if len(values) < len(self.table):
            other._lay_out(self.table[: len(values)])
        other.table = other.table.assign(value=values)
        return other

    @property
    def values(self) -> np.ndarray:
        """Those of the plots."""
        return self.table["value"].to_numpy(float)

    @property
    def means(self) -> np.ndarray:
        """Each trial's plain mean."""
        return np.bincount(self.trial, self.values) / np.bincount(self.trial)

    @property
    def design(self) -> sparse.csr_array:
        """The plots' rows of X."""
        return sparse.hstack([self.sums.T, self.fixed], format="csr")

    @property
    def of_units(self) -> sparse.csr_array:
        """Plots × units, with a 1 where a plot has the unit's value."""
        return members_of(self.unit + 1)[1:].T.tocsr()

    @property
    def of_ungenotyped(self) -> sparse.csr_array:
        """The same for the lines without genotypes."""
        return members_of(self.other + 1)[1:].T.tocsr()

    def typical_variance(self, residuals: np.ndarray) -> float:
        """The geometric mean over the trials of the variance of the records' `residuals`."""
        trial = self.trial[: len(residuals)]
        freedom, squares = np.bincount(trial) - 1, np.bincount(trial, residuals**2)
        weights = np.minimum(freedom, _ENOUGH) * (squares > 1e-12 * squares.max())
        variances = np.where(weights > 0, squares / np.maximum(freedom, 1), 1)
        return float(np.exp(np.average(np.log(variances), weights=weights)))

    def describe(self) -> list[str]:
        """Those without genotypes, in words."""
        plots, lines = (self.other >= 0).sum(), len(self.ungenotyped)
        return [f"        and {plots:,} plots of {lines:,} lines without genotypes"] * bool(lines)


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
