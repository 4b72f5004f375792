"""The mixed-model scan: variances once, then a generalised least-squares test of each marker.

With P from the model without the marker, whose scores are w,

    effect = w'Py / w'Pw          se² = s² / w'Pw          s² = (y'Py - effect² w'Pw) / (df - 1)

and effect / se is Student's t. Z'Py and a factor of Z'PZ are found once, so a marker costs one
triangular solve. Frequencies, K and the components all come from the lines that have records:
no other line, by its genotypes or its phenotypes, has any say.

A locus that is in K is partly absorbed by it. Given a map, `regions.py` takes the tested marker's
neighbourhood out of K.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import stdtr

from bayesgp import cores
from bayesgp.data.coding import Coding, leading_eigenvectors, marker_moments
from bayesgp.data.screen import KEEP_ALL, screen
from bayesgp.data.ungenotyped import complete_ungenotyped, with_ungenotyped
from bayesgp.errors import InputError, Note
from bayesgp.inference.estimate import Reml, rough_estimate
from bayesgp.inference.regions import RegionalScores
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.records import Records
from bayesgp.model.complete_cases import complete_records
from bayesgp.model.genome import Genome
from bayesgp.model.inputs import Extras
from bayesgp.model.spec import Spec
from bayesgp.solvers.mixed import MixedModel

ALPHA, COMPONENTS, RARE = 0.01, 3, 0.05


@dataclass(frozen=True, eq=False)
class Scan:
    """Each marker's test, in the genotypes' order; NaN for a marker that was not tested."""

    table: pd.DataFrame  # marker, frequency, effect, se, p, p_whole_kinship
    variances: pd.DataFrame  # term, reml, reml_se, share
    lines: int
    notes: tuple[Note, ...]

    def threshold(self, alpha: float = ALPHA) -> float:
        """Bonferroni's threshold for p."""
        return alpha / max(1, int(self.table["p"].count()))


def null_fit(
    genotypes: Genotypes,
    records: Records,
    spec: Spec,
    *,
    pcs: int = COMPONENTS,
    error_covariance: pd.DataFrame | None = None,
) -> Reml:
    """The model `G` with `pcs` components and no tested marker, on the lines that have records.

    Where lines span environments each has an independent effect too. Without it, whatever K
    misses of a line would be counted again in each of its records, and inflate the tests.
    """
    records = _of_genotyped(complete_records(records, spec), genotypes)
    records = screen(records, genotypes, **spec.screening)
    line, lines = pd.factorize(records.table["line"], sort=True)
    if pcs < 0 or len(lines) < pcs + len(spec.fixed_markers) + 5:
        raise InputError(
            f"A scan of {len(lines):,} lines cannot take {pcs} components. Give more lines, or "
            "from 0 components up to 5 fewer than the lines."
        )
    if not lines.equals(genotypes.lines):
        genotypes = genotypes.take(lines=genotypes.lines.get_indexer(lines))
    genome = Genome(genotypes, Spec(model="G", fixed_markers=spec.fixed_markers))
    structure = {f"structure {k + 1}": v[line] for k, v in enumerate(_components(genome, pcs).T)}
    null = Spec(
        model="G",
        fixed_markers=spec.fixed_markers,
        covariates=(*spec.covariates, *structure),
        factors=spec.factors,
        weights=spec.weights,
        line_effect=len(records.table.drop_duplicates(["line", "environment"])) > len(lines),
        residual_by_environment=None if spec.own_trials else bool(spec.residual_by_environment),
        spatial=spec.spatial,
        **KEEP_ALL,
    )
    records = replace(records, table=records.table.assign(**structure))
    if spec.own_trials and records.ungenotyped is not None:  # of average structure
        others = complete_ungenotyped(records, [], []).assign(**dict.fromkeys(structure, 0.0))
        records = with_ungenotyped(
            records, others, lambda own: screen(own, genotypes, **spec.screening)
        )
    extras = Extras(error_covariance=error_covariance)
    return rough_estimate(MixedModel.on(genome, records, null, extras), 1e-3)


