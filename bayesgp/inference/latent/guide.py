"""The normal approximation to a record side, which guides the sampler.

Let Q be the side's curvature in (x, b), where b are the effects, and g its mean gradient over some
draws with means x̄ and b̄. Under exp(g'v - v'Qv/2), with v the departure from those means,

    b | x ~ N(b̄ + Q_bb⁻¹ g_b + J(x - x̄), Q_bb⁻¹),    J = -Q_bb⁻¹ Q_bx.

What is left for x alone has the precision P = Q_xx + Q_xb J. So it is that of working records with
covariance N = P⁻¹ and values x̄ + N(g_x + J'g_b). A small ridge on P keeps N finite along what the
effects absorb, such as the mean of x. If the draws come from the working posterior itself, this is
one step toward the variational normal approximation (Opper and Archambeau 2009).
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from bayesgp.inference.latent.sides import Latent, Slope, Working
from bayesgp.inference.latent.solvers import times
from bayesgp.linalg.lapack import triangular_times
from bayesgp.linalg.packed import Packed

_RIDGE = 1e-3  # of the mean precision of a unit
_SINGLE_FROM = 300  # units


class Curvature:
    """Q, and what follows from it alone. Effects are held as ζ, their standardised departure from
    their mean given x."""

    def __init__(self, matrix: np.ndarray, units: int) -> None:
        self.matrix, self.diagonal = matrix, matrix.diagonal()[:units]
        sizes, axes = np.linalg.eigh(matrix[units:, units:])
        self.effect_root = axes / np.sqrt(np.maximum(sizes, 1e-10 * sizes.max(initial=0)))
        across = matrix[:units, units:] @ self.effect_root
        self.carry = -across @ self.effect_root.T  # J'
        precision = matrix[:units, :units] - across @ across.T
        packed, ridge = Packed(units), _RIDGE * max(self.diagonal.mean(), 1e-2)
        while True:  # a curvature that is not quite positive gets more
            factor = packed.pack(precision)
            factor[packed.diagonal] += ridge
            if packed.try_factorise(factor):
                break
            if not (ridge := 4 * ridge) < 1e12:
                raise np.linalg.LinAlgError("the curvature is not finite")
        precision[np.diag_indices(units)] += ridge
        dtype = np.float32 if units >= _SINGLE_FROM else float
        self.covariance = packed.unpack(packed.inverse(factor))
        self._covariance, self._precision = self.covariance.astype(dtype), precision.astype(dtype)
        self._root = packed.inverse_root(factor.astype(dtype))

    def spread(self, rows: np.ndarray) -> np.ndarray:
        """N times each row."""
        return times(rows, self._covariance)

    def weigh(self, rows: np.ndarray) -> np.ndarray:
        """N⁻¹ times each row."""
        return times(rows, self._precision)

    def errors(self, chains: int, rng: np.random.Generator) -> np.ndarray:
        """Rows drawn from N(0, N)."""
        normals = rng.standard_normal((chains, len(self._root)), self._root.dtype)
        return triangular_times(normals, self._root, transposed=True).astype(float)

    def along(self, slope: Slope) -> np.ndarray:
        """The gradient in x when the effects move with it."""
        return slope.values + slope.effects @ self.carry.T

    def shortfall(self, latent: Latent, slope: Slope) -> float:
        """How many times more the gradients of some draws bend than Q says. That changes with the
        noise variances, where a record side keeps one Q."""
        spread = latent.values - latent.values.mean(axis=0)
        ratio = -np.vdot(spread, self.along(slope)) / np.vdot(spread, self.weigh(spread))
        return float(np.clip(np.nan_to_num(ratio, nan=1), 0.1, 10))


@dataclass(frozen=True, eq=False)
class Guide:
    """The `working` records; the `effects` that go with x = 0 and these `noise` variances; and how
    the effects `follow` the logs of those variances, which they do only so far."""

    curvature: Curvature
    working: Working
    effects: np.ndarray
    follow: np.ndarray
    noise: np.ndarray

    @classmethod
    def fitted(cls, curvature: Curvature, latent: Latent, slope: Slope, terms: int) -> "Guide":
        """From rows of draws and their gradients. The level is 1 for all of the `terms` in θ."""
        centre, root = latent.values.mean(axis=0), curvature.effect_root
        values = centre + curvature.covariance @ curvature.along(slope).mean(axis=0)
        effects = latent.effects.mean(axis=0) + root @ (slope.effects.mean(axis=0) @ root)
        working = Working(values, curvature.covariance, np.zeros(terms), 1.0)
        follow = np.zeros((latent.noise.shape[1], len(effects)))
        return cls(curvature, working, effects - centre @ curvature.carry, follow, latent.noise[0])

    def latent(self, values: np.ndarray, standard: np.ndarray, noise: np.ndarray) -> Latent:
        """The `values` with the effects whose ζ is `standard`."""
        effects = values @ self.curvature.carry + standard @ self.curvature.effect_root.T
        effects += 2 * (noise - self.noise) / (noise + self.noise) @ self.follow
        return Latent(values, self.effects + effects, noise)

    def log_density(self, values: np.ndarray, level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """That of the working records given rows of x, and its gradient."""
        left = self.working.values - values
        gradient = self.curvature.weigh(left) / level[:, None]
        return -0.5 * (np.vecdot(left, gradient) + left.shape[1] * np.log(level)), gradient


def joined[T: (Latent, Slope)](parts: Sequence[T]) -> T:
    """The teams' rows, one after another."""
    names = [field.name for field in fields(parts[0])]
    return type(parts[0])(
        *(np.concatenate([getattr(own, name) for own in parts]) for name in names)
    )
