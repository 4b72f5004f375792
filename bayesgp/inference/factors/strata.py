"""The state of one stratum, for a team of chains, and its step given all the others.

1. Given the scores, the columns are independent regressions. Those give the loadings, with the
   specific parts of one source integrated out. Then each source's specific parts are drawn.
2. Given the loadings, the scores and their variances are drawn.
3. Moves that change no fitted value: between scores and specific parts, and scores and loadings.
   Without these, precise records would hold each of the two where the other is.
"""

from dataclasses import replace

import numpy as np

from bayesgp.inference.factors.loadings import Loadings
from bayesgp.inference.factors.scores import Scores
from bayesgp.inference.factors.slots import Basis, Slots, neighbours, times
from bayesgp.inference.factors.specifics import Specifics
from bayesgp.inference.factors.variances import Variances
from bayesgp.model.factors.prior import StratumParameters
from bayesgp.model.factors.structure import Stratum, Structure

_OVERHEAD = 1e6  # the rest of a draw of the scores, in entries of a matrix that it could turn by


class Prepared:
    """What all the chains share of one `stratum`."""

    def __init__(self, structure: Structure, stratum: Stratum) -> None:
        self.stratum, self.laws, self.slots = stratum, structure.laws, Slots(structure, stratum)
        self.bases = [Basis(source, stratum, self.slots) for source in stratum.sources]
        self.pairs, self.weight = neighbours(stratum, self.bases), structure.weight
        # Turning many large columns to a kernel's axes costs far more than a draw of the scores.
        # The scores' variances mix slowest, so that draw is then repeated.
        turning = np.sum(self.slots.counts**2.0) * any(own.among for own in stratum.sources)
        self.repeats = max(1, round(turning / (len(stratum.recorded) ** 2 + _OVERHEAD) / 3))
        self.means: dict[int, np.ndarray] = {}  # see `Scores.recentre`
        for place, source in enumerate(stratum.sources * (stratum.factors > 0)):
            if stratum.multiple is not None:
                continue
            if source.among:
                spectrum, axes = self.bases[place].among_levels
                rows = axes.sum(axis=0, keepdims=True)
                if (abs(rows[0, spectrum == 0]) > 1e-3).any():  # K has no constant values
                    continue
                rows = rows / np.sqrt(np.where(spectrum > 0, spectrum, np.inf))
            else:
                group = (
                    (0 * stratum.recorded)
                    if stratum.group is None
                    else stratum.group[stratum.recorded]
                )
                rows = 1.0 * (np.unique(group)[:, None] == group)
            self.means[place] = rows / np.linalg.norm(rows, axis=1, keepdims=True)


class PlainState:
    """That of a stratum with no factors. `values` is the sum of all its parts in each slot."""

    def __init__(self, prepared: Prepared, residual: Variances, rng: np.random.Generator) -> None:
        self.slots, self._bases = prepared.slots, prepared.bases
        self.specifics = Specifics(
            prepared.stratum, self.slots, self._bases, prepared.laws, residual, rng
        )
        self.values = np.zeros((len(residual.logs), len(self.slots.column)))

    @property
    def parameters(self) -> StratumParameters:
        """A copy of them, with a first axis of chains."""
        specific = map(self.specifics.variances.get, range(len(self._bases)))
        return StratumParameters(None, [], [own and own.values for own in specific])

    @property
    def present(self) -> np.ndarray:
        """Which columns have the first source at all."""
        return self.slots.total(self._bases[0].sizes) > 0

    def step(self, target: np.ndarray, whole: bool, rng: np.random.Generator) -> np.ndarray:
        """Move it all, given the slots' `target` means. The columns' means move too, and each
        slot's share of that is given. With `whole`, the specific parts are drawn at every level."""
        rows = self._bases[0].rotate(np.stack([np.ones_like(target), target], axis=1))
        precision, linear = np.moveaxis(self.specifics.products(0, rows)[:, :, 0], 2, 0)
        shift = self.slots.spread(rng.normal(linear / precision, precision**-0.5))
        self.specifics.draw(0, rows[:, 1] - shift * rows[:, 0], rng)
        self.values = self.specifics.parts[0]
        return shift

    def multiply(self, gain: np.ndarray) -> None:
        """Multiply each column's specific parts and values by its `gain`."""
        gain, parts = self.slots.spread(gain), self.specifics.parts
        parts.update({source: part * gain for source, part in parts.items()})
        self.values = self.values * gain


