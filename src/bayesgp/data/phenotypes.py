"""Trial data: a column per trait, a column per environment, or a row per observation."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesgp.data.names import (
    LINE_HEADERS,
    PLAIN_HEADERS,
    find_header,
    find_name,
    fold,
    split_names,
)
from bayesgp.data.numbers import is_missing, numeric_share, to_numbers
from bayesgp.data.records import RENAMED, Records
from bayesgp.data.tables import Source, label_of, read_table
from bayesgp.errors import InputError, Note, some, unknown

type Part = tuple[pd.DataFrame, pd.Series]  # rows, and the column that holds their values

# What a column is for → the headers that say so, folded, best first.
_ROLES = {
    "line": (*LINE_HEADERS[:-1], *PLAIN_HEADERS, LINE_HEADERS[-1]),
    "environment": (
        *("environment", "env", "environmentname", "trial", "trialname", "study", "studyname"),
        *("trialcode", "trialid", "studydbid"),
    ),
    "year": ("year", "studyyear", "harvestyear", "yr", "season"),
    "location": ("location", "locationname", "loc", "site"),
    "rep": ("rep", "replicate", "replication", "repno", "block", "blocknumber"),
    "trait": ("trait", "traitname", "observationvariablename", "variable"),
    "value": ("value", "traitvalue", "phenotypevalue", "observation", "phenotype"),
}
_DESIGN = re.compile(
    r"(field)?(plot|row|col|column|range|block|entry|plant)(number|no|id)?|.*dbid|column\d+"
    r"|plot(width|length)|fieldsize|(planting|harvest)date|family|fold"
)
_ENVIRONMENT = re.compile(
    r"(?i)(e|env|environment|loc|location|site|trial|year)[\W_]*\d+|.*(?<!\d)(19|20)\d\d(?!\d).*"
    r"|[a-z]{3,}[\W_]?[012]\d|[012]\d[\W_]?[a-z]{3,}"
)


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
        trait, parts, notes = self._select(str(trait))
        if environment is not None and np.size(environment):
            chosen = _environments(environment, pd.concat(part["environment"] for part, _ in parts))
            parts = [(part[part["environment"].isin(chosen)], cells) for part, cells in parts]
        values = np.concatenate(
            [to_numbers(cells[part.index], self.label) for part, cells in parts]
        )
        table = pd.concat(part for part, _ in parts).rename(columns=RENAMED)
        table = table.assign(value=values, row=table.index)
        table = table[~np.isnan(values)].reset_index(drop=True)
        if table.empty:
            where = "" if environment is None else f" in {some(np.atleast_1d(environment))}"
            raise InputError(
                f"{self.label} has no value of {trait!r}{where}. Choose another trait or environment."
            )
        for column in ("line", "environment"):
            blank = table["row"][table[column] == ""]
            if len(blank) and (column == "line" or len(blank) < len(table)):
                raise InputError(
                    f"{self.label}, row {some(blank)}: {trait!r} has a value, but the {column} is "
                    "blank. Fill it in on every row, or delete the row."
                )
        first = ["line", "environment", "value", "row"]
        table = table[first + [name for name in table if name not in first]]
        return Records(trait, table, (*self.notes, *notes))

    def _numeric_columns(self) -> list[str]:
        return [
            name
            for name, column in self.table.items()
            if name not in self.design and numeric_share(column) >= 0.5
        ]

    def _select(self, trait: str) -> tuple[str, list[Part], tuple[Note, ...]]:
        """The trait's own name, its rows and cells, and what was assumed."""
        table = self.table
        if self.long:
            names, values = self.long
            if (found := _find_trait(trait, self.traits)) is None:
                raise unknown("trait", trait, self.traits)
            table = table[table[names] == found]
            return found, [(table.drop(columns=[names, values]), table[values])], ()
        columns = {name: name for name in self.wide}
        if not columns:
            if found := _find_trait(trait, table.columns.drop(["line", "environment"])):
                if f"{found} (2)" in table:
                    raise InputError(f"{self.label} has two columns {found!r}. Rename one.")
                return found, [(table.drop(columns=found), table[found])], ()
            columns = self._guess_environments(trait)
        rest = table.drop(columns=list(columns))
        parts = [(rest.assign(environment=columns[name]), table[name]) for name in columns]
        note = Note("layout", f"Each of these columns is {trait} in one environment", (*columns,))
        return trait, parts, (note,)

    def _guess_environments(self, trait: str) -> dict[str, str]:
        """Column → environment, where headers can only be environments: E1, yield_Ithaca2019."""
        error = unknown("trait", trait, self.traits)
        if (self.table["environment"] != "").any():
            raise error
        affix = re.compile(rf"(?i)^{re.escape(trait)}[\W_]+|[\W_]+{re.escape(trait)}$")
        own = {name: affix.sub("", name) for name in self.traits if affix.search(name)}
        columns = own or {name: name for name in self.traits}
        if len(columns) > 1 and all(map(_ENVIRONMENT.fullmatch, columns.values())):
            stems = {re.sub(r"[\W_]*(19|20)\d\d$", "", name) for name in columns.values()}
            if own or not any(map(_TRAIT_WORD.search, stems)):
                return columns
        raise InputError(
            f"{error} If each column is an environment, add --environment-columns all."
        )


