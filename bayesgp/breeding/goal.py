"""What a breeder selects for: one trait or a weighted sum, as draws of the lines' values."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import iadd
from typing import Any

import numpy as np

from bayesgp.breeding.targets import Environments, Target, environment_weights
from bayesgp.breeding.weighing import Fits, open_fits, single_traits, weighted_fits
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
MOST_DRAWS = 4000


@dataclass(frozen=True)
class Part:
    """One posterior, its weight, and which of every `step`th draw are used. `later` holds the draws
    of any lines that were genotyped after it, and `target` what some environments add."""

    fit: Fit
    weight: float
    step: int
    order: np.ndarray
    later: np.ndarray | None = None
    target: Target | None = None

    def line_draws(self, term: str) -> np.ndarray:
        """All the fit's draws × lines of a `term`, without the weight."""
        own = self.fit.line_draws(term)
        if self.later is not None:
            own = np.hstack([own, self.fit.line_draws(term, self.later)])
        return own + self.target.line_draws(term) if self.target and term in VALUES else own

    def pick(self, draws: np.ndarray) -> np.ndarray:
        """Those of the fit's `draws` that are used, times the weight."""
        picked = draws[:: self.step][self.order].astype(np.float32, copy=False)
        picked *= np.float32(self.weight)
        return picked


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
        kept = [range(0, total, -(-total // MOST_DRAWS)) for total in totals]
        count, self.rng = min(map(len, kept)), np.random.default_rng([self.seed, 3])
        self.parts: list[Part] = []
        for (fit, weight), draws in zip(self.fits, kept, strict=True):
            order = self.rng.permutation(len(draws))[:count]
            target = None if environments is None else Target(fit, environments)
            self.parts.append(Part(fit, weight, draws.step, order, target=target))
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
        target = self.parts[0].target
        return {name: own for name, own in target.weights.items() if own} if target else None

    def by_trait(self) -> dict[str, "Goal"]:
        """Each trait as a goal of its own, whether or not it has weight in this one."""
        (genotypes, reading), views = self._added, single_traits(self._opened)
        if len(views) == 1:
            return {views[0].trait: self}
        return {v.trait: Goal(v, None, genotypes, self._environments, **reading) for v in views}

    @cached_property
    def phenotyped(self) -> np.ndarray:
        """Whether each line has records in any of the fits."""
        marks = [part.fit.idata["constant_data"]["phenotyped"].values for part in self.parts]
        return np.pad(np.any(marks, axis=0), (0, len(self.lines) - len(marks[0])))

    @cached_property
    def track_record(self) -> TrackRecord:
        """The lines' records and trials, and the level of the trait or of the sum."""
        each = [part.fit.track_record.among(self.environments) for part in self.parts]
        return TrackRecord.of_sum(each, [part.weight for part in self.parts])

    def has(self, term: str) -> bool:
        """Whether any of the fits has line values of this `term`."""
        return any(term in part.fit.labels("line_term") for part in self.parts)

    @property
    def other_terms(self) -> list[str]:
        """The random genetic terms that no marker effect stands for."""
        found = [
            term.name
            for part in self.parts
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
        return reduce(iadd, (part.pick(part.line_draws(term)) for part in self.parts))

    def observed(self, term: str) -> tuple[ObservedScale, np.ndarray] | None:
        """For one trait that is not Gaussian: the way to its records' scale in any target
        environments, and the fit's own draws × lines of a `term`."""
        part, *others = self.parts
        if others or not part.fit.family_draws:
            return None
        weights = np.array([*part.target.weights.values()]) if part.target else None
        return part.fit.family_draws.scale.among(weights), part.line_draws(term)

    def line_means(self, term: str) -> np.ndarray:
        """The posterior means, from all the draws."""
        means = [p.weight * p.line_draws(term).mean(axis=0, dtype=float) for p in self.parts]
        return np.sum(means, axis=0)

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

    def _add_lines(self, source: Source | Genotypes | None, reading: Mapping[str, Any]) -> None:
        """A line that the fits have, with the same calls, stays as it was fitted."""
        predicted = [part.fit.predict_draws(source, **reading) for part in self.parts]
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
        self.parts = [
            replace(part, later=values[:, :, new])
            for part, (_, values) in zip(self.parts, predicted, strict=True)
        ]
        for target in filter(None, (part.target for part in self.parts)):
            target.add_lines(self.coded[target.fit])
        self.notes += given.notes
        self.inputs |= checksums(genotypes=source, pedigree=reading.get("pedigree"))
