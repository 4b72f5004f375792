"""What ArviZ's checks need beyond the draws: densities and replicates, computed when asked for."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp import cores
from bayesgp.errors import InputError
from bayesgp.families.choice import GAUSSIAN
from bayesgp.inference.chains import Draws, as_chains, end_to_end
from bayesgp.inference.effects import Conditional
from bayesgp.inference.latent.left_out import left_out, line_means
from bayesgp.inference.loo import LeaveOneOut
from bayesgp.inference.trials import densities
from bayesgp.inference.trials.draws import TrialDraws
from bayesgp.model.inputs import EDITED
from bayesgp.model.loci import POLYGENIC, VARIABLES
from bayesgp.results.family_draws import FamilyDraws
from bayesgp.results.trials import pooled_draws
from bayesgp.solvers.mixed import MixedModel
from bayesgp.solvers.traits.joint import AnyModel, JointModel

_DRAWS_AT_ONCE = 32

type _Observations = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Those of the records or the lines; and chains × draws of their log densities and replicates."""


def arviz_tree(
    model: AnyModel, idata: xr.DataTree, pymc: Any, joint: bool, rng: np.random.Generator
) -> xr.DataTree:
    """`idata` with `log_prior`, `log_likelihood` and `posterior_predictive`, for `for_arviz`.
    `pymc` is the model that was sampled, if PyMC drew from one."""
    import pymc as pm

    from bayesgp.graphs import interpreted

    own_family = model.spec.family != GAUSSIAN and (pymc is None or model.extras.prior != EDITED)
    tree, quietly = idata.copy(), {"progressbar": False, "model": _sampled(model, pymc)}
    if quietly["model"] is not None:
        with interpreted():
            pm.stats.compute_log_prior(tree, **quietly)
    if not own_family and _is_latent(idata, pymc):  # it observes the records, given the effects
        with interpreted():
            pm.stats.compute_log_likelihood(tree, **quietly)
        return _with_pymc_replicates(tree, pymc, rng)
    observe: Any = _of_family if own_family else _of_normal
    observed, densities, replicates = observe(model, idata, joint, rng)
    each, axis = ("chain", "draw"), "record" if joint else "line"
    labels = {name: idata["posterior"][name] for name in each}
    of_axis = {}
    if not joint:
        varies = np.ptp(densities, axis=(0, 1)) > 1e-9  # else fixed effects absorb it
        of_axis = {axis: model.genome.lines[model.layout.phenotyped][varies].to_numpy(object)}
        observed, densities, replicates = (
            a[..., varies] for a in (observed, densities, replicates)
        )
    tree["observed_data"] = xr.Dataset({"y": (axis, observed)}, of_axis)
    for group, values in (("log_likelihood", densities), ("posterior_predictive", replicates)):
        tree[group] = xr.Dataset({"y": ((*each, axis)[: values.ndim], values)}, labels | of_axis)
    return tree


def replicated_records(
    model: MixedModel, idata: xr.DataTree, pymc: Any, rng: np.random.Generator
) -> xr.DataArray:
    """See `Fit.posterior_predictive`."""
    own_family = pymc is None and model.spec.family != GAUSSIAN
    if not own_family and _is_latent(idata, pymc):
        drawn = _with_pymc_replicates(idata.copy(), pymc, rng)["posterior_predictive"]
        records, *_ = drawn.data_vars.values()
        return records.copy(data=model.family.recorded(records.values))

    def replicate(own: MixedModel, thetas: np.ndarray, rng: np.random.Generator) -> Draws:
        return {"records": Conditional(own, own.likelihood).records(thetas, rng)}

    table, shape = model.records.table, idata["posterior"]["variance"].shape[:2]
    if own_family:
        records = FamilyDraws(idata, model.records, model.spec).replicates(rng).reshape(*shape, -1)
    elif model.trials:
        records = TrialDraws.of(model, pooled_draws(idata)).on_new_plots(rng).reshape(*shape, -1)
    else:
        records = for_each_draw(model, idata, replicate, rng)["records"]
    labels = {name: ("record", table[name].to_numpy(object)) for name in ("line", "environment")}
    return xr.DataArray(records, labels, ("chain", "draw", "record"), name=model.trait)


