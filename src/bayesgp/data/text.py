"""Where the table is in a text file: its delimiter, its header, and what stands above it."""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from statistics import median_low
from typing import TextIO

from bayesgp.data.names import LINE_HEADERS, MARKER_HEADERS, fold
from bayesgp.errors import InputError

HEAD_ROWS = 60
_KEYS = {*LINE_HEADERS, *MARKER_HEADERS}
_QUOTED = re.compile(r'"[^"]*"')


def existing_file(source: str | Path) -> Path:
    """The path, once it is known to name a file."""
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
        if first > 1 and rest and set(rest) in ({first}, {first + 1}):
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


def header_place(rows: Sequence[Sequence[str]], label: str) -> int:
    """Which row is the header: the first that is as wide as the table.

    Titles, comments and DArT's starred rows are passed over. So is a wide title, if a fuller row
    below it names the column of lines or markers.
    """
    filled = {
        i: len(row) - row.count("")
        for i, row in enumerate(rows[: 4 * HEAD_ROWS])
        if extent(row) and not (row[0] == "*" and len(row) > 1)
    }
    if not filled:
        raise InputError(f"{label} is empty. Give a table with a header and rows.")
    body = [i for i in filled if not rows[i][0].startswith("#")] or list(filled)
    width = median_low(extent(rows[i]) for i in body[len(body) // 2 :])
    least = max(width - 1, min(width, 2))
    wide = [i for i in filled if extent(rows[i]) >= least and 2 * filled[i] >= extent(rows[i])]
    keyed = [i for i in filled if filled[i] > 1 and _KEYS.intersection(map(fold, rows[i][:20]))]
    if not wide or not keyed:
        return (wide or keyed or body)[0]
    first = wide[0]
    if keyed[0] < first:  # a header that lacks names for the last columns
        return keyed[0] if 2 * filled[keyed[0]] >= width and first not in keyed else first
    return keyed[0] if filled[keyed[0]] > filled[first] + (not rows[first][0]) else first
