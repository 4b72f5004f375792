"""What an environment is: one trial, at one place, in one season."""

import re

import numpy as np
import pandas as pd

from bayesgp.errors import Note
from bayesgp.io.names import fold, respellings
from bayesgp.io.numbers import is_missing, numeric_share
from bayesgp.io.records import OWN_COLUMNS, UNUSED, nested_name
from bayesgp.io.trial_columns import BLOCK, DATES, DESIGN, POSITION, ROLES
from bayesgp.io.typed import look_like_records

PARTS = ("trial", "year", "season", "location")
MUCH = 0.2  # of the variance within environments
_OF_THE_LINE = re.compile(r"family|pedigree|cross|(entry)?type|check|germplasm.*|accession.*")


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


def weigh_other_columns(table: pd.DataFrame) -> tuple[pd.DataFrame, list[Note]]:
    """A `table` of records, and a note on each column of labels that explains much of the trait.

    In a file that names no environment, such a column becomes the environment if the lines are
    repeated across its levels as they are across trials.
    """
    shares = _explained_shares(table)
    if (table["environment"] == "").all():
        for name, share in shares.items():
            column = table[name]
            known = DESIGN.fullmatch(fold(name)) or fold(name) in (*DATES, *ROLES["rep"])
            if not known and not is_missing(column).any() and _could_be_trials(table, column):
                message = (
                    f"The column {name!r} was taken as the environment: lines recur across it, and "
                    f"it explains {share:.0%} of the trait (--environment-column names another)"
                )
                table, notes = weigh_other_columns(table.assign(environment=column))
                return table, [Note("environments", message), *notes]
    advice = "If it marks trials or blocks, name it in --environment-column or --factors"
    return table, [
        Note(UNUSED, f"An unused column explains {share:.0%} of the trait. {advice}", (name,))
        for name, share in shares.items()
    ]


def _could_be_trials(table: pd.DataFrame, column: pd.Series) -> bool:
    """Whether lines recur across a column's levels. Numbers could be another trait, so they must
    be laid out as trials are: in runs of rows, each with many lines."""
    if numeric_share(column) >= 0.5:
        sizes = table["line"].groupby(column).nunique()
        in_runs = (column != column.shift()).sum() == len(sizes)
        if not in_runs or sizes.min() < max(10, sizes.max() / 3):
            return False
    return _crossed_with_lines(table, column, 0.25)


def _explained_shares(table: pd.DataFrame) -> dict[str, float]:
    """Column → its adjusted R² within environments, where that is large and beyond chance."""
    others = [name for name in table if name not in (*OWN_COLUMNS, *PARTS)]
    if not others:
        return {}
    values = table["value"].to_numpy()
    values = np.clip(values, *np.quantile(values, [0.02, 0.98]))  # typing errors explain nothing
    environment = pd.factorize(table["environment"])[0]
    total, total_freedom = _squares_within(environment, values)
    shares: dict[str, float] = {}
    for name in others:
        codes, levels = pd.factorize(table[name])
        if not 1 < len(levels) <= len(table) / 4 or _OF_THE_LINE.fullmatch(fold(name)):
            continue
        left, freedom = _squares_within(pd.factorize(environment * len(levels) + codes)[0], values)
        if not total or not total_freedom / 2 < freedom < total_freedom:
            continue
        share = 1 - (left / freedom) / (total / total_freedom)
        beyond_chance = (total - left) / (total_freedom - freedom) > 5 * left / freedom
        if share >= MUCH and beyond_chance and _holds_labels(table, name):
            shares[name] = share
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def _holds_labels(table: pd.DataFrame, name: str) -> bool:
    """Whether a column is text, or codes laid out as a design's are. The rest are traits."""
    column = table[name]
    if table["line"].groupby(column).nunique().max() == 1:  # another name for the lines
        return False
    if DESIGN.fullmatch(fold(name)) or name == "rep":
        return True
    if numeric_share(column) >= 0.5:
        if "|" in name or not column.str.fullmatch(r"\d+").all():
            return False
    elif not look_like_records(column):  # which R, MS or 3/20 do
        return True
    runs = (column != column.shift()).sum()
    in_blocks = runs <= 2 * column.groupby(table["environment"]).nunique().sum()
    return bool(in_blocks) or _crossed_with_lines(table, column, 0.95)


def _crossed_with_lines(table: pd.DataFrame, column: pd.Series, share: float) -> bool:
    """Whether this share of the lines that recur in an environment do so at several of the
    column's levels, with the same number of records at each."""
    cells = column.groupby([table["line"], table["environment"]]).agg(["size", "nunique"])
    recurring = cells[cells["size"] > 1]
    several = (recurring["nunique"] > 1).sum()
    in_one_level = column.groupby([table["line"], table["environment"], column]).size()
    evenly = (in_one_level == in_one_level.median()).mean() >= 0.8
    return bool(several >= max(3, share * len(recurring)) and evenly)


def _squares_within(groups: np.ndarray, values: np.ndarray) -> tuple[float, int]:
    means = np.bincount(groups, values) / np.bincount(groups)
    return float(((values - means[groups]) ** 2).sum()), len(values) - len(means)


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
