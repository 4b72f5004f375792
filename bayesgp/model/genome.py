"""All that a model takes from the genotypes: kernels, structure scores and fixed markers.

An additive kernel is K = WW'/c + 0.01 I, or WW' for RRBLUP. Sets interact by the Hadamard product
of their kernels; a set with itself by K∘K - (W∘W)(W∘W)'/c², which leaves out a marker's pairing
with itself. Nothing here depends on the phenotypes, so folds and simulations share one `Genome`.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np
import pandas as pd

from bayesgp import cores
from bayesgp.errors import InputError, Note, unknown
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.names import match_names
from bayesgp.limits import require_memory
from bayesgp.model.coding import Coding, chunks, marker_moments, unknown_share
from bayesgp.model.kernels import Kernel, LowRankKernel
from bayesgp.model.recipes import Key, Recipe, plan_terms
from bayesgp.model.spec import Spec

NUGGET = 0.01
_LOW_RANK_LINES = 1000  # below this a Cholesky factor is as cheap, and ignores the markers' order

type _Part = tuple[Key, bool, int]  # a set; whether structure is removed; the power of W


class Genome:
    """Lines are sorted by name, so that no result depends on the order of a file's rows.
    `loadings` are the leading components of these same markers, if they are known already."""

    def __init__(
        self, genotypes: Genotypes, spec: Spec, loadings: np.ndarray | None = None
    ) -> None:
        if not genotypes.lines.is_monotonic_increasing:
            order = genotypes.lines.argsort()
            genotypes = replace(
                genotypes, lines=genotypes.lines[order], dosage=genotypes.dosage[order]
            )
        self.genotypes, self.lines, self._spec = genotypes, genotypes.lines, spec
        markers, moments = genotypes.markers, marker_moments(genotypes.dosage)
        self.fixed = Coding.of(_find_markers(spec.fixed_markers, markers.index), moments)
        varies = moments[1] > 0
        usable = varies & ~markers["fixed_only"].to_numpy(bool)
        usable[self.fixed.columns] = False
        plan = plan_terms(markers, usable, spec)
        self.model, self.sets, self.recipes = plan.model, plan.sets, plan.recipes
        self.nugget = 0.0 if self.model == "RRBLUP" else NUGGET
        self.coding = Coding.of(plan.used, moments)
        flat = tuple(markers.index[~varies])
        message = f"{len(flat):,} markers do not vary and were left out"
        self.notes = ((Note("monomorphic markers", message, flat),) if flat else ()) + plan.notes
        lines, parts = len(self.lines), self._parts(self.recipes)
        width = len(self.sets[parts[0][0]]) if len(self.recipes) == 1 else lines
        self.low_rank = max(width, _LOW_RANK_LINES) < lines
        require_memory(
            8
            * lines
            * (4 * width if self.low_rank else lines * (len(parts) + len(self.recipes) + 1)),
            f"building {len(self.recipes)} kernels for {len(self.lines):,} lines",
            "Fit the phenotyped lines alone, then give the others to `predict`.",
        )
        if spec.pcs:
            if loadings is None:
                loadings = self.coding.components(genotypes.dosage, max(spec.pcs))
            self.coding = replace(self.coding, loadings=loadings[:, np.array(spec.pcs) - 1])
        self.scores = self.coding.scores(genotypes.dosage)

    def scale(self, key: Key) -> float:
        """What WW' is divided by."""
        return 1.0 if self.model == "RRBLUP" else self.coding.scale(self.sets[key])

    def marker_scores(self, key: Key) -> tuple[pd.Index, np.ndarray]:
        """The markers of a set, and the training lines' W at them, less any structure."""
        names = self.genotypes.markers.index[self.coding.columns[self.sets[key]]]
        return names, self.coding.centred(self.genotypes.dosage, self.sets[key], self.scores)

    @cached_property
    def kernels(self) -> dict[str, Kernel]:
        if self.low_rank:
            features = self._scaled(self.genotypes.dosage, self.scores)
            return {self.recipes[0].name: LowRankKernel(features, self.nugget)}
        dosage = self.genotypes.dosage
        grams = self._sums(self.recipes, dosage, self.scores, lambda w, *_: w @ w.T)
        for (_, _, power), gram in grams.items():
            gram[np.diag_indices(len(gram))] += self.nugget * (power == 1)
        return {recipe.name: Kernel(self._combine(recipe, grams)) for recipe in self.recipes}

    @property
    def marker_recipes(self) -> list[Recipe]:
        """The terms that make up a line's genetic value."""
        return [recipe for recipe in self.recipes if recipe.kind != "marker_by_environment"]

    def cross(self, dosage: np.ndarray) -> dict[str, np.ndarray]:
        """Each genetic kernel between other lines (rows) and the training lines. A low-rank one is
        given in the markers' space, as the other lines' features."""
        if self.low_rank:
            return {self.recipes[0].name: self._scaled(dosage, self.coding.scores(dosage))}

        def product(w: np.ndarray, places: np.ndarray, part: _Part) -> np.ndarray:
            return w @ self._features(self.genotypes.dosage, self.scores, places, part).T

        grams = self._sums(self.marker_recipes, dosage, self.coding.scores(dosage), product)
        return {recipe.name: self._combine(recipe, grams) for recipe in self.marker_recipes}

    def diagonals(
        self, dosage: np.ndarray, centre: np.ndarray
    ) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """By kernel: the diagonal of other lines with this `dosage`, and what their missing calls
        add to it. `centre` averages over the phenotyped lines."""
        squares = self._squares(dosage)
        called = {recipe.name: self._combine(recipe, squares) for recipe in self.recipes}
        return called, self._added(squares, self._call_rates(dosage), centre, False)

    def uncalled_given(self, centre: np.ndarray) -> dict[str, np.ndarray]:
        """By kernel: what the training lines' missing calls add to its diagonal, where `centre`
        averages over the phenotyped ones. Empty if no call is missing."""
        if not self.uncalled:
            return {}
        return self._added(self._own_squares, self._own_rates, centre, centre > 0)

    @cached_property
    def uncalled(self) -> dict[str, np.ndarray]:
        """The same for each line as it would be predicted from all the others."""
        if not np.isnan(self.genotypes.dosage.sum()):
            return {}
        centre = np.full(len(self.lines), 1 / len(self.lines))
        return self._added(self._own_squares, self._own_rates, centre, False)

    @cached_property
    def fixed_names(self) -> dict[str, str]:
        """The fixed effects that belong to a line, each with the term that it is part of."""
        structure = [f"PC{k}" for k in self._spec.pcs]
        structure += [f"{name}^2" for name in structure if self._spec.squared_pcs]
        markers = self.genotypes.markers.index[self.fixed.columns]
        return dict.fromkeys(structure, "structure") | dict.fromkeys(markers, "fixed_markers")

    def fixed_columns(self, dosage: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The lines' values of those effects, and the variance of each that was not called."""
        scores = self.scores if dosage is None else self.coding.scores(dosage)
        dosage = self.genotypes.dosage if dosage is None else dosage
        structure = np.hstack([scores, scores**2]) if self._spec.squared_pcs else scores
        uncalled = np.isnan(dosage[:, self.fixed.columns]) * self.fixed.variance
        columns = np.hstack([structure, self.fixed.centred(dosage, self.fixed.places)])
        return columns, np.hstack([np.zeros_like(structure), uncalled])

    def _squares(self, dosage: np.ndarray) -> dict[_Part, np.ndarray]:
        """Each part's diagonal for some lines."""
        scores = self.coding.scores(dosage)
        sums = self._sums(self.recipes, dosage, scores, lambda w, *_: np.einsum("ij,ij->i", w, w))
        return {part: total + self.nugget * (part[2] == 1) for part, total in sums.items()}

    def _call_rates(self, dosage: np.ndarray) -> dict[Key, np.ndarray]:
        return {key: self.coding.call_rates(dosage, places) for key, places in self.sets.items()}

    @cached_property
    def _own_squares(self) -> dict[_Part, np.ndarray]:
        return self._squares(self.genotypes.dosage)

    @cached_property
    def _own_rates(self) -> dict[Key, np.ndarray]:
        return self._call_rates(self.genotypes.dosage)

    def _added(
        self,
        squares: dict[_Part, np.ndarray],
        rates: dict[Key, np.ndarray],
        centre: np.ndarray,
        recorded: np.ndarray | bool,
    ) -> dict[str, np.ndarray]:
        """What each kernel's diagonal gains when every set gains its `unknown_share`."""
        whole = {}
        for (key, corrected, power), called in squares.items():
            share = unknown_share(rates[key], centre @ self._own_rates[key], recorded)
            variances = self.coding.variance[self.sets[key]] / self.scale(key)
            whole[key, corrected, power] = called + share * (variances**power).sum()
        return {
            recipe.name: np.maximum(
                self._combine(recipe, whole) - self._combine(recipe, squares), 0
            )
            for recipe in self.recipes
        }

    def _scaled(self, dosage: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """F, for a single kernel FF' + νI."""
        ((key, places),) = self.sets.items()
        features = self.coding.centred(dosage, places, scores)
        features /= np.sqrt(self.scale(key))
        return features

    def _corrected(self, recipe: Recipe) -> bool:
        uncorrected = self._spec.uncorrected_epistasis and recipe.kind == "epistatic"
        return bool(self._spec.pcs) and not uncorrected

    def _parts(self, recipes: Iterable[Recipe]) -> list[_Part]:
        parts = {
            (key, self._corrected(recipe), power): None
            for recipe in recipes
            for product in recipe.products
            for key in product
            for power in range(1, product.count(key) + 1)
        }
        return list(parts)

    def _features(
        self, dosage: np.ndarray, scores: np.ndarray, places: np.ndarray, part: _Part
    ) -> np.ndarray:
        w = self.coding.centred(dosage, places, scores if part[1] else None)
        return w if part[2] == 1 else np.square(w, out=w)

    def _sums(
        self,
        recipes: Iterable[Recipe],
        dosage: np.ndarray,
        scores: np.ndarray,
        product: Callable[[np.ndarray, np.ndarray, _Part], np.ndarray],
    ) -> dict[_Part, np.ndarray]:
        """For each part, the sum over chunks of markers of a product of their scores, scaled."""

        def work(job: tuple[_Part, np.ndarray]) -> np.ndarray:
            part, places = job
            return product(self._features(dosage, scores, places, part), places, part)

        jobs = [(p, places) for p in self._parts(recipes) for places in chunks(self.sets[p[0]])]
        sums: dict[_Part, np.ndarray] = {}
        for (part, _), piece in zip(jobs, cores.stream(work, jobs), strict=True):
            sums[part] = np.add(sums[part], piece, out=piece) if part in sums else piece
        for (key, _, power), total in sums.items():
            total /= self.scale(key) ** power
        return sums

    def _combine(self, recipe: Recipe, grams: dict[_Part, np.ndarray]) -> np.ndarray:
        corrected = self._corrected(recipe)

        def hadamard(product: tuple[Key, ...]) -> np.ndarray:
            kernel = reduce(np.multiply, (grams[key, corrected, 1] for key in product))
            if len(set(product)) < len(product):
                kernel -= grams[product[0], corrected, 2]
            return kernel

        total = reduce(np.add, map(hadamard, recipe.products))
        return total if len(recipe.products) == 1 else total / len(recipe.products)


def _find_markers(names: tuple[str, ...], known: pd.Index) -> np.ndarray:
    if not names:
        return np.empty(0, int)
    matches = match_names(names, known)
    if not matches.found.all():
        raise unknown("marker", names[int(np.argmin(matches.found))], known)
    if len(set(matches.index)) < len(names):
        raise InputError(f"A fixed marker is named twice in {', '.join(names)}.")
    return matches.index
