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
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")  # Excel's
_BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
_QUOTED = re.compile(r'"[^"]*"')


def existing_file(source: str | Path) -> Path:
    """The path `source`, once it is known to name a file."""
    if not isinstance(source, str | Path):
        raise InputError(f"A {type(source).__name__} cannot be read. Give a path or a DataFrame.")
    path = Path(source).expanduser()
    if not path.is_file():
        problem = "is a folder, not a file" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {problem}. Check the path.")
    return path


def require_whole(path: Path) -> None:
    """Refuse a bgzipped `path` without its closing block: it unzips well if cut between blocks."""
    with path.open("rb") as file:
        start = file.read(16)
        file.seek(max(path.stat().st_size - len(_BGZF_END), 0))
        if start[:4] + start[12:] == _BGZF_END[:4] + _BGZF_END[12:16] and file.read() != _BGZF_END:
            raise InputError(f"{path} is cut short: it lacks its last block. Copy it again.")


def _encoding(stream: io.BufferedIOBase, most_bytes: float) -> str:
    """The encoding of the first stretch that is more than plain ASCII, if there is one."""
    while stream.tell() < most_bytes and (block := stream.read(2**16)):
        if not block.isascii() or b"\0" in block:
            import chardet

            block += stream.readline(2**16)
            return chardet.detect(block, include_encodings=_ENCODINGS)["encoding"] or "utf-8"
    return "utf-8"


@contextmanager
def open_text(path: Path, peek: bool = False) -> Iterator[tuple[TextIO, Callable[[], float]]]:
    """Yield a plain or gzipped `path` as text, and a function that gives the share read so far.

    `peek` says that only the first lines will be read.
    """
    require_whole(path)
    size = max(path.stat().st_size, 1)
    with path.open("rb") as raw:
        zipped = raw.peek(2)[:2] == _BGZF_END[:2]
        stream = gzip.GzipFile(fileobj=raw) if zipped else raw
        try:  # to unzip a large file twice would double the time that it takes to read
            encoding = _encoding(stream, 2**16 if peek else 2**22 if zipped else size)
            stream.seek(0)
            yield io.TextIOWrapper(stream, encoding=encoding), lambda: raw.tell() / size
        except UnicodeError:
            raise InputError(
                f"{path} is not text, or mixes encodings. Save it as 'CSV UTF-8' or as an Excel "
                "workbook."
            ) from None
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{path} is damaged or cut short ({error}). Copy it again.") from None
        except csv.Error as error:
            raise InputError(f"{path} is no table ({error}). Look for an unclosed quote.") from None


def read_head(text: Iterable[str]) -> list[str]:
    """Enough of the first lines of `text` to find the header in."""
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

    `head` is the file's first lines. Decimal commas and commas in names are common, so the comma
    must beat the others both in the length of its unbroken run of rows and in the number of rows
    that agree on a width.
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
    """The cells of each of `lines`, parted at the `delimiter`."""
    if delimiter == " ":
        lines = (line.strip() for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def extent(row: Sequence[str]) -> int:
    """The number of cells in `row`, up to the last that is filled."""
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width


def header_place(rows: Sequence[Sequence[str]], label: str) -> int:
    """Which row is the header: the first that is as wide as the table.

    `rows` are the file's, and `label` is what messages call it. Titles, comments and DArT's starred
    rows are passed over. So is a wide title, if a row as full below it names the column of lines or
    markers.
    """
    start = next((i for i, row in enumerate(rows) if extent(row) and row[0][:1] != "#"), 0)
    skipped = max(start - HEAD_ROWS, 0)  # of a long preamble, only the end may be the header
    filled = {
        i: len(row) - row.count("")
        for i, row in enumerate(rows[skipped : start + 4 * HEAD_ROWS], skipped)
        if extent(row) and not (row[0].strip() == "*" and len(row) > 1)
    }
    if not filled:
        raise InputError(f"{label} is empty. Give a table with a header and rows.")
    body = [i for i in filled if not rows[i][0].startswith("#")] or list(filled)
    width = median_high(extent(rows[i]) for i in body[len(body) // 2 :])
    least = max(width - 1, min(width, 2))
    wide = [i for i in filled if extent(rows[i]) >= least and 2 * filled[i] >= extent(rows[i])]
    keyed = next((i for i in filled if filled[i] > 1 and _has_key(rows[i])), None)
    if keyed is None or not wide:
        return wide[0] if wide else body[0] if keyed is None else keyed
    first = wide[0]
    if keyed < first:  # a header that lacks names for the last columns
        is_header = filled[first] > 1 and _has_key(rows[first])
        return keyed if 2 * filled[keyed] >= width and not is_header else first
    numbers = any(re.fullmatch(r"[-\d.,]+", cell) for cell in rows[keyed][:20])
    lead = filled[keyed] - filled[first] - (not rows[first][0])
    return keyed if lead > 0 or (lead == 0 and not numbers) else first


def _has_key(row: Sequence[object]) -> bool:
    """Whether a row has a header such as `line` or `marker`."""
    return not _KEYS.isdisjoint(map(fold, row[:20]))


def lacks_corner(header: Sequence[str], rows: Collection[Sequence[str]]) -> bool:
    """Whether the `header` leaves out the column of names that the `rows` have, as R's does."""
    longer = set(map(len, rows)) == {len(header) + 1}
    return bool(longer and header[-1] and any(row[-1] for row in rows))


def read_rows(source: str | Path, sheet: str | None = None) -> tuple[list[list[str]], str]:
    """Every row of the file `source`, or of a workbook's `sheet`; and the delimiter ("|" there)."""
    path = existing_file(source)
    if path.suffix.lower() in WORKBOOKS:
        return _read_sheet(path, sheet), "|"
    with open_text(path) as (stream, _):
        head = read_head(stream)
        delimiter = find_delimiter(head)
        return list(split_rows(chain(head, stream), delimiter)), delimiter


def _read_sheet(path: Path, sheet: str | None) -> list[list[str]]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with warnings.catch_warnings(action="ignore"), CalamineWorkbook.from_path(path) as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise unknown("sheet", sheet, book.sheet_names)
            shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            sheets = {
                name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
                for name in ((shown or book.sheet_names) if sheet is None else [sheet])
            }
    except CalamineError as error:
        raise InputError(f"{path} is not a readable workbook ({error}). Save it again.") from None
    tables = {name: rows for name, rows in sheets.items() if len(rows) > 1 and len(rows[0]) > 1}
    tables = {
        name: rows for name, rows in tables.items() if any(map(_has_key, rows[:20]))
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
