"""Counts with no ceiling, with overdispersion."""

from typing import Any, Self

import numpy as np
from scipy.special import betainc, expit, gammaln

from bayesgp.families.counts import require_counts, rising
from bayesgp.families.family import Family
from bayesgp.families.numerical import Derivatives, Gradient
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.records import Records

_MOST_RATE = 1e15


class NegativeBinomial(Family):
    """A Poisson count whose rate is gamma, with the mean μ = exposure × e^predictor and the shape
    r = 1/σ². The count's variance is μ + σ²μ², and that of the log rate is about σ².

    `exposure` is the column that says how much was searched, such as an area.
    """

    keyword, link, discrete = "negative_binomial", "log", True
    options = ("exposure",)

    def __init__(self, exposure: str | None = None) -> None:
        self.exposure = exposure

    def distribution(self, predictor: Any, sigma: Any, **values: Any) -> Any:
        import pymc as pm

        return pm.NegativeBinomial.dist(mu=self.size * pm.math.exp(predictor), alpha=1 / sigma**2)

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.exposure,) if self.exposure else ()

    def screened(self, records: Records, genotypes: Genotypes, **keep: bool) -> Records:
        counts, sizes = records.table["value"].to_numpy(), self.on(records).size
        way_out = "Give the number counted, and what it was counted on with --exposure"
        require_counts(records, counts, way_out)
        impossible = (sizes < 0) | ((sizes == 0) & (counts > 0))
        records.refuse(impossible, "is not a positive exposure. Correct it", *self.columns)
        message = "Set aside {n} record[s] with no exposure"
        return records.without(sizes == 0, "incomplete records", message)

    def on(self, records: Records) -> Self:
        size = records.numbers(self.exposure) if self.exposure else np.ones(len(records))
        return super().on(records).replace(size=size)

    def log_density(self, predictor: Any, sigma: Any, **values: Any) -> np.ndarray:
        return self._parts(predictor, sigma)[0]

    def derivatives(self, predictor: Any, sigma: Any, **values: Any) -> Derivatives:
        value, shape, log_p, log_q = self._parts(predictor, sigma)
        expected = (self.y + shape) * np.exp(log_p)
        return value, self.y - expected, expected * np.exp(log_q)

    def gradient(self, predictor: Any, sigma: Any, point: np.ndarray) -> Gradient:
        value, shape, log_p, log_q = self._parts(predictor, sigma)
        slope = self.y - (self.y + shape) * np.exp(log_p)
        in_shape = rising(shape, self.y, 1) + shape * log_q
        return value, slope, 2 * (slope - in_shape), np.zeros((*value.shape[:-1], 0))

    def cdf(self, at: Any, predictor: Any, sigma: Any, **values: Any) -> np.ndarray:
        below = np.floor(np.clip(at, 0, _MOST_RATE)) + 1
        return betainc(sigma**-2.0, below, expit(-self._logit(predictor, sigma))) * (at >= 0)

    def draw(
        self, predictor: Any, sigma: Any, rng: np.random.Generator, **values: Any
    ) -> np.ndarray:
        rate = rng.gamma(sigma**-2.0, np.exp(self._logit(predictor, sigma)))
        return rng.poisson(np.minimum(rate, _MOST_RATE)) * 1.0

    def moments(self, predictor: Any, sigma: Any, **values: Any) -> tuple[np.ndarray, np.ndarray]:
        rate = np.exp(predictor)
        return rate, rate / self.size + (sigma * rate) ** 2

    def _logit(self, predictor: Any, sigma: Any) -> np.ndarray:
        """That of μ / (μ + r)."""
        return predictor + np.log(self.size * sigma**2)

    def _parts(self, predictor: Any, sigma: Any) -> tuple[np.ndarray, ...]:
        """The log density, r, and the logs of p = μ / (μ + r) and of q = 1 - p."""
        y, shape, logit = self.y, 1 / sigma**2, self._logit(predictor, sigma)
        rest = np.log1p(np.exp(-abs(logit)))
        log_p, log_q = np.minimum(logit, 0) - rest, -np.maximum(logit, 0) - rest
        return rising(shape, y) - gammaln(y + 1) + y * log_p + shape * log_q, shape, log_p, log_q