def scan(
    genotypes: Genotypes,
    records: Records,
    spec: Spec,
    *,
    pcs: int = COMPONENTS,
    min_maf: float = 0.0,
    error_covariance: pd.DataFrame | None = None,
    stretch: np.ndarray | None = None,
) -> Scan:
    """Test every marker. `spec` gives the fixed markers, covariates, weights and screening.

    `stretch` numbers each marker's stretch of the map, or is -1. A marker is tested with its own
    stretch and the two beside it left out of K. Without `stretch`, K is always whole.
    """
    fit = null_fit(genotypes, records, spec, pcs=pcs, error_covariance=error_covariance)
    genotypes, lines = fit.model.genome.genotypes, fit.model.genome.lines
    coding = Coding.of(np.arange(len(genotypes.markers)), marker_moments(genotypes.dosage))
    frequency = coding.mean / 2
    rare = (coding.variance > 0) & (np.minimum(frequency, 1 - frequency) < min_maf - 1e-9)
    tested = np.flatnonzero((coding.variance > 0) & ~rare)
    table = pd.DataFrame({"marker": genotypes.markers.index, "frequency": frequency})
    results = np.full((len(table), 4), np.nan)
    stretch = np.full(len(table), -1) if stretch is None else stretch
    with cores.blas_for(len(lines)):
        scores = RegionalScores(fit, coding, stretch)
    freedom = len(lines) - pcs - len(spec.fixed_markers)
    with cores.one_blas_thread():
        whole, regional = (_t_tests(fit, sums, freedom) for sums in scores.of(tested))
    results[tested] = np.c_[regional, whole[:, -1]]
    table[["effect", "se", "p", "p_whole_kinship"]] = results
    notes = [*fit.notes, *scores.notes]
    for places, why in (
        (np.flatnonzero(rare), f"have a minor allele frequency under {min_maf:g}"),
        (tested[np.isnan(results[tested, 0])], "are confounded with the fixed effects"),
    ):
        if len(places):
            message = f"{len(places):,} markers {why} and were not tested"
            notes.append(Note("markers not tested", message, tuple(table["marker"].array[places])))
    return Scan(table, fit.variances(), len(lines), tuple(notes))


def top_marker(
    genotypes: Genotypes,
    records: Records,
    spec: Spec,
    error_covariance: pd.DataFrame | None = None,
) -> tuple[str | None, Note]:
    """The most significant common marker in these records, if it passes Bonferroni at 0.01."""
    found = scan(genotypes, records, spec, min_maf=RARE, error_covariance=error_covariance)
    table, threshold = found.table, found.threshold()
    if not (table["p"] < threshold).any():
        message = f"No marker is significant in these {found.lines:,} lines, so none was fixed"
        return None, Note("top marker", message)
    strength = (table["effect"] / table["se"]).abs()
    best = table[strength >= strength.max() * (1 - 1e-5)].sort_values("marker").iloc[0]
    message = (
        f"The top marker in these {found.lines:,} lines (p = {best['p']:.2g}, threshold "
        f"{threshold:.2g}) was fixed; having been selected, its effect may be overstated"
    )
    return best["marker"], Note("top marker", message, (best["marker"],))


def _of_genotyped(records: Records, genotypes: Genotypes) -> Records:
    """The records without those of lines that only a pedigree knows."""
    if genotypes.pedigree is None:
        return records
    lost = records.table["line"].isin(genotypes.lines[np.isnan(genotypes.dosage).all(axis=1)])
    if lost.all():
        raise InputError("No line with records has genotypes of its own, and a scan needs them.")
    if not (names := tuple(records.table["line"][lost].unique())):
        return records
    message = f"{len(names):,} lines known by pedigree alone were left out of the scan"
    note = Note("lines not scanned", message, names)
    return replace(records.take(~lost.to_numpy()), notes=(*records.notes, note))


def _components(genome: Genome, count: int) -> np.ndarray:
    kernel = genome.kernels["G"].matrix
    return leading_eigenvectors(kernel, count)[1][:, ::-1] if count else kernel[:, :0]


def _t_tests(fit: Reml, sums: np.ndarray, freedom: int) -> np.ndarray:
    """Effect, standard error and p, from w'Py, w'Pw and y'Py. `freedom` counts lines, not plots."""
    model, (score, information, quadratic) = fit.model, sums
    effect = score / information
    scale = np.maximum(quadratic - effect * score, 1e-12 * quadratic) / (fit.dense.df - 1)
    error = np.sqrt(scale / information)
    p = 2 * stdtr(min(freedom - 2, fit.dense.df - 1), -np.abs(effect / error))
    return np.c_[
        effect * np.sqrt(model.variance_unit), error * np.sqrt(model.variance_unit), p.clip(1e-300)
    ]
