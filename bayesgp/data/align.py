"""New genotypes in the markers, order and counted alleles of an earlier fit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.errors import InputError, Note, some
from bayesgp.io.alleles import LETTERS, compare_alleles, flip, other_strand
from bayesgp.io.cells import Cells, cell_blocks, repeats_names
from bayesgp.io.genes import add_genes, read_genes
from bayesgp.io.genotype_tables import Hints, from_cells, markers_in_rows
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.maps import apply_map, read_map
from bayesgp.io.names import match_names
from bayesgp.io.read_genotypes import bed_path, file_kind, flag_missing, read_calls, usual_coding
from bayesgp.io.repeats import merge_repeats
from bayesgp.io.tables import Source, label_of
from bayesgp.io.variant_files import bed_blocks
from bayesgp.limits import require_memory

LEAST_IN_COMMON = 0.25
BLOCK_CELLS = 2**25


def align(
    source: Source | Genotypes, fitted: Genotypes, required: Sequence[str] = (), **options: Any
) -> Genotypes:
    """Genotypes with the markers of the `fitted` ones; a marker that they lack has no calls.

    Too few markers in common is refused, and so is the lack of a `required` one. The options are
    `new_markers` (a map that states the new file's alleles), `genes`, `orientation` and `coding`.
    """
    return next(aligned_blocks(source, fitted, required, most_cells=np.inf, **options))


def aligned_blocks(
    source: Source | Genotypes,
    fitted: Genotypes,
    required: Sequence[str] = (),
    *,
    new_markers: Source | None = None,
    genes: Source | None = None,
    orientation: str | None = None,
    coding: str | None = None,
    most_cells: float = BLOCK_CELLS,
) -> Iterator[Genotypes]:
    """`align`, in blocks of lines where the format allows. No note is given twice."""
    markers = fitted.markers
    table = None if new_markers is None else read_map(new_markers)
    sheet = None if genes is None else read_genes(genes, markers)
    hints = Hints(orientation, coding, usual_coding(markers), markers=markers.index.tolist())
    seen: set[Note] = set()
    for block in _blocks(source, hints, most_cells if sheet is None else np.inf):
        if sheet is not None:
            block = add_genes(block, sheet)
        if table is not None:
            block = replace(apply_map(block, table), notes=block.notes)
        block = _arrange(block, markers, required)
        yield replace(block, notes=tuple(note for note in block.notes if note not in seen))
        seen.update(block.notes)


def _blocks(source: Source | Genotypes, hints: Hints, most_cells: float) -> Iterator[Genotypes]:
    if isinstance(source, Genotypes):
        yield replace(source, dosage=source.dosage.copy())
        return
    kind, label = file_kind(source), label_of(source, "genotype table")
    if kind == "table":
        tables = cell_blocks(source, label, most_cells=most_cells)
        first = next(tables)
        if first.partial and (markers_in_rows(first, hints)[0] or repeats_names(source, first)):
            tables, first = iter(()), next(cell_blocks(source, label))
        blocks = _decode(chain([first], tables), _coding_shown(first, hints))
    elif kind == "bed":
        blocks = bed_blocks(bed_path(source), most_cells)
    else:
        blocks = iter([read_calls(source, hints)])
    for block in blocks:
        yield flag_missing(merge_repeats(replace(block, markers=block.markers.copy())))


def _decode(tables: Iterator[Cells], hints: Hints) -> Iterator[Genotypes]:
    """Every block is read in the coding and orientation of the first."""
    for cells in tables:
        block = from_cells(cells, hints)
        hints = replace(hints, coding=usual_coding(block.markers), orientation="lines-in-rows")
        yield block


def _coding_shown(cells: Cells, hints: Hints) -> Hints:
    """A few lines with only 0 and 1 are coded as the fit's were. Many such lines speak for
    themselves: real dosages would have shown a 2 or a -1."""
    if min(cells.values.shape) >= 10 and np.count_nonzero(cells.values == 1) >= 1000:
        return replace(hints, usual_coding=None)
    return hints


def _arrange(new: Genotypes, markers: pd.DataFrame, required: Sequence[str]) -> Genotypes:
    matches = match_names(markers.index, new.markers.index)
    places, found = matches.index, matches.found
    claimed = markers.index.isin(new.markers.index)  # an exact match leaves nothing for a loose one
    found &= claimed | ~np.isin(places, places[claimed])
    own = new.markers.iloc[places]
    swapped, clash, turned = _orient(own, markers, found)
    usable = found & ~clash
    if lacking := [name for name in required if not usable[markers.index.get_loc(name)]]:
        raise InputError(
            f"The fit has the fixed markers {some(lacking)}, which the new genotypes lack or call "
            "with other alleles. Add them; a sheet of gene calls goes in --genes."
        )
    panel = ~markers["fixed_only"].to_numpy(bool)
    if usable[panel].sum() < LEAST_IN_COMMON * panel.sum():
        other = f", and {clash.sum():,} more have other alleles" if clash.any() else ""
        raise InputError(
            f"Too few markers in common: the new genotypes have {usable[panel].sum():,} of the "
            f"fit's {panel.sum():,}{other}, and {LEAST_IN_COMMON:.0%} are needed. The fit has "
            f"{some(markers.index, 3)}; they have {some(new.markers.index, 3)}. Give genotypes "
            "from the same platform, or fit again on the markers in common."
        )
    one_sided = _unnamed(own) != _unnamed(markers)
    arbitrary = [
        table.reindex(columns=["coding"]).to_numpy()[:, 0] == LETTERS for table in (own, markers)
    ]
    if (blind := usable & one_sided & np.any(arbitrary, axis=0)).any():
        raise InputError(
            f"Markers such as {some(markers.index[blind], 3)} are nucleotides in one of the fit's "
            "and the new genotypes, and in the other are numbers that do not say which allele they "
            "count. Give --markers a map with that allele in a `counted_allele` column."
        )
    require_memory(len(new.lines) * len(markers) * 4, "Aligning the new genotypes")
    same = len(places) == len(new.markers) and (places == np.arange(len(places))).all()
    dosage = new.dosage if same else new.dosage.take(places, axis=1)
    flip(dosage, swapped & usable)
    dosage[:, ~usable] = np.nan
    names = markers.index
    return (
        Genotypes(new.lines, markers, dosage, (*new.notes, *matches.notes("markers")))
        .noting(
            "absent",
            "{n} of the fit's markers [is|are] absent from the new genotypes",
            names[~found],
        )
        .noting(
            "alleles",
            "{n} marker[s] counted the other allele, and [was|were] recounted",
            names[swapped & usable],
        )
        .noting("alleles", "{n} marker[s] [was|were] called on the other strand", names[turned])
        .noting(
            "alleles",
            "{n} marker[s] [has|have] alleles that do not fit, and [was|were] left out",
            names[clash],
        )
        .noting(
            "alleles",
            "{n} marker[s] [has|have] named alleles in only one of the two files, and [was|were] "
            "assumed to count the same one",
            names[usable & (one_sided)],
        )
    )


def _unnamed(markers: pd.DataFrame) -> np.ndarray:
    return (markers[["counted_allele", "other_allele"]] == "").all(axis=1).to_numpy()


def _orient(own: pd.DataFrame, want: pd.DataFrame, found: np.ndarray) -> tuple[np.ndarray, ...]:
    """Which markers are swapped, which cannot be used, and which are on the other strand.

    A/T and C/G markers read the same on both strands, so they cannot be trusted in a file where
    over 1% of the other markers are turned.
    """
    swapped, clash = compare_alleles(own, want)
    clash &= found
    turned = np.zeros_like(clash)
    if clash.any():
        swapped_there, clash_there = compare_alleles(other_strand(own), want)
        both = (own[["counted_allele", "other_allele"]] != "").all(axis=1).to_numpy()
        turned = clash & ~clash_there
        if turned.sum() > 0.01 * found.sum():
            symmetric = (other_strand(want)["counted_allele"] == want["other_allele"]).to_numpy()
            clash |= found & symmetric & (want["other_allele"] != "").to_numpy()
        else:
            turned &= both  # a lone allele may as well be a third one
        swapped, clash = np.where(turned, swapped_there, swapped), clash & ~turned
    return swapped, clash, turned
