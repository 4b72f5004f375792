"""The likelihood of one kernel and one residual variance, after one eigendecomposition.

Scale each unit's mean by the root of its total weight w, and let √w K √w = U Λ U'. The rotated
means are then independent, with variances θ_g λ + θ_e. When K = FF' + νI with fewer markers than
lines, U comes from the small matrix F'F, and all that lies outside it shares the eigenvalue νw.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesgp.linalg.kernel import Kernel, LowRankKernel
from bayesgp.linalg.matrices import root_rows
from bayesgp.solvers.likelihood import BySolution, Derivatives, SolvedMeans
from bayesgp.solvers.reduced import ReducedRecords, draw_fixed


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Eigenvalues and eigenvectors (columns); `rest` is the eigenvalue of all other directions."""

    values: np.ndarray
    vectors: np.ndarray
    rest: float = 0.0

    @classmethod
    def of_kernel(cls, kernel: Kernel, lines: np.ndarray, weight: np.ndarray) -> "Spectrum":
        """Among some of a kernel's lines, by the cheapest way that is exact."""
        if isinstance(kernel, LowRankKernel):
            if not kernel.features.size:
                return cls(kernel.nugget * weight, np.eye(len(lines)))
            if not (kernel.nugget and np.ptp(weight)):
                return cls.of_features(kernel.features[lines], kernel.nugget, weight)
        return cls.of_matrix(kernel.block(lines), weight)

    @cached_property
    def squares(self) -> np.ndarray:
        """The squares of the eigenvectors' entries."""
        return self.vectors**2

    @classmethod
    def of_matrix(cls, kernel: np.ndarray, weight: np.ndarray) -> "Spectrum":
        """That of √w K √w, for a `kernel` K and each unit's `weight` w."""
        root = np.sqrt(weight)
        values, vectors = np.linalg.eigh(kernel * root * root[:, None])
        return cls(np.maximum(values, 0), vectors)

    @classmethod
    def of_features(cls, features: np.ndarray, nugget: float, weight: np.ndarray) -> "Spectrum":
        """For FF' + nugget·I, where the weights are equal or the nugget is zero."""
        scaled = features * np.sqrt(weight)[:, None]
        values, vectors = np.linalg.eigh(scaled.T @ scaled)
        keep = values > 1e-10 * values[-1]
        rest = nugget * float(weight[0])
        return cls(values[keep] + rest, scaled @ (vectors[:, keep] / np.sqrt(values[keep])), rest)


def unit_weights(rows: ReducedRecords) -> np.ndarray:
    """Each unit's total weight in some `rows` with one residual variance."""
    return rows.unit_precision(1 / rows.loadings[:, 0])


