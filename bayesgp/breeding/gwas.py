"""Genome-wide association for one trait."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy.special import chdtri

from bayesgp.assess.result import Result
from bayesgp.breeding.linkage import read_linkage
from bayesgp.breeding.pair_scan import PairScan, scan_pairs
from bayesgp.data.coding import Coding, chunks, marker_moments
from bayesgp.data.dataset import Dataset
from bayesgp.data.screen import KEEP_ALL
from bayesgp.errors import InputError, Note
from bayesgp.inference.association import ALPHA, COMPONENTS, RARE, null_fit, scan
from bayesgp.io.genotypes import Genotypes
from bayesgp.model.spec import Spec

_OF_THE_MODEL = (
    "fixed_markers",
    "covariates",
    "factors",
    "weights",
    "residual_by_environment",
    "spatial",
)
_OF_THE_MAP = "chromosome", "position", "counted_allele"
_CLOSEST, _LINKED = 5, 0.7  # the markers that say where another lies, and their least |r| with it


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Associations(Result):
    """`table` has the tested markers, in the genotypes' order: marker, chromosome, position,
    counted_allele, frequency, effect (per copy of that allele), se, p and significant."""

    kind: ClassVar = "gwas"
    files: ClassVar = {"table": "associations"}

    trait: str
    table: pd.DataFrame
    variances: pd.DataFrame
    lines: int
    threshold: float
    """Bonferroni's, for p."""
    inflation: float
    """The genomic inflation factor: the median χ² over what chance gives."""
    whole_kinship_inflation: float
    """`inflation` with every marker left in K. Real loci hardly raise it; structure does."""
    pairs: pd.DataFrame | None = None
    """If pairs were scanned, the table of `pair_scan`."""
    pair_scan: PairScan | None = None

    def shown(self) -> dict[str, pd.DataFrame]:
        """The variances and the top markers, by title."""
        best = self.table.nsmallest(10, "p").drop(columns="counted_allele")
        best = best.astype({"position": object}).fillna("")
        shown = {"Variances without a marker": self.variances, "Smallest p-values": best}
        return shown | (self.pair_scan.shown() if self.pair_scan else {})


def gwas(
    data: Dataset,
    trait: str,
    environment: str | Sequence[str] | None = None,
    *,
    pairs: str | bool = False,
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
    residual_by_environment: bool | None = None,
    spatial: str = "auto",
    ignore_error_covariance: bool = False,
    keep_zeros: bool = False,
    keep_outliers: bool = False,
    keep_constant: bool = False,
) -> Associations:
    """Test each marker in a mixed model with K and `pcs` principal components.

    Parameters
    ----------
    data, trait, environment
        As for `Model`.
    pairs
        Also test pairs of markers for interaction: "homoeologous" or "all". True is the first
        where the map has homoeologs.
    alpha
        The genome-wide level, which Bonferroni divides among the markers tested.
    min_maf
        Test only markers with at least this minor allele frequency.
    window
        Leave out of K the markers within at least this many cM of the one tested. With 0, or
        without a map, K is whole.
    map_unit, cm_per_mb
        As for `crosses`.
    fixed_markers, covariates, factors, weights, residual_by_environment, spatial
        As for `Model`.
    ignore_error_covariance, keep_zeros, keep_outliers, keep_constant
        Likewise.

    Returns
    -------
    Associations
        Each marker's test, the threshold, and the variances without a marker.

    Examples
    --------
    >>> import bayesgp as bgp
    >>> data = bgp.simulate(100, 210, major_genes={"Rht": 0.8}).dataset()
    >>> bgp.gwas(data, "grain_yield").table.nsmallest(1, "p")["marker"].item()
    'Rht'
    """
    options = dict(locals())
    del options["data"]
    if not 0 < alpha < 1:
        raise InputError(f"alpha is {alpha}. Give a probability between 0 and 1, such as 0.01.")
    if not 0 <= min_maf <= 0.5:
        raise InputError(f"min_maf is {min_maf}. Give a frequency from 0 to 0.5, such as 0.05.")
    if not (window == 0 or 1 <= window < np.inf):
        raise InputError(f"window is {window}. Give 1 cM or more, or 0 for the whole kinship.")
    spec = Spec.of(**{name: options[name] for name in (*_OF_THE_MODEL, *KEEP_ALL)})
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
    if not (tested := found.table["p"].notna().to_numpy()).any():
        raise InputError(f"No marker can be tested at min_maf = {min_maf:g}. Lower it.")
    columns = {"marker": data.genotypes.markers.index[tested]}
    columns |= {name: data.genotypes.markers[name].array[tested] for name in _OF_THE_MAP}
    columns |= {name: found.table[name].to_numpy()[tested] for name in found.table.columns[1:]}
    inflation, whole = _inflation(columns["p"]), _inflation(columns.pop("p_whole_kinship"))
    threshold, notes = found.threshold(alpha), (*data.notes, *map_notes, *found.notes)
    table = pd.DataFrame(columns | {"significant": columns["p"] < threshold})
    rare = (columns["p"] < threshold) & (np.abs(columns["frequency"] - 0.5) > 0.5 - RARE)
    if rare.any():
        message = (
            f"{rare.sum():,} significant markers have a minor allele frequency under {RARE:g}, so "
            "they rest on few lines (--min-maf leaves such markers out)"
        )
        notes += (Note("rare markers", message, tuple(table["marker"][rare])),)
    both = None
    if pairs:
        null = partial(null_fit, data.genotypes, records, pcs=pcs, error_covariance=errors)
        both = scan_pairs(null, spec, pairs, alpha, min_maf, window, map_unit, cm_per_mb)
        notes += both.notes
    figures = {"threshold": threshold, "inflation": inflation, "whole_kinship_inflation": whole}
    return Associations(
        title=f"Mixed model with K and {pcs} principal components; Bonferroni at {alpha:g}\n"
        f"Associations with {records.trait}: {table['significant'].sum():,} of {len(table):,} "
        f"markers have p < {threshold:.3g} in {found.lines:,} lines; inflation {inflation:.2f} "
        f"({whole:.2f} with the whole kinship)" + (f"\nInteractions: {both}" if both else ""),
        details={"options": options, "reading": data.options, "inputs": data.checksums}
        | figures
        | (both.figures if both else {}),
        notes=notes + _misplaced(table, data.genotypes),
        trait=records.trait,
        table=table,
        variances=found.variances,
        lines=found.lines,
        pairs=both.table if both else None,
        pair_scan=both,
        **figures,
    )


