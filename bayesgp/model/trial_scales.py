"""Each trial's own scale and residual under a family.

    predictor = mean_t + s_t × (all other effects),    σ_t = s_t × √(the trial's residual variance)

Both have the pooled prior of Gaussian trials, and their geometric means over the typical trials are
1 and θ's residual. Where the link fixes the residual, σ is the same in every trial.
"""

from typing import cast

import numpy as np

from bayesgp.data.trial_checks import check_trials, flag_notes, typical_trials
from bayesgp.errors import Note
from bayesgp.families.family import Family
from bayesgp.model.plots import Plots
from bayesgp.model.trial_prior import RESIDUAL, SCALE
from bayesgp.model.trial_variables import TrialVariables
from bayesgp.model.trials import Trials


class PlainTrials:
    """What `TrialVariables` needs of `Trials`, for those of a `family`."""

    ungenotyped = ()  # `Blocks` has them

    def __init__(self, plots: Plots, family: Family) -> None:
        self.names, self.noise = plots.names, int(not family.residual)
        self.terms, self.powers = [RESIDUAL] * self.noise, np.full(self.noise, 2.0)
        self.has = np.ones((len(self.names), self.noise), bool)
        self._flags = check_trials(plots.trial, plots.line, family.tempered())["flag"]
        self.typical = typical_trials(self._flags.to_numpy(), plots.trial)

    def variables(self, variance_unit: float) -> TrialVariables:
        """Their prior. No centre is free, so the prior's scale plays no part."""
        return TrialVariables(cast(Trials, self), variance_unit, variance_unit, listed=False)

    def describe(self) -> list[str]:
        """What each trial has of its own, in words."""
        return [f"Trials: each has its own {' and '.join([SCALE, *self.terms])}"]

    @property
    def notes(self) -> list[Note]:
        """The flags."""
        return flag_notes(self.names, self._flags.to_numpy())


def multipliers(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each trial's s and its σ over the typical one, from ... × trials × terms of their `logs`."""
    return np.exp(logs[..., -1]), np.exp(logs[..., :-1].sum(axis=-1) / 2)
