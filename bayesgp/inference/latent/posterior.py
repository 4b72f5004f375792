"""Sampling a latent model: the warm-up, the kept sweeps, and the rule by which they stop.

Many short chains run, because their products with the kernels batch. They are laid end to end as
the usual four, so a chain that keeps apart from the rest shows in ESS and R-hat. A drift that
they all share does not, and has a test of its own.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

import numpy as np

from bayesgp import cores
from bayesgp.errors import ConvergenceError
from bayesgp.inference.chains import CHAINS, Chains, Draws, Settings, end_to_end, mixing, more_draws
from bayesgp.inference.latent import warm_up
from bayesgp.inference.latent.sides import LineSide, RecordSide, ThinSide
from bayesgp.inference.latent.team import Step, Team
from bayesgp.inference.thin.team import ThinWarmUp
from bayesgp.progress import Update
from bayesgp.solvers.mixed import MixedModel

_LEAST_SWEEPS = 8
_MOST_KEPT = 3  # times `ess`; then every other draw is dropped
_MOST_DRAWS = 300  # times `ess`, unless the settings give a limit
_MOST_IMPROVED = 3  # times that the proposals of slow chains are corrected
_SLOW, _MOST_RESTARTS = 5, 3  # a run this many times the shortest starts again if it has strayed
_FORGOTTEN = 2  # autocorrelation times, of which the first sweeps are dropped
_DRIFT = 3.5  # standard errors, by which the chains' second halves may differ from their first
_PATIENCE = 4  # draws for each of `ess`, after which a run stops at what is `enough`

type Keep = Callable[[Team], Draws]


class LatentPosterior:
    """The sampler for a side of `records`, and one of `lines` if that is not the plain one."""

    def __init__(
        self,
        model: MixedModel,
        rng: np.random.Generator,
        records: RecordSide[Any] | ThinSide[Any],
        lines: LineSide[Any] | None = None,
    ) -> None:
        self._model, self._records = model, records
        self._warm_up: Any
        if isinstance(records, ThinSide) and model.samples_thin:
            self._warm_up = ThinWarmUp(model, records, rng)
        else:
            with _computing():
                self._warm_up = warm_up.WarmUp(model, cast(RecordSide[Any], records), lines, rng)
        self._watched = {**records.watched, **self._warm_up.watched}

    def variances(self, settings: Settings) -> Chains:
        """Chains of θ, and of the sides' own variables."""
        wanted = {*self._records.named, *self._warm_up.named, *self._watched, "scales", "variances"}
        return self._sample(
            lambda team: {k: v for k, v in team.draws().items() if k in wanted}, settings
        )

    def everything(
        self, settings: Settings, update: Update = lambda done, total: None, markers: bool = False
    ) -> Chains:
        """Chains of all that the sides keep. Markers' effects are drawn later, from the values,
        so all that `markers` does is to leave out `means`."""
        return self._sample(lambda team: team.draws(means=not markers), settings, update)

    def _sample(
        self, keep: Keep, settings: Settings, update: Update = lambda done, total: None
    ) -> Chains:
        limit = (settings.most_draws or _MOST_DRAWS * max(settings.ess, 300)) // warm_up.CHAINS
        first = wanted = max(_LEAST_SWEEPS, round(1.3 * settings.ess / warm_up.CHAINS))
        with _computing():
            run, restarts, aim = _Run(self._warm_up.teams(), keep), 0, settings
            while wanted:
                if (wanted := min(wanted, (limit - run.sweeps) // run.thin)) < 2:
                    raise _unconverged(limit)
                run.extend(wanted, update)
                drifted = run.drop_drift()
                run.trim(_MOST_KEPT * max(settings.ess, 300) // warm_up.CHAINS)
                if settings.enough and run.sweeps * warm_up.CHAINS > _PATIENCE * settings.ess:
                    aim = replace(settings, ess=settings.enough)
                wanted, reached = self._more(run, aim)
                wanted = max(wanted, drifted * len(run.kept))
                needed = run.sweeps / max(reached, 1e-9)
                slow = needed > _SLOW * first and needed > 2 * run.sweeps
                if slow and restarts < _MOST_RESTARTS and self._warm_up.strayed(run.teams):
                    run = _Run(self._warm_up.teams(run.teams), keep)
                    wanted, restarts = first, restarts + 1
                elif run.sweeps > limit / 20 and needed > 2 * limit:
                    raise _unconverged(limit)
                elif needed > 1.5 * run.sweeps and run.rounds <= _MOST_IMPROVED:
                    self._warm_up.adapt(run.teams, run.steps, run.kept)
        chains = self._chains(run, aim)
        chains.info["settled"] = aim is not settings
        return chains

    def _more(self, run: "_Run", settings: Settings) -> tuple[int, float]:
        """How many further draws each chain should need, and the least share of its ESS that any
        variable has reached."""
        wanted, reached = 0, 1.0
        for name, share in {"theta": 1.0, **self._watched}.items():
            draws = run.gathered(name)
            draws = draws.reshape(*draws.shape[:2], -1)
            own = replace(settings, ess=max(50, round(share * settings.ess)))
            if (np.ptp(draws, axis=(0, 1)).any() or name == "theta") and (
                more := more_draws(draws, own)
            ):
                wanted, reached = max(wanted, more), min(reached, mixing(draws)[0] / own.ess)
        each = int(np.clip(wanted * CHAINS / warm_up.CHAINS + 1, 2, len(run.kept)))
        return each if wanted else 0, reached

    def _chains(self, run: "_Run", settings: Settings) -> Chains:
        model, sides = self._model, (self._records, self._warm_up)
        draws = {name: run.gathered(name, release=True) for name in list(run.kept[0])}
        draws.setdefault("variances", (draws["theta"] * model.theta_units)[..., : len(model.terms)])
        stats = {name: draws.pop(name) for name in ("accepted", "values_accepted")}
        info = {
            "sampler": "latent",
            "ess": settings.ess,
            "acceptance": float(stats["accepted"].mean()),
            "values_acceptance": float(stats["values_accepted"].mean()),
            "sweeps": run.sweeps * warm_up.CHAINS,
            "thinning": run.thin,
        }
        named = {
            name: (("chain", "draw", *axes), draws[name])
            for side in sides
            for name, axes in side.named.items()
        }
        labels = {name: own for side in sides for name, own in side.labels.items()}
        return Chains(draws, info, stats, named=named, labels=labels)


def latent_or_nuts(
    by_latent: Callable[[], Chains],
    by_nuts: Callable[[], Chains],
    settings: Settings,
    is_small: Callable[[], bool],
) -> Chains:
    """`auto` moves a small model to NUTS if the latent sampler fails, unless a user's limit
    stopped it."""
    if settings.sampler == "nuts":
        return by_nuts()
    try:
        return by_latent()
    except ConvergenceError:
        if settings.sampler != "auto" or settings.most_draws or not is_small():
            raise
    chains = by_nuts()
    chains.info["moved_to_nuts"] = "the latent sampler's chains would not converge"
    return chains


class _Run:
    """The teams, and what was `kept` of every `thin`-th of their sweeps."""

    def __init__(self, teams: Sequence[Team], keep: Keep) -> None:
        self.teams, self._keep = teams, keep
        self.steps: list[Step] = []  # the moves of θ in the last round
        self.kept: list[Draws] = []
        self.rounds, self.sweeps, self.thin, self._dropped = 0, 0, 1, 0

    def extend(self, count: int, update: Update) -> None:
        """Keep `count` more draws of each chain."""
        end, self.steps, self.rounds = self.sweeps + count * self.thin, [], self.rounds + 1
        for share in np.array_split(range(count), -(-count // 4)):
            blocks = cores.spread(self._advance, [(team, len(share)) for team in self.teams])
            for each in zip(*blocks, strict=True):
                self.kept.append(end_to_end([draws for draws, _ in each]))
                self.steps += [step for _, step in each]
            self.sweeps += len(share) * self.thin
            update(self.sweeps, 1.2 * end)

    def drop_drift(self) -> bool:
        """Drop the first half of the draws if the chains have moved one way since, and say so."""
        thetas = np.array([own["theta"] for own in self.kept])
        first, second = np.array_split(thetas > np.median(thetas, axis=(0, 1)), 2)
        change = second.mean(axis=0) - first.mean(axis=0)
        errors = change.std(axis=0, ddof=1) / np.sqrt(len(change))
        if drifted := bool((abs(change.mean(axis=0)) > _DRIFT * errors).any()):
            self.kept, self._dropped = (
                self.kept[len(first) :],
                self._dropped + len(first) * self.thin,
            )
        return drifted

    def trim(self, most: int) -> None:
        """Drop the sweeps that may remember the start, and thin any more than `most`."""
        thetas = self.gathered("theta")
        time = thetas[..., 0].size / max(mixing(thetas)[0], 1) * self.thin
        early = int((_FORGOTTEN * (time - 2) - self._dropped) / self.thin)
        early = int(np.clip(early, 0, len(self.kept) // 3))
        self.kept, self._dropped = self.kept[early:], self._dropped + early * self.thin
        if len(self.kept) > most:
            self.kept, self.thin = self.kept[(len(self.kept) - 1) % 2 :: 2], 2 * self.thin

    def gathered(self, name: str, release: bool = False) -> np.ndarray:
        """A variable as four chains × draws × ..."""
        rows = np.stack([own.pop(name) if release else own[name] for own in self.kept], axis=1)
        return rows.reshape(CHAINS, -1, *rows.shape[2:])

    def _advance(self, job: tuple[Team, int]) -> list[tuple[Draws, Step]]:
        team, kept = job[0], []
        for _ in range(job[1]):
            for _ in range(self.thin):
                steps, moved = team.sweep()
            own = {"point": team.points, "theta": team.thetas, "values_accepted": moved}
            kept.append((self._keep(team) | own | {"accepted": steps[0].accepted}, steps[0]))
        return kept


def _unconverged(sweeps: int) -> ConvergenceError:
    return ConvergenceError(
        f"The chains would not converge in {sweeps * warm_up.CHAINS:,} draws, so there is no "
        "result. Allow more with most_draws, ask for a lower ess, or use a simpler model."
    )


@contextmanager
def _computing() -> Iterator[None]:
    """More BLAS threads would round in ways that depend on their number."""
    try:
        with cores.one_blas_thread(), np.errstate(all="ignore"):
            yield
    except np.linalg.LinAlgError as error:
        raise ConvergenceError(f"The sampler has no result: {error}.") from None
