"""A report's content, apart from how it is rendered. All strings are plain text."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Plot:
    """`draw` is called only when a page is written."""

    draw: Callable[[], Figure]
    caption: str


@dataclass(frozen=True, eq=False)
class Table:
    """The first `most` rows of a table. `file` is where a result folder has all of it."""

    frame: pd.DataFrame
    caption: str = ""
    file: str = ""
    most: int = 30

    @property
    def columns(self) -> list[tuple[str, bool]]:
        """Each column's name, and whether it holds numbers."""
        return [(str(name), dtype.kind in "iuf") for name, dtype in self.frame.dtypes.items()]

    @property
    def rows(self) -> list[tuple[str, ...]]:
        head = self.frame.head(self.most)
        return list(zip(*(_cells(column) for _, column in head.items()), strict=True))


@dataclass(frozen=True)
class Code:
    text: str


type Block = str | Plot | Table | Code
type Sections = dict[str, list[Block]]


@dataclass(frozen=True, eq=False)
class Page:
    """`findings` gives each topic a few sentences, and `facts` describes the data that were used.
    `summary` holds what Jupyter shows below the findings; `python` repeats the run. Sections that
    are costly come as a function, which Jupyter does not call."""

    title: str
    findings: dict[str, str]
    facts: dict[str, str] = field(default_factory=dict)
    sections: Sections | Callable[[], Sections] = field(default_factory=dict)
    summary: list[Block] = field(default_factory=list)
    python: str = ""


def figure(value: float, digits: int = 3) -> str:
    """A number to a few significant figures, without an exponent unless it is extreme."""
    if not np.isfinite(value):
        return "" if np.isnan(value) else str(value)
    if value and not 1e-4 <= abs(value) < 1e9:
        return f"{value:.{digits - 1}e}"
    places = digits - 1 - int(np.floor(np.log10(abs(value)))) if value else 0
    return f"{value:,.{max(0, places)}f}"


def interval(draws: np.ndarray, form: str = ".2f") -> str:
    """A posterior mean with its central 95% interval."""
    low, high = np.quantile(draws, [0.025, 0.975])
    return f"{draws.mean():{form}} (95% interval {low:{form}} to {high:{form}})"


def chance(probability: float) -> str:
    """A probability from draws, which is never quite certain."""
    if 0.01 <= probability <= 0.99:
        return f"{probability:.0%}"
    return "over 99%" if probability > 0.5 else "under 1%"


def listed(names: Iterable[object], most: int = 6) -> str:
    """Names in a sentence."""
    words = [str(name) for name in names]
    if len(words) > most + 1:
        words[most:] = [f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _cells(column: pd.Series) -> list[str]:
    """A column's numbers share their decimals, unless they differ too much in size."""
    if column.dtype.kind == "b":
        return ["yes" if cell else "no" for cell in column.fillna(False)]
    if column.dtype.kind != "f":
        return ["" if pd.isna(cell) else str(cell) for cell in column]
    values = column.to_numpy(float, na_value=np.nan)
    sizes = abs(values[np.isfinite(values) & (values != 0)])
    if not len(sizes) or sizes.max() > 300 * sizes.min() or not 1e-3 < sizes.max() < 1e9:
        return [figure(value) for value in values]
    whole = (sizes % 1 == 0).all()
    places = 0 if whole else max(0, 3 - int(np.floor(np.log10(max(sizes.max(), 10 * sizes.min())))))
    places = min(places, 3) if sizes.max() >= 0.1 else places
    return ["" if np.isnan(value) else f"{value:,.{places}f}" for value in values]
