"""Sampling a `MixedModel`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from bayesgp import cores
from bayesgp.errors import ConvergenceError
from bayesgp.inference.chains import Chains, Complete, Settings, generator
from bayesgp.inference.effects import Conditional
from bayesgp.inference.estimate import Reml, estimate
from bayesgp.inference.markers import RidgeMarkers
from bayesgp.inference.mode import find_mode
from bayesgp.inference.precision import TOLERANCE, audit_points, ratio_error
from bayesgp.inference.sampler import sample_chains
from bayesgp.inference.surrogate import Surrogate
from bayesgp.inference.tree import model_tree
from bayesgp.model.dense import DenseLikelihood
from bayesgp.model.iterative import IterativeLikelihood
from bayesgp.model.mixed import MixedModel, Working
from bayesgp.progress import Update

_SINGLE_FROM = 400  # lines; below this the factorisation is not what a draw costs
_ITERATIVE_FROM = 140  # lines for each kernel, and for the preconditioner
_ITERATIVE_BLOCK = 80  # draws that share each reading of the kernels


def likelihood_only(likelihood: Working | IterativeLikelihood) -> Complete:
    """Completes rows of θ with nothing but `loglik`."""
    return lambda thetas, rng: {"loglik": likelihood.log_likelihoods(thetas, rng)}


class Posterior:
    """A model made ready to sample: its mode, and the `working` likelihood, which is in single
    precision where an audit allows. The chains' `theta` and `loglik` are in standard units."""

    def __init__(self, model: MixedModel, rng: np.random.Generator) -> None:
        self._model, self._rng, self._rounding = model, rng, np.inf
        with cores.blas_for(len(model.layout.unit_line)):
            exact = model.likelihood
        with cores.one_blas_thread():  # more would round in ways that depend on their number
            if len(model.layout.unit_line) >= _SINGLE_FROM:
                with suppress(ConvergenceError):
                    self.mode = find_mode(model.prior, exact.single)
                    self._rounding = self._rounding_error()
            self.working: Working = exact.single if self._rounding < TOLERANCE else exact
            if self.working is exact:
                self.mode = find_mode(model.prior, exact)

    def variances(self, settings: Settings) -> Chains:
        """Chains of θ alone."""
        return self.sample(likelihood_only(self.working), settings, quicken=likelihood_only)

    def everything(
        self, settings: Settings, update: Update = lambda done, total: None, markers: bool = False
    ) -> Chains:
        """Chains of θ, the fixed effects, the lines' values and, for RRBLUP, perhaps `markers`."""
        dtype = np.float32 if self._rounding < TOLERANCE else np.float64
        ridge = RidgeMarkers(self._model.genome, dtype) if markers else None
        completer = partial(Conditional, self._model, dtype=dtype, markers=ridge)
        return self.sample(completer(self.working), settings, update, completer)

    def sample(
        self,
        complete: Complete,
        settings: Settings,
        update: Update = lambda done, total: None,
        quicken: Callable[[IterativeLikelihood], Complete] | None = None,
    ) -> Chains:
        """Chains of θ, and of what `complete` gives for each. `quicken` makes its counterpart
        for iterative solves, which is used where they pay."""
        model, weighted, known = self._model, None, None
        if quicken and settings.sampler != "nuts" and (iterative := self._iterative()):
            weighted, known = quicken(iterative), iterative.second
            settings = replace(settings, block=_ITERATIVE_BLOCK)
        surrogate = partial(Surrogate, model.likelihood, within=model.within, known=known)
        chains = sample_chains(
            *(model.prior, self.working, self.mode, surrogate, complete),
            *(settings, self._rng, update, self._root_shares, weighted),
        )
        chains.info["ess"] = settings.ess
        if self._rounding < TOLERANCE:
            chains.info["rounding_error"] = self._rounding
        if weighted and iterative and chains.info["sampler"] == "tuned":
            near = iterative.is_near(np.vstack(list(chains.draws["theta"])))
            chains.info["iterative_share"] = float(near.mean())
        return chains

    def _iterative(self) -> IterativeLikelihood | None:
        layout, working = self._model.layout, self.working
        large = working.rows.units >= _ITERATIVE_FROM * (len(layout.kernel_terms) + 1)
        if not (large and isinstance(working, DenseLikelihood) and self._rounding < TOLERANCE):
            return None
        kernels = [layout.unit_kernel(term, np.float32) for term in layout.kernel_terms]
        with cores.one_blas_thread():
            return IterativeLikelihood(working, kernels, self.mode.theta)

    def _root_shares(self, thetas: np.ndarray) -> np.ndarray:
        explained = thetas * [term.scale for term in self._model.terms]
        return np.sqrt(explained / explained.sum(axis=1, keepdims=True))

    def _rounding_error(self) -> float:
        """Infinite where single precision is not safe for the line values."""
        model, exact = self._model, self._model.likelihood
        thetas = audit_points(model.prior, self.mode, self._rng)
        noise = (self._root_shares(thetas)[:, len(model.layout.kernel_terms) :] ** 2).sum(axis=1)
        return ratio_error(exact.single, exact, thetas) if noise.min() > 1e-3 else np.inf


def sample_tree(model: MixedModel, settings: Settings, seed: int, update: Update) -> xr.DataTree:
    """The posterior of everything, with REML beside it."""
    rng = generator(seed)
    with cores.blas_for(len(model.layout.unit_line)):
        _ = model.prior, model.likelihood.single  # built once, before threads share them

    def check() -> Reml | None:
        with suppress(ConvergenceError):
            return estimate(model)
        return None

    jobs: list[Callable] = [partial(Posterior, model, rng), check]
    posterior, reml = cores.spread(lambda job: job(), jobs)
    chains = posterior.everything(settings, update, markers=model.name == "RRBLUP")
    return model_tree(model, chains, reml, seed, rng)
