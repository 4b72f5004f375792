"""Coordinates in which the posterior of a thin term is close to standard normal.

The units' values are x = g + √s n, with g = FUc, c ~ N(0, θI), n ~ N(0, I) and s = θν. A record
side gives its curvature in x and its effects as [[Q, G], [G', S]], with Q diagonal. Integrating out
the effects leaves P = Q - G S⁻¹G'. U and Λ are the eigenvectors and values of F'(P⁻¹ + s)⁻¹F, at a
first estimate of θ. If the records' density were the normal one with that curvature, then

    c | θ ~ N(vb, v),  v = θ / (1 + θΛ)        n | g ~ N(√s f(h - Qg), f),  f = 1 / (1 + sQ),

and the effects given x would be normal too. The standard coordinates are the departures from those
means, over those SDs. Any map would leave the posterior exact; this one makes it easy to sample.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg

from bayesgp.inference.latent.sides import Latent, Slope
from bayesgp.linalg.lapack import call
from bayesgp.solvers.units import ThinKernel


class Basis:
    """U and Λ for a `kernel` at the variance `theta`, given Q's `diagonal`, G (`across`) and S
    (`inner`). G's first `count` columns are the side's effects; it integrates out the rest."""

    def __init__(
        self,
        kernel: ThinKernel,
        theta: float,
        parts: tuple[np.ndarray, np.ndarray, np.ndarray],
        count: int,
    ) -> None:
        self.kernel, (self.diagonal, self._across, inner) = kernel, parts
        self._nugget, self._inverse = theta * kernel.nugget, np.linalg.inv(inner)
        self._free = 1 / (1 + self._nugget * self.diagonal)
        shrunk = self._free * self._across.T
        root = np.linalg.cholesky(inner - self._nugget * shrunk @ self._across)
        self._absorbed = scipy.linalg.solve_triangular(root, shrunk, lower=True)
        gram, rows = kernel.gram(self._free * self.diagonal), kernel.to_markers(self._absorbed)
        width = len(gram)
        call("syrk", gram, b"U", b"N", width, len(rows), -1.0, rows, width, 1.0, gram, width)
        sizes, self.axes = scipy.linalg.eigh(gram.T, lower=False, overwrite_a=True, driver="evd")
        self.sizes = np.maximum(sizes, 0, dtype=float)
        self.carry = -self._across @ self._inverse[:, :count]
        self.effect_root = np.linalg.cholesky(self._inverse[:count, :count])

    def markers(self, rotated: np.ndarray) -> np.ndarray:
        """Uc for each row c."""
        return rotated.astype(np.float32) @ self.axes.T

    def back(self, rows: np.ndarray) -> np.ndarray:
        """U'F' times each row."""
        return self.kernel.to_markers(rows) @ self.axes

    def guide(self, latent: Latent, slope: Slope) -> "Guide":
        """The map for the normal density that has the mean gradient of some draws at their mean."""
        centre, of_effects = latent.values.mean(axis=0), slope.effects.mean(axis=0)
        own = slope.values.mean(axis=0) + self.carry @ of_effects + self.diagonal * centre
        linear = own - self._across @ (self._inverse @ (centre @ self._across))
        linear = self._free * linear + self._nugget * (self._absorbed @ linear) @ self._absorbed
        effects = latent.effects.mean(axis=0) + self.effect_root @ (of_effects @ self.effect_root)
        return Guide(self, self.back(linear[None])[0], own, effects - centre @ self.carry)


class Place(NamedTuple):
    """Rows of standard `coordinates`, and of what they map to: Uc, c, n, x and the effects. `rest`
    is the log of the prior of c and n in those coordinates, over the standard normal density."""

    coordinates: np.ndarray
    markers: np.ndarray
    rotated: np.ndarray
    nugget: np.ndarray
    values: np.ndarray
    effects: np.ndarray
    rest: np.ndarray


@dataclass(frozen=True, eq=False)
class Guide:
    """b (`of_markers`), h (`of_units`), and the `effects` that go with x = 0. The `tilt` is what
    the normal density misses of the slope of θ's likelihood. `theta` is a column, by chain."""

    basis: Basis
    of_markers: np.ndarray
    of_units: np.ndarray
    effects: np.ndarray
    tilt: float = 0.0

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return len(self.of_markers) + len(self.of_units) + len(self.effects)

    def log_likelihood(self, theta: np.ndarray) -> np.ndarray:
        """That of θ under the normal density."""
        growth = 1 + theta * self.basis.sizes
        own = (theta / growth) @ self.of_markers**2 - np.log(growth).sum(axis=1)
        return own / 2 + self.tilt * theta[:, 0]

    def place(self, theta: np.ndarray, coordinates: np.ndarray) -> Place:
        """What rows of `coordinates` map to. It costs one product with F."""
        basis, (variances, size, free) = self.basis, self._spreads(theta)
        of_markers, of_units, of_effects = self._parts(coordinates)
        rotated = variances * self.of_markers + np.sqrt(variances) * of_markers
        explained = basis.kernel.of_markers(markers := basis.markers(rotated))
        nugget = size * free * (self.of_units - basis.diagonal * explained)
        nugget += np.sqrt(free) * of_units
        values = explained + size * nugget
        effects = self.effects + values @ basis.carry + of_effects @ basis.effect_root.T
        rest = np.vecdot(coordinates, coordinates) - np.vecdot(nugget, nugget)
        rest -= np.vecdot(rotated, rotated / theta)
        rest += np.log(variances / theta).sum(axis=1) + np.log(free).sum(axis=1)
        return Place(coordinates, markers, rotated, nugget, values, effects, rest / 2)

    def gradient(self, theta: np.ndarray, place: Place, slope: Slope) -> np.ndarray:
        """That of `rest` plus the records' log density, given its `slope`, in the coordinates."""
        basis, (variances, size, free) = self.basis, self._spreads(theta)
        of_values = slope.values + slope.effects @ basis.carry.T
        of_nugget = size * of_values - place.nugget
        of_rotated = basis.back(of_values - size * free * basis.diagonal * of_nugget)
        return place.coordinates + np.hstack(
            [
                np.sqrt(variances) * (of_rotated - place.rotated / theta),
                np.sqrt(free) * of_nugget,
                slope.effects @ basis.effect_root,
            ]
        )

    def _spreads(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """v, √s and f."""
        basis, nugget = self.basis, theta * self.basis.kernel.nugget
        return theta / (1 + theta * basis.sizes), np.sqrt(nugget), 1 / (1 + nugget * basis.diagonal)

    def _parts(self, coordinates: np.ndarray) -> list[np.ndarray]:
        return np.hsplit(coordinates, np.cumsum([len(self.of_markers), len(self.of_units)]))
