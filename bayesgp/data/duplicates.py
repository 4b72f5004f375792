"""Lines under different names whose genotypes are all but the same."""

import numpy as np
import pandas as pd

from bayesgp.io.genotypes import Genotypes, evenly_spaced

LEAST_SHARED = 20
_NEAR = 0.1
_SAMPLE = 256
_CELLS_AT_ONCE = 2**22


def near_copies(dosage: np.ndarray, rows: np.ndarray, typical: float | None = None) -> np.ndarray:
    """Whether each of the lines at `rows` of `dosage` is a near copy of each line, itself included.

    Near copies are under a tenth of the `typical` distance apart, in mean squared difference at the
    markers that both have. By default that is the mean distance among the pairs compared.
    """
    missing = np.isnan(dosage)
    dosage, called = np.where(missing, 0, dosage), (~missing).astype(np.float32)
    squares, shared = dosage**2, called[rows] @ called.T
    distance = squares[rows] @ called.T + called[rows] @ squares.T - 2 * dosage[rows] @ dosage.T
    if typical is None:
        typical = distance.sum() / max(shared.sum(), 1)
    near = (distance < _NEAR * typical * shared) & (shared >= LEAST_SHARED)
    near[np.arange(len(rows)), rows] = True
    return near


def first_near_copy(lines: pd.Series, genotypes: Genotypes | None) -> pd.Series:
    """The names in `lines`, each replaced by the first among them that is its near copy.

    The typical distance is that of all the `genotypes`. Without them no line has a near copy.
    """
    names = pd.Index(lines.unique())
    if genotypes is None or len(names := names[names.isin(genotypes.lines)]) < 2:
        return lines
    panel = genotypes.dosage[:, evenly_spaced(len(genotypes.markers), 2000)]
    panel = panel[:, ~np.isnan(panel).all(axis=0)]
    typical = 2 * np.nanvar(panel, axis=0).sum() / max(panel.shape[1], 1)
    near = near_copies(panel[genotypes.lines.get_indexer(names)], np.arange(len(names)), typical)
    return lines.map(dict(zip(names, names[near.argmax(axis=1)], strict=True))).fillna(lines)


def find_duplicates(genotypes: Genotypes, identity: float = 0.99) -> pd.DataFrame:
    """`line1, line2, identity, markers`: pairs in `genotypes` with this share of calls alike.

    Only markers that vary and are called in both lines count, and there must be `LEAST_SHARED` of
    them. All pairs are compared on a random sample of markers, by matrix products. Those whose
    mismatches there are not far beyond chance (a true pair fails under one time in a million) are
    compared in full.
    """
    calls = np.empty(genotypes.dosage.shape, np.int8)
    for i, row in enumerate(genotypes.dosage):
        calls[i] = np.fmax(np.rint(row), -1)
    varies = sum((calls == call).any(axis=0).astype(int) for call in range(3)) > 1
    calls = calls.compress(varies & ~genotypes.markers["fixed_only"].to_numpy(bool), axis=1)
    sample = calls[:, np.random.default_rng(0).permutation(calls.shape[1])[:_SAMPLE]]
    called = (sample >= 0).astype(np.float32)
    classes = np.hstack([sample == call for call in range(3)]).astype(np.float32)
    rows, step = [], max(_CELLS_AT_ONCE // len(calls), 1)
    for start in range(0, len(calls) if calls.shape[1] >= LEAST_SHARED else 0, step):
        shared = called[start : start + step] @ called[start:].T
        mismatches = shared - classes[start : start + step] @ classes[start:].T
        expected = shared * np.float32(1 - identity)
        near = np.triu(mismatches <= expected + 5 * np.sqrt(expected) + 3, 1)
        for i in np.flatnonzero(near.any(axis=1)).tolist():
            own, others = calls[start + i], start + np.flatnonzero(near[i])
            both = (calls[others] >= 0) & (own >= 0)
            count = both.sum(axis=1)
            share = (both & (calls[others] == own)).sum(axis=1) / np.maximum(count, 1)
            for k in np.flatnonzero((share >= identity) & (count >= LEAST_SHARED)):
                rows.append((*genotypes.lines[[start + i, others[k]]], share[k], count[k]))
    return pd.DataFrame(rows, columns=["line1", "line2", "identity", "markers"])
