"""Finding where a cheap density has its mass, when that may be far from the modes that are known.

A prior may have several peaks, or pile its mass on a shelf that runs far toward zero, where no
climb ends. Sequential Monte Carlo (Del Moral, Doucet and Jasra 2006) starts particles from a very
wide density g, and carries them through g^(1-β) π^β as β goes from 0 to 1.
"""

from collections.abc import Callable

import numpy as np

from bayesgp.inference.mode import Mode
from bayesgp.inference.shape import Mixture, Shape

type LogDensity = Callable[[np.ndarray], np.ndarray]

_PARTICLES, _MOVES, _MOST_STAGES, _MOST_CLUSTERS = 4096, 6, 60, 10
_WIDE = 4.0  # the scale of g's Cauchy part


def explore(log_density: LogDensity, mode: Mode, rng: np.random.Generator) -> np.ndarray:
    """Rough draws from the density, as rows, from starts scattered around the modes."""
    start = _WideDensity(mode)
    points, power, stages = start.draw(rng), 0.0, 0
    log_start, log_target = start(points), finite(log_density(points))
    while power < 1:
        log_ratios, step = log_target - log_start, 1 - power
        while stages < _MOST_STAGES and step > 1e-6 and _efficiency(step * log_ratios) < 0.5:
            step *= 0.7
        power = min(1, power + step + 1e-12)
        weights = np.exp(step * (log_ratios - log_ratios.max())).cumsum()
        kept = np.searchsorted(weights / weights[-1], (np.arange(_PARTICLES) + 0.5) / _PARTICLES)
        points, log_start, log_target = points[kept], log_start[kept], log_target[kept]
        for _ in range(_MOVES * (1 + (power == 1))):
            proposed = points + differences(points, _PARTICLES, rng)
            new_start, new_target = start(proposed), finite(log_density(proposed))
            gain = (1 - power) * (new_start - log_start) + power * (new_target - log_target)
            moved = gain + rng.standard_exponential(_PARTICLES) > 0
            points[moved] = proposed[moved]
            log_start[moved], log_target[moved] = new_start[moved], new_target[moved]
        stages += 1
    return points


def differences(particles: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Symmetric steps: the difference of two particles, whole or shrunk, in one coordinate or in
    several. A whole one can cross between modes (ter Braak 2006)."""
    first, second = particles[rng.integers(len(particles), size=(2, count))]
    shrinkage = np.minimum(1, 10 ** rng.uniform(-1.5, 0.75, (count, 1)))
    order = rng.random(first.shape)
    share = rng.choice([0, 0, 0.5, 1], (count, 1))
    moving = order <= np.maximum(share, order.min(axis=1, keepdims=True))
    return (first - second) * shrinkage * moving


def cluster(particles: np.ndarray) -> Mixture:
    """A mixture for these rows. They are cut in two along one coordinate, again and again, while
    two normals fit a cluster better than one."""
    clusters = [particles]
    cuts = [_best_cut(particles)]
    while len(clusters) < _MOST_CLUSTERS:
        place = int(np.argmax([gain for gain, _ in cuts]))
        if cuts[place][0] < 0.005 * len(particles):
            break
        points, (_, below) = clusters.pop(place), cuts.pop(place)
        clusters += [points[below], points[~below]]
        cuts += map(_best_cut, clusters[-2:])
    clusters = [points for points in clusters if Shape.can_fit(points)]
    if not clusters:
        raise np.linalg.LinAlgError("the search for the posterior's mass did not move")
    return Mixture([*map(Shape.fitted, clusters)], [*map(len, clusters)])


def finite(log_densities: np.ndarray) -> np.ndarray:
    """With no mass where a density could not be computed."""
    return np.where(np.isfinite(log_densities), log_densities, -np.inf)


class _WideDensity:
    """Around one of the modes, each coordinate is either close to it or anywhere (a Cauchy)."""

    def __init__(self, mode: Mode) -> None:
        self._centres = np.array([each.point for each in mode.with_others])
        self._sds = np.array([1.5 * np.linalg.norm(each.root, axis=1) for each in mode.with_others])
        self._far = min(0.6, 3 / len(mode.point))

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        own = rng.integers(len(self._centres), size=_PARTICLES)
        shape = _PARTICLES, self._centres.shape[1]
        close, far = self._sds[own] * rng.standard_normal(shape), _WIDE * rng.standard_cauchy(shape)
        return self._centres[own] + np.where(rng.random(shape) < self._far, far, close)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        gaps, sds = points - self._centres[:, None], self._sds[:, None]
        close = np.exp(-0.5 * np.minimum((gaps / sds) ** 2, 200)) / (sds * np.sqrt(2 * np.pi))
        far = _WIDE / np.pi / (_WIDE**2 + gaps**2)
        return np.logaddexp.reduce(np.log((1 - self._far) * close + self._far * far).sum(axis=2))


def _efficiency(log_weights: np.ndarray) -> float:
    """The effective share of the weights that are not zero."""
    weights = np.exp(log_weights[np.isfinite(log_weights)] - log_weights.max())
    return float(weights.mean() ** 2 / np.mean(weights**2))


def _best_cut(points: np.ndarray) -> tuple[float, np.ndarray]:
    """The gain in log-likelihood from the best cut, and which rows lie below it."""
    count, least = len(points), 20 + 4 * points.shape[1]
    if count <= 2 * least + 1:
        return -np.inf, np.zeros(count, bool)
    ordered = np.sort(points, axis=0)
    sizes = np.arange(1, count + 1)[:, None]

    def leading_fits(rows: np.ndarray) -> np.ndarray:
        rows = rows - rows[0]
        variance = (rows**2).cumsum(axis=0) / sizes - (rows.cumsum(axis=0) / sizes) ** 2
        return sizes * (np.log(sizes / count) - 0.5 * np.log(np.maximum(variance, 1e-12)))

    below, above = leading_fits(ordered), leading_fits(ordered[::-1])[::-1]
    gains = (below[:-1] + above[1:] - below[-1])[least:-least]
    row, column = np.unravel_index(np.argmax(gains), gains.shape)
    return float(gains[row, column]), points[:, column] <= ordered[least + row, column]
