"""What an environment is: one trial, at one place, in one season."""

import pandas as pd

from bayesgp.errors import Note
from bayesgp.io.names import fold, respellings
from bayesgp.io.numbers import is_missing
from bayesgp.io.records import OWN_COLUMNS, nested_name
from bayesgp.io.trial_columns import BLOCK, POSITION, ROLES

PARTS = ("trial", "year", "season", "location")


def settle_environments(table: pd.DataFrame, stated: bool) -> tuple[pd.Series, list[Note]]:
    """Each row's environment, and notes on it. It is "" where the row does not say.

    `table` has the name that the file gives, in `environment`, and any of `PARTS`. A name that
    covers several of a part's levels is split by them, unless the user `stated` its column.
    """
    environment, notes = _one_spelling(table["environment"])
    for part in (name for name in PARTS if name in table):
        levels = table[part].mask(is_missing(table[part]))
        levels = levels.replace(respellings(levels))
        spans = (levels.groupby(environment).transform("nunique") > 1) & (environment != "")
        if not spans.any():
            continue
        names = tuple(environment[spans].unique())
        if stated:
            message = (
                f"These environments each pool more than one {part}. To part them, name both "
                "columns, as in --environment-column site,year"
            )
        else:
            message = f"Environments were split by {part}"
            environment = environment.mask(spans, (environment + "_" + levels).fillna(""))
        notes.append(Note("environments", message, names))
    return environment, notes


def joined(columns: pd.DataFrame) -> pd.Series:
    """The columns' cells as one name, such as 2019_Ithaca; "" where any is blank."""
    first, *rest = (column for _, column in columns.items())
    for column in rest:
        first = first + "_" + column
    return first.mask((columns == "").any(axis=1), "")


def with_nested_blocks(table: pd.DataFrame) -> pd.DataFrame:
    """A `table` of records, with columns that name each replicate, block or row in its trial.

    Replicate 1 of one trial has nothing to do with replicate 1 of another.
    """
    several = table["environment"].nunique() > 1
    nested = {}
    for name in sorted(set(table) - set(OWN_COLUMNS)):
        is_rep = "rep" in table and table[name].equals(table["rep"])
        within = ["environment"] * several
        if not is_rep and BLOCK.fullmatch(fold(name)):
            within += ["rep"] * ("rep" in table)
        elif not (is_rep or fold(name) in ROLES["rep"] or POSITION.fullmatch(fold(name))):
            continue
        if within:
            labels = table[name]
            for outer in reversed(within):
                labels = table[outer] + ":" + labels
            nested[nested_name(name)] = labels
    return table.assign(**nested) if nested else table


def _one_spelling(environment: pd.Series) -> tuple[pd.Series, list[Note]]:
    """Spellings of an environment that differ only in case or in runs of spaces become one."""
    first: dict[str, str] = {}
    spelling = {
        name: first.setdefault(" ".join(name.casefold().split()), name)
        for name in environment.value_counts().index
    }
    changed = tuple(f"{name} → {kept}" for name, kept in spelling.items() if name != kept)
    if not changed:
        return environment, []
    note = Note("names matched", "Spellings of an environment were joined", changed)
    return environment.map(spelling), [note]
