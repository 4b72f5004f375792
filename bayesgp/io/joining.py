"""Several genotype files as one data set, whether split by lines, by markers or by platform."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesgp.errors import InputError, Note
from bayesgp.io.agreement import match_distinct, orient, unnamed
from bayesgp.io.alleles import ALLELES, flip, swapped_alleles
from bayesgp.io.coding_check import check_coding
from bayesgp.io.genotypes import Genotypes, stack_markers
from bayesgp.io.repeats import consensus, named_by_place
from bayesgp.io.subgenomes import whole_chromosomes
from bayesgp.limits import require_memory, require_size


def join(
    parts: Sequence[Genotypes], labels: Sequence[str], named: bool, check: bool = True
) -> Genotypes:
    """Every line at every marker of the `parts`, which messages call by their `labels`.

    A marker counts the allele that the first file with it counts. A call that no file has is
    missing, and so is one that two files disagree on. `check` tests each file's coding against
    that of the files before it. Where the files themselves `named` their alleles, the test may
    recount markers, but refuses no file.
    """
    lines, markers, notes = parts[0].lines[:0], parts[0].markers[:0], []
    places = []
    for part in parts:
        if _reuses_names(part.markers, markers):
            part = replace(part, markers=part.markers.set_axis(named_by_place(part.markers)))
            message = "Markers named as in another file, on other chromosomes, were named apart"
            notes.append(Note("repeats", message, tuple(part.markers.index)))
        rows, new_lines = _place(part.lines, lines, "lines", notes)
        columns, new_markers = _place(part.markers.index, markers.index, "markers", notes)
        lines = lines.append(part.lines[new_lines])
        markers = stack_markers(markers, part.markers[new_markers])
        places.append((rows, columns, ~new_lines, ~new_markers))
    require_size(len(lines), len(markers))
    require_memory(len(lines) * len(markers) * 5, "Joining the genotype files")
    whole = Genotypes(lines, markers, np.full((len(lines), len(markers)), np.nan, np.float32))
    conflicts, filled = np.zeros(whole.dosage.shape, bool), 0
    for part, label, (rows, columns, old_lines, shared) in zip(parts, labels, places, strict=True):
        if shared.any():
            earlier = whole.take(slice(filled), columns[shared])
            own = _recounted(replace(part.take(markers=shared), notes=()), earlier)
            if check:
                own = _checked(own, earlier, label, named)
            part.dosage[:, shared] = own.dosage
            part = replace(part, notes=(*part.notes, *own.notes))
            _complete(markers, columns[shared], own.markers)
        again = np.ix_(rows[old_lines], columns[shared])
        calls, differ = consensus(
            np.stack([whole.dosage[again], part.dosage[np.ix_(old_lines, shared)]])
        )
        whole.dosage[np.ix_(rows, columns)] = part.dosage
        conflicts[again] |= differ
        whole.dosage[again] = np.where(conflicts[again], np.nan, calls)
        filled = max(filled, rows.max() + 1)
        notes += [replace(note, message=f"{label}: {note.message}") for note in part.notes]
    counts = conflicts.sum(axis=1)
    return (
        replace(whole, notes=tuple(notes))
        .noting("files", "{n} genotype files were joined", labels)
        .noting(
            "conflicts",
            "{n} line[s] [has|have] calls that differ between files, and those became missing. "
            "If a name stands for two lines, rename one",
            [f"{lines[i]} ({counts[i]:,})" for i in np.argsort(-counts) if counts[i]],
        )
    )


def _place(
    names: pd.Index, known: pd.Index, what: str, notes: list[Note]
) -> tuple[np.ndarray, np.ndarray]:
    """Each name's place once the new ones follow those `known`, and which are new."""
    matches = match_distinct(names, known)
    notes += matches.notes(what)
    new = ~matches.found
    return np.where(new, len(known) + np.cumsum(new) - 1, matches.index), new


def _reuses_names(markers: pd.DataFrame, earlier: pd.DataFrame) -> bool:
    """Whether a file of other chromosomes numbers its markers afresh, as snp1, snp2, ..."""
    shared = markers.index.intersection(earlier.index)
    if shared.empty:
        return False
    here, there = (set(whole_chromosomes(table.loc[shared])) for table in (markers, earlier))
    return len(here) == len(there) == 1 and here != there and "" not in here | there


def _recounted(own: Genotypes, earlier: Genotypes) -> Genotypes:
    """A file's markers that earlier files have too, counting the allele that those count."""
    own, swapped, clash = orient(own, earlier.markers)
    flip(own.dosage, swapped)
    own.dosage[:, clash] = np.nan
    known = ~clash & ~unnamed(earlier.markers)
    counted, other = np.where(known[:, None], swapped_alleles(own.markers, swapped), "").T
    return replace(own, markers=own.markers.assign(counted_allele=counted, other_allele=other))


def _checked(own: Genotypes, earlier: Genotypes, label: str, named: bool) -> Genotypes:
    verdict = check_coding(own, earlier, named)
    if verdict.refused and not named:
        raise InputError(
            f"{label} seems to be coded unlike the files before it: {verdict.evidence}. Give "
            "files that count the same alleles or, if these do, join them into one file."
        )
    return verdict.apply(own)


def _complete(markers: pd.DataFrame, columns: np.ndarray, later: pd.DataFrame) -> None:
    """Fill in, in place, the places and alleles that only a later file gives."""
    for group in (["chromosome", "position"], ALLELES[:1], ALLELES[1:]):
        blank = (markers[group[0]].iloc[columns] == "").to_numpy()
        for name in group if blank.any() else ():
            markers.loc[markers.index[columns[blank]], name] = later[name].to_numpy()[blank]
