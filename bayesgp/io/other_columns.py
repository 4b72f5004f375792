"""Columns of labels that no option names, yet that explain much of a trait."""

import re

import numpy as np
import pandas as pd

from bayesgp.errors import Note
from bayesgp.io.environments import PARTS
from bayesgp.io.names import fold
from bayesgp.io.numbers import is_missing, numeric_share
from bayesgp.io.records import OWN_COLUMNS, UNUSED
from bayesgp.io.trial_columns import DATES, DESIGN, ROLES
from bayesgp.io.typed import look_like_records

_MUCH = 0.2  # of the variance within environments
_OF_THE_LINE = re.compile(r"family|pedigree|cross|(entry)?type|check|germplasm.*|accession.*")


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
        if share >= _MUCH and beyond_chance and _holds_labels(table, name):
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
