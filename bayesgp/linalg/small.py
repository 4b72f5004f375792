"""Normal draws for many small matrices at once. The matrices' axes come first: k × k × ...

LAPACK spends microseconds on each matrix, however small. So a large batch is eliminated a column at
a time, with whole-array operations across the batch.
"""

import numpy as np

_LARGE_BATCH = 100


def cholesky(matrices: np.ndarray) -> np.ndarray:
    """The lower factors."""
    root = np.zeros(matrices.shape)
    for j in range(len(root)):
        column = matrices[j:, j] - np.einsum("im...,m...->i...", root[j:, :j], root[j, :j])
        root[j:, j] = column / np.sqrt(column[0])
    return root


def draw_normal(precision: np.ndarray, linear: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """k × ... draws from N(P⁻¹b, P⁻¹), for each `precision` P and `linear` term b."""
    noise = rng.standard_normal(linear.shape)
    if linear[0].size < _LARGE_BATCH:
        shifted = linear.T + np.matvec(np.linalg.cholesky(precision.T), noise.T)
        return np.linalg.solve(precision.T, shifted[..., None])[..., 0].T
    root = cholesky(precision)
    draws = _whiten(root, linear) + noise
    for j in reversed(range(len(root))):
        draws[j] -= np.einsum("m...,m...->...", root[j + 1 :, j], draws[j + 1 :])
        draws[j] /= root[j, j]
    return draws


def log_integral(precision: np.ndarray, linear: np.ndarray) -> np.ndarray:
    """The log of the integral of exp(b'x - x'Px/2) over x, less a constant."""
    root = cholesky(precision)
    return (_whiten(root, linear) ** 2 / 2 - np.log(np.einsum("kk...->k...", root))).sum(axis=0)


def _whiten(root: np.ndarray, linear: np.ndarray) -> np.ndarray:
    white = np.empty(linear.shape)
    for j in range(len(root)):
        white[j] = (linear[j] - np.einsum("m...,m...->...", root[j, :j], white[:j])) / root[j, j]
    return white
