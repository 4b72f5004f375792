"""What is reported of each trial and each plot of a factor model."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.inference.chains import Draws
from bayesgp.inference.trials.tables import TrialTables
from bayesgp.model.definition import Definition
from bayesgp.model.trial_variables import OTHERS


class FactorTrialTables(TrialTables):
    """From a `model`'s pooled `draws`, and its fit's group `field`."""

    def __init__(self, model: Definition, draws: Draws, field: Any) -> None:
        self._draws, self._field = draws, field
        mapped = bool(set(model.factor_model.layout_terms) - {"block"})
        super().__init__(model.plots, np.ones(len(model.plots.names), bool), mapped)

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The file `environments` is that of the variances, so the checks have another."""
        return super().tables | {"trials": self.environments.drop(columns="typical")}

    @cached_property
    def own_draws(self) -> tuple[pd.DataFrame, np.ndarray]:
        variances = self._field["layout_variance"]
        values, terms = np.vstack([*variances.values]), variances["layout_term"].values
        trial, term = np.nonzero(values[0])
        names = {"environment": self._plots.names[trial], "term": terms[term]}
        return pd.DataFrame(names), values[:, trial, term]

    @cached_property
    def _by_plot(self) -> pd.DataFrame:
        trend, residual = self._field["of_plots"].values
        table = pd.DataFrame({"value": self._plots.values, "trend": trend, "residual": residual})
        return table.assign(
            trend=trend - table.groupby(self._plots.trial)["trend"].transform("mean")
        )

    def _by_trial(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        genetic = self._draws["environment_variance"]
        logs = np.log(genetic).mean(axis=0) / 2
        residual = self._draws["environment_residual"].mean(axis=0)
        return residual, genetic.mean(axis=0), np.exp(logs - logs.mean())

    def _of_others(self) -> np.ndarray:
        return self._draws[OTHERS]
