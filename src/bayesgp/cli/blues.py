"""`bayesgp blues`."""

from pathlib import Path
from typing import Literal

from bayesgp.cli.data_options import PhenotypeOptions
from bayesgp.cli.show import show_notes, show_table
from bayesgp.results import check_destination


def blues(
    *,
    data: PhenotypeOptions,
    trait: str,
    out: Path = Path("bayesgp-blues"),
    model: Literal["full", "means", "merged", "merged-means"] | None = None,
    residuals: Literal["by-environment", "one"] | None = None,
    environment: list[str] | None = None,
    keep_zeros: bool = False,
    keep_outliers: bool = False,
    keep_constant: bool = False,
    no_report: bool = False,
) -> None:
    """Estimate each line's mean from unbalanced trials (stage 1), ready for `fit`.

    Args:
        trait: The trait to analyse.
        out: Folder for the results.
        model: The stage-1 model. Default: the fullest that the design supports.
        residuals: Residual variances. Default: by environment for plots, one for means.
        environment: Use only this environment. Repeat the option for several.
        keep_zeros: Keep zeros that look like "not measured".
        keep_outliers: Keep records over 8 SD from their environment's mean.
        keep_constant: Keep environments in which every value is the same.
        no_report: Do not write report.html.
    """
    check_destination(out, "blues")

    from bayesgp.breeding.blues import blues as run

    result = run(
        data.phenotypes,
        trait,
        model=model,
        residuals=residuals,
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
    many = own.sum() > 8
    show_table("Variances", result.variances[~own] if many else result.variances)
    if many:
        low, middle, high = result.variances["reml"][own].quantile([0, 0.5, 1])
        print(f"Residuals by environment: {low:.4g} to {high:.4g}, median {middle:.4g}")
    show_table("Heritability", result.heritability)
    print(f"\nResults are in {out}. To fit a genomic model to it, give `fit` --phenotypes {out}")
