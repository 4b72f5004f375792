"""The pages of `cv`, `structure` and `study`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from bayesgp.report import plot_markers, plot_models
from bayesgp.report.findings import cautions
from bayesgp.report.glossary import model_name, model_words
from bayesgp.report.page import Block, Page, Plot, Sections, Table, count, figure, listed
from bayesgp.terms.kind import GENETIC

if TYPE_CHECKING:
    from bayesgp.assess.cv import CrossValidation
    from bayesgp.assess.result import Result
    from bayesgp.assess.structure import Structure
    from bayesgp.assess.study import Study

_MEANINGS = {
    "summary": {
        "accuracy, accuracy_sd": "The correlation of held-out predictions with the lines' own "
        "results, and its SD over the repeats.",
        "accuracy_distinct": "The same for lines with no near copy in training.",
        "slope": "Of the lines' means on their predictions. 1 is right.",
        "bias, rmse": "The predictions' mean error and root mean squared error.",
        "coverage": "The share of held-out records inside their 95% intervals.",
        "crps": "The ranked probability score of the classes. Lower is better.",
        "log_score": "The mean log density of a held-out record. Higher is better.",
    },
    "differences": {
        "difference, se": "The model's measure less the baseline's, with its standard error over "
        "lines. Positive favours the model.",
        "sd_repeats": "The difference's SD over the repeats.",
        "wins": "The share of repeats in which the model did better.",
    },
    "checks": {"p": "The share of replicated data sets above the observed value."},
    "errors": {
        "bias, rmse": "The estimates' mean error and root mean squared error.",
        "width": "The mean width of the 95% intervals.",
    },
}


def tables(result: Result, most: int = 30, **captions: str) -> list[Block]:
    """Those of the named tables that have rows."""
    own = result.tables
    return [
        Table(own[k], text, f"{k}.csv", most, meanings=_MEANINGS.get(k, {}))
        for k, text in captions.items()
        if k in own
    ]


def cv_page(result: CrossValidation) -> Page:
    """The page of a cross-validation, with findings and plots for each trait."""
    shown = tables(
        result,
        summary="Means of the repeats.",
        differences="Each model against a baseline, on the same folds.",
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
    models = result.summary["model"].unique()
    facts = {
        "Lines predicted": f"{result.lines['line'].nunique():,}",
        "Models": listed(models),
        "Folds": f"{result.folds.groupby('repeat')['fold'].nunique().max():,}",
        "Repeats": f"{result.accuracy['repeat'].nunique():,}",
        "Fits": f"{result.folds.groupby(['model', 'repeat', 'fold']).ngroups:,}",
    }
    return Page(result.title, found, facts, sections, shown, glossary=model_words(models))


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
            f"{best['slope']:.2f}, where 1 is right, and predictions average "
            f"{figure(abs(best['bias']), 2)} too {'high' if best['bias'] > 0 else 'low'}."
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
    facts = {"Lines": f"{len(result.scores):,}"}
    if len(table):
        facts["Model"] = model_name(result.details["options"])
    words = {"k": "How many principal components of the markers were removed from the kernels."}
    return Page(result.title, found, facts, sections, glossary=words)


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
