"""One fold: the model fitted to the other records alone, and what it predicts."""

from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from bayesgp.assess.holdout import Holdout
from bayesgp.assess.mixtures import mixture_scores, mixture_summary
from bayesgp.assess.result import pooled
from bayesgp.data.records import Records
from bayesgp.errors import Note
from bayesgp.inference.chains import Settings
from bayesgp.inference.estimate import ROUGH_FROM, Reml, estimate, rough_optimum
from bayesgp.inference.posterior import Working, sample_model
from bayesgp.model.dense import DenseLikelihood
from bayesgp.model.kernels import Kernel
from bayesgp.model.mixed import MixedModel
from bayesgp.model.packed import Packed
from bayesgp.model.terms import Layout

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
    reml = _quick_reml(model)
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
    made: list[Holdout] = []

    def completer(_: MixedModel, likelihood: Working, dtype: type) -> Holdout:
        made.append(Holdout(model, likelihood, held, whole))
        return made[0]

    draws, holdout = pooled(sample_model(model, settings, rng, completer)), made[0]
    count, variances = len(holdout.lines), draws["theta"] * model.unit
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


def _quick_reml(model: MixedModel) -> Reml:
    """REML to about 0.02 standard errors, which single precision reaches at a third of
    the cost. Small folds, and those with next to no residual, are solved in full."""
    plain = type(model.terms[0].kernel) is Kernel  # a thin kernel has a quicker form of its own
    if plain and len(model.layout.unit_line) >= ROUGH_FROM and not model.spec.marker_by_environment:
        single = DenseLikelihood(model.rows, _single_stack(model.layout))
        if best := rough_optimum(model, single, 0.01):
            loglik, unit = best.loglik + model.loglik_shift, model.unit
            reml = Reml(model, best.theta * unit, best.covariance * unit**2, loglik, 0)
            vars(reml)["solution"] = single.solve(best.theta)
            return reml
    return estimate(model)


def _single_stack(layout: Layout) -> np.ndarray:
    """`layout.stack` in single precision, gathered in one pass from the whole kernels."""
    lines, (rows, columns) = layout.unit_line, _packed_entries(len(layout.unit_line))
    places = lines[rows] * len(layout.centre) + lines[columns]
    kernels = (term.kernel for term in layout.kernel_terms if term.kernel)
    return np.array([kernel.matrix.take(places) for kernel in kernels], np.float32)


@lru_cache(2)
def _packed_entries(n: int) -> list[np.ndarray]:
    """The row and the column of each entry of a packed matrix."""
    return [Packed(n).pack(index).astype(np.intp) for index in np.indices((n, n), np.float32)]


def _variances(model: MixedModel, centre: np.ndarray, sd: np.ndarray) -> Columns:
    names, kinds = np.array([(term.name, term.kind) for term in model.terms]).T
    return {"term": names, "kind": kinds, "estimate": centre, "sd": sd}
