"""Large loci as a line side of the latent sampler, for families and unequal trials.

The loci's effects are part of the state, and give x its prior mean. Each move integrates them out
on the working records and then draws them afresh, which is reversible if the move is.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from bayesgp.inference.chains import Draws
from bayesgp.inference.latent.kernel_lines import KernelLines, KernelState
from bayesgp.inference.latent.sides import Move, Working
from bayesgp.inference.line_values import Effects, LineValues
from bayesgp.inference.loci.moves import LociMoves
from bayesgp.inference.loci.regression import Regression
from bayesgp.inference.loci.state import LOCI_SHARE, Active, variables_of
from bayesgp.inference.mode import Density
from bayesgp.linalg.packed import Packed
from bayesgp.model.loci import COUNT, POLYGENIC, SIZES, VARIABLES, LociDraws
from bayesgp.solvers.mixed import MixedModel


@dataclass(frozen=True, eq=False)
class LociState:
    """The state of the `kernels`, the `regression` there, and the `active` loci's `effects`."""

    kernels: KernelState
    regression: Regression
    active: Active
    effects: np.ndarray

    @property
    def point(self) -> np.ndarray:
        """The place in the prior's unconstrained space."""
        return self.kernels.point

    @property
    def theta(self) -> np.ndarray:
        """All of θ."""
        return self.kernels.theta

    @cached_property
    def dual(self) -> np.ndarray:
        """V⁻¹ times what the loci leave of the working values."""
        return self.regression.dual(self.active, self.effects)

    def with_noise(self, point: np.ndarray, theta: np.ndarray) -> Self:
        """See `LineState`."""
        return replace(self, kernels=self.kernels.with_noise(point, theta))


