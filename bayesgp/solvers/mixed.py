"""A model of one trait, with the solver that suits the structure of its terms."""

import copy
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from scipy import sparse

from bayesgp import cores
from bayesgp.errors import InputError, some
from bayesgp.families.choice import GAUSSIAN
from bayesgp.io.records import Records
from bayesgp.linalg.banded import Band
from bayesgp.model.definition import Definition
from bayesgp.model.loci import COUNT, LociDraws
from bayesgp.solvers.banded import BandedLikelihood
from bayesgp.solvers.dense import DenseLikelihood, Solution, ThinLikelihood, within_units
from bayesgp.solvers.likelihood import Likelihood
from bayesgp.solvers.parametric import ParametricLikelihood
from bayesgp.solvers.reduced import ReducedRecords, reduce_records
from bayesgp.solvers.spectral import SpectralLikelihood, SpectralSolution, Spectrum, unit_weights
from bayesgp.solvers.trials.marginal import MarginalTrials
from bayesgp.solvers.units import ThinKernel
from bayesgp.terms.additive import Additive

if TYPE_CHECKING:
    import pymc as pm

_BANDED_FROM, _FEW_EFFECTS = 3000, 12  # units; and fixed effects, each of which costs a solve

type Working = DenseLikelihood | SpectralLikelihood
type Solved = Solution | SpectralSolution


