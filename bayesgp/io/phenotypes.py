"""Trial data: a column per trait, a column per environment, or a row per observation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesgp.errors import InputError, Note, some, unknown
from bayesgp.io.names import (
    find_header,
    find_name,
    fold,
    split_names,
    tally,
)
from bayesgp.io.numbers import MISSING_CODES, numeric_share, to_numbers
from bayesgp.io.records import RENAMED, Records
from bayesgp.io.tables import Source, label_of, read_table
from bayesgp.io.trial_columns import (
    DESIGN,
    ROLES,
    find_roles,
    find_trait,
    guess_environments,
    wide_columns,
)

type Part = tuple[pd.DataFrame, pd.Series]  # rows, and the column that holds their values


_SUMMARY_ROW = r"(?i)((grand|trial|overall) )?(total|mean|average)s?:?|(lsd|cv)( ?\(.*\)| ?%)?"


@dataclass(frozen=True, eq=False)
class Phenotypes:
    """A trial table as text, with `line` and `environment` settled; indexed by the file's rows.

    `long` names the columns of traits and values where a row is an observation. `wide` names the
    columns that each hold one environment.
    """

    table: pd.DataFrame
    label: str
    notes: tuple[Note, ...] = ()
    long: tuple[str, str] | None = None
    wide: tuple[str, ...] = ()
    design: frozenset[str] = frozenset()

    @cached_property
    def traits(self) -> list[str]:
        """The traits that have values. A table of one trait by environment calls it "value"."""
        if self.long:
            return [name for name in self.table[self.long[0]].unique() if name]
        return ["value"] if self.wide else self._numeric_columns()

    def records(self, trait: str, environment: str | Sequence[str] | None = None) -> Records:
        """The trait's values that are not missing, in all environments or in those named."""
        named = [] if environment is None else [str(name) for name in np.atleast_1d(environment)]
        trait, parts, notes = self._select(str(trait), named)
        if named:
            chosen = _environments(named, pd.concat(part["environment"] for part, _ in parts))
            parts = [(part[part["environment"].isin(chosen)], cells) for part, cells in parts]
        values = np.concatenate(
            [to_numbers(cells[part.index], self.label) for part, cells in parts]
        )
        table = pd.concat(part for part, _ in parts).rename(columns=RENAMED)
        table = table.assign(value=values, row=table.index)
        table, aside = _without_placeholders(table[~np.isnan(values)].reset_index(drop=True))
        if table.empty:
            where = f" in {some(named)}" if named else ""
            raise InputError(f"{self.label} has no value of {trait!r}{where}. Choose another.")
        for column in ("line", "environment"):
            blank = table["row"][table[column] == ""]
            if len(blank) and (column == "line" or len(blank) < len(table)):
                raise InputError(
                    f"{self.label}, row {some(blank)}: {trait!r} has a value, but the {column} is "
                    "blank. Fill it in on every row, or delete the row."
                )
        first = ["line", "environment", "value", "row"]
        table = table[first + [name for name in table if name not in first]]
        return Records(trait, table, (*self.notes, *notes, *aside))

    def _numeric_columns(self) -> list[str]:
        return [
            name
            for name, column in self.table.items()
            if name not in self.design and numeric_share(column) >= 0.5
        ]

    def _select(
        self, trait: str, environments: list[str]
    ) -> tuple[str, list[Part], tuple[Note, ...]]:
        """The trait's own name, its rows and cells, and what was assumed."""
        table = self.table
        if self.long:
            names, values = self.long
            if (found := find_trait(trait, self.traits)) is None:
                raise unknown("trait", trait, self.traits)
            table = table[table[names] == found]
            return found, [(table.drop(columns=[names, values]), table[values])], ()
        columns = {name: name for name in self.wide}
        if not columns:
            if found := find_trait(trait, table.columns.drop(["line", "environment"])):
                if f"{found} (2)" in table:
                    raise InputError(f"{self.label} has two columns {found!r}. Rename one.")
                return found, [(table.drop(columns=found), table[found])], ()
            if (table["environment"] != "").any():
                raise unknown("trait", trait, self.traits)
            columns = guess_environments(trait, self.traits, environments)
        rest = table.drop(columns=list(columns))
        parts = [(rest.assign(environment=columns[name]), table[name]) for name in columns]
        note = Note("layout", f"Each of these columns is {trait} in one environment", (*columns,))
        return trait, parts, (note,)


