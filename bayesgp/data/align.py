"""New genotypes in the markers, order and counted alleles of an earlier fit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.errors import InputError, Note, some
from bayesgp.io.agreement import match_distinct, orient, unnamed
from bayesgp.io.alleles import flip
from bayesgp.io.cells import Cells, cell_blocks, repeats_names
from bayesgp.io.coding_check import Verdict, check_coding
from bayesgp.io.frequencies import STRAY
from bayesgp.io.genes import add_genes, read_genes
from bayesgp.io.genotype_tables import Hints, from_cells, markers_in_rows
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.maps import apply_map, read_map
from bayesgp.io.read_genotypes import (
    bed_path,
    file_kind,
    flag_missing,
    genotype_files,
    read_calls,
    read_joined,
    shows_inbreds,
    usual_coding,
)
from bayesgp.io.repeats import merge_repeats
from bayesgp.io.samples import with_line_names
from bayesgp.io.sources import Sources
from bayesgp.io.tables import Source, label_of
from bayesgp.io.variant_files import bed_blocks
from bayesgp.limits import require_memory

LEAST_IN_COMMON = 0.25
BLOCK_CELLS = 2**25
_REMEDIES = (
    "If all markers count the other allele, give --coding 2/1/0; if some do, give `fit` and "
    "`predict` each a map with its file's `counted_allele`. If the coding is the fit's, give "
    "--trust-coding."
)


def align(
    source: Sources | Genotypes, fitted: Genotypes, required: Sequence[str] = (), **options: Any
) -> Genotypes:
    """The genotypes in `source` at the markers of the `fitted` ones, counting the same alleles.

    A marker that they lack has no calls. Too few markers in common is refused, and so is the lack
    of a `required` one. The options are `new_markers` (a map that states the new file's alleles),
    `genes`, `orientation` and `coding`. Calls that show another coding are recounted or refused,
    unless `trust_coding` is set.
    """
    return next(aligned_blocks(source, fitted, required, most_cells=np.inf, **options))


def aligned_blocks(
    source: Sources | Genotypes,
    fitted: Genotypes,
    required: Sequence[str] = (),
    *,
    new_markers: Source | None = None,
    genes: Source | None = None,
    orientation: str | None = None,
    coding: str | None = None,
    trust_coding: bool = False,
    most_cells: float = BLOCK_CELLS,
) -> Iterator[Genotypes]:
    """`align`, in blocks of about `most_cells` where the format allows. No note is given twice."""
    markers = fitted.markers
    table = None if new_markers is None else read_map(new_markers)
    states_alleles = table is not None and any(table.get("counted_allele", ()))
    sheet = None if genes is None else read_genes(genes, markers)
    hints = Hints(orientation, coding, usual_coding(markers), markers=markers.index.tolist())
    if isinstance(source, Genotypes):
        blocks = iter([replace(source, dosage=source.dosage.copy())])
    elif len(files := genotype_files(source, new_markers, genes)) > 1:
        blocks = iter([read_joined(files, hints, table, check=not trust_coding)])
    else:
        blocks = _blocks(files[0], hints, most_cells if sheet is None else np.inf)
    seen: set[Note] = set()
    verdict = None
    for block in blocks:
        block = with_line_names(block, fitted.lines)
        numbers, fit_numbers = unnamed(block.markers).all(), unnamed(markers).all()
        if sheet is not None:
            block = add_genes(block, sheet)
        if table is not None:
            block = replace(apply_map(block, table), notes=block.notes)
        block = _arrange(block, markers, required)
        if not trust_coding:
            block, verdict = _checked(block, fitted, not (numbers or fit_numbers), verdict)
            if states_alleles and numbers and fit_numbers and not verdict.evidence:
                raise InputError(
                    "The map names the new genotypes' counted alleles, but the fit's are not "
                    f"known, and the calls do not show them. {_REMEDIES}"
                )
        yield replace(block, notes=tuple(note for note in block.notes if note not in seen))
        seen.update(block.notes)


def _checked(
    block: Genotypes, fitted: Genotypes, named: bool, first: Verdict | None
) -> tuple[Genotypes, Verdict]:
    """A block recounted as the file's `first` one was, and that verdict."""
    if first is not None:
        block = first.apply(block)
    verdict = check_coding(block, fitted, named)
    evidence = verdict.evidence
    if changed := first is not None and verdict.swapped.mean() > STRAY:
        evidence = f"by {evidence}, the lines from {block.lines[0]} on count other alleles"
    if verdict.refused or changed:
        raise InputError(
            f"The new genotypes seem to be coded unlike the fit's: {evidence}. Check the markers' "
            f"names. {_REMEDIES}"
        )
    return (verdict.apply(block), verdict) if first is None else (block, first)


def _blocks(source: Source, hints: Hints, most_cells: float) -> Iterator[Genotypes]:
    kind, label = file_kind(source), label_of(source, "genotype table")
    if kind == "table":
        tables = cell_blocks(source, label, most_cells=most_cells)
        first = next(tables)
        if first.partial and (markers_in_rows(first, hints)[0] or repeats_names(source, first)):
            tables, first = iter(()), next(cell_blocks(source, label))
        if shows_inbreds(first.values):  # a few lines of 0 and 1 are coded as the fit's were
            hints = replace(hints, usual_coding=None)
        blocks = _decode(chain([first], tables), hints)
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
        coding = hints.coding or usual_coding(block.markers)
        hints = replace(hints, coding=coding, orientation="lines-in-rows")
        yield block


def _arrange(new: Genotypes, markers: pd.DataFrame, required: Sequence[str]) -> Genotypes:
    matches = match_distinct(markers.index, new.markers.index)
    places, found = matches.index, matches.found
    swapped, clash = np.zeros((2, len(markers)), bool)
    own = replace(new, markers=new.markers.iloc[places[found]])
    own, swapped[found], clash[found] = orient(own, markers[found])
    matched = found & ~clash
    if lacking := [name for name in required if not matched[markers.index.get_loc(name)]]:
        raise InputError(
            f"The fit has the fixed markers {some(lacking)}, which the new genotypes lack or call "
            "with other alleles. Add them; a sheet of gene calls goes in --genes."
        )
    panel = ~markers["fixed_only"].to_numpy(bool)
    if matched[panel].sum() < LEAST_IN_COMMON * panel.sum():
        other = f", and {clash.sum():,} more have other alleles" if clash.any() else ""
        raise InputError(
            f"Too few markers in common: the new genotypes have {matched[panel].sum():,} of the "
            f"fit's {panel.sum():,}{other}, and {LEAST_IN_COMMON:.0%} are needed. The fit has "
            f"{some(markers.index, 3)}; they have {some(new.markers.index, 3)}. Give genotypes "
            "from the same platform, or fit again on the markers in common."
        )
    require_memory(len(new.lines) * len(markers) * 4, "Aligning the new genotypes")
    same = len(places) == len(new.markers) and (places == np.arange(len(places))).all()
    dosage = new.dosage if same else new.dosage.take(places, axis=1)
    flip(dosage, swapped)
    dosage[:, ~matched] = np.nan
    return Genotypes(new.lines, markers, dosage, (*own.notes, *matches.notes("markers"))).noting(
        "absent",
        "{n} of the fit's markers [is|are] absent from the new genotypes",
        markers.index[~found],
    )
