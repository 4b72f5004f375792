"""What the results of `select`, `crosses` and `chromosome_values` share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from bayesgp.errors import Note
from bayesgp.folders import Shown, result_folder
from bayesgp.io.writing import write_table


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Decision(Shown):
    """`criterion` says in words what was ranked, and `inputs` has the checksums of the fits."""

    kind: ClassVar[str]
    files: ClassVar[dict[str, str]]  # the name of each CSV file → its field; the first is shown

    criterion: str
    options: dict[str, Any]
    inputs: dict[str, Any]
    seed: int
    notes: tuple[Note, ...]

    def save(self, folder: str | Path, report: bool = True) -> None:
        """Write each table that has rows as CSV."""
        details = {name: getattr(self, name) for name in ("criterion", "options", "inputs", "seed")}
        with result_folder(folder, self.kind, details, self.notes, self if report else None) as out:
            for name, field in self.files.items():
                if (table := getattr(self, field)) is not None and len(table):
                    write_table(table, out / f"{name}.csv")

    def __repr__(self) -> str:
        table: pd.DataFrame = getattr(self, next(iter(self.files.values())))
        shown = table.head(10).to_string(index=False, float_format="{:.4g}".format)
        rest = f"\n... and {len(table) - 10:,} more" if len(table) > 10 else ""
        return f"{type(self).__name__}: {self.criterion}\n{shown}{rest}"
