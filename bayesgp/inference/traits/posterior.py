"""Sampling a `JointModel`, and naming its draws as one trait's are, with a dimension `trait`."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import xarray as xr

from bayesgp import cores
from bayesgp.errors import ConvergenceError
from bayesgp.inference.chains import Chains, ConditionalDraws, Draws, Settings, generator
from bayesgp.inference.effects import LineTerms
from bayesgp.inference.estimate import may_have_several_modes
from bayesgp.inference.mode import Mode, find_mode
from bayesgp.inference.precision import TOLERANCE, audit_points, ratio_error
from bayesgp.inference.sampler import sample_chains
from bayesgp.inference.traits.effects import JointConditional
from bayesgp.inference.traits.estimate import MultiTraitReml, estimate
from bayesgp.inference.traits.surrogate import JointSurrogate
from bayesgp.inference.tree import derived, named_tree, reml_group
from bayesgp.model.traits.covariances import correlations_of
from bayesgp.model.traits.joint import JointModel
from bayesgp.progress import Update


def sample_joint(
    model: JointModel,
    settings: Settings,
    rng: np.random.Generator,
    complete: ConditionalDraws | None = None,
    update: Update = lambda done, total: None,
) -> tuple[Chains, Mode]:
    """Converged chains, whose `theta` and `loglik` are in standard units."""
    prior, likelihood = model.prior, model.likelihood
    with cores.blas_for(len(model.layout.unit_line)):
        mode = find_mode(prior, likelihood, any(map(may_have_several_modes, model.parts)))
    working = likelihood.single
    if working is not likelihood:
        error = ratio_error(working, likelihood, audit_points(prior, mode, rng))
        working = working if error < TOLERANCE else likelihood
    conditional = complete or JointConditional(model, working)
    proposed: list[np.ndarray] = []

    def attempt(settings: Settings) -> Chains:
        tried = sorted(proposed, key=lambda theta: theta.tobytes())  # whatever the threads' order
        proposed.clear()

        def noted(thetas: np.ndarray, rng: np.random.Generator) -> Draws:
            proposed.extend(thetas)
            return conditional(thetas, rng)

        def surrogate(_: np.ndarray) -> JointSurrogate:
            return JointSurrogate(working, prior, mode, rng, tried)

        return sample_chains(prior, likelihood, mode, surrogate, noted, settings, rng, update)

    # NUTS costs a hundred times more here, so a surrogate that fails is first fitted again.
    chains = None
    for _ in range(2 * (settings.sampler != "nuts")):
        with suppress(ConvergenceError):
            chains = attempt(replace(settings, sampler="tuned"))
            break
    chains = chains or attempt(settings)
    chains.info["ess"] = settings.ess
    return chains, mode


def sample_tree(model: JointModel, settings: Settings, seed: int, update: Update) -> xr.DataTree:
    """The posterior of everything, with REML beside it."""
    rng, reml = generator(seed), None
    chains, mode = sample_joint(model, settings, rng, update=update)
    with suppress(ConvergenceError):
        reml = estimate(model, mode)
    return _tree(model, chains, reml, seed, rng)


def _covariances(model: JointModel, thetas: np.ndarray) -> dict[str, tuple]:
    matrices = model.covariances.matrices(thetas * model.unit)
    variances = np.diagonal(matrices, axis1=3, axis2=4).swapaxes(2, 3)
    square = "chain", "draw", "term", "trait", "other_trait"
    each = derived(model.terms, variances).items()
    return {
        "covariance": (square, matrices),
        "correlation": (square, correlations_of(matrices)),
        **{name: ((*dims[:2], "trait", *dims[2:]), draws) for name, (dims, draws) in each},
    }


def _tree(
    model: JointModel,
    chains: Chains,
    reml: MultiTraitReml | None,
    seed: int,
    rng: np.random.Generator,
) -> xr.DataTree:
    draws, terms, each = chains.draws, LineTerms(model.carrier(0)), ("chain", "draw", "trait")
    named = [(k, name) for k, part in enumerate(model.parts) for name in part.design.names]
    effects = list(dict.fromkeys(name for _, name in named))
    fixed = np.full((*draws["values"].shape[:3], len(effects)), np.nan)
    fixed[:, :, [k for k, _ in named], [effects.index(name) for _, name in named]] = draws["fixed"]
    posterior = _covariances(model, draws["theta"]) | {
        "fixed_effect": ((*each, "effect"), fixed),
        "line_value": ((*each, "line_term", "line"), draws["values"]),
    }
    latent: dict[str, tuple] = {"offset": ((*each, "part"), draws["offset"])}
    if "uncalled" in draws:
        latent["uncalled"] = (*each, "part", "line"), draws["uncalled"]
    stats = chains.stats | {"loglik": draws["loglik"] + model.loglik_shift}
    groups: dict[str, dict] = {
        "posterior": posterior,
        "sample_stats": {name: (each[:2], values) for name, values in stats.items()},
        "observed_data": {"y": ("record", model.table["value"].to_numpy(float))},
        "constant_data": {
            "scale": ("term", np.array([term.scale for term in model.terms])),
            "kind": ("term", np.array([term.kind for term in model.terms], dtype=object)),
            "phenotyped": (("trait", "line"), np.array([p.layout.centre > 0 for p in model.parts])),
            "sums": (("line_term", "part"), terms.sums),
        },
        "latent": latent,
        "prior": _covariances(model, model.prior.draw(rng, 2000)[None]),
    }
    if "record" in draws:
        groups["predictions"] = {"record": ((*each, "line"), draws["record"])}
    if reml:
        groups["reml"] = reml_group(reml, "parameter")
    labels = {
        "trait": model.traits,
        "other_trait": model.traits,
        "term": [term.name for term in model.terms],
        "effect": effects,
        "line": model.genome.lines,
        "line_term": terms.names,
        "part": terms.names[:-2],
    }
    return named_tree(groups, labels, model, chains, seed)
