"""The model as a `pm.Model` whose effects are variables, so that it takes any likelihood.

A term is σ F z, with FF' = K and z standard normal. For a fixed kernel F holds its eigenvectors,
along which the posterior is nearly independent, as NUTS likes it.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesgp.families.family import Family
from bayesgp.graphs import register
from bayesgp.linalg.kernel import JITTER
from bayesgp.model.definition import Definition
from bayesgp.model.pymc_loci import LOCI_VALUE
from bayesgp.model.pymc_marginal import add_priors
from bayesgp.model.pymc_trials import add_trials
from bayesgp.terms.term import Term


def latent_model(model: Definition, observed: bool = True) -> pm.Model:
    """Beside the priors it has `fixed_effect`, `NAME_value` for each term, and each record's
    `predictor` and `sigma`. With `observed`, the records `y` follow the family."""
    layout, design = model.layout, model.design
    coords = {
        "term": [term.name for term in model.terms],
        "effect": design.names,
        "line": model.genome.lines.tolist(),
        "record": range(len(model.plots.trial)),
        "unit": range(len(layout.unit_line)),
    }
    with pm.Model(coords=coords, model=None) as built:
        variance, values = add_priors(model)
        if (prior := model.fixed_prior) is None:
            standard = pm.Flat("fixed_standard", dims="effect")
            beta = model.offsets + np.sqrt(model.variance_unit) * standard
        else:
            beta = prior[0] + prior[1] * pm.Normal("fixed_standard", dims="effect")
        pm.Deterministic("fixed_effect", beta / design.scales, dims="effect")
        pairs, of_units = model.genome.pairs.given(values), 0
        for place, term in enumerate(layout.kernel_terms):
            level = layout.unit_level(term)
            effects: Any = built[LOCI_VALUE][place][None] if model.loci else 0
            if term.held != 0:
                kernel = pairs.covariance(term) if term.priors and values else term.kernel.matrix
                root, rank = _root(kernel, len(layout.centre))
                z = pm.Normal(latent_name(term, "standard"), shape=(level.max() + 1, rank))
                effects += pt.sqrt(variance[place]) * z @ root.T
            shown = (effects, None) if term.within else (effects[0], "line")
            pm.Deterministic(latent_name(term), shown[0], dims=shown[1])
            of_units += effects[level, layout.unit_line]
        add_records = add_trials if model.trials else _add_records
        predictor, residual = add_records(model, of_units, beta, variance)
        mean = pm.Deterministic("predictor", predictor, dims="record")
        sigma = pm.Deterministic("sigma", pt.sqrt(residual), dims="record")
        if observed and model.trials:
            pm.Normal("y", mean, sigma, observed=model.trials.values, dims="record")
        elif observed:
            observe(model.plot_family, mean, sigma)
    return built


def parameters_model(model: Definition) -> pm.Model:
    """The priors of the variances and of all other parameters, without the effects."""
    with pm.Model(coords={"term": [term.name for term in model.terms]}, model=None) as built:
        variance = add_priors(model)[0]
        if model.plain_trials:
            model.trial_variables.add(variance[-1:])
        _add_parameters(model.family)
        if model.blocks:
            model.blocks.add_variances(model.prior_scale)
    return built


def _add_records(model: Definition, of_units: Any, beta: Any, variance: Any) -> tuple[Any, Any]:
    """Each plot's predictor and residual variance, given the kernel terms' sum in each unit."""
    layout, plots, noise = model.layout, model.plots, len(model.layout.kernel_terms)
    predictor = pt.dot(plots.design.toarray(), beta) + of_units[plots.unit] * (plots.unit >= 0)
    if model.blocks:
        predictor += model.blocks.predictor(model.prior_scale)
    if layout.cell_term:
        term = model.terms[noise]
        z = pm.Normal(latent_name(term, "standard"), shape=(plots.cell.max() + 1,))
        cells = pt.sqrt(variance[noise]) * z
        pm.Deterministic(latent_name(term), cells[: layout.cell.max() + 1])
        predictor += cells[plots.cell]
    residual = variance[noise + layout.cell_term + plots.group]
    if model.plain_trials:
        values = model.trial_variables.add(variance[-1:])[0][plots.trial]
        means = beta[plots.trial]
        predictor = means + values[:, -1] * (predictor - means)
        residual = values[:, 0] if model.plain_trials.noise else residual
    return predictor, residual / plots.weight


def observe(family: Family, predictor: Any, sigma: Any) -> None:
    """Inside a `pm.Model`: add a `family`'s parameters, and its records as `y`."""
    distribution = family.distribution(predictor, sigma, **_add_parameters(family))
    pm.modelcontext(None).register_rv(distribution, "y", observed=family.observed, dims=("record",))


def _add_parameters(family: Family) -> dict[str, Any]:
    return {own.name: register(own.name, own.dist()) for own in family.parameters}


def latent_name(term: Term, part: str = "value") -> str:
    """What the latent model calls a term's values, or their standard normals."""
    return f"{term.name}_{part}".replace("/", "_")


def _root(kernel: Any, lines: int) -> tuple[Any, int]:
    """F and its number of columns."""
    if not isinstance(kernel, np.ndarray):
        jitter = JITTER[np.float64] * kernel.diagonal().mean() * pt.eye(lines)
        return pt.linalg.cholesky(kernel + jitter), lines
    sizes, axes = np.linalg.eigh(kernel)
    keep = sizes > 1e-10 * sizes[-1]
    return axes[:, keep] * np.sqrt(sizes[keep]), int(keep.sum())
