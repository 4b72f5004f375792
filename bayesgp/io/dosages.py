"""What the cells of a genotype table mean: the coding of its numbers, the alleles of its calls."""

import numpy as np
import pandas as pd

from bayesgp.errors import InputError, some, unknown
from bayesgp.io.alleles import ALLELES, LETTERS, Pair, count_calls, split_call
from bayesgp.io.cells import Cells
from bayesgp.io.genotypes import MULTI_ALLELIC, Genotypes, line_index
from bayesgp.io.numbers import MISSING_CODES
from bayesgp.io.vocabulary import WORD

CODINGS = {"0/1/2": (0, 2), "0/1": (0, 1), "-1/0/1": (-1, 1), "2/1/0": (0, 2)}
_OVERSHOOT = 0.1  # imputed dosages stray a little past their range
_CELLS_AT_ONCE = 2**20
_MOST_ALLELES = 56


def polyploid(where: str, markers: object) -> InputError:
    """The refusal of dosages above 2: `where` names the first such cell, and `markers` all."""
    return InputError(
        f"{where} is a polyploid dosage. bayesgp takes at most 2 copies of an allele, as where "
        f"subgenomes are called apart. Call these markers as diploid, or remove them: {markers}. "
        "If the value is a mark for missing, replace it with NA."
    )


def decode(
    cells: Cells,
    lines: list[str],
    markers: pd.DataFrame,
    by_marker: bool,
    coding: str | None = None,
    usual: str | None = None,
) -> Genotypes:
    """The genotypes of `lines` at `markers` that `cells` hold. `by_marker`: a row is a marker.

    `coding` settles what the numbers mean. `usual` does so only where they all lie within [0, 1].
    """
    values = cells.values.T if by_marker else cells.values
    markers, lettered = markers.assign(coding=""), np.zeros(len(markers), bool)
    if cells.words:
        lettered = np.fmin.reduce(values, axis=0) <= WORD
        mixed = lettered & (np.fmax.reduce(values, axis=0) > WORD)
        if mixed.any():
            calls, odd = values[:, mixed.argmax()], np.zeros(values.shape, bool)
            odd[:, mixed.argmax()] = (
                calls <= WORD if np.mean(calls <= WORD) <= 0.5 else calls > WORD
            )
            raise InputError(
                f"{cells.locate(odd.T if by_marker else odd)} is unlike the marker's other calls. "
                "Correct it, or leave the cell empty."
            )
    genotypes = Genotypes(line_index(lines), markers, values)
    if not lettered.all():
        genotypes = _scale(genotypes, cells, ~lettered, coding, usual)
    many = _count(genotypes, _pairs(cells, by_marker), lettered) if lettered.any() else lettered
    genotypes = Genotypes(genotypes.lines, markers, _by_rows(values), genotypes.notes)
    return genotypes.set_aside(many, *MULTI_ALLELIC)


def _by_rows(values: np.ndarray) -> np.ndarray:
    """A C-ordered array, copied in slabs that stay in the cache."""
    if values.flags.c_contiguous:
        return values
    copy = np.empty(values.shape, values.dtype)
    for start in range(0, values.shape[1], 256):
        copy[:, start : start + 256] = values[:, start : start + 256]
    return copy


def _scale(
    genotypes: Genotypes, cells: Cells, numeric: np.ndarray, coding: str | None, usual: str | None
) -> Genotypes:
    """Bring the numeric markers to 0..2, in place."""
    if coding is not None and coding not in CODINGS:
        raise unknown("coding", coding, CODINGS)
    dosage = genotypes.dosage if numeric.all() else genotypes.dosage[:, numeric]
    low, high = np.fmin.reduce(dosage, axis=None), np.fmax.reduce(dosage, axis=None)
    if np.isnan(low):
        return genotypes
    if low in MISSING_CODES:
        for array in (dosage, cells.values):
            array[array == low] = np.nan
        genotypes = genotypes.noting("coding", f"{low:g} was read as a missing call")
        low, high = np.fmin.reduce(dosage, axis=None), np.fmax.reduce(dosage, axis=None)
    if high > 2 + _OVERSHOOT:
        names = genotypes.markers.index[np.fmax.reduce(genotypes.dosage, axis=0) > 2 + _OVERSHOOT]
        raise polyploid(cells.locate(cells.values > 2 + _OVERSHOOT), some(names))
    chosen = coding or (
        "0/1/2" if high > 1 + _OVERSHOOT else "-1/0/1" if low < -_OVERSHOOT else usual or "0/1"
    )
    least, most = CODINGS[chosen]
    if low < least - _OVERSHOOT or high > most + _OVERSHOOT:
        outside = (cells.values < least - _OVERSHOOT) | (cells.values > most + _OVERSHOOT)
        raise InputError(
            f"{cells.locate(outside & (cells.values > WORD))} does not fit the coding {chosen}. "
            "If it is a mark for missing, replace it with NA."
        )
    if low < least or high > most:
        np.clip(dosage, least, most, out=dosage)
        genotypes = genotypes.noting(
            "coding", f"Dosages just outside {least} to {most} were clipped"
        )
    if chosen == "0/1":
        dosage *= 2
        genotypes = genotypes.noting("coding", "Calls of 0/1 were doubled, as for inbred lines")
    elif chosen == "-1/0/1":
        dosage += 1
        genotypes = genotypes.noting("coding", "Calls of -1/0/1 were read as 0/1/2")
    elif chosen == "2/1/0":
        np.subtract(2, dosage, out=dosage)
        genotypes, chosen = genotypes.noting("coding", "The other allele was counted"), "0/1/2"
    if not numeric.all():
        genotypes.dosage[:, numeric] = dosage
    genotypes.markers.loc[numeric, "coding"] = chosen
    return genotypes


def _pairs(cells: Cells, by_marker: bool) -> list[Pair]:
    """The alleles of each word."""
    pairs, alleles = [], set[str]()
    for code, word in enumerate(cells.words, 1):
        pair = split_call(word, kasp="X" in cells.words)
        alleles.update(pair or ())
        if pair is None or len(pair) > 2 or len(alleles) > _MOST_ALLELES:
            if not (found := cells.values == code * WORD).any():
                pair = ()
            elif pair and len(pair) > 2:
                names = np.asarray(cells.names if by_marker else cells.columns)
                raise polyploid(cells.locate(found), some(names[found.any(axis=int(by_marker))]))
            else:
                raise InputError(
                    f"{cells.locate(found)} is not a genotype call. Correct it or remove the "
                    "column. A sheet of typed gene calls goes in --genes."
                )
        pairs.append(pair)
    return pairs


def _count(genotypes: Genotypes, pairs: list[Pair], lettered: np.ndarray) -> np.ndarray:
    """Turn the lettered markers into dosages, in place; say which have over two alleles."""
    places, tables = np.flatnonzero(lettered), []
    step = max(_CELLS_AT_ONCE // len(genotypes.lines), 1)
    for start in range(0, len(places), step):
        part = slice(start, start + step) if lettered.all() else places[start : start + step]
        genotypes.dosage[:, part], table = count_calls(genotypes.dosage[:, part], pairs)
        tables.append(table)
    found = pd.concat(tables)
    for column in ALLELES:
        named = found[column].mask(found["other_allele"] == "0", "")  # 0/1 names no allele
        genotypes.markers.loc[lettered, column] = named.to_numpy()
    by_convention = found["counted_allele"].isin(["B", "Y", "1"])
    genotypes.markers.loc[lettered, "coding"] = np.where(by_convention, "0/1/2", LETTERS)
    many = np.zeros_like(lettered)
    many[places] = found["alleles"] > 2
    return many
