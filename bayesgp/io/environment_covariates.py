"""A table of weather, soil or management, with a row for each environment."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesgp.errors import InputError, Note, some
from bayesgp.io.environments import PARTS, joined
from bayesgp.io.false_records import SUMMARY_ROW
from bayesgp.io.names import find_header, match_names, respellings
from bayesgp.io.numbers import MISSING_CODES, is_missing, numeric_share, to_numbers
from bayesgp.io.tables import Source, label_of, read_table
from bayesgp.io.trial_columns import ROLES

MOST_COVARIATES, MOST_ROWS = 200, 1000
TOPIC = "environment covariates"
_MOST_LEVELS = 8


def read_environment_covariates(
    source: Source, known: Sequence[str]
) -> tuple[pd.DataFrame, tuple[Note, ...]]:
    """Environments × covariates as numbers, NaN where missing; and notes.

    Environments are spelled as among the `known` ones, where they match. They are named by one
    column, or by year and location together. A column of text becomes a column of 0 and 1 for each
    of its levels.
    """
    table, label = read_table(source), label_of(source, "table of environment covariates")
    if not 0 < len(table) <= MOST_ROWS:
        raise InputError(
            f"{label} has {len(table):,} rows. Give one for each environment, up to {MOST_ROWS:,}; "
            "sum or average daily weather first."
        )
    roles = {role: find_header(table, ROLES[role]) for role in ("environment", *PARTS)}
    keys = _keys(table, roles, known)
    names = joined(table[keys])
    summary = names.str.fullmatch(SUMMARY_ROW) & ~names.isin(known)
    table, names, summaries = table[~summary], names[~summary], tuple(names[summary])
    if (blank := names == "").any():
        raise InputError(f"{label}, row {names.index[blank][0]} names no environment. Fill it in.")
    matches = match_names(names, known)
    if not matches.found.any():
        raise InputError(
            f"No row of {label} is an environment of the records, such as {some(known, 3)}. Name "
            f"them so in a column 'environment'. It has {some(names, 3)}."
        )
    index = pd.Index(np.where(matches.found, np.take(known, matches.index), names), dtype="str")
    if index.has_duplicates:
        raise InputError(
            f"{label} has several rows for {some(index[index.duplicated()].unique())}. Give one "
            "for each environment; sum or average daily weather first."
        )
    columns: dict[str, np.ndarray] = {}
    unused = []
    for name, column in table.drop(columns=keys).items():
        found = {} if name in roles.values() else _as_numbers(column, label)
        columns |= found
        unused += [str(name)] * (not found)
    if not 0 < len(columns) <= MOST_COVARIATES:
        raise InputError(
            f"{label} has {len(columns):,} covariates. Give from 1 to {MOST_COVARIATES}, as "
            "columns of numbers or of a few labels."
        )
    notes = matches.notes("environments of the covariates")
    aside = {
        "These rows were set aside as summaries": summaries,
        "These columns are not covariates, since they are empty, name the environments, or hold "
        "many labels in place of plain numbers": tuple(unused),
    }
    notes += tuple(Note(TOPIC, message, items) for message, items in aside.items() if items)
    return pd.DataFrame(columns, index.rename("environment")).sort_index(), notes


def _keys(table: pd.DataFrame, roles: dict[str, str | None], known: Sequence[str]) -> list[str]:
    """The columns that, joined, name the most of the `known` environments."""
    named = list(dict.fromkeys(filter(None, roles.values())))
    tried = [[name] for name in (*named, table.columns[0])]
    tried += [[first, second] for first in named for second in named if first != second]

    def found(keys: list[str]) -> int:
        return len(set(match_names(joined(table[keys]), known).index) - {-1})

    return max(tried, key=found)


def _as_numbers(column: pd.Series, label: str) -> dict[str, np.ndarray]:
    """Nothing, for a column that is empty or has a label for nearly every row."""
    if numeric_share(column.str.replace("[\\s'’\xa0\u202f]", "", regex=True)) >= 0.5:
        values = to_numbers(column, label)
        if (coded := np.isin(values, MISSING_CODES[1:])).any():
            raise InputError(
                f"{label}, row {column.index[coded][0]}, column {column.name!r}: "
                f"{values[coded][0]:g} looks like a code for missing. Leave the cell empty."
            )
        return {str(column.name): values}
    missing = is_missing(column)
    labels = column.replace(respellings(column[~missing]))
    levels = sorted(set(labels[~missing]))
    if not 0 < len(levels) <= min(_MOST_LEVELS, max(2, len(column) // 2)):
        return {}
    shown = levels[1:] if len(levels) == 2 else levels
    return {f"{column.name}[{own}]": np.where(missing, np.nan, labels == own) for own in shown}
