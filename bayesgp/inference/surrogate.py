"""A likelihood that costs microseconds and agrees with the exact one around the mode.

Write a part of the likelihood as z ~ N(0, V), V = Σ θ_l K_l, with r contrasts. At θ⁰, with
a = V⁻¹z, take t_l = tr(V⁻¹K_l), F_lm = tr(V⁻¹K_l V⁻¹K_m), S = z'a, q_l = a'K_l a and
A_lm = a'K_l V⁻¹K_m a. For any θ let τ = θ·t / r, and bend each axis the way that a single kernel
bends the determinant: with ρ_l = t_l / F_ll, u = ρ log(1 + (θ/τ - θ⁰)/ρ) and d = u + u²/(2ρ),

    log|V|      ≈ const + r log τ + d·t - u'Fu/2
    log z'V⁻¹z  ≈ log S - log τ - d·q/S + u'(A/S - qq'/(2S²))u.

This is exact in the overall scale and to second order in the rest. Contrasts within lines and
between lines have scales of their own, so each is a part; the second is found by subtraction.
"""

import numpy as np

from bayesgp import cores
from bayesgp.model.likelihood import Likelihood


class Surrogate:
    """Maps rows of θ to log-likelihoods, relative to that at `theta`. `known` is the leading block
    of F, if that has been found already."""

    def __init__(
        self,
        likelihood: Likelihood,
        theta: np.ndarray,
        within: Likelihood | None = None,
        known: np.ndarray | None = None,
    ) -> None:
        whole = _moments(likelihood, theta, known)
        if within is None or within.df >= likelihood.df:
            self._parts = [_Part(theta, *whole)]
        else:
            inner = _moments(within, theta)
            between = [a - b for a, b in zip(whole, inner, strict=True)]
            self._parts = [_Part(theta, *inner), _Part(theta, *between)]

    def __call__(self, thetas: np.ndarray) -> np.ndarray:
        return np.sum([part(thetas) for part in self._parts], axis=0)


def _moments(
    likelihood: Likelihood, theta: np.ndarray, known: np.ndarray | None = None
) -> list[np.ndarray]:
    """S, t, q, A and F. F is minus the derivative of t, and a difference costs half of what the
    products of matrices in its definition would."""
    first, second = 0 if known is None else len(known), np.empty((len(theta), len(theta)))
    steps = np.diag(1e-5 * np.maximum(theta, 1e-3 * theta.max()))[first:]
    here, *nearby = cores.spread(likelihood.derivatives, np.vstack([theta, theta + steps]))
    second[first:] = [here.traces - there.traces for there in nearby] / steps.sum(axis=1)[:, None]
    if known is not None:
        second[:first] = np.hstack([known, second[first:, :first].T])
    second = (second + second.T) / 2
    return [np.asarray(here.quadratic), here.traces, here.squares, here.average, second]


class _Part:
    def __init__(
        self,
        theta: np.ndarray,
        total: np.ndarray,
        traces: np.ndarray,
        squares: np.ndarray,
        average: np.ndarray,
        second: np.ndarray,
    ) -> None:
        self._used = used = np.flatnonzero(traces * theta > 1e-9)
        block = np.ix_(used, used)
        self._theta, self._traces, self._second = theta[used], traces[used], second[block]
        self._total, self._contrasts = max(total, 1e-12), self._theta @ self._traces
        self._squares = squares[used] / self._total
        self._bend = average[block] / self._total - np.outer(self._squares, self._squares) / 2
        reach = self._traces / np.maximum(np.diag(self._second), 1e-12)
        self._reach = np.maximum(reach, 1.001 * self._theta)

    def __call__(self, thetas: np.ndarray) -> np.ndarray:
        thetas = thetas[:, self._used]
        scale = thetas @ self._traces / self._contrasts
        u = self._reach * np.log1p((thetas / scale[:, None] - self._theta) / self._reach)
        d = u + u * u / (2 * self._reach)
        determinant = self._contrasts * np.log(scale) + d @ self._traces
        determinant -= 0.5 * np.einsum("ij,ij->i", u @ self._second, u)
        growth = np.exp(np.einsum("ij,ij->i", u @ self._bend, u) - d @ self._squares) / scale
        return -0.5 * (determinant + self._total * (growth - 1))
