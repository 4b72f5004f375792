"""The command `examine`."""

from pathlib import Path

from bayesgp.cli.options import NoReport, Out
from bayesgp.cli.show import show_result
from bayesgp.folders import check_destination


def examine(
    folder: Path,
    *,
    no_sensitivity: bool = False,
    ess: int = 400,
    out: Out = Path("bayesgp-examine"),
    no_report: NoReport = False,
) -> None:
    """What a fit's posterior says: probabilities, identification, checks and prior sensitivity.

    Parameters
    ----------
    folder
        What `fit` wrote.
    no_sensitivity
        Do not refit under other priors.
    ess
        The effective sample size of each of those refits.
    """
    check_destination(out, "examine")
    from bayesgp.api import load
    from bayesgp.assess.examine import examine

    result = examine(load(folder), priors={} if no_sensitivity else None, ess=ess)
    result.save(out, report=not no_report)
    show_result(result, out)
