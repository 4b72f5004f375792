"""Priors on the variances.

A built-in prior is stated once, as a list of named laws. Its PyMC variables, its draws and its
density all follow from that list, so a fit need not import PyMC. Solvers work in standard units,
where least squares leaves a residual variance of one. That is `variance_unit` in the trait's own.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import lgamma
from typing import Any

import numpy as np

from bayesgp.terms.term import Term


@dataclass(frozen=True, eq=False)
class Law:
    """A variable's `name`, and its distribution: a `family` of PyMC, with its `arguments`."""

    name: str
    family: str
    arguments: tuple[Any, ...]

    def dist(self) -> Any:
        """As a PyMC `.dist()`."""
        import pymc as pm

        return getattr(pm, self.family).dist(*self.arguments)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """`count` values, along the last axis."""
        if self.family == "InverseGamma":
            return self.arguments[1] / rng.gamma(self.arguments[0], size=count)
        return getattr(rng, self.family.lower())(*self.arguments, size=count).T

    def __str__(self) -> str:
        numbers = [f"{number:.4g}" for number in np.hstack(self.arguments)]
        if self.family == "LogNormal":
            numbers[0] = f"log {np.exp(self.arguments[0]):.4g}"
        return f"{self.name} ~ {self.family}({', '.join(numbers)})"


