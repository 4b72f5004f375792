"""What the samplers take and give, and the rule by which they stop."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesgp import cores
from bayesgp.errors import ConvergenceError, InputError, unknown
from bayesgp.inference.diagnostics import ess_bulk, r_hat
from bayesgp.inference.shares import Labelled
from bayesgp.progress import Update

CHAINS = 4
SAMPLERS = ("auto", "tuned", "nuts")
USUAL_ESS, SLOW_ESS, CLASSES_ESS = 1000, 400, 100

type Draws = dict[str, np.ndarray]
type ConditionalDraws = Callable[[np.ndarray, np.random.Generator], Draws]
"""For rows of θ: the exact `loglik`, and a draw of everything else given each θ."""


class FactorisationError(ConvergenceError):
    """The precision in use is too coarse for some of the posterior."""


@dataclass(frozen=True)
class Settings:
    """How to sample. `auto` takes the tuned path and moves to NUTS where its proposals fail.
    Chains that mix slowly may stop at any smaller ESS that is `enough`."""

    sampler: str = "auto"
    ess: int = USUAL_ESS
    most_draws: int | None = None
    most_inner_steps: int = 2048
    block: int = 32  # draws that a core takes at a time
    enough: int | None = None

    def __post_init__(self) -> None:
        if self.sampler not in SAMPLERS:
            raise unknown("sampler", self.sampler, SAMPLERS)
        if not 50 <= self.ess <= 1_000_000:
            raise InputError(f"ess must lie between 50 and 1,000,000, not {self.ess}.")

    @property
    def r_hat(self) -> float:
        """1.01; a short run gets the limit that the same mixing gives at its length."""
        return 1 + max(0.01, 5 / self.ess)

    @property
    def limit(self) -> int:
        """The most draws in all."""
        return self.most_draws or max(10_000, 30 * self.ess)


def default_ess(model: Any) -> tuple[int, int]:
    """The ESS that a `model` aims at if none is given, and what is `enough` should it mix slowly.
    Classes may leave the variances with no upper bound, and then mix slowest of all."""
    slow = model.factor_model or (model.loci and model.trials)
    classes = model.parts[0].family.residual
    return SLOW_ESS if slow else USUAL_ESS, CLASSES_ESS if classes else SLOW_ESS


@dataclass(frozen=True)
class Proposed:
    """The independent proposals behind some chains: their density up to a constant, a source of
    more points from it, and each one's log of the exact posterior over that density."""

    log_density: Callable[[np.ndarray], np.ndarray]
    draw: Callable[[int], np.ndarray]
    log_weights: np.ndarray


@dataclass
class Chains:
    """Arrays of chains × draws × ...: `point`, `theta`, and all that `ConditionalDraws` gives.
    `named` has any further variables of the PyMC model, and `labels` the names along their axes."""

    draws: Draws
    info: dict[str, Any] = field(default_factory=dict)
    stats: Draws = field(default_factory=dict)
    proposed: Proposed | None = None
    named: Labelled = field(default_factory=dict)
    labels: dict[str, Any] = field(default_factory=dict)


def generator(seed: int) -> np.random.Generator:
    """The random generator of a user's `seed`, once that is checked."""
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise InputError(f"A seed is a whole number from 0 to 2^63 - 1, not {seed!r}.")
    return np.random.default_rng(seed)


def mixing(thetas: np.ndarray) -> tuple[float, float]:
    """The least bulk ESS and the greatest R-hat, among the parameters that are not held."""
    moving = thetas[:, :, np.ptp(thetas, axis=(0, 1)) > 0]
    if not moving.size:
        return 0.0, np.inf
    with np.errstate(all="ignore"):
        return float(ess_bulk(moving).min()), float(r_hat(moving).max())


def more_draws(thetas: np.ndarray, settings: Settings) -> int:
    """How many further draws each chain should need; zero once they have converged."""
    ess, worst = mixing(thetas)
    if ess >= settings.ess and worst <= settings.r_hat:
        return 0
    growth = 1.03 * settings.ess / ess - 1 if 0 < ess < settings.ess else 0.2
    return int(np.clip(growth, 0.06, 3) * thetas.shape[1]) + 2


def not_converged(thetas: np.ndarray, settings: Settings) -> ConvergenceError:
    """The error for chains of θ that have used up their draws."""
    reached = " (ESS {:.0f}, R-hat {:.3f} so far)".format(*mixing(thetas)) if thetas.size else ""
    return ConvergenceError(
        f"The chains would not converge in {settings.limit:,} draws{reached}, so there is no "
        "result. Allow more with most_draws, or try fewer terms."
    )


def at_points(
    conditional: ConditionalDraws,
    points: np.ndarray,
    thetas: np.ndarray,
    settings: Settings,
    rng: np.random.Generator,
    update: Update,
) -> Draws:
    """Finished chains of `points` and `thetas`, with what `conditional` draws at each."""
    blocks = draw_conditionals(conditional, np.vstack(list(thetas)), rng, settings.block, update)
    index = np.arange(thetas[..., 0].size).reshape(thetas.shape[:2])
    return gather(blocks, index) | {"point": points, "theta": thetas}


def draw_conditionals(
    conditional: ConditionalDraws,
    thetas: np.ndarray,
    rng: np.random.Generator,
    block: int,
    update: Update = lambda done, total: None,
) -> list[Draws]:
    """`conditional` for blocks of θ, on all cores. Each block has its own random stream."""
    blocks = np.array_split(thetas, 2 * -(-len(thetas) // (2 * block)))
    jobs = zip(blocks, rng.spawn(len(blocks)), strict=True)
    done: list[Draws] = []
    for draws in cores.stream(lambda job: conditional(*job), jobs):
        done.append(draws)
        update(len(done) * len(thetas) / len(blocks), len(thetas))
    return done


def count_failures(logliks: np.ndarray, most: float = 0.005) -> int:
    """How many draws' factorisations failed. Their true mass is not known, so a share of them
    over `most` raises `FactorisationError`."""
    failed = ~np.isfinite(logliks)
    if failed.mean() > most:
        raise FactorisationError(
            f"The covariance could not be factorised at {failed.mean():.1%} of the draws, so there "
            "is no result. Use a prior that keeps the residual variance further from zero."
        )
    return int(failed.sum())


def gather(blocks: list[Draws], index: np.ndarray) -> Draws:
    """The draws at `index` among all the blocks' rows. The blocks are emptied."""
    draws = {
        name: np.empty((*index.shape, *rows.shape[1:]), rows.dtype)
        for name, rows in blocks[0].items()
    }
    start = 0
    for block in blocks:
        end = start + len(block["loglik"])
        inside = np.nonzero((start <= index) & (index < end))
        for name, gathered in draws.items():
            gathered[inside] = block.pop(name)[index[inside] - start]
        start = end
    return draws


def end_to_end(blocks: list[Draws]) -> Draws:
    """The blocks' rows, one after another."""
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def as_rows(draws: Draws) -> Draws:
    """Arrays of chains × draws × ..., with their chains one after another."""
    return {name: own.reshape(-1, *own.shape[2:]) for name, own in draws.items()}


def as_chains(rows: Draws, shape: tuple[int, ...]) -> Draws:
    """The inverse of `as_rows`, for this `shape` of chains × draws."""
    return {name: own.reshape(*shape, *own.shape[1:]) for name, own in rows.items()}
