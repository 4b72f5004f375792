"""One trait in many environments, as a factor structure with a column for each.

The sources are the model's genetic terms, and the lines' own part that markers miss. A line's value
in an environment is the sum of theirs. What the tables call a term is the mean of a source over the
tested environments. With G the source's covariance among those, that mean has the covariance
mean(G) K, so it predicts new lines and gives marker effects as a term of any other model does.
What is left in each environment is `GxE`, or `line_by_environment` for the own part.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from bayesgp.data.trial_checks import check_trials, flag_notes
from bayesgp.errors import InputError, Note, some
from bayesgp.model.factors.covariates import Covariates
from bayesgp.model.factors.prior import (
    MOST_FACTORS,
    OF_ENVIRONMENTS,
    WITH_COVARIATES,
    FactorPrior,
    StratumParameters,
)
from bayesgp.model.factors.structure import Source, Stratum, Structure
from bayesgp.model.factors.trial_design import design_strata
from bayesgp.model.factors.ungenotyped import sources_with_ungenotyped
from bayesgp.model.inputs import EDITED
from bayesgp.model.layout import Layout
from bayesgp.model.plots import Plots
from bayesgp.model.spec import Spec
from bayesgp.model.trial_variables import OTHERS
from bayesgp.terms.independent import Independent
from bayesgp.terms.term import Term

MOST_ENVIRONMENTS = 500
AXES = {
    "environment_variance": ("tested_environment",),
    "environment_residual": ("tested_environment",),
    "environment_correlation": ("environment_pair",),
    "environment_additive": ("environment", "line"),
    "factor_share": ("factor_rank",),
    "covariate_response": ("covariate", "line"),
    OTHERS: ("ungenotyped",),
}
_OWN, _OWN_BY_ENVIRONMENT = (
    Independent("line", name="line_effect"),
    Independent("line", "environment"),
)
_BORROWED = 2  # the degrees of freedom with which an environment's scale leans on the others'


class FactorLayout(Layout):
    """Its terms only name the parts of the lines' values, so no matrix is ever cells × cells."""

    def _random_terms(self, spec: Spec, added: Sequence[Term]) -> list[Term]:
        self.group = 0 * self.group
        for term in added:
            if term.priors or term.held is not None or term.independent or not term.genetic:
                raise InputError(
                    f"A factor model takes only genetic terms with a fixed kernel, which "
                    f"{term.name!r} is not. Leave it out, or use marker_by_environment 'all'."
                )
        if not 2 <= len(self.environments) <= MOST_ENVIRONMENTS:
            raise InputError(
                f"A factor model needs records from 2 to {MOST_ENVIRONMENTS} environments, not "
                f"{len(self.environments):,}."
            )
        if spec.line_by_environment and not self.replicated:
            super()._random_terms(spec, ())  # refuses it
        return [*self.genome.terms, *added, _OWN, _OWN_BY_ENVIRONMENT]

    def _require_memory(self, kernels: int) -> None:
        """Checked when the model is sampled."""


