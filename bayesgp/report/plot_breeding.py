"""Plots of trials, training sets, selections, crosses and correlations between traits."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesgp.errors import InputError
from bayesgp.inference.summary import Z95
from bayesgp.report import canvas as c
from bayesgp.report.plot_environments import correlation_matrix
from bayesgp.report.plot_lines import ranked

if TYPE_CHECKING:
    from bayesgp.breeding.blues import Blues
    from bayesgp.breeding.chromosomes import ChromosomeValues
    from bayesgp.breeding.crosses import Crosses
    from bayesgp.breeding.experiment import Experiment
    from bayesgp.breeding.selection import Selection
    from bayesgp.breeding.training_set import TrainingSet
    from bayesgp.inference.traits.estimate import MultiTraitReml
    from bayesgp.results.joint_fit import MultiTraitFit

_MOST_PAIRED = 6  # traits, whose pairs each have a row


def blues(result: Blues, top: int = 20) -> c.Figure:
    """The BLUEs, each with the 95% interval of its deviation from their mean."""
    mean, half_width = result.blues["blue"], Z95 * result.blues["se_deviation"]
    table = result.blues.assign(mean=mean, lower=mean - half_width, upper=mean + half_width)
    return ranked(table, f"BLUE ({result.trait})", top=top)


def environments(result: Blues) -> c.Figure:
    """Each environment's residual SD against its mean."""
    table = result.environments
    figure, (ax,) = c.panels(1, 2.4)
    sd = np.sqrt(table["residual"])
    areas = 12 + 90 * table["records"] / table["records"].max()
    ax.scatter(table["mean"], sd, areas, c.WHOLE, alpha=0.6)
    for place in sd.nlargest(3).index if np.ptp(sd) else ():
        text = c.fitted(table["environment"][place], 1.5, 8)
        where = table["mean"][place], sd[place]
        side = "right" if where[0] > (table["mean"].min() + table["mean"].max()) / 2 else "left"
        ax.annotate(text, where, (0, 7), textcoords="offset points", ha=side, size=8)
    ax.margins(0.1)
    ax.set_ylim(0, 1.2 * sd.max() or 1)
    c.name(ax, "Environments", f"Mean ({result.trait})", f"Residual SD ({result.trait})")
    return figure


def training_curve(result: TrainingSet) -> c.Figure:
    """The targets' expected reliability against the size of the training set."""
    curve = result.curve
    figure, (ax,) = c.panels(1, 2.6, top=0.4)
    entries = {}
    (entries[result.method],) = ax.plot(curve["size"], curve["reliability"], c=c.WHOLE, lw=2)
    (entries["Random sets"],) = ax.plot(curve["size"], curve["random"], "--", color=c.GREY)
    (entries["This set"],) = ax.plot(result.size, result.reliability, "o", color=c.INK)
    ax.set(xlim=(0, None), ylim=(0, None))
    c.name(ax, x="Lines in the training set", y="Expected reliability")
    c.key(figure, entries)
    return figure


def training_methods(result: Experiment) -> c.Figure:
    """Paper 2's Figure 2: predictive ability ± SE against training size, for each method."""
    table = result.summary
    figure, (ax,) = c.panels(1, 2.9, top=0.65)
    c.key(figure, _abilities(ax, table[table["fixed_markers"] == "none"], "method"))
    c.name(ax, result.trait, "Lines in the training set", "Predictive ability")
    return figure


def fixed_markers(result: Experiment) -> c.Figure:
    """Predictive ability ± SE with and without fixed markers, in a panel for each method."""
    table = result.summary
    table = table[table.groupby("method")["fixed_markers"].transform("nunique") > 1]
    if table.empty:
        raise InputError("This experiment fixed no marker. Give fixed_markers or top_marker.")
    methods = table["method"].unique()
    entries: dict = {}
    figure, axes = c.panels(len(methods), 2.1, columns=3, gap=0.85, top=0.85)
    for ax, method in zip(axes, methods, strict=True):
        ax.sharey(axes[0])
        entries |= _abilities(ax, table[table["method"] == method], "fixed_markers")
        c.name(ax, method, "Lines in the training set", "Predictive ability")
    c.key(figure, entries)
    return figure


def selection(result: Selection, top: int = 20) -> c.Figure:
    """The best lines: their values, their chances of the top share, and their ranks."""
    table = result.table.head(top)
    figure, axes = c.panels(3, 0.2 + 0.19 * len(table), left=c.room(table["line"]), gap=0.35)
    for ax in axes:
        rows = c.name_rows(ax, table["line"].tolist(), show=ax is axes[0])
    c.intervals(axes[0], rows, table["mean"], table["lower"], table["upper"], c.WHOLE)
    c.name(axes[0], "Value", "As a deviation")
    axes[1].barh(rows, table["p_top"], 0.6, color=c.WHOLE)
    axes[1].set_xlim(0, 1)
    c.name(axes[1], f"Truly in the best {result.size:,}", "Probability")
    c.intervals(axes[2], rows, table["rank"], table["rank_lower"], table["rank_upper"], c.WHOLE)
    c.name(axes[2], "Rank", f"Among {len(result.table):,} candidates")
    return figure


