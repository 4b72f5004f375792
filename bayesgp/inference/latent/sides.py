"""The two sides of a latent model, which meet at the values x of the layout's units.

The line side is the prior of x: the sum of the kernel terms. The record side is the density of the
records given x. Each has a state of its own, and neither knows the other. All is in standard
units, and every array has a row for each chain. Teams of chains run in threads, so a side may
change itself only in `tune` and `learn`, and never changes a state in place.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from bayesgp.inference.chains import Draws
from bayesgp.inference.mode import Density


@dataclass(frozen=True, eq=False)
class Latent:
    """What the sampler moves, and the record side is given."""

    values: np.ndarray  # x, for each unit
    effects: np.ndarray  # whatever should move along with x: fixed effects, thresholds
    noise: np.ndarray  # the variances in θ that follow those of the kernel terms


@dataclass(frozen=True, eq=False)
class Slope:
    """A log density, and its gradients in the `values` and the `effects` of a `Latent`."""

    log_density: np.ndarray
    values: np.ndarray
    effects: np.ndarray


@dataclass(frozen=True, eq=False)
class Working:
    """Normal records that stand in for the real ones: `values` ~ N(x, level × `covariance`).

    They only guide the sampler, so poor ones cost time and never accuracy.
    """

    values: np.ndarray
    covariance: np.ndarray
    loadings: np.ndarray  # of the level on each variance in θ; zero for the kernel terms
    constant: float

    def level(self, thetas: np.ndarray) -> np.ndarray:
        """For each row of θ, the multiplier of `covariance`. It is near 1 over the posterior."""
        return thetas[..., : len(self.loadings)] @ self.loadings + self.constant


@dataclass(frozen=True, eq=False)
class NoiseEstimate:
    """What normal records can say of their likelihood with x integrated out: an estimate `theta`
    and, in the logs of its noise variances, the `score` and `information` there. `free` says that
    they move best with the record side's own state, and need no level."""

    theta: np.ndarray
    score: np.ndarray
    information: np.ndarray
    free: bool


type NoisePrior = Callable[[np.ndarray], np.ndarray]
"""For each chain's changes in the logs of the noise variances, the change in θ's log prior."""


class Side(Protocol):
    """What both sides say about their draws."""

    @property
    def named(self) -> Mapping[str, tuple[str, ...]]:
        """The draws that are variables of the PyMC model, each with the names of its axes."""

    @property
    def labels(self) -> Mapping[str, Any]:
        """The labels along those axes."""

    @property
    def watched(self) -> Mapping[str, float]:
        """The draws that must converge beside θ, each with the share of `ess` that it needs."""


class RecordSide[S](Side, Protocol):
    """The density of the records. `S` holds its own parameters, for a team of chains."""

    def start(self, chains: int, rng: np.random.Generator) -> tuple[S, Latent]:
        """A first state, and a rough guess that goes with it."""

    def log_density(self, state: S, latent: Latent) -> Slope:
        """log p(records, effects, state | x, noise). Terms in the state alone may be left out."""

    def step(self, state: S, latent: Latent, rng: np.random.Generator) -> S:
        """A move of the state that leaves its distribution given `latent` in place."""

    def tune(self, states: Sequence[S], latents: Sequence[Latent]) -> np.ndarray:
        """Learn from each team's state, in the warm-up. Gives a positive semi-definite matrix near
        minus the Hessian of `log_density` in (values, effects), averaged over the chains."""

    def draws(self, state: S, latent: Latent, rng: np.random.Generator) -> Draws:
        """What is kept: `fixed` and, if the layout has an `own_place`, `cells`, both as in
        `Effects`; and any others."""


@runtime_checkable
class NormalSide[S](RecordSide[S], Protocol):
    """A record side that is normal given x and its state."""

    @property
    def estimate(self) -> NoiseEstimate | None:
        """None if it would mislead."""

    def step_with_noise(
        self, state: S, latent: Latent, prior: NoisePrior, rng: np.random.Generator
    ) -> tuple[S, np.ndarray]:
        """As `step`, but the noise variances move too. It also gives the changes in their logs."""


