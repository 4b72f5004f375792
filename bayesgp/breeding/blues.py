"""Stage 1: from the plots of many trials to one estimate for each line."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayesgp.assess.result import Result
from bayesgp.breeding.stage_one.design import Design, codes_of, find_design
from bayesgp.breeding.stage_one.field_variances import estimate_fields
from bayesgp.breeding.stage_one.variances import Variances, estimate_variances
from bayesgp.cores import one_blas_thread
from bayesgp.data.dataset import Dataset, checksums
from bayesgp.data.field_layout import SPATIAL, field_table
from bayesgp.data.screen import KEEP_ALL, screen
from bayesgp.data.trial_checks import CHECKS, MOST_SHOWN, flag_notes, shown_trials
from bayesgp.errors import Note, unknown
from bayesgp.io.phenotypes import Phenotypes, read_phenotypes
from bayesgp.io.sources import Sources
from bayesgp.io.stage_one import FACTORS, StageOne
from bayesgp.io.writing import write_matrix
from bayesgp.model.cautions import connected_sets

RESIDUALS = ("by-environment", "one")
MOST_LINES_IN_MATRIX = 2000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Blues(Result, StageOne):
    """The result of stage 1. `Dataset` takes it, or its saved folder, as the phenotypes."""

    kind: ClassVar = "blues"

    model: str
    formula: str
    variances: pd.DataFrame  # term, reml, reml_se: those behind the BLUEs
    variances_lines_random: pd.DataFrame  # likewise, with lines random and a typical residual
    heritability: pd.DataFrame  # basis, heritability, se
    environments: pd.DataFrame  # each trial's size, residual, scale, heritability, CV and flag
    loglik: float
    field: pd.DataFrame | None = None  # each plot's layout, value, trend and residual
    field_variances: pd.DataFrame | None = None  # environment, term, estimate

    def _write(self, folder: Path) -> None:
        super()._write(folder)
        lines = pd.Index(self.blues["line"])
        columns = pd.Index(["own", *(f"shared{k}" for k in range(1, self.factors.shape[1]))])
        write_matrix(self.factors, lines, columns, folder / FACTORS)
        if len(lines) <= MOST_LINES_IN_MATRIX:
            write_matrix(self.error_covariance.to_numpy(), lines, lines, folder / "covariance.csv")

    def shown(self) -> dict[str, pd.DataFrame]:
        """The variances and the trials' checks, by title."""
        variances, title = self.variances, "Variances"
        own = variances["term"].str.startswith("residual[")
        if own.sum() > MOST_SHOWN:
            low, middle, high = variances["reml"][own].quantile([0, 0.5, 1])
            title += f". Residuals by environment: {low:.4g} to {high:.4g}, median {middle:.4g}"
            variances = variances[~own]
        shown = {title: variances, "Heritability": self.heritability}
        return shown | shown_trials(self.environments, self.field_variances)


def blues(
    phenotypes: Sources | Phenotypes | Dataset,
    trait: str,
    *,
    model: str | None = None,
    residuals: str | None = None,
    spatial: str = "auto",
    environment: str | Sequence[str] | None = None,
    keep_zeros: bool = False,
    keep_outliers: bool = False,
    keep_constant: bool = False,
    **reading: Any,
) -> Blues:
    """Estimate each line's mean over the trials, with lines fixed and all else random.

    Parameters
    ----------
    phenotypes, **reading
        A table, or a list or folder of them, as `read_phenotypes` takes them; or a `Dataset`.
    trait, environment, keep_zeros, keep_outliers, keep_constant
        As for `Model`.
    model
        "full", "means", "merged" or "merged-means". By default, the fullest that the design allows.
    residuals
        "by-environment", the default for plots, or "one", the default for means.
    spatial
        With "auto", rows, columns and a trend over each field are used; "none" leaves them out.
        Replicates and blocks are always used.

    Returns
    -------
    Blues
        The BLUEs, their error covariance, the variances, and each trial's checks and field.

    Examples
    --------
    >>> import bayesgp as bgp
    >>> plots = bgp.simulate(30, 210, environments=3, replicates=2).phenotypes
    >>> result = bgp.blues(plots, "grain_yield")
    >>> result.model, len(result.blues)
    ('merged', 30)
    """
    if residuals not in (None, *RESIDUALS):
        raise unknown("choice of residuals", residuals, RESIDUALS)
    if spatial not in SPATIAL:
        raise unknown("spatial model", spatial, SPATIAL)
    keep = dict(zip(KEEP_ALL, (keep_zeros, keep_outliers, keep_constant), strict=True))
    source = phenotypes.phenotypes if isinstance(phenotypes, Dataset) else phenotypes
    records = read_phenotypes(source, **reading).records(trait, environment)
    genotypes = phenotypes.genotypes if isinstance(phenotypes, Dataset) else None
    records = screen(records.using("rep"), genotypes, **keep)
    design = find_design(records, model, spatial == "auto")
    records, plots = records.using(*design.headers), design.plots
    residuals = residuals or ("by-environment" if design.by_plot else "one")
    by_environment = residuals == "by-environment" and plots["environment"].nunique() > 1
    with one_blas_thread():
        found = (estimate_fields if design.fields else estimate_variances)(design, by_environment)

    plots = plots.assign(connected_set=connected_sets(design.own["line"], design.trial))
    lines, environments = _lines(plots, found), _environments(plots, found)
    terms = [term for term in found.fixed["term"] if not term.startswith("residual")]
    formula = " + ".join(["line (fixed)", *terms, "residual" + " by environment" * by_environment])
    named: dict[str, Any] = {"trait": records.trait, "model": design.model, "formula": formula}
    named["loglik"] = found.loglik
    chosen = {"model": design.model, "residuals": residuals, "spatial": spatial}
    options = chosen | {"environment": environment} | keep | reading
    return Blues(
        title=f"{records.trait}: {len(plots):,} records of {len(lines):,} lines in "
        f"{len(environments)} environments\nModel {design.model!r}: {formula}",
        details=named | {"options": options, "inputs": checksums(phenotypes=phenotypes)},
        notes=(*records.notes, *design.notes, *found.notes, *_notes(environments, len(lines))),
        blues=lines,
        factors=found.factors,
        variances=found.fixed,
        variances_lines_random=found.random,
        heritability=_heritability(design, found),
        environments=environments,
        field=None if found.field is None else field_table(plots, found.field),
        field_variances=found.field_variances,
        **named,
    )


