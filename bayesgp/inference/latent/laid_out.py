"""A family's record side with the trials' layout: replicates, blocks, rows, columns and trends.

The layout's effects d are among those that the sampler moves with x. Their variances are this
side's state. Those would barely move if d were held, so the sampler's copy e is what d would be at
the variances that the side was tuned at.

Take one kind, with the fixed effects integrated out. Along each eigenvector of the records'
curvature, with eigenvalue λ and slope h at zero, d is about N(kh, k), where k = 1 / (λ + 1/σ²). So

    d = kh + √(k / k⁰) (e - k⁰h),

and the fixed effects take up what they can of d - e. Any λ and h give the same posterior.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesgp.inference.chains import Draws
from bayesgp.inference.latent.family import FamilyRecords
from bayesgp.inference.latent.family import State as FamilyState
from bayesgp.inference.latent.guide import joined
from bayesgp.inference.latent.sides import Latent, Slope
from bayesgp.model.blocks import LAYOUT_EFFECT
from bayesgp.model.definition import Definition

_WATCHED = 0.1  # the share of `ess` that each variance must reach
_UNSEEN = 0.01  # λσ², under which h is only noise, as along a trial's mean
_GRID = np.linspace(-4, 6, 201)  # prior SDs of a log variance


class State(NamedTuple):
    """The `family`'s own, and each log variance less its tuned centre."""

    family: FamilyState
    logs: np.ndarray


