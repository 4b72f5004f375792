"""REML for a model of trials: the kernel terms' variances, and each trial's pooled parameters.

The kernel terms have no prior. The rest have the weak ones of `model.trial_prior`, as in `blues`.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesgp import cores
from bayesgp.inference.field_mode import Pool, PooledMode, pooled_mode
from bayesgp.inference.latent.sides import NoiseEstimate
from bayesgp.model.definition import Definition
from bayesgp.model.priors import SplitPrior
from bayesgp.model.trial_prior import SCALE, UNGENOTYPED, Belief, belief, medians
from bayesgp.solvers.trials.likelihood import GivenTrials, HeldTrials, SolvedTrials, TrialLikelihood
from bayesgp.solvers.trials.marginal import MarginalTrials

_HELD = 1e-3  # the SD of the scales' mean log, which stands for a constraint
_OPEN = 5.0  # the SD that keeps a kernel's parameter from running away, on the log scale
_REPEATED = 1.5  # cells for each unit
_VAGUE = 0.08  # the SE of a noise variance's log, over which some trial's may near zero
_HUGE = 4000  # units
_TOLERANCE, _THIN_TOLERANCE = 2e-4, 2e-3  # in log density, for each trial


@dataclass(frozen=True, eq=False)
class TrialMode:
    """What REML `found`, in standard units. `offsets` takes the trials' means and the other fixed
    effects to those of least squares."""

    found: PooledMode[SolvedTrials]
    offsets: np.ndarray

    @property
    def likelihood(self) -> TrialLikelihood:
        """The likelihood, which says what is where in ψ."""
        return self.found.at.likelihood

    @property
    def own_logs(self) -> np.ndarray:
        """Trials × (terms, and the scale): the logs of the estimates, on the trials' own scales."""
        return self.likelihood.by_trial(self.found.at.theta)

    def errors(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """So many draws of the errors of `own_logs`, if the kernel terms' variances were known."""
        return self.likelihood.by_trial(
            rng.standard_normal((count, self.likelihood.size)) @ self._root
        )

    def regression(self) -> np.ndarray:
        """The slopes of those errors on that of the log residual, and of any line × environment."""
        return self.likelihood.by_trial(np.linalg.lstsq(self._noise_root[:, ::-1], self._root)[0])

    def noise_estimate(self) -> NoiseEstimate | None:
        """The likelihood of θ's noise variances, with the trials' differences integrated out. It is
        far from quadratic, and so None, where line × environment trades with the lines' values."""
        likelihood, columns = self.likelihood, slice(self.likelihood.trials.noise - 1, None, -1)
        doubts = np.array([belief(term).doubt for term in likelihood.trials.terms[columns]])
        replicated = likelihood.trials.cell.max() >= _REPEATED * likelihood.units
        if likelihood.trials.cell_term and not replicated:
            return None
        return NoiseEstimate(
            np.append(self.theta, self.found.at.theta[likelihood.point]),
            self.found.score[likelihood.places[:, columns]].sum(axis=0),
            self.noise_precision - np.diag(doubts**-2),
            free=replicated and np.linalg.norm(self._noise_root, axis=0).max() > _VAGUE,
        )

    @cached_property
    def noise_precision(self) -> np.ndarray:
        """That of the logs of θ's noise variances, if the kernel terms' were known."""
        return np.linalg.inv(self._noise_root.T @ self._noise_root)

    @property
    def _noise_root(self) -> np.ndarray:
        return self._root @ self.averages[self.likelihood.count :].T

    @cached_property
    def _root(self) -> np.ndarray:
        own = slice(self.likelihood.count, None)
        curvature = (self.found.information + self.found.precision)[own, own]
        return np.pad(
            np.linalg.inv(np.linalg.cholesky(curvature)), ((own.start, 0), (own.start, 0))
        )

    @cached_property
    def averages(self) -> np.ndarray:
        """The rows that take ψ to the kernel terms' variances, and to the logs of the noise's."""
        trials, kernels = self.likelihood.trials, self.likelihood.count
        rows = np.eye(kernels + trials.noise, self.likelihood.size)
        rows[kernels:] = 0
        for row, column in zip(rows[kernels:], reversed(range(trials.noise)), strict=True):
            row[self.likelihood.places[trials.typical, column]] = 1 / trials.typical.sum()
        return rows

    @property
    def theta(self) -> np.ndarray:
        """The estimates of the model's θ."""
        theta, kernels = self.averages @ self.found.at.theta, self.likelihood.count
        return np.append(theta[:kernels], np.exp(theta[kernels:]))

    @property
    def covariance(self) -> np.ndarray:
        """That of `theta`, which allows for the trials' own parameters."""
        slopes, kernels = self.averages.copy(), self.likelihood.count
        slopes[kernels:] *= self.theta[kernels:, None]
        return slopes @ self.found.covariance @ slopes.T

    @property
    def freedom(self) -> float:
        """The effective number of the trials' parameters, beyond the geometric means in θ."""
        own = slice(self.likelihood.count, self.likelihood.others + 1)
        decided = np.vecdot(self.found.covariance, self.found.information)[own]
        return float(decided.sum() - self.likelihood.trials.noise)

    @cached_property
    def held(self) -> HeldTrials:
        """What BLUPs need of the model solved at the estimates."""
        return self.found.at.held(self.offsets)

    @cached_property
    def given(self) -> GivenTrials:
        """The model's likelihood, with the trials' parameters held at their estimates."""
        return self.found.at.given_trials(self.offsets)


def trial_mode(model: Definition) -> TrialMode:
    """That of a `model` with trials. It stays with the model, so the sampler and REML share it."""
    if vars(model).get("_trial_mode", ())[:2] != (model.trials, model.layout):
        keep_mode(model, _search(model))
    return vars(model)["_trial_mode"][2]


def keep_mode[M: Definition](model: M, mode: TrialMode) -> M:
    """The `model`, which from now on has this `mode`. Copies with other records or kernels do
    not."""
    vars(model)["_trial_mode"] = model.trials, model.layout, mode
    return model


def loglik_near_mode(model: Definition, variances: np.ndarray, values: Mapping[str, Any]) -> float:
    """In the trait's units, at θ's `variances` and the `values` of the kernels' parameters. The
    trials keep the differences that REML finds among them."""
    mode, marginal = trial_mode(model), MarginalTrials(model)
    logs, trials = mode.own_logs, mode.likelihood.trials
    with np.errstate(divide="ignore"):
        changes = np.log(variances / model.variance_unit / mode.theta.clip(1e-300))
    logs[:, : trials.noise] += changes[::-1][: trials.noise]
    others = mode.found.at.theta[[mode.likelihood.others] * bool(len(trials.ungenotyped))]
    try:
        return marginal.solve(variances, logs, others, values).loglik + marginal.loglik_shift
    except np.linalg.LinAlgError:
        return -np.inf


def _search(model: Definition) -> TrialMode:
    likelihood, size = TrialLikelihood(model), np.sqrt(model.variance_unit)
    trials = likelihood.trials
    typical = trials.typical_variance(model.residuals)
    pools, start = _pools(likelihood, typical), np.zeros(likelihood.size)
    for pool in pools:
        start[pool.places] = pool.centre
    guess, kernels = SplitPrior(model.terms, 1, 1), likelihood.count
    start[:kernels] = typical * guess(guess.start[None])[1][0, :kernels]
    if len(trials.names) > 1:  # half of a trial's own spread is taken for its scale
        freedom = np.bincount(trials.trial) - 1
        squares = np.bincount(trials.trial, likelihood.deviations**2)
        spread = np.log((squares / typical + 1e-3) / (freedom + 1e-3)) / 2 * freedom / (freedom + 2)
        spread -= spread[trials.typical].mean()
        start[likelihood.places[trials.has]] += np.outer(spread, trials.powers / 2)[trials.has]
        start[likelihood.scales] = spread / 2
    # Fields take many small calls to NumPy's and SciPy's BLAS in turn, whose threads then collide.
    with cores.blas_for(
        0 if trials.with_trend.any() and likelihood.units < _HUGE else likelihood.units
    ):
        count, tolerance = len(trials.names), _THIN_TOLERANCE if likelihood.thin else _TOLERANCE
        weights: Sequence[np.ndarray] = ()
        if likelihood.thin and likelihood.thin.is_wide:
            coarse = copy.copy(likelihood)
            coarse.thin = likelihood.thin.coarse()
            near = pooled_mode(coarse.solve, pools, start, count, tolerance)
            start, weights = near.at.theta, near.weights
        found = pooled_mode(likelihood.solve, pools, start, count, tolerance, weights)
    offsets = model.offsets - np.pad(trials.means, (0, len(likelihood.fixed)))
    return TrialMode(found, offsets / size)


def _pools(likelihood: TrialLikelihood, typical: float) -> list[Pool]:
    """The prior, where a `typical` trial has this variance."""
    trials, centres = likelihood.trials, medians(likelihood.trials.terms, typical)
    pools = [Pool(likelihood.scales, belief(SCALE)._replace(doubt=_HELD), trials.typical)]
    for column, term in enumerate(trials.terms):
        places = likelihood.places[trials.has[:, column], column]
        among = trials.typical if column < trials.noise else True
        pools.append(Pool(places, belief(term)._replace(median=centres[column]), among))
    if len(trials.ungenotyped):
        own = belief(UNGENOTYPED)
        pools.append(Pool(np.array([likelihood.others]), own._replace(median=own.median * typical)))
    if likelihood.parameters:
        starts = zip(likelihood.point, np.exp(likelihood.parameters.start), strict=True)
        pools += [Pool(np.array([place]), Belief(start, _OPEN, 1)) for place, start in starts]
    return pools
