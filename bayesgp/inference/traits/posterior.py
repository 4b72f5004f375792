"""Sampling a `JointModel`."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from bayesgp import cores
from bayesgp.errors import ConvergenceError
from bayesgp.inference.chains import Chains, ConditionalDraws, Draws, Settings
from bayesgp.inference.estimate import may_have_several_modes
from bayesgp.inference.mode import Mode, find_mode
from bayesgp.inference.precision import TOLERANCE, audit_points, ratio_error
from bayesgp.inference.sampler import sample_chains
from bayesgp.inference.traits.effects import JointConditional
from bayesgp.inference.traits.surrogate import JointSurrogate
from bayesgp.progress import Update
from bayesgp.solvers.traits.joint import JointModel


def sample_joint(
    model: JointModel,
    settings: Settings,
    rng: np.random.Generator,
    complete: ConditionalDraws | None = None,
    update: Update = lambda done, total: None,
) -> tuple[Chains, Mode]:
    """Converged chains, whose `theta` and `loglik` are in standard units."""
    prior, likelihood = model.prior, model.likelihood
    with cores.blas_for(len(model.layout.unit_line)):
        mode = find_mode(prior, likelihood, any(map(may_have_several_modes, model.parts)))
    working = likelihood.single
    if working is not likelihood:
        error = ratio_error(working, likelihood, audit_points(prior, mode, rng))
        working = working if error < TOLERANCE else likelihood
    conditional = complete or JointConditional(model, working)
    proposed: list[np.ndarray] = []

    def attempt(settings: Settings) -> Chains:
        tried = sorted(proposed, key=lambda theta: theta.tobytes())  # whatever the threads' order
        proposed.clear()

        def noted(thetas: np.ndarray, rng: np.random.Generator) -> Draws:
            proposed.extend(thetas)
            return conditional(thetas, rng)

        def surrogate(_: np.ndarray) -> JointSurrogate:
            return JointSurrogate(working, prior, mode, rng, tried)

        return sample_chains(prior, likelihood, mode, surrogate, noted, settings, rng, update)

    # NUTS costs a hundred times more here, so a surrogate that fails is first fitted again.
    chains = None
    for _ in range(2 * (settings.sampler != "nuts")):
        with suppress(ConvergenceError):
            chains = attempt(replace(settings, sampler="tuned"))
            break
    chains = chains or attempt(settings)
    chains.info["ess"] = settings.ess
    return chains, mode
