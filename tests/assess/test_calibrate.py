import numpy as np
import pytest
from scipy.stats import kurtosis

import bayesgp as bgp
from bayesgp.assess.result import pooled
from bayesgp.assess.truths import simulate_truth
from bayesgp.inference.chains import Settings
from bayesgp.inference.posterior import Posterior
from bayesgp.report.pages import page_of
from tests.cases import MODELS, TRAIT, pair, population, slow_but


def small(name, **options):
    return pair(population("trials", 30, missing=0.05), name, **options)[0]


def misfit(result):
    """Under a right posterior, the truth's squared distance from the mean averages one variance.
    How far off that is, for the variances and for the lines, in standard errors and as a ratio."""
    found = []
    for table in (result.estimates, result.line_estimates):
        squares = ((table["truth"] - table["posterior"]) / table["posterior_sd"]) ** 2
        means = squares.groupby(table["simulation"]).mean()
        found.append((abs(means.mean() - 1) / means.sem(), means.mean()))
    return np.transpose(found)


@pytest.mark.parametrize("name", slow_but(MODELS, "G"))
def test_intervals_cover_within_monte_carlo_error(name):
    result = bgp.calibrate(small(name, pcs=int(name == "G")), simulations=60, ess=100)
    table = result.coverage
    assert result.passed
    assert result.ranks["simulation"].nunique() == 60
    binomial = np.sqrt(table["level"] * (1 - table["level"]) / 60)
    assert (abs(table["posterior"] - table["level"]) < 3.5 * binomial).all()
    total = table[table["quantity"] == "line value: total"]
    assert (abs(total["posterior"] - total["level"]) < 3.5 * total["posterior_se"]).all()
    errors, ratios = misfit(result)
    assert errors.max() < 3.5
    assert abs(np.log(ratios)).max() < np.log(1.6)  # SDs within about a quarter
    assert table["reml"].between(0, 1).all()


def too_narrow(model, rng):
    logs = np.log(pooled(Posterior(model, rng).variances(Settings(ess=100)))["theta"])
    return np.exp((logs + logs.mean(axis=0)) / 2) * model.variance_unit


def ignores_the_data(model, rng):
    return model.prior.draw(rng, 100) * model.variance_unit


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sampler", "caught"), [(too_narrow, "residual"), (ignores_the_data, "log-likelihood")]
)
def test_a_broken_sampler_is_caught(sampler, caught):
    result = bgp.calibrate(small("G"), simulations=50, sampler=sampler)
    assert not result.passed
    assert not result.uniformity.set_index("quantity")["passed"][caught]
    assert sampler is not too_narrow or misfit(result)[1, 0] > 1.6


def test_failed_simulations_fail_the_calibration():
    def gives_up(model, rng):
        if rng.random() < 0.3:
            raise bgp.ConvergenceError("stuck")
        return (
            pooled(Posterior(model, rng).variances(Settings(ess=100)))["theta"]
            * model.variance_unit
        )

    result = bgp.calibrate(small("G"), simulations=20, sampler=gives_up)
    assert result.failures == 20 - result.ranks["simulation"].nunique() > 0
    assert result.uniformity["passed"].all()
    assert not result.passed
    assert "did not converge" in page_of(result).findings["Verdict"]


def test_full_coverage_has_the_error_of_one_miss():
    def vague(model, rng):
        return model.variance_unit * 10 ** rng.uniform(-4, 4, (200, 2))

    table = bgp.calibrate(small("G"), simulations=20, sampler=vague).coverage
    row = table.set_index(["quantity", "level"]).loc["residual", 0.95]
    assert (row["posterior"], row["posterior_se"]) == (1, 1 / 20)


@pytest.mark.parametrize("truth", ["bglr", {"G": 0.3, "residual": 2}, "residual=2,g=0.3"])
def test_priors_and_reml_are_compared_on_the_same_data(truth):
    seen = []

    def sampler(model, rng):
        seen.append(model)
        return ignores_the_data(model, rng)

    first, second = (
        bgp.calibrate(small("G", prior=prior), simulations=20, truth=truth, sampler=sampler)
        for prior in ("default", "bglr")
    )
    for name in ("estimates", "line_estimates"):
        one, other = first.tables[name], second.tables[name]
        np.testing.assert_allclose(one[["truth", "reml"]], other[["truth", "reml"]])
        assert not np.allclose(one["posterior"], other["posterior"])
    table = first.estimates.set_index(["quantity", "simulation"])
    if truth == "bglr":
        own = bgp.calibrate(small("G", prior="bglr"), simulations=20, sampler=ignores_the_data)
        np.testing.assert_allclose(own.estimates["truth"], first.estimates["truth"])
    else:
        assert (set(table["truth"]["G"]), set(table["truth"]["residual"])) == ({0.3}, {2})
        assert abs(table["reml"]["residual"].mean() - 2) < 3 * table["reml"]["residual"].sem()
    refitted = sorted(model.reml().estimates[1] for model in seen[:20])
    np.testing.assert_allclose(sorted(table["reml"]["residual"]), refitted)


@pytest.mark.slow
@pytest.mark.parametrize("stages", [pytest.param(1, marks=pytest.mark.slow), 2])
def test_models_that_hold_a_line_s_own_part_are_calibrated(stages):
    sim = bgp.simulate(30, 126, environments=2 * stages - 1, replicates=2)
    records = sim.phenotypes if stages == 1 else bgp.blues(sim.phenotypes, TRAIT)
    model = bgp.Model(bgp.Dataset(sim.genotypes, records), TRAIT, "G")
    result = bgp.calibrate(model, simulations=20, ess=100)
    assert result.passed
    assert misfit(result)[0].max() < 3.5


def test_other_truths_keep_the_variances():
    model = pair(bgp.simulate(100, 420, environments=40), "ABD")[0]
    variances, rng = np.array([0.5, 1, 2, 3]), np.random.default_rng(0)
    records, values = simulate_truth(model, variances, rng, qtl=3, error_df=6)
    assert values[:3].var(axis=1) == pytest.approx(
        variances[:3] * [t.scale for t in model.terms[:3]]
    )
    assert all(len(np.unique(own.round(9))) == 2 for own in values[:3])  # one locus each
    errors = records - values[-1][model.layout.line]
    assert errors.var() == pytest.approx(3, rel=0.12)
    assert kurtosis(errors) > 1


@pytest.mark.parametrize(
    "options", [{"simulations": 3}, {"qtl": 0}, {"error_df": 2}, {"ess": 60}, {"truth": {"G": 1}}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(bgp.InputError, match=next(iter(options))):
        bgp.calibrate(small("G"), **options)
