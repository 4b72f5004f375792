"""Wide tables: a few leading columns of text, then thousands of columns of numbers or calls."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesgp.errors import InputError
from bayesgp.io import text
from bayesgp.io.names import LINE_HEADERS, find_header, fold
from bayesgp.io.tables import Source, as_text, clean
from bayesgp.io.vocabulary import WORD, Vocabulary
from bayesgp.io.wide_rows import (
    DESCRIPTIVE,
    NAME_HEADERS,
    batches,
    count_lead,
    part_rows,
    vcf_calls,
)
from bayesgp.limits import require_memory, require_size


@dataclass(eq=False)
class Cells:
    """`lead` is indexed by the file's row numbers. `values` is coded by a `Vocabulary`."""

    label: str
    lead: pd.DataFrame
    columns: list[str]
    values: np.ndarray
    words: list[str]
    partial: bool = False  # further blocks follow

    @property
    def name_header(self) -> str:
        """The header of the column that names the rows."""
        named = [header for header, column in self.lead.items() if (column != "").any()]
        return find_header(named, NAME_HEADERS) or self.lead.columns[0]

    @property
    def names(self) -> pd.Series:
        """The name of each row."""
        return self.lead[self.name_header]

    def locate(self, mask: np.ndarray) -> str:
        """The first cell that a mask over `values` picks, as a person would look it up."""
        i, j = np.unravel_index(mask.argmax(), mask.shape)
        value = float(self.values[i, j])
        cell = self.words[round(value / WORD) - 1] if value <= WORD else f"{value:g}"
        place = f"row {self.lead.index[i]} ({self.names.iloc[i]}), column {self.columns[j]!r}"
        return f"{self.label}, {place}: {'' if np.isnan(value) else cell!r}"


class Stack:
    """Rows gathered in one array, whose final size is foreseen from the share of the file read."""

    def __init__(self, width: int, dtype: type, label: str) -> None:
        self.array: np.ndarray = np.empty((0, width), dtype)
        self.count, self.label = 0, label

    def add(self, block: np.ndarray, share: float = 1.0) -> None:
        """Append a `block` of rows, after which this `share` of the file has been read.

        A file that cannot fit in memory is refused at its first block.
        """
        end, width = self.count + len(block), self.array.shape[1]
        if end > len(self.array):
            rows = int(max(end / max(share, 1e-9) * 1.1, end * 1.25)) if share < 1 else end
            require_memory((rows - self.count) * width * 8, f"Reading {self.label}")
            grown = np.empty((rows, width), self.array.dtype)
            grown[: self.count] = self.array[: self.count]
            self.array = grown
        self.array[self.count : end] = block
        self.count = end

    def done(self) -> np.ndarray:
        """The rows."""
        return self.array[: self.count]


def read_cells(source: Source, label: str, dtype: type = np.float32) -> Cells:
    """The cells of a text file, a workbook or a DataFrame (`source`), as floats of `dtype`.

    `label` is what messages call it.
    """
    return next(cell_blocks(source, label, dtype))


def cell_blocks(
    source: Source, label: str, dtype: type = np.float32, most_cells: float = np.inf
) -> Iterator[Cells]:
    """`read_cells`, in blocks of about `most_cells` where the `source` is a text file."""
    if isinstance(source, pd.DataFrame):
        yield _from_frame(source, label, dtype)
    elif (path := text.existing_file(source)).suffix.lower() in text.WORKBOOKS:
        rows = (
            "\t".join(" ".join(cell.split()) for cell in row) + "\n"
            for row in text.read_rows(path)[0]
        )
        yield from _from_lines(text.read_head(rows), rows, label, dtype)
    else:
        with text.open_text(path) as (stream, share):
            yield from _from_lines(text.read_head(stream), stream, label, dtype, most_cells, share)


def repeats_names(source: Source, first: Cells) -> bool:
    """Whether two rows of the text file `source` have the same name, given its `first` block."""
    place, start = first.lead.columns.get_loc(first.name_header), first.lead.index[0] - 1
    with text.open_text(text.existing_file(source)) as (stream, _):
        head = text.read_head(stream)
        tops = (line[:4000] + "\n" for line in islice(chain(head, stream), start, None))
        delimiter = text.find_delimiter(head)
        rows = (next(text.split_rows([top], delimiter), []) for top in tops)
        names = [clean(row[place]) for row in rows if len(row) > place and row[place]]
    return len(set(names)) < len(names)


