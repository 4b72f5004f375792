"""What the models of one trait and of several have in common. Code above the solvers needs no
more than this, and the likelihood."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesgp.errors import InputError, Note, unknown
from bayesgp.io.records import Records
from bayesgp.model.design import Design
from bayesgp.model.edits import DefinedInPymc
from bayesgp.model.genome import Genome
from bayesgp.model.inputs import EDITED, Extras, Inputs, PriorChoice
from bayesgp.model.layout import Layout
from bayesgp.model.loci import Loci
from bayesgp.model.parameters import Parameters, PriorWithParameters
from bayesgp.model.priors import Prior, SplitPrior
from bayesgp.model.spec import GENOME_OPTIONS, Spec
from bayesgp.terms.matrix import Matrix
from bayesgp.terms.term import Term


class BaseModel(DefinedInPymc, ABC):
    """Records, fixed effects, terms and a prior.

    Solvers and priors work in standard units, in which least squares leaves each trait a residual
    variance of one. θ lists the variances, with any covariances or parameters of kernels.

    Attributes
    ----------
    source, records, line
        The records as given; those fitted, sorted by line; and each one's place in `genome`.
    offsets, residuals
        The coefficients of least squares; and what they leave, in standard units.
    record_units, variance_unit
        What takes each record, and each variance, from standard units to the trait's own.
    variance_places
        Traits × terms: where each variance is in θ.
    parameters
        Those of the terms' covariances, unless they are held by `at`.
    loci
        The large loci, if the model has `large_effects`.
    factor_model
        Any factor structure among the environments or the traits.
    """

    genome: Genome
    spec: Spec
    parameters: Parameters | None
    loci: Loci | None = None
    trait: str
    source: Records
    records: Records
    line: np.ndarray
    design: Design
    layout: Layout
    offsets: np.ndarray
    residuals: np.ndarray
    record_units: np.ndarray
    variance_places: np.ndarray
    variance_unit: Any
    likelihood: Any
    prior: Any
    prior_scale: Any
    factor_model: Any = None

    @classmethod
    def of(cls, inputs: Inputs) -> Self:
        """The model of some `inputs`, such as those of a saved fit."""
        model = cls.__new__(cls)
        model._build(inputs)
        return model

    @classmethod
    def on(cls, genome: Genome, records: Records, spec: Spec, extras: Extras) -> Self:
        """The model on a genome that is built already."""
        model = cls.__new__(cls)
        model.genome, model.spec, model.extras = genome, spec, extras
        model._set_parameters()
        model._bind(records)
        return model

    @property
    def inputs(self) -> Inputs:
        """All that the model is built from."""
        return Inputs(self.genome.genotypes, self.source, self.spec, self.extras)

    def _build(self, inputs: Inputs) -> None:
        self.spec, self.extras = inputs.spec, inputs.extras
        self.genome = Genome(inputs.genotypes, inputs.spec, added=inputs.extras.terms)
        self._set_parameters()
        self._bind(inputs.records)

    def _set_parameters(self) -> None:
        own = self.genome.preset_extras and self.genome.beyond_preset(self.extras.terms)
        self.parameters = Parameters(own) if own else self.extras.parameters

    @abstractmethod
    def _bind(self, source: Records) -> None:
        """Screen the records, and lay out the fixed effects and the terms on them."""

    @abstractmethod
    def _describe(self) -> str:
        """The records, the lines and the terms, in words."""

    @abstractmethod
    def with_response(self, values: np.ndarray) -> Self:
        """The same design with new `values`, in the order of `records`. Nothing is screened."""

    @abstractmethod
    def with_prior(self, prior: PriorChoice = "default", prior_scale: Any = None) -> Self:
        """The same likelihood under another `prior`. The scale stays unless one is given."""

    @abstractmethod
    def draw_records(self, thetas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For rows of θ in the traits' own units, rows of the random part of every record."""

    @abstractmethod
    def theta_variable(self) -> Any:
        """Inside a `pm.Model`: add the priors, and give θ in the traits' own units."""

    @property
    @abstractmethod
    def loglik_shift(self) -> float:
        """Add this to a log-likelihood in standard units to get it in the traits' own."""

    @property
    @abstractmethod
    def notes(self) -> tuple[Note, ...]:
        """All that was set aside or assumed, and what the data cannot support."""

    def with_records(self, records: Records) -> Self:
        """The same model on other records, such as part of `source`. They are screened afresh,
        and the terms and the prior's scale come from them alone; the kernels are shared."""
        other = copy.copy(self)
        other._bind(records)
        return other

    def with_options(self, **changes: Any) -> Self:
        """The same data under other options. The kernels are shared if they stay the same."""
        other = copy.copy(self)
        other.spec = self.spec.changed(**changes)
        if any(getattr(other.spec, name) != getattr(self.spec, name) for name in GENOME_OPTIONS):
            other.genome = Genome(self.genome.genotypes, other.spec, added=self.extras.terms)
            other.genome.share_products(self.genome)
            other._set_parameters()
        other._bind(self.source)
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
        variances, points = np.hsplit(thetas, [self.variance_places.max() + 1])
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
    def marginal(self) -> bool:
        """Whether the records are normal given θ alone, so that `likelihood` is the model's own."""
        return True

    def trait_of(self, records: Records) -> np.ndarray:
        """For each of some `records` from `source`, the place of its trait."""
        return np.zeros(len(records), int)

    @property
    def full_likelihood(self) -> Any:
        """The likelihood of θ: the variances, then the point φ of any parameters."""
        return self.likelihood

    @property
    def full_prior(self) -> Any:
        """The prior of that θ."""
        return PriorWithParameters(self.prior, self.parameters) if self.parameters else self.prior

    @property
    def theta_units(self) -> np.ndarray:
        """What takes each entry of that θ from standard units to the traits' own."""
        units = self.variance_unit * np.ones(self.variance_places.max() + 1)
        return np.append(units, np.ones_like(self.parameters.start)) if self.parameters else units

    @property
    def observed(self) -> np.ndarray:
        """What `pymc` observes: the records less their least-squares fit."""
        return self.residuals * self.record_units

    def replicate(self, thetas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For rows of θ in the traits' own units, simulated rows like `observed`."""
        return self.design.least_squares(self.draw_records(thetas, rng).T)[1].T

    @property
    def options(self) -> dict[str, Any]:
        """The options as plain values."""
        prior = self.extras.prior if isinstance(self.extras.prior, str) else "custom"
        own: dict[str, Any] = {"model": self.name, "prior": prior, "kernels": [], "terms": []}
        for term in self.extras.terms:
            own["kernels" if isinstance(term, Matrix) else "terms"].append(
                term.keyword or term.name
            )
        return {"trait": self.trait} | asdict(self.spec) | own

    def __str__(self) -> str:
        stated = self.extras.prior
        priors = [str(stated)] if stated in ("custom", EDITED) else self.prior.describe()
        priors += self._other_priors()
        priors += self.loci.describe(self.prior_scale) if self.loci else []
        return "\n".join([self._describe(), "Priors:", *(f"  {prior}" for prior in priors)])

    __repr__ = __str__

    def _other_priors(self) -> list[str]:
        """Those of all that is not a variance, in words."""
        return self.parameters.model.describe() if self.parameters else []

    def _stated_prior(self, variance_unit: float, scale: float) -> Prior:
        """The default prior or the user's, on the variances of a trait with this unit and scale."""
        choice = self.extras.prior
        if not isinstance(choice, str):
            from bayesgp.model.user_prior import UserPrior

            return UserPrior(self.terms, variance_unit, scale, choice)
        if choice.casefold() == "default":
            return SplitPrior(self.terms, variance_unit, scale)
        if choice in ("custom", EDITED):
            raise InputError(
                "A saved fit holds no code, so its custom prior is not here. "
                "Give it again: fit.model.with_prior(prior)."
            )
        raise unknown("prior", choice, ("default", "bglr"))

    def _forget(self, *names: str) -> None:
        for name in names:
            vars(self).pop(name, None)
