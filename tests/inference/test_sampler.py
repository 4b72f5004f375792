"""The samplers against the dense posterior. Every tolerance is a multiple of Monte Carlo error."""

import copy

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy.stats import norm

import bayesgp as bgp
from bayesgp.inference import posterior
from bayesgp.inference.chains import Settings
from bayesgp.inference.surrogate import Surrogate
from bayesgp.model import genome
from tests.cases import MODELS, TRAIT, pair, plain_model, population
from tests.inference.test_reml import real_data

Z = 4.5  # standard errors, over some thousands of comparisons


def assert_variances(draws, ess, thetas, weights):
    error = np.sqrt(1 / ess + (weights**2).sum())
    mean = weights @ thetas
    sd = np.sqrt(weights @ (thetas - mean) ** 2)
    kurtosis = weights @ (thetas - mean) ** 4 / sd**4
    assert abs((draws.mean(0) - mean) / sd).max() < Z * error
    assert (abs(draws.std(0) / sd - 1) < Z * error * np.sqrt(kurtosis - 1) / 2).all()
    for level in (0.025, 0.975):
        below = weights @ (thetas < np.quantile(draws, level, axis=0))
        assert abs(below - level).max() < Z * error * np.sqrt(0.025 * 0.975)


def assert_exact(fit, dense, **options):
    rng = np.random.default_rng(0)
    thetas, weights = dense.posterior(rng, **options)
    assert 1 / (weights**2).sum() > 200
    variances = fit.variances()
    assert variances["ess"].min() >= 1000
    assert variances["r_hat"].max() <= 1.01
    assert_variances(fit.draws("variance"), variances["ess"].min(), thetas, weights)
    chosen = thetas[np.searchsorted(np.cumsum(weights), (np.arange(400) + 0.5) / 400)]
    conditionals = [dense.line_values(theta) for theta in chosen]
    error = np.sqrt(1 / variances["ess"].min() + 0.25 * ((weights**2).sum() + 1 / len(chosen)))
    for term in conditionals[0]:
        means, spreads = np.array([found[term] for found in conditionals]).swapaxes(0, 1)
        table, sd = fit.lines(term), np.sqrt(spreads.mean(0) + means.var(0))
        centred = means - means.mean(0)
        kurtosis = (centred**4 + 6 * centred**2 * spreads + 3 * spreads**2).mean(0) / sd**4
        assert abs((table["mean"] - means.mean(0)) / sd).max() < Z * error
        assert (abs(table["sd"] / sd - 1) < Z * error * np.sqrt(kurtosis - 1) / 2).all()
        for end, level in (("lower", 0.025), ("upper", 0.975)):
            below = norm.cdf(table[end].to_numpy(), means, np.sqrt(spreads)).mean(0)
            assert abs(np.sqrt(np.minimum(below, 1 - below)) - 0.025**0.5).max() < Z * error / 2, (
                level
            )


@pytest.mark.parametrize(
    ("design", "name", "options"),
    [("means", name, {}) for name in MODELS]
    + [
        ("trials", "RRBLUP", {"fixed_markers": ["Rht"], "covariates": ["stand"]}),
        ("trials", "GxG", {"pcs": 2}),
        ("replicates", "G", {"pool_replicates": True, "pcs": 1}),
        ("replicates", "ABDxABD", {"pcs": 2, "fixed_markers": ["Rht"]}),
    ],
)
def test_the_five_models(design, name, options):
    model, dense = pair(population(design), name, **options)
    assert_exact(model.sample(sampler="tuned"), dense)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("simulation", "name"),
    [
        ({"heritability": 0, "major_genes": None, "epistasis": 0}, "ABDxABD"),
        ({"heritability": 0.999}, "ABDxABD"),
        ({"heritability": 0.999}, "G"),
    ],
    ids=["noise", "no noise", "no noise, one kernel"],
)
def test_hard_cases(simulation, name):
    model, dense = pair(population(**simulation), name)
    assert_exact(model.sample(sampler="tuned"), dense)


@pytest.mark.slow
def test_21_kernels():
    """A chromosome's values have heavy tails, so their SDs need more draws."""
    model, dense = pair(population(), "ABD", partition="chromosome")
    assert_exact(model.sample(sampler="tuned", ess=4000), dense, count=24_000)


@pytest.mark.parametrize("name", ["ABD", "RRBLUP"])
def test_identical_lines(name):
    sim = copy.deepcopy(population())
    sim.genotypes.iloc[25:, 1:] = sim.genotypes.iloc[:25, 1:].to_numpy()
    model, dense = pair(sim, name)
    assert_exact(model.sample(sampler="tuned"), dense)


@pytest.mark.slow
def test_a_sparse_pymc_prior_keeps_the_tuned_sampler():
    model, dense = pair(population(), "ABD")
    sparse = model.with_prior({"additive_split": pm.Dirichlet.dist(np.full(3, 1 / 6))})
    assert_exact(sparse.sample(sampler="tuned"), dense, alpha=1 / 6)


def test_a_prior_written_as_a_function():
    def prior(terms, scale):
        total = pm.LogNormal("total", np.log(scale), 1)
        shares = pm.Dirichlet("shares", np.ones(2))
        return {term.name: total * shares[i] / term.scale for i, term in enumerate(terms)}

    model, dense = pair(population(), "G", prior=prior)
    assert_exact(model.sample(sampler="tuned"), dense)


def test_single_precision(monkeypatch):
    monkeypatch.setattr(posterior, "_SINGLE_FROM", 0)
    model, dense = pair(population("trials"), "GxG")
    fit = model.sample()
    assert 0 < fit.sampling["rounding_error"] < 0.01
    assert_exact(fit, dense)


