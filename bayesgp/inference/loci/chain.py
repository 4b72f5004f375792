"""Chains that alternate a step of θ with a sweep of the loci.

All effects are integrated out of both, so neither waits for the lines' values to move. A step of θ
costs one factorisation, which the sweep then uses.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from bayesgp.inference.learned import LearnedProposals
from bayesgp.inference.loci.background import Background, Solved
from bayesgp.inference.loci.moves import LociMoves
from bayesgp.inference.loci.state import Active
from bayesgp.inference.mode import Density


@dataclass(frozen=True, eq=False)
class Visit:
    """A chain's state after one sweep, with a draw of the `effects` in standard units."""

    point: np.ndarray
    theta: np.ndarray
    active: Active
    effects: np.ndarray


class Chain:
    """One chain, which starts with no loci at the `point` of θ. So many `steps` of θ go with each
    sweep. `accepted` has an entry for each, and `failures` counts failed factorisations."""

    def __init__(
        self,
        background: Background,
        moves: LociMoves,
        prior: Density,
        proposals: LearnedProposals,
        point: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self._background, self._moves, self._proposals = background, moves, proposals
        self._prior, self._point, self._rng, self.active = prior, point, rng, Active()
        (self._log_prior,), (theta,) = prior(point[None])
        self.at: Solved = background.solve(theta)
        self.accepted: list[bool] = []
        self.wanted: list[np.ndarray] = []
        self.steps, self.failures = 2, 0

    def settle(self, sweeps: int) -> None:
        """Let the loci move, with θ held."""
        for _ in range(sweeps):
            self.active = self._moves.sweep(self.at.regression, self.active, self._rng)

    def run(self, sweeps: int, learning: bool = False) -> Sequence[Visit]:
        """So many further states. While `learning`, `wanted` gathers what the pools should hold."""
        rng, visits = self._rng, []
        for sweep in range(sweeps):
            self.accepted += [self._step() for _ in range(self.steps)]
            self.settle(1)
            regression, active = self.at.regression, self.active
            visits.append(Visit(self._point, self.at.theta, active, regression.draw(active, rng)))
            if learning and sweep % (1 + sweeps // 40) == 0:
                self.wanted.append(self._moves.wanted(regression, active, rng).astype(np.float32))
        return visits

    def _step(self) -> bool:
        count = len(self.active.loci)
        (point,), (log_ratio,) = self._proposals.propose(self._point[None], self._rng, count)
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            (log_prior,), (theta,) = self._prior(point[None])
            if not np.isfinite(log_ratio := log_ratio + log_prior - self._log_prior):
                return False
            new = self._background.solve(theta)
            log_ratio += new.loglik(self.active) - self.at.loglik(self.active)
            if accepted := bool(log_ratio > -self._rng.standard_exponential()):
                self._point, self._log_prior, self.at = point, log_prior, new
            return accepted
        self.failures += 1
        return False
