"""A model on its records: fixed effects, terms and a prior, with no solver attached."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesgp.data.screen import screen
from bayesgp.errors import InputError, Note, some, unknown
from bayesgp.io.matrices import among, checked_covariance
from bayesgp.io.records import Records, require_variation
from bayesgp.linalg.kernel import Kernel
from bayesgp.model.bglr_prior import BglrPrior
from bayesgp.model.cautions import cautions
from bayesgp.model.complete_cases import complete_records, without_copies
from bayesgp.model.design import build_design
from bayesgp.model.genome import Genome
from bayesgp.model.inputs import EDITED, Extras, Inputs, PriorChoice
from bayesgp.model.layout import Layout
from bayesgp.model.parameters import Parameters
from bayesgp.model.priors import Prior, SplitPrior
from bayesgp.model.spec import GENOME_OPTIONS, Spec
from bayesgp.terms.additive import Additive
from bayesgp.terms.kind import Kind
from bayesgp.terms.matrix import Matrix
from bayesgp.terms.term import Term


class Definition:
    """`source` holds the records as given; `records`, those fitted, in a fixed order.

    Solvers and `prior` work in standard units: a variance of one there is `variance_unit` in the
    trait's own. Their response is `residuals`, what least squares leaves, in those units.
    """

    genome: Genome
    spec: Spec
    extras: Extras
    parameters: Parameters | None  # of the terms' covariances, unless they are held by `at`

    @classmethod
    def of(cls, inputs: Inputs) -> Self:
        model = cls.__new__(cls)
        model._build(inputs)
        return model

    @classmethod
    def on(cls, genome: Genome, records: Records, spec: Spec, extras: Extras) -> Self:
        """The model on a genome that is built already."""
        model = cls.__new__(cls)
        model.genome, model.spec, model.extras = genome, spec, extras
        model.parameters = extras.parameters
        model._bind(records)
        return model

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.genome.genotypes, self.source, self.spec, self.extras)

    def _build(self, inputs: Inputs) -> None:
        self.spec, self.extras = inputs.spec, inputs.extras
        self.parameters = inputs.extras.parameters
        self.genome = Genome(inputs.genotypes, inputs.spec)
        self._bind(inputs.records)

    def _bind(self, source: Records) -> None:
        spec, self.source, self.trait = self.spec, source, source.trait
        records = screen(complete_records(source, spec), self.genome.genotypes, **spec.screening)
        require_variation(records)
        line = self.genome.lines.get_indexer(records.table["line"])
        if len(np.unique(line)) < 5:
            raise InputError(
                f"{self.trait!r} has records on {len(np.unique(line))} genotyped lines, and a fit "
                "needs at least 5. Check the line names and the environment."
            )
        environment = pd.factorize(records.table["environment"], sort=True)[0]
        order = np.lexsort((records.table["value"], environment, line))
        self.records = without_copies(records.take(order), spec)
        line = self.genome.lines.get_indexer(self.records.table["line"])
        self.design = build_design(self.records, line, self.genome, spec)
        added = [*self.extras.terms, *self._known_error(line)]
        central = self.parameters.central if self.parameters else {}
        self.layout = Layout(self.genome, self.records, self._weights(), spec, added, central)
        self._respond(self.records.table["value"].to_numpy(float))

    def _respond(self, values: np.ndarray) -> None:
        vars(self).pop("prior", None)
        self.offsets, residuals = self.design.least_squares(values)
        freedom = len(values) - len(self.offsets)
        if freedom < 3 or not residuals.std() > 1e-9 * abs(values).max():
            raise InputError(
                f"{self.trait!r} has no variation left after the {len(self.offsets):,} fixed "
                f"effects ({len(values):,} records). Use fewer covariates or components."
            )
        self.variance_unit = float(residuals @ residuals / freedom)
        # Rounding far below any measurement makes the draws identical in every unit of the trait.
        self.residuals = np.round(residuals / np.sqrt(self.variance_unit), 10)
        self.prior_scale = self.spec.prior_scale or self.variance_unit

    def with_records(self, records: Records) -> Self:
        """The same model on other records, such as part of `source`. They are screened afresh,
        and the terms and the prior's scale come from them alone; the kernels are shared."""
        other = copy.copy(self)
        other._bind(records)
        return other

    def with_response(self, values: np.ndarray) -> Self:
        """The same design with new values, in the order of `records`. Nothing is screened."""
        other = copy.copy(self)
        other.records = replace(self.records, table=self.records.table.assign(value=values))
        other.source = other.records
        other._respond(np.asarray(values, dtype=float))
        return other

    def with_options(self, **changes: Any) -> Self:
        """The same data under other options. The kernels are shared if they stay the same."""
        other = copy.copy(self)
        other.spec = Spec.of(**asdict(self.spec) | changes)
        if any(getattr(other.spec, name) != getattr(self.spec, name) for name in GENOME_OPTIONS):
            other.genome = Genome(self.genome.genotypes, other.spec)
        other._bind(self.source)
        return other

    def with_prior(self, prior: PriorChoice = "default", prior_scale: float | None = None) -> Self:
        """The same likelihood under another prior. The scale stays unless one is given."""
        other = copy.copy(self)
        other.extras = replace(self.extras, prior=prior)
        other.spec = Spec.of(
            **asdict(self.spec) | {"prior_scale": prior_scale or self.spec.prior_scale}
        )
        other.prior_scale = other.spec.prior_scale or self.variance_unit
        other.__dict__.pop("prior", None)
        return other

    def at(self, values: Mapping[str, Any]) -> Self:
        """The same model with the terms' parameters held at `values`, by name."""
        if not self.parameters:
            return self
        other = copy.copy(self)
        other.parameters, other.layout = None, self.layout.at(values)
        return other

    def split(self, thetas: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Rows of θ as rows of variances, and of the value of each of the terms' parameters."""
        variances, points = np.hsplit(thetas, [len(self.terms)])
        return variances, self.parameters.model.named(points) if self.parameters else {}

    def by_draw(
        self, variances: np.ndarray, values: Mapping[str, np.ndarray]
    ) -> Iterator[tuple[Self, np.ndarray]]:
        """Models with fixed kernels, each with its rows of `variances`. That is this model with
        all the rows, unless its kernels change with rows of the parameters' `values`."""
        if not self.parameters:
            yield self, variances
            return
        for draw, row in enumerate(variances):
            yield self.at({name: rows[draw] for name, rows in values.items()}), row[None]

    @property
    def y(self) -> pd.Series:
        """The fitted records, indexed by line."""
        return self.records.table.set_index("line")["value"].rename(self.trait)

    @property
    def X(self) -> pd.DataFrame:
        """The fixed effects' design, with a row for each of `y`. Numeric columns are centred."""
        columns = self.design.matrix.toarray() * self.design.scales
        return pd.DataFrame(columns, self.y.index, self.design.names)

    def kernel(self, name: str, **values: Any) -> pd.DataFrame:
        """The K of the term `name`, among the genotyped lines. Any parameters that `values` does
        not name are at the centre of their priors."""
        for key in values.keys() - self.layout.values.keys():
            raise unknown("parameter", key, self.layout.values)
        terms = {t.name: t for t in self.layout.at({**self.layout.values, **values}).kernel_terms}
        if name not in terms:
            raise unknown("term with a kernel", name, terms)
        return pd.DataFrame(terms[name].kernel.matrix, self.genome.lines, self.genome.lines)

    @property
    def name(self) -> str:
        """That of the preset."""
        return self.genome.model

    @property
    def terms(self) -> list[Term]:
        """In the order of θ."""
        return self.layout.terms

    @property
    def notes(self) -> tuple[Note, ...]:
        """All that was set aside or assumed, and what the data cannot support."""
        sources = self.extras, self.genome, self.records, self.design
        return (*(note for source in sources for note in source.notes), *cautions(self))

    @property
    def loglik_shift(self) -> float:
        """Add this to a log-likelihood in standard units to get it in the trait's own."""
        return -0.5 * (len(self.records) - len(self.offsets)) * np.log(self.variance_unit)

    @cached_property
    def prior(self) -> Prior:
        """The prior on the variances."""
        choice = self.extras.prior
        if not isinstance(choice, str):
            from bayesgp.model.user_prior import UserPrior

            return UserPrior(self.terms, self.variance_unit, self.prior_scale, choice)
        if choice.casefold() == "default":
            return SplitPrior(self.terms, self.variance_unit, self.prior_scale)
        if choice.casefold() == "bglr":
            y, fixed = self.y.to_numpy(float), len(self.design.names) > 1
            return BglrPrior(self.layout, self.variance_unit, y, fixed, self.spec.prior_scale)
        if choice in ("custom", EDITED):
            raise InputError(
                "A saved fit holds no code, so its custom prior is not here. "
                "Give it again: fit.model.with_prior(prior)."
            )
        raise unknown("prior", choice, ("default", "bglr"))

    @property
    def options(self) -> dict[str, Any]:
        """The options as plain values."""
        prior = self.extras.prior if isinstance(self.extras.prior, str) else "custom"
        own: dict[str, Any] = {"model": self.name, "prior": prior, "kernels": [], "terms": []}
        for term in self.extras.terms:
            own["kernels" if isinstance(term, Matrix) else "terms"].append(term.name)
        return {"trait": self.trait} | asdict(self.spec) | own

    def __str__(self) -> str:
        """Records, lines, terms and priors."""
        layout, genome = self.layout, self.genome
        environments = len(layout.environments)
        where = f" in {environments:,} environments" if environments > 1 else ""
        width = max(len(term.name) for term in self.terms)
        lines = [
            f"{self.name} model of {self.trait}",
            f"Data:   {len(self.records):,} records{where} on {len(layout.phenotyped):,} of "
            f"{len(genome.lines):,} genotyped lines; {len(genome.coding.columns):,} markers",
            f"Fixed:  {some(self.design.names, 8)} (flat prior, integrated out)",
            "Terms:",
        ]
        for term in self.terms:
            detail = term.kind.replace("_", " ")
            if isinstance(term, Additive):
                detail += f", {len(genome.sets[term.markers]):,} markers"
            lines.append(f"  {term.name:<{width}}  {detail}")
        stated = self.extras.prior
        priors = [str(stated)] if stated in ("custom", EDITED) else self.prior.describe()
        priors += self.parameters.model.describe() if self.parameters else []
        return "\n".join([*lines, "Priors:", *(f"  {prior}" for prior in priors)])

    __repr__ = __str__

    def _weights(self) -> np.ndarray:
        if not self.spec.weights:
            return np.ones(len(self.records))
        weights = self.records.numbers(self.spec.weights)
        if not (weights > 0).all():
            bad = int(np.argmin(weights))
            raise InputError(
                f"Weights must be positive, and row {self.records.table['row'][bad]} has "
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
