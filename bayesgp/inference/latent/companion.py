"""What stands for REML under a family: the variances that maximise the marginal likelihood by
expectation propagation. It shares no computation with the sampler, so it is a check on it.

The fixed effects are integrated out under their prior. The family's own parameters keep theirs, for
without it the degrees of freedom or an unused class's threshold may have no maximum. So do the
variances of the layout, which count as part of φ here, and the trials' scales and residuals, whose
spread τ is held at its prior guess. The standard errors take the trials' as known.
"""

from dataclasses import dataclass

import numpy as np

from bayesgp import cores
from bayesgp.errors import ConvergenceError
from bayesgp.inference.estimate import Estimates
from bayesgp.inference.latent.propagation import Propagation
from bayesgp.model.trial_prior import TAILS
from bayesgp.solvers.mixed import MixedModel

MOST_UNITS = 2500  # each of some hundred sweeps inverts a matrix of them
_LEAST_RESIDUAL, _MOST = 1e-3, 300.0  # that a variance may explain, in standard units
_STEP = 0.25  # of the differences that give the curvature
_MOST_STEPS = 8
_RADIUS = 1.0  # of one search, on the log scale
_NEAR = 0.03  # log-likelihood, that a last Newton step may still promise


@dataclass(frozen=True, eq=False, repr=False)
class Propagated(Estimates[MixedModel]):
    """The estimates of the variances by expectation propagation."""

    @property
    def count(self) -> int:
        return (
            super().count
            + len(self.model.family.start)
            + len(getattr(self.model.blocks, "kinds", ()))
        )

    def __repr__(self) -> str:
        pairs = zip(self.model.terms, self.estimates, strict=True)
        return "EP estimates: " + ", ".join(f"{term.name} {own:.4g}" for term, own in pairs)


def propagated(model: MixedModel) -> Propagated:
    """The estimates, or `ConvergenceError`, as when the classes separate completely."""
    try:
        with cores.one_blas_thread(), np.errstate(all="ignore"):
            return _maximise(model)
    except np.linalg.LinAlgError as error:
        raise ConvergenceError(f"There is no EP estimate: {error}.") from None


