"""Sampling a `MixedModel`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from bayesgp import cores
from bayesgp.errors import ConvergenceError
from bayesgp.inference.chains import (
    Chains,
    ConditionalDraws,
    FactorisationError,
    Settings,
    generator,
)
from bayesgp.inference.effects import Conditional
from bayesgp.inference.estimate import Reml, estimate, may_have_several_modes
from bayesgp.inference.markers import RidgeMarkers
from bayesgp.inference.mode import Density, find_mode
from bayesgp.inference.precision import TOLERANCE, audit_points, ratio_error
from bayesgp.inference.sampler import sample_chains
from bayesgp.inference.surrogate import Surrogate, WideSurrogate
from bayesgp.inference.tree import model_tree
from bayesgp.model.dense import DenseLikelihood
from bayesgp.model.iterative import IterativeLikelihood
from bayesgp.model.mixed import MixedModel, Working
from bayesgp.model.priors import BglrPrior, SplitPrior
from bayesgp.progress import Update

_SINGLE_FROM = 400  # lines; below this the factorisation is not what a draw costs
_ITERATIVE_FROM = 140  # lines for each kernel, and for the preconditioner
_ITERATIVE_BLOCK = 80  # draws that share each reading of the kernels


def likelihood_only(likelihood: Working | IterativeLikelihood) -> ConditionalDraws:
    """Gives nothing but `loglik` for rows of θ."""
    return lambda thetas, rng: {"loglik": likelihood.log_likelihoods(thetas, rng)}


class _NoiseFloor:
    """A prior whose noise variances are raised to 1e-10 of the largest variance. By then the
    likelihood has its limit at zero, and further down rounding would swamp it."""

    def __init__(self, prior: Density, kernels: int) -> None:
        self._prior, self._kernels, self.start = prior, kernels, prior.start

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_density, thetas = self._prior(points)
        floors = 1e-10 * thetas.max(axis=1, keepdims=True)
        signal, noise = np.hsplit(thetas, [self._kernels])
        return log_density, np.hstack([signal, np.maximum(noise, floors)])


class Posterior:
    """A model made ready to sample: its `mode`, and the `working` likelihood, which is in single
    precision where an audit allows. The chains' `theta` and `loglik` are in standard units."""

    def __init__(self, model: MixedModel, rng: np.random.Generator) -> None:
        self._model, self._rng = model, rng
        self._rounding: float | None = None  # the error of single precision, while that is in use
        self._custom_prior = not isinstance(model.prior, SplitPrior | BglrPrior)
        self._prior: Density = model.prior
        if self._custom_prior:
            self._prior = _NoiseFloor(model.prior, len(model.layout.kernel_terms))
        usual_prior = isinstance(model.prior, SplitPrior) and not model.spec.prior_scale
        search = may_have_several_modes(model) or not usual_prior
        with cores.blas_for(len(model.layout.unit_line)):
            exact = model.likelihood
        with cores.one_blas_thread():  # more would round in ways that depend on their number
            if len(model.layout.unit_line) >= _SINGLE_FROM:
                with suppress(ConvergenceError):
                    self.mode = find_mode(self._prior, exact.single, search)
                    self._audited = audit_points(self._prior, self.mode, rng)
                    self._rounding = self._rounding_error(self._audited)
            if self._rounding is None:
                self.mode = find_mode(self._prior, exact, search)

    @property
    def working(self) -> Working:
        exact = self._model.likelihood
        return exact if self._rounding is None else exact.single

    def variances(self, settings: Settings) -> Chains:
        """Chains of θ alone."""
        return self.sample_with(likelihood_only, settings, iterative=likelihood_only)

    def everything(
        self, settings: Settings, update: Update = lambda done, total: None, markers: bool = False
    ) -> Chains:
        """Chains of θ, the fixed effects, the lines' values and, for RRBLUP, perhaps `markers`."""

        def conditional_on(likelihood: Working | IterativeLikelihood) -> ConditionalDraws:
            dtype = np.float64 if self._rounding is None else np.float32
            ridge = RidgeMarkers(self._model.genome, dtype) if markers else None
            return Conditional(self._model, likelihood, dtype=dtype, markers=ridge)

        return self.sample_with(conditional_on, settings, update, conditional_on)

    def sample_with(
        self,
        conditional_on: Callable[[Working], ConditionalDraws],
        settings: Settings,
        update: Update = lambda done, total: None,
        iterative: Callable[[IterativeLikelihood], ConditionalDraws] | None = None,
    ) -> Chains:
        """As `sample`, for `conditional_on(working)`. If single precision fails on the way, it
        starts again in double, which `working` then is."""
        if self._rounding is not None:
            with suppress(FactorisationError):
                chains = self.sample(conditional_on(self.working), settings, update, iterative)
                if not chains.info["failed_factorisations"]:
                    return chains
            self._rounding = None
        return self.sample(conditional_on(self.working), settings, update)

    def sample(
        self,
        conditional: ConditionalDraws,
        settings: Settings,
        update: Update = lambda done, total: None,
        iterative: Callable[[IterativeLikelihood], ConditionalDraws] | None = None,
    ) -> Chains:
        """Chains of θ, and of what `conditional` gives for each. `iterative` makes its counterpart
        for iterative solves, which is used where they pay and pass their audit."""
        model, solver, weighted, known = self._model, None, None, None
        errors = [] if self._rounding is None else [self._rounding]
        if iterative and settings.sampler != "nuts" and (audited := self._iterative_solver()):
            solver, error = audited
            weighted, known = iterative(solver), solver.second
            settings = replace(settings, block=_ITERATIVE_BLOCK)
            errors.append(error)
        surrogate_at = partial(Surrogate, model.likelihood, within=model.within, known=known)
        explore = self._custom_prior or bool(self.mode.others)
        refit = WideSurrogate(model.likelihood, self._rng).fitted if explore else None
        chains = sample_chains(
            self._prior,
            self.working,
            self.mode,
            surrogate_at,
            conditional,
            settings,
            self._rng,
            update,
            features=self._root_shares,
            weighted=weighted,
            refit=refit,
        )
        thetas = np.vstack(list(chains.draws["theta"]))
        chains.info["ess"] = settings.ess
        if errors:
            if explore:  # the draws may have gone far from the points of the first audit
                errors.append(self._audit_draws(thetas))
            chains.info["rounding_error"] = max(errors)
        if solver and chains.info["sampler"] == "tuned":
            chains.info["iterative_share"] = float(solver.is_near(thetas).mean())
        return chains

    def _iterative_solver(self) -> tuple[IterativeLikelihood, float] | None:
        """The solver and its rounding error, if it pays and that error is small."""
        layout, working = self._model.layout, self.working
        large = working.rows.units >= _ITERATIVE_FROM * (len(layout.kernel_terms) + 1)
        if not (large and isinstance(working, DenseLikelihood) and self._rounding is not None):
            return None
        kernels = [layout.unit_kernel(term, np.float32) for term in layout.kernel_terms]
        with cores.one_blas_thread():
            solver = IterativeLikelihood(working, kernels, self.mode.theta)
            error = solver.rounding_error(self._model.dense, self._audited)
        return (solver, error) if error < TOLERANCE else None

    def _root_shares(self, thetas: np.ndarray) -> np.ndarray:
        explained = thetas * [term.scale for term in self._model.terms]
        return np.sqrt(explained / explained.sum(axis=1, keepdims=True))

    def _noise_shares(self, thetas: np.ndarray) -> np.ndarray:
        kernels = len(self._model.layout.kernel_terms)
        return (self._root_shares(thetas)[:, kernels:] ** 2).sum(axis=1)

    def _rounding_error(self, thetas: np.ndarray) -> float | None:
        """That of single precision at these θ; None where it is not safe."""
        if self._noise_shares(thetas).min() <= 1e-3:  # the line values would suffer first
            return None
        error = ratio_error(self._model.likelihood.single, self._model.likelihood, thetas)
        return error if error < TOLERANCE else None

    def _audit_draws(self, thetas: np.ndarray) -> float:
        """The rounding error over the draws, from the least noise to the most."""
        order = np.argsort(self._noise_shares(thetas))
        error = self._rounding_error(thetas[order[np.linspace(0, len(order) - 1, 4, dtype=int)]])
        if error is None:
            raise FactorisationError("Single precision is too coarse for this posterior.")
        return error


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
