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
    Proposed,
    Settings,
    complete_all,
    gather,
    more_draws,
)
from bayesgp.inference.diagnostics import pareto_k
from bayesgp.inference.inner import InnerChains, ProposalError
from bayesgp.inference.mode import Density, Mode
from bayesgp.inference.thinning import Features, Thinning
from bayesgp.progress import Update

type Approximation = Callable[[np.ndarray], np.ndarray]

_LEAST_ACCEPTANCE = 0.2


def sample_tuned(
    proposals: "Proposals",
    complete: Complete,
    settings: Settings,
    rng: np.random.Generator,
    update: Update,
    features: Features | None = None,
) -> Chains:
    """Draw until the chains converge, or raise `ProposalError`.

    With `features` of θ in which the surrogate's error is smooth, a pilot that shows enough error
    is spent on learning it, and is no part of the chains.
    """
    run = _Run(proposals, complete, settings, rng, update)
    acceptance = run.extend(max(32, settings.ess // 32))
    if features and settings.ess >= 500 and acceptance < 0.92:
        errors = run.weights + proposals.widened(run.points)[1] - proposals.surrogate(run.thetas)
        proposals.thinning = Thinning(features, run.thetas[:512], errors[:512])
        run = _Run(proposals, complete, settings, rng, update)
    wanted = max(1, (settings.ess - len(run.weights)) // CHAINS + 4)
    while wanted:
        acceptance = run.extend(max(wanted, 4))
        wanted = min(more_draws(run.thetas[run.index], settings), run.index.shape[1] // 4 + 8)
    info = {
        "sampler": "tuned",
        "acceptance": acceptance,
        "pareto_k": _tail(run.weights),
        "inner_steps": proposals.inner.steps,
        "inner_r_hat": proposals.inner.r_hat,
    }
    draws = gather(run.blocks, run.index)
    draws |= {"point": run.points[run.index], "theta": run.thetas[run.index]}
    proposed = Proposed(proposals.log_density, lambda count: proposals.take(count)[0], run.weights)
    return Chains(draws, info, {"accepted": run.accepted}, proposed)


class Proposals:
    """Independent draws from prior × surrogate, thinned once there is a `thinning`."""

    def __init__(
        self,
        prior: Density,
        mode: Mode,
        surrogate: Approximation,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        self.surrogate, self.widened, self._rng = surrogate, _widen(prior, mode, surrogate), rng
        self.inner = InnerChains(
            lambda points: np.add(*self.widened(points)[:2]), mode, rng, settings.most_inner_steps
        )
        self.thinning: Thinning | None = None

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """Up to a constant."""
        log_prior, stand_in, thetas = self.widened(points)
        return log_prior + stand_in + (self.thinning(thetas) if self.thinning else 0)

    def take(self, count: int) -> list[np.ndarray]:
        """Points, their θ, and the log of the density that stood in for the likelihood."""
        found = []
        while count:
            points = self.inner.take(count)
            _, stand_in, thetas = self.widened(points)
            keep = self.thinning(thetas) if self.thinning else np.zeros(count)
            kept = keep + self._rng.standard_exponential(count) > 0
            found.append((points[kept], thetas[kept], (stand_in + keep)[kept]))
            count -= int(kept.sum())
        return [np.concatenate(part) for part in zip(*found, strict=True)]


class _Run:
    """All proposals so far, with their exact weights, and the chains that they make."""

    def __init__(
        self,
        proposals: Proposals,
        complete: Complete,
        settings: Settings,
        rng: np.random.Generator,
        update: Update,
    ) -> None:
        self._proposals, self._complete, self._settings = proposals, complete, settings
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
        blocks = complete_all(
            self._complete,
            thetas,
            self._rng,
            settings.block,
            lambda done, _: self._update(past + done, end),
        )
        self.blocks += blocks
        weights = np.concatenate([block["loglik"] for block in blocks]) - stand_in
        self._batches.append((points, thetas, weights, self._rng.standard_exponential(count)))
        self.points, self.thetas, self.weights, slack = map(
            np.concatenate, zip(*self._batches, strict=True)
        )
        self.index, self.accepted = _metropolis(self.weights, slack)
        if (acceptance := float(self.accepted.mean())) < _LEAST_ACCEPTANCE:
            raise ProposalError(f"only {acceptance:.0%} of the proposals were accepted")
        return acceptance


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
    turn, and are warm once a start has had less than a 1% chance of being kept."""
    weight, reach = weights.tolist(), (weights + slack).tolist()
    index = list(range(len(weights)))
    for i in range(CHAINS, len(index)):
        if not reach[i] > weight[index[i - CHAINS]]:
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
