"""One file of trial data: a column per trait or per environment, or a row per observation."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from bayesgp.errors import InputError, Note, unknown
from bayesgp.io.environments import PARTS, joined
from bayesgp.io.names import fold, respellings
from bayesgp.io.numbers import numeric_share
from bayesgp.io.tables import Source, label_of, read_table
from bayesgp.io.trial_columns import (
    DESIGN,
    find_roles,
    find_trait,
    guess_environments,
    named_columns,
    wide_columns,
)

type Part = tuple[pd.DataFrame, pd.Series]  # rows, and the column that holds their values


@dataclass(frozen=True, eq=False)
class TrialFile:
    """A table as text, with the columns `line` and `environment`; indexed by the file's rows.

    `long` names the columns of traits and values where a row is an observation. `wide` names the
    columns that each hold one environment. `design` names those that are no trait.
    """

    table: pd.DataFrame
    label: str
    notes: tuple[Note, ...]
    long: tuple[str, str] | None
    wide: tuple[str, ...]
    design: frozenset[str]

    @cached_property
    def traits(self) -> list[str]:
        """The traits that have values. A table of one trait by environment calls it "value"."""
        if self.long:
            return [name for name in self.table[self.long[0]].unique() if name]
        if self.wide:
            return ["value"]
        free = (name for name in self.table if name not in self.design)
        return [name for name in free if numeric_share(self.table[name]) >= 0.5]

    def find(self, trait: str) -> str | None:
        """This file's name for a trait that it has a column or rows of."""
        if self.long:
            return find_trait(trait, self.traits)
        return find_trait(trait, self.table.columns.drop(["line", "environment"]))

    def select(self, trait: str, environments: list[str]) -> tuple[str, list[Part], list[Note]]:
        """The trait's own name, its rows and cells, and what was assumed.

        `environments`, those that the user asked for, may tell that columns are environments.
        """
        table, columns = self.table, {name: name for name in self.wide}
        if not columns and (found := self.find(trait)):
            if self.long:
                names, values = self.long
                table = table[table[names] == found]
                return found, [(table.drop(columns=[names, values]), table[values])], []
            if f"{found} (2)" in table:
                raise InputError(f"{self.label} has two columns {found!r}. Rename one.")
            return found, [(table.drop(columns=found), table[found])], []
        if not columns:
            if self.long or (table["environment"] != "").any():
                raise unknown("trait", trait, self.traits)
            columns = guess_environments(trait, self.traits, environments)
        rest = table.drop(columns=list(columns))
        parts = [(rest.assign(environment=columns[name]), table[name]) for name in columns]
        note = Note("layout", f"Each of these columns is {trait} in one environment", (*columns,))
        return trait, parts, [note]


def read_trial_file(
    source: Source,
    sheet: str | None,
    stated: dict[str, str | None],
    environment_columns: str | Sequence[str] | None,
    one_of_several: bool,
) -> TrialFile:
    """The table in `source`, or in its `sheet`, with the roles of its columns settled.

    `stated` gives the header that the user named for each role, if any, and `environment_columns`
    those that each hold one environment. A file that is `one_of_several`, and has no column of
    years, takes the year that its name holds.
    """
    label, table = label_of(source, "phenotype table"), read_table(source, sheet)
    if table.empty or table.shape[1] < 2:
        raise InputError(f"{label} needs a header, a column of lines and a column of values.")
    notes = []
    if titles := table.attrs.pop("titles", None):
        notes.append(Note("titles", f"{label}: rows above the header were passed over", (*titles,)))
    parts = named_columns(stated["environment"], table)
    roles = find_roles(table, stated | {"environment": parts[0] if parts else None}, label)
    for role in roles.keys() & {"year", "rep"}:
        table[roles[role]] = table[roles[role]].str.removesuffix(".0")
    long = (roles.pop("trait"), roles.pop("value")) if "trait" in roles else None
    if long:  # "Lodging %" may be another trait than "Lodging"
        spellings = respellings(table[long[0]]).items()
        if alike := {a: b for a, b in spellings if ("%" in a) == ("%" in b)}:
            table[long[0]] = table[long[0]].replace(alike)
            items = tuple(f"{typed} → {kept}" for typed, kept in alike.items())
            notes.append(Note("names matched", "Spellings of a trait were joined", items))
    headers = {*roles.values(), *parts}
    parts = parts or [roles[role] for role in ("environment",) if role in roles]
    parts = parts or [roles[role] for role in PARTS if role in roles]
    environment = joined(table[parts]) if parts else ""
    unread = [role for role in PARTS if role in table and role not in roles and role not in headers]
    table = table.assign(**{role: table[header] for role, header in roles.items()})
    table = table.drop(columns=unread).assign(environment=environment)
    if parts:
        roles["environment"] = " × ".join(parts)
    years = re.findall(r"(?<!\d)(?:19|20)\d\d(?![\d]|[-_]\d\d[-_]\d\d)", Path(label).stem)
    if one_of_several and "year" not in roles and len(years) == 1:
        table["year"], roles["year"] = years[0], f"{years[0]} in {Path(label).name}"
    if taken := [f"{role} = {h}" for role, h in roles.items() if fold(h) != role]:
        notes.append(Note("columns", "Columns were taken as", tuple(taken)))
    design = {"environment", *roles, *headers}
    design |= {name for name in table if DESIGN.fullmatch(fold(name))}
    wide = wide_columns(environment_columns, table, design, label)
    return TrialFile(table, label, tuple(notes), long, wide, frozenset(design))
