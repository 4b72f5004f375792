"""Variances that share a level, and their Metropolis steps. Arrays have a row for each chain.

Every likelihood here is that of independent normals, whose variances are linear in those that move.
Proposals come from Fisher scoring on the log scale, so they need no tuning. They have Student's
tails, so that they return from far away.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesgp.model.factors.structure import Pooled

type Score = Callable[[np.ndarray], np.ndarray]
"""For changes in the logs of some variances: the log-likelihood, its slope and its information."""

_FREEDOM, _LONGEST = 6, 1.5


@dataclass(frozen=True, eq=False)
class Normals:
    """Independent normals in groups, with variance a × `sizes` + b × `others` + `rest`. Each group
    has its own a and b. `spread` takes a value for each group to its members, and `total` sums over
    them.

    Each group may have `freedom` more normals with variance b alone, whose squares sum to `within`.
    Single precision is enough for a Metropolis ratio, and several times quicker.
    """

    squares: np.ndarray
    sizes: np.ndarray
    spread: Callable[[np.ndarray], np.ndarray]
    total: Callable[[np.ndarray], np.ndarray]
    rest: Any = 0
    within: Any = 0
    freedom: Any = 0
    others: Any = 1

    def score(self, a: np.ndarray, b: np.ndarray, of: int | None = None) -> np.ndarray:
        """Rows of each group's log-likelihood and, if `of` is 0 or 1, of its slope and information
        in log a or in log b."""
        pairs = (a, self.sizes), (b, self.others)
        parts = [self.spread(own.astype(np.float32)) * sizes for own, sizes in pairs]
        variance = parts[0] + (parts[1] + self.rest)
        rows = np.empty((1 if of is None else 3, *variance.shape), np.float32)
        ratio = self.squares / variance
        np.add(np.log(variance), ratio, out=rows[0])
        if of is not None:
            share = parts[of] / variance
            np.multiply(share, ratio - 1, out=rows[1])
            np.square(share, out=rows[2])
        sums = self.total(rows).astype(float)
        if np.any(self.freedom):
            sums[0] += self.freedom * np.log(b) + self.within / b
            if of == 1:
                sums[1] += self.within / b - self.freedom
                sums[2] += self.freedom
        sums[0] *= -1
        return sums / 2


class Variances:
    """`logs` is chains × variances, each around its chain's `level` plus any offset, with
    its chain's `spread`."""

    def __init__(self, law: Pooled, shape: tuple[int, ...], rng: np.random.Generator) -> None:
        self.law, self.level = law, rng.normal(law.mean, law.sd / 2, (shape[0], 1))
        self.spread = np.full(self.level.shape, law.spread, float)
        self.logs = rng.normal(self.level, law.spread / 2, shape)

    @property
    def values(self) -> np.ndarray:
        """The variances."""
        return np.exp(self.logs)

    def move(self, at: Score, rng: np.random.Generator, offset: Any = 0) -> np.ndarray:
        """Move each variance; then at times all with their level or spread, which suits those that
        the records say little about; then those two alone, which suits the others. `at` takes the
        variances themselves. Gives their log-likelihoods afterwards."""
        law, values, count = self.law, self.values, self.logs.shape[1]
        gap, turn = self.logs - offset - self.level, rng.random()
        change, now = _step(lambda own: at(values * np.exp(own)), at(values), gap, self.spread, rng)
        values, gap, tried = values * np.exp(change), gap + change, []
        if turn < 0.5:

            def together(shift: np.ndarray) -> np.ndarray:
                tried.append(at(values * np.exp(shift)))
                return tried[0].sum(axis=2, keepdims=True)

            summed = now.sum(axis=2, keepdims=True)
            shift = _step(together, summed, self.level - law.mean, law.sd, rng)[0]
            change, now = change + shift, np.where(shift != 0, tried[0], now)
        elif law.doubt and turn < 0.75:
            step = rng.normal(0, law.doubt, self.spread.shape)
            then = at(values * np.exp(_within(gap * np.expm1(step), 30)))
            ratio = (then[0] - now[0]).sum(axis=1, keepdims=True)
            ratio -= step * (np.log(self.spread / law.spread) + step / 2) / law.doubt**2
            step *= accepted(ratio, rng)
            change, now = change + gap * np.expm1(step), np.where(step != 0, then, now)
            self.spread = self.spread * np.exp(step)
        self.logs = self.logs + change
        around = self.logs - offset
        self.level = draw_level(
            around.sum(axis=1, keepdims=True), count, self.spread, law.mean, law.sd, rng
        )
        if law.doubt:
            squares = (((around - self.level) / self.spread) ** 2).sum(axis=1, keepdims=True)
            gap = 2 * np.log(self.spread / law.spread)
            self.spread = self.spread * np.exp(
                scale_step(squares, count, gap, 2 * law.doubt, rng) / 2
            )
        return now[0]

    def prior_change(self, change: np.ndarray, shift: np.ndarray, offset: Any) -> np.ndarray:
        """Each variance's share of the change in the log prior, if its log moves by `change` and
        the level by `shift`."""
        law, gap, change = self.law, self.logs - offset - self.level, change - shift
        of_level = shift * (self.level - law.mean + shift / 2) / law.sd**2
        return -change * (gap + change / 2) / self.spread**2 - of_level / gap.shape[1]

    def move_alone(
        self, squares: np.ndarray, count: Any, rng: np.random.Generator, offset: Any = 0
    ) -> None:
        """`move`, where each is the whole variance of `count` normals with summed `squares`."""
        self.move(lambda own: _alone(squares / own, count, np.log(own)), rng, offset)


