"""GxG: an additive kernel, and one for all pairs of different markers.

Run it with `python models/gxg.py`. M holds dosages (lines × markers), y a value for each line,
and X the fixed effects, which are integrated out by observing contrasts N'y with N'X = 0.
"""

import numpy as np
import pymc as pm
from scipy.linalg import null_space


def build(M, y, X):
    p = M.mean(axis=0) / 2
    W = M - 2 * p
    c = (2 * p * (1 - p)).sum()
    K = W @ W.T / c + 0.01 * np.eye(len(W))
    kernels = {"G": K, "GxG": K * K - (W * W) @ (W * W).T / c**2}
    scales = np.array([np.diag(K).mean() - K.mean() for K in kernels.values()] + [1])
    N = null_space(X.T)
    z = N.T @ y
    with pm.Model(coords={"term": [*kernels, "residual"]}) as model:
        total = pm.LogNormal("total", np.log(z @ z / len(z)), 1)
        genetic = pm.Beta("genetic_share", 1, 1)
        additive = pm.Beta("additive_share", 2, 1)
        shares = pm.math.stack([genetic * additive, genetic * (1 - additive), 1 - genetic])
        variance = pm.Deterministic("variance", total * shares / scales, dims="term")
        parts = [N.T @ K @ N for K in kernels.values()] + [np.eye(len(z))]
        covariance = sum(variance[i] * part for i, part in enumerate(parts))
        pm.MvNormal("z", mu=np.zeros(len(z)), cov=covariance, observed=z)
    return model


if __name__ == "__main__":
    import arviz as az

    import bayesgp as bgp

    sim = bgp.simulate(lines=100, markers=630, environments=1, epistasis=0.3)
    M = sim.genotypes.set_index("line").loc[sim.phenotypes["line"]].to_numpy(float)
    y = sim.phenotypes["grain_yield"].to_numpy()
    model = build(M, y, np.ones((len(y), 1)))
    print(az.summary(pm.sample(model=model, random_seed=1), var_names="variance", ci_prob=0.95))
