"""Naming a model's draws in an ArviZ DataTree."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr

from bayesgp import __version__
from bayesgp.families.choice import GAUSSIAN
from bayesgp.inference.chains import Chains, Draws, Settings, generator
from bayesgp.inference.estimate import Estimates, Reml
from bayesgp.inference.latent_draws import scales_by_draw
from bayesgp.inference.line_values import LineTerms
from bayesgp.inference.missing_calls import correct_draws, corrected_priors
from bayesgp.inference.samplers import with_companion
from bayesgp.inference.shares import Labelled, derived
from bayesgp.model.inputs import EDITED
from bayesgp.model.loci import UNLISTED
from bayesgp.model.priors import SplitPrior, variable_name
from bayesgp.model.traits.covariances import correlations_of
from bayesgp.model.traits.prior import CORRELATION_ROOT
from bayesgp.model.trial_variables import VALUES
from bayesgp.progress import Update
from bayesgp.results.family_draws import add_family
from bayesgp.results.trials import heritability_draws
from bayesgp.solvers.mixed import MixedModel
from bayesgp.solvers.traits.joint import AnyModel, JointModel

type _Groups = dict[str, dict[str, Any]]  # of variables as (dimensions, values)

_DRAWS = "chain", "draw"
_MOST_LISTED = 12  # entries of a parameter; longer ones are latent values
_READ_BY_FITS = ("variance", "share", "fixed_effect", "line_value", "marker_effect")


def sample_tree(model: AnyModel, settings: Settings, seed: int, update: Update) -> xr.DataTree:
    """The posterior of everything in a `model`, with REML beside it."""
    rng = generator(seed)
    chains, reml = with_companion(model, settings, rng, update)
    points = chains.draws.get("point")
    free = {} if points is None else free_variables(model.full_prior, points)
    return model_tree(model, chains, free | chains.named, reml, seed, rng)


def model_tree(
    model: AnyModel,
    chains: Chains,
    free: Labelled,
    reml: Estimates | None,
    seed: int,
    rng: np.random.Generator,
) -> xr.DataTree:
    """The tree of a fit; with several traits, it has a dimension `trait`. `chains` hold `variances`
    and the draws of `LineValues`, and `free` the PyMC model's own variables."""
    draws, joint = chains.draws, isinstance(model, JointModel)
    correct_draws(model, draws)
    each, terms = (*_DRAWS, *["trait"] * joint), LineTerms(model)
    names = [term.name for term in model.terms]
    labels = {"term": names, "other_term": names, "line": model.genome.lines} | chains.labels
    labels |= {"line_term": terms.names, "part": terms.names[:-2]}
    labels["random_term"] = [term.name for term in terms.random]
    labels["effect"] = list(dict.fromkeys(model.design.names))
    stats = dict(chains.stats)
    if "loglik" in draws and model.marginal:
        stats["loglik"] = draws["loglik"] + model.loglik_shift
    phenotyped = np.squeeze([part.layout.centre > 0 for part in model.parts])
    groups: _Groups = {
        "posterior": {"line_value": ((*each, "line_term", "line"), draws["values"])},
        "sample_stats": {name: (_DRAWS, values) for name, values in stats.items()},
        "observed_data": {"y": ("record", model.observed)},
        "constant_data": {
            "value": ("record", model.y.to_numpy(float)),
            "scale": ("term", np.array([term.scale for term in model.terms])),
            "kind": ("term", np.array([str(term.kind) for term in model.terms], dtype=object)),
            "phenotyped": ((*each[2:], "line"), phenotyped),
            "sums": (("line_term", "part"), terms.sums),
        },
        "latent": {"offset": ((*each, "part"), draws["offset"])},
    }
    if "uncalled" in draws:
        groups["latent"]["uncalled"] = (*each, "part", "line"), draws["uncalled"]
    if reml:
        groups["reml"] = _reml_group(reml, "parameter" if joint else "term", free)
    if isinstance(model, JointModel):
        labels |= _add_traits(groups, model, draws, labels["effect"])
    else:
        labels |= _add_one_trait(groups, model, draws, free)
    # PyMC finds its variables by name, so a prior's own `heritability` must be the one that stays.
    groups["posterior"] |= {name: own for name, own in free.items() if name not in _READ_BY_FITS}
    listed = _listed(model, free)
    if isinstance(model, MixedModel) and model.spec.family != GAUSSIAN:
        listed, labels = add_family(groups, model, draws, listed), labels | model.family.labels
    if model.extras.prior != EDITED:
        with suppress(NotImplementedError):
            groups["prior"] = _prior_group(model, rng)
    info = {
        "bayesgp": __version__,
        "options": model.options,
        "seed": int(seed),
        "sampling": chains.info,
        "description": str(model),
        "parameters": listed,
        "term_parameters": list(model.layout.values),
    }
    nodes = {name: _labelled(xr.Dataset(variables), labels) for name, variables in groups.items()}
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs={"info": json.dumps(info)}), **nodes})


