"""`bayesgp blues`."""

from pathlib import Path
from typing import Literal

from bayesgp.cli.data_options import PhenotypeOptions
from bayesgp.cli.options import Environments, KeepConstant, KeepOutliers, KeepZeros, NoReport, Out
from bayesgp.cli.show import show_notes, show_table
from bayesgp.folders import check_destination

_MOST_SHOWN = 12


def blues(
    *,
    data: PhenotypeOptions,
    trait: str,
    out: Out = Path("bayesgp-blues"),
    model: Literal["full", "means", "merged", "merged-means"] | None = None,
    residuals: Literal["by-environment", "one"] | None = None,
    spatial: Literal["auto", "none"] = "auto",
    environment: Environments = None,
    keep_zeros: KeepZeros = False,
    keep_outliers: KeepOutliers = False,
    keep_constant: KeepConstant = False,
    no_report: NoReport = False,
) -> None:
    """Estimate each line's mean from unbalanced trials (stage 1), ready for `fit`.

    Parameters
    ----------
    trait
        The trait to analyse.
    model
        The stage-1 model. Default: the fullest that the design supports.
    residuals
        Residual variances. Default: by environment for plots, one for means.
    spatial
        Whether to use the plots' rows and columns, with a trend over each field.
    """
    check_destination(out, "blues")

    from bayesgp.breeding.blues import blues as run

    result = run(
        data.phenotypes,
        trait,
        model=model,
        residuals=residuals,
        spatial=spatial,
        environment=environment,
        keep_zeros=keep_zeros,
        keep_outliers=keep_outliers,
        keep_constant=keep_constant,
        **data.layout(),
    )
    result.save(out, report=not no_report)
    show_notes(result.notes)
    print(
        f"\n{result.trait}: {result.blues['records'].sum():,} records of {len(result.blues):,} "
        f"lines in {len(result.environments)} environments"
    )
    print(f"Model {result.model!r}: {result.formula}")
    own = result.variances["term"].str.startswith("residual[")
    many = len(result.environments) > _MOST_SHOWN
    show_table("Variances", result.variances[~own] if many else result.variances)
    if many and own.any():
        low, middle, high = result.variances["reml"][own].quantile([0, 0.5, 1])
        print(f"Residuals by environment: {low:.4g} to {high:.4g}, median {middle:.4g}")
    show_table("Heritability", result.heritability)
    trials = result.environments[
        ["environment", "scale", "heritability", "cv", "agreement", "flag"]
    ]
    if len(trials := trials[trials["flag"] != ""] if many else trials):
        show_table("Flagged trials" if many else "Trials", trials)
    if (fitted := result.field_variances) is not None and not many:
        fitted = fitted.pivot_table("estimate", "environment", "term", sort=False)
        fitted = fitted.drop(columns=["residual", "line_by_environment"], errors="ignore")
        show_table("Fitted in each field", fitted.rename_axis(columns=None).reset_index())
    print(f"\nResults are in {out}. To fit a genomic model to it, give `fit` --phenotypes {out}")
