"""Maps of each trial's plots, trend and residuals."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib import colormaps

from bayesgp.data.field_layout import POSITIONS, grid_steps
from bayesgp.errors import InputError
from bayesgp.report import canvas as c

if TYPE_CHECKING:
    from bayesgp.breeding.blues import Blues
    from bayesgp.inference.estimate import Reml
    from bayesgp.inference.trials.tables import TrialTables
    from bayesgp.results.fit import Fit

_MAPS = {"value": "Plots", "trend": "Trend", "residual": "Residuals"}
_COLOURS = colormaps["RdYlBu"].with_extremes(bad="#eceef1")
_COLOUR_SDS = 2.5  # SDs, from the middle of the colours to each end
_WIDEST = 200  # a field with more rows or columns than this is drawn without its empty ones
_GAP = 0.08


def fields(result: Blues | Fit | Reml | TrialTables) -> c.Figure:
    """Each trial's plots, trend and residuals, from red (low) to blue (high). Flagged trials first.

    All the maps are images on one pair of axes, in inches, since axes are slow to draw.
    """
    source: Any = getattr(result, "trial_tables", result)
    if source is None or (field := source.field) is None:
        raise InputError("These trials have no field to map. Add the columns 'row' and 'column'.")
    trials = source.environments.sort_values("flag", key=lambda flag: flag == "", kind="stable")
    plots = field.groupby("environment")
    across = 1 if len(trials) <= 3 else 2 if len(trials) <= 24 else 3
    slot, size = c.WIDTH / across, 11 - across
    wide = slot / 3 - _GAP * 5 / 3
    tall = 0.8 * wide
    height = 0.25 + (tall + 0.5) * -(-len(trials) // across)
    figure = c.Figure((c.WIDTH, height), dpi=100, facecolor="white")
    ax = figure.add_axes((0, 0, 1, 1), xlim=(0, c.WIDTH), ylim=(height, 0))
    ax.set_axis_off()
    for number, trial in enumerate(trials.to_dict("records")):
        down, along = divmod(number, across)
        x, y = along * slot + _GAP, 0.25 + down * (tall + 0.5)
        facts = [f"h² {trial['heritability']:.2f}", f"CV {trial['cv']:.1f}%", trial["flag"]]
        facts = [fact for fact in facts if fact and "nan" not in fact]
        title = f"{c.plain(trial['environment'], 96 // across)}\n{', '.join(facts)}"
        ax.text(x, y + 0.36, title, size=size, va="bottom", c=c.ALERT if trial["flag"] else c.INK)
        own = plots.get_group(trial["environment"])
        for k, (name, grid) in enumerate(zip(_MAPS.values(), _grids(own), strict=True)):
            left = x + k * (wide + _GAP)
            where = (left, left + wide, y + 0.4 + tall, y + 0.4)
            ax.imshow(_COLOURS(grid, bytes=True), extent=where, aspect="auto", interpolation="none")
            if not down:
                ax.text(left + wide / 2, 0.16, name, size=size, ha="center", weight="bold", c=c.INK)
    return figure


def _grids(plots: pd.DataFrame) -> np.ndarray:
    """The three maps of a trial, scaled from 0 to 1, with its fields side by side.

    Where the records give one direction only, or just blocks, the plots of each lie in a line.
    They go by name there, since an order by value would look like a trend.
    """
    values = plots[list(_MAPS)]
    spread = plots[["value", "value", "residual"]].std().to_numpy()
    values = 0.5 + (values - values.mean()) / (2 * _COLOUR_SDS * np.where(spread > 0, spread, 1))
    known = [name for name in POSITIONS if name in plots and plots[name].nunique() > 1]
    plots = plots.dropna(subset=known).sort_values([*plots.filter(["block", "line"])])
    labels = plots.reindex(columns=["field", "block"], fill_value="")
    place = {name: grid_steps(plots[name].to_numpy(float)) for name in known}
    place = place or {"column": pd.factorize(labels["block"])[0]}
    for name in set(POSITIONS) - set(place):
        place[name] = plots.groupby([labels["field"], *place.values()]).cumcount().to_numpy()
    row, column = (
        place[name] if place[name].max() < _WIDEST else np.unique_inverse(place[name])[1]
        for name in POSITIONS
    )
    column = column + pd.factorize(labels["field"], sort=True)[0] * (column.max() + 2)
    grids = np.full((len(_MAPS), row.max() + 1, column.max() + 1), np.nan)
    grids[:, row, column] = values.loc[plots.index].T
    return grids
