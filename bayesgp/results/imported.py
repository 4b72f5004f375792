"""Draws that PyMC made, from a model that its user may have edited, as the tree of a `Fit`."""

from typing import Any

import numpy as np
import xarray as xr

from bayesgp.errors import InputError, Note
from bayesgp.inference.chains import Chains, as_chains, mixing
from bayesgp.inference.effects import Conditional
from bayesgp.inference.latent_draws import latent_draws, scales_by_draw, take
from bayesgp.inference.shares import Labelled
from bayesgp.inference.trials.conditional import draw_effects
from bayesgp.model.inputs import EDITED
from bayesgp.model.trial_variables import OTHERS, UNITS
from bayesgp.results.for_arviz import for_each_draw
from bayesgp.results.tree import model_tree
from bayesgp.results.trials import pooled_draws
from bayesgp.solvers.mixed import MixedModel
from bayesgp.solvers.trials.marginal import MarginalTrials

_LEAST_ESS, _MOST_R_HAT = 100, 1.01


def imported(
    model: MixedModel, idata: xr.DataTree, pymc: Any
) -> tuple[MixedModel, xr.DataTree, tuple[Note, ...]]:
    """The model, marked if it was edited; the tree; and a note if the chains have not converged.
    See `Fit.from_idata`."""
    if not isinstance(model, MixedModel):
        raise InputError(f"from_idata takes a model of one trait, not a {type(model).__name__}.")
    posterior = idata["posterior"].to_dataset()
    take(posterior, "variance", len(model.terms))
    if not model.is_unedited(pymc):
        model = model.with_prior(EDITED)
    rng, shape = np.random.default_rng(1), posterior["variance"].shape[:2]
    if "fixed_standard" in posterior:
        draws = latent_draws(model, posterior, rng)
    elif model.loci:
        raise InputError("With large_effects, from_idata takes draws of to_pymc(latent=True).")
    elif model.trials:
        _require_same_records(MarginalTrials(model).observed, idata)
        draws = as_chains(draw_effects(model, pooled_draws(idata), rng), shape)
        for name, axis in ((UNITS, "unit"), (OTHERS, "ungenotyped")):
            if name in draws:
                posterior[name] = ("chain", "draw", axis), draws[name]
    else:
        _require_same_records(model.observed, idata)
        draws = for_each_draw(
            model, idata, lambda own, *job: Conditional(own, own.likelihood)(*job), rng
        )
    draws["variances"] = posterior["variance"].values
    if model.parameters and "scales" not in draws:
        values = {name: take(posterior, name) for name in model.layout.values}
        draws["scales"] = scales_by_draw(model, values).reshape(*shape, -1)
    ess, r_hat = mixing(draws["variances"])
    stats = idata.get("sample_stats", {})
    diverging = {"diverging": stats["diverging"].values} if "diverging" in stats else {}
    divergences = int(sum(map(np.sum, diverging.values())))
    info = {"sampler": "pymc", "ess": int(ess), "divergences": divergences}
    free: Labelled = {str(name): (own.dims, own.values) for name, own in posterior.items()}
    labels = model.trial_variables.labels if model.trials else {}
    tree = model_tree(model, Chains(draws, info, diverging, labels=labels), free, None, 1, rng)
    if "observed_data" in idata:
        tree["observed_data"] = idata["observed_data"].to_dataset()
    if ess >= _LEAST_ESS and r_hat <= _MOST_R_HAT and not divergences:
        return model, tree, ()
    message = (
        f"PyMC's chains may not have converged: the variances have an ESS of {ess:.0f} and an "
        f"R-hat of {r_hat:.3f}, and {divergences:,} transitions diverged. Sample for longer"
    )
    return model, tree, (Note("convergence", message),)


def _require_same_records(own: np.ndarray, idata: xr.DataTree) -> None:
    """The lines' values are drawn here, given the model's records, so those must be PyMC's too."""
    observed = idata["observed_data"].get("y") if "observed_data" in idata else None
    if observed is None or observed.shape != own.shape or not np.allclose(observed, own):
        raise InputError(
            "These draws were not made from this model's records. To change the records' "
            "likelihood, edit to_pymc(latent=True)."
        )
