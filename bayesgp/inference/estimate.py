"""A model's REML estimates."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from bayesgp import cores
from bayesgp.errors import ConvergenceError, InputError, Note, unknown
from bayesgp.folders import Shown, result_folder
from bayesgp.inference.blups import Blups
from bayesgp.inference.line_values import reliabilities
from bayesgp.inference.missing_calls import CallCorrection, corrected_priors
from bayesgp.inference.mode import difference_steps, dispersed_offsets, slope_from
from bayesgp.inference.reml import Optimum, maximise
from bayesgp.inference.summary import line_table, named_table, normal_summary
from bayesgp.inference.track_record import TrackRecord
from bayesgp.inference.trials.draws import TrialDraws
from bayesgp.inference.trials.heritability import reml_heritability
from bayesgp.inference.trials.mode import keep_mode, trial_mode
from bayesgp.inference.trials.tables import NormalTrialTables, TrialTables
from bayesgp.io.writing import write_tables
from bayesgp.linalg.kernel import LowRankKernel
from bayesgp.model.base import BaseModel
from bayesgp.model.layout import PERFORMANCE
from bayesgp.model.parameters import Parameters, flattened
from bayesgp.model.priors import SplitPrior
from bayesgp.solvers.dense import DenseLikelihood, ThinLikelihood
from bayesgp.solvers.mixed import MixedModel, Working

_ROUGH_FROM, _ONLY_ROUGH_FROM = 300, 3000  # lines
_SEARCH_UNDER = 50  # lines
_BROAD_FROM = 1000  # markers, whose kernel then has no small group of contrasts to give up
_FURTHEST = 10  # below its prior's centre, that a kernel's parameter may go on the log scale
_LEAST_RESIDUAL = 1e-8  # in standard units; reported as zero


def may_have_several_modes(model: MixedModel) -> bool:
    """Whether a model's likelihood is worth a search from dispersed starts.

    Modes arise where groups of contrasts ask for different variances, and either can be given its
    way: with a residual for each environment, terms within environments, or kernels of low rank.
    They also arise by chance among few lines.
    """
    lines, residuals = len(model.layout.phenotyped), sum(term.residual for term in model.terms)
    other_terms = any(term.within for term in model.layout.kernel_terms)
    markers = len(model.genome.genotypes.markers)
    low_rank = markers < min(lines, _BROAD_FROM) or bool(model.extras.terms)
    return residuals > 1 or other_terms or low_rank or lines < _SEARCH_UNDER


def estimate(model: MixedModel, near: np.ndarray | None = None) -> "Reml":
    """A model's REML estimates: the highest maximum found, from starts that no seed affects. Or
    the one that is `near` some variances, in the trait's units."""
    if model.loci:
        raise InputError("REML cannot choose markers, as large_effects must. Use `fit`.")
    if model.trials:
        return _estimate_trials(model)
    if model.parameters:
        return _estimate_with(model, model.parameters)
    (start, *others), free = _starts(model, near)
    floor, iterations = _floor(model), 0
    with cores.blas_for(len(model.layout.unit_line)):
        if (thin := model.thin) and (rough := _thin_optimum(model, thin, near)):
            return _result(model, rough, 0, thin)
        likelihood = model.for_one_fit().likelihood
        dense = isinstance(likelihood, DenseLikelihood) and likelihood.rows.units >= _ROUGH_FROM
        if dense and (rough := _rough_optimum(model, model.dense.single, 2e-3, near)):
            if model.reduced.units >= _ONLY_ROUGH_FROM:
                best = replace(rough, loglik=likelihood.value(rough.theta))
                return _result(model, best, 0, likelihood)
            start, others, iterations = rough.theta, [], rough.iterations
        best = maximise(likelihood, start, floor, free, other_starts=others)
    return _result(model, best, iterations, likelihood)


