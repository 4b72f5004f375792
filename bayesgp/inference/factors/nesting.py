"""The move between two strata with factors, where the places of one lie within the other's.

Many traits, or one that is nearly a sum of others, fix the plots' scores once the lines' values are
given, and those values once the scores are. So the two move together. With Λ and H the inner
stratum's loadings and variances, an outer source's white values T gain ΛΔ, and each inner place's
scores lose its outer place's part of ΔM, where M takes white values to levels. No fitted value
changes, and T has the covariance G among columns, so Δ is normal with the precision

    Λ'G⁻¹Λ ⊗ I + H⁻¹ ⊗ MNM',

where N counts the inner places of each level. Both factors are diagonalised, the second only once.

Where a record takes different multiples of the two strata, its fitted value does change. The
records of a level and a column then give ΛΔM some precision q. Noise is added that makes this up to
N times the column's largest q/N, as filling in missing records would, so the form stays the same.
"""

from itertools import combinations

import numpy as np

from bayesgp.inference.factors.slots import times
from bayesgp.inference.factors.strata import FactorState, Prepared
from bayesgp.linalg.matrices import indicator


class Nesting:
    """That of a `source` of an `outer` stratum, which is `prepared`. `level` has the outer level of
    each of the `inner` stratum's. `gap` is each record's outer multiple less its inner one."""

    def __init__(
        self,
        prepared: Prepared,
        outer: FactorState,
        source: int,
        inner: FactorState,
        level: np.ndarray,
        gap: np.ndarray,
    ) -> None:
        self._outer, self._source, self._inner, self._level = outer, source, inner, level
        self._sizes, self._maps = np.bincount(level), None
        self._sums = indicator(level, np.ones(len(level)), (len(self._sizes), len(level)))
        self._gap = gap if gap.any() else None
        if gap.any():
            slots, weight = outer.slots, prepared.weight
            self._weighed = indicator(slots.of_record, weight * gap, (len(slots.weight), len(gap)))
            precision = slots.table((self._weighed @ gap)[None])[0]
            self._bound = (precision / self._sizes).max(axis=1)
            self._lacking = np.sqrt(abs(np.outer(self._bound, self._sizes) - precision))
        if source != outer.scores.own:
            spectrum, axes = prepared.bases[source].among_levels
            across = (axes * np.sqrt(spectrum)).T
            self._sizes, turn = np.linalg.eigh(across * self._sizes @ across.T)
            self._maps = [own.astype(np.float32) for own in (turn, across.T @ turn)]

    def trade(self, errors: np.ndarray, residual: np.ndarray, rng: np.random.Generator) -> None:
        """Draw Δ and apply it, after a whole step of both strata. The records' `errors`, whose
        variances are `residual`, are kept up to date."""
        outer, source, inner = self._outer, self._source, self._inner
        sums = outer.table(source, rng) + outer.loadings.values @ outer.scores.white[source]
        sds, scores = inner.scores.spreads[0, ..., None] ** 0.5, inner.scores.white[0]
        loadings = inner.loadings.values * sds.mT
        weighed = np.linalg.solve(outer.parameters.covariances[source], loadings).mT
        push = (self._sums @ np.vstack([*scores / sds]).T).T.reshape(*scores.shape[:2], -1)
        pull, whiten = weighed @ sums, np.eye(len(sds[0]))
        if self._gap is not None:
            noise = self._lacking * rng.standard_normal(sums.shape) * residual[..., None] ** 0.5
            over = loadings.mT / residual[:, None]
            push += over @ (outer.slots.table((self._weighed @ errors.T).T) + noise)
            whiten = np.linalg.inv(np.linalg.cholesky(whiten + over * self._bound @ loadings))
        sizes, axes = np.linalg.eigh(whiten @ weighed @ loadings @ whiten.mT)
        axes = whiten.mT @ axes
        if self._maps:
            pull, push = times(pull, self._maps[0]), times(push, self._maps[1])
        precision = np.maximum(sizes[..., None] + self._sizes, 1e-12)
        drawn = axes.mT @ (push - pull) + np.sqrt(precision) * rng.standard_normal(pull.shape)
        white = lost = axes @ (drawn / precision)
        if self._maps:
            white, lost = (times(white, own.T) for own in self._maps)
        outer.split(source, sums + loadings @ white, rng)
        inner.scores.put(0, scores - sds * lost.take(self._level, axis=2))
        if self._gap is not None:
            errors -= self._gap * outer.slots.pick(loadings @ lost)[:, outer.slots.of_record]


def nestings(prepared: list[Prepared], states: list) -> list[Nesting]:
    """Those of each source that has specific parts, among strata that are `prepared`."""
    found = []
    factored = [pair for pair in zip(prepared, states, strict=True) if pair[0].stratum.factors]
    for (above, outer), (below, inner) in combinations(factored, 2):
        first = np.unique(below.stratum.place, return_index=True)[1]
        level = np.searchsorted(above.stratum.recorded, above.stratum.place[first])
        gap = above.slots.multiple - below.slots.multiple
        for source in outer.specifics.variances:
            found.append(Nesting(above, outer, source, inner, level, gap))
    return found
