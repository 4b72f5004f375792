"""A cheap likelihood that holds while any of many terms comes and goes.

It has the form of `WideSurrogate`: classes of contrasts with variances v_b = a_b·θ, and

    -2 log L = const + Σ_b (n_b log v_b + S_b / v_b).

A random search for the a_b misses too much among twenty terms. Here all of a, n and S are fitted
to exact values and gradients, by L-BFGS on their logs.
"""

from contextlib import suppress

import numpy as np

from bayesgp import cores
from bayesgp.solvers.likelihood import Derivatives, Likelihood

_CLASSES = 5  # for each term
_ITERATIONS = 1200


class FittedSurrogate:
    """Maps rows of θ to log-likelihoods, up to a constant, once `learn` has been called."""

    def __init__(self, likelihood: Likelihood) -> None:
        self._likelihood, self._known = likelihood, list[tuple[np.ndarray, Derivatives]]()
        self._table = np.empty(0)  # a column for each class: a, then n and S

    def __call__(self, thetas: np.ndarray) -> np.ndarray:
        variances, (counts, sums) = thetas @ self._table[:-2], self._table[-2:]
        return -0.5 * (np.log(variances) @ counts + 1 / variances @ sums)

    def learn(self, thetas: np.ndarray, rng: np.random.Generator) -> None:
        """Fit to the exact likelihood at these θ and all earlier ones."""
        from scipy.optimize import minimize

        self._known += filter(None, cores.spread(self._evaluate, thetas))
        thetas = np.array([theta for theta, _ in self._known])
        values = np.array([here.value for _, here in self._known])
        gradients = np.array([here.gradient for _, here in self._known])
        if not self._table.size:
            self._table = self._first_table(*self._known[values.argmax()], rng)
        fall = np.maximum(np.quantile(values, 0.7) - values, 0)
        trust = (1 + (fall / 15) ** 2) ** -2.0  # hopeless θ must not spoil the fit to the rest
        # A gradient's error counts as the error that it makes over a likely step of its variance.
        weights = trust[:, None] * ((thetas + 0.3 * thetas.mean(axis=0)) / 2) ** 2
        data = thetas, -2 * values, -2 * gradients, trust, weights
        start, options = np.log(self._table).ravel(), {"maxiter": _ITERATIONS}
        found = minimize(_misfit, start, data, "L-BFGS-B", jac=True, options=options)
        self._table = np.exp(found.x.clip(-50, 50)).reshape(self._table.shape)

    def _first_table(
        self, theta: np.ndarray, here: Derivatives, rng: np.random.Generator
    ) -> np.ndarray:
        """Classes of one size and a variance of 1 at `theta`, each led by one term."""
        classes = _CLASSES * len(theta)
        loadings = np.exp(rng.standard_normal((len(theta), classes)))
        loadings[np.arange(classes) % len(theta), np.arange(classes)] *= 20
        loadings *= np.maximum(here.traces, 1e-6)[:, None]
        sizes = np.full((2, classes), self._likelihood.df / classes)
        return np.vstack([loadings / (theta @ loadings), sizes])

    def _evaluate(self, theta: np.ndarray) -> tuple[np.ndarray, Derivatives] | None:
        with suppress(np.linalg.LinAlgError):
            return theta, self._likelihood.derivatives(theta)
        return None


def _misfit(
    logs: np.ndarray,
    thetas: np.ndarray,
    deviances: np.ndarray,
    slopes: np.ndarray,
    trust: np.ndarray,
    weights: np.ndarray,
) -> tuple[float, np.ndarray]:
    """Half the weighted squared error in -2 log L and in its slopes; and the gradient of that."""
    table = np.exp(logs).reshape(thetas.shape[1] + 2, -1)
    loadings, (counts, sums) = table[:-2], table[-2:]
    precisions = 1 / (thetas @ loadings)
    log_variances, squares = -np.log(precisions), precisions**2
    first = counts * precisions - sums * squares  # the derivatives in v
    second = squares * (2 * sums * precisions - counts)
    errors = log_variances @ counts + precisions @ sums - deviances
    errors -= np.average(errors, weights=trust)
    slope_errors = first @ loadings.T - slopes
    by_value, by_slope = trust * errors, weights * slope_errors
    by_first = by_slope @ loadings
    gradient = [
        thetas.T @ (by_value[:, None] * first + by_first * second) + by_slope.T @ first,
        by_value @ log_variances + (by_first * precisions).sum(axis=0),
        by_value @ precisions - (by_first * squares).sum(axis=0),
    ]
    loss = (by_value @ errors + np.vdot(by_slope, slope_errors)) / 2
    return float(loss), (np.vstack(gradient) * table).ravel()
