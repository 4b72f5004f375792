"""Errors with heavy tails, which discount outliers."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaln, digamma, stdtr

from bayesgp.data.extremes import require_one_unit, standard_distances
from bayesgp.data.screen import screen
from bayesgp.families.family import Family
from bayesgp.families.numerical import Derivatives, Gradient
from bayesgp.families.parameter import Parameter
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.records import SCREENED, Records

_GROSS_SDS = 6


class StudentT(Family):
    """Student's t with ν = 2 + `extra_df` degrees of freedom, scaled to have the variance σ².

    With c = σ²(ν - 2) and r = y - predictor, the density is (1 + r²/c)^(-(ν+1)/2) / √c B(½, ν/2).
    """

    keyword = "student_t"

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter("extra_df", np.log(8), 1.25, power=1),)

    def reported(self, level: np.ndarray, **values: np.ndarray) -> dict[str, np.ndarray]:
        return {"degrees_of_freedom": 2 + values["extra_df"], "level": level}

    def distribution(self, predictor: Any, sigma: Any, **values: Any) -> Any:
        import pymc as pm

        df, scale = _shape(sigma, **values)
        return pm.StudentT.dist(df, mu=predictor, sigma=scale)

    def screened(self, records: Records, genotypes: Genotypes, **keep: bool) -> Records:
        """Outliers stay, since the family weighs them. A trial in other units is still refused."""
        kept = screen(records, genotypes, **keep | {"keep_outliers": True})
        if not keep.get("keep_outliers") and SCREENED not in kept.table:
            require_one_unit(kept.table, kept.trait)
        return kept

    def tempered(self) -> np.ndarray:
        """Gross errors would set the priors' scale, so their trial's median stands for them."""
        medians = pd.Series(self.y).groupby(self.trial).transform("median")
        return np.where(abs(standard_distances(self.y, self.trial)) > _GROSS_SDS, medians, self.y)

    def weight(self, predictor: Any, sigma: Any, **values: Any) -> np.ndarray:
        """What each record counts for, given its residual. The weights average 1."""
        df, scale = _shape(sigma, **values)
        return (df + 1) / (df + ((self.y - predictor) / scale) ** 2)

    def log_density(self, predictor: Any, sigma: Any, **values: Any) -> np.ndarray:
        df, width = 2 + values["extra_df"], sigma**2 * values["extra_df"]
        tails = (df + 1) * np.log1p((self.y - predictor) ** 2 / width)
        return -0.5 * (tails + np.log(width)) - betaln(0.5, df / 2)

    def derivatives(self, predictor: Any, sigma: Any, **values: Any) -> Derivatives:
        residual, width = self.y - predictor, sigma**2 * values["extra_df"]
        precision = (values["extra_df"] + 3) / (width + residual**2)
        curvature = precision * (width - residual**2) / (width + residual**2)
        return self.log_density(predictor, sigma, **values), precision * residual, curvature

    def gradient(self, predictor: Any, sigma: Any, point: np.ndarray) -> Gradient:
        extra, residual = np.exp(point), self.y - predictor
        value, slope, _ = self.derivatives(predictor, sigma, extra_df=extra)
        in_sigma, half = slope * residual - 1, 1 + extra / 2
        in_df = digamma(half + 0.5) - digamma(half) - np.log1p(residual**2 / sigma**2 / extra)
        return value, slope, in_sigma, (in_sigma + extra * in_df).sum(axis=-1, keepdims=True) / 2

    def cdf(self, at: Any, predictor: Any, sigma: Any, **values: Any) -> np.ndarray:
        df, scale = _shape(sigma, **values)
        return stdtr(df, (at - predictor) / scale)

    def draw(
        self, predictor: Any, sigma: Any, rng: np.random.Generator, **values: Any
    ) -> np.ndarray:
        df, scale = _shape(sigma, **values)
        return predictor + scale * rng.standard_t(df, np.broadcast(predictor, scale).shape)

    def moments(self, predictor: Any, sigma: Any, **values: Any) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = np.broadcast_arrays(predictor, sigma**2)
        return mean, variance


def _shape(sigma: Any, extra_df: Any) -> tuple[Any, Any]:
    """The degrees of freedom, and the scale."""
    return 2 + extra_df, sigma * (extra_df / (2 + extra_df)) ** 0.5
