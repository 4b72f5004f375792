"""The pages of `qc`, `blues`, `training-set` and `experiment`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesgp.report import plot_breeding, plot_fields, plot_markers
from bayesgp.report.fit_parts.trials import FIELDS, MEANINGS, doubts
from bayesgp.report.page import Block, Page, Plot, Sections, Table, count, figure, listed

if TYPE_CHECKING:
    from bayesgp.breeding.blues import Blues
    from bayesgp.breeding.experiment import Experiment
    from bayesgp.breeding.training_set import TrainingSet
    from bayesgp.data.quality import Cleaned

_OF_BLUES = {
    "blue": "The line's mean over the trials, corrected for their effects.",
    "se": "Its standard error, with that of the overall mean, which all lines share.",
    "se_deviation": "The standard error of its difference from the mean of all lines.",
    "connected_set": "Lines can be compared only within one set.",
}


def qc_page(result: Cleaned) -> Page:
    """The page for a `result` of `qc`."""
    lines, markers = result.genotypes.dosage.shape
    reasons, options = result.summary(), result.details["options"]
    found = {"Kept": f"{count(lines, 'line')} and {count(markers, 'marker')}."}
    for kind, part in reasons.groupby("kind", sort=False):
        why = [f"{row.count:,} for {row.reason}" for row in part.itertuples()]
        found[f"{str(kind).capitalize()}s removed"] = f"{listed(why)}."
    pairs = len(result.duplicates)
    found["Duplicates"] = (
        f"{count(pairs, 'pair')} of lines with the same genotype. Both of each were kept."
        if pairs
        else "No two lines have the same genotype."
    )
    caption = "The calls as they were read, before any filter or imputation."
    sections: Sections = {"Quality": [Plot(partial(plot_markers.marker_quality, result), caption)]}
    if len(reasons):
        sections["Removed"] = [Table(reasons, "Each is listed with its reason.", "removed.csv")]
    if pairs:
        sections["Duplicates"] = [Table(result.duplicates, "", "duplicates.csv", most=15)]
    facts = {
        "Lines read": f"{len(result.line_quality):,}",
        "Markers read": f"{len(result.marker_quality):,}",
        "Preset": options["preset"],
        "Imputation": options["impute"],
    }
    return Page("Quality control", found, facts, sections)


def blues_page(result: Blues) -> Page:
    """The page for a `result` of `blues`."""
    table, trials = result.blues.sort_values("blue", ascending=False), result.environments
    bases = [
        f"{r.heritability:.2f} ± {r.se:.2f} per {r.basis}" for r in result.heritability.itertuples()
    ]
    alike = ["connected_set"] * (trials["connected_set"].nunique() == 1)
    ranked = table.assign(rank=np.arange(1, len(table) + 1))
    ranked = ranked[["line", "rank", *table.columns.drop(["line", *alike])]]
    best, sd = table.iloc[0], np.sqrt(trials["residual"])
    found = {
        "Heritability": f"{listed(bases)}, each with its standard error.",
        "Model": f"{result.model}: {result.formula}.",
        "Highest line": (
            f"{best['line']}, with a BLUE of {figure(best['blue'], 4)} ± {figure(best['se'], 2)} "
            f"from {count(best['records'], 'record')}."
        ),
    }
    if np.ptp(sd):
        found["Trial errors"] = f"Residual SDs run from {figure(sd.min())} to {figure(sd.max())}."
    found |= doubts(trials)
    if (sets := trials["connected_set"].nunique()) > 1:
        found["Not comparable"] = (
            f"The trials fall into {sets} sets that share no line. Compare BLUEs within a set only."
        )
    sections: Sections = {
        "Lines": [
            Plot(
                partial(plot_breeding.blues, result),
                "BLUEs are not shrunk, so lines with few records crowd both ends. The intervals "
                "are for a line's deviation from the mean of all lines.",
            ),
            Table(ranked, "The highest first.", "blues.csv", 15, "Find a line", _OF_BLUES),
        ],
        "Variances": [
            Table(result.variances, "With lines fixed.", "variances.csv", most=15),
            Table(
                result.variances_lines_random, "With lines random.", "variances_lines_random.csv"
            ),
        ],
        "Environments": [
            Plot(
                partial(plot_breeding.environments, result),
                "A larger dot is a larger trial. The noisiest are named.",
            ),
            Table(
                trials.drop(columns=alike), "", "environments.csv", len(trials), meanings=MEANINGS
            ),
        ],
    }
    if result.field is not None:
        caption = "Those of a typical trial. field_variances.csv has each trial's own."
        sections["Variances"] = [
            Table(result.variances_lines_random, caption, "variances_lines_random.csv")
        ]
        sections["Fields"] = [Plot(partial(plot_fields.fields, result), FIELDS)]
    facts = {
        "Records": f"{table['records'].sum():,}",
        "Lines": f"{len(table):,}",
        "Environments": f"{len(trials):,}",
    }
    return Page(f"{result.trait}: BLUEs", found, facts, sections, [Table(table, most=5)])


def training_page(result: TrainingSet) -> Page:
    """The page for a `result` of `training_set`."""
    curve = result.curve.set_index("size")
    matched = curve.index[curve["random"] >= result.reliability]
    need = f"{matched[0]:,}" if len(matched) else f"more than {curve.index[-1]:,}"
    found = {
        "Reliability": (
            f"With these {count(result.size, 'line')}, the targets' expected reliability is "
            f"{result.reliability:.2f} on average. That assumes an additive trait of the stated "
            "heritability."
        ),
        "Against random": (
            f"Random sets of that size give {curve['random'][result.size]:.2f}, and need {need} "
            "lines to do as well."
        ),
    }
    if (larger := min(2 * result.size, curve.index[-1])) > result.size:
        found["More lines"] = f"{larger:,} lines would give {curve['reliability'][larger]:.2f}."
    caption = "Where the curve flattens, more lines add little."
    sections: Sections = {
        "Size": [Plot(partial(plot_breeding.training_curve, result), caption)],
        "Lines": [
            Table(
                result.lines, "The training set.", "training_set.csv", most=20, find="Find a line"
            ),
            Table(
                result.targets.sort_values("reliability"),
                "The targets, the least well predicted first.",
                "targets.csv",
                most=10,
            ),
        ],
    }
    facts = {"Targets": f"{len(result.targets):,}", "Size": f"{result.size:,}"}
    return Page(f"Training set by {result.method}", found, facts, sections)


def experiment_page(result: Experiment) -> Page:
    """The page for a `result` of `experiment`."""
    summary, pairs = result.summary, result.comparisons
    plain, sizes = summary[summary["fixed_markers"] == "none"], summary["size"].unique()
    found = {}
    for size in dict.fromkeys([sizes.min(), sizes.max()]):
        means = plain[plain["size"] == size].set_index("method")["mean"].sort_values()[::-1]
        text = f"Predictive ability: {listed(f'{m} {value:.2f}' for m, value in means.items())}."
        own = pairs[(pairs["size"] == size) & (pairs["within"] == "none")]
        ends = means.index[[0, -1]]
        own = own[own["baseline"].isin(ends) & own["level"].isin(ends)]
        for p in own["p_corrected"]:
            text += f" For the first against the last, the corrected p is {figure(p, 2)}."
        found[f"{size:,} lines"] = text
    caption = "Mean predictive ability. Against no fixed marker, * is p < 0.05 and ** p < 0.01."
    table = Table(result.table, caption, "table.csv", most=60)
    words = "The mean over the validation sets, ± one standard error."
    sections: Sections = {"Methods": [Plot(partial(plot_breeding.training_methods, result), words)]}
    gains = pairs[(pairs["factor"] == "fixed_markers") & (pairs["baseline"] == "none")]
    blocks: list[Block] = sections["Methods"]
    if len(gains):
        means = gains.pivot_table("difference", "size", "level")
        level = means.mean().idxmax()
        changes = [
            f"{means[level][s]:+.2f} at {s:,} lines" for s in dict.fromkeys(means.index[[0, -1]])
        ]
        found["Fixed markers"] = (
            f"The best choice, {level}, changes predictive ability by {listed(changes)}, on "
            "average over the methods."
        )
        blocks = sections["Fixed markers"] = [
            Plot(partial(plot_breeding.fixed_markers, result), words)
        ]
    blocks.append(table)
    sections["Tests"] = [
        Table(result.anova, "One-way ANOVA on Fisher's z.", "anova.csv", most=15),
        Table(
            pairs,
            "Validation sets overlap, so p_anova and p_paired speak only for these lines; "
            "p_corrected speaks for others from the same population.",
            "comparisons.csv",
            most=15,
        ),
    ]
    facts = {
        "Lines": f"{result.details['lines']:,}",
        "Validation sets": "{sets:,} of {set_size:,} lines".format(**result.details["options"]),
    }
    return Page(f"{result.trait}: training-set experiment", found, facts, sections, [table])