def for_each_draw(
    model: AnyModel,
    idata: xr.DataTree,
    work: Callable[[Any, np.ndarray, np.random.Generator], Draws],
    rng: np.random.Generator,
) -> Draws:
    """Chains × draws of what `work` gives for a model with fixed kernels, and rows of its θ."""
    posterior = idata["posterior"]
    shape = posterior["variance"].shape[:2]
    names = [*model.layout.values, *(VARIABLES if model.loci else ())]
    own = "covariance" if len(model.parts) > 1 else POLYGENIC if model.loci else "variance"
    variances, *values = (
        posterior[name].values.reshape(-1, *posterior[name].shape[2:]) for name in (own, *names)
    )
    if isinstance(model, JointModel):
        variances = model.covariances.entries(variances)
    with cores.blas_for(len(model.layout.unit_line)):
        _ = model.likelihood  # built once, before threads share it

    def block(job: tuple[np.ndarray, np.random.Generator]) -> list[Draws]:
        some, rng = job
        named = {name: rows[some] for name, rows in zip(names, values, strict=True)}
        models = model.by_draw(variances[some] / model.variance_unit, named)
        return [work(own, thetas, rng) for own, thetas in models]

    blocks = np.array_split(np.arange(len(variances)), -(-len(variances) // _DRAWS_AT_ONCE))
    done = cores.spread(block, zip(blocks, rng.spawn(len(blocks)), strict=True))
    return as_chains(end_to_end([piece for pieces in done for piece in pieces]), shape)


def _of_normal(
    model: AnyModel, idata: xr.DataTree, joint: bool, rng: np.random.Generator
) -> _Observations:
    if isinstance(model, MixedModel) and model.trials:
        find = densities.joint if joint else densities.line_by_line
        rows = find(model, pooled_draws(idata), rng)
        drawn = as_chains(rows, idata["posterior"]["variance"].shape[:2])
    else:
        drawn = for_each_draw(model, idata, _joint if joint else _line_by_line, rng)
    if joint:
        return model.observed, drawn["loglik"] + model.loglik_shift, drawn["records"]
    means = pd.Series(model.residuals).groupby(model.line).mean().to_numpy()
    factor = model.record_units[0] if len(model.parts) == 1 else 1  # traits share no other
    return means * factor, drawn["pointwise"], (means + drawn["change"]) * factor


def _of_family(
    model: MixedModel, idata: xr.DataTree, joint: bool, rng: np.random.Generator
) -> _Observations:
    """The `joint` likelihood has no closed form, so it is that given the predictors."""
    own = FamilyDraws(idata, model.records, model.spec, all_plots=joint)
    observed, shape = own.family.y, idata["posterior"]["variance"].shape[:2]
    if joint:
        return (
            observed,
            own.log_likelihood().reshape(shape),
            own.replicates(rng).reshape(*shape, -1),
        )
    found = left_out(model, pooled_draws(idata) | {"predictor": own.predictor}, rng)
    densities, replicates = (found[name].reshape(*shape, -1) for name in ("pointwise", "replicate"))
    return line_means(model, observed), densities, replicates


def _joint(model: AnyModel, thetas: np.ndarray, rng: np.random.Generator) -> Draws:
    records = model.replicate(thetas * model.variance_unit, rng)
    if isinstance(model, MixedModel) and model.known is not None:
        records += model.design.least_squares(model.known[model.line])[1]
    return {"loglik": model.likelihood.log_likelihoods(thetas, rng), "records": records}


def _line_by_line(model: AnyModel, thetas: np.ndarray, rng: np.random.Generator) -> Draws:
    return LeaveOneOut(model, model.likelihood, replicates=True)(thetas, rng)


def _sampled(model: AnyModel, pymc: Any) -> Any:
    """The PyMC model of the draws; None if a saved fit has lost its code, or the draws lack its
    variables, as those of a factor model do."""
    lost = model.extras.prior in ("custom", EDITED) or model.factor_model
    lost = lost or (isinstance(model, MixedModel) and model.trials and model.loci)  # only latent
    if pymc is not None or lost:
        return pymc
    if isinstance(model, MixedModel) and model.spec.family != GAUSSIAN:
        from bayesgp.model.pymc_latent import parameters_model

        return parameters_model(model)
    return model.to_pymc()


def _is_latent(idata: xr.DataTree, pymc: Any) -> bool:
    """Whether PyMC drew the effects, perhaps under a likelihood that only `pymc` knows."""
    latent = "fixed_standard" in idata["posterior"]
    if latent and pymc is None:
        raise InputError(
            "This needs the PyMC model that was sampled, which a saved fit does not keep. Give it "
            "again: Fit.from_idata(model, fit.idata, pymc=edited)."
        )
    return latent


def _with_pymc_replicates(tree: xr.DataTree, pymc: Any, rng: np.random.Generator) -> xr.DataTree:
    import pymc as pm

    return pm.sample_posterior_predictive(
        tree, pymc, extend_inferencedata=True, random_seed=rng, progressbar=False
    )
