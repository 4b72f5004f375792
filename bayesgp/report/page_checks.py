"""The pages of `examine` and `calibrate`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from bayesgp.report import plot_checks
from bayesgp.report.findings import cautions, unidentified
from bayesgp.report.page import Page, Plot, Sections, chance, listed
from bayesgp.report.page_assess import tables
from bayesgp.report.page_fit import model_facts

if TYPE_CHECKING:
    from bayesgp.assess.calibrate import Calibration
    from bayesgp.assess.examine import Examination


def examination_page(result: Examination) -> Page:
    """The page of an examination of a fit."""
    pairs = result.probabilities.nlargest(6, "probability").sort_index().itertuples()
    orders = [f"{r.first} over {r.second} {chance(r.probability)}" for r in pairs]
    odd = result.checks["statistic"][result.checks["extreme"]]
    found = cautions(result.notes) | {
        "Which is larger": f"The probabilities of explaining more variance: {listed(orders)}.",
        "Not identified": unidentified(result.identification),
        "Model checks": (
            f"The model seldom makes data like these in: {listed(odd)}."
            if len(odd)
            else "Data drawn from the model resemble the records in every statistic checked."
        ),
    }
    realised = result.realised
    if len(across := realised[realised["term1"] != realised["term2"]]):
        found["Covariances"] = (
            f"Covariances between terms, which the model expects to be zero, make up "
            f"{across['share'].sum():.0%} of the realised genetic variance."
        )
    sections: Sections = {
        "Terms": tables(
            result,
            probabilities="The probability that the first explains more variance than the second.",
            correlations="Correlations between the variances, in the posterior and by REML.",
            realised="Realised variances and covariances among the phenotyped lines.",
        )
    }
    if len(result.identification):
        caption = "A share whose line is as long as its grey band mostly restates the prior."
        sections["Identification"] = [Plot(partial(plot_checks.identification, result), caption)]
    caption = "Dots outside the band are values that the model does not expect."
    sections["Predictive checks"] = [
        Plot(partial(plot_checks.predictive_check, result), caption),
        *tables(result, checks="p is the share of replicated data sets above the observed value."),
    ]
    if len(shifts := result.sensitivity):
        worst = shifts.loc[shifts["shift"].abs().idxmax()]
        found["Other priors"] = (
            f"The largest change is {abs(worst['shift']):.1f} posterior SDs, in "
            f"{worst['quantity']} under the prior “{worst['prior']}”. The lines' values always "
            f"correlate at {shifts['line_correlation'].min():.3f} or more with those of the fit."
        )
        caption = "A conclusion that holds under every prior comes from the data."
        sections["Other priors"] = [Plot(partial(plot_checks.sensitivity, result), caption)]
    return Page(result.title, found, model_facts(result.fit.model), sections)


def calibration_page(result: Calibration) -> Page:
    """The page of a calibration."""
    failed = plot_checks.with_traits(result.uniformity)["quantity"][~result.uniformity["passed"]]
    options = result.details["options"]
    verdict = "Passed: every quantity's ranks are uniform, within Monte Carlo error."
    if len(failed):
        cause = "The sampler does not draw from this model's posterior."
        if options["qtl"] or options["error_df"] or options["truth"]:
            cause = "The truth was not the model's, so that need not be the sampler's fault."
        verdict = f"Failed: the ranks of {listed(failed)} are not uniform. {cause}"
    if not result.enough_converged:
        verdict = (
            f"Failed: {result.failures:,} of {options['simulations']:,} simulations did not "
            "converge. The figures here leave them out, and so may flatter the sampler."
        )
    found = {"Ranks": verdict}
    wide = plot_checks.with_traits(result.coverage).query("level == 0.95").set_index("quantity")
    for method, label in (("posterior", "Posterior"), ("reml", "REML")):
        if len(held := wide[method].dropna()):
            found[label] = (
                f"95% intervals held the truth from {held.min():.0%} of the time ({held.idxmin()}) "
                f"to {held.max():.0%} ({held.idxmax()})."
            )
    sections: Sections = {
        "Coverage": [
            Plot(
                partial(plot_checks.calibration, result),
                "A bar that crosses the dotted line is within Monte Carlo error of its claim.",
            ),
            *tables(result, errors="Error of the estimates, and mean width of the 95% intervals."),
        ],
        "Ranks": [
            Plot(
                partial(plot_checks.calibration_ranks, result),
                "The truth's rank among the draws. A slope shows bias; a U, intervals that are too "
                "narrow; a hump, intervals that are too wide.",
            ),
            *tables(result, uniformity="Tests that the ranks are uniform."),
        ],
    }
    facts = {"Simulations": f"{result.ranks['simulation'].nunique():,}"}
    return Page(result.title, found, facts, sections)
