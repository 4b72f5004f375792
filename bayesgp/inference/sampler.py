"""The choice between the tuned sampler and NUTS, for any prior and likelihood."""

from collections.abc import Callable

import numpy as np

from bayesgp import cores
from bayesgp.errors import ConvergenceError
from bayesgp.inference.chains import Chains, Complete, Settings
from bayesgp.inference.inner import ProposalError
from bayesgp.inference.mode import Density, Mode
from bayesgp.inference.nuts import sample_nuts
from bayesgp.inference.shape import Shape
from bayesgp.inference.thinning import Features
from bayesgp.inference.tuned import Approximation, Proposals, sample_tuned
from bayesgp.model.likelihood import Likelihood
from bayesgp.progress import Update


def sample_chains(
    prior: Density,
    likelihood: Likelihood,
    mode: Mode,
    surrogate_at: Callable[[np.ndarray], Approximation],
    complete: Complete,
    settings: Settings,
    rng: np.random.Generator,
    update: Update = lambda done, total: None,
    features: Features | None = None,
    weighted: Complete | None = None,
) -> Chains:
    """Converged chains, or `ConvergenceError`.

    `surrogate_at(θ)` gives a cheap log-likelihood for rows of θ, good around the mode's θ.
    `weighted` is a quicker `complete` whose draws are right only once weighted by its `loglik`,
    which the tuned sampler does and NUTS does not.
    """
    reason, shapes = {}, [Shape.normal(mode)]
    with cores.one_blas_thread():
        try:
            proposals = Proposals(prior, mode, surrogate_at(mode.theta), settings, rng)
            shapes.append(proposals.inner.shape)
            if settings.sampler != "nuts":
                return sample_tuned(
                    proposals, weighted or complete, settings, rng, update, features
                )
        except (ProposalError, np.linalg.LinAlgError) as error:
            if settings.sampler == "tuned":
                raise ConvergenceError(
                    f"The tuned sampler has no result: {error}. Use the sampler 'auto' or 'nuts'."
                ) from None
            if settings.sampler == "auto":
                reason = {"moved_to_nuts": str(error)}
        chains = sample_nuts(prior, shapes, likelihood, complete, settings, rng, update)
    chains.info |= reason
    return chains
