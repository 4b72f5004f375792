"""Chains of a factor structure: the sweep, which draws are kept, and the rule by which they stop.

Loadings can turn and change places without changing the model, so they are never judged. The caller
names the quantities that it reports, none of which depends on that, and each must converge.
"""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from scipy import linalg, sparse

from bayesgp import cores
from bayesgp.errors import ConvergenceError, InputError
from bayesgp.inference.chains import CHAINS, Chains, Draws, Settings, mixing
from bayesgp.inference.factors.lines import EveryLine
from bayesgp.inference.factors.nesting import nestings
from bayesgp.inference.factors.strata import FactorState, PlainState, Prepared
from bayesgp.inference.factors.variances import Variances, accepted
from bayesgp.limits import require_memory
from bayesgp.model.factors.prior import StratumParameters
from bayesgp.model.factors.structure import Structure
from bayesgp.progress import Update

_WARM_UP = 100  # sweeps; the first tenth of those that follow is dropped too
_SCALE_STEP = 0.25  # the SD of a proposed change in a scale's log
_SWEEPS = 4  # to a draw
_DRAWS_FOR_ONE = 150  # the most draws for each effective one, unless `most_draws` is given
_TWO_TEAMS_FROM = 800  # lines; below this, threads would mostly wait for each other


class Team:
    """The state of some chains: their `strata`, `residual` variances and `fixed` effects, and
    the `errors` that these leave of the records. All but the fixed effects are in units of their
    columns' `scales`, which are 1 unless the prior has them."""

    fixed: np.ndarray

    def __init__(
        self, structure: Structure, prepared: list[Prepared], chains: int, rng: np.random.Generator
    ) -> None:
        self._structure, self.rng, self._across = structure, rng, structure.design.T.tocsr()
        self.residual = Variances(structure.laws.residual, (chains, structure.columns), rng)
        self.lines = FactorState(prepared[0], self.residual, rng)
        self.strata: list = [self.lines]
        for own in prepared[1:]:
            kind = FactorState if own.stratum.factors else PlainState
            self.strata.append(kind(own, self.residual, rng))
        self.scales = np.ones((chains, structure.columns))
        self._nestings = nestings(prepared, self.strata)
        weights = structure.weight * (structure.column == np.c_[: structure.columns])
        grams = (self._across @ structure.design.multiply(own[:, None]) for own in weights)
        if structure.known:  # on these axes, the records' precision and the prior's sum to I
            self._axes = []
            for gram, (places, known) in zip(grams, structure.known, strict=True):
                own = gram[places][:, places].toarray()
                self._axes.append(linalg.eigh(own, own + known[:-1, :-1]))
        else:
            self._grams = sparse.hstack([gram.reshape((-1, 1)) for gram in grams], format="csr")
        self._draw_fixed()

    @property
    def parameters(self) -> tuple[list[StratumParameters], np.ndarray]:
        """What `parameters_of` gives, for each chain."""
        strata = [state.parameters.times(self.scales) for state in self.strata]
        return strata, self.residual.values * self.scales**2

    def advance(self, sweeps: int) -> Self:
        """Sweep so many times. In each, the strata take turns on what the others leave. The dearer
        moves are made only before a draw, unless strata are nested: there they always pay."""
        for sweep in range(1, sweeps + 1):
            whole = bool(self._nestings) or sweep % _SWEEPS == 0
            for state in self.strata:
                means, state.specifics.within = state.slots.reduce(self.errors)
                before = state.values
                shift = state.step(means + before, whole, self.rng)
                self.errors -= state.slots.on_records(state.values - before + shift)
            if whole:
                for nesting in self._nestings:
                    nesting.trade(self.errors, self.residual.values, self.rng)
                for state in self.strata:
                    if isinstance(state, FactorState):
                        state.recentre(self.rng)
            if self._structure.laws.scale_sd:
                self._move_scales()
            self._draw_fixed()
        return self

    def _move_scales(self) -> None:
        """Change each column's scale and divide all that is in its units, so that no fitted value
        changes. Only the priors judge the move. No stratum but the lines' may have factors."""
        pools = [own for state in self.strata for own in state.specifics.variances.values()]
        pools.append(self.residual)
        loadings, sd = self.lines.loadings, self._structure.laws.scale_sd
        change = self.rng.normal(0, _SCALE_STEP, self.scales.shape)
        ratio = loadings.shrinking(change) - change * (np.log(self.scales) + change / 2) / sd**2
        for pool in pools:
            ratio += 2 * change * (pool.logs - pool.level - change) / pool.spread**2
        change *= accepted(ratio, self.rng)
        self.scales, gain = self.scales * np.exp(change), np.exp(-change)
        loadings.values *= gain[..., None]
        for pool in pools:
            pool.logs = pool.logs - 2 * change
        for state in self.strata:
            state.multiply(gain)

    def _draw_fixed(self) -> None:
        structure, precision = self._structure, 1 / (self.residual.values * self.scales**2)
        scales = self.scales.take(structure.column, axis=1)
        left = structure.values - scales * sum(s.slots.on_records(s.values) for s in self.strata)
        linear = (
            self._across @ (left * precision.take(structure.column, axis=1) * structure.weight).T
        ).T
        self.fixed = self.rng.standard_normal(linear.shape)
        for column, (places, known) in enumerate(structure.known):
            shares, axes = self._axes[column]
            sds = (shares * precision[:, [column]] + 1 - shares) ** -0.5
            means = (linear[:, places] + known[-1, :-1]) @ axes * sds**2
            self.fixed[:, places] = (means + sds * self.fixed[:, places]) @ axes.T
        for chain, gram in enumerate(() if structure.known else (self._grams @ precision.T).T):
            root = np.linalg.cholesky(gram.reshape(linear.shape[1], -1))
            shifted = linear[chain] + root @ self.fixed[chain]
            self.fixed[chain] = linalg.cho_solve((root, True), shifted, check_finite=False)
        self.errors = (left - (structure.design @ self.fixed.T).T) / scales


