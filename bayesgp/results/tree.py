"""Naming a model's draws in an ArviZ DataTree."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayesgp import __version__, cores
from bayesgp.errors import ConvergenceError
from bayesgp.inference.chains import Chains, Settings, generator
from bayesgp.inference.estimate import Reml, estimate
from bayesgp.inference.line_values import LineTerms, prior_diagonals
from bayesgp.inference.posterior import Posterior
from bayesgp.inference.shares import Labelled, derived
from bayesgp.model.inputs import EDITED
from bayesgp.model.parameters import PriorWithParameters
from bayesgp.model.priors import Prior, SplitPrior, variable_name
from bayesgp.progress import Update
from bayesgp.solvers.mixed import MixedModel

_MOST_LISTED = 12  # entries of a parameter; longer ones are latent values
_READ_BY_FITS = ("variance", "share", "fixed_effect", "line_value", "marker_effect")


def sample_tree(model: MixedModel, settings: Settings, seed: int, update: Update) -> xr.DataTree:
    """The posterior of everything, with REML beside it."""
    rng = generator(seed)
    with cores.blas_for(len(model.layout.unit_line)):
        _ = model.prior, model.likelihood.single  # built once, before threads share them

    def check() -> Reml | None:
        with suppress(ConvergenceError):
            return estimate(model)
        return None

    jobs: list[Callable] = [partial(Posterior, model, rng), check]
    posterior, reml = cores.spread(lambda job: job(), jobs)
    chains = posterior.everything(settings, update, markers=True)
    free = free_variables(model.full_prior, chains.draws["point"])
    return model_tree(model, chains, free, reml, seed, rng)


def model_tree(
    model: MixedModel,
    chains: Chains,
    free: Labelled,
    reml: Reml | None,
    seed: int,
    rng: np.random.Generator,
) -> xr.DataTree:
    """The tree of a `Fit`. `chains` hold `variances` and the draws of `LineValues`, and `free` the
    PyMC model's own variables."""
    draws, layout = chains.draws, model.layout
    each, names = ("chain", "draw"), [term.name for term in model.terms]
    variances, scales = draws["variances"], np.array([term.scale for term in model.terms])
    typical = model.at({name: free[name][1].mean(axis=(0, 1)) for name in layout.values})
    terms = LineTerms(typical)
    posterior: dict[str, Any] = derived(model.terms, variances, draws.get("scales")) | {
        "fixed_effect": ((*each, "effect"), draws["fixed"]),
        "line_value": ((*each, "line_term", "line"), draws["values"]),
    }
    if "fixed_markers" in terms.names:
        markers = draws["values"][:, :, terms.names.index("fixed_markers")] ** 2 @ layout.centre
        total = np.vecdot(variances, draws.get("scales", scales))
        with_markers = (posterior["heritability"][1] * total + markers) / (total + markers)
        posterior["heritability_with_fixed_markers"] = each, with_markers
    if "marker_effect" in draws:
        posterior["marker_effect"] = (*each, "marker"), draws["marker_effect"]
    if "environment" in draws:
        posterior["environment_deviation"] = (*each, "environment", "line"), draws["environment"]
    # PyMC finds its variables by name, so a prior's own `heritability` must be the one that stays.
    posterior |= {name: own for name, own in free.items() if name not in _READ_BY_FITS}
    latent: dict[str, tuple] = {"offset": ((*each, "part"), draws["offset"])}
    if "uncalled" in draws:
        latent["uncalled"] = (*each, "part", "line"), draws["uncalled"]
    mean = variances.mean(axis=(0, 1))[terms.places, None]
    stats = dict(chains.stats)
    if "loglik" in draws:
        stats["loglik"] = draws["loglik"] + model.loglik_shift
    groups: dict[str, dict] = {
        "posterior": posterior,
        "sample_stats": {name: (each, values) for name, values in stats.items()},
        "observed_data": {"y": ("record", model.residuals * np.sqrt(model.variance_unit))},
        "constant_data": {
            "value": ("record", model.y.to_numpy(float)),
            "scale": ("term", scales),
            "kind": ("term", np.array([str(term.kind) for term in model.terms], dtype=object)),
            "phenotyped": ("line", layout.centre > 0),
            "sums": (("line_term", "part"), terms.sums),
            "prior_variance": (("random_term", "line"), mean * prior_diagonals(typical, terms)),
        },
        "latent": latent,
    }
    if model.extras.prior != EDITED:
        with suppress(NotImplementedError):
            groups["prior"] = _prior_group(model, rng)
    if reml:
        groups["reml"] = reml_group(reml, "term")
        for name, error in reml.parameter_errors.items():
            axes = free[name][0][2:]
            groups["reml"] |= {
                name: (axes, reml.model.layout.values[name]),
                f"{name}_se": (axes, error),
            }
    labels = {
        "term": names,
        "other_term": names,
        "effect": model.design.names,
        "line": model.genome.lines,
        "marker": model.genome.genotypes.markers.index[model.genome.coding.columns],
        "line_term": terms.names,
        "part": terms.names[:-2],
        "random_term": [term.name for term in terms.random],
        "environment": layout.environments,
    }
    restated = [law.name for law in SplitPrior(model.terms, 1, 1).laws]
    restated += [*map(variable_name, model.terms), *_READ_BY_FITS]
    scalars = [
        name
        for name in free
        if name not in restated and np.prod(free[name][1].shape[2:]) <= _MOST_LISTED
    ]
    names_by_use = {"parameters": scalars, "term_parameters": list(layout.values)}
    return named_tree(groups, labels, model, chains, seed, **names_by_use)