class LociLines:
    """A `LineSide` for a `model` with `large_effects`.

    The kernels' own side is tuned on working values less the clear loci, to propose θ well.
    """

    named: Mapping[str, tuple[str, ...]] = {**VARIABLES, POLYGENIC: ("term",)}
    labels: Mapping[str, Any] = {}
    watched: Mapping[str, float] = {
        "kernel_variances": 1.0,
        **dict.fromkeys(("theta", "variances", COUNT), LOCI_SHARE),
    }

    def __init__(self, model: MixedModel) -> None:
        assert model.loci
        self._model, self._loci, self._kernels = model, model.loci, KernelLines(model)
        self._kernels.factorise = True
        self._moves = LociMoves(model.loci, model.layout.unit_line)
        self._packed, self._line_values = Packed(len(model.layout.unit_line)), LineValues(model)
        self._sizes = SIZES**2 * model.prior_scale / model.variance_unit
        self._working: Working | None = None
        self._rest: Working

    @property
    def moves(self) -> Sequence[Move[LociState]]:
        of_kernels = *self._kernels.moves, *self._kernels.learned
        return [*(partial(self._move_variances, own) for own in of_kernels), self._move_loci]

    def tune(
        self,
        working: Working,
        prior: Density,
        earlier: Sequence[LociState],
        chains: int,
        rng: np.random.Generator,
    ) -> Sequence[LociState]:
        if working is self._working:
            self._kernels.tune(self._rest, prior, _kernels(earlier), chains, rng)
            return earlier
        self._working, self._rest, moves = working, working, self._moves
        active = earlier[0].active if earlier else Active()
        for pairs in (False, True):
            regression = self._regression(self._kernels.hold(self._rest, prior))
            active = moves.explore(regression, active, rng, pairs and not earlier)
            clear = regression.effects(active) @ moves.scan.columns(active.columns)
            self._rest = replace(working, values=working.values - clear)
        states, wanted = [], []
        for place, own in enumerate(
            self._kernels.tune(self._rest, prior, _kernels(earlier), chains, rng)
        ):
            regression, active = self._regression(own), earlier[place].active if earlier else active
            for _ in range(3):
                active = moves.sweep(regression, active, rng)
                wanted.append(moves.wanted(regression, active, rng))
            states.append(_drawn(own, regression, active, rng))
        moves.learn(np.mean(wanted, axis=0))
        moves.favour([state.active for state in states])
        return states

    def learn(self, points: np.ndarray, held: slice) -> None:
        self._kernels.learn(points, held)

    def solve(self, states: Sequence[LociState], right: np.ndarray) -> np.ndarray:
        return self._kernels.solve(_kernels(states), right)

    def moved(
        self, states: Sequence[LociState], points: np.ndarray, rng: np.random.Generator
    ) -> list[LociState]:
        pairs = zip(self._kernels.moved(_kernels(states), points, rng), states, strict=True)
        return [replace(old, kernels=own, regression=self._regression(own)) for own, old in pairs]

    def noise(self, chains: int, rng: np.random.Generator) -> np.ndarray:
        return self._kernels.noise(chains, rng)

    def root(self, states: Sequence[LociState], noise: np.ndarray) -> np.ndarray:
        return self._kernels.root(_kernels(states), noise)

    def root_back(self, states: Sequence[LociState], right: np.ndarray) -> np.ndarray:
        return self._kernels.root_back(_kernels(states), right)

    def draws(
        self,
        states: Sequence[LociState],
        noise: np.ndarray,
        of_records: Draws,
        rng: np.random.Generator,
    ) -> Draws:
        model, size = self._model, np.sqrt(self._model.variance_unit)
        listed = ((state.active, size * state.effects) for state in states)
        draws = variables_of(self._loci, listed, model.prior_scale, rng)
        loci = LociDraws.of(draws)
        polygenic = np.array([state.theta[: len(model.terms)] for state in states]) * size**2
        terms = [size * own for own in self._kernels.terms(_kernels(states), noise)]
        effects = Effects(polygenic, of_records["fixed"], terms, of_records.get("cells"))
        whole = self._loci.variances(loci, polygenic)
        if model.parameters:
            layouts = (state.kernels.layout for state in states)
            draws["scales"] = np.array([[term.scale for term in own.terms] for own in layouts])
        return draws | {
            **self._line_values(effects.with_loci(self._loci, loci), rng),
            POLYGENIC: polygenic,
            "variances": whole,
            "kernel_variances": np.delete(whole, self._loci.place, axis=1),
        }

    def _move_variances(
        self, move: Move[KernelState], states: Sequence[LociState], rng: np.random.Generator
    ) -> tuple[Sequence[LociState], np.ndarray]:
        proposed, log_ratios = move(_kernels(states), rng)
        pairs = zip(proposed, states, strict=True)
        moved = [_drawn(own, self._regression(own), old.active, rng) for own, old in pairs]
        return moved, log_ratios + np.subtract(
            [*map(self._gain, moved)], [*map(self._gain, states)]
        )

    def _move_loci(
        self, states: Sequence[LociState], rng: np.random.Generator
    ) -> tuple[Sequence[LociState], np.ndarray]:
        moved = [
            _drawn(
                own.kernels, own.regression, self._moves.sweep(own.regression, own.active, rng), rng
            )
            for own in states
        ]
        return moved, np.zeros(len(states))

    def _gain(self, state: LociState) -> float:
        """The log-likelihood of a state's θ and loci, less that which the kernels' side knows."""
        white, known = state.regression.response, self._rest.values @ state.kernels.dual
        return state.regression.log_factor(state.active) + 0.5 * (known - white @ white)

    def _regression(self, state: KernelState) -> Regression:
        assert self._working
        assert state.solved.factor is not None
        whiten = partial(self._packed.whiten, state.solved.factor)
        response, none = whiten(self._working.values[None])[0], np.empty((0, self._packed.n))
        return Regression(self._moves.scan.columns, self._sizes, whiten, response, none)


def _drawn(
    kernels: KernelState, regression: Regression, active: Active, rng: np.random.Generator
) -> LociState:
    return LociState(kernels, regression, active, regression.draw(active, rng))


def _kernels(states: Sequence[LociState]) -> list[KernelState]:
    return [state.kernels for state in states]
