"""Proposals of θ that are close to independent draws from prior × surrogate.

A mixture of skewed t laws is fitted to that density. Each chain draws some candidates from the
mixture, and proposes one in proportion to density over mixture. With enough candidates that is a
draw from the density, and multiple-try Metropolis (Liu, Liang and Wong 2000) is exact for any.

Now and then a chain takes a random step to a centre, and draws its candidates by like steps from
there. Those are picked by density alone. So it can leave a tail that the surrogate underrates.

Where the surrogate is close, candidates across the centre from the chain are favoured. That offsets
the correlation that rejections bring, and leaves the distance from the centre independent.
"""

from contextlib import suppress

import numpy as np

from bayesgp.inference.explore import finite
from bayesgp.inference.mode import Density
from bayesgp.inference.proposals import Approximation
from bayesgp.inference.shape import Mixture, choose

_CANDIDATES = 16
_ACROSS = 2.5  # the log of the favour, for a candidate straight across
_LOCAL = 0.05, 0.8  # the least and the greatest share of steps that stay near
_FAR = 7  # SDs
_LEAST_STRIDE = 0.2  # of that density's SD, for chains that the warm-up put close together
_FITTED, _REFITS, _FEW = 800, 2, 4  # in fitting the mixture: points, rounds and candidates


class VarianceMoves:
    """Steps on `prior` × `surrogate`. `mixture` is a first fit to that density.

    Given the points that chains have `reached`, the near steps take their size from those, and are
    the more frequent the more of that density lies far from them. Below its median, the log
    density falls only `tail` times as fast, since a chain sticks where proposals are too rare.
    """

    def __init__(
        self,
        prior: Density,
        surrogate: Approximation,
        mixture: Mixture,
        reached: np.ndarray,
        rng: np.random.Generator,
        tail: float = 1.0,
    ) -> None:
        self._prior, self.surrogate, self.mixture = prior, surrogate, mixture
        self._local, self._stride = 0.0, np.zeros(mixture.size)
        self._tail, self._knee = tail, -np.inf
        points = self.start(_FITTED, rng)
        self._knee = np.median(self._log_density(points))
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):  # a rough fit is only slow
            for _ in range(_REFITS):
                self.mixture = self.mixture.refitted(points, self.mixture.assign(points, rng)[0])
                points = self._advanced(points, rng)
        reached = reached if len(reached) else points
        centre = np.median(reached, axis=0)
        self._stride = np.maximum(_spread(reached), _LEAST_STRIDE * _spread(points))
        far = (abs(points - centre) > _FAR * self._stride).any(axis=1)
        self._local = np.clip(2 * far.mean(), *_LOCAL)
        self._across, self._centre = _ACROSS * (tail == 1), np.median(points, axis=0)
        self._whitener = np.linalg.pinv(np.linalg.qr(points - self._centre, "r"))

    def start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Rows of points, drawn from about that density."""
        return self._advanced(self._advanced(self._drawn(count, rng), rng), rng)

    def propose(
        self, points: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """A new point for each row, and the log of the proposal's density back over that forth."""
        count, chains = _CANDIDATES * (3 if self._across else 1), np.arange(len(points))
        every, log_weights, log_fits = self._candidates(points, count, rng)
        white = np.nan_to_num((every - self._centre) @ self._whitener)
        toward = white / (np.linalg.norm(white, axis=2, keepdims=True) + 1e-12)
        favoured = (log_weights - self._across * np.vecdot(toward, toward[0]))[1:]
        picked, forth = 1 + choose(favoured, rng), np.logaddexp.reduce(favoured)
        old, own = log_weights[0], log_weights[picked, chains]
        favoured = log_weights - self._across * np.vecdot(toward, toward[picked, chains])
        favoured[picked, chains] = -np.inf
        back = np.logaddexp.reduce(favoured)
        with np.errstate(invalid="ignore"):
            log_ratios = (old + log_fits[0] - back) - (own + log_fits[picked, chains] - forth)
        return every[picked, chains], finite(log_ratios)

    def _advanced(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A step that leaves prior × surrogate in place."""
        every, log_weights, _ = self._candidates(points, _FEW, rng)
        return every[choose(log_weights, rng), np.arange(len(points))]

    def _candidates(
        self, points: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The `points`, and after them `count` candidates for each; their log weights; and the log
        of the density that each weight is over."""
        shape, local = (count + 1, len(points)), rng.uniform(size=len(points)) < self._local
        with np.errstate(all="ignore"):
            every = self._drawn(shape[0] * shape[1], rng).reshape(*shape, -1)
            steps = rng.standard_normal(every[:, local].shape) * self._stride
            steps *= np.exp(rng.uniform(-2.5, 0, (local.sum(), 1)))
            every[:, local] = points[local] + steps[0] + steps
            every[0] = points
            log_densities = self._log_density(rows := every.reshape(-1, points.shape[1])).reshape(
                shape
            )
            log_fits = np.logaddexp.reduce(self.mixture.backward(rows)[1]).reshape(shape) * ~local
            return every, finite(log_densities - log_fits), log_fits

    def _log_density(self, points: np.ndarray) -> np.ndarray:
        log_priors, thetas = self._prior(points)
        plain = finite(log_priors + self.surrogate(thetas))
        return np.maximum(plain, self._tail * plain + (1 - self._tail) * max(self._knee, -1e300))

    def _drawn(self, count: int, rng: np.random.Generator) -> np.ndarray:
        mixture = self.mixture
        components = choose(np.log(mixture.weights)[:, None].repeat(count, axis=1), rng)
        spread = np.sqrt(mixture.freedom / rng.chisquare(mixture.freedom, (count, 1)))
        return mixture.forward(components, spread * rng.standard_normal((count, mixture.size)))[0]


def _spread(points: np.ndarray) -> np.ndarray:
    """An SD that strays do not sway."""
    return 1.5 * np.median(abs(points - np.median(points, axis=0)), axis=0)
