"""Cells of text as floats, in bulk.

A genotype table has millions of cells and a handful of distinct texts, so each text is judged
once. A number stands for itself and a mark for missing is NaN. Any other word gets a code far
below every real number, so that one array holds a table of any kind until its meaning is known.
"""

import re
from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesgp.io.numbers import AS_ASCII, MISSING, NUMBER

WORD = -(2.0**100)  # word k is (k + 1) × WORD, exact in float32
NO_CALL = MISSING | {
    *("n", "nn", "n/n", "n:n", "u", "nc", "./.", ".|.", "..", "?/?", "?:?", "??", "---", "-/-"),
    *("no call", "nocall", "no_call", "uncallable", "uncalled", "undetermined", "unused", "bad"),
    *("fail", "failed", "ntc", "dupe", "short", "empty", "invalid"),
}
_NUMBER = re.compile(NUMBER)


class Vocabulary:
    """Turns text into floats, and remembers the words. `calls` are words, not marks for missing."""

    def __init__(self, dtype: type = np.float32, calls: Collection[str] = ()) -> None:
        self.dtype, self.calls = dtype, calls
        self.codes: dict[str, int] = {}
        self._by_bytes: np.ndarray = np.full(2**16, np.inf, dtype)

    def value(self, text: str) -> float:
        """The float for the `text` of one cell."""
        text = text.strip()
        if text.lower() in NO_CALL and text not in self.calls:
            return np.nan
        if _NUMBER.fullmatch(number := text.translate(AS_ASCII).replace(",", ".")):
            return float(np.clip(float(number), WORD / 2, -WORD / 2))
        return self.codes.setdefault(text, len(self.codes) + 1) * WORD

    def of_strings(self, cells: pa.Array, numeric: bool = False) -> np.ndarray:
        """The floats for an array of cells. `numeric` expects long, mostly distinct numbers."""
        if numeric:
            with suppress(pa.ArrowInvalid):
                blank = pc.is_in(cells, pa.array(["", "NA"], cells.type))
                numbers = pc.if_else(blank, None, cells).cast(pa.from_numpy_dtype(self.dtype))
                return np.maximum(numbers.to_numpy(False), WORD / 2)
        coded = cells.dictionary_encode()
        words = coded.dictionary
        plain = pc.match_substring_regex(words, r"^-?\d{1,9}(\.\d*)?$").to_numpy(False)
        values: np.ndarray = np.empty(len(words), self.dtype)
        values[plain] = words.filter(plain).cast(pa.float64()).to_numpy()
        values[~plain] = [self.value(word) for word in words.filter(~plain).to_pylist()]
        return values.take(coded.indices.to_numpy())

    def of_rows(self, rows: list[str], delimiter: str, width: int) -> np.ndarray:
        """The floats for `rows` of text that each hold `width` cells, parted by the `delimiter`."""
        size, count = sum(map(len, rows)) + len(rows), len(rows) * width
        if size <= 3 * count and (values := self._of_short(rows, delimiter, count)) is not None:
            return values.reshape(len(rows), width)
        cells = pc.split_pattern(pa.array(rows, pa.string()), delimiter).flatten()
        return self.of_strings(cells, numeric=size > 5 * count).reshape(len(rows), width)

    def _of_short(self, rows: list[str], delimiter: str, count: int) -> np.ndarray | None:
        """Where no cell is over two bytes long, the two bytes before a delimiter identify it."""
        raw = delimiter.join(["", "", *rows, ""]).encode()
        ends = np.frombuffer(raw, np.uint8) == ord(delimiter)
        pairs: np.ndarray = np.ndarray(len(raw) - 2, "<u2", raw, strides=(1,))
        if len(raw) == 2 * count + 2 and ends[1::2].all():
            keys = pairs[1::2]
        elif (ends[:-2] | ends[1:-1] | ends[2:]).all():
            keys = pairs.take(np.flatnonzero(ends[2:]))
        else:
            return None
        values = self._by_bytes.take(keys)
        if (new := values == np.inf).any():
            for key in np.flatnonzero(np.bincount(keys[new])).tolist():
                cell = key.to_bytes(2, "little").rpartition(delimiter.encode())[2]
                self._by_bytes[key] = self.value(cell.decode())
            values = self._by_bytes.take(keys)
        return values
