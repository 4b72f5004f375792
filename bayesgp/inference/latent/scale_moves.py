"""Under a family: the trials' scales and residuals, given all the effects.

The steps are those of Gaussian trials. The squares of the records' slopes stand in for the bend,
so they need no more of a family than its gradient.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayesgp.families.numerical import Gradient
from bayesgp.inference.chains import Draws
from bayesgp.inference.trials.moves import pooled_step
from bayesgp.inference.trials.pooling import pool
from bayesgp.model.definition import Definition
from bayesgp.model.trial_scales import multipliers


class Scales(NamedTuple):
    """For each chain: trials × terms of the `logs`, less that of θ's residual; the pools'
    `centres` and `dispersions`; and what multiplies each record's effects and its σ."""

    logs: np.ndarray
    centres: np.ndarray
    dispersions: np.ndarray
    of_effects: np.ndarray
    of_sigma: np.ndarray


class ScaleMoves:
    """Those of a `model` with `plain_trials`."""

    def __init__(self, model: Definition) -> None:
        self.of, self._trial = model.trial_variables, model.plots.trial
        self._sums, trial = model.plots.sums, model.layout.environment
        plots, squares = np.bincount(trial), np.bincount(trial, model.residuals**2)
        ties = model.records.table.groupby([trial, "value"]).size().groupby(level=0).max()
        trust = (1 - ties.to_numpy() / plots) ** 2 * plots / (plots + 4)  # a limit hides the spread
        spread = np.log(squares / plots + 1e-9) / 2
        spread = trust * (spread - np.average(spread, weights=trust + 1e-9))
        self._guess = np.outer(spread - self.of.typical @ spread, np.maximum(self.of.powers, 1))

    def start(self, chains: int) -> Scales:
        """From the spread of each trial's records."""
        dispersions = np.tile(self.of.spreads**2, (chains, 1))
        return self._at(np.tile(self._guess, (chains, 1, 1)), 0 * dispersions, dispersions)

    def step(
        self,
        state: Scales,
        signal: np.ndarray,
        gradient: Callable[[np.ndarray, np.ndarray], Gradient],
        rng: np.random.Generator,
    ) -> Scales:
        """Move the scales, and then any residuals. `signal` is what a scale multiplies, and
        `gradient` is the family's at that product and at multipliers of σ."""
        pooled, logs = pool(self.of, *state[:3], rng), state.logs.copy()
        for direction in np.eye(logs.shape[2])[::-1]:

            def curve(change: np.ndarray, direction: np.ndarray = direction) -> np.ndarray:
                at = self._at(logs + change[..., None] * direction, *state[1:3])
                value, in_mean, in_sigma, _ = gradient(at.of_effects * signal, at.of_sigma)
                slope = in_mean * at.of_effects * signal if direction[-1] else in_sigma / 2
                return np.stack([own @ self._sums.T for own in (value, slope, slope**2)])

            pooled_step(curve, direction, logs, pooled, rng)
        return self._at(logs, pooled.centres, pooled.dispersions)

    def draws(self, state: Scales, residual: Any) -> Draws:
        """The PyMC model's variables, given a column of θ's `residual`."""
        shift = np.log(residual) * self.of.powers / 2
        return self.of.named(state.logs + shift[:, None], state.centres + shift, state.dispersions)

    def _at(self, logs: np.ndarray, centres: np.ndarray, dispersions: np.ndarray) -> Scales:
        each = (own.take(self._trial, axis=1) for own in multipliers(logs))
        return Scales(logs, centres, dispersions, *each)
