"""The one reader of narrow tables."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow as pa

from bayesgp.errors import InputError, unknown
from bayesgp.io import text
from bayesgp.io.names import LINE_HEADERS, PLAIN_HEADERS, find_header, fold
from bayesgp.io.numbers import COMMA_NUMBER, is_missing, with_points

type Source = str | Path | pd.DataFrame

FORMULA = r"'*[=+\-@\t\r\n ]"  # the start of text that `writing` guards from spreadsheets
_GUARDED = re.compile(f"'{FORMULA}")


def label_of(source: object, role: str = "table") -> str:
    """What messages call a `source`: its path or, for a DataFrame, its `role`."""
    return str(source) if isinstance(source, str | Path) else f"The {role}"


def clean(cell: str) -> str:
    """A cell without the spaces around it or the guard that `write_table` put before it."""
    cell = cell.strip()
    return cell[1:] if _GUARDED.match(cell) else cell


def read_table(source: Source, sheet: str | None = None, header: bool = True) -> pd.DataFrame:
    """A CSV, TSV or Excel table, or a DataFrame, as text, indexed by the file's row numbers.

    `source` is the file or the DataFrame, and `sheet` chooses among a workbook's tables. Empty
    cells are "". Titles and empty rows are passed over; `attrs["titles"]` keeps the former. A
    repeated header gets " (2)" after it. Without `header`, columns are numbered from 1.
    """
    if isinstance(source, pd.DataFrame):
        return _from_frame(source)
    rows, delimiter = text.read_rows(source, sheet)
    place = text.header_place(rows, str(source))
    titles = [" ".join(row).strip() for row in rows[:place] if text.extent(row)] if header else []
    names, first = (rows[place], place + 1) if header else ([], 0)
    body = {  # a row of one cell that starts with "#" is a remark, unless the table is that narrow
        number: row
        for number, row in enumerate(rows[first:], first + 1)
        if any(row) and row != names and (len(row) > 1 or len(names) == 1 or row[0][0] != "#")
    }
    widths = set(map(len, body.values()))
    if header and delimiter in "\t " and text.lacks_corner(names, body.values()):
        names = ["", *names]
    width = len(names) if header else max(widths)
    for number, row in body.items() if widths != {width} else ():
        if text.extent(row) > width:
            raise InputError(
                f"{source}, row {number} has {text.extent(row)} cells, and the header has {width}. "
                "Name every column, and put quotes around a value that holds the delimiter."
            )
        body[number] = row[:width] + [""] * (width - len(row))
    cells = pd.Series(list(chain.from_iterable(body.values())), dtype="str").str.strip()
    if cells.str.startswith("'").any():
        cells = cells.mask(cells.str.match(_GUARDED.pattern), cells.str.slice(1))
    columns = {}
    for j, name in enumerate(_distinct(map(clean, names or [""] * width))):
        column = cells.array[j::width]
        if (names and names[j].strip()) or (column != "").any():
            columns[name] = column
    table = pd.DataFrame(columns, index=pd.Index(list(body), dtype=int))
    table = table[(cells != "").to_numpy().reshape(len(body), width).any(axis=1)]
    if delimiter == ";":
        _use_decimal_points(table)
    table.attrs["titles"] = titles
    return table


def read_names(source: Source | Iterable[object]) -> list[str]:
    """The line names in `source`, each once: a list, a table, or a file of one name a row."""
    headers = (*LINE_HEADERS, *PLAIN_HEADERS)
    if isinstance(source, str | Path):
        rows, delimiter = text.read_rows(source)
        if delimiter == " " and fold(next(filter(None, rows))[0]) != "line":
            rows = [[" ".join(row)] for row in rows]  # names with spaces in them
        rows = [[clean(cell) for cell in row] for row in rows if text.extent(row)]
        if max(map(text.extent, rows), default=0) > 1:
            source = read_table(source)
        else:
            cells = [row[0] for row in rows]
            below_header = (i + 1 for i, cell in enumerate(cells[:4]) if fold(cell) in headers)
            source = cells[next(below_header, 0) :]
    if isinstance(source, pd.DataFrame):
        table = read_table(source)
        column = find_header(table, headers) or (table.columns[0] if table.shape[1] == 1 else None)
        if column is None:
            raise unknown("column", "line", table.columns)
        source = table[column]
    names = list(dict.fromkeys(filter(None, as_text(pd.Series(list(source))))))
    if not names:
        raise InputError("The list of lines is empty. Give one name a row.")
    return names


def as_text(values: pd.Series | pd.Index) -> pd.Series:
    """Values as they would be typed: 7.0 is "7", and missing is ""."""
    return pd.Series(as_strings(pd.Series(values)), dtype="str").str.strip()


def as_strings(column: pd.Series, widen: bool = True) -> pa.Array:
    """A column as text. `widen` gives a float32 the digits of the float64 that equals it."""
    if column.dtype.kind in "fiu":
        numbers = column.astype(float) if widen and column.dtype.kind == "f" else column
        cells = pa.array(numbers, from_pandas=True)
    elif column.dtype == object:
        cells = pa.array(
            [None if pd.isna(v) is True else text.as_typed(v) for v in column], pa.string()
        )
    else:
        cells = pa.array(column.astype("str"), from_pandas=True)
    cells = cells.cast(pa.string()).fill_null("")
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def _distinct(names: Iterable[str]) -> Iterator[str]:
    seen: Counter[str] = Counter()
    for j, name in enumerate(names, 1):
        seen[name] += 1
        yield f"column {j}" if not name else name if seen[name] == 1 else f"{name} ({seen[name]})"


def _from_frame(frame: pd.DataFrame) -> pd.DataFrame:
    named = [name for name in frame.index.names if name is not None and name not in frame]
    if named:
        frame = frame.reset_index(named)
    elif (
        frame.index.dtype.kind not in "iu" and frame.index.name is None and frame.index.nlevels == 1
    ):
        frame = frame.reset_index(names="", allow_duplicates=True)
    names = _distinct(as_text(frame.columns))
    columns = {name: as_text(c).array for name, (_, c) in zip(names, frame.items(), strict=True)}
    return pd.DataFrame(columns, index=pd.RangeIndex(1, len(frame) + 1))


def _use_decimal_points(table: pd.DataFrame) -> None:
    """Where semicolons part the cells, a comma in a column of numbers is the decimal mark."""
    lines = find_header(table, LINE_HEADERS) or table.columns[0]
    numeric = {
        name: (column, numbers)
        for name, column in table.items()
        if ((numbers := column.str.fullmatch(COMMA_NUMBER)) | is_missing(column)).all()
    }
    numeric.pop(lines, None)
    if any(column.str.contains(",").any() for column, _ in numeric.values()):
        for name, (column, numbers) in numeric.items():
            table[name] = column.mask(numbers, with_points(column))