class SpectralLikelihood(BySolution):
    """θ is the kernel's variance and the residual variance."""

    def __init__(self, rows: ReducedRecords, spectrum: Spectrum, dtype: type = np.float64) -> None:
        self.rows, self.spectrum = rows, spectrum
        self._vectors: np.ndarray = spectrum.vectors.astype(dtype, copy=False)
        precision = 1 / rows.loadings[:, 0]
        weight, means, within = rows.collapse(precision)
        self.weight, self.means, self._root_weight = weight, means, np.sqrt(weight)
        self._means = means * self._root_weight
        rotated = self._means @ spectrum.vectors
        outside = self._means - rotated @ spectrum.vectors.T
        records, rank = round(rows.count.sum()), len(spectrum.values)
        parts = [(rotated.T, spectrum.values, np.ones(rank))]
        for products, eigenvalue, freedom in (
            (outside @ outside.T, spectrum.rest, rows.units - rank),
            (within, 0.0, records - rows.units),
        ):
            if freedom:
                data = root_rows(products)
                each = np.ones(len(data))
                parts.append((data, eigenvalue * each, freedom / len(data) * each))
        self._data, eigenvalues, self._count = map(np.concatenate, zip(*parts, strict=True))
        self._loadings = np.stack([eigenvalues, np.ones_like(eigenvalues)])
        self.df = records - (len(means) - 1)
        self._constant = rows.log_determinant(precision) + self.df * np.log(2 * np.pi)

    @cached_property
    def single(self) -> "SpectralLikelihood":
        """The same likelihood, rotating its conditional draws in single precision."""
        return SpectralLikelihood(self.rows, self.spectrum, np.float32)

    def solve(self, theta: np.ndarray) -> "SpectralSolution":
        _, (root,), (determinant,) = self._factorise(np.asarray(theta)[None])
        return SpectralSolution(self, theta, root, determinant)

    def prepare(self, rows: np.ndarray) -> np.ndarray:
        """Vectors over units, rotated. What lies outside a thin U follows, as it is."""
        vectors, scaled = self.spectrum.vectors, rows * self._root_weight
        inside = scaled @ vectors
        if vectors.shape[1] == len(vectors):
            return inside
        return np.concatenate([inside, scaled - inside @ vectors.T], axis=-1)

    @cached_property
    def prepared_means(self) -> np.ndarray:
        """The units' means of [X y], as `prepare` gives them."""
        return self.prepare(self.means)

    def derivatives(self, theta: np.ndarray) -> Derivatives:
        (precision,), (root,), (determinant,) = self._factorise(np.asarray(theta)[None])
        white = np.linalg.solve(root, self._data.T * precision)
        gain, projected = white[:-1], white[-1] * root[-1, -1]
        moves = self._loadings * projected
        explained = moves @ gain.T
        return Derivatives(
            float(determinant + 2 * np.log(np.diag(root)[:-1]).sum()),
            float(root[-1, -1] ** 2),
            self._loadings @ (self._count * precision - (gain**2).sum(axis=0)),
            moves @ projected,
            moves * precision @ moves.T - explained @ explained.T,
        )

    def log_likelihoods(self, thetas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The `value` of each row of θ."""
        _, root, determinant = self._factorise(thetas)
        return -0.5 * (determinant + draw_fixed(root, rng)[0])

    def condition(
        self, thetas: np.ndarray, simulated: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As `DenseLikelihood.condition`, for all θ at once."""
        precision, root, determinant = self._factorise(thetas)
        fixed_part, betas = draw_fixed(root, rng)
        vectors, dtype = self._vectors, self._vectors.dtype
        root_weight = self._root_weight.astype(dtype)
        gap = rng.standard_normal(simulated.shape, dtype=dtype)
        gap *= np.sqrt(thetas[:, 1:], dtype=dtype)
        gap += np.c_[-betas, np.ones(len(betas))].astype(dtype) @ self._means.astype(dtype)
        gap -= simulated * root_weight
        inside = precision[:, : vectors.shape[1]]
        if vectors.shape[1] == len(vectors):
            duals = (gap @ vectors * inside.astype(dtype)) @ vectors.T
        else:
            rest = 1 / (thetas @ [[self.spectrum.rest], [1]])
            duals = (gap @ vectors * (inside - rest).astype(dtype)) @ vectors.T + gap * rest
        return -0.5 * (determinant + fixed_part), betas, duals * root_weight

    def _factorise(self, thetas: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        variance = thetas @ self._loadings
        if not variance.min() > 0:
            raise np.linalg.LinAlgError("a variance is not positive")
        precision = 1 / variance
        root = np.linalg.cholesky((precision[:, None, :] * self._data.T) @ self._data)
        return precision, root, np.log(variance) @ self._count + self._constant


class SpectralSolution(SolvedMeans):
    """As `dense.Solution`, with V⁻¹ = √w U diag(1 / (θ_g λ + θ_e)) U' √w."""

    def __init__(
        self,
        likelihood: SpectralLikelihood,
        theta: np.ndarray,
        root: np.ndarray,
        determinant: float,
    ) -> None:
        self._likelihood, self._spectrum = likelihood, likelihood.spectrum
        self.means, self.unit_precision = likelihood.means, likelihood.weight / theta[1]
        self.beta_root = np.linalg.inv(root[:-1, :-1])
        self.beta = root[-1, :-1] @ self.beta_root
        self.value = -0.5 * float(
            determinant + 2 * np.log(np.diag(root)[:-1]).sum() + root[-1, -1] ** 2
        )
        self._inside = 1 / (theta[0] * self._spectrum.values + theta[1])
        thin = len(self._inside) < len(likelihood.weight)
        self._outside = thin / (theta[0] * self._spectrum.rest + theta[1])

    def whiten(self, prepared: np.ndarray) -> np.ndarray:
        """Rows whose inner products are a'V⁻¹b, from those of `SpectralLikelihood.prepare`."""
        rest = np.full(prepared.shape[1] - len(self._inside), self._outside)
        return prepared * np.sqrt(np.append(self._inside, rest))

    def solve(self, right: np.ndarray) -> np.ndarray:
        """V⁻¹b for each row b of `right`."""
        return self._solve(right * np.sqrt(self._likelihood.weight) @ self._spectrum.vectors, right)

    @cached_property
    def white_means(self) -> np.ndarray:
        """The units' means of [X y], whitened."""
        return self.whiten(self._likelihood.prepared_means)

    @cached_property
    def solved_means(self) -> np.ndarray:
        return self._solve(self._likelihood.prepared_means[:, : len(self._inside)], self.means)

    def inverse_at(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The entries of V⁻¹ in the rows `first` and the columns `second`."""
        spectrum, weight = self._spectrum, self._likelihood.weight
        extra = self._inside - self._outside
        if np.array_equal(first, second):
            return (weight * (spectrum.squares @ extra + self._outside))[first]
        inside = np.vecdot(spectrum.vectors[first] * extra, spectrum.vectors[second])
        return np.sqrt(weight[first] * weight[second]) * (
            inside + self._outside * (first == second)
        )

    def explained(self, kernel: Kernel, lines: np.ndarray) -> np.ndarray:
        """k'V⁻¹k for each row k of the kernel, whose `lines` are the units.

        A unit's own row rotates to its row of UΛ/√w. Only such rows reach outside a thin U.
        """
        spectrum, weight = self._spectrum, self._likelihood.weight
        beyond = self._outside * spectrum.rest**2
        found = np.empty(len(kernel.diagonal()))
        found[lines] = (
            spectrum.squares @ (self._inside * spectrum.values**2 - beyond) + beyond
        ) / weight
        if len(others := np.setdiff1d(np.arange(len(found)), lines)):
            rotation = np.sqrt(weight)[:, None] * spectrum.vectors
            found[others] = kernel.across(others, lines, rotation) ** 2 @ self._inside
        return found

    def _solve(self, rotated: np.ndarray, right: np.ndarray) -> np.ndarray:
        weight = self._likelihood.weight
        inside = rotated * (self._inside - self._outside) @ self._spectrum.vectors.T
        return np.sqrt(weight) * inside + self._outside * weight * right
