"""Checks and other lines without genotypes, as further places among the lines of a factor model.

They load on the same factors, so they link the trials' means and their correlations. In each term
of the markers they are the average line, and they have an own part like any line. One more source
stands for their unknown markers. Its K is zero for genotyped lines, and I + 11' among the others,
so that they may differ as a group. Its variances are its own and count toward no reported one, so
checks that are far from the rest do not widen the genetic variance.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from bayesgp.model.factors.structure import Source
from bayesgp.model.trial_prior import UNGENOTYPED
from bayesgp.terms.term import Term


def sources_with_ungenotyped(terms: list[Term], centre: np.ndarray) -> list[Source]:
    """Those of the `terms`, and then the further one. `centre` averages the genotyped lines, and
    any place beyond those is of a line without genotypes."""

    def among(term: Term, places: np.ndarray) -> np.ndarray:
        other, means = places >= len(centre), term.kernel.times(centre)
        lines = np.where(other, 0, places)
        block = term.kernel.block(lines) / term.scale
        row = np.where(other, centre @ means, means[lines]) / term.scale
        block[other], block[:, other] = row, row[:, None]
        return block

    def unknown(places: np.ndarray) -> np.ndarray:
        other = 1.0 * (places >= len(centre))
        return np.diag(other) + np.outer(other, other)

    sources = [
        replace(Source.of(term), among=None if term.independent else partial(among, term))
        for term in terms
    ]
    return [*sources, Source(UNGENOTYPED, unknown, apart=True)]