def rough_estimate(model: MixedModel, tolerance: float, near: np.ndarray | None = None) -> "Reml":
    """REML in single precision alone, at a third of the cost; a `tolerance` of 0.01 is about 0.02
    standard errors. Small models, thin kernels and those with no residual are solved in full."""
    thin = isinstance(model.terms[0].kernel, LowRankKernel) and len(model.terms) == 2
    thin |= model.layout.thin
    if (
        len(model.layout.unit_line) >= _ROUGH_FROM
        and model.marginal
        and not (thin or model.parameters)
    ):
        single = DenseLikelihood(model.reduced, model.layout.stack(np.float32))
        with cores.blas_for(len(model.layout.unit_line)):
            if best := _rough_optimum(model, single, tolerance, near):
                return _result(model, best, 0, single)
    return estimate(model, near)


def _estimate_with(model: MixedModel, parameters: Parameters) -> "Reml":
    """The maximum over the variances and the kernels' parameters, from dispersed values of those.
    Their standard errors come by the delta method."""
    (variances, *_), free = _starts(model)
    count, size = len(variances), len(parameters.start)
    points = parameters.start + np.vstack([np.zeros(size), dispersed_offsets(size) / 2])
    start, *others = np.hstack([np.tile(variances, (len(points), 1)), points])
    floor = np.append(_floor(model), parameters.start - _FURTHEST)
    likelihood, free = model.full_likelihood, np.append(free, [True] * size)
    with cores.blas_for(len(model.layout.unit_line)):
        best = maximise(likelihood, start, floor, free, other_starts=others)
    held, errors = _held_at(model, best.theta[count:], best.covariance[count:, count:])
    own = replace(best, theta=best.theta[:count], covariance=best.covariance[:count, :count])
    return replace(_result(held, own, 0, held.likelihood), parameter_errors=errors)


def _estimate_trials(model: MixedModel) -> "Reml":
    mode, variance_unit = trial_mode(model), model.variance_unit
    found, point = mode.found.checked(), mode.likelihood.point
    held, errors = _held_at(model, found.at.theta[point], found.covariance[np.ix_(point, point)])
    loglik = found.at.loglik - mode.likelihood.df * np.log(variance_unit) / 2
    estimates = mode.theta * variance_unit, mode.covariance * variance_unit**2, loglik
    return Reml(keep_mode(held, mode), *estimates, found.iterations, parameter_errors=errors)


def _held_at(
    model: MixedModel, point: np.ndarray, covariance: np.ndarray
) -> tuple[MixedModel, dict[str, np.ndarray]]:
    """The model with any parameters held at a `point`, and their standard errors."""
    if not (parameters := model.parameters):
        return model, {}
    errors = {}
    for name, nearby in parameters.model.named(point + difference_steps(len(point))).items():
        slopes = np.apply_along_axis(slope_from, 0, nearby)
        errors[name] = np.sqrt(np.einsum("i...,ij,j...->...", slopes, covariance, slopes))
    return model.at(parameters.values(point)), errors


def _result(
    model: MixedModel, best: Optimum, earlier: int, likelihood: Working | ThinLikelihood
) -> "Reml":
    return Reml(
        model,
        np.where(best.theta > _floor(model), best.theta, 0) * model.variance_unit,
        best.covariance * model.variance_unit**2,
        best.loglik + model.loglik_shift,
        earlier + best.iterations,
        likelihood,
    )


def _rough_optimum(
    model: MixedModel,
    single: DenseLikelihood | ThinLikelihood,
    tolerance: float,
    near: np.ndarray | None,
) -> Optimum | None:
    """Single precision covers most of the way at half the cost, unless a residual is tiny."""
    (start, *others), free = _starts(model, near)
    least = _floor(model) * 1e-3 / _LEAST_RESIDUAL
    with suppress(ConvergenceError, np.linalg.LinAlgError):
        start = np.maximum(start, least)
        best = maximise(single, start, least, free, tolerance, ahead=True, other_starts=others)
        if (best.theta >= 2 * least).all():
            return best
    return None


