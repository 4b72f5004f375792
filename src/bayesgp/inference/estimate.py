"""A model's REML estimates, with their BLUPs and error variances."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from bayesgp import cores
from bayesgp.data.tables import write_table
from bayesgp.errors import ConvergenceError, Note, unknown
from bayesgp.inference.effects import LineTerms, prior_diagonals, reliabilities, uncalled_variance
from bayesgp.inference.reml import Optimum, maximise
from bayesgp.inference.summary import line_table, named_table, normal_summary
from bayesgp.model.dense import DenseLikelihood, Solution
from bayesgp.model.likelihood import Likelihood
from bayesgp.model.mixed import MixedModel
from bayesgp.model.priors import SplitPrior
from bayesgp.results import notebook_html, result_folder

ROUGH_FROM = 300  # lines
_LEAST_RESIDUAL = 1e-8  # in standard units; reported as zero


def estimate(model: MixedModel) -> "Reml":
    """Maximise the restricted likelihood, from a start that is the same for all data."""
    start, free = _start(model)
    floor, iterations = _floor(model), 0
    with cores.blas_for(len(model.layout.unit_line)):
        likelihood = model.likelihood
        dense = isinstance(likelihood, DenseLikelihood) and likelihood.rows.units >= ROUGH_FROM
        if dense and (rough := rough_optimum(model, likelihood.single, 2e-3)):
            start, iterations = rough.theta, rough.iterations
        best = maximise(likelihood, start, floor, free)
    return Reml(
        model,
        np.where(best.theta > floor, best.theta, 0) * model.unit,
        best.covariance * model.unit**2,
        best.loglik + model.loglik_shift,
        iterations + best.iterations,
    )


def rough_optimum(model: MixedModel, single: Likelihood, tolerance: float) -> Optimum | None:
    """Single precision covers most of the way at half the cost, unless a residual is tiny."""
    (start, free), near = _start(model), _floor(model) * 1e-3 / _LEAST_RESIDUAL
    with suppress(ConvergenceError, np.linalg.LinAlgError):
        best = maximise(single, start, near, free, tolerance, ahead=True)
        if (best.theta >= 2 * near).all():
            return best
    return None


def _start(model: MixedModel) -> tuple[np.ndarray, np.ndarray]:
    """The default prior's centre, and which variances are free."""
    guess = SplitPrior(model.terms, model.unit, model.unit)
    return guess(guess.start[None])[1][0], np.array([term.held is None for term in model.terms])


def _floor(model: MixedModel) -> np.ndarray:
    return np.array([_LEAST_RESIDUAL / t.scale * (t.kind == "residual") for t in model.terms])


