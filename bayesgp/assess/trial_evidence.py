"""The marginal likelihood of a model of trials, over its variances and the trials' parameters too.

It is the bridge of `evidence`. There are too many parameters for the draws to give their
correlations, so the points are first whitened by the curvature that REML's information implies.
"""

import numpy as np

from bayesgp import cores
from bayesgp.assess.evidence import bridge
from bayesgp.assess.result import pooled
from bayesgp.inference.chains import Chains
from bayesgp.inference.trials.mode import trial_mode
from bayesgp.inference.trials.whole_prior import WholePrior
from bayesgp.solvers.mixed import MixedModel

_LEAST_CURVATURE = 0.25  # that the prior is taken to have along any coordinate


def trial_evidence(
    model: MixedModel, chains: Chains, rng: np.random.Generator
) -> tuple[float, float]:
    """As `log_evidence`, for `chains` that hold each draw's `marginal` log-likelihood."""
    prior, draws = WholePrior(model), pooled(chains)
    points, marginal = prior.points(draws), prior.marginal
    steps = np.diag(points.std(axis=0))
    (up, down), (above, below) = zip(
        *(prior(points.mean(axis=0) + way) for way in (steps, -steps)), strict=True
    )
    slopes = np.linalg.solve(2 * steps, above - below)
    of_prior = (2 * prior(points.mean(axis=0)[None])[0] - up - down) / steps.diagonal() ** 2
    curvature = slopes @ trial_mode(model).found.information @ slopes.T
    root = np.linalg.cholesky(curvature + np.diag(np.maximum(of_prior, _LEAST_CURVATURE)))

    def exact(white: np.ndarray) -> np.ndarray:
        log_prior, psis = prior(np.linalg.solve(root.T, white.T).T)
        return log_prior + cores.spread(marginal.value, psis)

    shape = chains.draws["marginal"].shape
    log_p = (prior(points)[0] + draws["marginal"]).reshape(shape)
    estimate, variance = bridge(exact, (points @ root).reshape(*shape, -1), log_p, rng)
    estimate += marginal.loglik_shift - np.log(root.diagonal()).sum()
    return float(estimate), float(np.sqrt(variance))
