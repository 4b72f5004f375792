"""The pages of `select`, `crosses`, `chromosome_values` and `correlations`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from bayesgp.report import plot_breeding
from bayesgp.report.findings import cautions
from bayesgp.report.page import Code, Page, Plot, Sections, Table, count, estimate, figure, listed

if TYPE_CHECKING:
    from bayesgp.breeding.chromosomes import ChromosomeValues
    from bayesgp.breeding.crosses import Crosses
    from bayesgp.breeding.selection import Selection
    from bayesgp.inference.traits.estimate import MultiTraitReml
    from bayesgp.results.joint_fit import MultiTraitFit


def selection_page(result: Selection) -> Page:
    """The page for a `result` of `select`."""
    table, size = result.table, result.size
    best = table.iloc[0]
    found = cautions(result.notes) | {
        "Best line": (
            f"{best['line']} ranks first, with a value of {estimate(best)}. Its true rank is "
            f"between {best['rank_lower']:,} and {best['rank_upper']:,}, with 95% probability."
        ),
        "The top share": (
            f"Of the first {count(size, 'line')} here, expect about "
            f"{table['p_top'][:size].sum():.1f} to be truly among the best {size:,}."
        ),
    }
    if result.check:
        sure = int((table["p_beats_check"] >= 0.9).sum())
        found["The check"] = f"Lines that beat {result.check} with 90% probability: {sure:,}."
    caption = f"p_top is the probability of being truly among the best {size:,}."
    ranking = Table(table, caption, "selection.csv", most=20)
    plot = Plot(partial(plot_breeding.selection, result), "Each with its central 95% interval.")
    sections: Sections = {"Ranking": [plot, ranking]}
    if len(result.subgenomes):
        leaders = result.subgenomes[result.subgenomes["rank"] == 1].itertuples()
        words = [f"{r.line} in {r.subgenome} (rank {r.overall_rank:,} overall)" for r in leaders]
        found["Subgenomes"] = f"The best lines are {listed(words)}."
        sections["Subgenomes"] = [
            Table(result.best, "The best lines of each subgenome.", "subgenome_best.csv"),
            Table(
                result.correlations,
                "Correlations between the subgenomes' true values. of_means is that between the "
                "estimates, which shrinkage inflates.",
                "subgenome_correlations.csv",
            ),
        ]
    facts = {"Candidates": f"{len(table):,}", "With records": f"{table['phenotyped'].sum():,}"}
    title = f"Selection for the {result.criterion}"
    return Page(title, found, facts, sections, [Table(table, caption, most=8)])


def crosses_page(result: Crosses) -> Page:
    """The page for a `result` of `crosses`."""
    table = result.table
    best = table.iloc[0]
    uses = table[["parent1", "parent2"]].stack().value_counts()
    found = cautions(result.notes) | {
        "Goal": f"The {result.criterion}.",
        "Best cross": (
            f"{best['parent1']} × {best['parent2']} has a usefulness of "
            f"{estimate(best, middle='usefulness')}: its progeny have mean {figure(best['mean'])} "
            f"and SD {figure(best['sd'])}."
        ),
        "Parents": (
            f"The list has {count(len(uses), 'parent')}; {uses.index[0]} is in {uses.iloc[0]:,} of "
            f"its {len(table):,} crosses. --max-uses and --max-relatedness keep more diversity."
        ),
    }
    top = result.details["options"]["top"]
    caption = (
        f"Usefulness is the expected value of the best {top:.0%} of the progeny, "
        f"{result.intensity:.2f} SDs beyond their mean."
    )
    sections: Sections = {
        "Crosses": [
            Plot(partial(plot_breeding.crosses, result), caption),
            Table(table, "lower and upper bound the usefulness.", "crosses.csv", most=20),
        ]
    }
    if len(result.complementarity):
        words = "Each parent's value in a subgenome, and the probability that the first is better."
        sections["Complementarity"] = [
            Table(result.complementarity, words, "complementarity.csv", 15)
        ]
    facts = {"Pairs searched": f"{result.pairs:,}", "Crosses listed": f"{len(table):,}"}
    return Page("Crosses by usefulness", found, facts, sections, [Table(table, caption, most=8)])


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
    return Page(result.title, found, facts, sections, [Table(table, caption, most=8)])


def correlations_page(result: MultiTraitFit | MultiTraitReml) -> Page:
    """The page for a `result` of `correlations`."""
    table = result.correlations("genetic")
    sampled = "mean" in table
    found = {"Strongest": "No genetic correlation could be estimated."}
    if len(sizes := table["mean" if sampled else "reml"].abs().dropna()):
        row = table.loc[sizes.idxmax()]
        size = estimate(row, ".2f") if sampled else f"{row['reml']:.2f} ± {row['reml_se']:.2f}"
        found["Strongest"] = f"{row['trait1']} and {row['trait2']} correlate genetically at {size}."
    genetic = Table(table, "Genetic correlations.", "correlations.csv")
    caption = "Genetic correlations are between the lines' values; residual ones, between the rest."
    sections: Sections = {
        "Correlations": [Plot(partial(plot_breeding.correlations, result), caption), genetic],
        "Covariances": [Table(result.covariances(), "Of each term.", "covariances.csv", most=60)],
    }
    if hasattr(result, "heritability"):
        unsure = table[(table["lower"] < 0) & (table["upper"] > 0)]
        pairs = listed(unsure["trait1"] + " with " + unsure["trait2"])
        found["Sign unknown"] = (
            f"The 95% interval spans zero for {pairs}." if pairs else "For no pair."
        )
        shares = result.heritability()
        own = shares[shares["quantity"] == "heritability"].itertuples()
        found["Heritability"] = f"Of one record: {listed(f'{r.trait} {r.mean:.2f}' for r in own)}."
        sections["Heritability"] = [Table(shares, "Of one record.", "heritability.csv")]
        sections["Model"] = [Code(str(result.model))]
    traits, lines = result.model.traits, result.model.genome.lines
    facts = {"Traits or environments": f"{len(traits):,}", "Lines": f"{len(lines):,}"}
    return Page(f"Correlations of {listed(traits)}", found, facts, sections, [genetic])
