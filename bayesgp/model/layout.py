"""A model's terms on its records: which level of each term every record has."""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesgp import cores
from bayesgp.errors import InputError
from bayesgp.io.matrices import checked_covariance
from bayesgp.io.records import Records
from bayesgp.limits import require_memory
from bayesgp.linalg.kernel import Kernel, VaryingKernel
from bayesgp.linalg.matrices import indicator
from bayesgp.linalg.packed import Packed
from bayesgp.model.genome import Genome
from bayesgp.model.spec import Spec
from bayesgp.terms.independent import Independent
from bayesgp.terms.kind import Kind
from bayesgp.terms.pairs import MANY_LINES
from bayesgp.terms.term import Term

OWN_PART, PERFORMANCE = "own_part", "performance"
THIN_FROM = 2500  # units
_RESERVED = ("additive", "total", "structure", "fixed_markers", OWN_PART, PERFORMANCE)


class Layout:
    """How `records` fall into lines, environments and cells, and the terms that this allows.

    `terms` are in the order of θ: the `kernel_terms`, any independent term for each cell, and the
    residuals. A unit is a set of records that no kernel term tells apart: as a rule a phenotyped
    line, or a cell if some term differs between environments. Solvers work on units × units.

    Where one additive term is alone, on many units and fewer markers, the layout is `thin`, and
    REML and `fit` work on markers × markers.

    `added` are the terms beyond the preset's, and `values` those of their parameters.
    """

    def __init__(
        self,
        genome: Genome,
        records: Records,
        weight: np.ndarray,
        spec: Spec,
        added: Sequence[Term] = (),
        values: Mapping[str, Any] | None = None,
    ) -> None:
        self.genome, self.weight, self.values = genome, weight, values or {}
        self.line = genome.lines.get_indexer(records.table["line"])
        self.environment, levels = pd.factorize(records.table["environment"], sort=True)
        self.environments: list[str] = levels.tolist()
        self.phenotyped = np.unique(self.line)
        self.centre = np.zeros(len(genome.lines))  # averages over the phenotyped lines
        self.centre[self.phenotyped] = 1 / len(self.phenotyped)
        self.group = self.environment * bool(spec.residual_by_environment)  # of residuals
        cells = combined(self.line, self.environment).max() + 1
        self.replicated, self.spans = cells < len(self.line), len(self.phenotyped) < cells
        if records.ungenotyped is not None:  # the checks of an augmented design
            self.replicated |= records.ungenotyped.duplicated(["line", "environment"]).any()

        terms = self._random_terms(spec, added)
        checks = (term.checked(genome.sets, genome.own, self.phenotyped) for term in terms)
        self.notes = tuple(note for notes in checks for note in notes)
        levels_within = {term.within: levels_of(records, term.within) for term in terms}
        self.cell = combined(self.line, self.environment, *levels_within.values())
        # Solvers take the cells' own effects as noise, unless another term divides the cells.
        as_noise = [term for term in terms if _is_of_cells(term) and self.cell.max() < cells][:1]
        kernel_terms = [term for term in terms if term not in as_noise]
        self.cell_term = bool(as_noise)
        self.unit = combined(self.line, *(levels_within[term.within] for term in kernel_terms))
        first = np.unique(self.unit, return_index=True)[1]
        self.unit_line = self.line[first]
        self._unit_levels = {within: level[first] for within, level in levels_within.items()}

        self.thin = (
            genome.low_rank
            and kernel_terms == list(genome.terms)
            and len(first) > max(THIN_FROM, len(genome.coding.columns))
        )
        if not self.thin:
            self._require_memory(len(kernel_terms))
        self.kernel_terms = [self._with_kernel(term) for term in kernel_terms]
        self.terms = [*self.kernel_terms, *as_noise, *self._residuals(spec.new_family().residual)]
        for name, uses in Counter([*_RESERVED, *(term.name for term in self.terms)]).items():
            if uses > 1:
                raise InputError(f"The name {name!r} is taken. Rename your term or set of markers.")

    def at(self, values: Mapping[str, Any], dtype: type = np.float64) -> Self:
        """The same layout, with the kernels at other `values` of the terms' parameters. Those need
        only the precision of `dtype`."""
        other = copy.copy(self)
        other.values, other.uncalled = values, self.uncalled
        other.kernel_terms = [
            other._with_kernel(t, dtype) if t.priors else t for t in self.kernel_terms
        ]
        other.terms = [*other.kernel_terms, *self.terms[len(self.kernel_terms) :]]
        return other

    @cached_property
    def own_place(self) -> int | None:
        """The place in θ of a noise term that is really a line's own part: the residual of BLUEs,
        whose errors have a term of their own, or the cells' term in a single environment."""
        first = len(self.kernel_terms)
        if any(term.held for term in self.kernel_terms):
            return first if len(self.terms) == first + 1 and (self.weight == 1).all() else None
        return first if self.cell_term and len(self.environments) == 1 else None

    @cached_property
    def uncalled(self) -> dict[str, np.ndarray]:
        """By term: what the lines' missing calls add to their variance, over σ²."""
        return self.genome.uncalled(self.kernel_terms, self.centre)

    def unit_level(self, term: Term) -> np.ndarray:
        """For each unit, which of a term's independent copies it has."""
        return self._unit_levels[term.within]

    def unit_kernel(self, term: Term, dtype: type = np.float64) -> np.ndarray:
        """A term's kernel among the units."""
        block = term.kernel.block(self.unit_line, dtype)
        if term.within:
            return block * (self.unit_level(term)[:, None] == self.unit_level(term))
        return block

    def stack(self, dtype: type = np.float64, known: np.ndarray | None = None) -> np.ndarray:
        """The packed kernels among the units. Those with no parameters are copied from a stack
        that is `known`, and so are any further rows of it."""
        if self.thin:
            self._require_memory(1)
        packed = Packed(len(self.unit_line))
        shape = len(self.kernel_terms), packed.size
        stack: np.ndarray = np.empty(shape, dtype) if known is None else known.copy()

        def fill(place: int) -> None:
            term = self.kernel_terms[place]
            if known is None or term.priors:
                packed.pack(self.unit_kernel(term, dtype), stack[place])

        list((cores.spread if packed.n >= MANY_LINES else map)(fill, range(shape[0])))
        return stack

    def by_line(self, values: np.ndarray, term: Term | None = None) -> np.ndarray:
        """Rows over the units, summed into rows over all the genotyped lines. Given a `term`, the
        lines are repeated for each of its copies."""
        level = self.unit_level(term) if term else 0
        place = level * len(self.centre) + self.unit_line
        shape = (np.max(level) + 1) * len(self.centre), len(place)
        return np.ascontiguousarray(
            (indicator(place, np.ones(len(place), values.dtype), shape) @ values.T).T
        )

    def _random_terms(self, spec: Spec, added: Sequence[Term]) -> list[Term]:
        """All but the residuals, once it is clear that the records can tell them apart."""
        terms = [*self.genome.terms, *added]
        if spec.line_effect:
            terms.append(Independent("line", name="line_effect"))
        usual = spec.line_by_environment is None and self.replicated and not spec.pool_replicates
        if spec.line_by_environment or (usual and not any(map(_is_of_cells, terms))):
            terms.append(Independent("line", "environment"))
        if not any(term.genetic for term in terms):
            raise InputError("The model 'none' has no genetic term. Give a kernel of your own.")
        for term in terms:
            if _is_of_cells(term) and not self.replicated:
                raise InputError(
                    f"{term.name} cannot be told from the residual, since no line is replicated "
                    "within an environment. Leave it out."
                )
            if term.independent and term.kind is Kind.LINE_EFFECT and not self.spans:
                raise InputError(
                    f"{term.name} is not identified, since no line has records in two "
                    "environments. Leave it out."
                )
            if term.per_environment and len(self.environments) < 2:
                raise InputError(
                    "marker_by_environment needs records from two or more environments."
                )
        if (count := self.group.max() + 1) > 200:
            raise InputError(
                f"residual_by_environment takes up to 200 environments, not {count:,}."
            )
        return terms

    def _require_memory(self, kernels: int) -> None:
        units, lines = len(self.unit_line), len(self.centre)
        if kernels > 1 or self.spans or self.replicated or not self.genome.low_rank:
            what = "lines" if units == len(self.phenotyped) else "cells"
            each = 8 if lines >= MANY_LINES else 16  # bytes, for a kernel and its root
            require_memory(
                units**2 * (12 * kernels + 24) + lines**2 * each * kernels,
                f"fitting {kernels} kernels on {units:,} {what}",
                "Use fewer lines or terms, or a machine with more memory.",
            )

    def _with_kernel(self, term: Term, dtype: type = np.float64) -> Term:
        """The term with its kernel, and the variance among the phenotyped lines that σ² = 1 gives.
        A known error's kernel is scaled so that this is 1."""
        if term.priors:
            kernel: Kernel = VaryingKernel(
                self.genome.pairs.covariance_at(term, self.values, dtype)
            )
            if hasattr(term, "kernel"):  # it was checked when the model was built
                return term.replace(kernel=kernel, scale=self.scale_of(term, kernel))
            checked_covariance(kernel.matrix, term.name)
        else:
            kernel = term.kernel if term.kind is Kind.KNOWN_ERROR else self.genome.kernel(term)
        scale = self.scale_of(term, kernel)
        if not scale > 1e-9 * self.centre @ kernel.diagonal():
            raise InputError(
                f"The term {term.name!r} is the same for all phenotyped lines, so it has no "
                "variance to estimate. Leave it out, or use more lines."
            )
        if term.kind is Kind.KNOWN_ERROR:
            return term.replace(kernel=Kernel(kernel.matrix / scale), held=scale)
        return term.replace(kernel=kernel, scale=scale)

    def scale_of(self, term: Term, kernel: Kernel) -> float:
        """The variance among the phenotyped lines that σ² = 1 gives with this `kernel`."""
        if term.independent and term.within:
            return 1.0
        return float(self.centre @ kernel.diagonal() - self.centre @ kernel.times(self.centre))

    def _residuals(self, held: float | None) -> list[Term]:
        scales = np.bincount(self.group, 1 / self.weight) / len(self.weight)
        names = [f"residual[{name}]" for name in self.environments] if self.group.any() else []
        return [
            Term(name, Kind.RESIDUAL).replace(scale=float(scale), held=held)
            for name, scale in zip(names or ["residual"], scales, strict=True)
        ]


def combined(first: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """Each item's combination of several codes, numbered from 0 in their sorted order."""
    for codes in filter(np.any, others):
        first = np.unique(first, return_inverse=True)[1] * (codes.max() + 1) + codes
    return np.unique(first, return_inverse=True)[1]


def levels_of(records: Records, columns: Sequence[str]) -> np.ndarray:
    """Each record's combination of the levels of some columns; 0 for all, given no column."""
    codes = []
    for name in columns:
        column = records.table[name] if name in records.table else records.column(name)
        if (lacking := column.isna()).any():
            raise InputError(
                f"Row {records.table['row'][lacking].iloc[0]} has no {name!r}, which a term needs. "
                "Fill it in, or leave the row out."
            )
        codes.append(pd.factorize(column, sort=True)[0])
    return combined(*codes) if codes else np.zeros(len(records), int)


def _is_of_cells(term: Term) -> bool:
    return term.independent and term.kind is Kind.LINE_BY_ENVIRONMENT
