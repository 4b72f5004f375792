"""The commands `cv`, `compare` and `calibrate`."""

from pathlib import Path
from typing import Any, Literal

import bayesgp as bgp
from bayesgp.cli.data_options import ModelData
from bayesgp.cli.model_options import AssessedOptions
from bayesgp.cli.options import NoReport, Out, Sampler, passed_on
from bayesgp.cli.show import save_and_show
from bayesgp.folders import check_destination


def cv(
    *,
    data: ModelData,
    model: AssessedOptions | None = None,
    models: str | None = None,
    method: Literal["bayes", "reml"] = "bayes",
    folds: str = "5",
    repeats: int = 10,
    leave_out: str | None = None,
    scheme: Literal["lines", "cells", "environments"] = "lines",
    forward: bool = False,
    seed: int = 1,
    ess: int = 100,
    sampler: Sampler = "auto",
    out: Out = Path("bayesgp-cv"),
    no_report: NoReport = False,
) -> None:
    """Cross-validation: how well held-out lines are predicted, and whether the intervals hold.

    Parameters
    ----------
    models
        Several models to run on the same folds, such as G,GxG or GxG,GxG:pcs=5.
    method
        The posterior of each fold, or its REML estimates.
    folds
        The number of random folds of lines, or a file of line and fold.
    repeats
        How often the random folds are drawn.
    leave_out
        Hold out each level of this column in turn: family, year, location or environment.
    scheme
        What random folds hold out: untested lines, untested cells (a line in one environment), or
        untested environments.
    forward
        Predict each year from earlier years alone.
    seed
        Fixes the folds and the draws.
    ess
        The effective sample size of each Bayesian fold.
    """
    check_destination(out, "cv")
    result = bgp.cv(**passed_on(locals()) | {"model": _built(model, data)})
    save_and_show(result, out, no_report)


def compare(
    *,
    data: ModelData,
    model: AssessedOptions | None = None,
    models: str | None = None,
    no_line_effect: bool = False,
    refit_above: float | None = None,
    seed: int = 1,
    ess: int = 400,
    sampler: Sampler = "auto",
    out: Out = Path("bayesgp-compare"),
    no_report: NoReport = False,
) -> None:
    """Compare models by leave-one-line-out density, Bayes factors, AIC and likelihood ratios.

    Parameters
    ----------
    models
        Such as G,GxG or GxG,GxG:pcs=5. Default: G and GxG, with ABD and ABDxABD if the map allows.
    no_line_effect
        Do not add line_effect to the models when epistasis is judged.
    refit_above
        Refit without each line whose Pareto k exceeds this. Default: ArviZ's threshold.
    seed
        Fixes the result.
    ess
        The effective sample size of each model.
    """
    check_destination(out, "compare")
    result = bgp.compare(**passed_on(locals()) | {"model": _built(model, data)})
    save_and_show(result, out, no_report)


def calibrate(
    *,
    data: ModelData,
    model: AssessedOptions | None = None,
    simulations: int = 200,
    truth: str | None = None,
    qtl: int | None = None,
    error_df: float | None = None,
    seed: int = 1,
    ess: int = 200,
    sampler: Sampler = "auto",
    out: Out = Path("bayesgp-calibrate"),
    no_report: NoReport = False,
) -> None:
    """Check the intervals on traits simulated on your own genotypes and design.

    Parameters
    ----------
    simulations
        How many traits to draw from the prior and fit.
    truth
        Simulate from another prior (default or bglr), or from fixed variances: G=2,residual=1.
    qtl
        Make the additive values from this many markers, which the model does not assume.
    error_df
        Give the residuals heavy tails: Student's t with these degrees of freedom.
    seed
        Fixes the result.
    ess
        The effective sample size of each fit.
    """
    check_destination(out, "calibrate")
    result = bgp.calibrate(**passed_on(locals()) | {"model": _built(model, data)})
    save_and_show(result, out, no_report)
    if not result.enough_converged:
        print(f"NOT passed: {result.failures:,} simulations did not converge.")
    else:
        print("The ranks are uniform." if result.passed else "Some ranks are NOT uniform.")


def _built(model: AssessedOptions | None, data: ModelData) -> Any:
    return (model or AssessedOptions()).build_either(data.load())
