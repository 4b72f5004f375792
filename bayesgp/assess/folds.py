"""Which records each fold holds out. No phenotypic value has a say in it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.assess.result import require_count
from bayesgp.errors import InputError, Note, some, unknown
from bayesgp.inference.chains import generator
from bayesgp.io.names import LINE_HEADERS, PLAIN_HEADERS, find_header, find_name, fold, match_names
from bayesgp.io.numbers import is_missing
from bayesgp.io.records import Records
from bayesgp.io.tables import Source, read_table
from bayesgp.io.trial_columns import ROLES

type FoldChoice = int | Source | Mapping[str, object] | pd.Series

SCHEMES = {"lines": ["line"], "cells": ["line", "environment"], "environments": ["environment"]}
_MOST_FOLDS = 100_000


@dataclass(frozen=True, eq=False)
class Fold:
    """`held` gives positions among the records, and `unused` those that are not trained on either.
    `whole_lines`: no line is on both sides."""

    repeat: int
    name: str
    held: np.ndarray
    whole_lines: bool
    unused: np.ndarray = field(default_factory=lambda: np.empty(0, int))

    def training(self, records: Records) -> Records:
        """Those of the `records` that the fold learns from."""
        return records.take(np.delete(np.arange(len(records)), np.append(self.held, self.unused)))


def make_folds(
    records: Records,
    folds: FoldChoice,
    repeats: int,
    leave_out: str | None,
    seed: int,
    scheme: str = "lines",
) -> tuple[list[Fold], tuple[Note, ...]]:
    """Random folds of the `scheme`'s groups, those of a table, or the levels of a column."""
    if scheme not in SCHEMES:
        raise unknown("scheme", scheme, SCHEMES)
    line, names = pd.factorize(records.table["line"], sort=True)
    notes: tuple[Note, ...] = ()
    if isinstance(folds, str) and folds.strip().lstrip("+-").replace(".", "", 1).isdigit():
        folds = float(folds) if "." in folds else int(folds)
    listed = isinstance(folds, str | Path | pd.DataFrame | pd.Series | Mapping)
    if scheme != "lines" and (listed or leave_out is not None):
        raise InputError(
            f"The scheme {scheme!r} draws random folds. Give it their number, and no leave_out."
        )
    if listed:
        schemes, notes = _read_folds(folds, names, leave_out)
        labels = [own[line] for own in schemes]
        how = "Give the lines at least two different folds."
    elif leave_out is not None:
        labels, how = [_levels(records, leave_out)], f"{leave_out!r} needs at least two levels."
    else:
        labels, how = _random_labels(records, scheme, folds, repeats, generator(seed)), ""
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
    if leave_out is not None and not listed and fold(leave_out) in ROLES["year"]:
        message = "Each year was predicted from later years too. For a forecast, use --forward"
        notes += (Note("later years", message),)
    return found, notes


def forward_folds(records: Records, column: str | None) -> tuple[list[Fold], tuple[Note, ...]]:
    """A fold for each year but the first, which learns from earlier years alone. The years are in
    a `column`, by default `year`; failing that, in the environments' names."""
    table = records.table
    if column is not None or "year" in table:
        labels = pd.Series(_levels(records, column or "year"))
        years = pd.to_numeric(labels.str.extract(r"^(\d+(?:\.\d+)?)(?:[-/–]\d+)?$")[0])
    else:
        found = table["environment"].str.findall(r"(?<!\d)(?:19|20)\d\d(?!\d)")
        years = pd.to_numeric(found.str[0].where(found.map(set).str.len() == 1))
        labels = table["environment"].where(years.isna(), found.str[0])
    if len(unclear := labels[years.isna() & (labels != "")].unique()):
        raise InputError(
            f"A forecast needs the order of the years, and these name no single year: "
            f"{some(unclear)}. Add a column 'year' of numbers, or name another with --leave-out."
        )
    order, years = np.unique(years.dropna()), years.to_numpy(float)
    if len(order) < 2 or (order[0] < 100 and np.diff(order).max() > 50):
        raise InputError(
            "A forecast needs two or more years, each written in full, and these records have "
            f"{some([f'{year:g}' for year in order]) or 'none'}."
        )
    folds = [
        Fold(1, labels[years == year].iloc[0], *_at_and_after(years, year)) for year in order[1:]
    ]
    message = f"{np.isnan(years).sum():,} records have no year, and were not used"
    return folds, (Note("no year", message),) * bool(np.isnan(years).any())


def _at_and_after(years: np.ndarray, year: float) -> tuple[np.ndarray, bool, np.ndarray]:
    return np.flatnonzero(years == year), False, np.flatnonzero(~(years <= year))


def _random_labels(
    records: Records, scheme: str, folds: Any, repeats: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """For each repeat, every record's fold. Cells are dealt trial by trial, so that each fold takes
    its share of every trial."""
    group = records.table.groupby(SCHEMES[scheme]).ngroup().to_numpy()
    environment, names = pd.factorize(records.table["environment"], sort=True)
    if scheme != "lines" and len(names) < 2:
        raise InputError(f"The scheme {scheme!r} needs records from two or more environments.")
    count, trial = group.max() + 1, environment[np.unique(group, return_index=True)[1]]
    if scheme == "environments" and isinstance(folds, int) and folds >= count:
        return [records.table["environment"].to_numpy(str)]  # every repeat would be this one
    require_count("folds", folds, 2, count)
    require_count("repeats", repeats, 1, max(1, _MOST_FOLDS // folds))
    turns = [rng.permutation(count) for _ in range(repeats)]
    if scheme == "cells":
        turns = [np.argsort(np.lexsort((turn, trial))) for turn in turns]
    return [(turn % folds + 1).astype(str)[group] for turn in turns]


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
