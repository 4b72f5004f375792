"""The choice between the tuned sampler and NUTS, for any prior and likelihood."""

from collections.abc import Callable, Sequence

import numpy as np

from bayesgp import cores
from bayesgp.errors import ConvergenceError
from bayesgp.inference.chains import Chains, ConditionalDraws, Settings
from bayesgp.inference.inner import ProposalError
from bayesgp.inference.mode import Density, Mode
from bayesgp.inference.nuts import sample_nuts
from bayesgp.inference.proposals import Approximation, Proposals, Refit
from bayesgp.inference.rejection import Features
from bayesgp.inference.shape import Mixture
from bayesgp.inference.tuned import sample_tuned
from bayesgp.progress import Update
from bayesgp.solvers.likelihood import Likelihood


def sample_chains(
    prior: Density,
    likelihood: Likelihood,
    mode: Mode,
    surrogate_at: Callable[[np.ndarray], Approximation],
    conditional: ConditionalDraws,
    settings: Settings,
    rng: np.random.Generator,
    update: Update = lambda done, total: None,
    features: Features | None = None,
    weighted: ConditionalDraws | None = None,
    refit: Refit | None = None,
    splits: Sequence[np.ndarray] = (),
) -> Chains:
    """Converged chains, or `ConvergenceError`.

    `surrogate_at(θ)` gives a cheap log-likelihood for rows of θ, good around the mode's θ.
    `weighted` is a quicker `conditional` whose draws are right only once weighted by its `loglik`,
    which the tuned sampler does and NUTS does not. Both samplers cover `mode` and its others.
    With `refit`, which gives a surrogate for wherever it is needed, they also look for mass
    elsewhere. A prior of unknown form calls for that. `splits` are those of the prior.
    """
    reason, proposals = {}, None
    with cores.one_blas_thread():
        try:
            proposals = Proposals(prior, mode, surrogate_at(mode.theta), rng)
            if refit:
                proposals.explore(likelihood, refit)
            proposals.start_chains(settings.most_inner_steps, splits)
            if settings.sampler != "nuts":
                chains = sample_tuned(
                    proposals, weighted or conditional, settings, rng, update, features
                )
                chains.info["modes"] = len(mode.with_others)
                return chains
        except (ProposalError, np.linalg.LinAlgError) as error:
            if settings.sampler == "tuned":
                raise ConvergenceError(
                    f"The tuned sampler has no result: {error}. Use the sampler 'auto' or 'nuts'."
                ) from None
            if settings.sampler == "auto":
                reason = {"moved_to_nuts": str(error)}
        mixtures = [Mixture.normal(mode), *([proposals.mixture] if proposals else [])]
        if len(mixtures[-1].shapes) > 1:  # a closer fit to only some of the mass must not win
            mixtures = [mixtures[-1].covering(mode)]
        chains = sample_nuts(prior, mixtures, likelihood, conditional, settings, rng, update)
    chains.info |= reason | {"modes": len(mode.with_others)}
    return chains
