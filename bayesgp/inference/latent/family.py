"""The record side of a family: records that are independent given their predictors.

The effects are the fixed ones, as departures from least squares in standard units, and then the
family's point φ. So thresholds move along with the lines' values, as fixed effects do.

A cell's own effect is held as ζ, its standardised departure from a normal approximation to its
conditional. If the records' log density has the slope γ(v) = γ⁰ - Bv in that effect at zero, where
v is (x, effects), and the curvature W, then

    c = k r γ(v) + √k ζ,    k = 1 / (1/σ²_cell + rW).

Here r follows the residual variance. Any B, γ⁰ and W give the same posterior.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import eigh

from bayesgp.inference.chains import Draws
from bayesgp.inference.latent.guide import joined
from bayesgp.inference.latent.sides import Latent, Slope
from bayesgp.linalg.matrices import members_of
from bayesgp.model.definition import Definition

_TRUSTED = 0.6  # of a unit's rough value, at the start
_EXPLAINED = 0.6  # the share of φ's curvature that x may then take up
_WATCHED = 0.4  # the share of `ess` that φ and the fixed effects must reach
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


class FamilyRecords:
    """A `ScaledSide` whose state is the cells' ζ. It has no columns if they have no effects.

    Any `further` columns follow the design's, and their effects have a flat prior here.
    """

    def __init__(self, model: Definition, further: sparse.csr_array | None = None) -> None:
        self._model, self._layout, self._family = model, model.layout, model.family
        further = sparse.csr_array((len(model.records), 0)) if further is None else further
        self._size, self._fixed = (
            np.sqrt(model.variance_unit),
            len(model.offsets) + further.shape[1],
        )
        self._to_units, self._to_cells = (
            members_of(model.layout.unit),
            members_of(model.layout.cell),
        )
        self._rows = sparse.hstack([self._to_units.T, model.design.matrix, further], format="csr")
        self._base = model.design.matrix @ model.offsets
        means, sds = model.fixed_prior or (model.offsets, np.full(len(model.offsets), np.inf))
        flat = np.zeros(further.shape[1])
        self._prior_mean = np.r_[(means - model.offsets) / self._size, flat, self._family.start]
        self._prior_precision = np.r_[(self._size / sds) ** 2, flat, self._family.spread**-2.0]
        cells = self._to_cells.shape[0] * model.layout.cell_term
        lift = sparse.csr_array((cells, self._rows.shape[1] + len(self._family.start)))
        self._cells = _Cells(np.zeros(cells), lift, np.zeros(cells), 1.0, 0.0)
        self.scale_step = 0.0
        self._weight: np.ndarray | None = None
        example = self._family.named(self._family.start[None])
        self.named: Mapping[str, tuple[str, ...]] = {
            name: self._family.axes.get(name, (f"{name}_dim_0",) * (rows.ndim - 1))
            for name, rows in example.items()
        }
        self.labels: Mapping[str, Any] = self._family.labels
        self.watched: Mapping[str, float] = dict.fromkeys([*self.named, "fixed"], _WATCHED)

    def start(self, chains: int, rng: np.random.Generator) -> tuple[np.ndarray, Latent]:
        model, to_units = self._model, self._to_units
        values = _TRUSTED * (to_units @ model.residuals) / to_units.sum(axis=1)
        effects = np.append(np.zeros(self._fixed), self._family.guess())
        noise = model.prior(model.prior.start[None])[1][0, len(self._layout.kernel_terms) :]
        rows = (np.tile(own, (chains, 1)) for own in (values, effects, noise))
        return np.zeros((chains, len(self._cells.slope))), Latent(*rows)

    @np.errstate(all="ignore")  # a draw that overflows is refused
    def log_density(self, state: np.ndarray, latent: Latent) -> Slope:
        cells, shrinkage, spread = self._cell_effects(state, latent)
        each, slopes, _, of_point = self._family.gradient(
            self._predictor(latent, cells), self._sigma(latent), self._point(latent)
        )
        slopes, left = slopes * self._size, self._prior_mean - latent.effects
        value = each.sum(axis=1) - left**2 @ self._prior_precision / 2
        gradient = np.hstack([slopes @ self._rows, of_point])
        if self._layout.cell_term:
            variance = latent.noise[:, :1]
            value -= np.sum(cells**2 / variance + np.log(variance / spread**2), axis=1) / 2
            gradient -= (
                shrinkage * (slopes @ self._to_cells.T - cells / variance)
            ) @ self._cells.lift
        of_values, of_effects = np.hsplit(gradient, [latent.values.shape[1]])
        return Slope(value, of_values, of_effects + left * self._prior_precision)

    def step(self, state: np.ndarray, latent: Latent, rng: np.random.Generator) -> np.ndarray:
        """Given all else the cells are independent, so each takes or refuses a fresh ζ alone."""
        if not self._layout.cell_term:
            return state
        fresh = rng.standard_normal(state.shape)
        old, new = (self._of_cells(own, latent) + own**2 / 2 for own in (state, fresh))
        return np.where(new - old + rng.standard_exponential(state.shape) > 0, fresh, state)

    def scaled(self, effects: np.ndarray, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The fixed effects are multiplied, and so are the thresholds, whose logs φ holds."""
        offsets, effects = self._model.offsets / self._size, effects.copy()
        effects[:, : len(offsets)] = np.exp(logs) * (effects[:, : len(offsets)] + offsets) - offsets
        effects[:, self._fixed :] += logs
        return effects, len(offsets) * logs[:, 0]

    def tune(self, states: Sequence[np.ndarray], latents: Sequence[Latent]) -> np.ndarray:
        """The records' mean curvature, with the cells' effects integrated out."""
        latent, family, size = joined(latents), self._family, self._size
        cells = self._cell_effects(np.vstack(states), latent)[0]
        if family.residual and (
            len(family.outcomes) == 2 or len(family.y) < _FEW or latent.values.var() > _HERITABLE
        ):
            self.scale_step = _SCALE_STEP / np.sqrt(len(family.y))
        at, sigma, point = self._predictor(latent, cells), self._sigma(latent), self._point(latent)
        _, slopes, bends = family.derivatives(at, sigma, **family.values(point))
        weight, count = self._steadied(bends, at, sigma, point) * size**2, point.shape[1]
        _, here, _, of_point = family.gradient(at, sigma, point)
        across, among = np.empty((len(weight), count)), np.empty((count, count))
        for place, step in enumerate(_STEP * np.eye(count)):
            _, moved, _, of_moved = family.gradient(at, sigma, point + step)
            across[:, place] = (here - moved).mean(axis=0) * size / _STEP
            among[place] = (of_point - of_moved).mean(axis=0) / _STEP
        pull = of_point + (self._prior_mean - latent.effects)[:, self._fixed :] / family.spread**2
        damping = abs(pull.mean(axis=0))  # keeps each step of φ under 1
        among = _positive(among) + np.diag(family.spread**-2.0)
        explained = eigh(across.T / weight @ across, among)[0][-1] if count else 0
        if explained > 1:  # the density is not log-concave, and yet the whole must be positive
            across *= np.sqrt(_EXPLAINED / explained)
        rows = sparse.hstack([self._rows, across / weight[:, None]], format="csr")
        matrix, fixed = (
            (rows.T @ sparse.diags_array(weight) @ rows).toarray(),
            latent.values.shape[1] + np.arange(self._fixed),
        )
        matrix[fixed, fixed] += self._prior_precision[: self._fixed]
        matrix[len(matrix) - count :, len(matrix) - count :] = among + np.diag(damping)
        if self._layout.cell_term:
            # A curvature does not hold over draws that spread further than it allows.
            trusted = weight / np.maximum(weight / size**2 * at.var(axis=0), 1)
            lift = self._to_cells @ sparse.diags_array(trusted) @ rows
            curvature = self._to_cells @ trusted
            slope = self._to_cells @ slopes.mean(axis=0) * size + curvature * cells.mean(axis=0)
            slope += lift @ np.append(latent.values.mean(axis=0), latent.effects.mean(axis=0))
            wider = family.derivatives(at, 1.05 * sigma, **family.values(point))[2]
            power = np.log(abs(bends).sum() / abs(wider).sum()) / np.log(1.05**2)
            self._cells = _Cells(slope, lift, curvature, latent.noise[:, 1:].mean(), power)
            shrinkage = 1 / (1 / latent.noise[:, 0].mean() + curvature)
            matrix -= (lift.T @ (sparse.diags_array(shrinkage) @ lift)).toarray()
        return matrix

    def draws(self, state: np.ndarray, latent: Latent, rng: np.random.Generator) -> Draws:
        model, cells = self._model, self._cell_effects(state, latent)[0]
        fixed = (
            model.offsets + self._size * latent.effects[:, : len(model.offsets)]
        ) / model.design.scales
        draws = {"fixed": fixed, "predictor": self._predictor(latent, cells).astype(np.float32)}
        if self._layout.own_place is not None:
            draws["cells"] = cells * self._size
        return draws | self._family.named(self._point(latent))

    def _steadied(self, bends: np.ndarray, *draws: np.ndarray) -> np.ndarray:
        """Each record's curvature, from draws of it and of (predictor, σ, φ). An end class has none
        in draws that keep clear of its threshold, and then the next draws would cross it far. So
        the density is also smoothed beyond the draws, and the last answer counts for half. That
        would lag behind a residual variance that is free."""
        if not self._family.residual:
            return typical_curvature(bends)
        at, sigma, point = draws
        wider = at.mean(axis=0), _WIDER**2 * at.var(axis=0), np.median(sigma, axis=0)
        smoothed = self._family.integrated(*wider, **self._family.values(point.mean(axis=0)))[2]
        weight = np.fmax(typical_curvature(bends), smoothed)
        self._weight = weight if self._weight is None else (weight + self._weight) / 2
        return self._weight

    def _of_cells(self, state: np.ndarray, latent: Latent) -> np.ndarray:
        """The log density of each cell's records and its ζ, less log 1/√2π."""
        cells, _, spread = self._cell_effects(state, latent)
        records = self._each(latent, self._predictor(latent, cells)) @ self._to_cells.T
        return (
            records - (cells**2 / latent.noise[:, :1] + np.log(latent.noise[:, :1] / spread**2)) / 2
        )

    def _cell_effects(self, state: np.ndarray, latent: Latent) -> tuple[np.ndarray, Any, Any]:
        """c, kr and √k."""
        if not self._layout.cell_term:
            return state, None, None
        own = self._cells
        ratio = (own.residual / latent.noise[:, 1:].mean(axis=1, keepdims=True)) ** own.power
        variance = 1 / (1 / latent.noise[:, :1] + ratio * own.curvature)
        slope = own.slope - np.hstack([latent.values, latent.effects]) @ own.lift.T
        shrinkage, spread = variance * ratio, np.sqrt(variance)
        return shrinkage * slope + spread * state, shrinkage, spread

    def _predictor(self, latent: Latent, cells: np.ndarray) -> np.ndarray:
        """Chains × records, in the link's own units."""
        total = np.hstack([latent.values, latent.effects[:, : self._fixed]]) @ self._rows.T
        if self._layout.cell_term:
            total = total + cells.take(self._layout.cell, axis=1)
        return self._base + self._size * total

    def _sigma(self, latent: Latent) -> np.ndarray:
        layout = self._layout
        sizes = self._size * np.sqrt(latent.noise[:, int(layout.cell_term) :])
        sizes = sizes if sizes.shape[1] == 1 else sizes[:, layout.group]
        return sizes if (layout.weight == 1).all() else sizes / np.sqrt(layout.weight)

    def _point(self, latent: Latent) -> np.ndarray:
        return latent.effects[:, self._fixed :]

    def _each(self, latent: Latent, predictor: np.ndarray) -> np.ndarray:
        values = self._family.values(self._point(latent))
        return self._family.log_density(predictor, self._sigma(latent), **values)


def typical_curvature(bends: np.ndarray) -> np.ndarray:
    """A positive curvature for each record, from draws × records of minus its second derivative."""
    return np.maximum(bends.mean(axis=0), _LEAST_WEIGHT * abs(bends).mean(axis=0)) + 1e-12


def _positive(matrix: np.ndarray) -> np.ndarray:
    """Its symmetric part, without its negative eigenvalues."""
    sizes, axes = np.linalg.eigh((matrix + matrix.T) / 2)
    return axes * np.maximum(sizes, 0) @ axes.T
