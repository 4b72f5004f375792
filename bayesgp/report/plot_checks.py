"""Plots that check a posterior: calibration, identification, predictive checks, sensitivity."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import bdtr, stdtrit

from bayesgp.errors import InputError
from bayesgp.report import canvas as c
from bayesgp.report.glossary import check_of

if TYPE_CHECKING:
    from bayesgp.assess.calibrate import Calibration
    from bayesgp.assess.examine import Examination

_MOST_PANELS = 16


def with_traits(table: pd.DataFrame) -> pd.DataFrame:
    """A `table` of a calibration, with any trait named in its `quantity`."""
    if "trait" not in table:
        return table
    return table.assign(quantity=(table["trait"] + ", " + table["quantity"]).str.lstrip(", "))


def judged(result: Calibration) -> pd.DataFrame:
    """The coverage, with the `least` and `most` that chance allows, and whether it is `within`.

    The rows share one chance of a false alarm. A single quantity's range is binomial. The lines of
    a simulation are not independent, so theirs is Student's, from the spread of the simulations.
    """
    from bayesgp.assess.calibrate import FALSE_ALARMS

    table, runs = with_traits(result.coverage), result.ranks["simulation"].nunique()
    tail, level = FALSE_ALARMS / len(table) / 2, table["level"].to_numpy()
    below = bdtr(np.arange(runs + 1), runs, level[:, None])
    margin = -stdtrit(runs - 1, tail) * table["posterior_se"]
    of_lines = table["quantity"].str.contains("line value: ")
    least = np.where(of_lines, level - margin, (below < tail).sum(axis=1) / runs).clip(0, 1)
    most = np.where(of_lines, level + margin, (below < 1 - tail).sum(axis=1) / runs).clip(0, 1)
    within = table["posterior"].between(least - 1e-9, most + 1e-9)
    return table.assign(least=least, most=most, within=within)


def calibration(result: Calibration) -> c.Figure:
    """How often the posterior's intervals, and REML's ± z SE, hold the truth. The bands are the
    ranges that chance allows."""
    coverage = judged(result)
    levels, names = dict(list(coverage.groupby("level"))), coverage["quantity"].unique().tolist()
    figure, axes = c.panels(
        len(levels), 0.2 + 0.24 * len(names), left=c.room(names), gap=0.4, top=0.65
    )
    for ax, (level, part) in zip(axes, levels.items(), strict=True):
        rows = c.name_rows(ax, names, show=ax is axes[0])
        part = part.set_index("quantity").loc[names]
        ax.hlines(rows, part["least"], part["most"], color=c.PALE, linewidth=12, zorder=1)
        tints = np.where(part["within"], c.WHOLE, c.ALERT)
        ax.scatter(part["posterior"], rows, 26, tints, zorder=3, linewidths=0)
        ax.plot(part["reml"], rows, "|", color=c.GREY, ms=9, mew=1.6)
        c.guide(ax, x=level, tint=c.INK)
        c.name(ax, f"{level:.0%} intervals", "Share that hold the truth")
    entries = {"Posterior": c.stroke(c.WHOLE, "o", ""), "Allowed by chance": c.swatch(c.PALE)}
    if not coverage["within"].all():
        entries["Outside that"] = c.stroke(c.ALERT, "o", "")
    if coverage["reml"].notna().any():
        entries[check_of(result.details["options"])] = c.stroke(c.GREY, "|", "")
    c.key(figure, entries)
    return figure


def calibration_ranks(result: Calibration) -> c.Figure:
    """The truth's rank among the draws, which is uniform if the sampler is right, with the test of
    that. Of many quantities, the sixteen least uniform are shown."""
    from bayesgp.assess.recovery import RANKS

    every = with_traits(result.ranks)
    tests = with_traits(result.uniformity).nsmallest(_MOST_PANELS, "p").sort_index()
    figure, axes = c.panels(len(tests), 0.85, left=0.3, gap=0.35)
    for ax, row in zip(axes, tests.itertuples(), strict=True):
        ranks = every["rank"][every["quantity"] == row.quantity]
        counts, edges = np.histogram(ranks, 10 if len(ranks) >= 50 else 4, (0, RANKS))
        tint = c.WHOLE if row.passed else c.ALERT
        ax.stairs(counts, edges, fill=True, facecolor=(tint, 0.4), edgecolor=tint, linewidth=1.3)
        c.guide(ax, y=counts.mean(), tint=c.INK)
        ax.set(xlim=(0, RANKS), ylim=(0, 1.2 * counts.max()), xticks=[0, RANKS // 2, RANKS])
        c.no_scale(ax)
        verdict = f"p = {row.p:.2g}: {'passes' if row.passed else 'fails'}"
        c.name(ax, row.quantity, verdict, tint=c.INK if row.passed else c.ALERT)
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
    parts = dict(list(wholes.groupby("quantity", sort=False)))
    names = table["prior"].unique().tolist()
    figure, axes = c.panels(len(parts), 0.2 + 0.26 * len(names), left=c.room(names), gap=0.5)
    for ax, (quantity, part) in zip(axes, parts.items(), strict=True):
        rows = c.name_rows(ax, part["prior"].tolist(), show=ax is axes[0])
        c.intervals(ax, rows, part["mean"], part["lower"], part["upper"], c.WHOLE)
        ax.set_xlim(0, 1)
        c.name(ax, quantity.replace("_", " ").capitalize(), "Posterior mean, 95% interval")
    return figure
