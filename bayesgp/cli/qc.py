"""`bayesgp qc`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from cyclopts import Group, Parameter

from bayesgp.cli.data_options import ColumnOptions, GenotypeOptions
from bayesgp.cli.options import KeepConstant, KeepOutliers, KeepZeros, NoReport, Out, passed_on
from bayesgp.cli.show import show_notes, show_table
from bayesgp.folders import check_destination


@Parameter(name="*", group=Group("Thresholds, which replace the preset's"))
@dataclass(kw_only=True)
class ThresholdOptions:
    """Shares run from 0 to 1."""

    min_maf: float | None = None
    """The least minor allele frequency of a marker."""
    max_marker_missing: float | None = None
    """The largest share of a marker's calls that may be missing."""
    max_marker_heterozygous: float | None = None
    """The largest share of a marker's calls that may be heterozygous."""
    max_line_missing: float | None = None
    """The largest share of a line's calls that may be missing."""
    max_line_heterozygous: float | None = None
    """The largest share of a line's calls that may be heterozygous."""
    min_distance: float | None = None
    """Markers with the same calls are redundant when fewer base pairs apart than this."""
    max_plot_sd: float | None = None
    """How many SD a plot may lie from the trait's grand mean; 0 is no limit."""
    min_trials: int | None = None
    """The fewest environments that a line's plots must span."""


def qc(
    *,
    files: GenotypeOptions,
    phenotypes: list[Path] | None = None,
    columns: ColumnOptions | None = None,
    preset: Literal["standard", "paper1", "paper2", "none"] = "standard",
    thresholds: ThresholdOptions | None = None,
    impute: Literal["none", "mean", "neighbours", "forest", "beagle"] | None = None,
    heterozygotes: Literal["keep", "mode"] | None = None,
    duplicate_identity: float = 0.99,
    traits: str | None = None,
    keep_zeros: KeepZeros = False,
    keep_outliers: KeepOutliers = False,
    keep_constant: KeepConstant = False,
    seed: int = 1,
    out: Out = Path("bayesgp-qc"),
    no_report: NoReport = False,
) -> None:
    """Filter and impute genotypes, find duplicate lines, and write tables that fit reads.

    Parameters
    ----------
    phenotypes
        Trial data whose plots are to be filtered too. Repeat the option for several files.
    preset
        Whose filters: Santantonio et al. (paper1), Sarinelli et al. (paper2), or none. standard
        is paper1 without its rules for plots.
    impute
        How to fill in missing calls. Default: neighbours; with --preset none, none.
    heterozygotes
        Keep them, or set them to the commoner homozygote (the default for paper1 with forest).
    duplicate_identity
        The share of identical calls at which two lines are listed as duplicates.
    traits
        The traits whose plots are filtered, as a,b. Default: all.
    seed
        The seed of the forest and of Beagle.
    """
    check_destination(out, "qc")
    options = passed_on(locals()) | asdict(files) | asdict(columns or ColumnOptions())
    from bayesgp.data import quality

    quality.protect_inputs(out, [*files.genotypes, files.markers, files.genes, *(phenotypes or ())])
    cleaned = quality.qc(**options, **asdict(thresholds or ThresholdOptions()))
    cleaned.save(out, report=not no_report)
    options = cleaned.details["options"]
    shown = ("preset", *asdict(ThresholdOptions()), "impute", "heterozygotes")
    print("Settings:", ", ".join(f"{name.replace('_', '-')} {options[name]}" for name in shown))
    show_notes(cleaned.notes)
    if len(cleaned.removed):
        show_table("Removed", cleaned.summary())
    lines, markers = cleaned.genotypes.dosage.shape
    print(f"\nKept {lines:,} lines × {markers:,} markers, in {out}")
