"""One kernel: an eigendecomposition, with a low-rank correction for what is missing.

Suppose that each line's precision were D⁰ = w N⁻¹, for one t × t matrix N. Let √w K √w = UΛU', and
let T make T'NT = I and T'GT = diag(γ). Rotating lines by √w U and traits by T then makes V⁰
diagonal, with entries γ_k λ_j + 1.

A line that lacks records has less. In the rotated traits D/w has eigenvalues μ ≤ 1 with vectors v,
and each μ < 1 adds (1/μ - 1) vv' to its noise; μ = 0 is a trait with no record at all. Let M have a
row √(1 - μ) v ⊗ U_i for each, whitened by V⁰, and S = diag(μ) + MM'. By Woodbury's identity the
whitened V⁻¹ is I - M'S⁻¹M, and log|V| + log|D| = Σ log(γλ + 1) + log|S|.

MM' needs U diag(1/(γ_k λ + 1)) U' among those lines, for each k. As functions of λ, all such
diagonals lie within rounding error of a space of some 25 dimensions, whatever γ is. The products
are therefore formed once, for a basis of that space, and each θ only takes their weighted sums.
"""

import numpy as np

from bayesgp.limits import require_memory
from bayesgp.linalg.packed import Packed
from bayesgp.solvers.spectral import Spectrum
from bayesgp.solvers.traits.between import Factor, pieces
from bayesgp.solvers.traits.noise import Noise, Patterns, inner, over_lines, over_traits

_FEW = 48  # traits × columns, whose products with each other are then kept for every eigenvalue


class Spectral:
    """`short` lists the lines that need a correction. Correction a belongs to line `short[of[a]]`,
    and to its eigenvalue number `order[a]`."""

    def __init__(self, patterns: Patterns, kernel: np.ndarray) -> None:
        spectrum = Spectrum.of_matrix(kernel, patterns.weight)
        self.values, self.weight = spectrum.values, patterns.weight
        self.rotation = np.sqrt(self.weight)[:, None] * spectrum.vectors
        self.rough_rotation, self.squares = self.rotation.astype(np.float32), self.rotation**2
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
        self.code = self.kind[self.of] * patterns.traits + self.order
        if len(self.short):
            self._prepare_corrections(len(self.kinds) * patterns.traits)
        # Where trials are alike, the means of most lines do not change with θ.
        self.moving = np.flatnonzero(patterns.mixes & ((patterns.rank > 0) | (not patterns.alike)))
        identity = np.eye(patterns.traits)
        means = patterns.solve(identity * patterns.cell_term, identity).means.copy()
        means[self.moving] = 0
        self.still, self.outers = np.tensordot(self.rotation.T, means, 1), None
        if not (len(self.short) or len(self.moving)) and self.still[0].size <= _FEW:
            self.outers = np.einsum("naw,nbv->nabwv", self.still, self.still)

    def _prepare_corrections(self, codes: int) -> None:
        """For each packed entry of S, `place` finds its pair of lines in `blocks`, and `pair` its
        two codes: corrections of one code share their μ and v."""
        require_memory(
            150 * len(self.short) ** 2 + 60 * len(self.of) ** 2,
            f"correcting for what {len(self.short):,} lines lack",
            "Use fewer traits or lines.",
        )
        ratios = np.append(0, np.logspace(-4, 12, 160) / self.values.max())
        family = 1 / (np.outer(ratios, self.values) + 1)
        _, sizes, basis = np.linalg.svd(family / family[:, :1], full_matrices=False)
        self.basis, among = basis[sizes > 1e-11 * sizes[0]], Packed(len(self.short))
        self.blocks = np.empty((len(self.basis), among.size))
        for row, block in zip(self.basis, self.blocks, strict=True):
            among.pack(self.vectors * row @ self.vectors.T, block)
        places = among.unpack(np.arange(among.size, dtype=float))[np.ix_(self.of, self.of)]
        self.place = self.packed.pack(places).astype(int)
        self.pair = self.packed.pack(
            np.add.outer(self.code * codes, self.code, dtype=float)
        ).astype(int)

    def __call__(self, genetic: np.ndarray, noise: Noise) -> Factor:
        return SpectralFactor(self, genetic[..., 0, :, :], noise)


