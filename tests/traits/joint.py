"""Small multi-trait cases, and their dense definition: one covariance matrix of all the records."""

from functools import cache

import numpy as np
from scipy.linalg import null_space

import bayesgp as bgp
from bayesgp.data.traits import PLOT, TRAIT

ABC = ["a", "b", "c"]
FIELDS = {"environments": 2, "replicates": 2, "columns": 8, "trend": 1}
# Name → how it is simulated, the share of values then deleted, and the model's options.
CASES = {
    "balanced": ({"environments": 1}, 0, {}),
    "gaps": ({"environments": 1}, 0.15, {"pcs": 2}),
    "unbalanced": ({"coverage": 0.6, "unphenotyped": 4}, 0.03, {}),
    "replicated": ({"coverage": 0.7, "replicates": 2, "environments": 3}, 0.2, {}),
    "alike": ({"replicates": 2, "coverage": 0.8}, 0.1, {"residual_by_environment": False}),
    "fields": (FIELDS | {"scale_spread": 0.4, "error_spread": 0.5}, 0, {"pcs": 1}),
    "pooled": ({"replicates": 2, "environments": 2}, 0.01, {"pool_replicates": True}),
    "independent": ({"replicates": 2, "environments": 2}, 0.2, {"relationship": "independent"}),
    "kernels": ({"environments": 2, "missing": 0.05}, 0.1, {"model": "GxG", "traits": "a,b"}),
    "environments": ({"environments": 3, "coverage": 0.8}, 0, {"environments": "all"}),
    "whole environments": ({"environments": 3, "unphenotyped": 5}, 0, {"environments": "all"}),
    "replicated environments": (
        FIELDS | {"environments": 3, "coverage": 0.8},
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


@cache
def with_checks():
    """Unequal fields with gaps, in which five lines have no genotypes."""
    spread = {"scale_spread": 0.4, "error_spread": 0.5, "genetic_correlation": 0.7}
    sim = bgp.simulate(45, 105, seed=2, traits=ABC, **FIELDS, **spread)
    table = sim.phenotypes.copy()
    table[ABC] = table[ABC].mask(np.random.default_rng(0).random((len(table), 3)) < 0.1)
    table["b"] *= 100
    return bgp.Dataset(sim.genotypes[5:], table)


def some_theta(model, seed=0):
    point = model.prior.start + 0.5 * np.random.default_rng(seed).normal(
        size=model.covariances.size
    )
    return model.prior(point[None])[1][0]


class DenseJoint:
    """In the traits' own units. `sizes` are each record's s, a and b, and `laid_out` is the
    covariance of the layout's effects."""

    def __init__(self, model, sizes=None, laid_out=None):
        table = model.table
        self.model, self.trait, self.y = model, table[TRAIT].to_numpy(), table["value"].to_numpy()
        self.line = model.genome.lines.get_indexer(table["line"])
        self.x = model.design.matrix.toarray()
        scale, of_cell, of_plot = (
            np.outer(own, own) for own in (model.sizes if sizes is None else sizes)
        )
        effects = model.effects.toarray()
        self.laid_out = scale * (effects @ effects.T if laid_out is None else laid_out)

        def same(*columns):
            group = table.groupby(list(columns)).ngroup().to_numpy()
            return group == group[:, None]

        kernels = [t.kernel.matrix[np.ix_(self.line, self.line)] for t in model.layout.kernel_terms]
        cell = [of_cell * same("line", "environment")] * model.layout.cell_term
        self.relations = scale * [*kernels, *cell, of_plot * same("line", "environment", PLOT)]
        self.scale = np.sqrt(scale.diagonal())

    def covariance(self, theta):
        matrices = self.model.covariances.matrices(theta)[:, self.trait][:, :, self.trait]
        return (matrices * self.relations).sum(axis=0) + self.laid_out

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