class FactorPosterior(ABC):
    """A `structure` made ready to sample. Each draw that is kept holds so many `numbers`.

    Every entry of each draw that is `watched` must reach its share of the ESS, with the R-hat that
    goes with that. They are judged in turn, so the dearest to judge come last.
    """

    watched: tuple[tuple[str, float], ...]

    def __init__(self, structure: Structure, numbers: int, rng: np.random.Generator) -> None:
        self._structure, self._numbers, self._rng = structure, numbers, rng
        lines = structure.strata[0]
        counts = np.bincount(np.unique([structure.column, lines.place], axis=1)[0])
        require_memory(
            len(lines.sources) * (32 * lines.size**2 + 4 * int(counts @ counts))
            + 400 * structure.columns * lines.size,
            f"a factor model of {lines.size:,} lines",
        )
        with cores.blas_for(len(lines.recorded)):
            self._prepared = [Prepared(structure, stratum) for stratum in structure.strata]
            self._lines = EveryLine(self._prepared[0])

    @abstractmethod
    def _keep(self, team: Team) -> Draws:
        """All that is wanted of each of a team's chains, as they stand."""

    def _named(self, chains: Chains) -> None:  # noqa: B027
        """Move any draws that are further variables to `chains.named`."""

    def variances(self, settings: Settings) -> Chains:
        """See `Sampler`."""
        return self.everything(settings)

    def everything(
        self, settings: Settings, update: Update = lambda done, total: None, markers: bool = False
    ) -> Chains:
        """Converged chains, or `ConvergenceError`. Whenever too many draws are in hand, every
        second one goes, and so does every second one of those to come."""
        if settings.sampler == "nuts":
            raise InputError(
                "A factor model has only its own sampler. For NUTS, run pm.sample on model.pymc "
                "or, with several traits, use the covariance 'unstructured'."
            )
        most = max(1600, 4 * settings.ess)
        require_memory(
            6 * most * self._numbers, "keeping the draws", "Use fewer lines, or a lower ess."
        )
        count = 1 + (len(self._structure.strata[0].recorded) >= _TWO_TEAMS_FROM)
        streams = self._rng.spawn(count)
        teams = [Team(self._structure, self._prepared, CHAINS // count, own) for own in streams]
        limit = (settings.most_draws or _DRAWS_FOR_ONE * settings.ess) * _SWEEPS // CHAINS
        kept: list[Draws] = []
        sweeps, apart, goal = 0, _SWEEPS, min(max(400, 2 * settings.ess), limit)

        def draw(team: Team) -> list[Draws]:
            team.advance(_WARM_UP * (not sweeps))
            return [self._keep(team.advance(apart)) for _ in range(10)]

        while True:
            while sweeps < goal:
                kept += map(_side_by_side, zip(*cores.spread(draw, teams), strict=True))
                sweeps += 10 * apart
                if len(kept) * CHAINS >= most:
                    kept, apart = kept[1::2], 2 * apart
                update(sweeps, goal)
            late = kept[len(kept) // 10 :]
            lacking, why = self._lacking(late, settings)
            if not lacking:
                break
            if sweeps >= limit:
                raise ConvergenceError(
                    f"The chains have not converged in {CHAINS * sweeps // _SWEEPS:,} draws "
                    f"({why}). Raise most_draws, ask for a lower ess, or leave out a trait that is "
                    "nearly a sum of others."
                )
            goal = min(int(sweeps * np.clip(lacking, 1.1, 1.3)), limit)
        draws = {name: np.stack([own.pop(name) for own in late], 1) for name in list(late[0])}
        chains = Chains(draws, {"sampler": "gibbs", "ess": settings.ess, "sweeps": CHAINS * sweeps})
        self._named(chains)
        return chains

    def _lacking(self, kept: list[Draws], settings: Settings) -> tuple[float, str]:
        """By what factor the run is too short for the first draw that fails, and why; or zero."""
        for name, share in self.watched:
            draws, wanted = (
                np.stack([own[name] for own in kept], 1),
                max(50, int(share * settings.ess)),
            )
            ess, r_hat = mixing(draws.reshape(*draws.shape[:2], -1))
            if not (ess >= wanted and r_hat <= Settings(ess=wanted).r_hat):
                why = f"{name.replace('_', ' ')}: ESS {ess:.0f}, R-hat {r_hat:.3f}"
                return wanted / max(ess, 1), why
        return 0, ""


def _side_by_side(teams: tuple[Draws, ...]) -> Draws:
    return {name: np.concatenate([draws[name] for draws in teams]) for name in teams[0]}
