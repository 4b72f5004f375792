"""A model on its records: terms, fixed effects, likelihood and prior, with no solver attached."""

import copy
from dataclasses import asdict, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayesgp.data.screen import screen
from bayesgp.errors import InputError, Note, unknown
from bayesgp.io.records import Records, require_variation
from bayesgp.model.cautions import cautions
from bayesgp.model.definition import DefinedInPymc
from bayesgp.model.dense import DenseLikelihood, Solution, within_units
from bayesgp.model.design import build_design
from bayesgp.model.genome import Genome
from bayesgp.model.inputs import Extras, Inputs, PriorChoice
from bayesgp.model.kernels import Kernel, checked_covariance
from bayesgp.model.packed import square_root
from bayesgp.model.priors import BglrPrior, Prior, SplitPrior
from bayesgp.model.rows import Rows, reduce_records
from bayesgp.model.spec import GENOME_OPTIONS, Spec
from bayesgp.model.spectral import SpectralLikelihood, SpectralSolution, Spectrum, unit_weights
from bayesgp.model.terms import Layout, Term
from bayesgp.model.usable import complete_records, without_copies

if TYPE_CHECKING:
    import pymc as pm

type Working = DenseLikelihood | SpectralLikelihood
type Solved = Solution | SpectralSolution


