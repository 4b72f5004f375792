"""The random terms of a model, decided from the records that remain after all filtering."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesgp.errors import InputError
from bayesgp.limits import require_memory
from bayesgp.model.genome import Genome
from bayesgp.model.kernels import Kernel, LowRankKernel
from bayesgp.model.packed import Packed
from bayesgp.model.rows import indicator
from bayesgp.model.spec import Spec

GENETIC = ("additive", "epistatic")
_RESERVED = ("additive", "total", "structure", "fixed_markers")


@dataclass(frozen=True, eq=False)
class Term:
    """A random term. σ² times `scale` is the variance that it is expected to explain.

    `kind` is additive, epistatic, marker_by_environment, line_effect, known_error (whose variance
    is `held`, not estimated), line_by_environment or residual. The last two have no kernel.
    """

    name: str
    kind: str
    scale: float
    kernel: Kernel | None = None
    held: float | None = None


class Layout:
    """How records fall into lines, environments and cells, and the terms that this allows.

    The likelihood's units are the phenotyped lines, or the cells when some term differs between
    environments.
    """

    def __init__(
        self,
        genome: Genome,
        line: np.ndarray,
        environments: pd.Series,
        weight: np.ndarray,
        spec: Spec,
        kernels: Mapping[str, tuple[str, Kernel]],
    ) -> None:
        self.line, self.weight = line, weight
        self.environment, levels = pd.factorize(environments, sort=True)
        self.environments: list[str] = levels.tolist()
        self.phenotyped, line_unit = np.unique(line, return_inverse=True)
        cells, self.cell = np.unique(line * len(levels) + self.environment, return_inverse=True)
        by_cell = spec.marker_by_environment is not None
        self.unit = self.cell if by_cell else line_unit
        self.unit_line = cells // len(levels) if by_cell else self.phenotyped
        self.unit_environment = cells % len(levels) if by_cell else np.zeros_like(self.phenotyped)
        self.group = self.environment * spec.residual_by_environment
        replicated, spans = len(cells) < len(line), len(self.phenotyped) < len(cells)
        _check(spec, replicated, spans, len(levels))
        self.cell_term = (
            replicated and not spec.pool_replicates and spec.line_by_environment in (None, True)
        )
        self.centre = np.zeros(len(genome.lines))  # averages over the phenotyped lines
        self.centre[self.phenotyped] = 1 / len(self.phenotyped)
        count = len(genome.recipes) + len(kernels) + spec.line_effect
        dense = count > 1 or spans or replicated or not genome.low_rank
        require_memory(
            dense
            * (len(self.unit_line) ** 2 * (12 * count + 40) + len(genome.lines) ** 2 * 16 * count),
            f"fitting {count} kernels on {len(self.unit_line):,} {'cells' if by_cell else 'lines'}",
            "Use fewer lines or terms, or a machine with more memory.",
        )
        found = [(r.name, r.kind, genome.kernels[r.name]) for r in genome.recipes]
        found += [(name, kind, kernel) for name, (kind, kernel) in kernels.items()]
        if spec.line_effect:
            found.append(("line_effect", "line_effect", LowRankKernel.identity(len(genome.lines))))
        self.kernel_terms = [self._term(*entry) for entry in found]
        self.terms = [*self.kernel_terms, *self._noise_terms()]
        if not any(term.kind in GENETIC for term in self.terms):
            raise InputError("The model 'none' has no genetic term. Give a kernel of your own.")
        for name, uses in Counter([*_RESERVED, *(term.name for term in self.terms)]).items():
            if uses > 1:
                raise InputError(
                    f"The name {name!r} is taken. Rename your kernel or set of markers."
                )

    def unit_kernel(self, term: Term, dtype: type = np.float64) -> np.ndarray:
        """A term's kernel among the units."""
        assert term.kernel is not None
        block = term.kernel.block(self.unit_line, dtype)
        if term.kind == "marker_by_environment":
            return block * (self.unit_environment[:, None] == self.unit_environment)
        return block

    def stack(self, dtype: type = np.float64) -> np.ndarray:
        """The packed kernels among the units."""
        packed = Packed(len(self.unit_line))
        stack: np.ndarray = np.empty((len(self.kernel_terms), packed.size), dtype)
        for term, row in zip(self.kernel_terms, stack, strict=True):
            packed.pack(self.unit_kernel(term, dtype), row)
        return stack

    def by_line(self, values: np.ndarray) -> np.ndarray:
        """Rows over the units, summed into rows over all the genotyped lines."""
        units = len(self.unit_line)
        return (indicator(self.unit_line, np.ones(units), (len(self.centre), units)) @ values.T).T

    def _term(self, name: str, kind: str, kernel: Kernel) -> Term:
        diagonal = self.centre @ kernel.diagonal()
        scale = float(diagonal - self.centre @ kernel.times(self.centre))
        if not scale > 1e-9 * diagonal:
            raise InputError(
                f"The term {name!r} is the same for all phenotyped lines, so it has no variance to "
                "estimate. Leave it out, or use more lines."
            )
        if kind == "known_error":
            return Term(name, kind, 1.0, Kernel(kernel.matrix / scale), held=scale)
        return Term(name, kind, scale, kernel)

    def _noise_terms(self) -> list[Term]:
        scales = np.bincount(self.group, 1 / self.weight) / len(self.weight)
        names = (
            [f"residual[{name}]" for name in self.environments]
            if self.group.any()
            else ["residual"]
        )
        cell = [Term("line_by_environment", "line_by_environment", 1.0)] if self.cell_term else []
        return cell + [Term(n, "residual", float(s)) for n, s in zip(names, scales, strict=True)]


def _check(spec: Spec, replicated: bool, spans: bool, environments: int) -> None:
    if spec.line_by_environment and not replicated:
        raise InputError(
            "line_by_environment cannot be told from the residual, since no line is replicated "
            "within an environment. Leave the option out."
        )
    if spec.line_effect and not spans:
        raise InputError(
            "line_effect is not identified, since no line has records in two environments. "
            "Leave the option out."
        )
    if spec.marker_by_environment and environments < 2:
        raise InputError("marker_by_environment needs records from two or more environments.")
    if spec.residual_by_environment and environments > 200:
        raise InputError(
            f"residual_by_environment takes up to 200 environments, not {environments:,}."
        )
