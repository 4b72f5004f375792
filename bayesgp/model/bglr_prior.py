"""BGLR's default prior, for comparison with that package."""

from collections.abc import Mapping
from math import lgamma
from typing import Any

import numpy as np

from bayesgp.linalg.packed import square_root
from bayesgp.model.layout import Layout
from bayesgp.model.priors import BuiltInPrior, Law, variable_name
from bayesgp.terms.additive import Ridge
from bayesgp.terms.term import Term


class BglrPrior(BuiltInPrior):
    """Independent inverse gammas with five degrees of freedom. The point is log θ.

    Their modes give half of the variance of `y` (or `scale`) to the residual, and share the rest
    equally among the other terms. BGLR counts its FIXED term among those, if there are `fixed`
    effects beyond a mean.
    """

    _SHAPE = 2.5

    def __init__(
        self, layout: Layout, variance_unit: float, y: np.ndarray, fixed: bool, scale: float | None
    ) -> None:
        super().__init__(layout.terms, variance_unit)
        root = np.sqrt(layout.weight)  # BGLR's weights
        total, weighted = y.var(ddof=1), np.var(root * (y - np.average(y, weights=root)), ddof=1)
        if scale:
            total, weighted = scale, scale * layout.weight.mean()
        count = sum(not term.residual for term in self.free) + fixed
        modes = [
            weighted / 2 if term.residual else total / 2 / count / _size(layout, term)
            for term in self.free
        ]
        self._rates = np.array(modes) / variance_unit * (self._SHAPE + 1)
        self.start = np.log(self._rates / (self._SHAPE + 1))
        self.laws = [
            Law(variable_name(term), "InverseGamma", (self._SHAPE, rate * variance_unit))
            for term, rate in zip(self.free, self._rates, strict=True)
        ]

    def variances(self, values: Mapping[str, Any]) -> list[Any]:
        return [values[law.name] for law in self.laws]

    def named(self, points: np.ndarray) -> dict[str, np.ndarray]:
        return {
            law.name: np.exp(x) * self.variance_unit
            for law, x in zip(self.laws, points.T, strict=True)
        }

    def _density(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        thetas = np.exp(points)
        each = self._SHAPE * (np.log(self._rates) - points) - self._rates / thetas
        return (each - lgamma(self._SHAPE)).sum(axis=1), thetas


def _size(layout: Layout, term: Term) -> float:
    """Among the weighted records: the markers' summed variance for a ridge regression, and for any
    other term the mean non-zero eigenvalue of its kernel."""
    if term not in layout.kernel_terms:
        return layout.weight.sum() / (layout.cell.max() + 1)
    block, records = layout.unit_kernel(term), len(layout.unit)
    trace = np.diag(block) @ np.bincount(layout.unit, layout.weight)
    if isinstance(term, Ridge):
        mean = np.bincount(layout.unit, np.sqrt(layout.weight)) / records
        return float(trace / records - mean @ block @ mean)
    return float(trace / len(square_root(block)[1]))
