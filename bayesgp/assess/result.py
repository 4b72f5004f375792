"""What assessments and decisions give: tidy tables, notes, and a folder to save them in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from bayesgp.errors import InputError, Note
from bayesgp.folders import Shown, result_folder
from bayesgp.io.writing import write_tables

if TYPE_CHECKING:  # `blues` has results too, and should not wait for these
    from bayesgp.inference.chains import Chains, Draws
    from bayesgp.model.base import BaseModel


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Shown):
    """Each DataFrame field is saved as a CSV file of its name, and `details` in `run.json`."""

    kind: ClassVar[str]
    headlines: ClassVar[Mapping[str, str]]
    """The tables that are printed, with their titles."""
    files: ClassVar[Mapping[str, str]] = {}
    """The name of a table's file, where it is not that of its field."""

    title: str
    details: Mapping[str, Any]
    notes: tuple[Note, ...]

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables that have rows, by the names of their files."""
        values = {self.files.get(f.name, f.name): getattr(self, f.name) for f in fields(self)}
        return {k: v for k, v in values.items() if isinstance(v, pd.DataFrame) and len(v)}

    def shown(self) -> dict[str, pd.DataFrame]:
        """The headline tables, by title."""
        tables = self.tables
        return {title: tables[name] for name, title in self.headlines.items() if name in tables}

    def save(self, folder: str | Path, report: bool = True) -> None:
        """Write the tables as CSV to `folder`, with `run.json` and any `report`."""
        page = self if report else None
        with result_folder(folder, self.kind, self.details, self.notes, page) as out:
            self._write(out)

    def _write(self, folder: Path) -> None:
        write_tables(self.tables, folder)

    def __repr__(self) -> str:
        parts = [
            f"{title}\n{table.to_string(index=False, float_format='{:.4g}'.format, na_rep='')}"
            for title, table in self.shown().items()
        ]
        return "\n\n".join([self.title, *parts])


def run_details(model: BaseModel, seed: int, **options: Any) -> dict[str, Any]:
    """What `run.json` records of an assessment of a model."""
    return {"options": model.options | options, "seed": seed, **model.extras.provenance}


def pooled(chains: Chains) -> Draws:
    """The draws with their chains end to end."""
    return {name: own.reshape(-1, *own.shape[2:]) for name, own in chains.draws.items()}


def pooled_named(chains: Chains) -> Draws:
    """The same for their further variables."""
    return {name: own.reshape(-1, *own.shape[2:]) for name, (_, own) in chains.named.items()}


def require_count(name: str, value: object, least: int, most: int) -> None:
    """Refuse an option that is not a whole number in its range."""
    if not isinstance(value, int | np.integer) or not least <= value <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")
