"""Finding working records that suit a model, and tuning the steps. No draw from here is kept.

The approach holds θ at the working posterior's mode. It draws x afresh from that posterior, lets
the record side follow, and fits new working records to the draws, until the mode stays put. Then
real chains run in short rounds, and the tilt is fitted to their steps until it hardly changes. If
that has taken them far from the mode, the working records are fitted again to their own draws.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from bayesgp import cores
from bayesgp.inference.chains import Draws
from bayesgp.inference.latent.expansion import expand_in_noise, matched_tilt
from bayesgp.inference.latent.guide import Curvature, Guide, joined
from bayesgp.inference.latent.kernel_lines import KernelLines
from bayesgp.inference.latent.sides import Latent, LineSide, NormalSide, RecordSide, Slope
from bayesgp.inference.latent.team import Step, Target, Team
from bayesgp.inference.latent.tilt import Features, Polynomial, Tilted
from bayesgp.solvers.mixed import MixedModel

CHAINS = 32
_ONE_TEAM_UNDER = 4000  # records plus ten for each unit; below this, threads only wait for Python
_APPROACHES = 2, 12  # the least and the most
_SETTLED = 0.7  # a move of the mode, in posterior SDs
_LONG = 0.8  # a step of a log variance; a family's cells lag, and mislead the tilt beyond it
_FITS, _ROUNDS, _SWEEPS = 3, 4, 4  # at most: of working records; rounds on each; sweeps in a round
_SMALL = 0.3  # a change of the tilt: its SD over the draws
_STALE = 0.15  # the log of a curvature's error, beyond which Newton's steps would overshoot
_POOR = 0.55  # an acceptance of θ, under which its proposals are also learned from the draws
_STRAYED = (
    1.0  # a distance of the chains from where the working records were fitted, in their own SDs
)


class WarmUp:
    """Approaches a `model`'s posterior when it is made. The side of the `lines` is by default that
    of the plain kernels, and the warm-up is a `Side` in its stead."""

    def __init__(
        self,
        model: MixedModel,
        records: RecordSide[Any],
        lines: LineSide[Any] | None,
        rng: np.random.Generator,
    ) -> None:
        plain = KernelLines(model)
        self._lines = lines = lines or plain
        self.named, self.labels, self.watched = lines.named, lines.labels, lines.watched
        self._model, self._records, self._rng = model, records, rng
        self._plain, self._noise_logs = plain, None
        self._known = records.estimate if isinstance(records, NormalSide) else None
        if self._known and self._known.free and (count := model.prior.logs):
            self._noise_logs = slice(count - len(self._known.score), count)
        self._curvature: Curvature | None = None
        self._tuned: np.ndarray | None = None  # what the record side last gave as its curvature
        self._seen: list[tuple[np.ndarray, ...]] = []  # features before and after steps; changes
        layout, prior = model.layout, model.full_prior
        small = len(model.records) + 10 * len(layout.unit_line) < _ONE_TEAM_UNDER
        self._streams = rng.spawn(1 if small else 2)
        self._size = CHAINS // len(self._streams)
        self._owns: Sequence[Any]
        self._owns, latents = zip(
            *(records.start(self._size, s) for s in self._streams), strict=True
        )
        self._guide = self._fitted(latents)[0]
        features = Features(layout, np.array([term.scale for term in layout.kernel_terms]))
        self._prior = Tilted(prior, features, prior.start).anchored(latents[0].noise.mean(axis=0))
        self._approach(plain, joined(latents))

    def teams(self, earlier: Sequence[Team] = ()) -> Sequence[Team]:
        """Chains that are ready to be kept. With `earlier` ones, they go on from those under new
        working records."""
        for _ in range(_FITS):
            if earlier:
                self._owns = [team.own for team in earlier]
                self._refit(*_drawn(earlier))
            target = Target(self._records, self._lines, self._guide, self._prior, self._noise_logs)
            teams = self._formed(target, self._states(target, earlier))
            for team, before in zip(teams, earlier, strict=False):
                team.strides = before.strides
            for _ in range(_ROUNDS):
                if not self._improve(teams, [*chain(*cores.spread(self._run, teams))]):
                    break
            if not self.strayed(earlier := teams):
                break
        return teams

    def strayed(self, teams: Sequence[Team]) -> bool:
        """Whether the chains are far from where the working records were fitted."""
        places = self._places(*_drawn(teams))
        return bool((abs(places.mean(axis=0) - self._centre) > _STRAYED * places.std(axis=0)).any())

    def adapt(self, teams: Sequence[Team], steps: Sequence[Step], kept: Sequence[Draws]) -> None:
        """Between rounds of slow chains: learn from their last `steps`, and the draws `kept`."""
        self._improve(teams, steps)
        for stride in (own for team in teams for own in team.strides):
            stride.adapt()
        if np.mean([own["accepted"] for own in kept]) < _POOR:
            points = np.vstack([own["point"] for own in kept])
            self._lines.learn(points, self._noise_logs or slice(0))

    def _improve(self, teams: Sequence[Team], steps: Sequence[Step]) -> bool:
        """Fit the tilt to these `steps` of θ and the earlier ones; say if it changed much."""
        prior, learned = self._prior, self._prior.learned or (lambda features: 0.0)
        old = prior.features(np.vstack([step.old for step in steps]))
        new = prior.features(np.vstack([step.new for step in steps]))
        changes = np.concatenate([step.change for step in steps]) + learned(new) - learned(old)
        self._seen = [*self._seen[-2:], (old, new, changes)]
        before, after, changes = map(np.concatenate, zip(*self._seen, strict=True))
        fitted = Polynomial.of_steps(before, after, changes)
        spread = 1.5 * np.nanmedian(abs(changes - fitted(after) + fitted(before)))
        error = spread * np.sqrt((3 * old.shape[1] + 1) / len(changes))  # of the fit, roughly
        if not (change := np.std(fitted(old) - learned(old))) > max(_SMALL / 3, 1.5 * error):
            return False
        self._prior = replace(prior, learned=fitted)
        target = replace(teams[0].target, prior=self._prior)
        jobs = zip(teams, self._states(target, teams), strict=True)
        for team, states in jobs:
            team.retarget(target, states)
        return bool(change > _SMALL)

    def _approach(self, plain: KernelLines, guess: Latent) -> None:
        @np.errstate(all="ignore")
        def follow(job: tuple[Any, Latent, np.random.Generator]) -> Any:
            return self._records.step(self._records.step(*job), *job[1:])

        damping = _Damping(guess)
        unsteady = self._model.layout.cell_term and not isinstance(self._records, NormalSide)
        for done in range(1, _APPROACHES[1] + 1):
            state = plain.hold(self._guide.working, self._prior)
            moved = np.linalg.solve(plain.mode.root, state.point - self._prior.start)
            if done > 1 and unsteady and abs(step := state.point - self._prior.start).max() > _LONG:
                nearer = self._prior.start + step.clip(-_LONG, _LONG)
                (state,) = plain.moved([state], nearer[None], self._rng)
            self._prior = replace(self._prior, start=state.point)
            if done >= _APPROACHES[0] and moved @ moved < _SETTLED**2:
                return
            if done == 1 and len(self._model.layout.kernel_terms) > 1:
                weights = plain.likelihood.derivatives(state.theta).traces
                features = Features(self._model.layout, weights[: self._prior.features.noise.start])
                self._prior = replace(self._prior, features=features)
            target = Target(self._records, plain, self._guide, self._prior)
            teams = self._formed(target, [[state] * self._size] * len(self._streams))
            latents = damping([team.latent for team in teams])
            self._owns = cores.spread(follow, zip(self._owns, latents, self._streams, strict=True))
            self._refit(np.tile(state.theta, (CHAINS, 1)), latents)

    def _states(self, target: Target, teams: Sequence[Team]) -> list[Sequence[Any]]:
        """Each team's states, once the line side is tuned to the `target`."""
        earlier = [state for team in teams for state in team.states]
        states = target.lines.tune(target.guide.working, target.prior, earlier, CHAINS, self._rng)
        return [states[start : start + self._size] for start in range(0, CHAINS, self._size)]

    def _formed(self, target: Target, states: Sequence[Sequence[Any]]) -> list[Team]:
        jobs = zip(states, self._owns, self._streams, strict=True)
        return cores.spread(lambda job: Team(target, *job), jobs)

    def _run(self, team: Team) -> list[Step]:
        """Sweeps in which the strides adapt; then stuck chains are freed. Gives θ's moves."""
        steps = []
        for _ in range(_SWEEPS):
            steps.append(team.sweep()[0][0])
            for stride in team.strides:
                stride.adapt()
        team.restart(~np.any([step.accepted for step in steps], axis=0))
        return steps

    def _refit(self, thetas: np.ndarray, latents: Sequence[Latent]) -> None:
        """New working records from the teams' draws, and with them a new tilt."""

        def slope_at(noise: np.ndarray) -> Slope:
            pairs = zip(latents, np.split(noise, len(latents)), strict=True)
            return self._slope([replace(latent, noise=own) for latent, own in pairs])

        (guide, slope), prior = (
            self._fitted(latents),
            replace(self._prior, local=None, learned=None),
        )
        if prior.features.free_noise.any() and not self._noise_logs:
            drawn = thetas, joined(latents), slope
            guide, prior = expand_in_noise(guide, prior, drawn, slope_at, self._rng)
        if self._known:
            prior = matched_tilt(prior, self._known, self._plain.on(guide.working), self._rng)
        self._guide, self._prior, self._seen = guide, prior, []
        self._centre = self._places(thetas, latents).mean(axis=0)

    def _places(self, thetas: np.ndarray, latents: Sequence[Latent]) -> np.ndarray:
        """What the working records depend on most: θ's features, and the effects."""
        return np.hstack([self._prior.features(thetas), joined(latents).effects])

    def _fitted(self, latents: Sequence[Latent]) -> tuple[Guide, Slope]:
        matrix = self._records.tune(self._owns, latents)
        latent, slope = joined(latents), self._slope(latents)
        if self._curvature is None or matrix is not self._tuned:
            self._curvature, self._tuned = Curvature(matrix, latent.values.shape[1]), matrix
        elif abs(np.log(ratio := self._curvature.shortfall(latent, slope))) > _STALE:
            self._curvature = Curvature(ratio * self._curvature.matrix, latent.values.shape[1])
        return Guide.fitted(self._curvature, latent, slope, len(self._model.terms)), slope

    def _slope(self, latents: Sequence[Latent]) -> Slope:
        jobs = zip(self._owns, latents, strict=True)
        return joined(cores.spread(lambda job: self._records.log_density(*job), jobs))


class _Damping:
    """Shortens the steps of the draws' mean, where they are long or turn back on themselves."""

    def __init__(self, guess: Latent) -> None:
        self._mean, self._units = _mean_of(guess), guess.values.shape[1]
        self._step, self._share = 0 * self._mean, 1.0

    def __call__(self, latents: Sequence[Latent]) -> list[Latent]:
        step = _mean_of(joined(latents)) - self._mean
        repeated = step @ self._step / (self._step @ self._step + 1e-12)
        self._share = float(np.clip(self._share / max(1 - repeated, 0.7), 0.2, 1))
        share = self._share / max(1, self._share * abs(step[self._units :]).max(initial=0))
        self._mean, self._step = self._mean + share * step, step
        values, effects = np.split((share - 1) * step, [self._units])
        return [Latent(own.values + values, own.effects + effects, own.noise) for own in latents]


def _drawn(teams: Sequence[Team]) -> tuple[np.ndarray, list[Latent]]:
    return np.vstack([team.thetas for team in teams]), [team.latent for team in teams]


def _mean_of(latent: Latent) -> np.ndarray:
    return np.append(latent.values.mean(axis=0), latent.effects.mean(axis=0))
