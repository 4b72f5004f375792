"""Sampling a model of one trait or of several."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from math import comb
from typing import Any

import numpy as np

from bayesgp import cores
from bayesgp.errors import ConvergenceError, InputError
from bayesgp.inference.chains import (
    Chains,
    ConditionalDraws,
    Draws,
    FactorisationError,
    Settings,
    as_rows,
    end_to_end,
)
from bayesgp.inference.effects import Conditional
from bayesgp.inference.estimate import may_have_several_modes
from bayesgp.inference.interpolated import InterpolatedSurrogate
from bayesgp.inference.markers import RidgeMarkers
from bayesgp.inference.mode import Density, find_mode
from bayesgp.inference.precision import TOLERANCE, audit_points, ratio_error
from bayesgp.inference.proposals import Refit
from bayesgp.inference.sampler import sample_chains
from bayesgp.inference.smooth import smooth_draws
from bayesgp.inference.sparse.proposals import SparseProposals
from bayesgp.inference.sparse.sampler import sample_sparse
from bayesgp.inference.surrogate import Surrogate, WideSurrogate
from bayesgp.inference.traits.effects import JointConditional
from bayesgp.inference.traits.surrogate import JointSurrogate
from bayesgp.model.parameters import PriorWithParameters
from bayesgp.model.priors import BuiltInPrior
from bayesgp.progress import Update
from bayesgp.solvers.dense import DenseLikelihood
from bayesgp.solvers.iterative import IterativeLikelihood
from bayesgp.solvers.mixed import MixedModel
from bayesgp.solvers.traits.joint import AnyModel, JointModel
from bayesgp.terms.additive import Ridge
from bayesgp.terms.term import Term

_MOST_NUMBERS = 2**24
_MOST_JOINT = 72  # variances and covariances; the proposals get poorer and dearer with each
_SINGLE_FROM = 400  # lines; below this the factorisation is not what a draw costs
_ITERATIVE_FROM = 80  # lines for each kernel, and for the preconditioner
_ITERATIVE_BLOCK = 200  # draws that share each reading of the kernels
_MOST_SOLVED = 96  # θ at which the iterative solver solves for the data in advance
_THREADED_FROM = 2500  # lines, from which BLAS's threads set that solver up
_SMOOTH_ESS = 8  # for each variance; with less, learning a function would take most of the draws


type ConditionalOn = Callable[[Any, Any], ConditionalDraws]
"""What is to be drawn with each θ, given a model with fixed kernels and its likelihood."""


def likelihood_only(model: AnyModel, likelihood: Any) -> ConditionalDraws:
    """Gives nothing but `loglik` for rows of θ."""
    return lambda thetas, rng: {"loglik": likelihood.log_likelihoods(thetas, rng)}


def effects_on(model: AnyModel, likelihood: Any) -> ConditionalDraws:
    """Gives `loglik`, the fixed effects and the lines' values for rows of θ."""
    if isinstance(model, JointModel):
        return JointConditional(model, likelihood)
    return Conditional(model, likelihood)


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
    precision where an audit allows.

    The chains' `theta` and `loglik` are in standard units, and their `variances` in the trait's.
    """

    def __init__(self, model: AnyModel, rng: np.random.Generator) -> None:
        self._model, self._rng = model, rng
        self._rounding: float | None = None  # the error of single precision, while that is in use
        self._late = _has_many_lines(model)  # iterative solves may leave no factorisation to audit
        self._prior: Density = model.prior
        if isinstance(model, MixedModel) and not isinstance(model.prior, BuiltInPrior):
            self._prior = _NoiseFloor(model.prior, len(model.layout.kernel_terms))
        if model.parameters:
            self._prior = PriorWithParameters(self._prior, model.parameters)
        usual_prior = str(model.extras.prior).casefold() == "default" and not model.spec.prior_scale
        search = any(map(may_have_several_modes, model.parts)) or not usual_prior
        with cores.blas_for(len(model.layout.unit_line)):
            exact = model.full_likelihood
        with cores.one_blas_thread():  # more would round in ways that depend on their number
            if _gains_from_single_precision(model):
                with suppress(ConvergenceError):
                    self.mode = find_mode(self._prior, model.likelihood.single, search, self._late)
                    self._audited = audit_points(self._prior, self.mode, rng)
                    self._rounding = self._rounding_error(self._audited, self._late)
            if self._rounding is None:
                self.mode = find_mode(self._prior, exact, search)

    @property
    def working(self) -> Any:
        """The likelihood that the samplers use."""
        model = self._model
        return model.full_likelihood if self._rounding is None else model.likelihood.single

    def variances(self, settings: Settings) -> Chains:
        """Chains of θ alone."""
        return self.sample(likelihood_only, settings, iterative=True)

    def everything(
        self, settings: Settings, update: Update = lambda done, total: None, markers: bool = False
    ) -> Chains:
        """Chains of θ, the fixed effects, the lines' values and, if asked, a ridge regression's
        `markers`."""
        if isinstance(self._model, JointModel):
            return self.sample(effects_on, settings, update)

        def conditional_on(model: MixedModel, likelihood: Any) -> ConditionalDraws:
            dtype, first = np.float64 if self._rounding is None else np.float32, model.terms[0]
            return Conditional(model, likelihood, dtype, ridge(first, dtype) if markers else None)

        @cache
        def ridge(term: Term, dtype: type) -> RidgeMarkers | None:
            return (
                RidgeMarkers(self._model.genome, term, dtype) if isinstance(term, Ridge) else None
            )

        return self.sample(conditional_on, settings, update, iterative=True)

    def leave_one_out(self, settings: Settings) -> Chains:
        """Chains of θ, and of the density of each line's records given the others'."""
        from bayesgp.inference.loo import LeaveOneOut

        return self.sample_smooth(LeaveOneOut, settings)

    def sample_smooth(self, conditional_on: ConditionalOn, settings: Settings) -> Chains:
        """`sample`, where `conditional_on` gives smooth functions of θ and draws nothing. With many
        lines and few variances, θ is sampled alone and those are learned from some of its draws."""
        model = self._model
        few = _SMOOTH_ESS * len(model.terms) <= settings.ess
        if isinstance(model, MixedModel) and _gains_from_single_precision(model) and few:
            chains = self.variances(settings)
            shape, thetas = chains.draws["theta"].shape[:2], as_rows(chains.draws)["theta"]
            with suppress(FactorisationError):
                conditional = self.conditional(conditional_on)
                for name, rows in smooth_draws(
                    conditional, thetas, settings.ess, self._rng
                ).items():
                    chains.draws[name] = rows.reshape(*shape, *rows.shape[1:])
                return chains
        return self.sample(conditional_on, settings)

    def sample(
        self,
        conditional_on: ConditionalOn,
        settings: Settings,
        update: Update = lambda done, total: None,
        iterative: bool = False,
    ) -> Chains:
        """Chains of θ, and of what `conditional_on` draws with each.

        If that needs only the likelihood's `condition`, `iterative` solves are used where they pay
        and pass their audit. Should single precision fail, sampling starts again in double.
        """
        if self._rounding is not None:
            with suppress(FactorisationError):
                chains = self._sample(conditional_on, settings, update, iterative)
                if not chains.info["failed_factorisations"]:
                    return chains
            self._rounding = None
        return self._sample(conditional_on, settings, update, False)

    def conditional(self, conditional_on: ConditionalOn) -> ConditionalDraws:
        """What `conditional_on` draws, for rows of θ. Where the kernels have parameters, each row
        has a model of its own, and the draws include the terms' `scales` in it."""
        model = self._model
        if isinstance(model, JointModel) or not model.parameters:
            return conditional_on(model, self.working)

        def each_alone(thetas: np.ndarray, rng: np.random.Generator) -> Draws:
            draws = []
            for own, row in model.by_draw(*model.split(thetas)):
                scales = np.array([[term.scale for term in own.terms]])
                draws.append(conditional_on(own, own.likelihood)(row, rng) | {"scales": scales})
            return end_to_end(draws)

        return each_alone

    def _sample(
        self, conditional_on: ConditionalOn, settings: Settings, update: Update, iterative: bool
    ) -> Chains:
        model = self._model
        if isinstance(model, JointModel):
            chains = self._joint_chains(model, self.conditional(conditional_on), settings, update)
        else:
            chains = self._chains(model, conditional_on, settings, update, iterative)
        variances = (chains.draws["theta"] * model.theta_units)[..., model.variance_places]
        chains.draws["variances"] = variances if len(model.parts) > 1 else variances[:, :, 0]
        chains.info["ess"] = settings.ess
        return chains

    def _joint_chains(
        self, model: JointModel, conditional: ConditionalDraws, settings: Settings, update: Update
    ) -> Chains:
        """NUTS costs a hundred times more here, so a surrogate that fails is first fitted again."""
        if model.covariances.size > _MOST_JOINT and settings.sampler != "nuts":
            raise InputError(
                f"This model has {model.covariances.size} variances and covariances, and the tuned "
                f"sampler takes {_MOST_JOINT}. Use --covariance factors, fewer traits, REML "
                "(--method reml), or the much slower --sampler nuts."
            )
        prior, working, mode, rng = self._prior, self.working, self.mode, self._rng
        proposed: list[np.ndarray] = []

        def noted(thetas: np.ndarray, rng: np.random.Generator) -> Draws:
            proposed.extend(thetas)
            return conditional(thetas, rng)

        def surrogate(_: np.ndarray) -> JointSurrogate:
            tried = sorted(proposed, key=np.ndarray.tobytes)  # whatever the threads' order
            proposed.clear()
            return JointSurrogate(working, prior, mode, rng, tried)

        splits = model.prior.splits
        attempt = partial(sample_chains, prior, working, mode, surrogate, noted, splits=splits)
        for _ in range(2 * (settings.sampler != "nuts")):
            with suppress(ConvergenceError):
                return attempt(replace(settings, sampler="tuned"), rng, update)
        return attempt(settings, rng, update)

    def _chains(
        self,
        model: MixedModel,
        conditional_on: ConditionalOn,
        settings: Settings,
        update: Update,
        iterative: bool,
    ) -> Chains:
        solver, weighted, known = None, None, None
        errors = [] if self._rounding is None else [self._rounding]
        nuts = settings.sampler == "nuts"
        sparse = None if nuts else SparseProposals.of(model, self._prior, self.working)
        iterative = iterative and not (nuts or sparse)
        if iterative and (audited := self._iterative_solver(model, settings.ess)):
            solver, error = audited
            weighted, known = conditional_on(model, solver), solver.second
            settings = replace(settings, block=_ITERATIVE_BLOCK)
            errors.append(error)
        effects = len(model.design.names)  # each draw in a block holds effects × (effects + units)
        most = _MOST_NUMBERS // (effects * (effects + model.reduced.units))
        settings = replace(settings, block=int(np.clip(most, 1, settings.block)))
        priors: list[Any] = [model.prior, *([model.parameters.model] if model.parameters else [])]
        explore = bool(self.mode.others) or not all(prior.has_one_peak for prior in priors)
        surrogate_at, refit = self._surrogates(model, known)
        prior, working, mode, rng = self._prior, self.working, self.mode, self._rng
        drawn = self.conditional(conditional_on)
        if sparse:
            chains = sample_sparse(prior, working, mode, sparse, drawn, settings, rng, update)
        else:
            chains = sample_chains(
                prior,
                working,
                mode,
                surrogate_at,
                drawn,
                settings,
                rng,
                update,
                features=self._features,
                weighted=weighted,
                refit=refit if explore else None,
                splits=model.prior.splits,
            )
        thetas = np.vstack(list(chains.draws["theta"]))
        solved = np.zeros(len(thetas), bool)
        if solver and chains.info["sampler"] == "tuned":
            solved = solver.is_near(thetas)
            chains.info["iterative_share"] = float(solved.mean())
        if errors:
            # The draws may have gone far from the points of the first audit, or there was none.
            if explore or sparse or (self._late and not solved.all()):
                errors.append(self._audit_draws(thetas))
            chains.info["rounding_error"] = max(errors)
        return chains

    def _surrogates(self, model: MixedModel, known: np.ndarray | None) -> tuple[Refit, Refit]:
        """What makes a surrogate around one θ, and one for many θ that are far apart."""
        if model.parameters:
            surrogate = InterpolatedSurrogate(model, self.mode, self._rng)
            return (lambda theta: surrogate), surrogate.extended
        here = None if known is None else self.mode.derivatives
        local = partial(Surrogate, model.likelihood, within=model.within, known=known, here=here)
        return local, WideSurrogate(model.likelihood, self._rng).fitted

    def _features(self, thetas: np.ndarray) -> np.ndarray:
        """Functions of θ in which a surrogate's error is smooth."""
        variances, points = np.hsplit(thetas, [len(self._model.terms)])
        return np.hstack([self._root_shares(variances), points])

    def _iterative_solver(
        self, model: MixedModel, ess: int
    ) -> tuple[IterativeLikelihood, float] | None:
        """The solver and its rounding error, if it pays and that error is small."""
        layout, working = model.layout, self.working
        if not (self._late and isinstance(working, DenseLikelihood) and self._rounding is not None):
            return None
        kernels = [layout.unit_kernel(term, np.float32) for term in layout.kernel_terms]
        count = min(comb(len(model.terms) + 2, 3), _MOST_SOLVED)  # as many as a cubic in θ needs
        points = self.mode.scatter(self._rng.normal(size=(count, len(self.mode.point))))
        with cores.blas_for(working.rows.units, _THREADED_FROM):
            others = self._prior(points)[1]
            solver = IterativeLikelihood(working, kernels, self.mode.theta, others, ess)
            error = solver.rounding_error(model.dense, self._audited)
        return (solver, error) if error < TOLERANCE else None

    def _root_shares(self, thetas: np.ndarray) -> np.ndarray:
        explained = thetas * [term.scale for term in self._model.terms]
        return np.sqrt(explained / explained.sum(axis=-1, keepdims=True))

    def _noise_shares(self, thetas: np.ndarray) -> np.ndarray:
        """For each θ, the least share of a trait's variance that no kernel has."""
        shares = self._root_shares(thetas[:, self._model.variance_places]) ** 2
        return shares[..., len(self._model.layout.kernel_terms) :].sum(axis=2).min(axis=1)

    def _rounding_error(self, thetas: np.ndarray, trusted: bool = False) -> float | None:
        """That of single precision at these θ, or 0 if it is `trusted`; None where it is unsafe."""
        if self._noise_shares(thetas).min() <= 1e-3:  # the line values would suffer first
            return None
        exact = self._model.likelihood
        error = 0.0 if trusted else ratio_error(exact.single, exact, thetas)
        return error if error < TOLERANCE else None

    def _audit_draws(self, thetas: np.ndarray) -> float:
        """The rounding error over the draws, from the least noise to the most."""
        order = np.argsort(self._noise_shares(thetas))
        error = self._rounding_error(thetas[order[np.linspace(0, len(order) - 1, 4, dtype=int)]])
        if error is None:
            raise FactorisationError("Single precision is too coarse for this posterior.")
        return error


def _has_many_lines(model: AnyModel) -> bool:
    least = _ITERATIVE_FROM * (len(model.layout.kernel_terms) + 1)
    return isinstance(model, MixedModel) and model.reduced.units >= least


def _gains_from_single_precision(model: AnyModel) -> bool:
    if isinstance(model, JointModel):
        return model.likelihood.single is not model.likelihood
    return len(model.layout.unit_line) >= _SINGLE_FROM and not model.parameters
