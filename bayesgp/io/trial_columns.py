"""What the columns of a trial table are for, from their headers."""

import re
from collections.abc import Iterable, Sequence
from itertools import product

import pandas as pd

from bayesgp.errors import InputError, some, unknown
from bayesgp.io.names import (
    LINE_HEADERS,
    PLAIN_HEADERS,
    find_header,
    find_name,
    fold,
    split_names,
)
from bayesgp.io.numbers import is_missing, numeric_share

_SITE_YEARS = list(product(("site", "loc", "location", "trial"), ("year", "yr", "season")))
_SEASONS = ("season", "cropseason", "growingseason")
# What a column is for → the headers that say so, folded, best first.
ROLES = {
    "line": (*LINE_HEADERS[:-1], *PLAIN_HEADERS, LINE_HEADERS[-1]),
    "environment": (
        *("environment", "env", "environmentname", "envname", "envid", "envcode", "environmentid"),
        *(a + by + b for pair in _SITE_YEARS for a, b in (pair, pair[::-1]) for by in ("", "x")),
    ),
    "trial": (
        *("studyname", "study", "studydbid", "trial", "trialname", "trialcode", "trialid"),
        *("trialno", "trialnumber", "experiment", "experimentname", "expt", "nursery"),
        "nurseryname",
    ),
    "year": (
        *("year", "studyyear", "harvestyear", "trialyear", "cropyear", "yr", "testyear", "jahr"),
        *("año", "ano", "année", "annee", *_SEASONS),
    ),
    "season": _SEASONS,
    "location": (
        *("location", "locationname", "loc", "site", "sitename", "trialsite", "triallocation"),
        *("locname", "locationcode", "locationid", "sitecode", "siteid", "station"),
        *("testsite", "testlocation", "fieldsite", "locno", "siteno", "locality", "farm"),
        *("ort", "standort", "localidad", "sitio", "lieu"),
    ),
    "rep": ("rep", "replicate", "replication", "repno", "block", "blocknumber"),
    "trait": ("trait", "traitname", "observationvariablename", "variable"),
    "value": ("value", "traitvalue", "phenotypevalue", "observation", "phenotype"),
}
DATES = (
    *("timestamp", "observationtimestamp", "date", "observationdate", "measurementdate"),
    *("scoringdate", "ratingdate", "assessmentdate", "collectdate", "datetime", "timepoint"),
    *("datescored", "datemeasured", "daterated", "dateassessed", "scoredate", "obsdate"),
    *("dap", "daysafterplanting", "daysaftersowing", "growthstage"),
)
_GPS = r"-?\d+[.,]\d+ ?; ?-?\d+[.,]\d+.*"
_NUMBERED = "(number|num|no|nr|id)?"
BLOCK = re.compile(f"(field|i|inc|incomplete|sub)?(block|blk|bloc){_NUMBERED}")
FIELD = re.compile(f"field(name|{_NUMBERED})")
# A range, bed or pass is whichever direction the other headers leave free.
DIRECTIONS = {
    "row": re.compile(f"(field|plot)?row{_NUMBERED}|positioncoordinatey"),
    "column": re.compile(f"(field|plot)?col(umn)?{_NUMBERED}|positioncoordinatex"),
    "either": re.compile(f"(field|plot)?(range|bed|pass|tier){_NUMBERED}"),
}
POSITION = re.compile("|".join(direction.pattern for direction in DIRECTIONS.values()))
DESIGN = re.compile(
    r"(field)?(plot|entry|plant)(number|no|id)?|.*dbid|column\d+"
    r"|plot(width|length)|fieldsize|(planting|harvest)date|family|fold"
    f"|{BLOCK.pattern}|{FIELD.pattern}|{POSITION.pattern}"
)
_ENVIRONMENT = re.compile(
    r"(?i)(e|env|environment|loc|location|site|trial|year)[\W_]*\d+|.*(?<!\d)(19|20)\d\d(?!\d).*"
    r"|[a-z]{3,}[\W_]?[012]\d|[012]\d[\W_]?[a-z]{3,}"
)
_TRAIT_WORD = re.compile(r"(?i)yield|yld|height|weight|protein|date|days|score|trait")
_SUMMARIES = ("mean", "average", "avg", "overall", "rank", "sd", "se", "cv")


