"""The eigenvectors of AR1 correlations, exp(-decay |i - j|), in closed form.

With c = tanh(decay / 2), the k-th of n vectors is a cosine of frequency 2u about the middle, where
nu = kπ/2 + arctan(c / tan u) and k counts from 0 (Kac, Murdock and Szegő 1953). Its eigenvalue is
λ = c(1 + tan²u) / (c² + tan²u), and the cosine's squared length is (n + λ) / 2.
"""

import numpy as np


def ar1_spectra(
    decay: np.ndarray, sizes: np.ndarray, width: int, dtype: type = float
) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues, and eigenvectors as columns, for each `decay` at its one of the `sizes`. Both
    are padded with zeros to one `width`."""
    c, n = np.tanh(decay / 2)[:, None], sizes[:, None]
    real = np.arange(width) < n
    turns = np.arange(width) * real * (np.pi / 2)
    u = np.maximum(turns / n, np.minimum(np.sqrt(c / n), np.pi / 2 / (n + 1)))
    for _ in range(5):  # Newton's steps, of which four reach the rounding error
        tangent = np.tan(u)
        values = c * (1 + tangent**2) / (c**2 + tangent**2)
        u -= (n * u - turns - np.arctan(c / tangent)) / (n + values)
    places = 2 * np.arange(width) + 1 - n
    vectors = np.cos(places[:, :, None] * u[:, None] - turns[:, None], dtype=dtype)
    vectors *= (real * np.sqrt(2 / (n + values))).astype(dtype)[:, None]
    vectors[~real] = 0
    return (values * real).astype(dtype), vectors
