"""The pages of `select`, `crosses`, `chromosome_values` and `correlations`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import pandas as pd

from bayesgp.report import plot_breeding
from bayesgp.report.findings import cautions
from bayesgp.report.fit_parts.trials import of_traits
from bayesgp.report.glossary import about_model, model_name
from bayesgp.report.line_table import line_table, on_scale
from bayesgp.report.page import Code, Page, Plot, Sections, Table, count, decimals, estimate, listed
from bayesgp.report.plot_breeding import marked_parents

if TYPE_CHECKING:
    from bayesgp.breeding.chromosomes import ChromosomeValues
    from bayesgp.breeding.crosses import Crosses
    from bayesgp.breeding.selection import Selection
    from bayesgp.inference.traits.estimate import MultiTraitReml
    from bayesgp.results.joint_fit import MultiTraitFit

_FOR_PARENTS = "Parents go by their additive value: use --value additive, or bayesgp crosses."
_PURPOSES = {
    "performance": f"This ranks by performance, which is what counts in a variety. {_FOR_PARENTS}",
    "total": f"This ranks by total value: all that the markers explain. {_FOR_PARENTS}",
    "additive": "This ranks by additive value, which is what counts in a parent. Varieties go by "
    "their performance: use --value performance.",
}
_CROSSES = {
    "lower, upper": "The 95% interval of the usefulness.",
    "trait_scale": "The usefulness on the trait's own scale, in an average trial.",
    "progeny_mean, progeny_sd": "The mean and the SD of the progeny's additive values. The file "
    "calls them mean and sd.",
    "relatedness": "The correlation of the parents' genotypes: 0 is average, about 0.5 full sibs, "
    "and 1 identical.",
    "complementarity": "How far a line with the better parent's copy of each subgenome would beat "
    "the better parent.",
}
_GAINS = {
    "candidates, chosen": "The means of all the candidates and of the chosen ones.",
    "mean, sd, lower, upper": "The gain, with its SD and its 95% interval.",
}
_PARTS = {
    "value1, value2": "Each parent's additive value in the subgenome, as a deviation.",
    "p_first": "The probability that the first parent is the better there.",
    "sd": "The SD of the progeny's values in the subgenome.",
}


def selection_page(result: Selection) -> Page:
    """The page for a `result` of `select`."""
    table, size, options = result.table, result.size, result.details["options"]
    best = table.iloc[0]
    found = cautions(result.notes) | {
        "Best line": (
            f"{best['line']} ranks first, with a deviation of {estimate(best)} from the mean of "
            f"the phenotyped lines{on_scale(best)}. Its true rank is between "
            f"{best['rank_lower']:,} and {best['rank_upper']:,}, with 95% probability."
        ),
        "The top share": (
            f"Of the first {count(size, 'line')} here, expect about "
            f"{table['p_top'][:size].sum():.1f} to be truly among the best {size:,}."
        ),
        "Varieties or parents": _PURPOSES[
            "additive" if options["subgenome_weights"] else options["value"]
        ],
    }
    if result.check:
        sure = int((table["p_beats_check"] >= 0.9).sum())
        found["The check"] = f"Lines that beat {result.check} with 90% probability: {sure:,}."
    meanings = {
        "rank": "1 is the best of the candidates.",
        "p_top": f"The probability of being truly among the best {size:,}.",
        "rank_lower, rank_upper": "The 95% interval of the line's true rank.",
        "p_beats_check": f"The probability of being truly better than {result.check}.",
        "p_no_worse": "The chance that a new plot does at least as well as the class you named.",
    } | _traits(options, "The line's value")
    if options.get("environments"):
        meanings["trait_scale"] = "The value on the trait's own scale, in the target environments."
    ranking = line_table(table, "Every candidate.", "selection.csv", meanings)
    plot = Plot(partial(plot_breeding.selection, result), "Each with its central 95% interval.")
    sections: Sections = {"Ranking": [ranking, plot]}
    if len(gains := result.gains):
        each = [f"{row['trait']} by {estimate(row)}" for _, row in gains.iterrows()]
        found["Gains"] = f"Choosing the best {size:,} changes {listed(each)}."
        caption = f"What the best {size:,} gain in each trait."
        sections["Gains"] = [Table(gains, caption, "gains.csv", meanings=_GAINS)]
    if len(result.culled):
        caption = "The candidates that missed a culling limit."
        sections["Culled"] = [Table(result.culled, caption, "culled.csv", 10, "Find a line")]
    if len(result.subgenomes):
        leaders = result.subgenomes[result.subgenomes["rank"] == 1].itertuples()
        words = [f"{r.line} in {r.subgenome} (rank {r.overall_rank:,} overall)" for r in leaders]
        found["Subgenomes"] = f"The best lines are {listed(words)}."
        columns = ["line", "subgenome", "rank", "overall_rank", "mean", "lower", "upper", "p_top"]
        sections["Subgenomes"] = [
            Table(
                result.best[columns],
                "The best lines by each subgenome's part of the additive value, as a deviation.",
                "subgenome_best.csv",
            ),
            Table(
                result.correlations,
                "Correlations between the subgenomes' true values. of_means is that between the "
                "estimates, which shrinkage inflates.",
                "subgenome_correlations.csv",
            ),
        ]
    facts = {"Candidates": f"{len(table):,}", "With records": f"{table['phenotyped'].sum():,}"}
    title, summary = f"Selection for the {result.criterion}", replace(ranking, most=8)
    return Page(title, found, facts, sections, [summary], about=_fitted_by(result.details))


def crosses_page(result: Crosses) -> Page:
    """The page for a `result` of `crosses`."""
    table, parents = result.table, result.parents
    best, used = table.iloc[0], parents[parents["crosses"] > 0]
    places = max(1, decimals((table["upper"] - table["lower"]).min() / 4, 3))
    form, busiest = f"z,.{places}f", used.loc[used["crosses"].idxmax()]
    found = cautions(result.notes) | {
        "Goal": f"The {result.criterion}.",
        "Best cross": (
            f"{best['parent1']} × {best['parent2']} has a usefulness of "
            f"{estimate(best, form, 'usefulness')} as a deviation from the mean of the phenotyped "
            f"lines{on_scale(best, places)}. Its progeny have mean {best['mean']:{form}} and SD "
            f"{best['sd']:{form}}."
        ),
        "Parents": (
            f"The list has {count(len(used), 'parent')}; {busiest['line']} is in "
            f"{busiest['crosses']:,} of its {len(table):,} crosses. --max-uses and "
            "--max-relatedness keep more diversity."
        ),
    }
    if len(thin := used["line"][used["records"] < 2]):
        found["Little tested"] = (
            f"Of those parents, {len(thin):,} {'has' if len(thin) == 1 else 'have'} one record or "
            f"none: {listed(thin)}. They are marked †. Their values lean on their relatives."
        )
    options = result.details["options"]
    useful = (
        f"The expected additive value of the best {100 * options['top']:g}% of the progeny, "
        f"{result.intensity:.2f} SDs beyond their mean. It is a deviation from the mean of the "
        "phenotyped lines."
    )
    shown = table.rename(columns={"mean": "progeny_mean", "sd": "progeny_sd"}).assign(
        cross=marked_parents(table, "1") + "\n× " + marked_parents(table, "2")
    )
    meanings = {"usefulness": useful} | _CROSSES | _traits(options, "The parents' mean")
    if options.get("environments"):
        meanings["trait_scale"] = "The usefulness on the trait's own scale, in the targets."
    names = (name for key in meanings for name in ([key] if key in shown else key.split(", ")))
    columns = ["cross", "rank", *names]
    caption = "† marks a parent with one record or none."
    crosses = Table(
        shown.filter(columns),
        f"{caption} The table of parents has their counts.",
        "crosses.csv",
        15,
        "Find a parent",
        meanings,
        places,
    )
    own = {"rank": "1 is the best parent.", "crosses": "How many of the listed crosses it is in."}
    words = "Every line that could be a parent, by its additive value."
    plot = Plot(partial(plot_breeding.crosses, result), f"The best crosses. {caption}")
    sections: Sections = {
        "Crosses": [crosses, plot],
        "Parents": [line_table(parents, words, "parents.csv", own)],
    }
    if len(parts := result.complementarity):
        cross = parts["parent1"] + "\n× " + parts["parent2"]
        parts = pd.concat([cross.rename("cross"), parts.iloc[:, 2:]], axis=1)
        words = "The best crosses, by subgenome."
        sections["Complementarity"] = [Table(parts, words, "complementarity.csv", 15, "", _PARTS)]
    facts = {"Pairs searched": f"{result.pairs:,}", "Crosses listed": f"{len(table):,}"}
    summary, about = replace(crosses, most=8), _fitted_by(result.details)
    return Page("Crosses by usefulness", found, facts, sections, [summary], about=about)


def chromosomes_page(result: ChromosomeValues) -> Page:
    """The page for a `result` of `chromosome_values`."""
    table = result.variances.sort_values("mean", ascending=False)
    first = table.iloc[0]
    found = cautions(result.notes)
    found["Largest"] = f"{first['set']} varies most, with a variance of {estimate(first)}."
    caption = "The variance of each set's values among the phenotyped lines."
    plot = Plot(partial(plot_breeding.chromosomes, result), caption)
    sections: Sections = {
        "Variances": [plot, Table(table, "The largest first.", "chromosome_variances.csv")]
    }
    facts = {"Sets": f"{len(table):,}", "Markers": f"{table['markers'].sum():,}"}
    summary, about = Table(table, caption, most=8), _fitted_by(result.details)
    return Page(result.title, found, facts, sections, [summary], about=about)


def correlations_page(result: MultiTraitFit | MultiTraitReml) -> Page:
    """The page for a `result` of `correlations`."""
    table = result.correlations("genetic")
    sampled = "mean" in table
    found = {"Strongest": "No genetic correlation could be estimated."}
    if len(sizes := table["mean" if sampled else "reml"].abs().dropna()):
        row = table.loc[sizes.idxmax()]
        size = estimate(row, ".2f") if sampled else f"{row['reml']:.2f} ± {row['reml_se']:.2f}"
        found["Strongest"] = f"{row['trait1']} and {row['trait2']} correlate genetically at {size}."
    table = table.loc[sizes.sort_values(ascending=False).index.union(table.index, sort=False)]
    caption = "Genetic correlations, the strongest first."
    genetic = Table(table, caption, "correlations.csv", 15, "Find a trait" * (len(table) > 15))
    caption = "Genetic correlations are between the lines' values; residual ones, between the rest."
    sections: Sections = {
        "Correlations": [Plot(partial(plot_breeding.correlations, result), caption), genetic],
        "Covariances": [Table(result.covariances(), "Of each term.", "covariances.csv", most=60)],
    }
    if hasattr(result, "heritability") and hasattr(result, "lines"):
        unsure = table[(table["lower"] < 0) & (table["upper"] > 0)]
        pairs = listed(unsure["trait1"] + " with " + unsure["trait2"])
        found["Sign unknown"] = (
            f"The 95% interval spans zero for {pairs}." if pairs else "For no pair."
        )
        shares = result.heritability()
        own = shares[shares["quantity"] == "heritability"].itertuples()
        found["Heritability"] = f"Of one record: {listed(f'{r.trait} {r.mean:.2f}' for r in own)}."
        sections["Heritability"] = [Table(shares, "Of one record.", "heritability.csv")]
        caption = "Every line's performance, ranked within each trait."
        sections["Lines"] = [line_table(result.lines("performance"), caption, "lines.csv")]
        if result.model.held:
            part = of_traits(cast("MultiTraitFit", result))
            found, sections = found | part.findings, sections | part.sections
        sections["Model"] = [Code(str(result.model))]
    traits, lines = result.model.traits, result.model.genome.lines
    facts = {"Traits or environments": f"{len(traits):,}", "Lines": f"{len(lines):,}"}
    about = _fitted_by({"models": {listed(traits): result.model.options}})
    return Page(f"Correlations of {listed(traits)}", found, facts, sections, [genetic], about=about)


def _traits(options: Mapping[str, Any], what: str) -> dict[str, str]:
    """The meanings of the columns that a decision may have for its single traits."""
    return dict.fromkeys(options["trait_weights"], f"{what} on that trait's own scale.")


def _fitted_by(details: Mapping[str, Any]) -> str:
    """The models behind a decision."""
    fits = [f"the {model_name(own)} model of {trait}" for trait, own in details["models"].items()]
    presets = dict.fromkeys(map(about_model, details["models"].values()))
    return " ".join([f"From {listed(fits)}.", *presets])
