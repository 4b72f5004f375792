"""What the correlations among markers say of a set of lines, and of its agreement to another.

Calls are lines × markers, from -1 to 1. `new` and `old` hold the same markers in the same order.
"""

import numpy as np

LEAST_MARKERS = 30
POPULATION = 10  # lines whose frequencies mean something


def one_family(calls: np.ndarray) -> bool:
    """Whether `calls` are of one biparental cross: few rare alleles, and neighbours in step."""
    imbalance = abs(np.nanmean(calls, axis=0))
    if np.sum((imbalance > 0.8) & (imbalance < 0.96)) >= 0.15 * np.sum(imbalance < 0.96):
        return False
    neighbours = with_next_marker(calls[:, imbalance < 0.8])
    return len(neighbours) >= LEAST_MARKERS and bool(np.median(abs(neighbours)) > 0.7)


def few_founders(old: np.ndarray) -> bool:
    """Whether one principal component dominates the `old` calls, as with two or three families."""
    centred = np.nan_to_num(old - np.nanmean(old, axis=0))
    variances = np.linalg.eigvalsh(centred @ centred.T)
    return variances[-1] > 0.22 * variances.sum()


def in_phase(new: np.ndarray, old: np.ndarray) -> bool:
    """Whether markers that go together in the `old` calls still do in the `new`.

    That clears a file of scattered swaps and of shuffled names. The opposite proves nothing, since
    other founders have other phases.
    """
    old_mean = np.nanmean(old, axis=0)
    common = (abs(old_mean) < 0.8) & (np.nanstd(old, axis=0) > 0.3)
    if len(old) < 50 or common.sum() < LEAST_MARKERS:
        return False
    correlations, closest = _closest_markers(old[:, common])
    strongest = correlations[np.arange(len(closest)), closest]
    tight, calls = abs(strongest) > 0.9, np.rint(new[:, common])
    phases = (calls * calls[:, closest] * np.sign(strongest))[:, tight]
    homozygous = abs(phases) == 1
    return homozygous.any(axis=0).sum() >= 20 and (phases[homozygous] == 1).mean() > 0.9


def linked_otherwise(new: np.ndarray, old: np.ndarray) -> bool:
    """Whether `new` and `old` both have tightly linked markers, which the other has unlinked.

    Founders differ in phase and in frequency, but not in the map. Shuffled names do this.
    """
    common = (abs(np.nanmean(new, axis=0)) < 0.7) & (abs(np.nanmean(old, axis=0)) < 0.7)
    if len(new) < 2 * POPULATION or common.sum() < 2 * LEAST_MARKERS:
        return False
    sets = [_closest_markers(calls[:, common]) for calls in (new, old)]
    for (own, closest), (other, _) in (sets, sets[::-1]):
        tight = np.flatnonzero(abs(own).max(axis=1) > 0.8)
        if len(tight) < max(LEAST_MARKERS, 0.3 * len(own)):
            return False
        there = other[tight, closest[tight]] ** 2
        if there.mean() > 1.5 * np.mean(other**2):
            return False
    return True


def with_next_marker(calls: np.ndarray) -> np.ndarray:
    """Each marker's correlation with the next, among these `calls`."""
    scores = _standardised(calls)
    return (scores[:, 1:] * scores[:, :-1]).sum(axis=0)


def _closest_markers(calls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The markers' correlations, with zero on the diagonal, and each marker's closest other."""
    scores = _standardised(calls)
    correlations = scores.T @ scores
    np.fill_diagonal(correlations, 0)
    return correlations, abs(correlations).argmax(axis=1)


def _standardised(calls: np.ndarray) -> np.ndarray:
    """Each marker centred and of unit length, so that products of columns are correlations."""
    centred = np.nan_to_num(calls - np.nanmean(calls, axis=0))
    return centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-12)
