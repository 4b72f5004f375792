"""What allele frequencies hold against the coding of new lines.

One family, a few lines and a distant population all differ from the reference in frequency, so
only patterns that descent does not produce count. Calls are lines × markers, from -1 to 1. A
marker's `imbalance` is the size of its mean call: 0 for equally common alleles, 1 for a fixed one.
"""

import numpy as np

from bayesgp.errors import some
from bayesgp.io.marker_correlations import (
    LEAST_MARKERS,
    POPULATION,
    few_founders,
    in_phase,
    one_family,
    with_next_marker,
)

STRAY = 0.03  # the share of markers that failed assays may explain


def frequency_evidence(new: np.ndarray, old: np.ndarray, lines: np.ndarray) -> str:
    """What the `old` calls' frequencies hold against the `new` calls of `lines`; "" if nothing."""
    mean, old_mean = np.nanmean(new, axis=0), np.nanmean(old, axis=0)
    agreement, imbalance = correlation(mean, old_mean), abs(old_mean)
    varied = np.nanvar(new, axis=0).mean() > 0.8 * np.nanvar(old, axis=0).mean()
    population = varied and len(new) >= POPULATION
    if one_family(old):
        return _within_one_family(new, old, population)
    if population and agreement < -0.4 and agreement * np.sqrt(len(mean)) < -5:
        return f"their allele frequencies are reversed (correlation {agreement:.2f})"
    if (imbalance > 0.4).sum() < LEAST_MARKERS / 2:
        return ""
    if alike_but_for_swaps(new, old):
        common = (mean * np.sign(old_mean))[imbalance > 0.4]
        mirrored, drifted = (common < -0.3).mean(), (abs(common) <= 0.3).mean()
        if mirrored > max(drifted, STRAY, 2 / len(common)) and (
            mirrored > 0.25 or not in_phase(new, old)
        ):
            return f"the rare allele is the common one at {mirrored:.0%} of the markers"
    segregating = imbalance[imbalance < 0.96]
    if len(segregating) < LEAST_MARKERS or segregating.std() < 0.14:
        return ""  # one family's frequencies say nothing of other lines
    if (opposed := _reversed(new, old)).mean() >= 0.2:
        return f"lines such as {some(lines[opposed], 3)} carry the rare allele at most markers"
    if _lacks_twos(new, old):
        return "they have 1 where 2 is expected, as in a coding of 0/1 or in DArT's order"
    least = np.quantile([correlation(line, old_mean) for line in old], 0.02)
    bound = min(0.2, 0.9 * least) if population else min(0.15, least - 0.35)
    unrelated = agreement < bound and least > 2 / np.sqrt(len(mean))
    if unrelated and not in_phase(new, old) and not few_founders(old):
        return f"their allele frequencies are unrelated (correlation {agreement:.2f})"
    return ""


def _within_one_family(new: np.ndarray, old: np.ndarray, population: bool) -> str:
    """What is held against the new calls where the reference is one family; "" if nothing.

    Selection moves a family's frequencies either way, so they count only if it seems unselected.
    It changes neither the markers that the parents share, nor the phase of the others.
    """
    mean, old_mean = np.nanmean(new, axis=0), np.nanmean(old, axis=0)
    fixed = abs(old_mean) > 0.9
    mirrored = (mean * old_mean)[fixed] < -0.8
    if fixed.sum() >= LEAST_MARKERS / 2 and mirrored.mean() > 0.9:
        return f"they have the other allele at {mirrored.mean():.0%} of the markers that are fixed"
    agreement = correlation(mean, old_mean)
    if population and abs(old_mean[~fixed]).mean() < 0.22 and agreement < -0.4:
        return f"their allele frequencies are reversed (correlation {agreement:.2f})"
    same_cross = population and np.mean(abs(mean[~fixed]) < 0.9) > 0.9 and one_family(new)
    phases = with_next_marker(new[:, ~fixed]) * with_next_marker(old[:, ~fixed])
    turned = phases[abs(phases) > 0.5] < 0
    if same_cross and turned.sum() > max(0.1 * len(turned), 10):
        return f"they are of the same cross, but {turned.mean():.0%} of neighbours differ in phase"
    return ""


def alike_but_for_swaps(new: np.ndarray, old: np.ndarray) -> bool:
    """Whether `new` and `old` are of one population: their minor allele frequencies match."""
    imbalance, old_imbalance = abs(np.nanmean(new, axis=0)), abs(np.nanmean(old, axis=0))
    return len(new) >= POPULATION and correlation(imbalance, old_imbalance) > 0.65


def _reversed(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """The lines that oppose the mean call all along the genome, beyond any line of the reference.

    A line's slope on the mean call is about 1, or -1 where the other allele is counted.
    """
    old_mean = np.nanmean(old, axis=0)
    usual, slopes = (
        np.nan_to_num(calls) @ old_mean / np.maximum(~np.isnan(calls) @ old_mean**2, 1e-9)
        for calls in (old, new)
    )
    stretches = np.array_split(np.nan_to_num(new) * old_mean, 10, axis=1)
    opposed = np.mean([stretch.sum(axis=1) < 0 for stretch in stretches], axis=0)
    return (slopes < min(usual.min() - 0.2, -2 * usual.std(), -0.4)) & (opposed >= 0.9)


def _lacks_twos(new: np.ndarray, old: np.ndarray) -> bool:
    """Whether 2 is far rarer than even hybrids would show, while 0 is as common as ever."""
    frequency = np.nanmean(old, axis=0) / 2 + 0.5
    called = (~np.isnan(new)).sum(axis=0)
    common = frequency > 0.5 if (frequency > 0.5).sum() >= LEAST_MARKERS else frequency > 0
    expected = (called * frequency**2)[common].sum()
    zeros = (new == -1).sum() / max((old == -1).mean(axis=0) @ called, 1)
    twos, ones = ((new[:, common] > 0.5).sum(), (new[:, common] == 0).sum())
    return expected >= 20 and twos < 0.4 * expected and ones > 3 * twos and zeros > 0.85


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Of `first` with `second`, where the first is called; 0 where either is constant."""
    known = ~np.isnan(first)
    first, second = (x[known] - x[known].mean() for x in (first, second))
    return first @ second / max(np.sqrt((first @ first) * (second @ second)), 1e-12)
