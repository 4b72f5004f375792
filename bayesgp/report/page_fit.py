"""The pages of a fit and of a model."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from bayesgp.errors import InputError
from bayesgp.model.genome import Genome
from bayesgp.model.inputs import EDITED
from bayesgp.report import plot_lines, plot_variances
from bayesgp.report.findings import fit_findings
from bayesgp.report.fit_parts import parts_of
from bayesgp.report.glossary import about_model, model_name, term_words
from bayesgp.report.line_table import every_line
from bayesgp.report.page import Block, Code, Page, Plot, Sections, Table, listed
from bayesgp.report.repeat import python_calls
from bayesgp.report.splits import splits, terms_of
from bayesgp.terms.kind import Kind

if TYPE_CHECKING:
    from bayesgp.results.fit import Fit
    from bayesgp.solvers.mixed import MixedModel

_SAMPLING = {
    "sampler": "Sampler",
    "moved_to_nuts": "Moved to NUTS because",
    "acceptance": "Share of proposals accepted",
    "pareto_k": "Pareto k of the proposals (good below 0.7)",
    "inner_r_hat": "R-hat of the inner chains",
    "sweeps": "Sweeps",
    "divergences": "Divergences",
}


def fit_page(fit: Fit) -> Page:
    """The page of a posterior. That of a reopened fit needs none of its terms' code."""
    try:
        model: MixedModel | None = fit.model
    except InputError:
        model = None
    by_reml = "reml" in fit.idata
    unused = ["ess", "r_hat", "disagrees", *["reml", "reml_se"] * (not by_reml)]
    table = fit.variances().drop(columns=unused)
    table.columns = table.columns.str.replace("reml", fit.check.lower())
    if fit.truth:
        table.insert(1, "truth", table["term"].map(fit.truth["variances"]))
    variances = Table(
        table,
        "Each term's σ² with its central 95% interval, and its share of one record's variance."
        + f" {fit.check}'s estimate and its standard error are a check." * by_reml,
        "variances.csv",
        most=70,
    )
    sections: Sections = {"Lines": _lines(fit), "Variances": _variances(fit, variances)}
    last: Sections = {
        "Fixed effects": [effects_table(fit.fixed_effects())],
        "Diagnostics": _diagnostics(fit, bool(model) and _has_normal_errors(fit)),
        "Model": [Code(fit.description)],
    }
    found, glossary = fit_findings(fit), term_words(fit.terms)
    facts = model_facts(model) if model else _genome_facts(fit.genome)
    for part in parts_of(fit):
        found, facts, glossary = found | part.findings, facts | part.facts, glossary | part.glossary
        for title, blocks in part.sections.items():
            (last if title in last else sections).setdefault(title, []).extend(blocks)
    found["Checks"] = found.pop("Checks")
    sampler, call = fit.sampling["sampler"], dict[str, object](seed=fit.seed)
    if not fit.sampling.get("settled"):  # else it was the default
        call["ess"] = fit.sampling.get("ess", 1000)
    if sampler == "nuts" and "moved_to_nuts" not in fit.sampling:
        call["sampler"] = "nuts"
    python = "" if sampler == "pymc" else python_calls(fit.inputs, fit.options, "sample", call)
    title = f"{fit.trait}: {model_name(fit.options)} model"
    about = about_model(fit.options)
    return Page(title, found, facts, sections | last, [variances], python, glossary, about)


def _has_normal_errors(fit: Fit) -> bool:
    """Whether a record is its line's total value, its fixed effects and a normal error."""
    return not (fit.inputs.extras.prior == EDITED or fit.family_draws or fit.has_factors)


def model_page(model: MixedModel) -> Page:
    """The page of a model that has not been fitted, for Jupyter."""
    title, _, rest = str(model).partition("\n")
    notes = [f"Note: {note}" for note in model.notes]
    return Page(title, {}, summary=[Code(rest), *notes])


def model_facts(model: MixedModel) -> dict[str, str]:
    """The sizes of a model's data, as the `facts` of a page."""
    layout = model.layout
    names = [name for name in layout.environments if name]
    return {
        "Records": f"{len(model.records):,}",
        "Environments": listed(names) if 0 < len(names) <= 4 else f"{len(layout.environments):,}",
        "Lines with records": f"{len(layout.phenotyped):,}",
    } | _genome_facts(model.genome)


