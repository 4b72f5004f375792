"""Sampling a model with a family: by the latent sampler, or by NUTS on its PyMC model."""

from typing import Any

import numpy as np

from bayesgp.inference.chains import CLASSES_ESS, SLOW_ESS, Chains, Settings, as_rows, mixing
from bayesgp.inference.latent.family import FamilyRecords
from bayesgp.inference.latent.laid_out import LaidOutRecords
from bayesgp.inference.latent.left_out import left_out
from bayesgp.inference.latent.posterior import LatentPosterior, latent_or_nuts
from bayesgp.inference.latent.sides import LineSide
from bayesgp.inference.latent_draws import latent_nuts
from bayesgp.progress import Update
from bayesgp.solvers.mixed import MixedModel

_MOST_FOR_NUTS = 2e6  # entries of the kernels, up to which `auto` moves to NUTS


class FamilyPosterior:
    """A `Sampler`. `lines` is the line side, if that is not the plain one."""

    def __init__(
        self, model: MixedModel, rng: np.random.Generator, lines: LineSide[Any] | None = None
    ) -> None:
        self._model, self._rng, self._lines = model, rng, lines

    def variances(self, settings: Settings) -> Chains:
        """See `Sampler`. The other draws cost little beside the sweeps."""
        return self.everything(settings, markers=True)

    def everything(
        self, settings: Settings, update: Update = lambda done, total: None, markers: bool = False
    ) -> Chains:
        """See `Sampler`."""
        size = len(self._model.layout.kernel_terms) * len(self._model.genome.lines) ** 2
        return latent_or_nuts(
            lambda: self._by_latent(settings, update, markers),
            lambda: latent_nuts(self._model, settings, self._rng, update),
            settings,
            is_small=lambda: not self._lines and size <= _MOST_FOR_NUTS,
        )

    def _by_latent(self, settings: Settings, update: Update, markers: bool) -> Chains:
        model = self._model
        side: Any = LaidOutRecords if model.blocks and model.blocks.kinds else FamilyRecords
        latent = LatentPosterior(model, self._rng, side(model), self._lines)
        chains = latent.everything(settings, update, markers)
        if settings.enough == CLASSES_ESS and (ess := mixing(chains.draws["theta"])[0]) < SLOW_ESS:
            chains.info["caution"] = (
                "The variances mix slowly, as when the classes cannot rule out a heritability near "
                f"1, so sampling stopped at an ESS of {ess:.0f}. Read the ranks and the chances, "
                "or ask for more with --ess"
            )
        return chains

    def leave_one_out(self, settings: Settings) -> Chains:
        """See `Sampler`."""
        chains, model = self.variances(settings), self._model
        pooled = as_rows(chains.draws)
        pooled |= model.split(pooled["theta"])[1]
        pointwise = left_out(model, pooled, self._rng)["pointwise"]
        chains.draws["pointwise"] = pointwise.reshape(*chains.draws["theta"].shape[:2], -1)
        return chains