def find_roles(table: pd.DataFrame, stated: dict[str, str | None], label: str) -> dict[str, str]:
    """Role → header in `table`: those that the user `stated`, then those that the headers tell.

    `label` is what messages call the table.
    """
    roles = {role: _column(name, table) for role, name in stated.items() if name is not None}
    for role, headers in ROLES.items():
        free = [name for name in table if name not in roles.values()]
        while role not in roles and (header := find_header(free, headers)):
            free.remove(header)
            if not is_missing(table[header]).all() and not _of_each_plot(role, table[header]):
                roles[role] = header
    trial = roles.pop("trial", None)  # beside an environment, a trial may be a set of lines
    if trial and "environment" not in roles:
        roles["environment"] = trial
        free = [name for name in table if name not in roles.values() and "id" not in fold(name)]
        if other := find_header(free, ROLES["trial"]):
            roles["trial"] = other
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


def _of_each_plot(role: str, column: pd.Series) -> bool:
    """Whether a column headed as a location holds each plot's own place, such as a GPS reading."""
    if role != "location":
        return False
    places = pd.Series(column.unique())
    return len(places) > max(len(column) / 2, 10) or places.str.fullmatch(_GPS).any()


def named_columns(names: str | None, table: pd.DataFrame) -> list[str]:
    """The headers of `table` that an option `names`: one, or several with commas between them."""
    whole = names and find_name(names, table)
    return [whole] if whole and "," in whole else [_column(n, table) for n in split_names(names)]


def _column(name: str, table: pd.DataFrame) -> str:
    if (found := find_name(name, table)) is None:
        raise unknown("column", name, table.columns)
    return found


def wide_columns(
    named: str | Sequence[str] | None, table: pd.DataFrame, design: set[str], label: str
) -> tuple[str, ...]:
    """The columns of `table` that each hold one environment, as the user `named` them.

    "all" is every column of numbers but those of the `design`. `label` is what messages call it.
    """
    names = split_names(named)
    if names and (table["environment"] != "").any():
        raise InputError(f"{label} names its environments by row. Leave out --environment-columns.")
    if names == ["all"]:
        free = [name for name in table if name not in design and fold(name) not in _SUMMARIES]
        names = [name for name in free if numeric_share(table[name]) > 0]
        if not names:
            raise InputError(f"{label} has no column of numbers. Add the trait's values.")
    return tuple(dict.fromkeys(_column(name, table) for name in names))


def guess_environments(trait: str, traits: list[str], named: Sequence[str]) -> dict[str, str]:
    """Column → environment, for a `trait` that is none of the file's columns, `traits`.

    That takes headers that can only be environments (E1, Ithaca2019, yield_E1), or `named`
    environments that are columns.
    """
    affix = re.compile(rf"(?i)^{re.escape(trait)}[\W_]+|[\W_]+{re.escape(trait)}$")
    own = {name: affix.sub("", name) for name in traits if affix.search(name)}
    columns = own or {name: name for name in traits}
    columns = {name: place for name, place in columns.items() if fold(place) not in _SUMMARIES}
    if named and all(find_name(name, columns.values()) for name in named):
        return columns
    alike = len(columns) > 1 and all(map(_ENVIRONMENT.fullmatch, columns.values()))
    if alike and (own or not any(map(_TRAIT_WORD.search, columns))):
        return columns
    error = unknown("trait", trait, traits)
    raise InputError(f"{error} If each column is an environment, add --environment-columns all.")


def find_trait(name: str, traits: Iterable[str]) -> str | None:
    """The one of `traits` that has this `name`, if any.

    "Grain yield - kg/ha|CO_321:0001218" answers to each of its parts.
    """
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
