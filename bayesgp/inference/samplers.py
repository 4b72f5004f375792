"""Which sampler a model takes, and which estimate stands beside its posterior as a check."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

import numpy as np

from bayesgp import cores
from bayesgp.errors import ConvergenceError
from bayesgp.families.choice import GAUSSIAN
from bayesgp.inference.chains import Chains, Settings
from bayesgp.inference.estimate import estimate
from bayesgp.inference.posterior import Posterior
from bayesgp.inference.traits.estimate import estimate_any, estimate_joint
from bayesgp.inference.trials.mode import trial_mode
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


def with_companion(
    model: AnyModel, settings: Settings, rng: np.random.Generator, update: Update
) -> tuple[Chains, Any]:
    """The chains of `everything` in one fit, and the model's `companion` if that converges."""
    if isinstance(model, MixedModel) and model.spec.family != GAUSSIAN:  # EP is slow, on one core
        _ = model.prior, model.plot_family  # built before threads share them
        sample = partial(posterior_of(model, rng).everything, settings, update, markers=True)
        return cores.beside(sample, partial(companion, model))
    posterior, check = _sharing_work(model, settings, rng)
    return posterior.everything(settings, update, markers=True), check


def _sharing_work(model: AnyModel, settings: Settings, rng: np.random.Generator) -> tuple[Any, Any]:
    """The quickest sampler of a Gaussian `model`, and its REML."""
    if isinstance(model, JointModel):  # REML is quick from the mode
        posterior: Any = posterior_of(model, rng)
        check = partial(estimate_joint, mode=posterior.mode) if model.marginal else companion
        return posterior, _if_converged(check, model)
    if model.marginal and model.samples_thin and settings.sampler != "nuts" and model.thin:
        from bayesgp.inference.latent.posterior import LatentPosterior
        from bayesgp.inference.thin.plain import PlainSide

        return LatentPosterior(model, rng, PlainSide(reml := estimate(model))), reml
    model = model.for_one_fit()
    with cores.blas_for(len(model.layout.unit_line)):
        _ = model.prior  # this and the next are built before threads share them
        if model.trials:
            trial_mode(model)
        elif not model.factor_model:
            _ = model.likelihood.single
    jobs = [partial(posterior_of, model, rng), partial(_if_converged, companion, model)]
    posterior, check = cores.spread(lambda job: job(), jobs)
    return posterior, check


def _if_converged(check: Callable[[Any], Any], model: AnyModel) -> Any:
    with suppress(ConvergenceError):
        return check(model)
    return None


def _line_side(model: MixedModel) -> Any:
    from bayesgp.inference.loci.line_side import LociLines

    return LociLines(model) if model.loci else None


def companion(model: AnyModel) -> Any:
    """REML's estimates, or what stands for them; None if a `model` has no such check."""
    if isinstance(model, MixedModel) and model.spec.family != GAUSSIAN:
        from bayesgp.inference.latent.companion import MOST_UNITS, propagated

        lines = len(model.layout.unit_line) + len(model.plots.ungenotyped)
        plain = not (model.loci or model.parameters) and lines <= MOST_UNITS
        with suppress(ConvergenceError):  # `cv` and `compare` go on without it
            return propagated(model) if plain else None
        return None
    checked = model.has_reml if isinstance(model, JointModel) else model.marginal or model.trials
    return estimate_any(model) if checked and not model.loci else None
