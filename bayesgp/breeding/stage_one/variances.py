"""The REML fits of stage 1, each starting from the last: lines random, lines fixed, and then a
residual variance for each environment."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesgp.breeding.stage_one.design import Design, has_copied_replicates
from bayesgp.breeding.stage_one.likelihood import CellMeans, SeriesLikelihood
from bayesgp.data.field_layout import LAYOUT
from bayesgp.data.trial_checks import check_trials, typical_trials
from bayesgp.errors import Note
from bayesgp.inference.reml import Optimum, maximise

FEWEST_RECORDS = 5  # of lines with other records, for an environment's own residual variance
_LEAST_RESIDUAL = 1e-4  # of an environment, relative to the common one
_LEAST_SPREAD, _LEAST_HERITABILITY = 0.2, 0.2  # of the trials' log scales; of one that sets a scale
_EXACT = 1e-8  # a residual variance, relative to the records', that means no error at all


@dataclass(frozen=True, eq=False)
class Variances:
    """The fits, in the trait's unit. Lines and environments are in the order of their names."""

    random: pd.DataFrame
    random_covariance: np.ndarray
    fixed: pd.DataFrame
    trials: pd.DataFrame  # residual, scale, and the columns of `check_trials`
    loglik: float
    blues: np.ndarray
    factors: np.ndarray
    notes: tuple[Note, ...]
    field: pd.DataFrame | None = None  # trend and residual of each plot
    field_variances: pd.DataFrame | None = None  # environment, term, estimate
    rescaled: Optimum | None = None  # `random` on a common scale, if the trials' own differ


def estimate_variances(design: Design, by_environment: bool) -> Variances:
    """Fit the model of a design with no fields, with a residual variance for each trial or all."""
    plots, line = design.plots, design.own["line"]
    environment, names = design.trial, design.trial_names
    centre, scale = plots["value"].mean(), plots["value"].std()
    value = ((plots["value"] - centre) / scale).to_numpy()
    trials = CellMeans(value, environment, [*design.shared.values()], [*design.own.values()])
    terms = [*design.shared, *design.own, *["line_by_environment"] * design.cell_term, "residual"]
    # The `noise` of `SeriesLikelihood`, with a residual variance for each trial, or a common one.
    each = np.eye(1 + len(names))[:, 1 - design.cell_term :]
    common = np.c_[each[:, : int(design.cell_term)], each[:, int(design.cell_term) :].sum(axis=1)]

    trial_means = np.bincount(environment, value) / np.bincount(environment)
    within = np.var(value - trial_means[environment])
    shared = len(design.shared)
    start = np.full(len(terms), max(within, _EXACT) / (len(terms) - shared))
    start[:shared] = max(1 - within, 0.01) / max(shared, 1)
    lower = np.append(np.zeros(len(terms) - 1), _EXACT)
    random = maximise(SeriesLikelihood(trials, common, fixed_lines=False), start, lower)
    random_table, random_lower = _table(terms, random, scale), lower

    del terms[shared]
    held = [term for term, codes in design.shared.items() if _nested(line, codes)]
    notes = []
    if held:
        message = "No line spans two levels of these terms, so their variances take lines as random"
        notes.append(Note("terms", message, (*held,)))
    free, lower = ~np.isin(terms, held), lower[1:]
    likelihood = SeriesLikelihood(trials, common, fixed_lines=True)
    fixed = maximise(likelihood, np.delete(random.theta, shared), lower, free)
    if by_environment:
        pooled, too_few = fixed.theta[-1], _too_few_records(plots, line, environment)
        repeats = np.append(np.ones(len(terms) - 1, dtype=int), len(names))
        free = np.append(free[:-1], ~too_few)
        lower[-1] = _LEAST_RESIDUAL * pooled
        likelihood = SeriesLikelihood(trials, each, fixed_lines=True)
        fixed = maximise(likelihood, fixed.theta.repeat(repeats), lower.repeat(repeats), free)
        terms[-1:] = [f"residual[{name}]" for name in names]
        low = fixed.theta[-len(names) :] <= lower[-1]
        for which, message in (
            (too_few, "have too few distinct records for their own residual variance, and keep the "
             "common one"),
            (low, "have a residual variance of nearly zero, and so weigh heavily (--residuals one "
             "weighs all plots alike)"),
        ):  # fmt: skip
            if which.any():
                notes.append(Note("residuals", f"These environments {message}", (*names[which],)))

    blues, own, shared_factors = likelihood.estimates(fixed.theta)
    residuals = fixed.theta[-len(names) :] if by_environment else fixed.theta[-1].repeat(len(names))
    effects = dict(zip(design.shared, likelihood.shared_effects(fixed.theta), strict=True))
    blocks = sum(effects[term][design.shared[term]] for term in LAYOUT if term in effects)
    checks = check_trials(
        environment, line, plots["value"].to_numpy(), scale * blocks, residuals * scale**2
    )
    deviations, rescaled = value - trial_means[environment], None
    if by_environment and (scales := _unequal_scales(deviations, environment, checks)) is not None:
        value = trial_means[environment] + deviations / scales[environment]
        trials = CellMeans(value, environment, [*design.shared.values()], [*design.own.values()])
        on_one_scale = SeriesLikelihood(trials, common, fixed_lines=False)
        rescaled = maximise(on_one_scale, random.theta, random_lower, tolerance=1e-3)
        message = "The trials differ in scale, so heritability is that on a common scale"
        notes.append(Note("scales", message))
    return Variances(
        rescaled=rescaled,
        random=random_table,
        random_covariance=random.covariance * scale**4,
        fixed=_table(terms, fixed, scale),
        trials=checks.assign(residual=residuals * scale**2, scale=1.0),
        loglik=fixed.loglik - likelihood.df * np.log(scale),
        blues=centre + scale * blues,
        factors=np.c_[own * scale**2, shared_factors[:, shared_factors.any(axis=0)] * scale],
        notes=tuple(notes),
    )


def _unequal_scales(
    deviations: np.ndarray, trial: np.ndarray, checks: pd.DataFrame
) -> np.ndarray | None:
    """Each trial's genetic SD over the typical one; None where they are much alike."""
    plots, heritability = np.bincount(trial), checks["heritability"].to_numpy()
    genetic = np.bincount(trial, deviations**2) / plots * heritability.clip(_LEAST_HERITABILITY)
    logs = np.log(genetic.clip(_EXACT)) / 2
    typical = typical_trials(checks["flag"].to_numpy(), trial)
    logs -= logs[typical].mean()
    by_chance = np.mean(1 / (plots * heritability.clip(_LEAST_HERITABILITY) ** 2)[typical])
    return np.exp(logs) if logs[typical].var() > _LEAST_SPREAD**2 + by_chance else None


def _table(terms: list[str], optimum: Optimum, scale: float) -> pd.DataFrame:
    errors = np.sqrt(optimum.covariance.diagonal().clip(0)) * scale**2
    errors[errors == 0] = np.nan
    return pd.DataFrame({"term": terms, "reml": optimum.theta * scale**2, "reml_se": errors})


def _nested(line: np.ndarray, codes: np.ndarray) -> bool:
    return bool(pd.Series(codes).groupby(line).nunique().max() == 1)


def _too_few_records(plots: pd.DataFrame, line: np.ndarray, environment: np.ndarray) -> np.ndarray:
    """Environments with hardly a record that can be compared, or whose replicates are copies."""
    compared = np.bincount(environment, np.bincount(line)[line] > 1)
    return (compared < FEWEST_RECORDS) | has_copied_replicates(plots).to_numpy()
