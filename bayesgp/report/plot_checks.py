"""Plots that check a posterior: calibration, identification, predictive checks, sensitivity."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import bdtr

from bayesgp.errors import InputError
from bayesgp.report import canvas as c

if TYPE_CHECKING:
    from bayesgp.assess.calibrate import Calibration
    from bayesgp.assess.examine import Examination

_MOST_PANELS = 16


def with_traits(table: pd.DataFrame) -> pd.DataFrame:
    """A `table` of a calibration, with any trait named in its `quantity`."""
    if "trait" not in table:
        return table
    return table.assign(quantity=(table["trait"] + ", " + table["quantity"]).str.lstrip(", "))


def calibration(result: Calibration) -> c.Figure:
    """How often the posterior's intervals, and REML's ± z SE, hold the truth, with two Monte
    Carlo errors either side."""
    coverage = with_traits(result.coverage)
    levels, names = dict(list(coverage.groupby("level"))), coverage["quantity"].unique().tolist()
    figure, axes = c.panels(
        len(levels), 0.2 + 0.3 * len(names), left=c.room(names), gap=0.4, top=0.65
    )
    methods = {"posterior": (c.WHOLE, "o", -0.15), "reml": (c.series(1)["color"], "D", 0.15)}
    for ax, (level, part) in zip(axes, levels.items(), strict=True):
        rows = c.name_rows(ax, names, show=ax is axes[0])
        part = part.set_index("quantity").loc[names]
        for method, (tint, marker, shift) in methods.items():
            error = 2 * part[f"{method}_se"]
            ax.errorbar(part[method], rows + shift, xerr=error, fmt=marker, c=tint, ms=4, lw=1.3)
        c.guide(ax, x=level, tint=c.INK)
        c.name(ax, f"{level:.0%} intervals", "Share that hold the truth")
    entries = {"Posterior": c.stroke(*methods["posterior"][:2])}
    c.key(figure, entries | {"REML": c.stroke(*methods["reml"][:2])})
    return figure


def calibration_ranks(result: Calibration) -> c.Figure:
    """The truth's rank among the draws, which is uniform if the sampler is right. A bar falls in
    the band 99% of the time. Of many quantities, the sixteen least uniform are shown."""
    from bayesgp.assess.recovery import RANKS

    every = with_traits(result.ranks)
    tests = with_traits(result.uniformity).nsmallest(_MOST_PANELS, "p").sort_index()
    figure, axes = c.panels(len(tests), 0.85, left=0.3, gap=0.35, below=0.3)
    for ax, row in zip(axes, tests.itertuples(), strict=True):
        ranks = every["rank"][every["quantity"] == row.quantity]
        bins = 10 if len(ranks) >= 50 else 4
        counts, edges = np.histogram(ranks, bins, (0, RANKS))
        below = bdtr(np.arange(len(ranks) + 1), len(ranks), 1 / bins)
        band = np.searchsorted(below, [0.005, 0.995])
        ax.axhspan(*band, color=c.PALE, lw=0)
        tint = c.colour(row.quantity.removeprefix("line value: "))
        ax.stairs(counts, edges, fill=True, facecolor=(tint, 0.4), edgecolor=tint, linewidth=1.3)
        ax.set(xlim=(0, RANKS), ylim=(0, 1.2 * max(*band, *counts)), xticks=[0, RANKS // 2, RANKS])
        c.no_scale(ax)
        c.name(ax, row.quantity + " ✗" * (not row.passed), tint=c.INK if row.passed else c.ALERT)
    return figure


def identification(result: Examination) -> c.Figure:
    """Each share's posterior over its prior; a hollow dot is a share that the data hardly moved."""
    table = result.identification
    if table.empty:
        raise InputError("This plot needs a prior that can be drawn from.")
    figure, ax, rows = c.rows((table["term"] + " of " + table["of"]).tolist(), 0.24)
    ax.hlines(rows, table["prior_lower"], table["prior_upper"], color=c.PALE, lw=9, zorder=1)
    tints, lost = [*map(c.colour, table["term"])], ~table["identified"].to_numpy(bool)
    c.intervals(ax, rows, table["mean"], table["lower"], table["upper"], tints)
    (hollow,) = ax.plot(table["mean"][lost], rows[lost], "o", c=c.INK, mfc="white", ms=6, zorder=4)
    c.name(ax, x="Share")
    entries = {"Posterior, 95% interval": c.stroke(c.WHOLE, "o"), "Prior": c.swatch(c.PALE)}
    c.key(figure, entries | {"Not identified": hollow})
    return figure


def predictive_check(result: Examination) -> c.Figure:
    """Quantiles of the records, less the fixed effects, against those of replicated data."""
    table = result.quantiles
    figure, (ax,) = c.panels(1, 2.4, top=0.4)
    ax.fill_between(table["mean"], table["lower"], table["upper"], color=c.PALE, linewidth=0)
    ax.plot(table["mean"], table["observed"], "o", color=c.WHOLE, ms=4)
    c.name(ax, x="Quantile that the model expects", y="Observed quantile")
    entries = {"The records": c.stroke(c.WHOLE, "o", ""), "95% of replicates": c.swatch(c.PALE)}
    c.key(figure, entries)
    return figure


def sensitivity(result: Examination) -> c.Figure:
    """The posterior of the heritability, and of the epistatic share, under other priors."""
    table = result.sensitivity
    if table.empty:
        raise InputError("No other prior was tried. Run examine with its default priors.")
    wholes = table[table["quantity"].isin(["heritability", "epistatic_share"])]
    parts, names = (
        dict(list(wholes.groupby("quantity", sort=False))),
        table["prior"].unique().tolist(),
    )
    figure, axes = c.panels(len(parts), 0.2 + 0.26 * len(names), left=c.room(names), gap=0.5)
    for ax, (quantity, part) in zip(axes, parts.items(), strict=True):
        rows = c.name_rows(ax, part["prior"].tolist(), show=ax is axes[0])
        c.intervals(ax, rows, part["mean"], part["lower"], part["upper"], c.WHOLE)
        ax.set_xlim(0, 1)
        c.name(ax, quantity.replace("_", " ").capitalize(), "Posterior mean, 95% interval")
    return figure