class _Loss:
    """Minus the log-likelihood and φ's log prior, in coordinates whose standard errors are near 1.
    A variance's is log(1 + σ²/a), which can reach zero."""

    def __init__(self, model: MixedModel) -> None:
        self.likelihood, self._family, terms = Propagation(model), model.family, model.terms
        self._variances = model.prior(model.prior.start[None])[1][0] * model.variance_unit
        self.free = np.array([term.held is None for term in terms])
        variance_unit = (model.variance_unit / np.array([term.scale for term in terms]))[self.free]
        self._knee, self.size = variance_unit / 4, 4 / np.sqrt(len(model.layout.phenotyped))
        least = (
            _LEAST_RESIDUAL * variance_unit * np.array([term.residual for term in terms])[self.free]
        )
        means, sds = model.blocks.prior(model.prior_scale) if model.blocks else np.zeros((2, 0))
        self._centre, self._spread = (
            np.r_[model.family.start, means],
            np.r_[model.family.spread, sds],
        )
        self._trials = model.trial_variables if model.plain_trials else None
        self.deviations = np.zeros(self._trials.has.shape if self._trials else 0)
        centre, wide = self._centre, 8 * self._spread
        self.start = self._place(self._variances[self.free], np.r_[model.family.guess(), means])
        self.lower, self.upper = (
            self._place(least, centre - wide),
            self._place(_MOST * variance_unit, centre + wide),
        )

    def values(self, place: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The variances and φ at a `place`, and their slopes there."""
        logs, point = np.split(place * self.size, [len(self._knee)])
        variances = self._variances.copy()
        variances[self.free] = self._knee * np.expm1(logs)
        return variances, point, self.size * np.append(self._knee * np.exp(logs), 0 * point + 1)

    def __call__(self, place: np.ndarray) -> tuple[float, np.ndarray]:
        """A `place` may go on to the trials' `deviations`, which otherwise stay as they were."""
        main, rest = np.split(place, [len(self.start)])
        (variances, point, slopes), logs, of = self.values(main), None, self._trials
        if rest.size:
            self.deviations = self.size * rest.reshape(self.deviations.shape)
        if of:
            logs = self.deviations - of.typical @ self.deviations
            logs += of.powers * logs[:, -1:]
        of_family, of_layout = np.split(point, [len(self._family.start)])
        self.loglik, gradient = self.likelihood(variances, of_family, of_layout, logs)
        of_variances, of_point, of_logs = np.split(
            gradient, np.cumsum([len(variances), len(point)])
        )
        standard = (point - self._centre) / self._spread
        loss = standard @ standard / 2 - self.loglik
        gradient = slopes * np.append(of_variances[self.free], of_point - standard / self._spread)
        if of and rest.size:
            of_logs, widths = of_logs.reshape(of.has.shape), TAILS * of.spreads**2
            of_logs[:, -1] += of_logs @ of.powers
            of_logs -= np.outer(of.typical, of_logs.sum(axis=0))
            of_logs -= (TAILS + 1) * self.deviations / (widths + self.deviations**2)
            loss += (TAILS + 1) * np.log1p(self.deviations**2 / widths).sum() / 2
            gradient = np.append(gradient, self.size * of_logs)
        return loss, -gradient

    def _place(self, variances: np.ndarray, point: np.ndarray) -> np.ndarray:
        return np.append(np.log1p(variances / self._knee), point) / self.size


def _maximise(model: MixedModel) -> Propagated:
    """A quasi-Newton search, and then Newton's steps with the curvature from differences."""
    from scipy.optimize import minimize

    loss = _Loss(model)
    best, radius = np.append(loss.start, loss.deviations), _RADIUS / loss.size
    limits = np.pad(np.c_[loss.lower, loss.upper], ((0, loss.deviations.size), (0, 0)))
    limits[len(loss.start) :] = -np.inf, np.inf
    for _ in range(_MOST_STEPS):  # in a box, since the sites do not follow a long step
        bounds = np.c_[best - radius, best + radius].clip(limits[:, :1], limits[:, 1:])
        earlier, options = (
            best,
            {"gtol": 0.02, "ftol": 1e-7, "maxfun": 60, "maxls": 6, "maxcor": 30},
        )
        best = minimize(loss, best, jac=True, bounds=bounds, options=options).x
        if abs(best - earlier).max() < 0.99 * radius:
            break
    slope, best = loss(best)[1][: len(loss.start)], best[: len(loss.start)]
    curvatures = (
        np.array([loss(best + step)[1] - slope for step in _STEP * np.eye(len(best))]) / _STEP
    )
    sizes, axes = np.linalg.eigh((curvatures + curvatures.T) / 2)
    curvatures = axes * abs(sizes) @ axes.T  # at a bound, the likelihood need not be concave
    for _ in range(_MOST_STEPS):
        inside = (best > loss.lower) | (slope < 0)
        newton = np.linalg.solve(curvatures[np.ix_(inside, inside)], slope[inside])
        promised = slope[inside] @ newton / 2
        best[inside] -= newton / max(1, abs(newton).max(initial=0) / 2)
        best = best.clip(loss.lower, loss.upper)
        slope = loss(best)[1]
        if promised < _NEAR and (best < loss.upper).all():
            break
    else:
        raise np.linalg.LinAlgError("the likelihood has no clear maximum")
    variances, _, slopes = loss.values(best)
    covariance, own = np.zeros((len(variances), len(variances))), slice(loss.free.sum())
    covariance[np.ix_(loss.free, loss.free)] = (
        np.linalg.inv(curvatures) * np.outer(slopes, slopes)
    )[own, own]
    return Propagated(model, variances, covariance, loss.loglik, loss.likelihood.sweeps)
