"""Whether two sets of dosages count the same alleles, judged from the calls themselves.

Lines that both sets hold decide it marker by marker. Without them, allele frequencies are the
evidence. One family, a few lines and a distant population all differ from the reference in
frequency, so only patterns that descent does not produce are held against a file.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesgp.errors import some
from bayesgp.io.alleles import flip
from bayesgp.io.genotypes import Genotypes, evenly_spaced
from bayesgp.io.names import match_names

STRAY = 0.03  # the share of markers that failed assays may explain
_LEAST_MARKERS = 30
_POPULATION = 10  # lines whose frequencies mean something
_MOST_LINES, _MOST_MARKERS, _RUN = 300, 1500, 50


@dataclass(frozen=True, eq=False)
class Verdict:
    """The markers that surely count the other allele, those in doubt, and what showed it.

    Without `evidence` the calls show nothing either way. With `refused`, the evidence is of
    another coding, and does not tell how to undo it.
    """

    swapped: np.ndarray
    doubtful: np.ndarray
    evidence: str = ""
    refused: bool = False

    def apply(self, genotypes: Genotypes) -> Genotypes:
        """Recount the swapped markers and blank the doubtful ones, in place, with notes."""
        flip(genotypes.dosage, self.swapped)
        genotypes.dosage[:, self.doubtful] = np.nan
        names, shown = genotypes.markers.index, f"By {self.evidence}, {{n}} marker[s]"
        return genotypes.noting(
            "alleles",
            f"{shown} counted the other allele, and [was|were] recounted",
            names[self.swapped],
        ).noting(
            "alleles",
            f"{shown} may count either allele, and [was|were] left out",
            names[self.doubtful],
        )


def check_coding(new: Genotypes, old: Genotypes, named: bool = False) -> Verdict:
    """Judge `new` against `old`, which has the same markers in the same order.

    `named` says that both files name their alleles, which frequencies alone never overrule.
    """
    panel = ~old.markers["fixed_only"].to_numpy(bool)  # genes come from a sheet of their own
    if verdict := _by_shared_lines(new, old):
        return replace(verdict, swapped=verdict.swapped & panel, doubtful=verdict.doubtful & panel)
    none = np.zeros_like(panel)
    ours, theirs, lines = _samples(new, old)
    if ours.shape[1] < _LEAST_MARKERS or len(theirs) < 2 * _POPULATION:
        return Verdict(none, none)
    evidence = _by_frequency(ours, theirs, lines)
    if not evidence and _correlation(np.nanmean(ours, axis=0), np.nanmean(theirs, axis=0)) > 0.3:
        return Verdict(none, none, "their allele frequencies")
    if not evidence and _linked_otherwise(ours, theirs):
        evidence = "the markers that are linked in them are not those linked in the others"
    mirrored = evidence and _alike_but_for_swaps(ours, theirs) and not _one_family(theirs)
    if mirrored and not named and not _by_frequency(-ours, theirs, lines):
        return Verdict(panel, none, "their allele frequencies")
    return Verdict(none, none, evidence, refused=bool(evidence))


def _by_shared_lines(new: Genotypes, old: Genotypes) -> Verdict | None:
    """None unless some lines are the same in both sets: a name alone does not show that."""
    matches = match_names(new.lines, old.lines)
    rows = np.flatnonzero(matches.found)
    if not len(rows):
        return None
    rows = rows[evenly_spaced(len(rows), 60)]
    ours, theirs = np.rint(new.dosage[rows]) - 1, np.rint(old.dosage[matches.index[rows]]) - 1
    agree, oppose = ((ours * theirs == sign).sum(axis=0) for sign in (1, -1))
    low, high = (((theirs == sign) & ~np.isnan(ours)).sum(axis=0) for sign in (-1, 1))
    none, compared = np.zeros(len(agree), bool), low + high
    if compared.sum() < _LEAST_MARKERS:
        return None
    telling = np.minimum(low, high) >= np.maximum(compared / 4, 1)
    steady = np.maximum(agree, oppose)[telling].sum() >= 0.9 * compared[telling].sum()
    identical = max(agree.sum(), oppose.sum()) >= 0.97 * compared.sum()
    if not (steady if telling.sum() >= 10 else identical):
        return None
    evidence = f"the lines that both hold ({some(new.lines[rows], 3)})"
    leaning = (oppose > agree)[agree + oppose > 0].mean()
    if leaning <= STRAY:
        return Verdict((oppose >= 8) & (oppose >= 0.9 * compared), none, evidence)
    if leaning >= 1 - STRAY and len(rows) >= 3:
        return Verdict(~((agree >= 8) & (agree >= 0.9 * compared)), none, evidence)
    swapped = (oppose >= 3) & (oppose >= 4 * agree)
    doubtful = ~swapped & (agree <= 2 * oppose) & ~np.isnan(new.dosage[:_MOST_LINES]).all(axis=0)
    if len(rows) >= 5 and doubtful.mean() <= 0.05:
        return Verdict(swapped, doubtful, evidence)
    return Verdict(none, none, f"{evidence} have opposite calls at {leaning:.0%} of markers", True)


def _samples(new: Genotypes, old: Genotypes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Calls as -1 to 1, for some lines of each set at runs of markers; and the new lines' names."""
    rows, old_rows = (evenly_spaced(len(g.lines), _MOST_LINES) for g in (new, old))
    called = np.flatnonzero(~np.isnan(new.dosage[rows[evenly_spaced(len(rows), 20)]]).all(axis=0))
    runs = evenly_spaced(-(-len(called) // _RUN), _MOST_MARKERS // _RUN)
    columns = called[np.isin(np.arange(len(called)) // _RUN, runs)]
    ours = new.dosage[np.ix_(rows, columns)].astype(float) - 1
    theirs = old.dosage[np.ix_(old_rows, columns)].astype(float) - 1
    known = (~np.isnan(theirs)).sum(axis=0) >= _POPULATION
    ours, theirs = ours[:, known], theirs[:, known]
    filled, old_filled = ((~np.isnan(x)).sum(axis=1) >= _LEAST_MARKERS for x in (ours, theirs))
    ours, theirs = ours[filled], theirs[old_filled]
    both = ~np.isnan(ours).all(axis=0) & ~np.isnan(theirs).all(axis=0)
    return ours[:, both], theirs[:, both], np.asarray(new.lines[rows[filled]])


def _by_frequency(ours: np.ndarray, theirs: np.ndarray, lines: np.ndarray) -> str:
    """What the allele frequencies hold against the new calls; "" if nothing."""
    mean, old_mean = np.nanmean(ours, axis=0), np.nanmean(theirs, axis=0)
    likeness, skew = _correlation(mean, old_mean), abs(old_mean)
    varied = np.nanvar(ours, axis=0).mean() > 0.8 * np.nanvar(theirs, axis=0).mean()
    population = varied and len(ours) >= _POPULATION
    if _one_family(theirs):
        return _within_one_family(ours, theirs, population)
    if population and likeness < -0.4 and likeness * np.sqrt(len(mean)) < -5:
        return f"their allele frequencies are reversed (correlation {likeness:.2f})"
    if (skew > 0.4).sum() < _LEAST_MARKERS / 2:
        return ""
    if _alike_but_for_swaps(ours, theirs):
        common = (mean * np.sign(old_mean))[skew > 0.4]
        mirrored, drifted = (common < -0.3).mean(), (abs(common) <= 0.3).mean()
        if mirrored > max(drifted, STRAY, 2 / len(common)) and (
            mirrored > 0.25 or not _in_phase(ours, theirs)
        ):
            return f"the rare allele is the common one at {mirrored:.0%} of the markers"
    segregating = skew[skew < 0.96]
    if len(segregating) < _LEAST_MARKERS or segregating.std() < 0.14:
        return ""  # one family's frequencies say nothing of other lines
    if (opposed := _reversed(ours, theirs)).mean() >= 0.2:
        return f"lines such as {some(lines[opposed], 3)} carry the rare allele at most markers"
    if _lacks_twos(ours, theirs):
        return "they have 1 where 2 is expected, as in a coding of 0/1 or in DArT's order"
    least = np.quantile([_correlation(line, old_mean) for line in theirs], 0.02)
    bound = min(0.2, 0.9 * least) if population else min(0.15, least - 0.35)
    unrelated = likeness < bound and least > 2 / np.sqrt(len(mean))
    if unrelated and not _in_phase(ours, theirs) and not _few_founders(theirs):
        return f"their allele frequencies are unrelated (correlation {likeness:.2f})"
    return ""


def _one_family(calls: np.ndarray) -> bool:
    """Whether lines are of one biparental cross: few rare alleles, and neighbours in step."""
    skew = abs(np.nanmean(calls, axis=0))
    if np.sum((skew > 0.8) & (skew < 0.96)) >= 0.15 * np.sum(skew < 0.96):
        return False
    neighbours = _with_next_marker(calls[:, skew < 0.8])
    return len(neighbours) >= _LEAST_MARKERS and bool(np.median(abs(neighbours)) > 0.7)


def _within_one_family(ours: np.ndarray, theirs: np.ndarray, population: bool) -> str:
    """What is held against the new calls where the reference is one family; "" if nothing.

    Selection moves a family's frequencies either way, so they count only if it seems unselected.
    It changes neither the markers that the parents share, nor the phase of the others.
    """
    mean, old_mean = np.nanmean(ours, axis=0), np.nanmean(theirs, axis=0)
    fixed = abs(old_mean) > 0.9
    mirrored = (mean * old_mean)[fixed] < -0.8
    if fixed.sum() >= _LEAST_MARKERS / 2 and mirrored.mean() > 0.9:
        return f"they have the other allele at {mirrored.mean():.0%} of the markers that are fixed"
    likeness = _correlation(mean, old_mean)
    if population and abs(old_mean[~fixed]).mean() < 0.22 and likeness < -0.4:
        return f"their allele frequencies are reversed (correlation {likeness:.2f})"
    same_cross = population and np.mean(abs(mean[~fixed]) < 0.9) > 0.9 and _one_family(ours)
    phases = _with_next_marker(ours[:, ~fixed]) * _with_next_marker(theirs[:, ~fixed])
    turned = phases[abs(phases) > 0.5] < 0
    if same_cross and turned.sum() > max(0.1 * len(turned), 10):
        return f"they are of the same cross, but {turned.mean():.0%} of neighbours differ in phase"
    return ""


def _with_next_marker(calls: np.ndarray) -> np.ndarray:
    """Each marker's correlation with the next."""
    scores = _standardised(calls)
    return (scores[:, 1:] * scores[:, :-1]).sum(axis=0)


def _standardised(calls: np.ndarray) -> np.ndarray:
    """Each marker centred and of unit length, so that products of columns are correlations."""
    centred = np.nan_to_num(calls - np.nanmean(calls, axis=0))
    return centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-12)


def _closest_markers(calls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The markers' correlations, with zero on the diagonal, and each marker's closest other."""
    scores = _standardised(calls)
    correlations = scores.T @ scores
    np.fill_diagonal(correlations, 0)
    return correlations, abs(correlations).argmax(axis=1)


def _linked_otherwise(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether both sets have tightly linked markers, and each set's are unlinked in the other.

    Founders differ in phase and in frequency, but not in the map. Shuffled names do this.
    """
    common = (abs(np.nanmean(ours, axis=0)) < 0.7) & (abs(np.nanmean(theirs, axis=0)) < 0.7)
    if len(ours) < 2 * _POPULATION or common.sum() < 2 * _LEAST_MARKERS:
        return False
    sets = [_closest_markers(calls[:, common]) for calls in (ours, theirs)]
    for (own, closest), (other, _) in (sets, sets[::-1]):
        tight = np.flatnonzero(abs(own).max(axis=1) > 0.8)
        if len(tight) < max(_LEAST_MARKERS, 0.3 * len(own)):
            return False
        there = other[tight, closest[tight]] ** 2
        if there.mean() > 1.5 * np.mean(other**2):
            return False
    return True


def _alike_but_for_swaps(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether both sets are of one population: the frequencies of the minor alleles match."""
    skew, old_skew = abs(np.nanmean(ours, axis=0)), abs(np.nanmean(theirs, axis=0))
    return len(ours) >= _POPULATION and _correlation(skew, old_skew) > 0.65


def _reversed(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The lines that oppose the mean call all along the genome, beyond any line of the reference.

    A line's slope on the mean call is about 1, or -1 where the other allele is counted.
    """
    old_mean = np.nanmean(theirs, axis=0)
    usual, slopes = (
        np.nan_to_num(calls) @ old_mean / np.maximum(~np.isnan(calls) @ old_mean**2, 1e-9)
        for calls in (theirs, ours)
    )
    stretches = np.array_split(np.nan_to_num(ours) * old_mean, 10, axis=1)
    opposed = np.mean([stretch.sum(axis=1) < 0 for stretch in stretches], axis=0)
    return (slopes < min(usual.min() - 0.2, -2 * usual.std(), -0.4)) & (opposed >= 0.9)


def _lacks_twos(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether 2 is far rarer than even hybrids would show, while 0 is as common as ever."""
    frequency = np.nanmean(theirs, axis=0) / 2 + 0.5
    called = (~np.isnan(ours)).sum(axis=0)
    common = frequency > 0.5 if (frequency > 0.5).sum() >= _LEAST_MARKERS else frequency > 0
    expected = (called * frequency**2)[common].sum()
    zeros = (ours == -1).sum() / max((theirs == -1).mean(axis=0) @ called, 1)
    twos, ones = ((ours[:, common] > 0.5).sum(), (ours[:, common] == 0).sum())
    return expected >= 20 and twos < 0.4 * expected and ones > 3 * twos and zeros > 0.85


def _few_founders(theirs: np.ndarray) -> bool:
    """Whether one principal component dominates, as with two or three families."""
    centred = np.nan_to_num(theirs - np.nanmean(theirs, axis=0))
    variances = np.linalg.eigvalsh(centred @ centred.T)
    return variances[-1] > 0.22 * variances.sum()


def _in_phase(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether markers that go together in the reference still do.

    That clears a file of scattered swaps and of shuffled names. The opposite proves nothing, since
    other founders have other phases.
    """
    old_mean = np.nanmean(theirs, axis=0)
    common = (abs(old_mean) < 0.8) & (np.nanstd(theirs, axis=0) > 0.3)
    if len(theirs) < 50 or common.sum() < _LEAST_MARKERS:
        return False
    correlations, twins = _closest_markers(theirs[:, common])
    strongest = correlations[np.arange(len(twins)), twins]
    tight, calls = abs(strongest) > 0.9, np.rint(ours[:, common])
    phases = (calls * calls[:, twins] * np.sign(strongest))[:, tight]
    homozygous = abs(phases) == 1
    return homozygous.any(axis=0).sum() >= 20 and (phases[homozygous] == 1).mean() > 0.9


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Over the places where `first` is called; 0 where either is constant."""
    known = ~np.isnan(first)
    first, second = (x[known] - x[known].mean() for x in (first, second))
    return first @ second / max(np.sqrt((first @ first) * (second @ second)), 1e-12)
