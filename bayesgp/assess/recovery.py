"""One simulated data set: how well the posterior and REML recover its truth."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesgp.assess.result import pooled
from bayesgp.errors import ConvergenceError, InputError
from bayesgp.inference.chains import Draws, Settings
from bayesgp.inference.estimate import Reml
from bayesgp.inference.line_values import LineTerms
from bayesgp.inference.posterior import Posterior, effects_on
from bayesgp.inference.shares import derived
from bayesgp.inference.traits.estimate import MultiTraitReml, estimate_any, parameter_table
from bayesgp.model.parameters import flattened
from bayesgp.model.traits.covariances import correlations_of
from bayesgp.solvers.traits.joint import AnyModel, JointModel

type Sampler = Callable[[Any, np.random.Generator], np.ndarray]
"""For a model of simulated records: draws × terms of σ², in the trait's units. For a joint model,
the columns are the rows of its `covariances` table."""
type _Quantities = dict[tuple[str, str], np.ndarray]  # by trait and name; the last axis is lines

LEVELS = np.array([0.5, 0.8, 0.95])
COVERED = [f"covered{level:.0%}" for level in LEVELS]
RANKS = 100
KEYS = ["trait", "quantity"]
_TOTAL, _HERITABILITY = "line value: total", "heritability"


@dataclass(frozen=True, eq=False)
class Outcome:
    """One simulation's part of the tables of `Calibration`."""

    scores: pd.DataFrame  # for each quantity and method
    ranks: pd.DataFrame
    estimates: pd.DataFrame
    line_estimates: pd.DataFrame


def check_simulation(
    model: AnyModel,
    theta: np.ndarray,
    values: np.ndarray,
    sampler: Settings | Sampler,
    rng: np.random.Generator,
) -> Outcome:
    """Fit a `model` of simulated records, given their true `theta` and line `values`. Each table
    has a first column `trait`."""
    draws = _sample(model, sampler, rng)
    ((true_model, _),) = model.by_draw(*model.split(theta[None]))
    scales = np.array([term.scale for term in true_model.terms])
    truths = _scalars(model, theta[None], scales)
    samples = _scalars(model, draws["theta"] * model.theta_units, draws.get("scales", scales))
    scalars = list(truths)
    truths |= _line_values(model, values[None])
    samples |= _line_values(model, draws["values"].reshape(-1, *values.shape))
    by_reml: _Quantities = {}
    with suppress(ConvergenceError):
        by_reml = _by_reml(estimate_any(model))

    scores, ranks, moments = [], [], {}
    thinned = np.linspace(0, len(draws["theta"]) - 1, RANKS - 1).astype(int)
    line = rng.integers(values.shape[2])  # one line, so that the simulations' ranks are independent
    for key, (truth,) in truths.items():
        sample, column = samples[key], line % len(truth)
        ranks.append((*key, int((sample[thinned, column] < truth[column]).sum())))
        mean, sd = by_reml.get(key, np.full((2, len(truth)), np.nan))
        moments[key] = np.column_stack([truth, sample.mean(axis=0), sample.std(axis=0), mean, sd])
        if key[1] != _HERITABILITY:
            scores.append((*key, "posterior", *_score(truth, sample.mean(0), *_intervals(sample))))
            if key in by_reml:
                margin = np.outer(ndtri(0.5 + LEVELS / 2), sd)
                scores.append((*key, "reml", *_score(truth, mean, mean - margin, mean + margin)))
    true_loglik = model.full_likelihood.value(theta / model.theta_units)
    ranks.append(("", "log-likelihood", int((draws["loglik"][thinned] < true_loglik).sum())))

    def table(keys: list[tuple[str, str]], index: pd.MultiIndex) -> pd.DataFrame:
        columns = ["truth", "posterior", "posterior_sd", "reml", "reml_se"]
        return pd.DataFrame(np.vstack([moments[key] for key in keys]), index, columns).reset_index()

    traits = [part.trait for part in model.parts]
    lines = pd.MultiIndex.from_product([traits, model.genome.lines], names=["trait", "line"])
    return Outcome(
        pd.DataFrame(scores, columns=[*KEYS, "method", "bias", "rmse", "width", *COVERED]),
        pd.DataFrame(ranks, columns=[*KEYS, "rank"]),
        table(scalars, pd.MultiIndex.from_tuples(scalars, names=KEYS)),
        table([(trait, _TOTAL) for trait in traits], lines),
    )


