"""What the families of counts share."""

from typing import Any

import numpy as np
from scipy.special import digamma, gammaln, zeta

from bayesgp.io.records import Records

_STIRLING_FROM, _MOST = 1000, 1e12


def rising(x: Any, count: Any, order: int = 0) -> np.ndarray:
    """log(Γ(x + count) / Γ(x)), or its derivative of this `order` (1 or 2) in log x.

    Little overdispersion makes x huge, and the difference would lose every digit. Stirling's
    series then gives it directly.
    """
    if np.max(x, initial=0) <= _STIRLING_FROM:
        return _directly(x, count, order)
    x, count = np.broadcast_arrays(x, count)
    result, large = np.empty(x.shape), x > _STIRLING_FROM
    for where, form in ((~large, _directly), (large, _by_series)):
        result[where] = form(x[where], count[where], order)
    return result


def _directly(x: np.ndarray, k: np.ndarray, order: int) -> np.ndarray:
    if not order:
        return gammaln(x + k) - gammaln(x)
    first = x * (digamma(x + k) - digamma(x))
    return first if order == 1 else first + x * x * (zeta(2, x + k) - zeta(2, x))


def _by_series(x: np.ndarray, k: np.ndarray, order: int) -> np.ndarray:
    log_ratio, share, rest = np.log1p(k / x), k / (x + k), x / (x + k)
    if not order:
        return (x + k - 0.5) * log_ratio + k * (np.log(x) - 1) - share / (12 * x)
    if order == 1:
        return x * log_ratio + share / 2 + (1 - rest**2) / (12 * x)
    return x * (log_ratio - share) - share * rest / 2 + (2 * rest**3 - rest**2 - 1) / (12 * x)


def require_counts(records: Records, values: np.ndarray, way_out: str, column: str = "") -> None:
    """Refuse the `records` unless their `values`, or those of a `column`, are whole and not
    negative."""
    wrong = (values < 0) | (values > _MOST) | (abs(values - values.round()) > 1e-9)
    records.refuse(wrong, f"is not a count. {way_out}", column)
