"""Sampling a `MixedModel`, and naming its draws in an ArviZ DataTree."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayesgp import __version__, cores
from bayesgp.errors import ConvergenceError, InputError
from bayesgp.inference.chains import Chains, Complete, Settings
from bayesgp.inference.effects import Conditional, LineTerms, prior_diagonals
from bayesgp.inference.estimate import Reml, estimate
from bayesgp.inference.mode import Mode, find_mode
from bayesgp.inference.sampler import sample_chains
from bayesgp.inference.surrogate import Surrogate
from bayesgp.model.dense import DenseLikelihood
from bayesgp.model.mixed import MixedModel
from bayesgp.model.spectral import SpectralLikelihood
from bayesgp.model.terms import GENETIC, Term
from bayesgp.progress import Update

type Working = DenseLikelihood | SpectralLikelihood
type Completer = Callable[[MixedModel, Working, type], Complete]

_SINGLE_FROM = 400  # lines; below this the factorisation is not what a draw costs
_ROUNDING = 0.01  # the most that single precision may move a log-likelihood ratio


def generator(seed: int) -> np.random.Generator:
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise InputError(f"A seed is a whole number from 0 to 2^63 - 1, not {seed!r}.")
    return np.random.default_rng(seed)


def variances_only(model: MixedModel, likelihood: Working, dtype: type) -> Complete:
    """A completer that draws nothing but θ."""
    return lambda thetas, rng: {"loglik": np.array([likelihood.value(theta) for theta in thetas])}


def sample_model(
    model: MixedModel,
    settings: Settings,
    rng: np.random.Generator,
    completer: Completer = Conditional,
    update: Update = lambda done, total: None,
    mode: Mode | None = None,
) -> Chains:
    """Converged chains of a model. `theta` and `loglik` are in standard units."""
    with cores.blas_for(len(model.layout.unit_line)):
        exact = model.likelihood
    with cores.one_blas_thread():
        mode = mode or posterior_mode(model)
        rounding = _rounding_error(model, mode, rng)
        working, dtype = (exact.single, np.float32) if rounding < _ROUNDING else (exact, np.float64)
        complete = completer(model, working, dtype)
        surrogate = partial(Surrogate, exact, within=model.within)
        features = partial(_root_shares, model.terms)
        chains = sample_chains(
            model.prior, working, mode, surrogate, complete, settings, rng, update, features
        )
    chains.info["ess"] = settings.ess
    if working is not exact:
        chains.info["rounding_error"] = rounding
    return chains


def _root_shares(terms: list[Term], thetas: np.ndarray) -> np.ndarray:
    explained = thetas * [term.scale for term in terms]
    return np.sqrt(explained / explained.sum(axis=1, keepdims=True))


def posterior_mode(model: MixedModel) -> Mode:
    return find_mode(model.prior, model.likelihood)


def _rounding_error(model: MixedModel, mode: Mode, rng: np.random.Generator) -> float:
    """How far single precision moves log-likelihood ratios, on points wider than the posterior.

    An error of ε changes no posterior probability by more than a factor of exp(ε).
    """
    layout, exact = model.layout, model.likelihood
    if len(layout.unit_line) < _SINGLE_FROM:
        return np.inf
    points = mode.point + 1.5 * rng.standard_normal((6, len(mode.point))) @ mode.root.T
    thetas = model.prior(points)[1]
    noise = (_root_shares(model.terms, thetas)[:, len(layout.kernel_terms) :] ** 2).sum(axis=1)
    if not noise.min() > 1e-3:
        return np.inf
    nothing = np.zeros((len(thetas), len(layout.unit_line)), np.float32)
    jobs: list[Callable] = [
        lambda: [exact.value(theta) for theta in thetas],
        lambda: exact.single.condition(thetas, nothing, rng)[0],
    ]
    errors = np.subtract(*cores.spread(lambda job: job(), jobs))
    return float(np.ptp(errors)) if np.isfinite(errors).all() else np.inf


def sample_tree(model: MixedModel, settings: Settings, seed: int, update: Update) -> xr.DataTree:
    """The posterior of everything, with REML beside it."""
    rng = generator(seed)
    with cores.blas_for(len(model.layout.unit_line)):
        _ = model.prior, model.likelihood  # built once, before threads share them

    def check() -> Reml | None:
        with suppress(ConvergenceError):
            return estimate(model)
        return None

    jobs: list[Callable] = [partial(posterior_mode, model), check]
    mode, reml = cores.spread(lambda job: job(), jobs)
    chains = sample_model(model, settings, rng, update=update, mode=mode)
    return _tree(model, chains, reml, seed, rng)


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


def _tree(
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
    if "environment" in draws:
        posterior["environment_deviation"] = (*each, "environment", "line"), draws["environment"]
    latent = {"point": ((*each, "coordinate"), draws["point"])}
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
        groups["reml"] = {
            "estimate": ("term", reml.estimates),
            "covariance": (("term", "other_term"), reml.covariance),
            "loglik": ((), reml.loglik),
            "iterations": ((), reml.iterations),
        }
    labels = {
        "term": names,
        "other_term": names,
        "effect": model.design.names,
        "line": model.genome.lines,
        "line_term": terms.names,
        "part": terms.names[:-2],
        "random_term": [term.name for term in terms.random],
        "environment": layout.environments,
    }
    coordinates = {name: np.array(values, dtype=object) for name, values in labels.items()}
    info = {
        "bayesgp": __version__,
        "options": model.options,
        "seed": int(seed),
        "sampling": chains.info,
    }
    info["description"] = str(model)
    root = xr.Dataset(attrs={"info": json.dumps(info)})
    return xr.DataTree.from_dict(
        {"/": root} | {name: _dataset(group, coordinates) for name, group in groups.items()}
    )


def _dataset(variables: dict, coordinates: dict[str, np.ndarray]) -> xr.Dataset:
    plain = xr.Dataset(variables)
    return plain.assign_coords(
        {name: coordinates.get(str(name), np.arange(size)) for name, size in plain.sizes.items()}
    )
