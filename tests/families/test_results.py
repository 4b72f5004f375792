"""What is made of a fit's draws, against plain simulation of new plots."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp
from scipy.stats import norm

import bayesgp as bgp
from bayesgp.assess.family_scores import Judge
from bayesgp.cli.app import run
from bayesgp.inference.latent.propagation import Propagation
from tests.families.traits import FAMILIES, dataset, fit_of, model_of, population


def new_plots(fit, values, count=40):
    """Copies × trials × draws × lines of records, for draws × lines of `values`."""
    own, rng = fit.family_draws, np.random.default_rng(3)
    level, sigma = fit.draws("level", "latent"), np.sqrt(fit.draws("variance")[:, -1])
    predictor = np.tile(level.T[:, :, None] + values, (count, 1, 1, 1))[..., None]
    plot, parameters = own.family.typical(), own.family.values(own.points[:, None])
    return (plot.draw(predictor, sigma[:, None, None], rng, **parameters) / plot.size)[..., 0]


def test_chances_follow_from_the_thresholds_and_the_variances():
    fit = model_of("ordinal", design={"replicates": 2}, residual_by_environment=False).sample(
        ess=50
    )
    level, cells = fit.draws("level", "latent"), fit.draws("variance")[:, 1]
    effects = fit.draws("fixed_effect") + fit.draws("offset", "latent")
    np.testing.assert_allclose(level.mean(axis=0), effects.mean(axis=0), atol=0.05)
    trials = (level - level.mean(axis=1, keepdims=True)).T[:, :, None, None]
    gaps = fit.draws("threshold")[:, None] - fit.line_draws()[..., None] - trials
    at_most = norm.cdf(gaps / np.sqrt(1 + cells)[:, None, None]).mean(axis=(0, 1))
    table = fit.chances().set_index(["line", "class"])
    np.testing.assert_allclose(table["at_most"].unstack().iloc[:, :3], at_most, atol=1e-3)
    np.testing.assert_allclose(table["chance"].unstack().sum(axis=1), 1)
    scores = table["chance"].unstack() @ [1, 2, 3, 5]
    np.testing.assert_allclose(fit.lines("total")["trait_scale"], scores, atol=1e-6)
    assert fit.parameters()["name"].tolist() == [f"threshold[{k}]" for k in ("1|2", "2|3", "3|5")]


@pytest.mark.parametrize("family", ["binary", "binomial", "negative_binomial", "censored"])
def test_the_observed_scale_is_that_of_new_plots(family):
    fit = fit_of(family)
    if family != "censored":
        plots = new_plots(fit, fit.line_draws(), 10).mean(axis=(0, 1, 2))
        np.testing.assert_allclose(fit.lines("total")["trait_scale"], plots, rtol=0.04, atol=0.015)
    genetic = fit.draws("variance")[:, [0]] * fit.terms[0].scale
    pairs = new_plots(fit, np.sqrt(genetic) * norm.ppf(np.arange(0.5, 400) / 400), 2)
    pairs -= pairs.mean(axis=(0, 3), keepdims=True)
    repeatability = (pairs[0] * pairs[1]).mean(axis=(0, 2)) / (pairs**2).mean(axis=(0, 1, 3))
    found = fit.heritability().set_index("quantity")["mean"]
    assert found["heritability_observed"] == pytest.approx(repeatability.mean(), abs=0.015)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_reopened_fit_gives_the_same(family, tmp_path):
    fit = fit_of(family)
    fit.save(tmp_path / "fit", report=family == "ordinal")
    again = bgp.load(tmp_path / "fit")
    for table in ("lines", "heritability", "parameters"):
        pd.testing.assert_frame_equal(getattr(again, table)(), getattr(fit, table)())
    records = again.posterior_predictive().values
    np.testing.assert_array_equal(fit.model.family.nearest(records), records)
    own = fit.family_draws
    means, variances = own.family.moments(own.predictor, **own.given(slice(None)))
    errors = (records.reshape(means.shape) / own.family.size - means).sum(axis=0)
    assert abs(errors / np.sqrt(variances.sum(axis=0))).max() < 4.5
    assert (tmp_path / "fit" / "parameters.csv").exists()
    assert {"ep", "ep_se"} < set(pd.read_csv(tmp_path / "fit" / "variances.csv"))
    assert (tmp_path / "fit" / "chances.csv").exists() == (family != "student_t")


def test_a_copy_of_a_line_is_predicted_and_selected_on_both_scales():
    fit = fit_of("ordinal")
    copies = population().genotypes.assign(line="new " + population().genotypes["line"])
    np.testing.assert_allclose(fit.chances(copies)["chance"], fit.chances()["chance"], atol=0.04)
    predicted = fit.predict(copies).query("term == 'total'")["trait_scale"]
    np.testing.assert_allclose(predicted, fit.lines("total")["trait_scale"], atol=0.12)
    chances = fit.chances().query("`class` == '2'").set_index("line")
    for lower, column in ((True, "at_most"), (False, "at_least")):
        table = bgp.select(fit, no_worse_than=2, lower_is_better=lower).table.set_index("line")
        np.testing.assert_allclose(table["p_no_worse"], chances[column][table.index])
    kept = bgp.select(fit, cull="ordinal<=3").table
    assert set(kept["line"]) == set(fit.lines("total").query("trait_scale <= 3")["line"])
    with pytest.raises(bgp.InputError, match="Unknown class '4'"):
        bgp.select(fit, no_worse_than=4)
    fit = fit_of("censored")
    table = bgp.select(fit, no_worse_than="<2.5", lower_is_better=True).table.set_index("line")
    below = fit.chances().query("`class` == '<2.5'").set_index("line")["chance"]
    np.testing.assert_allclose(table["p_no_worse"], below[table.index])
    assert "own part" not in [note.topic for note in bgp.select(fit_of("binomial")).notes]


def test_student_t_lists_the_outliers_that_it_discounts():
    plots = population(replicates=2).phenotypes.copy()
    plots.loc[[5, 70], "grain_yield"] += [9, -400]
    fit = bgp.Model(dataset(plots), "grain_yield", "G", family="student_t").sample(ess=50)
    assert fit.discounted()["row"][:2].tolist() == ["71", "6"]
    assert "row 71" in str(fit.notes[-1])
    clean = bgp.Model(dataset(replicates=2), "grain_yield", "G").reml().blups()
    assert np.corrcoef(fit.lines("total")["mean"], clean)[0, 1] > 0.95


def test_a_normal_forecast_is_scored_by_the_probability_of_the_class():
    model, rng = model_of("ordinal"), np.random.default_rng(0)
    y = model.family.y
    columns = Judge(model.family).of_normals(model.records, 2.2 - y[None], np.ones((1, 60)), rng)
    below = norm.cdf([-np.inf, 1.5, 2.5, 4, np.inf], 2.2)
    np.testing.assert_allclose(columns["log_score"], np.log(np.diff(below))[model.family.observed])
    ranked = (below[1:4] - (y[:, None] <= [1, 2, 3])) ** 2 @ [1, 1, 2]
    assert columns["crps"].mean() == pytest.approx(ranked.mean(), abs=0.01)


def test_cv_compares_families_where_compare_cannot():
    model, both = model_of("binomial"), "G,G:family=gaussian"
    result = bgp.cv(model, both, folds=2, repeats=1, ess=50, scheme="environments")
    assert (result.records["log_score"] < 0).all()
    scores = result.summary.set_index("model")
    assert scores.loc["G", "log_score"] > np.log(1 / (model.family.size + 1)).mean()
    assert scores.loc["G", "crps"] < scores.loc["G:family=gaussian", "crps"]
    with pytest.raises(bgp.InputError, match="densities and probabilities"):
        bgp.compare(model, both)


@pytest.mark.filterwarnings("ignore:Estimated shape")
def test_arviz_gets_each_lines_chance_given_the_others():
    """By EP, that is the marginal likelihood of all the records over that of the others'."""
    fit = fit_of("binary")
    model, tree, logs = fit.model, fit.for_arviz(), np.linspace(-4, 6, 9)

    def evidence(own):
        own.family = own.family.replace(effect_mean=model.family.effect_mean)
        likelihood, none = Propagation(own), np.zeros(0)
        variances = np.c_[np.exp(logs) / model.terms[0].scale, np.ones(len(logs))]
        density = [likelihood(row, none, none)[0] for row in variances]
        return logsumexp(density + model.prior(logs[:, None])[0])

    found, whole = az.loo(tree, pointwise=True).elpd_i, evidence(model)
    for line in found["line"].values[found.values.argsort()[[0, 15, -1]]]:
        others = model.with_records(model.source.take(model.source.table["line"] != line))
        assert found.sel(line=line) == pytest.approx(whole - evidence(others), abs=0.15)
    means = tree["posterior_predictive"]["y"].mean(["chain", "draw"])
    assert means.mean() == pytest.approx(model.y.mean(), abs=0.05)


