"""Simulating a trait on a model's own design, as the model assumes it or otherwise."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from bayesgp.errors import InputError, some
from bayesgp.families.choice import GAUSSIAN
from bayesgp.inference.line_values import LineTerms
from bayesgp.io.weights import read_weights
from bayesgp.model.base import BaseModel
from bayesgp.model.generate import draw_records
from bayesgp.model.inputs import PriorChoice
from bayesgp.solvers.traits.joint import AnyModel, JointModel
from bayesgp.terms.additive import Additive


def with_held_scale[M: BaseModel](model: M, prior: PriorChoice) -> M:
    """The model under a prior whose scale comes from these records, and not from simulated ones."""
    bglr = str(prior).casefold() == "bglr" and not model.spec.prior_scale
    scale = float(model.y.var()) if bglr else model.prior_scale
    return model.with_prior(prior, scale)


def true_variances(
    model: AnyModel, truth: PriorChoice, rng: np.random.Generator, count: int
) -> np.ndarray:
    """`count` rows of the variances, and any covariances, in the traits' units. `truth` is a prior
    to draw them from, or each term's variance: as a mapping, or as text such as "G=2,residual=1".
    Several traits then have the same variances, and no correlation."""
    if is_fixed(truth):
        thetas = np.zeros((count, model.variance_places.max() + 1))
        thetas[:, model.variance_places] = _fixed_variances(model, truth)
        return thetas
    try:
        return with_held_scale(model, truth).prior.draw(rng, count) * model.variance_unit
    except NotImplementedError as error:
        raise InputError(f"Calibration simulates from the prior, and {error}.") from None


def is_fixed(truth: object) -> bool:
    """Whether a truth states variances, and is not a prior."""
    if isinstance(truth, Mapping):
        return bool(truth) and all(isinstance(variance, Real) for variance in truth.values())
    return isinstance(truth, str) and "=" in truth


def _fixed_variances(model: AnyModel, truth: Any) -> np.ndarray:
    names = [term.name for term in model.terms if term.held is None]
    given = read_weights(truth, names, "term")
    for term in model.terms:
        variance = given.get(term.name, term.held or 0)
        if term.residual and term.held:
            continue
        if variance < 0 or (variance == 0 and term.residual):
            raise InputError(
                f"The truth gives {term.name} a variance of {variance:g}. None may be negative, "
                f"and a residual's must be positive. The terms are {some(names, 12)}."
            )
    return np.array([given.get(term.name, term.held or 0) for term in model.terms])


def simulate_traits(
    model: AnyModel, theta: np.ndarray, rng: np.random.Generator, **departures: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Records, and traits × `LineTerms` × lines of true values, for a `theta` in the traits' units.
    The `departures` from the model are the last arguments of `simulate_truth`."""
    if isinstance(model, JointModel):
        each = [simulate_truth(model, row, rng, **departures) for row in model.unit_variances]
        by_plot, values = map(np.array, zip(*each, strict=True))
        return model.at_records(theta, by_plot, rng), model.mixed(theta, values)
    ((true_model, (variances,)),) = model.by_draw(*model.split(theta[None]))
    if model.spec.family == GAUSSIAN:
        records, values = simulate_truth(true_model, variances, rng, **departures)
        return records, values[None]
    if departures.get("error_df"):
        raise InputError(f"error_df is for Gaussian models, and this one is {model.spec.family}.")
    family, layout = model.family, model.layout
    residual = np.array([term.residual for term in model.terms])
    random, values = simulate_truth(true_model, variances * ~residual, rng, **departures)
    predictor = random + model.design.matrix @ rng.normal(*model.fixed_prior)  # type: ignore[misc]
    sigma = np.sqrt(variances[residual][layout.group] / layout.weight)
    own = family.values(rng.normal(family.start, family.spread))
    return family.draw(predictor, sigma, rng, **own), values[None]


def simulate_truth(
    model: AnyModel,
    variances: np.ndarray,
    rng: np.random.Generator,
    qtl: int | None = None,
    error_df: float | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Records, and `LineTerms` × lines of true values, for these σ². The fixed effects are zero:
    under their flat prior, no error of estimation depends on them.

    With `qtl`, the additive marker terms come from that many markers in all, and each is scaled to
    explain σ² × scale among the phenotyped lines. With `error_df`, the residuals are Student's t,
    scaled to the same variance.
    """
    layout, genome, terms = model.layout, model.genome, LineTerms(model)
    names = [term.name for term in model.terms]
    from_qtl = [term for term in model.terms if qtl and isinstance(term, Additive)]
    residual = np.array([term.residual and bool(error_df) for term in model.terms])
    normal = ~residual & ~np.isin(names, [term.name for term in from_qtl])
    (records,), drawn = draw_records(layout, (variances * normal)[None], rng)
    values = {name: own[0, 0] for name, own in drawn.items()}
    for position, additive in enumerate(from_qtl):
        assert qtl
        markers, place = genome.sets[additive.markers], names.index(additive.name)
        count = np.clip((qtl + position) // len(from_qtl), 1, len(markers))
        loci = rng.choice(markers, count, replace=False)
        effects = rng.standard_normal(count)
        own = genome.coding.centred(genome.own.dosage, loci) @ effects
        if derived := genome.own.derived:
            unseen = derived.unseen @ rng.standard_normal(derived.unseen.shape[1])
            own[derived.rows] += np.sqrt(effects**2 @ genome.coding.variance[loci]) * unseen
        size = max(own[layout.phenotyped].var(), 1e-12)
        values[additive.name] = own * np.sqrt(variances[place] * model.terms[place].scale / size)
        records += values[additive.name][layout.line]
    if error_df:
        size = variances[residual][layout.group] / layout.weight * (error_df - 2) / error_df
        records += np.sqrt(size) * rng.standard_t(error_df, len(records))
    parts = np.zeros((terms.sums.shape[1], len(genome.lines)))
    for position, (term, place) in enumerate(zip(terms.random, terms.places, strict=True)):
        if term not in model.terms:  # a line's own part is drawn with the noise, and not checked
            continue
        uncalled = np.sqrt(variances[place] * layout.uncalled.get(term.name, 0))
        parts[position] = values[term.name] + uncalled * rng.standard_normal(len(genome.lines))
    return records, terms.sums @ (parts - (parts @ layout.centre)[:, None])
