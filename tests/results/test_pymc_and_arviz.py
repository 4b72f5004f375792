"""PyMC's and ArviZ's own functions on a fit, and PyMC's draws as a fit."""

from functools import cache

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesgp as bgp
from bayesgp.graphs import interpreted
from tests.cases import TRAIT, pair, plain_model, population

QUIET = {"random_seed": 1, "progressbar": False}


@cache
def fitted(name="GxG", design="trials"):
    model, dense = pair(population(design, lines=40), name)
    return model.sample(ess=300), dense


def test_posterior_prediction_uses_the_posterior_and_do_changes_it():
    fit, dense = fitted()
    model, variances = fit.model.to_pymc(), fit.draws("variance")
    np.testing.assert_allclose(
        model.rvs_to_values[model["y"]].data, fit.idata["observed_data"]["y"]
    )
    M = np.eye(len(dense.y)) - dense.X @ np.linalg.pinv(dense.X)
    expected = variances @ [np.trace(M @ part) for part in dense.parts.values()]
    with interpreted():
        drawn = pm.sample_posterior_predictive(fit.idata, model=model, **QUIET)
        changed = pm.sample_posterior_predictive(
            fit.idata, model=pm.do(model, {"total": 100.0}), **QUIET
        )
    ratios = (drawn["posterior_predictive"]["y"].values ** 2).sum(axis=2).ravel() / expected
    assert ratios.mean() == pytest.approx(1, abs=0.05)
    assert ratios.std() < 0.35  # under the prior it would be over 2
    squares = (changed["posterior_predictive"]["y"].values ** 2).sum(axis=2).ravel()
    assert (squares / expected * fit.draws("total")).mean() == pytest.approx(100, rel=0.05)


@pytest.mark.parametrize("prior", ["default", "bglr", "hierarchical"])
def test_the_named_draws_give_the_variances_in_pymc(prior):
    def hierarchical(terms, scale):
        shared = pm.HalfNormal("shared", scale)
        return {term.name: pm.Exponential(f"own_{term.name}", 1) * shared for term in terms}

    chosen = hierarchical if prior == "hierarchical" else prior
    fit = plain_model(population("replicates").dataset(), TRAIT, "ABD", prior=chosen).sample(ess=50)
    with interpreted():
        found = pm.compute_deterministics(
            fit.idata["posterior"], model=fit.model.pymc, progressbar=False
        )
    np.testing.assert_allclose(found["variance"], fit.idata["posterior"]["variance"], rtol=1e-6)
    assert ("shared" in fit.parameters()["name"].tolist()) == (prior == "hierarchical")


def test_psense_has_the_prior_and_the_joint_likelihood():
    fit, dense = fitted()
    tree = fit.for_arviz(joint=True)
    total = stats.lognorm(1, scale=fit.model.prior_scale).logpdf(tree["posterior"]["total"])
    np.testing.assert_allclose(tree["log_prior"]["total"], total, rtol=1e-6)
    expected = [dense.loglik(theta) for theta in fit.draws("variance")[:3]]
    np.testing.assert_allclose(tree["log_likelihood"]["y"][0, :3], expected)
    table = az.psense_summary(tree, var_names=["total"])
    assert table["likelihood"].item() > table["prior"].item() > 0
    assert az.plot_ppc_dist(tree).viz is not None
    assert "log_prior" not in fit.idata


def test_loo_has_each_lines_conditional_density_and_replicates():
    fit, dense = fitted()
    tree, own = fit.for_arviz(), dense.Z[:, dense.Z.any(axis=0)].T > 0
    scores = []
    for draw, theta in enumerate(fit.draws("variance")[:60]):
        P = dense.projection(theta)
        for line, rows in enumerate(own):
            covariance = np.linalg.inv(P[np.ix_(rows, rows)])
            gap = covariance @ (P @ dense.y)[rows]
            if draw < 2:
                density = stats.multivariate_normal(cov=covariance).logpdf(gap)
                assert tree["log_likelihood"]["y"][0, draw, line] == pytest.approx(density)
            change = tree["posterior_predictive"]["y"].values[0, draw, line]
            change -= tree["observed_data"]["y"].values[line]
            scores.append((change + gap.mean()) / np.sqrt(covariance.mean()))
    assert stats.kstest(scores, "norm").pvalue > 1e-3
    assert az.loo(tree, pointwise=True).elpd_i["line"].size == len(own)
    table = az.compare({"GxG": tree, "G": fitted("G")[0].for_arviz()}, round_to="none")
    ours = bgp.compare(fit.model, "G,GxG", no_line_effect=True).comparison.set_index("model")
    np.testing.assert_allclose(table["elpd"], ours["elpd"][table.index], atol=0.5)
    assert az.plot_loo_pit(tree).viz is not None
    assert az.plot_ppc_dist(tree).viz is not None


