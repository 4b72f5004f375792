"""What is reported of each trial and each plot, from draws or from REML's estimates."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
import pandas as pd

from bayesgp.data.field_layout import field_table
from bayesgp.data.trial_checks import check_trials, shown_trials
from bayesgp.inference.summary import COLUMNS, summarise
from bayesgp.inference.trials.draws import TrialDraws
from bayesgp.linalg.matrices import members_of
from bayesgp.model.plots import Plots
from bayesgp.model.trial_prior import CELLS, RESIDUAL, SCALE

_WORK = 3e10  # in cubed plots, that the expected trends may cost
_DRAWS = 48, 800  # the least and the most for those


class TrialTables(ABC):
    """Those of some `plots`, of whose trials the `typical` ones count toward the geometric means.
    `mapped` says that they have rows, columns or incomplete blocks."""

    def __init__(self, plots: Plots, typical: np.ndarray, mapped: bool) -> None:
        self._plots, self._typical, self._mapped = plots, typical, mapped

    @cached_property
    def environments(self) -> pd.DataFrame:
        """Each trial's size, mean, residual variance and scale; its checks; and whether it is
        `typical`."""
        plots, (residual, genetic, scale) = self._plots, self._by_trial()
        values, trend = self._by_plot[["value", "trend"]].to_numpy().T
        sizes = np.bincount(plots.trial)
        of_a_plot = residual * np.bincount(plots.trial, 1 / plots.weight) / sizes
        table = {
            "environment": plots.names,
            "records": sizes,
            "lines": plots.table.groupby(plots.trial)["line"].nunique().to_numpy(),
            "mean": plots.means,
            "residual": residual,
            "scale": scale,
        }
        checks = check_trials(plots.trial, plots.line, values, trend, of_a_plot, genetic)
        return pd.DataFrame(table).join(checks).assign(typical=self._typical)

    @property
    def field(self) -> pd.DataFrame | None:
        """Each plot's layout, value, trend and residual, if they are `mapped`. The trend is the
        expected sum of all the layout's effects."""
        if not self._mapped:
            return None
        effects = self._by_plot.drop(columns="value")
        table = field_table(self._plots.table.assign(value=self._by_plot["value"]), effects)
        return table.sort_values(list(table.columns.drop(["line", *effects])), ignore_index=True)

    @property
    def parameters(self) -> pd.DataFrame:
        """`environment, term`, and the `estimate` of `own_draws`, with any interval."""
        return _with_summary(*self.own_draws).rename(columns={"mean": "estimate"})

    @property
    def ungenotyped(self) -> pd.DataFrame:
        """The values of the lines without genotypes, as deviations from the others' mean."""
        return _with_summary(pd.DataFrame({"line": self._plots.ungenotyped}), self._of_others())

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """All that apply, under the names of their files."""
        tables = {"environments": self.environments, "field_variances": self.parameters}
        if (field := self.field) is not None:
            tables["field"] = field
        return tables | ({"ungenotyped": self.ungenotyped} if len(self._plots.ungenotyped) else {})

    def shown(self) -> dict[str, pd.DataFrame]:
        """What a command prints, by title."""
        return shown_trials(self.environments, self.parameters)

    @property
    @abstractmethod
    def own_draws(self) -> tuple[pd.DataFrame, np.ndarray]:
        """The `environment` and `term` of each of the trials' own parameters, and draws × those.
        Variances are in the trial's units, and correlations are of neighbours."""

    @property
    @abstractmethod
    def _by_plot(self) -> pd.DataFrame:
        """Each plot's `value`, `trend` and `residual`."""

    @abstractmethod
    def _by_trial(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each trial's residual variance; its genetic one, with the interactions; and its scale."""

    @abstractmethod
    def _of_others(self) -> np.ndarray:
        """Draws × lines of `ungenotyped`."""


class NormalTrialTables(TrialTables):
    """Those of some `draws` of Gaussian trials."""

    def __init__(self, draws: TrialDraws) -> None:
        self.draws, self._of, self._logs = draws, draws.model.trial_variables, draws.logs
        self._trials, self._size = self._of.trials, np.sqrt(draws.model.variance_unit)
        mapped = bool(set(self._trials.terms) - {RESIDUAL, CELLS, "block"})
        super().__init__(self._trials, self._trials.typical, mapped)

    @cached_property
    def own_draws(self) -> tuple[pd.DataFrame, np.ndarray]:
        of = self._of
        listed = of.has & ((np.array(of.terms) != SCALE) | of.pooled)
        (trial, term), values = np.nonzero(listed), np.exp(self._logs + of.log_units)[:, listed]
        terms = pd.Series(np.array(of.terms)[term]).str.replace("_range", "_correlation")
        values = np.where(terms.str.endswith("_correlation"), np.exp(-1 / values), values)
        return pd.DataFrame({"environment": self._trials.names[trial], "term": terms}), values

    def _by_trial(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        values = np.exp(self._logs + self._of.log_units)
        genetic = self._spread_of_lines() * values[..., -1] ** 2
        genetic += values[..., 1] * self._trials.cell_term
        scale = np.exp(self._logs[..., -1].mean(axis=0))
        return values[..., 0].mean(axis=0), genetic.mean(axis=0), scale

    def _of_others(self) -> np.ndarray:
        count, effects = len(self._trials.ungenotyped), self.draws.effects
        level = effects[:, : self._trials.unit.max() + 1].mean(axis=1, keepdims=True)
        return self._size * (effects[:, effects.shape[1] - count :] - level)

    def _spread_of_lines(self) -> np.ndarray:
        """Draws × trials: the variance of the values of a trial's lines, on the common scale.
        REML's are shrunk, so there each gets its error variance too."""
        trials, effects = self._trials, self.draws.effects.T
        own = np.ones(len(effects))  # the user's covariates are no part of a line
        own[trials.unit.max() + 1 :][: trials.fixed.shape[1]] = (
            self.draws.model.design.line_column[len(trials.names) :] >= 0
        )
        first = np.unique(trials.cell, return_index=True)[1]
        loadings, shares = self.draws.errors.loadings[first] * own, members_of(trials.trial[first])
        shares = shares / shares.sum(axis=1)[:, None]
        squares = shares @ loadings.power(2) @ self.draws.error_variances
        found = [
            shares @ values**2 - (shares @ values) ** 2
            for values in (loadings @ effects[:, some] for some in self.draws.blocks())
        ]
        return (np.hstack(found).T + squares) * self._size**2

    @cached_property
    def _by_plot(self) -> pd.DataFrame:
        trials, total = self._trials, np.zeros((2, len(self._trials.trial)))
        work = max(
            1, (np.bincount(trials.trial)[trials.with_trend] ** 3.0).sum(), 2000 * len(trials.trial)
        )
        count = min(len(self._logs), int(np.clip(_WORK / work, *_DRAWS)))
        chosen = np.linspace(0, len(self._logs) - 1, count).astype(int)
        for at, errors in map(self.draws.at, self.draws.blocks(chosen)):
            residual, cell = at.parts(errors)
            trend = errors - residual - cell - at.means(errors).T[trials.trial]
            total += trend.sum(axis=1), residual.sum(axis=1)
        trend, residual = total * self._size / count
        return pd.DataFrame({"value": trials.values, "trend": trend, "residual": residual})


def _with_summary(table: pd.DataFrame, draws: np.ndarray) -> pd.DataFrame:
    if len(draws) == 1:
        return table.assign(mean=draws[0])
    return table.assign(**dict(zip(COLUMNS, summarise(draws), strict=True)))
