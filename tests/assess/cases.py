"""Designs and options that reach every branch of the held-out formulas."""

import bayesgp as bgp
from tests.cases import TRAIT

CASES = [
    ("means", "G", {}),
    ("means", "ABDxABD", {"pcs": 2, "fixed_markers": ["Rht"]}),
    ("trials", "RRBLUP", {"covariates": ["stand"], "weights": "plants"}),
    ("trials", "GxG", {"line_effect": True, "residual_by_environment": True}),
    ("replicates", "ABD", {"weights": "plants"}),
    ("replicates", "G", {"marker_by_environment": "all"}),
]


def model_of(sim, phenotypes=None, name="G", **options):
    table = sim.phenotypes if phenotypes is None else phenotypes
    return bgp.Model(bgp.Dataset(sim.genotypes, table, sim.markers), TRAIT, name, **options)
