"""One fold: the model fitted to the other records alone, and what it predicts."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.assess.family_scores import Judge, size_ratios
from bayesgp.assess.from_draws import Columns, held_draws, normal_columns
from bayesgp.assess.holdout import HeldTrait, Holdout
from bayesgp.assess.mixtures import mixture_summary, record_columns
from bayesgp.assess.result import pooled, pooled_named
from bayesgp.errors import Note
from bayesgp.inference.chains import Chains, Settings
from bayesgp.inference.estimate import Estimates, Reml, rough_estimate
from bayesgp.inference.line_values import LineTerms
from bayesgp.inference.missing_calls import CallCorrection
from bayesgp.inference.posterior import Posterior
from bayesgp.inference.samplers import posterior_of
from bayesgp.inference.traits.estimate import estimate_joint
from bayesgp.inference.traits.factors import of_one_trait
from bayesgp.inference.trials.mode import trial_mode
from bayesgp.io.records import Records
from bayesgp.solvers.mixed import MixedModel
from bayesgp.solvers.traits.joint import AnyModel, JointModel

_UNSEEN = Note(
    "unseen effects",
    "Records in an environment, or at a level of a factor, that their fold's model had not seen "
    "are predicted and scored as deviations from the mean of such records",
)


@dataclass(frozen=True, eq=False)
class Predictions:
    """A fold's part of one trait's tables in `CrossValidation`."""

    variances: Columns
    lines: Columns
    records: Columns = field(default_factory=dict)
    notes: tuple[Note, ...] = ()
    cells: Columns = field(default_factory=dict)  # predictions of records at a common size


def predict_by_reml(model: AnyModel, held: Records, whole: AnyModel) -> dict[int, Predictions]:
    """What a `model` predicts at its REML estimates for the lines of the `held` records, by the
    place of each trait among those. `whole` is the model before they were taken out."""
    cells: Columns = {}
    if isinstance(model, JointModel):
        reml: Estimates = estimate_joint(model)
        holdout = Holdout(model, held, whole).on(model, model.likelihood)
        moments = holdout(reml.estimates[None] / model.theta_units)
        values = {
            place: (own.lines, moments[str(place)][0, 0, : len(own.lines)])
            for place, own in holdout.traits.items()
        }
    else:
        reml = rough = rough_estimate(model, 0.01)
        lines = np.unique(model.genome.lines.get_indexer(held.table["line"]))
        values = {0: (lines, rough.blups().to_numpy()[lines])}
        if np.isin(lines, model.line).any():  # each cell has its own value
            cells = _cells_by_reml(rough, held, whole)
    return {
        place: Predictions(
            variance_columns(model, place, estimate=reml.estimates, sd=reml.errors),
            {"line": lines, "predicted": means},
            cells=cells,
        )
        for place, (lines, means) in values.items()
    }


def _cells_by_reml(reml: Reml, held: Records, whole: AnyModel) -> Columns:
    model = reml.model
    holdout = Holdout(model, held, whole).on(
        model, reml.dense if model.trials else model.likelihood
    )
    means = holdout(reml.estimates[None] / model.variance_unit)["0"][0, 0, -len(held) :]
    if model.trials:  # all but the trials' levels is on the common scale
        trial = pd.Index(model.layout.environments).get_indexer(held.table["environment"])
        growth = np.expm1(trial_mode(model).own_logs[trial, -1]) * (trial >= 0)
        means = means + growth * (means - reml.solved.fixed[trial])
    return _scored(held, {"predicted": means}, holdout.traits[0].scored)


def predict_by_posterior(
    model: AnyModel,
    held: Records,
    whole: AnyModel,
    settings: Settings,
    rng: np.random.Generator,
    judge: Judge | None = None,
) -> dict[int, Predictions]:
    """The same from the posterior, with intervals, and with the records themselves. Those are
    scored on the events of any `judge`."""
    if not model.marginal and isinstance(model, MixedModel):
        chains = posterior_of(model, rng).everything(settings)
        return {0: _from_draws(model, held, chains, judge, rng)}
    if isinstance(model, JointModel) and model.factor_model:
        return _by_trait(model, held, posterior_of(model, rng).everything(settings))
    holdout = Holdout(model, held, whole)
    draws = pooled(Posterior(model, rng).sample_smooth(holdout.on, settings))
    summary = _moments(draws["theta"] * model.theta_units)
    return {
        place: _mixed(model, place, own, draws[str(place)], summary, judge, rng)
        for place, own in holdout.traits.items()
    }


def variance_columns(model: AnyModel, trait: int, **over_theta: np.ndarray) -> Columns:
    """`term` and `kind`, with the entries of each array `over_theta` for one `trait`'s σ²."""
    names, kinds = np.array([(term.name, term.kind) for term in model.terms]).T
    own = {name: values[model.variance_places[trait]] for name, values in over_theta.items()}
    return {"term": names, "kind": kinds} | own