_TRAIT_WORD = re.compile(r"(?i)yield|yld|height|weight|protein|date|days|score|trait")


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
    stated = dict(zip(_ROLES, (*named, trait_column, value_column), strict=True))
    roles = _find_roles(table, stated, label)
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
    design |= {name for name in table if _DESIGN.fullmatch(fold(name))}
    wide = _wide_columns(environment_columns, table, design, label)
    return Phenotypes(table, label, tuple(notes), long, wide, frozenset(design))


def _find_roles(table: pd.DataFrame, stated: dict[str, str | None], label: str) -> dict[str, str]:
    roles = {role: _column(name, table) for role, name in stated.items() if name is not None}
    for role, headers in _ROLES.items():
        free = [name for name in table if name not in roles.values()]
        while role not in roles and (header := find_header(free, headers)):
            free.remove(header)
            if not is_missing(table[header]).all():
                roles[role] = header
    if "line" not in roles:
        first = table.columns[0]
        if first in roles.values() or (first != "column 1" and numeric_share(table[first]) == 1):
            raise InputError(
                f"{label} has no column of line names among {some(table.columns, 12)}. "
                "Call it 'line', or name it with --line-column."
            )
        roles["line"] = first
    if not {"trait", "value"} <= roles.keys():
        if stated["trait"] or stated["value"]:
            raise InputError("A row per observation needs both --trait-column and --value-column.")
        roles = {role: header for role, header in roles.items() if role not in ("trait", "value")}
    return roles


def _column(name: str, table: pd.DataFrame) -> str:
    if (found := find_name(name, table)) is None:
        raise unknown("column", name, table.columns)
    return found


def _wide_columns(
    named: str | Sequence[str] | None, table: pd.DataFrame, design: set[str], label: str
) -> tuple[str, ...]:
    names = split_names(named)
    if names and (table["environment"] != "").any():
        raise InputError(f"{label} names its environments by row. Leave out --environment-columns.")
    if names == ["all"]:
        return tuple(
            name for name in table if name not in design and numeric_share(table[name]) > 0
        )
    return tuple(dict.fromkeys(_column(name, table) for name in names))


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


def _find_trait(name: str, traits: Iterable[str]) -> str | None:
    """The trait so named. "Grain yield - kg/ha|CO_321:0001218" answers to each of its parts."""
    traits = list(traits)
    if found := find_name(name, traits):
        return found
    hits = [
        trait
        for trait in traits
        if fold(name) in map(fold, (*trait.split("|"), re.split(r" - |\||\s*[(\[]", trait)[0]))
    ]
    if len(hits) > 1:
        raise InputError(
            f"The trait {name!r} could be any of: {'; '.join(hits)}. Give its full name."
        )
    return hits[0] if hits else None


def _environments(wanted: str | Sequence[str], column: pd.Series) -> list[str]:
    known = [name for name in column.unique() if name]
    names = [str(name) for name in np.atleast_1d(wanted)]
    if len(names) == 1 and find_name(names[0], known) is None:
        names = split_names(names[0]) or names
    for name in names:
        if find_name(name, known) is None:
            raise unknown("environment", name, known)
    return [str(find_name(name, known)) for name in names]
