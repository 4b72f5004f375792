"""Two sets of genotypes in the same counted alleles, as far as the alleles' names tell."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesgp.errors import InputError, some
from bayesgp.io.alleles import ALLELES, LETTERS, compare_alleles, other_strand
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.names import Matches, match_names


def match_distinct(names: pd.Index, known: pd.Index) -> Matches:
    """`match_names` of `names` among `known`, with no known name taken twice: an exact match wins
    over a loose one.
    """
    matches = match_names(names, known)
    loose = matches.found & ~names.isin(known)
    contested = pd.Index(matches.index).duplicated(keep=False)
    return replace(matches, index=np.where(loose & contested, -1, matches.index))


def unnamed(markers: pd.DataFrame) -> np.ndarray:
    """Which markers have no named allele."""
    return (markers[ALLELES] == "").all(axis=1).to_numpy()


def orient(new: Genotypes, want: pd.DataFrame) -> tuple[Genotypes, np.ndarray, np.ndarray]:
    """Compare the alleles of `new` with those of `want`, marker by marker.

    Returns `new` with notes, the markers that count the other allele, and those that cannot be
    used. A/T and C/G markers read the same on both strands, so they cannot be trusted in a file
    where over 1% of the other markers are turned.
    """
    own, names = new.markers, want.index
    swapped, clash = compare_alleles(own, want)
    turned = np.zeros_like(clash)
    if clash.any():
        swapped_there, clash_there = compare_alleles(other_strand(own), want)
        turned = clash & ~clash_there
        if turned.sum() > 0.01 * len(turned):
            symmetric = other_strand(want)["counted_allele"] == want["other_allele"]
            clash |= (symmetric & (want["other_allele"] != "")).to_numpy()
        else:  # a lone allele may as well be a third one
            turned &= (own[ALLELES] != "").all(axis=1).to_numpy()
        swapped, clash = np.where(turned, swapped_there, swapped), clash & ~turned
    swapped &= ~clash
    one_sided = (unnamed(own) != unnamed(want)) & ~clash
    if (blind := one_sided & (_by_alphabet(own) | _by_alphabet(want))).any():
        raise InputError(
            f"Markers such as {some(names[blind], 3)} are nucleotides in one file, and in the "
            "other are numbers that do not say which allele they count. Give --markers a map with "
            "that allele in a `counted_allele` column."
        )
    fates = {
        "counted the other allele, and [was|were] recounted": swapped,
        "[was|were] called on the other strand": turned,
        "[has|have] alleles that do not fit, and [was|were] left out": clash,
        "[has|have] named alleles in only one of the two files": one_sided,
    }
    for fate, markers in fates.items():
        new = new.noting("alleles", "{n} marker[s] " + fate, names[markers])
    return new, swapped, clash


def _by_alphabet(markers: pd.DataFrame) -> np.ndarray:
    return markers.reindex(columns=["coding"]).to_numpy()[:, 0] == LETTERS
