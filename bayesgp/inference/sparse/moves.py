"""Metropolis-Hastings moves of one term's variance at a time, under any prior.

A sparse prior leaves the log of a variance a long shelf that runs toward zero, with a steep wall at
its other end and often a peak just before that. No single step size suits both, and the prior's own
coordinates may mix the terms, as those of a Dirichlet do. So each term gets a direction in those
coordinates that changes it alone, and jumps along it to where earlier draws have been.
"""

from collections.abc import Callable

import numpy as np

from bayesgp.inference.explore import finite
from bayesgp.inference.mode import Density, difference_steps, slope_from

_SPARSE_UNDER = 0.9  # a flat Dirichlet has concentrations of one
_BINS = 16
_JUMP, _SWAP, _WALK, _REST = range(4)
_ODDS = [0.55, 0.15, 0.15, 0.15]
_SWAP_SD = 0.3


def sparse_terms(prior: Density, kernels: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Those of the first `kernels` entries of θ whose prior piles up at zero: their places, their
    directions, and their concentrations α, where the density of log θ near zero is as θ^α.

    A direction is found where its term is small, since it then takes nothing from the others.
    """
    found, steps = [], difference_steps(len(prior.start))
    for place in range(kernels):
        point = prior.start
        for _ in range(4):
            with np.errstate(all="ignore"):
                log_priors, thetas = prior(point + steps)
                slopes = np.array([slope_from(np.log(column)) for column in thetas.T])
            inverse = np.linalg.pinv(np.nan_to_num(slopes, posinf=0, neginf=0), 1e-6)
            direction = inverse[:, place]
            point = point - 3 * direction
        with np.errstate(all="ignore"):
            if 0 < (concentration := slope_from(log_priors) @ direction) < _SPARSE_UNDER:
                found.append((place, direction, concentration))
    places, directions, concentrations = ([own[k] for own in found] for k in range(3))
    return np.array(places, int), np.array(directions), np.array(concentrations)


class TermMoves:
    """Steps that are reversible for prior × a cheap likelihood, for many chains at once.

    At each step a chain makes one of four moves. A term jumps to a draw from the histogram of its
    earlier values; two terms swap their variances; a term takes a random step; or the rest of the
    point does, such as the total and the genetic share.
    """

    def __init__(self, prior: Density, kernels: int) -> None:
        self._prior = prior
        self.places, self._directions, concentrations = sparse_terms(prior, kernels)
        self._longest = np.maximum(2 / concentrations, 10)

    def learn(self, points: np.ndarray, held: slice = slice(0)) -> None:
        """Fit the moves to earlier `points`. The `held` coordinates, which are no term's, stay."""
        levels, logs = np.linspace(0, 1, _BINS + 1), self._logs(self._prior(points)[1])
        self._edges = np.quantile(logs, levels, axis=0).T + levels - 0.5  # so each bin has a width
        others = np.eye(points.shape[1]) - np.linalg.pinv(self._directions) @ self._directions
        self._rest = points @ others
        self._rest[:, held] = self._directions[:, held] = 0

    def advance(
        self,
        points: np.ndarray,
        log_likelihood: Callable[[np.ndarray], np.ndarray],
        steps: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each chain's point after its own number of `steps`, and how far its log density fell."""
        points, (log_priors, thetas) = points.copy(), self._prior(points)
        log_densities = (first := log_priors + log_likelihood(thetas)).copy()
        for step in range(steps.max()):
            shifts, log_hastings = self._propose(self._logs(thetas), rng)
            log_priors, new_thetas = self._prior(points + shifts)
            new = finite(log_priors + log_likelihood(new_thetas))
            log_ratios = new - log_densities + log_hastings(self._logs(new_thetas))
            moved = (log_ratios + rng.standard_exponential(len(points)) > 0) & (step < steps)
            points[moved] += shifts[moved]
            thetas[moved], log_densities[moved] = new_thetas[moved], new[moved]
        return points, first - log_densities

    def _propose(
        self, logs: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """A shift of each chain's point; and, as a function of the log variances that it leads to,
        the log density of the opposite shift from there over that of this one."""
        chains, terms = logs.shape
        rows, move = np.arange(chains), np.asarray(rng.choice(len(_ODDS), chains, p=_ODDS))
        term, noise = rng.integers(terms, size=chains), rng.standard_normal(chains)
        other = (term + rng.integers(1, terms, size=chains)) % terms
        edges, bins = self._edges[term], rng.integers(_BINS, size=chains)
        target = rng.uniform(edges[rows, bins], edges[rows, bins + 1])
        stride = 0.2 * (self._longest[term] / 0.2) ** rng.random(chains)
        own, theirs = logs[rows, term], logs[rows, other]
        length = np.choose(move, [target - own, theirs - own + _SWAP_SD * noise, stride * noise, 0])
        direction = self._directions[term] - (move == _SWAP)[:, None] * self._directions[other]
        rest = np.subtract(*rng.choice(self._rest, (2, chains))) * rng.random((chains, 1))
        shifts = np.where((move == _REST)[:, None], rest, length[:, None] * direction)

        def log_hastings(new_logs: np.ndarray) -> np.ndarray:
            own, theirs = new_logs[rows, term], new_logs[rows, other]
            jump = _log_histogram(edges, own - length) - _log_histogram(edges, target)
            swap = (noise**2 - ((theirs - own + length) / _SWAP_SD) ** 2) / 2
            return np.choose(move, [jump, swap, 0, 0])

        return shifts, log_hastings

    def _logs(self, thetas: np.ndarray) -> np.ndarray:
        return np.log(thetas[:, self.places])


def _log_histogram(edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, the log density at its value, if all bins between its edges are as likely."""
    widths = np.diff(edges, prepend=-np.inf, append=np.inf)
    return -np.log(widths[np.arange(len(values)), (values[:, None] >= edges).sum(axis=1)])
