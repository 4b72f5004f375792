"""Several traits on their records, with their restricted likelihood.

    y = Xβ + Σ_l g_l + c + e,   g_l ~ N(0, G_l ⊗ K_l),   c ~ N(0, C) a cell,   e ~ N(0, R) a plot.

Each trait has its own fixed effects. Where the traits are environments, a line is one cell, C is
its value that the markers miss, and R is diagonal since no plot is in two environments. Without
replicates the two cannot be told apart, and R is their sum. `model.traits.trials` adds each trial's
own scale, precision and layout.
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
from bayesgp.errors import InputError, Note, some, unknown
from bayesgp.families.advice import in_joint_model
from bayesgp.io.records import SCREENED, Records
from bayesgp.limits import require_memory
from bayesgp.model.base import BaseModel
from bayesgp.model.design import side_by_side
from bayesgp.model.generate import draw_records
from bayesgp.model.inputs import Extras, PriorChoice
from bayesgp.model.layout import Layout
from bayesgp.model.spec import Spec
from bayesgp.model.traits.covariances import Covariances, matrix_power
from bayesgp.model.traits.factors import TraitFactors, TraitPrior
from bayesgp.model.traits.prior import JointPrior
from bayesgp.model.traits.trials import Estimate, HeldTrials
from bayesgp.solvers.mixed import MixedModel
from bayesgp.solvers.traits.likelihood import JointLikelihood
from bayesgp.solvers.traits.noise import Patterns, Stacked
from bayesgp.terms.independent import UNRELATED_LINES
from bayesgp.terms.term import Term

if TYPE_CHECKING:
    import pymc as pm

MOST_PARAMETERS = 165
_FACTORS_ABOVE, _FACTORS_IF_UNBALANCED = 72, 42  # variances and covariances
_FACTORS_IF_ROWS, _REML_ROWS = 1500, 3000  # of what is factorised for each θ, with held trials
OPTIONS = (
    *("model", "pcs", "fixed_markers", "mapped_only", "covariates", "factors", "line_effect"),
    *("pool_replicates", "spatial", "keep_zeros", "keep_outliers", "keep_constant"),
)


class JointModel(BaseModel):
    """`parts` holds each trait's own model, which screens its records and gives its design.

    `layout` is that of the plots. `units` is each trait's variance for a one in standard units, and
    `variance_unit` the same for each entry of θ. `table` lists the fitted records, and `plot`
    has the place of each in `layout`. `held` has each trait's trials, if any differ or have a
    layout, and `sizes` has rows of each record's s, a and b in those.
    """

    _held_scale: np.ndarray | None = None
    _with_ungenotyped = True

    def _bind(self, source: Records) -> None:
        self._refuse_single_trait_choices()
        self.source, self.trait, self._joint = source, source.trait, self.extras.provenance["joint"]
        self.by_environment = bool(self._joint["environments"])
        self.independent = self._joint["relationship"] == "independent"
        added = (UNRELATED_LINES,) * self.independent + self.extras.terms
        spec = replace(self.spec, pool_replicates=True, line_effect=False)
        extras = Extras(terms=tuple(term for term in added if term.genetic))
        self.parts = [
            MixedModel.on(self.genome, Records(name, table.reset_index(drop=True)), spec, extras)
            for name, table in source.table.groupby(TRAIT, sort=False)
        ]
        owns = [self._with_trials(part) for part in self.parts] if self.spec.own_trials else []
        for place, own in enumerate(owns):
            if own.trials:
                screened = replace(own.records, table=own.records.table.assign(**{SCREENED: True}))
                self.parts[place] = self.parts[place].with_records(screened)
        self.traits = [part.trait for part in self.parts]
        self._lay_out(added)
        self._require_distinct_traits()
        self._hold(owns if any(own.trials for own in owns) else [])
        self.factor_model = TraitFactors(self) if self._takes_factors() else None
        if not self.factor_model:
            self.require_few_parameters()
        self._respond()

    def _with_trials(self, part: MixedModel) -> MixedModel:
        """A trait's model as `fit` has it."""
        others, spans = self.source.ungenotyped, part.layout.spans
        if others is not None:
            others = others[others[TRAIT] == part.trait].reset_index(drop=True)
        spec = replace(
            self.spec,
            line_effect=self.spec.line_effect and spans,
            line_by_environment=False if self.independent and not spans else None,
        )
        others = others if others is not None and len(others) else None
        source = replace(part.source, notes=self.source.notes, ungenotyped=others)
        return MixedModel.on(self.genome, source, spec, part.extras)

    def _estimate(self, own: MixedModel) -> Estimate:
        """That of the trials of one trait's `own` model."""
        raise NotImplementedError

    def _hold(self, owns: list[MixedModel]) -> None:
        estimates = (self._estimate(own) if own.trials else None for own in owns)
        self.held = [*map(HeldTrials, owns, estimates, [self.layout.cell_term] * len(owns))]
        designs = [part.design for part in self.parts]
        self.sizes, self._with_ungenotyped = np.ones((3, len(self.table))), True
        self.effects = sparse.csr_array((len(self.table), 0))
        if self.held:
            pairs = zip(designs, self.held, strict=True)
            designs = [replace(design, matrix=own.design) for design, own in pairs]
            self.sizes = np.hstack([own.sizes[:, own.trial] for own in self.held])[:, self._order]
            each = [own.effects[: len(own.trial)] for own in self.held]
            self.effects = sparse.block_diag(each, format="csr")[self._order]
        self.design = side_by_side(designs, self._order)
        self.unequal = any(own.sizes.shape[1] > 1 for own in self.held)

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
        table = table.iloc[self._order].reset_index(drop=True)
        self.records = Records(self.trait, table)
        starts = ~table.duplicated(keys).to_numpy()
        self.plot, plots = np.cumsum(starts) - 1, table[starts]
        spans = plots.groupby("line")["environment"].nunique().max() > 1
        twice = table.duplicated(["line", "environment", TRAIT]).any()
        cells = None if twice and (spans or not self.independent) else False
        line_effect = self.spec.line_effect and not self.by_environment  # there, it is the cells'
        spec = replace(self.spec, line_by_environment=cells, line_effect=line_effect)
        layout = Layout(self.genome, Records("", plots), np.ones(len(plots)), spec, added)
        self.layout, self.line = layout, layout.line[self.plot]
        if self.by_environment and layout.cell_term:
            layout.terms[-2] = layout.terms[-2].replace(name="line_effect")
        full = [True] * (len(self.terms) - 1) + [not (self.by_environment and twice)]
        self.covariances = Covariances(len(self.traits), full)
        self.variance_places = np.diagonal(self.covariances.places, axis1=1, axis2=2).T
        self._balanced = not np.ptp(pd.crosstab(self.line, table[TRAIT]).to_numpy())

    @property
    def _rows(self) -> int:
        """How many the held trials make the unstructured likelihood factorise."""
        pairs = sum(len(part.layout.phenotyped) for part in self.parts)
        return self.effects.shape[1] + pairs * (self.unequal and not self._balanced)

    def _takes_factors(self) -> bool:
        """Unless the user chose: where the tuned sampler would refuse the model, or crawl."""
        choice, size = self._joint.get("covariance", "unstructured"), self.covariances.size
        if choice != "auto":
            return choice == "factors"
        if str(self.extras.prior).casefold() != "default" or self._joint["lkj"] != 1:
            return False
        most = _FACTORS_ABOVE if self._balanced else _FACTORS_IF_UNBALANCED
        return size > most or self._rows > _FACTORS_IF_ROWS

    def require_few_parameters(self) -> None:
        """Refuse more than unstructured matrices can have."""
        if self.covariances.size > MOST_PARAMETERS:
            raise InputError(
                f"{len(self.traits)} traits and {len(self.terms)} terms make "
                f"{self.covariances.size:,} variances and covariances, and the limit is "
                f"{MOST_PARAMETERS} for REML and for unstructured matrices. Use the posterior with "
                "covariance 'factors' and the default prior, or fewer traits."
            )

    @property
    def has_reml(self) -> bool:
        """Whether unstructured REML is quick enough to stand beside the posterior."""
        quick = self.covariances.size <= _FACTORS_ABOVE and self._rows <= _REML_ROWS
        return quick or not self.factor_model

    @property
    def marginal(self) -> bool:
        return not self.factor_model

    def _respond(self) -> None:
        self._forget("stacked", "likelihood", "prior")
        parts, shape = self.parts, self.covariances
        self.units = np.array([part.variance_unit for part in parts])
        self.offsets = np.concatenate([part.offsets for part in parts])
        self.residuals = np.concatenate([part.residuals for part in parts])[self._order]
        if self.held:  # the unit is the variance in a typical trial
            self.units *= [own.own.prior_scale / own.own.variance_unit for own in self.held]
        self.variance_unit = np.sqrt(self.units[shape.row] * self.units[shape.column])
        self.record_units = np.sqrt(self.units)[self.table[TRAIT]] * self.sizes[0]
        if self.held:
            self.offsets, left = self.design.least_squares(self.y.to_numpy(float))
            self.residuals = np.round(left / self.record_units, 10)
        self.prior_scale = self.units if self._held_scale is None else self._held_scale

    def with_response(self, values: np.ndarray) -> Self:
        other, by_trait = copy.copy(self), self.by_trait(np.asarray(values))
        other.parts = [*map(MixedModel.with_response, self.parts, by_trait)]
        other.records = Records(self.trait, self.table.assign(value=values))
        tables = [part.source.table for part in other.parts]
        other.source = Records(self.trait, pd.concat(tables, ignore_index=True))
        other._with_ungenotyped &= np.array_equal(values, self.y)
        other._respond()
        return other

    def with_prior(self, prior: PriorChoice = "default", prior_scale: Any = None) -> Self:
        other = copy.copy(self)
        other.extras = replace(self.extras, prior=prior)
        other._refuse_single_trait_choices()
        if prior_scale is not None:
            other._held_scale = other.prior_scale = np.ones(len(self.traits)) * prior_scale
        other._forget("prior")
        return other

    def trait_model(self, place: int) -> MixedModel:
        """A trait's design with the joint model's lines and terms: all that is needed to turn its
        draws into marker effects and predictions. It has no likelihood of its own."""
        trait_model = copy.copy(self.parts[place])
        trait_model.layout = self.layout
        return trait_model

    @property
    def table(self) -> pd.DataFrame:
        """The fitted records, with each one's trait as a number."""
        return self.records.table

    def by_trait(self, values: np.ndarray) -> list[np.ndarray]:
        """Some `values` in the order of `table`, as an array for the records of each of `parts`."""
        ends = np.cumsum([len(part.records) for part in self.parts])
        return np.split(values[np.argsort(self._order)], ends[:-1])

    def trait_of(self, records: Records) -> np.ndarray:
        return pd.Index(self.traits).get_indexer(records.table[TRAIT])

    def mixed(self, theta: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Traits × ... with the covariances `theta`, from independent `draws` of one trait at the
        rows of `unit_variances`."""
        roots = matrix_power(self.covariances.matrices(theta / self.variance_unit), 0.5)
        return np.tensordot(np.sqrt(self.units)[:, None] * np.hstack([*roots]), draws, 1)

    @property
    def unit_variances(self) -> np.ndarray:
        """Rows of variances that give one term a variance of one: for each term, a row a trait."""
        return np.eye(len(self.terms)).repeat(len(self.traits), axis=0)

    def at_records(
        self, theta: np.ndarray, draws: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Records from such `draws` of the plots, with new effects of any layout."""
        trait, count = self.table[TRAIT].to_numpy(), len(self.terms)
        sizes = self.by_term(self.sizes[1:])
        total = self.effects @ rng.standard_normal(self.effects.shape[1])
        for size, marks in zip(sizes, np.eye(count).repeat(len(self.traits), 1), strict=True):
            total += size * self.mixed(theta, draws * marks[:, None])[trait, self.plot]
        return self.sizes[0] * total

    def by_term(self, of_noise: np.ndarray) -> np.ndarray:
        """A row for each term: ones for the kernels, then those `of_noise` for cells and plots."""
        kernels = np.ones((len(self.layout.kernel_terms), of_noise.shape[1]))
        return np.vstack([kernels, of_noise[1 - self.layout.cell_term :]])

    def draw_records(self, thetas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        draws = (draw_records(self.layout, self.unit_variances, rng)[0] for _ in thetas)
        return np.array([self.at_records(*pair, rng) for pair in zip(thetas, draws, strict=True)])

    @property
    def known(self) -> list[tuple[np.ndarray, np.ndarray, float]]:
        """For each trait: its places in [X W y], and what `HeldTrials.known` gives."""
        found, start, first = [], 0, self.design.matrix.shape[1]
        for own, variance_unit in zip(self.held, self.units, strict=False):
            fixed = np.arange(start, start := start + len(own.own.offsets))
            places = np.r_[fixed, first : (first := first + own.effects.shape[1]), -1]
            offsets = self.offsets[fixed] if self._with_ungenotyped else None
            found.append((places, *own.known(offsets, np.sqrt(variance_unit))))
        return found

    @property
    def columns(self) -> sparse.csr_array:
        """[X W] in standard units, with each record divided by its trial's scale."""
        effects = self.effects * (self.sizes[0] / self.record_units)[:, None]
        return sparse.hstack([self.design.matrix / self.sizes[0, :, None], effects], format="csr")

    @cached_property
    def stacked(self) -> Stacked:
        """The records as the solver takes them."""
        layout, trait, plot = self.layout, self.table[TRAIT].to_numpy(), self.plot
        data = sparse.hstack([self.columns, self.residuals[:, None]], format="csr")
        require_memory(
            40 * data.shape[1] * sum(data.shape),
            f"unstructured matrices beside {data.shape[1]:,} effects",
            "Use --covariance factors, or --spatial none.",
        )
        trial = layout.environment[plot] * self.unequal
        sizes = np.ones((2, trial.max() + 1, len(self.traits)))
        sizes[:, trial, trait] = self.sizes[1:]
        known = np.zeros(data.shape[1:] * 2)
        for places, products, _ in self.known:
            known[np.ix_(places, places)] += products
        return Stacked(trait, layout.unit[plot], layout.cell[plot], plot, trial, sizes, data, known)

    @cached_property
    def likelihood(self) -> JointLikelihood:
        """The quickest form of the restricted likelihood."""
        layout = self.layout
        kernels = [None if t.independent else layout.unit_kernel(t) for t in layout.kernel_terms]
        with cores.blas_for(len(layout.unit_line)):
            patterns = Patterns(self.stacked, layout.cell_term)
            design = self.design.matrix
            df, gram = design.shape[0] - design.shape[1], (design.T @ design).toarray()
            constant = df * np.log(2 * np.pi) - np.linalg.slogdet(gram)[1]
            constant += 2 * np.log(self.sizes[0]).sum() + sum(own[2] for own in self.known)
            return JointLikelihood(patterns, kernels, self.covariances, df, constant)

    @cached_property
    def prior(self) -> Any:
        """The prior on the variances and covariances: a `JointPrior`, or a `TraitPrior`."""
        if not self.factor_model:
            return self.unstructured_prior()
        if str(self.extras.prior).casefold() != "default" or self._joint["lkj"] != 1:
            raise InputError(
                "Factors have their own prior. Leave out the prior and lkj, or use the covariance "
                "'unstructured'."
            )
        return TraitPrior(self)

    def unstructured_prior(self) -> JointPrior:
        """That of a model without factors."""
        each = map(self._stated_prior, self.units, self.prior_scale)
        alike = isinstance(self.extras.prior, str) and np.array_equal(self.prior_scale, self.units)
        priors = dict(zip(self.traits, each, strict=True))
        return JointPrior(priors, self.covariances, self._joint["lkj"], alike)

    @property
    def loglik_shift(self) -> float:
        freedom = [len(part.records) - len(part.offsets) for part in self.parts]
        return -0.5 * float(np.log(self.units) @ freedom)

    def theta_variable(self) -> Any:
        return self.prior.variables()

    def to_pymc(self) -> "pm.Model":
        from bayesgp.model.pymc_marginal import marginal_model

        return marginal_model(copy.copy(self))

    @cached_property
    def informed(self) -> np.ndarray:
        """For each entry of θ, whether any two records depend on it."""
        shape, records, together = self.covariances, self.stacked, []
        groups = [records.line * term.independent for term in self.layout.kernel_terms]
        for group in (*groups, *[records.cell] * self.layout.cell_term, records.plot):
            marks = sparse.csr_array((np.ones(len(group)), (group, records.trait)))
            together.append((marks.T @ marks).toarray() > 0)
        return shape.entries(np.array(together))

    @property
    def notes(self) -> tuple[Note, ...]:
        notes = [*self.extras.notes, *([] if self.held else self.source.notes)]
        notes += [note for own in self.held for note in own.own.records.notes]
        notes += [note for part in self.parts for note in part.notes]
        notes += [note for part in self.parts for note in in_joint_model(part.records)]
        for own in (each.own for each in self.held):
            of_trials = own.trials.notes if own.trials else []
            notes += [replace(note, message=f"{own.trait}: {note.message}") for note in of_trials]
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
        return super().options | dict(self._joint)

    def _describe(self) -> str:
        related = "independent lines" if self.independent else f"{self.genome.model} relationships"
        of = f"{self.trait} in " if self.by_environment else ""
        lines = [f"Joint model of {of}{some(self.traits, 12)}, with {related}", "Data:"]
        for part in self.parts:
            lines.append(
                f"  {part.trait}: {len(part.records):,} records on {len(part.layout.phenotyped):,} "
                f"of {len(self.genome.lines):,} lines; fixed effects {some(part.design.names, 2)}"
            )
        if self.held:
            lines.append("Trials, held at each trait's own estimates:")
        for own in (each.own for each in self.held):
            words = " ".join(" ".join(own.trials.describe()).split()[1:]) if own.trials else "one"
            lines.append(f"  {own.trait}: {words}")
        lines.append("Terms:")
        matrix = "a covariance matrix" + ", from factors" * bool(self.factor_model)
        for term, full in zip(self.terms, self.covariances.full, strict=True):
            lines.append(f"  {term.name}: {matrix if full else 'a variance each'}")
        return "\n".join(lines)

    def _refuse_single_trait_choices(self) -> None:
        spec = replace(self.spec, residual_by_environment=self.spec.residual_by_environment or None)
        for name, value in asdict(spec).items():
            if name not in OPTIONS and value != getattr(Spec, name):
                raise unknown("option of a joint model", name, OPTIONS)
        if str(self.extras.prior).casefold() == "bglr":
            raise InputError("BGLR's prior is for one trait. Use the default, or one of your own.")
        for term in (*self.genome.preset_extras, *self.extras.terms):
            if term.priors or term.within or not term.per_line or term.held is not None:
                raise InputError(
                    f"A joint model takes only terms with a fixed kernel among lines, which "
                    f"{term.keyword or term.name!r} is not. Leave it out, or fit each trait alone."
                )

    def _require_distinct_traits(self) -> None:
        """A trait that is a linear function of others leaves no valid covariance."""
        values = np.full((self.plot[-1] + 1, len(self.traits)), np.nan)
        values[self.plot, self.table[TRAIT]] = self.table["value"]
        for chosen in _sets_to_check(~np.isnan(values)):
            both = values[:, chosen][~np.isnan(values[:, chosen]).any(axis=1)]
            testable = len(both) > len(chosen) + 10 and np.ptp(both, axis=0).all()
            if testable and np.linalg.eigvalsh(np.corrcoef(both.T))[0] < 1e-6:
                raise InputError(
                    f"One of {some((self.traits[k] for k in chosen), 12)} is computed from the "
                    "rest, so they have no joint distribution. Leave one out."
                )


def _sets_to_check(measured: np.ndarray) -> list[tuple[int, ...]]:
    """Sets of traits, the smallest first, from which of them each plot has `measured`. Up to ten
    traits, that is every set; beyond, every two and three, and those that many plots have."""
    every = range(measured.shape[1])
    sizes = range(2, len(every) + 1) if len(every) <= 10 else (2, 3)
    patterns, counts = np.unique(measured, axis=0, return_counts=True)
    common = (tuple(np.flatnonzero(own).tolist()) for own in patterns[counts > 10])
    return [
        *(c for size in sizes for c in combinations(every, size)),
        *(c for c in common if c[3:]),
    ]


type AnyModel = MixedModel | JointModel
"""A model with a solver, of one trait or of several."""
