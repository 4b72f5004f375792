"""Measurements of which some are known only to lie beyond a limit."""

import re
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import log_ndtr, ndtr

from bayesgp.data.screen import screen
from bayesgp.errors import InputError
from bayesgp.families.gaussian import Gaussian
from bayesgp.families.intervals import FAR, LOG_ROOT_2PI
from bayesgp.families.numerical import Derivatives
from bayesgp.io import bounds
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.records import Records

_EM_STEPS = 30


class Censored(Gaussian):
    """A Normal(predictor, σ²) value, of which a record at its `lower` or `upper` limit says only
    that it lay beyond.

    Cells such as <0.5 state their limits. `lower_limit` and `upper_limit` hold for all records.
    """

    keyword, options, averaged = "censored", ("lower_limit", "upper_limit"), False
    each = "y", "lower", "upper"
    lower: np.ndarray
    upper: np.ndarray

    def __init__(self, lower_limit: float | None = None, upper_limit: float | None = None) -> None:
        given = [
            -FAR if lower_limit is None else lower_limit,
            FAR if upper_limit is None else upper_limit,
        ]
        self._least, self._most = pd.to_numeric(given, errors="coerce").astype(float).tolist()
        self.lower_limit = None if lower_limit is None else self._least
        self.upper_limit = None if upper_limit is None else self._most
        if not -FAR <= self._least < self._most <= FAR:
            raise InputError(
                f"lower_limit ({lower_limit}) and upper_limit ({upper_limit}) must be numbers, and "
                "the first must be the lower."
            )

    def distribution(self, predictor: Any, sigma: Any, **values: Any) -> Any:
        import pymc as pm

        # PyMC's gradient is not finite at an open end. No record is near this one.
        far = np.ptp(self.y) * 1e3 + 1
        lower, upper = np.clip([self.lower, self.upper], self.y.min() - far, self.y.max() + far)
        return pm.Censored.dist(pm.Normal.dist(predictor, sigma), lower=lower, upper=upper)

    def read(self, cells: pd.Series, label: str) -> dict[str, np.ndarray]:
        return bounds.read_bounds(cells, label, undetected=self.lower_limit is not None)

    def completed(self, records: Records) -> Records:
        return bounds.with_limits(records, self.lower_limit, self.upper_limit)

    def screened(self, records: Records, genotypes: Genotypes, **keep: bool) -> Records:
        """Only measurements are screened. The few that a trial has may well be alike."""
        own = self.on(records)
        table, beyond = records.table.assign(value=own.y), own.side != 0
        if beyond.all():
            raise InputError(
                f"Every record of {records.trait!r} is beyond its limit, so none fits."
            )
        measured = replace(records, table=table).take(~beyond)
        if np.ptp(own.y[~beyond]):
            measured = screen(
                measured, genotypes, **keep | {"keep_constant": True} if beyond.any() else keep
            )
        return replace(
            measured, table=pd.concat([measured.table, table[beyond]], ignore_index=True)
        )

    def on(self, records: Records) -> Self:
        lower = np.fmax(records.own_numbers(bounds.LOWER), self._least)
        upper = np.fmin(records.own_numbers(bounds.UPPER), self._most)
        own = super().on(records)
        return own.replace(y=np.clip(own.y, lower, upper), lower=lower, upper=upper)

    @property
    def side(self) -> np.ndarray:
        """-1 for a record below its limit, 1 for one above, and 0 for a measurement."""
        return (self.y >= self.upper) * 1.0 - (self.y <= self.lower)

    def rough(self) -> tuple[np.ndarray, np.ndarray]:
        """A record beyond its limit is at its mean there, under a normal for each trial that EM
        fits. The limits themselves would understate the spread."""
        counts, filled, variance = np.bincount(self.trial), self.y, self.y.var()
        for _ in range(_EM_STEPS * bool(variance and self.side.any())):
            means = (np.bincount(self.trial, filled) / counts)[self.trial]
            _, slope, curvature = self.derivatives(means, np.sqrt(variance))
            filled = means + variance * slope
            variance = np.mean((filled - means) ** 2 + variance * (1 - variance * curvature))
            variance = max(variance, 1e-6 * self.y.var())
        return np.where(self.side, filled, self.y), np.zeros(len(self.y))

    def typical(self) -> Self:
        """Its limits are the median ones of the records that lay beyond theirs."""
        lower, upper = (
            np.median(limits[self.side == side]) if side in self.side else side * FAR
            for side, limits in ((-1, self.lower), (1, self.upper))
        )
        return self.replace(y=self.y[:1], lower=np.array([lower]), upper=np.array([upper]))

    def nearest(self, values: np.ndarray) -> np.ndarray:
        return np.clip(values, self.lower, self.upper)

    def intervals(self) -> tuple[np.ndarray, np.ndarray]:
        return np.where(self.side < 0, -np.inf, self.y), np.where(self.side > 0, np.inf, self.y)

    @property
    def outcomes(self) -> dict[str, float]:
        lower, upper = self.lower.max(), self.upper.min()
        below = {f"<{lower:g}": lower} if lower > -FAR else {}
        if upper == FAR:
            return below | {"measured": np.inf}
        return below | {"measured": np.nextafter(upper, -np.inf), f">{upper:g}": np.inf}

    def value_of(self, typed: str) -> float:
        return super().value_of(re.sub(f"^({bounds.BELOW}|{bounds.ABOVE})", "", typed))

    def statistics(self, records: np.ndarray) -> dict[str, np.ndarray]:
        return {"share beyond a limit": abs(self.replace(y=records).side).mean(axis=1)}

    def log_density(self, predictor: Any, sigma: Any, **values: Any) -> np.ndarray:
        value, beyond = super().log_density(predictor, sigma), self.side != 0
        value[..., beyond] = log_ndtr((self.side * (predictor - self.y) / sigma)[..., beyond])
        return value

    def derivatives(self, predictor: Any, sigma: Any, **values: Any) -> Derivatives:
        value, side = self.log_density(predictor, sigma), self.side
        z = side * (predictor - self.y) / sigma
        ratio = np.exp(-0.5 * z * z - LOG_ROOT_2PI - value * abs(side))
        slope = np.where(side, side * ratio, (self.y - predictor) / sigma) / sigma
        return value, slope, np.where(side, ratio * (ratio + z), 1) / sigma**2

    def cdf(self, at: Any, predictor: Any, sigma: Any, **values: Any) -> np.ndarray:
        return np.where(at >= self.upper, 1, ndtr((at - predictor) / sigma) * (at >= self.lower))

    def draw(
        self, predictor: Any, sigma: Any, rng: np.random.Generator, **values: Any
    ) -> np.ndarray:
        return np.clip(rng.normal(predictor, sigma), self.lower, self.upper)

    def moments(self, predictor: Any, sigma: Any, **values: Any) -> tuple[np.ndarray, np.ndarray]:
        """Those of a record that is taken at its limit."""
        low, high = (self.lower - predictor) / sigma, (self.upper - predictor) / sigma
        below, above = ndtr(low), ndtr(-high)
        at_low, at_high = (np.exp(-0.5 * end * end - LOG_ROOT_2PI) for end in (low, high))
        mean = low * below + high * above + at_low - at_high
        square = 1 + (low**2 - 1) * below + (high**2 - 1) * above + low * at_low - high * at_high
        return predictor + sigma * mean, sigma**2 * np.maximum(square - mean**2, 0)

    def typed(self, values: np.ndarray) -> pd.Series:
        signs = np.array(["", ">", "<"])[self.replace(y=values).side.astype(int)]
        return pd.Series([f"{sign}{value:.6g}" for sign, value in zip(signs, values, strict=True)])

    def __str__(self) -> str:
        below, above = (self.side < 0).sum(), (self.side > 0).sum()
        return f"{self.keyword}; {below:,} records are below a limit, and {above:,} above"