def test_replicated_records_are_on_the_traits_scale():
    fit, dense = fitted("G", "replicates")
    y, order = fit.model.y.to_numpy(), np.argsort(fit.model.records.table["row"].to_numpy())
    means, variances = [], []
    for theta in fit.draws("variance")[::5]:
        P = dense.projection(theta)
        means.append(dense.y - theta[-1] * P @ dense.y)
        variances.append(2 * theta[-1] - theta[-1] ** 2 * np.diag(P))
    drawn = fit.posterior_predictive().values.reshape(-1, len(y))[:, order]
    sd = np.sqrt(np.mean(variances, axis=0) + np.var(means, axis=0))
    assert abs((drawn.mean(axis=0) - np.mean(means, axis=0)) / sd).max() < 4.5 / len(drawn) ** 0.5
    assert (drawn.std(axis=0) / sd).mean() == pytest.approx(1, abs=0.03)


@pytest.mark.slow
def test_the_latent_model_edited_comes_back_as_a_fit(tmp_path):
    """Student's t with many degrees of freedom is the model itself."""
    sim = population("replicates", lines=25, environments=1, plots=40)
    model = plain_model(sim.dataset(), TRAIT, "G", fixed_markers="Rht")
    with model.to_pymc(latent=True, observed=False) as edited:
        nu = pm.Uniform("nu", 500, 600)
        pm.StudentT("y", nu, mu=edited["predictor"], sigma=edited["sigma"], observed=model.y)
        idata = pm.sample(500, chains=4, cores=1, target_accept=0.95, **QUIET)
    fit, plain = bgp.Fit.from_idata(model, idata, pymc=edited), model.sample()
    for table in (bgp.Fit.lines, bgp.Fit.variances, bgp.Fit.fixed_effects):
        ours, theirs = table(plain), table(fit)
        assert abs((theirs["mean"] - ours["mean"]) / ours["sd"]).max() < 0.25
        np.testing.assert_allclose(theirs["sd"], ours["sd"], rtol=0.2)
    assert "nu" in fit.parameters()["name"].tolist()
    later = sim.genotypes.head(3).assign(line=list("xyz"))
    ours, theirs = plain.predict(later), fit.predict(later)
    assert abs((theirs["mean"] - ours["mean"]) / ours["sd"]).max() < 0.25
    assert len(bgp.crosses(fit).table)
    with interpreted():
        assert abs(fit.posterior_predictive().mean() - model.y.mean()) < 0.2 * model.y.std()
        assert fit.for_arviz()["log_likelihood"]["y"].shape[2] == len(model.y)
    fit.save(tmp_path / "fit")
    for own in (fit, bgp.load(tmp_path / "fit")):
        pd.testing.assert_frame_equal(own.lines(), fit.lines())
        for refit in (bgp.cv, bgp.compare, bgp.calibrate, bgp.Model.sample):
            with pytest.raises(bgp.InputError, match="edited PyMC model"):
                refit(own.model)
    model.refuse_edits()


def test_draws_of_the_marginal_model_are_completed():
    fit, _ = fitted()
    again = bgp.Fit.from_idata(fit.model, fit.idata, pymc=fit.model.pymc)
    ours, theirs = fit.lines(), again.lines()
    assert abs((theirs["mean"] - ours["mean"]) / ours["sd"]).max() < 0.35
    again.model.refuse_edits()
    with pytest.raises(bgp.InputError, match="not made from this model's records"):
        bgp.Fit.from_idata(fit.model.with_response(fit.model.y.to_numpy()[::-1]), fit.idata)
