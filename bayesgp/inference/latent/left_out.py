"""Under a family: the density of each line's records given the other lines', from a fit's draws.

At one draw, the variances, the fixed effects, the layout's effects the trials' scales and any large
loci are held. The terms' sum r in a cell is integrated out. The cell's records stand as the normal
t = r + g/D, with the variance 1/D, where g and D are their slope and curvature. That is exact for
normal records. For others it is the leave-one-out approximation of expectation propagation (Vehtari
et al. 2016).

A unit's t is the weighted mean of its cells', and has some noise N about its value x. With
V = K + N, the other lines give a line's own t the covariance

    C = (its block of V⁻¹)⁻¹    and the error    C V⁻¹(t - E x).

C's Cholesky factor takes a line's units one after another. Each unit's real records are then
integrated over the normal that this leaves for its value.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import logsumexp

from bayesgp import cores
from bayesgp.errors import InputError
from bayesgp.inference.chains import Draws, end_to_end
from bayesgp.inference.latent.family import typical_curvature
from bayesgp.linalg.matrices import members_of
from bayesgp.linalg.packed import Packed
from bayesgp.model.blocks import LAYOUT_EFFECT
from bayesgp.model.definition import Definition
from bayesgp.model.loci import POLYGENIC, LociDraws

_AT_ONCE, _TYPICAL = 32, 200  # draws: in a job; behind the records' mean curvature
_UNIT_NODES, _CELL_NODES = 11, 5

type _Normal = tuple[np.ndarray, np.ndarray]  # means and variances


def left_out(model: Definition, draws: Draws, rng: np.random.Generator) -> Draws:
    """Draws × phenotyped lines of `pointwise`, that log density; and of `replicate`, the mean of
    records that are drawn from it. The pooled `draws` hold `variances`, `fixed`, `predictor` and
    the PyMC model's parameters."""
    count = len(draws["predictor"])
    blocks = np.array_split(np.arange(count), -(-count // _AT_ONCE))
    jobs = zip(blocks, rng.spawn(len(blocks)), strict=True)
    with cores.one_blas_thread():
        return end_to_end(cores.spread(_LeftOut(model, draws), jobs))


def line_means(model: Definition, records: np.ndarray) -> np.ndarray:
    """Each phenotyped line's mean, for rows of `records`. A count is taken over its size."""
    members = members_of(np.unique(model.line, return_inverse=True)[1])
    return records / model.family.size @ members.T / members.sum(axis=1)


class _LeftOut:
    def __init__(self, model: Definition, draws: Draws) -> None:
        self._model, self._layout, self._family, self._draws = (
            model,
            model.layout,
            model.family,
            draws,
        )
        layout, self._variances = model.layout, draws.get(POLYGENIC, draws["variances"])
        blocks, records = model.blocks, slice(len(layout.line))
        self._laid_out = blocks.design[records] if blocks and blocks.kinds else None
        self._predictor = draws["predictor"][:, records]
        if self._laid_out is not None and LAYOUT_EFFECT not in draws:
            raise InputError("This fit did not keep the effects of its layout. Fit it again.")
        self._points = model.family.points(draws, len(self._variances))
        self._known = model.loci.total(LociDraws.of(draws)) if model.loci else None
        self._first = np.unique(layout.cell, return_index=True)[1]
        self._cell_unit = layout.unit[self._first]
        line = np.unique(layout.unit_line, return_inverse=True)[1]
        self._group = layout.environment if model.plain_trials else layout.group
        self._to_cells, self._to_units, self._to_lines, self._to_groups = map(
            members_of, (layout.cell, self._cell_unit, line, self._group)
        )
        counts, first = np.bincount(line), np.unique(line, return_index=True)[1]
        self._blocks = [first[counts == size, None] + np.arange(size) for size in np.unique(counts)]
        self._packed, self._stack = Packed(len(line)), layout.stack()
        some = np.arange(0, len(self._points), -(-len(self._points) // _TYPICAL))
        curvatures = self._family.derivatives(
            self._predictor[some].astype(float), **self._at(some)
        )[2]
        self._weight = typical_curvature(curvatures)
        self._weight /= (self._to_groups @ abs(curvatures).mean(axis=0))[self._group]

    def __call__(self, job: tuple[np.ndarray, np.random.Generator]) -> Draws:
        (some, rng), layout, family = job, self._layout, self._family
        predictor, held, given = self._predictor[some], self._held(some), self._at(some)
        _, slopes, curvatures = family.derivatives(predictor.astype(float), **given)
        scale, means = self._scale(some)
        held = means + scale * (held - means)
        weight = self._weight * (abs(curvatures) @ self._to_groups.T)[:, self._group] * scale**2
        spread = 1 / (weight @ self._to_cells.T)
        cells = ((predictor - held) / scale)[:, self._first]
        cells += spread * (scale * slopes @ self._to_cells.T)
        of_cells = self._variances[some, len(self._stack), None] * layout.cell_term
        noise = 1 / (1 / (spread + of_cells) @ self._to_units.T)
        units = noise * (cells / (spread + of_cells) @ self._to_units.T)
        each = [self._others(*draw, rng) for draw in zip(some, units, noise, strict=True)]
        mean, variance, new = np.swapaxes(each, 0, 1)

        def of_records(sums: np.ndarray) -> np.ndarray:
            return (
                family.log_density(held + scale * sums[:, layout.cell], **given) @ self._to_cells.T
            )

        def of_units(values: np.ndarray) -> np.ndarray:
            values = values[:, self._cell_unit]
            if not layout.cell_term:
                return of_records(values) @ self._to_units.T
            prior, site = (values, of_cells), (cells, spread)
            return _integral(of_records, prior, site, _CELL_NODES) @ self._to_units.T

        if len(layout.unit) == len(layout.unit_line):
            at = held + scale * mean[:, layout.unit], scale**2 * variance[:, layout.unit]
            densities = family.integrated(*at, **given)[0] @ self._to_cells.T
        else:
            densities = _integral(of_units, (mean, variance), (units, noise), _UNIT_NODES)
        sums = rng.normal(new[:, self._cell_unit], np.sqrt(of_cells))
        records = family.draw(held + scale * sums[:, layout.cell], rng=rng, **given)
        return {
            "pointwise": densities @ self._to_lines.T,
            "replicate": line_means(self._model, records),
        }

    def _at(self, some: np.ndarray) -> dict[str, Any]:
        """`sigma` and the family's parameters at `some` draws."""
        layout = self._layout
        residual = self._variances[some][:, len(self._stack) + layout.cell_term + layout.group]
        if "trial_residual" in self._draws:
            residual = self._draws["trial_residual"][some][:, layout.environment]
        return {
            "sigma": np.sqrt(residual / layout.weight),
            **self._family.values(self._points[some]),
        }

    def _scale(self, some: np.ndarray) -> list[Any]:
        """Each record's trial's scale, and the mean that this does not multiply."""
        if not self._model.plain_trials:
            return [1, 0]
        return [self._draws[n][some][:, self._layout.environment] for n in ("trial_scale", "fixed")]

    def _held(self, some: np.ndarray) -> np.ndarray:
        """The part of the predictors that is not integrated out, before any scales."""
        design = self._model.design
        held = self._draws["fixed"][some] * design.scales @ design.matrix.T
        if self._laid_out is not None:
            held += self._draws[LAYOUT_EFFECT][some] @ self._laid_out.T
        return held if self._known is None else held + self._known[some][:, self._layout.line]

    def _others(
        self, draw: int, normals: np.ndarray, noise: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Each x's mean and variance, given the other lines and the line's earlier units; and a
        draw of it given the other lines alone."""
        packed, layout, stack = self._packed, self._layout, self._stack
        if values := {name: self._draws[name][draw] for name in layout.values}:
            stack = layout.at(values).stack(known=stack)
        factor = self._variances[draw, : len(stack)] @ stack
        factor[packed.diagonal] += noise
        packed.factorise(factor)
        dual, inverse = packed.solve(factor, normals[None])[0], packed.inverse(factor)
        found = np.empty((3, packed.n))
        for units in self._blocks:
            rows, columns = units[:, :, None], units[:, None]
            places = packed.place(np.maximum(rows, columns), np.minimum(rows, columns))
            root = np.linalg.cholesky(covariance := np.linalg.inv(inverse[places]))
            pivots, white = np.diagonal(root, axis1=1, axis2=2), np.vecmat(dual[units], root)
            sizes, axes = np.linalg.eigh(covariance - noise[rows] * (rows == columns))
            new = np.matvec(axes, rng.normal(0, np.sqrt(abs(sizes)))) - np.matvec(root, white)
            variance = np.maximum(pivots**2 - noise[units], 1e-10 * noise[units])
            found[:, units] = normals[units] - pivots * white, variance, normals[units] + new
        return found


def _integral(
    log_density: Callable[[np.ndarray], np.ndarray], prior: _Normal, site: _Normal, nodes: int
) -> np.ndarray:
    """log ∫ exp(`log_density`) over a normal `prior`. A Gauss-Hermite rule lies over that times the
    normal `site` which stands for the density."""
    (mean, variance), logs = prior, []
    share = variance / (variance + site[1])
    places, weights = np.polynomial.hermite_e.hermegauss(nodes)
    for place, weight in zip(places, weights / weights.sum(), strict=True):
        step = share * (site[0] - mean) + np.sqrt(share * site[1]) * place
        ratio = (place**2 - step**2 / variance + np.log(share * site[1] / variance)) / 2
        logs.append(np.log(weight) + ratio + log_density(mean + step))
    return logsumexp(logs, axis=0)
