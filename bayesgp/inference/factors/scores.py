"""The factors' scores in one stratum: a part from each source, and that part's variance.

Given the loadings, the records say about level i's scores what a normal with precision A_i would.
An independent part is drawn from that directly. A kernel's needs the same precision at every level,
so the records are first replaced by x ~ N(f, D⁻¹), with D diagonal and, by Gershgorin's bound,
no less than any A_i. To draw x given f and the records makes this exact, as filling in missing
records would. On the kernel's axes x is independent, so h moves with that source and the
independent one integrated out.

With heavy tails, a few levels have a wider independent part. Which they are is drawn with that part
integrated out. What they have beyond the usual variance is held while x is shared.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bayesgp.inference.factors.loadings import Loadings
from bayesgp.inference.factors.slots import Basis, Pair, times
from bayesgp.inference.factors.variances import Normals, Variances, draw_level, move_pair
from bayesgp.linalg.small import cholesky, draw_normal, log_integral
from bayesgp.model.factors.structure import TAIL_CHANCES, TAIL_VARIANCES, Laws, Stratum

_WIDTHS_DRAWN = 0.25  # the share of sweeps


class Scores:
    """`parts` is sources × chains × factors × levels, and `white` the same on each kernel's axes,
    scaled so that the prior variance is h. `own` is the place of any independent source, and
    `widths` is chains × 1 × levels of the multiples of its h."""

    def __init__(
        self,
        stratum: Stratum,
        bases: list[Basis],
        pairs: list[Pair],
        laws: Laws,
        loadings: Loadings,
        rng: np.random.Generator,
    ) -> None:
        sources, shape = stratum.sources, loadings.size.shape
        self._loadings, self._laws, self._pairs = loadings, laws, pairs
        self._kernels = {s: bases[s].among_levels for s, own in enumerate(sources) if own.among}
        self.own = next((s for s in range(len(sources)) if s not in self._kernels), None)
        self._heavy = any(source.heavy for source in sources)
        self.widths = self.new_widths((shape[0], 1, len(stratum.recorded)), rng)
        self.variances = [Variances(laws.scores, shape, rng) for _ in sources]
        for variances in self.variances:
            variances.logs += loadings.size
        self.white = rng.standard_normal((len(sources), *shape, len(stratum.recorded)))
        self.white *= np.sqrt(self.spreads)[..., None]
        self.parts = np.stack([self.on_levels(s, white) for s, white in enumerate(self.white)])

    @property
    def spreads(self) -> np.ndarray:
        """Sources × chains × factors of h."""
        return np.stack([variances.values for variances in self.variances])

    def new_widths(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """From their prior."""
        return rng.choice(TAIL_VARIANCES, shape, p=TAIL_CHANCES) if self._heavy else np.ones(shape)

    def on_levels(self, source: int, white: np.ndarray) -> np.ndarray:
        """The levels' values, from `white` ones of a `source`."""
        if source == self.own:
            return white * np.sqrt(self.widths)
        spectrum, axes = self._kernels[source]
        return times(white * np.sqrt(spectrum), axes.T)

    def draw(self, precision: np.ndarray, weighed: np.ndarray, rng: np.random.Generator) -> None:
        """Draw the parts and their variances, given tables of the slots' `precision` and of that
        times their values."""
        loadings = self._loadings.values.mT
        (chains, count, _), diagonal = loadings.shape, np.diag_indices(loadings.shape[1])
        pairs = (loadings[:, None] * loadings[:, :, None]).reshape(chains, count**2, -1)
        information = np.moveaxis((pairs @ precision).reshape(chains, count, count, -1), 0, 2)
        linear = (loadings @ weighed).swapaxes(0, 1)

        def slope() -> np.ndarray:
            return linear - np.einsum("kmci,cmi->kci", information, self.parts.sum(axis=0))

        if (own := self.own) is not None:
            self.parts[own] = 0
            self._draw_own(own, information, slope() if self._kernels else linear, rng)
        if self._kernels:
            sds = np.exp(self._loadings.size.T / 2)  # so the bound is tightest for large factors
            bound = 1.001 * np.einsum("kmci,mc->kci", abs(information), sds) / sds[..., None]
            bound, lacking = bound.max(axis=2, keepdims=True), -information
            lacking[diagonal] += bound
            noise = np.einsum("kmci,mci->kci", cholesky(lacking), rng.standard_normal(linear.shape))
            self._split(((slope() + noise) / bound).swapaxes(0, 1), 1 / bound.swapaxes(0, 1), rng)
        elif own is not None:
            squares, levels = (self.parts[own] ** 2 / self.widths).sum(2), self.parts.shape[3]
            self.variances[own].move_alone(squares, levels, rng, self._loadings.size)
        if self._pairs:
            self._trade(self._pairs[rng.integers(len(self._pairs))], rng)
        if own is not None:
            self.white[own] = self.parts[own] / np.sqrt(self.widths)
        around = np.sum([each.logs - each.level for each in self.variances], axis=0)
        spread, count = self._laws.scores.spread, len(self.variances)
        self._loadings.size = draw_level(around, count, spread, *self._loadings.law, rng)

    def recentre(self, means: dict[int, np.ndarray], rng: np.random.Generator) -> None:
        """Draw afresh what fixed effects can make up for: by source, the white values along the
        orthonormal rows of some `means`."""
        for source, rows in means.items():
            if source == self.own:
                rows = rows / np.sqrt(self.widths)
                rows /= np.linalg.norm(rows, axis=2, keepdims=True)
            along = self.white[source] @ rows.mT
            fresh = rng.normal(0, self.spreads[source, ..., None] ** 0.5, along.shape)
            self.put(source, self.white[source] + (fresh - along) @ rows)

    def put(self, source: int, white: np.ndarray) -> None:
        """Give a `source` new `white` values."""
        self.white[source], self.parts[source] = white, self.on_levels(source, white)

    def scale(self, gain: np.ndarray) -> None:
        """Multiply each factor's scores by its `gain`."""
        self.parts *= gain[..., None]
        self.white *= gain[..., None]
        for variances in self.variances:
            variances.logs += 2 * np.log(gain)

    def shear(self, factor: int, rng: np.random.Generator) -> None:
        """See `Loadings.shear`."""
        products = self.white @ self.white.mT / self.spreads[:, :, factor, None, None]
        multiples = self._loadings.shear(factor, products.sum(axis=0), rng)
        for array in (self.parts, self.white):
            array[:, :, factor] += np.vecmat(multiples, array)

    def _draw_own(
        self, own: int, information: np.ndarray, linear: np.ndarray, rng: np.random.Generator
    ) -> None:
        def precision(widths: Any) -> np.ndarray:
            whole, prior = information.copy(), self.variances[own].values.T[..., None] * widths
            whole[np.diag_indices(len(whole))] += 1 / prior
            return whole

        if self._heavy and rng.random() < _WIDTHS_DRAWN:
            odds = np.stack([log_integral(precision(w), linear) for w in TAIL_VARIANCES], axis=2)
            odds += np.log(TAIL_CHANCES) - len(linear) / 2 * np.log(TAIL_VARIANCES)
            self.widths = TAIL_VARIANCES[(odds + rng.gumbel(size=odds.shape)).argmax(2)][:, None]
        self.parts[own] = draw_normal(precision(self.widths[:, 0]), linear, rng).swapaxes(0, 1)

    def _beyond(self, own: int, usual: float, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """What the wider levels have beyond a part of the `usual` width; then the sum of its white
        squares, and their number."""
        more, share = self.widths - usual, 1 - usual / self.widths
        sds = np.sqrt(usual * share * self.variances[own].values[..., None])
        beyond = share * self.parts[own] + sds * rng.standard_normal(sds.shape)
        return beyond, (beyond**2 / np.where(more, more, 1)).sum(axis=2), (more > 0).sum(axis=2)

    def _split(self, rest: np.ndarray, error: np.ndarray, rng: np.random.Generator) -> None:
        """Share x among the sources. `rest` is x less the scores, and `error` is 1/D."""
        own, usual = self.own, float(TAIL_VARIANCES[0]) if self._heavy else 1
        held: dict[str, Any] = {}
        if own is not None:
            beyond, within, freedom = self._beyond(own, usual, rng)
            held = {"others": usual, "within": within, "freedom": freedom}
            rest = rest + self.parts[own] - beyond

        def noise() -> np.ndarray:
            return error if own is None else error + usual * self.variances[own].values[..., None]

        for source, (spectrum, axes) in self._kernels.items():
            rest = rest + self.parts[source]
            turned = times(rest, axes)
            self._move(source, replace(_normals(turned, spectrum, error), **held), rng)
            prior = self.variances[source].values[..., None]
            variance = 1 / (1 / prior + spectrum / noise())
            mean = variance * np.sqrt(spectrum) * turned / noise()
            self.put(source, mean + np.sqrt(variance) * rng.standard_normal(mean.shape))
            rest = rest - self.parts[source]
        if own is not None:
            share = 1 - error / noise()
            self.parts[own] = beyond + rng.normal(share * rest, np.sqrt(share * error))

    def _trade(self, pair: Pair, rng: np.random.Generator) -> None:
        """Share the sum of two kernels' parts afresh, by Matheron's rule."""
        first, second = (self.variances[source] for source in pair.sources)
        each = list(zip(pair.sources, pair.maps, strict=True))
        sums = np.add(*(times(self.white[source], across) for source, across in each))
        normals = replace(_normals(sums, pair.shares, 0), others=1 - pair.shares)
        move_pair(first, second, normals, rng, self._loadings.size)
        priors = self.spreads[list(pair.sources), ..., None]
        drawn = np.sqrt(priors) * rng.standard_normal((2, *self.white.shape[1:]), np.float32)
        sums -= times(drawn[0], pair.maps[0]) + times(drawn[1], pair.maps[1])
        sums /= priors[0] * pair.shares + priors[1] * (1 - pair.shares)
        for (source, across), prior, white in zip(each, priors, drawn, strict=True):
            self.put(source, white + prior * times(sums, across.T))

    def _move(self, source: int, normals: Normals, rng: np.random.Generator) -> None:
        """Move a source's h, and the independent one's."""
        offset = self._loadings.size
        if self.own is None:
            self.variances[source].move(lambda h: normals.score(h, 0 * h, 0), rng, offset)
        else:
            move_pair(self.variances[source], self.variances[self.own], normals, rng, offset)


def _normals(values: np.ndarray, sizes: np.ndarray, rest: Any) -> Normals:
    """Chains × factors × `values`, with a group for each factor."""
    squares, total = np.square(values, dtype=np.float32), partial(np.add.reduce, axis=-1)
    return Normals(
        squares, sizes.astype(np.float32), lambda x: x[..., None], total, np.float32(rest)
    )
