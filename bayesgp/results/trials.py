"""What a fit says of its trials and their plots."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp.errors import InputError
from bayesgp.inference.chains import Draws
from bayesgp.inference.factors.tables import FactorTrialTables
from bayesgp.inference.shares import Labelled
from bayesgp.inference.trials.draws import TrialDraws
from bayesgp.inference.trials.family_tables import FamilyTrialTables
from bayesgp.inference.trials.heritability import plot_variances
from bayesgp.inference.trials.tables import NormalTrialTables, TrialTables
from bayesgp.model.blocks import LAYOUT_EFFECT
from bayesgp.model.definition import Definition
from bayesgp.model.trial_prior import SCALE
from bayesgp.model.trial_variables import VALUES


def pooled_draws(idata: xr.DataTree, group: str = "posterior") -> Draws:
    """A `group` of a fit's draws with its chains end to end, under the names that samplers use."""
    names = {"fixed_effect": "fixed", "variance": "variances"}
    arrays = {str(name): own.values for name, own in idata[group].data_vars.items()}
    return {names.get(k, k): own.reshape(-1, *own.shape[2:]) for k, own in arrays.items()}


def heritability_draws(model: Definition, draws: Draws, posterior: Labelled) -> np.ndarray:
    """Put the heritabilities of `trials.heritability` in a `posterior`, given the chains' `draws`.
    Gives a plot's whole variance."""
    dims, earlier = posterior["heritability"]
    scales = draws.get("scales", [term.scale for term in model.terms])
    own = draws["values"], draws["variances"] * scales, draws[VALUES]
    values, explained, parameters = (each.reshape(-1, *each.shape[2:]) for each in own)
    found = plot_variances(model, values, explained, model.trial_variables.logs(parameters))
    genetic, total = np.reshape(found, (2, *earlier.shape))
    for name in posterior.keys() & {"heritability", "additive_heritability"}:
        posterior[name] = dims, posterior[name][1] / earlier * genetic / total
    return total


class WithTrials:
    """The part of a `Fit` for trials that have parameters of their own."""

    idata: xr.DataTree
    model: Any

    @cached_property
    def has_trials(self) -> bool:
        """Whether Gaussian trials have a scale, a precision or a layout of their own."""
        return VALUES in self.idata["posterior"]

    @cached_property
    def trial_tables(self) -> TrialTables | None:
        """None if the model has no such trials."""
        if VALUES in self.idata["posterior"]:
            return NormalTrialTables(TrialDraws.of(self.model, pooled_draws(self.idata)))
        if "field" in self.idata:
            return FactorTrialTables(self.model, pooled_draws(self.idata), self.idata["field"])
        of_family = {LAYOUT_EFFECT, "trial_scale"} & set(self.idata["posterior"])
        if not (of_family and "scale" in self.idata["latent"] and self.model.blocks):
            return None
        draws = pooled_draws(self.idata) | pooled_draws(self.idata, "latent")
        return FamilyTrialTables(self.model, draws)

    def trials(self) -> pd.DataFrame:
        """`environment, records, lines, mean, residual, scale, heritability, cv, agreement, flag,
        typical`, with a row for each trial."""
        return self._of_trials("environments")

    def field(self) -> pd.DataFrame:
        """Each plot's `environment, line`, layout, `value, trend, residual`. The trend is the
        posterior mean of all the layout's effects together."""
        return self._of_trials("field")

    def _other_parameters(self) -> Draws:
        """The draws of the trials' scales and correlations, for the table of parameters."""
        if VALUES not in self.idata["posterior"] or not self.trial_tables:
            return {}
        names, draws = self.trial_tables.own_draws
        return {
            f"{term}[{trial}]".removesuffix("[]"): own
            for (trial, term), own in zip(names.to_numpy(), draws.T, strict=True)
            if term.endswith((SCALE, "_correlation"))
        }

    def _of_trials(self, name: str) -> pd.DataFrame:
        tables: Mapping[str, pd.DataFrame] = self.trial_tables.tables if self.trial_tables else {}
        if name not in tables:
            needs = "rows, columns or incomplete blocks" if name == "field" else "several trials"
            raise InputError(
                f"This fit has no table of its {name}. That needs {needs}, and neither "
                "pool_replicates nor residual_by_environment."
            )
        return tables[name].copy()
