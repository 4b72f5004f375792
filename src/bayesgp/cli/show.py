"""What commands print: notes and short tables."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from bayesgp.errors import Note

if TYPE_CHECKING:
    import pandas as pd


def show_notes(notes: Iterable[Note]) -> None:
    """Print each note with its first few items; `run.json` lists them all."""
    for note in notes:
        print(f"Note: {note}")


def show_table(title: str, table: pd.DataFrame) -> None:
    """Print a table's columns under a title, to four significant figures."""
    print(f"\n{title}\n{table.to_string(index=False, float_format=_figure, na_rep='')}")


def _figure(value: float) -> str:
    return f"{value:.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"
