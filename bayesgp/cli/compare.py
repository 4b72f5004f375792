"""The command `compare`."""

from pathlib import Path

from bayesgp.cli.data_options import DataOptions
from bayesgp.cli.model_options import AssessedOptions
from bayesgp.cli.options import NoReport, Out, Sampler
from bayesgp.cli.show import show_result
from bayesgp.folders import check_destination


def compare(
    *,
    data: DataOptions,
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
    from bayesgp.assess.compare import compare

    result = compare(
        (model or AssessedOptions()).build_either(data.load()),
        models,
        no_line_effect=no_line_effect,
        refit_above=refit_above,
        seed=seed,
        ess=ess,
        sampler=sampler,
    )
    result.save(out, report=not no_report)
    show_result(result, out)
