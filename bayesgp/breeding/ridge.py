"""RRBLUP on one record a line, lean enough for an experiment's tens of thousands of fits.

The results are `Model`'s. With K = UΛU' scaled to explain a variance of 1, the rotated records are
independent, with variances τ(hλ + 1 - h) for a total τ and a genetic share h. Given h, least
squares gives β, y'Py = Q/τ and the determinants D, and

    -2 log L = D + df log τ + Q/τ.

So only h needs a search, and a grid of its logit serves both methods. REML narrows the grid on its
highest point, with τ = Q/df. The posterior is summed over the grid and over τ, with the default
prior, so its means have no Monte Carlo error.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, ndtr

from bayesgp.model.priors import SplitPrior
from bayesgp.solvers.spectral import Spectrum
from bayesgp.terms.kind import Kind
from bayesgp.terms.term import Term

_PRIOR = SplitPrior([Term("marker", Kind.ADDITIVE), Term("residual", Kind.RESIDUAL)], 1.0, 1.0)
_LOGITS, _POINTS = 16.0, 41
_TOTALS = np.linspace(-6, 6, 17)  # log τ, in the likelihood's SDs from its maximum


@dataclass(frozen=True, eq=False)
class Ridge:
    """A line's prediction is x·`beta` + k·`dual`, with k its kernel with the training lines."""

    beta: np.ndarray
    dual: np.ndarray
    weights: np.ndarray  # β is a mixture of normals: grid × totals
    means: np.ndarray  # grid × effects
    sds: np.ndarray  # grid × totals × effects

    def effect(self, place: int) -> tuple[float, float, float, float]:
        """The mean, SD and central 95% interval of one fixed effect."""
        mean, means, sds = self.beta[place], self.means[:, [place]], self.sds[..., place]
        sd = np.sqrt(np.sum(self.weights * (sds**2 + (means - mean) ** 2)))

        def excess(z: float, level: float) -> float:
            return np.sum(self.weights * ndtr((mean + z * sd - means) / sds)) - level

        lower, upper = (mean + sd * brentq(excess, -7, 7, level, 1e-6) for level in (0.025, 0.975))
        return mean, sd, lower, upper


def fit_ridge(
    spectrum: Spectrum,
    explained: float,
    design: np.ndarray,
    fixed_scores: np.ndarray,
    values: np.ndarray,
    bayesian: bool,
) -> Ridge:
    """The posterior if `bayesian`, or else the REML fit, of `values` with X = `design`.

    `spectrum` is that of the training lines' WW', which explains a variance of `explained`.
    `fixed_scores` holds the columns of W that are fixed. X absorbs their random effects, so one
    spectrum serves every choice of them; only the kernel's scale and Var(β) need correcting.
    """
    scale = max(explained - fixed_scores.var(axis=0).sum(), 1e-9)
    freedom, eigenvalues = len(values) - design.shape[1], spectrum.values / scale
    solved = np.linalg.solve(design.T @ design, design.T @ np.column_stack([values, fixed_scores]))
    offsets, absorbed = solved[:, 0], (solved[:, 1:] ** 2).sum(axis=1) / scale
    residuals = values - design @ offsets
    sd = np.sqrt(residuals @ residuals / freedom)
    if not sd > 1e-9 * abs(values).max():  # nothing is left for the markers to explain
        exact = np.full((1, 1, len(offsets)), 1e-12 * (1 + abs(values).max()))
        return Ridge(offsets, np.zeros_like(values), np.ones((1, 1)), offsets[None], exact)
    data = spectrum.vectors.T @ np.column_stack([design, residuals / sd])
    products = np.einsum("ij,ik->ijk", data, data).reshape(len(data), -1)

    logits = np.linspace(-_LOGITS, _LOGITS, _POINTS)
    for last in (False, True) if bayesian else (False, False, False, True):
        share, rest = expit(logits)[:, None], expit(-logits)[:, None]
        precision = 1 / (share * eigenvalues + rest)
        root = np.linalg.cholesky((precision @ products).reshape(-1, *2 * data.shape[1:]))
        pivots = np.einsum("gii->gi", root)
        determinant = 2 * np.log(pivots[:, :-1]).sum(axis=1) - np.log(precision).sum(axis=1)
        steps = _TOTALS * np.sqrt(2 / freedom) if bayesian else np.zeros(1)
        totals = pivots[:, -1:] ** 2 / freedom * np.exp(steps)
        log_density = -0.5 * (determinant[:, None] + freedom * (np.log(totals) + np.exp(-steps)))
        if bayesian:
            points = np.log(np.stack([totals * share, totals * rest], axis=-1))
            log_density += _PRIOR(points.reshape(-1, 2))[0].reshape(log_density.shape)
        profile = log_density.max(axis=1)
        near = np.flatnonzero(profile > profile.max() - 12) if bayesian else profile.argmax()[None]
        if not last:
            low, high = logits[np.clip([near[0] - 1, near[-1] + 1], 0, _POINTS - 1)]
            logits = np.linspace(low, high, _POINTS)

    weights = np.exp(log_density[near] - profile.max())
    weights /= weights.sum()
    inverse = np.linalg.inv(root[near, :-1, :-1])
    means = np.einsum("gi,gij->gj", root[near, -1, :-1], inverse)
    duals = (share * precision)[near] * (data[:, -1] - means @ data[:, :-1].T)
    marginal, means = weights.sum(axis=1), offsets + sd * means
    variances = ((inverse**2).sum(axis=1) - share[near] * absorbed).clip(1e-300)
    return Ridge(
        marginal @ means,
        spectrum.vectors @ (marginal @ duals) * sd / scale,
        weights,
        means,
        sd * np.sqrt(totals[near, :, None] * variances[:, None, :]),
    )
