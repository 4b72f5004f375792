"""A model of trials as a function of ψ alone, with every effect integrated out."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from bayesgp.model.definition import Definition
from bayesgp.model.generate import draw_records
from bayesgp.solvers.likelihood import Derivatives
from bayesgp.solvers.trials.errors import Errors, TrialErrors
from bayesgp.solvers.trials.likelihood import SolvedTrials, TrialLikelihood


class MarginalTrials:
    """A `Likelihood` of ψ, and all else that `marginal_model` asks of a model. It observes each
    plot less its trial's mean, the ungenotyped ones last."""

    loci, theta_units = None, 1.0

    def __init__(self, model: Definition) -> None:
        self.model, self.terms, self._of = model, model.terms, model.trial_variables
        self._likelihood, self._size = TrialLikelihood(model), np.sqrt(model.variance_unit)
        self.records, self.df = self._of.trials.table, self._likelihood.df
        self.observed = self._likelihood.deviations * self._size
        self.loglik_shift = -self.df * np.log(self._size)

    @property
    def full_likelihood(self) -> Self:
        """Itself."""
        return self

    def value(self, theta: np.ndarray) -> float:
        """See `Likelihood`."""
        try:
            return self._likelihood.solve(theta).loglik
        except np.linalg.LinAlgError:
            return -np.inf

    def derivatives(self, theta: np.ndarray) -> Derivatives:
        """See `Likelihood`. The value and the gradient are not split into their parts."""
        at = self._likelihood.solve(theta)
        gradient, information = at.derivatives()
        return Derivatives(-2 * at.loglik, 0.0, 0 * gradient, 2 * gradient, 2 * information)

    def psi(self, variances: Any, logs: Any, others: Any, point: Any = (), xp: Any = np) -> Any:
        """From ... × θ's `variances` in the trait's units, the trials' `logs`, the log variance of
        the `others` (with an axis of one, or of none), and the kernels' `point`."""
        kernels = variances[..., : self._likelihood.count] / self._size**2
        common = self._of.common(logs)
        parts = [kernels, common[..., *np.nonzero(self._of.trials.has)], common[..., -1], others]
        return xp.concatenate([*parts, *point], axis=-1)

    def solve(
        self,
        variances: np.ndarray,
        logs: np.ndarray,
        others: np.ndarray,
        values: Mapping[str, Any],
        known: np.ndarray | None = None,
    ) -> SolvedTrials:
        """The model solved at one draw, whose kernels' parameters have these `values`. The lines'
        `known` values are taken from their records."""
        own = copy.copy(self._likelihood)
        if known is not None:
            of_plots = np.append(known, np.zeros(len(own.trials.ungenotyped)))[own.trials.line]
            own.deviations = (
                own.deviations - of_plots * np.exp(logs[own.trials.trial, -1]) / self._size
            )
        if values:
            own.stack, own.parameters = own.layout.at(values).stack(known=own.stack), None
        return own.solve(self.psi(variances, logs, others, [np.zeros(len(own.point))]))

    def with_response(self, values: np.ndarray) -> Self:
        """The same for other `values` like `observed`, in the same standard units."""
        other = copy.copy(self)
        other._likelihood = copy.copy(self._likelihood)
        other._likelihood.deviations = values / self._size
        return other

    def theta_variable(self) -> Any:
        """Inside a `pm.Model`: add the priors, and give ψ."""
        import pytensor.tensor as pt

        theta, count = self.model.theta_variable(), len(self.terms)
        values, others = self._of.add(theta[self._likelihood.count : count])
        others = pt.zeros(0) if others is None else pt.log(others / self._size**2)[None]
        return self.psi(theta, pt.log(values) - self._of.log_units, others, [theta[count:]], pt)

    def replicate(self, psis: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For rows of ψ, simulated rows like `observed`."""
        model, likelihood, trials = self.model, self._likelihood, self._of.trials
        kernels, logs = likelihood.count, likelihood.by_trial(psis)
        variances = np.pad(psis[:, :kernels], ((0, 0), (0, trials.noise)))
        values = model.split(np.hstack([variances, psis[:, likelihood.point]]))[1]
        drawn = [
            draw_records(own.layout, rows, rng)[0] for own, rows in model.by_draw(variances, values)
        ]
        others = rng.standard_normal((len(psis), len(trials.ungenotyped)))
        others *= np.exp(psis[:, [likelihood.others]] / 2)
        lines = np.hstack([np.vstack(drawn), others[:, trials.other[trials.other >= 0]]]).T
        at = Errors(TrialErrors(trials, model.variance_unit, logs[0]), logs, [])
        plots = at.scales * lines + sum(at.draw(rng))
        return self._size * (plots - (at.of.sums @ plots / at.of.plots[:, None])[trials.trial]).T
