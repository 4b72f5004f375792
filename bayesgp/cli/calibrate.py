"""The command `calibrate`."""

from pathlib import Path

from bayesgp.cli.data_options import DataOptions
from bayesgp.cli.model_options import AssessedOptions
from bayesgp.cli.options import NoReport, Out, Sampler
from bayesgp.cli.show import show_result
from bayesgp.folders import check_destination


def calibrate(
    *,
    data: DataOptions,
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
    from bayesgp.assess.calibrate import calibrate

    result = calibrate(
        (model or AssessedOptions()).build_either(data.load()),
        simulations=simulations,
        truth=truth,
        qtl=qtl,
        error_df=error_df,
        seed=seed,
        ess=ess,
        sampler=sampler,
    )
    result.save(out, report=not no_report)
    show_result(result, out)
    if not result.enough_converged:
        print(f"NOT passed: {result.failures:,} simulations did not converge.")
    else:
        print("The ranks are uniform." if result.passed else "Some ranks are NOT uniform.")
