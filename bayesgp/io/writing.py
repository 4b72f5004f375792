"""The one writer of tables.

Text that a spreadsheet would run as a formula is written with an apostrophe before it, which
`tables.read_table` takes off again.
"""

import gzip
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesgp.io.numbers import NUMBER
from bayesgp.io.tables import FORMULA, as_strings

_CELLS_AT_ONCE = 2_000_000


def write_tables(tables: Mapping[str, pd.DataFrame], folder: Path) -> None:
    """Write each of the `tables` in the `folder`, as a CSV file of its name."""
    for name, table in tables.items():
        write_table(table, folder / f"{name}.csv")


def write_table(frame: pd.DataFrame, path: str | Path) -> None:
    """Write a `frame` as CSV, with no index and floats in full. A .gz `path` is gzipped."""
    step = max(_CELLS_AT_ONCE // max(frame.shape[1], 1), 1000)
    blocks = (frame.iloc[start : start + step] for start in range(0, len(frame), step))
    _write(path, frame.columns, ([_cells(column) for _, column in b.items()] for b in blocks))


def write_matrix(values: np.ndarray, rows: pd.Index, columns: pd.Index, path: str | Path) -> None:
    """Write `values`, such as genotypes, with lines in `rows` and a header of `columns`."""
    step = max(_CELLS_AT_ONCE // len(columns), 1)

    def blocks() -> Iterator[list[pa.Array]]:
        for start in range(0, len(rows), step):
            block = values[start : start + step]
            coded = pa.array(block.ravel()).dictionary_encode()
            cells = as_strings(pd.Series(coded.dictionary), widen=False).take(coded.indices)
            lists = pa.ListArray.from_arrays(np.arange(len(block) + 1) * len(columns), cells)
            yield [_cells(pd.Series(rows[start : start + step])), pc.binary_join(lists, ",")]

    _write(path, ["line", *columns], blocks())


def _write(path: str | Path, header: Iterable[object], blocks: Iterable[list[pa.Array]]) -> None:
    names = _cells(pd.Series([str(name) for name in header], dtype="str")).to_pylist()
    with gzip.open(path, "wb", 3) if str(path).endswith(".gz") else open(path, "wb") as file:
        file.write(f"{','.join(names)}\n".encode())
        for columns in blocks:
            rows = pc.binary_join_element_wise(*columns, ",")
            file.write(
                pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "\n")[0].as_buffer()
            )
            file.write(b"\n")


def _cells(column: pd.Series) -> pa.Array:
    if column.dtype.kind in "fiub":
        return as_strings(column, widen=False)
    coded = as_strings(column).dictionary_encode()
    words = coded.dictionary
    negative = pc.match_substring_regex(words, f"^-{NUMBER.removeprefix('[+-]?')}$")
    formula = pc.and_not(pc.match_substring_regex(words, f"^{FORMULA}"), negative)
    words = pc.if_else(formula, pc.binary_join_element_wise("'", words, ""), words)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(words, '"', '""'), '"', "")
    words = pc.if_else(pc.match_substring_regex(words, '[",;\t\r\n]'), quoted, words)
    return words.take(coded.indices)
