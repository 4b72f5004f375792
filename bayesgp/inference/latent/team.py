"""A team of chains, and the steps that advance it.

Take a line state h, the prior's noise z, and errors e ~ N(0, N) of working records t at level s.
By Matheron's rule, x is a draw from the working posterior:

    x = t - sN V⁻¹(t - E[x | h]) + d,    d = sN a - √s e,    a = V⁻¹(Rz + √s e).

The chains target p(h | t) N(z) N(e) N(ζ) w, where the weight w is the records' exact density over
the working one. That gives (h, x) their exact posterior. A sweep has five steps.

1. h moves with z, e and ζ held, so x moves along with it and w changes little.
2. z and e take a Hamiltonian step, as in `stride`. For a gradient g in x and c = V⁻¹sNg, a kick
   adds R'c to z's velocity, and Cg = sN(g - c) to x's. It leaves a's alone, so it costs one solve.
3. ζ, which gives the effects, moves in the same way. That needs no solve.
4. The record side moves its own state. If s is constant, it may move the noise variances too.
5. Where the records show only classes, a large variance makes x large with it, and the working
   records cannot follow. So the variances, x and the effects are also multiplied together, with the
   standard normals of x, cells and blocks held. Rz + √s e is independent of x, and is then drawn
   afresh. Such records may say little of the noise variances, which take long steps of their own.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import numpy as np

from bayesgp.inference.chains import Draws
from bayesgp.inference.latent.guide import Guide
from bayesgp.inference.latent.sides import (
    Latent,
    LineSide,
    LineState,
    Move,
    NormalSide,
    RecordSide,
    ScaledSide,
)
from bayesgp.inference.latent.stride import Stride, sane
from bayesgp.inference.latent.tilt import Tilted

_MOST_KICKS = 8
_SCALINGS, _NOISE_STEP = 3, 0.5  # in step 5: tries, which share one solve; a step in a log SD


@dataclass(frozen=True, eq=False)
class Target:
    """All that the teams share. Where the record side may move the noise variances, `noise_logs`
    says which entries of a point are their logs."""

    records: RecordSide[Any]
    lines: LineSide[Any]
    guide: Guide
    prior: Tilted
    noise_logs: slice | None = None

    @cached_property
    def larger(self) -> np.ndarray:
        """Steps of a point: that which best multiplies every free variance by e², and so x by e;
        and, if any noise variances are free, that which does so to them alone."""
        start, count = self.prior.start, self.prior.features.noise.stop
        thetas = self.prior.prior(start + 1e-4 * np.eye(len(start) + 1, len(start), -1))[1]
        own = np.eye(len(start))[: len(start) - thetas[:, count:].shape[1]]  # no kernel's parameter
        features, used = self.prior.features, np.flatnonzero(thetas[0, :count])
        slopes = own @ np.log(thetas[1:, used] / thetas[0, used]) / 1e-4
        wanted = [used >= 0, *[used >= features.noise.start] * int(features.free_noise.any())]
        return np.linalg.lstsq(slopes.T, 2.0 * np.transpose(wanted))[0].T @ own


class _Frame(NamedTuple):
    """The chains' `states`, and rows of what follows from them: θ, s, the tilt and x's mean."""

    states: Sequence[LineState]
    thetas: np.ndarray
    level: np.ndarray
    tilt: np.ndarray
    mean: np.ndarray


class _Noise(NamedTuple):
    """Rows of z and e, and of the a and d that are linear in them."""

    prior: np.ndarray
    errors: np.ndarray
    solved: np.ndarray
    departure: np.ndarray

    def mixed(self, own: np.ndarray, other: "_Noise", its: np.ndarray) -> "_Noise":
        """For each chain, its `own` multiple of this plus a multiple of the `other`."""
        pairs = zip(self, other, strict=True)
        return _Noise(*(own.astype(a.dtype) * a + its.astype(a.dtype) * b for a, b in pairs))


@dataclass(frozen=True, eq=False)
class Step:
    """What the warm-up learns from a move of h: θ before it and as proposed, the change in log w,
    and whether it was accepted."""

    old: np.ndarray
    new: np.ndarray
    change: np.ndarray
    accepted: np.ndarray


class Team:
    """Chains that start from the working posterior at some `states`, and a record side's `own`."""

    def __init__(
        self, target: Target, states: Sequence[LineState], own: Any, rng: np.random.Generator
    ) -> None:
        self.target, self.own, self.rng = target, own, rng
        self.strides = Stride(_MOST_KICKS), Stride(_MOST_KICKS // 2)  # of the values and effects
        self._at = self._frame(states)
        self._noise = self._fresh_noise()
        self._weighed: tuple[np.ndarray, ...] | None = None
        self._standard = rng.standard_normal((len(states), len(target.guide.effects)))

    @property
    def states(self) -> Sequence[LineState]:
        """Each chain's state on the line side."""
        return self._at.states

    @property
    def points(self) -> np.ndarray:
        """Each chain's place in the prior's unconstrained space."""
        return np.array([state.point for state in self.states])

    @property
    def thetas(self) -> np.ndarray:
        """Each chain's θ."""
        return self._at.thetas

    @property
    def levels(self) -> np.ndarray:
        """A column of each chain's level of the working covariance."""
        return self._at.level

    @property
    def latent(self) -> Latent:
        """What the record side is given."""
        return self._latent(self._at, self._noise, self._standard)

    @np.errstate(all="ignore")  # a proposal that overflows is refused
    def sweep(self) -> tuple[list[Step], np.ndarray]:
        """Take each step once. Gives the moves of h, and which chains' values moved."""
        self._log_weight, self._weighed = self._present_weight()[0], None
        steps = [self._move_state(move) for move in self.target.lines.moves]
        moved = self._move_noise()
        if self._standard.size:
            self._move_effects()
        if self.target.noise_logs:
            self._move_own_with_noise(self.target.noise_logs)
        else:
            self.own = self.target.records.step(self.own, self.latent, self.rng)
        if isinstance(records := self.target.records, ScaledSide) and records.scale_step:
            self._move_scale(records)
        return steps, moved

    def draws(self, means: bool = False) -> Draws:
        """All that both sides keep of the present state. With `means`, there is a draw of the total
        values that has their posterior mean and far less spread: by Stein's identity, the working
        mean plus C times the gradient of log w."""
        lines, states = self.target.lines, self.states
        of_records = self.target.records.draws(self.own, self.latent, self.rng)
        duals = _duals(states)
        noise = self._noise.prior + lines.root_back(states, duals - self._noise.solved)
        draws = of_records | lines.draws(states, noise, of_records, self.rng)
        if means:
            solved = self._pushed(self._present_weight()[1])[0]
            noise = lines.root_back(states, duals + solved)
            draws["means"] = lines.draws(states, noise, of_records, self.rng)["values"][:, -1]
        return draws

    def retarget(self, target: Target, states: Sequence[LineState]) -> None:
        """Go on under another tilt, from the same `states` as the line side now holds them."""
        self.target, self._weighed = target, None
        self._at = self._frame(states)

    def restart(self, stuck: np.ndarray) -> None:
        """In the warm-up: put the `stuck` chains where others are."""
        if stuck.any() and not stuck.all():
            places = np.arange(len(stuck))
            places[stuck] = self.rng.choice(places[~stuck], stuck.sum())
            self._at = self._frame([self.states[place] for place in places.tolist()])
            self._noise = _Noise(*(rows[places] for rows in self._noise))
            self._standard, self._weighed = self._standard[places], None

    def _move_state(self, move: Move[Any]) -> Step:
        states, log_ratios = move(self.states, self.rng)
        old, new = self._at, self._frame(states)
        noise = self._conditioned(new, self._noise.prior, self._noise.errors)
        log_weight = self._weigh(new, noise, self._standard)[0]
        change = log_weight - self._log_weight
        accepted = self._accept(log_weight, log_ratios)
        self._noise = _Noise(*kept_rows(accepted, noise, self._noise))
        states = [pair[int(own)] for *pair, own in zip(old.states, states, accepted, strict=True)]
        self._at = _Frame(states, *kept_rows(accepted, new[1:], old[1:]))
        return Step(old.thetas, new.thetas, change, accepted)

    def _move_noise(self) -> np.ndarray:
        kicks, cos, sin = self.strides[0].turns(len(self.states), self.rng)
        place, velocity, energy = self._noise, self._fresh_noise(), np.zeros(len(cos))
        for _ in range(kicks):
            place, velocity = place.mixed(cos, velocity, sin), velocity.mixed(cos, place, -sin)
            kick = sane(2 * sin * self._weigh(self._at, place, self._standard)[1])
            solved, push = self._pushed(kick)
            energy += np.vecdot(kick, velocity.departure + push / 2)
            velocity = _Noise(
                velocity.prior + self.target.lines.root_back(self.states, solved),
                velocity.errors - push / np.sqrt(self._at.level),
                velocity.solved,
                velocity.departure + push,
            )
            place, velocity = place.mixed(cos, velocity, sin), velocity.mixed(cos, place, -sin)
        accepted = self._accept(self._weigh(self._at, place, self._standard)[0], -energy)
        self._noise = _Noise(*kept_rows(accepted, place, self._noise))
        self.strides[0].accepted.append(accepted)
        return accepted

    def _move_effects(self) -> None:
        weigh = partial(self._weigh, self._at, self._noise)
        place, rest = self.strides[1].travel(self._standard, lambda own: weigh(own)[2], self.rng)
        accepted = self._accept(weigh(place)[0], rest)
        self._standard = np.where(accepted[:, None], place, self._standard)
        self.strides[1].accepted.append(accepted)

    def _move_own_with_noise(self, logs: slice) -> None:
        records, prior = cast(NormalSide[Any], self.target.records), self.target.prior.prior
        points = self.points
        along, before = np.eye(points.shape[1])[logs], prior(points)[0]
        self.own, changes = records.step_with_noise(
            self.own, self.latent, lambda own: prior(points + own @ along)[0] - before, self.rng
        )
        if changes.any():
            rows = zip(
                self.states, points := points + changes @ along, prior(points)[1], strict=True
            )
            self._at = self._frame([state.with_noise(*own) for state, *own in rows])

    def _move_scale(self, records: ScaledSide[Any]) -> None:
        target, states, latent, rng = self.target, self.states, self.latent, self.rng
        lines, guide, points = target.lines, target.guide, self.points
        white = self._noise.prior + lines.root_back(states, _duals(states) - self._noise.solved)
        held, before = latent.values - lines.root(states, white), self.own

        def at(logs: np.ndarray) -> tuple[Any, Latent, np.ndarray]:
            log_prior, thetas = target.prior.prior(moved := points + logs @ target.larger)
            rows = zip(states, moved, thetas, strict=True)
            values = held + lines.root([state.with_noise(*own) for state, *own in rows], white)
            new = Latent(values, latent.effects, thetas[:, target.prior.features.noise])
            own, new, jacobian = records.rescaled(before, latent, new, logs[:, :1])
            return own, new, log_prior + jacobian

        def log_density(logs: np.ndarray) -> np.ndarray:
            own, new, rest = at(logs)
            return rest + records.log_density(own, new).log_density

        here = log_density(logs := np.zeros((len(states), len(target.larger))))
        sizes = np.diag([records.scale_step, _NOISE_STEP][: len(target.larger)])
        for size in np.tile(sizes, (_SCALINGS, 1)):
            tried = rng.normal(logs, size * rng.lognormal(0, 0.6, logs.shape))
            accepted = (there := log_density(tried)) - here + rng.exponential(size=len(logs)) > 0
            logs, here = np.where(accepted[:, None], tried, logs), np.where(accepted, there, here)
        self._at = self._frame(lines.moved(states, points + logs @ target.larger, rng))
        logs *= [[(own.point != old).any()] for own, old in zip(self.states, points, strict=True)]
        (self.own, new, _), solved, level = at(logs), self._fresh_noise().solved, self._at.level
        departure = new.values - self._at.mean
        errors = (level * guide.curvature.spread(solved) - departure) / np.sqrt(level)
        prior = white - lines.root_back(self.states, _duals(self.states) - solved)
        self._noise = _Noise(prior, errors, solved, departure)
        left = new.effects - guide.latent(new.values, 0 * self._standard, new.noise).effects
        root = guide.curvature.effect_root  # its columns are orthogonal
        self._standard = left @ root / np.vecdot(root.T, root.T)

    def _accept(self, log_weight: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """Which chains move to a new `log_weight`, given the `rest` of their log ratios."""
        log_ratios = log_weight - self._log_weight + rest
        accepted = log_ratios + self.rng.standard_exponential(len(log_ratios)) > 0
        self._log_weight = np.where(accepted, log_weight, self._log_weight)
        return accepted

    def _present_weight(self) -> tuple[np.ndarray, ...]:
        """`_weigh` between two sweeps, which `draws` and the next sweep share."""
        self._weighed = self._weighed or self._weigh(self._at, self._noise, self._standard)
        return self._weighed

    def _weigh(
        self, at: _Frame, noise: _Noise, standard: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """log w, less the tilt, and its gradients in x and ζ."""
        guide, latent = self.target.guide, self._latent(at, noise, standard)
        exact = self.target.records.log_density(self.own, latent)
        working, gradient = guide.log_density(latent.values, at.level[:, 0])
        log_weight = exact.log_density - working + np.vecdot(standard, standard) / 2 - at.tilt[:, 0]
        return (
            np.where(np.isfinite(log_weight), log_weight, -np.inf),
            guide.curvature.along(exact) - gradient,
            exact.effects @ guide.curvature.effect_root + standard,
        )

    def _pushed(self, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """c, and Cg."""
        spread, level = self.target.guide.curvature.spread, self._at.level
        solved = self.target.lines.solve(self.states, level * spread(gradient))
        return solved, level * spread(gradient - solved)

    def _latent(self, at: _Frame, noise: _Noise, standard: np.ndarray) -> Latent:
        variances = at.thetas[:, self.target.prior.features.noise]
        return self.target.guide.latent(at.mean + noise.departure, standard, variances)

    def _fresh_noise(self) -> _Noise:
        target, chains = self.target, len(self.states)
        prior = target.lines.noise(chains, self.rng)
        return self._conditioned(self._at, prior, target.guide.curvature.errors(chains, self.rng))

    def _conditioned(self, at: _Frame, prior: np.ndarray, errors: np.ndarray) -> _Noise:
        lines, scaled = self.target.lines, np.sqrt(at.level) * errors
        solved = lines.solve(at.states, lines.root(at.states, prior) + scaled)
        departure = at.level * self.target.guide.curvature.spread(solved) - scaled
        return _Noise(prior, errors, solved, departure)

    def _frame(self, states: Sequence[LineState]) -> _Frame:
        guide, thetas = self.target.guide, np.array([state.theta for state in states])
        level, duals = guide.working.level(thetas)[:, None], _duals(states)
        mean = guide.working.values - level * guide.curvature.spread(duals)
        return _Frame(states, thetas, level, self.target.prior.tilt(thetas)[:, None], mean)


def _duals(states: Sequence[LineState]) -> np.ndarray:
    return np.array([state.dual for state in states])


def kept_rows(accepted: np.ndarray, new: Iterable[Any], old: Iterable[Any]) -> list[np.ndarray]:
    """Of each pair of arrays, the `new` rows where they are `accepted` and else the `old`."""
    pairs = zip(new, old, strict=True)
    return [
        a if a is b else np.where(accepted.reshape(-1, *[1] * (a.ndim - 1)), a, b) for a, b in pairs
    ]
