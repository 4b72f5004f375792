"""The record side of a family: records that are independent given their predictors.

The effects are the fixed ones, as departures from least squares in standard units, and then the
family's point φ. So thresholds move along with the lines' values, as fixed effects do.

A cell's own effect is held as ζ, its standardised departure from a normal approximation to its
conditional. If the records' log density has the slope γ(v) = γ⁰ - Bv in that effect at zero, where
v is (x, effects), and the curvature W, then

    c = k r γ(v) + √k ζ,    k = 1 / (1/σ²_cell + rW).

Here r follows the residual variance. Any B, γ⁰ and W give the same posterior.

Where the trials have scales, all this is on the common one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import eigh

from bayesgp.families.numerical import Gradient
from bayesgp.families.parameter import by_entry
from bayesgp.inference.chains import Draws
from bayesgp.inference.latent.guide import joined
from bayesgp.inference.latent.scale_moves import ScaleMoves, Scales
from bayesgp.inference.latent.sides import Latent, Slope
from bayesgp.linalg.matrices import members_of
from bayesgp.model.definition import Definition

_TRUSTED = 0.6  # of a unit's rough value, at the start
_EXPLAINED = 0.6  # the share of φ's curvature that x may then take up
_WATCHED = 0.4  # the share of `ess` that φ and the fixed effects must reach
_WATCHED_TRIALS = 0.1  # the same for each trial's scale
_SCALE_STEP = 3.0  # over the root of the number of records
_FEW, _HERITABLE = 300, 1.5  # records, and variance of x; else three classes hold the scale well
_WIDER = 2.0  # SDs
_STEP = 1e-4  # of differences in φ
_LEAST_WEIGHT = 0.25  # of a record's mean absolute curvature; an outlier's own may be negative


@dataclass(frozen=True, eq=False)
class _Cells:
    """γ⁰, B and W at some `residual` variance; r is that over the present one, to a `power`."""

    slope: np.ndarray
    lift: sparse.csr_array
    curvature: np.ndarray
    residual: float
    power: float


class State(NamedTuple):
    """The `cells`' ζ, with no columns if they have no effects; and any `scales` of the trials."""

    cells: np.ndarray
    scales: Scales | None


