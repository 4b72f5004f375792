"""RRBLUP: marker effects u ~ N(0, σ² I), integrated out. Fixed markers go in X, not in M.

Run it with `python models/rrblup.py`. M holds dosages (lines × markers), y a value for each line,
and X the fixed effects, which are integrated out by observing contrasts N'y with N'X = 0.
"""

import numpy as np
import pymc as pm
from scipy.linalg import null_space


def build(M, y, X):
    p = M.mean(axis=0) / 2
    W = M - 2 * p
    kernels = {"marker": W @ W.T}
    scales = np.array([np.diag(K).mean() - K.mean() for K in kernels.values()] + [1])
    N = null_space(X.T)
    z = N.T @ y
    with pm.Model(coords={"term": [*kernels, "residual"]}) as model:
        total = pm.LogNormal("total", np.log(z @ z / len(z)), 1)
        genetic = pm.Beta("genetic_share", 1, 1)
        shares = pm.math.stack([genetic, 1 - genetic])
        variance = pm.Deterministic("variance", total * shares / scales, dims="term")
        parts = [N.T @ K @ N for K in kernels.values()] + [np.eye(len(z))]
        covariance = sum(variance[i] * part for i, part in enumerate(parts))
        pm.MvNormal("z", mu=np.zeros(len(z)), cov=covariance, observed=z)
    return model


if __name__ == "__main__":
    import arviz as az

    import bayesgp as bgp

    sim = bgp.simulate(lines=100, markers=630, environments=1)
    M = sim.genotypes.set_index("line").loc[sim.phenotypes["line"]].to_numpy(float)
    y = sim.phenotypes["grain_yield"].to_numpy()
    model = build(M, y, np.ones((len(y), 1)))
    print(az.summary(pm.sample(model=model, random_seed=1), var_names="variance", ci_prob=0.95))