def read_phenotypes(
    source: Source | Phenotypes,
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
) -> Phenotypes:
    """Read trial data from a CSV, TSV or Excel file, a T3 or Breedbase download, or a DataFrame.

    The `*_column` arguments name columns whose headers do not say what they are.
    `environment_columns` names the columns that each hold one environment, or is "all".
    """
    if isinstance(source, Phenotypes):
        return source
    label, table = label_of(source, "phenotype table"), read_table(source, sheet)
    if table.empty or table.shape[1] < 2:
        raise InputError(f"{label} needs a header, a column of lines and a column of values.")
    notes = []
    if titles := table.attrs.pop("titles", None):
        notes.append(Note("titles", f"{label}: rows above the header were passed over", (*titles,)))
    named = (line_column, environment_column, year_column, location_column, rep_column)
    stated = dict(zip(ROLES, (*named, trait_column, value_column), strict=True))
    roles = find_roles(table, stated, label)
    long = (roles.pop("trait"), roles.pop("value")) if "trait" in roles else None
    table = table.assign(**{role: table[header] for role, header in roles.items()})
    if "environment" not in roles:
        parts = [role for role in ("year", "location") if role in roles and any(table[role])]
        table["environment"] = table[parts[0]] if parts else ""
        if len(parts) == 2:
            blank = (table["year"] == "") | (table["location"] == "")
            table["environment"] = (table["year"] + "_" + table["location"]).mask(blank, "")
        if parts:
            roles["environment"] = " × ".join(roles[part] for part in parts)
    if taken := [f"{role} = {h}" for role, h in roles.items() if fold(h) != role]:
        notes.append(Note("columns", "Columns were taken as", tuple(taken)))
    notes += _unify_environments(table)
    design = {"environment", *roles, *roles.values()}
    design |= {name for name in table if DESIGN.fullmatch(fold(name))}
    wide = wide_columns(environment_columns, table, design, label)
    return Phenotypes(table, label, tuple(notes), long, wide, frozenset(design))


def _without_placeholders(table: pd.DataFrame) -> tuple[pd.DataFrame, list[Note]]:
    """Drop a code such as -999 that is the only negative value, summary rows, and plants."""
    aside = {"Set aside {n} summary row[s]": table["line"].str.fullmatch(_SUMMARY_ROW)}
    negative = table["value"] < 0
    if len(codes := table["value"][negative].unique()) == 1 and codes[0] in MISSING_CODES:
        aside[f"{codes[0]:g} was read as missing in {{n}} record[s]"] = negative
    if level := find_header(table, ["observationlevel"]):
        plots = table[level] == "plot"
        parts = ~plots & plots.groupby(table["environment"]).transform("any")
        aside["Set aside {n} record[s] of plants or subplots, in trials with plot values"] = parts
    notes = [
        Note("missing", tally(message, mask.sum()), tuple(f"row {r}" for r in table["row"][mask]))
        for message, mask in aside.items()
        if mask.any()
    ]
    if notes:
        table = table[~np.any(list(aside.values()), axis=0)].reset_index(drop=True)
    return table, notes


def _unify_environments(table: pd.DataFrame) -> list[Note]:
    """Spellings of an environment that differ only in case or in runs of spaces become one."""
    first: dict[str, str] = {}
    spelling = {
        name: first.setdefault(" ".join(name.casefold().split()), name)
        for name in table["environment"].value_counts().index
    }
    changed = tuple(f"{name} → {kept}" for name, kept in spelling.items() if name != kept)
    if not changed:
        return []
    table["environment"] = table["environment"].map(spelling)
    return [Note("names matched", "Spellings of an environment were joined", changed)]


def _environments(names: list[str], column: pd.Series) -> list[str]:
    known = [name for name in column.unique() if name]
    if len(names) == 1 and find_name(names[0], known) is None:
        names = split_names(names[0]) or names
    for name in names:
        if find_name(name, known) is None:
            raise unknown("environment", name, known)
    return [str(find_name(name, known)) for name in names]
