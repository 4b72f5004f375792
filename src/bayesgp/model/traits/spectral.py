"""One kernel: an eigendecomposition, with a low-rank correction for what is missing.

Suppose that each line's precision were D⁰ = w N⁻¹, for one t × t matrix N. Let √w K √w = UΛU', and
let T make T'NT = I and T'GT = diag(γ). Rotating lines by √w U and traits by T then makes V⁰
diagonal, with entries γ_k λ_j + 1.

A line that lacks records has less. In the rotated traits D/w has eigenvalues μ ≤ 1 with vectors v,
and each μ < 1 adds (1/μ - 1) vv' to its noise; μ = 0 is a trait with no record at all. Let M have a
row √(1 - μ) v ⊗ U_i for each, whitened by V⁰, and S = diag(μ) + MM'. By Woodbury's identity the
whitened V⁻¹ is I - M'S⁻¹M, and log|V| + log|D| = Σ log(γλ + 1) + log|S|.
"""

import numpy as np

from bayesgp.model.packed import Packed
from bayesgp.model.spectral import Spectrum
from bayesgp.model.traits.between import Factor
from bayesgp.model.traits.noise import Noise, Patterns


class Spectral:
    """`short` lists the lines that need a correction. Correction a belongs to line `short[of[a]]`,
    and to its eigenvalue number `order[a]`."""

    def __init__(self, patterns: Patterns, kernel: np.ndarray) -> None:
        spectrum = Spectrum.of_matrix(kernel, patterns.weight)
        self.values, self.weight = spectrum.values, patterns.weight
        self.rotation = np.sqrt(self.weight)[:, None] * spectrum.vectors
        self.short = np.flatnonzero(patterns.rank)
        self.vectors = spectrum.vectors[self.short]
        self.of, self.order = np.nonzero(
            np.arange(patterns.traits) < patterns.rank[self.short, None]
        )
        self.kinds, example, self.kind = np.unique(
            patterns.kind[self.short], return_index=True, return_inverse=True
        )
        self.kind_weight = self.weight[self.short[example], None, None]
        self.packed = Packed(len(self.of))
        # The means of most lines are the same at every θ, and are rotated once.
        self.moving = self.short[patterns.mixes[self.short]]
        identity = np.eye(patterns.traits)
        means = patterns.solve(identity * patterns.cell_term, identity).means
        means[self.moving] = 0
        self.still = np.tensordot(self.rotation.T, means, 1)

    def __call__(self, genetic: np.ndarray, noise: Noise) -> Factor:
        return _SpectralFactor(self, genetic[0], noise)


class _SpectralFactor:
    def __init__(self, spectral: Spectral, genetic: np.ndarray, noise: Noise) -> None:
        self._spectral = spectral
        root = np.linalg.cholesky(noise.typical)
        whitener = np.linalg.inv(root)
        sizes, axes = np.linalg.eigh(whitener @ genetic @ whitener.T)
        self._turn = whitener.T @ axes
        variances = np.outer(spectral.values, sizes) + 1
        if not variances.min() > 0:
            raise np.linalg.LinAlgError("the covariance is not positive definite")
        self._inverse = 1 / variances
        self.determinant = float(np.log(variances).sum())
        means, moving = spectral.still, spectral.moving
        if len(moving):
            means = means + np.tensordot(spectral.rotation[moving].T, noise.means[moving], 1)
        means = self._turn.T @ means
        scaled = means * self._inverse[:, :, None]
        self.products = np.tensordot(means, scaled, ([0, 1], [0, 1]))
        if len(spectral.short):
            self._correct(root @ axes, noise.precision[spectral.kinds] / spectral.kind_weight)
            white = spectral.packed.whiten(self._factor, self._project(scaled))
            self.products -= white @ white.T

    def _correct(self, back: np.ndarray, precision: np.ndarray) -> None:
        spectral = self._spectral
        kept, axes = np.linalg.eigh(back.T @ precision @ back)
        kind, of = spectral.kind[spectral.of], spectral.of
        kept = np.clip(kept[kind, spectral.order], 0, 1)
        self._loss = axes[kind, :, spectral.order] * np.sqrt(1 - kept)[:, None]
        capacitance = np.diag(kept)
        for inverse, loss in zip(self._inverse.T, self._loss.T, strict=True):
            scaled = spectral.vectors * np.sqrt(inverse)
            block = scaled @ scaled.T
            if len(of) > len(block):
                block = block.take(of, axis=1).take(of, axis=0)
            block *= loss
            block *= loss[:, None]
            capacitance += block
        self._factor = spectral.packed.pack(capacitance)
        self.determinant += spectral.packed.factorise(self._factor)

    def _project(self, scaled: np.ndarray) -> np.ndarray:
        """Columns × corrections: M times rotated columns."""
        at_lines = np.tensordot(self._spectral.vectors, scaled, 1)[self._spectral.of]
        return np.einsum("ak,akc->ca", self._loss, at_lines)

    def solve(self, right: np.ndarray) -> np.ndarray:
        spectral, inverse = self._spectral, self._inverse[:, :, None]
        scaled = self._turn.T @ np.tensordot(spectral.rotation.T, right, 1) * inverse
        if len(spectral.short):
            amounts = spectral.packed.solve(self._factor, self._project(scaled))
            each = self._loss[:, :, None] * amounts.T[:, None]
            at_lines = np.add.reduceat(each, np.flatnonzero(spectral.order == 0))
            scaled -= np.tensordot(spectral.vectors.T, at_lines, 1) * inverse
        return np.tensordot(spectral.rotation, self._turn @ scaled, 1)

    def inverse_sums(self) -> tuple[np.ndarray, np.ndarray]:
        spectral, turn = self._spectral, self._turn
        identity = np.eye(len(turn))
        sums = identity * (spectral.values @ self._inverse)
        blocks = identity * (spectral.rotation**2 @ self._inverse)[:, None]
        if len(spectral.short):
            rows = (
                spectral.vectors[spectral.of].T[:, None] * self._loss.T * self._inverse[..., None]
            )
            white = spectral.packed.whiten(self._factor, rows.reshape(-1, len(spectral.of)))
            white = white.reshape(rows.shape)
            sums -= np.tensordot(spectral.values, white @ white.mT, 1)
            white = np.tensordot(spectral.rotation, white, 1)
            blocks -= white @ white.mT
        return (turn @ sums @ turn.T)[None], turn @ blocks @ turn.T
