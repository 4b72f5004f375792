"""What a fit's page adds when its records are not Gaussian."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from bayesgp.families.response import SCALES
from bayesgp.report.page import Block, Part, Plot, Sections, Table, count, estimate

if TYPE_CHECKING:
    from bayesgp.results.fit import Fit

_MEANINGS = {
    "probit": "a liability: a normal score behind the classes, whose residual SD is 1",
    "logit": "the logit scale, of log odds",
    "log": "the log scale, where 0.1 is about 10% more",
}
_GLOSSARY = {
    "level": "The value of an average line in an average trial, on the scale of the line values.",
    "heritability_observed": "The genetic share of a record's variance, as it was recorded.",
    "threshold": "The line value at which one class gives way to the next.",
}


def part(fit: Fit) -> Part | None:
    """The scale of the values, the chance of each class, and the family's checks."""
    if fit.options.get("family", "gaussian") == "gaussian" or not (own := fit.family_draws):
        return None
    from bayesgp.report import plot_families

    family, found = own.family, {}
    sections: Sections = {}
    if family.link in _MEANINGS:
        found["Scale"] = (
            f"Values and variances are on {_MEANINGS[family.link]}. The column trait_scale gives "
            "what a line's plots would average."
        )
    rows = fit.heritability().set_index("quantity")
    if "heritability_observed" in rows.index:
        link, seen = (estimate(rows.loc[f"heritability{end}"], ".2f") for end in ("", "_observed"))
        scale = SCALES[family.link]
        found["Heritability"] = (
            f"That of one record is {link} on the {scale} scale, and {seen} as it was recorded."
        )
    if family.outcomes:
        sections["Chance of each class"] = _chances(fit)
    if hasattr(family, "weight"):
        table = own.discounted()
        found["Outliers"] = f"The fit discounts {count(len(table), 'record')}."
        caption = (
            "Records that count for little: a usual weight is 1. Check them for typing errors."
        )
        if len(table):
            sections["Discounted records"] = [Table(table, caption, "discounted.csv")]
    caption = (
        "The records beside what the fit gives for new plots of the same lines, with 95% "
        "intervals. Records far outside those suggest another family."
    )
    sections["Diagnostics"] = [Plot(partial(plot_families.replicates, fit), caption)]
    used = {*rows.index, *(name.partition("[")[0] for name in fit.parameters()["name"])}
    glossary = {word: meaning for word, meaning in _GLOSSARY.items() if word in used}
    return Part(found, sections, {"Family": str(family)}, glossary)


def _chances(fit: Fit) -> list[Block]:
    from bayesgp.report import plot_families

    order = fit.lines("performance").sort_values("mean", ascending=False)["line"]
    wide = fit.chances().pivot_table("chance", "line", "class", sort=False).loc[order]
    gap = pd.DataFrame(0.0, ["…"], wide.columns)
    ends = pd.concat([wide[:10], gap, wide[-10:]]) if len(wide) > 20 else wide
    caption = (
        "How a new plot would score, on average over the trials: the highest and lowest lines."
    )
    blocks: list[Block] = [Plot(partial(plot_families.chances, ends), caption)]
    if wide.shape[1] < 10:
        table = wide.add_prefix("P(").add_suffix(")").rename_axis(columns=None).reset_index()
        blocks.append(Table(table, "The chances of every line.", "chances.csv", find="Find a line"))
    return blocks
