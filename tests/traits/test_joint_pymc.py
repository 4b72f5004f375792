"""Priors and terms of a user's own in a joint model, and its fit in PyMC and ArviZ."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesgp as bgp
from bayesgp import terms
from bayesgp.graphs import compiled, interpreted
from tests.traits.joint import DenseJoint, data_of, some_theta


def half_normals(free, scale):
    return {term.name: scale * pm.HalfNormal(f"{term.name}_sd", 0.7) ** 2 for term in free}


def kinship(data):
    lines = data.genotypes.lines
    apart = abs(np.subtract.outer(range(len(lines)), range(len(lines))))
    return terms.Matrix("kin", pd.DataFrame(0.5**apart, lines, lines), True)


@pytest.mark.parametrize("prior", ["default", half_normals])
def test_the_posterior_holds_every_free_variable_of_the_pymc_model(prior):
    model = bgp.MultiTraitModel(data_of("balanced"), "a,b,c", prior=prior)
    fit = model.sample(ess=50)
    free, draw = model.pymc.free_RVs, fit.idata["posterior"].isel(chain=1, draw=3)
    covariance = compiled(free, model.pymc["covariance"])(*(draw[v.name].values for v in free))
    np.testing.assert_allclose(covariance, draw["covariance"])
    observed = model.pymc.rvs_to_values[model.pymc["y"]].data
    np.testing.assert_array_equal(fit.idata["observed_data"]["y"], observed)
    assert len(fit.parameters()) == 6 * (prior is half_normals)


def test_a_prior_of_your_own_applies_to_each_trait_in_its_units():
    model = bgp.MultiTraitModel(data_of("gaps"), "a,b", prior=half_normals)
    points = np.random.default_rng(0).normal(size=(5, 6))  # log SDs by trait, then z by term
    sds, r = np.exp(points[:, :4]).reshape(5, 2, 2).mT, np.tanh(points[:, 4:])
    exact = (stats.halfnorm.logpdf(sds, scale=0.7) + np.log(sds)).sum(axis=(1, 2))
    exact += np.log((1 - r**2) / 2).sum(axis=1)  # LKJ(1) of two traits is uniform
    density, thetas = model.prior(points)
    np.testing.assert_allclose(density, exact)
    a, b = (sds * np.sqrt(model.units)).transpose(2, 0, 1)
    expected = np.stack([a * a, r * a * b, b * b], axis=2).reshape(5, 6)
    np.testing.assert_allclose(thetas * model.variance_unit, expected)


def test_pymc_and_arviz_read_a_joint_fit():
    model = bgp.MultiTraitModel(data_of("gaps"), "a,b")
    fit = model.sample(ess=600)
    with interpreted():
        drawn = pm.sample_posterior_predictive(
            fit.idata, model.pymc, random_seed=0, progressbar=False
        )
    squares = np.vstack(drawn["posterior_predictive"]["y"].values / model.record_units) ** 2
    assert squares.mean() == pytest.approx(1, abs=0.15)
    assert squares.mean(axis=1).std() < 0.5  # the prior's is over one
    tree = fit.for_arviz()
    assert "a::total" in tree["log_prior"]
    assert az.loo(tree, pointwise=True).elpd_i.size == len(model.layout.phenotyped)
    joint = fit.for_arviz(joint=True)["log_likelihood"]["y"]
    np.testing.assert_allclose(joint, fit.idata["sample_stats"]["loglik"])


@pytest.mark.slow
def test_added_terms_have_the_dense_likelihood_and_are_saved(tmp_path):
    data = data_of("unbalanced")
    model = bgp.MultiTraitModel(data, "a,b", terms=[kinship(data)], line_effect=True)
    assert [term.name for term in model.terms] == ["G", "kin", "line_effect", "residual"]
    theta = some_theta(model)
    exact = DenseJoint(model).loglik(theta * model.variance_unit)
    assert model.likelihood.value(theta) + model.loglik_shift == pytest.approx(exact)
    fit = model.with_prior({"genetic_share": pm.Beta.dist(2, 2)}).sample(ess=50)
    fit.save(tmp_path)
    pd.testing.assert_frame_equal(bgp.load(tmp_path).lines(), fit.lines())
    twin = pd.DataFrame(data.genotypes.dosage, data.genotypes.lines, data.genotypes.markers.index)
    assert np.allclose(fit.predict(twin)["mean"], fit.lines()["mean"], atol=1e-3)
    parts = sum(fit.trait("b").line_draws(name) for name in ("G", "kin", "line_effect"))
    np.testing.assert_allclose(fit.trait("b").line_draws("performance"), parts, atol=1e-3)


def test_what_a_joint_model_cannot_take_is_refused():
    data = data_of("unbalanced")
    lines = data.genotypes.lines
    smooth = terms.Covariance(
        "smooth", lambda rate: rate + np.eye(len(lines)), lines=lines, rate=pm.LogNormal.dist()
    )
    for term in (smooth, terms.Additive() * terms.Independent("environment")):
        with pytest.raises(bgp.InputError, match="fixed kernel among lines"):
            bgp.MultiTraitModel(data, "a,b", terms=[term])
    with pytest.raises(bgp.InputError, match="for one trait"):
        bgp.MultiTraitModel(data, "a,b", prior="bglr")