class MixedModel(DefinedInPymc):
    """`source` holds the records as given; `records`, those fitted, in a fixed order.

    `likelihood`, `dense` and `prior` work in standard units: a variance of one there is `unit` in
    the trait's own, and their response is `residuals`, what least squares leaves, over √unit.
    """

    genome: Genome
    spec: Spec
    extras: Extras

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
        model._bind(records)
        return model

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.genome.genotypes, self.source, self.spec, self.extras)

    def _build(self, inputs: Inputs) -> None:
        self.spec, self.extras = inputs.spec, inputs.extras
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
        kernels = {**self.extras.kernels, **self._known_error(line)}
        environments = self.records.table["environment"]
        self.layout = Layout(self.genome, line, environments, self._weights(), spec, kernels)
        self._shared: dict[str, Spectrum] = {}
        self._respond(self.records.table["value"].to_numpy(float))

    def _respond(self, values: np.ndarray) -> None:
        for name in ("rows", "dense", "likelihood", "within", "prior"):
            self.__dict__.pop(name, None)
        self.offsets, residuals = self.design.least_squares(values)
        freedom = len(values) - len(self.offsets)
        if freedom < 3 or not residuals.std() > 1e-9 * abs(values).max():
            raise InputError(
                f"{self.trait!r} has no variation left after the {len(self.offsets):,} fixed "
                f"effects ({len(values):,} records). Use fewer covariates or components."
            )
        self.unit = float(residuals @ residuals / freedom)
        # Rounding far below any measurement makes the draws identical in every unit of the trait.
        self.residuals = np.round(residuals / np.sqrt(self.unit), 10)
        self.prior_scale = self.spec.prior_scale or self.unit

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
        other.prior_scale = other.spec.prior_scale or self.unit
        other.__dict__.pop("prior", None)
        return other

    @property
    def name(self) -> str:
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

    @cached_property
    def rows(self) -> Rows:
        layout = self.layout
        return reduce_records(
            sparse.hstack(
                [self.design.matrix, sparse.csr_array(self.residuals[:, None])], format="csr"
            ),
            unit=layout.unit,
            cell=layout.cell,
            group=layout.group,
            weight=layout.weight,
            cell_term=layout.cell_term,
        )

    @cached_property
    def dense(self) -> DenseLikelihood:
        """The likelihood by Cholesky factorisation; `dense.solve(θ)` gives the solved model."""
        return DenseLikelihood(self.rows, self.layout.stack())

    @cached_property
    def likelihood(self) -> Working:
        """The quickest form of the likelihood for many evaluations."""
        if len(self.terms) > 2:
            return self.dense
        if not self._shared:
            kernel = self.terms[0].kernel
            assert kernel is not None
            lines, weight = self.layout.unit_line, unit_weights(self.rows)
            self._shared["spectrum"] = Spectrum.of_kernel(kernel, lines, weight)
        return SpectralLikelihood(self.rows, self._shared["spectrum"])

    @cached_property
    def within(self) -> DenseLikelihood | None:
        return within_units(self.rows, len(self.layout.kernel_terms))

    @property
    def loglik_shift(self) -> float:
        """Add this to a log-likelihood in standard units to get it in the trait's own."""
        return -0.5 * (len(self.records) - len(self.offsets)) * np.log(self.unit)

    def log_likelihood(self, variances: np.ndarray) -> float:
        """The restricted log-likelihood at each term's σ², all in the trait's units."""
        return self.likelihood.value(np.asarray(variances) / self.unit) + self.loglik_shift

    @cached_property
    def prior(self) -> Prior:
        choice = self.extras.prior
        if not isinstance(choice, str):
            from bayesgp.model.user_prior import UserPrior

            return UserPrior(self.terms, self.unit, self.prior_scale, choice)
        if choice.casefold() == "default":
            return SplitPrior(self.terms, self.unit, self.prior_scale)
        if choice.casefold() == "bglr":
            return BglrPrior(self.terms, self.unit, self._bglr_modes())
        if choice == "custom":
            raise InputError(
                "A saved fit holds no code, so its custom prior is not here. "
                "Give it again: fit.model.with_prior(prior)."
            )
        raise unknown("prior", choice, ("default", "bglr"))

    def to_pymc(self) -> "pm.Model":
        from bayesgp.model.pymc_model import build_pymc

        return build_pymc(self)

    @property
    def options(self) -> dict[str, Any]:
        """The options as plain values."""
        prior = self.extras.prior if isinstance(self.extras.prior, str) else "custom"
        own = {"model": self.name, "prior": prior, "kernels": list(self.extras.kernels)}
        return {"trait": self.trait} | asdict(self.spec) | own

    def __str__(self) -> str:
        from bayesgp.model.describe import describe

        return describe(self)

    __repr__ = __str__

    def _bglr_modes(self) -> dict[str, float]:
        """The mode that BGLR gives each variance, with the fixed effects as one FIXED term."""
        layout, y = self.layout, self.records.table["value"].to_numpy(float)
        root = np.sqrt(layout.weight)  # BGLR's weights
        total, weighted = y.var(ddof=1), np.var(root * (y - np.average(y, weights=root)), ddof=1)
        if self.spec.prior_scale:
            total, weighted = self.spec.prior_scale, self.spec.prior_scale * layout.weight.mean()
        sizes = {t.name: self._bglr_size(t) for t in layout.kernel_terms if t.held is None}
        if layout.cell_term:
            sizes["line_by_environment"] = layout.weight.sum() / (layout.cell.max() + 1)
        share = 0.5 / (len(sizes) + (len(self.design.names) > 1))
        modes = {name: total * share / size for name, size in sizes.items()}
        return {term.name: modes.get(term.name, 0.5 * weighted) for term in self.terms}

    def _bglr_size(self, term: Term) -> float:
        """The markers' summed variance among the weighted records for RRBLUP, and for any other
        kernel its mean non-zero eigenvalue among them."""
        layout, block = self.layout, self.layout.unit_kernel(term)
        weight = np.bincount(layout.unit, layout.weight)
        trace, count = np.diag(block) @ weight, len(layout.unit)
        if self.name == "RRBLUP" and term.name == "marker":
            mean = np.bincount(layout.unit, np.sqrt(layout.weight)) / count
            return float(trace / count - mean @ block @ mean)
        return float(trace / len(square_root(block)[1]))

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

    def _known_error(self, line: np.ndarray) -> dict[str, tuple[str, Kernel]]:
        if self.extras.error_covariance is None:
            return {}
        if len(np.unique(line)) < len(line):
            raise InputError("An error covariance needs one record for each line, such as BLUEs.")
        lines = self.genome.lines
        matrix = np.zeros((len(lines), len(lines)))
        matrix[np.ix_(line, line)] = checked_covariance(
            self.extras.error_covariance, lines[line], "error_covariance"
        )
        return {"known_error": ("known_error", Kernel(matrix))}
