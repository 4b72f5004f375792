"""A team of chains in the standard coordinates of `guide`, and their warm-up.

The chains target p(θ) L(θ) N(coordinates) w, where L is the guide's likelihood and the weight w is
all that the guide misses. A sweep has three steps.

1. The term's variance takes several steps on p(θ) L(θ), which cost little. The coordinates are
   held, so the values move along with it, and w accepts or refuses the whole journey.
2. The coordinates take a Hamiltonian step, as in `latent.stride`.
3. The record side moves its own state and the noise variances, given the values.

Nothing is factorised. A sweep costs two products with the genotypes, and two more for each kick.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from bayesgp import cores
from bayesgp.inference.chains import Draws
from bayesgp.inference.effects import with_cells
from bayesgp.inference.latent.guide import joined
from bayesgp.inference.latent.sides import Latent, Slope, ThinSide
from bayesgp.inference.latent.stride import Stride
from bayesgp.inference.latent.team import Step, kept_rows
from bayesgp.inference.latent.warm_up import CHAINS
from bayesgp.inference.line_values import Effects, LineValues
from bayesgp.inference.thin.guide import Basis, Guide, Place
from bayesgp.solvers.mixed import MixedModel
from bayesgp.solvers.units import ThinKernel
from bayesgp.terms.additive import Ridge

_MOST_KICKS, _FIRST_ANGLE = 12, 0.75
_JOURNEY = 12  # steps of the variance
_ROUNDS, _SWEEPS = 3, 3  # of the warm-up; and in each round


class ThinWarmUp:
    """Finds the basis for a `model` and a side of its `records`, and gives teams of chains."""

    named: Mapping[str, tuple[str, ...]] = {}
    labels: Mapping[str, Any] = {}
    watched: Mapping[str, float] = {}

    def __init__(self, model: MixedModel, records: ThinSide[Any], rng: np.random.Generator) -> None:
        self.model, self.records, self.line_values = model, records, LineValues(model)
        self._streams, layout = rng.spawn(2), model.layout
        self._owns, self._latents = zip(
            *(records.start(CHAINS // 2, own) for own in self._streams), strict=True
        )
        kernel = ThinKernel(layout.terms[0].kernel, layout.unit_line)
        with cores.blas_for(len(layout.unit_line)):
            count = self._latents[0].effects.shape[1]
            self.basis = Basis(kernel, records.variance, records.in_parts(), count)
        self.others = np.setdiff1d(np.arange(len(layout.centre)), layout.unit_line)
        self.of_others = kernel.whole[self.others]
        known = records.variance * self.basis.sizes / (1 + records.variance * self.basis.sizes)
        self.step = 2.4 / np.sqrt(1 + known @ known / 2)  # in the variance's log

    def teams(self, earlier: Sequence["ThinTeam"] = ()) -> Sequence["ThinTeam"]:
        """Chains that are ready to be kept; with `earlier` ones, those after more tuning."""
        teams = earlier or self._started()
        for done in range(_ROUNDS):
            steps = [*chain(*cores.spread(self._run, teams))]
            if done < _ROUNDS - 1:
                latents, slopes = zip(*cores.spread(ThinTeam.drawn, teams), strict=True)
                guide = self.basis.guide(joined(latents), joined(slopes))
                cores.spread(partial(ThinTeam.follow, guide=guide), teams)
        self.adapt(teams, steps)
        return teams

    def strayed(self, teams: Sequence["ThinTeam"]) -> bool:
        """Whether the chains' steps are so short that the guide may no longer suit them."""
        return any(team.stride.angle < _FIRST_ANGLE / 4 for team in teams)

    def adapt(self, teams: Sequence["ThinTeam"], steps: Sequence[Step], *_: Any) -> None:
        """Fit the tilt to some `steps` of θ, and the strides to their own."""
        moves = np.concatenate([step.new[:, 0] - step.old[:, 0] for step in steps])
        changes = np.nan_to_num(np.concatenate([step.change for step in steps])).clip(-10, 10)
        guide = teams[0].guide
        guide = replace(guide, tilt=guide.tilt + moves @ changes / (moves @ moves + 1e-30))
        for team in teams:
            team.guide = guide
            team.stride.adapt()

    def _started(self) -> list["ThinTeam"]:
        pairs = zip(self._owns, self._latents, strict=True)
        slopes = cores.spread(lambda pair: self.records.log_density(*pair), pairs)
        guide, prior = self.basis.guide(joined(self._latents), joined(slopes)), self.model.prior
        centre = prior(prior.start[None])[1]

        def team(job: tuple[Any, Latent, np.random.Generator]) -> ThinTeam:
            own, latent, rng = job
            thetas = np.insert(latent.noise, 0, self.records.variance, axis=1)
            return ThinTeam(self, guide, prior.start + np.log(thetas / centre), own, rng)

        return cores.spread(team, zip(self._owns, self._latents, self._streams, strict=True))

    def _run(self, team: "ThinTeam") -> list[Step]:
        steps = []
        for _ in range(_SWEEPS):
            steps += team.sweep()[0]
            team.stride.adapt()
        return steps


