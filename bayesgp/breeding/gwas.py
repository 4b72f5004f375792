"""Genome-wide association for one trait."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtri

from bayesgp.breeding.linkage import read_linkage
from bayesgp.data.dataset import Dataset
from bayesgp.errors import InputError, Note
from bayesgp.folders import Shown, result_folder
from bayesgp.inference.association import ALPHA, COMPONENTS, RARE, scan
from bayesgp.io.writing import write_table
from bayesgp.model.spec import Spec


@dataclass(frozen=True, eq=False)
class Associations(Shown):
    """`table` has the tested markers, in the genotypes' order: marker, chromosome, position,
    counted_allele, frequency, effect (per copy of that allele), se, p and significant."""

    trait: str
    table: pd.DataFrame
    threshold: float  # Bonferroni's, for p
    variances: pd.DataFrame
    lines: int
    notes: tuple[Note, ...]
    details: dict[str, Any]
    whole_kinship_inflation: float
    """`inflation` with every marker left in K. Real loci hardly raise it; structure does."""

    @property
    def inflation(self) -> float:
        """The genomic inflation factor: the median χ² over what chance gives."""
        return _inflation(self.table["p"])

    def save(self, folder: str | Path, report: bool = True) -> None:
        """Write `associations.csv`, `variances.csv` and `run.json`."""
        details = self.details | {"threshold": self.threshold, "inflation": self.inflation}
        details["whole_kinship_inflation"] = self.whole_kinship_inflation
        with result_folder(folder, "gwas", details, self.notes, self if report else None) as stage:
            write_table(self.table, stage / "associations.csv")
            write_table(self.variances, stage / "variances.csv")

    def __repr__(self) -> str:
        return (
            f"Associations with {self.trait}: {self.table['significant'].sum():,} of "
            f"{len(self.table):,} markers have p < {self.threshold:.3g} in {self.lines:,} lines; "
            f"inflation {self.inflation:.2f} ({self.whole_kinship_inflation:.2f} with the whole "
            "kinship)"
        )


def gwas(
    data: Dataset,
    trait: str,
    environment: str | Sequence[str] | None = None,
    *,
    pcs: int = COMPONENTS,
    alpha: float = ALPHA,
    min_maf: float = 0.0,
    window: float = 20.0,
    map_unit: str | None = None,
    cm_per_mb: float | None = None,
    fixed_markers: str | Sequence[str] | None = None,
    covariates: str | Sequence[str] | None = None,
    factors: str | Sequence[str] | None = None,
    weights: str | None = None,
    residual_by_environment: bool = False,
    ignore_error_covariance: bool = False,
    keep_zeros: bool = False,
    keep_outliers: bool = False,
    keep_constant: bool = False,
) -> Associations:
    """Test each marker in a mixed model with K and `pcs` principal components.

    Parameters
    ----------
    alpha
        The genome-wide level, which Bonferroni divides among the markers tested.
    min_maf
        Test only markers with at least this minor allele frequency.
    window
        Leave out of K the markers within at least this many cM of the one tested. With 0, or
        without a map, K is whole.
    map_unit, cm_per_mb
        As for `crosses`. The options after these are those of `Model`.

    Returns
    -------
    Associations
        Each marker's test, the threshold, and the variances without a marker.
    """
    options = dict(locals())
    del options["data"]
    if not 0 < alpha < 1:
        raise InputError(f"alpha is {alpha}. Give a probability between 0 and 1, such as 0.01.")
    if not 0 <= min_maf <= 0.5:
        raise InputError(f"min_maf is {min_maf}. Give a frequency from 0 to 0.5, such as 0.05.")
    if not (window == 0 or 1 <= window < np.inf):
        raise InputError(f"window is {window}. Give 1 cM or more, or 0 for the whole kinship.")
    own: tuple[str, ...] = (
        "trait",
        "environment",
        "pcs",
        "alpha",
        "min_maf",
        "ignore_error_covariance",
    )
    own += ("window", "map_unit", "cm_per_mb")
    spec = Spec.of(**{name: value for name, value in options.items() if name not in own})
    records = data.records(trait, environment)
    errors = None if ignore_error_covariance else data.error_covariance
    stretch, map_notes = _stretches(data.genotypes.markers, window, map_unit, cm_per_mb)
    found = scan(
        data.genotypes,
        records,
        spec,
        pcs=pcs,
        min_maf=min_maf,
        error_covariance=errors,
        stretch=stretch,
    )
    places = data.genotypes.markers[["chromosome", "position", "counted_allele"]].reset_index()
    table = pd.concat([places, found.table.drop(columns="marker")], axis=1).dropna(subset="p")
    if table.empty:
        raise InputError(f"No marker can be tested at min_maf = {min_maf:g}. Lower it.")
    inflation = _inflation(table.pop("p_whole_kinship"))
    threshold, notes = found.threshold(alpha), (*data.notes, *map_notes, *found.notes)
    table = table.assign(significant=table["p"] < threshold).reset_index(drop=True)
    rare = table["significant"] & (np.abs(table["frequency"] - 0.5) > 0.5 - RARE)
    if rare.any():
        message = (
            f"{rare.sum():,} significant markers have a minor allele frequency under {RARE:g}, so "
            "they rest on few lines (--min-maf leaves such markers out)"
        )
        notes += (Note("rare markers", message, tuple(table["marker"][rare])),)
    details = {"options": options, "reading": data.options, "inputs": data.checksums}
    return Associations(
        records.trait, table, threshold, found.variances, found.lines, notes, details, inflation
    )


def _inflation(p: pd.Series) -> float:
    return float(chdtri(1, p.median()) / chdtri(1, 0.5))


def _stretches(
    markers: pd.DataFrame, window: float, unit: str | None, cm_per_mb: float | None
) -> tuple[np.ndarray | None, tuple[Note, ...]]:
    """Each marker's stretch of `window` cM, numbered with a gap between chromosomes; -1 if none."""
    if not window:
        return None, ()
    linkage = read_linkage(markers, np.ones(len(markers), bool), unit, cm_per_mb)
    if linkage.unit is None:
        message = (
            "Without map positions (--markers), each marker is tested with its neighbours in the "
            "kinship, which can hide a large locus"
        )
        return None, (Note("kinship", message),)
    along = np.floor(linkage.morgans * 100 / window + 1e-9).astype(int)
    along -= along.min()
    stretch = np.where(linkage.chromosome < 0, -1, linkage.chromosome * (along.max() + 2) + along)
    message = (
        f"Each marker on the map was tested with those within {window:g} to {2 * window:g} cM of "
        "it left out of the kinship (--window)"
    )
    return stretch, (*linkage.notes, Note("kinship", message))
