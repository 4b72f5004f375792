"""Plots of the lines' values."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesgp.errors import InputError, unknown
from bayesgp.report import canvas as c
from bayesgp.report.splits import terms_and_trait, terms_of
from bayesgp.terms.kind import Kind

if TYPE_CHECKING:
    from bayesgp.inference.estimate import Reml
    from bayesgp.results.fit import Fit

MOST_SUBGENOMES = 4


def lines(result: Fit | Reml, term: str = "performance", top: int = 20) -> c.Figure:
    """The `top` lines by name, and all lines in order of rank, each with its 95% interval."""
    table, terms = result.lines(), terms_and_trait(result)[0]
    if term not in (names := table["term"].unique()):
        raise unknown("term", term, names)
    label = f"{term[0].upper()}{term[1:]}{' value' * (term != 'performance')}, as a deviation"
    tint = c.term_colours(terms).get(term) or c.colour(term)
    return ranked(table[table["term"] == term], label, tint, top)


def ranked(table: pd.DataFrame, label: str, tint: str = c.WHOLE, top: int = 20) -> c.Figure:
    """For a table of `line, mean, lower, upper`, and perhaps `phenotyped`."""
    if top < 1:
        raise InputError(f"top is the number of lines to name, and must be positive, not {top}.")
    table = table.sort_values("mean", ascending=False, kind="stable")
    best = table.head(top)
    figure, (left, right) = c.panels(
        2, max(2.4, 0.19 * len(best)), left=c.room(best["line"]), gap=0.95, top=0.6
    )
    rows = c.name_rows(left, best["line"].tolist())
    c.intervals(left, rows, best["mean"], best["lower"], best["upper"], tint)
    entries = {"Mean, 95% interval": c.stroke(tint, "o")}
    if "phenotyped" in best and (untested := ~best["phenotyped"].to_numpy()).any():
        (hollow,) = left.plot(
            best["mean"][untested], rows[untested], "o", c=tint, mfc="white", ms=5.5, zorder=4
        )
        entries["No records of its own"] = hollow
    c.name(left, f"The highest {len(best)}", x=label)
    places = np.unique(np.linspace(0, len(table) - 1, 400).round().astype(int))
    some = table.iloc[places]
    right.fill_between(places + 1, some["lower"], some["upper"], color=tint, alpha=0.25, lw=0)
    right.plot(places + 1, some["mean"], color=tint, linewidth=1.6)
    c.name(right, f"All {len(table):,} lines", x="Rank", y=label)
    c.key(figure, entries)
    return figure


def subgenome_values(fit: Fit) -> c.Figure:
    """Paper 1's Figure 2: each line's additive value against that of each subgenome. Dotted lines
    are the 95% quantiles, and the best line of each subgenome is marked in every panel."""
    terms = terms_of(fit, Kind.ADDITIVE)
    if len(terms) < 2:
        raise InputError("This plot needs two or more additive terms. Fit ABD or ABDxABD.")
    whole = fit.lines("additive")["mean"].to_numpy()
    parts = {term: fit.lines(term)["mean"].to_numpy() for term in terms}
    marked = dict(zip(terms, "s^Dv", strict=False)) if len(terms) <= MOST_SUBGENOMES else {}
    figure, axes = c.panels(len(terms), 2.3, gap=0.75, top=0.65)
    entries, tints = {}, c.term_colours(fit.terms)
    for ax, (term, values) in zip(axes, parts.items(), strict=True):
        c.cloud(ax, values, whole, tints[term])
        c.guide(ax, np.quantile(values, 0.95), np.quantile(whole, 0.95))
        for other, marker in marked.items():
            best = parts[other].argmax()
            (entries[f"Best in {other}: {fit.line_names[best]}"],) = ax.plot(
                values[best], whole[best], marker, mfc=tints[other], mec=c.INK, ms=7.5
            )
        title = f"{term}: r = {np.corrcoef(values, whole)[0, 1]:.2f}"
        c.name(ax, title, f"{term} value", "Additive value", tints[term])
    if entries:
        c.key(figure, entries)
    return figure


def residuals(fit: Fit) -> c.Figure:
    """Records, less the effects of environments and covariates, against their lines' values; and
    what is left of them against normal quantiles. Trials that have their own scales and
    precisions are brought to common ones."""
    from scipy.special import ndtri

    model = fit.model
    effects = fit.draws("fixed_effect").mean(axis=0) * model.design.scales
    outside = model.design.matrix @ np.where(model.design.line_column < 0, effects, 0)
    records = model.records.table["value"].to_numpy(float) - outside
    values = fit.lines("total")["mean"].to_numpy()[model.layout.line]
    records -= np.mean(records - values)
    errors, label = records - values, fit.trait
    if fit.trial_tables:
        names = model.records.table["environment"]
        scale = names.map(fit.trials().set_index("environment")["scale"])
        errors = records / scale - values
        errors -= errors.groupby(names).transform("mean")
        records, label = values + errors, "SDs of its trial"
        errors = (errors / errors.groupby(names).transform("std")).dropna()
    figure, (left, right) = c.panels(2, 2.5, gap=0.95)
    c.cloud(left, values, records, c.WHOLE, alpha=0.4)
    left.axline((0, 0), slope=1, color=c.INK, linewidth=1)
    c.name(left, "Records and fitted values", f"Total value ({fit.trait})", "Adjusted record")
    errors = np.sort(errors)
    normal = ndtri((np.arange(len(errors)) + 0.5) / len(errors))
    shown = np.unique(np.searchsorted(normal, np.linspace(normal[0], normal[-1], 200)))
    c.cloud(right, normal[shown], errors[shown], c.WHOLE, alpha=0.8)  # thinned in the middle only
    right.axline((0, 0), slope=errors.std(), color=c.INK, linewidth=1)
    c.name(right, "Residuals", "Normal quantile", f"Residual ({label})")
    return figure
