"""Moves of the loci at one θ. Each is reversible for their posterior, with the effects integrated
out, whatever the proposals are. Those are learnt only between runs of sweeps.

| Move | Changes | By |
|---|---|---|
| `refresh` | adds, drops and swaps loci that have no interaction | Gibbs, in a random pool |
| `relink` | which loci interact, and their sizes | Gibbs |
| `birth_death` | adds, drops or swaps an interaction, with one or both loci | Metropolis-Hastings |
| `shift` | the marker of a locus that interacts | Metropolis-Hastings |

Only `birth_death` can find two genes that have no effect but together.
"""

from collections.abc import Sequence
from itertools import combinations
from math import log, perm

import numpy as np

from bayesgp.inference.loci.regression import Regression, Stepwise
from bayesgp.inference.loci.scan import Scan
from bayesgp.inference.loci.state import Active
from bayesgp.model.loci import SIZE_CHANCES, SIZES, Loci

_SPARE = 28  # markers in the pool beyond the number of slots
_LINKS_TRIED = 10
_OFTEN = 0.3  # loci that interact, in the average state
_BIRTH, _DEATH = 0, 1  # the third kind of `birth_death` does both
_SIZE_ENDS = np.cumsum(SIZE_CHANCES)


class LociMoves:
    """The moves of some `loci`, on units whose lines are `unit_line`. `explore` comes first."""

    def __init__(self, loci: Loci, unit_line: np.ndarray) -> None:
        self.scan, self._most = Scan(loci, unit_line), loci.most
        self._log_prior = loci.log_prior
        self._log_marker = -log(loci.candidates.sum())
        self._searched, self._linked = self.scan.even(), True
        self._pool = self._anchors = _Choice(self._searched)

    def sweep(self, regression: Regression, active: Active, rng: np.random.Generator) -> Active:
        """Each move in turn, forward or backward, so that the whole is reversible too."""
        moves = [self.refresh, self.relink, self.birth_death, self.shift]
        moves += [self.birth_death] * self._linked
        for move in moves if rng.random() < 0.5 else reversed(moves):
            active = move(regression, active, rng)
        return active

    def explore(
        self, regression: Regression, active: Active, rng: np.random.Generator, pairs: bool
    ) -> Active:
        """Find the clear loci, with proposals that change as they go: this is for a warm-up. With
        `pairs`, it searches all pairs of markers first."""
        self.scan.calibrate(regression, rng)
        if pairs:
            self.search_pairs(regression, active)
        wanted = []
        for _ in range(15):
            wanted.append(self.wanted(regression, active, rng))
            self.learn(np.mean(wanted, axis=0))
            active = self.sweep(regression, active, rng)
            for _ in range(4 * pairs):
                active = self.birth_death(regression, active, rng)
        return active

    def wanted(
        self, regression: Regression, active: Active, rng: np.random.Generator
    ) -> np.ndarray:
        """Each marker's chance of taking the place of a random locus, or a new one."""
        slots = [*active.loci, -1]
        rest = active.without([slots[rng.integers(len(slots))]])
        return self.scan.chances(self.scan.log_factors(regression, rest))

    def learn(self, wanted: np.ndarray) -> None:
        """Fill the pools from now on by the mean of what was `wanted`."""
        self._pool = _Choice(0.85 * wanted + 0.15 * self.scan.even())

    def favour(self, seen: Sequence[Active]) -> None:
        """Start half the new pairs from now on at markers that interact in the states `seen`, and
        try twice as many if there are often some."""
        markers = [own.marker(slot) for own in seen for slot in own.partners]
        self._linked = len(markers) > _OFTEN * len(seen)
        if markers:
            weights = np.sqrt(np.bincount(markers, minlength=len(self._anchors.chances)))
            self._anchors = _Choice((self._searched + weights / weights.sum()) / 2)

    def search_pairs(self, regression: Regression, active: Active) -> None:
        """Start new pairs from now on at markers that seem to have a partner."""
        found = self.scan.best_partners(regression, Active(active.loci))
        sure = -2 * self._log_marker  # so that the clearest pair does not hide the others
        self._searched = self.scan.chances(np.minimum(found, sure))
        self._anchors = _Choice(self._searched)

    def refresh(self, regression: Regression, active: Active, rng: np.random.Generator) -> Active:
        """The loci without links join markers drawn from ρ, in a pool of fixed size. Each slot in
        turn takes one of the n that are free, or none. A marker's weight is its posterior odds over
        nρ, which makes this a Gibbs step for the loci and the pool together."""
        held = active.without(active.loci.keys() - active.partners.keys())
        free = [slot for slot in active.loci if slot not in held.loci]
        size = self._most + _SPARE
        markers = [*map(active.marker, free), *self._pool.draw(rng, size - len(free)).tolist()]
        steps = Stepwise(regression, [*((marker,) for marker in markers), *held.columns])
        taken = {slot: (place, active.loci[slot][1]) for place, slot in enumerate(free)}
        for entered in [*taken.values(), *enumerate(held.sizes, size)]:
            steps.enter(*entered)
        log_ratios, choice = self._log_marker - np.log(self._pool.chances[markers]), None
        for slot in rng.permutation(self._most).tolist():
            if slot in held.loci:
                continue
            if slot in taken:
                steps.leave(*taken.pop(slot))
                choice = None
            if choice is None:
                loci, links = len(held.loci) + len(taken), len(held.links)
                prior = self._log_prior(loci + 1, links) - self._log_prior(loci, links)
                weights = log_ratios + (prior - log(size - len(taken)))
                weights[[place for place, _ in taken.values()]] = -np.inf
                choice = _Choice.or_none(steps.log_odds(slice(size)) + weights[:, None])
            if chosen := choice.draw(rng):
                taken[slot], choice = divmod(int(chosen) - 1, len(SIZES)), None
                steps.enter(*taken[slot])
        return held.changed({slot: (markers[place], own) for slot, (place, own) in taken.items()})

    def relink(self, regression: Regression, active: Active, rng: np.random.Generator) -> Active:
        """Some pairs of loci in turn take an interaction of some size, or none."""
        if len(active.loci) < 2:
            return active
        pairs, links = [*combinations(sorted(active.loci), 2)], dict(active.links)
        tried = [pairs[place] for place in rng.permutation(len(pairs))[:_LINKS_TRIED]]
        every = {
            link: place
            for place, link in enumerate({**links, **dict.fromkeys(tried)}, len(active.loci))
        }
        steps = Stepwise(
            regression, [*active.columns[: len(active.loci)], *map(active.column, every)]
        )
        for entered in enumerate(active.sizes):
            steps.enter(*entered)
        prior = self._log_prior(len(active.loci), 1) - self._log_prior(len(active.loci), 0)
        for link in tried:
            if link in links:
                steps.leave(every[link], links.pop(link))
            if chosen := _Choice.or_none(steps.log_odds(every[link]) + prior).draw(rng):
                links[link] = int(chosen) - 1
                steps.enter(every[link], links[link])
        return Active(active.loci, links)

    def birth_death(
        self, regression: Regression, active: Active, rng: np.random.Generator
    ) -> Active:
        """A new locus that interacts with an old one, or two new ones that interact; or the
        reverse; or one such pair in place of another, as when two pairs mark the same lines."""
        both, kind = bool(rng.random() < 0.5), rng.integers(3)
        old = new = active, 0.0
        rest = active
        if kind != _BIRTH:
            if not (leaves := _leaves(active, both)):
                return active
            leaf = leaves[rng.integers(len(leaves))]
            (anchor,) = active.partners[leaf]
            rest = active.without([leaf, anchor][: 1 + both])
            partners = self._partners(regression, rest, [active.marker(anchor)])
            old, new = (active, self._log_growth(active, leaf, both, partners)), (rest, 0.0)
        if kind != _DEATH:
            empty = rng.permutation([s for s in range(self._most) if s not in rest.loci]).tolist()
            if len(empty) < 1 + both or not (both or rest.loci):
                return active
            leaf, anchor = empty[0], empty[1] if both else int(rng.choice([*rest.loci]))
            sizes = np.searchsorted(_SIZE_ENDS, rng.random(3)).tolist()
            first = (int(self._anchors.draw(rng)), sizes[0]) if both else rest.loci[anchor]
            partners = self._partners(regression, rest, first[:1])
            loci = {anchor: first, leaf: (int(partners.draw(rng)), sizes[1])}
            grown = rest.changed(loci, {(min(leaf, anchor), max(leaf, anchor)): sizes[2]})
            new = grown, self._log_growth(grown, leaf, both, partners)
        before, after = (self._log_density(regression, own) - chance for own, chance in (old, new))
        return new[0] if after - before > -rng.standard_exponential() else active

    def shift(self, regression: Regression, active: Active, rng: np.random.Generator) -> Active:
        """A locus keeps its interactions, and takes a marker from a scan. Or it, or one of those
        interactions, takes a size from the prior."""
        if not active.links:
            return active
        slot = int(rng.choice([*active.partners]))
        (old, size), others = active.loci[slot], active.partners[slot]
        if rng.random() < 0.75:
            choice = self._partners(
                regression, active.without([slot]), [*map(active.marker, others)]
            )
            new = int(choice.draw(rng))
            moved, gain = (
                active.changed({slot: (new, size)}),
                log(choice.chances[old] / choice.chances[new]),
            )
        else:
            link = tuple(sorted((slot, int(rng.choice(others)))))
            sizes = np.searchsorted(_SIZE_ENDS, rng.random(2)).tolist()
            moved, gain = active.changed({slot: (old, sizes[0])}, {(link[0], link[1]): sizes[1]}), 0
        gain += regression.log_factor(moved) - regression.log_factor(active)
        return moved if gain > -rng.standard_exponential() else active

    def _partners(self, regression: Regression, rest: Active, markers: Sequence[int]) -> "_Choice":
        return _Choice(self.scan.chances(self.scan.log_factors(regression, rest, markers)))

    def _log_growth(self, grown: Active, leaf: int, both: bool, partners: "_Choice") -> float:
        """The log of the chance of this `leaf`'s birth, over that of its death."""
        (anchor,), before = grown.partners[leaf], len(grown.loci) - 1 - both
        chance = self._anchors.chances[grown.marker(anchor)] if both else 1 / before
        chance *= partners.chances[grown.marker(leaf)] / perm(self._most - before, 1 + both)
        return log(chance * len(_leaves(grown, both)))

    def _log_density(self, regression: Regression, active: Active) -> float:
        """Without the sizes' prior, from which new sizes are proposed."""
        prior = self._log_prior(len(active.loci), len(active.links))
        return prior + len(active.loci) * self._log_marker + regression.log_factor(active)


def _leaves(active: Active, both: bool) -> list[int]:
    """The loci with one link; with `both`, only those whose partner has no other."""
    ends = {slot: own[0] for slot, own in active.partners.items() if len(own) == 1}
    return [slot for slot, partner in ends.items() if partner in ends or not both]


class _Choice:
    """Draws places in proportion to their `chances`."""

    def __init__(self, chances: np.ndarray) -> None:
        self.chances, self._ends = chances, chances.cumsum()

    @classmethod
    def or_none(cls, log_odds: np.ndarray) -> "_Choice":
        """Place 0 is none, and the others have these odds against it."""
        every = np.concatenate(([0.0], log_odds.ravel()))
        return cls(np.exp(every - every.max()))

    def draw(self, rng: np.random.Generator, count: int | None = None) -> np.ndarray:
        """One place, or `count` of them."""
        return self._ends.searchsorted(rng.random(count) * self._ends[-1], "right")
