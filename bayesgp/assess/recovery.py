"""One simulated data set: how well the posterior and REML recover its truth."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesgp.assess.prior_truths import Truth
from bayesgp.assess.result import pooled, pooled_named
from bayesgp.errors import ConvergenceError, InputError
from bayesgp.families.choice import GAUSSIAN
from bayesgp.inference.chains import Draws, Settings
from bayesgp.inference.estimate import Reml
from bayesgp.inference.line_values import LineTerms
from bayesgp.inference.posterior import effects_on
from bayesgp.inference.samplers import companion, posterior_of
from bayesgp.inference.shares import derived
from bayesgp.inference.traits.estimate import MultiTraitReml, parameter_table
from bayesgp.model.loci import UNLISTED
from bayesgp.model.parameters import flattened
from bayesgp.model.traits.covariances import correlations_of
from bayesgp.model.trial_variables import INTERNAL
from bayesgp.solvers.traits.joint import AnyModel, JointModel

type Sampler = Callable[[Any, np.random.Generator], np.ndarray]
"""For a model of simulated records: draws × terms of σ², in the trait's units. For a joint model,
the columns are the rows of its `covariances` table."""
type _Quantities = dict[tuple[str, str], np.ndarray]  # by trait and name; the last axis is lines

LEVELS = np.array([0.5, 0.8, 0.95])
COVERED = [f"covered{level:.0%}" for level in LEVELS]
RANKS = 100
_MOST_ENTRIES = 64  # of a variable that is checked; longer ones are latent values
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
    model: AnyModel, simulated: Truth, sampler: Settings | Sampler, rng: np.random.Generator
) -> Outcome:
    """Fit a `model` to `simulated` records. Each table has a first column `trait`."""
    model, theta, values = model.with_response(simulated.records), simulated.theta, simulated.values
    draws, named = _sample(model, sampler, rng)
    true_values = {name: np.array([own]) for name, own in simulated.named.items()}
    true_variances, true_parameters = (
        model.split(theta[None])
        if not true_values
        else (theta[None], {name: true_values[name] for name in model.layout.values})
    )
    ((true_model, _),) = model.by_draw(true_variances, true_parameters)
    scales = np.array([term.scale for term in true_model.terms])
    variances, parameters = model.split(draws["theta"] * model.theta_units)
    variances = draws["variances"] if model.loci else variances
    for name in sorted(named.keys() & true_values.keys() - UNLISTED - INTERNAL):
        if named[name][0].size <= _MOST_ENTRIES and np.ptp(named[name], axis=0).all():
            true_parameters[name], parameters[name] = true_values[name], named[name]
    truths = _scalars(model, true_variances, true_parameters, scales)
    samples = _scalars(model, variances, parameters, draws.get("scales", scales))
    scalars = list(truths)
    truths |= _line_values(model, values[None])
    samples |= _line_values(model, draws["values"].reshape(-1, *values.shape))
    by_reml: _Quantities = {}
    with suppress(ConvergenceError):
        found = companion(model) if model.spec.family == GAUSSIAN else None
        by_reml = _by_reml(found) if found else {}

    scores, ranks, moments = [], [], {}
    thinned = np.linspace(0, len(draws["theta"]) - 1, RANKS - 1).astype(int)
    line = rng.integers(values.shape[2])  # one line, so that the simulations' ranks are independent
    for key, (truth,) in truths.items():
        sample, column = samples[key], line % len(truth)
        below, tied = (f(sample[thinned, column], truth[column]).sum() for f in (np.less, np.equal))
        ranks.append((*key, int(below + (rng.integers(tied + 1) if tied else 0))))
        mean, sd = by_reml.get(key, np.full((2, len(truth)), np.nan))
        moments[key] = np.column_stack([truth, sample.mean(axis=0), sample.std(axis=0), mean, sd])
        if key[1] != _HERITABILITY:
            scores.append((*key, "posterior", *_score(truth, sample.mean(0), *_intervals(sample))))
            if key in by_reml:
                margin = np.outer(ndtri(0.5 + LEVELS / 2), sd)
                scores.append((*key, "reml", *_score(truth, mean, mean - margin, mean + margin)))
    if model.marginal:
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


def _sample(
    model: AnyModel, sampler: Settings | Sampler, rng: np.random.Generator
) -> tuple[Draws, Draws]:
    """The pooled draws, and those of any further variables."""
    if isinstance(sampler, Settings):
        chains = posterior_of(model, rng).everything(sampler)
        return pooled(chains), pooled_named(chains)
    if model.parameters or not model.marginal:
        raise InputError("A sampler of your own gives variances only, and this model has more.")
    thetas, size = np.asarray(sampler(model, rng), dtype=float), len(model.theta_units)
    if thetas.shape[1:] != (size,) or len(thetas) < RANKS:
        raise InputError(f"A sampler must return {RANKS} or more rows of {size} variances.")
    thetas = thetas / model.theta_units
    return effects_on(model, model.likelihood)(thetas, rng) | {"theta": thetas}, {}


def _scalars(
    model: AnyModel, entries: np.ndarray, parameters: Draws, scales: np.ndarray
) -> _Quantities:
    """For rows of variances in the traits' units, and the terms' `scales` there: each trait's
    variances, `parameters` and heritability, and each term's correlations."""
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
            correlations_of(model.covariances.matrices(entries))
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
    found = _scalars(model, np.stack([fit.estimates, fit.errors]), {}, scales)
    for part in model.parts:
        found[part.trait, _HERITABILITY][1] = np.nan  # a ratio of errors is not the ratio's error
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
