"""Trial data from one file or several, and each trait's records from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from bayesgp.errors import InputError, Note, some, unknown
from bayesgp.io.environments import PARTS, settle_environments, with_nested_blocks
from bayesgp.io.false_records import without_pasted_rows, without_placeholders
from bayesgp.io.names import find_name, split_names
from bayesgp.io.other_columns import weigh_other_columns
from bayesgp.io.plots import on_one_date, plot_means
from bayesgp.io.reading import NUMBERS, Reading
from bayesgp.io.records import FILE, FILE_ROW, OWN_COLUMNS, RENAMED, Records
from bayesgp.io.sources import Sources, data_sources
from bayesgp.io.stage_one import is_stage_one
from bayesgp.io.trial_file import TrialFile, read_trial_file


@dataclass(frozen=True, eq=False)
class Phenotypes:
    """Trial files with their environments settled.

    `given_names` holds the name that the files gave to each environment before any was split, and
    `date` the user's choice among repeated measurements.
    """

    files: tuple[TrialFile, ...]
    notes: tuple[Note, ...]
    given_names: dict[str, str]
    date: str | None = None

    @cached_property
    def table(self) -> pd.DataFrame:
        """Every file's rows, as text."""
        return pd.concat(file.table for file in self.files).fillna("")

    @property
    def label(self) -> str:
        """What messages call the files."""
        return some(dict.fromkeys(file.label for file in self.files), 3)

    @cached_property
    def traits(self) -> list[str]:
        """The traits that have values. A table of one trait by environment calls it "value"."""
        traits = list(self.files[0].traits)
        for file in self.files[1:]:
            traits += [name for name in file.traits if find_name(name, traits) is None]
        return traits

    def cells(self, trait: str, environment: str | Sequence[str] | None = None) -> pd.Series:
        """The trait's cells as they were typed, under its name."""
        typed = self._gather(str(trait), _listed(environment), _AsTyped())
        return typed.table["value"].astype("str").rename(typed.trait)

    def records(
        self, trait: str, environment: str | Sequence[str] | None = None, reading: Reading = NUMBERS
    ) -> Records:
        """The trait's values, one for each plot, in all environments or in those named."""
        records = self._gather(str(trait), named := _listed(environment), reading)
        if len(records):
            records = without_pasted_rows(without_placeholders(records))
        if len(records):
            if FILE in records.table:
                records = _files_as_trials(records)
            table, notes = weigh_other_columns(records.table)
            records = Records(records.trait, table, (*records.notes, *notes))
            if named:
                records = records.take(self._among(named, table["environment"]))
        if not len(records):
            where = f" in {some(named)}" if named else ""
            raise InputError(f"{self.label} has no value of {trait!r}{where}. Choose another.")
        self._require_names(records)
        records = reading.completed(plot_means(on_one_date(records, self.date), reading.averaged))
        return replace(records, table=with_nested_blocks(records.table))

    def _gather(self, trait: str, named: list[str], reading: Reading) -> Records:
        """The trait's values from each file that has it. `row` runs on from file to file."""
        having = [file for file in self.files if file.wide or file.find(trait)]
        if not having and len(self.files) > 1 and any(self.given_names):
            raise unknown("trait", trait, self.traits)
        names, tables, notes, rows_before = [], [], list(self.notes), 0
        for file in self.files:
            try:
                name, parts, assumed = file.select(trait, named)
            except InputError:
                if file in having or not having:
                    raise
                notes.append(Note("files", f"A file has no trait {trait!r}", (file.label,)))
            else:
                names.append(name)
                notes += assumed
                for part, cells in parts:
                    if named and any(part["environment"]):  # other trials' cells need not be sound
                        cells = cells.where(self._among(named, part["environment"], False), "")
                    table = part.rename(columns=RENAMED).assign(
                        **reading.read(cells, file.label), row=part.index + rows_before
                    )
                    if len(self.files) > 1:
                        table = table.assign(**{FILE: file.label, FILE_ROW: part.index})
                    tables.append(table)
            rows_before += file.table.index.max()
        table = pd.concat(tables)
        if named and any(table["environment"]):
            self._among(named, table["environment"])
        first = ["line", "environment", "value", "row"]
        table = table[first + [name for name in table if name not in first]]
        records = Records(names[0], table, tuple(notes)).take(table["value"].notna())
        blanks = dict.fromkeys(table.columns.difference(OWN_COLUMNS), "")
        return replace(records, table=records.table.fillna(blanks)) if len(tables) > 1 else records

    def _among(self, named: list[str], column: pd.Series, require: bool = True) -> pd.Series:
        """Which rows are in the named environments. A name that was split stands for its parts."""
        given = column.map(self.given_names).fillna(column)
        known = [name for name in dict.fromkeys([*column.unique(), *given.unique()]) if name]
        if len(named) == 1 and find_name(named[0], known) is None:
            named = split_names(named[0]) or named
        found = [find_name(name, known) for name in named]
        if require and None in found:
            raise unknown("environment", named[found.index(None)], known)
        return column.isin(found) | given.isin(found)

    def _require_names(self, records: Records) -> None:
        for column in ("line", "environment"):
            blank = records.table[column] == ""
            if blank.any() and (column == "line" or not blank.all()):
                raise InputError(
                    f"{self.label}, {some(records.places(blank))}: {records.trait!r} has a value, "
                    f"but the {column} is blank. Fill in its columns on every row, or delete the "
                    "row."
                )


