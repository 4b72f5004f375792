"""Stage 1: from the plots of many trials to one estimate for each line."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.breeding.field_variances import estimate_fields
from bayesgp.breeding.trial_checks import FLAGS
from bayesgp.breeding.trial_design import MODELS, Design, codes_of, find_design
from bayesgp.breeding.trial_variances import Variances, estimate_variances
from bayesgp.cores import one_blas_thread
from bayesgp.data.dataset import Dataset, checksums
from bayesgp.data.field_layout import LAYOUT, POSITIONS
from bayesgp.data.screen import screen
from bayesgp.errors import Note, unknown
from bayesgp.folders import Shown, result_folder
from bayesgp.io.phenotypes import Phenotypes, read_phenotypes
from bayesgp.io.sources import Sources
from bayesgp.io.stage_one import BLUES, FACTORS, StageOne
from bayesgp.io.writing import write_matrix, write_table
from bayesgp.model.cautions import connected_sets

RESIDUALS = ("by-environment", "one")
SPATIAL = ("auto", "none")
MOST_LINES_IN_MATRIX = 2000
_TABLES = ("variances", "variances_lines_random", "heritability", "environments")


@dataclass(frozen=True, eq=False)
class Blues(StageOne, Shown):
    """The result of stage 1. `Dataset` takes it, or its saved folder, as the phenotypes."""

    model: str
    formula: str
    variances: pd.DataFrame  # term, reml, reml_se: those behind the BLUEs
    variances_lines_random: pd.DataFrame  # likewise, with lines random and a typical residual
    heritability: pd.DataFrame  # basis, heritability, se
    environments: pd.DataFrame  # each trial's size, residual, scale, heritability, CV and flag
    loglik: float
    notes: tuple[Note, ...]
    details: dict[str, Any]
    field: pd.DataFrame | None = None  # each plot's layout, value, trend and residual
    field_variances: pd.DataFrame | None = None  # environment, term, estimate

    def save(self, folder: str | Path, report: bool = True) -> None:
        """Write the tables and `run.json`."""
        named = {"trait": self.trait, "model": self.model, "formula": self.formula}
        details = named | {"loglik": self.loglik} | self.details
        lines = pd.Index(self.blues["line"])
        with result_folder(folder, "blues", details, self.notes, self if report else None) as stage:
            write_table(self.blues, stage / BLUES)
            for name in (*_TABLES, "field", "field_variances"):
                if (table := getattr(self, name)) is not None:
                    write_table(table, stage / f"{name}.csv")
            columns = pd.Index(["own", *(f"shared{k}" for k in range(1, self.factors.shape[1]))])
            write_matrix(self.factors, lines, columns, stage / FACTORS)
            if len(lines) <= MOST_LINES_IN_MATRIX:
                matrix = self.error_covariance.to_numpy()
                write_matrix(matrix, lines, lines, stage / "covariance.csv")

    def __repr__(self) -> str:
        return f"Blues of {self.trait}: {len(self.blues):,} lines; {self.model}: {self.formula}"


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

    `phenotypes` is a table, a list or folder of them, or a `Dataset`.
    `model` is "full", "means", "merged" or "merged-means", and is chosen from the design unless
    given. `residuals` is "by-environment" (the default for plots) or "one" (for means).
    Replicates and blocks are always used. With `spatial` "auto", so are rows, columns and a trend
    over each field; "none" leaves them out. Other options go to `read_phenotypes`. The result has
    the BLUEs, their error covariance, the variances, and each trial's checks and field.
    """
    if residuals not in (None, *RESIDUALS):
        raise unknown("choice of residuals", residuals, RESIDUALS)
    if spatial not in SPATIAL:
        raise unknown("spatial model", spatial, SPATIAL)
    keep = {
        "keep_zeros": keep_zeros,
        "keep_outliers": keep_outliers,
        "keep_constant": keep_constant,
    }
    source = phenotypes.phenotypes if isinstance(phenotypes, Dataset) else phenotypes
    records = read_phenotypes(source, **reading).records(trait, environment)
    genotypes = phenotypes.genotypes if isinstance(phenotypes, Dataset) else None
    records = screen(records.using("rep"), genotypes, **keep)
    design = find_design(records, model, spatial == "auto")
    records, plots = records.using(*design.headers), design.plots
    residuals = residuals or (
        "by-environment" if MODELS[design.model][1] or design.fields else "one"
    )
    by_environment = residuals == "by-environment" and plots["environment"].nunique() > 1
    with one_blas_thread():
        found = (estimate_fields if design.fields else estimate_variances)(design, by_environment)

    sets = connected_sets(design.own["line"], codes_of(plots, "environment"))
    plots = plots.assign(connected_set=sets)
    own, shared = found.factors[:, 0], found.factors[:, 1:]
    contrast = own * (1 - 2 / len(own)) + own.mean() / len(own)
    lines = plots.groupby("line", as_index=False).agg(
        records=("value", "size"),
        environments=("environment", "nunique"),
        connected_set=("connected_set", "first"),
    )
    lines.insert(1, "blue", found.blues)
    lines.insert(2, "se", np.sqrt(own + (shared**2).sum(axis=1)))
    lines.insert(3, "se_deviation", np.sqrt(contrast + ((shared - shared.mean(0)) ** 2).sum(1)))
    environments = plots.groupby("environment", as_index=False).agg(
        records=("value", "size"),
        lines=("line", "nunique"),
        mean=("value", "mean"),
        connected_set=("connected_set", "first"),
    )
    environments.insert(4, "residual", found.trials["residual"])
    environments = environments.join(
        found.trials[["scale", "heritability", "cv", "agreement", "flag"]]
    )
    options = {
        "model": design.model,
        "residuals": residuals,
        "spatial": spatial,
        "environment": environment,
    }
    terms = [term for term in found.fixed["term"] if not term.startswith("residual")]
    formula = " + ".join(["line (fixed)", *terms, "residual" + " by environment" * by_environment])
    return Blues(
        records.trait,
        lines,
        found.factors,
        design.model,
        formula,
        found.fixed,
        found.random,
        _heritability(design, found),
        environments,
        found.loglik,
        (*records.notes, *design.notes, *found.notes, *_notes(environments, len(lines))),
        {"options": options | keep | reading, "inputs": checksums(phenotypes=phenotypes)},
        None if found.field is None else _field(plots, found.field),
        found.field_variances,
    )