def _mixed(
    model: AnyModel,
    place: int,
    holdout: HeldTrait,
    moments: np.ndarray,
    summary: Columns,
    judge: Judge | None,
    rng: np.random.Generator,
) -> Predictions:
    variances = variance_columns(model, place, **summary)
    moments[:, 1] = abs(moments[:, 1])  # a regression can take a tiny variance below zero
    values, records = np.split(moments.swapaxes(0, 1), [len(holdout.lines)], axis=2)
    if judge:
        columns = judge.of_normals(holdout.held, records[0] - holdout.observed, records[1], rng)
    else:
        columns = record_columns(records[0], records[1], holdout.observed)
    return Predictions(
        variances,
        _line_columns(model, place, variances, holdout.lines, mixture_summary(*values)),
        _scored(holdout.held, columns, holdout.scored),
        (_UNSEEN,) * holdout.deviations,
    )


def _from_draws(
    model: MixedModel, held: Records, chains: Chains, judge: Judge | None = None, rng: Any = None
) -> Predictions:
    draws, lines = pooled(chains), np.unique(model.genome.lines.get_indexer(held.table["line"]))
    totals = draws["values"][:, -1, lines]
    mean = (draws["means"][:, lines] if "means" in draws else totals).mean(axis=0, dtype=float)
    parts = held_draws(model, held, draws)
    if judge:
        points = model.family.points(pooled_named(chains), len(totals))
        columns = judge.of_draws(model, parts, points, rng)
    else:
        columns = normal_columns(parts)
    variances = variance_columns(model, 0, **_moments(draws["variances"]))
    summary = np.vstack([mean, np.quantile(totals, [0.025, 0.975], axis=0)])
    of_lines = _line_columns(model, 0, variances, lines, summary)
    if judge and model.family.two_scales:
        of_lines |= judge.line_columns(model, draws, points, of_lines)
    scored = np.vecdot(parts.free, parts.free) < 1 - 1e-8
    return Predictions(
        variances,
        of_lines,
        _scored(held, columns, scored),
        (_UNSEEN,) * bool(parts.free.size),
        _scored(held, {"predicted": columns["predicted"] * size_ratios(model, held)}, scored),
    )


def _by_trait(model: JointModel, held: Records, chains: Chains) -> dict[int, Predictions]:
    trait, summary = model.trait_of(held), _moments(pooled(chains)["theta"] * model.theta_units)
    return {
        place: replace(
            _from_draws(
                model.parts[place], held.take(trait == place), of_one_trait(model, chains, place)
            ),
            variances=variance_columns(model, place, **summary),
        )
        for place in np.unique(trait).tolist()
    }


def _moments(thetas: np.ndarray) -> Columns:
    return {"estimate": thetas.mean(axis=0), "sd": thetas.std(axis=0)}


def _line_columns(
    model: AnyModel, trait: int, variances: Columns, lines: np.ndarray, summary: np.ndarray
) -> Columns:
    correction = CallCorrection(model, LineTerms(model))
    recorded = model.parts[trait].layout.centre > 0
    columns = lines, *correction.intervals(variances["estimate"], lines, summary, recorded)
    return dict(zip(("line", "predicted", "value_lower", "value_upper"), columns, strict=True))


def _scored(held: Records, columns: Columns, scored: np.ndarray) -> Columns:
    names = {name: held.table[name].to_numpy() for name in ("line", "environment", "row")}
    return {name: values[scored] for name, values in (names | columns).items()}
