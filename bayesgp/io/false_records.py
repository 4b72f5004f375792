"""Rows that are no measurement: summaries, codes for missing, and rows that were pasted twice."""

import re

import numpy as np
import pandas as pd

from bayesgp.io.names import find_header, fold
from bayesgp.io.numbers import is_missing
from bayesgp.io.plots import numbered_plots
from bayesgp.io.records import FILE, FILE_ROW, Records

SUMMARY_ROW = r"(?i)((grand|trial|overall) )?(total|mean|average)s?:?|(lsd|cv)( ?\(.*\)| ?%)?"
_NINES = (99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999)
_SERIALS = ("no", "nr", "n", "sno", "srno", "slno", "serial", "index", "record", "obs", "")


def without_placeholders(records: Records) -> Records:
    """The records without summary rows, codes for missing such as -999, and plants within plots."""
    summary = records.table["line"].str.fullmatch(SUMMARY_ROW)
    records = records.without(summary, "missing", "Set aside {n} summary row[s]")
    for code in _missing_codes(records.table["value"].to_numpy()):
        message = f"{code:g} was read as missing in {{n}} record[s]"
        records = records.without(records.table["value"] == code, "missing", message)
    if level := find_header(table := records.table, ["observationlevel"]):
        plots = table[level].isin([name for name in table[level].unique() if fold(name) == "plot"])
        parts = ~plots & plots.groupby(table["environment"]).transform("any")
        message = "Set aside {n} record[s] of plants or subplots, in trials with plot values"
        records = records.without(parts, "missing", message)
    return records


def _missing_codes(values: np.ndarray) -> list[float]:
    """Runs of nines that are far beyond all other values, or the only negative ones; and -1 where
    it is the only value that is not above zero, in a trait that is no score."""
    nines = np.isin(np.abs(values), _NINES) | (values == -9)
    if (values == -1).any() and (values[(values != -1) & ~nines] > 0).all():
        nines |= (values == -1) & (len(np.unique(values)) > 20)
    rest = values[~nines]
    if not nines.any() or not rest.size:
        return []
    largest = np.quantile(np.abs(rest), 0.99, method="higher")
    codes = [
        code
        for code in np.unique(values[nines])
        if abs(code) > 5 * largest or (code < 0 and rest.min() >= 0)
    ]
    could_be_percent = np.mean(rest == 0) >= 0.25 or rest.max() > 20
    return [code for code in codes if not (0 < code < 100 and could_be_percent)]


def without_pasted_rows(records: Records) -> Records:
    """The records without the rows that were pasted in again, within a file or between files.

    Two plots of a line can agree by chance, so a row that equals an earlier one in every column
    goes only if it has the same plot number, or if chance does not explain it.
    """
    records = _without_pasted_trials(records)
    table = records.table
    alike = table.duplicated(["line", "environment", "value"], keep=False)
    if not alike.any():
        return records
    compared = [name for name in table if not _is_row_number(table[name])]
    cells = table[compared].drop(columns=[FILE, FILE_ROW], errors="ignore")
    if not cells[alike].duplicated().any():
        return records
    twin = cells.groupby(list(cells), dropna=False, sort=False).ngroup()
    again = twin.duplicated()
    by_trial = table["environment"]
    distinct_values = table["value"].groupby(by_trial).transform("nunique")
    copied = again & numbered_plots(table)

    times = twin.map(twin.value_counts())
    pastes = times.groupby(by_trial).transform("min")  # of the whole trial
    copied |= (twin.groupby(twin).cumcount() >= times / pastes) & (distinct_values >= 3)

    runs = table[["line", "value"]][again].groupby((~again).cumsum()[again]).transform("nunique")
    runs = runs.reindex(table.index, fill_value=0)
    copied |= (runs["line"] >= 12) & (runs["value"] >= 10)
    if "rep" in table:  # a line is in each replicate once, unless it is a check
        checks = table["line"][table.duplicated(["line", "environment", "rep"]) & ~again]
        telling = (distinct_values > 20) | (runs["line"] >= 8)
        copied |= again & telling & ~table["line"].isin(checks) & ~is_missing(table["rep"])
    return records.without(copied, "copied records", "Set aside {n} row[s] given twice")


def _without_pasted_trials(records: Records) -> Records:
    """The records without a trial that has an earlier one's lines and values under another name."""
    table = records.table
    trial = pd.factorize(table["environment"])[0]
    moments = pd.Index(np.bincount(trial, table["value"].to_numpy() ** 3)).map("{:.6g}".format)
    seen, copies = set(), []
    for k in np.flatnonzero(moments.duplicated(keep=False)):  # only these trials can be equal
        plots = table[trial == k]
        cells = tuple(sorted(zip(plots["line"], plots["value"], strict=True)))
        if cells in seen and plots["value"].nunique() > 10:
            copies.append(k)
        seen.add(cells)
    message = "Set aside {n} row[s] that repeat an earlier trial, value for value"
    return records.without(np.isin(trial, copies), "copied records", message)


def _is_row_number(column: pd.Series) -> bool:
    """Whether a column only counts the rows, and so differs between a row and its copy."""
    header = fold(column.name)
    return bool(re.fullmatch(r"row|column\d+", header)) or (header in _SERIALS and column.is_unique)
