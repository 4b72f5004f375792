"""Plots for records that are not Gaussian."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex

from bayesgp.report import canvas as c

if TYPE_CHECKING:
    from bayesgp.results.fit import Fit

_MOST_KEYS, _REPLICATES = 6, 200
_LEVELS = np.array([0.002, 0.005, *np.arange(1, 100) / 100, 0.995, 0.998])


def chances(table: pd.DataFrame) -> c.Figure:
    """A bar for each line of a `table` of lines × classes, parted by the chance of each class."""
    figure, ax, rows = c.rows(list(table.index), 0.22)
    tints = [to_hex(own) for own in colormaps["viridis"](np.linspace(0.95, 0.1, table.shape[1]))]
    starts = table.cumsum(axis=1) - table
    ax.barh(
        np.repeat(rows, table.shape[1]),
        table.to_numpy().ravel(),
        left=starts.to_numpy().ravel(),
        color=tints * len(table),
    )
    ax.set_xlim(0, 1)
    c.name(ax, x="Chance")
    shown = np.unique(np.linspace(0, len(tints) - 1, _MOST_KEYS).round().astype(int))
    c.key(figure, {c.plain(table.columns[k], 14): c.swatch(tints[k]) for k in shown})
    return figure


def replicates(fit: Fit) -> c.Figure:
    """The records against their replicates: each class's share, or else the quantiles."""
    own = fit.family_draws
    assert own
    family, rng = own.family, np.random.default_rng([fit.seed, 5])
    some = np.linspace(0, len(own.points) - 1, _REPLICATES).astype(int)
    both = np.vstack([family.y, family.draw(own.predictor[some], rng=rng, **own.given(some))])
    if len(shares := family.statistics(both)) > 1:
        figure, ax, rows = c.rows([name.removeprefix("share of ") for name in shares], 0.22)
        observed, *copies = np.transpose([*shares.values()])
        middle, lower, upper = np.quantile(copies, [0.5, 0.025, 0.975], axis=0)
        c.intervals(ax, rows, middle, lower, upper, c.GREY)
        ax.scatter(observed, rows, s=14, c=c.ALERT, zorder=4)
        c.name(ax, x="Share of the records in each class")
    else:
        figure, (ax,) = c.panels(1, top=0.5)
        observed, *copies = np.quantile(both / family.size, _LEVELS, axis=1).T
        middle, lower, upper = np.quantile(copies, [0.5, 0.025, 0.975], axis=0)
        ax.fill_between(middle, lower, upper, color=c.GREY, alpha=0.4, linewidth=0)
        c.cloud(ax, middle, observed, c.ALERT, 4, 1)
        c.name(ax, x="Quantile of the replicates", y="Quantile of the records")
    entry = c.stroke(c.GREY, "o") if len(shares) > 1 else c.swatch(c.GREY, 0.4)
    c.key(figure, {"Records": c.stroke(c.ALERT, "o", ""), "Replicates": entry})
    return figure
