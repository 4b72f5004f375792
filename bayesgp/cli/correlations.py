"""`bayesgp correlations`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from cyclopts import Group, Parameter

from bayesgp.cli.data_options import DataOptions, PhenotypeOptions
from bayesgp.cli.model_options import SamplingOptions
from bayesgp.cli.options import Environments, KeepConstant, KeepOutliers, KeepZeros, NoReport, Out
from bayesgp.cli.show import show_notes, show_table
from bayesgp.folders import check_destination


@Parameter(name="*", group=Group("Input files"))
@dataclass(kw_only=True)
class Files(DataOptions):
    """Phenotypes and, unless the lines are independent, genotypes."""

    genotypes: list[Path] | None = None  # type: ignore[assignment]
    """VCF, PLINK, HapMap, DArT, Flapjack, or a table. Independent lines need none."""


@Parameter(name="*", group=Group("Model"))
@dataclass(kw_only=True)
class JointOptions:
    """The arguments of `bayesgp.MultiTraitModel`."""

    traits: str
    """Two to ten traits (a,b,c); or one, with --environments."""
    environments: str | None = None
    """Treat these environments (a,b,c), or 'all', as correlated traits."""
    relationship: Literal["markers", "independent"] = "markers"
    """Whether lines are related through their markers."""
    model: str | None = None
    """G (the default), GxG, ABD or ABDxABD. Each kernel gets a covariance matrix."""
    environment: Environments = None
    pcs: str = "0"
    """Make this many principal components fixed effects, or those listed (1,3,4)."""
    fixed_markers: str | None = None
    """Markers or genes (a,b) that leave the kernels and become fixed effects."""
    mapped_only: bool = False
    """Use only the markers that have a subgenome."""
    covariates: str | None = None
    """Phenotype columns (a,b) to use as fixed effects for every trait."""
    factors: str | None = None
    """The same, with levels even if they hold numbers."""
    pool_replicates: bool = False
    """Treat replicated plots as independent."""
    lkj: float = 1.0
    """The shape of the correlations' prior: 1 is uniform over matrices, and more favours zero."""
    keep_zeros: KeepZeros = False
    keep_outliers: KeepOutliers = False
    keep_constant: KeepConstant = False


def correlations(
    *,
    data: Files,
    model: JointOptions,
    sampling: SamplingOptions | None = None,
    method: Literal["bayes", "reml"] = "bayes",
    out: Out = Path("bayesgp-correlations"),
    no_report: NoReport = False,
) -> None:
    """Genetic and residual correlations of traits or environments, and line values that use them.

    Parameters
    ----------
    method
        The posterior with REML beside it, or REML alone, which is much quicker.
    """
    check_destination(out, "correlations" if method == "bayes" else "correlations-reml")

    from bayesgp.inference.traits.estimate import correlation_kinds
    from bayesgp.multitrait import MultiTraitModel

    joint = MultiTraitModel(
        data.load() if data.genotypes else PhenotypeOptions.load(data), **asdict(model)
    )
    print(joint if method == "bayes" else str(joint).partition("\nPriors:")[0])
    show_notes(joint.notes)
    fit = joint.sample(**asdict(sampling or SamplingOptions())) if method == "bayes" else None
    result = fit or joint.reml()
    result.save(out, report=not no_report)
    for kind in correlation_kinds(joint)[:-1]:
        show_table(f"Correlations: {kind}", result.correlations(kind))
    if fit:
        show_table("Heritability of one record", fit.heritability())
        print(f"\nSampler: {fit.sampling['sampler']}, seed {fit.seed}; intervals are central 95%")
        if not fit.reml:
            print("Note: REML did not converge, so there is no check beside the posterior")
    print(f"\nResults are in {out}")
