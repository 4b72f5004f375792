"""The sampler for many kernels under a sparse prior.

Each term may be present or all but absent, so no one distribution proposes the whole of θ well.
Here many chains advance together by `SparseProposals`, each at one factorisation a step. Their
states are thinned, and only those get the lines' values.
"""

import numpy as np

from bayesgp import cores
from bayesgp.inference.chains import (
    CHAINS,
    Chains,
    ConditionalDraws,
    Settings,
    at_points,
    count_failures,
    mixing,
    more_draws,
    not_converged,
)
from bayesgp.inference.mode import Density, Mode
from bayesgp.inference.proposals import refuse_mass_at_the_edge
from bayesgp.inference.sparse.proposals import SparseProposals, rounded
from bayesgp.progress import Update
from bayesgp.solvers.likelihood import Likelihood

_CHAINS = 64  # laid end to end as four
_WARM_UP = (3, 6, 8, 10, 10)  # steps after each fit of the proposals
_KEPT = 3  # draws for each effective one, at least


def sample_sparse(
    prior: Density,
    likelihood: Likelihood,
    mode: Mode,
    proposals: SparseProposals,
    conditional: ConditionalDraws,
    settings: Settings,
    rng: np.random.Generator,
    update: Update,
) -> Chains:
    """Draw until the chains converge, or raise `ConvergenceError`. The ESS must be reached by the
    chains taken apart too, since any disagreement among them lowers that."""
    with cores.one_blas_thread(), np.errstate(all="ignore"):
        chains = _Chains(prior, likelihood, mode, proposals, rng)
        refuse_mass_at_the_edge(prior, mode, chains.warm_up())
        steps, wanted = [], max(24, 2 * settings.ess // _CHAINS)
        while True:
            steps += [chains.step() for _ in range(wanted)]
            late = steps[len(steps) // 8 :]  # in case the warm-up was short
            points, thetas, accepted = (np.stack(own, axis=1) for own in zip(*late, strict=True))
            ess = mixing(thetas)[0]
            update(ess, max(ess, settings.ess))
            thinning = max(1, int(accepted.size / max(ess, settings.ess) / _KEPT))
            points, thetas = (
                own[:, ::thinning].reshape(CHAINS, -1, own.shape[2]) for own in (points, thetas)
            )
            if ess >= settings.ess and not more_draws(thetas, settings):
                break
            wanted = int(len(steps) * np.clip(settings.ess / max(ess, 1) - 1, 0.1, 0.5))
            if (len(steps) + wanted) * _CHAINS > settings.limit:
                raise not_converged(thetas, settings)
        refuse_mass_at_the_edge(prior, mode, np.vstack(list(points)))
        draws = at_points(conditional, points, thetas, settings, rng, update)
    info = {
        "sampler": "sparse",
        "acceptance": float(accepted.mean()),
        "inner_steps": proposals.steps,
        "failed_factorisations": count_failures(np.concatenate(chains.logliks)),
        "modes": len(mode.with_others),
    }
    return Chains(draws, info)


class _Chains:
    """Metropolis-Hastings chains that start around the modes. `logliks` has every proposal's."""

    def __init__(
        self,
        prior: Density,
        likelihood: Likelihood,
        mode: Mode,
        proposals: SparseProposals,
        rng: np.random.Generator,
    ) -> None:
        self._prior, self._likelihood = prior, likelihood
        self._proposals, self._rng, self.logliks = proposals, rng, list[np.ndarray]()
        sds = np.linalg.norm(mode.root, axis=0)  # those of a shelf would lead far up its wall
        self._points = mode.scatter(rng.standard_normal((_CHAINS, len(sds))) / np.maximum(sds, 1))
        self._log_posteriors = self._log_posterior(self._points)

    def warm_up(self) -> np.ndarray:
        """Fit the proposals in stages, and give the points of the last."""
        seen = [self._points]
        for steps in _WARM_UP:
            self._proposals.learn(np.vstack(seen), _CHAINS, self._rng)
            seen = []
            for _ in range(steps):
                points, _, accepted = self.step()
                self._proposals.adapt(accepted.mean())
                seen.append(points)
        return np.vstack(seen)

    def step(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each chain's point and θ after one more step, and whether its proposal was accepted."""
        points, log_ratios = self._proposals.propose(self._points, self._rng)
        log_posteriors = self._log_posterior(points)
        log_ratios += log_posteriors - self._log_posteriors
        accepted = log_ratios + self._rng.standard_exponential(_CHAINS) > 0
        self._points = np.where(accepted[:, None], points, self._points)
        self._log_posteriors = np.where(accepted, log_posteriors, self._log_posteriors)
        return self._points, self._prior(self._points)[1], accepted

    def _log_posterior(self, points: np.ndarray) -> np.ndarray:
        log_priors, thetas = self._prior(points)
        self.logliks.append(np.array(cores.spread(self._likelihood.value, rounded(thetas))))
        return log_priors + self.logliks[-1]
