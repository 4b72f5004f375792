"""The closed form of AR1 eigenvectors."""

import numpy as np

from bayesgp.linalg.autoregressive import ar1_spectra


def test_the_spectra_give_back_the_correlations():
    rng = np.random.default_rng(0)
    decay, sizes = np.exp(rng.uniform(-14, 6, 400)), rng.integers(1, 41, 400)
    values, vectors = ar1_spectra(decay, sizes, 40)
    steps = np.arange(40)
    real = np.maximum.outer(steps, steps) < sizes[:, None, None]
    expected = real * np.exp(-decay[:, None, None] * abs(steps[:, None] - steps))
    np.testing.assert_allclose(vectors * values[:, None] @ vectors.mT, expected, atol=1e-10)
    np.testing.assert_allclose(vectors.mT @ vectors, real * np.eye(40), atol=1e-10)
