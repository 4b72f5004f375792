"""The record side of a model of trials, for the latent sampler.

The sampler moves θ, whose residual and line × environment are geometric means of the trials' own.
So a state holds the trials' logs less a shift that depends on those two. Besides moving all the
trials' residuals alike, the shift follows REML's regression of every parameter on them: as the
residual rises, the trends fall. Any shift leaves the posterior as it is, and this one lets θ move
about as far as it would with the trials' parameters integrated out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bayesgp.inference.chains import Draws
from bayesgp.inference.latent.sides import Latent, NoisePrior, Slope
from bayesgp.inference.trials.mode import trial_mode
from bayesgp.inference.trials.moves import move_sizes
from bayesgp.inference.trials.pooling import log_prior, pool
from bayesgp.inference.trials.shapes import Moving, ShapeMoves, autoregressive_steps
from bayesgp.inference.trials.ungenotyped import UngenotypedMoves
from bayesgp.model.definition import Definition
from bayesgp.model.trial_prior import SCALE
from bayesgp.model.trial_variables import OTHERS, OTHERS_VARIANCE, UNITS
from bayesgp.solvers.trials.errors import Errors, TrialErrors

_WATCHED = 0.1  # the share of `ess` that each typical trial's scale and residual must reach
_NOISE_STEPS = 2
_SCATTER = 0.8  # of the starts, in REML's standard errors


@dataclass(frozen=True, eq=False)
class State:
    """`base` is chains × (trials, and the centres) × terms, less the shift. `others` has the values
    of the ungenotyped lines. `known` remembers the errors' covariance at a few noise variances."""

    base: np.ndarray
    dispersions: np.ndarray
    others: np.ndarray
    others_variance: np.ndarray
    turn: int = 0
    known: list[tuple[np.ndarray, Errors, np.ndarray]] = field(default_factory=list)


