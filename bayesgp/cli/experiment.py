"""`bayesgp experiment`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from bayesgp.cli.data_options import DataOptions
from bayesgp.cli.options import Environments, KeepConstant, KeepOutliers, KeepZeros, NoReport, Out
from bayesgp.cli.show import show_notes, show_table
from bayesgp.folders import check_destination


def experiment(
    *,
    data: DataOptions,
    trait: str,
    out: Out = Path("bayesgp-experiment"),
    environment: Environments = None,
    method: Literal["reml", "bayes"] = "reml",
    selection: str = "full-kernel,Random,Clustering,PEVmean,PEVmean1,CDmean",
    sizes: str | None = None,
    sets: int = 50,
    set_size: int = 60,
    fixed_markers: str | None = None,
    top_marker: Annotated[bool | None, Parameter(negative="--no-top-marker")] = None,
    groups: str | None = None,
    clusters: int | None = None,
    heritability: float | None = None,
    components: int = 100,
    seed: int = 1,
    keep_zeros: KeepZeros = False,
    keep_outliers: KeepOutliers = False,
    keep_constant: KeepConstant = False,
    no_report: NoReport = False,
) -> None:
    """Compare training-set methods, sizes and fixed markers on shared validation sets.

    Parameters
    ----------
    trait
        The trait to predict. Plots go through stage 1 first.
    method
        How each training set is fitted.
    selection
        The ways to choose training sets (a,b). PEVmean1 takes most of the time.
    sizes
        Training sizes. Default: 50,100,150,200,250,300,350, as far as the lines allow.
    sets
        Validation sets.
    set_size
        Lines in each validation set.
    fixed_markers
        Markers or genes (a,b) to try as fixed effects, alone and together.
    top_marker
        Try the top significant marker of each training set's own scan. Default: if no
        marker is named, for every method but PEVmean1.
    groups
        For Clustering: a table with columns line and group, or a marker's name.
    clusters
        For Clustering without groups: how many to find. Default: by silhouette.
    heritability
        Of a line's mean, for full-kernel and CDmean. Default: λ = 2.
    components
        Principal components for PEVmean and PEVmean1.
    seed
        Fixes the validation sets and the random training sets.
    """
    options = dict(locals())
    del options["data"], options["out"], options["no_report"]
    check_destination(out, "experiment")

    from bayesgp.breeding.experiment import experiment as run

    result = run(data.load(), **options)
    result.save(out, report=not no_report)
    show_notes(result.notes)
    print(
        f"\n{result.trait}: RRBLUP by {method} on {result.details['lines']:,} lines; {sets} "
        f"validation sets of {set_size}, seed {seed}"
    )
    show_table("Mean predictive ability by training size", result.table)
    print("Against no fixed marker, by ANOVA on Fisher's z: * p < 0.05, ** p < 0.01")
    anova = result.anova.query("factor == 'method' and within == 'none'")
    if len(anova):
        show_table("ANOVA of the methods", anova.drop(columns=["factor", "within"]))
    print(f"\nResults are in {out}")
