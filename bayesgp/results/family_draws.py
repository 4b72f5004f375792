"""What a fit holds and gives because its records are not Gaussian."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp.data.ungenotyped import joined
from bayesgp.errors import InputError, Note
from bayesgp.inference.chains import Draws, as_rows
from bayesgp.inference.observed_scale import ObservedScale, trial_draws
from bayesgp.inference.shares import Labelled
from bayesgp.io.names import tally
from bayesgp.io.records import Records
from bayesgp.linalg.matrices import members_of
from bayesgp.model.blocks import LAYOUT_EFFECT
from bayesgp.model.definition import Definition
from bayesgp.model.spec import Spec
from bayesgp.model.trial_variables import INTERNAL, OF_EACH

OBSERVED = "heritability_observed"
_DRAWS = "chain", "draw"
_DISCOUNTED = 0.3  # the weight below which a record is listed
_AT_ONCE = 200  # draws


def add_family(
    groups: Mapping[str, Labelled], model: Definition, draws: Draws, listed: list[str]
) -> list[str]:
    """Add to the `groups` of a fit's tree, from a sampler's chains × `draws`. Gives the rows of the
    table of parameters, in which the family's own replace any that were `listed`."""
    shape = draws["variances"].shape[:2]
    rows = as_rows(draws)
    for name, own in trial_draws(model, rows).items():
        axes = ("environment",) * (own.ndim - 1)
        groups["latent"][name] = (*_DRAWS, *axes), own.reshape(*shape, *own.shape[1:])
    groups["latent"]["predictor"] = (*_DRAWS, "record"), draws["predictor"].astype(np.float32)
    family, posterior = model.family, groups["posterior"]
    groups["observed_data"]["y"] = ("record",), model.plot_family.y
    free = {own.name: posterior[own.name][1] for own in family.parameters}
    reported = family.reported(groups["latent"]["level"][1].mean(axis=2), **free)
    for name in reported.keys() - free.keys():
        posterior[name] = (*_DRAWS, *family.axes.get(name, ())), reported[name]
    unlisted = *free, "predictor", "sigma", LAYOUT_EFFECT, *INTERNAL, *OF_EACH
    of_trials = [name for name in OF_EACH if name in posterior]
    return [*reported, *(name for name in listed if name not in unlisted), *of_trials]


class FamilyDraws:
    """The draws in a fit's `idata` that its fitted `records` depend on. They need no kernel.
    With `all_plots`, the ungenotyped records count too."""

    def __init__(
        self, idata: xr.DataTree, records: Records, spec: Spec, all_plots: bool = False
    ) -> None:
        self._idata, self.records, self._spec = idata, records, spec
        self.family = spec.new_family().fitted_to(records)
        if all_plots:
            self.family, self.records = self.family.on_plots(records), joined(records)
        self._weight = self.records.numbers(spec.weights) if spec.weights else 1.0
        self.trial = self.family.trial
        self.predictor = self._rows("latent", "predictor")[:, : len(self.records)]
        named = {own.name: self._rows("posterior", own.name) for own in self.family.parameters}
        self.points = self.family.points(named, len(self.predictor))
        names = "level", "sigma", "new", "genetic", "not_genetic"
        trials = {name: self._rows("latent", name) for name in names}
        scaled = "scale" in idata["latent"]
        trials["scale"] = self._rows("latent", "scale") if scaled else np.ones_like(trials["level"])
        self.scale = ObservedScale(self.family, self.points, trials)

    def given(self, draws: Any) -> dict[str, np.ndarray]:
        """`sigma` and the parameters at some `draws`, as the family's methods take them."""
        sigma = self.scale.trials["sigma"][draws][:, self.trial] / np.sqrt(self._weight)
        return {"sigma": sigma, **self.family.values(self.points[draws])}

    def replicates(self, rng: np.random.Generator) -> np.ndarray:
        """Draws × records, as they might be on new plots of the same lines in the same trials."""
        return self._for_each(partial(self.family.draw, rng=rng))

    def afresh(
        self, random: np.ndarray, fixed: np.ndarray, draws: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Records at some `draws`, given rows of their `fixed` parts and of new `random` terms.
        Each trial keeps its mean predictor, which the terms and the fixed effects share."""
        members = members_of(self.trial)
        predictor = (random + fixed) * self.scale.trials["scale"][draws][:, self.trial]
        shifts = (self.predictor[draws] - predictor) @ members.T / members.sum(axis=1)
        return self.family.draw(predictor + shifts[:, self.trial], rng=rng, **self.given(draws))

    def log_likelihood(self) -> np.ndarray:
        """Each draw's, given the records' predictors."""
        return self._for_each(self.family.log_density).sum(axis=1)

    @cached_property
    def heritability(self) -> dict[str, np.ndarray]:
        """Draws of that on the observed scale, by name, where that is another scale."""
        return {OBSERVED: self.scale.heritability()} if self.family.two_scales else {}

    def discounted(self) -> pd.DataFrame:
        """`row, line, environment, value, fitted, weight`, from the least weight up."""
        if not hasattr(self.family, "weight"):
            raise InputError(
                f"The family {self.family.keyword} discounts no record; student_t does."
            )
        if self.records.ungenotyped is not None:
            return FamilyDraws(self._idata, self.records, self._spec, all_plots=True).discounted()
        table = self.records.table[["line", "environment", "value"]].assign(
            fitted=self.predictor.mean(axis=0, dtype=float),
            weight=self._for_each(self.family.weight).mean(axis=0),
        )
        places = self.records.places(table.index)
        table.insert(0, "row", [place.removeprefix("row ") for place in places])
        return table[table["weight"] < _DISCOUNTED].sort_values("weight", ignore_index=True)

    def notes(self) -> tuple[Note, ...]:
        """One that lists the `discounted` records, if there are any."""
        if not hasattr(self.family, "weight") or not len(table := self.discounted()):
            return ()
        message = f"{{n}} outlier[s] [counts|count] for under {_DISCOUNTED:.0%} of a usual record"
        items = (f"row {r.row} ({r.line}: {r.value:g})" for r in table.itertuples())
        return (Note("discounted", tally(message, len(table)), tuple(items)),)

    def tables(self, lines: pd.Index, performance: np.ndarray) -> dict[str, pd.DataFrame]:
        """Those that a fit saves, by name."""
        tables = {"discounted": self.discounted()} if hasattr(self.family, "weight") else {}
        if self.family.outcomes:
            tables["chances"] = self.scale.chances(lines, performance)
        return tables

    def line_columns(self, terms: int, sums: list[np.ndarray]) -> dict[str, np.ndarray]:
        """The trait's own scale, for a table of lines and so many `terms`. Its last terms have the
        draws in `sums`; no plot shows one of the others by itself."""
        each = [self.scale.columns(values) for values in sums]
        blank = np.full((terms - len(sums), sums[0].shape[1]), np.nan)
        return {name: np.vstack([blank, *(own[name] for own in each)]) for name in each[0]}

    def _for_each(self, method: Any) -> np.ndarray:
        blocks = [slice(s, s + _AT_ONCE) for s in range(0, len(self.points), _AT_ONCE)]
        return np.vstack([method(self.predictor[b].astype(float), **self.given(b)) for b in blocks])

    def _rows(self, group: str, name: str) -> np.ndarray:
        values = self._idata[group][name].values
        return values.reshape(-1, *values.shape[2:])
