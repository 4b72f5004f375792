"""The model as a `pm.Model`.

Its observed variable is y less its least-squares fit on X. That is multivariate normal with
covariance MΣM, where M projects out X, and its density is the restricted likelihood. One Op gives
the value and the gradient from a single factorisation of lines × lines.
"""

from __future__ import annotations

from collections.abc import Sequence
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


def build_pymc(model: MixedModel) -> pm.Model:
    observed = model.residuals * np.sqrt(model.unit)
    density = RestrictedNormalLogp(model, observed)

    def random(variances: np.ndarray, rng: np.random.Generator, size: Any) -> np.ndarray:
        shape = variances.shape[:-1] if size is None else tuple(size)
        rows = np.broadcast_to(variances, (*shape, variances.shape[-1])).reshape(
            -1, len(model.terms)
        )
        records = draw_records(model.layout, rows, rng)[0]
        return model.design.least_squares(records.T)[1].T.reshape(*shape, -1)

    coords = {"term": [term.name for term in model.terms], "record": range(len(observed))}
    with pm.Model(coords=coords, model=None) as built:
        free = model.prior.variables()
        stacked = pt.stack([free.get(term.name, term.held) for term in model.terms])
        variance = pm.Deterministic("variance", stacked, dims="term")
        explained = variance * np.array([term.scale for term in model.terms])
        pm.Deterministic("share", explained / explained.sum(), dims="term")
        pm.CustomDist(
            "y",
            variance,
            logp=lambda records, variances: density(records, variances)[0],
            random=random,
            signature=f"(l)->({len(observed)})",
            class_name="RestrictedMvNormal",
            observed=observed,
            dims="record",
        )
    return built