class TrialSide:
    """A `RecordSide`. Its effects are the fixed ones but for the trials' means."""

    def __init__(self, model: Definition) -> None:
        self._model, self._mode, self._of = model, trial_mode(model), model.trial_variables
        self._trials = trials = self._of.trials
        self._errors = TrialErrors(trials, model.variance_unit, self._mode.own_logs)
        self._others, scale = UngenotypedMoves(self._of), np.equal(self._of.terms, SCALE)
        self._pinned_moves = ShapeMoves(self._of, self._mode, self._of.pinned)
        self._free_moves = ShapeMoves(self._of, self._mode, scale)
        self._units = len(model.layout.unit_line)
        self._rounds = 4 if model.loci else 1  # steps here are cheap beside those of large loci
        self._sums = self._errors.loadings[:, : self._units + trials.fixed.shape[1]].T.tocsr()
        self._noise = self._mode.theta[::-1][: trials.noise]
        self._shear = self._with_centres(self._pinned(self._mode.regression()))
        self.named = self._of.axes | {UNITS: ("unit",)}
        self.labels, self.estimate = self._of.labels, self._mode.noise_estimate()
        self.watched = {"typical_trials": _WATCHED} if trials.typical.sum() > 1 else {}

    def start(self, chains: int, rng: np.random.Generator) -> tuple[State, Latent]:
        """Scattered about REML's estimates."""
        of, mode = self._of, self._mode
        logs = mode.own_logs + _SCATTER * mode.errors(chains, rng).clip(-2, 2)
        noise = np.exp(of.typical @ logs[..., : self._trials.noise])
        logs = self._pinned(logs)
        logs[..., : self._trials.noise] += np.log(noise)[:, None]
        centres, dispersions = self._with_centres(logs)[:, -1], np.tile(of.spreads**2, (chains, 1))
        for _ in range(5):
            pooled = pool(of, logs, centres, dispersions, rng)
            centres, dispersions = pooled.centres, pooled.dispersions
        base = np.hstack([logs, centres[:, None]]) - self._shift(noise[:, ::-1])
        effects, count = np.tile(mode.found.at.effects, (chains, 1)), self._sums.shape[0]
        others = effects[:, count : self._errors.loadings.shape[1]]
        variance = np.full(chains, np.exp(mode.found.at.theta[mode.likelihood.others]))
        latent = Latent(effects[:, : self._units], effects[:, self._units : count], noise[:, ::-1])
        return State(base, dispersions, others, variance), latent

    def log_density(self, state: State, latent: Latent) -> Slope:
        """See `RecordSide`."""
        at, constant = self._at(state, latent)
        errors = at.left(self._predictor(state, latent))
        solved = at.solve(errors)
        slopes = (self._sums @ (at.scales * solved)).T
        log_density = constant - at.squares(errors, solved).sum(axis=1) / 2
        return Slope(log_density, slopes[:, : self._units], slopes[:, self._units :])

    def value(self, state: State, latent: Latent) -> np.ndarray:
        """See `ThinSide`."""
        at, constant = self._at(state, latent)
        return constant - at.squares(at.left(self._predictor(state, latent))).sum(axis=1) / 2

    def step(self, state: State, latent: Latent, rng: np.random.Generator) -> State:
        """See `RecordSide`."""
        return self.step_with_noise(state, latent, None, rng)[0]

    def step_with_noise(
        self, state: State, latent: Latent, prior: NoisePrior | None, rng: np.random.Generator
    ) -> tuple[State, np.ndarray]:
        """Move the ungenotyped lines, the pools, the trials' sizes and then their shapes. With no
        `prior`, the noise variances' geometric means stay as they are."""
        at, shift = self._at(state, latent)[0], self._shift(latent.noise)
        if state.others.size:
            errors = at.left(self._predictor(state, latent))
            others, variance = self._others.step(
                at, errors, state.others, state.others_variance, rng
            )
            state = replace(state, others=others, others_variance=variance)
        predictor, before = self._predictor(state, latent), at.logs

        def changes_at(new: np.ndarray) -> np.ndarray:
            return (self._of.typical @ (new - before))[:, : self._trials.noise][:, ::-1]

        of_logs = prior and (lambda new: prior(changes_at(new)))
        moves = self._free_moves if prior else self._pinned_moves
        centres, dispersions = (state.base + shift)[:, -1], state.dispersions
        for turn in range(state.turn, state.turn + self._rounds):
            pooled = pool(self._of, at.logs, centres, dispersions, rng)
            logs, squares = move_sizes(at, predictor, pooled, rng)
            now = Moving(replace(at, logs=logs), predictor, squares, pooled)
            at, _, _, pooled = moves.step(now, of_logs, turn, rng)
            centres, dispersions = pooled.centres, pooled.dispersions
        noise = latent.noise * np.exp(changes := changes_at(at.logs) * bool(prior))
        base = np.hstack([at.logs, pooled.centres[:, None]]) - self._shift(noise)
        known = [(noise, at, self._constant(at, pooled.centres, pooled.dispersions))]
        state = replace(state, base=base, dispersions=pooled.dispersions, known=known)
        state = replace(state, turn=state.turn + self._rounds)
        if prior:
            changes = self._move_noise(state, latent, changes, prior, rng)
        return state, changes

    def tune(self, states: Sequence[State], latents: Sequence[Latent]) -> np.ndarray:
        """The precision at REML's estimates."""
        return self._precision

    @property
    def variance(self) -> float:
        """See `ThinSide`."""
        return max(self._mode.theta[0], self._mode.covariance[0, 0] ** 0.5)

    def in_parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """See `ThinSide`."""
        return self._mode.found.at.in_parts()

    def draws(self, state: State, latent: Latent, rng: np.random.Generator) -> Draws:
        """See `RecordSide`."""
        at, trials, size = self._at(state, latent)[0], self._trials, np.sqrt(self._of.variance_unit)
        errors = at.left(self._predictor(state, latent))
        fixed = np.hstack([trials.means + size * at.means(errors, rng), size * latent.effects])
        centres = (state.base + self._shift(latent.noise))[:, -1]
        draws = self._of.named(at.logs, centres, state.dispersions)
        draws |= {
            "fixed": fixed / self._model.design.scales,
            UNITS: latent.values.astype(np.float32),
        }
        plain = trials.typical & ~trials.with_trend  # a residual beside a trend is only a nuisance
        draws["typical_trials"] = np.hstack([at.logs[:, trials.typical, -1], at.logs[:, plain, 0]])
        if state.others.size:
            draws |= {OTHERS: size * state.others, OTHERS_VARIANCE: size**2 * state.others_variance}
        if self._model.layout.own_place is not None:
            draws["cells"] = size * at.cells(errors, self._model.layout.cell, rng)
        return draws

    def _move_noise(
        self,
        state: State,
        latent: Latent,
        changes: np.ndarray,
        prior: NoisePrior,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """The `changes` of the noise's logs after more steps, in which the `state` is held and so
        every trial follows. The proposals keep REML's normal law."""

        def log_density(own: np.ndarray) -> np.ndarray:
            return prior(own) + self.value(state, replace(latent, noise=latent.noise * np.exp(own)))

        curvature = self._mode.noise_precision
        slope = np.log(self._noise[::-1] / latent.noise) @ curvature
        return autoregressive_steps(log_density, changes, (slope, curvature), _NOISE_STEPS, rng)

    @cached_property
    def _precision(self) -> np.ndarray:
        return self._mode.found.at.precision()

    def _predictor(self, state: State, latent: Latent) -> np.ndarray:
        return self._errors.loadings @ np.vstack(
            [latent.values.T, latent.effects.T, state.others.T]
        )

    def _at(self, state: State, latent: Latent) -> tuple[Errors, np.ndarray]:
        """The errors' covariance, and all of the log density but their quadratic form."""
        for noise, at, constant in state.known:
            if np.allclose(noise, latent.noise, rtol=1e-12, atol=0):
                return at, constant
        whole = state.base + self._shift(latent.noise)
        at = self._errors.at(whole[:, :-1], [known[1] for known in state.known])
        constant = self._constant(at, whole[:, -1], state.dispersions)
        state.known[1:] = [(latent.noise, at, constant)]
        return at, constant

    def _constant(self, at: Errors, centres: np.ndarray, dispersions: np.ndarray) -> np.ndarray:
        return log_prior(self._of, at.logs, centres, dispersions) - at.determinant.sum(axis=1) / 2

    def _shift(self, noise: np.ndarray) -> np.ndarray:
        """The regression is trusted only near the estimates, so its effect is bounded."""
        logs = np.log(noise[:, ::-1])
        shift = np.tensordot(np.tanh(logs - np.log(self._noise)), self._shear, 1)
        shift[..., : logs.shape[1]] += logs[:, None]
        return shift

    def _pinned(self, logs: np.ndarray) -> np.ndarray:
        """Less the typical trials' mean, in the terms that are pinned."""
        return logs - (self._of.pinned * (self._of.typical @ logs))[..., None, :]

    def _with_centres(self, logs: np.ndarray) -> np.ndarray:
        """With one more row, for each pool's mean on the common scale."""
        weights = self._of.has * self._of.pooled / self._of.has.sum(axis=0)
        return np.hstack([logs, (weights * self._of.common(logs)).sum(axis=1, keepdims=True)])
