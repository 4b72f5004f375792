"""A converged posterior of several traits, and the tables that users read from it."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp.data.trial_checks import CHECKS
from bayesgp.errors import InputError
from bayesgp.inference.diagnostics import ess_bulk, r_hat
from bayesgp.inference.summary import COLUMNS, line_table, stacked, summarise
from bayesgp.inference.traits.estimate import (
    MultiTraitReml,
    correlation_tables,
    parameter_table,
    term_weights,
    trait_pairs,
)
from bayesgp.inference.trials.draws import TrialDraws
from bayesgp.inference.trials.tables import NormalTrialTables, TrialTables
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.tables import Source
from bayesgp.io.weights import Weights, read_weights
from bayesgp.model.traits.covariances import correlations_of
from bayesgp.results.fit import Fit
from bayesgp.results.index_fit import index_fit
from bayesgp.results.sampled import Sampled
from bayesgp.solvers.traits.joint import JointModel

HELD = "held_trials"  # in a fit's provenance


class MultiTraitFit(Sampled):
    """The posterior of a joint `model`, as `MultiTraitModel.sample` and `bayesgp.load` give it.
    Where the `traits` are environments, tables still call them traits."""

    model: JointModel

    def __init__(self, idata: xr.DataTree, model: JointModel) -> None:
        inputs, held = model.inputs, {own.own.trait: own.estimate for own in model.held}
        extras = replace(inputs.extras, provenance={**inputs.extras.provenance, HELD: held})
        super().__init__(idata, replace(inputs, extras=extras) if held else inputs, model.notes)
        self.model, self.traits = model, model.traits
        self._views: dict[tuple[float, ...], Fit] = {}

    @cached_property
    def reml(self) -> MultiTraitReml | None:
        """The REML check; None if REML did not converge."""
        return MultiTraitReml(self.model, *values) if (values := self._reml_values()) else None

    def correlations(self, kind: str = "genetic") -> pd.DataFrame:
        """`trait1, trait2, mean, sd, lower, upper, reml, reml_se`. `kind` is "genetic" (all the
        genetic terms together), "phenotypic" (of one plot), or a term such as "residual"."""
        matrices = self.idata["posterior"]["covariance"].values
        summed = np.tensordot(matrices, term_weights(self.model.terms, kind), (2, 0))
        table, first, second = trait_pairs(self.traits)
        table[[*COLUMNS]] = summarise(
            correlations_of(summed)[..., first, second].reshape(-1, len(table))
        ).T
        return self._beside(table, lambda reml: reml.correlations(kind))

    def covariances(self) -> pd.DataFrame:
        """Every term's variances and covariances, on the scale of σ², with their diagnostics."""
        chains = self.model.covariances.entries(self.idata["posterior"]["covariance"].values)
        table = parameter_table(self.model)
        table[[*COLUMNS]] = summarise(chains.reshape(-1, len(table))).T
        table = table.assign(ess=ess_bulk(chains), r_hat=r_hat(chains))
        return self._beside(table, MultiTraitReml.covariances)

    def trait(self, name: str) -> Fit:
        """One trait's side of the posterior."""
        return self.index({name: 1})

    def index(self, weights: Weights) -> Fit:
        """The posterior of a weighted sum of the traits, per unit of each."""
        key = tuple(read_weights(weights, self.traits, "trait").values())
        if key not in self._views:
            self._views[key] = index_fit(self.idata, self.model, np.array(key))
        return self._views[key]

    def heritability(self) -> pd.DataFrame:
        """`Fit.heritability` for each trait."""
        return self._each(Fit.heritability)

    def lines(self, term: str | None = None) -> pd.DataFrame:
        """`Fit.lines` for each trait, whether or not the line has a record of it."""
        return self._each(lambda fit: fit.lines(term))

    def trials(self) -> pd.DataFrame:
        """`trait, environment, scale`, and the other parameters at which each trial was held;
        and its `heritability, cv, agreement, flag` in that trait's own model."""
        if not self.model.held:
            raise InputError("This fit's trials are alike and have no layout, so none is listed.")
        tables = {own.own.trait: own.table() for own in self.model.held}
        for trait, own in self.tables_by_trait.items():
            tables[trait][CHECKS[1:]] = own.environments[CHECKS[1:]]
        return stacked("trait", tables)

    def field(self) -> pd.DataFrame:
        """`Fit.field` for each trait that has one, from that trait's own model."""
        if not self._fields:
            raise InputError(
                "This fit has no field. That needs rows, columns or incomplete blocks."
            )
        return stacked("trait", self._fields)

    @cached_property
    def tables_by_trait(self) -> dict[str, TrialTables]:
        """Those of the trials of each trait that has any, by the REML at which they are held."""
        owns = (held.own for held in self.model.held if held.own.trials)
        return {  # each copy keeps the search's large matrices
            own.trait: NormalTrialTables(replace(TrialDraws.by_reml(copy.copy(own)), model=own))
            for own in owns
        }

    @cached_property
    def _fields(self) -> dict[str, pd.DataFrame]:
        each = {trait: own.field for trait, own in self.tables_by_trait.items()}
        return {trait: field for trait, field in each.items() if field is not None}

    def fixed_effects(self) -> pd.DataFrame:
        """`Fit.fixed_effects` for each trait."""
        return self._each(Fit.fixed_effects)

    def marker_effects(self) -> pd.DataFrame:
        """`Fit.marker_effects` for each trait."""
        return self._each(Fit.marker_effects)

    def predict(
        self, genotypes: Source | Genotypes | None = None, *more: Any, **reading: Any
    ) -> pd.DataFrame:
        """`Fit.predict` for each trait."""
        if self.model.independent:
            raise InputError("Independent lines tell nothing of others. Fit again with markers.")
        return self._each(lambda fit: fit.predict(genotypes, *more, **reading))

    def untested(self) -> pd.DataFrame:
        """`line, environment, mean, sd, lower, upper`: the record expected of each line in each
        environment where it has none, given its markers and its other records."""
        if not self.model.by_environment:
            raise InputError("This needs a fit with environments as the traits. Use `lines`.")
        if "predictions" not in self.idata:
            return pd.DataFrame(columns=["line", "environment", *COLUMNS])
        draws = self.idata["predictions"]["record"].values
        table = line_table(
            self.model.genome.lines,
            self.traits,
            summarise(draws.reshape(-1, draws[0, 0].size)),
            tested=self.idata["constant_data"]["phenotyped"].values,
        )
        table = table[~table.pop("tested")].reset_index(drop=True)
        return table.rename(columns={"term": "environment"})

    def save(self, folder: str | Path, report: bool = True) -> None:
        """Write the fit, for `bayesgp.load`, with its tables as CSV."""
        tables = correlation_tables(self) | {
            "heritability": self.heritability(),
            "lines": self.lines(),
            "fixed_effects": self.fixed_effects(),
        }
        if self.model.held:
            tables["environments"] = self.trials()
        if self._fields:
            tables["field"] = self.field()
        if "predictions" in self.idata:
            tables["untested"] = self.untested()
        self._write(folder, "correlations", tables, report)

    def __repr__(self) -> str:
        table = self.correlations().to_string(index=False, float_format="{:.4g}".format)
        return f"{self.description.splitlines()[0]}\nGenetic correlations\n{table}"

    def _beside(
        self, table: pd.DataFrame, of: Callable[[MultiTraitReml], pd.DataFrame]
    ) -> pd.DataFrame:
        table[["reml", "reml_se"]] = of(self.reml)[["reml", "reml_se"]] if self.reml else np.nan
        return table

    def _each(self, table_of: Callable[[Fit], pd.DataFrame]) -> pd.DataFrame:
        return stacked("trait", {name: table_of(self.trait(name)) for name in self.traits})
