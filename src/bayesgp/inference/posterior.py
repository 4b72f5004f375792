"""Sampling a `MixedModel`."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
import xarray as xr

from bayesgp import cores
from bayesgp.errors import ConvergenceError
from bayesgp.inference.chains import Chains, Complete, Settings, generator
from bayesgp.inference.effects import Conditional
from bayesgp.inference.estimate import Reml, estimate
from bayesgp.inference.mode import Mode, find_mode
from bayesgp.inference.precision import TOLERANCE, audit_points, ratio_error
from bayesgp.inference.sampler import sample_chains
from bayesgp.inference.surrogate import Surrogate
from bayesgp.inference.tree import model_tree
from bayesgp.model.dense import DenseLikelihood
from bayesgp.model.mixed import MixedModel
from bayesgp.model.spectral import SpectralLikelihood
from bayesgp.model.terms import Term
from bayesgp.progress import Update

type Working = DenseLikelihood | SpectralLikelihood
type Completer = Callable[[MixedModel, Working, type], Complete]

_SINGLE_FROM = 400  # lines; below this the factorisation is not what a draw costs


def variances_only(model: MixedModel, likelihood: Working, dtype: type) -> Complete:
    """A completer that draws nothing but θ."""
    return lambda thetas, rng: {"loglik": np.array([likelihood.value(theta) for theta in thetas])}


def sample_model(
    model: MixedModel,
    settings: Settings,
    rng: np.random.Generator,
    completer: Completer = Conditional,
    update: Update = lambda done, total: None,
    mode: Mode | None = None,
) -> Chains:
    """Converged chains of a model. `theta` and `loglik` are in standard units."""
    with cores.blas_for(len(model.layout.unit_line)):
        exact = model.likelihood
    with cores.one_blas_thread():
        mode = mode or posterior_mode(model)
        rounding = _rounding_error(model, mode, rng)
        working, dtype = (exact.single, np.float32) if rounding < TOLERANCE else (exact, np.float64)
        complete = completer(model, working, dtype)
        surrogate = partial(Surrogate, exact, within=model.within)
        features = partial(_root_shares, model.terms)
        chains = sample_chains(
            model.prior, working, mode, surrogate, complete, settings, rng, update, features
        )
    chains.info["ess"] = settings.ess
    if working is not exact:
        chains.info["rounding_error"] = rounding
    return chains


def _root_shares(terms: list[Term], thetas: np.ndarray) -> np.ndarray:
    explained = thetas * [term.scale for term in terms]
    return np.sqrt(explained / explained.sum(axis=1, keepdims=True))


def posterior_mode(model: MixedModel) -> Mode:
    return find_mode(model.prior, model.likelihood)


def _rounding_error(model: MixedModel, mode: Mode, rng: np.random.Generator) -> float:
    """Infinite where single precision is not worth trying, or not safe for the line values."""
    layout, exact = model.layout, model.likelihood
    if len(layout.unit_line) < _SINGLE_FROM:
        return np.inf
    thetas = audit_points(model.prior, mode, rng)
    noise = (_root_shares(model.terms, thetas)[:, len(layout.kernel_terms) :] ** 2).sum(axis=1)
    if not noise.min() > 1e-3:
        return np.inf
    nothing = np.zeros((len(thetas), len(layout.unit_line)), np.float32)
    jobs: list[Callable] = [
        lambda: [exact.value(theta) for theta in thetas],
        lambda: exact.single.condition(thetas, nothing, rng)[0],
    ]
    return ratio_error(np.subtract(*cores.spread(lambda job: job(), jobs)))


def sample_tree(model: MixedModel, settings: Settings, seed: int, update: Update) -> xr.DataTree:
    """The posterior of everything, with REML beside it."""
    rng = generator(seed)
    with cores.blas_for(len(model.layout.unit_line)):
        _ = model.prior, model.likelihood  # built once, before threads share them

    def check() -> Reml | None:
        with suppress(ConvergenceError):
            return estimate(model)
        return None

    jobs: list[Callable] = [partial(posterior_mode, model), check]
    mode, reml = cores.spread(lambda job: job(), jobs)
    chains = sample_model(model, settings, rng, update=update, mode=mode)
    return model_tree(model, chains, reml, seed, rng)
