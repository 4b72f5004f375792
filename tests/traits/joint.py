"""Small multi-trait cases, and their dense definition: one covariance matrix of all the records."""

from functools import cache

import numpy as np
from scipy.linalg import null_space

import bayesgp as bgp
from bayesgp.data.traits import PLOT, TRAIT

ABC = ["a", "b", "c"]
# Name → how it is simulated, the share of values then deleted, and the model's options.
CASES = {
    "balanced": ({"environments": 1}, 0, {}),
    "gaps": ({"environments": 1}, 0.15, {"pcs": 2}),
    "unbalanced": ({"coverage": 0.6, "unphenotyped": 4}, 0.03, {}),
    "replicated": ({"coverage": 0.7, "replicates": 2, "environments": 3}, 0.2, {}),
    "pooled": ({"replicates": 2, "environments": 2}, 0.01, {"pool_replicates": True}),
    "independent": ({"replicates": 2, "environments": 2}, 0.2, {"relationship": "independent"}),
    "kernels": ({"environments": 2, "missing": 0.05}, 0.1, {"model": "GxG", "traits": "a,b"}),
    "environments": ({"environments": 3, "coverage": 0.8}, 0, {"environments": "all"}),
    "whole environments": ({"environments": 3, "unphenotyped": 5}, 0, {"environments": "all"}),
    "replicated environments": (
        {"environments": 3, "coverage": 0.8, "replicates": 3},
        0.1,
        {"environments": "all", "fixed_markers": "S1A_1"},
    ),
}


@cache
def data_of(case, lines=40):
    trials, gaps, _ = CASES[case]
    sim = bgp.simulate(lines, 105, seed=2, traits=ABC, qtl=50, residual_correlation=0.3, **trials)
    table = sim.phenotypes.copy()
    table[ABC] = table[ABC].mask(np.random.default_rng(0).random((len(table), 3)) < gaps)
    table["b"] *= 100
    return bgp.Dataset(sim.genotypes, table, sim.markers)


@cache
def model_of(case, lines=40):
    options = CASES[case][2]
    traits = {"traits": "a" if "environments" in options else ABC}
    return bgp.MultiTraitModel(data_of(case, lines), **traits | options)


def some_theta(model, seed=0):
    point = model.prior.start + 0.5 * np.random.default_rng(seed).normal(
        size=model.covariances.size
    )
    return model.prior(point[None])[1][0]


class DenseJoint:
    """In the traits' own units."""

    def __init__(self, model):
        table = model.table
        self.model, self.trait, self.y = model, table[TRAIT].to_numpy(), table["value"].to_numpy()
        self.line = model.genome.lines.get_indexer(table["line"])
        self.x = model.stacked.data[:, :-1].toarray()

        def same(*columns):
            group = table.groupby(list(columns)).ngroup().to_numpy()
            return group == group[:, None]

        kernels = [t.kernel.matrix[np.ix_(self.line, self.line)] for t in model.layout.kernel_terms]
        cell = [same("line", "environment")] * model.layout.cell_term
        self.relations = [*kernels, *cell, same("line", "environment", PLOT)]

    def covariance(self, theta):
        matrices = self.model.covariances.matrices(theta)[:, self.trait][:, :, self.trait]
        return (matrices * self.relations).sum(axis=0)

    def projection(self, theta):
        inverse = np.linalg.inv(self.covariance(theta))
        weighted = inverse @ self.x
        return inverse - weighted @ np.linalg.solve(self.x.T @ weighted, weighted.T)

    def loglik(self, theta, among=slice(None)):
        contrasts = null_space(self.x[among].T)
        z = contrasts.T @ self.y[among]
        v = contrasts.T @ self.covariance(theta)[among][:, among] @ contrasts
        return -0.5 * (np.linalg.slogdet(2 * np.pi * v)[1] + z @ np.linalg.solve(v, z))

    def predict(self, theta, cross, own, direct):
        """Mean and variance of targets with this covariance with y, variance, and part in β."""
        inverse = np.linalg.inv(self.covariance(theta))
        spread = np.linalg.inv(self.x.T @ inverse @ self.x)
        rest = direct - cross @ inverse @ self.x
        mean = cross @ inverse @ self.y + rest @ spread @ self.x.T @ inverse @ self.y
        return mean, own - np.vecdot(cross @ inverse, cross) + np.vecdot(rest @ spread, rest)
