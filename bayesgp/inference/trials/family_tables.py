"""What is reported of each trial and each plot under a family. It is all on the link scale."""

from functools import cached_property

import numpy as np
import pandas as pd

from bayesgp.inference.chains import Draws
from bayesgp.inference.line_values import LineTerms
from bayesgp.inference.trials.tables import TrialTables
from bayesgp.model.blocks import LAYOUT_EFFECT
from bayesgp.model.definition import Definition
from bayesgp.model.trial_prior import CELLS, RESIDUAL, SCALE, UNGENOTYPED

_DRAWS = 400  # behind the means over plots


class FamilyTrialTables(TrialTables):
    """From the pooled `draws` of a `model` with `blocks`, its latent ones included."""

    def __init__(self, model: Definition, draws: Draws) -> None:
        assert model.blocks
        self._model, self._blocks, self._draws = model, model.blocks, draws
        self._effects = draws.get(LAYOUT_EFFECT, draws["scale"][:, :0])
        self._some = slice(None, None, -(-len(self._effects) // _DRAWS))
        every = np.ones(len(model.plots.names), bool)
        typical = model.plain_trials.typical if model.plain_trials else every
        mapped = bool(set(self._blocks.kinds) - {UNGENOTYPED, "block"})
        super().__init__(model.plots, typical, mapped)

    @cached_property
    def environments(self) -> pd.DataFrame:
        """A CV means nothing on a link scale, so only measurements have one."""
        table = super().environments
        return table if self._model.family.link == "identity" else table.assign(cv=np.nan)

    @cached_property
    def own_draws(self) -> tuple[pd.DataFrame, np.ndarray]:
        blocks, draws, plots = self._blocks, self._draws, self._plots
        scale, everywhere = draws["scale"], np.ones(len(plots.names), bool)
        found = {RESIDUAL: (draws["sigma"] ** 2, everywhere)}
        if self._model.layout.cell_term:
            found[CELLS] = draws["variances"][:, -2:-1] * scale**2, everywhere
        for place, name in enumerate(blocks.kinds):
            has = plots.sums @ abs(blocks.design) @ (blocks.of_layout & (blocks.kind == place)) > 0
            found[name] = draws[blocks.variables[place]][:, None] * scale**2, has
        found[SCALE] = scale, everywhere & bool(self._model.plain_trials)
        values, listed = (np.stack(own, axis=-1) for own in zip(*found.values(), strict=True))
        trial, term = np.nonzero(listed)
        names = {"environment": plots.names[trial], "term": np.array([*found])[term]}
        return pd.DataFrame(names), values[:, listed]

    @cached_property
    def _by_plot(self) -> pd.DataFrame:
        """A record's `value` on the link scale is a rough one. Where it shows only part of a normal
        variable, its `residual` is the expected one."""
        family, draws, plots = self._model.plot_family, self._draws, self._plots
        value, fitted = family.rough()[0], draws["predictor"].mean(axis=0, dtype=float)
        residual = value - fitted
        if family.normal:
            sigma = draws["sigma"].mean(axis=0)[plots.trial] / np.sqrt(plots.weight)
            point = family.points(draws, len(draws["sigma"])).mean(axis=0)
            residual = sigma**2 * family.derivatives(fitted, sigma, **family.values(point))[1]
        return pd.DataFrame({"value": value, "trend": self._trends.mean(0), "residual": residual})

    def _by_trial(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        model, draws, plots = self._model, self._draws, self._plots
        of_plots = model.design.line_column < 0  # the user's covariates are no part of a line
        fixed = (draws["fixed"] * model.design.scales * of_plots)[self._some, len(plots.names) :]
        lines = draws["predictor"][self._some] - self._trends - self._scaled(fixed @ plots.fixed.T)
        genetic = pd.DataFrame(lines.T).groupby(plots.trial).var(ddof=0).mean(axis=1).to_numpy()
        return np.mean(draws["sigma"] ** 2, axis=0), genetic, np.exp(np.log(draws["scale"]).mean(0))

    def _of_others(self) -> np.ndarray:
        level = self._draws["offset"][:, : len(LineTerms(self._model).random)].sum(axis=1)
        return self._effects[:, ~self._blocks.of_layout] - level[:, None]

    @cached_property
    def _trends(self) -> np.ndarray:
        effects = self._effects[self._some] * self._blocks.of_layout
        return self._scaled(effects @ self._blocks.design.T)

    def _scaled(self, rows: np.ndarray) -> np.ndarray:
        return rows * self._draws["scale"][self._some][:, self._plots.trial]
