"""What a model that is not marginal predicts for held-out records, from draws of its lines' values.

Every genotyped line has draws, with records or without. Given one, a held-out record varies only by
what is new to it: its residual, and the effects of its cell, block or environment if the model has
not seen those. Effects of blocks and cells that it has seen are counted as new too.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesgp.assess.holdout import design_rows, noise_loadings
from bayesgp.assess.mixtures import record_columns
from bayesgp.inference.chains import Draws
from bayesgp.inference.line_values import LineTerms
from bayesgp.inference.trials.draws import TrialDraws
from bayesgp.io.records import Records
from bayesgp.solvers.mixed import MixedModel

type Columns = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class HeldDraws:
    """Draws × held-out records of: the `fixed` effects' sum; the `genetic` value that the model
    knows of; the variance of the `new` effects; and that of the `residual`.

    `environment` is each record's among the model's, or -1. `free` is an orthonormal basis of what
    fixed effects that the model has not seen could add.
    """

    records: Records
    environment: np.ndarray
    fixed: np.ndarray
    genetic: np.ndarray
    new: np.ndarray
    residual: np.ndarray
    free: np.ndarray


def held_draws(model: MixedModel, held: Records, draws: Draws) -> HeldDraws:
    """The parts of the `held` records, from the pooled `draws` of a sampler's `everything`."""
    line, terms = model.genome.lines.get_indexer(held.table["line"]), LineTerms(model)
    names = model.factor_model.names if model.factor_model else model.layout.environments
    environment = pd.Index(names).get_indexer(held.table["environment"])
    design, free = design_rows(model, held, line)
    random, variances = len(terms.random), draws["variances"]
    values = draws["values"][:, :random].sum(axis=1)
    genetic = values[:, line] + draws["offset"][:, :random].sum(axis=1, keepdims=True, dtype=float)
    seen = environment >= 0
    if "environment" in draws:
        genetic += seen * draws["environment"][:, environment, line]
        genetic += seen * draws["environment_offset"][:, environment]
    effects, means = draws["fixed"] * model.design.scales, len(names)
    weights = held.numbers(model.spec.weights) if model.spec.weights else 1
    if model.factor_model:
        new, residual = draws["new"][:, environment], draws["noise"][:, environment] / weights
        return HeldDraws(held, environment, effects @ design.T, genetic, new, residual, free)
    new = _new_variance(model, draws, terms.places, line, seen)
    level, scale = effects[:, :means] @ design.T[:means], np.ones(1)
    if model.trials:
        level, scale, cell, layout, residual = (
            own[:, environment] for own in TrialDraws.of(model, draws).for_new_plots()
        )
        own_cells = model.layout.cell_term and model.layout.own_place is None
        new = scale**2 * (new - own_cells * variances[:, -2:-1]) + own_cells * cell + layout
        residual = residual / weights
    elif "trial_scale" in draws:  # under a family, or of one trait among several
        scale = np.where(seen, draws["trial_scale"][:, environment], 1)
        own = draws.get("trial_residual", variances[:, [-1] * means])
        new *= scale**2
        residual = np.where(seen, own[:, environment], variances[:, -1:]) / weights
    else:
        residual = variances @ noise_loadings(model, held, environment).T
        if model.layout.own_place is not None and not model.layout.cell_term:
            residual[:] = 0  # it is the line's own part, which `genetic` holds
    fixed = level + scale * (effects[:, means:] @ design.T[means:])
    return HeldDraws(held, environment, fixed, scale * genetic, new, residual, free)


def _new_variance(
    model: MixedModel, draws: Draws, drawn: list[int], line: np.ndarray, seen: np.ndarray
) -> np.ndarray:
    """Draws × records of that of the effects that are not `drawn`, on the common scale."""
    new = np.zeros((len(draws["variances"]), len(line)))
    for place, term in enumerate(model.terms):
        if not (term.residual or place in drawn):
            size = term.kernel.diagonal()[line] * ~seen if term.per_environment else term.scale
            new += draws["variances"][:, [place]] * size
    return new + np.reshape(model.blocks.added(draws), (-1, 1)) if model.blocks else new


def normal_columns(held: HeldDraws) -> Columns:
    """The columns of `CrossValidation.records`, for records that are normal given a draw. What
    unseen fixed effects could add is projected out, as in `Holdout`."""
    means, variances, free = held.fixed + held.genetic, held.new + held.residual, held.free
    observed = held.records.table["value"].to_numpy(float)
    if free.size:
        observed, means = (own - own @ free @ free.T for own in (observed, means))
        spread = [np.vecdot(free @ (free.T * own @ free), free) for own in variances]
        variances = variances * (1 - 2 * np.vecdot(free, free)) + spread
    return record_columns(means, np.maximum(variances, 1e-12 * variances.max()), observed)
