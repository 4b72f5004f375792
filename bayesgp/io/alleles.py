"""Calls as dosages of a counted allele, and recounting to agree with another file."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesgp.io.genotypes import Genotypes
from bayesgp.io.vocabulary import WORD

type Pair = tuple[str, ...]

ALLELES = ["counted_allele", "other_allele"]
LETTERS = "letters"  # the `coding` of a marker whose counted allele only the alphabet chose
_ONE_LETTER = {"R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC", "H": "AB"}
_LETTERS = re.compile(r"[ACGTBXYIDN+-]+")
_PARTNER = {"B": "A", "Y": "X", "X": "Y", "1": "0", "0": "1"}
_COMPLEMENT = {"A": "T", "T": "A", "C": "G", "G": "C"}
_UNCALLED = {"N", ".", "?"}


def split_call(word: str, kasp: bool = False) -> Pair | None:
    """The alleles of a call such as AG, A:G, R, H or 0/1; () if partly missing; None if no call.

    `word` is the call as it was typed. One letter is an IUPAC code, except that Y is KASP's second
    allele where `kasp` is set.
    """
    word = word.upper()
    if len(word) == 1:
        word = _ONE_LETTER[word] if word in _ONE_LETTER and not (kasp and word == "Y") else word * 2
    if re.fullmatch(r"[\w.?+-]+([/|:][\w.?+-]+)+", word):
        alleles = tuple(re.split("[/|:]", word))
    elif _LETTERS.fullmatch(word):
        alleles = tuple(word)
    else:
        return None
    return () if _UNCALLED.intersection(alleles) else alleles


def count_calls(codes: np.ndarray, pairs: list[Pair]) -> tuple[np.ndarray, pd.DataFrame]:
    """Dosages for a block of `Vocabulary` codes (lines × markers), and each marker's alleles.

    `pairs` gives the alleles of each word. The later allele in the alphabet is counted: B, Y or 1.
    Where only one is seen it is the other allele, and the counted one is unknown. The table's
    `alleles` column is the number seen.
    """
    names = sorted({*_PARTNER, "A", *(allele for pair in pairs for allele in pair)})
    bit = {name: 1 << k for k, name in enumerate(names)}
    kind = np.min_scalar_type(2 ** len(names) - 1)
    first, second = (np.array([0] + [bit[p[k]] if p else 0 for p in pairs], kind) for k in (0, 1))
    index = np.fmax(codes * np.float32(1 / WORD), 0).astype(np.intp)
    one, two = first.take(index), second.take(index)
    seen = np.bitwise_or.reduce(one | two, axis=0)
    kinds, places = np.unique(seen, return_inverse=True)
    found = []
    for mask in kinds.tolist():
        alleles = [name for name in names if mask & bit[name]]
        if len(alleles) == 1 and alleles[0] in _PARTNER:
            alleles = sorted([*alleles, _PARTNER[alleles[0]]])
        other, counted = [*alleles, "", ""][:2]
        found.append((counted, other, len(alleles)))
    counted_bit = np.array([bit.get(row[0], 0) for row in found], kind)[places]
    dosage = np.add(one == counted_bit, two == counted_bit, dtype=np.float32)
    dosage[one == 0] = np.nan
    table = pd.DataFrame(found, columns=[*ALLELES, "alleles"])
    return dosage, table.iloc[places]


def compare_alleles(have: pd.DataFrame, want: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Row by row: whether `have` counts the other allele of `want`, and whether neither fits.

    An unknown allele ("") fits anything that does not contradict the known ones.
    """
    counted, other, wanted, unwanted = (
        table[column].to_numpy(object) for table in (have, want) for column in ALLELES
    )

    def fits(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return ((a == "") | (((wanted == "") | (a == wanted)) & (a != unwanted))) & (
            (b == "") | (((unwanted == "") | (b == unwanted)) & (b != wanted))
        )

    same, swapped = fits(counted, other), fits(other, counted)
    return swapped & ~same, ~swapped & ~same


def other_strand(markers: pd.DataFrame) -> pd.DataFrame:
    """The `markers` with their alleles as the opposite strand reads them."""
    return markers.assign(**{c: markers[c].map(lambda a: _COMPLEMENT.get(a, a)) for c in ALLELES})


def flip(dosage: np.ndarray, markers: np.ndarray) -> None:
    """Count the other allele in `dosage`, in place, at the `markers` that a mask picks."""
    if markers.any():
        dosage *= np.where(markers, -1, 1).astype(np.float32)
        dosage += np.where(markers, 2, 0).astype(np.float32)


def swapped_alleles(markers: pd.DataFrame, swapped: np.ndarray) -> np.ndarray:
    """The `markers`' counted and other alleles, in two columns, exchanged where `swapped`."""
    alleles = markers[ALLELES].to_numpy(object)
    return np.where(swapped[:, None], alleles[:, ::-1], alleles)


def recount(genotypes: Genotypes, want: pd.DataFrame) -> tuple[Genotypes, np.ndarray]:
    """Make `genotypes` count, in place, the alleles that the table `want` states.

    Returns them, and a mask of the markers whose alleles do not fit.
    """
    swapped, clash = compare_alleles(genotypes.markers, want)
    flip(genotypes.dosage, swapped)
    have, stated = swapped_alleles(genotypes.markers, swapped), want[ALLELES].to_numpy(object)
    counted, other = np.where((have == "") & ~clash[:, None], stated, have).T
    markers = genotypes.markers.assign(counted_allele=counted, other_allele=other)
    if "coding" in markers:
        chosen = (markers["coding"] == LETTERS) & (stated != "").any(axis=1) & ~clash
        markers["coding"] = markers["coding"].mask(chosen, "0/1/2")
    return replace(genotypes, markers=markers), clash
