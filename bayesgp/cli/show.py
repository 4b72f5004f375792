"""What commands print: notes and short tables."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from bayesgp.errors import Note

if TYPE_CHECKING:
    from pathlib import Path

    import pandas as pd

    from bayesgp.assess.result import Result
    from bayesgp.model.base import BaseModel


def show_notes(notes: Iterable[Note]) -> None:
    """Print each note with its first few items; `run.json` lists them all."""
    for note in notes:
        print(f"Note: {note}")


def show_model[M: BaseModel](model: M, priors: bool = True) -> M:
    """Print a model, with or without its `priors`, and its notes; then give it back."""
    print(model if priors else str(model).partition("\nPriors:")[0])
    show_notes(model.notes)
    return model


def show_table(title: str, table: pd.DataFrame) -> None:
    """Print a table's columns under a title, to four significant figures."""
    print(f"\n{title}\n{table.to_string(index=False, float_format=_figure, na_rep='')}")


def show_result(result: Result, out: Path) -> None:
    """Print a result's headline tables and notes."""
    print(result.title)
    for title, table in result.shown().items():
        show_table(title, table)
    print()
    show_notes(result.notes)
    print(f"Results are in {out}")


def save_and_show(result: Result, out: Path, no_report: bool) -> None:
    """Write a result to the folder `out`, and print it."""
    result.save(out, report=not no_report)
    show_result(result, out)


def _figure(value: float) -> str:
    return f"{value:.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"
