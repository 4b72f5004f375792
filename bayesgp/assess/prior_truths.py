"""Truths for a model that is not marginal, drawn from its latent PyMC model. That is its
definition, so a calibration then holds the sampler to it."""

from dataclasses import dataclass, field

import numpy as np

from bayesgp.errors import InputError
from bayesgp.inference.chains import Draws
from bayesgp.inference.latent_draws import latent_draws
from bayesgp.solvers.mixed import MixedModel

_MOST_ALIKE = 0.9


@dataclass(frozen=True, eq=False)
class Truth:
    """One simulation: θ in the traits' units, the `records`, traits × `LineTerms` × lines of the
    lines' `values`, and any further PyMC variables by name."""

    theta: np.ndarray
    records: np.ndarray
    values: np.ndarray
    named: Draws = field(default_factory=dict)


def prior_truths(model: MixedModel, rng: np.random.Generator, count: int) -> list[Truth]:
    """`count` draws of everything. Fixed effects with a flat prior are held at least squares',
    since no error of estimation depends on them.

    Data sets that are nearly all of one class, or at one limit, would test little, and are passed
    over. A choice that depends on the records alone leaves the ranks uniform."""
    import pymc as pm

    from bayesgp.graphs import interpreted

    with interpreted():
        pymc = model.to_pymc(latent=True)
        flat = [own for own in pymc.free_RVs if isinstance(own.owner.op, pm.Flat)]
        if flat:
            pymc = pm.do(pymc, {own.name: np.zeros(own.shape.eval()) for own in flat})
        if pymc.potentials or len(pymc.observed_RVs) > 1:
            raise InputError(
                "Calibration simulates from the prior, and a prior with a Potential or an observed "
                "variable cannot be drawn from."
            )
        variables = [*pymc.unobserved_RVs, pymc["y"]]
        rows = pm.draw(variables, count * (1 + 2 * bool(model.family.outcomes)), random_seed=rng)
    alike = np.array([np.unique(y, return_counts=True)[1].max() / len(y) for y in rows[-1]])
    rows = [own[np.argsort(alike > _MOST_ALIKE, kind="stable")[:count]] for own in rows]
    drawn = {variable.name: own for variable, own in zip(variables, rows, strict=True)}
    values = latent_draws(model, {k: v[None] for k, v in drawn.items()}, rng)["values"][0]
    records = model.family.recorded(drawn.pop("y"))
    return [
        Truth(drawn["variance"][i], records[i], values[[i]], {k: v[i] for k, v in drawn.items()})
        for i in range(count)
    ]
