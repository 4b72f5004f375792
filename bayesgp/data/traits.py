"""The records of several traits in one table, with the plot that each came from."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesgp.data.dataset import Dataset
from bayesgp.errors import InputError, Note, some
from bayesgp.io.genotypes import Genotypes, line_index, marker_table
from bayesgp.io.names import fold, split_names
from bayesgp.io.phenotypes import Phenotypes
from bayesgp.io.records import RENAMED, Records

MOST_TRAITS = 30
TRAIT, PLOT = "_trait", "_plot"
_LEAST_LINES = 5
_OF_OBSERVATION = re.compile(r"(observation|observationvariable|variable|trait)dbid")


def without_genotypes(phenotypes: Phenotypes) -> Genotypes:
    """The lines of the `phenotypes`, with no markers."""
    lines = line_index(sorted(set(phenotypes.table["line"]) - {""}))
    return Genotypes(lines, marker_table([]), np.empty((len(lines), 0), np.float32))


def trait_records(
    data: Dataset, traits: Sequence[str], environment: str | Sequence[str] | None
) -> Records:
    """The records of several `traits` of `data`, in the named `environment` or in all.

    They gain the columns `TRAIT` and `PLOT`. A plot is a row of the file or, where its traits are
    in different rows, what the columns of the design say.
    """
    _require_count(traits, "traits", "For one trait across environments, give --environments all.")
    each = [data.records(trait, environment) for trait in traits]
    names = [records.trait for records in each]
    if len(set(names)) < len(names):
        raise InputError(f"A trait is named twice in {some(names, MOST_TRAITS)}. Name each once.")
    table = pd.concat([r.table.assign(**{TRAIT: r.trait}) for r in each], ignore_index=True)
    notes = list(dict.fromkeys(note for records in each for note in records.notes))
    keys = ["line", "environment", "row"]
    files = data.phenotypes.files
    split_by_trait = any(not file.find(name) for file in files for name in names)
    if split_by_trait or any(file.long for file in files):
        design = {RENAMED.get(name, name) for file in files for name in file.design}
        keys = [c for c in table if c in design and not _OF_OBSERVATION.fullmatch(fold(c))]
        repeat = table.groupby([TRAIT, *keys], dropna=False).cumcount()
        if repeat.any():
            message = (
                f"{(repeat > 0).sum():,} records share a trait and {some(keys)} with another, so "
                "traits were paired into plots in the file's order; a column `plot` would settle it"
            )
            notes.append(Note("assumed", message))
        table, keys = table.assign(**{PLOT: repeat}), [*keys, PLOT]
    table[PLOT] = table.groupby(keys, dropna=False).ngroup()
    others = [r.ungenotyped.assign(**{TRAIT: r.trait}) for r in each if r.ungenotyped is not None]
    ungenotyped = pd.concat(others, ignore_index=True) if others else None
    return Records(", ".join(names), table, tuple(notes), ungenotyped)


def environment_records(data: Dataset, trait: str, environments: str | Sequence[str]) -> Records:
    """The records of one `trait` of `data`, with each of the `environments` as a trait.

    "all" takes those with enough data.
    """
    every = split_names(environments) == ["all"]
    records = data.records(trait, None if every else environments)
    by_environment = records.table.groupby("environment")
    poor = (by_environment["line"].nunique() < _LEAST_LINES) | (
        by_environment["value"].nunique() < 2
    )
    if poor.any():
        problem = f"have fewer than {_LEAST_LINES} lines, or no variation"
        if not every:
            raise InputError(f"Leave out {some(poor.index[poor])}: these environments {problem}.")
        note = Note(
            "environments", f"Environments that {problem} were set aside", (*poor.index[poor],)
        )
        records = records.take(~poor[records.table["environment"]].to_numpy())
        records = replace(records, notes=(*records.notes, note))
    _require_count(
        poor.index[~poor],
        "environments",
        "Name those that matter or, for more, use `fit` with --marker-by-environment factors.",
    )
    table = records.table.sort_values("environment", kind="stable", ignore_index=True)
    if (others := records.ungenotyped) is not None:
        others = others.assign(**{TRAIT: others["environment"]})
    return replace(records, table=table.assign(**{TRAIT: table["environment"]}), ungenotyped=others)


def _require_count(names: Sequence[str], kind: str, way_out: str) -> None:
    if not 2 <= len(names) <= MOST_TRAITS:
        raise InputError(
            f"A joint model takes 2 to {MOST_TRAITS} {kind}, not {len(names)} ({some(names)}). "
            + way_out
        )