def _field(plots: pd.DataFrame, effects: pd.DataFrame) -> pd.DataFrame:
    known = [name for name in LAYOUT if name in plots and (plots[name] != "").any()]
    table = plots[["environment", "line", *known, "value"]].join(effects)
    return table.astype({name: "Int64" for name in POSITIONS if name in table})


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
    per_mean = [
        np.mean(1 / pd.Series(levels[term]).groupby(line).nunique()) if term in levels else 0
        for term in terms
    ]
    genetic, rows = (terms == "line").to_numpy(float), []
    single = "plot" if MODELS[design.model][1] or design.fields else "record"
    for basis, weights in {single: np.sign(per_mean), "line mean": np.array(per_mean)}.items():
        share = genetic @ variance / (weights @ variance)
        slope = (genetic - share * weights) / (weights @ variance)
        rows.append((basis, share, np.sqrt(max(0, slope @ found.random_covariance @ slope))))
    return pd.DataFrame(rows, columns=["basis", "heritability", "se"])


def _notes(environments: pd.DataFrame, lines: int) -> list[Note]:
    notes = []
    if apart := tuple(environments["environment"][environments["connected_set"] > 1]):
        message = (
            "These trials share no line with the rest, so their lines' BLUEs include the trial's "
            "own effect. Compare BLUEs only within a connected_set"
        )
        notes.append(Note("disconnected", message, apart))
    for flag, what in FLAGS.items():
        if flagged := tuple(environments["environment"][environments["flag"] == flag]):
            message = f"{what}. Check that the plot list is not shifted"
            notes.append(Note("doubtful trials", message, flagged if any(flagged) else ()))
    if lines > MOST_LINES_IN_MATRIX:
        message = f"Above {MOST_LINES_IN_MATRIX:,} lines the covariance is saved only as {FACTORS}"
        notes.append(Note("covariance", message))
    return notes
