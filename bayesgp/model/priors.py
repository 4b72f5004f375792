"""The built-in priors: each as PyMC variables, and as the same density in NumPy.

The NumPy form saves the tuned sampler from importing PyMC and building a graph for each fit; the
tests hold the two equal. Solvers work in standard units, where least squares leaves a residual
variance of one. `unit` is the variance, in the trait's units, that this stands for.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import lgamma
from typing import Any

import numpy as np

from bayesgp.model.terms import Term

type Register = Callable[[str, Any], Any]
"""Adds a named PyMC variable to the model, given the distribution that it has by default."""


class Prior(ABC):
    """A prior on the variances, as a density on an unconstrained space."""

    def __init__(self, terms: Sequence[Term], unit: float) -> None:
        self.terms, self.unit = terms, unit
        self.free = [term for term in terms if term.held is None]
        self._is_free = np.array([term.held is None for term in terms])
        self._held = np.array([term.held or 0 for term in terms]) / unit

    @property
    @abstractmethod
    def start(self) -> np.ndarray: ...

    @abstractmethod
    def _density(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row: the normalised log density, and the free variances in standard units."""

    @abstractmethod
    def _draw(self, rng: np.random.Generator, count: int) -> np.ndarray: ...

    @abstractmethod
    def variables(self) -> Mapping[str, Any]:
        """Inside a `pm.Model`: make the prior's variables, and give each free term's variance."""

    @abstractmethod
    def describe(self) -> list[str]: ...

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


@dataclass(frozen=True)
class _Split:
    """The parts' shares of their sum are Dirichlet. A part is a list of terms, by place."""

    name: str
    parts: list[list[int]]
    alpha: np.ndarray


class SplitPrior(Prior):
    """The default: a log-normal total, split by Beta and Dirichlet shares.

    The point is log v, with v_l = σ²_l s_l. The map from there to the log total and the shares'
    log ratios has unit Jacobian, so a split contributes Σ α log(share) - log B(α).
    """

    def __init__(self, terms: Sequence[Term], unit: float, scale: float) -> None:
        super().__init__(terms, unit)
        self._scale, self._centre = scale, np.log(scale / unit)
        self._scales = np.array([term.scale for term in self.free])

        def of(*kinds: str) -> list[int]:
            return [place for place, term in enumerate(self.free) if term.kind in kinds]

        additive, epistatic, residual = of("additive"), of("epistatic"), of("residual")
        other = of("marker_by_environment", "line_effect", "line_by_environment")
        self._splits = []
        for name, parts, alpha in (
            ("genetic_share", [additive + epistatic, other + residual], [1, 1]),
            ("additive_share", [additive, epistatic], [2, 1]),
            ("additive_split", [[place] for place in additive], 1),
            ("epistatic_split", [[place] for place in epistatic], 1),
            ("noise_split", [*([place] for place in other), residual], 1),
            ("residual_split", [[place] for place in residual], 2),
        ):
            parts = [part for part in parts if part]
            if len(parts) > 1:
                self._splits.append(_Split(name, parts, np.ones(len(parts)) * alpha))
        sums, powers = [list(range(len(self.free)))], [0.0]
        self._constant = -0.5 * np.log(2 * np.pi)
        for split in self._splits:
            sums += [*split.parts, [place for part in split.parts for place in part]]
            powers += [*split.alpha, -split.alpha.sum()]
            self._constant += lgamma(split.alpha.sum()) - sum(map(lgamma, split.alpha))
        members = np.array([np.isin(sums[0], places) for places in sums], dtype=float)
        self._members, place = np.unique(members, axis=0, return_inverse=True)
        self._powers, self._total = np.bincount(place, powers), place[0]

    @property
    def start(self) -> np.ndarray:
        return np.log(self._explained(np.ones(1), lambda s: s.alpha[None] / s.alpha.sum())[0])

    def _density(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        explained = np.exp(points)
        sums = np.log(explained @ self._members.T)
        log_density = sums @ self._powers - 0.5 * (sums[:, self._total] - self._centre) ** 2
        return log_density + self._constant, explained / self._scales

    def _draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        total = rng.lognormal(self._centre, 1, count)
        return self._explained(total, lambda s: rng.dirichlet(s.alpha, count)) / self._scales

    def _explained(self, total: np.ndarray, shares: Callable[[_Split], np.ndarray]) -> np.ndarray:
        explained = np.outer(total, np.ones(len(self.free)))
        for split in self._splits:
            for part, share in zip(split.parts, shares(split).T, strict=True):
                explained[:, part] *= share[:, None]
        return explained

    def variables(self, register: Register | None = None) -> dict[str, Any]:
        import pymc as pm

        model = pm.modelcontext(None)
        register = register or (lambda name, usual: model.register_rv(usual, name))
        total = register("total", pm.LogNormal.dist(np.log(self._scale), 1))
        variances = [total / term.scale for term in self.free]
        for split in self._splits:
            if split.name.endswith("share"):
                share = register(split.name, pm.Beta.dist(*split.alpha))
                shares = [share, 1 - share]
            else:
                shares = register(split.name, pm.Dirichlet.dist(split.alpha))
            for position, part in enumerate(split.parts):
                for place in part:
                    variances[place] = variances[place] * shares[position]
        return {term.name: variance for term, variance in zip(self.free, variances, strict=True)}

    def describe(self) -> list[str]:
        lines = [f"total ~ LogNormal(log {self._scale:.4g}, 1)"]
        for split in self._splits:
            law = "Beta" if split.name.endswith("share") else "Dirichlet"
            lines.append(f"{split.name} ~ {law}({', '.join(f'{a:g}' for a in split.alpha)})")
        return lines


class BglrPrior(Prior):
    """BGLR's: independent inverse gammas with five degrees of freedom, and the given `modes`. The
    point is log θ."""

    _SHAPE = 2.5

    def __init__(self, terms: Sequence[Term], unit: float, modes: Mapping[str, float]) -> None:
        super().__init__(terms, unit)
        self._rates = np.array([modes[term.name] for term in self.free]) / unit * (self._SHAPE + 1)

    @property
    def start(self) -> np.ndarray:
        return np.log(self._rates / (self._SHAPE + 1))

    def _density(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        thetas = np.exp(points)
        each = self._SHAPE * (np.log(self._rates) - points) - self._rates / thetas
        return (each - lgamma(self._SHAPE)).sum(axis=1), thetas

    def _draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return self._rates / rng.gamma(self._SHAPE, size=(count, len(self._rates)))

    def variables(self) -> dict[str, Any]:
        import pymc as pm

        return {
            term.name: pm.InverseGamma(variable_name(term), self._SHAPE, rate * self.unit)
            for term, rate in zip(self.free, self._rates, strict=True)
        }

    def describe(self) -> list[str]:
        return [
            f"{variable_name(term)} ~ InverseGamma({self._SHAPE}, {rate * self.unit:.4g})"
            for term, rate in zip(self.free, self._rates, strict=True)
        ]


def variable_name(term: Term) -> str:
    return "variance_" + term.name.replace("/", "_")
