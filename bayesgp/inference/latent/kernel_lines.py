"""The plain line side: x is a sum of kernel terms, and the state is θ.

A term is σFz, with FF' = K. For a fixed kernel the noise is held as Fz, so that Rz costs nothing
and R'b one product with K. For a kernel with parameters it is z, and F is K's Cholesky factor,
which changes smoothly with them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from bayesgp import cores
from bayesgp.errors import ConvergenceError
from bayesgp.inference.chains import Draws
from bayesgp.inference.estimate import may_have_several_modes
from bayesgp.inference.latent.sides import Move, Working
from bayesgp.inference.latent.solvers import Iterative, Solved, Solver, Spectral
from bayesgp.inference.latent.variance_moves import VarianceMoves
from bayesgp.inference.latent.working_model import Started, WorkingModel
from bayesgp.inference.learned import LearnedProposals
from bayesgp.inference.line_values import Effects, LineValues
from bayesgp.inference.markers import RidgeMarkers
from bayesgp.inference.mode import Density, Mode, find_mode
from bayesgp.inference.precision import TOLERANCE, audit_points, ratio_error
from bayesgp.inference.proposals import Proposals
from bayesgp.inference.sparse.proposals import SparseProposals
from bayesgp.linalg.matrices import indicator
from bayesgp.model.generate import at_units, draw_term, prepare_roots
from bayesgp.model.layout import Layout
from bayesgp.solvers.mixed import MixedModel
from bayesgp.terms.additive import Ridge

_SINGLE_FROM = 300  # units
_ITERATIVE_FROM = 400, 30  # units, and so many more for each kernel
_SPECTRAL_UNDER = 2500  # units; then the eigenvectors cost more than they save
_TAIL = 0.7  # of the proposals among few units, where the surrogate is rough
_SPARSE_POINTS = 192  # at which the surrogate under a sparse prior is fitted


@dataclass(frozen=True, eq=False)
class KernelState:
    """θ, and the working records `solved` there. `layout` has the kernels at θ's parameters."""

    point: np.ndarray
    theta: np.ndarray
    solved: Solved
    layout: Layout

    @property
    def dual(self) -> np.ndarray:
        """V⁻¹ times the working values."""
        return self.solved.dual

    def with_noise(self, point: np.ndarray, theta: np.ndarray) -> Self:
        """See `LineState`."""
        return replace(self, point=point, theta=theta)


