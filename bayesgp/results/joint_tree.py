"""The draws of several traits, named as one trait's are, with a dimension `trait`."""

from contextlib import suppress

import numpy as np
import xarray as xr

from bayesgp.errors import ConvergenceError
from bayesgp.inference.chains import Chains, Settings, generator
from bayesgp.inference.line_values import LineTerms
from bayesgp.inference.shares import derived
from bayesgp.inference.traits.estimate import MultiTraitReml, estimate
from bayesgp.inference.traits.posterior import sample_joint
from bayesgp.model.traits.covariances import correlations_of
from bayesgp.progress import Update
from bayesgp.results.tree import named_tree, reml_group
from bayesgp.solvers.traits.joint import JointModel


def sample_tree(model: JointModel, settings: Settings, seed: int, update: Update) -> xr.DataTree:
    """The posterior of everything, with REML beside it."""
    rng, reml = generator(seed), None
    chains, mode = sample_joint(model, settings, rng, update=update)
    with suppress(ConvergenceError):
        reml = estimate(model, mode)
    return _tree(model, chains, reml, seed, rng)


def _covariances(model: JointModel, thetas: np.ndarray) -> dict[str, tuple]:
    matrices = model.covariances.matrices(thetas * model.variance_unit)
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
    draws, terms, each = chains.draws, LineTerms(model.trait_model(0)), ("chain", "draw", "trait")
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
            "kind": ("term", np.array([str(term.kind) for term in model.terms], dtype=object)),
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
