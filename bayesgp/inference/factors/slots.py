"""The records of a stratum, gathered into slots: one level in one column.

No matrix is ever slots × slots. A kernel is diagonalised once among the levels, for the factors'
scores, and once within each column, for the specific parts.
"""

from functools import cached_property
from itertools import pairwise

import numpy as np

from bayesgp.linalg.matrices import indicator
from bayesgp.model.factors.structure import Source, Stratum, Structure


class Slots:
    """Sorted by `column`. Each has a `level` among those with records, and the sum of its records'
    weights. Arrays over slots or records have those on their last axis. `ones` are the values
    that give every record a one."""

    def __init__(self, structure: Structure, stratum: Stratum) -> None:
        level = np.searchsorted(stratum.recorded, stratum.place)
        self.shape = structure.columns, len(stratum.recorded)
        places = np.ravel_multi_index((structure.column, level), self.shape)
        self._places, self._first, self.of_record = np.unique(places, True, True)
        self.column, self.level = np.unravel_index(self._places, self.shape)
        self._plain = stratum.multiple is None
        self.multiple = np.ones(len(places)) if stratum.multiple is None else stratum.multiple
        weight, self.ones = structure.weight * self.multiple**2, 1 / self.multiple[self._first]
        self.weight = np.bincount(self.of_record, weight)
        self.counts, records = np.bincount(self.column), len(places)
        self.freedom = np.bincount(structure.column) - self.counts
        self._starts = np.cumsum(self.counts) - self.counts
        self.ranges = [slice(*ends) for ends in pairwise([*self._starts, len(self.column)])]
        shares = weight / self.weight[self.of_record]
        self._means = indicator(self.of_record, shares, (len(self.column), records))
        self._sums = indicator(structure.column, weight, (structure.columns, records))

    def reduce(self, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slots' means of some `records`, and each column's sum of squares around those."""
        records = records if self._plain else records / self.multiple
        if not self.freedom.any():
            return records.take(self._first, axis=1), np.zeros((len(records), len(self.freedom)))
        means = np.ascontiguousarray((self._means @ records.T).T)
        within = (records - means.take(self.of_record, axis=1)) ** 2
        return means, (self._sums @ within.T).T

    def on_records(self, values: np.ndarray) -> np.ndarray:
        """What the slots' `values` add to each record."""
        values = values.take(self.of_record, axis=1)
        return values if self._plain else values * self.multiple

    def total(self, values: np.ndarray) -> np.ndarray:
        """Each column's sum."""
        return np.add.reduceat(values, self._starts, axis=-1)

    def spread(self, by_column: np.ndarray) -> np.ndarray:
        """Each slot's value of its column."""
        return by_column.repeat(self.counts, axis=-1)

    def table(self, values: np.ndarray) -> np.ndarray:
        """Chains × columns × levels, with zero where there is no slot."""
        table = np.zeros((len(values), np.prod(self.shape)), values.dtype)
        table[:, self._places] = values
        return table.reshape(-1, *self.shape)

    def pick(self, table: np.ndarray) -> np.ndarray:
        """The slots' entries of such a `table`."""
        return table.reshape(len(table), -1).take(self._places, axis=1)


class Basis:
    """A source's K on the slots. With W their weights, `rotate` takes a column's values to axes on
    which W⁻¹ is the identity and K is diagonal, with the `sizes`. An independent source's axes
    are the slots themselves."""

    def __init__(self, source: Source, stratum: Stratum, slots: Slots) -> None:
        self._slots, self._weigh, self.sizes = slots, np.sqrt(slots.weight), slots.weight
        self._axes: list[np.ndarray] = []
        self._even = bool((slots.weight == 1).all())
        if source.among is None:
            return
        self._among, self._places = source.among, stratum.recorded
        each = []
        for some in slots.ranges:
            own, weigh = stratum.recorded[slots.level[some]], self._weigh[some]
            sizes, axes = np.linalg.eigh(source.among(own) * np.outer(weigh, weigh))
            each.append(np.maximum(sizes, 0))
            self._axes.append(axes.astype(np.float32))
        self.sizes = np.concatenate(each)

    @property
    def matrix(self) -> np.ndarray:
        """K among the levels."""
        return self._among(self._places)

    @cached_property
    def among_levels(self) -> tuple[np.ndarray, np.ndarray]:
        """K's eigenvalues, with those that are only rounding at zero, and its eigenvectors."""
        spectrum, axes = np.linalg.eigh(self.matrix)
        return spectrum * (spectrum > 1e-9 * spectrum[-1]), axes.astype(np.float32)

    def rotate(self, values: np.ndarray) -> np.ndarray:
        """Values of the slots, on those axes."""
        return self._times(values if self._even else values * self._weigh, back=False)

    def back(self, rotated: np.ndarray) -> np.ndarray:
        """The inverse of `rotate`."""
        return self._times(rotated, back=True) / self._weigh

    def _times(self, values: np.ndarray, back: bool) -> np.ndarray:
        if not self._axes:
            return values
        rows = values.reshape(-1, values.shape[-1]).astype(np.float32)
        turned = np.empty(rows.shape)
        for some, axes in zip(self._slots.ranges, self._axes, strict=True):
            turned[:, some] = rows[:, some] @ (axes.T if back else axes)
        return turned.reshape(values.shape)


class Pair:
    """Two kernels' `sources` on common axes. If w are their white values, Σ w @ `maps` holds all
    that their sum says. Its entries are independent, and the first has `shares` of each."""

    def __init__(self, bases: list[Basis], *sources: int) -> None:
        self.sources, both = sources, [bases[source] for source in sources]
        sizes, axes = np.linalg.eigh(both[0].matrix + both[1].matrix)
        kept = sizes > 1e-7 * sizes[-1]
        whiten, each = axes[:, kept] / np.sqrt(sizes[kept]), (own.among_levels for own in both)
        maps = [np.sqrt(spectrum)[:, None] * axes.T @ whiten for spectrum, axes in each]
        shares, turn = np.linalg.eigh(maps[0].T @ maps[0])
        self.shares = np.clip(shares, 0, 1).astype(np.float32)
        self.maps = [(own @ turn).astype(np.float32) for own in maps]


def neighbours(stratum: Stratum, bases: list[Basis]) -> list[Pair]:
    """Each kernel with the next, in a ring."""
    kernels = [place for place, own in enumerate(stratum.sources) if own.among and not own.apart]
    return [Pair(bases, *two) for two in pairwise(kernels + kernels[: len(kernels) > 2])]


def times(values: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """All the rows of `values` times a single-precision `matrix`, in one product."""
    rows = values.reshape(-1, values.shape[-1]).astype(np.float32, copy=False)
    return (rows @ matrix).reshape(*values.shape[:-1], -1).astype(float)
