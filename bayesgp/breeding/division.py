"""How far the division of lines' values among subgenomes can be trusted.

Records tell a line's whole value. Its division comes from the differences between the subgenomes'
kernels alone, and the model takes those as true of the genes. Some are chance in the choice of
markers, and through kinship one subgenome's markers stand in for genes on another. So the
posterior is too sure of the contrasts c_s = g_s - mean(g), though it is right about their sum.

The markers themselves measure this. Each in turn is left out and taken as the gene of a trait with
a heritability of a half. With V = ΣK_s + I and h = w'V⁻¹w, leaving out the marker w turns V⁻¹w into
V⁻¹w/(1 - h), so one inverse serves them all. Two numbers result:

- the slope b of the true contrasts on those that the other markers find;
- the share m of a gene's variance that they miss. If genes have the kernel (1 - m)K + mI, then
  Σ h/(1 - h) = (1 - m) tr V⁻¹K + m tr V⁻¹.

The contrasts' means are multiplied by b, and the variance that they lose joins their errors. So
does what is missed. The sum of the subgenomes stays as it was in every draw.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import helmert, inv

from bayesgp import cores
from bayesgp.data.coding import chunks
from bayesgp.io.genotypes import evenly_spaced
from bayesgp.model.genome import Genome

_MOST_LINES, _MOST_GENES = 800, 400  # the genes of each subgenome
_MOST_MISSED = 0.5


@dataclass(frozen=True)
class Division:
    """The `slope` b and the share m that is `missed`."""

    slope: float
    missed: float

    @classmethod
    def of(cls, genome: Genome, lines: np.ndarray, sets: list[np.ndarray]) -> "Division":
        """That of the `lines` at some places, for `sets` of markers in the genome's coding."""
        lines, count = lines[evenly_spaced(len(lines), _MOST_LINES)], len(sets)
        dosage, removed = genome.own.dosage[lines], genome.own.scores[lines]

        def scores(places: np.ndarray) -> np.ndarray:
            centred = genome.coding.centred(dosage, places, removed).astype(np.float32)
            centred -= centred.mean(axis=0)
            return centred

        with cores.blas_for(len(lines)):
            kernels = np.stack([sum(w @ w.T for w in map(scores, chunks(own))) for own in sets])
            scales = np.maximum(kernels.trace(axis1=1, axis2=2), 1e-9) * count / len(lines)
            kernels /= scales[:, None, None]
            inverse = inv(kernels.sum(axis=0) + np.eye(len(lines), dtype="f4"), assume_a="pos")
            contrasts = helmert(count).astype(np.float32)  # orthonormal, so sums of squares stay
            finders = np.tensordot(contrasts, kernels, 1) @ inverse
            product, square, excess = 0.0, float(np.vdot(finders, finders)), 0.0
            for own, scale, contrast in zip(sets, scales, contrasts.T, strict=True):
                genes = scores(own[evenly_spaced(len(own), _MOST_GENES)]) / np.sqrt(scale)
                weight = len(own) / genes.shape[1]
                h = np.einsum("lg,lg->g", genes, inverse @ genes)
                true, found = contrast[:, None, None] * genes, finders @ genes
                found -= true * h
                found /= 1 - h
                product += weight * float(np.vdot(found, true))
                square += weight * float(np.vdot(found, found))
                excess += weight * (h**2 / (1 - h)).sum()
        room = 2 * inverse.trace() - len(lines) - 1  # tr V⁻¹(I - K), less the mean's part
        return cls(
            float(np.clip(product / max(square, 1e-9), 0, 1)),
            float(excess / max(room, excess / _MOST_MISSED, 1e-9)),
        )

    def applied(
        self, values: np.ndarray, lines: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Subgenomes × draws × lines of `values`, divided afresh. The amounts are those among the
        `lines` at some places, so that other lines change nothing."""
        even = values.mean(axis=0)
        errors = values - even
        means = errors.mean(axis=1, keepdims=True)
        errors -= means
        lost = (1 - self.slope**2) * _square(means, lines) / max(_square(errors, lines), 1e-30)
        errors *= (1 + lost) ** 0.5
        missed = rng.standard_normal(values.shape, np.float32)
        for axis in (0, 1):  # so that it changes no sum and no mean
            missed -= missed.mean(axis=axis, keepdims=True)
        missed *= (_square(values, lines) * self.missed / (1 - self.missed)) ** 0.5
        for part in (missed, self.slope * means, even):
            errors += part
        return errors


def _square(values: np.ndarray, lines: np.ndarray) -> float:
    return float(np.einsum("sdl,sdl->sl", values, values)[:, lines].mean()) / values.shape[1]