class KernelLines:
    """A `LineSide` for any list of kernel terms.

    Attributes
    ----------
    likelihood, solver, prior, variance_moves
        What `tune` made: the `WorkingModel`, its solver, the prior of θ, and the proposals.
    learned
        Any moves that `learn` made.
    factorise
        Whether every state must have V's factor. A subclass that needs it sets this.
    """

    named: Mapping[str, tuple[str, ...]] = {}
    labels: Mapping[str, Any] = {}
    watched: Mapping[str, float] = {}
    factorise = False
    likelihood: WorkingModel
    solver: Solver
    mode: Mode
    variance_moves: VarianceMoves
    learned: Sequence[Move[KernelState]] = ()

    def __init__(self, model: MixedModel) -> None:
        self.model, layout = model, model.layout
        self._terms, self._line_values = layout.kernel_terms, LineValues(model)
        self._kernels = layout.stack()
        self._large, lines = len(layout.unit_line) >= _SINGLE_FROM, len(layout.centre)
        self._dtype: type = np.float32 if self._large else np.float64
        self._varying = [bool(model.parameters and term.priors) for term in self._terms]
        first = self._terms[0]
        self._markers = (
            RidgeMarkers(model.genome, first, self._dtype) if isinstance(first, Ridge) else None
        )
        prepare_roots([t for t in self._terms[bool(self._markers) :] if not t.priors], self._dtype)
        places = [layout.unit_level(term) * lines + layout.unit_line for term in self._terms]
        widths = [(place.max() // lines + 1) * lines for place in places]
        self._ends = np.cumsum(widths)[:-1]
        self._gathers = [
            indicator(place, np.ones(len(place), self._dtype), (width, len(place)))
            for place, width in zip(places, widths, strict=True)
        ]

    @property
    def moves(self) -> Sequence[Move[KernelState]]:
        return [self.move_variances, *self.learned]

    def on(self, working: Working) -> WorkingModel:
        """The likelihood of some `working` records, in single precision if they are many."""
        return WorkingModel(self.model, self._kernels.astype(self._dtype, copy=False), working)

    def hold(self, working: Working, prior: Density) -> KernelState:
        """The state at the nearest mode, by the least work: for draws that only find their way."""
        self.likelihood = self.on(working)
        try:
            mode = find_mode(prior, self.likelihood)
        except ConvergenceError:
            self.likelihood = WorkingModel(self.model, self._kernels, working)
            mode = find_mode(prior, self.likelihood)
        self.solver, self.mode, self.prior = self.likelihood.dense, mode, prior
        layout, dense = self.likelihood.at(mode.theta)
        solved = dense.solve(self.likelihood.weights(mode.theta))
        return KernelState(mode.point, mode.theta, solved, layout)

    def tune(
        self,
        working: Working,
        prior: Density,
        earlier: Sequence[KernelState],
        chains: int,
        rng: np.random.Generator,
    ) -> Sequence[KernelState]:
        self.prior, points = prior, np.array([state.point for state in earlier])
        tail = 1.0 if self._large else _TAIL
        if earlier and self.likelihood.working is working:
            surrogate, mixture = self.variance_moves.surrogate, self.variance_moves.mixture
            self.variance_moves = VarianceMoves(prior, surrogate, mixture, points, rng, tail)
            return earlier
        if not (hasattr(self, "mode") and self.likelihood.working is working):
            self.hold(working, prior)
        exact = WorkingModel(self.model, self._kernels, working)
        self.likelihood, self.solver = self._audited(exact, self.mode, rng)
        found = self._proposals(exact, rng)
        self.variance_moves = VarianceMoves(
            prior, found.surrogate, found.mixture, points, rng, tail
        )
        points = points if earlier else self.variance_moves.start(chains, rng)
        states = self.states_at(points, rng)
        if not (valid := [state for state in states if state]):
            raise ConvergenceError("The covariance could not be factorised, so there is no result.")
        return [state or valid[0] for state in states]

    def learn(self, points: np.ndarray, held: slice) -> None:
        if sparse := SparseProposals.of(self.model, self.prior, self.likelihood):
            sparse.learn(points, _SPARSE_POINTS, np.random.default_rng(0), held)
            self.learned = [partial(self.move_variances, propose=sparse.propose)]
            return
        moving = np.delete(np.arange(points.shape[1]), held)
        learned = LearnedProposals.among(points[:, moving], sum(moving < self.model.prior.logs))

        def propose(old: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
            new = old.copy()
            new[:, moving], log_ratios = learned.propose(old[:, moving], rng)
            return new, log_ratios

        self.learned = [partial(self.move_variances, propose=propose)]

    def states_at(self, points: np.ndarray, rng: np.random.Generator) -> list[KernelState | None]:
        """The state at each of some `points`; None where V cannot be factorised."""
        thetas = self.prior(points)[1]
        weights = self.likelihood.weights(thetas)
        if self.model.parameters:
            layouts, solved = [], []
            for theta, own in zip(thetas, weights, strict=True):
                layout, dense = self.likelihood.at(theta)
                layouts.append(layout)
                solved.append(dense.try_solve(own))
        else:
            layouts, solved = [self.model.layout] * len(points), self.solver.evaluate(weights, rng)
        rows = zip(points, thetas, solved, layouts, strict=True)
        return [
            KernelState(point, theta, own, layout) if own else None
            for point, theta, own, layout in rows
        ]

    def move_variances(
        self, states: Sequence[KernelState], rng: np.random.Generator, propose: Any = None
    ) -> tuple[Sequence[KernelState], np.ndarray]:
        """A `Move` of θ, by default with the proposals of `variance_moves`."""
        points = np.array([state.point for state in states])
        proposed, log_ratios = (propose or self.variance_moves.propose)(points, rng)
        log_ratios += self.prior(proposed)[0] - self.prior(points)[0]
        pairs = list(zip(states, self.states_at(proposed, rng), strict=True))
        log_ratios += [
            new.solved.value - old.solved.value if new else -np.inf for old, new in pairs
        ]
        return [new or old for old, new in pairs], log_ratios

    def moved(
        self, states: Sequence[KernelState], points: np.ndarray, rng: np.random.Generator
    ) -> list[KernelState]:
        return [new or old for new, old in zip(self.states_at(points, rng), states, strict=True)]

    def solve(self, states: Sequence[KernelState], right: np.ndarray) -> np.ndarray:
        return self.solver.times_inverse([state.solved for state in states], right)

    def noise(self, chains: int, rng: np.random.Generator) -> np.ndarray:
        parts, ones = [], np.ones(chains)
        for place, term in enumerate(self._terms):
            if self._varying[place]:
                part = rng.standard_normal((chains, self._gathers[place].shape[0]), self._dtype)
            elif self._markers and not place:
                part = self._markers.draw(ones, rng) @ self._markers.scores.T
            else:
                part = draw_term(self.model.layout, term, ones, rng, self._dtype)
            parts.append(part.reshape(chains, -1))
        return np.hstack(parts)

    def root(self, states: Sequence[KernelState], noise: np.ndarray) -> np.ndarray:
        layout, terms = self.model.layout, self.terms(states, noise)
        return np.sum([at_units(layout, *own) for own in zip(self._terms, terms, strict=True)], 0)

    def root_back(self, states: Sequence[KernelState], right: np.ndarray) -> np.ndarray:
        sizes, lines, parts = self._sizes(states), len(self.model.layout.centre), []
        for place, term in enumerate(self._terms):
            sums = (self._gathers[place] @ (sizes[:, place] * right.T).astype(self._dtype)).T
            if self._varying[place]:
                rows = zip(sums, self._roots(states, place), strict=True)
                part = np.array([row.reshape(-1, lines) @ root for row, root in rows])
            else:
                part = term.kernel.times(sums.reshape(-1, lines))
            parts.append(part.reshape(len(states), -1))
        return np.hstack(parts, dtype=self._dtype)

    def terms(self, states: Sequence[KernelState], noise: np.ndarray) -> list[np.ndarray]:
        """Each kernel term's values, as chains × copies × genotyped lines."""
        sizes, shape = self._sizes(states), (len(states), -1, len(self.model.layout.centre))
        found = []
        for place, part in enumerate(np.hsplit(noise, self._ends)):
            values = part.reshape(shape)
            if self._varying[place]:
                rows = zip(values, self._roots(states, place), strict=True)
                values = np.array([z @ root.T for z, root in rows])
            found.append(sizes[:, place, None, None] * values)
        return found

    def draws(
        self,
        states: Sequence[KernelState],
        noise: np.ndarray,
        of_records: Draws,
        rng: np.random.Generator,
    ) -> Draws:
        variance_unit, count = self.model.variance_unit, len(self.model.terms)
        variances = np.array([state.theta[:count] for state in states]) * variance_unit
        terms = [values * variance_unit**0.5 for values in self.terms(states, noise)]
        effects = Effects(variances, of_records["fixed"], terms, of_records.get("cells"))
        draws = self._line_values(effects, rng)
        if self.model.parameters:
            draws["scales"] = np.array([[t.scale for t in own.layout.terms] for own in states])
        return draws

    def _roots(self, states: Sequence[KernelState], place: int) -> list[np.ndarray]:
        return [own.layout.kernel_terms[place].kernel.root(self._dtype) for own in states]

    def _sizes(self, states: Sequence[KernelState]) -> np.ndarray:
        return np.sqrt([state.theta[: len(self._terms)] for state in states], dtype=self._dtype)

    def _proposals(self, exact: WorkingModel, rng: np.random.Generator) -> Proposals:
        """A surrogate and a mixture, which cover other modes by the marginal sampler's rules."""
        model, mode = self.model, self.mode
        usual = str(model.extras.prior).casefold() == "default" and not model.spec.prior_scale
        if may_have_several_modes(model) or not usual:
            mode = find_mode(Started(self.prior, model.full_prior.start), self.likelihood, True)
        known = getattr(self.solver, "second", None) if mode is self.mode else None
        surrogate, refit = exact.surrogates(mode, rng, known)
        proposals = Proposals(self.prior, mode, surrogate, rng)
        priors: list[Any] = [model.prior, *([model.parameters.model] if model.parameters else [])]
        if mode.others or not all(own.has_one_peak for own in priors):
            proposals.explore(exact, refit)
        return proposals

    def _audited(
        self, exact: WorkingModel, mode: Mode, rng: np.random.Generator
    ) -> tuple[WorkingModel, Solver]:
        """The quickest likelihood and solver that are accurate enough."""
        likelihood, units, kernels = self.likelihood, exact.df, len(self._terms)
        if self._large:
            thetas = audit_points(self.prior, mode, rng)[:4]
            if not ratio_error(likelihood, exact, thetas) < TOLERANCE:
                likelihood = exact
        if self.model.parameters or self.factorise:
            return likelihood, likelihood.dense
        if kernels == 1 and units < _SPECTRAL_UNDER:
            return likelihood, Spectral(likelihood.dense)
        if units >= _ITERATIVE_FROM[0] + _ITERATIVE_FROM[1] * kernels:
            with cores.one_blas_thread():
                return likelihood, Iterative(likelihood.dense, exact.weights(mode.theta))
        return likelihood, likelihood.dense
