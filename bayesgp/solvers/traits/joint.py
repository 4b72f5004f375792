"""Several traits on their records, with no solver attached.

    y = Xβ + Σ_l g_l + c + e,   g_l ~ N(0, G_l ⊗ K_l),   c ~ N(0, C) a cell,   e ~ N(0, R) a plot.

Each trait has its own fixed effects. Where the traits are environments, a line is one cell, C is
its value that the markers miss, and R is diagonal since no plot is in two environments. Without
replicates the two cannot be told apart, and R is their sum.
"""

import copy
from dataclasses import asdict, replace
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayesgp import cores
from bayesgp.data.traits import PLOT, TRAIT
from bayesgp.errors import InputError, Note, some
from bayesgp.io.records import Records
from bayesgp.model.edits import DefinedInPymc
from bayesgp.model.inputs import Extras, Inputs
from bayesgp.model.layout import Layout
from bayesgp.model.traits.covariances import Covariances
from bayesgp.model.traits.prior import JointPrior
from bayesgp.solvers.mixed import MixedModel
from bayesgp.solvers.traits.likelihood import JointLikelihood
from bayesgp.solvers.traits.noise import Patterns, Stacked
from bayesgp.terms.independent import UNRELATED_LINES
from bayesgp.terms.term import Term

if TYPE_CHECKING:
    import pymc as pm

MOST_PARAMETERS = 165


