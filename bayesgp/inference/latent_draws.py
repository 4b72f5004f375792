"""Draws of the latent PyMC model: making them by NUTS, and reading their effects."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayesgp import cores
from bayesgp.errors import InputError
from bayesgp.inference.chains import CHAINS, Chains, Draws, Settings
from bayesgp.inference.effects import with_cells
from bayesgp.inference.line_values import Effects, LineValues
from bayesgp.inference.nuts import until_converged
from bayesgp.model.blocks import LAYOUT_EFFECT
from bayesgp.model.loci import POLYGENIC, VARIABLES, LociDraws
from bayesgp.model.parameters import distinct_draws
from bayesgp.model.trial_variables import OF_EACH
from bayesgp.progress import Update
from bayesgp.solvers.mixed import MixedModel

_TUNING = 500


def latent_nuts(
    model: MixedModel, settings: Settings, rng: np.random.Generator, update: Update
) -> Chains:
    """All that `LatentPosterior.everything` gives but `point`, or `ConvergenceError`."""
    if model.loci:
        raise InputError("NUTS cannot choose markers, as large_effects must. Leave it out.")
    import nutpie
    import pymc as pm

    with model.to_pymc(latent=True) as pymc:
        theta = pymc["variance"] / model.variance_unit
        if parameters := model.parameters:
            point = parameters.point_of({name: pymc[name] for name in parameters.priors})
            theta = pm.math.concatenate([theta, point])
        pm.Deterministic("theta", theta)
    compiled, dims = nutpie.compile_pymc_model(pymc), dict[str, Any]()

    def run(draws: int, careful: bool) -> Draws:
        options: dict[str, Any] = {"tune": _TUNING, "chains": CHAINS, "cores": cores.available()}
        options |= {"seed": int(rng.integers(2**63)), "target_accept": 0.99 if careful else 0.9}
        trace: Any = nutpie.sample(compiled, draws=draws, progress_bar=False, **options)
        found = {own.name: trace["posterior"][own.name] for own in pymc.unobserved_RVs}
        found["diverging"] = trace["sample_stats"]["diverging"]
        dims.update((name, own.dims) for name, own in found.items())
        return {name: own.values for name, own in found.items()}

    posterior = until_converged(run, max(settings.ess // 2, 200), settings, update)
    diverging = posterior.pop("diverging")
    draws = latent_draws(model, posterior, rng) | {"theta": posterior["theta"]}
    names = [own.name for own in pymc.free_RVs if not own.name.endswith("_standard")]
    names += [name for name in (LAYOUT_EFFECT, *OF_EACH) if name in posterior]
    draws |= {name: posterior[name] for name in names}
    info = {"sampler": "nuts", "ess": settings.ess, "divergences": int(diverging.sum())}
    named = {name: (dims[name], posterior[name]) for name in names}
    labels = model.trial_variables.labels if model.plain_trials else {}
    return Chains(draws, info, {"diverging": diverging}, named=named, labels=labels)


def latent_draws(
    model: MixedModel, posterior: Mapping[Any, Any], rng: np.random.Generator
) -> Draws:
    """Chains × draws of what `LineValues` gives, and of `variances`, `predictor` and the variances
    of any layout, from the variables of a `posterior`."""
    from bayesgp.model.pymc_latent import latent_name

    layout, lines = model.layout, len(model.genome.lines)
    variances = take(posterior, "variance", len(model.terms))
    terms = [
        take(posterior, latent_name(term), lines).reshape(len(variances), -1, lines)
        for term in layout.kernel_terms
    ]
    effects = Effects(variances, take(posterior, "fixed_effect", len(model.design.names)), terms)
    if model.loci:
        loci = LociDraws.of({name: take(posterior, name) for name in VARIABLES})
        polygenic = take(posterior, POLYGENIC)
        effects = replace(effects, variances=polygenic, uncalled=model.loci.uncalled(loci))
    if layout.cell_term:
        effects = replace(effects, cells=take(posterior, latent_name(model.terms[len(terms)])))
    elif layout.own_place is not None:
        effects = with_cells(model, effects, rng)
    draws = LineValues(model)(effects, rng) | {"variances": variances}
    wanted = ["predictor", *OF_EACH, *getattr(model.blocks, "variables", ())]
    draws |= {name: take(posterior, name) for name in wanted if name in posterior}
    if model.parameters:
        draws["scales"] = scales_by_draw(model, {n: take(posterior, n) for n in layout.values})
    shape = posterior["variance"].shape[:2]
    return {name: rows.reshape(*shape, *rows.shape[1:]) for name, rows in draws.items()}


def take(posterior: Mapping[Any, Any], name: str, size: int | None = None) -> np.ndarray:
    """A variable with its chains end to end. Its last axis must have any `size` given."""
    if name not in posterior or size not in (None, posterior[name].shape[-1]):
        raise InputError(
            f"These draws have no {name!r} that fits the model. Sample a model from its own "
            "to_pymc, and keep that model's deterministic variables."
        )
    return np.asarray(posterior[name]).reshape(-1, *posterior[name].shape[2:])


def scales_by_draw(model: MixedModel, values: Mapping[str, np.ndarray]) -> np.ndarray:
    """Draws × terms of the terms' scales, at rows of their parameters' values."""
    distinct, group = distinct_draws(values)
    scales = [[term.scale for term in model.layout.at(own).terms] for own in distinct]
    return np.array(scales)[group]