class MixedModel(Definition):
    """A `Definition` and its restricted likelihood, in standard units.

    | The terms | `likelihood` | Costs for each θ |
    |---|---|---|
    | one fixed kernel and one residual | spectral | lines |
    | any fixed kernels | dense | a Cholesky factorisation |

    Where kernels have parameters, these hold at their central values, or at those given to `at`.
    `full_likelihood` and `full_prior` are then functions of the parameters too.
    """

    known: np.ndarray | None = None  # see `less`

    def _bind(self, source: Records) -> None:
        self._spectra: list[Spectrum] = []  # shared with models of other responses
        self._bands: list[Band] = []
        super()._bind(source)

    def _respond(self, values: np.ndarray) -> None:
        self._forget("reduced", "within", "dense", "likelihood")
        super()._respond(values)

    def at(self, values: Mapping[str, Any]) -> Self:
        if (other := super().at(values)) is not self:
            stack = other.layout.stack(known=self.dense.stack)
            other.reduced, other.dense = self.reduced, DenseLikelihood(self.reduced, stack)
            other._forget("likelihood")
        return other

    def less(self, known: np.ndarray) -> Self:
        """The marginal model of the records less `known` values of the lines, which stand for the
        large loci. The units and the prior stay as they are."""
        other = self.with_response(self.y.to_numpy(float) - known[self.line])
        other.residuals = other.residuals * other.record_units / self.record_units
        other.record_units, other.variance_unit = self.record_units, self.variance_unit
        other.prior_scale, other.loci, other.known = self.prior_scale, None, known
        other.dense = DenseLikelihood(other.reduced, self.dense.stack)
        return other

    def by_draw(
        self, variances: np.ndarray, values: Mapping[str, np.ndarray]
    ) -> Iterator[tuple[Self, np.ndarray]]:
        """As for `BaseModel`. Any draws of the large loci among the `values` are taken as known."""
        if not self.loci or COUNT not in values:
            yield from super().by_draw(variances, values)
            return
        for draw, known in enumerate(self.loci.total(LociDraws.of(values))):
            own = {name: values[name][draw] for name in self.layout.values}
            yield self.at(own).less(known), variances[[draw]]

    @property
    def parts(self) -> list["MixedModel"]:
        """Each trait's own model: here, only this one."""
        return [self]

    @cached_property
    def reduced(self) -> ReducedRecords:
        """The records, reduced to rows that are independent given the kernel terms."""
        if self.factor_model:
            raise InputError(
                "This needs the likelihood among all the cells, which a factor model does without. "
                "Use `fit`, `cv` or `calibrate`, or marker_by_environment 'all'."
            )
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
        return DenseLikelihood(self.reduced, self.layout.stack())

    @cached_property
    def likelihood(self) -> Working:
        """The quickest form of the likelihood for many evaluations."""
        first = self.terms[0]
        if len(self.terms) > 2 or first.priors:
            return self.dense
        if not self._spectra:
            lines, weight = self.layout.unit_line, unit_weights(self.reduced)
            self._spectra.append(Spectrum.of_kernel(first.kernel, lines, weight))
        return SpectralLikelihood(self.reduced, self._spectra[0])

    def for_one_fit(self) -> Self:
        """The model for REML and for drawing the effects. Where a spectrum would take long, and is
        not known yet, its `likelihood` is a banded one. That is in single precision if a nugget
        keeps the kernel far from singular."""
        first, layout = self.terms[0], self.layout
        spectral = self.marginal and len(self.terms) == 2 and not (first.priors or layout.thin)
        large = len(layout.unit_line) >= _BANDED_FROM and len(self.design.names) <= _FEW_EFFECTS
        if not (spectral and large) or self._spectra:
            return self
        if not self._bands:
            dtype = np.float32 if isinstance(first, Additive) and first.nugget else np.float64
            root = np.sqrt(unit_weights(self.reduced), dtype=dtype)
            matrix = layout.unit_kernel(first, dtype) * root
            matrix *= root[:, None]
            with cores.blas_for(len(root)):
                self._bands.append(Band(matrix))
        other = copy.copy(self)
        banded = BandedLikelihood(self.reduced, self._bands[0], lambda: self.dense)
        other.likelihood = cast(Working, banded)
        return other

    @property
    def thin(self) -> ThinLikelihood | None:
        """The likelihood among the markers, if the layout is thin. A thin spectrum is quicker, so
        there is none where the records allow that and it is of a modest size."""
        kernel, layout = self.terms[0].kernel, self.layout
        if not layout.thin:
            return None
        modest = len(self.terms) == 2 and not self.genome.huge
        if modest and not (kernel.nugget and np.ptp(unit_weights(self.reduced))):
            return None
        return ThinLikelihood(self.reduced, ThinKernel(kernel, layout.unit_line))

    @property
    def samples_thin(self) -> bool:
        """Whether `inference.thin` serves the model. Its point must be the variances' logs."""
        return self.layout.thin and not self.loci and self.prior.logs == len(self.terms)

    @cached_property
    def within(self) -> DenseLikelihood | None:
        """The part of the likelihood that no kernel touches, if there is one."""
        return within_units(self.reduced, len(self.layout.kernel_terms))

    @property
    def full_likelihood(self) -> Likelihood:
        """The likelihood of θ: the variances, then the point φ of any parameters."""
        if not (parameters := self.parameters):
            return self.likelihood
        return ParametricLikelihood(
            lambda point: self.at(parameters.values(point)).dense, self.dense
        )

    def log_likelihood(self, variances: np.ndarray, **values: Any) -> float:
        """The restricted log-likelihood at each term's σ², in the trait's units and the order of
        `terms`, and at the `values` of any parameters, by name."""
        self.require_gaussian("The restricted likelihood")
        if values.keys() != (self.layout.values.keys() if self.parameters else set()):
            raise InputError(f"Give a value for each of: {some(self.layout.values) or 'none'}.")
        value = self.at(values).likelihood.value(np.asarray(variances) / self.variance_unit)
        return value + self.loglik_shift

    def to_pymc(self, latent: bool = False, observed: bool = True) -> "pm.Model":
        """A new `pm.Model` of this model, to edit and sample. `Fit.from_idata` takes its draws.

        Parameters
        ----------
        latent
            Make the fixed effects and the terms' values variables, in place of integrating them
            out. The records then follow the family, given `predictor` and `sigma`. A family other
            than the Gaussian has only this form, and so has a factor model.
        observed
            If false, the latent form stops short of the records, so that you can give them a
            likelihood of your own.
        """
        from bayesgp.model.pymc_latent import latent_model
        from bayesgp.model.pymc_marginal import marginal_model

        if self.factor_model:
            from bayesgp.model.factors.pymc import factor_model

            return factor_model(self, observed)
        latent = latent or self.spec.family != GAUSSIAN
        latent = latent or bool(self.trials and self.loci)
        if self.trials and not latent:
            return marginal_model(cast(Any, MarginalTrials(copy.copy(self))))
        return latent_model(self, observed) if latent else marginal_model(copy.copy(self))