class _AsTyped(Reading):
    def read(self, cells: pd.Series, label: str) -> dict[str, np.ndarray]:
        return {"value": cells.to_numpy(object)}


def _listed(environment: str | Sequence[str] | None) -> list[str]:
    return [] if environment is None else [str(name) for name in np.atleast_1d(environment)]


def read_phenotypes(
    source: Sources | Phenotypes,
    *,
    sheet: str | None = None,
    line_column: str | None = None,
    environment_column: str | None = None,
    year_column: str | None = None,
    location_column: str | None = None,
    rep_column: str | None = None,
    trait_column: str | None = None,
    value_column: str | None = None,
    environment_columns: str | Sequence[str] | None = None,
    date: str | None = None,
) -> Phenotypes:
    """Read trial data as one data set.

    Parameters
    ----------
    source
        A CSV, TSV or Excel file, a T3 or Breedbase download, a DataFrame, a list of these, or a
        folder of files.
    sheet
        Which of a workbook's tables to read.
    line_column, environment_column, year_column, location_column, rep_column
        The columns whose headers do not say what they are. `environment_column` may name several
        ("site,year"), and is never split further.
    trait_column, value_column
        With a row per observation, the columns of traits and of values.
    environment_columns
        With a column per environment, those columns, or "all".
    date
        Which of the plots' repeated measurements to use: a date, "first" or "last".

    Returns
    -------
    Phenotypes
        Its `traits` are the traits' names, and `records(trait)` gives one value for each plot.

    Examples
    --------
    >>> import bayesgp as bgp, pandas as pd
    >>> plots = pd.DataFrame({"line": "a", "site": "Lund", "year": [2021, 2022], "y": [5.1, 6.3]})
    >>> bgp.read_phenotypes(plots).records("y").table["environment"].tolist()
    ['2021_Lund', '2022_Lund']
    """
    if isinstance(source, Phenotypes):
        return source
    stated = {
        "line": line_column,
        "environment": environment_column,
        "year": year_column,
        "location": location_column,
        "rep": rep_column,
        "trait": trait_column,
        "value": value_column,
    }
    if is_stage_one(source):
        raise InputError(f"{source} is a folder of results. Give the files of the trials.")
    sources = data_sources(source, "table of phenotypes")
    files = [
        read_trial_file(each, sheet, stated, environment_columns, len(sources) > 1)
        for each in sources
    ]
    if len({file.label for file in files}) < len(files):
        files = [replace(file, label=f"{file.label} {i}") for i, file in enumerate(files, 1)]
    columns = [file.table.filter(["environment", *PARTS]) for file in files]
    rows = pd.concat(columns, keys=range(len(files))).fillna("")
    environment, notes = settle_environments(rows, stated=environment_column is not None)
    for i, file in enumerate(files):
        file.table["environment"] = environment.loc[i]
    first = ~environment.duplicated()
    given_names = dict(zip(environment[first], rows["environment"][first], strict=True))
    notes = [*dict.fromkeys(note for file in files for note in file.notes), *notes]
    return Phenotypes(tuple(files), tuple(notes), given_names, None if date is None else str(date))


def _files_as_trials(records: Records) -> Records:
    """Files that do not name their trial are each one, unless they are plainly parts of one.

    Files that do name it, and give other values for the same plots, are refused.
    """
    table = records.table
    environment, file = table["environment"], table[FILE]
    plots = [table[name] for name in ("line", "environment", "rep") if name in table]
    clash = file.groupby(plots).transform("nunique") > 1
    disputed = clash.groupby([file, environment]).transform("mean") > 0.5
    unnamed = (environment == "").groupby(file).transform("all")
    years = table["year"].nunique() if "year" in table else 0
    apart = unnamed & bool(clash.any() or years > 1 or not unnamed.all())
    if years:  # a year alone names no trial
        apart |= (environment == table["year"]) & clash.groupby(environment).transform("any")
    if "rep" in table and (disputed := disputed & ~apart).any():
        raise InputError(
            f"{some(file[disputed].unique())} give different values of {records.trait!r} for the "
            f"same lines and replicates in {some(environment[disputed].unique())}. If these are "
            "different trials, add a column 'year' or 'trial'; if not, leave the older file out."
        )
    notes = list(records.notes)
    if labels := tuple(file[apart].unique()):
        stems = [Path(label).name.removesuffix(".gz").rsplit(".", 1)[0] for label in labels]
        names = dict(zip(labels, stems if len(set(stems)) == len(stems) else labels, strict=True))
        own = file.replace(names) + ("_" + environment).mask(unnamed, "")
        table = table.assign(environment=environment.mask(apart, own))
        notes.append(Note("environments", "Files that name no trial are each one", labels))
    if shared := tuple(environment[clash & ~apart].unique()):
        message = "Values of a line and environment in different files were taken as replicates"
        notes.append(Note("files", message, shared))
    return Records(records.trait, table, tuple(notes))
