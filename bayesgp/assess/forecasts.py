"""Folds that part a line's records: how well each trial is predicted, and what line means achieve.

A line that was grown elsewhere can be predicted with no marker at all, by its mean there. That is
the figure for a model to beat.
"""

import numpy as np
import pandas as pd

from bayesgp.assess.refit import Predictions
from bayesgp.assess.scores import line_targets
from bayesgp.io.records import Records
from bayesgp.solvers.mixed import MixedModel

_CELL = ["line", "environment"]
_LEAST_LINES = 5  # in a trial, for a correlation within it


def line_means(model: MixedModel, training: Records) -> pd.Series:
    """Each genotyped line's mean in the `training` records, less the trials' effects. A line with
    no record has the average, zero."""
    return line_targets(model, training)["observed"].reindex(model.genome.lines, fill_value=0.0)


def held_cells(
    held: Records, training: Records, means: pd.Series, own: Predictions
) -> pd.DataFrame:
    """`line, environment, observed, predicted, line_mean` for each held-out cell.

    All three are deviations from the trial's level, as the `training` records tell it if they can.
    """
    cells = held.table.groupby(_CELL)["value"].mean().rename("observed").to_frame()
    known = training.table["value"] - means[training.table["line"]].to_numpy()
    lines, environments = (cells.index.get_level_values(name) for name in _CELL)
    level = known.groupby(training.table["environment"]).mean().reindex(environments).to_numpy()
    if records := own.records or own.cells:
        predicted = pd.DataFrame(records).groupby(_CELL)["predicted"].mean()
        cells["predicted"] = _less_level(predicted.reindex(cells.index), level)
    else:
        by_line = pd.Series(own.lines["predicted"], means.index[own.lines["line"]])
        cells["predicted"] = by_line[lines].to_numpy()
    cells["observed"] = _less_level(cells["observed"], level)
    return cells.assign(line_mean=means[lines].to_numpy()).reset_index()


def _less_level(values: pd.Series, level: np.ndarray) -> pd.Series:
    return values - np.where(
        np.isnan(level), values.groupby("environment").transform("mean"), level
    )


def beside_line_means(lines: pd.DataFrame, cells: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """For each group: the accuracy of `line_means`; and the mean correlation within a trial,
    weighted by its cells, of the model (`within_trials`) and of the line means."""
    table = _correlations(lines, by, "line_mean", "target")["r"].rename("line_means").to_frame()
    for name, column in (("within_trials", "predicted"), ("line_means_within_trials", "line_mean")):
        each = _correlations(cells.dropna(), [*by, "environment"], column, "observed")
        each = each[each["count"] >= _LEAST_LINES].fillna(0)  # no spread ranks as chance does
        sums = each.assign(r=each["r"] * each["count"]).groupby(by).sum()
        table[name] = sums["r"] / sums["count"]
    return table.reset_index()


def _correlations(table: pd.DataFrame, by: list[str], first: str, second: str) -> pd.DataFrame:
    keys = [table[name] for name in by]
    x, y = (table[name] - table[name].groupby(keys).transform("mean") for name in (first, second))
    sums = pd.DataFrame({"xy": x * y, "xx": x * x, "yy": y * y, "count": 1}).groupby(keys).sum()
    spread = sums["xx"].where(sums["xx"] > 1e-20 * sums["yy"])
    return sums.assign(r=sums["xy"] / np.sqrt(spread * sums["yy"]))
