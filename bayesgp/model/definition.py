"""A model on its records: fixed effects, terms and a prior, with no solver attached."""

import copy
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from bayesgp.data.ungenotyped import joined, with_values
from bayesgp.errors import InputError, Note, some
from bayesgp.families.advice import BETTER
from bayesgp.families.choice import ASSUMED, GAUSSIAN
from bayesgp.families.family import Family
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.matrices import among, checked_covariance
from bayesgp.io.records import SCREENED, Records, require_variation
from bayesgp.linalg.kernel import Kernel
from bayesgp.model.base import BaseModel
from bayesgp.model.bglr_prior import BglrPrior
from bayesgp.model.blocks import Blocks
from bayesgp.model.cautions import cautions
from bayesgp.model.complete_cases import complete_records, without_copies
from bayesgp.model.design import build_design
from bayesgp.model.factors.environments import FactorLayout, environment_factors
from bayesgp.model.generate import draw_records
from bayesgp.model.inputs import PriorChoice
from bayesgp.model.layout import Layout
from bayesgp.model.loci import Loci
from bayesgp.model.plots import Plots
from bayesgp.model.priors import Prior
from bayesgp.model.spec import Spec
from bayesgp.model.trial_scales import PlainTrials
from bayesgp.model.trial_variables import TrialVariables
from bayesgp.model.trials import Trials, with_layout
from bayesgp.terms.additive import Additive
from bayesgp.terms.kind import Kind
from bayesgp.terms.large_effects import LargeEffects
from bayesgp.terms.term import Term


def fitted_records(source: Records, genotypes: Genotypes, spec: Spec) -> Records:
    """Those of `source` that a model fits, screened and sorted by line."""
    family = spec.new_family()
    records = family.screened(complete_records(source, spec), genotypes, **spec.screening)
    require_variation(records)
    line = genotypes.lines.get_indexer(records.table["line"])
    if len(np.unique(line)) < 5:
        raise InputError(
            f"{source.trait!r} has records on {len(np.unique(line))} genotyped lines, and a fit "
            "needs at least 5. Check the line names and the environment."
        )
    environment = pd.factorize(records.table["environment"], sort=True)[0]
    order = np.lexsort((records.table["value"], environment, line))
    return without_copies(records.take(order), spec) if family.averaged else records.take(order)


def on_link_scale(source: Records, genotypes: Genotypes, spec: Spec) -> Records:
    """The `fitted_records` at the family's rough values, marked as screened. Any ungenotyped ones
    would be on another scale, and are left out."""
    spec = spec.changed(**spec.new_family().settled(joined(source)))
    records = fitted_records(source, genotypes, spec)
    values = spec.new_family().fitted_to(records).tempered()
    table = records.table.assign(**{"value": values, SCREENED: True})
    return replace(records, table=table, ungenotyped=None)