def move_pair(
    first: Variances, second: Variances, normals: Normals, rng: np.random.Generator, offset: Any = 0
) -> None:
    """Move the variances a and b of some `normals`: a alone, b alone, and a against b.

    The last step keeps a × (the typical size) + b, along which the likelihood is nearly flat for a
    kernel that is near the identity. It is a random walk in log(a/b), with unit Jacobian. Pooled
    variances hold each other in place, so all also take one step together, with their levels.
    """
    first.move(lambda a: normals.score(a, second.values, 0), rng, offset)
    now = second.move(lambda b: normals.score(first.values, b, 1), rng, offset)
    shares = normals.sizes / (normals.sizes + normals.others)
    size = normals.total(shares) / normals.total(1 - shares)
    for width, together in ((1.5, False), (0.5, False), (rng.lognormal(-0.7, 0.7), True)):
        a, b = first.values * size, second.values
        step = rng.normal(0, width, first.level.shape if together else now.shape)
        down = np.log((a + b) / (a * np.exp(step) + b))
        then = normals.score(first.values * np.exp(step + down), b * np.exp(down))[0]
        ratio, moves = then - now, []
        for own, change in ((first, step + down), (second, down)):
            shift = change.mean(axis=1, keepdims=True) * together
            moves.append((own, change, shift))
            ratio += own.prior_change(change, shift, offset)
        taken = accepted(ratio.sum(axis=1, keepdims=True) if together else ratio, rng)
        for own, change, shift in moves:
            own.logs, own.level = own.logs + change * taken, own.level + shift * taken[:, :1]
        now = np.where(taken, then, now)


def scale_step(
    squares: np.ndarray, count: Any, gap: np.ndarray, sd: float, rng: np.random.Generator
) -> np.ndarray:
    """The change in the log of each variance of `count` normals, whose standardised `squares` sum
    to those given. It lies `gap` above the mean of a normal prior with this `sd`."""

    def score(change: np.ndarray) -> np.ndarray:
        return _alone(squares * np.exp(-change), count, change)

    return _step(score, score(0 * gap), gap, sd, rng)[0]


def draw_level(
    sums: np.ndarray, count: int, spread: Any, mean: float, sd: float, rng: np.random.Generator
) -> np.ndarray:
    """A level with this prior `mean` and `sd`, given the `sums` of `count` logs around it."""
    precision = count / spread**2 + sd**-2
    mean = (sums / spread**2 + mean / sd**2) / precision
    return mean + rng.standard_normal(sums.shape) / precision**0.5


def accepted(log_ratios: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Which Metropolis proposals are taken."""
    return rng.standard_exponential(log_ratios.shape) > -log_ratios


def _step(
    score: Score, now: np.ndarray, gap: np.ndarray, sd: Any, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The accepted changes and the score there, for logs that lie `gap` above the means of normal
    priors with this `sd`."""

    def newton(at: np.ndarray, gap: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        precision = at[2] + sd**-2
        return _within((at[1] - gap / sd**2) / precision, _LONGEST), precision

    (ahead, precision), noise = newton(now, gap), rng.standard_t(_FREEDOM, gap.shape)
    change = ahead + noise / np.sqrt(precision)
    then = score(_within(change, 30))
    back, reverse = newton(then, gap + change)
    tails = (_FREEDOM + noise**2) / (_FREEDOM + (change + back) ** 2 * reverse)
    ratio = then[0] - now[0] - change * (gap + change / 2) / sd**2
    taken = accepted(ratio + np.log(reverse / precision * tails ** (_FREEDOM + 1)) / 2, rng)
    return change * taken, np.where(taken, then, now)


def _alone(ratio: np.ndarray, count: Any, logs: np.ndarray) -> np.ndarray:
    """What a `Score` gives for `count` normals, whose squares sum to `ratio` times the variance."""
    return np.array([-ratio - count * logs, ratio - count, 0 * ratio + count]) / 2


def _within(values: np.ndarray, bound: float) -> np.ndarray:
    return np.minimum(np.maximum(values, -bound), bound)
