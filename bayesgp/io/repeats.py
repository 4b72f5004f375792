"""Lines and markers that a file holds more than once."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesgp.io.alleles import compare_alleles, flip
from bayesgp.io.genotypes import MULTI_ALLELIC, Genotypes

_AGREE = 0.1  # fractional dosages of one sample differ a little between runs


def merge_repeats(genotypes: Genotypes) -> Genotypes:
    """The `genotypes` with one row a line and one column a marker.

    Conflicting calls become missing, and are listed.
    """
    if genotypes.markers.index.has_duplicates:
        genotypes = _merge_markers(genotypes)
    lines = genotypes.lines
    if not lines.has_duplicates:
        return genotypes
    conflicts = _merge_rows(genotypes.dosage, lines, genotypes.markers.index)
    return (
        genotypes.take(lines=~lines.duplicated())
        .noting(
            "repeats",
            "{n} line[s] genotyped twice or more [was|were] merged",
            lines[lines.duplicated()].unique(),
        )
        .noting(
            "conflicts",
            "{n} call[s] [conflicts|conflict] between the repeats of a line, and became missing. "
            "If the repeats are different lines, rename one",
            conflicts,
        )
    )


def consensus(repeats: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The call that the repeats along the first axis agree on, and where they conflict."""
    low, high = np.fmin.reduce(repeats), np.fmax.reduce(repeats)
    differ = high - low > _AGREE
    return np.where(differ, np.nan, (low + high) / 2), differ


def named_by_place(markers: pd.DataFrame) -> pd.Index:
    """The name of each of `markers` with its place after it, such as snp1@1A:500."""
    places = markers["chromosome"] + ":" + markers["position"].map("{:.10g}".format)
    return (markers.index + "@" + places.array).rename("marker")


def _merge_markers(genotypes: Genotypes) -> Genotypes:
    markers = genotypes.markers
    sites = markers.groupby(level=0)[["chromosome", "position"]].transform("nunique").max(axis=1)
    if (apart := (sites > 1).to_numpy()).any():  # one name at two places is two markers
        names = markers.index.where(~apart, named_by_place(markers))
        genotypes = replace(genotypes, markers=(markers := markers.set_axis(names)))
        message = (
            "{n} marker[s] [shares|share] a name but not a position, and [was|were] named apart"
        )
        genotypes = genotypes.noting("repeats", message, names[apart].unique())
    names = markers.index
    codes = pd.factorize(names)[0]
    first = np.flatnonzero(~names.duplicated())[codes]
    swapped, clash = compare_alleles(markers, markers.iloc[first])
    flip(genotypes.dosage, swapped)
    many = names.isin(names[clash])
    conflicts = _merge_rows(genotypes.dosage.T, names.where(~many, None), genotypes.lines)
    return (
        genotypes.take(markers=~names.duplicated() & ~many)
        .noting(*MULTI_ALLELIC, names[many].unique())
        .noting(
            "repeats",
            "{n} repeated marker[s] [was|were] merged",
            names[names.duplicated() & ~many].unique(),
        )
        .noting(
            "conflicts",
            "{n} call[s] [conflicts|conflict] between the repeats of a marker, and became missing",
            conflicts,
        )
    )


def _merge_rows(dosage: np.ndarray, names: pd.Index, columns: pd.Index) -> list[str]:
    """Put each name's consensus in its first row, and return the conflicts."""
    places = np.flatnonzero(names.duplicated(keep=False) & names.notna())
    conflicts, labels = [], columns.to_numpy(object)
    for name, rows in pd.Series(places).groupby(names[places], sort=False):
        dosage[rows.iloc[0]], differ = consensus(dosage[rows.to_numpy()])
        conflicts += [f"{name} at {label}" for label in labels[differ]]
    return conflicts
