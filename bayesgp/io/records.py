"""One trait's records: the form that every model takes its phenotypes in."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesgp.errors import InputError, Note, unknown
from bayesgp.io.names import find_name
from bayesgp.io.numbers import is_missing, numeric_share, to_numbers

# The file's own columns of these names are kept under another.
RENAMED = {"row": "field_row", "value": "file_value"}


@dataclass(frozen=True, eq=False)
class Records:
    """The values of one trait, none missing.

    `table` has `line`, `environment` ("" where the file has none), `value`, `row` (the file's
    row number), and the file's other columns as text.
    """

    trait: str
    table: pd.DataFrame
    notes: tuple[Note, ...] = ()

    def __len__(self) -> int:
        return len(self.table)

    def take(self, mask: np.ndarray | pd.Series) -> "Records":
        """The records that a mask, or an array of positions, picks."""
        return replace(self, table=self.table.iloc[np.asarray(mask)].reset_index(drop=True))

    def numbers(self, column: str) -> np.ndarray:
        """A column as floats, NaN where missing. Text is refused with its row and value."""
        return to_numbers(self._find(column).set_axis(self.table["row"]), "The phenotypes")

    def column(self, name: str) -> pd.Series:
        """A column as floats if it is wholly numeric, else as text; NaN where missing."""
        column = self._find(name)
        if pd.api.types.is_numeric_dtype(column):
            return column.astype(float)
        column = column.astype("str")
        if column.name in ("line", "environment"):
            return column.mask(column == "")
        if not numeric_share(column) < 1:
            try:
                return pd.Series(self.numbers(name), index=column.index, name=column.name)
            except InputError:
                if column.str.contains(",").any():
                    raise  # 1,234 is a number, but which?
        # A treatment called "none" is a level like any other.
        return column.mask(is_missing(column) & (column.str.lower() != "none"))

    def _find(self, name: str) -> pd.Series:
        headers = {header: header for header in self.table if header not in RENAMED}
        headers |= {own: kept for own, kept in RENAMED.items() if kept in self.table}
        if (found := find_name(name, headers)) is None:
            raise unknown("column", name, headers)
        return self.table[headers[found]]


def require_variation(records: Records) -> None:
    """Refuse a trait whose records are all alike."""
    values = records.table["value"].to_numpy()
    if len(values) and values.min() == values.max():
        raise InputError(
            f"{records.trait!r} has no variation: all {len(values):,} records are {values[0]:g}. "
            "Choose another trait or environment."
        )
