"""The commands `training-set` and `experiment`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import bayesgp as bgp
from bayesgp.cli.data_options import DataOptions, GenotypeOptions
from bayesgp.cli.options import (
    Environments,
    KeepConstant,
    KeepOutliers,
    KeepZeros,
    NoReport,
    Out,
    passed_on,
)
from bayesgp.cli.show import save_and_show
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
    check_destination(out, "training-set")
    result = bgp.training_set(**passed_on(locals()), **asdict(data))
    save_and_show(result, out, no_report)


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
    check_destination(out, "experiment")
    result = bgp.experiment(data.load(), **passed_on(locals()))
    save_and_show(result, out, no_report)
