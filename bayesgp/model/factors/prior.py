"""The prior of a factor structure. It is written once, for NumPy's draws and PyMC's variables.

    λ_jk ~ N(μ_k + z_j'γ_k, 1),      γ_kc ~ N(0, b_c),      log h_kl ~ N(α_k + level_l, spread²)

z_j holds any covariates of column j, and μ is zero except in a main effect. A factor's size α_k is
spread so widely below zero that a factor which the records do not need carries next to nothing.
That is how the number of factors is chosen. Each b_c is shrunk in the same way, and the specific
and the residual variances are log-normal around a level that all the columns share.

Two things keep a model of many environments from taking errors for genetic variance. Each factor is
expected to be smaller where there are more, so that the unneeded ones do not add up. And the spread
of the variances is learnt: if it were held too wide, the posterior would split each residual into
two parts, since their sum varies less.

With covariates, each column's scale is sampled too. Its records' SD will not do: where a covariate
is extreme, the responses to it widen the records, so dividing by their SD would flatten the slopes.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesgp.model.factors.structure import Laws, Pooled, Stratum, Structure

type Standard = Callable[..., Any]
"""For a name and a shape: standard normals. NumPy's have a first axis of draws."""

MOST_FACTORS = 10
OF_ENVIRONMENTS = Laws(
    size=(-4.5, 2.25),
    scores=Pooled(0, 0.75, 0.75),
    specific=Pooled(-3.5, 1.6, 0.6, 0.4),
    residual=Pooled(-0.75, 1, 0.5, 0.5),
    crowding=(0.3, 0),
)
WITH_COVARIATES = replace(OF_ENVIRONMENTS, relevance=(2.5, 1.5), scale_sd=0.5)


def laws_of_traits(count: int) -> Laws:
    """For so many traits. The factors' sum is the same for any number of them. Few traits have less
    that is specific, so a correlation is as free as under LKJ(1)."""
    return Laws(
        size=(-1.5, 1.5),
        scores=Pooled(0, 0.5, 0.75),
        specific=Pooled(round(-2.1 - 2.4 / count, 2), 1, 1),
        residual=Pooled(-1.25, 1, 1),
        crowding=(0, 1),
    )


@dataclass(frozen=True, eq=False)
class StratumParameters:
    """Λ; and for each source its h, and its ψ or None. Any axes of draws come first."""

    loadings: Any
    spreads: list[Any]
    specific: list[Any]

    def first(self, count: int) -> "StratumParameters":
        """Those of the first `count` sources."""
        return StratumParameters(self.loadings, self.spreads[:count], self.specific[:count])

    def times(self, scales: Any) -> "StratumParameters":
        """Those of values that are multiplied by their columns' `scales`."""
        loadings = self.loadings * scales[..., None] if self.spreads else None
        specific = [None if own is None else own * scales**2 for own in self.specific]
        return StratumParameters(loadings, self.spreads, specific)

    @property
    def covariances(self) -> list[Any]:
        """Each source's G."""
        matrices = [self.loadings * own[..., None, :] @ self.loadings.mT for own in self.spreads]
        return [
            matrix if own is None else matrix + own[..., None] * _identity(own)
            for matrix, own in zip(matrices, self.specific, strict=True)
        ]


def parameters_of(structure: Structure, standard: Standard) -> tuple[list[StratumParameters], Any]:
    """Those of each stratum, and the residual variances, as functions of `standard` normals."""
    strata = [_of_stratum(stratum, structure.laws, standard) for stratum in structure.strata]
    residual = _pooled("residual", structure.laws.residual, structure.columns, standard)
    if not structure.laws.scale_sd:
        return strata, residual
    scales = np.exp(structure.laws.scale_sd * standard("scale", structure.columns))
    return [own.times(scales) for own in strata], residual * scales**2


