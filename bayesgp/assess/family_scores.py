"""Scoring held-out records under any family.

A probability and a density do not compare. So all the models of one cross-validation are scored on
the same events, those of a *judge*: the interval of a record's class or count, the range beyond its
limit, or the measurement itself.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayesgp.assess.from_draws import Columns, HeldDraws
from bayesgp.assess.mixtures import log_mean
from bayesgp.errors import InputError, Note, some
from bayesgp.families.choice import GAUSSIAN
from bayesgp.families.family import Family
from bayesgp.families.gaussian import Gaussian
from bayesgp.inference.chains import Draws
from bayesgp.inference.observed_scale import ObservedScale, trial_draws
from bayesgp.inference.summary import summarise
from bayesgp.io.records import Records
from bayesgp.solvers.mixed import MixedModel

_REPLICATES = 1000
_MOST_DRAWS = 400
_LEAST_CHANCE = 1e-16  # that a difference of distribution functions can show


@dataclass(frozen=True, eq=False)
class Judge:
    """The `family`, on all the records, whose events are scored."""

    family: Family

    @classmethod
    def among(cls, models: Iterable[Any]) -> Self | None:
        """That of the first of the coarsest among some `models`; None if all are Gaussian."""
        others = [own.family for own in models if own.spec.family != GAUSSIAN]
        return cls(max(others, key=lambda f: (f.discrete, bool(f.outcomes)))) if others else None

    @property
    def notes(self) -> tuple[Note, ...]:
        """One that says what is scored, unless that is a density."""
        event = "class or count" if self.family.discrete else "limit, if it lay beyond one"
        message = (
            f"Every model's log score is of the probability of a record's {event}. Lines are "
            "predicted on the records' scale, and a lower crps is better"
        )
        return (Note("scores", message),) * bool(self.family.outcomes)

    def of_draws(
        self, model: MixedModel, held: HeldDraws, points: np.ndarray, rng: np.random.Generator
    ) -> Columns:
        """Those of `CrossValidation.records`, from the draws of a `model` and of its `points` φ."""
        rows = held.fixed + held.genetic, held.new, np.sqrt(held.residual), points
        forecast = _Forecast(model.family.on(held.records), *map(_thinned, rows))
        return forecast.with_unseen(held.free).columns(self.family.on(held.records), rng)

    def of_normals(
        self, held: Records, errors: np.ndarray, variances: np.ndarray, rng: np.random.Generator
    ) -> Columns:
        """The same for mixtures of normals, whose means miss the `held` records by `errors`."""
        family = Gaussian().on(held)
        rows = family.y + errors, 0 * variances, np.sqrt(variances), np.empty((len(errors), 0))
        return _Forecast(family, *map(_thinned, rows)).columns(self.family.on(held), rng)

    def line_columns(
        self, model: MixedModel, draws: Draws, points: np.ndarray, on_link: Columns
    ) -> Columns:
        """Some lines' columns `on_link`, on the scale of records of the median size. They stay
        deviations from the mean of the phenotyped lines."""
        totals, lines = draws["values"][:, -1].astype(float), on_link["line"]
        own = totals[:, lines] - totals[:, lines].mean(axis=0)
        width = np.ptp(np.quantile(own, [0.025, 0.975], axis=0), axis=0)
        stretch = (on_link["value_upper"] - on_link["value_lower"]) / width  # for missing calls
        totals[:, lines] = on_link["predicted"] + stretch * own
        expected = ObservedScale(model.family, points, trial_draws(model, draws)).recorded(totals)
        expected = np.median(model.family.size) * (
            expected - expected @ model.layout.centre[:, None]
        )
        mean, _, lower, upper = summarise(expected[:, lines])
        return {"predicted": mean, "value_lower": lower, "value_upper": upper}


def require_same_events(models: Mapping[str, Any]) -> None:
    """Refuse `models` whose own likelihoods are not of the same events."""
    families = [own.parts[0].family for own in models.values()]
    events = [own.discrete or np.hstack(own.intervals()).tobytes() for own in families]
    if len(set(events)) > 1:
        raise InputError(
            f"The families {some(dict.fromkeys(own.keyword for own in families))} give densities "
            "and probabilities, which do not compare. Use `cv`: it scores all on the same classes."
        )


@dataclass(frozen=True, eq=False)
class _Forecast:
    """A `family` on held-out records. Draws × records give the `mean` and the `variance` of their
    predictors, and `sigma`; `points` has the draws of φ."""

    family: Family
    mean: np.ndarray
    variance: np.ndarray
    sigma: np.ndarray
    points: np.ndarray

    def columns(self, judge: Family, rng: np.random.Generator) -> Columns:
        """Those of `CrossValidation.records`, for the events of a `judge` on the same records.

        `pit` is the record's place among its replicates, with ties broken at random. `crps` is
        E|X - y| - E|X - X'|/2: the ranked probability score for classes, and Brier's for two.
        """
        some = np.arange(_REPLICATES) % len(self.mean)
        predictor = rng.normal(self.mean[some], np.sqrt(self.variance[some]))
        values = self.family.values(self.points[some])
        drawn = judge.nearest(self.family.draw(predictor, self.sigma[some], rng, **values))
        drawn.sort(axis=0)
        below, tied = (drawn < judge.y).sum(axis=0), (drawn == judge.y).sum(axis=0)
        spread = (2 * np.arange(_REPLICATES) + 1 - _REPLICATES) @ drawn / _REPLICATES
        return {
            "observed": judge.y,
            "predicted": drawn.mean(axis=0),
            "record_lower": drawn[_REPLICATES // 40],
            "record_upper": drawn[-1 - _REPLICATES // 40],
            "pit": (below + rng.random(len(tied)) * (tied + 1)) / (_REPLICATES + 1),
            "log_score": log_mean(self._log_chances(judge)),
            "crps": abs(drawn - judge.y).mean(axis=0) - spread / (_REPLICATES - 1),
        }

    def _log_chances(self, judge: Family) -> np.ndarray:
        family, given = self.family, (self.mean, self.variance, self.sigma)
        values, (low, high) = family.values(self.points), judge.intervals()
        own = family.integrated(*given, **values)[0]
        same = (np.array(family.intervals()) == (low, high)).all(axis=0)
        if same.all():
            return own

        def between(*at: Any, **values: Any) -> np.ndarray:
            return family.cdf(high, *at, **values) - family.cdf(low, *at, **values)

        chances = family.averaged_over(between, *given, **values)
        return np.where(same, own, np.log(np.maximum(chances, _LEAST_CHANCE)))

    def with_unseen(self, free: np.ndarray) -> Self:
        """Fixed effects that the model has not seen, along the directions `free`, take the values
        that fit the records best. For a Gaussian model that is the mean of such records."""
        family, mean = self.family, self.mean.mean(axis=0)
        variance = self.mean.var(axis=0) + self.variance.mean(axis=0)
        sigma, values = self.sigma.mean(axis=0), family.values(self.points.mean(axis=0))
        precision = np.diag(abs(free).max(axis=0) ** 2) / family.effect_sd**2
        effects = start = (family.tempered() - mean) @ free
        for _ in range(12 * bool(free.size)):
            _, slope, second = family.integrated(mean + free @ effects, variance, sigma, **values)
            curvature = free.T * np.maximum(second, abs(second).mean() / 4) @ free + precision
            effects = effects + np.linalg.solve(
                curvature, slope @ free - precision @ (effects - start)
            )
        return replace(self, mean=self.mean + free @ effects)


def size_ratios(model: MixedModel, records: Records) -> np.ndarray:
    """What scales each count among some `records` to the median of a `model`'s sizes."""
    return np.median(model.family.size) / model.family.on(records).size


def at_common_size(model: MixedModel, records: Records) -> Records:
    """Some `records` of a `model`, with their counts so scaled."""
    values = model.family.on(records).y * size_ratios(model, records)
    return replace(records, table=records.table.assign(value=values))


def _thinned(rows: np.ndarray) -> np.ndarray:
    return rows[:: -(-len(rows) // _MOST_DRAWS)]