class FactorState(PlainState):
    """That of a stratum with `loadings` and `scores`."""

    def __init__(self, prepared: Prepared, residual: Variances, rng: np.random.Generator) -> None:
        super().__init__(prepared, residual, rng)
        stratum, laws = prepared.stratum, prepared.laws
        self.loadings = Loadings(stratum, laws, len(residual.logs), rng)
        self.scores = Scores(stratum, self._bases, prepared.pairs, laws, self.loadings, rng)
        self._tables: dict[int, np.ndarray] = {}
        self._means, self._repeats = prepared.means, prepared.repeats
        self.values = self._common()

    @property
    def parameters(self) -> StratumParameters:
        loadings, spreads = self.loadings.values.copy(), [*self.scores.spreads]
        return replace(super().parameters, loadings=loadings, spreads=spreads)

    def step(self, target: np.ndarray, whole: bool, rng: np.random.Generator) -> np.ndarray:
        scores, specifics = self.scores, self.specifics
        first, *others = rng.permutation(list(specifics.parts) or [0]).tolist()
        shift = self._regress(first, target - specifics.total(first), rng)
        target = target - shift
        left = target - self._common() if others else 0
        for source in others:
            specifics.draw(source, self._bases[source].rotate(left - specifics.total(source)), rng)
        self._draw_scores(target, rng)
        for source in sorted(specifics.parts.keys() - {scores.own}) if whole else ():
            self._exchange(source, target, rng)
        scores.scale(self.loadings.rescale(rng))
        if (count := self.loadings.size.shape[1]) > 1:
            scores.shear(int(rng.integers(count)), rng)
        self.refresh()
        return shift

    def multiply(self, gain: np.ndarray) -> None:
        super().multiply(gain)
        self._tables = {source: own * gain[..., None] for source, own in self._tables.items()}

    def refresh(self) -> None:
        """Bring the `values` up to date."""
        self.values = self._common() + self.specifics.total()

    def recentre(self, rng: np.random.Generator) -> None:
        """See `Scores.recentre`. The fixed effects must be drawn next."""
        self.scores.recentre(self._means, rng)
        self.refresh()

    def split(self, source: int, sums: np.ndarray, rng: np.random.Generator) -> None:
        """Share a source's white `sums`, as chains × columns × levels, between its scores and its
        specific parts. That is plain factor analysis."""
        scores, loadings = self.scores, self.loadings.values
        weighed = (loadings / self.specifics.variances[source].values[..., None]).mT
        prior = scores.variances[source].values
        precision = weighed @ loadings + np.eye(prior.shape[1]) / prior[..., None]
        noise = np.linalg.cholesky(precision) @ rng.standard_normal(scores.white[source].shape)
        scores.white[source] = drawn = np.linalg.inv(precision) @ (weighed @ sums + noise)
        self._tables[source] = sums - loadings @ drawn
        both = scores.on_levels(source, np.hstack([self._tables[source], drawn]))
        table, scores.parts[source] = np.split(both, self.slots.shape[:1], axis=1)
        self.specifics.parts[source] = self.slots.pick(table)

    def table(self, source: int, rng: np.random.Generator) -> np.ndarray:
        """Chains × columns × levels of a source's specific parts, after a `whole` step. A kernel's
        are white, as in `Scores`."""
        if source != self.scores.own:
            return self._tables[source]
        shape, variances = (len(self.values), *self.slots.shape), self.specifics.variances
        if source not in variances:
            return np.zeros(shape)
        new = np.sqrt(variances[source].values)[..., None] * rng.standard_normal(shape)
        return new + self.slots.table(self.specifics.parts[source] - self.slots.pick(new))

    def _common(self) -> np.ndarray:
        return self.slots.pick(self.loadings.values @ self.scores.parts.sum(axis=0))

    def _regress(self, source: int, target: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        scores = self.scores.parts.sum(axis=0).take(self.slots.level, axis=2)
        rows = np.hstack([scores, self.slots.ones + 0 * target[:, None], target[:, None]])
        rows = self._bases[source].rotate(rows)
        means, gain = self.loadings.draw(self.specifics.products(source, rows), rng)
        self.scores.scale(gain)
        slopes = np.hstack([self.loadings.values.mT * gain[..., None], means[:, None]])
        fitted = np.einsum("cks,cks->cs", self.slots.spread(slopes), rows[:, :-1])
        self.specifics.draw(source, rows[:, -1] - fitted, rng)
        return self.slots.spread(means) * self.slots.ones

    def _draw_scores(self, target: np.ndarray, rng: np.random.Generator) -> None:
        """With any independent specific parts integrated out, and drawn afterwards."""
        slots, specifics, own = self.slots, self.specifics, self.scores.own
        target = target - specifics.total(own)
        precision = slots.weight / (specifics.noise + specifics.prior(own))
        tables = slots.table(precision), slots.table(precision * target)
        for _ in range(self._repeats):
            self.scores.draw(*tables, rng)
        if own is not None and own in specifics.parts:
            specifics.share(own, self._bases[own].rotate(target - self._common()), rng)

    def _exchange(self, source: int, target: np.ndarray, rng: np.random.Generator) -> None:
        """Draw a kernel's specific parts at every level, by Matheron's rule. Then share their sum
        with the factors afresh."""
        slots, scores, specifics = self.slots, self.scores, self.specifics
        basis = self._bases[source]
        variance, loadings = specifics.variances[source].values[..., None], self.loadings.values
        white = np.sqrt(variance) * rng.standard_normal((len(target), *slots.shape), np.float32)
        gap = target - self._common() - specifics.total(source)
        gap = basis.rotate(gap - slots.pick(scores.on_levels(source, white)))
        gap -= np.sqrt(specifics.noise) * rng.standard_normal(gap.shape)
        dual = basis.back(gap / (specifics.prior(source) + specifics.noise)) * slots.weight
        spectrum, axes = basis.among_levels
        white += variance * np.sqrt(spectrum) * times(slots.table(dual), axes)
        self.split(source, white + loadings @ scores.white[source], rng)
