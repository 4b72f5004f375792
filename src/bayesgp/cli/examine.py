"""The command `examine`, and how every assessment is saved and printed."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from bayesgp.cli.show import show_notes, show_table
from bayesgp.results import check_destination

if TYPE_CHECKING:
    from bayesgp.assess.result import Result


def examine(
    folder: Path,
    *,
    no_sensitivity: bool = False,
    ess: int = 400,
    out: Path = Path("bayesgp-examine"),
    no_report: bool = False,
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
    out
        The folder for the results.
    no_report
        Do not write report.html.
    """
    check_destination(out, "examine")
    from bayesgp.api import load
    from bayesgp.assess.examine import examine

    result = examine(load(folder), priors={} if no_sensitivity else None, ess=ess)
    result.save(out, report=not no_report)
    show_result(result, out)


def show_result(result: Result, out: Path) -> None:
    print(result.title)
    for title, table in result.shown().items():
        show_table(title, table)
    print()
    show_notes(result.notes)
    print(f"Results are in {out}")
