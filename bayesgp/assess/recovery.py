"""One simulated trait: how well the posterior and REML recover its truth."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesgp.assess.result import pooled
from bayesgp.errors import ConvergenceError, InputError
from bayesgp.inference.chains import Draws, Settings
from bayesgp.inference.effects import Conditional
from bayesgp.inference.estimate import estimate
from bayesgp.inference.line_values import LineTerms
from bayesgp.inference.posterior import Posterior
from bayesgp.inference.shares import derived
from bayesgp.model.parameters import flattened
from bayesgp.solvers.mixed import MixedModel

type Sampler = Callable[[MixedModel, np.random.Generator], np.ndarray]
"""For a model of simulated records: draws × terms of σ², in the trait's units."""

LEVELS = np.array([0.5, 0.8, 0.95])
COVERED = [f"covered{level:.0%}" for level in LEVELS]
RANKS = 100
_TOTAL = "line value: total"


@dataclass(frozen=True, eq=False)
class Outcome:
    """One simulation's part of the tables of `Calibration`."""

    scores: list[dict]  # for each quantity and method
    ranks: dict[str, int]
    estimates: pd.DataFrame
    line_estimates: pd.DataFrame


def check_simulation(
    model: MixedModel,
    theta: np.ndarray,
    values: np.ndarray,
    sampler: Settings | Sampler,
    rng: np.random.Generator,
) -> Outcome:
    """Fit a model of simulated records, given their true `theta` and line `values`."""
    draws, terms = _sample(model, sampler, rng), LineTerms(model)
    sampled, parameters = model.split(draws["theta"] * model.theta_units)
    (variances,), true_parameters = model.split(theta[None])
    ((true_model, _),) = model.by_draw(variances[None], true_parameters)
    free = {term.name: place for place, term in enumerate(model.terms) if term.held is None}
    parts = [term.name for term in terms.random if term in model.terms]
    line_terms = {f"line value: {name}": name for name in [*parts * (len(parts) > 1), "total"]}
    truths = {name: variances[[place]] for name, place in free.items()}
    samples = {name: sampled[:, [place]] for name, place in free.items()}
    truths |= flattened(true_parameters)
    samples |= {name: column[:, None] for name, column in flattened(parameters).items()}
    scalars = [*truths, "heritability"]
    for quantity, name in line_terms.items():
        place = terms.names.index(name)
        truths[quantity], samples[quantity] = values[place], draws["values"][:, place]
    scores = [
        _score(name, "posterior", truths[name], sample.mean(axis=0), *_intervals(sample))
        for name, sample in samples.items()
    ]

    reml: dict[str, np.ndarray] = {}  # each quantity's estimates and standard errors
    with suppress(ConvergenceError):
        fit = estimate(model)
        own, lines = np.stack([fit.estimates, np.sqrt(np.diag(fit.covariance))]), fit.lines()
        reml = {name: own[:, [place]] for name, place in free.items()}
        reml |= {name: np.c_[pair] for name, *pair in fit.parameters().itertuples(index=False)}
        for quantity, name in line_terms.items():
            reml[quantity] = lines.loc[lines["term"] == name, ["mean", "sd"]].to_numpy().T
        for name, (mean, sd) in reml.items():
            margin = np.outer(ndtri(0.5 + LEVELS / 2), sd)
            scores.append(_score(name, "reml", truths[name], mean, mean - margin, mean + margin))
        reml["heritability"] = np.array([_heritability(fit.model, fit.estimates[None]), [np.nan]])
    truths["heritability"] = _heritability(true_model, variances[None])
    samples["heritability"] = _heritability(model, sampled, draws.get("scales"))[:, None]

    thinned = np.linspace(0, len(sampled) - 1, RANKS - 1).astype(int)
    ranks, line = {}, rng.integers(values.shape[1])
    for name, truth in truths.items():
        column = line % len(truth)  # one line, so that the simulations' ranks are independent
        ranks[name] = int((samples[name][thinned, column] < truth[column]).sum())
    true_loglik = model.full_likelihood.value(theta / model.theta_units)
    ranks["log-likelihood"] = int((draws["loglik"][thinned] < true_loglik).sum())

    def table(label: str, labels: list[str], quantities: list[str]) -> pd.DataFrame:
        blocks = []
        for name in quantities:
            posterior = samples[name].mean(axis=0), samples[name].std(axis=0)
            by_reml = reml.get(name, np.full_like(posterior, np.nan))
            blocks.append(np.vstack([truths[name], posterior, by_reml]).T)
        columns = ["truth", "posterior", "posterior_sd", "reml", "reml_se"]
        return pd.DataFrame(np.vstack(blocks), pd.Index(labels, name=label), columns).reset_index()

    by_line = table("line", list(model.genome.lines), [_TOTAL])
    return Outcome(scores, ranks, table("quantity", scalars, scalars), by_line)


def _sample(model: MixedModel, sampler: Settings | Sampler, rng: np.random.Generator) -> Draws:
    if isinstance(sampler, Settings):
        return pooled(Posterior(model, rng).everything(sampler))
    if model.parameters:
        raise InputError("A sampler of your own gives variances only, and these terms have more.")
    thetas = np.asarray(sampler(model, rng), dtype=float) / model.variance_unit
    if thetas.shape[1:] != (len(model.terms),) or len(thetas) < RANKS:
        raise InputError(f"A sampler must return {RANKS} or more rows of one variance a term.")
    return Conditional(model, model.likelihood, np.float64)(thetas, rng) | {"theta": thetas}


def _heritability(
    model: MixedModel, variances: np.ndarray, scales: np.ndarray | None = None
) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # with no genetic variance, its shares are undefined
        return derived(model.terms, variances, scales)["heritability"][1]


def _intervals(sample: np.ndarray) -> np.ndarray:
    """The lower and upper ends at each level. The k-th of n draws has k/(n + 1) of the
    distribution below it, on average."""
    order = np.clip((len(sample) + 1) * (0.5 + np.outer([-0.5, 0.5], LEVELS)) - 1, 0, None)
    ordered, below, fraction = np.sort(sample, axis=0), order.astype(int), order[..., None] % 1
    return ordered[below] * (1 - fraction) + ordered[below + 1] * fraction


def _score(
    name: str, method: str, truth: np.ndarray, mean: np.ndarray, low: np.ndarray, high: np.ndarray
) -> dict:
    covered = ((low <= truth) & (truth <= high)).mean(axis=1)
    row = {"quantity": name, "method": method, "bias": (mean - truth).mean()}
    row |= {"rmse": ((mean - truth) ** 2).mean(), "width": (high - low)[-1].mean()}
    return row | dict(zip(COVERED, covered, strict=True))
