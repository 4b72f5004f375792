"""A weighted sum of traits, as the `Fit` of one trait.

Under G ⊗ K the sum Σ w_t g_t has covariance (w'Gw) K. So its marker effects and the values of new
lines follow from its own draws just as a single trait's do, with the traits' correlations in them.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp.errors import InputError
from bayesgp.inference.line_values import LineTerms, performance_draws
from bayesgp.inference.shares import Labelled, derived
from bayesgp.inference.track_record import TrackRecord
from bayesgp.io.records import Records
from bayesgp.io.weights import formula
from bayesgp.model.inputs import Inputs
from bayesgp.model.layout import OWN_PART
from bayesgp.results.fit import Fit
from bayesgp.solvers.traits.joint import JointModel


class IndexFit(Fit):
    """Part of a joint posterior: it has all the tables of a `Fit`, but no life of its own.
    `plots` has the place of each of its model's records in the joint layout."""

    plots: np.ndarray

    def save(self, folder: str | Path, report: bool = True, tables: Any = None) -> None:
        """Refused: only the joint fit reopens."""
        raise InputError(f"{self.trait} is part of a joint fit. Save that, and it reopens whole.")

    def for_arviz(self, joint: bool = False) -> xr.DataTree:
        """Refused: a line's density is that of all its traits."""
        raise InputError(f"{self.trait} is part of a joint fit. Call for_arviz on that.")

    def posterior_predictive(self, seed: int | None = None) -> xr.DataArray:
        """Refused: a record's replicate needs every trait."""
        raise InputError(
            f"{self.trait} is part of a joint fit. Call for_arviz(joint=True) on that."
        )

    def _repr_html_(self) -> str:
        return self.variances().to_html(index=False)


def put_heritabilities(idata: xr.DataTree, model: JointModel) -> None:
    """Give the posterior of a `model` with trials each trait's heritabilities of a plot."""
    posterior = idata["posterior"].to_dataset()
    for place, weights in enumerate(np.eye(len(model.traits))):
        for name, (_, draws) in _of_plots(posterior, model, weights).items():
            posterior[name].values[..., place] = draws


def _of_plots(joint: xr.Dataset, model: JointModel, weights: np.ndarray) -> Labelled:
    """The heritabilities of a sum of traits, as `inference.trials.heritability` defines them."""
    matrices, used = joint["covariance"].values, np.flatnonzero(weights)
    own = weights * np.sqrt(model.by_term(np.transpose([each.noise for each in model.held])))
    rest = np.vecdot(np.matvec(matrices, own), own) @ [
        t.scale * (not t.genetic) for t in model.terms
    ]
    terms = [place for place, term in enumerate(LineTerms(model).random) if term.genetic]
    values = sum(weights[k] * joint["line_value"].values[:, :, k, t] for k in used for t in terms)
    genetic = np.var(values, axis=2, where=sum(model.parts[k].layout.centre for k in used) > 0)
    found = derived(model.terms, matrices @ weights @ weights)
    ratio, names = genetic / (genetic + rest) / found["heritability"][1], ("", "additive_")
    return {
        name: (found[name][0], found[name][1] * ratio)
        for name in found.keys() & {f"{kind}heritability" for kind in names}
    }


def index_fit(idata: xr.DataTree, model: JointModel, weights: np.ndarray) -> Fit:
    """The fit of a sum of the traits with these `weights`, from a joint `model` and its draws."""
    used = np.flatnonzero(weights).tolist()
    place = max(used, key=lambda k: (model.parts[k].design.line_column >= 0).sum())
    trait_model = model.trait_model(place)
    known = idata["constant_data"].to_dataset()
    terms = LineTerms(trait_model, own=OWN_PART in known["part"].values)

    def summed(draws: xr.DataArray) -> xr.DataArray:
        parts = [float(weights[k]) * draws.isel(trait=k, drop=True) for k in used]
        return sum(parts[1:], parts[0])

    joint = idata["posterior"].to_dataset()
    variances = joint["covariance"].values @ weights @ weights
    posterior = xr.Dataset(derived(model.terms, variances), {"term": joint["term"]}).assign(
        fixed_effect=summed(joint["fixed_effect"].sel(effect=trait_model.design.names).fillna(0)),
        line_value=summed(joint["line_value"]),
    )
    if model.held:
        posterior = posterior.assign(_of_plots(joint, model, weights))
    prior = variances.mean(axis=(0, 1))[terms.places, None] * known["prior_diagonal"].values
    known = known.assign(
        phenotyped=known["phenotyped"].isel(trait=used).any("trait"),
        prior_variance=(("random_term", "line"), prior),
    )
    groups = {
        "/": xr.Dataset(attrs=idata.attrs),
        "posterior": posterior,
        "latent": idata["latent"].to_dataset().map(summed),
        "constant_data": known.drop_vars("trait"),
    }
    name = formula(dict(zip(model.traits, weights, strict=True)))
    records = Records(name, trait_model.records.table)
    inputs = Inputs(model.genome.genotypes, records, model.spec, model.extras)
    fit = IndexFit(xr.DataTree.from_dict(groups), inputs, model.notes, trait_model)
    fit.has_trials, fit.plots = bool(model.held), model.by_trait(model.plot)[place]
    tracks = []
    for k in used:
        values = joint["line_value"].isel(trait=k).values.mean(axis=(0, 1), dtype=float)
        means = pd.Series(performance_draws(values[None], known["sums"].values)[0], fit.line_names)
        tracks.append(TrackRecord.of(model.parts[k].records, means, model.spec))
    fit.track_record = TrackRecord.of_sum(tracks, weights[used].tolist(), model.by_environment)
    return fit
