"""The variance among the inbred progeny of a cross.

Let a hold the markers' effects, and d half the difference of the parents' dosages. A progeny's
dosage at marker k is the midparent's ± d_k, and the signs at two markers have correlation ρ. For
doubled haploids ρ = 1 - 2r = exp(-2x) at x Morgans (Haldane); repeated selfing gives
ρ = (1 - 2r)/(1 + 2r). The progeny's variance is (d∘a)'ρ(d∘a).

That is linear in aa', so its posterior mean for all pairs at once comes from B = X(ρ∘E[aa'])X',
as (B_ii + B_jj - 2B_ij)/4, at the cost of one relationship matrix.

A parent's own uncertainty adds to this, marker by marker as its phase is not known: a²/2 where it
is heterozygous, and a²x(2 - x)/4 where a call is missing or imputed, with x its expected dosage.

Imputation errs in each parent separately, which makes like parents differ. So a cross's variance is
scaled down wherever the markers called in both parents segregate less than the rest.
"""

import numpy as np

from bayesgp import cores
from bayesgp.breeding.linkage import Linkage
from bayesgp.data.coding import chunks

PROGENY = ("dh", "ril")
_ROWS = 2048  # of a chromosome's correlations, at a time


class Progeny:
    """`dosage` is parents × markers and `effects` draws × markers. `means` stands in for missing
    calls, and `sets` gives each marker a number by which variances are reported. `called`
    marks the dosages that were not imputed, if some were."""

    def __init__(
        self,
        dosage: np.ndarray,
        means: np.ndarray,
        effects: np.ndarray,
        linkage: Linkage,
        sets: np.ndarray,
        progeny: str,
        called: np.ndarray | None = None,
    ) -> None:
        filled = np.where(np.isnan(dosage), means.astype(np.float32), dosage)
        self._own = filled * (2 - filled) / 4 * (1 + (dosage == 1).astype(np.float32))
        self.centred = filled - means.astype(np.float32)
        self._effects = np.ascontiguousarray(effects.T)
        self._selfed = progeny == "ril"
        self._morgans = linkage.morgans.astype(np.float32)
        self._sets = np.eye(sets.max() + 1, dtype=np.float32)[sets]
        names = np.unique(linkage.chromosome)
        self._chromosomes = [np.flatnonzero(linkage.chromosome == n) for n in names if n >= 0]
        self._loose = np.flatnonzero(linkage.chromosome < 0)
        self._confirmed = np.broadcast_to(np.float32(1), (len(dosage), len(dosage)))
        if called is not None and not called.all():
            self._confirmed = self._confirmed_shares(called.astype(np.float32))

    def mean_variances(self) -> np.ndarray:
        """Parents × parents: the posterior mean of each cross's variance."""
        effects, centred = self._effects, self.centred
        draws = effects.shape[1]
        squares = np.vecdot(effects, effects) / draws

        def weighted(job: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
            members, part = job
            moments = effects[members] @ effects[part].T / draws * self._correlation(members, part)
            return centred.take(members, axis=1) @ moments

        jobs = [(members, part) for members in self._chromosomes for part in chunks(members)]
        moved = centred * squares  # right as it stands for the unlinked markers
        for (_, part), block in zip(jobs, cores.stream(weighted, jobs), strict=True):
            moved[:, part] = block
        products = moved @ centred.T
        each = np.diag(products) / 4 + self._own @ squares
        products /= -2
        products += each
        products += each[:, None]
        products *= self._confirmed
        return np.maximum(products, 0, out=products)

    def variances(self, first: int, second: int) -> np.ndarray:
        """Sets × draws of the variance of one cross."""
        half = (self.centred[first] - self.centred[second]) / 2
        alone = self._own[first] + self._own[second]
        alone[self._loose] += half[self._loose] ** 2
        some = np.flatnonzero(alone)
        total = (self._sets[some].T * alone[some]) @ self._effects[some] ** 2
        for members in self._chromosomes:
            differing = members[half[members] != 0]
            steps, effects = half[differing], self._effects[differing]
            for start in range(0, len(differing), _ROWS):
                rows = slice(start, start + _ROWS)
                linked = self._correlation(differing[rows], differing) * steps @ effects
                linked *= effects[rows]
                total += self._sets[differing[rows]].T * steps[rows] @ linked
        return total * self._confirmed[first, second]

    def _confirmed_shares(self, called: np.ndarray) -> np.ndarray:
        """Parents × parents: how much the markers called in both segregate, over how much all do,
        up to 1. One marker of the average joins the former, for pairs that have none in common."""
        alone, known = self.centred**2 / 4 + self._own, self.centred * called
        each = alone.sum(axis=1)
        overall = (each + each[:, None] - self.centred @ self.centred.T / 2) / called.shape[1]
        overall = np.maximum(overall, 1e-12)
        one_side = (alone * called) @ called.T
        shared = np.maximum(one_side + one_side.T - known @ known.T / 2, 0)
        return np.minimum((shared + overall) / (called @ called.T + 1) / overall, 1)

    def _correlation(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        rho = np.exp(-2 * abs(self._morgans[rows][:, None] - self._morgans[columns]))
        return rho / (2 - rho) if self._selfed else rho
