"""Sampling a model with large loci on normal records.

A pilot finds the clear loci and pairs, and θ's mode given those. Four chains then start with no
loci, warm up, and run until they agree. Their states are thinned as far as convergence allows, and
only those get the lines' values.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from operator import methodcaller
from typing import Any

import numpy as np

from bayesgp import cores
from bayesgp.errors import ConvergenceError, InputError
from bayesgp.inference.chains import (
    CHAINS,
    Chains,
    Draws,
    FactorisationError,
    Settings,
    as_chains,
    as_rows,
    end_to_end,
    more_draws,
)
from bayesgp.inference.learned import LearnedProposals
from bayesgp.inference.loci.background import Background
from bayesgp.inference.loci.chain import Chain, Visit
from bayesgp.inference.loci.moves import LociMoves
from bayesgp.inference.loci.state import LOCI_SHARE, Active, variables_of
from bayesgp.inference.loo import LeaveOneOut
from bayesgp.inference.mode import Mode, find_mode
from bayesgp.inference.precision import TOLERANCE
from bayesgp.model.loci import COUNT, POLYGENIC, VARIABLES, LociDraws
from bayesgp.progress import Update
from bayesgp.solvers.mixed import MixedModel

_SINGLE_FROM = 250  # units
_PATIENCE = 15  # sweeps for each of `ess`, after which the loci alone ask for no more
_SWEEPS_A_DRAW = 8  # of `Settings.limit`
_ROUGH = (
    "The chains agree on the variances, but not yet on the number of large loci or their "
    "interactions, so the inclusion probabilities are rough. Ask for a higher ess. If a few "
    "records are far from the rest, check them, or use the family student_t"
)

type _Work = Callable[[Draws, Sequence[Active], np.random.Generator], Draws]


class LociPosterior:
    """A `model` with `large_effects`, made ready to sample."""

    def __init__(self, model: MixedModel, rng: np.random.Generator) -> None:
        assert model.loci
        self._model, self._loci, self._rng = model, model.loci, rng
        self._moves = LociMoves(model.loci, model.layout.unit_line)
        self._exact = self._background = Background(model, self._moves.scan, np.float64)
        if len(model.layout.unit_line) >= _SINGLE_FROM:
            self._background = Background(model, self._moves.scan, np.float32)

    def variances(self, settings: Settings) -> Chains:
        """Chains of θ and the loci alone."""
        return self._sample(settings, lambda done, total: None, None)

    def everything(
        self, settings: Settings, update: Update = lambda done, total: None, markers: bool = False
    ) -> Chains:
        """Chains with the lines' values too. Markers' effects are drawn later, from those."""

        def work(draws: Draws, actives: Sequence[Active], rng: np.random.Generator) -> Draws:
            return self._background.draw(draws["theta"], actives, LociDraws.of(draws), rng)

        return self._sample(settings, update, work)

    def leave_one_out(self, settings: Settings) -> Chains:
        """Chains with each line's density, given the other lines' records and the loci."""
        model = self._model

        def work(draws: Draws, _: Sequence[Active], rng: np.random.Generator) -> Draws:
            variances, values = model.split(draws["theta"])
            models = model.by_draw(variances, values | {name: draws[name] for name in VARIABLES})
            return end_to_end([LeaveOneOut(own, own.dense)(row) for own, row in models])

        return self._sample(settings, lambda done, total: None, work)

    def _sample(self, settings: Settings, update: Update, work: _Work | None) -> Chains:
        if settings.sampler == "nuts":
            raise InputError("NUTS cannot choose markers, as large_effects must. Leave it out.")
        with cores.one_blas_thread():
            if self._background is not self._exact:
                with suppress(FactorisationError, np.linalg.LinAlgError):
                    return self._chains(settings, update, work)
                self._background = self._exact
            try:
                return self._chains(settings, update, work)
            except np.linalg.LinAlgError:
                raise FactorisationError("The covariance could not be factorised.") from None

    def _chains(self, settings: Settings, update: Update, work: _Work | None) -> Chains:
        chains = self._warm(settings)
        draws, actives = self._run(chains, settings, update)
        info: dict[str, Any] = {
            "sampler": "loci",
            "ess": settings.ess,
            "sweeps": actives.size,
            "acceptance": _acceptance(chains),
            "failed_factorisations": sum(chain.failures for chain in chains),
        }
        if info["failed_factorisations"] > 0.005 * actives.size:
            raise FactorisationError("The covariance could not be factorised at too many draws.")
        if self._background is not self._exact:
            info["rounding_error"] = self._audit(draws["theta"], actives)
        if rough := bool(self._more(draws, settings)[1]):
            info["caution"] = _ROUGH
        for step in range(max(actives.size // settings.ess, 1), 0, -1):
            of_variances, of_loci = self._more(
                {k: v[:, ::step] for k, v in draws.items()}, settings
            )
            if not of_variances and (rough or not of_loci):
                break
        draws, actives = {k: v[:, ::step] for k, v in draws.items()}, actives[:, ::step]
        if work:
            draws |= self._complete(draws, actives, work, update)
        polygenic = (draws["theta"] * self._model.theta_units)[..., : len(self._model.terms)]
        named = {
            name: (("chain", "draw", *axes), draws.pop(name)) for name, axes in VARIABLES.items()
        }
        return Chains(
            draws, info, named=named | {POLYGENIC: (("chain", "draw", "term"), polygenic)}
        )

    def _pilot(self) -> Mode:
        """Tune the loci's moves. Gives the mode of θ once the clear loci's values are known."""
        model, moves, rng, active = self._model, self._moves, self._rng, Active()
        theta = model.full_prior(model.full_prior.start[None])[1][0]
        for last in (False, True):
            regression = self._background.solve(theta).regression
            active = moves.explore(regression, active, rng, pairs=last)
            known = regression.effects(active) @ active.over_lines(self._loci)
            rest = model.less(known * np.sqrt(model.variance_unit))
            search = last and str(model.extras.prior).casefold() != "default"
            mode = find_mode(model.full_prior, rest.full_likelihood, search)
            theta = mode.theta
        return mode

    def _warm(self, settings: Settings) -> list[Chain]:
        mode, rng, moves = self._pilot(), self._rng, self._moves
        self._proposals = LearnedProposals(mode.point, mode.root, self._model.prior.logs)
        starts = mode.scatter(rng.standard_normal((CHAINS, len(mode.point))))

        def start(job: tuple[np.ndarray, np.random.Generator]) -> Chain:
            chain = Chain(self._background, moves, self._model.full_prior, self._proposals, *job)
            chain.settle(6)
            return chain

        chains = cores.spread(start, zip(starts, rng.spawn(CHAINS), strict=True))
        self._visits: list[Visit] = []
        for share in (1, 2):
            sweeps = share * int(4 * len(mode.point) + min(settings.ess, 2000) / 80)
            runs = cores.spread(methodcaller("run", sweeps, learning=True), chains)
            self._learn(chains, [run[5:] for run in runs])
            moves.learn(
                np.mean([own for chain in chains for own in chain.wanted], axis=0, dtype=float)
            )
            for chain in chains:
                chain.accepted.clear()
        return chains

    def _learn(self, chains: list[Chain], runs: Sequence[Sequence[Visit]]) -> None:
        self._visits += [visit for run in runs for visit in run]
        points, acceptance = np.array([visit.point for visit in self._visits]), _acceptance(chains)
        counts = np.array([len(visit.active.loci) for visit in self._visits])
        self._proposals.learn(points, counts, acceptance)
        for chain in chains:
            chain.steps = 1 + (acceptance < 0.55)
        self._moves.favour([visit.active for visit in self._visits])

    def _run(
        self, chains: list[Chain], settings: Settings, update: Update
    ) -> tuple[Draws, np.ndarray]:
        """Chains × sweeps of the draws and of the active loci, once they have converged."""
        draws: Draws = {}
        actives, wanted = np.empty((CHAINS, 0), object), max(int(0.28 * settings.ess), 30)
        while wanted:
            if actives.size + CHAINS * wanted > (
                most := settings.most_draws or _SWEEPS_A_DRAW * settings.limit
            ):
                raise ConvergenceError(
                    f"The chains of the large loci would not converge in {most:,} sweeps, so there "
                    "is no result. Ask for a lower ess, or allow more draws."
                )
            update(actives.size, 1.4 * max(actives.size + CHAINS * wanted, 2 * settings.ess))
            runs = cores.spread(methodcaller("run", wanted), chains)
            self._learn(chains, runs)
            new = self._draws([visit for run in runs for visit in run])
            for name, rows in as_chains(new, (CHAINS, wanted)).items():
                draws[name] = np.hstack([draws[name], rows]) if name in draws else rows
            actives = np.hstack([actives, [[visit.active for visit in run] for run in runs]])
            of_variances, of_loci = self._more(draws, settings)
            of_loci *= actives.size < _PATIENCE * max(settings.ess, 100)
            wanted = min(max(of_variances, of_loci), actives.shape[1] // 2)
        return draws, actives

    def _draws(self, visits: Sequence[Visit]) -> Draws:
        model, size = self._model, np.sqrt(self._model.variance_unit)
        states = ((visit.active, size * visit.effects) for visit in visits)
        draws = variables_of(self._loci, states, model.prior_scale, self._rng)
        thetas = np.array([visit.theta for visit in visits])
        polygenic = thetas[:, : len(model.terms)] * model.variance_unit
        return draws | {
            "point": np.array([visit.point for visit in visits]),
            "theta": thetas,
            "variances": self._loci.variances(LociDraws.of(draws), polygenic),
        }

    def _more(self, draws: Draws, settings: Settings) -> tuple[int, int]:
        """How many further sweeps each chain should need: for the variances and parameters, and for
        the number of loci and their interactions' variance."""
        variances, place = draws["variances"], self._loci.place
        main = [np.delete(variances, place, axis=2), draws["theta"][..., variances.shape[2] :]]
        of_loci = np.dstack([draws[COUNT], variances[..., place]])
        fewer = replace(settings, ess=max(50, int(LOCI_SHARE * settings.ess)))
        return (
            more_draws(np.dstack(main), settings),
            more_draws(of_loci, fewer) if np.ptp(of_loci, axis=(0, 1)).any() else 0,
        )

    def _audit(self, thetas: np.ndarray, actives: np.ndarray) -> float:
        """The error of single precision in log-likelihood ratios, from the draws with the least
        noise to those with the most. Raises `FactorisationError` if it is too large."""
        model, rows = self._model, np.vstack(list(thetas))
        explained = rows[:, : len(model.terms)] * [term.scale for term in model.terms]
        noise = explained[:, len(model.layout.kernel_terms) :].sum(axis=1) / explained.sum(axis=1)

        def error(place: int) -> float:
            single, exact = (own.solve(rows[place]) for own in (self._background, self._exact))
            return single.loglik(actives.flat[place]) - exact.loglik(actives.flat[place])

        tested = np.argsort(noise)[np.linspace(0, len(rows) - 1, 5, dtype=int)]
        if not (found := float(np.ptp(cores.spread(error, tested)))) < TOLERANCE:
            raise FactorisationError("Single precision is too coarse for this posterior.")
        return found

    def _complete(self, draws: Draws, actives: np.ndarray, work: _Work, update: Update) -> Draws:
        """Chains × draws of what `work` gives for blocks of them."""
        self._background.prepare()
        rows = as_rows(draws)
        blocks = np.array_split(np.arange(actives.size), -(-actives.size // 32))

        def block(job: tuple[np.ndarray, Any]) -> Draws:
            some, rng = job
            return work({k: v[some] for k, v in rows.items()}, list(actives.flat[some]), rng)

        done = []
        for own in cores.stream(block, zip(blocks, self._rng.spawn(len(blocks)), strict=True)):
            done.append(own)
            update(2.5 + len(done) / len(blocks), 3.5)
        return as_chains(end_to_end(done), actives.shape)


def _acceptance(chains: Sequence[Chain]) -> float:
    return float(np.mean([own for chain in chains for own in chain.accepted]))
