"""A likelihood that costs microseconds and agrees with the exact one around the mode.

Write a part of the likelihood as z ~ N(0, V), V = Σ θ_l K_l, with r contrasts. At θ⁰, with
a = V⁻¹z, take t_l = tr(V⁻¹K_l), F_lm = tr(V⁻¹K_l V⁻¹K_m), S = z'a, q_l = a'K_l a and
A_lm = a'K_l V⁻¹K_m a. For any θ let τ = θ·t / r, and warp each axis the way that a single kernel
curves the determinant: with ρ_l = t_l / F_ll, u = ρ log(1 + (θ/τ - θ⁰)/ρ) and d = u + u²/(2ρ),

    log|V|      ≈ const + r log τ + d·t - u'Fu/2
    log z'V⁻¹z  ≈ log S - log τ - d·q/S + u'(A/S - qq'/(2S²))u.

This is exact in the overall scale and to second order in the rest. Contrasts within lines and
between lines have scales of their own, so each is a part; the second is found by subtraction.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from bayesgp import cores
from bayesgp.solvers.likelihood import Derivatives, Likelihood


class Surrogate:
    """Maps rows of θ to log-likelihoods, relative to that at `theta`. `known` is the leading block
    of F, and `here` the derivatives at `theta`, if they have been found already."""

    def __init__(
        self,
        likelihood: Likelihood,
        theta: np.ndarray,
        within: Likelihood | None = None,
        known: np.ndarray | None = None,
        here: Derivatives | None = None,
    ) -> None:
        whole = _moments(likelihood, theta, known, here)
        if within is None or within.df >= likelihood.df:
            self._parts = [_Part(theta, *whole)]
        else:
            inner = _moments(within, theta)
            between = [a - b for a, b in zip(whole, inner, strict=True)]
            self._parts = [_Part(theta, *inner), _Part(theta, *between)]

    def __call__(self, thetas: np.ndarray) -> np.ndarray:
        return np.sum([part(thetas) for part in self._parts], axis=0)


class WideSurrogate:
    """Makes surrogates that stay sensible far from any one θ, as the expansion does not.

    Kernels with the same eigenvectors give classes of contrasts, of variance a_b·θ, and exactly

        log|V| = const + Σ_b n_b log(a_b·θ)        z'V⁻¹z = Σ_b S_b / (a_b·θ).

    Any model is given that form. The n_b and S_b of many candidate classes are fitted to exact
    values and gradients by non-negative least squares, which keeps few of them.
    """

    def __init__(self, likelihood: Likelihood, rng: np.random.Generator) -> None:
        self._likelihood, self._rng = likelihood, rng
        self._known: list[tuple[np.ndarray, Derivatives]] = []

    def fitted(self, thetas: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """A map from rows of θ to log-likelihoods, fitted at these θ and all earlier ones."""
        self._known += filter(None, cores.spread(self._evaluate, thetas))
        if len(self._known) < 2:
            raise np.linalg.LinAlgError("the likelihood could not be evaluated around the mode")
        thetas, freedom = np.array([theta for theta, _ in self._known]), self._likelihood.df
        determinants, quadratics, traces, squares = (
            np.array([getattr(here, name) for _, here in self._known])
            for name in ("determinant", "quadratic", "traces", "squares")
        )
        profile = determinants + freedom * np.log(quadratics)
        excess = np.maximum(profile - np.quantile(profile, 0.3), 0)
        trust = 1 / (1 + (excess / 20) ** 2)  # hopeless θ must not spoil the fit to the rest

        def centred(values: np.ndarray) -> np.ndarray:
            return values - np.average(values, axis=0, weights=trust**2)

        def determinant_terms(classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            variances = thetas @ classes.T
            return centred(np.log(variances)), 1 / variances

        def quadratic_terms(classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            precisions = 1 / (thetas @ classes.T)
            return precisions, precisions**2

        fit = partial(self._fit_classes, thetas, np.vstack([traces, squares]))
        logged, counts = fit(determinant_terms, centred(determinants), traces, trust)
        inverted, sums = fit(quadratic_terms, quadratics, squares, trust * freedom / quadratics)
        return lambda rows: (
            -0.5 * (np.log(rows @ logged.T) @ counts + 1 / (rows @ inverted.T) @ sums)
        )

    def _evaluate(self, theta: np.ndarray) -> tuple[np.ndarray, Derivatives] | None:
        """The form is exact in the overall scale, so only θ's direction counts. Rounding spoils
        the derivatives of very small variances, and tr(PV) = df shows it."""
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            theta = np.maximum(theta / theta.max(), 1e-8)
            here = self._likelihood.derivatives(theta)
            if abs(theta @ here.traces - self._likelihood.df) < 0.01:
                return theta, here
        return None

    def _fit_classes(
        self,
        thetas: np.ndarray,
        classes: np.ndarray,
        terms: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
        values: np.ndarray,
        gradients: np.ndarray,
        trust: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows a_b and their coefficients. `terms` gives θ × classes of each one's value, and
        of its gradient over a_b. Each round tries variations of the classes that were kept."""
        target = (np.c_[values, 0.3 * gradients * thetas] * trust[:, None]).ravel()
        kept = classes = np.maximum(classes, 1e-12 * classes.max(axis=1, keepdims=True))
        for spread in (4, 2, 2, 1, 1, 0.5, 0.25, 0.1):
            varied = self._rng.choice(kept, 200)
            changed = self._rng.random(varied.shape) < self._rng.random((len(varied), 1))
            varied *= np.exp(spread * changed * self._rng.standard_normal(varied.shape))
            classes = np.vstack([classes, varied])
            own, slopes = terms(classes)
            slopes = 0.3 * slopes[:, None] * thetas[:, :, None] * classes.T
            design = np.hstack([own[:, None], slopes]) * trust[:, None, None]
            weights = non_negative_fit(design.reshape(len(target), -1), target)
            kept = classes = classes[weights > 0]
        return classes, weights[weights > 0]


