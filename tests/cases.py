"""Small simulated problems, each built by the package and by `tests.dense`."""

from functools import cache

import numpy as np
import pytest

import bayesgp as bgp
from tests.dense import Dense

MODELS = ["G", "ABD", "GxG", "ABDxABD", "RRBLUP"]
TRAIT = "grain_yield"
DESIGNS = {
    "means": {"environments": 1},
    "trials": {"environments": 3, "coverage": 0.6},
    "replicates": {"environments": 2, "replicates": 2, "plots": 140, "line_by_environment": 0.3},
}


@cache
def population(design="means", lines=50, markers=210, **more):
    options = {"epistasis": 0.2, "unphenotyped": 5, "major_genes": {"Rht": 0.2}, "seed": 3}
    sim = bgp.simulate(lines, markers, **options | DESIGNS[design] | more)
    rng = np.random.default_rng(0)
    sim.phenotypes["stand"] = rng.normal(80, 5, len(sim.phenotypes))
    sim.phenotypes["plants"] = rng.uniform(0.5, 4, len(sim.phenotypes))
    return sim


def slow_but(cases, *quick):
    """Cases of one parameter, which are all marked `slow` but for the `quick` ones."""
    return [case if case in quick else pytest.param(case, marks=pytest.mark.slow) for case in cases]


def plain_model(*arguments, **options):
    """A model in which trials do not differ, as in `Dense`. `tests.dense_trials` has the other."""
    return bgp.Model(*arguments, **{"residual_by_environment": False} | options)


def pair(sim, model, **options):
    return plain_model(sim.dataset(), TRAIT, model, **options), Dense(sim, model, **options)
