"""Pairs of lines, and what a term may ask about them.

A term writes its covariance once, elementwise. The same method then gives its kernel among the
fitted lines, its covariance between new lines and those, and the variance of each new line.
"""

import copy
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from operator import iadd
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd

from bayesgp import cores
from bayesgp.data.coding import chunks
from bayesgp.data.marker_sets import MarkerSet, MarkerSets
from bayesgp.data.relatives import Derived
from bayesgp.io.matrices import places_in
from bayesgp.linalg.packed import cross_products

MANY_LINES = 3000


@dataclass(frozen=True, eq=False)
class Lines:
    """Some lines: their `names`, their `dosage`, and their `scores` on any removed components.
    Those that are `derived` from a pedigree have their expected dosage. `sums` keeps what has been
    summed over their markers."""

    names: pd.Index
    dosage: np.ndarray
    scores: np.ndarray
    derived: Derived | None = None
    sums: dict[Hashable, np.ndarray] = field(default_factory=dict)

    def call_rates(self, sets: MarkerSets, markers: MarkerSet) -> np.ndarray:
        """For each line, the share of a set's variance that it has calls of."""
        if markers not in self.sums:
            self.sums[markers] = sets.coding.call_rates(self.dosage, sets[markers])
        return self.sums[markers]


class HasCovariance(Protocol):
    """A term, as `Pairs` sees it."""

    identity: Hashable
    priors: dict[str, Any]

    def covariance(self, pairs: "Pairs") -> Any: ...

    def in_numbers(
        self, pairs: "Pairs", values: Mapping[str, Any], dtype: type
    ) -> np.ndarray | None: ...


class Pairs:
    """Each of `rows` with each of `columns` or, without those, with itself.

    For lines paired with themselves, `unknown` gives the share of a set's variance that each one's
    missing calls add. `parameters` holds the terms' own parameters by name.
    """

    def __init__(
        self,
        sets: MarkerSets,
        rows: Lines,
        columns: Lines | None = None,
        unknown: Callable[[MarkerSet], np.ndarray] | None = None,
    ) -> None:
        self.sets, self.rows, self.columns, self._unknown = sets, rows, columns, unknown
        self.shape = tuple(len(lines.names) for lines in (rows, columns) if lines)
        self.parameters: Mapping[str, Any] = {}
        self.known: dict[Hashable, Any] = {}
        self.of_sets: dict[Hashable, Any] = {}  # those that a set of markers alone defines

    def given(self, parameters: Mapping[str, Any]) -> Self:
        """The same pairs, with these values of the terms' parameters."""
        other = copy.copy(self)
        other.parameters, other.known = parameters, dict(self.known)
        return other

    def covariance(self, term: HasCovariance) -> Any:
        """A term's covariance, computed once however many products use it."""
        known = self.of_sets if isinstance(term.identity, tuple) else self.known
        if term.identity not in known:
            known[term.identity] = term.covariance(self)
        return known[term.identity]

    def covariance_at(
        self, term: HasCovariance, values: Mapping[str, Any], dtype: type = np.float64
    ) -> np.ndarray:
        """A term's covariance in numbers, at `values` of any parameters that it has. The precision
        of `dtype` is enough."""
        if not term.priors:
            return np.broadcast_to(self.covariance(term), self.shape)
        if (direct := term.in_numbers(self, values, dtype)) is not None:
            return direct
        if (key := ("function", term.identity)) not in self.known:
            from bayesgp.graphs import compiled, placeholder

            symbols = {name: placeholder(values[name]) for name in term.priors}
            self.known[key] = compiled([*symbols.values()], term.covariance(self.given(symbols)))
        return self.known[key](*(values[name] for name in term.priors))

    def products(
        self,
        markers: MarkerSet,
        power: int = 1,
        corrected: bool = True,
        rough: bool = False,
        standardised: bool = False,
    ) -> np.ndarray:
        """Σ (w_i w_j)^power over a set of markers, where w is a line's centred dosage, less any
        structure if `corrected`, and times the root of `Coding.evening` if `standardised`. The
        first power includes what a pedigree leaves unknown. Among very many lines, a `rough` sum is
        in single precision, so add a nugget to it."""
        coding, places = self.sets.coding, self.sets[markers]
        variance = (coding.variance * (coding.evening if standardised else 1))[places]

        def scores(lines: Lines, some: np.ndarray) -> np.ndarray:
            w = coding.centred(lines.dosage, some, lines.scores if corrected else None)
            if standardised:
                w *= np.sqrt(coding.evening[some])
            return w if power == 1 else np.power(w, power, out=w)

        def product(some: np.ndarray) -> np.ndarray:
            w = scores(self.rows, some)
            if self.columns is None:
                return np.vecdot(w, w)
            return w @ (w if self.columns is self.rows else scores(self.columns, some)).T

        def summed() -> np.ndarray:
            if self.columns is self.rows and len(self.rows.names) >= MANY_LINES:
                slabs = (scores(self.rows, some) for some in chunks(places))
                total = cross_products(slabs, len(self.rows.names), np.float32 if rough else float)
            else:
                total = reduce(iadd, cores.stream(product, chunks(places)))
            own, other = self.rows.derived, (self.columns or self.rows).derived
            if power == 1 and own and other:
                size = variance.sum()
                if self.columns is None:
                    return total + size * own.variances
                total[np.ix_(own.rows, other.rows)] += size * own.covariances(other)
            return total

        if self.columns is not None:
            return summed()
        if (key := (markers, power, corrected, standardised)) not in self.rows.sums:
            self.rows.sums[key] = summed()
        share = self._unknown(markers) if self._unknown else 0
        return self.rows.sums[key] + share * (variance**power).sum()

    def with_nugget(self, covariance: np.ndarray, nugget: float | np.ndarray) -> np.ndarray:
        """The array, once `nugget` is added in place for each line paired with itself."""
        if self.columns is None:
            covariance += nugget
        elif self.columns is self.rows:
            covariance[np.diag_indices(len(covariance))] += nugget
        return covariance

    def entries(self, matrix: Any, names: pd.Index, label: str) -> Any:
        """The pairs' entries in a matrix of the lines `names`. Errors call it `label`."""
        rows = places_in(names, self.rows.names, label)
        if self.columns is None:
            return matrix[rows, rows]
        columns, every = places_in(names, self.columns.names, label), np.arange(len(names))
        if np.array_equal(rows, every) and np.array_equal(columns, every):
            return matrix
        return matrix[rows][:, columns]
