"""`bayesgp training-set`."""

from dataclasses import asdict
from pathlib import Path

from bayesgp.cli.data_options import GenotypeOptions
from bayesgp.cli.options import NoReport, Out
from bayesgp.cli.show import show_notes, show_table
from bayesgp.folders import check_destination


def training_set(
    *,
    data: GenotypeOptions,
    size: int,
    targets: str | None = None,
    out: Out = Path("bayesgp-training-set"),
    method: str = "full-kernel",
    candidates: str | None = None,
    include: str | None = None,
    exclude: str | None = None,
    heritability: float | None = None,
    groups: str | None = None,
    clusters: int | None = None,
    components: int = 100,
    seed: int = 1,
    no_report: NoReport = False,
) -> None:
    """Choose the lines to train on, and see how reliability grows with their number.

    Parameters
    ----------
    size
        How many lines to choose.
    targets
        The lines to predict, which are never chosen: a file, or a,b,c. Default: the whole
        population.
    method
        full-kernel, Random, Clustering, PEVmean, PEVmean1 or CDmean.
    candidates
        Choose only among these lines: a file, or a,b,c.
    include
        Lines that must be chosen, and count toward the size.
    exclude
        Lines that must not be chosen.
    heritability
        Of a line's record. Default: λ = 2, about 0.5 for inbred lines.
    groups
        For Clustering: a table with columns line and group, or a marker's name.
    clusters
        For Clustering without groups: how many to find. Default: by silhouette.
    components
        Principal components for PEVmean and PEVmean1.
    seed
        Fixes Random and Clustering.
    """
    options = dict(locals())
    del options["data"], options["out"], options["no_report"]
    check_destination(out, "training-set")

    from bayesgp.breeding.training_set import training_set as run

    result = run(**options, **asdict(data))
    result.save(out, report=not no_report)
    show_notes(result.notes)
    whom = f"{len(result.targets):,} targets" if targets else "the whole population"
    print(
        f"\nChose {size:,} lines for {'each of ' * (result.method == 'PEVmean1')}{whom} by "
        f"{result.method}. Expected reliability: {result.reliability:.3f}"
    )
    sizes, longest = result.curve["size"], len(result.curve)
    step = next(s for s in (1, 5, 10, 25, 50, 100, 250, 500, longest) if longest <= 10 * s)
    shown = result.curve[(sizes % step == 0) | sizes.isin([size, longest])]
    show_table("Expected reliability by size, beside that of random sets", shown.round(3))
    print(f"\nResults are in {out}")
