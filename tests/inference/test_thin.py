"""One additive term on more lines than markers, fitted with no matrix of lines × lines."""

from functools import cache

import numpy as np
import pytest

import bayesgp as bgp
from bayesgp.inference.thin.team import ThinWarmUp
from bayesgp.inference.trials.side import TrialSide
from bayesgp.linalg.kernel import LowRankKernel
from tests.cases import TRAIT, pair, plain_model, population

SIZE = {"lines": 70, "markers": 42}
CASES = {
    "weights": ("trials", "G", {"weights": "plants"}),
    "cells": ("replicates", "G", {"pcs": 1, "covariates": ["stand"]}),
    "ridge": ("replicates", "RRBLUP", {"fixed_markers": ["Rht"]}),
    "residuals": ("trials", "G", {"residual_by_environment": True}),
}


@pytest.fixture
def thin(monkeypatch):
    """Small models are thin from here on, and forming their kernel is an error."""

    def switch():
        monkeypatch.setattr("bayesgp.model.genome._LOW_RANK_LINES", 0)
        monkeypatch.setattr("bayesgp.model.layout.THIN_FROM", 0)
        monkeypatch.setattr(LowRankKernel, "matrix", property(lambda _: pytest.fail("formed")))

    return switch


def both(case):
    design, model, options = CASES[case]
    return pair(population(design, **SIZE), model, **options)


@cache
def trials():
    """Five lines have no genotypes, and five no records."""
    layout = {"environments": 3, "replicates": 2, "block_size": 10, "scale_spread": 0.4}
    sim = bgp.simulate(70, 42, coverage=0.7, unphenotyped=5, seed=4, **layout)
    tested = sim.genotypes["line"].isin(sim.phenotypes["line"].unique()[:5])
    return bgp.Dataset(sim.genotypes[~tested], sim.phenotypes, sim.markers)


@pytest.mark.parametrize("case", CASES)
def test_reml_is_that_of_the_dense_model(case, thin):
    thin()
    model, dense = both(case)
    reml = model.reml()
    theta = np.array([0.3, 0.2, 0.5, 0.4])[: len(model.terms)]
    at, unit = model.thin.derivatives(theta), model.variance_unit
    assert at.value + model.loglik_shift == pytest.approx(dense.loglik(theta * unit), abs=1e-3)
    projection = dense.projection(theta * unit)
    traces = [unit * np.vdot(projection, part) for part in dense.parts.values()]
    np.testing.assert_allclose(at.traces, traces, rtol=1e-4)
    assert dense.loglik(reml.estimates) == pytest.approx(reml.loglik, abs=3e-3)
    for step in np.vstack([np.diag(reml.errors), -np.diag(reml.errors)]) / 10:
        assert dense.loglik(np.maximum(reml.estimates + step, 0)) < reml.loglik + 3e-3
    mean, variance = dense.line_values(reml.estimates)["total"]
    np.testing.assert_allclose(reml.lines("total")["mean"], mean, atol=1e-4)
    np.testing.assert_allclose(reml.lines("total")["pev"], variance, atol=1e-4)


def test_huge_genotypes_in_single_precision_give_the_same(thin, monkeypatch):
    thin()
    monkeypatch.setattr("bayesgp.model.genome._HUGE", 0)
    model, dense = pair(population("means", **SIZE), "G", pcs=1)
    fit = model.sample(ess=100, progress=False)
    assert (model.terms[0].kernel.features.dtype, fit.sampling["sampler"]) == (np.float32, "latent")
    mean, variance = dense.line_values(fit.reml.estimates)["total"]
    np.testing.assert_allclose(
        fit.reml.lines("total")[["mean", "pev"]].T, [mean, variance], atol=1e-4
    )


def test_no_genetic_variance_is_sampled_from_reml_at_zero(thin):
    sim = bgp.simulate(70, 42, environments=3, coverage=0.6, heritability=0, seed=2)
    plots = sim.phenotypes
    plots[TRAIT] -= plots.groupby("environment")[TRAIT].transform("mean")
    plots[TRAIT] -= plots.groupby("line")[TRAIT].transform("mean") / 2  # less alike than by chance
    usual = plain_model(sim.dataset(), TRAIT, "G").sample(progress=False)
    thin()
    fit = plain_model(sim.dataset(), TRAIT, "G").sample(progress=False)
    assert fit.reml.estimates[0] == 0
    assert_same_posterior(fit, usual, 1000)


