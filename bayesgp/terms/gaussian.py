"""The Gaussian kernel of the markers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesgp.errors import InputError
from bayesgp.terms.additive import Additive
from bayesgp.terms.kind import Kind
from bayesgp.terms.log_normal import LogNormal
from bayesgp.terms.pairs import Pairs
from bayesgp.terms.term import Term

BANDWIDTH = "gaussian_bandwidth"
_ENDS = 0.02, 80.0  # beyond these bandwidths K would overflow or be lost to rounding
_STEP = 0.15  # between the log bandwidths once they are `rounded`


class Correlation(Term):
    """Relationships scaled to a diagonal of one: by default, those `of` all the markers."""

    def __init__(self, of: Term | None = None) -> None:
        super().__init__("correlation", Kind.ADDITIVE)
        self._of = of or Additive()

    def covariance(self, pairs: Pairs) -> np.ndarray:
        if pairs.columns is None:
            return np.ones(pairs.shape)
        whole = self._of
        if pairs.columns is pairs.rows:
            rows = columns = np.diag(pairs.covariance(whole)).astype(float)
        else:
            both = pairs.rows, pairs.columns
            rows, columns = (Pairs(pairs.sets, lines).covariance(whole) for lines in both)
        return pairs.covariance(whole) / np.sqrt(np.outer(rows, columns))


class Gaussian(Term):
    """Interactions of all orders, from a Gaussian kernel whose bandwidth h is sampled.

    Scale each line's marker scores to unit length. Two lines with `Correlation` r are then
    d² = 2(1 - r) apart, and the Gaussian kernel is

        exp(-h d²/2) = exp(-h) (1 + hr + (hr)²/2 + ...).

    The constant belongs to the intercept. The linear part hr is an additive kernel, so it joins the
    model's additive terms, and a model that has none from markers is given `G`. This term is the
    rest of the series, scaled to a diagonal of one. A small h gives pairwise epistasis, and a large
    one makes only the closest relatives alike.

    Parameters
    ----------
    bandwidth, spread
        The prior of h is log-normal, with this median and this standard deviation of log h.

    Examples
    --------
    >>> Gaussian()
    <Gaussian term 'gaussian': epistatic>
    """

    keyword = "gaussian"
    correlation = Correlation()

    def __init__(self, bandwidth: float = 2.0, spread: float = 0.7) -> None:
        if not (0.2 <= bandwidth <= 10 and 0 < spread <= 1):
            raise InputError(
                "A Gaussian kernel takes a bandwidth from 0.2 to 10 and a positive spread of at "
                f"most 1, not {bandwidth} and {spread}."
            )
        prior = LogNormal(bandwidth, spread)
        super().__init__("gaussian", Kind.EPISTATIC, priors={BANDWIDTH: prior})

    @staticmethod
    def of(correlation: np.ndarray, values: Mapping[str, Any]) -> Any:
        """K, elementwise and in the precision of `correlation`, at the bandwidth in `values`."""
        h = values[BANDWIDTH]
        symbolic = hasattr(h, "owner")
        h = h.clip(*_ENDS) if symbolic else correlation.dtype.type(np.clip(h, *_ENDS))
        linear = h * correlation
        rest = np.exp(linear)  # changed in place, since a sampler does this for every draw
        rest -= linear
        rest -= 1
        rest *= 1 / (np.exp(h) - h - 1)
        return rest

    def covariance(self, pairs: Pairs) -> Any:
        return self.of(pairs.covariance(self.correlation), pairs.parameters)

    def in_numbers(self, pairs: Pairs, values: Mapping[str, Any], dtype: type) -> np.ndarray:
        if (key := (Correlation, dtype)) not in pairs.known:
            pairs.known[key] = pairs.covariance(self.correlation).astype(dtype, copy=False)
        return self.of(pairs.known[key], values)

    def rounded(self, draws: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        return {**draws, BANDWIDTH: np.exp(_STEP * np.round(np.log(draws[BANDWIDTH]) / _STEP))}

    def needs(self, others: list[Term]) -> list[Term]:
        sampled = any(isinstance(term, Additive) and term.held is None for term in others)
        return [] if sampled else [Additive()]
