"""Sampling a model of trials: by the latent sampler or, on request, by NUTS on its marginal
form."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from bayesgp import cores
from bayesgp.errors import InputError
from bayesgp.inference.chains import Chains, Draws, Settings, as_rows
from bayesgp.inference.latent.posterior import LatentPosterior, latent_or_nuts
from bayesgp.inference.latent.sides import LineSide
from bayesgp.inference.mode import find_mode
from bayesgp.inference.nuts import sample_nuts
from bayesgp.inference.shape import Mixture
from bayesgp.inference.trials.conditional import draw_effects
from bayesgp.inference.trials.densities import line_by_line
from bayesgp.inference.trials.side import TrialSide
from bayesgp.inference.trials.whole_prior import WholePrior
from bayesgp.model.trial_variables import UNITS
from bayesgp.progress import Update
from bayesgp.solvers.mixed import MixedModel

_MOST_FOR_NUTS = 250  # parameters


class TrialPosterior:
    """A `Sampler`. `lines` is the line side, if that is not the plain one."""

    def __init__(
        self, model: MixedModel, rng: np.random.Generator, lines: LineSide[Any] | None = None
    ) -> None:
        self._model, self._rng, self._lines = model, rng, lines

    def variances(self, settings: Settings) -> Chains:
        """See `Sampler`."""
        return self._sample(lambda: self._latent.variances(settings), settings)

    def everything(
        self, settings: Settings, update: Update = lambda done, total: None, markers: bool = False
    ) -> Chains:
        """See `Sampler`."""
        return self._sample(
            lambda: self._latent.everything(settings, update, markers), settings, update
        )

    def leave_one_out(self, settings: Settings) -> Chains:
        """See `Sampler`."""
        chains = self.variances(settings)
        pooled = as_rows(chains.draws)
        for name, rows in line_by_line(self._model, pooled, self._rng).items():
            chains.draws[name] = rows.reshape(*chains.draws["theta"].shape[:2], *rows.shape[1:])
        return chains

    @cached_property
    def _latent(self) -> LatentPosterior:
        return LatentPosterior(self._model, self._rng, TrialSide(self._model), self._lines)

    def _sample(
        self,
        by_latent: Callable[[], Chains],
        settings: Settings,
        update: Update = lambda done, total: None,
    ) -> Chains:
        return latent_or_nuts(
            by_latent,
            lambda: self._by_nuts(settings, update),
            settings,
            lambda: not self._lines and len(WholePrior(self._model).start) <= _MOST_FOR_NUTS,
        )

    def _by_nuts(self, settings: Settings, update: Update) -> Chains:
        model, rng = self._model, self._rng
        if self._lines:
            raise InputError("NUTS cannot choose markers, as large_effects must. Use 'auto'.")
        prior = WholePrior(model)
        if len(prior.start) > _MOST_FOR_NUTS:
            raise InputError(
                f"These trials have {len(prior.start):,} parameters, and the sampler 'nuts' takes "
                f"{_MOST_FOR_NUTS}. Use 'auto'."
            )

        def nothing(psis: np.ndarray, _: np.random.Generator) -> Draws:
            return {"loglik": np.zeros(len(psis))}

        with cores.one_blas_thread():
            mixtures = [Mixture.normal(find_mode(prior, prior.marginal))]
            chains = sample_nuts(prior, mixtures, prior.marginal, nothing, settings, rng, update)
        shape = chains.draws["point"].shape
        draws = prior.draws(chains.draws["point"].reshape(-1, shape[2]))
        draws |= draw_effects(model, draws, rng)
        draws = {name: rows.reshape(*shape[:2], *rows.shape[1:]) for name, rows in draws.items()}
        axes = model.trial_variables.axes | {UNITS: ("unit",)}
        named = {name: (("chain", "draw", *own), draws[name]) for name, own in axes.items()}
        info = chains.info | {"ess": settings.ess}
        return Chains(draws, info, chains.stats, named=named, labels=model.trial_variables.labels)