def _sample(model: AnyModel, sampler: Settings | Sampler, rng: np.random.Generator) -> Draws:
    if isinstance(sampler, Settings):
        return pooled(Posterior(model, rng).everything(sampler))
    if model.parameters:
        raise InputError("A sampler of your own gives variances only, and these terms have more.")
    thetas, size = np.asarray(sampler(model, rng), dtype=float), len(model.theta_units)
    if thetas.shape[1:] != (size,) or len(thetas) < RANKS:
        raise InputError(f"A sampler must return {RANKS} or more rows of {size} variances.")
    thetas = thetas / model.theta_units
    return effects_on(model, model.likelihood)(thetas, rng) | {"theta": thetas}


def _scalars(model: AnyModel, thetas: np.ndarray, scales: np.ndarray) -> _Quantities:
    """For rows of θ in the traits' units, and the terms' `scales` there: each trait's variances,
    parameters and heritability, and each term's correlations."""
    entries, parameters = model.split(thetas)
    found: _Quantities = {}
    for part, places in zip(model.parts, model.variance_places, strict=True):
        own = {
            t.name: entries[:, p] for t, p in zip(model.terms, places, strict=True) if not t.held
        }
        with np.errstate(invalid="ignore"):  # with no genetic variance, its shares are undefined
            heritability = derived(model.terms, entries[:, places], scales)[_HERITABILITY][1]
        own |= flattened(parameters) | {_HERITABILITY: heritability}
        found |= {(part.trait, name): column for name, column in own.items()}
    if isinstance(model, JointModel):
        correlations = model.covariances.entries(
            correlations_of(model.covariances.matrices(thetas))
        )
        for row, column in zip(parameter_table(model).itertuples(), correlations.T, strict=True):
            if row.trait1 != row.trait2:
                found[_correlation(row.term, row)] = column
    return {key: column[:, None] for key, column in found.items()}


def _correlation(term: str, pair: Any) -> tuple[str, str]:
    return f"{pair.trait1} and {pair.trait2}", f"correlation: {term}"


def _line_values(model: AnyModel, values: np.ndarray) -> _Quantities:
    """The total, and each of several terms, from rows × traits × `LineTerms` × lines."""
    terms = LineTerms(model)
    parts = [term.name for term in terms.random if term in model.terms]
    return {
        (part.trait, f"line value: {name}"): values[:, place, terms.names.index(name)]
        for place, part in enumerate(model.parts)
        for name in [*parts * (len(parts) > 1), "total"]
    }


def _by_reml(fit: Reml | MultiTraitReml) -> _Quantities:
    """Each quantity's estimates and standard errors. Several traits have no lines' values."""
    model, scales = fit.model, np.array([term.scale for term in fit.model.terms])
    found = _scalars(model, np.stack([fit.estimates, fit.errors]), scales)  # right for variances
    for part in model.parts:
        found[part.trait, _HERITABILITY][1] = np.nan
    if isinstance(fit, MultiTraitReml):
        for term in model.terms:
            for row in fit.correlations(term.name).itertuples():
                found[_correlation(term.name, row)] = np.array([[row.reml], [row.reml_se]])
        return found
    for name, *pair in fit.parameters().itertuples(index=False):
        found[model.trait, name] = np.c_[pair]
    return found | _line_values(model, np.stack([[fit.solved.means], [fit.solved.errors**0.5]]))


def _intervals(sample: np.ndarray) -> np.ndarray:
    """The lower and upper ends at each level. The k-th of n draws has k/(n + 1) of the
    distribution below it, on average."""
    order = np.clip((len(sample) + 1) * (0.5 + np.outer([-0.5, 0.5], LEVELS)) - 1, 0, None)
    ordered, below, fraction = np.sort(sample, axis=0), order.astype(int), order[..., None] % 1
    return ordered[below] * (1 - fraction) + ordered[below + 1] * fraction


def _score(truth: np.ndarray, mean: np.ndarray, low: np.ndarray, high: np.ndarray) -> list[float]:
    """The bias, the mean squared error, the widest interval's width, and each one's coverage."""
    error, covered = mean - truth, (low <= truth) & (truth <= high)
    return [error.mean(), (error**2).mean(), (high - low)[-1].mean(), *covered.mean(axis=1)]
