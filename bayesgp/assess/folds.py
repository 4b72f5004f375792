"""Which records each fold holds out. No phenotypic value has a say in it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bayesgp.assess.result import require_count
from bayesgp.errors import InputError, Note, some, unknown
from bayesgp.inference.chains import generator
from bayesgp.io.names import LINE_HEADERS, PLAIN_HEADERS, find_header, find_name, match_names
from bayesgp.io.numbers import is_missing
from bayesgp.io.records import Records
from bayesgp.io.tables import Source, read_table

type FoldChoice = int | Source | Mapping[str, object] | pd.Series

_MOST_FOLDS = 100_000


@dataclass(frozen=True, eq=False)
class Fold:
    """`held` gives positions among the records. `whole_lines`: no line is on both sides."""

    repeat: int
    name: str
    held: np.ndarray
    whole_lines: bool


def make_folds(
    records: Records, folds: FoldChoice, repeats: int, leave_out: str | None, seed: int
) -> tuple[list[Fold], tuple[Note, ...]]:
    """Random folds of lines, those of a table, or the levels of a column."""
    line, names = pd.factorize(records.table["line"], sort=True)
    notes: tuple[Note, ...] = ()
    if isinstance(folds, str) and folds.strip().lstrip("+-").replace(".", "", 1).isdigit():
        folds = float(folds) if "." in folds else int(folds)
    if isinstance(folds, str | Path | pd.DataFrame | pd.Series | Mapping):
        schemes, notes = _read_folds(folds, names, leave_out)
        labels = [scheme[line] for scheme in schemes]
        how = "Give the lines at least two different folds."
    elif leave_out is not None:
        labels, how = [_levels(records, leave_out)], f"{leave_out!r} needs at least two levels."
    else:
        require_count("folds", folds, 2, len(names))
        require_count("repeats", repeats, 1, max(1, _MOST_FOLDS // folds))
        rng, how = generator(seed), ""
        turns = [rng.permutation(len(names)) % folds + 1 for _ in range(repeats)]
        labels = [turn.astype(str)[line] for turn in turns]
    found, cell = [], records.table.groupby(["line", "environment"]).ngroup().to_numpy()
    for repeat, label in enumerate(labels, 1):
        levels, level = np.unique(label, return_inverse=True)
        if len(levels) < 2:
            raise InputError(f"Holding out every record leaves none to learn from. {how}")
        if _splits(cell, level):
            raise InputError(
                f"Leaving out by {leave_out!r} would part the replicates of a line in one "
                "environment, and they share more than genes. Leave out lines, families, "
                "environments, years or locations."
            )
        whole, order = not _splits(line, level), sorted(levels.tolist(), key=_natural)
        found += [Fold(repeat, n, np.flatnonzero(label == n), whole) for n in order if n]
    always = np.logical_and.reduce([label == "" for label in labels])
    if len(kept := records.table["line"][always].unique()):
        message = f"{always.sum():,} records are in no fold, and are always used for training"
        notes += (Note("never held out", message, tuple(kept)),)
    return found, notes


def _levels(records: Records, name: str) -> np.ndarray:
    try:
        column = records.column(name)
    except InputError as error:
        raise InputError(
            f"{error} To leave out families, add such a column, or give --folds a file of line "
            "and family."
        ) from None
    if pd.api.types.is_numeric_dtype(column):
        column = column.map("{:.15g}".format, na_action="ignore")
    return column.fillna("").to_numpy(str)


def _read_folds(
    source: FoldChoice, lines: pd.Index, column: str | None
) -> tuple[list[np.ndarray], tuple[Note, ...]]:
    """Each repeat's label for each line. A repeat is a column, or a level of `repeat`."""
    if isinstance(source, Mapping | pd.Series):
        source = pd.Series(source).rename_axis("line").reset_index(name="fold")
    table = read_table(source)
    if table.shape[1] < 2 or table.empty:
        raise InputError(f"The folds need a column of lines and one of folds, not: {some(table)}.")
    key = find_header(table, (*LINE_HEADERS, *PLAIN_HEADERS)) or table.columns[0]
    repeat = find_header(table, ("repeat", "repetition", "replicate", "rep"))
    others = [name for name in table if name not in (key, repeat)]
    if column is not None and find_name(column, others) is None:
        raise unknown("column of the folds", column, others)
    named = [name for name in others if name.casefold().startswith(("fold", "rep", "cv"))]
    chosen = [find_name(column, others)] if column else named or others
    if not chosen or (len(chosen) > 1 and not named):
        raise InputError(
            f"Which of these columns holds the folds: {some(others) or 'none'}? Name it with "
            "--leave-out, or call the columns fold1, fold2 and so on, one for each repeat."
        )
    matches = match_names(table[key].str.strip(), lines)
    if not matches.found.any():
        raise InputError(
            f"No line of the folds has records: {some(matches.unmatched(), 3)}. Use the names of "
            "the genotypes."
        )
    table = table.set_axis(matches.index)[matches.found]
    schemes = []
    for _, part in table.groupby(repeat, sort=False) if repeat else [(0, table)]:
        for name in chosen:
            given = part[name].str.strip().str.replace(r"^(\d+)\.0$", r"\1", regex=True)
            given = given[~is_missing(given)]
            if len(twice := given.index[given.groupby(level=0).transform("nunique") > 1]):
                raise InputError(
                    f"These lines are in two folds: {some(lines[twice.unique()])}. Keep one for "
                    "each, or add a column 'repeat'."
                )
            scheme = np.full(len(lines), "", dtype=object)
            scheme[given.index] = given.to_numpy()
            schemes.append(scheme.astype(str))
    return schemes, matches.notes("lines of the folds", "have no records and were passed over")


def _splits(group: np.ndarray, level: np.ndarray) -> bool:
    """Whether some group has members at two levels."""
    example = np.zeros(group.max() + 1, int)
    example[group] = level
    return bool((example[group] != level).any())


def _natural(name: str) -> tuple[int, str]:
    return (len(name) if name.isdigit() else 0), name