@runtime_checkable
class ThinSide[S](Side, Protocol):
    """A normal record side for the sampler in `inference.thin`. The methods that it shares with
    `NormalSide` are as there."""

    @property
    def variance(self) -> float:
        """A first estimate of the one kernel term's, above zero."""

    def in_parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Minus the Hessian of `log_density`: its diagonal in the values; its block between those
        and the effects, and then any that are integrated out; and the block among those."""

    def value(self, state: S, latent: Latent) -> np.ndarray:
        """The `log_density` without its gradients."""

    def start(self, chains: int, rng: np.random.Generator) -> tuple[S, Latent]: ...

    def log_density(self, state: S, latent: Latent) -> Slope: ...

    def step_with_noise(
        self, state: S, latent: Latent, prior: NoisePrior, rng: np.random.Generator
    ) -> tuple[S, np.ndarray]: ...

    def draws(self, state: S, latent: Latent, rng: np.random.Generator) -> Draws: ...


@runtime_checkable
class ScaledSide[S](RecordSide[S], Protocol):
    """A record side whose classes may stay the same when its whole predictor is multiplied."""

    @property
    def scale_step(self) -> float:
        """About how far the log of that factor can move; 0 if it cannot."""

    def rescaled(
        self, state: S, old: Latent, new: Latent, logs: np.ndarray
    ) -> tuple[S, Latent, np.ndarray]:
        """`new` has the `old` effects, and values that were multiplied by a column of exp(`logs`).
        Gives the state and the effects that go with it, and the log Jacobian. The side's own random
        effects keep their standard values."""


class LineState(Protocol):
    """One chain's state on the line side. With V = Cov(x | state) + level × the working covariance,
    `dual` is V⁻¹(working values - E[x | state])."""

    @property
    def point(self) -> np.ndarray:
        """The place in the prior's unconstrained space."""

    @property
    def theta(self) -> np.ndarray:
        """All of θ, the noise variances included."""

    @property
    def dual(self) -> np.ndarray:
        """See above."""

    def with_noise(self, point: np.ndarray, theta: np.ndarray) -> Self:
        """At other noise variances, which give the working records the same level. At any other θ,
        it still serves for `root`."""


type Move[H] = Callable[[Sequence[H], np.random.Generator], tuple[Sequence[H], np.ndarray]]
"""Proposes a state for each chain, with its log Metropolis-Hastings ratio on the working records
and x integrated out. A step that is already reversible for that posterior gives zeros."""


class LineSide[H: LineState](Side, Protocol):
    """The prior of x. Given a state it is normal: its mean plus Rz, for standard normal z.

    The sampler only ever adds rows of noise and multiplies them by numbers. So a side may hold
    them as any fixed linear function of z.
    """

    @property
    def moves(self) -> Sequence[Move[H]]:
        """Those of one sweep."""

    def tune(
        self,
        working: Working,
        prior: Density,
        earlier: Sequence[H],
        chains: int,
        rng: np.random.Generator,
    ) -> Sequence[H]:
        """Take new working records and a new `prior` of θ, in the warm-up. Gives states for so
        many `chains`: the `earlier` ones carried over, or else new ones near the posterior."""

    def learn(self, points: np.ndarray, held: slice) -> None:
        """Between sweeps: add `moves` that are fitted to the `points` that the chains drew, and
        that leave some of their entries `held`."""

    def solve(self, states: Sequence[H], right: np.ndarray) -> np.ndarray:
        """V⁻¹b, for each state and its row b."""

    def moved(self, states: Sequence[H], points: np.ndarray, rng: np.random.Generator) -> list[H]:
        """The states at other `points`, with all else held. One that cannot be had stays."""

    def noise(self, chains: int, rng: np.random.Generator) -> np.ndarray:
        """Fresh rows of z."""

    def root(self, states: Sequence[H], noise: np.ndarray) -> np.ndarray:
        """Rz, over the units."""

    def root_back(self, states: Sequence[H], right: np.ndarray) -> np.ndarray:
        """R'b, in the form of `noise`."""

    def draws(
        self, states: Sequence[H], noise: np.ndarray, of_records: Draws, rng: np.random.Generator
    ) -> Draws:
        """What is kept of the terms whose sum is x = mean + Rz: the draws of `LineValues`, and any
        others. `of_records` holds the record side's."""
