"""From a line's value on the link scale to what its plots would show.

A new plot of a line with the value u, in the trial e, has the predictor level_e + s_e(u + w). Here
s is the trial's scale. w is normal, and holds all that is new to the plot but its residual:
interactions, blocks. Each quantity is integrated over w, and averaged over the trials. Given a draw
that is a smooth function of u alone, so it is evaluated on a grid and interpolated.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesgp.errors import InputError
from bayesgp.families.family import Family
from bayesgp.inference.chains import Draws
from bayesgp.inference.line_values import LineTerms, performance_draws
from bayesgp.inference.summary import COLUMNS, summarise
from bayesgp.linalg.matrices import members_of
from bayesgp.model.definition import Definition

_MOST_DRAWS = 1000
_GRID = np.linspace(0, 1, 97)
_NORMAL = np.linspace(-7, 7, 57)  # the places at which a standard normal is summed

type _Quantity = Callable[..., Any]  # of (predictor, sigma, **values), like a family's methods


def trial_draws(model: Definition, draws: Draws) -> Draws:
    """From rows of a sampler's `draws`: each trial's `level`, `scale` and `sigma`, the variance of
    w as `new`, and the variance that the `genetic` terms explain."""
    layout, terms = model.layout, LineTerms(model)
    performance = performance_draws(draws["values"], terms.sums)
    if "uncalled" in draws:  # that noise is in no record
        performance = performance - draws["uncalled"].sum(axis=1)
    members = members_of(layout.environment)
    scale = draws.get("trial_scale", np.ones((len(performance), members.shape[0])))
    predictor = draws["predictor"][:, : len(layout.line)]
    level = predictor @ members.T - scale * (performance[:, layout.line] @ members.T)
    residual = np.array([term.residual for term in model.terms])
    new = ~residual & ~np.isin(np.arange(len(residual)), terms.places)
    explained = draws["variances"] * draws.get("scales", [term.scale for term in model.terms])
    group = layout.group[np.unique(layout.environment, return_index=True)[1]]
    return {
        "level": level / members.sum(axis=1),
        "scale": scale,
        "sigma": np.sqrt(draws.get("trial_residual", draws["variances"][:, residual][:, group])),
        "new": explained @ new + (model.blocks.added(draws) if model.blocks else 0),
        "genetic": explained @ [term.genetic for term in model.terms],
        "not_genetic": explained @ (~residual & ~np.array([term.genetic for term in model.terms])),
    }


@dataclass(frozen=True, eq=False)
class ObservedScale:
    """A `family` on its records, with rows of its `points` and of the `trials` of `trial_draws`.
    `weights` are the trials' in the average, if they differ. A plot has the median size or limits.

    Methods take draws × lines of values, and work on an even thinning of long chains.
    """

    family: Family
    points: np.ndarray
    trials: Mapping[str, np.ndarray]
    weights: np.ndarray | None = None

    def among(self, weights: np.ndarray | None) -> Self:
        """The same, with other `weights` for the trials."""
        return replace(self, weights=weights)

    def expected(self, values: np.ndarray) -> np.ndarray:
        """Draws × lines of the mean record: a score, a share or a rate. With no link it is the
        measurement itself, whatever its limits."""
        if self.family.link == "identity":
            both = [self.trials["level"], self.trials["scale"]]
            level, scale = np.average(both, axis=2, weights=self.weights, keepdims=True)
            return (level + scale * values)[self._kept]
        return self.recorded(values)

    def recorded(self, values: np.ndarray) -> np.ndarray:
        """The same, with any record beyond a limit taken at that limit."""
        plot = self.family.typical()
        return self._at(values, lambda *given, **own: plot.moments(*given, **own)[0])

    def at_most(self, values: np.ndarray, bound: float) -> np.ndarray:
        """Draws × lines of the chance that a record is no more than a `bound`."""
        plot = self.family.typical()
        return self._at(values, lambda *given, **own: plot.cdf(bound, *given, **own))

    def no_worse(self, values: np.ndarray, typed: str | float, lower_is_better: bool) -> np.ndarray:
        """Each line's chance that a record is at least as good as one that was `typed`."""
        bound = self.family.typical().value_of(str(typed))
        if lower_is_better:
            return self.at_most(values, bound).mean(axis=0)
        return 1 - self.at_most(values, np.nextafter(bound, -np.inf)).mean(axis=0)

    def columns(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """`trait_scale, trait_lower, trait_upper`: each line's `expected` record."""
        mean, _, lower, upper = summarise(self.expected(values))
        return {"trait_scale": mean, "trait_lower": lower, "trait_upper": upper}

    def chances(self, lines: pd.Index, values: np.ndarray) -> pd.DataFrame:
        """`line, class, chance, sd, lower, upper, at_most, at_least`, for each class."""
        if not (classes := self.family.typical().outcomes):
            raise InputError(f"The records of the family {self.family.keyword} have no classes.")
        tables, below = [], np.zeros_like(values[self._kept], float)
        for name, bound in classes.items():
            upto = self.at_most(values, bound) if bound < np.inf else np.ones_like(below)
            summary = summarise(np.maximum(upto - below, 0))
            own = dict(zip(("chance", *COLUMNS[1:]), summary, strict=True))
            own |= {"at_most": upto.mean(axis=0), "at_least": 1 - below.mean(axis=0)}
            tables.append(pd.DataFrame({"line": lines, "class": name, **own}))
            below = upto
        return pd.concat(tables).sort_index(kind="stable", ignore_index=True)

    def heritability(self) -> np.ndarray:
        """Draws of the share of a record's variance within a trial that is due to the genetic
        value, taken as normal: Var E(y | u) / Var y (de Villemereuil et al. 2016)."""
        plot, density = self.family.typical(), np.exp(-(_NORMAL**2) / 2)
        grid = np.sqrt(self.trials["genetic"][self._kept, None]) * _NORMAL

        def powers(*given: Any, **own: Any) -> np.ndarray:
            mean, variance = plot.moments(*given, **own)
            return np.stack([mean, variance + mean**2])

        between, total = 0.0, 0.0
        for weight, (mean, square) in self._by_trial(grid, powers, "not_genetic"):
            mean, of_means, square = np.average([mean, mean**2, square], axis=2, weights=density)
            between += weight * np.maximum(of_means - mean**2, 0)
            total += weight * (square - mean**2)
        return between / np.maximum(total, 1e-300)

    @property
    def _kept(self) -> slice:
        return slice(None, None, -(-len(self.points) // _MOST_DRAWS))

    def _at(self, values: np.ndarray, quantity: _Quantity) -> np.ndarray:
        values = values[self._kept]
        grid = values.min(axis=1, keepdims=True) + np.ptp(values, axis=1, keepdims=True) * _GRID
        known = np.sum([weight * own for weight, own in self._by_trial(grid, quantity, "new")], 0)
        return np.array([np.interp(*draw) for draw in zip(values, grid, known, strict=True)])

    def _by_trial(
        self, grid: np.ndarray, quantity: _Quantity, noise: str
    ) -> Iterator[tuple[float, np.ndarray]]:
        """Each trial's weight, and the `quantity` at draws × values with some `noise` averaged."""
        names = "level", "scale", "sigma", noise
        level, scale, sigma, variance = (self.trials[name][self._kept, ..., None] for name in names)
        values = self.family.values(self.points[self._kept, None])
        weights = np.ones(level.shape[1]) if self.weights is None else self.weights
        for trial in np.flatnonzero(weights):
            at = level[:, trial] + scale[:, trial] * grid, scale[:, trial] ** 2 * variance
            given = (own[..., None] for own in (*at, sigma[:, trial]))
            found = self.family.averaged_over(quantity, *given, **values)
            yield weights[trial] / weights.sum(), found[..., 0]
