"""One kernel on many lines, reduced to a band in place of a spectrum."""

import numpy as np
import pytest

from bayesgp.linalg.banded import Band
from bayesgp.linalg.packed import cross_products
from bayesgp.solvers.banded import BandedLikelihood
from tests.cases import pair, population


@pytest.fixture
def banded(monkeypatch):
    monkeypatch.setattr("bayesgp.solvers.mixed._BANDED_FROM", 0)
    monkeypatch.setattr("bayesgp.terms.pairs.MANY_LINES", 0)


@pytest.mark.parametrize(("n", "width"), [(20, 4), (21, 4), (23, 4), (9, 8), (70, 16)])
def test_the_band_is_the_matrix_rotated(n, width):
    rng = np.random.default_rng(n)
    root, right = rng.normal(size=(n, n)), rng.normal(size=(3, n))
    band = Band((matrix := root @ root.T).copy(), width)
    solved = band.solve(band.factorise(2, 3), band.rotate(right))
    expected = right @ np.linalg.inv(2 * matrix + 3 * np.eye(n))
    np.testing.assert_allclose(band.rotate(solved, back=True), expected, atol=1e-12)
    product = band.rotate(band.times(band.rotate(right)[0])[None], back=True)
    np.testing.assert_allclose(product[0], matrix @ right[0], atol=1e-10)


def test_cross_products_are_summed_over_slabs():
    scores = np.random.default_rng(0).normal(size=(600, 50))
    found = cross_products(np.hsplit(scores, [20]), 600, float)
    np.testing.assert_allclose(found, scores @ scores.T, atol=1e-12)


@pytest.mark.parametrize("design", ["means", "trials"])
@pytest.mark.parametrize("name", ["G", "RRBLUP"])
def test_the_likelihood_is_the_dense_one(design, name, banded):
    model, dense = pair(population(design, 150), name, weights="plants", covariates=["stand"])
    likelihood, scale = model.for_one_fit().likelihood, model.terms[0].scale
    assert isinstance(likelihood, BandedLikelihood)
    for theta in np.array([[0.4 / scale, 0.7], [0, 1], [1 / scale, 0.01]]):
        found, exact = likelihood.derivatives(theta), model.dense.derivatives(theta)
        expected = dense.loglik(theta * model.variance_unit) - model.loglik_shift
        assert found.value == pytest.approx(expected, rel=1e-5)
        for part in ("traces", "squares", "average"):
            np.testing.assert_allclose(getattr(found, part), getattr(exact, part), rtol=1e-3)


def test_a_fit_gives_the_dense_line_values(banded):
    model, dense = pair(population("trials", 150), "G", pcs=1)
    fit = model.sample(progress=False)
    assert not model._spectra
    moments = [dense.line_values(theta)["total"] for theta in fit.draws("variance")[::20]]
    means, variances = np.moveaxis(moments, 1, 0)
    sd, lines = np.sqrt(variances.mean(axis=0) + means.var(axis=0)), fit.lines("total")
    assert (abs(lines["mean"] - means.mean(axis=0)) < 0.2 * sd).all()
    assert np.median(lines["sd"] / sd) == pytest.approx(1, abs=0.03)
    mean, variance = dense.line_values(fit.reml.estimates)["total"]
    np.testing.assert_allclose(
        fit.reml.lines("total")[["mean", "pev"]].T, [mean, variance], atol=1e-5
    )