def free_variables(prior: Prior | PriorWithParameters, points: np.ndarray) -> Labelled:
    """A prior's PyMC variables at chains × draws of its points, with PyMC's names for any axes."""
    found = prior.named(points.reshape(-1, points.shape[2]))
    return by_chain(found, points.shape[:2])


def by_chain(values: Mapping[str, np.ndarray], shape: tuple[int, ...]) -> Labelled:
    """Rows of variables, as chains × draws."""
    return {
        name: (
            ("chain", "draw", *(f"{name}_dim_{axis}" for axis in range(rows.ndim - 1))),
            rows.reshape(*shape, *rows.shape[1:]),
        )
        for name, rows in values.items()
    }


def _prior_group(model: MixedModel, rng: np.random.Generator) -> Labelled:
    count = 400 if model.parameters else 2000  # each draw of the parameters costs a kernel
    variances, values = model.split(model.full_prior.draw(rng, count) * model.theta_units)
    scales = scales_by_draw(model, values) if values else None
    return derived(model.terms, variances[None], scales) | by_chain(values, (1, count))


def scales_by_draw(model: MixedModel, values: Mapping[str, np.ndarray]) -> np.ndarray:
    """Draws × terms of the terms' scales, at rows of their parameters' values."""
    draws = zip(*values.values(), strict=True)
    layouts = (model.layout.at(dict(zip(values, draw, strict=True))) for draw in draws)
    return np.array([[term.scale for term in layout.terms] for layout in layouts])


def reml_group(reml: Any, dimension: str) -> dict[str, tuple]:
    return {
        "estimate": (dimension, reml.estimates),
        "covariance": ((dimension, f"other_{dimension}"), reml.covariance),
        "loglik": ((), reml.loglik),
        "iterations": ((), reml.iterations),
    }


def named_tree(
    groups: dict[str, dict],
    labels: dict[str, Any],
    model: Any,
    chains: Chains,
    seed: int,
    **more: Any,
) -> xr.DataTree:
    """Groups of (dimensions, values), labelled, with how they were made at the root."""
    info = {
        "bayesgp": __version__,
        "options": model.options,
        "seed": int(seed),
        "sampling": chains.info,
        "description": str(model),
        **more,
    }
    nodes = {"/": xr.Dataset(attrs={"info": json.dumps(info)})}
    for name, variables in groups.items():
        plain = xr.Dataset(variables)
        nodes[name] = plain.assign_coords(
            {
                axis: np.array(labels[axis], dtype=object) if axis in labels else np.arange(size)
                for axis, size in plain.sizes.items()
            }
        )
    return xr.DataTree.from_dict(nodes)
