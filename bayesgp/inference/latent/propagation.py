"""Expectation propagation for a family's records, and its marginal likelihood.

Each record's density is replaced by a site exp(hη - tη²/2) in its predictor η. Leaving a site out
gives η a normal cavity, and the site is set so that cavity × site has the mean and the variance of
cavity × density. At that fixed point the gradient of the marginal likelihood may be taken with the
sites and cavities held (Rasmussen and Williams 2006, section 5.5).

Let v be the units' values and the other effects, with prior covariance S. With the cells' effects
integrated out, the sites are exp(g'v - v'Qv/2). Then v has the covariance C = S(I + QS)⁻¹ and the
mean Cg, and no kernel is ever inverted. All is in the link's own units.

Where trials have scales, the sites are in η over its trial's scale. The wide prior of a trial's
mean is then on that scale too.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
from scipy import sparse

from bayesgp.families import numerical
from bayesgp.model.definition import Definition
from bayesgp.model.trial_scales import multipliers

_MOST_SWEEPS = 80
_SETTLED = 5e-4  # the root mean square change of the predictors' moments, relative to their spread
_DAMPING = 0.9, 0.4  # the share of a change that is taken: at first, and if the sites oscillate


@dataclass(frozen=True, eq=False)
class _Normal:
    """Under the sites: each predictor's moments, the log of their integral over the prior, and what
    the gradient needs."""

    mean: np.ndarray
    variance: np.ndarray
    log_integral: float
    dual: np.ndarray
    inverse: np.ndarray
    precision: sparse.csr_array
    of_cells: float


class Propagation:
    """The sites of a `model`'s records. Each call starts from those of the last."""

    def __init__(self, model: Definition) -> None:
        assert model.fixed_prior
        layout, plots = self._layout, self._plots = model.layout, model.plots
        self._family, self._units = model.plot_family, len(layout.unit_line)
        self._kernels = [layout.unit_kernel(term) for term in layout.kernel_terms]
        parts = [plots.of_units, plots.design]
        self._kind = model.blocks.kind if model.blocks else np.zeros(0, int)
        self._rows = sparse.hstack(
            [*parts, *([model.blocks.design] if model.blocks else [])], "csr"
        )
        self._base = plots.design @ model.fixed_prior[0]
        self._fixed, self._to_cells = np.diag(model.fixed_prior[1] ** 2), plots.cell_sums
        self._cell_unit = plots.unit[np.unique(plots.cell, return_index=True)[1]]
        self._weight = 1 / (model.variance_unit + self._family.rough()[1])
        self._pull = self._weight * (self._family.tempered() - self._base)
        self.sweeps = 0

    def __call__(
        self,
        variances: np.ndarray,
        point: np.ndarray,
        of_layout: np.ndarray,
        of_trials: np.ndarray | None = None,
    ) -> tuple[float, np.ndarray]:
        """The log marginal likelihood at the terms' `variances`, the family's `point` φ, the log
        variances `of_layout` and any logs `of_trials`; and its gradient in those."""
        layout, plots, count, family = self._layout, self._plots, len(self._kernels), self._family
        kernel = sum(own * each for own, each in zip(variances, self._kernels, strict=False))
        prior, residuals = (
            scipy.linalg.block_diag(kernel, self._fixed, np.diag(np.exp(of_layout)[self._kind])),
            variances[count + layout.cell_term :],
        )

        scaled, own = of_trials is not None, slice(1, 1 + len(point))
        scale, wider = (1, 1) if of_trials is None else multipliers(of_trials[plots.trial])

        def integrated(step: np.ndarray) -> numerical.Derivatives:
            sigma = wider * np.sqrt(residuals[plots.group] * np.exp(step[0]) / plots.weight)
            s, values = scale * np.exp(step[own.stop :].sum()), family.values(point + step[own])
            found = family.integrated(self._base + s * mean, s**2 * spread, sigma, **values)
            return found[0], s * found[1], s**2 * found[2]

        for sweep in range(_MOST_SWEEPS):
            at = self._normal(prior, variances[count] * layout.cell_term)
            spread = at.variance / np.maximum(1 - self._weight * at.variance, 1e-6)
            mean = at.mean + spread * (self._weight * at.mean - self._pull)
            value, slope, second = integrated(np.zeros(1 + len(point)))
            matched, self.sweeps = mean + spread * slope, self.sweeps + 1
            weight = np.maximum(
                second / np.maximum(1 - spread * second, 1e-6), 0
            )  # an outlier's is 0
            gaps = (matched - at.mean) ** 2 / at.variance + (
                (weight - self._weight) * at.variance
            ) ** 2
            if gaps.mean() < _SETTLED**2:
                break
            share = _DAMPING[sweep > 8]
            self._pull = self._pull + share * (slope + weight * matched - self._pull)
            self._weight = self._weight + share * (weight - self._weight)
        else:
            raise np.linalg.LinAlgError("expectation propagation did not settle")
        of_sites = (at.mean**2 / at.variance - mean**2 / spread + np.log(at.variance / spread)) / 2
        slopes = numerical.slopes(lambda step: integrated(step)[0], own.stop + scaled)
        units = slice(self._units)
        dual, projected = at.dual[units], at.precision[units] @ at.inverse[units].T
        last = slice(len(prior) - len(self._kind), len(prior))
        of_effects = at.dual[last] ** 2 - at.precision[last].multiply(at.inverse[last]).sum(axis=1)
        gradient = [
            [(dual @ each @ dual - np.vdot(each, projected)) / 2 for each in self._kernels],
            [at.of_cells] * layout.cell_term,
            np.bincount(plots.group, slopes[:, 0]) / residuals,
            slopes[:, own].sum(axis=0),
            np.bincount(self._kind, of_effects, len(of_layout)) * np.exp(of_layout) / 2,
        ]
        if of_trials is not None:
            by_trial = plots.sums @ slopes[:, [0, -1]]
            gradient.append(by_trial[:, -of_trials.shape[1] :].ravel())
        return at.log_integral + float(np.sum(value - of_sites)), np.concatenate(gradient)

    def _normal(self, prior: np.ndarray, of_cells: float) -> _Normal:
        """A cell whose sites sum to W and H - Bv has the effect k(H - Bv) + N(0, k)."""
        cell, weighted = self._plots.cell, sparse.diags_array(self._weight) @ self._rows
        lift, total, pull = (self._to_cells @ own for own in (weighted, self._weight, self._pull))
        share = 1 / (1 + of_cells * total)
        shrunk = sparse.diags_array(k := of_cells * share) @ lift
        precision = sparse.csr_array(self._rows.T @ weighted - lift.T @ shrunk)
        shift = self._pull @ self._rows - pull @ shrunk
        factor = scipy.linalg.lu_factor(np.eye(len(prior)) + precision @ prior, check_finite=False)
        inverse = scipy.linalg.lu_solve(factor, np.eye(len(prior)), check_finite=False)
        dual, units = inverse @ shift, self._units
        centre, diagonal = prior @ dual, np.vecdot(prior[:units], inverse.T[:units])
        with_fixed = prior.diagonal()[units:, None] * inverse[units:]

        def variance_of(rows: sparse.csr_array, unit: np.ndarray) -> np.ndarray:
            own, fixed = rows[:, :units].sum(axis=1), rows[:, units:].toarray()
            across = 2 * own[:, None] * with_fixed.T[unit] + fixed @ with_fixed[:, units:]
            return own**2 * diagonal[unit] + np.vecdot(fixed, across)

        rows = sparse.csr_array(self._rows - shrunk[cell])
        squares = (pull - lift @ centre) ** 2 + variance_of(lift, self._cell_unit)
        determinant = np.log(abs(factor[0].diagonal())).sum() - np.log(share).sum()
        return _Normal(
            rows @ centre + (k * pull)[cell],
            variance_of(rows, self._plots.unit) + k[cell],
            float(shift @ centre + k @ pull**2 - determinant) / 2,
            dual,
            inverse,
            precision,
            float(share**2 @ squares - share @ total) / 2,
        )