def _genome_facts(genome: Genome) -> dict[str, str]:
    used = genome.genotypes.markers["subgenome"].iloc[genome.coding.columns]
    counts = used[used != ""].value_counts().sort_index()
    parts = ", ".join(f"{name} {number:,}" for name, number in counts.items())
    markers = f"{len(used):,}" + (f" ({parts})" if parts else "")
    by_pedigree = len(genome.own.derived.rows) if genome.own.derived else 0
    return {"Lines genotyped": f"{len(genome.lines) - by_pedigree:,}", "Markers": markers}


def _variances(fit: Fit, table: Table) -> list[Block]:
    shares, joint = "Where the variance lies.", "The joint posterior of the shares."
    if "prior" in fit.idata:
        shares += " A line much shorter than its grey band shows a share that the data narrowed."
    if any(len(split.parts) == 3 for split in splits(fit)):
        joint += (
            " In a triangle each dot is a draw, nearer to a corner the more that part takes. Dots "
            "that fill it mean that the parts are not told apart."
        )
    each = "Each variance's posterior. Near zero it is skewed"
    each += f", and {fit.check} ± SE can reach negative values." if "reml" in fit.idata else "."
    blocks: list[Block] = [
        Plot(partial(plot_variances.shares, fit), shares),
        Plot(partial(plot_variances.variances, fit), each),
        Plot(partial(plot_variances.joint_shares, fit), joint),
        table,
        Table(fit.heritability(), "Heritability is that of one record.", "heritability.csv"),
    ]
    if len(parameters := fit.parameters()):
        blocks.append(Table(parameters, "The other parameters.", "parameters.csv"))
    return blocks


def _lines(fit: Fit) -> list[Block]:
    table, additive = fit.lines("performance"), terms_of(fit, Kind.ADDITIVE)
    if fit.truth:
        table["truth"] = table["line"].map(fit.truth["lines"])
    caption = "Lines whose intervals overlap widely could well change places."
    plots = [Plot(partial(plot_lines.lines, fit), caption)]
    if 1 < len(additive) <= plot_lines.MOST_SUBGENOMES:
        caption = (
            "Each line's whole additive value against each of its parts. Dotted lines mark the top "
            "5%. A line that leads in one part and not in the whole may be a useful parent."
        )
        plots.append(Plot(partial(plot_lines.subgenome_values, fit), caption))
    return [every_line(table, fit.lines()), *plots]


def effects_table(table: pd.DataFrame) -> Table:
    """Markers and covariates come before the environments, which may be many."""
    ordered = table.sort_values(
        "effect", key=lambda e: e.str.startswith("environment["), kind="stable"
    )
    caption = (
        "Effects on the scale of the lines' values; a marker's is per copy of its counted allele."
    )
    return Table(ordered, caption, "fixed_effects.csv", most=12)


def _diagnostics(fit: Fit, with_residuals: bool) -> list[Block]:
    chains, draws = fit.idata["posterior"]["variance"].shape[:2]
    rows = {"Chains × draws": f"{chains} × {draws:,}"}
    for name, label in _SAMPLING.items():
        if name in fit.sampling:
            value = fit.sampling[name]
            rows[label] = f"{value:.3f}" if isinstance(value, float) else str(value)
    mixing = fit.variances()[["term", "ess", "r_hat"]].dropna().sort_values("ess")
    caption = (
        "The records are less the effects of environments and covariates. The fit has seen them, "
        "so this is no measure of accuracy; bayesgp cv gives that. Residuals far from the line "
        "are records that the normal model does not expect."
    )
    if fit.trial_tables:
        caption += " Each trial is brought to the common scale. Any field trend is left in."
    return [
        *[Plot(partial(plot_lines.residuals, fit), caption)] * with_residuals,
        Plot(
            partial(plot_variances.chains, fit),
            "The chains should overlap, with no drift and no long flat stretch.",
        ),
        Table(
            mixing.assign(ess=mixing["ess"].round()),
            "Bulk effective sample size and R-hat of each variance, the slowest first.",
            "variances.csv",
            most=10,
        ),
        Table(pd.DataFrame({"sampling": list(rows), "value": list(rows.values())})),
    ]