class ThinTeam:
    """Chains that start from the `guide`, near some `points`, with the record side's `own` state.
    A point holds the logs of θ, each less a constant."""

    def __init__(
        self, of: ThinWarmUp, guide: Guide, points: np.ndarray, own: Any, rng: np.random.Generator
    ) -> None:
        self._of, self._prior, self.guide, self.own, self.rng = of, of.model.prior, guide, own, rng
        self.stride = Stride(_MOST_KICKS, _FIRST_ANGLE)
        self.points = self._journey(self._journey(points))
        coordinates = rng.standard_normal((len(points), guide.size))
        self._place = guide.place(self.thetas[:, :1], coordinates)

    @property
    def thetas(self) -> np.ndarray:
        """Each chain's θ."""
        return self._prior(self.points)[1]

    @np.errstate(all="ignore")  # a proposal that overflows is refused
    def sweep(self) -> tuple[list[Step], np.ndarray]:
        """Take each step once. Gives the move of the variance, and which chains' values moved."""
        guide, old, points = self.guide, self.thetas, self._journey(self.points)
        self._log_weight, new = self._weigh(old, self._place), self._prior(points)[1]
        place = guide.place(new[:, :1], self._place.coordinates)
        accepted, change = self._accept(new, place, 0)
        self.points = np.where(accepted[:, None], points, self.points)
        thetas = self.thetas

        def gradient(coordinates: np.ndarray) -> np.ndarray:
            place = guide.place(thetas[:, :1], coordinates)
            return guide.gradient(thetas[:, :1], place, self._slope(thetas, place))

        coordinates, rest = self.stride.travel(self._place.coordinates, gradient, self.rng)
        moved = self._accept(thetas, guide.place(thetas[:, :1], coordinates), rest)[0]
        self.stride.accepted.append(moved)
        self._move_noise(thetas)
        return [Step(old, new, change, accepted)], moved

    def drawn(self) -> tuple[Latent, Slope]:
        """The present draws, and the records' gradient there."""
        return self._latent(self.thetas, self._place), self._slope(self.thetas, self._place)

    def follow(self, guide: Guide) -> None:
        """In the warm-up: go on under another `guide`, from the same coordinates."""
        self.guide, self._place = guide, guide.place(self.thetas[:, :1], self._place.coordinates)

    def draws(self, means: bool = False) -> Draws:
        """All that the record side keeps, and the draws of `LineValues`. There are no `means`."""
        of, model, place, thetas = self._of, self._of.model, self._place, self.thetas
        draws = of.records.draws(self.own, self._latent(thetas, place), self.rng)
        size, values = model.variance_unit**0.5, np.empty((len(thetas), len(model.layout.centre)))
        nuggets = self.rng.standard_normal((len(thetas), len(of.others)))
        nuggets *= np.sqrt(thetas[:, :1] * of.basis.kernel.nugget)
        values[:, model.layout.unit_line] = place.values
        values[:, of.others] = place.markers @ of.of_others.T + nuggets
        effects = Effects(thetas * size**2, draws["fixed"], [size * values[:, None]])
        if "cells" in draws:
            effects = replace(effects, cells=draws["cells"])
        elif model.layout.own_place is not None:
            effects = with_cells(model, effects, self.rng)
        if isinstance(model.terms[0], Ridge) and model.genome.low_rank:
            draws["marker_effect"] = np.float32(size) * place.markers
        return draws | of.line_values(effects, self.rng)

    def _journey(self, points: np.ndarray) -> np.ndarray:
        def log_density(rows: np.ndarray) -> np.ndarray:
            log_prior, thetas = self._prior(rows)
            return log_prior + self.guide.log_likelihood(thetas[:, :1])

        here, count = log_density(points), len(points)
        for _ in range(_JOURNEY):
            tried = points.copy()
            tried[:, 0] += self._of.step * self.rng.standard_normal(count)
            accepted = (there := log_density(tried)) - here + self.rng.exponential(size=count) > 0
            points, here = (
                np.where(accepted[:, None], tried, points),
                np.where(accepted, there, here),
            )
        return points

    def _move_noise(self, thetas: np.ndarray) -> None:
        def shifted(changes: np.ndarray) -> np.ndarray:
            return self.points + np.insert(changes, 0, 0, axis=1)

        before, latent = self._prior(self.points)[0], self._latent(thetas, self._place)
        self.own, changes = self._of.records.step_with_noise(
            self.own, latent, lambda own: self._prior(shifted(own))[0] - before, self.rng
        )
        self.points = shifted(changes)

    def _accept(self, thetas: np.ndarray, place: Place, rest: Any) -> tuple[np.ndarray, np.ndarray]:
        """Move to a `place`, given the `rest` of the log ratios. Gives which chains did, and the
        changes in log w."""
        change = (log_weight := self._weigh(thetas, place)) - self._log_weight
        accepted = change + rest + self.rng.standard_exponential(len(change)) > 0
        self._log_weight = np.where(accepted, log_weight, self._log_weight)
        self._place = Place(*kept_rows(accepted, place, self._place))
        return accepted, change

    def _weigh(self, thetas: np.ndarray, place: Place) -> np.ndarray:
        log_density = self._of.records.value(self.own, self._latent(thetas, place)) + place.rest
        return log_density - self.guide.log_likelihood(thetas[:, :1])

    def _slope(self, thetas: np.ndarray, place: Place) -> Slope:
        return self._of.records.log_density(self.own, self._latent(thetas, place))

    def _latent(self, thetas: np.ndarray, place: Place) -> Latent:
        return Latent(place.values, place.effects, thetas[:, 1:])
