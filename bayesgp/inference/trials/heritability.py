"""The heritability of a plot in a model of trials, defined as `blues` defines it.

    h² = V / (V + other terms + noise)

V is the variance of the genetic values among the lines that have records. It is not σ² times the
kernel's scale, which can be far larger where the markers miss some of the lines' differences. The
noise is the residual and line × environment on the common scale, as a mean over the plots of the
typical trials. The layout's effects do not count.
"""

import numpy as np

from bayesgp.inference.line_values import LineTerms
from bayesgp.inference.trials.mode import trial_mode
from bayesgp.model.definition import Definition
from bayesgp.model.trial_variables import TrialVariables
from bayesgp.solvers.units import ThinFactor
from bayesgp.terms.kind import Kind


def plot_variances(
    model: Definition, values: np.ndarray, explained: np.ndarray, logs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each draw, V and the whole denominator. The draws are of the `values` of `LineValues`, of
    the variance that each term is expected to have `explained`, and of the trials' `logs`."""
    places = [place for place, term in enumerate(LineTerms(model).random) if term.genetic]
    genetic = sum(values[:, place] for place in places) ** 2 @ model.layout.centre
    return genetic, genetic + _rest(model, explained, logs)


def reml_heritability(model: Definition) -> float:
    """At REML's estimates, with V as its expectation given the records: the BLUPs' variance plus
    their mean error variance."""
    mode, layout = trial_mode(model), model.layout
    at, theta, lines = mode.held, mode.theta, layout.phenotyped
    pairs = [(own, t.kernel) for t, own in zip(model.terms, theta, strict=True) if t.genetic]
    if isinstance(at.factor, ThinFactor):
        ((own, kernel),) = pairs
        mean = at.factor.whiten(kernel.times(layout.centre)[None, lines])
        gained = own**2 * (at.factor.explained(kernel, lines)[lines].mean() - np.vdot(mean, mean))
    else:
        matrix = sum(own * kernel.block(lines) for own, kernel in pairs)
        cross = (matrix - np.mean(matrix, axis=0))[:, np.searchsorted(lines, layout.unit_line)]
        gained = np.sum(at.factor.whiten(cross) ** 2) / len(lines)
    duals = layout.by_line(np.vstack([at.dual, at.gain]))
    found = np.var(sum(own * kernel.times(duals)[:, lines] for own, kernel in pairs), axis=1).sum()
    explained = theta * [term.scale for term in model.terms]
    genetic = explained @ [term.genetic for term in model.terms] + found - gained
    rest = _rest(model, explained * model.variance_unit, mode.own_logs) / model.variance_unit
    return float(genetic / (genetic + rest))


def _rest(model: Definition, explained: np.ndarray, logs: np.ndarray) -> np.ndarray:
    counted = [
        not term.genetic and term.kind is not Kind.DESIGN for term in model.layout.kernel_terms
    ]
    return explained[..., : len(counted)] @ counted + _noise(model.trial_variables, logs)


def _noise(of: TrialVariables, logs: np.ndarray) -> np.ndarray:
    trials, values = of.trials, np.exp(of.common(logs) + of.log_units)
    shares = trials.typical / trials.typical[trials.trial].sum()
    residual = values[..., 0] @ (shares * np.bincount(trials.trial, 1 / trials.weight))
    return residual + values[..., 1] @ (shares * np.bincount(trials.trial)) * trials.cell_term
