"""The record side of a marginal model, whose records are normal and have no state of their own."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from bayesgp.inference.chains import Draws
from bayesgp.inference.estimate import Reml
from bayesgp.inference.latent.sides import Latent, NoisePrior, Slope
from bayesgp.inference.trials.shapes import autoregressive_steps
from bayesgp.linalg.matrices import members_of

_STEPS = 4  # of the noise variances, in a sweep


class PlainSide:
    """A `ThinSide` that starts near the estimates of `reml`. Its effects are all the fixed ones."""

    named: Mapping[str, tuple[str, ...]] = {}
    labels: Mapping[str, Any] = {}
    watched: Mapping[str, float] = {}

    def __init__(self, reml: Reml) -> None:
        self._model, self._rows = model, rows = reml.model, reml.model.reduced
        theta = np.maximum(reml.theta, reml.errors / model.variance_unit)
        self.variance, self._noise, self._kinds = theta[0], theta[1:], members_of(rows.kind)
        self._counts, self._precision = self._kinds @ rows.count, 1 / (rows.loadings @ theta[1:])
        self._shares = rows.loadings * self._noise * self._precision[:, None]
        self._curvature = self._shares.T * self._counts @ self._shares / 2 + np.eye(
            len(self._noise)
        )

    def start(self, chains: int, rng: np.random.Generator) -> tuple[None, Latent]:
        """See `RecordSide`. The density is quadratic, so any values will do."""
        units, effects = self._rows.units, self._rows.design.shape[1]
        noise = np.tile(self._noise, (chains, 1))
        return None, Latent(np.zeros((chains, units)), np.zeros((chains, effects)), noise)

    def in_parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """See `ThinSide`."""
        rows, design = self._rows, self._rows.data[:, :-1]
        weighted = sparse.diags_array(self._precision[rows.kind]) @ design
        across, inner = rows.members @ weighted, design.T @ weighted
        return rows.unit_precision(self._precision), across.toarray(), inner.toarray()

    def log_density(self, state: None, latent: Latent) -> Slope:
        """See `RecordSide`."""
        rows, errors = self._rows, self._errors(latent)
        precision = 1 / (rows.loadings @ latent.noise.T)
        solved = precision[rows.kind] * errors
        deviance = rows.log_determinant(precision.T) + np.einsum("rc,rc->c", errors, solved)
        return Slope(-deviance / 2, (rows.members @ solved).T, (rows.design.T @ solved).T)

    def value(self, state: None, latent: Latent) -> np.ndarray:
        """See `ThinSide`."""
        return self.log_density(state, latent).log_density

    def step_with_noise(
        self, state: None, latent: Latent, prior: NoisePrior, rng: np.random.Generator
    ) -> tuple[None, np.ndarray]:
        """See `NormalSide`. Proposals come from the normal law that one step of Fisher scoring
        gives, from the estimates."""
        squares, first = (
            (self._kinds @ self._errors(latent) ** 2).T,
            np.log(latent.noise / self._noise),
        )
        score = (squares * self._precision - self._counts) @ self._shares / 2

        def log_density(changes: np.ndarray) -> np.ndarray:
            variances = latent.noise * np.exp(changes) @ self._rows.loadings.T
            return (
                prior(changes)
                - (np.log(variances) @ self._counts + (squares / variances).sum(1)) / 2
            )

        normal = score - first @ self._curvature, self._curvature
        return None, autoregressive_steps(log_density, np.zeros_like(first), normal, _STEPS, rng)

    def draws(self, state: None, latent: Latent, rng: np.random.Generator) -> Draws:
        """See `RecordSide`."""
        model = self._model
        fixed = model.offsets + latent.effects * np.sqrt(model.variance_unit)
        return {"fixed": fixed / model.design.scales}

    def _errors(self, latent: Latent) -> np.ndarray:
        """Rows × chains."""
        rows = self._rows
        return (
            rows.response[:, None] - rows.design @ latent.effects.T - rows.spread @ latent.values.T
        )
