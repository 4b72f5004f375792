"""A family's own parameters, such as thresholds, and their priors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Parameter:
    """One number, or a vector of this `size`, with a normal prior: on its log if it is `positive`.

    Samplers see all of a family's parameters as one point φ, which holds those normal variables.
    Where replicates fix the parameter times σ² to some `power`, the sampler moves that product.
    """

    name: str
    mean: float
    sd: float
    positive: bool = True
    size: int | None = None
    power: float = 0.0

    def dist(self) -> Any:
        """Its prior, as a PyMC `.dist()`."""
        import pymc as pm

        law = pm.LogNormal if self.positive else pm.Normal
        return law.dist(self.mean, self.sd, shape=() if self.size is None else (self.size,))

    def __str__(self) -> str:
        law = f"LogNormal(log {np.exp(self.mean):.4g}" if self.positive else f"Normal({self.mean:g}"
        return f"{self.name} ~ {law}, {self.sd:g})"


def by_entry(parameters: Sequence[Parameter], attribute: str) -> np.ndarray:
    """An `attribute` of the `parameters`, for each entry of φ."""
    return np.array([getattr(own, attribute) for own in parameters for _ in range(own.size or 1)])


def values_at(parameters: Sequence[Parameter], points: np.ndarray) -> dict[str, np.ndarray]:
    """The `parameters` by name, at `points` whose last axis is φ. A single number keeps that axis,
    so that it broadcasts against records."""
    values, start = {}, 0
    for own in parameters:
        entries = points[..., start : (start := start + (own.size or 1))]
        values[own.name] = np.exp(entries) if own.positive else entries
    return values
