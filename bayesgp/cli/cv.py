"""The command `cv`."""

from pathlib import Path
from typing import Literal

from bayesgp.cli.data_options import DataOptions
from bayesgp.cli.model_options import AssessedOptions
from bayesgp.cli.options import NoReport, Out, Sampler
from bayesgp.cli.show import show_result
from bayesgp.folders import check_destination


def cv(
    *,
    data: DataOptions,
    model: AssessedOptions | None = None,
    models: str | None = None,
    method: Literal["bayes", "reml"] = "bayes",
    folds: str = "5",
    repeats: int = 10,
    leave_out: str | None = None,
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
    seed
        Fixes the folds and the draws.
    ess
        The effective sample size of each Bayesian fold.
    """
    check_destination(out, "cv")
    from bayesgp.assess.cv import cv

    result = cv(
        (model or AssessedOptions()).build_either(data.load()),
        models,
        method=method,
        folds=folds,
        repeats=repeats,
        leave_out=leave_out,
        seed=seed,
        ess=ess,
        sampler=sampler,
    )
    result.save(out, report=not no_report)
    show_result(result, out)
