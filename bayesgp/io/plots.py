"""One record for each plot: without placeholders, copied rows and repeated measurements."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesgp.errors import InputError, Note, some, unknown
from bayesgp.io.names import find_header, fold, tally
from bayesgp.io.numbers import is_missing, numeric_share
from bayesgp.io.records import FILE, FILE_ROW, Records
from bayesgp.io.trial_columns import DATES, DESIGN

_SUMMARY_ROW = r"(?i)((grand|trial|overall) )?(total|mean|average)s?:?|(lsd|cv)( ?\(.*\)| ?%)?"
_NINES = (99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999)
_PLOTS = (
    *("plotid", "plot", "plotnumber", "plotno", "plotname", "observationunitdbid"),
    "observationunitname",
)
_SERIALS = ("no", "nr", "n", "sno", "srno", "slno", "serial", "index", "record", "obs", "")
_SUBSAMPLE = re.compile(r"(plant|subsample|spike|leaf)(number|no)?")
_WITHIN_PLOT = re.compile(
    r"(plant|(sub)?sample|spike|leaf|obs|observation)(number|no|name|id|dbid)?|observationunit.*"
    r"|person|collector|operator|notes?|comments?|remarks?|location|column\d+|from(file|row)"
)


def without_placeholders(records: Records) -> Records:
    """The records without summary rows, codes for missing such as -999, and plants within plots."""
    summary = records.table["line"].str.fullmatch(_SUMMARY_ROW)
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
    copied = again & _numbered_plots(table)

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
    trials = records.table.groupby("environment", sort=False)
    totals, seen, copies = trials["value"].sum().round(6), set(), []
    for name in totals.index[totals.duplicated(keep=False)]:
        trial = trials.get_group(name)
        plots = tuple(sorted(zip(trial["line"], trial["value"], strict=True)))
        if plots in seen and trial["value"].nunique() > 10:
            copies.append(name)
        seen.add(plots)
    message = "Set aside {n} row[s] that repeat an earlier trial, value for value"
    return records.without(records.table["environment"].isin(copies), "copied records", message)


def _is_row_number(column: pd.Series) -> bool:
    """Whether a column only counts the rows, and so differs between a row and its copy."""
    header = fold(column.name)
    return bool(re.fullmatch(r"row|column\d+", header)) or (header in _SERIALS and column.is_unique)


def on_one_date(records: Records, date: str | None) -> Records:
    """The records of one `date`, or each plot's "first" or "last". Without one, a trait that was
    measured on the same plots on several dates is refused."""
    table = records.table
    if (header := find_header(table, DATES)) is None:
        if date is not None:
            raise InputError("--date needs a column of dates. Call it 'date' or 'timestamp'.")
        return records
    days = table[header].str.replace(r"[ T]\d\d?:\d\d.*", "", regex=True)
    plot = _plot_codes(table)
    if date is None:
        dates = days.mask(days == "").groupby(plot).transform("nunique")
        repeated = (dates > 1) & _numbered_plots(table)
        repeated |= (dates > 1).groupby(table["environment"]).transform("mean") > 0.5
        if repeated.any():
            raise InputError(
                f"{records.trait!r} was measured on the same plots on several dates: "
                f"{some(days[repeated].unique(), 12)}. These are not replicates. Choose with "
                "--date: a date (or a,b for several trials), first or last. If they are different "
                "plots, add a column 'plot'."
            )
        return records
    if date in ("first", "last"):
        when = _in_time(days)
        chosen = when == when.groupby(plot).transform("min" if date == "first" else "max")
        chosen |= when.groupby(plot).transform("count") == 0
    else:
        wanted = [date] if (days == date).any() else [day.strip() for day in date.split(",")]
        for day in set(wanted) - set(days):
            raise unknown("date", day, [*days.unique(), "first", "last"])
        chosen = days.isin(wanted)
    note = Note("dates", tally("--date left out {n} record[s] of other dates", (~chosen).sum()))
    records = replace(records.take(chosen), notes=(*records.notes, note)).using(header)
    return on_one_date(records, None)


def _in_time(days: pd.Series) -> pd.Series:
    """Dates, or counts of days, in a form that sorts."""
    filled = days.mask(is_missing(days))
    if numeric_share(days) == 1 and not days.str.contains(r"\..*\.").any():
        return pd.to_numeric(filled, errors="coerce")
    when = pd.to_datetime(filled, format="ISO8601", errors="coerce")
    if (unclear := filled[when.isna()].dropna()).size:
        raise InputError(
            f"The date {unclear.iloc[0]!r} cannot be put in order. Write dates as 2024-04-30, or "
            "give --date the date itself."
        )
    return when


def plot_means(records: Records) -> Records:
    """The records with the measurements of one numbered plot replaced by their mean."""
    table = records.table
    numbered = _numbered_plots(table)
    if "rep" in table and any(_SUBSAMPLE.fullmatch(fold(name)) for name in table):
        numbered |= ~is_missing(table["rep"])  # the plants of a line in a replicate are one plot
    if not numbered.any() or not table.duplicated(["line", "environment"]).any():
        return records
    plot = _plot_codes(table).where(numbered, -1 - table.index)
    if not (again := plot.duplicated()).any():
        return records
    averaged = table.assign(value=table["value"].groupby(plot).transform("mean"))
    message = "{n} repeated measurement[s] of a plot [was|were] averaged with its first"
    note = Note("plots", tally(message, again.sum()), records.places(again))
    return Records(records.trait, averaged, (*records.notes, note)).take(~again)


def _numbered_plots(table: pd.DataFrame) -> pd.Series:
    """Which records say what plot they are from, by its number or by its row and column."""
    row = find_header(table, ["fieldrow", "rownumber"])
    column = find_header(table, ["column", "col", "colnumber", "range"])
    numbered = pd.Series(False, table.index)
    if plot := find_header(table, _PLOTS):
        numbered |= ~is_missing(table[plot])
    if row and column:
        numbered |= ~is_missing(table[row]) & ~is_missing(table[column])
    return numbered


def _plot_codes(table: pd.DataFrame) -> pd.Series:
    """A number for each plot: the records that agree in the design's columns and in all labels."""
    keys = ["line", "environment"]
    for name in table.columns.difference([*keys, "value", "row"]):
        header = fold(name)
        if header not in DATES and not _WITHIN_PLOT.fullmatch(header):
            of_design = DESIGN.fullmatch(header) or header in ("rep", "treatment", "trt")
            if of_design or numeric_share(table[name]) < 0.5:
                keys.append(name)
    return table.groupby(keys, dropna=False, sort=False).ngroup()
