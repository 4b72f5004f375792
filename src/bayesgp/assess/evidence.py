"""The marginal likelihood, by bridge sampling (Meng and Wong 1996).

The random terms and β are integrated out exactly, which leaves an integral over the few variances.
β's prior is flat, so this is the marginal likelihood of the error contrasts: it compares models
only if their fixed effects are the same.
"""

import numpy as np
from scipy.special import expit

from bayesgp.inference.chains import Chains, complete_all
from bayesgp.inference.diagnostics import ess_bulk
from bayesgp.model.mixed import MixedModel, Working


def log_evidence(
    model: MixedModel, chains: Chains, working: Working, rng: np.random.Generator
) -> tuple[float, float]:
    """The log marginal likelihood in the trait's units, and its Monte Carlo error.

    `working` is the likelihood that gave the chains' `loglik`. The first third of each chain fits
    a normal proposal q, and the rest is bridged to twice as many draws from it. With w the ratio
    of the unnormalised posterior to q, the estimate z balances the mean of s₁w / (s₁w + s₂z) under
    q against that of s₂z / (s₁w + s₂z) under the posterior. Its relative variance is the sum of
    those two means' (Frühwirth-Schnatter 2004).
    """
    points, third = chains.draws["point"], chains.draws["point"].shape[1] // 3
    early, late = np.vstack(list(points[:, :third])), np.vstack(list(points[:, third:]))
    centre, spread = early.mean(axis=0), np.atleast_2d(np.cov(early.T))
    trust = len(early) / (len(early) + len(centre) ** 2 / 2)  # many terms have noisy covariances
    root = np.linalg.cholesky(trust * spread + (1 - trust) * np.diag(np.diag(spread)))
    fresh = centre + rng.standard_normal((2 * len(late), len(centre))) @ root.T

    def log_ratio(at: np.ndarray, loglik: np.ndarray) -> np.ndarray:
        white = np.linalg.solve(root, (at - centre).T)
        log_q = -0.5 * (white**2 + np.log(2 * np.pi)).sum(axis=0) - np.log(np.diag(root)).sum()
        return np.nan_to_num(model.prior(at)[0] + loglik - log_q, nan=-1e300)

    heights = complete_all(
        lambda thetas, rng: {"loglik": working.log_likelihoods(thetas, rng)},
        *(model.prior(fresh)[1], rng, 32),
    )
    proposed = log_ratio(fresh, np.concatenate([block["loglik"] for block in heights]))
    sampled = log_ratio(late, chains.draws["loglik"][:, third:].ravel())
    estimate, odds = float(np.median(sampled)), np.log(len(late) / len(fresh))
    for _ in range(200):
        up, down = expit(proposed - estimate + odds), expit(estimate - odds - sampled)
        step = float(np.log(up.sum() / down.sum()))
        estimate += step
        if abs(step) < 1e-9:
            break
    effective = min(len(late), float(ess_bulk(down.reshape(len(points), -1, 1))[0]))
    variance = up.var() / up.mean() ** 2 / len(up) + down.var() / down.mean() ** 2 / effective
    theta = model.prior(centre[None])[1][0]
    rounding = model.likelihood.value(theta) - working.value(theta)
    return estimate + rounding + model.loglik_shift, float(np.sqrt(variance))