class FactorPrior:
    """The prior that a `structure` implies for a model's θ, which is `theta` of `parameters_of` it
    as a list. Its own variables depend on the factors' rotation, so a fit keeps none of them."""

    def __init__(self, structure: Structure, theta: Callable[[list, Any], list[Any]]) -> None:
        self._structure, self._theta = structure, theta

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """`count` rows of θ, in standard units."""

        def some(size: int) -> np.ndarray:
            drawn = parameters_of(
                self._structure, lambda _, *own: rng.standard_normal((size, *own))
            )
            return np.column_stack(self._theta(*drawn))

        step = max(1, 10**6 // self._structure.columns**2)
        return np.vstack([some(min(step, count - start)) for start in range(0, count, step)])

    def named(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """No variables."""
        return {}

    def describe(self) -> list[str]:
        """The laws, in words."""
        return _describe(self._structure)


def in_pymc(name: str, *shape: int) -> Any:
    """Inside a `pm.Model`, the `Standard` that makes a variable."""
    import pymc as pm

    return pm.Normal(f"{name}_standard".replace("/", "_"), shape=shape)


def _describe(structure: Structure) -> list[str]:
    laws, lines = structure.laws, structure.strata[0]
    mean = " + ".join(["mean"] * lines.main + ["covariates × slopes"] * bool(lines.covariates.size))
    words = [f"loadings ~ Normal({mean or 0}, 1), on up to {lines.factors} factors"]
    if lines.main:
        words.append(f"mean ~ Normal(0, {laws.main_sd:g}) in the first factor, else 0")
    if count := lines.covariates.shape[1]:
        law = f"Normal({laws.relevance_among(count):.3g}, {laws.relevance_sd:g})"
        words.append(f"slopes ~ Normal(0, √b), log b ~ {law}")
    if laws.scale_sd:
        words.append(f"log scale, over the records' SD ~ Normal(0, {laws.scale_sd:g})")
    heavy = [source.name for source in lines.sources if source.heavy]
    return [
        *words,
        "log size of a factor ~ Normal({:.3g}, {:g})".format(*laws.size_among(lines.factors)),
        f"log variance of its scores, over its size ~ {laws.scores}",
        *[f"a tenth of the lines have three times the SD in {name}'s scores" for name in heavy],
        f"log specific variance ~ {laws.specific}",
        f"log residual variance ~ {laws.residual}",
    ]


def _of_stratum(stratum: Stratum, laws: Laws, standard: Standard) -> StratumParameters:
    (columns, count), name, factors = stratum.covariates.shape, stratum.name, stratum.factors
    specific = [
        _pooled(f"{own.name}_specific", laws.specific, columns, standard) if own.specific else None
        for own in stratum.sources
    ]
    if not factors:
        return StratumParameters(None, [], specific)
    loadings = standard(f"{name}_loadings", columns, factors)
    if stratum.main:
        loadings = loadings + laws.main_sd * standard(f"{name}_mean", 1, 1) * (
            np.arange(factors) == 0
        )
    if count:
        spread = laws.relevance_sd * standard(f"{name}_relevance", count, 1)
        relevance = np.exp(laws.relevance_among(count) + spread)
        slopes = relevance**0.5 * standard(f"{name}_slopes", count, factors)
        loadings = loadings + stratum.covariates @ slopes
    mean, sd = laws.size_among(factors)
    size = np.exp(mean + sd * standard(f"{name}_size", factors))
    spreads = (
        _pooled(f"{own.name}_scores", laws.scores, factors, standard) for own in stratum.sources
    )
    return StratumParameters(loadings, [size * own for own in spreads], specific)


def _pooled(name: str, law: Pooled, count: int, standard: Standard) -> Any:
    level = law.mean + law.sd * standard(f"{name}_level", 1)
    spread = law.spread * (np.exp(law.doubt * standard(f"{name}_spread", 1)) if law.doubt else 1)
    return np.exp(level + spread * standard(f"{name}_variance", count))


def _identity(variances: Any) -> np.ndarray:
    return np.eye(getattr(variances, "type", variances).shape[-1])
