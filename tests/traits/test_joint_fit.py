from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesgp as bgp
from bayesgp.breeding.goal import Goal
from bayesgp.breeding.marker_values import MarkerValues
from bayesgp.cli.app import run
from bayesgp.inference import posterior
from bayesgp.inference.chains import Settings
from bayesgp.model.traits.covariances import correlations_of
from tests.traits.joint import DenseJoint, data_of, model_of


@cache
def fitted(case):
    return model_of(case).sample(ess=100)


@cache
def trial():
    """Protein is measured on half of the lines only."""
    sim = bgp.simulate(
        120, 420, traits=["yield", "protein"], environments=2, genetic_correlation=0.9
    )
    table = sim.phenotypes.copy()
    table.loc[table["line"].str[-1].isin([*"13579"]), "protein"] = np.nan
    data = bgp.Dataset(sim.genotypes, table, sim.markers)
    return sim, data, bgp.correlations(data, "yield,protein", ess=200)


def test_the_sampler_matches_prior_draws_weighted_by_the_exact_likelihood():
    model, rng = bgp.MultiTraitModel(data_of("gaps", 14), "a,b"), np.random.default_rng(0)
    thetas, dense = model.prior.draw(rng, 60_000), DenseJoint(model)
    contrasts = np.linalg.svd(dense.x)[0][:, dense.x.shape[1] :]
    parts = [
        contrasts.T @ dense.covariance(step) @ contrasts for step in np.diag(model.variance_unit)
    ]
    logs, z = [], contrasts.T @ dense.y
    for v in (np.tensordot(some, parts, 1) for some in np.split(thetas, 20)):
        logs.append(-0.5 * (np.linalg.slogdet(v)[1] + np.linalg.solve(v, z) @ z))
    weights = np.exp(np.concatenate(logs) - np.max(logs))

    chains = posterior.Posterior(model, rng).variances(Settings("tuned", ess=1000))
    error = np.sqrt(1 / 1000 + weights @ weights / weights.sum() ** 2)
    assert error < 0.045
    for drawn, exact in zip(np.vstack(chains.draws["theta"]).T, thetas.T, strict=True):
        for level in (0.1, 0.5, 0.9):
            below = np.average(exact < np.quantile(drawn, level), weights=weights)
            assert below == pytest.approx(level, abs=4 * error * np.sqrt(level * (1 - level)))


def test_a_surrogate_that_fails_is_fitted_again_on_its_own_proposals(monkeypatch):
    fitted_on, usual, data = [], posterior.JointSurrogate, trial()[0].dataset()

    def flat_at_first(*arguments):
        fitted_on.append(len(arguments[-1]))
        return usual(*arguments) if len(fitted_on) > 1 else lambda thetas: 0 * thetas[:, 0]

    monkeypatch.setattr(posterior, "JointSurrogate", flat_at_first)
    fit = bgp.correlations(data, "yield,protein", ess=50)
    assert fitted_on[0] == 0 < fitted_on[1]
    assert fit.sampling["sampler"] == "tuned"


def test_the_prior_is_lkj_and_its_density_is_that_of_its_draws():
    model = bgp.MultiTraitModel(data_of("balanced"), "a,b,c", lkj=2)
    prior, rng = model.prior, np.random.default_rng(0)
    drawn = correlations_of(model.covariances.matrices(prior.draw(rng, 4000)))
    for r in drawn[:, 0][:, *np.tril_indices(3, -1)].T:
        assert stats.kstest(r, stats.beta(2.5, 2.5, -1, 2).cdf).pvalue > 0.001
    wide = stats.multivariate_t(prior.start, np.diag([1.6] * 6 + [0.3] * 6), df=6, seed=0)
    points = wide.rvs(40_000)
    density, thetas = prior(points)
    weights = np.exp(density - wide.logpdf(points))
    assert weights.mean() == pytest.approx(1, abs=0.04)
    squares = correlations_of(model.covariances.matrices(thetas)) ** 2
    assert np.allclose(np.average(squares, 0, weights), np.mean(drawn**2, axis=0), atol=0.015)


def test_the_pymc_model_has_the_dense_density_and_simulates_from_it():
    import pymc as pm
    import pytensor

    model, rng = model_of("replicated environments"), np.random.default_rng(0)
    built, dense = model.pymc, DenseJoint(model)
    assert isinstance(built, pm.Model)
    with pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"):
        outputs = built.replace_rvs_by_values([built["covariance"]])
        outputs += [built.logp(built["y"]), built.logp(), built.dlogp()]
        evaluate = pytensor.function(built.value_vars, outputs)
        point = [x + 0.3 * rng.normal(size=x.shape) for x in built.initial_point().values()]
    matrices, likelihood, whole, gradient = evaluate(*point)
    theta = model.covariances.entries(matrices)
    assert likelihood == pytest.approx(dense.loglik(theta), abs=1e-5)
    step = [1e-6 * rng.normal(size=np.shape(x)) for x in point]
    moved = evaluate(*map(np.add, point, step))[2]
    assert moved - whole == pytest.approx(gradient @ np.hstack(step), rel=1e-3)
    records = model.draw_records(np.tile(theta, (300, 1)), rng)
    white = np.linalg.solve(np.linalg.cholesky(dense.covariance(theta)), records.T)
    assert white.var() == pytest.approx(1, abs=0.02)


def test_a_trait_borrows_from_a_correlated_one():
    sim, data, fit = trial()
    joint, truth = fit.trait("protein").lines("total"), sim.truth.values("total", "protein")
    alone = bgp.Model(data, "protein", "G").reml().blups()
    lacking = ~joint["phenotyped"].to_numpy()
    accuracy = [np.corrcoef(x[lacking], truth[lacking])[0, 1] for x in (joint["mean"], alone)]
    assert lacking.sum() == 60
    assert accuracy[0] > accuracy[1] + 0.05
    row = fit.correlations().iloc[0]
    assert 0.4 < row["lower"] < 0.9 < row["upper"] < 1
    assert fit.covariances()["ess"].min() >= 200


