"""The lines to predict after a fit, where a pedigree gives some or all of them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.data.align import align
from bayesgp.errors import InputError, Note
from bayesgp.io.genotypes import Genotypes, line_index
from bayesgp.io.names import tally
from bayesgp.io.pedigree import PARENTS, read_pedigree
from bayesgp.io.tables import Source
from bayesgp.limits import require_memory
from bayesgp.model.genome import Genome

_BLOCK = 512


class Offspring:
    """The lines of any later `genotypes`, and those to which a `pedigree` gives a parent.

    A parent is a line of the `genome`, of the genotypes, or of the pedigree itself. `required` and
    `reading` are as for `align`.
    """

    def __init__(
        self,
        genome: Genome,
        genotypes: Source | Genotypes | None,
        pedigree: Source,
        required: Sequence[str],
        **reading: Any,
    ) -> None:
        self._fitted = fitted = genome.genotypes
        if genotypes is not None:
            later = align(genotypes, fitted, required, **reading)
        elif given := [name for name, value in reading.items() if value]:
            raise InputError(f"{given[0]} describes genotypes, and none were given.")
        else:
            later = Genotypes(fitted.lines[:0], fitted.markers, fitted.dosage[:0])
        table, notes = read_pedigree(pedigree, fitted.lines.union(later.lines))
        crosses = table[table["parent1"] != ""]
        if crosses.empty:
            raise InputError("The pedigree gives no line a parent, so it has none to predict.")
        self.relatives = genome.relatives.extended(later, table)
        self._listed = crosses.index.difference(later.lines)
        notes += (*self.relatives.notes, *_unused(crosses, self.relatives.pedigree, fitted.lines))
        self._later = replace(later, notes=(*later.notes, *notes), pedigree=table)

    def blocks(self) -> Iterator[Genotypes]:
        """The lines, a few at a time. Those known by pedigree alone have no calls."""
        yield self._later
        for start in range(0, len(self._listed), _BLOCK):
            names = self._listed[start : start + _BLOCK]
            places = self._fitted.lines.get_indexer(names)
            dosage = np.where(places[:, None] < 0, np.nan, self._fitted.dosage[places])
            yield Genotypes(names, self._fitted.markers, dosage)

    def together(self) -> Genotypes:
        """All the `blocks` as one."""
        require_memory(
            12 * len(self._listed) * len(self._fitted.markers),
            f"drawing {len(self._listed):,} lines together",
            "Use `predict` to choose fewer, and rank those.",
        )
        dosage = np.vstack([block.dosage for block in self.blocks()])
        lines = line_index([*self._later.lines, *self._listed])
        return replace(self._later, lines=lines, dosage=dosage)


def _unused(given: pd.DataFrame, used: pd.DataFrame, fitted: pd.Index) -> tuple[Note, ...]:
    """A note on the `fitted` lines whose parents were `given` otherwise than they are `used`."""
    own = given.index.intersection(fitted)
    other = own[(given.loc[own, PARENTS] != used.loc[own, PARENTS]).any(axis=1)]
    message = (
        "{n} line[s] [has|have] other parents here than in the fit, or had none there. To use "
        "these, give the pedigree to `fit`"
    )
    return (Note("pedigree", tally(message, len(other)), tuple(other)),) if len(other) else ()
