"""The model of several traits as a `pm.Model`. As for one trait, it observes y less its
least-squares fit on X, whose multivariate normal density is the restricted likelihood."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesgp.model.generate import draw_term
from bayesgp.model.pymc_marginal import observe
from bayesgp.model.traits.covariances import matrix_power


def draw_records(model: Any, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The random part of every record, for one θ in the traits' own units."""
    roots = matrix_power(model.covariances.matrices(theta / model.variance_unit), 0.5)
    trait, values = model.stacked.trait, np.zeros(len(model.table))
    for term, root, (group, *_) in zip(model.terms, roots, model.likelihood.groupings, strict=True):
        if term not in model.layout.kernel_terms:
            drawn = rng.standard_normal((len(root), group.max() + 1))
        else:
            drawn = draw_term(model.layout, term, np.ones(len(root)), rng)
            drawn = drawn[:, 0, model.layout.unit_line]
        values += (root @ drawn)[trait, group]
    return values * model.record_units


def build_pymc(model: Any) -> pm.Model:
    observed, shape = model.residuals * model.record_units, model.covariances
    design = model.stacked.data[:, :-1]
    gram = (design.T @ design).toarray()

    def simulate(thetas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        records = np.column_stack([draw_records(model, theta, rng) for theta in thetas])
        return (records - design @ np.linalg.solve(gram, design.T @ records)).T

    coords = {
        "term": [term.name for term in model.terms],
        "trait": model.traits,
        "other_trait": model.traits,
        "record": range(len(observed)),
    }
    dims = "term", "trait", "other_trait"
    with pm.Model(coords=coords, model=None) as built:
        matrices = model.prior.variables(model.traits, model.units)
        covariance = pm.Deterministic("covariance", matrices, dims=dims)
        sds = pt.sqrt(pt.diagonal(covariance, axis1=1, axis2=2))
        pm.Deterministic("correlation", covariance / sds[:, None] / sds[:, :, None], dims=dims)
        observe(model, covariance[shape.term, shape.row, shape.column], observed, simulate)
    return built
