"""The model as a `pm.Model`.

Its observed variable is y less its least-squares fit on X. That is multivariate normal with
covariance MΣM, where M projects out X, and its density is the restricted likelihood. One Op gives
the value and the gradient from a single factorisation of lines × lines.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import grad_not_implemented
from pytensor.graph import Apply, Op

from bayesgp.model.generate import draw_records

if TYPE_CHECKING:
    from bayesgp.model.mixed import MixedModel


class RestrictedNormalLogp(Op):
    """(records, variances) → (log density, its gradient in the variances)."""

    gufunc_signature = "(n),(l)->(),(l)"

    def __init__(self, model: MixedModel, observed: np.ndarray) -> None:
        self._model, self._observed = model, observed

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, [pt.as_tensor(x) for x in inputs], [pt.dscalar(), pt.dvector()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        records, variances = inputs
        model = self._model
        if not np.array_equal(records, self._observed):
            model = model.with_response(records)
        try:
            here = model.likelihood.derivatives(variances / model.unit)
            value, gradient = here.value + model.loglik_shift, here.gradient / model.unit
        except np.linalg.LinAlgError:
            value, gradient = -np.inf, np.zeros(len(variances))
        output_storage[0][0], output_storage[1][0] = np.asarray(value), gradient

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [grad_not_implemented(self, 0, inputs[0]), cotangents[0] * outputs[1]]


def observe(
    model: Any, theta: Any, observed: np.ndarray, simulate: Callable[..., np.ndarray]
) -> None:
    """Inside a `pm.Model`, add `y`. `simulate(rows of θ, rng)` gives rows like `observed`."""
    density = RestrictedNormalLogp(model, observed)

    def random(thetas: np.ndarray, rng: np.random.Generator, size: Any) -> np.ndarray:
        batch, width = thetas.shape[:-1] if size is None else tuple(size), thetas.shape[-1]
        rows = np.broadcast_to(thetas, (*batch, width)).reshape(-1, width)
        return simulate(rows, rng).reshape(*batch, -1)

    pm.CustomDist(
        "y",
        theta,
        logp=lambda records, theta: density(records, theta)[0],
        random=random,
        signature=f"(l)->({len(observed)})",
        class_name="RestrictedMvNormal",
        observed=observed,
        dims="record",
    )


def build_pymc(model: MixedModel) -> pm.Model:
    def simulate(variances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return model.design.least_squares(draw_records(model.layout, variances, rng)[0].T)[1].T

    coords = {"term": [term.name for term in model.terms], "record": range(len(model.records))}
    with pm.Model(coords=coords, model=None) as built:
        free = model.prior.variables()
        stacked = pt.stack([free.get(term.name, term.held) for term in model.terms])
        variance = pm.Deterministic("variance", stacked, dims="term")
        explained = variance * np.array([term.scale for term in model.terms])
        pm.Deterministic("share", explained / explained.sum(), dims="term")
        observe(model, variance, model.residuals * np.sqrt(model.unit), simulate)
    return built
