"""Lines under different names whose genotypes are all but the same."""

import numpy as np
import pandas as pd

from bayesgp.io.genotypes import Genotypes

LEAST_SHARED = 20
_SAMPLE = 256
_CELLS_AT_ONCE = 2**22


def near_copies(lines: pd.Series, genotypes: Genotypes | None) -> pd.Series:
    """`lines`, with each replaced by the first among them whose genotypes are nearly its own.

    Near copies are under a tenth as far apart as two lines of the panel are on average, in mean
    squared difference of dosage at up to 2,000 markers. Without genotypes no line has any.
    """
    names = pd.Index(lines.unique())
    if genotypes is None or len(names) < 2 or genotypes.dosage.shape[1] < LEAST_SHARED:
        return lines
    names = names[names.isin(genotypes.lines)]
    panel = genotypes.dosage[:, :: -(-genotypes.dosage.shape[1] // 2000)]
    panel = panel[:, ~np.isnan(panel).all(axis=0)]
    dosage = panel[genotypes.lines.get_indexer(names)]
    called, dosage = np.isfinite(dosage).astype(np.float32), np.nan_to_num(dosage)
    squares = dosage**2 @ called.T
    shared = called @ called.T
    distance = (squares + squares.T - 2 * dosage @ dosage.T) / np.maximum(shared, 1)
    near = (distance < 0.1 * 2 * np.nanvar(panel, axis=0).mean()) & (shared >= LEAST_SHARED)
    np.fill_diagonal(near, True)
    first = dict(zip(names, names[near.argmax(axis=1)], strict=True)) if len(names) else {}
    return lines.map(first).fillna(lines)


def find_duplicates(genotypes: Genotypes, identity: float = 0.99) -> pd.DataFrame:
    """`line1, line2, identity, markers`: pairs that agree at this share of the markers that vary.

    Only markers called in both lines count, and there must be `LEAST_SHARED` of them. All pairs
    are compared on a random sample of markers, by matrix products. Those whose mismatches there
    are not far beyond chance (a true pair fails under one time in a million) are compared in full.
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