class SpectralFactor:
    """The `Factor` of a `Spectral`, at one `genetic` covariance and one `noise`."""

    def __init__(self, spectral: Spectral, genetic: np.ndarray, noise: Noise) -> None:
        self._spectral = spectral
        root = np.linalg.cholesky(noise.typical)
        whitener = np.linalg.inv(root)
        sizes, axes = np.linalg.eigh(whitener @ genetic @ whitener.mT)
        self._turn = whitener.mT @ axes
        if not sizes.min() > -1e-9 * max(sizes.max(), 1):
            raise np.linalg.LinAlgError("the genetic covariance is not valid")
        variances = spectral.values[:, None] * np.maximum(sizes[..., None, :], 0) + 1
        self._inverse = 1 / variances
        self.determinant = np.log(variances).sum(axis=(-2, -1))
        if spectral.outers is not None:
            sums = np.tensordot(self._inverse.mT, spectral.outers, 1)
            pairs = self._turn.mT[..., None] * self._turn.mT[..., None, :]
            self.products = np.einsum("...kab,...kabwv->...wv", pairs, sums)
            return
        means, moving = spectral.still, spectral.moving
        if len(moving):
            means = means + over_lines(spectral.rotation[moving].T, noise.means[..., moving, :, :])
        means = over_traits(self._turn.mT, means)
        scaled = means * self._inverse[..., None]
        self.products = inner(means, scaled)
        if len(spectral.short):
            self._correct(root @ axes, noise.precision[spectral.kinds] / spectral.kind_weight)
            white = spectral.packed.whiten(self._factor, self._project(scaled))
            self.products -= white @ white.T

    def _correct(self, back: np.ndarray, precision: np.ndarray) -> None:
        spectral = self._spectral
        kept, axes = np.linalg.eigh(back.T @ precision @ back)
        kept = np.clip(kept, 0, 1)
        loss = np.vstack(axes.mT * np.sqrt(1 - kept)[..., None])
        self._loss, losses = loss[spectral.code], (loss[:, None] * loss).reshape(-1, len(back))
        blocks = spectral.blocks.T @ (spectral.basis @ self._inverse)
        self._factor, ones = np.empty(spectral.packed.size), np.ones(len(back))
        for part in pieces(spectral.packed.size):
            each = blocks.take(spectral.place[part], axis=0)
            each *= losses.take(spectral.pair[part], axis=0)
            self._factor[part] = each @ ones
        self._factor[spectral.packed.diagonal] += kept.ravel()[spectral.code]
        self.determinant += spectral.packed.factorise(self._factor)

    def _project(self, scaled: np.ndarray) -> np.ndarray:
        """Columns × corrections: M times rotated columns."""
        at_lines = np.tensordot(self._spectral.vectors, scaled, 1)[self._spectral.of]
        return np.einsum("ak,akc->ca", self._loss, at_lines)

    def solve(self, right: np.ndarray) -> np.ndarray:
        """V⁻¹ times `right`. The lines are rotated in its precision."""
        spectral, inverse = self._spectral, self._inverse[..., None]
        rotation = spectral.rough_rotation if right.dtype == np.float32 else spectral.rotation
        scaled = over_traits(self._turn.mT, over_lines(rotation.T, right)) * inverse
        if len(spectral.short):
            amounts = spectral.packed.solve(self._factor, self._project(scaled))
            each = self._loss[:, :, None] * amounts.T[:, None]
            at_lines = np.add.reduceat(each, np.flatnonzero(spectral.order == 0))
            scaled -= np.tensordot(spectral.vectors.T, at_lines, 1) * inverse
        return over_lines(rotation, over_traits(self._turn, scaled).astype(rotation.dtype))

    def halves(self, rotated: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See `JointSolution.halves`."""
        turned = self._turn.T @ rotated
        scaled = turned * self._inverse.T
        left, right = turned.reshape(len(turned), -1), scaled.reshape(len(turned), -1)
        if not len(self._spectral.short):
            return left, right
        white = self._spectral.packed.whiten(self._factor, self._project(scaled.T))
        return np.hstack([left, white]), np.hstack([right, -white])

    def inverse_sums(self) -> tuple[np.ndarray, np.ndarray]:
        """See `Factor`."""
        spectral, turn = self._spectral, self._turn
        identity = np.eye(len(turn))
        sums = identity * (spectral.values @ self._inverse)
        blocks = identity * (spectral.squares @ self._inverse)[:, None]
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