@dataclass(frozen=True, eq=False, repr=False)
class Reml:
    """`estimates` holds each term's σ², and `covariance` the inverse of the average information."""

    model: MixedModel
    estimates: np.ndarray
    covariance: np.ndarray
    loglik: float
    iterations: int

    @property
    def aic(self) -> float:
        """Comparable only between models with the same records and fixed effects."""
        return 2 * sum(term.held is None for term in self.model.terms) - 2 * self.loglik

    @property
    def notes(self) -> tuple[Note, ...]:
        return self.model.notes

    def variances(self) -> pd.DataFrame:
        """`term, reml, reml_se, share`."""
        explained = self.estimates * [term.scale for term in self.model.terms]
        return pd.DataFrame(
            {
                "term": [term.name for term in self.model.terms],
                "reml": self.estimates,
                "reml_se": np.sqrt(np.diag(self.covariance)),
                "share": explained / explained.sum(),
            }
        )

    def correlations(self) -> pd.DataFrame:
        """The sampling correlations of the estimates."""
        names, se = [term.name for term in self.model.terms], np.sqrt(np.diag(self.covariance))
        se = np.where(se > 0, se, np.nan)
        return pd.DataFrame(self.covariance / np.outer(se, se), index=names, columns=names)

    @cached_property
    def solution(self) -> Solution:
        """The model solved at the estimates, in standard units."""
        return self.model.dense.solve(
            np.maximum(self.estimates / self.model.unit, _floor(self.model))
        )

    def fixed_effects(self) -> pd.DataFrame:
        """`effect, mean, sd, lower, upper`, with the variances taken as known."""
        model, size = self.model, np.sqrt(self.model.unit)
        sd = np.linalg.norm(self.solution.beta_root, axis=0) * size / model.design.scales
        return named_table("effect", model.design.names, normal_summary(self._fixed, sd))

    def blups(self, term: str = "total") -> pd.Series:
        """Every genotyped line's BLUP of one term. Without error variances this is quick."""
        if term not in self._terms.names:
            raise unknown("term", term, self._terms.names)
        return pd.Series(
            self._means[self._terms.names.index(term)], self.model.genome.lines, name=term
        )

    def lines(self) -> pd.DataFrame:
        """`line, term, mean, sd, lower, upper, pev, reliability, phenotyped`: the BLUPs, whose
        error variance (`pev`) takes the estimated variances as known."""
        model, terms, errors = self.model, self._terms, self._errors
        prior = self.estimates[terms.places, None] * prior_diagonals(model, terms)
        return line_table(
            model.genome.lines,
            terms.names,
            normal_summary(self._means, np.sqrt(errors)),
            pev=errors,
            reliability=reliabilities(terms.sums, prior, self._means, errors),
            phenotyped=model.layout.centre > 0,
        )

    def save(self, folder: str | Path, report: bool = True) -> None:
        details = {"options": self.model.options, **self.model.extras.provenance}
        details |= {"loglik": self.loglik, "aic": self.aic, "iterations": self.iterations}
        with result_folder(folder, "reml", details, self.notes, self if report else None) as out:
            write_table(self.variances(), out / "variances.csv")
            write_table(
                self.correlations().reset_index(names="term"), out / "variance_correlations.csv"
            )
            write_table(self.lines(), out / "lines.csv")
            write_table(self.fixed_effects(), out / "fixed_effects.csv")

    def __repr__(self) -> str:
        return (
            f"REML, {self.model.name} model of {self.model.trait}: log-likelihood "
            f"{self.loglik:.3f}, AIC {self.aic:.2f}\n{self.variances().to_string(index=False)}"
        )

    def _repr_html_(self) -> str:
        return notebook_html(self)

    @cached_property
    def _terms(self) -> LineTerms:
        return LineTerms(self.model)

    @cached_property
    def _fixed(self) -> np.ndarray:
        model = self.model
        return (model.offsets + self.solution.beta * np.sqrt(model.unit)) / model.design.scales

    @cached_property
    def _means(self) -> np.ndarray:
        model, terms, layout = self.model, self._terms, self.model.layout
        dual = np.bincount(layout.unit_line, self.solution.dual, len(layout.centre)) / np.sqrt(
            model.unit
        )
        parts = [
            self.estimates[place] * term.kernel.times(dual)
            for term, place in zip(terms.random, terms.places, strict=True)
            if term.kernel
        ]
        parts += [model.genome.fixed_columns()[0] @ (self._fixed @ m) for m in terms.loadings]
        means = terms.sums @ np.array(parts)
        return means - (means @ layout.centre)[:, None]

    @cached_property
    def _errors(self) -> np.ndarray:
        """A target g + c'β that has covariance k with the units' means has error variance
        Var(g) - k'V⁻¹k + r'Cov(β)r, where r = c - B'V⁻¹k."""
        model, terms, layout, at = self.model, self._terms, self.model.layout, self.solution
        columns, fixed_uncalled = model.genome.fixed_columns()
        columns = columns - layout.centre @ columns
        random = [
            (self.estimates[p] / model.unit, t.kernel)
            for t, p in zip(terms.random, terms.places, strict=True)
            if t.kernel
        ]
        means = [kernel.times(layout.centre)[layout.unit_line] for _, kernel in random]

        def explained(start: int) -> np.ndarray:
            lines = slice(start, start + 256)
            white = np.zeros((len(terms.names), len(columns[lines]), len(layout.unit_line)))
            direct = np.zeros((*white.shape[:2], len(at.beta)))
            for position, (theta, kernel) in enumerate(random):
                if theta:
                    covariance = (
                        kernel.matrix[lines].take(layout.unit_line, axis=1) - means[position]
                    )
                    white[position] = at.whiten(theta * covariance)
            for position, loadings in enumerate(terms.loadings, len(random)):
                direct[position] = columns[lines] @ loadings.T / model.design.scales
            terms.add_sums(white.swapaxes(0, 1))
            terms.add_sums(direct.swapaxes(0, 1))
            through_fixed = (direct - white @ at.white_means[:-1].T) @ at.beta_root.T
            return np.vecdot(white, white) - np.vecdot(through_fixed, through_fixed)

        gained = np.hstack(cores.spread(explained, range(0, len(columns), 256))) * model.unit
        prior = uncalled_variance(
            terms, self.estimates[None], self._fixed[None], {}, fixed_uncalled
        )[0].astype(float)
        prior[: len(random)] = self.estimates[terms.places, None] * prior_diagonals(model, terms)
        return np.maximum(terms.sums @ prior - gained, 0)
