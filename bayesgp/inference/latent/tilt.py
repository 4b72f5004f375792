"""What the working records miss of θ's likelihood, learned as the chains go.

They hold nothing of what the records say about the noise within a unit. And since they are frozen,
they misjudge genetic variances far from those that they were made at. The tilt is a polynomial in a
few features of θ, fitted to changes in the log weight. It multiplies the prior that the line side
sees and divides the weight, so it changes the proposals and not the posterior.
"""

import copy
from dataclasses import dataclass, replace

import numpy as np

from bayesgp.inference.mode import Density
from bayesgp.model.layout import Layout

_RANGES = 0.7, 0.25  # over which a local expansion is trusted: of a log, and of a share's root
_ANCHOR = 30.0  # the fall of the first tilt over that range
_RADIUS = 3.2  # SDs of the θ seen, over which a fit to the chains' steps is trusted


class Features:
    """Maps rows of θ to the log of the kernels' total variance, the log of the noise's, and the
    roots of the noise variances' shares. That total has the `weights` of the kernels."""

    def __init__(self, layout: Layout, weights: np.ndarray) -> None:
        self.noise = slice(len(weights), len(layout.terms))  # where those variances are in θ
        noise = layout.terms[self.noise]
        self._weights, self._scales = weights, np.array([term.scale for term in noise])
        self.free_noise = np.array([term.held is None for term in noise])
        logs, shares = 1 + bool(self.free_noise.all()), len(noise) - 1
        self._used, self._floor = np.r_[:logs, 2 : 2 + shares], 0.0
        self.ranges = np.repeat(np.array(_RANGES), [logs, shares])

    def above(self, noise: np.ndarray) -> "Features":
        """With so much `noise` added that is in no variance, such as that of counting. Well below
        it, a variance hardly matters."""
        other = copy.copy(self)
        other._floor = float(noise @ self._scales)
        return other

    def __call__(self, thetas: np.ndarray) -> np.ndarray:
        genetic = thetas[:, : self.noise.start] @ self._weights + 1e-9
        noise = thetas[:, self.noise] * self._scales
        total = noise.sum(axis=1, keepdims=True) + self._floor
        found = np.hstack([np.log(genetic[:, None]), np.log(total), np.sqrt(noise / total)])
        return found[:, self._used]


@dataclass(frozen=True, eq=False)
class Polynomial:
    """u'(slope + curvature u + cubes u²), where u is the features' departure from `centre` over
    their `range`. Beyond that range it rises no further, and falls along a line."""

    centre: np.ndarray
    range: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray
    cubes: np.ndarray | float = 0.0

    @classmethod
    def local(
        cls, old: np.ndarray, new: np.ndarray, changes: np.ndarray, ranges: np.ndarray
    ) -> "Polynomial":
        """A quadratic, from the `changes` of a function between nearby rows of features."""
        centre, finite = old.mean(axis=0), np.isfinite(changes)
        design = _quadratic((new - centre) / ranges) - _quadratic((old - centre) / ranges)
        found = np.linalg.lstsq(design[finite], changes[finite], rcond=1e-8)[0]
        return cls(centre, ranges, *_parts(found, len(centre)))

    @classmethod
    def of_steps(cls, old: np.ndarray, new: np.ndarray, changes: np.ndarray) -> "Polynomial":
        """A cubic, from the `changes` in log weight that Metropolis steps met.

        With the noise held, a change is that of the function less a divergence, which is even in
        the step and grows with it, as its spread does. Further columns take that up.
        """
        finite = np.isfinite(changes) & np.isfinite(new).all(axis=1)
        both, changes = np.stack([old[finite], new[finite]]), changes[finite]
        centre, radius = both.mean(axis=(0, 1)), _RADIUS * both.std(axis=(0, 1)) + 1e-9
        before, after = _within((both - centre) / radius)
        squares = (after - before) ** 2
        terms = [_quadratic(after) - _quadratic(before), after**3 - before**3]
        design = np.hstack([*terms, squares, squares * (after + before)])
        trust = np.ones(len(changes))
        for _ in range(4):  # large errors count for little
            weighted = design.T * trust / (0.1 + squares.sum(axis=1))
            gram = weighted @ design
            gram += np.diag(1e-3 * gram.diagonal() + 1e-9)
            errors = changes - design @ (found := np.linalg.solve(gram, weighted @ changes))
            errors = errors**2 / (0.1 + squares.sum(axis=1))
            trust = 1 / (1 + errors / (16 * np.median(errors) + 1e-12))
        cubes = found[terms[0].shape[1] :][: len(centre)]
        return cls(centre, radius, *_parts(found, len(centre)), cubes)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        inside = _within(u := (features - self.centre) / self.range)
        quadratic, cubic = inside @ self.curvature, self.cubes * inside**2
        beyond = np.minimum((self.slope + 2 * quadratic + 3 * cubic) * (u - inside), 0).sum(axis=1)
        return np.vecdot(self.slope + quadratic + cubic, inside) + beyond


@dataclass(frozen=True, eq=False)
class Tilted:
    """A `Density`: the `prior`, times the exponential of a `local` expansion in the noise variances
    and of a `learned` correction."""

    prior: Density
    features: Features
    start: np.ndarray
    local: Polynomial | None = None
    learned: Polynomial | None = None

    def tilt(self, thetas: np.ndarray) -> np.ndarray:
        """The log of that factor, for rows of θ."""
        features = self.features(thetas)
        return sum(
            (part(features) for part in (self.local, self.learned) if part), 0 * thetas[:, 0]
        )

    def anchored(self, noise: np.ndarray) -> "Tilted":
        """With a tilt that holds the noise variances near these."""
        theta = self.prior(self.start[None])[1]
        theta[:, self.features.noise] = noise
        centre = self.features(theta)[0]
        pull = np.diag(np.where(np.arange(len(centre)), -_ANCHOR, 0))
        return replace(self, local=Polynomial(centre, self.features.ranges, 0 * centre, pull))

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_density, thetas = self.prior(points)
        return log_density + self.tilt(thetas), thetas


def _within(u: np.ndarray) -> np.ndarray:
    """u, bent smoothly so that it stays between -1 and 1."""
    return u / np.sqrt(np.sqrt(np.sqrt(1 + ((u * u) ** 2) ** 2)))


def _quadratic(u: np.ndarray) -> np.ndarray:
    first, second = np.triu_indices(u.shape[1])
    return np.hstack([u, u[:, first] * u[:, second]])


def _parts(coefficients: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The slope and the curvature, from coefficients that begin with those of `_quadratic`."""
    pairs, half = np.triu_indices(size), np.zeros((size, size))
    half[pairs] = coefficients[size : size + len(pairs[0])] / 2
    return coefficients[:size], half + half.T
