"""Whether two sets of dosages count the same alleles, judged from the calls themselves.

Lines that both sets hold decide it marker by marker. Without them, allele frequencies are the
evidence, with the linkage among markers.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesgp.errors import some
from bayesgp.io.alleles import flip
from bayesgp.io.frequencies import STRAY, alike_but_for_swaps, correlation, frequency_evidence
from bayesgp.io.genotypes import Genotypes, evenly_spaced
from bayesgp.io.marker_correlations import LEAST_MARKERS, POPULATION, linked_otherwise, one_family
from bayesgp.io.names import match_names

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
        """The `genotypes`, in place, with swapped markers recounted and doubtful ones blank."""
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

    The result says which markers to recount, or why the file must be refused. `named` says that
    both files name their alleles, which frequencies alone never overrule.
    """
    panel = ~old.markers["fixed_only"].to_numpy(bool)  # genes come from a sheet of their own
    if verdict := _by_shared_lines(new, old):
        return replace(verdict, swapped=verdict.swapped & panel, doubtful=verdict.doubtful & panel)
    none = np.zeros_like(panel)
    calls, old_calls, lines = _samples(new, old)
    if calls.shape[1] < LEAST_MARKERS or len(old_calls) < 2 * POPULATION:
        return Verdict(none, none)
    evidence = frequency_evidence(calls, old_calls, lines)
    if not evidence and correlation(np.nanmean(calls, axis=0), np.nanmean(old_calls, axis=0)) > 0.3:
        return Verdict(none, none, "their allele frequencies")
    if not evidence and linked_otherwise(calls, old_calls):
        evidence = "the markers that are linked in them are not those linked in the others"
    mirrored = evidence and alike_but_for_swaps(calls, old_calls) and not one_family(old_calls)
    if mirrored and not named and not frequency_evidence(-calls, old_calls, lines):
        return Verdict(panel, none, "their allele frequencies")
    return Verdict(none, none, evidence, refused=bool(evidence))


def _by_shared_lines(new: Genotypes, old: Genotypes) -> Verdict | None:
    """None unless some lines are the same in both sets: a name alone does not show that."""
    matches = match_names(new.lines, old.lines)
    rows = np.flatnonzero(matches.found)
    if not len(rows):
        return None
    rows = rows[evenly_spaced(len(rows), 60)]
    calls, old_calls = np.rint(new.dosage[rows]) - 1, np.rint(old.dosage[matches.index[rows]]) - 1
    agree, oppose = ((calls * old_calls == sign).sum(axis=0) for sign in (1, -1))
    low, high = (((old_calls == sign) & ~np.isnan(calls)).sum(axis=0) for sign in (-1, 1))
    none, compared = np.zeros(len(agree), bool), low + high
    if compared.sum() < LEAST_MARKERS:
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
    calls = new.dosage[np.ix_(rows, columns)].astype(float) - 1
    old_calls = old.dosage[np.ix_(old_rows, columns)].astype(float) - 1
    known = (~np.isnan(old_calls)).sum(axis=0) >= POPULATION
    calls, old_calls = calls[:, known], old_calls[:, known]
    filled, old_filled = ((~np.isnan(x)).sum(axis=1) >= LEAST_MARKERS for x in (calls, old_calls))
    calls, old_calls = calls[filled], old_calls[old_filled]
    both = ~np.isnan(calls).all(axis=0) & ~np.isnan(old_calls).all(axis=0)
    return calls[:, both], old_calls[:, both], np.asarray(new.lines[rows[filled]])
