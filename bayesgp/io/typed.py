"""Traits whose cells are more than numbers: labels, counts such as 3/20, limits such as <0.5."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesgp.io import bounds, labels
from bayesgp.io.fractions import are_fractions, read_fractions
from bayesgp.io.numbers import is_missing, numeric_share
from bayesgp.io.reading import Reading
from bayesgp.io.records import CELL, SIDE, Records

_MOST_LABELS = 20
_MAYBE_CLASSES = r"(?i)none|-|n\.?d\.?"  # marks for missing, unless a family reads them otherwise


def family_of_cells(cells: pd.Series) -> str:
    """The family that could read `cells` which are not all numbers, if any."""
    if bounds.beyond_limits(cells).any() and not _are_named_classes(cells):
        return "censored"
    if are_fractions(cells):
        return "binomial"
    if not numeric_share(cells) < 0.5 or len(words := labels.distinct(cells)) > _MOST_LABELS:
        return ""
    count = len(labels.known_order(cells) or words)
    return "binary" if count == 2 else "ordinal" * (count > 2)


def _are_named_classes(cells: pd.Series) -> bool:
    """As in <5%, 5-20%, >20%."""
    return numeric_share(cells) == 0 and not bounds.beyond_limits(cells[~is_missing(cells)]).all()


def look_like_records(cells: pd.Series) -> bool:
    """Whether some `cells` are plainly of those kinds. Labels are only if their order is known."""
    family = family_of_cells(cells)
    return family in ("censored", "binomial") or bool(family and labels.known_order(cells))


class Verbatim(Reading):
    """Keeps the cells that a `family` reads in the column `CELL`. In the completed records, only
    measurements have a `value`."""

    averaged = False

    def __init__(self, family: str) -> None:
        self._family = family

    def read(self, cells: pd.Series, label: str) -> dict[str, np.ndarray]:
        if self._family == "censored":
            found = bounds.read_bounds(cells, label, undetected=True)
        elif self._family == "binomial":
            found = {"value": read_fractions(cells, label)["value"]}
        else:
            blank = is_missing(cells) & ~cells.str.fullmatch(_MAYBE_CLASSES)
            found = {"value": np.where(blank, np.nan, pd.factorize(cells.map(labels.key))[0])}
        return {SIDE: np.ones(len(cells))} | found | {CELL: cells.to_numpy(object)}

    def completed(self, records: Records) -> Records:
        table = records.table
        return replace(records, table=table.assign(value=table["value"].where(table[SIDE] == 0)))
