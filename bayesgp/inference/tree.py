"""Naming a model's draws in an ArviZ DataTree."""

import json
from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr

from bayesgp import __version__
from bayesgp.inference.chains import Chains
from bayesgp.inference.effects import LineTerms, prior_diagonals
from bayesgp.inference.estimate import Reml
from bayesgp.model.mixed import MixedModel
from bayesgp.model.terms import GENETIC, Term


def derived(
    terms: list[Term], variances: np.ndarray
) -> dict[str, tuple[tuple[str, ...], np.ndarray]]:
    """Shares and heritabilities from chains × draws × σ², with their dimensions."""
    explained = variances * [term.scale for term in terms]
    share = explained / explained.sum(axis=-1, keepdims=True)
    additive, epistatic = (share @ [term.kind == kind for term in terms] for kind in GENETIC)
    scalars = {"heritability": additive + epistatic}
    if any(term.kind == "epistatic" for term in terms):
        scalars |= {
            "additive_heritability": additive,
            "epistatic_share": epistatic / (additive + epistatic),
        }
    each = ("chain", "draw", "term")
    return {"variance": (each, variances), "share": (each, share)} | {
        name: (each[:2], draws) for name, draws in scalars.items()
    }


def model_tree(
    model: MixedModel, chains: Chains, reml: Reml | None, seed: int, rng: np.random.Generator
) -> xr.DataTree:
    draws, terms, layout = chains.draws, LineTerms(model), model.layout
    each, names = ("chain", "draw"), [term.name for term in model.terms]
    variances, scales = draws["theta"] * model.unit, np.array([t.scale for t in model.terms])
    posterior: dict[str, Any] = derived(model.terms, variances) | {
        "fixed_effect": ((*each, "effect"), draws["fixed"]),
        "line_value": ((*each, "line_term", "line"), draws["values"]),
    }
    if "fixed_markers" in terms.names:
        markers = draws["values"][:, :, terms.names.index("fixed_markers")] ** 2 @ layout.centre
        total = variances @ scales
        with_markers = (posterior["heritability"][1] * total + markers) / (total + markers)
        posterior["heritability_with_fixed_markers"] = each, with_markers
    if "marker_effect" in draws:
        posterior["marker_effect"] = (*each, "marker"), draws["marker_effect"]
    if "environment" in draws:
        posterior["environment_deviation"] = (*each, "environment", "line"), draws["environment"]
    latent: dict[str, tuple] = {"point": ((*each, "coordinate"), draws["point"])}
    latent["offset"] = (*each, "part"), draws["offset"]
    if "uncalled" in draws:
        latent["uncalled"] = (*each, "part", "line"), draws["uncalled"]
    prior_variance = variances.mean(axis=(0, 1))[terms.places, None] * prior_diagonals(model, terms)
    stats = chains.stats | {"loglik": draws["loglik"] + model.loglik_shift}
    groups: dict[str, dict] = {
        "posterior": posterior,
        "sample_stats": {name: (each, values) for name, values in stats.items()},
        "observed_data": {"y": ("record", model.records.table["value"].to_numpy(float))},
        "constant_data": {
            "scale": ("term", scales),
            "kind": ("term", np.array([term.kind for term in model.terms], dtype=object)),
            "phenotyped": ("line", layout.centre > 0),
            "sums": (("line_term", "part"), terms.sums),
            "prior_variance": (("random_term", "line"), prior_variance),
        },
        "latent": latent,
    }
    with suppress(NotImplementedError):
        groups["prior"] = derived(model.terms, model.prior.draw(rng, 2000)[None] * model.unit)
    if reml:
        groups["reml"] = reml_group(reml, "term")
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
    return named_tree(groups, labels, model, chains, seed)


def reml_group(reml: Any, dimension: str) -> dict[str, tuple]:
    return {
        "estimate": (dimension, reml.estimates),
        "covariance": ((dimension, f"other_{dimension}"), reml.covariance),
        "loglik": ((), reml.loglik),
        "iterations": ((), reml.iterations),
    }


def named_tree(
    groups: dict[str, dict], labels: dict[str, Any], model: Any, chains: Chains, seed: int
) -> xr.DataTree:
    """Groups of (dimensions, values), labelled, with how they were made at the root."""
    info = {
        "bayesgp": __version__,
        "options": model.options,
        "seed": int(seed),
        "sampling": chains.info,
        "description": str(model),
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
