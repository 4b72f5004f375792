"""A goal's additive values, as marker effects and as their sums over subgenomes or other sets."""

from functools import cached_property

import numpy as np
import pandas as pd

from bayesgp.breeding.division import Division
from bayesgp.breeding.goal import MOST_DRAWS, Goal, Part
from bayesgp.data.coding import unknown_share
from bayesgp.errors import InputError


class MarkerValues:
    """Those of a `goal`, in the order of its draws. `subgenomes` lists the ones with markers in
    the model, if there are two or more."""

    def __init__(self, goal: Goal) -> None:
        self._goal, self._parts, self._markers = goal, goal.parts, goal.genotypes.markers
        self._subgenome = self._markers["subgenome"].to_numpy(object)
        used = np.concatenate([part.fit.genome.coding.columns for part in goal.parts])
        found = sorted(set(self._subgenome[used]) - {""})
        split = len(found) > 1 and all(part.fit.marker_terms for part in goal.parts)
        self.subgenomes: list[str] = found if split else []

    @cached_property
    def effects(self) -> np.ndarray:
        """Draws × all markers: what a copy of the counted allele adds to the additive value.

        With structure removed, that value is (W - WVV')u + WVγ, so the effects are u + V(γ - V'u).
        """
        total = np.zeros(self._effects[0].shape, np.float32)
        for part, effects in zip(self._parts, self._effects, strict=True):
            total += effects
            coding, (names, fitted) = part.fit.genome.coding, _fixed(part, "structure")
            if coding.loadings.size:
                linear = [f"PC{k}" for k in part.fit.inputs.spec.pcs]
                slopes = pd.DataFrame(fitted, columns=names).reindex(columns=linear, fill_value=0)
                gap = slopes.to_numpy() - effects[:, coding.columns] @ coding.loadings
                total[:, coding.columns] += gap @ coding.loadings.T
        return total

    @cached_property
    def in_use(self) -> np.ndarray:
        """Which markers have an effect."""
        return np.any([effects.any(axis=0) for effects in self._effects], axis=0)

    @cached_property
    def by_subgenome(self) -> dict[str, np.ndarray]:
        """Draws × lines of each subgenome's own term where the model has one, else of the sum of
        its markers' effects, as `Division` corrects them. Fixed markers and large loci stay in
        their own subgenomes, and removed structure belongs to none."""
        if not self.subgenomes:
            return {}
        goal, genome = self._goal, self._parts[0].fit.genome
        shape = len(self.subgenomes), len(self._parts[0].order), len(goal.lines)
        polygenic, placed, sets = np.zeros(shape, np.float32), [], []
        for row, name in enumerate(self.subgenomes):
            markers = self._subgenome == name
            for place, part in enumerate(self._parts):
                term = part.fit.marker_terms.get(name)
                if term and term.markers == ("subgenome", name) and not part.target:
                    polygenic[row] += part.pick(part.line_draws(name))
                else:
                    polygenic[row] += self._summed(place, markers)
                if part.fit.loci_draws:
                    polygenic[row] -= (loci := self._loci(part, markers))
                    placed.append((row, loci))
                if part.fit.genome.fixed_names:
                    placed.append((row, self._fixed_values(part, markers)))
            sets.append(np.flatnonzero(markers[genome.coding.columns]))
        lines = np.flatnonzero(goal.phenotyped)
        division = Division.of(genome, lines, [own for own in sets if len(own)])
        values = division.applied(self._centred(polygenic), lines, goal.rng)
        for row, own in placed:
            values[row] += own
        return dict(zip(self.subgenomes, self._centred(values), strict=True))

    def summed(self, markers: np.ndarray) -> np.ndarray:
        """Draws × lines: the value of the markers that a mask picks, without removed structure."""
        each = enumerate(self._parts)
        pieces = [self._summed(k, markers) + self._fixed_values(part, markers) for k, part in each]
        return self._centred(np.sum(pieces, axis=0))

    @cached_property
    def _effects(self) -> list[np.ndarray]:
        """For each part: draws × all markers of the random and the fixed markers' effects."""
        markers, every = self._markers.index, []
        for part in self._parts:
            if not part.fit.marker_terms:
                raise InputError(
                    f"The fit of {part.fit.trait} has no marker term, so it has no marker effects. "
                    "Fit a model with markers, such as G or ABD."
                )
            effects = np.zeros((len(part.order), len(markers)), np.float32)
            for term in part.fit.marker_terms:
                names, draws = part.fit.marker_draws(term, MOST_DRAWS)
                effects[:, markers.get_indexer(names)] = part.weight * draws[part.order]
            genes, draws = _fixed(part, "fixed_markers")
            effects[:, markers.get_indexer(genes)] = draws
            if part.target:
                names, draws = part.target.marker_draws
                effects[:, markers.get_indexer(names)] += part.pick(draws)
            every.append(effects)
        return every

    def _summed(self, place: int, markers: np.ndarray) -> np.ndarray:
        fit = self._parts[place].fit
        coding, lines = fit.genome.coding, self._goal.coded[fit]
        inside = np.flatnonzero(markers[coding.columns])
        scores = coding.centred(lines.dosage, inside, lines.scores)
        effects = self._effects[place].take(coding.columns[inside], axis=1)
        rates = coding.call_rates(lines.dosage, inside)
        share = unknown_share(rates, rates[self._goal.phenotyped].mean())
        share += lines.derived.variances if lines.derived else 0
        return self._values(effects, scores, np.outer(share, coding.variance[inside]))

    def _loci(self, part: Part, markers: np.ndarray) -> np.ndarray:
        assert part.fit.loci_draws
        coding, loci = part.fit.genome.coding, part.fit.loci_draws.loci
        lines = self._goal.coded[part.fit]
        inside = np.intersect1d(np.flatnonzero(markers[coding.columns]), loci.markers)
        scores = coding.centred(lines.dosage, inside, lines.scores)
        return part.pick(loci.by_marker(len(coding.columns))[:, inside] @ scores.T)

    def _fixed_values(self, part: Part, markers: np.ndarray) -> np.ndarray:
        genome, (genes, draws) = part.fit.genome, _fixed(part, "fixed_markers")
        places = [*map(list(genome.fixed_names).index, genes)]
        inside = markers[self._markers.index.get_indexer(genes)]
        columns, uncalled = genome.fixed_columns(self._goal.coded[part.fit])
        return self._values(draws * inside, columns[:, places], uncalled[:, places])

    def _values(self, effects: np.ndarray, scores: np.ndarray, uncalled: np.ndarray) -> np.ndarray:
        """Scores times effects, with noise for the variance of what was not called."""
        values = effects @ scores.T.astype(np.float32)
        if uncalled.any():
            spread = np.sqrt(effects**2 @ uncalled.T.astype(np.float32))
            values += spread * self._goal.rng.standard_normal(values.shape, dtype=np.float32)
        return values

    def _centred(self, values: np.ndarray) -> np.ndarray:
        """The `values`, changed in place to deviations from the phenotyped lines' mean."""
        weights = self._goal.phenotyped / self._goal.phenotyped.sum()
        values -= values @ weights[:, None].astype(values.dtype)
        return values


def _fixed(part: Part, kind: str) -> tuple[list[str], np.ndarray]:
    """The fixed effects of the structure or of the fixed markers, with their draws."""
    fitted, genome = part.fit.labels("effect"), part.fit.genome
    names = [name for name, term in genome.fixed_names.items() if term == kind and name in fitted]
    return names, part.pick(part.fit.draws("fixed_effect")[:, [*map(fitted.index, names)]])