def _thin_optimum(
    model: MixedModel, thin: ThinLikelihood, near: np.ndarray | None
) -> Optimum | None:
    """A part of the markers covers most of the way."""
    if near is None and thin.kernel.is_wide and not may_have_several_modes(model):
        rough = _rough_optimum(model, ThinLikelihood(thin.rows, thin.kernel.coarse()), 1, None)
        near = rough.theta * model.variance_unit if rough else None
    return _rough_optimum(model, thin, 2e-3, near)


def _starts(model: MixedModel, near: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Rows of θ, and which variances are free. The first is the default prior's centre. Dispersed
    ones follow where there may be several maxima."""
    free = np.array([term.held is None for term in model.terms])
    if near is not None:
        return np.maximum(near / model.variance_unit, _floor(model))[None], free
    guess = SplitPrior(model.terms, model.variance_unit, model.variance_unit)
    points = guess.start[None]
    if may_have_several_modes(model):
        points = np.vstack([points, guess.start + dispersed_offsets(len(guess.start))])
    return guess(points)[1], free


def _floor(model: MixedModel) -> np.ndarray:
    return np.array([_LEAST_RESIDUAL / t.scale * t.residual for t in model.terms])


@dataclass(frozen=True, eq=False, repr=False)
class Estimates[M: BaseModel](Shown):
    """What REML finds for a `model` of one trait or of several. `estimates` is θ in the traits' own
    units, and `covariance` the inverse of the average information."""

    model: M
    estimates: np.ndarray
    covariance: np.ndarray
    loglik: float
    iterations: int

    @property
    def count(self) -> int:
        """The number of parameters that were estimated."""
        return sum(term.held is None for term in self.model.terms)

    @property
    def aic(self) -> float:
        """Comparable only between models with the same records and fixed effects."""
        return 2 * (self.count - self.loglik)

    @property
    def errors(self) -> np.ndarray:
        """The standard error of each of `estimates`."""
        return np.sqrt(np.diag(self.covariance))

    @property
    def notes(self) -> tuple[Note, ...]:
        """Those of the model."""
        return self.model.notes

    def _write(
        self, folder: str | Path, kind: str, tables: Mapping[str, pd.DataFrame], report: bool
    ) -> None:
        details = {"options": self.model.options, **self.model.extras.provenance}
        details |= {"loglik": self.loglik, "aic": self.aic, "iterations": self.iterations}
        with result_folder(folder, kind, details, self.notes, self if report else None) as out:
            write_tables(tables, out)


@dataclass(frozen=True, eq=False, repr=False)
class Reml(Estimates[MixedModel]):
    """The REML estimates of one trait's variances, with BLUPs.

    `likelihood` is the form that the BLUPs come from, if not the model's usual one. Any parameters
    of the kernels are held at their estimates in `model`, and have `parameter_errors`."""

    likelihood: Working | ThinLikelihood | None = None
    parameter_errors: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return super().count + len(self.parameters())

    @property
    def aic(self) -> float:
        """The trials' own parameters are pooled, and count as far as the records decide them."""
        return super().aic + (2 * trial_mode(self.model).freedom if self.model.trials else 0)

    def variances(self) -> pd.DataFrame:
        """`term, reml, reml_se, share`."""
        explained = self.estimates * [term.scale for term in self.model.terms]
        return pd.DataFrame(
            {
                "term": [term.name for term in self.model.terms],
                "reml": self.estimates,
                "reml_se": self.errors,
                "share": explained / explained.sum(),
            }
        )

    def parameters(self) -> pd.DataFrame:
        """`name, reml, reml_se`, for the parameters of the terms' covariances."""
        values, errors = self.model.layout.values, self.parameter_errors
        pairs = flattened({name: np.stack([values[name], errors[name]]) for name in errors})
        rows = [(name, *pair) for name, pair in pairs.items()]
        return pd.DataFrame(rows, columns=["name", "reml", "reml_se"])

    def correlations(self) -> pd.DataFrame:
        """The sampling correlations of the estimates."""
        names = [term.name for term in self.model.terms]
        se = np.where(self.errors > 0, self.errors, np.nan)
        return pd.DataFrame(self.covariance / np.outer(se, se), index=names, columns=names)

    @property
    def theta(self) -> np.ndarray:
        """The estimates in standard units, with a residual that is never quite zero."""
        return np.maximum(self.estimates / self.model.variance_unit, _floor(self.model))

    @cached_property
    def solved(self) -> Blups:
        """The model solved at the estimates."""
        model = self.model
        if model.trials:
            return Blups(model, trial_mode(model).held, self.theta)
        with cores.blas_for(len(model.layout.unit_line)):
            likelihood = self.likelihood or model.thin or model.for_one_fit().likelihood
            return Blups(model, likelihood.solve(self.theta), self.theta)

    @property
    def dense(self) -> DenseLikelihood:
        """The model's, with any trials' own parameters held at their estimates."""
        return trial_mode(self.model).given if self.model.trials else self.model.dense

    def fixed_effects(self) -> pd.DataFrame:
        """`effect, mean, sd, lower, upper`, with the variances taken as known."""
        summary = normal_summary(self.solved.fixed, self.solved.fixed_sd)
        return named_table("effect", self.model.design.names, summary)

    def blups(self, term: str = "total") -> pd.Series:
        """Every genotyped line's BLUP of one term. Without error variances this is quick."""
        if term not in (names := self.solved.terms.names):
            raise unknown("term", term, names)
        return pd.Series(self.solved.means[names.index(term)], self.model.genome.lines, name=term)

    def lines(self, term: str | None = None) -> pd.DataFrame:
        """The table of `Fit.lines` for the BLUPs, with their error variance (`pev`), which takes
        the estimated variances as known."""
        model, terms = self.model, self.solved.terms
        if term is not None and term not in terms.names:
            raise unknown("term", term, terms.names)
        means = self.solved.means
        errors = CallCorrection(model, terms).errors(self.estimates, self.solved.errors)
        prior = self.estimates[terms.places, None] * corrected_priors(model, terms)
        table = line_table(
            model.genome.lines,
            terms.names,
            normal_summary(means, np.sqrt(errors)),
            pev=errors,
            reliability=reliabilities(terms.sums, prior, means, errors),
            phenotyped=model.layout.centre > 0,
        )
        table = TrackRecord.of(model.records, self.blups(PERFORMANCE), model.spec).beside(table)
        return table if term is None else table[table["term"] == term].reset_index(drop=True)

    @cached_property
    def heritability(self) -> float:
        """The genetic share of one record's variance, as `Fit.heritability` defines it."""
        if self.model.trials:
            return reml_heritability(self.model)
        return float(self.variances()["share"] @ [term.genetic for term in self.model.terms])

    @cached_property
    def trial_tables(self) -> TrialTables | None:
        """Those of the trials, if they have parameters of their own."""
        return NormalTrialTables(TrialDraws.by_reml(self.model)) if self.model.trials else None

    def save(self, folder: str | Path, report: bool = True) -> None:
        """Write the tables as CSV to `folder`, with `run.json` and any `report`."""
        tables = {
            "variances": self.variances(),
            "variance_correlations": self.correlations().reset_index(names="term"),
            "lines": self.lines(),
            "fixed_effects": self.fixed_effects(),
        }
        if self.parameter_errors:
            tables["parameters"] = self.parameters()
        if self.trial_tables:
            own = {"quantity": ["heritability"], "reml": [self.heritability]}
            tables |= self.trial_tables.tables | {"heritability": pd.DataFrame(own)}
        self._write(folder, "reml", tables, report)

    def __repr__(self) -> str:
        return (
            f"REML, {self.model.name} model of {self.model.trait}: log-likelihood "
            f"{self.loglik:.3f}, AIC {self.aic:.2f}\n{self.variances().to_string(index=False)}"
        )