@pytest.mark.parametrize(
    ("design", "name", "options"),
    [("means", "ABD", {}), ("replicates", "GxG", {"pcs": 2, "fixed_markers": ["Rht"]})],
)
def test_iterative_solves(design, name, options, monkeypatch):
    monkeypatch.setattr(posterior, "_SINGLE_FROM", 0)
    monkeypatch.setattr(posterior, "_ITERATIVE_FROM", 0)
    model, dense = pair(population(design), name, **options)
    fit = model.sample(sampler="tuned")
    assert fit.sampling["iterative_share"] > 0.25
    assert_exact(fit, dense)


@pytest.mark.slow
def test_nuts_never_keeps_an_unweighted_estimate(monkeypatch):
    monkeypatch.setattr(posterior, "_SINGLE_FROM", 0)
    monkeypatch.setattr(posterior, "_ITERATIVE_FROM", 0)
    monkeypatch.setattr("bayesgp.inference.tuned._LEAST_ACCEPTANCE", 0.99)
    model = plain_model(population().dataset(), TRAIT, "GxG")
    fit = model.sample(ess=50)
    assert fit.sampling["sampler"] == "nuts"
    exact = [*map(model.log_likelihood, fit.draws("variance"))]
    np.testing.assert_allclose(fit.draws("loglik", "sample_stats"), exact, atol=1e-3)


def test_fewer_markers_than_lines(monkeypatch):
    monkeypatch.setattr(genome, "_LOW_RANK_LINES", 0)
    monkeypatch.setattr(posterior, "_SINGLE_FROM", 0)
    model, dense = pair(population(markers=30), "G")
    assert_exact(model.sample(), dense)


def test_nuts():
    model, dense = pair(population("trials"), "RRBLUP", pcs=1)
    fit = model.sample(sampler="nuts")
    assert fit.sampling["sampler"] == "nuts"
    assert_exact(fit, dense)


def test_a_biased_surrogate_is_corrected(monkeypatch):
    def biased(*arguments, **options):
        surrogate = Surrogate(*arguments, **options)
        return lambda thetas: surrogate(thetas) + 0.7 * np.log(thetas[:, 0] / thetas[:, 1])

    monkeypatch.setattr(posterior, "Surrogate", biased)
    model, dense = pair(population(), "G")
    fit = model.sample(sampler="tuned")
    assert fit.sampling["acceptance"] < 0.8
    assert_exact(fit, dense)


def test_failed_proposals_move_to_nuts(monkeypatch):
    monkeypatch.setattr(posterior, "Surrogate", lambda *_, **__: lambda thetas: -50 * thetas[:, 1])
    model = plain_model(population().dataset(), TRAIT, "G")
    fit = model.sample(ess=100)
    assert fit.sampling["sampler"] == "nuts"
    assert "proposals" in fit.sampling["moved_to_nuts"]


@pytest.mark.parametrize(("steps", "options"), [(2, {}), (10, {"partition": "chromosome"})])
def test_inner_chains_cut_short_are_caught(steps, options):
    model = plain_model(population().dataset(), TRAIT, "ABDxABD", **options)
    with pytest.raises(bgp.ConvergenceError, match="inner chains did not converge"):
        posterior.Posterior(model, np.random.default_rng(0)).variances(
            Settings("tuned", most_inner_steps=steps)
        )


def test_an_unconverged_fit_is_no_result():
    with pytest.raises(bgp.ConvergenceError, match="no result"):
        plain_model(population().dataset(), TRAIT).sample(most_draws=300)


@pytest.mark.parametrize("name", ["ABDxABD", "RRBLUP"])
def test_seed_row_order_unit_and_cores_change_nothing(name, monkeypatch):
    sim = population("replicates", missing=0.05)

    def tables(genotypes, phenotypes, seed=5):
        fit = plain_model(bgp.Dataset(genotypes, phenotypes, sim.markers), TRAIT, name).sample(
            seed, ess=200
        )
        return fit.variances()["mean"].to_numpy(), fit.lines().set_index(["line", "term"])["upper"]

    variances, lines = tables(sim.genotypes, sim.phenotypes)
    assert not np.allclose(variances, tables(sim.genotypes, sim.phenotypes, seed=6)[0])
    monkeypatch.setenv("BAYESGP_CORES", "3")
    other = sim.phenotypes.assign(grain_yield=lambda t: 1000 * t[TRAIT] + 7).sample(
        frac=1, random_state=0
    )
    scaled, scaled_lines = tables(sim.genotypes[::-1], other)
    np.testing.assert_allclose(scaled / 1e6, variances, 1e-5)
    pd.testing.assert_series_equal(scaled_lines / 1000, lines, atol=1e-4)


@pytest.mark.slow
def test_reference_posterior(shared):
    reference = pd.read_csv(shared / "reference/posterior.csv", keep_default_na=False)
    for (data, trait, name, environment), rows in reference.groupby(
        ["data", "trait", "model", "environment"]
    ):
        model = plain_model(real_data(shared / "data" / data), trait, name, environment or None)
        for sampler in ["tuned", "nuts"] if name == "G" or data == "canola_dh" else ["tuned"]:
            found = model.sample(sampler=sampler).variances()
            assert list(found["term"]) == list(rows["term"])
            assert abs((found["mean"].to_numpy() - rows["mean"]) / rows["sd"]).max() < 0.15
            assert abs(found["sd"].to_numpy() / rows["sd"] - 1).max() < 0.15