def _from_lines(
    head: list[str],
    rest: Iterable[str],
    label: str,
    dtype: type,
    most_cells: float = np.inf,
    share: Callable[[], float] = lambda: 1.0,
) -> Iterator[Cells]:
    delimiter = text.find_delimiter(head)
    top = [next(text.split_rows([line], delimiter), []) for line in head]
    place = text.header_place(top, label)
    header, below = top[place], [row for row in top[place + 1 :] if any(row)]
    if text.lacks_corner(header, below) and not _lacks_a_name(header, below):
        header = ["", *header]
    header = [clean(cell) for cell in header[: text.extent(header)]]
    lead = count_lead(header, top[:place])
    width = len(header) - lead
    empty = InputError(f"{label} has no calls. It needs a header, then a name and calls a row.")
    if not width:
        raise empty
    require_size(markers=width)
    by_line = fold(header[0]) in LINE_HEADERS and most_cells == np.inf
    hapmap = "qccode" in map(fold, header[:lead])
    vocabulary = Vocabulary(dtype, ("-", "--") if hapmap else ())
    lines = enumerate(chain(head[place + 1 :], rest), place + 2)
    rows = part_rows(lines, delimiter, lead, width, head[place], label)
    stack = Stack(width, dtype, label)
    leads: dict[int, list[str]] = {}

    def block(partial: bool) -> Cells:
        table = pd.DataFrame(list(leads.values()), list(leads), _unique(header[:lead]), "str")
        return Cells(label, table, header[lead:], stack.done(), list(vocabulary.codes), partial)

    for batch in batches(rows):
        if stack.count * width >= most_cells:
            yield block(True)
            stack, leads = Stack(width, dtype, label), {}
        calls = [vcf_calls(row) if header[0] == "#CHROM" else row[2] for row in batch]
        values = vocabulary.of_rows(calls, delimiter, width)
        done = (stack.count + len(batch)) * width
        stack.add(values, max(share(), min(done / most_cells, 0.9)))
        leads.update((number, [clean(cell) for cell in cells]) for number, cells, _ in batch)
        require_size(stack.count if by_line else min(stack.count, width), stack.count)
    if not stack.count:
        raise empty
    yield block(False)


def _lacks_a_name(header: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Whether a short header starts with the names' column, and calls come second in the rows."""
    second = [row[1] for row in rows]
    calls = 2 * len(set(second)) <= len(second) or max(map(len, second)) <= 1
    return fold(header[0]) in NAME_HEADERS and calls


def _unique(header: Sequence[str]) -> list[str]:
    return [
        name if name not in header[:j] else f"{name} ({j + 1})" for j, name in enumerate(header)
    ]


def _from_frame(frame: pd.DataFrame, label: str, dtype: type) -> Cells:
    if frame.empty:
        raise InputError(f"{label} is empty. Give a row for each line.")
    header = as_text(frame.columns).tolist()
    places = [j for j, name in enumerate(header) if name == "line"]
    if not places:
        first = frame.iloc[:, 0]
        unnamed = isinstance(frame.index, pd.RangeIndex) and frame.index.name is None
        names = unnamed and first.dtype.kind == "O" and first.is_unique
        if names or fold(header[0]) in DESCRIPTIVE:
            places = [0]
    if places == [0]:
        places = list(range(count_lead(header, [])))
    lead = {header[j]: as_text(frame.iloc[:, j]).array for j in places}
    if not find_header(lead, NAME_HEADERS) and (not lead or frame.index.dtype.kind == "O"):
        lead = {str(frame.index.name or ""): as_text(frame.index).array} | lead
    body = (
        frame.iloc[:, len(places) :] if 0 in places else frame.drop(columns=frame.columns[places])
    )
    require_memory(body.size * 8, f"Reading {label}")
    vocabulary = Vocabulary(dtype)
    if all(kind.kind in "fiub" for kind in set(body.dtypes)):
        values = np.array(body.to_numpy(dtype, na_value=np.nan), order="C")
        np.maximum(values, WORD / 2, out=values)
    else:
        codes, distinct = pd.factorize(body.to_numpy(object).ravel(), use_na_sentinel=False)
        values = vocabulary.of_strings(pa.array(as_text(distinct).tolist()))[codes].reshape(
            body.shape
        )
    columns = [name for j, name in enumerate(header) if j not in places]
    table = pd.DataFrame(lead, index=pd.RangeIndex(1, len(frame) + 1))
    return Cells(label, table, columns, values, list(vocabulary.codes))
