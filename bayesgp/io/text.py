"""The rows of a text file or a workbook, and where the table is among them."""

import csv
import gzip
import io
import re
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, groupby
from pathlib import Path
from statistics import median_high
from typing import TextIO

from bayesgp.errors import InputError, unknown
from bayesgp.io.names import LINE_HEADERS, MARKER_HEADERS, PLAIN_HEADERS, fold

HEAD_ROWS = 60
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_KEYS = {*LINE_HEADERS, *MARKER_HEADERS, *PLAIN_HEADERS}
_QUOTED = re.compile(r'"[^"]*"')


def existing_file(source: str | Path) -> Path:
    """The path, once it is known to name a file."""
    if not isinstance(source, str | Path):
        raise InputError(f"A {type(source).__name__} cannot be read. Give a path or a DataFrame.")
    path = Path(source).expanduser()
    if not path.is_file():
        problem = "is a folder, not a file" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {problem}. Check the path.")
    return path


@contextmanager
def open_text(path: Path) -> Iterator[tuple[TextIO, Callable[[], float]]]:
    """Yield a plain or gzipped file as text, and a function that gives the share read so far."""
    size = max(path.stat().st_size, 1)
    with path.open("rb") as raw:
        stream = gzip.GzipFile(fileobj=raw) if path.suffix.lower() in (".gz", ".bgz") else raw
        try:
            yield io.TextIOWrapper(stream, encoding="utf-8-sig"), lambda: raw.tell() / size
        except UnicodeDecodeError:
            raise InputError(
                f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or as an Excel workbook."
            ) from None
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{path} is damaged or cut short ({error}). Copy it again.") from None
        except csv.Error as error:
            raise InputError(f"{path} is no table ({error}). Look for an unclosed quote.") from None


def read_head(text: TextIO) -> list[str]:
    """Enough of the first lines to find the header in."""
    head, rows, size = [], 0, 0
    for line in text:
        head.append(line)
        if line[0] not in "*#" and line.strip(",;\t \n"):
            rows, size = rows + 1, size + len(line)
        if rows >= HEAD_ROWS or (rows >= 4 and size > 2**18 and len(line) * rows * 9 > size):
            break
    return head


def find_delimiter(head: Sequence[str]) -> str:
    """The tab, semicolon or comma that runs down the table; a space where only that does.

    Decimal commas and commas in names are common, so the comma must beat the others both in the
    length of its unbroken run of rows and in the number of rows that agree on a width.
    """
    rows = [_QUOTED.sub("q", line) for line in head if line.strip()]
    rows = [row for row in rows if row[0] != "#"] or rows
    scores = {mark: _regularity([row.count(mark) for row in rows]) for mark in "\t;,"}
    other = max("\t;", key=scores.__getitem__)
    comma_wins = all(a > b for a, b in zip(scores[","], scores[other], strict=True))
    best = "," if comma_wins or not scores[other][0] else other
    if 2 * scores[best][0] <= len(rows) and rows:
        first, *rest = (len(row.split()) for row in rows)
        if first > 1 and rest and median_high(rest) in (first, first + 1):
            return " "
    return best


def _regularity(counts: list[int]) -> tuple[int, int]:
    runs = [len(list(run)) for present, run in groupby(counts, bool) if present]
    return max(runs, default=0), max(Counter(filter(None, counts)).values(), default=0)


def split_rows(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    """The cells of each row."""
    if delimiter == " ":
        lines = (line.strip() for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def extent(row: Sequence[str]) -> int:
    """The number of cells up to the last that is filled."""
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width


def is_comment(row: Sequence[str], width: int) -> bool:
    """Whether a row is a remark. A name may start with "#" too, but has cells after it."""
    return width != 1 and len(row) == 1 and row[0].startswith("#")


def header_place(rows: Sequence[Sequence[str]], label: str) -> int:
    """Which row is the header: the first that is as wide as the table.

    Titles, comments and DArT's starred rows are passed over. So is a wide title, if a row as full
    below it names the column of lines or markers.
    """
    filled = {
        i: len(row) - row.count("")
        for i, row in enumerate(rows[: 4 * HEAD_ROWS])
        if extent(row) and not (row[0].strip() == "*" and len(row) > 1)
    }
    if not filled:
        raise InputError(f"{label} is empty. Give a table with a header and rows.")
    body = [i for i in filled if not rows[i][0].startswith("#")] or list(filled)
    width = median_high(extent(rows[i]) for i in body[len(body) // 2 :])
    least = max(width - 1, min(width, 2))
    wide = [i for i in filled if extent(rows[i]) >= least and 2 * filled[i] >= extent(rows[i])]
    keyed = [i for i in filled if filled[i] > 1 and _KEYS.intersection(map(fold, rows[i][:20]))]
    if not wide or not keyed:
        return (wide or keyed or body)[0]
    first = wide[0]
    if keyed[0] < first:  # a header that lacks names for the last columns
        return keyed[0] if 2 * filled[keyed[0]] >= width and first not in keyed else first
    numbers = any(re.fullmatch(r"[-\d.,]+", cell) for cell in rows[keyed[0]][:20])
    lead = filled[keyed[0]] - filled[first] - (not rows[first][0])
    return keyed[0] if lead > 0 or (lead == 0 and not numbers) else first


def lacks_corner(header: Sequence[str], rows: Collection[Sequence[str]]) -> bool:
    """Whether the header leaves out the column of row names, as R's does."""
    longer = set(map(len, rows)) == {len(header) + 1}
    return bool(longer and header[-1] and any(row[-1] for row in rows))


def read_rows(source: str | Path, sheet: str | None = None) -> tuple[list[list[str]], str]:
    """Every row of a file as it stands, and its delimiter ("|" for a workbook)."""
    path = existing_file(source)
    if path.suffix.lower() in WORKBOOKS:
        return _read_sheet(path, sheet), "|"
    with open_text(path) as (stream, _):
        head = read_head(stream)
        delimiter = find_delimiter(head)
        return list(split_rows(chain(head, stream), delimiter)), delimiter


def _read_sheet(path: Path, sheet: str | None) -> list[list[str]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with warnings.catch_warnings(action="ignore"), CalamineWorkbook.from_path(path) as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise unknown("sheet", sheet, book.sheet_names)
            sheets = {
                name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
                for name in (book.sheet_names if sheet is None else [sheet])
            }
    except CalamineError as error:
        raise InputError(f"{path} is not a readable workbook ({error}). Save it again.") from None
    tables = {name: rows for name, rows in sheets.items() if len(rows) > 1 and len(rows[0]) > 1}
    tables = {
        name: rows
        for name, rows in tables.items()
        if any(_KEYS.intersection(map(fold, row[:20])) for row in rows[:20])
    } or tables
    if len(tables) > 1:
        raise InputError(
            f"{path} has a table on each of the sheets {', '.join(tables)}. "
            "Save the one to use as a file of its own or, for phenotypes, name it with --sheet."
        )
    rows = next(iter(tables.values()), None) or max(sheets.values(), key=len)
    return [[as_typed(cell) for cell in row] for row in rows]


def as_typed(value: object) -> str:
    """A cell's value as it would be typed: 7.0 is "7"."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
