"""Proposals of θ that are runs of cheap steps, reversible for prior × surrogate.

The exact posterior over that density then decides whether a run is accepted (the surrogate
transition method of Liu 2001). This is exact for a run of any length and for any surrogate, so a
poor surrogate only makes the runs shorter.
"""

from typing import Self

import numpy as np

from bayesgp.inference.mode import Density
from bayesgp.inference.sparse.moves import TermMoves
from bayesgp.inference.sparse.surrogate import FittedSurrogate
from bayesgp.model.priors import BuiltInPrior
from bayesgp.solvers.likelihood import Likelihood
from bayesgp.solvers.mixed import MixedModel

_FEWEST_TERMS = 8  # with sparse priors; the tuned sampler serves fewer
_ACCEPTANCE = 0.5
_MOST_STEPS = 5  # in a run, for each term; by then it has moved them all


class SparseProposals:
    """Runs of so many `steps` of the `moves`, once `learn` has been called."""

    def __init__(self, prior: Density, likelihood: Likelihood, moves: TermMoves) -> None:
        self._prior, self._moves, self._surrogate = prior, moves, FittedSurrogate(likelihood)
        self.steps = 2 * len(moves.places)

    @classmethod
    def of(cls, model: MixedModel, prior: Density, likelihood: Likelihood) -> Self | None:
        """None unless the `model` has many fixed kernels, and the `prior` of each is sparse."""
        kernels = len(model.layout.kernel_terms)
        if isinstance(model.prior, BuiltInPrior) or model.parameters or kernels < _FEWEST_TERMS:
            return None
        moves = TermMoves(prior, kernels)
        return cls(prior, likelihood, moves) if len(moves.places) >= _FEWEST_TERMS else None

    def learn(
        self, points: np.ndarray, count: int, rng: np.random.Generator, held: slice = slice(0)
    ) -> None:
        """Fit the moves to earlier `points`, whose `held` coordinates are not to move. Fit the
        surrogate at the last `count` of them, and at some with one term made large and another
        small: a chain would stick in such a place if the surrogate were far too low there."""
        self._moves.learn(points, held)
        places, thetas = self._moves.places, self._prior(points[-count:])[1]
        outlying = thetas[::2].copy()
        rows, (raised, lowered) = np.arange(len(outlying)), rng.choice(places, (2, len(outlying)))
        outlying[rows, raised] = rng.uniform(0, 2, len(rows)) * outlying[:, places].max(axis=1)
        outlying[rows, lowered] /= 1000
        self._surrogate.learn(rounded(np.vstack([thetas, outlying])), rng)

    def adapt(self, acceptance: float) -> None:
        """Make the runs longer or shorter, after one with this `acceptance`."""
        steps = np.ceil(self.steps * np.exp(2 * (acceptance - _ACCEPTANCE)))
        self.steps = int(min(steps, _MOST_STEPS * len(self._moves.places)))

    def propose(
        self, points: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """A new point for each row, and the log of the proposal's density back over that forth.
        A few runs are short, so that a chain can leave a place that the surrogate underrates."""
        steps = np.where(rng.random(len(points)) < 0.1, 1 + self.steps // 8, self.steps)
        with np.errstate(all="ignore"):
            return self._moves.advance(points, self._surrogate, steps, rng)


def rounded(thetas: np.ndarray) -> np.ndarray:
    """With zero for a variance too small to count, since subnormal numbers are slow."""
    return np.where(thetas < 1e-20 * thetas.max(axis=1, keepdims=True), 0, thetas)
