"""The ways to choose a training set, on lines given by their places in a `Genome`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesgp.breeding.training_search import Criterion
from bayesgp.data.coding import leading_eigenvectors
from bayesgp.errors import InputError, Note, unknown
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.names import find_name
from bayesgp.model.genome import Genome
from bayesgp.model.spec import Spec
from bayesgp.terms.additive import Additive

METHODS = ("full-kernel", "Random", "Clustering", "PEVmean", "PEVmean1", "CDmean")
DEFAULT_NOISE = 2.0
_PAPER_NOISE = 1e-6
_FLAT = 1e3  # the SD of a prior on the mean that is flat beside a kernel of order 1
_SWEEPS, _SWEEPS_PER_TARGET = 20, 2
_SWEEP_BUDGET = 2e10  # multiplications; a very large search gets fewer sweeps


def method_name(name: str) -> str:
    """A method's name, whatever its case."""
    if (found := find_name(name, METHODS)) is None:
        raise unknown("method", name, METHODS)
    return found


@dataclass(frozen=True, eq=False)
class Problem:
    """Choose among `candidates`, of which the first `forced` must be chosen, for `targets`."""

    candidates: np.ndarray
    targets: np.ndarray
    forced: int = 0
    groups: np.ndarray | None = None  # a code for every line, for Clustering


class Selector:
    """A population's marker features, shared by all the searches in it."""

    def __init__(
        self, genotypes: Genotypes, heritability: float | None = None, components: int = 100
    ) -> None:
        if heritability is not None and not 0 < heritability < 1:
            raise InputError(f"heritability is {heritability}. Give a value between 0 and 1.")
        if components < 1:
            raise InputError(f"components is {components}. Give 1 or more; the paper used 100.")
        self.genome = genome = Genome(genotypes, Spec(model="RRBLUP"))
        (self.kernel,) = genome.kernels.values()
        self._scale, self._components = genome.coding.scale(genome.coding.places), components
        self.features = self.kernel.root() / np.sqrt(self._scale)
        called = self.kernel.diagonal() / self._scale + Additive.nugget
        uncalled = genome.uncalled(genome.terms, np.full(len(called), 1 / len(called)))
        self.variance = called + sum(uncalled.values()) / self._scale
        self.noise, self.notes = DEFAULT_NOISE, genome.notes
        if heritability is None:
            assumed = called.mean() / (called.mean() + self.noise)
            message = (
                f"λ = {self.noise:g} was assumed, a heritability of {assumed:.2f} for a record"
            )
            self.notes += (Note("assumed", f"{message}; --heritability changes it"),)
        else:
            self.noise = float(called.mean() * (1 - heritability) / heritability)

    @cached_property
    def scores(self) -> np.ndarray:
        """The leading principal components of the centred dosages, as U·D."""
        vectors = leading_eigenvectors(self.features.T @ self.features, self._components)[1]
        return self.features @ vectors[:, ::-1].copy() * np.sqrt(self._scale)

    def criterion(self, method: str, problem: Problem) -> Criterion:
        """PEVmean's P_v(P_t'P_t + λI)⁻¹P_v' is the error variance under K = PP', divided by λ.

        CDmean weighs each target by the inverse of its variance, and estimates the mean too.
        """
        features = self.scores if method.startswith("PEVmean") else self.features
        candidates, targets = features[problem.candidates], features[problem.targets]
        if method.startswith("PEVmean"):
            return Criterion(candidates, targets, _PAPER_NOISE)
        if method == "CDmean":
            candidates = np.pad(candidates, ((0, 0), (0, 1)), constant_values=_FLAT)
            targets = targets / np.sqrt(self.variance[problem.targets])[:, None]
            targets = np.pad(targets, ((0, 0), (0, 1)))
        return Criterion(candidates, targets, self.noise + Additive.nugget)

    def choose(
        self, method: str, problem: Problem, sizes: Sequence[int], rng: np.random.Generator
    ) -> list[np.ndarray]:
        """A set of each size. PEVmean1 is PEVmean, to be called with one target at a time."""
        if method in ("Random", "Clustering"):
            order = _shuffle(problem, method == "Clustering", rng)
            return [problem.candidates[order[:size]] for size in sizes]
        criterion, places = self.criterion(method, problem), np.arange(len(problem.candidates))
        most, sweeps = max(sizes), _SWEEPS
        if method == "PEVmean1":
            # With a search for every target, time counts. Greed goes wrong while lines are fewer
            # than components, so a set mended a little beyond that point can simply be extended.
            mended = max(problem.forced, 3 * self.scores.shape[1] // 2)
            most, sweeps = min(most, mended), _SWEEPS_PER_TARGET
        order, sets = criterion.greedy(most, places >= problem.forced), {}
        for size in {min(size, most) for size in sizes}:
            cost = len(places) * size * (size + min(criterion.targets.shape))
            affordable = min(sweeps, int(_SWEEP_BUDGET / cost))
            sets[size] = criterion.exchange(order[:size], problem.forced, affordable)
        if most < max(sizes):
            order = criterion.greedy(max(sizes), ~np.isin(places, sets[most]))
        return [problem.candidates[sets.get(size, order[:size])] for size in sizes]

    def rank(
        self, method: str, problem: Problem, size: int, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """`count` lines, the most useful first, of which the first `size` are the method's set."""
        if method in ("Random", "Clustering"):
            return self.choose(method, problem, [count], rng)[0]
        (chosen,) = self.choose(method, problem, [size], rng)
        turn = 2 - np.isin(problem.candidates, chosen)
        turn[: problem.forced] = 0
        return problem.candidates[self.criterion(method, problem).greedy(count, turn)]

    def reliabilities(self, order: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Each target's expected reliability (columns) as the lines get records in turn (rows)."""
        explained = self.criterion(METHODS[0], Problem(order, targets)).explained()
        return explained.cumsum(axis=0) / self.variance[targets]


def _shuffle(problem: Problem, stratified: bool, rng: np.random.Generator) -> np.ndarray:
    """A random order after the forced lines. If stratified, each of its beginnings gives the groups
    their shares among the targets, by Sainte-Laguë's rule, for as long as their candidates last."""
    forced, lines = problem.forced, len(problem.candidates)
    order = np.r_[:forced, forced + rng.permutation(lines - forced)]
    if not stratified or problem.groups is None:
        return order
    group = problem.groups[problem.candidates[order]]
    share = np.bincount(problem.groups[problem.targets], minlength=group.max() + 1)
    turn = np.empty(lines)
    for code in np.unique(group):
        members = np.flatnonzero(group == code)
        turn[members] = (np.arange(len(members)) + 0.5) / (share[code] or 1e-9)
    turn[:forced] = 0
    return order[np.argsort(turn, kind="stable")]