class JointModel(DefinedInPymc):
    """`parts` holds each trait's own model, which screens its records and gives its design.

    `likelihood` and `prior` work in standard units: `units` is each trait's variance for a one
    there, and `variance_unit` the same for each entry of θ. `table` lists the fitted records.
    """

    @classmethod
    def of(cls, inputs: Inputs) -> Self:
        model = cls.__new__(cls)
        model._build(inputs)
        return model

    def _build(self, inputs: Inputs) -> None:
        self.inputs, self.spec, self._joint = inputs, inputs.spec, inputs.extras.provenance["joint"]
        self.by_environment = bool(self._joint["environments"])
        self.independent = self._joint["relationship"] == "independent"
        self.extras, added = inputs.extras, (UNRELATED_LINES,) * self.independent
        groups = inputs.records.table.groupby(TRAIT, sort=False)
        each = [Records(name, table.reset_index(drop=True)) for name, table in groups]
        spec = replace(self.spec, pool_replicates=True)
        first = MixedModel.of(Inputs(inputs.genotypes, each[0], spec, Extras(terms=added)))
        self.parts = [first, *map(first.with_records, each[1:])]
        self.genome, self.traits = first.genome, [part.trait for part in self.parts]
        self._lay_out(added)
        self.units = np.array([part.variance_unit for part in self.parts])
        self.variance_unit = np.sqrt(
            self.units[self.covariances.row] * self.units[self.covariances.column]
        )
        self.residuals = np.concatenate([part.residuals for part in self.parts])[self._order]
        self._require_distinct_traits()

    def _lay_out(self, added: tuple[Term, ...]) -> None:
        tables = [p.records.table.assign(**{TRAIT: k}) for k, p in enumerate(self.parts)]
        table = pd.concat(tables, ignore_index=True)
        repeat = table.groupby(["line", TRAIT]).cumcount()
        if self.by_environment:
            table = table.assign(environment="", **{PLOT: repeat})
        if self.independent and not repeat.any():
            raise InputError(
                "With independent lines, genetic and residual variance can be told apart only if "
                "some line has two records of a trait. Use the relationship 'markers'."
            )
        keys = ["line", "environment", PLOT]
        self._order = table.sort_values([*keys, TRAIT]).index.to_numpy()
        self.table = table = table.iloc[self._order].reset_index(drop=True)
        starts = ~table.duplicated(keys).to_numpy()
        self._plot, plots = np.cumsum(starts) - 1, table[starts]
        spans = plots.groupby("line")["environment"].nunique().max() > 1
        twice = table.duplicated(["line", "environment", TRAIT]).any()
        cells = None if twice and (spans or not self.independent) else False
        self.layout = layout = Layout(
            self.genome,
            Records("", plots),
            np.ones(len(plots)),
            replace(self.spec, line_by_environment=cells, residual_by_environment=False),
            added,
        )
        if self.by_environment and layout.cell_term:
            layout.terms[-2] = layout.terms[-2].replace(name="line_effect")
        self.terms = layout.terms
        full = [True] * (len(self.terms) - 1) + [not (self.by_environment and twice)]
        self.covariances = Covariances(len(self.traits), full)
        if self.covariances.size > MOST_PARAMETERS:
            raise InputError(
                f"{len(self.traits)} traits and {len(self.terms)} terms make "
                f"{self.covariances.size} variances and covariances, and the limit is "
                f"{MOST_PARAMETERS}. Use the model G, or fewer traits."
            )

    def with_response(self, values: np.ndarray) -> Self:
        """The same design and units with new values, in the order of `table`."""
        other = copy.copy(self)
        for name in ("stacked", "likelihood"):
            other.__dict__.pop(name, None)
        other.residuals = values / self.record_units
        return other

    def trait_model(self, place: int) -> MixedModel:
        """A trait's design with the joint model's lines and terms: all that is needed to turn its
        draws into marker effects and predictions. It has no likelihood of its own."""
        trait_model = copy.copy(self.parts[place])
        trait_model.layout = self.layout
        return trait_model

    @property
    def record_units(self) -> np.ndarray:
        return np.sqrt(self.units)[self.table[TRAIT]]

    @cached_property
    def stacked(self) -> Stacked:
        design = sparse.block_diag([part.design.matrix for part in self.parts], format="csr")
        response = sparse.csr_array(self.residuals[:, None])
        return Stacked(
            self.table[TRAIT].to_numpy(),
            self.layout.unit[self._plot],
            self.layout.cell[self._plot],
            self._plot,
            sparse.hstack([design[self._order], response], format="csr"),
        )

    @cached_property
    def likelihood(self) -> JointLikelihood:
        layout = self.layout
        kernels = [None if self.independent else layout.unit_kernel(t) for t in layout.kernel_terms]
        with cores.blas_for(len(layout.unit_line)):
            patterns = Patterns(self.stacked, layout.cell_term)
            return JointLikelihood(patterns, kernels, self.covariances)

    @cached_property
    def prior(self) -> JointPrior:
        return JointPrior(self.terms, self.covariances, self._joint["lkj"])

    @property
    def full_likelihood(self) -> JointLikelihood:
        return self.likelihood

    @property
    def theta_units(self) -> np.ndarray:
        return self.variance_unit

    @property
    def loglik_shift(self) -> float:
        """Add this to a log-likelihood in standard units to get it in the traits' own."""
        return sum(part.loglik_shift for part in self.parts)

    def to_pymc(self) -> "pm.Model":
        from bayesgp.model.traits.pymc_model import build_pymc

        return build_pymc(self)

    @cached_property
    def informed(self) -> np.ndarray:
        """For each entry of θ, whether any two records depend on it."""
        shape, records, together = self.covariances, self.stacked, []
        groups = [records.line if self.independent else 0 * records.line]
        groups = groups * len(self.layout.kernel_terms) + [records.cell] * self.layout.cell_term
        for group in (*groups, records.plot):
            marks = sparse.csr_array((np.ones(len(group)), (group, records.trait)))
            together.append((marks.T @ marks).toarray() > 0)
        return shape.entries(np.array(together))

    @property
    def notes(self) -> tuple[Note, ...]:
        """All that was set aside or assumed."""
        notes = [*self.inputs.extras.notes, *self.inputs.records.notes]
        notes += [note for part in self.parts for note in part.notes]
        shape, blind = self.covariances, ~self.informed
        if blind.any():
            entries = zip(shape.term[blind], shape.column[blind], shape.row[blind], strict=True)
            pairs = (
                f"{self.terms[k].name} of {self.traits[a]} and {self.traits[b]}"
                for k, a, b in entries
            )
            message = "No records bear on these correlations, so only their prior is reported"
            notes.append(Note("not measured together", message, tuple(pairs)))
        return tuple(dict.fromkeys(notes))

    @property
    def options(self) -> dict[str, Any]:
        """The options as plain values."""
        return asdict(self.spec) | dict(self._joint) | {"model": self.genome.model}

    def __str__(self) -> str:
        related = "independent lines" if self.independent else f"{self.genome.model} relationships"
        of = f"{self.inputs.records.trait} in " if self.by_environment else ""
        lines = [f"Joint model of {of}{some(self.traits, 12)}, with {related}", "Data:"]
        for part in self.parts:
            lines.append(
                f"  {part.trait}: {len(part.records):,} records on {len(part.layout.phenotyped):,} "
                f"of {len(self.genome.lines):,} lines; fixed effects {some(part.design.names, 2)}"
            )
        lines.append("Terms:")
        for term, full in zip(self.terms, self.covariances.full, strict=True):
            lines.append(f"  {term.name}: {'a covariance matrix' if full else 'a variance each'}")
        return "\n".join([*lines, "Priors:", *(f"  {line}" for line in self.prior.describe())])

    __repr__ = __str__

    def _require_distinct_traits(self) -> None:
        """A trait that is a linear function of others leaves no valid covariance."""
        values = np.full((self._plot[-1] + 1, len(self.traits)), np.nan)
        values[self._plot, self.table[TRAIT]] = self.table["value"]
        every = range(len(self.traits))
        for chosen in (c for size in every[1:] for c in combinations(every, size + 1)):
            both = values[:, chosen][~np.isnan(values[:, chosen]).any(axis=1)]
            testable = len(both) > len(chosen) + 10 and np.ptp(both, axis=0).all()
            if testable and np.linalg.eigvalsh(np.corrcoef(both.T))[0] < 1e-6:
                raise InputError(
                    f"One of {some((self.traits[k] for k in chosen), 12)} is computed from the "
                    "rest, so they have no joint distribution. Leave one out."
                )
