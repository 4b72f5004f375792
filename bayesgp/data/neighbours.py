"""Fast imputation: each missing call from the calls around it on the chromosome.

Within a window, a line's standardised dosages z are taken as normal with the window's correlation
matrix R (plus a ridge). With P = R⁻¹, the missing ones M have the conditional mean that solves

    P_MM z_M = -P_MO z_O,

that is, (Pz)_M = 0. Each line has its own M, yet conjugate gradients solve all lines together, at
one matrix product a step. R comes first from the mean-filled calls, then from the filled ones.
"""

import numpy as np

CORE, FLANK = 48, 24
UNORDERED_WINDOW = 1000
RIDGE, ROUNDS, STEPS = 0.12, 2, 6
_CALL_VARIANCE = 0.3


def fill(dosage: np.ndarray, ordered: bool = True) -> np.ndarray:
    """One chromosome's dosages, in map order if `ordered`, with their gaps filled.

    Whole-number input gets whole-number calls; fractional input gets expected dosages.
    """
    core, flank = (CORE, FLANK) if ordered else (UNORDERED_WINDOW, 0)
    missing = np.isnan(dosage)
    mean = np.nanmean(dosage, axis=0)
    scale = np.maximum(np.nanstd(dosage, axis=0), 1e-3)
    z = np.where(missing, 0, (dosage - mean) / scale).astype(np.float32)
    ridge = RIDGE if ordered else RIDGE * max(4 * min(core, z.shape[1]) / len(z), 1)
    for _ in range(ROUNDS):
        for start in range(0, z.shape[1], core):
            window = slice(max(start - flank, 0), start + core + flank)
            if missing[:, start : start + core].any():
                solved = conditional_means(z[:, window], missing[:, window], ridge)
                z[:, start : start + core] = solved[:, start - window.start :][:, :core]
    rows, columns = np.nonzero(missing)
    expected = np.clip(mean[columns] + scale[columns] * z[rows, columns], 0, 2)
    filled = dosage.copy()
    whole = ((dosage == np.rint(dosage)) | missing).all()
    filled[rows, columns] = _call(expected, dosage, rows, columns) if whole else expected
    return filled


def _call(
    expected: np.ndarray, dosage: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """The likeliest call. An expected 1 in an inbred line means doubt, not a heterozygote.

    With normal error of variance v, and prior odds q of a heterozygote against each homozygote,
    the heterozygote is likeliest within 1/2 + v log q of 1. q comes from how often the marker,
    and the line, are heterozygous.
    """
    het, called = dosage == 1, ~np.isnan(dosage)
    overall = het.sum() / called.sum() + 1e-9
    by_line = (het.sum(axis=1) + 10 * overall) / (called.sum(axis=1) + 10)
    rate = (het.sum(axis=0) / called.sum(axis=0))[columns] * by_line[rows] / overall
    rate = np.clip(rate, 1e-9, 1 / 3)
    half_width = 0.5 + _CALL_VARIANCE * np.log(2 * rate / (1 - rate))
    return np.where(np.abs(expected - 1) < half_width, 1, 2 * (expected > 1))


def conditional_means(
    z: np.ndarray, missing: np.ndarray, ridge: float, steps: int = STEPS
) -> np.ndarray:
    """`z` with its `missing` entries moved to their conditional means.

    `ridge` is added to the correlations' diagonal, and conjugate gradients take so many `steps`.
    """
    z, mask = z.copy(), missing.astype(np.float32)
    covariance = z.T @ z / np.float32(len(z))
    covariance[np.diag_indices_from(covariance)] += ridge
    precision = np.linalg.inv(covariance)
    residual = -(z @ precision) * mask
    direction, size = residual.copy(), np.einsum("ij,ij->i", residual, residual)
    for _ in range(steps):
        direction[size < 1e-8] = 0  # solved: going on would reach subnormal numbers, which are slow
        image = direction @ precision
        image *= mask
        step = (size / (np.einsum("ij,ij->i", direction, image) + 1e-12))[:, None]
        z += step * direction
        residual -= step * image
        size, before = np.einsum("ij,ij->i", residual, residual), size
        direction *= (size / (before + 1e-12))[:, None]
        direction += residual
    return z