def _lines(plots: pd.DataFrame, found: Variances) -> pd.DataFrame:
    """Each BLUE with its standard error, and that of its deviation from the mean of all."""
    lines = plots.groupby("line", as_index=False).agg(
        records=("value", "size"),
        environments=("environment", "nunique"),
        connected_set=("connected_set", "first"),
    )
    own, shared = found.factors[:, 0], found.factors[:, 1:]
    own_centred = own * (1 - 2 / len(own)) + own.mean() / len(own)
    shared_centred = shared - shared.mean(axis=0)
    lines.insert(1, "blue", found.blues)
    lines.insert(2, "se", np.sqrt(own + (shared**2).sum(axis=1)))
    lines.insert(3, "se_deviation", np.sqrt(own_centred + (shared_centred**2).sum(axis=1)))
    return lines


def _environments(plots: pd.DataFrame, found: Variances) -> pd.DataFrame:
    environments = plots.groupby("environment", as_index=False).agg(
        records=("value", "size"),
        lines=("line", "nunique"),
        mean=("value", "mean"),
        connected_set=("connected_set", "first"),
    )
    environments.insert(4, "residual", found.trials["residual"])
    return environments.join(found.trials[CHECKS])


def _heritability(design: Design, found: Variances) -> pd.DataFrame:
    """σ²_line over itself plus the line's other terms, with standard errors by the delta method.

    For a line's mean, each of those is divided by the harmonic mean of its levels within a line.
    """
    plots, line = design.plots, design.own["line"]
    levels = design.own | {
        "line_by_environment": codes_of(plots, "line", "environment"),
        "residual": np.arange(len(plots)),
    }
    terms, variance = found.random["term"], found.random["reml"].to_numpy()
    covariance = found.random_covariance
    if found.rescaled:
        variance, covariance = found.rescaled.theta, found.rescaled.covariance
    per_mean = [
        np.mean(1 / pd.Series(levels[term]).groupby(line).nunique()) if term in levels else 0
        for term in terms
    ]
    genetic, rows = (terms == "line").to_numpy(float), []
    single = "plot" if design.by_plot else "record"
    for basis, weights in {single: np.sign(per_mean), "line mean": np.array(per_mean)}.items():
        share = genetic @ variance / (weights @ variance)
        gradient = (genetic - share * weights) / (weights @ variance)
        rows.append((basis, share, np.sqrt(max(0, gradient @ covariance @ gradient))))
    return pd.DataFrame(rows, columns=["basis", "heritability", "se"])


def _notes(environments: pd.DataFrame, lines: int) -> list[Note]:
    notes = []
    if apart := tuple(environments["environment"][environments["connected_set"] > 1]):
        message = (
            "These trials share no line with the rest, so their lines' BLUEs include the trial's "
            "own effect. Compare BLUEs only within a connected_set"
        )
        notes.append(Note("disconnected", message, apart))
    notes += flag_notes(environments["environment"].to_numpy(), environments["flag"].to_numpy())
    if lines > MOST_LINES_IN_MATRIX:
        message = f"Above {MOST_LINES_IN_MATRIX:,} lines the covariance is saved only as {FACTORS}"
        notes.append(Note("covariance", message))
    return notes