class FamilyRecords:
    """A `ScaledSide`.

    Any `further` columns follow the design's, and their effects have a flat prior here.
    """

    def __init__(self, model: Definition, further: sparse.csr_array | None = None) -> None:
        self._model, self._layout, self._family = model, model.layout, model.plot_family
        self._plots = plots = model.plots
        further = sparse.csr_array((len(plots.trial), 0)) if further is None else further
        self._size, self._to_cells = np.sqrt(model.variance_unit), plots.cell_sums
        self._fixed = len(model.offsets) + further.shape[1]
        self._rows = sparse.hstack([plots.of_units, plots.design, further], format="csr")
        self._base = plots.design @ model.offsets
        means, sds = model.fixed_prior or (model.offsets, np.full(len(model.offsets), np.inf))
        flat = np.zeros(further.shape[1])
        self._offsets = np.append(model.offsets / self._size, flat)
        self._prior_mean = np.r_[(means - model.offsets) / self._size, flat, self._family.start]
        self._prior_precision = np.r_[(self._size / sds) ** 2, flat, self._family.spread**-2.0]
        cells = self._to_cells.shape[0] * model.layout.cell_term
        lift = sparse.csr_array((cells, self._rows.shape[1] + len(self._family.start)))
        self._cells = _Cells(np.zeros(cells), lift, np.zeros(cells), 1.0, 0.0)
        powers = by_entry(self._family.parameters, "power") * model.layout.cell_term
        self._powers = np.append(np.zeros(self._fixed), powers)
        self.scale_step = 0.0
        self._weight: np.ndarray | None = None
        example = self._family.named(self._family.start[None])
        self.named: Mapping[str, tuple[str, ...]] = {
            name: self._family.axes.get(name, (f"{name}_dim_0",) * (rows.ndim - 1))
            for name, rows in example.items()
        }
        self.labels: Mapping[str, Any] = self._family.labels
        self.watched: Mapping[str, float] = dict.fromkeys([*self.named, "fixed"], _WATCHED)
        self._trials = ScaleMoves(model) if model.plain_trials else None
        if self._trials:
            self.named = {**self.named, **self._trials.of.axes}
            self.labels = {**self.labels, **self._trials.of.labels}
            self.watched = {**self.watched, "trial_scale": _WATCHED_TRIALS}

    def start(self, chains: int, rng: np.random.Generator) -> tuple[State, Latent]:
        model, to_units = self._model, members_of(self._layout.unit)
        scales = self._trials.start(chains) if self._trials else None
        common = model.residuals / (scales.of_effects[0, : len(model.records)] if scales else 1)
        means = (to_units @ common) / to_units.sum(axis=1)
        effects = np.append(np.zeros(self._fixed), model.family.guess())
        noise = model.prior(model.prior.start[None])[1][0, len(self._layout.kernel_terms) :]
        if scales and not self._family.two_scales:  # the units are those of the wider trials
            left, freedom = common - means[self._layout.unit], len(common) - len(means)
            noise *= (left @ left + common.var()) / (freedom + 2) / noise.sum()
        effects += self._powers * np.log(noise[-1])
        rows = (np.tile(own, (chains, 1)) for own in (_TRUSTED * means, effects, noise))
        return State(np.zeros((chains, len(self._cells.slope))), scales), Latent(*rows)

    @np.errstate(all="ignore")  # a draw that overflows is refused
    def log_density(self, state: State, latent: Latent) -> Slope:
        cells, shrinkage, spread = self._cell_effects(state, latent)
        each, slopes, _, of_point = self._family.gradient(
            *self._records(state, latent, cells), self._point(latent)
        )
        slopes, left = slopes * self._size, self._prior_mean - self._effects(latent)
        value = each.sum(axis=1) - left**2 @ self._prior_precision / 2
        if state.scales:
            slopes *= state.scales.of_effects
        gradient = np.hstack([slopes @ self._rows, of_point])
        if state.scales:  # they do not multiply the trials' means
            logs = state.scales.logs[..., -1]
            gradient[:, latent.values.shape[1] :][:, : logs.shape[1]] /= np.exp(logs)
        if self._layout.cell_term:
            variance = latent.noise[:, :1]
            value -= np.sum(cells**2 / variance + np.log(variance / spread**2), axis=1) / 2
            gradient -= (
                shrinkage * (slopes @ self._to_cells.T - cells / variance)
            ) @ self._cells.lift
        of_values, of_effects = np.hsplit(gradient, [latent.values.shape[1]])
        return Slope(value, of_values, of_effects + left * self._prior_precision)

    def step(self, state: State, latent: Latent, rng: np.random.Generator) -> State:
        """Given all else the cells are independent, so each takes or refuses a fresh ζ alone. Then
        the trials' scales move."""
        cells, scales = state
        if self._layout.cell_term:
            fresh = rng.standard_normal(cells.shape)
            old, new = (self._of_cells(State(z, scales), latent) + z**2 / 2 for z in (cells, fresh))
            cells = np.where(new - old + rng.standard_exponential(cells.shape) > 0, fresh, cells)
        if self._trials and scales:
            alike, means = State(cells, None), self._means(latent)
            predictor, sigma = self._records(alike, latent, self._cell_effects(alike, latent)[0])

            def gradient(effects: np.ndarray, wider: np.ndarray) -> Gradient:
                return self._family.gradient(means + effects, sigma * wider, self._point(latent))

            scales = self._trials.step(scales, predictor - means, gradient, rng)
        return State(cells, scales)

    def rescaled(
        self, state: State, old: Latent, new: Latent, logs: np.ndarray
    ) -> tuple[State, Latent, np.ndarray]:
        """The effects are multiplied, and so are the thresholds, whose logs φ holds."""
        fixed, point = np.hsplit(old.effects, [self._fixed])
        fixed = np.exp(logs) * (fixed + self._offsets) - self._offsets
        new = replace(new, effects=np.hstack([fixed, point + logs]))
        jacobian = self._fixed * logs[:, 0]
        if not self._layout.cell_term:
            return state, new, jacobian
        cells, _, before = self._cell_effects(state, old)
        held, _, after = self._cell_effects(state, new)
        growth = np.sqrt(new.noise[:, :1] / old.noise[:, :1])
        moved = state._replace(cells=state.cells + (growth * cells - held) / after)
        return moved, new, jacobian + np.log(growth * before / after).sum(axis=1)

    def tune(self, states: Sequence[State], latents: Sequence[Latent]) -> np.ndarray:
        """The records' mean curvature, with the cells' effects integrated out."""
        latent, family, size = joined(latents), self._family, self._size
        each = [own.scales for own in states if own.scales]
        scales = Scales(*map(np.concatenate, zip(*each, strict=True))) if each else None
        state = State(np.vstack([own.cells for own in states]), scales)
        cells = self._cell_effects(state, latent)[0]
        if family.residual and (
            len(family.outcomes) == 2 or len(family.y) < _FEW or latent.values.var() > _HERITABLE
        ):
            self.scale_step = _SCALE_STEP / np.sqrt(len(family.y))
        (at, sigma), point = self._records(state, latent, cells), self._point(latent)
        _, slopes, curvatures = family.derivatives(at, sigma, **family.values(point))
        weight, count = self._steadied(curvatures, at, sigma, point) * size**2, point.shape[1]
        _, here, _, of_point = family.gradient(at, sigma, point)
        across, among = np.empty((len(weight), count)), np.empty((count, count))
        for place, step in enumerate(_STEP * np.eye(count)):
            _, moved, _, of_moved = family.gradient(at, sigma, point + step)
            across[:, place] = (here - moved).mean(axis=0) * size / _STEP
            among[place] = (of_point - of_moved).mean(axis=0) / _STEP
        pull = (
            of_point
            + (self._prior_mean - self._effects(latent))[:, self._fixed :] / family.spread**2
        )
        damping = abs(pull.mean(axis=0))  # keeps each step of φ under 1
        if not all(np.isfinite(own).all() for own in (across.T / weight @ across, among)):
            raise np.linalg.LinAlgError("the curvature is not finite")
        among = _positive(among) + np.diag(family.spread**-2.0)
        explained = eigh(across.T / weight @ across, among)[0][-1] if count else 0
        if explained > 1:  # the density is not log-concave, and yet the whole must be positive
            across *= np.sqrt(_EXPLAINED / explained)
        rows = sparse.hstack([self._rows, across / weight[:, None]], format="csr")
        trust = 1 / np.maximum(weight / size**2 * at.var(axis=0), 1)
        if scales:
            scale, own = scales.of_effects.mean(axis=0), np.zeros(rows.shape[1])
            own[latent.values.shape[1] :][: scales.logs.shape[1]] = own[len(own) - count :] = 1
            rows = sparse.csr_array(rows * (1 - own) + rows * own / scale[:, None])
            weight, slopes = weight * scale**2, slopes * scale
        matrix, fixed = (
            (rows.T @ sparse.diags_array(weight) @ rows).toarray(),
            latent.values.shape[1] + np.arange(self._fixed),
        )
        matrix[fixed, fixed] += self._prior_precision[: self._fixed]
        matrix[len(matrix) - count :, len(matrix) - count :] = among + np.diag(damping)
        if self._layout.cell_term:
            # A curvature does not hold over draws that spread further than it allows.
            trusted = weight * trust
            lift = self._to_cells @ sparse.diags_array(trusted) @ rows
            curvature = self._to_cells @ trusted
            slope = self._to_cells @ slopes.mean(axis=0) * size + curvature * cells.mean(axis=0)
            slope += lift @ np.append(latent.values.mean(axis=0), latent.effects.mean(axis=0))
            along = point - self._powers[self._fixed :] * np.log(1.05**2)
            wider = family.derivatives(at, 1.05 * sigma, **family.values(along))[2]
            power = np.log(abs(curvatures).sum() / abs(wider).sum()) / np.log(1.05**2)
            self._cells = _Cells(slope, lift, curvature, latent.noise[:, 1:].mean(), power)
            shrinkage = 1 / (1 / latent.noise[:, 0].mean() + curvature)
            matrix -= (lift.T @ (sparse.diags_array(shrinkage) @ lift)).toarray()
        return matrix

    def draws(self, state: State, latent: Latent, rng: np.random.Generator) -> Draws:
        model, cells = self._model, self._cell_effects(state, latent)[0]
        fixed = (
            model.offsets + self._size * latent.effects[:, : len(model.offsets)]
        ) / model.design.scales
        predictor = self._records(state, latent, cells)[0]
        draws = {"fixed": fixed, "predictor": predictor.astype(np.float32)}
        if self._trials and state.scales:
            draws |= self._trials.draws(state.scales, latent.noise[:, -1:])
        if self._layout.own_place is not None:
            draws["cells"] = cells[:, : self._layout.cell.max() + 1] * self._size
        return draws | self._family.named(self._point(latent))

    def _steadied(self, curvatures: np.ndarray, *draws: np.ndarray) -> np.ndarray:
        """Each record's curvature, from draws of it and of (predictor, σ, φ). An end class has none
        in draws that keep clear of its threshold, and then the next draws would cross it far. So
        the density is also smoothed beyond the draws, and the last answer counts for half. That
        would lag behind a residual variance that is free."""
        if not self._family.residual:
            return typical_curvature(curvatures)
        at, sigma, point = draws
        wider = at.mean(axis=0), _WIDER**2 * at.var(axis=0), np.median(sigma, axis=0)
        smoothed = self._family.integrated(*wider, **self._family.values(point.mean(axis=0)))[2]
        weight = np.fmax(typical_curvature(curvatures), smoothed)
        self._weight = weight if self._weight is None else (weight + self._weight) / 2
        return self._weight

    def _of_cells(self, state: State, latent: Latent) -> np.ndarray:
        """The log density of each cell's records and its ζ, less log 1/√2π."""
        cells, _, spread = self._cell_effects(state, latent)
        values = self._family.values(self._point(latent))
        records = self._family.log_density(*self._records(state, latent, cells), **values)
        records = records @ self._to_cells.T
        return (
            records - (cells**2 / latent.noise[:, :1] + np.log(latent.noise[:, :1] / spread**2)) / 2
        )

    def _cell_effects(self, state: State, latent: Latent) -> tuple[np.ndarray, Any, Any]:
        """c, kr and √k."""
        if not self._layout.cell_term:
            return state.cells, None, None
        own = self._cells
        ratio = (own.residual / latent.noise[:, 1:].mean(axis=1, keepdims=True)) ** own.power
        variance = 1 / (1 / latent.noise[:, :1] + ratio * own.curvature)
        slope = own.slope - np.hstack([latent.values, latent.effects]) @ own.lift.T
        shrinkage, spread = variance * ratio, np.sqrt(variance)
        return shrinkage * slope + spread * state.cells, shrinkage, spread

    def _records(
        self, state: State, latent: Latent, cells: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Chains × records of the predictor and of σ, in the link's own units."""
        total = np.hstack([latent.values, latent.effects[:, : self._fixed]]) @ self._rows.T
        if self._layout.cell_term:
            total = total + cells.take(self._plots.cell, axis=1)
        predictor, sigma = self._base + self._size * total, self._sigma(latent)
        if not (scales := state.scales):
            return predictor, sigma
        means = self._means(latent)
        return means + scales.of_effects * (predictor - means), sigma * scales.of_sigma

    def _means(self, latent: Latent) -> np.ndarray:
        """Those of the records' trials."""
        trials = slice(len(self._layout.environments))
        means = self._model.offsets[trials] + self._size * latent.effects[:, trials]
        return means.take(self._plots.trial, axis=1)

    def _sigma(self, latent: Latent) -> np.ndarray:
        plots = self._plots
        sizes = self._size * np.sqrt(latent.noise[:, int(self._layout.cell_term) :])
        sizes = sizes if sizes.shape[1] == 1 else sizes[:, plots.group]
        return sizes if (plots.weight == 1).all() else sizes / np.sqrt(plots.weight)

    def _point(self, latent: Latent) -> np.ndarray:
        return self._effects(latent)[:, self._fixed :]

    def _effects(self, latent: Latent) -> np.ndarray:
        """Those that the sampler moves, without the powers of σ² in φ."""
        residuals = latent.noise[:, int(self._layout.cell_term) :]
        return latent.effects - self._powers * np.log(residuals).mean(axis=1, keepdims=True)


def typical_curvature(curvatures: np.ndarray) -> np.ndarray:
    """A positive curvature for each record, from draws × records of minus its second derivative."""
    return np.maximum(curvatures.mean(axis=0), _LEAST_WEIGHT * abs(curvatures).mean(axis=0)) + 1e-12


def _positive(matrix: np.ndarray) -> np.ndarray:
    """Its symmetric part, without its negative eigenvalues."""
    sizes, axes = np.linalg.eigh((matrix + matrix.T) / 2)
    return axes * np.maximum(sizes, 0) @ axes.T
