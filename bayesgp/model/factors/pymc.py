"""The factor model of environments as a `pm.Model`, with every effect a variable."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.linalg import block_diag

from bayesgp.linalg.packed import square_root
from bayesgp.model.factors.environments import AXES, summaries
from bayesgp.model.factors.prior import StratumParameters, in_pymc, parameters_of
from bayesgp.model.factors.structure import TAIL_CHANCES, TAIL_VARIANCES, Stratum, Structure
from bayesgp.model.pymc_latent import latent_name
from bayesgp.model.trial_variables import OTHERS


def factor_model(model: Any, observed: bool = True) -> pm.Model:
    """It has the variables of any latent form, and the summaries that a fit has. `GxE_value` holds
    all that a line's value in an environment adds to its mean, with or without markers. The records
    of lines without genotypes come last."""
    layout, design, factors, plots = model.layout, model.design, model.factor_model, model.plots
    structure, scales = factors.on(model)
    coords = {
        "term": [term.name for term in model.terms],
        "effect": design.names,
        "line": model.genome.lines.tolist(),
        "record": range(len(plots.trial)),
        "ungenotyped": plots.ungenotyped,
        "environment": layout.environments,
        "tested_environment": layout.environments,
        "environment_pair": range(structure.columns * (structure.columns - 1) // 2),
    }
    with pm.Model(coords=coords, model=None) as built:
        (lines, *others), residual = parameters_of(structure, in_pymc)
        stacked = pt.stack(factors.variances(lines, residual, scales))
        explained = pm.Deterministic("variance", stacked, dims="term") * [
            t.scale for t in model.terms
        ]
        pm.Deterministic("share", explained / explained.sum(), dims="term")
        for name, summary in summaries(lines.first(len(factors.sources)), residual, scales).items():
            pm.Deterministic(name, summary, dims=AXES[name])
        beta = model.offsets + np.sqrt(model.variance_unit) * pm.Flat(
            "fixed_standard", dims="effect"
        )
        pm.Deterministic("fixed_effect", beta / design.scales, dims="effect")

        tables = [scales[:, None] * table for table in _tables(structure.strata[0], lines)]
        every, count = pt.add(*tables), len(layout.centre)
        tables, values = (
            [own[:, :count] for own in tables[: len(factors.sources)]],
            every[:, :count],
        )
        if len(plots.ungenotyped):
            unknown = every[:, count:].mean(axis=0) - values.mean(axis=0) @ layout.centre
            pm.Deterministic(OTHERS, unknown, dims=AXES[OTHERS])
        for term, table in zip(factors.sources, tables, strict=True):
            pm.Deterministic(latent_name(term), table.mean(axis=0), dims="line")
        additive = pt.add(
            *(own * float(t.additive) for t, own in zip(factors.sources, tables, strict=True))
        )
        additive -= additive.mean(axis=0)
        additive -= (additive @ layout.centre)[:, None]
        pm.Deterministic("environment_additive", additive, dims=AXES["environment_additive"])
        for term in (term for term in model.terms if not (term.per_line or term.residual)):
            left = values - values.mean(axis=0) if term.per_environment else pt.zeros(1)
            pm.Deterministic(latent_name(term), left)
        predictor = pt.dot(plots.design.toarray(), beta) + every[plots.trial, plots.line]
        for stratum, own in zip(structure.strata[1:], others, strict=True):
            sds = (scales * own.specific[0] ** 0.5)[plots.trial]
            predictor += sds * _design_effects(structure, stratum)[stratum.place]
        sds = (scales * residual**0.5)[plots.trial] / np.sqrt(plots.weight)
        mean = pm.Deterministic("predictor", predictor, dims="record")
        sigma = pm.Deterministic("sigma", sds, dims="record")
        if observed:
            pm.Normal("y", mean, sigma, observed=plots.values, dims="record")
    return built


def _tables(stratum: Stratum, parameters: StratumParameters) -> list[Any]:
    """Each source's values, as columns × lines."""
    tables, places = [], np.arange(stratum.size)
    each = zip(stratum.sources, parameters.spreads, parameters.specific, strict=True)
    for source, spreads, specific in each:
        root = square_root(source.among(places))[0] if source.among else None
        rank = stratum.size if root is None else root.shape[1]
        scores = (_heavy if source.heavy else in_pymc)(
            f"{source.name}_scores", stratum.factors, rank
        )
        white = parameters.loadings * spreads**0.5 @ scores
        if specific is not None:
            shape = len(stratum.covariates), rank
            white += specific[:, None] ** 0.5 * in_pymc(f"{source.name}_specific", *shape)
        tables.append(white if root is None else white @ root.T)
    return tables


def _heavy(name: str, factors: int, lines: int) -> Any:
    """As `in_pymc`, where all of a line's scores have one of `TAIL_VARIANCES`."""
    roots = np.sqrt(TAIL_VARIANCES)[:, None, None] * np.eye(factors)
    each = [pm.MvNormal.dist(np.zeros(factors), chol=root) for root in roots]
    return pm.Mixture(f"{name}_standard", TAIL_CHANCES, each, shape=(lines, factors)).T


def _design_effects(structure: Structure, stratum: Stratum) -> Any:
    """Those of a stratum with no factors, for a variance of one."""
    (source,), columns = stratum.sources, range(structure.columns)
    assert source.among
    blocks = (source.among(np.unique(stratum.place[structure.column == own])) for own in columns)
    root = block_diag(*(square_root(block)[0] if block.any() else block for block in blocks))
    return pt.dot(root, in_pymc(f"{source.name}_specific", root.shape[1]))
