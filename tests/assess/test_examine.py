import numpy as np
import pytest
from scipy.stats import beta

import bayesgp as bgp
from bayesgp.assess import summaries
from bayesgp.assess.checks import predictive_checks
from bayesgp.assess.sensitivity import alternatives
from tests.assess.cases import model_of
from tests.cases import TRAIT, pair, population


@pytest.fixture(scope="module")
def sim():
    variances = {"A": 0.05, "B": 2, "D": 0.05, "residual": 1}
    return bgp.simulate(120, 630, variances=variances, unphenotyped=10, groups=1)


@pytest.fixture(scope="module")
def fit(sim):
    return model_of(sim, name="ABDxABD").sample(ess=300)


def test_probabilities_count_draws(fit):
    table = summaries.probabilities(fit).set_index(["first", "second"])
    shares = fit.draws("share")
    assert table["probability"]["B", "A"] == (shares[:, 1] > shares[:, 0]).mean() > 0.95
    assert table["probability"].min() >= 0.5


def test_identification_tells_what_the_data_moved(fit):
    table = summaries.identification(fit).set_index(["term", "of"])
    assert table["identified"]["B", "additive"]
    assert table["identified"]["genetic", "total"]
    assert not table["identified"].xs("epistatic", level="of").any()
    assert table["prior_mean"]["epistatic", "genetic"] == pytest.approx(1 / 3, abs=0.02)


def test_correlations_stand_beside_remls(fit):
    row = summaries.component_correlations(fit).set_index(["term1", "term2"]).loc["A", "B"]
    assert row["posterior"] == pytest.approx(np.corrcoef(fit.draws("variance").T)[0, 1])
    assert row["reml"] == pytest.approx(fit.reml.correlations().loc["A", "B"])


def test_realised_covariances_are_taken_draw_by_draw(fit):
    phenotyped = fit.lines("total")["phenotyped"].to_numpy()
    a, b, total = (fit.line_draws(term)[:, phenotyped] for term in ("A", "B", "total"))
    expected = [np.cov(x, y, ddof=0)[0, 1] for x, y in zip(a, b, strict=True)]
    table = summaries.realised(fit).set_index(["term1", "term2"])
    assert table["upper"]["A", "B"] == pytest.approx(np.quantile(expected, 0.975), rel=1e-4)
    assert table["share"].sum() == pytest.approx(1)
    assert summaries.realised_draws(fit)[1].sum(axis=(1, 2)) == pytest.approx(
        total.var(1), rel=1e-4
    )


def test_predictive_checks_pass_the_model_and_catch_heavy_tails(sim, fit):
    assert not predictive_checks(fit)[0]["extreme"].any()
    noise = np.random.default_rng(0).standard_t(2.5, len(sim.phenotypes))
    table = sim.phenotypes.assign(**{TRAIT: sim.phenotypes[TRAIT] + 2 * noise})
    checks = predictive_checks(model_of(sim, table).sample(ess=200))[0].set_index("statistic")
    assert checks["extreme"]["excess kurtosis"]


def test_tilted_priors_are_the_betas_that_they_name():
    model = pair(population(), "GxG")[0]
    points, others = np.random.default_rng(0).normal(size=(9, 3)), alternatives(model)
    v = np.exp(points)
    genetic, additive = v[:, :2].sum(1) / v.sum(1), v[:, 0] / v[:, :2].sum(1)
    for name, change in (
        ("low heritability", beta.logpdf(genetic, 1, 4)),
        ("little epistasis", beta.logpdf(additive, 9, 1) - beta.logpdf(additive, 2, 1)),
    ):
        assert np.ptp(others[name].prior(points)[0] - model.prior(points)[0] - change) < 1e-9


def test_sensitivity_is_a_refit_under_each_prior():
    model = model_of(population())
    table = bgp.examine(model.sample(), ess=1000).sensitivity.set_index(["prior", "quantity"])
    (direct,) = model.with_prior("bglr").sample(seed=5).heritability().itertuples()
    assert table["mean"]["bglr", "heritability"] == pytest.approx(direct.mean, abs=0.2 * direct.sd)
    assert table["shift"]["low heritability", "heritability"] < -0.3


def test_one_trait_of_a_joint_fit_is_checked_on_its_own_records():
    sim = bgp.simulate(50, 210, traits=["a", "b"], environments=2)
    plots = sim.phenotypes
    plots["b"] = 10 * plots["b"].mask(plots["line"].isin(sim.genotypes["line"][:20]))
    joint = bgp.MultiTraitModel(sim.dataset(), ["a", "b"], "G").sample(ess=100)
    for name in "ab":
        row = bgp.examine(joint.trait(name)).checks.set_index("statistic").loc["standard deviation"]
        deviations = plots[name] - plots.groupby("environment")[name].transform("mean")
        assert row["observed"] == pytest.approx(deviations.std(ddof=0))
        assert row["lower"] < row["observed"] < row["upper"] < 2 * row["observed"]
    with pytest.raises(bgp.InputError, match="no records to check"):
        bgp.examine(joint.index({"a": 1, "b": 1}))
    with pytest.raises(bgp.InputError, match="joint fit"):
        bgp.examine(joint.trait("a"), priors={"other": "bglr"})
