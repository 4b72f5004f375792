"""One fold: the model fitted to the other records alone, and what it predicts."""

from dataclasses import dataclass, field

import numpy as np

from bayesgp.assess.holdout import Holdout
from bayesgp.assess.mixtures import mixture_scores, mixture_summary
from bayesgp.assess.result import pooled
from bayesgp.errors import Note
from bayesgp.inference.chains import Settings
from bayesgp.inference.estimate import rough_estimate
from bayesgp.inference.posterior import Posterior
from bayesgp.io.records import Records
from bayesgp.solvers.mixed import MixedModel

type Columns = dict[str, np.ndarray]

_UNSEEN = Note(
    "unseen effects",
    "Records in an environment, or at a level of a factor, that their fold's model had not seen "
    "are predicted and scored as deviations from the mean of such records",
)


@dataclass(frozen=True, eq=False)
class Predictions:
    """A fold's part of the tables of `CrossValidation`."""

    variances: Columns
    lines: Columns
    records: Columns = field(default_factory=dict)
    notes: tuple[Note, ...] = ()


def predict_by_reml(model: MixedModel, held: Records) -> Predictions:
    reml = rough_estimate(model, 0.01)
    lines = np.unique(model.genome.lines.get_indexer(held.table["line"]))
    return Predictions(
        _variances(model, reml.estimates, np.sqrt(np.diag(reml.covariance))),
        {"line": lines, "predicted": reml.blups().to_numpy()[lines]},
    )


def predict_by_posterior(
    model: MixedModel,
    held: Records,
    whole: MixedModel,
    settings: Settings,
    rng: np.random.Generator,
) -> Predictions:
    """`whole` is the model before `held` was taken out."""
    holdout, posterior = Holdout(model, held, whole), Posterior(model, rng)
    draws = pooled(posterior.sample(holdout.on, settings))
    count, variances = len(holdout.lines), draws["variances"]
    mean, lower, upper = mixture_summary(draws["mean"], draws["variance"])
    pit, density = mixture_scores(
        draws["mean"][:, count:], draws["variance"][:, count:], holdout.observed
    )
    lines = {"line": holdout.lines, "predicted": mean[:count]}
    records = {name: held.table[name].to_numpy() for name in ("line", "environment", "row")}
    records |= {"observed": holdout.observed, "predicted": mean[count:]}
    records |= {"record_lower": lower[count:], "record_upper": upper[count:]}
    records |= {"pit": pit, "log_score": density}
    return Predictions(
        _variances(model, variances.mean(axis=0), variances.std(axis=0)),
        lines | {"value_lower": lower[:count], "value_upper": upper[:count]},
        {name: values[holdout.scored] for name, values in records.items()},
        (_UNSEEN,) * holdout.deviations,
    )


def _variances(model: MixedModel, centre: np.ndarray, sd: np.ndarray) -> Columns:
    names, kinds = np.array([(term.name, term.kind) for term in model.terms]).T
    return {"term": names, "kind": kinds, "estimate": centre, "sd": sd}
