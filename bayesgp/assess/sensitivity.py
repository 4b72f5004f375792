"""Sensitivity to the prior: the same likelihood sampled afresh under other priors."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayesgp import cores
from bayesgp.assess.result import pooled
from bayesgp.inference.chains import Settings
from bayesgp.inference.estimate import Reml
from bayesgp.inference.fit import Fit
from bayesgp.inference.posterior import Posterior
from bayesgp.inference.summary import named_table, summarise
from bayesgp.inference.tree import derived
from bayesgp.model.inputs import PriorChoice
from bayesgp.model.mixed import MixedModel
from bayesgp.model.priors import SplitPrior

FITTED = "as fitted"


def sensitivity(
    fit: Fit, priors: Mapping[str, PriorChoice] | None = None, ess: int = 400
) -> pd.DataFrame:
    """`prior, quantity, mean, sd, lower, upper, shift, line_correlation`.

    The quantities are the heritability, the epistatic share and each term's share. `shift` is the
    change in the mean, in posterior SDs of the fit. `line_correlation` compares the lines' BLUPs at
    the two priors' posterior mean variances. `priors` names priors as `Model` takes them; the
    default set is that of `alternatives`.
    """
    model, settings = fit.model, Settings(ess=ess)
    with cores.one_blas_thread():
        _ = model.likelihood  # built once, for all the priors
    others = (
        alternatives(model)
        if priors is None
        else {name: model.with_prior(prior) for name, prior in priors.items()}
    )
    draws = {FITTED: fit.draws("variance")}
    for name, other in others.items():
        chains = Posterior(other, np.random.default_rng([fit.seed, 4])).variances(settings)
        draws[name] = pooled(chains)["theta"] * model.unit
    tables = {name: _shares(model, variances) for name, variances in draws.items()}
    blups = {
        name: Reml(model, variances.mean(axis=0), np.cov(variances.T), np.nan, 0).blups()
        for name, variances in draws.items()
    }
    for name, table in tables.items():
        table.insert(0, "prior", name)
        table["shift"] = (table["mean"] - tables[FITTED]["mean"]) / tables[FITTED]["sd"]
        table["line_correlation"] = np.corrcoef(blups[name], blups[FITTED])[0, 1]
    return pd.concat(tables.values(), ignore_index=True)


def alternatives(model: MixedModel) -> dict[str, MixedModel]:
    """The model under the built-in priors, and under the default with one part changed."""
    others = {
        name: model.with_prior(name) for name in ("default", "bglr") if name != model.extras.prior
    }
    others["scale / 10"] = model.with_prior("default", model.prior_scale / 10)
    others["scale × 10"] = model.with_prior("default", model.prior_scale * 10)
    tilts = {"low heritability": ("heritability", 3)}  # Beta(1, 4) for Beta(1, 1)
    if {"additive", "epistatic"} <= {term.kind for term in model.terms}:
        tilts["little epistasis"] = "epistatic_share", 7  # additive share Beta(9, 1) for Beta(2, 1)
    for name, tilt in tilts.items():
        others[name] = model.with_prior("default")
        others[name].prior = _Tilted(model, *tilt)
    return others


class _Tilted(SplitPrior):
    """The default prior's density times (1 - a share) to a power. For sampling only."""

    def __init__(self, model: MixedModel, share: str, power: float) -> None:
        super().__init__(model.terms, model.unit, model.prior_scale)
        self._share, self._power = share, power

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_density, thetas = super().__call__(points)
        share = derived(list(self.terms), thetas * self._is_free)[self._share][1]
        return log_density + self._power * np.log1p(-share), thetas


def _shares(model: MixedModel, variances: np.ndarray) -> pd.DataFrame:
    found = {name: draws for name, (_, draws) in derived(model.terms, variances).items()}
    wholes = [name for name in ("heritability", "epistatic_share") if name in found]
    draws = np.column_stack([*(found[name] for name in wholes), found["share"]])
    return named_table("quantity", [*wholes, *(t.name for t in model.terms)], summarise(draws))
