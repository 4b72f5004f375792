"""Which sampler a model takes, and which estimate stands beside its posterior as a check."""

from contextlib import suppress
from typing import Any, Protocol

import numpy as np

from bayesgp.errors import ConvergenceError
from bayesgp.families.choice import GAUSSIAN
from bayesgp.inference.chains import Chains, Settings
from bayesgp.inference.estimate import Reml, estimate
from bayesgp.inference.posterior import Posterior
from bayesgp.inference.traits.estimate import estimate_any
from bayesgp.progress import Update
from bayesgp.solvers.mixed import MixedModel
from bayesgp.solvers.traits.joint import AnyModel, JointModel


class Sampler(Protocol):
    """A model made ready to sample. Chains always hold `theta` and `variances`; and `point`, unless
    the prior's variables are among their `named` ones."""

    def variances(self, settings: Settings) -> Chains:
        """Chains that need hold no more than that."""

    def everything(self, settings: Settings, update: Update = ..., markers: bool = False) -> Chains:
        """Chains with the draws of `LineValues` too. They may add `means`: draws × lines of the
        total value's conditional mean, whose average has less Monte Carlo error."""

    def leave_one_out(self, settings: Settings) -> Chains:
        """Chains with `pointwise`: the log density of each phenotyped line's records, given the
        other lines' records or values."""


def posterior_of(model: AnyModel, rng: np.random.Generator) -> Sampler:
    """The sampler that suits a `model`. Only that one is imported."""
    if isinstance(model, MixedModel) and model.spec.family != GAUSSIAN:
        from bayesgp.inference.family_posterior import FamilyPosterior

        return FamilyPosterior(model, rng, _line_side(model))
    if isinstance(model, MixedModel) and model.trials:
        from bayesgp.inference.trials.posterior import TrialPosterior

        return TrialPosterior(model, rng, _line_side(model))
    if isinstance(model, MixedModel) and model.loci:
        from bayesgp.inference.loci.posterior import LociPosterior

        return LociPosterior(model, rng)
    if isinstance(model, MixedModel) and model.factor_model:
        from bayesgp.inference.factors.environments import EnvironmentPosterior

        return EnvironmentPosterior(model, rng)
    if isinstance(model, JointModel) and model.factor_model:
        from bayesgp.inference.traits.factors import TraitPosterior

        return TraitPosterior(model, rng)
    return Posterior(model, rng)


def among_markers(
    model: AnyModel, settings: Settings, rng: np.random.Generator
) -> tuple[Any, Reml] | None:
    """For a marginal `model` with a thin kernel: a sampler that needs no matrix of lines × lines,
    and the estimates that it starts from. It has no `leave_one_out`."""
    if not isinstance(model, MixedModel) or settings.sampler == "nuts":
        return None
    if not (model.marginal and model.samples_thin and model.thin):
        return None
    from bayesgp.inference.latent.posterior import LatentPosterior
    from bayesgp.inference.thin.plain import PlainSide

    reml = estimate(model)
    return LatentPosterior(model, rng, PlainSide(reml)), reml


def _line_side(model: MixedModel) -> Any:
    from bayesgp.inference.loci.line_side import LociLines

    return LociLines(model) if model.loci else None


def companion(model: AnyModel) -> Any:
    """REML's estimates, or what stands for them; None if a `model` has no such check."""
    if isinstance(model, MixedModel) and model.spec.family != GAUSSIAN:
        from bayesgp.inference.latent.companion import MOST_UNITS, propagated

        plain = not (model.loci or model.parameters) and len(model.layout.unit_line) <= MOST_UNITS
        with suppress(ConvergenceError):  # `cv` and `compare` go on without it
            return propagated(model) if plain else None
        return None
    checked = model.has_reml if isinstance(model, JointModel) else model.marginal or model.trials
    return estimate_any(model) if checked and not model.loci else None