def test_an_index_keeps_the_traits_joint_uncertainty():
    fit = trial()[2]
    draws = fit.trait("yield").line_draws() - 2 * fit.trait("protein").line_draws()
    table = bgp.select(fit, trait_weights="yield=1,protein=-2").table.sort_values("line")
    assert np.allclose(table["sd"], draws.std(axis=0, ddof=1), atol=1e-4)
    goal = Goal(fit, [1, -2])
    rebuilt = MarkerValues(goal).summed(np.ones(420, bool))
    assert (rebuilt - goal.line_draws("additive")).std() < 0.15 * draws.std()  # the nugget
    assert len(bgp.crosses(fit, count=3).complementarity) == 9


def test_new_lines_are_predicted_as_if_they_had_been_in_the_fit():
    model, fit = model_of("unbalanced"), model_of("unbalanced").sample(ess=1000)
    lines = model.genome.lines[model.layout.centre == 0]
    table = data_of("unbalanced").genotypes
    late = pd.DataFrame(table.dosage, table.lines, table.markers.index).loc[lines]
    predicted = fit.predict(late.rename(index="new {}".format)).query("term == 'total'")
    inside = fit.lines("total").query("line in @lines")
    gap = (predicted["mean"].to_numpy() - inside["mean"]) / inside["sd"]
    assert abs(gap).max() < 4 * np.sqrt(2 / 1000)  # Monte Carlo errors of a difference
    assert np.allclose(predicted["sd"], inside["sd"], rtol=4 * np.sqrt(1 / 1000))


@pytest.mark.parametrize("case", ["replicated environments", "independent", "kernels"])
def test_a_saved_fit_reopens_whole(case, tmp_path):
    fit = fitted(case)
    fit.save(tmp_path, report=False)
    again = bgp.load(tmp_path)
    for name in ("correlations", "covariances", "heritability", "lines", "fixed_effects"):
        pd.testing.assert_frame_equal(getattr(again, name)(), getattr(fit, name)())
    pd.testing.assert_frame_equal(bgp.select(tmp_path).table, bgp.select(fit).table)
    assert again.notes == fit.notes


@pytest.mark.slow
def test_row_order_units_and_a_row_per_observation_change_nothing():
    data = data_of("replicated")
    table = data.phenotypes.table[["line", "environment", "rep", *"abc"]]
    long = table.melt(["line", "environment", "rep"], var_name="trait").sample(
        frac=1, random_state=0
    )
    long["value"] = pd.to_numeric(long["value"]) * np.where(long["trait"] == "a", 1e4, 1)
    other = bgp.MultiTraitModel(bgp.Dataset(data.genotypes, long), "a,b,c").reml()
    for kind in ("genetic", "residual"):
        expected = model_of("replicated").reml().correlations(kind)
        pd.testing.assert_frame_equal(other.correlations(kind), expected, atol=1e-4)
    unpaired = bgp.Dataset(data.genotypes, long.drop(columns="rep"))
    assert "paired into plots" in str(bgp.MultiTraitModel(unpaired, "a,b").notes)


def test_traits_never_on_one_plot_have_no_reml_residual_correlation():
    sim, _, _ = trial()
    table, first = sim.phenotypes.copy(), sim.phenotypes["environment"] == "E1"
    table.loc[first, "yield"] = table.loc[~first, "protein"] = np.nan
    reml = bgp.MultiTraitModel(bgp.Dataset(sim.genotypes, table), "yield,protein").reml()
    assert reml.correlations("residual")["reml"].isna().all()
    assert reml.correlations()["reml"][0] > 0.5
    assert "residual of yield and protein" in str(reml.notes[-1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"traits": "a"}, "--environments all"),
        ({"traits": "a,A"}, "named twice"),
        ({"traits": "a,z"}, "Unknown trait"),
        ({"traits": "a,c,sum"}, "computed from"),
        ({"traits": "a,b", "relationship": "independent"}, "two records"),
        ({"traits": "a,b", "relationship": "pedigree"}, "Unknown relationship"),
        ({"traits": "a,b", "environments": "all"}, "name one trait"),
        ({"traits": "a", "environments": "all"}, "2 to 30 environments"),
        ({"traits": "a,b", "weights": "c"}, "Unknown option"),
        ({"traits": "a,b", "lkj": 0}, "lkj"),
    ],
)
def test_bad_models_are_refused(options, message):
    data = data_of("balanced")
    table = data.phenotypes.table
    table = table.assign(sum=pd.to_numeric(table["a"]) + pd.to_numeric(table["c"]))
    with pytest.raises(bgp.InputError, match=message):
        bgp.MultiTraitModel(bgp.Dataset(data.genotypes, table), **options)


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trial()[0].save("sim")
    files = ["correlations", "--phenotypes", "sim/phenotypes.csv", "--ess", "50", "--no-report"]
    genotypes = ["--genotypes", "sim/genotypes.csv"]
    assert run([*files, *genotypes, "--traits", "yield", "--environments", "E1,E2"]) == 0
    table = pd.read_csv("bayesgp-correlations/correlations.csv")
    assert {"trait1", "trait2", "mean", "lower", "upper", "reml"} <= set(table)
    assert run(["select", "bayesgp-correlations", "--no-report"]) == 0
    files += ["--traits", "yield,protein", "--method", "reml", "--out", "plain"]
    assert run(files) == 2
    assert run([*files, "--relationship", "independent"]) == 0
    assert pd.read_csv("plain/correlations.csv")["reml"][0] > 0.7