class Prior(ABC):
    """A prior on the variances, as a density on an unconstrained space."""

    start: np.ndarray  # a central point
    has_one_peak = True  # else the samplers must search for its mass

    def __init__(self, terms: Sequence[Term], variance_unit: float) -> None:
        self.terms, self.variance_unit = terms, variance_unit
        self.free = [term for term in terms if term.held is None]
        self._is_free = np.array([term.held is None for term in terms])
        self._held = np.array([term.held or 0 for term in terms]) / variance_unit

    @property
    def logs(self) -> int:
        """How many entries of a point are known to be the logs of the free variances, in order."""
        return 0

    @property
    def splits(self) -> list[np.ndarray]:
        """Each sum of variances that is divided: a row for each part, which marks its `logs`."""
        return []

    @abstractmethod
    def _density(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row: the normalised log density, and the free variances in standard units."""

    @abstractmethod
    def _draw(self, rng: np.random.Generator, count: int) -> np.ndarray: ...

    @abstractmethod
    def variables(self) -> Mapping[str, Any]:
        """Inside a `pm.Model`: make the prior's variables, and give each free term's variance."""

    @abstractmethod
    def named(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """For each row, the value of each of those variables, by its name."""

    @abstractmethod
    def describe(self) -> list[str]:
        """Each variable's distribution, in words."""

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row: the log density, and θ in standard units."""
        log_density, free = self._density(points)
        return log_density, self._with_held(free)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Rows of θ in standard units."""
        return self._with_held(self._draw(rng, count))

    def _with_held(self, free: np.ndarray) -> np.ndarray:
        if self._is_free.all():
            return free
        thetas = np.tile(self._held, (len(free), 1))
        thetas[:, self._is_free] = free
        return thetas


class BuiltInPrior(Prior):
    """Independent variables with known `laws`, which together give the variances."""

    laws: list[Law]

    @property
    def logs(self) -> int:
        return len(self.start)

    @abstractmethod
    def variances(self, values: Mapping[str, Any]) -> list[Any]:
        """Each free term's σ², from the variables' values: numbers, or PyTensor variables."""

    def variables(self) -> dict[str, Any]:
        from bayesgp.graphs import register

        variances = self.variances({law.name: register(law.name, law.dist()) for law in self.laws})
        return {term.name: variance for term, variance in zip(self.free, variances, strict=True)}

    def describe(self) -> list[str]:
        return [str(law) for law in self.laws]

    def _draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        values = {law.name: law.draw(rng, count) for law in self.laws}
        return np.column_stack(self.variances(values)) / self.variance_unit


class SplitPrior(BuiltInPrior):
    """The default: a log-normal total with median `scale`, split by Beta and Dirichlet shares.
    `shapes` gives some of those other parameters, by name.

    The point is log v, with v_l = σ²_l s_l. The map from there to the log total and the shares'
    log ratios has unit Jacobian, so a split contributes Σ α log(share) - log B(α).

    Where a family's link holds the residual variance, the shares fix the total, which then has no
    law. The point lacks the residual's entry, and the Jacobian is still 1.
    """

    def __init__(
        self, terms: Sequence[Term], variance_unit: float, scale: float, **shapes: Sequence[float]
    ) -> None:
        super().__init__(terms, variance_unit)
        self._centre = np.log(scale / variance_unit)
        self._link = next((term for term in terms if term.residual and term.held), None)
        shared = [*self.free, *filter(None, [self._link])]
        self._scales = np.array([term.scale for term in shared])
        each = np.eye(len(shared))  # a part of the total is a row that marks its terms
        additive = each[[term.additive for term in shared]]
        epistatic = each[[term.genetic and not term.additive for term in shared]]
        residual = each[[term.residual for term in shared]]
        other = each[[not (term.genetic or term.residual) for term in shared]]
        genetic = additive.sum(axis=0) + epistatic.sum(axis=0)
        self.laws = [Law("total", "LogNormal", (np.log(scale), 1))] * (not self._link)
        self._splits: dict[Law, np.ndarray] = {}
        for name, family, usual, listed in (
            ("genetic_share", "Beta", [1, 1], [genetic, 1 - genetic]),
            ("additive_share", "Beta", [2, 1], [additive.sum(axis=0), epistatic.sum(axis=0)]),
            ("additive_split", "Dirichlet", 1, additive),
            ("epistatic_split", "Dirichlet", 1, epistatic),
            ("noise_split", "Dirichlet", 1, [*other, residual.sum(axis=0)]),
            ("residual_split", "Dirichlet", 2, residual),
        ):
            if len(parts := np.array([part for part in listed if part.any()])) > 1:
                alpha = np.ones(len(parts)) * shapes.get(name, usual)
                self.laws.append(Law(name, family, tuple(alpha) if family == "Beta" else (alpha,)))
                self._splits[self.laws[-1]] = parts
        self._collect_powers()

    @property
    def splits(self) -> list[np.ndarray]:
        return [] if self._link else [*self._splits.values()]

    def _collect_powers(self) -> None:
        """Write the splits' density as a product of powers of sums of v, each sum taken once.
        The `start` has a total of one, and each share at its mean."""
        self.start = np.zeros(len(self._scales))
        sums, powers = [np.ones(len(self._scales))], [0.0]
        self._constant = 0 if self._link else -0.5 * np.log(2 * np.pi)
        for law, parts in self._splits.items():
            alpha = np.hstack(law.arguments)
            sums += [*parts, parts.sum(axis=0)]
            powers += [*alpha, -alpha.sum()]
            self.start += np.log(alpha / alpha.sum()) @ parts
            self._constant += lgamma(alpha.sum()) - sum(map(lgamma, alpha))
        self._sums, place = np.unique(sums, axis=0, return_inverse=True)
        self._powers, self._total = np.bincount(place, powers), place[0]
        if self._link:
            self.start = (
                self.start[:-1] - self.start[-1] + np.log(self._held[-1] * self._link.scale)
            )

    def _explained(self, points: np.ndarray) -> np.ndarray:
        """Rows of v."""
        if not self._link:
            return np.exp(points)
        return np.insert(np.exp(points), points.shape[1], self._held[-1] * self._link.scale, axis=1)

    def variances(self, values: Mapping[str, Any]) -> list[Any]:
        variances = [values.get("total", 1.0) / scale for scale in self._scales]
        for law, parts in self._splits.items():
            value = values[law.name]
            shares = [value, 1 - value] if law.family == "Beta" else value
            for part, place in zip(*np.nonzero(parts), strict=True):
                variances[place] = variances[place] * shares[part]
        if self._link:
            return [own / variances[-1] * self._link.held for own in variances[:-1]]
        return variances

    def named(self, points: np.ndarray) -> dict[str, np.ndarray]:
        explained = self._explained(points)
        values = {} if self._link else {"total": explained.sum(axis=1) * self.variance_unit}
        for law, parts in self._splits.items():
            sums = explained @ parts.T
            shares = sums / sums.sum(axis=1, keepdims=True)
            values[law.name] = shares[:, 0] if law.family == "Beta" else shares
        return values

    def _density(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        explained = self._explained(points)
        sums = np.log(explained @ self._sums.T)
        of_total = 0 if self._link else -0.5 * (sums[:, self._total] - self._centre) ** 2
        free = (explained / self._scales)[:, : len(self.free)]
        return sums @ self._powers + of_total + self._constant, free


def variable_name(term: Term) -> str:
    """The name of the PyMC variable that is a term's σ²."""
    return "variance_" + term.name.replace("/", "_")
