"""The move between two strata with factors, where the places of one lie within the other's.

Many traits, or one that is nearly a sum of others, fix the plots' scores once the lines' values are
given, and those values once the scores are. So the two move together. With Λ and H the inner
stratum's loadings and variances, an outer source's white values T gain ΛΔ, and each inner place's
scores lose its outer place's part of ΔM, where M takes white values to levels. No fitted value
changes, and T has the covariance G among columns, so Δ is normal with the precision

    Λ'G⁻¹Λ ⊗ I + H⁻¹ ⊗ MNM',

where N counts the inner places of each level. Both factors are diagonalised, the second only once.
"""

from itertools import combinations

import numpy as np

from bayesgp.inference.factors.slots import times
from bayesgp.inference.factors.strata import FactorState, Prepared
from bayesgp.linalg.matrices import indicator


class Nesting:
    """That of a `source` of an `outer` stratum, which is `prepared`. `level` has the outer level of
    each of the `inner` stratum's."""

    def __init__(
        self,
        prepared: Prepared,
        outer: FactorState,
        source: int,
        inner: FactorState,
        level: np.ndarray,
    ) -> None:
        self._outer, self._source, self._inner, self._level = outer, source, inner, level
        self._sizes, self._maps = np.bincount(level), None
        self._sums = indicator(level, np.ones(len(level)), (len(self._sizes), len(level)))
        if source != outer.scores.own:
            spectrum, axes = prepared.bases[source].among_levels
            across = (axes * np.sqrt(spectrum)).T
            self._sizes, turn = np.linalg.eigh(across * self._sizes @ across.T)
            self._maps = [own.astype(np.float32) for own in (turn, across.T @ turn)]

    def trade(self, rng: np.random.Generator) -> None:
        """Draw Δ and apply it, after a whole step of both strata."""
        outer, source, inner = self._outer, self._source, self._inner
        sums = outer.table(source, rng) + outer.loadings.values @ outer.scores.white[source]
        sds, scores = inner.scores.spreads[0, ..., None] ** 0.5, inner.scores.white[0]
        loadings = inner.loadings.values * sds.mT
        weighed = np.linalg.solve(outer.parameters.covariances[source], loadings).mT
        sizes, axes = np.linalg.eigh(weighed @ loadings)
        totals = (self._sums @ np.vstack([*scores / sds]).T).T.reshape(*scores.shape[:2], -1)
        pull, push = weighed @ sums, totals
        if self._maps:
            pull, push = times(pull, self._maps[0]), times(push, self._maps[1])
        precision = np.maximum(sizes[..., None] + self._sizes, 1e-12)
        drawn = axes.mT @ (push - pull) + np.sqrt(precision) * rng.standard_normal(pull.shape)
        white = lost = axes @ (drawn / precision)
        if self._maps:
            white, lost = (times(white, own.T) for own in self._maps)
        outer.split(source, sums + loadings @ white, rng)
        inner.scores.put(0, scores - sds * lost.take(self._level, axis=2))


def nestings(prepared: list[Prepared], states: list) -> list[Nesting]:
    """Those of each source that has specific parts, among strata that are `prepared`."""
    found = []
    factored = [pair for pair in zip(prepared, states, strict=True) if pair[0].stratum.factors]
    for (above, outer), (below, inner) in combinations(factored, 2):
        first = np.unique(below.stratum.place, return_index=True)[1]
        level = np.searchsorted(above.stratum.recorded, above.stratum.place[first])
        found += [Nesting(above, outer, own, inner, level) for own in outer.specifics.variances]
    return found