def non_negative_fit(design: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The least-squares coefficients of the design's columns, none of them negative."""
    from scipy.optimize import nnls

    size = np.linalg.norm(design, axis=0)
    gram = design.T @ design / np.outer(size, size)
    root = np.linalg.cholesky(gram + 1e-9 * np.eye(len(gram)))
    projected = np.linalg.solve(root, design.T @ target / size)
    return nnls(root.T, projected, maxiter=30 * len(gram))[0] / size


def _moments(
    likelihood: Likelihood,
    theta: np.ndarray,
    known: np.ndarray | None = None,
    here: Derivatives | None = None,
) -> list[np.ndarray]:
    """S, t, q, A and F. F is minus the derivative of t, and a difference costs half of what the
    products of matrices in its definition would. A single last row follows from Fθ = t."""
    first, second = 0 if known is None else len(known), np.empty((len(theta), len(theta)))
    if here and known is not None and first == len(theta) - 1:
        second[-1, :-1] = (here.traces[:-1] - known @ theta[:-1]) / theta[-1]
        second[-1, -1] = (here.traces[-1] - second[-1, :-1] @ theta[:-1]) / theta[-1]
    else:
        steps = np.diag(1e-5 * np.maximum(theta, 1e-3 * theta.max()))[first:]
        here, *nearby = cores.spread(likelihood.derivatives, np.vstack([theta, theta + steps]))
        second[first:] = [here.traces - there.traces for there in nearby] / steps.sum(1)[:, None]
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
        self._used = used = np.flatnonzero(traces * theta.max() > 1e-9)
        block = np.ix_(used, used)
        self._theta, self._traces, self._second = theta[used], traces[used], second[block]
        self._total, self._contrasts = max(total, 1e-12), self._theta @ self._traces
        self._squares = squares[used] / self._total
        self._curvature = average[block] / self._total - np.outer(self._squares, self._squares) / 2
        ranges = self._traces / np.maximum(np.diag(self._second), 1e-12)
        self._ranges = np.maximum(ranges, 1.001 * self._theta)

    def __call__(self, thetas: np.ndarray) -> np.ndarray:
        thetas = thetas[:, self._used]
        scale = thetas @ self._traces / self._contrasts
        u = self._ranges * np.log1p((thetas / scale[:, None] - self._theta) / self._ranges)
        d = u + u * u / (2 * self._ranges)
        determinant = self._contrasts * np.log(scale) + d @ self._traces
        determinant -= 0.5 * np.einsum("ij,ij->i", u @ self._second, u)
        growth = np.exp(np.einsum("ij,ij->i", u @ self._curvature, u) - d @ self._squares) / scale
        return -0.5 * (determinant + self._total * (growth - 1))
