"""The tuned sampler: independent proposals from prior × surrogate, corrected exactly.

The proposals do not depend on the chains' states, so all their factorisations run in parallel, and
Metropolis-Hastings then needs only each one's weight: exact likelihood over surrogate. The chains
target the exact posterior however poor the surrogate is; a poor one shows as low acceptance.
"""

from collections.abc import Callable

import numpy as np

from bayesgp.inference.chains import (
    CHAINS,
    Chains,
    Complete,
    Draws,
    Settings,
    complete_all,
    gather,
    more_draws,
)
from bayesgp.inference.diagnostics import pareto_k
from bayesgp.inference.inner import InnerChains, ProposalError
from bayesgp.inference.mode import Density, Mode
from bayesgp.progress import Update

type Approximation = Callable[[np.ndarray], np.ndarray]

_LEAST_ACCEPTANCE = 0.2


def sample_tuned(
    prior: Density,
    mode: Mode,
    surrogate: Approximation,
    complete: Complete,
    settings: Settings,
    rng: np.random.Generator,
    update: Update,
) -> Chains:
    """Draw until the chains converge, or raise `ProposalError`."""
    widened = _widen(prior, mode, surrogate)
    inner = InnerChains(
        lambda points: np.add(*widened(points)[:2]), mode, rng, settings.most_inner_steps
    )
    blocks: list[Draws] = []
    points, weights, slack = np.empty((0, len(mode.point))), np.empty(0), np.empty(0)
    wanted = max(32, settings.ess // 32)  # for each chain; a pilot comes first
    while wanted:
        if len(weights) + wanted * CHAINS > settings.limit:
            raise ProposalError(f"the chains would not converge in {settings.limit:,} draws")
        fresh = inner.take(wanted * CHAINS)
        _, approximate, thetas = widened(fresh)
        expected = max(len(weights) + len(fresh), 1.3 * settings.ess)

        def report(done: float, _: float, past: int = len(weights), end: float = expected) -> None:
            update(past + done, end)

        new = complete_all(complete, thetas, rng, settings.block, report)
        blocks += new
        points = np.vstack([points, fresh])
        weights = np.append(weights, np.concatenate([b["loglik"] for b in new]) - approximate)
        slack = np.append(slack, rng.standard_exponential(len(fresh)))
        index, accepted = _metropolis(weights, slack)
        if accepted.mean() < _LEAST_ACCEPTANCE:
            raise ProposalError(f"only {accepted.mean():.0%} of the proposals were accepted")
        if len(weights) < settings.ess:
            wanted = -(-(settings.ess - len(weights)) // CHAINS) + 8
        else:
            wanted = more_draws(prior(points)[1][index], settings)
    k = _tail(weights)
    draws = gather(blocks, index) | {"point": points[index], "theta": prior(points)[1][index]}
    info = {
        "sampler": "tuned",
        "acceptance": float(accepted.mean()),
        "pareto_k": k,
        "inner_steps": inner.steps,
        "inner_r_hat": inner.r_hat,
    }
    return Chains(draws, info, {"accepted": accepted})


def _widen(
    prior: Density, mode: Mode, surrogate: Approximation
) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Log prior, surrogate and θ at points. Past the bulk, the surrogate falls more slowly than
    the likelihood, so that the proposals have the heavier tail."""
    typical = len(mode.point) / 2
    knee = typical + 2 * np.sqrt(typical) + 1
    slope, top = max(0.6, typical / knee), surrogate(mode.theta[None])[0]

    def widened(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        log_prior, thetas = prior(points)
        fall = top - surrogate(thetas)
        return log_prior, -np.minimum(fall, knee + slope * (fall - knee)), thetas

    return widened


def _metropolis(weights: np.ndarray, slack: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each chain's proposal at each step, and whether it was new. The chains take proposals in
    turn, and their first eight steps are warm-up."""
    weight, reach = weights.tolist(), (weights + slack).tolist()
    index = list(range(len(weights)))
    for i in range(CHAINS, len(index)):
        if not reach[i] > weight[index[i - CHAINS]]:
            index[i] = index[i - CHAINS]
    kept = np.reshape(index, (-1, CHAINS)).T[:, 7:]
    return kept[:, 1:], np.diff(kept) > 0


def _tail(weights: np.ndarray) -> float:
    """Pareto k of the weights. It counts against them only when some are large: among nearly
    equal weights the estimate describes differences that change nothing."""
    k = pareto_k(weights)
    if k > 0.7 and np.exp(weights - weights.max()).mean() < 0.05:
        raise ProposalError(f"the proposals miss a tail of the posterior (Pareto k = {k:.2f})")
    return k
