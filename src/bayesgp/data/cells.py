"""Wide tables: a few leading columns of text, then thousands of columns of numbers or calls."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, takewhile

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesgp.data import text
from bayesgp.data.limits import require_memory, require_size
from bayesgp.data.names import (
    CHROMOSOME_HEADERS,
    LINE_HEADERS,
    MARKER_HEADERS,
    PLAIN_HEADERS,
    POSITION_HEADERS,
    find_header,
    fold,
)
from bayesgp.data.tables import WORKBOOKS, Source, as_text, clean, read_rows
from bayesgp.data.vocabulary import WORD, Vocabulary
from bayesgp.errors import InputError

_NAME_HEADERS = (*LINE_HEADERS[:-1], *MARKER_HEADERS, *PLAIN_HEADERS, LINE_HEADERS[-1])
DESCRIPTIVE = {
    *(*_NAME_HEADERS, *CHROMOSOME_HEADERS, *POSITION_HEADERS, "subgenome", "alleles", "allele"),
    *("ref", "alt", "countedallele", "otherallele", "qual", "filter", "info", "format"),
    *("strand", "assembly", "center", "protlsid", "assaylsid", "panellsid", "panel", "qccode"),
    *("fid", "pat", "mat", "sex", "phenotype", "family", "pedigree", "population", "nursery"),
    *("plate", "well", "group", "unnamed0"),
}
_CHARACTERS_AT_ONCE = 2**19

type Row = tuple[int, list[str], str]  # its number, its leading cells, and the rest of its text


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
        return find_header(named, _NAME_HEADERS) or self.lead.columns[0]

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
        """Append rows; refuse, at the first of them, a file that cannot fit in memory."""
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
    """A wide table from a text file, a workbook or a DataFrame."""
    return next(cell_blocks(source, label, dtype))


def cell_blocks(
    source: Source, label: str, dtype: type = np.float32, most_cells: float = np.inf
) -> Iterator[Cells]:
    """A wide table, in blocks of about `most_cells` where it is a text file."""
    if isinstance(source, pd.DataFrame):
        yield _from_frame(source, label, dtype)
    elif (path := text.existing_file(source)).suffix.lower() in WORKBOOKS:
        rows = ["\t".join(" ".join(cell.split()) for cell in row) for row in read_rows(path)[0]]
        yield from _from_lines(rows[: text.HEAD_ROWS], rows[text.HEAD_ROWS :], label, dtype)
    else:
        with text.open_text(path) as (stream, share):
            yield from _from_lines(text.read_head(stream), stream, label, dtype, most_cells, share)


def repeats_names(source: Source, first: Cells) -> bool:
    """Whether two rows of a text file have the same name, given its first block."""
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
    if (
        header[-1]
        and below
        and {len(r) for r in below} == {len(header) + 1}
        and any(r[-1] for r in below)
    ):
        header = ["", *header]  # R leaves the row names' column out of the header
    header = [clean(cell) for cell in header[: text.extent(header)]]
    lead = _count_lead(header, top[place - 1] if place else [])
    width = len(header) - lead
    if not width or not below:
        raise InputError(f"{label} has no calls. It needs a header, then a name and calls a row.")
    require_size(markers=width)
    hapmap = "qccode" in map(fold, header[:lead])
    vocabulary = Vocabulary(dtype, ("-", "--") if hapmap else ())
    lines = enumerate(chain(head[place + 1 :], rest), place + 2)
    rows = _split(lines, delimiter, lead, width, head[place], label)
    stack, leads = Stack(width, dtype, label), {}

    def block(partial: bool) -> Cells:
        table = pd.DataFrame(list(leads.values()), list(leads), _unique(header[:lead]), "str")
        return Cells(label, table, header[lead:], stack.done(), list(vocabulary.codes), partial)

    for batch in _batches(rows):
        if stack.count * width >= most_cells:
            yield block(True)
            stack, leads = Stack(width, dtype, label), {}
        calls = [row[2] for row in batch]
        if header[0] == "#CHROM":  # GT comes first in a VCF's cell
            calls = [re.sub(":[^\t]*", "", row) for row in calls]
        values = vocabulary.of_rows(calls, delimiter, width)
        done = (stack.count + len(batch)) * width
        stack.add(values, max(share(), min(done / most_cells, 0.9)))
        leads.update((number, [clean(cell) for cell in cells]) for number, cells, _ in batch)
        require_size(lines=min(stack.count, width), markers=stack.count)
    yield block(False)


def _count_lead(header: Sequence[str], above: Sequence[str]) -> int:
    """How many columns come before the calls. DArT marks its own with stars above them."""
    if above and above[0] == "*":
        return len(list(takewhile(lambda cell: cell in ("*", ""), above)))
    folded = [fold(cell) for cell in header[:60]]
    if folded[0] in ("alleleid", "cloneid"):
        ends = [j for j, name in enumerate(folded, 1) if name in ("repavg", "reproducibility")]
        if ends:
            return ends[-1]
    blank = len(list(takewhile(lambda name: not name, header[:60])))
    start = max(blank, 1)
    return start + len(list(takewhile(DESCRIPTIVE.__contains__, folded[start:])))


def _split(
    lines: Iterable[tuple[int, str]], delimiter: str, lead: int, width: int, header: str, label: str
) -> Iterator[Row]:
    """Part each row's leading cells from the rest, which is left with exactly `width` cells."""
    quoted_lead = re.compile(f'(?:(?: *"(?:[^"]|"")*" *|[^{delimiter}]*){delimiter}){{{lead}}}')
    for number, line in lines:
        if line == header or not line.lstrip(f'{delimiter} \t\n"'):
            continue
        line = line.rstrip("\n")
        if delimiter == " ":
            line = " ".join(line.split()) if "  " in line or "\t" in line else line.strip()
        if '"' in line and (found := quoted_lead.match(line)):
            cells, rest = next(text.split_rows([found[0]], delimiter))[:lead], line[found.end() :]
            if '"' in rest:
                calls = next(text.split_rows([rest], delimiter))
                rest = delimiter.join(call.replace(delimiter, ".") for call in calls)
        else:
            *cells, rest = line.split(delimiter, lead)
        surplus = rest.count(delimiter) + 1 - width
        if surplus > 0 and rest.endswith(delimiter * surplus):
            rest, surplus = rest[:-surplus], 0
        if line[0] == "#" and (len(cells) < lead or not rest.strip(delimiter)):
            continue
        if surplus or len(cells) < lead:
            raise InputError(
                f"{label}, row {number} has {len(cells) + width + surplus:,} cells, and the header "
                f"has {lead + width:,}. If the file was cut short, copy it again; else mend the row."
            )
        yield number, cells, rest


def _batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        if (size := size + len(row[2]) + 1) >= _CHARACTERS_AT_ONCE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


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
        places = list(range(_count_lead(header, [])))
    lead = {header[j]: as_text(frame.iloc[:, j]).array for j in places}
    if not find_header(lead, _NAME_HEADERS) and (not lead or frame.index.dtype.kind == "O"):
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