class EnvironmentFactors:
    """The factor structure of a `model` of one trait.

    Attributes
    ----------
    names
        The tested environments, and then the untested ones of the `covariates`.
    scales
        The SD of each tested one's records, in the trait's units. The prior takes these as given,
        so they stay as they are when a model is given other values.
    sources
        The terms that have a value for each line, in the order of the lines' stratum. Any source of
        the lines without genotypes follows them there.
    layout_terms
        The names of the other strata.
    """

    def __init__(self, model: Any) -> None:
        layout, plots = model.layout, model.plots
        if plots.cell.max() < len(np.unique(plots.line)):
            raise InputError(
                "A factor model needs some lines with records in two environments, and there are "
                "none. Use marker_by_environment 'all'."
            )
        self._layout, self._plots, self._unit = layout, plots, model.variance_unit
        self.covariates = Covariates(model.extras.environment_covariates, layout.environments)
        self.names = [*layout.environments, *self.covariates.untested]
        self._scales = _scales(model.residuals * model.record_units, layout.environment)
        self.sources = [term for term in layout.terms if term.per_line]
        self._laws = WITH_COVARIATES if self.covariates.names else OF_ENVIRONMENTS
        self._strata = self._strata_of(plots)
        self.layout_terms = [stratum.name for stratum in self._strata[1:]]
        flags = check_trials(plots.trial, plots.line, plots.values)["flag"].to_numpy()
        self.notes: tuple[Note, ...] = (*self.covariates.notes, *flag_notes(plots.names, flags))

    def _strata_of(self, plots: Plots) -> tuple[Stratum, ...]:
        layout, sources = self._layout, [*map(Source.of, self.sources)]
        if len(plots.ungenotyped):
            sources = sources_with_ungenotyped(self.sources, layout.centre)
        own, count = len(self.sources) - 1, len(plots.names)
        # Without replicates, its specific part is the residual.
        sources[own] = replace(sources[own], specific=layout.replicated, heavy=True)
        size, factors = len(layout.centre) + len(plots.ungenotyped), min(count, MOST_FACTORS)
        covariates = self.covariates.values[:count]
        lines = Stratum("line", plots.line, size, (*sources,), factors, covariates, main=True)
        return lines, *design_strata(plots.table, plots.trial)

    def on(self, model: Any) -> tuple[Structure, np.ndarray]:
        """The structure of this `model` or of a copy, and its `scales`."""
        scales = self._scales * np.sqrt((model.spec.prior_scale or self._unit) / self._unit)
        plots, by_plot = model.plots, scales[model.plots.trial]
        values = np.round((plots.values - plots.design @ model.offsets) / by_plot, 10)
        design = sparse.csr_array(plots.design.multiply(scales.mean() / by_plot[:, None]))
        strata = self._strata if len(values) == len(self._plots.trial) else self._strata_of(plots)
        return Structure(values, plots.trial, plots.weight, design, strata, self._laws), scales

    def variances(self, lines: StratumParameters, residual: Any, scales: np.ndarray) -> list[Any]:
        """Each term's σ² in the trait's units, from parameters in numbers or in PyMC."""
        matrices = lines.first(len(self.sources)).covariances
        matrices = [own * np.outer(scales, scales) for own in matrices]
        means = [own.mean(axis=(-2, -1)) for own in matrices]
        left = [(own * np.eye(len(scales))).sum(axis=(-2, -1)) / len(scales) for own in matrices]
        left = [whole - mean for whole, mean in zip(left, means, strict=True)]
        of_lines = dict(zip((term.name for term in self.sources), means, strict=True))
        environment, weight = self._layout.environment, self._layout.weight
        errors = np.bincount(environment, 1 / weight) / np.bincount(environment)

        def explained(term: Term) -> Any:
            if term.residual:
                return (residual * scales**2 * errors).mean(axis=-1)
            if term.per_line:
                return of_lines[term.name]
            return sum(left[:-1]) if term.per_environment else left[-1]

        return [explained(term) / term.scale for term in self._layout.terms]

    def prior(self, model: Any) -> FactorPrior:
        """That of this `model`, or of a copy."""
        if str(model.extras.prior).casefold() not in ("default", EDITED):
            raise InputError(
                "A factor model has its own prior. Leave out the prior or, to change it, edit "
                "model.to_pymc() and sample that with PyMC."
            )
        structure, scales = self.on(model)
        scales = scales / np.sqrt(model.variance_unit)
        return FactorPrior(structure, lambda strata, own: self.variances(strata[0], own, scales))

    def labels(self, count: int) -> dict[str, Any]:
        """Those along the axes of `AXES`, for draws in the first `count` environments."""
        tested, covariates = self._layout.environments, self.covariates.names
        return {
            "environment": self.names[:count],
            "tested_environment": tested,
            "covariate": covariates,
            "ungenotyped": self._plots.ungenotyped,
            "layout_term": ["residual", *self.layout_terms],
        }

    def describe(self) -> list[str]:
        """What the environments have of their own, in words."""
        own = ", ".join(["loadings", "scale", "residual", *self.layout_terms])
        lines = [f"Environments: each has its {own}", *self._plots.describe()]
        if names := self.covariates.names:
            lines.append(f"        and the covariates {some(names, 8)}")
        return lines


def environment_factors(model: Any) -> EnvironmentFactors | None:
    """Those of a `model` of one trait, if it has any."""
    if model.spec.factor_analytic:
        return EnvironmentFactors(model)
    if model.extras.environment_covariates is not None:
        raise InputError(
            "Environment covariates act through factors. Use marker_by_environment 'factors', or "
            "leave them out."
        )
    return None


def summaries(lines: StratumParameters, residual: Any, scales: np.ndarray) -> dict[str, Any]:
    """What a fit says of the tested environments, by name, from the sources of genotyped `lines`.
    None of it depends on the rotation."""
    whole: Any = sum(lines.covariances)
    count = len(scales)
    variance, (first, second) = (whole * np.eye(count)).sum(axis=-1), np.triu_indices(count, 1)
    product = variance[..., first] * variance[..., second]
    return {
        "environment_variance": variance * scales**2,
        "environment_residual": residual * scales**2,
        "environment_correlation": whole[..., first, second] / product**0.5,
    }


def _scales(residuals: np.ndarray, environment: np.ndarray) -> np.ndarray:
    squares, freedom = np.bincount(environment, residuals**2), np.bincount(environment) - 1
    freedom = freedom * (squares > 1e-12 * squares.max())
    logs = np.log(np.where(freedom > 0, squares / np.maximum(freedom, 1), 1))
    typical = np.average(logs, weights=np.minimum(freedom, 20))
    return np.exp((freedom * logs + _BORROWED * typical) / (freedom + _BORROWED) / 2)
