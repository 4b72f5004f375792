"""Plots that set models side by side: cross-validation, comparison and the structure sweep."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from bayesgp.errors import InputError
from bayesgp.report import canvas as c
from bayesgp.report.glossary import check_of, link_of
from bayesgp.terms.kind import GENETIC

if TYPE_CHECKING:
    from bayesgp.assess.compare import Comparison
    from bayesgp.assess.cv import CrossValidation
    from bayesgp.assess.structure import Structure


def accuracy(result: CrossValidation) -> c.Figure:
    """Each model's accuracy in every repeat, and its mean. Lines join a repeat's shared folds."""
    _require_one_trait(result)
    names = result.summary["model"].tolist()
    table = result.accuracy.pivot(index="model", columns="repeat", values="accuracy").loc[names]
    figure, ax, rows = c.rows(names, 0.4)
    ax.plot(table.to_numpy(), rows, "o-", color=c.PALE, mfc=c.GREY, mew=0, ms=4, lw=0.8)
    ax.plot(result.summary["accuracy"], rows, "D", color=c.INK, ms=6)
    c.name(ax, x="Accuracy of held-out predictions")
    c.key(figure, {"A repeat": c.stroke(c.GREY, "o", ""), "Mean": c.stroke(c.INK, "D", "")})
    return figure


def fold_variances(result: CrossValidation) -> c.Figure:
    """Paper 1's Figure 1: the genetic variances estimated in each fold (violins), beside any REML
    from all the records. Dotted lines part the models; Σ is a sum of the terms before it."""
    _require_one_trait(result)
    columns: list[tuple] = []
    borders = []
    remls = result.full_variances.reindex(columns=["model", "term", "reml", "reml_se"])
    for model, folds in result.variances.groupby("model", sort=False):
        full = folds[["term", "kind"]].drop_duplicates()
        full = full.join(remls[remls["model"] == model].set_index("term"), "term")
        folds = folds.pivot(index=["repeat", "fold"], columns="term", values="estimate")
        borders.append((len(columns) - 0.5, model))
        for kind in GENETIC:
            own = full[full["kind"] == kind]
            columns += [(r.term, folds[r.term], r.reml, r.reml_se) for r in own.itertuples()]
            if len(own) > 1:
                total = folds[own["term"]].sum(axis=1)
                columns.append((f"Σ {kind[:3]}.", total, own["reml"].sum(min_count=1), np.nan))
    names, samples, estimates, errors = zip(*columns, strict=True)
    crowded = len(names) > 14
    figure, (ax,) = c.panels(1, 2.7, wide=len(names) > 5, top=0.7, below=0.8 if crowded else 0.4)
    for place, (name, sample) in enumerate(zip(names, samples, strict=True)):
        values, tint = sample.dropna().to_numpy(), c.colour("epistatic" if "epi." in name else name)
        if len(values) > 3 and np.ptp(values):
            grid = np.linspace(values.min(), values.max(), 60)
            half = c.density(values, grid)
            half *= 0.4 / half.max()
            ax.fill_betweenx(grid, place - half, place + half, color=tint, alpha=0.45, lw=0)
        else:
            ax.plot(np.full(len(values), place), values, "_", color=tint, ms=18)
    ax.errorbar(range(len(names)), estimates, errors, fmt="D", color=c.INK, ms=4, lw=1.3)
    for border, model in borders:
        c.guide(ax, x=border if border > 0 else None)
        label = c.fitted(model, 1.7 if len(names) > 5 else 1.2, 10)
        where = ax.get_xaxis_transform()
        ax.text(border + 0.1, 1.03, label, transform=where, weight="bold", size=9)
    labels = [c.plain(name, 9) for name in names]
    ax.set_xticks(range(len(names)), labels, rotation=90 * crowded, size=min(9, 450 / len(names)))
    ax.set_xlim(-0.5, len(names) - 0.5)
    c.name(ax, y=_variance_label(result))
    label = f"All records: {check_of(result.details['options'])} ± SE"
    check = {label: c.stroke(marker="D")} if len(remls) else {}
    c.key(figure, {"The folds": c.swatch(c.WHOLE, 0.45)} | check)
    return figure


def _variance_label(result: CrossValidation | Structure) -> str:
    options = result.details["options"]
    return f"σ² ({link} scale)" if (link := link_of(options)) else f"σ² ({options['trait']}²)"


def _require_one_trait(result: CrossValidation) -> None:
    if "trait" in result.summary:
        raise InputError("This plot is of one trait. Give it result.by_trait()[name].")


def comparison(result: Comparison) -> c.Figure:
    """Each model's leave-one-line-out density ± SE, and its marginal likelihood, both from the
    best. Marginal likelihoods are shown only where two or more models have one."""
    table = result.comparison
    names = table["model"].tolist()
    weighed = table["log_evidence"].count() > 1
    figure, axes = c.panels(1 + weighed, 0.3 + 0.32 * len(names), left=c.room(names), gap=0.5)
    left, right = axes[0], axes[-1]
    rows, gap = c.name_rows(left, names), table["elpd_diff"]
    c.intervals(left, rows, gap, gap - table["diff_se"], gap + table["diff_se"], c.WHOLE)
    c.name(left, "Prediction of new lines", "elpd less the best model's, ± SE")
    c.guide(left, x=0)
    if not weighed:
        return figure
    gap, error = table["log_evidence"] - table["log_evidence"].max(), table["log_evidence_se"]
    c.name_rows(right, names, show=False)
    c.intervals(right, rows, gap, gap - error, gap + error, c.WHOLE)
    for row in rows[gap.isna()]:
        where = right.get_yaxis_transform()
        right.text(0.02, row, "not estimated", transform=where, color=c.GREY, size=8.5)
    c.name(right, "Evidence", "Log Bayes factor against the best")
    c.guide(right, x=0)
    return figure


def structure_sweep(result: Structure) -> c.Figure:
    """Paper 1's Figure 3: the genetic variances as k principal components are removed. Lines are
    posterior means with 95% intervals, or REML estimates ± SE."""
    table = result.variances
    if table.empty:
        raise InputError("The variances need phenotypes. Run structure on a model of a trait.")
    sampled = "mean" in table
    if not sampled:
        mean, error = table["reml"], table["reml_se"]
        table = table.assign(mean=mean, lower=mean - error, upper=mean + error)
    table = table[table["kind"].isin(GENETIC)]
    kinds = table["kind"].unique()
    figure, axes = c.panels(len(kinds), 2.7, gap=0.9, top=0.75)
    entries = {}
    for ax, kind in zip(axes, kinds, strict=True):
        own = table[table["kind"] == kind]
        for place, (term, part) in enumerate(own.groupby("term", sort=False)):
            tint, style = c.colour(term), ("-", "--", ":", "-.")[place % 4 * (kind == "epistatic")]
            along = part["k"] + 0.4 * ((place + 0.5) / own["term"].nunique() - 0.5)
            ax.vlines(along, part["lower"], part["upper"], color=tint, alpha=0.35, linewidth=1)
            shape: dict = {"marker": c.series(place)["marker"], "linestyle": style}
            (entries[term],) = ax.plot(along, part["mean"], color=tint, ms=4, **shape)
        ax.xaxis.set_major_locator(MaxNLocator(11, integer=True))
        ax.set_ylim(bottom=-0.02 * ax.get_ylim()[1])
        title = f"{kind.capitalize()}: {'posterior, 95% interval' if sampled else 'REML ± SE'}"
        c.name(ax, title, "Components removed, k", _variance_label(result))
    if len(entries) <= 12:
        c.key(figure, entries)
    return figure


def kernel_correlations(result: Structure) -> c.Figure:
    """How alike the kernels are as k components are removed."""
    table: pd.DataFrame = result.kernel_correlations
    if table.empty:
        raise InputError("Correlations between kernels need a map with two or more subgenomes.")
    figure, (ax,) = c.panels(1, 2.2, top=0.6)
    entries = {}
    for place, (pair, part) in enumerate(table.groupby(["term1", "term2"], sort=False)):
        (entries[" with ".join(pair)],) = ax.plot(
            part["k"], part["correlation"], ms=4, **c.series(place)
        )
    ax.xaxis.set_major_locator(MaxNLocator(11, integer=True))
    c.name(ax, x="Components removed, k", y="Correlation of kernels")
    if len(entries) <= 12:
        c.key(figure, entries)
    return figure
