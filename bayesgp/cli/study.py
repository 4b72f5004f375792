"""The command `study`."""

from pathlib import Path

import bayesgp as bgp
from bayesgp.cli.options import NoReport, Out
from bayesgp.cli.show import show_result
from bayesgp.errors import ConvergenceError


def study(
    file: Path,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    out: Out = Path("bayesgp-study"),
    no_report: NoReport = False,
) -> None:
    """Run a grid of traits, models, components, priors and seeds. Run it again to resume.

    Parameters
    ----------
    file
        The study, in TOML.
    workers
        How many cells run at once on this machine. Default: one for each core.
    scheduler
        The address of a Dask scheduler, to run the cells on its workers.
    """
    result = bgp.study(file, out, workers=workers, scheduler=scheduler, report=not no_report)
    show_result(result, out)
    if count := len(result.failed):
        raise ConvergenceError(
            f"{count:,} of {len(result.cells):,} cells failed; {out / 'cells.csv'} says why. "
            "The others are saved, and another run tries only these."
        )
