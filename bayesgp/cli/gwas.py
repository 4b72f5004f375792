"""`bayesgp gwas`."""

from pathlib import Path

from bayesgp.cli.data_options import DataOptions
from bayesgp.cli.options import Environments, KeepConstant, KeepOutliers, KeepZeros, NoReport, Out
from bayesgp.cli.show import show_notes, show_table
from bayesgp.folders import check_destination


def gwas(
    *,
    data: DataOptions,
    trait: str,
    out: Out = Path("bayesgp-gwas"),
    environment: Environments = None,
    pcs: int = 3,
    alpha: float = 0.01,
    min_maf: float = 0.0,
    window: float = 20.0,
    map_unit: str | None = None,
    cm_per_mb: float | None = None,
    fixed_markers: str | None = None,
    covariates: str | None = None,
    factors: str | None = None,
    weights: str | None = None,
    residual_by_environment: bool = False,
    ignore_error_covariance: bool = False,
    keep_zeros: KeepZeros = False,
    keep_outliers: KeepOutliers = False,
    keep_constant: KeepConstant = False,
    no_report: NoReport = False,
) -> None:
    """Scan the markers for association, in a mixed model with kinship and structure.

    Parameters
    ----------
    trait
        The trait to scan.
    pcs
        Principal components among the fixed effects.
    alpha
        The genome-wide level, for Bonferroni's threshold.
    min_maf
        Test only markers with at least this minor allele frequency.
    window
        Leave the markers within this many cM of the tested one out of the kinship; 0 leaves none.
    map_unit
        cM, M, bp or Mb. Default: judged from the positions.
    cm_per_mb
        The recombination rate of a physical map. Default: what makes a chromosome 150 cM.
    fixed_markers
        Markers or genes (a,b) to condition on.
    covariates
        Phenotype columns (a,b) as fixed effects: a slope for numbers, levels for text.
    factors
        Phenotype columns (a,b) as fixed effects with levels, even if they hold numbers.
    weights
        The column of known weights.
    residual_by_environment
        Give each environment its own residual variance.
    ignore_error_covariance
        Treat the result of `blues` as plain records.
    """
    options = dict(locals())
    del options["data"], options["out"], options["no_report"]
    check_destination(out, "gwas")

    from bayesgp.breeding.gwas import gwas as run

    result = run(data.load(), **options)
    result.save(out, report=not no_report)
    show_notes(result.notes)
    print(f"\nMixed model with K and {pcs} principal components; Bonferroni at {alpha:g}\n{result}")
    show_table("Variances without a marker", result.variances)
    best = result.table.nsmallest(10, "p").drop(columns="counted_allele")
    show_table("Smallest p-values", best.astype({"position": object}).fillna(""))
    print(f"\nResults are in {out}")