@dataclass(frozen=True, eq=False)
class _Kind:
    """Its `places` among the effects; the eigenvectors, λ and h; the fixed effects' change for a
    step along each; and the `centre` and `sd` of its log variance."""

    places: np.ndarray
    axes: np.ndarray
    sizes: np.ndarray
    slopes: np.ndarray
    carry: np.ndarray
    centre: float
    sd: float

    def stretch(self, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """d = offset + factor × e along the eigenvectors, for a column of `logs`."""
        tuned, own = (1 / (self.sizes + np.exp(-self.centre - step)) for step in (0, logs))
        factor = np.sqrt(own / tuned)
        return (own - factor * tuned) * self.slopes, factor


class LaidOutRecords:
    """A `ScaledSide` for a `model` with `blocks`."""

    def __init__(self, model: Definition) -> None:
        assert model.blocks
        self._blocks, self._unit = model.blocks, model.variance_unit
        self._family, self._fixed = (
            FamilyRecords(model, model.blocks.design),
            len(model.design.names),
        )
        self._means, self._doubts = model.blocks.prior(model.prior_scale / model.variance_unit)
        self._kinds = []
        for kind, (mean, doubt) in enumerate(zip(self._means, self._doubts, strict=True)):
            places = self._fixed + np.flatnonzero(model.blocks.kind == kind)
            axes, none = np.eye(len(places)), np.zeros((len(places), self._fixed))
            self._kinds.append(_Kind(places, axes, none[:, 0], none[:, 0], none, mean, doubt))
        self.named = {**self._family.named, **dict.fromkeys(model.blocks.variables, ())}
        self.named[LAYOUT_EFFECT] = (f"{LAYOUT_EFFECT}_dim_0",)
        self.watched = {**self._family.watched, **dict.fromkeys(model.blocks.variables, _WATCHED)}
        self.labels = self._family.labels

    @property
    def scale_step(self) -> float:
        """See `ScaledSide`."""
        return self._family.scale_step

    def rescaled(
        self, state: State, old: Latent, new: Latent, logs: np.ndarray
    ) -> tuple[State, Latent, np.ndarray]:
        """d is multiplied like the fixed effects, and its variances with it."""
        own, real, jacobian = self._family.rescaled(state.family, self._real(state, old), new, logs)
        moved, effects = State(own, state.logs + 2 * logs), real.effects.copy()
        for kind, before, after in zip(self._kinds, state.logs.T, moved.logs.T, strict=True):
            (offset, factor), along = (
                kind.stretch(after[:, None]),
                real.effects[:, kind.places] @ kind.axes,
            )
            change = along - (along - offset) / factor  # the inverse of `_real`
            effects[:, kind.places] -= change @ kind.axes.T
            effects[:, : self._fixed] -= change @ kind.carry
            jacobian += np.log(kind.stretch(before[:, None])[1] / factor).sum(axis=1)
        return moved, replace(real, effects=effects), jacobian

    def start(self, chains: int, rng: np.random.Generator) -> tuple[State, Latent]:
        own, latent = self._family.start(chains, rng)
        return State(own, np.zeros((chains, len(self._kinds)))), latent

    def log_density(self, state: State, latent: Latent) -> Slope:
        real, logs = self._real(state, latent), self._logs(state)
        slope = self._family.log_density(state.family, real)
        value = slope.log_density - np.sum(((logs - self._means) / self._doubts) ** 2, axis=1) / 2
        gradient = slope.effects.copy()
        for kind, own, log in zip(self._kinds, state.logs.T, logs.T, strict=True):
            effects, factor = real.effects[:, kind.places], kind.stretch(own[:, None])[1]
            pull = -effects * np.exp(-log[:, None])
            value += (
                np.log(factor).sum(axis=1) + (np.vecdot(pull, effects) - len(kind.places) * log) / 2
            )
            gradient[:, kind.places] += pull
            along = gradient[:, kind.places] @ kind.axes + gradient[:, : self._fixed] @ kind.carry.T
            gradient[:, kind.places] += (factor - 1) * along @ kind.axes.T
        return Slope(value, slope.values, gradient)

    def step(self, state: State, latent: Latent, rng: np.random.Generator) -> State:
        """The family's step, and then a random walk of each variance."""
        state = State(self._family.step(state.family, self._real(state, latent), rng), state.logs)
        here = self.log_density(state, latent).log_density
        for place, kind in enumerate(self._kinds):
            logs = state.logs.copy()
            logs[:, place] += (
                kind.sd * rng.uniform(0.5, 3, len(logs)) * rng.choice([-1, 1], len(logs))
            )
            there = self.log_density(State(state.family, logs), latent).log_density
            moved = there - here + rng.standard_exponential(len(logs)) > 0
            state = State(state.family, np.where(moved[:, None], logs, state.logs))
            here = np.where(moved, there, here)
        return state

    def tune(self, states: Sequence[State], latents: Sequence[Latent]) -> np.ndarray:
        """Each variance is centred on its posterior under the normal approximation."""
        owns, reals = [state.family for state in states], [*map(self._real, states, latents)]
        gradient = joined([*map(self._family.log_density, owns, reals)]).effects.mean(axis=0)
        matrix, units = self._family.tune(owns, reals), reals[0].values.shape[1]
        among, fixed, mean = (
            matrix[units:, units:],
            slice(self._fixed),
            joined(reals).effects.mean(0),
        )
        for place, kind in enumerate(self._kinds):
            own = kind.places
            carry = -np.linalg.solve(among[fixed, fixed], among[fixed, own]).T
            sizes, axes = np.linalg.eigh(among[np.ix_(own, own)] + carry @ among[fixed, own])
            sizes = np.maximum(sizes, 0)
            slopes = (gradient[own] + carry @ gradient[fixed]) @ axes + sizes * (mean[own] @ axes)
            slopes *= sizes * np.exp(self._means[place]) > _UNSEEN
            logs = self._means[place] + self._doubts[place] * _GRID
            spread = 1 / (sizes + np.exp(-logs[:, None]))
            density = spread @ slopes**2 + np.log(spread).sum(axis=1) - len(own) * logs - _GRID**2
            weights = np.exp((density - density.max()) / 2)
            centre = np.average(logs, weights=weights)
            sd = max(np.average((logs - centre) ** 2, weights=weights) ** 0.5, 0.05)
            self._kinds[place] = _Kind(own, axes, sizes, slopes, axes.T @ carry, centre, sd)
            among[own, own] += np.exp(-centre)
        return matrix

    def draws(self, state: State, latent: Latent, rng: np.random.Generator) -> Draws:
        variances = zip(
            self._blocks.variables, self._unit * np.exp(self._logs(state).T), strict=True
        )
        real, places = self._real(state, latent), self._fixed + np.arange(len(self._blocks.kind))
        effects = {
            LAYOUT_EFFECT: (np.sqrt(self._unit) * real.effects[:, places]).astype(np.float32)
        }
        return self._family.draws(state.family, real, rng) | dict(variances) | effects

    def _logs(self, state: State) -> np.ndarray:
        return state.logs + [kind.centre for kind in self._kinds]

    def _real(self, state: State, latent: Latent) -> Latent:
        """With d in place of e."""
        effects = latent.effects.copy()
        for kind, logs in zip(self._kinds, state.logs.T, strict=True):
            offset, factor = kind.stretch(logs[:, None])
            change = offset + (factor - 1) * (latent.effects[:, kind.places] @ kind.axes)
            effects[:, kind.places] += change @ kind.axes.T
            effects[:, : self._fixed] += change @ kind.carry
        return replace(latent, effects=effects)