def test_reml_of_trials_is_that_among_the_lines(thin):
    usual = bgp.Model(trials(), TRAIT, "G", pcs=1).reml()
    lines, fixed, heritability = usual.lines("total"), usual.fixed_effects(), usual.heritability
    thin()
    reml = bgp.Model(trials(), TRAIT, "G", pcs=1).reml()
    assert (abs(reml.estimates - usual.estimates) < 0.1 * usual.errors).all()
    assert reml.heritability == pytest.approx(heritability, abs=0.005)
    for own, theirs in ((reml.lines("total"), lines), (reml.fixed_effects(), fixed)):
        assert (abs(own["mean"] - theirs["mean"]) < 0.05 * theirs["sd"]).all()
        np.testing.assert_allclose(own["sd"], theirs["sd"], rtol=0.02)


def assert_same_posterior(fit, usual, ess):
    for table in (lambda own: own.variances(), lambda own: own.lines(), type(fit).fixed_effects):
        own, theirs = table(fit), table(usual)
        assert (abs(own["mean"] - theirs["mean"]) < 4.5 * theirs["sd"] * np.sqrt(2 / ess)).all()
        assert np.median(own["sd"] / theirs["sd"]) == pytest.approx(1, abs=3 / np.sqrt(ess))


@pytest.mark.parametrize("case", ["cells", "ridge", "residuals"])
def test_the_posterior_is_that_of_the_tuned_sampler(case, thin):
    usual = both(case)[0].sample(progress=False)
    thin()
    fit = both(case)[0].sample(progress=False)
    assert (fit.sampling["sampler"], usual.sampling["sampler"]) == ("latent", "tuned")
    assert_same_posterior(fit, usual, 1000)
    if case == "ridge":
        own, theirs = fit.marker_effects(), usual.marker_effects()
        assert (abs(own["mean"] - theirs["mean"]) < 0.2 * theirs["sd"]).all()


@pytest.mark.slow
def test_the_posterior_of_trials_is_that_among_the_lines_and_it_reopens(thin, tmp_path):
    usual = bgp.Model(trials(), TRAIT, "G").sample(ess=400, progress=False)
    thin()
    fit = bgp.Model(trials(), TRAIT, "G").sample(ess=400, progress=False)
    assert_same_posterior(fit, usual, 400)
    fit.save(tmp_path / "fit")
    predicted = bgp.load(tmp_path / "fit").predict(trials().genotypes).query("term == 'total'")
    assert np.corrcoef(predicted["mean"], fit.lines("total")["mean"])[0, 1] > 0.99


@pytest.mark.slow
def test_a_single_trial_gives_the_lines_own_parts(thin):
    sim = bgp.simulate(70, 42, environments=1, replicates=2, plots=120, line_by_environment=0.5)
    options = {"residual_by_environment": False}
    usual = bgp.Model(sim.dataset(), TRAIT, "G", **options).sample(progress=False)
    thin()
    fit = bgp.Model(sim.dataset(), TRAIT, "G", **options).sample(progress=False)
    assert "own_part" in fit.line_terms
    assert_same_posterior(fit, usual, 1000)


def test_the_gradient_is_the_slope_of_the_weight(thin):
    thin()
    model, rng = bgp.Model(trials(), TRAIT, "G", pcs=1), np.random.default_rng(0)
    team = ThinWarmUp(model, TrialSide(model), rng)._started()[0]
    thetas, place, guide = team.thetas, team._place, team.guide
    gradient = guide.gradient(thetas[:, :1], place, team._slope(thetas, place))
    step = 0.1 * rng.standard_normal(gradient.shape)
    up, down = (
        team._weigh(thetas, guide.place(thetas[:, :1], place.coordinates + way))
        for way in (step, -step)
    )
    np.testing.assert_allclose(np.vecdot(gradient, step), (up - down) / 2, atol=1e-3)


def test_a_prior_of_your_own_keeps_the_tuned_sampler(thin, monkeypatch):
    import pymc as pm

    formed = LowRankKernel.matrix
    thin()
    monkeypatch.setattr(LowRankKernel, "matrix", formed)
    model = both("cells")[0].with_prior({"G": pm.HalfNormal.dist(1)})
    assert model.layout.thin
    assert model.sample(ess=50, progress=False).sampling["sampler"] == "tuned"
