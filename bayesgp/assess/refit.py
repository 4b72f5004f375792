"""One fold: the model fitted to the other records alone, and what it predicts."""

from dataclasses import dataclass, field

import numpy as np

from bayesgp.assess.holdout import HeldTrait, Holdout
from bayesgp.assess.mixtures import mixture_scores, mixture_summary
from bayesgp.assess.result import pooled
from bayesgp.errors import Note
from bayesgp.inference.chains import Settings
from bayesgp.inference.estimate import Estimates, rough_estimate
from bayesgp.inference.posterior import Posterior
from bayesgp.inference.traits.estimate import estimate_joint
from bayesgp.io.records import Records
from bayesgp.solvers.traits.joint import AnyModel, JointModel

type Columns = dict[str, np.ndarray]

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


def predict_by_reml(model: AnyModel, held: Records, whole: AnyModel) -> dict[int, Predictions]:
    """What a `model` predicts at its REML estimates for the lines of the `held` records, by the
    place of each trait among those. `whole` is the model before they were taken out."""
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
    return {
        place: Predictions(
            variance_columns(model, place, estimate=reml.estimates, sd=reml.errors),
            {"line": lines, "predicted": means},
        )
        for place, (lines, means) in values.items()
    }


def predict_by_posterior(
    model: AnyModel, held: Records, whole: AnyModel, settings: Settings, rng: np.random.Generator
) -> dict[int, Predictions]:
    """The same from the posterior, with intervals, and with the records themselves."""
    holdout = Holdout(model, held, whole)
    draws = pooled(Posterior(model, rng).sample(holdout.on, settings))
    thetas = draws["theta"] * model.theta_units
    summary = {"estimate": thetas.mean(axis=0), "sd": thetas.std(axis=0)}
    return {
        place: _mixed(own, draws[str(place)], variance_columns(model, place, **summary))
        for place, own in holdout.traits.items()
    }


def variance_columns(model: AnyModel, trait: int, **over_theta: np.ndarray) -> Columns:
    """`term` and `kind`, with the entries of each array `over_theta` for one `trait`'s σ²."""
    names, kinds = np.array([(term.name, term.kind) for term in model.terms]).T
    own = {name: values[model.variance_places[trait]] for name, values in over_theta.items()}
    return {"term": names, "kind": kinds} | own


def _mixed(holdout: HeldTrait, moments: np.ndarray, variances: Columns) -> Predictions:
    count, means, errors = len(holdout.lines), moments[:, 0], moments[:, 1]
    mean, lower, upper = mixture_summary(means, errors)
    pit, density = mixture_scores(means[:, count:], errors[:, count:], holdout.observed)
    lines = {"line": holdout.lines, "predicted": mean[:count]}
    records = {name: holdout.held.table[name].to_numpy() for name in ("line", "environment", "row")}
    records |= {"observed": holdout.observed, "predicted": mean[count:]}
    records |= {"record_lower": lower[count:], "record_upper": upper[count:]}
    records |= {"pit": pit, "log_score": density}
    return Predictions(
        variances,
        lines | {"value_lower": lower[:count], "value_upper": upper[:count]},
        {name: values[holdout.scored] for name, values in records.items()},
        (_UNSEEN,) * holdout.deviations,
    )
