"""The pages of `cv`, `compare`, `structure` and `study`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesgp.report import plot_markers, plot_models
from bayesgp.report.findings import cautions, strength
from bayesgp.report.page import Block, Page, Plot, Sections, Table, count, figure, listed
from bayesgp.terms.kind import GENETIC

if TYPE_CHECKING:
    from bayesgp.assess.compare import Comparison
    from bayesgp.assess.cv import CrossValidation
    from bayesgp.assess.result import Result
    from bayesgp.assess.structure import Structure
    from bayesgp.assess.study import Study

_NEGLIGIBLE = 4  # a difference in elpd


def tables(result: Result, most: int = 30, **captions: str) -> list[Block]:
    """Those of the named tables that have rows."""
    own = result.tables
    return [Table(own[k], text, f"{k}.csv", most) for k, text in captions.items() if k in own]


def cv_page(result: CrossValidation) -> Page:
    """The page of a cross-validation, with findings and plots for each trait."""
    shown = tables(
        result,
        summary="Means of the repeats.",
        differences="On the same folds. se is over lines; wins is the share of repeats won.",
    )
    caption = (
        "The folds share most of their lines, so their spread understates the uncertainty of a "
        "variance."
    )
    found, each = cautions(result.notes), result.by_trait()
    sections: Sections = {"Accuracy": [], "Variances": []}
    for trait, own in each.items():
        of = f"{trait}: " * (own is not result)
        found |= {of + topic: text for topic, text in _cv_findings(own).items()}
        dots = Plot(partial(plot_models.accuracy, own), f"{of}One dot for each repeat.")
        sections["Accuracy"].append(dots)
        sections["Variances"].append(Plot(partial(plot_models.fold_variances, own), of + caption))
    sections["Accuracy"] += shown
    facts = {
        "Lines predicted": f"{result.lines['line'].nunique():,}",
        "Repeats": f"{result.accuracy['repeat'].nunique():,}",
        "Fits": f"{result.folds.groupby(['model', 'repeat', 'fold']).ngroups:,}",
    }
    return Page(result.title, found, facts, sections, shown)


def _cv_findings(result: CrossValidation) -> dict[str, str]:
    summary = result.summary.sort_values("accuracy", ascending=False)
    best = summary.iloc[0]
    scores = [f"{r.model} {r.accuracy:.3f}" for r in summary.dropna(subset="accuracy").itertuples()]
    found = {
        "Accuracy": "Not defined: the folds hold too few lines, or their predictions are equal."
    }
    if scores:
        found["Accuracy"] = (
            f"Held-out predictions correlate with their targets at: {listed(scores)}."
        )
        found["Bias"] = (
            f"For {best['model']}, the slope of the lines' means on their predictions is "
            f"{best['slope']:.2f}, where 1 is right, and predictions are off by "
            f"{figure(best['bias'], 2)} on average."
        )
    pairs = result.differences[result.differences["measure"] == "accuracy"]
    leaders = summary["model"][:2]
    for row in pairs[pairs["model"].isin(leaders) & pairs["baseline"].isin(leaders)].itertuples():
        verdict = "more than" if abs(row.difference) > 2 * row.se else "within"
        found["Difference"] = (
            f"On the same folds, {leaders.iloc[0]} leads {leaders.iloc[1]} by "
            f"{abs(row.difference):.3f} ± {row.se:.3f}. That is {verdict} what another sample of "
            "lines could give by chance."
        )
    if "coverage" in summary:
        held = [f"{row.coverage:.1%} ({row.model})" for row in summary.itertuples()]
        found["Intervals"] = (
            f"95% intervals for a future record held {listed(held)} of the records."
        )
    return found


def comparison_page(result: Comparison) -> Page:
    """The page of a comparison of models."""
    table = result.comparison
    best, rest = table.iloc[0], table[1:]
    close = rest["model"][rest["elpd_diff"].abs() < np.maximum(2 * rest["diff_se"], _NEGLIGIBLE)]
    verdict = f"It is not clearly ahead of {listed(close)}." if len(close) else "Its lead is clear."
    found = {
        "Prediction": f"{best['model']} predicts left-out lines best. {verdict * bool(len(rest))}"
    }
    sentences = []
    for _, group in table.dropna(subset="log_evidence").groupby("fixed_effects", sort=False):
        if len(group) > 1:
            first, second = group.nlargest(2, "log_evidence").itertuples()
            gap = first.log_evidence - second.log_evidence
            sentences.append(
                f"The evidence for {first.model} over the next best, {second.model}, is "
                f"{strength(gap)}: a log Bayes factor of {gap:.1f}."
            )
    if table["fixed_effects"].nunique() > 1:
        sentences.append("Evidence and AIC cannot rank models whose fixed effects differ.")
    if sentences:
        found["Evidence"] = " ".join(sentences)
    if mimics := [note.message for note in result.notes if note.topic == "epistasis"]:
        found["Epistasis"] = f"{mimics[0]}."
    caption = (
        "Further right is better. A gap in elpd under 4, or under two standard errors, is small."
    )
    shown = tables(result, comparison="elpd is the log density of each line left out, summed.")
    sections: Sections = {
        "Models": [Plot(partial(plot_models.comparison, result), caption), *shown]
    }
    if pairs := tables(
        result,
        bayes_factors="Positive favours the model; se is the Monte Carlo error.",
        tests="Likelihood-ratio tests, allowing for variances on the boundary.",
    ):
        sections["Pairs"] = pairs
    facts = {"Models": f"{len(table)}", "Lines": f"{result.pointwise['line'].nunique():,}"}
    return Page(result.title, cautions(result.notes) | found, facts, sections, shown)


def structure_page(result: Structure) -> Page:
    """The page of a population's structure."""
    shares = result.components
    found = {
        "Components": (
            f"The first holds {shares['share'].iloc[0]:.1%} of the markers' variance, and the "
            f"first {len(shares)} hold {shares['cumulative'].iloc[-1]:.1%}."
        )
    }
    blocks = tables(result, 10, components="Shares of the markers' variance.")
    if "PC2" in result.scores:
        blocks.insert(0, Plot(partial(plot_markers.population, result), "Each dot is a line."))
    sections: Sections = {"Population": blocks}
    if len(result.kernel_correlations):
        means = result.kernel_correlations.groupby("k")["correlation"].mean()
        ends = [f"{means[k]:.2f} at k = {k}" for k in dict.fromkeys(means.index[[0, -1]])]
        found["Kernels"] = f"The mean correlation between the kernels is {listed(ends)}."
        caption = "Kernels that are alike have variances that are hard to tell apart."
        sections["Kernels"] = [Plot(partial(plot_models.kernel_correlations, result), caption)]
    if len(table := result.variances):
        sums = table.groupby(["kind", "k"])["mean" if "mean" in table else "reml"].sum()
        for kind in sums.index.unique("kind").intersection(GENETIC):
            own = sums[kind]
            ends = [f"{figure(own[k])} at k = {k}" for k in dict.fromkeys(own.index[[0, -1]])]
            found[kind.capitalize()] = f"The {kind} σ² sum to {listed(ends)}."
        caption = "What the components explain becomes a fixed effect, and leaves these variances."
        sections["Variances"] = [
            Plot(partial(plot_models.structure_sweep, result), caption),
            *tables(result, 14, variances="", chosen="For the chosen components."),
        ]
    return Page(result.title, found, {"Lines": f"{len(result.scores):,}"}, sections)


def study_page(result: Study) -> Page:
    """The page of a study."""
    cells = result.cells
    states = [f"{number:,} {status}" for status, number in cells["status"].value_counts().items()]
    found = {"Cells": f"{count(len(cells), 'cell')}: {listed(states)}."}
    if len(result.failed):
        found["First failure"] = "{cell}: {error}".format(**result.failed.iloc[0])
    sections: Sections = {"Cells": tables(result, 60, cells="")}
    for name, table in result.results.items():
        sections[name.replace("_", " ").capitalize()] = [Table(table, "", f"{name}.csv", most=40)]
    facts = {"Seconds in cells": f"{cells['seconds'].sum():,.0f}"}
    return Page(result.title, found, facts, sections, [Table(cells, most=10)])
