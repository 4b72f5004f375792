"""The tuned sampler: independent proposals from prior × surrogate, corrected exactly.

The proposals do not depend on the chains' states, so all their factorisations run in parallel, and
Metropolis-Hastings then needs only each one's weight: exact likelihood over surrogate. The chains
target the exact posterior however poor the surrogate is; a poor one shows as low acceptance.
"""

import numpy as np

from bayesgp.inference.chains import (
    CHAINS,
    Chains,
    ConditionalDraws,
    Draws,
    Proposed,
    Settings,
    count_failures,
    draw_conditionals,
    gather,
    more_draws,
)
from bayesgp.inference.diagnostics import pareto_k
from bayesgp.inference.inner import ProposalError
from bayesgp.inference.proposals import Proposals
from bayesgp.inference.rejection import Features, RejectionStep
from bayesgp.progress import Update

_LEAST_ACCEPTANCE = 0.2


def sample_tuned(
    proposals: Proposals,
    conditional: ConditionalDraws,
    settings: Settings,
    rng: np.random.Generator,
    update: Update,
    features: Features | None = None,
) -> Chains:
    """Draw until the chains converge, or raise `ProposalError`.

    With `features` of θ in which the surrogate's error is smooth, a pilot that shows enough error
    is spent on learning it, and is no part of the chains.
    """
    run = _Run(proposals, conditional, settings, rng, update)
    acceptance = run.extend(max(32, settings.ess // 32))
    if features and settings.ess >= 500 and acceptance < 0.92:
        errors = run.logliks - proposals.surrogate(run.thetas)
        proposals.rejection = RejectionStep(features, run.thetas[:512], errors[:512])
        run = _Run(proposals, conditional, settings, rng, update)
    least = min(2 / acceptance - 1, 1.5) * settings.ess  # repeated draws count for less
    wanted = max(1, (int(min(least, settings.limit - 16)) - len(run.weights)) // CHAINS + 4)
    while wanted:
        acceptance = run.extend(max(wanted, 4))
        wanted = min(more_draws(run.thetas[run.index], settings), run.index.shape[1] // 4 + 8)
    info = {
        "sampler": "tuned",
        "acceptance": acceptance,
        "pareto_k": _tail(run.weights),
        "failed_factorisations": count_failures(run.logliks),
        "inner_steps": proposals.inner.steps,
        "inner_r_hat": proposals.inner.r_hat,
    }
    draws = gather(run.blocks, run.index)
    draws |= {"point": run.points[run.index], "theta": run.thetas[run.index]}
    proposed = Proposed(proposals.log_density, lambda count: proposals.take(count)[0], run.weights)
    return Chains(draws, info, {"accepted": run.accepted}, proposed)


class _Run:
    """All proposals so far, with their exact weights, and the chains that they make."""

    def __init__(
        self,
        proposals: Proposals,
        conditional: ConditionalDraws,
        settings: Settings,
        rng: np.random.Generator,
        update: Update,
    ) -> None:
        self._proposals, self._conditional, self._settings = proposals, conditional, settings
        self._rng, self._update = rng, update
        self.blocks: list[Draws] = []
        self._batches: list[tuple[np.ndarray, ...]] = []
        self.weights = np.empty(0)

    def extend(self, steps: int) -> float:
        """Lengthen each chain, and return the acceptance rate so far."""
        settings, past, count = self._settings, len(self.weights), steps * CHAINS
        if past + count > settings.limit:
            raise ProposalError(f"the chains would not converge in {settings.limit:,} draws")
        points, thetas, stand_in = self._proposals.take(count)
        end = max(past + count, 1.3 * settings.ess)
        blocks = draw_conditionals(
            self._conditional,
            thetas,
            self._rng,
            settings.block,
            lambda done, _: self._update(past + done, end),
        )
        self.blocks += blocks
        logliks = np.concatenate([block["loglik"] for block in blocks])
        log_uniforms = -self._rng.standard_exponential(count)
        self._batches.append((points, thetas, logliks, logliks - stand_in, log_uniforms))
        self.points, self.thetas, self.logliks, self.weights, log_uniforms = map(
            np.concatenate, zip(*self._batches, strict=True)
        )
        self.index, self.accepted = _metropolis(self.weights, log_uniforms)
        if (acceptance := float(self.accepted.mean())) < _LEAST_ACCEPTANCE:
            raise ProposalError(f"only {acceptance:.0%} of the proposals were accepted")
        return acceptance


def _metropolis(weights: np.ndarray, log_uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each chain's proposal at each step, and whether it was new. The chains take proposals in
    turn, and are warm once a start has had less than a 1% chance of being kept."""
    weight, beats = weights.tolist(), (weights - log_uniforms).tolist()
    index = list(range(len(weights)))
    for i in range(CHAINS, len(index)):
        if not beats[i] > weight[index[i - CHAINS]]:
            index[i] = index[i - CHAINS]
    steps = np.reshape(index, (-1, CHAINS)).T
    staying = np.clip((np.diff(steps) == 0).mean(), 0.01, 1 - _LEAST_ACCEPTANCE)
    kept = steps[:, int(np.log(0.01) / np.log(staying)) :]
    return kept[:, 1:], np.diff(kept) > 0


def _tail(weights: np.ndarray) -> float:
    """Pareto k of the weights. It counts against them only when some are large: among nearly
    equal weights the estimate describes differences that change nothing."""
    k = pareto_k(weights)
    if k > 0.7 and np.exp(weights - weights.max()).mean() < 0.05:
        raise ProposalError(f"the proposals miss a tail of the posterior (Pareto k = {k:.2f})")
    return k
