"""Filling in missing calls."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesgp.cores import stream
from bayesgp.data import beagle, forest, neighbours
from bayesgp.errors import unknown
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.subgenomes import is_placed
from bayesgp.limits import require_memory
from bayesgp.progress import tracked

METHODS = ("none", "mean", "neighbours", "forest", "beagle")


def check_method(method: str) -> None:
    """Refuse a method that is unknown or not installed."""
    if method not in METHODS:
        raise unknown("imputation method", method, METHODS)
    if method == "beagle":
        beagle.find_beagle()


def impute(genotypes: Genotypes, method: str = "neighbours", seed: int = 1) -> Genotypes:
    """The `genotypes` with their missing calls filled in, and every other call as it was.

    `method` is one of `METHODS`, and `seed` fixes the random ones. Fixed-only markers, and markers
    without any call, are left as they are.
    """
    check_method(method)
    if method == "none" or not np.isnan(genotypes.dosage.min()):
        return genotypes
    require_memory(genotypes.dosage.size * (10 if method == "beagle" else 6), "Imputation")
    dosage, markers = genotypes.dosage.copy(), genotypes.markers
    gaps = np.isnan(dosage).sum(axis=0)
    used = ~markers["fixed_only"].to_numpy(bool) & (gaps < len(dosage))
    chromosomes, unplaced = chromosome_columns(markers, used)
    groups = [(columns, True) for columns in chromosomes] + [(unplaced, False)]
    if method == "beagle":
        groups = groups[-1:]
        if chromosomes:
            columns = np.concatenate(chromosomes)
            calls = beagle.fill(dosage, chromosomes, markers["position"].to_numpy(), seed)
            dosage[:, columns] = np.where(np.isnan(own := dosage[:, columns]), calls, own)
        message = "Beagle needs positions, so {n} marker[s] [was|were] imputed by the fast method"
        genotypes = genotypes.noting(
            "imputation", message, markers.index[unplaced[gaps[unplaced] > 0]]
        )
    groups = [group for group in groups if gaps[group[0]].any()]

    def work(number: int) -> None:
        columns, ordered = groups[number]
        block = dosage.take(columns, axis=1)
        if method == "mean":
            dosage[:, columns] = np.where(np.isnan(block), np.nanmean(block, axis=0), block)
        elif method == "forest":
            dosage[:, columns] = forest.fill(block, seed + number)
        else:
            dosage[:, columns] = neighbours.fill(block, ordered)

    list(tracked("Imputing", stream(work, range(len(groups))), len(groups)))
    message = f"{gaps[used].sum():,} missing calls were imputed ({method})"
    genotypes = replace(genotypes, dosage=dosage).noting("imputation", message)
    empty = markers.index[gaps == len(dosage)]
    return genotypes.noting("imputation", "{n} marker[s] [has|have] no call to impute from", empty)


def chromosome_columns(
    markers: pd.DataFrame, used: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """The `used` columns of each chromosome of `markers` in map order, and those with no place."""
    table = markers[["chromosome", "position"]].reset_index(drop=True)
    placed = table[used & is_placed(table["chromosome"]) & table["position"].notna()]
    groups = placed.sort_values("position", kind="stable").groupby("chromosome")
    chromosomes = [group.index.to_numpy() for _, group in groups if len(group) > 1]
    rest = used.copy()
    for columns in chromosomes:
        rest[columns] = False
    order = table[rest].sort_values("chromosome", kind="stable").index
    return chromosomes, order.to_numpy()
