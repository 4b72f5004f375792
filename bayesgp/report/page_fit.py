"""The pages of a fit, a REML result and a model."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from bayesgp.report import plot_lines, plot_variances
from bayesgp.report.findings import cautions, fit_findings
from bayesgp.report.page import Block, Code, Page, Plot, Sections, Table, estimate, listed
from bayesgp.report.repeat import python_calls
from bayesgp.report.splits import splits, terms_of
from bayesgp.terms.kind import GENETIC, Kind

if TYPE_CHECKING:
    from bayesgp.inference.estimate import Reml
    from bayesgp.results.fit import Fit
    from bayesgp.solvers.mixed import MixedModel

_SAMPLING = {
    "sampler": "Sampler",
    "moved_to_nuts": "Moved to NUTS because",
    "acceptance": "Share of proposals accepted",
    "pareto_k": "Pareto k of the proposals (good below 0.7)",
    "inner_r_hat": "R-hat of the inner chains",
    "divergences": "Divergences",
}


def fit_page(fit: Fit) -> Page:
    table, additive = fit.variances(), terms_of(fit, Kind.ADDITIVE)
    variances = Table(
        table.drop(columns=["ess", "r_hat", "disagrees"]),
        "Each term's σ² with its central 95% interval, its share of one record's variance, "
        "and REML's estimate and standard error.",
        "variances.csv",
        most=70,
    )
    best = fit.lines("performance").drop(columns="term")
    lines: list[Block] = [
        Plot(
            partial(plot_lines.lines, fit),
            "Performance, as a deviation from the mean of the phenotyped lines. Lines "
            "whose intervals overlap widely could well change places.",
        )
    ]
    if 1 < len(additive) <= plot_lines.MOST_SUBGENOMES:
        best = best.assign(**{f"{t} value": fit.lines(t)["mean"] for t in additive})
        caption = (
            "Each line's whole additive value against each of its parts. Dotted lines mark the top "
            "5%. A line that leads in one part and not in the whole may be a useful parent."
        )
        lines.append(Plot(partial(plot_lines.subgenome_values, fit), caption))
    lines.append(_top_lines(best))
    joint = "The joint posterior of the shares."
    if any(len(split.parts) == 3 for split in splits(fit)):
        joint += (
            " In a triangle each dot is a draw, nearer to a corner the more that part takes. Dots "
            "that fill it mean that the parts are not told apart."
        )
    sections: Sections = {
        "Variances": [
            Plot(
                partial(plot_variances.shares, fit),
                "Where the variance lies. A line much shorter than its grey band shows a share "
                "that the data have narrowed.",
            ),
            Plot(
                partial(plot_variances.variances, fit),
                "Each variance's posterior, prior and REML estimate. Near zero the posterior is "
                "skewed, and REML ± SE can reach negative values.",
            ),
            Plot(partial(plot_variances.joint_shares, fit), joint),
            variances,
            Table(fit.heritability(), "Heritability is that of one record.", "heritability.csv"),
        ],
        "Top lines": lines,
        "Fixed effects": [_fixed_effects(fit.fixed_effects())],
        "Diagnostics": _diagnostics(fit, table),
        "Model": [Code(fit.description)],
    }
    title = f"{fit.trait}: {fit.options['model']} model"
    call = {"seed": fit.seed, "ess": fit.sampling["ess"]}
    if fit.sampling["sampler"] == "nuts" and "moved_to_nuts" not in fit.sampling:
        call["sampler"] = "nuts"
    python = "" if fit.sampling["sampler"] == "pymc" else python_calls(fit.model, "sample", call)
    if len(parameters := fit.parameters()):
        sections["Variances"].append(Table(parameters, "The other parameters.", "parameters.csv"))
    return Page(title, fit_findings(fit), model_facts(fit.model), sections, [variances], python)


def reml_page(reml: Reml) -> Page:
    model, table = reml.model, reml.variances()
    kinds = pd.Series([term.kind for term in model.terms])
    additive, epistatic = (table[kinds == kind] for kind in GENETIC)
    genetic = table["share"][kinds.isin(GENETIC)].sum()
    found = {"Heritability": f"REML puts the heritability of one record at {genetic:.2f}."}
    if len(additive) > 1 and additive["share"].sum():
        parts = additive.set_index("term")["share"].sort_values(ascending=False)
        shares = [f"{term} {share:.0%}" for term, share in (parts / parts.sum()).items()]
        found["Additive terms"] = f"The additive variance divides as {listed(shares)}."
    if len(epistatic) and genetic:
        found["Epistasis"] = (
            f"Interactions take {epistatic['share'].sum() / genetic:.0%} of the genetic variance. "
            "bayesgp compare tests that."
        )
    if len(vague := table["term"][table["reml"] < 2 * table["reml_se"]]):
        found["Near zero"] = (
            f"Within two standard errors of zero: {listed(vague)}. There the standard errors do "
            "not give valid intervals; bayesgp fit does."
        )
    caption = f"Restricted log-likelihood {reml.loglik:.3f}; AIC {reml.aic:.2f}."
    variances = Table(table, caption, "variances.csv", most=70)

    def sections() -> Sections:
        lines = reml.lines()
        correlations = reml.correlations().reset_index(names="")
        return {
            "Variances": [
                Plot(partial(plot_variances.variances, reml), "Each σ², ± one standard error."),
                variances,
                Table(
                    correlations,
                    "Sampling correlations. Terms near -1 are hard to tell apart.",
                    "variance_correlations.csv",
                ),
            ],
            "Top lines": [
                Plot(
                    partial(plot_lines.lines, reml),
                    "BLUPs of performance. The intervals take the variances as known.",
                ),
                _top_lines(lines[lines["term"] == "performance"].drop(columns="term")),
            ],
            "Fixed effects": [_fixed_effects(reml.fixed_effects())],
            "Model": [Code(str(model).partition("\nPriors:")[0])],
        }

    title, python = f"{model.trait}: {model.name} model by REML", python_calls(model, "reml", {})
    return Page(
        title, cautions(model.notes) | found, model_facts(model), sections, [variances], python
    )


def predictions_page(table: pd.DataFrame) -> Page:
    """For the table of `Fit.predict`."""
    total = table[table["term"] == "performance"].drop(columns="term")
    best = total.loc[total["mean"].idxmax()]
    found = {
        "Highest line": f"{best['line']}, with a performance of {estimate(best)}.",
        "Reliability": f"It averages {total['reliability'].mean():.2f} over the lines.",
    }
    caption = "Performance, as a deviation from the mean of the fit's phenotyped lines."
    plot = Plot(partial(plot_lines.ranked, total, "Performance, in the trait's units"), caption)
    facts = {"Lines predicted": f"{len(total):,}"}
    return Page("Predictions", found, facts, {"Top lines": [plot, _top_lines(total)]})


def model_page(model: MixedModel) -> Page:
    title, _, rest = str(model).partition("\n")
    notes = [f"Note: {note}" for note in model.notes]
    return Page(title, {}, summary=[Code(rest), *notes])


def model_facts(model: MixedModel) -> dict[str, str]:
    layout, genome = model.layout, model.genome
    used = genome.genotypes.markers["subgenome"].iloc[genome.coding.columns]
    counts = used[used != ""].value_counts().sort_index()
    parts = ", ".join(f"{name} {number:,}" for name, number in counts.items())
    names = [name for name in layout.environments if name]
    return {
        "Records": f"{len(model.records):,}",
        "Environments": listed(names) if 0 < len(names) <= 4 else f"{len(layout.environments):,}",
        "Lines with records": f"{len(layout.phenotyped):,}",
        "Lines genotyped": f"{len(genome.lines):,}",
        "Markers": f"{len(used):,}" + (f" ({parts})" if parts else ""),
    }


def _top_lines(table: pd.DataFrame) -> Table:
    caption = (
        "Lines by performance: the total genetic value, plus any part of a line's own that the "
        "model holds. Reliability is the squared correlation expected between a line's "
        "estimate and its true value."
    )
    return Table(table.sort_values("mean", ascending=False), caption, "lines.csv", most=15)


def _fixed_effects(table: pd.DataFrame) -> Table:
    """Markers and covariates come before the environments, which may be many."""
    ordered = table.sort_values(
        "effect", key=lambda e: e.str.startswith("environment["), kind="stable"
    )
    caption = "Effects in the trait's units; a marker's is per copy of its counted allele."
    return Table(ordered, caption, "fixed_effects.csv", most=12)


def _diagnostics(fit: Fit, variances: pd.DataFrame) -> list[Block]:
    chains, draws = fit.idata["posterior"]["heritability"].shape
    rows = {"Chains × draws": f"{chains} × {draws:,}"}
    for name, label in _SAMPLING.items():
        if name in fit.sampling:
            value = fit.sampling[name]
            rows[label] = f"{value:.3f}" if isinstance(value, float) else str(value)
    mixing = variances[["term", "ess", "r_hat"]].dropna().sort_values("ess")
    return [
        Plot(
            partial(plot_lines.residuals, fit),
            "Left: records, less the effects of environments and covariates. The fit has seen "
            "them, so this is no measure of accuracy; bayesgp cv gives that. Right: points far "
            "from the line are records that the normal model does not expect.",
        ),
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
