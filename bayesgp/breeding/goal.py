"""What a breeder selects for: one trait or a weighted sum, as draws of lines and marker effects."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.breeding.division import Division
from bayesgp.breeding.targets import Environments, Target, environment_weights
from bayesgp.breeding.weighing import Fits, open_fits, single_traits, weighted_fits
from bayesgp.data.coding import unknown_share
from bayesgp.data.dataset import checksums
from bayesgp.errors import InputError, Note, some
from bayesgp.families.response import SCALES
from bayesgp.inference.observed_scale import ObservedScale
from bayesgp.inference.track_record import TrackRecord
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.names import match_names, split_names
from bayesgp.io.tables import Source, read_names
from bayesgp.io.weights import Weights, formula
from bayesgp.results.fit import Fit
from bayesgp.terms.pairs import Lines

VALUES = ("performance", "total", "additive")
_MOST_DRAWS = 4000


@dataclass(frozen=True)
class _Part:
    """One posterior, its weight, and which of every `step`th draw are used. `later` holds the draws
    of any lines that were genotyped after it, and `target` what some environments add."""

    fit: Fit
    weight: float
    step: int
    order: np.ndarray
    later: np.ndarray | None = None
    target: Target | None = None

    def line_draws(self, term: str) -> np.ndarray:
        own = self.fit.line_draws(term)
        if self.later is not None:
            own = np.hstack([own, self.fit.line_draws(term, self.later)])
        return own + self.target.line_draws(term) if self.target and term in VALUES else own

    def pick(self, draws: np.ndarray) -> np.ndarray:
        return np.float32(self.weight) * draws[:: self.step][self.order].astype(
            np.float32, copy=False
        )

    def fixed(self, kind: str) -> tuple[list[str], np.ndarray]:
        """The fixed effects of the structure or of the fixed markers, with their draws."""
        fitted, genome = self.fit.labels("effect"), self.fit.genome
        names = [n for n, term in genome.fixed_names.items() if term == kind and n in fitted]
        return names, self.pick(self.fit.draws("fixed_effect")[:, [*map(fitted.index, names)]])


class Goal:
    """Draw d of every array here belongs to the same draw of the posterior.

    A multi-trait fit gives its traits jointly. Separate fits are independent, and in their own
    order would share the random numbers of a common seed; so each one's draws are shuffled.

    The lines of any `genotypes` or `pedigree`, as `Fit.predict` takes them, follow the fits' own.
    """

    def __init__(
        self,
        fits: Fits,
        trait_weights: Weights | None = None,
        genotypes: Source | Genotypes | None = None,
        environments: Environments | None = None,
        **reading: Any,
    ) -> None:
        opened, self.inputs = open_fits(fits)
        self.seed: int = opened[0].seed
        self._opened, self._added = opened, (genotypes, reading)
        if environments is not None and opened[0].options.get("environments"):
            if trait_weights is not None or len(opened) > 1:
                raise InputError("This fit's traits are environments. Weigh them once, and alone.")
            trait_weights, environments = environment_weights(environments, opened[0].traits), None
        self._environments = environments
        self.fits, self.weights, self.notes = weighted_fits(opened, trait_weights)
        for fit, _ in self.fits:
            if fit.family_draws and (link := fit.family_draws.family.link) != "identity":
                message = (
                    f"The values of {fit.trait}, and any weight, are on its {SCALES[link]} scale"
                )
                self.notes.append(Note("link scale", message))
        self.genotypes = self.fits[0][0].inputs.genotypes
        self.lines = self.genotypes.lines
        totals = [len(fit.draws("variance")) for fit, _ in self.fits]
        kept = [range(0, total, -(-total // _MOST_DRAWS)) for total in totals]
        count, self._rng = min(map(len, kept)), np.random.default_rng([self.seed, 3])
        self._parts = [
            self._part(fit, weight, draws.step, self._rng.permutation(len(draws))[:count])
            for (fit, weight), draws in zip(self.fits, kept, strict=True)
        ]
        self._default_places = np.arange(len(self.lines))
        self._later: Genotypes | None = None
        if genotypes is not None or "pedigree" in reading:
            self._add_lines(genotypes, reading)
        elif reading:
            raise InputError(f"Unknown option {next(iter(reading))!r}, or it needs genotypes.")

    def details(self, criterion: str, options: dict[str, Any]) -> dict[str, Any]:
        """What `run.json` records of a decision: its `criterion` in words, and its `options`."""
        options = options | {"trait_weights": self.weights, "environments": self.environments}
        return {
            "criterion": criterion,
            "options": options,
            "models": {fit.trait: fit.options for fit, _ in self.fits},
            "inputs": self.inputs,
            "seed": self.seed,
        }

    @property
    def name(self) -> str:
        """The trait, or the weighted sum of traits, and any target environments."""
        where = f" in {formula(self.environments)}" if self.environments else ""
        return formula(self.weights) + where

    @property
    def environments(self) -> dict[str, float] | None:
        """The target environments' weights, if there are any."""
        target = self._parts[0].target
        return (
            {name: weight for name, weight in target.weights.items() if weight} if target else None
        )

    def by_trait(self) -> dict[str, "Goal"]:
        """Each trait as a goal of its own, whether or not it has weight in this one."""
        (genotypes, reading), views = self._added, single_traits(self._opened)
        if len(views) == 1:
            return {views[0].trait: self}
        return {v.trait: Goal(v, None, genotypes, self._environments, **reading) for v in views}

    @cached_property
    def phenotyped(self) -> np.ndarray:
        """Whether each line has records in any of the fits."""
        marks = [part.fit.idata["constant_data"]["phenotyped"].values for part in self._parts]
        return np.pad(np.any(marks, axis=0), (0, len(self.lines) - len(marks[0])))

    @cached_property
    def track_record(self) -> TrackRecord:
        """The lines' records and trials, and the level of the trait or of the sum."""
        each = [part.fit.track_record.among(self.environments) for part in self._parts]
        return TrackRecord.of_sum(each, [part.weight for part in self._parts])

    def has(self, term: str) -> bool:
        """Whether any of the fits has line values of this `term`."""
        return any(term in part.fit.labels("line_term") for part in self._parts)

    @property
    def other_terms(self) -> list[str]:
        """The random genetic terms that no marker effect stands for."""
        found = [
            term.name
            for part in self._parts
            for term in part.fit.terms
            if term.genetic and term.name not in part.fit.marker_terms
        ]
        return list(dict.fromkeys(found))

    def places(self, names: Source | Sequence[str] | None, what: str) -> np.ndarray:
        """Where the listed lines are; if none is listed, those of `genotypes` or else all. Text
        that is no file lists names with commas."""
        if names is None:
            return self._default_places
        if isinstance(names, str) and "," in names and not os.path.isfile(names):
            names = split_names(names)
        matches = match_names(read_names(names), self.lines)
        places = np.unique(matches.index[matches.found])
        if len(places) < 2:
            raise InputError(
                f"Only {len(places)} of the {what} ({some(matches.names)}) are lines of the fit "
                f"({some(self.lines, 3)}). List at least two of those."
            )
        self.notes += matches.notes(what, "are not in the fit and were set aside")
        return places

    def line_draws(self, term: str) -> np.ndarray:
        """Draws × lines."""
        return np.sum([part.pick(part.line_draws(term)) for part in self._parts], axis=0)

    def observed(self, term: str) -> tuple[ObservedScale, np.ndarray] | None:
        """For one trait that is not Gaussian: the way to its records' scale in any target
        environments, and the fit's own draws × lines of a `term`."""
        part, *others = self._parts
        if others or not part.fit.family_draws:
            return None
        weights = np.array([*part.target.weights.values()]) if part.target else None
        return part.fit.family_draws.scale.among(weights), part.line_draws(term)

    def line_means(self, term: str) -> np.ndarray:
        """The posterior means, from all the draws."""
        means = [p.weight * p.line_draws(term).mean(axis=0, dtype=float) for p in self._parts]
        return np.sum(means, axis=0)

    @cached_property
    def marker_effects(self) -> np.ndarray:
        """Draws × all markers: what a copy of the counted allele adds to the additive value.

        With structure removed, that value is (W - WVV')u + WVγ, so the effects are u + V(γ - V'u).
        """
        total = np.zeros(self._effects[0].shape, np.float32)
        for part, effects in zip(self._parts, self._effects, strict=True):
            total += effects
            coding, (names, fitted) = part.fit.genome.coding, part.fixed("structure")
            if coding.loadings.size:
                linear = [f"PC{k}" for k in part.fit.inputs.spec.pcs]
                slopes = pd.DataFrame(fitted, columns=names).reindex(columns=linear, fill_value=0)
                gap = slopes.to_numpy() - effects[:, coding.columns] @ coding.loadings
                total[:, coding.columns] += gap @ coding.loadings.T
        return total

    @cached_property
    def subgenomes(self) -> list[str]:
        """Those with markers in the model, if there are two or more."""
        used = np.concatenate([part.fit.genome.coding.columns for part in self._parts])
        found = sorted(set(self.genotypes.markers["subgenome"].iloc[used].unique()) - {""})
        return found if len(found) > 1 and all(p.fit.marker_terms for p in self._parts) else []

    @cached_property
    def subgenome_draws(self) -> dict[str, np.ndarray]:
        """Each subgenome's own term where the model has one, else the sum of its markers' effects,
        as `Division` corrects them. Fixed markers and large loci stay in their own subgenomes, and
        removed structure belongs to none."""
        if not self.subgenomes:
            return {}
        labels, genome = (
            self.genotypes.markers["subgenome"].to_numpy(object),
            self.fits[0][0].genome,
        )
        spread = np.zeros((len(self.subgenomes), len(self._parts[0].order), len(self.lines)), "f4")
        placed, sets = np.zeros_like(spread), []
        for row, name in enumerate(self.subgenomes):
            for place, part in enumerate(self._parts):
                term, loci = part.fit.marker_terms.get(name), self._loci(part, labels == name)
                if term and term.markers == ("subgenome", name) and not part.target:
                    spread[row] += part.pick(part.line_draws(name)) - loci
                else:
                    spread[row] += self._summed(place, labels == name) - loci
                if part.fit.genome.fixed_names or part.fit.loci_draws:
                    placed[row] += self._fixed_values(part, labels == name) + loci
            sets.append(np.flatnonzero(labels[genome.coding.columns] == name))
        lines = np.flatnonzero(self.phenotyped)
        division = Division.of(genome, lines, [own for own in sets if len(own)])
        values = division.applied(self._centred(spread), lines, self._rng)
        values += placed
        return dict(zip(self.subgenomes, self._centred(values), strict=True))

    def summed(self, markers: np.ndarray) -> np.ndarray:
        """Draws × lines: the value of the markers that a mask picks, without removed structure."""
        each = enumerate(self._parts)
        pieces = [self._summed(k, markers) + self._fixed_values(part, markers) for k, part in each]
        return self._centred(np.sum(pieces, axis=0))

    @cached_property
    def in_use(self) -> np.ndarray:
        """Which markers have an effect."""
        return np.any([(effects != 0).any(axis=0) for effects in self._effects], axis=0)

    @cached_property
    def _effects(self) -> list[np.ndarray]:
        """For each part: draws × all markers of the random and the fixed markers' effects."""
        markers, every = self.genotypes.markers.index, []
        for part in self._parts:
            if not part.fit.marker_terms:
                raise InputError(
                    f"The fit of {part.fit.trait} has no marker term, so it has no marker effects. "
                    "Fit a model with markers, such as G or ABD."
                )
            effects = np.zeros((len(part.order), len(markers)), np.float32)
            for term in part.fit.marker_terms:
                names, draws = part.fit.marker_draws(term, _MOST_DRAWS)
                effects[:, markers.get_indexer(names)] = part.weight * draws[part.order]
            genes, draws = part.fixed("fixed_markers")
            effects[:, markers.get_indexer(genes)] = draws
            if part.target:
                names, draws = part.target.marker_draws
                effects[:, markers.get_indexer(names)] += part.pick(draws)
            every.append(effects)
        return every

    @cached_property
    def coded(self) -> dict[Fit, Lines]:
        """The lines as each fit sees them."""
        coded, later = {}, self._later
        for fit, _ in self.fits:
            relatives = None
            if later and later.pedigree is not None:
                relatives = fit.genome.relatives.extended(later, later.pedigree)
            coded[fit] = fit.genome.coded(self.lines, self.genotypes.dosage, relatives)
        return coded

    def _part(self, fit: Fit, weight: float, step: int, order: np.ndarray) -> _Part:
        target = None if self._environments is None else Target(fit, self._environments)
        return _Part(fit, weight, step, order, target=target)

    def _add_lines(self, source: Source | Genotypes | None, reading: Mapping[str, Any]) -> None:
        """A line that the fits have, with the same calls, stays as it was fitted."""
        predicted = [part.fit.predict_draws(source, **reading) for part in self._parts]
        given, fitted = predicted[0][0], self.genotypes
        known = self.lines.get_indexer(given.lines)
        new = known < 0
        before, self._later = self.fits[0][0].genome.own.dosage[known[~new]], given
        differs = (abs(given.dosage[~new] - before) > 1e-3).any(axis=1)
        if differs.any():
            raise InputError(
                f"Some lines have other calls than in the fit: {some(given.lines[~new][differs])}. "
                "Rename them, or leave them out."
            )
        self.lines = self.lines.append(given.lines[new])
        dosage = np.vstack([fitted.dosage, given.dosage[new]])
        self.genotypes = replace(fitted, lines=self.lines, dosage=dosage)
        self._default_places = self.lines.get_indexer(given.lines)
        self._parts = [
            replace(part, later=values[:, :, new])
            for part, (_, values) in zip(self._parts, predicted, strict=True)
        ]
        for target in filter(None, (part.target for part in self._parts)):
            target.add_lines(self.coded[target.fit])
        self.notes += given.notes
        self.inputs |= checksums(genotypes=source, pedigree=reading.get("pedigree"))

    def _summed(self, place: int, markers: np.ndarray) -> np.ndarray:
        part = self._parts[place]
        genome, lines = part.fit.genome, self.coded[part.fit]
        inside = np.flatnonzero(markers[genome.coding.columns])
        scores = genome.coding.centred(lines.dosage, inside, lines.scores)
        effects = self._effects[place].take(genome.coding.columns[inside], axis=1)
        rates = genome.coding.call_rates(lines.dosage, inside)
        share = unknown_share(rates, rates[self.phenotyped].mean())
        share += lines.derived.variances if lines.derived else 0
        return self._values(effects, scores, np.outer(share, genome.coding.variance[inside]))

    def _loci(self, part: _Part, markers: np.ndarray) -> np.ndarray | int:
        if not part.fit.loci_draws:
            return 0
        coding, loci = part.fit.genome.coding, part.fit.loci_draws.loci
        inside = np.intersect1d(np.flatnonzero(markers[coding.columns]), loci.markers)
        scores = coding.centred(self.coded[part.fit].dosage, inside, self.coded[part.fit].scores)
        return part.pick(loci.by_marker(len(coding.columns))[:, inside] @ scores.T)

    def _fixed_values(self, part: _Part, markers: np.ndarray) -> np.ndarray:
        genome, (genes, draws) = part.fit.genome, part.fixed("fixed_markers")
        places = [*map(list(genome.fixed_names).index, genes)]
        inside = markers[self.genotypes.markers.index.get_indexer(genes)]
        return self._values(
            draws * inside, *(c[:, places] for c in genome.fixed_columns(self.coded[part.fit]))
        )

    def _values(self, effects: np.ndarray, scores: np.ndarray, uncalled: np.ndarray) -> np.ndarray:
        """Scores times effects, with noise for the variance of what was not called."""
        values = effects @ scores.T.astype(np.float32)
        if uncalled.any():
            spread = np.sqrt(effects**2 @ uncalled.T.astype(np.float32))
            values += spread * self._rng.standard_normal(values.shape, dtype=np.float32)
        return values

    def _centred(self, values: np.ndarray) -> np.ndarray:
        """The `values`, changed in place to deviations from the phenotyped lines' mean."""
        values -= (values @ (self.phenotyped / self.phenotyped.sum()).astype(values.dtype))[
            ..., None
        ]
        return values