def _add_one_trait(groups: _Groups, model: MixedModel, draws: Draws, free: Labelled) -> dict:
    """Add what only a fit of one trait has, and give its labels."""
    variances, layout, posterior = draws["variances"], model.layout, groups["posterior"]
    typical = model.at({name: free[name][1].mean(axis=(0, 1)) for name in layout.values})
    terms = LineTerms(typical)
    posterior |= derived(model.terms, variances, draws.get("scales"))
    posterior["fixed_effect"] = (*_DRAWS, "effect"), draws["fixed"]
    total = np.vecdot(variances, draws.get("scales", groups["constant_data"]["scale"][1]))
    if model.trials:
        total = heritability_draws(model, draws | {VALUES: free[VALUES][1]}, posterior)
    if "fixed_markers" in terms.names:
        markers = draws["values"][:, :, terms.names.index("fixed_markers")] ** 2 @ layout.centre
        with_markers = (posterior["heritability"][1] * total + markers) / (total + markers)
        posterior["heritability_with_fixed_markers"] = _DRAWS, with_markers
    if "marker_effect" in draws:
        posterior["marker_effect"] = (*_DRAWS, "marker"), draws["marker_effect"]
    if "environment" in draws:
        posterior["environment_deviation"] = (*_DRAWS, "environment", "line"), draws["environment"]
    prior = variances.mean(axis=(0, 1))[terms.places, None] * corrected_priors(typical, terms)
    groups["constant_data"]["prior_variance"] = ("random_term", "line"), prior
    labels = {"marker": model.genome.genotypes.markers.index[model.genome.coding.columns]}
    if "of_plots" in draws:
        groups["field"] = {
            "layout_variance": (
                (*_DRAWS, "tested_environment", "layout_term"),
                draws["layout_variance"],
            ),
            "of_plots": (("effect_on_plot", "plot"), draws["of_plots"].mean((0, 1), float)),
        }
    if model.factor_model:
        return labels | model.factor_model.labels(draws["environment"].shape[2])
    return labels | {"environment": layout.environments}


def _add_traits(groups: _Groups, model: JointModel, draws: Draws, effects: Any) -> dict:
    """Add what only a joint fit has, and give its labels. An effect that a trait lacks is NaN."""
    trait = [k for k, part in enumerate(model.parts) for _ in part.design.names]
    fixed = np.full((*draws["values"].shape[:3], len(effects)), np.nan)
    fixed[:, :, trait, [effects.index(name) for name in model.design.names]] = draws["fixed"]
    groups["posterior"] |= _covariances(model, draws["theta"] * model.theta_units)
    groups["posterior"]["fixed_effect"] = (*_DRAWS, "trait", "effect"), fixed
    diagonals = corrected_priors(model, LineTerms(model))
    groups["constant_data"]["prior_diagonal"] = ("random_term", "line"), diagonals
    if "record" in draws:
        groups["predictions"] = {"record": ((*_DRAWS, "trait", "line"), draws["record"])}
    return {"trait": model.traits, "other_trait": model.traits}


def _covariances(model: JointModel, thetas: np.ndarray) -> Labelled:
    matrices, square = model.covariances.matrices(thetas), (*_DRAWS, "term", "trait", "other_trait")
    each = derived(model.terms, thetas[..., model.variance_places]).items()
    return {
        "covariance": (square, matrices),
        "correlation": (square, correlations_of(matrices)),
        **{name: ((*_DRAWS, "trait", *dims[2:]), draws) for name, (dims, draws) in each},
    }


def _listed(model: AnyModel, free: Labelled) -> list[str]:
    """The `free` variables that the table of parameters lists, since no other table has them."""
    if model.factor_model:  # its tables have them, by name
        return []
    restated = [law.name for law in SplitPrior(model.terms, 1, 1).laws]
    restated += [*map(variable_name, model.terms), *_READ_BY_FITS, *UNLISTED]
    if isinstance(model, MixedModel) and model.trials:  # they have tables of their own
        restated += model.trial_variables.axes
    return [
        name
        for name, (_, values) in free.items()
        if name.rpartition("::")[2] not in restated and not name.startswith(CORRELATION_ROOT)
        if values[0, 0].size <= _MOST_LISTED and not name.endswith("_standard")
    ]


def free_variables(prior: Any, points: np.ndarray) -> Labelled:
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


def _prior_group(model: AnyModel, rng: np.random.Generator) -> Labelled:
    count = 400 if model.parameters else 2000  # each draw of the parameters costs a kernel
    variances, values = model.split(model.full_prior.draw(rng, count) * model.theta_units)
    if isinstance(model, JointModel):
        return _covariances(model, variances[None])
    if model.loci:
        variances = model.loci.prior_variances(rng, model.prior_scale, variances)
    rounded: Mapping[str, np.ndarray] = values
    for term in model.terms:
        rounded = term.rounded(rounded)
    scales = scales_by_draw(model, rounded) if values else None
    return derived(model.terms, variances[None], scales) | by_chain(values, (1, count))


def _reml_group(reml: Estimates, dimension: str, free: Labelled) -> dict[str, Any]:
    group = {
        "estimate": (dimension, reml.estimates),
        "covariance": ((dimension, f"other_{dimension}"), reml.covariance),
        "loglik": ((), reml.loglik),
        "iterations": ((), reml.iterations),
    }
    for name, error in reml.parameter_errors.items() if isinstance(reml, Reml) else ():
        axes = free[name][0][2:]
        group |= {name: (axes, reml.model.layout.values[name]), f"{name}_se": (axes, error)}
    return group


def _labelled(group: xr.Dataset, labels: Mapping[str, Any]) -> xr.Dataset:
    return group.assign_coords(
        {
            axis: np.array(labels[axis], dtype=object) if axis in labels else np.arange(size)
            for axis, size in group.sizes.items()
        }
    )
