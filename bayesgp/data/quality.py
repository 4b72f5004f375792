"""Quality control from end to end: filter, impute, find duplicates, and record it all."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.data import imputation
from bayesgp.data.dataset import Dataset, checksums
from bayesgp.data.duplicates import find_duplicates
from bayesgp.data.filters import (
    PRESETS,
    Thresholds,
    call_quality,
    filter_calls,
    find_redundant,
    removals,
)
from bayesgp.data.screen import KEEP_ALL
from bayesgp.data.trial_quality import clean_plots
from bayesgp.errors import InputError, Note, unknown
from bayesgp.folders import Shown, result_folder
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.names import split_names
from bayesgp.io.read_genotypes import read_genotypes
from bayesgp.io.sources import Sources, each_source
from bayesgp.io.tables import Source
from bayesgp.io.writing import write_matrix, write_table
from bayesgp.limits import require_memory

REMOVED_COLUMNS = ["kind", "name", "reason", "value", "trait", "environment", "row"]
_READING = ("genes", "orientation", "coding", "numbering")


@dataclass(frozen=True, eq=False)
class Cleaned(Shown):
    """What `qc` kept, and a row of `removed` for each marker, line and plot that it did not.

    `marker_quality` and `line_quality` describe the calls as they were read.
    """

    genotypes: Genotypes
    phenotypes: pd.DataFrame | None
    removed: pd.DataFrame
    duplicates: pd.DataFrame
    marker_quality: pd.DataFrame
    line_quality: pd.DataFrame
    notes: tuple[Note, ...]
    details: dict[str, Any]

    def dataset(self) -> Dataset:
        """The cleaned data, ready for a model."""
        if self.phenotypes is None:
            raise InputError(
                "qc had no phenotypes. Use bgp.Dataset(cleaned.genotypes, phenotypes)."
            )
        return Dataset(self.genotypes, self.phenotypes)

    def summary(self) -> pd.DataFrame:
        """How many markers, lines and plots went for each reason."""
        reasons = self.removed["reason"].astype("str").str.replace(r" with .*,", ",", regex=True)
        counts = self.removed.groupby(["kind", reasons], sort=False).size()
        return counts.reset_index(name="count")

    def save(self, folder: str | Path, report: bool = True) -> None:
        """Write to `folder` the tables that `fit` reads, `removed.csv`, `duplicates.csv` and
        `run.json`.

        `report` adds `report.html`.
        """
        kept = self.genotypes
        protect_inputs(folder, [file["path"] for file in self.details["inputs"].values()])
        with result_folder(folder, "qc", self.details, self.notes, self if report else None) as out:
            write_matrix(kept.dosage, kept.lines, kept.markers.index, out / "genotypes.csv")
            write_table(kept.markers.reset_index(), out / "markers.csv")
            write_table(self.removed, out / "removed.csv")
            write_table(self.duplicates, out / "duplicates.csv")
            if self.phenotypes is not None:
                write_table(self.phenotypes, out / "phenotypes.csv")

    def __repr__(self) -> str:
        lines, markers = self.genotypes.dosage.shape
        table = (
            self.summary().to_string(index=False) if len(self.removed) else "Nothing was removed."
        )
        return f"Cleaned: {lines:,} lines × {markers:,} markers\n{table}"


def protect_inputs(folder: str | Path, inputs: Sequence[str | Path | None]) -> None:
    """Refuse a `folder` in which the cleaned tables would replace their own `inputs`."""
    written = {
        Path(folder, f"{name}.csv").resolve() for name in ("genotypes", "markers", "phenotypes")
    }
    for path in map(str, each_source([path for path in inputs if path is not None])):
        if Path(path).resolve() in written:
            raise InputError(f"{path} is an input, and would be overwritten. Choose another --out.")


def qc(
    genotypes: Sources | Genotypes,
    phenotypes: Sources | None = None,
    markers: Source | None = None,
    *,
    preset: str = "standard",
    impute: str | None = None,
    heterozygotes: str | None = None,
    duplicate_identity: float = 0.99,
    traits: str | Sequence[str] | None = None,
    keep_zeros: bool = False,
    keep_outliers: bool = False,
    keep_constant: bool = False,
    seed: int = 1,
    **options: Any,
) -> Cleaned:
    """Apply a preset's filters, impute, and look for duplicate lines.

    Parameters
    ----------
    genotypes, phenotypes, markers
        As for `Dataset`. Without phenotypes only the genotypes are cleaned.
    preset
        Whose thresholds: "standard", "paper1", "paper2" or "none".
    impute
        "none", "mean", "neighbours", "forest" or "beagle". The default is "neighbours", and "none"
        with the preset "none".
    heterozygotes
        "keep", or "mode" to make them the commoner homozygote: the default for paper1 with forest.
    duplicate_identity
        The share of identical calls at which two lines are listed as duplicates.
    traits
        The traits whose plots are filtered. By default all are.
    keep_zeros, keep_outliers, keep_constant
        Keep false zeros, gross errors, or trials in which every value is the same.
    seed
        That of the forest and of Beagle.
    **options
        Thresholds that replace the preset's (min_maf, max_marker_missing, max_marker_heterozygous,
        max_line_missing, max_line_heterozygous, min_distance, max_plot_sd and min_trials), and the
        reading options of `Dataset`.

    Returns
    -------
    Cleaned
        What was kept, and a table `removed` of the rest. `dataset()` is ready for a model.

    Examples
    --------
    >>> import bayesgp as bgp, pandas as pd
    >>> calls = pd.DataFrame({"line": list("abcd"), "m1": [0, 2, 2, 0], "m2": [2, 2, 2, 2]})
    >>> bgp.qc(calls).removed[["name", "reason"]].to_numpy().tolist()
    [['m2', 'minor allele frequency under 0.01']]
    """
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    options = {name: value for name, value in options.items() if value is not None}
    stated = {f.name: options.pop(f.name) for f in fields(Thresholds) if f.name in options}
    limits = replace(PRESETS[preset], **stated)
    method = impute or ("none" if preset == "none" else "neighbours")
    heterozygotes = heterozygotes or (
        "mode" if (preset, method) == ("paper1", "forest") else "keep"
    )
    imputation.check_method(method)
    if heterozygotes not in ("keep", "mode"):
        raise unknown("treatment of heterozygotes", heterozygotes, ("keep", "mode"))
    if not 0.5 <= duplicate_identity <= 1 or seed < 0:
        raise InputError("Give a --duplicate-identity from 0.5 to 1, and a --seed of 0 or more.")
    extra = [*options.keys() - _READING, *(["traits"] if traits else [])]
    if phenotypes is None and extra:
        raise InputError(f"--{extra[0].replace('_', '-')} is no option of qc without --phenotypes.")
    data = None if phenotypes is None else Dataset(genotypes, phenotypes, markers, **options)
    read = data.genotypes if data else read_genotypes(genotypes, markers, **options)
    require_memory(read.dosage.size * 10, "Quality control")

    many = [name for note in read.notes if note.topic == "multi-allelic" for name in note.items]
    kept, removed = filter_calls(read, limits)
    removed.insert(0, removals("marker", many, "multi-allelic", np.nan))
    keep = dict(zip(KEEP_ALL, (keep_zeros, keep_outliers, keep_constant), strict=True))
    table, plots, notes = (
        clean_plots(data, kept.lines, traits, limits, keep) if data else (None, [], [])
    )
    duplicates = find_duplicates(kept, duplicate_identity)
    pairs = (duplicates["line1"] + " = " + duplicates["line2"]).tolist()
    message = "{n} pair[s] of lines [has|have] duplicate genotypes, and [was|were] kept"
    kept = kept.noting("duplicates", message, pairs)
    redundant = find_redundant(kept, limits.min_distance) if limits.min_distance else None
    kept = imputation.impute(kept, method, seed)
    if redundant is not None:
        kept = kept.take(markers=~kept.markers.index.isin(redundant["name"]))
        removed.append(redundant)
    elif limits.min_distance:
        kept = kept.noting("map", "Without positions in base pairs, no marker was found redundant")
    if heterozygotes == "mode":
        kept = _without_heterozygotes(kept)

    settings = {"preset": preset, **asdict(limits), "impute": method}
    settings |= {"heterozygotes": heterozygotes, "duplicate_identity": duplicate_identity}
    settings |= {"traits": split_names(traits), **keep}
    sources = {"genotypes": genotypes, "phenotypes": phenotypes, "markers": markers}
    inputs = data.checksums if data else checksums(**sources, genes=options.get("genes"))
    options.pop("genes", None)
    details = {"options": settings | options, "seed": seed, "inputs": inputs}
    rows = [part for part in (*removed, *plots) if len(part)] or [pd.DataFrame()]
    record = pd.concat(rows, ignore_index=True)
    columns = [*REMOVED_COLUMNS, *record.columns.intersection(["file"])]
    record = record.reindex(columns=columns).astype({"row": "Int64"})
    all_notes = tuple(dict.fromkeys((*kept.notes, *notes)))
    return Cleaned(kept, table, record, duplicates, *call_quality(read, kept), all_notes, details)


def _without_heterozygotes(genotypes: Genotypes) -> Genotypes:
    """Heterozygous calls become the marker's commoner homozygote."""
    dosage = genotypes.dosage
    het = (np.abs(dosage - 1) < 0.5) & ~genotypes.markers["fixed_only"].to_numpy(bool)
    mode = np.float32(2) * ((dosage >= 1.5).sum(axis=0) > (dosage <= 0.5).sum(axis=0))
    message = f"{het.sum():,} heterozygous calls were set to the marker's commoner homozygote"
    return replace(genotypes, dosage=np.where(het, mode, dosage)).noting("imputation", message)
