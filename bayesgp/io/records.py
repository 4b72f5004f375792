"""One trait's records: the form that every model takes its phenotypes in."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesgp.errors import InputError, Note, some, unknown
from bayesgp.io.names import find_name, tally
from bayesgp.io.numbers import is_missing, numeric_share, to_numbers

# The file's own columns of these names are kept under another.
RENAMED = {"row": "field_row", "value": "file_value"}
FILE, FILE_ROW = "from_file", "from_row"  # with several files, where `row` runs on through them
SCREENED = "_screened"  # a column that marks estimates made from records that were screened
BEHIND = {"records": "_records", "environments": "_trials"}  # the counts that a BLUE was made from
OUT_OF, SIDE, LOWER, UPPER = TYPED = "_out_of", "_side", "_lower", "_upper"  # of 3/20 and <0.5
CELL = "_cell"  # a record as it was typed
OWN_COLUMNS = ["line", "environment", "value", "row", FILE_ROW, CELL, *TYPED]
UNUSED = "unused column"  # the topic of a note whose one item is that column


def nested_name(column: str) -> str:
    """The column that names a column's levels within their environment."""
    return f"_{column} in environment"


@dataclass(frozen=True, eq=False)
class Records:
    """The values of one trait, none missing.

    `table` has `line`, `environment` ("" where the file has none), `value`, `row` (the file's
    row number), and the file's other columns as text. `ungenotyped` is a like table of the lines
    that a `Dataset` has no genotypes for, which only a model of trials uses.
    """

    trait: str
    table: pd.DataFrame
    notes: tuple[Note, ...] = ()
    ungenotyped: pd.DataFrame | None = None

    def __len__(self) -> int:
        return len(self.table)

    def take(self, mask: np.ndarray | pd.Series) -> "Records":
        """The records that a mask, or an array of positions, picks."""
        mask = np.asarray(mask)
        table = self.table if mask.dtype == bool and mask.all() else self.table.iloc[mask]
        return replace(self, table=table.reset_index(drop=True))

    def without(self, mask: np.ndarray | pd.Series, topic: str, message: str) -> "Records":
        """The records that a `mask` does not pick, with a `Note` of this `topic` on the rest.

        `tally` fits the `message` to their number.
        """
        if not mask.any():
            return self
        message = tally(message, int(mask.sum())) + self.by_trial(mask)
        note = Note(topic, message, self.places(mask))
        return replace(self.take(~mask), notes=(*self.notes, note))

    def refuse(self, mask: np.ndarray, why: str, column: str = "") -> None:
        """Refuse the records if a `mask` picks any, for their values or those of a `column`."""
        if mask.any():
            value = (self.numbers(column) if column else self.table["value"].to_numpy())[mask][0]
            more = f" {mask.sum() - 1:,} more are like it." * int(mask.sum() > 1)
            raise InputError(
                f"{column or self.trait!r}, {self.places(mask)[0]}: {value:g} {why}.{more}"
            )

    def using(self, *columns: str) -> "Records":
        """The records without the notes that call these columns unused."""
        notes = (
            note
            for note in self.notes
            if note.topic != UNUSED or find_name(note.items[0], columns) is None
        )
        return replace(self, notes=tuple(notes))

    def places(self, mask: np.ndarray | pd.Series | pd.Index) -> tuple[str, ...]:
        """Where in the files the records are that a mask, or an array of positions, picks."""
        table = self.table.iloc[np.asarray(mask)]
        if FILE in table:
            return tuple("row " + table[FILE_ROW].astype("str") + " of " + table[FILE])
        return tuple(f"row {row}" for row in table["row"])

    def by_trial(self, mask: np.ndarray | pd.Series) -> str:
        """How many records each trial has in the `mask`, in brackets; "" without trials."""
        counts = self.table["environment"].iloc[np.asarray(mask)].value_counts()
        listed = [f"{count:,} in {name}" for name, count in counts.items() if name]
        return f" ({some(listed, 30)})" if listed else ""

    def levels(self, name: str) -> pd.Series:
        """A column as a factor. Replicates and blocks are named within their environment."""
        column = self.column(name)
        return self.table.get(nested_name(str(column.name)), column)

    def numbers(self, column: str) -> np.ndarray:
        """A column as floats, NaN where missing. Text is refused with its row and value."""
        return to_numbers(self._find(column).set_axis(self.table["row"]), "The phenotypes")

    def own_numbers(self, column: str) -> np.ndarray:
        """One of the `TYPED` columns, or NaN if the records were read as plain numbers."""
        return self.table.reindex(columns=[column])[column].to_numpy(float)

    def column(self, name: str) -> pd.Series:
        """The column `name` as floats if it is wholly numeric, else as text; NaN where missing."""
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