def _misplaced(table: pd.DataFrame, genotypes: Genotypes) -> tuple[Note, ...]:
    """A note on each chromosome's top significant marker, if it is linked to another chromosome.

    The test of such a marker is right, but the locus that it detects lies elsewhere.
    """
    if not (placed := table["significant"] & (table["chromosome"] != "")).any():
        return ()
    hits = table[placed]
    markers, dosage, items = genotypes.markers, genotypes.dosage, []
    peaks = markers.index.get_indexer(hits.sort_values("p").drop_duplicates("chromosome")["marker"])
    coding = Coding.of(np.arange(len(markers)), marker_moments(dosage))

    of_peaks, products, squares = coding.centred(dosage, peaks).T, [], []
    for scores in (coding.centred(dosage, part) for part in chunks(coding.columns)):
        products.append(of_peaks @ scores)
        squares.append(np.einsum("ij,ij->j", scores, scores))
    sizes = np.maximum(np.sqrt(np.concatenate(squares)), 1e-9)
    correlations = np.hstack(products) / np.outer(sizes[peaks], sizes)
    for peak, r in zip(peaks, abs(correlations), strict=True):
        r[peak] = 0
        closest = np.argsort(-r)[:_CLOSEST]
        homes = markers["chromosome"].iloc[closest[r[closest] > _LINKED]].value_counts()
        for home in homes.index[homes > _CLOSEST / 2]:
            if home not in ("", own := markers["chromosome"].iloc[peak]):
                items.append(f"{markers.index[peak]} (mapped to {own}, linked to {home})")
    message = (
        "These peaks are correlated most with markers of another chromosome, so they may be "
        "misplaced on the map, and their loci lie there"
    )
    return (Note("misplaced markers", message, tuple(items)),) if items else ()


def _inflation(p: np.ndarray) -> float:
    return float(chdtri(1, np.median(p)) / chdtri(1, 0.5))


def _stretches(
    markers: pd.DataFrame, window: float, map_unit: str | None, cm_per_mb: float | None
) -> tuple[np.ndarray | None, tuple[Note, ...]]:
    """Each marker's stretch of `window` cM, numbered with a gap between chromosomes; -1 if none."""
    if not window:
        return None, ()
    linkage = read_linkage(markers, np.ones(len(markers), bool), map_unit, cm_per_mb)
    if linkage.map_unit is None:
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
