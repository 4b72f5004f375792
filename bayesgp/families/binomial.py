"""So many plants or kernels out of a known number, with overdispersion."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit, gammaln

from bayesgp.errors import InputError
from bayesgp.families.counts import require_counts, rising
from bayesgp.families.family import Family
from bayesgp.families.numerical import Derivatives, Gradient
from bayesgp.io.fractions import OUT_OF, read_fractions
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.records import Records

_MOST_LOGIT = 200.0


class Binomial(Family):
    """k ~ Binomial(n, p). A plot's p is Beta(a, b), with a = (1 + e^η)/σ² and b = (1 + e^-η)/σ².

    So the logit of p's mean is the predictor η, and the variance of its logit is about
    1/a + 1/b = σ². The residual variance is thus the overdispersion.

    `out_of` is n, or the column that holds it. Records that are typed as 3/20 need neither.
    """

    keyword, link, discrete, options = "binomial", "logit", True, ("out_of",)

    def __init__(self, out_of: str | int | None = None) -> None:
        self.out_of = None if out_of is None else str(out_of).removesuffix(".0")

    def distribution(self, predictor: Any, sigma: Any, **values: Any) -> Any:
        import pymc as pm

        a, b = ((1 + pm.math.exp(sign * predictor)) / sigma**2 for sign in (1, -1))
        return pm.BetaBinomial.dist(alpha=a, beta=b, n=self.size.astype(int))

    @property
    def columns(self) -> tuple[str, ...]:
        return () if not self.out_of or self.out_of.isdecimal() else (self.out_of,)

    def read(self, cells: pd.Series, label: str) -> dict[str, np.ndarray]:
        return read_fractions(cells, label)

    def screened(self, records: Records, genotypes: Genotypes, **keep: bool) -> Records:
        counts, sizes = records.table["value"].to_numpy(), self._sizes(records)
        require_counts(records, counts, "Give the number affected, not a share or a percentage")
        require_counts(records, sizes, "Correct it", *self.columns)
        records.refuse(counts > sizes, "is more than the number that it is out of. Correct it")
        if sizes.max() < 2:
            raise InputError(f"Every record of {records.trait!r} is out of 1. Use --family binary.")
        return records.without(sizes == 0, "incomplete records", "Set aside {n} record[s] of 0/0")

    def on(self, records: Records) -> Self:
        return super().on(records).replace(size=self._sizes(records))

    def log_density(self, predictor: Any, sigma: Any, **values: Any) -> np.ndarray:
        (a, b), k, n = _shapes(predictor, sigma), self.y, self.size
        ways = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
        return ways + rising(a, k) + rising(b, n - k) - rising(a + b, n)

    def derivatives(self, predictor: Any, sigma: Any, **values: Any) -> Derivatives:
        """With p = expit η, the logs of a, b and a + b have the slopes p, p - 1 and 2p - 1."""
        first, second = (
            self._in_log_shapes(predictor, sigma),
            self._in_log_shapes(predictor, sigma, 2),
        )
        p = expit(predictor)
        slope = first[0] * p + first[1] * (p - 1) - first[2] * (2 * p - 1)
        convexity = second[0] * p**2 + second[1] * (p - 1) ** 2 - second[2] * (2 * p - 1) ** 2
        convexity += (first[0] + first[1] - 2 * first[2]) * p * (1 - p)
        return self.log_density(predictor, sigma), slope, -convexity

    def gradient(self, predictor: Any, sigma: Any, point: np.ndarray) -> Gradient:
        (in_a, in_b, in_sum), p = self._in_log_shapes(predictor, sigma), expit(predictor)
        slope = in_a * p + in_b * (p - 1) - in_sum * (2 * p - 1)
        value, in_sigma = self.log_density(predictor, sigma), 2 * (in_sum - in_a - in_b)
        return value, slope, in_sigma, np.zeros((*value.shape[:-1], 0))

    def cdf(self, at: Any, predictor: Any, sigma: Any, **values: Any) -> np.ndarray:
        (a, b), n = _shapes(predictor, sigma), self.size
        log_chance, total = rising(b, n) - rising(a + b, n), np.zeros(np.broadcast(at, a, n).shape)
        for k in range(int(np.max(np.minimum(at, n))) + 1):
            total += np.exp(log_chance) * (k <= np.minimum(at, n))
            left = np.maximum(n - k, 1)
            log_chance = log_chance + np.log(left * (a + k) / (k + 1) / (b + left - 1))
        return np.minimum(total, 1)

    def draw(
        self, predictor: Any, sigma: Any, rng: np.random.Generator, **values: Any
    ) -> np.ndarray:
        return rng.binomial(self.size.astype(int), rng.beta(*_shapes(predictor, sigma))) * 1.0

    def moments(self, predictor: Any, sigma: Any, **values: Any) -> tuple[np.ndarray, np.ndarray]:
        p, (a, b) = expit(predictor), _shapes(predictor, sigma)
        return p, p * (1 - p) * (1 + (self.size - 1) / (a + b + 1)) / self.size

    def typed(self, values: np.ndarray) -> pd.Series:
        return pd.Series([f"{k:.0f}/{n:.0f}" for k, n in zip(values, self.size, strict=True)])

    def _in_log_shapes(self, predictor: Any, sigma: Any, order: int = 1) -> list[np.ndarray]:
        (a, b), k, n = _shapes(predictor, sigma), self.y, self.size
        return [rising(a, k, order), rising(b, n - k, order), rising(a + b, n, order)]

    def _sizes(self, records: Records) -> np.ndarray:
        """Each record's n: as it was typed, or else from `out_of`."""
        if self.columns:
            stated = records.numbers(*self.columns)
        else:
            stated = np.full(len(records), float(self.out_of or "nan"))
        typed = records.own_numbers(OUT_OF)
        records.refuse(abs(typed - stated) > 0, "is typed as out of another number than --out-of")
        sizes = np.fmin(typed, stated)
        way_out = "Type it as 3/20, or give --out-of: a number, or the column that holds it"
        records.refuse(np.isnan(sizes), f"does not say out of how many. {way_out}")
        return sizes


def _shapes(predictor: Any, sigma: Any) -> tuple[np.ndarray, np.ndarray]:
    odds = np.exp(np.clip(predictor, -_MOST_LOGIT, _MOST_LOGIT, dtype=float))
    return (1 + odds) / sigma**2, (1 + 1 / odds) / sigma**2