def test_checks_find_a_wrong_family():
    plots = population().phenotypes
    counts = np.where(np.arange(60) % 4, 40 + np.arange(60) % 7, 0)
    model = bgp.Model(dataset(plots.assign(y=counts)), "y", "G", family="negative_binomial")
    wrong, right = (
        bgp.examine(f, priors={}).checks for f in (model.sample(ess=50), fit_of("ordinal"))
    )
    assert "skewness" in wrong["statistic"][wrong["extreme"]].tolist()
    assert not right.query("statistic.str.startswith('share of ')")["extreme"].any()


def test_simulated_scores_are_recovered_from_the_command_line(tmp_path):
    made, out = tmp_path / "made", tmp_path / "fit"
    size = "--lines 60 --markers 210 --qtl 50 --environments 6"
    assert not run(f"simulate {size} --family ordinal --classes R,MR,MS,S --out {made}".split())
    files = [f"--{name}={made / name}.csv" for name in ("genotypes", "phenotypes")]
    options = "--trait grain_yield --family ordinal --ess 50 --no-report"
    assert not run(["fit", *files, *options.split(), f"--out={out}"])
    truth, found = pd.read_csv(made / "truth_parameters.csv"), pd.read_csv(out / "parameters.csv")
    scales = pd.DataFrame({"name": [f"trial_scale[E{k}]" for k in range(1, 7)], "value": 1})
    truth = pd.concat([truth, scales], ignore_index=True)
    assert found["name"].tolist() == truth["name"].tolist()
    assert (abs(found["mean"] - truth["value"]) < 3 * found["sd"]).all()
    assert not run(["predict", str(out), files[0], "--no-report", f"--out={tmp_path / 'new'}"])
    assert (tmp_path / "new" / "chances.csv").read_text() == (out / "chances.csv").read_text()
    assert run(["reml", *files, "--trait=grain_yield", "--family=ordinal", f"--out={out}x"]) == 2