def marked_parents(table: pd.DataFrame, which: str) -> pd.Series:
    """The names of crosses' parents "1" or "2", with † on those that have one record or none."""
    return table[f"parent{which}"] + np.where(table[f"records{which}"] < 2, " †", "")


def crosses(result: Crosses, top: int = 12) -> c.Figure:
    """The best crosses' usefulness with its interval, and which parent is the better in each
    subgenome. Parents complement each other where the points fall on both sides of zero."""
    table = result.table.head(top)
    first, second = (marked_parents(table, k) for k in "12")
    names = list(zip(first, "× " + second, strict=True))
    split = len(result.complementarity) > 0
    figure, axes = c.panels(1 + split, 0.2 + 0.34 * len(table), left=c.room(names), top=0.65)
    for ax in axes:
        rows = c.name_rows(ax, names, show=ax is axes[0])
    c.intervals(axes[0], rows, table["usefulness"], table["lower"], table["upper"], c.WHOLE)
    entries = {"Usefulness, 95% interval": c.stroke(c.WHOLE, "o")}
    (entries["Progeny mean"],) = axes[0].plot(table["mean"], rows, "|", c=c.INK, ms=8, mew=1.6)
    c.name(axes[0], "Usefulness", "Additive value, as a deviation")
    if split:
        parts = table[["parent1", "parent2"]].merge(result.complementarity)
        for place, (name, part) in enumerate(parts.groupby("subgenome")):
            style: dict = c.series(place) | {"color": c.colour(name), "linestyle": ""}
            (entries[name],) = axes[1].plot(part["value1"] - part["value2"], rows, ms=5.5, **style)
        c.guide(axes[1], x=0)
        c.name(axes[1], "Complementarity", "First parent's value less the second's")
    c.key(figure, entries)
    return figure


def chromosomes(result: ChromosomeValues) -> c.Figure:
    """The variance of each chromosome's values among the phenotyped lines."""
    table = result.variances.nlargest(45, "mean").sort_index()
    figure, ax, rows = c.rows(table["set"].tolist(), 0.2)
    tints = [*map(c.colour, table["set"])]
    c.intervals(ax, rows, table["mean"], table["lower"], table["upper"], tints)
    c.name(ax, x="Variance of the values")
    c.key(figure, {"Posterior mean, 95% interval": c.stroke(c.WHOLE, "o")})
    return figure


def correlations(result: MultiTraitFit | MultiTraitReml) -> c.Figure:
    """The genetic and residual correlations between traits, with any REML beside the posterior.
    Of many traits, the genetic ones as a matrix."""
    tables = {"genetic": result.correlations("genetic")}
    errors = result.covariances().query("term == 'residual' and trait1 != trait2")
    if len(errors):
        tables["residual"] = result.correlations("residual")
    if len(traits := result.model.traits) > _MOST_PAIRED:
        means = tables["genetic"].filter(["mean", "reml"]).iloc[:, 0].fillna(0).to_numpy()
        return correlation_matrix(traits, means, "Genetic correlations")
    pairs = tables["genetic"][["trait1", "trait2"]]
    names = list(zip(pairs["trait1"] + " and", pairs["trait2"], strict=True))
    height = 0.3 + 0.38 * len(names)
    figure, axes = c.panels(len(tables), height, left=c.room(names), gap=0.5, top=0.65)
    entries = {}
    for ax, (kind, table) in zip(axes, tables.items(), strict=True):
        rows, table = c.name_rows(ax, names, show=ax is axes[0]), pairs.merge(table, how="left")
        if "mean" in table:
            c.intervals(ax, rows - 0.1, table["mean"], table["lower"], table["upper"], c.WHOLE)
            entries["Posterior mean, 95% interval"] = c.stroke(c.WHOLE, "o")
        ax.errorbar(table["reml"], rows + 0.2, xerr=table["reml_se"], fmt="D", c=c.INK, ms=3, lw=1)
        c.guide(ax, x=0)
        ax.set_xlim(-1.03, 1.03)
        c.name(ax, kind.capitalize(), "Correlation")
    if tables["genetic"]["reml"].notna().any():
        entries["REML ± SE"] = c.stroke(marker="D")
    c.key(figure, entries)
    return figure


def _abilities(ax: Axes, table: pd.DataFrame, by: str) -> dict:
    """A line for each level of `by`, set a little apart so that the bars do not hide each other."""
    levels, sizes, entries = table[by].unique(), table["size"].unique(), {}
    apart = 0.04 * (np.ptp(sizes) or 1) / len(levels)
    for place, level in enumerate(levels):
        part, style = table[table[by] == level], c.series(place)
        along = part["size"] + apart * (place - (len(levels) - 1) / 2)
        ax.errorbar(along, part["mean"], part["se"], ms=4.5, lw=1.3, elinewidth=0.9, **style)
        entries[level] = c.stroke(style["color"], style["marker"])
    if len(sizes) <= 7:
        ax.set_xticks(sizes)
    return entries
