"""The command `examine`."""

from pathlib import Path

import bayesgp as bgp
from bayesgp.cli.options import NoReport, Out
from bayesgp.cli.show import save_and_show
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
    result = bgp.examine(bgp.load(folder), priors={} if no_sensitivity else None, ess=ess)
    save_and_show(result, out, no_report)