class Definition(BaseModel):
    """A model of one trait. A variance of one in standard units is `variance_unit` in its own.
    Under a `family` with a link, the trait's own units are those of the link scale."""

    variance_unit: float = 1.0
    family: Family
    trials: Trials | None = None
    blocks: Blocks | None = None  # this and the next stand for `trials` under a family
    plain_trials: PlainTrials | None = None
    places: pd.DataFrame | None = None  # the layout of the `plots`

    def _bind(self, source: Records) -> None:
        self._forget("cautions", "plots", "plot_family")
        if settled := self.spec.new_family().settled(joined(source)):
            self.spec = self.spec.changed(**settled)
        spec, self.source, self.trait = self.spec, source, source.trait
        self.records = fitted_records(source, self.genome.genotypes, spec)
        self.records, places = with_layout(self.records, self.genome, spec, self.extras)
        self.places = places
        self.family = spec.new_family().fitted_to(self.records)
        self._require_family_fits()
        self.line = self.genome.lines.get_indexer(self.records.table["line"])
        self.design = build_design(self.records, self.line, self.genome, spec)
        added = [*self.genome.beyond_preset(self.extras.terms), *self._known_error(self.line)]
        central = self.parameters.central if self.parameters else {}
        kind = FactorLayout if spec.factor_analytic else Layout
        weights = self._weights(joined(self.records))
        self.trials = self.blocks = self.plain_trials = None
        own = weights[: len(self.records)]
        self.layout = kind(self.genome, self.records, own, spec, added, central)
        if places is not None and spec.family != GAUSSIAN:
            self.blocks = Blocks(self.plots)
            if spec.own_trials and self.layout.environment.any():
                self.plain_trials = PlainTrials(self.plots, self.plot_family)
        elif places is not None and not spec.factor_analytic:
            self.trials = Trials(self.records, places, self.layout, self.design, spec, weights)
        large = any(isinstance(term, LargeEffects) for term in self.terms)
        self.loci = Loci(self.genome, self.terms, self.layout.centre) if large else None
        self.variance_places = np.arange(len(self.terms))[None]
        self._respond(self.family.tempered())
        self.factor_model = environment_factors(self)

    def _respond(self, values: np.ndarray) -> None:
        """Take least squares, and the standard units, from `values` on the link scale."""
        self._forget("prior")
        self.offsets, residuals = self.design.least_squares(values)
        freedom = len(values) - len(self.offsets)
        varies = residuals.std() > 1e-9 * abs(values).max()
        if freedom < 3 or (not varies and self.family.averaged):  # classes may separate completely
            raise InputError(
                f"{self.trait!r} has no variation left after the {len(self.offsets):,} fixed "
                f"effects ({len(values):,} records). Use fewer covariates or components."
            )
        if varies or self.family.residual:
            self.variance_unit = self.family.residual or float(residuals @ residuals / freedom)
        self.record_units = np.full(len(values), np.sqrt(self.variance_unit))
        # Rounding far below any measurement makes the draws identical in every unit of the trait.
        self.residuals = np.round(residuals / self.record_units, 10)
        self.prior_scale = self.spec.prior_scale or self._usual_scale

    @property
    def _usual_scale(self) -> float:
        """The variance that least squares leaves; with trials, in a typical one."""
        unequal = self.trials or (self.plain_trials and not self.family.residual)
        return self.variance_unit * (self.plots.typical_variance(self.residuals) if unequal else 1)

    @cached_property
    def plots(self) -> Plots:
        """The records, and then those of any lines without genotypes."""
        if self.trials:
            return self.trials
        weights = self._weights(joined(self.records))
        return Plots(self.records, self.places, self.layout, self.design, self.spec, weights)

    @cached_property
    def plot_family(self) -> Family:
        """The `family` on all the `plots`."""
        return self.family.on_plots(self.records)

    @property
    def trial_variables(self) -> TrialVariables:
        """The prior of the trials' own parameters."""
        if self.plain_trials:
            return self.plain_trials.variables(self.variance_unit)
        return TrialVariables(cast(Trials, self.trials), self.prior_scale, self.variance_unit)

    def with_response(self, values: np.ndarray) -> Self:
        other = copy.copy(self)
        other.records = other.source = with_values(self.records, values)
        other.trials = self.trials and self.trials.with_values(values)
        other.family = self.family.on(other.records)
        other._forget("plots", "plot_family")
        if self.places is not None and len(values) < len(self.places):
            other.places = self.places[: len(values)]
            other.blocks = self.blocks and Blocks(other.plots)
        other._respond(other.family.tempered())
        return other

    def with_prior(self, prior: PriorChoice = "default", prior_scale: float | None = None) -> Self:
        other = copy.copy(self)
        other.extras = replace(self.extras, prior=prior)
        other.spec = Spec.of(
            **asdict(self.spec) | {"prior_scale": prior_scale or self.spec.prior_scale}
        )
        other.prior_scale = other.spec.prior_scale or self._usual_scale
        other._forget("prior")
        return other

    @property
    def notes(self) -> tuple[Note, ...]:
        sources: list[Any] = [self.extras, self.genome, self.records, self.design]
        sources += filter(None, [self.factor_model, self.trials, self.plain_trials, self.blocks])
        stale = ASSUMED if self.spec.family == GAUSSIAN else BETTER
        notes = (note for source in sources for note in source.notes if note.topic != stale)
        return (*notes, *self.cautions)

    @cached_property
    def cautions(self) -> tuple[Note, ...]:
        """Those of the `notes` that say what the data cannot support."""
        return cautions(self)

    @property
    def marginal(self) -> bool:
        return self.spec.family == GAUSSIAN and not (self.factor_model or self.trials or self.loci)

    @property
    def fixed_prior(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The means and SDs of the normal priors on the design's coefficients; None if flat."""
        if self.spec.family == GAUSSIAN:
            return None
        levels = self.design.least_squares(np.ones(len(self.records)))[0].round(8)
        return self.family.effect_mean * levels, np.full(len(levels), self.family.effect_sd)

    @property
    def loglik_shift(self) -> float:
        return -0.5 * (len(self.records) - len(self.offsets)) * np.log(self.variance_unit)

    @cached_property
    def prior(self) -> Prior:
        """The prior on the variances."""
        if self.factor_model:
            return self.factor_model.prior(self)
        if str(self.extras.prior).casefold() != "bglr":
            return self._stated_prior(self.variance_unit, self.prior_scale)
        y, fixed = (
            self.y.to_numpy(float) if self.family.residual else self.family.tempered(),
            len(self.design.names) > 1,
        )
        return BglrPrior(self.layout, self.variance_unit, y, fixed, self.spec.prior_scale)

    def draw_records(self, thetas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        models = self.by_draw(*self.split(thetas))
        return np.vstack([draw_records(own.layout, rows, rng)[0] for own, rows in models])

    def theta_variable(self) -> Any:
        import pytensor.tensor as pt

        from bayesgp.model.pymc_marginal import add_priors

        variance, values = add_priors(self)
        if not self.parameters:
            return variance
        return pt.concatenate([variance, self.parameters.point_of(values)])

    def _describe(self) -> str:
        layout, genome, gaussian = self.layout, self.genome, self.spec.family == GAUSSIAN
        environments = len(layout.environments)
        where = f" in {environments:,} environments" if environments > 1 else ""
        derived = genome.own.derived
        known = f"lines ({len(derived.rows):,} by pedigree alone)" if derived else "genotyped lines"
        width = max(len(term.name) for term in self.terms)
        lines = [
            f"{self.name} model of {self.trait}",
            f"Data:   {len(self.records):,} records{where} on {len(layout.phenotyped):,} of "
            f"{len(genome.lines):,} {known}; {len(genome.coding.columns):,} markers",
            f"Fixed:  {some(self.design.names, 8)}" + " (flat prior, integrated out)" * gaussian,
            *[f"Family: {self.family}"] * (not gaussian),
            *(self.factor_model.describe() if self.factor_model else ()),
            *(self.trials.describe() if self.trials else ()),
            *(self.plain_trials.describe() if self.plain_trials else ()),
            *([*self.blocks.describe(), *self.plots.describe()] if self.blocks else ()),
            "Terms:",
        ]
        for term in self.terms:
            detail = term.kind.replace("_", " ")
            if isinstance(term, Additive):
                detail += f", {len(genome.sets[term.markers]):,} markers"
            lines.append(f"  {term.name:<{width}}  {detail}")
        return "\n".join(lines)

    def for_reml(self) -> Self:
        """The model as REML fits it: Gaussian, if it is binary only by default."""
        if any(note.topic == ASSUMED for note in self.notes):
            return self.with_options(family=GAUSSIAN)
        self.require_gaussian("REML")
        return self

    def require_gaussian(self, what: str) -> None:
        """Refuse `what` under any other family."""
        if self.spec.family != GAUSSIAN:
            raise InputError(
                f"{what} is for Gaussian records, not the family {self.spec.family}. Leave out the "
                "family, or use the posterior, as `fit` does."
            )

    def _other_priors(self) -> list[str]:
        of_trials = self.trial_variables.describe() if self.trials or self.plain_trials else []
        of_trials += self.blocks.describe_priors(self.prior_scale) if self.blocks else []
        return super()._other_priors() + self.family.describe_priors() + of_trials

    def _require_family_fits(self) -> None:
        family, way_out = self.family, "or use --family gaussian"
        if self.extras.error_covariance is not None and family.keyword != GAUSSIAN:
            raise InputError(
                f"BLUEs and their error covariance are normal, so the family {family.keyword} does "
                f"not apply. Give the plots themselves, {way_out}."
            )
        if family.residual and self.spec.residual_by_environment:
            raise InputError(
                f"The family {family.keyword} holds the residual variance at {family.residual:g}. "
                f"Leave out residual_by_environment, {way_out}."
            )

    def _weights(self, records: Records) -> np.ndarray:
        if not self.spec.weights:
            return np.ones(len(records))
        weights = records.numbers(self.spec.weights)
        if not (weights > 0).all():
            bad = int(np.argmin(weights))
            raise InputError(
                f"Weights must be positive, and row {records.table['row'][bad]} has "
                f"{weights[bad]:g}. Correct it, or leave it empty to set the record aside."
            )
        return weights

    def _known_error(self, line: np.ndarray) -> list[Term]:
        if self.extras.error_covariance is None:
            return []
        if len(np.unique(line)) < len(line):
            raise InputError("An error covariance needs one record for each line, such as BLUEs.")
        lines, label = self.genome.lines, "error_covariance"
        matrix = np.zeros((len(lines), len(lines)))
        errors = among(self.extras.error_covariance, lines[line], label).to_numpy()
        matrix[np.ix_(line, line)] = checked_covariance(errors, label)
        return [Term("known_error", Kind.KNOWN_ERROR).replace(kernel=Kernel(matrix))]
