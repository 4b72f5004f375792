import numpy as np
import pytest
from arviz_stats import compare as arviz_compare
from arviz_stats import loo
from scipy.linalg import null_space
from scipy.special import expit, logsumexp
from scipy.stats import chi2, norm

import bayesgp as bgp
from bayesgp.assess.ratio_tests import boundary_weights, ratio_test
from bayesgp.assess.result import pooled
from bayesgp.assess.variants import build_variants, variant_inputs
from bayesgp.inference.chains import Settings
from bayesgp.inference.loo import LeaveOneOut, without_line
from bayesgp.inference.posterior import Posterior
from bayesgp.model import genome
from tests.assess.cases import CASES, model_of
from tests.cases import TRAIT, pair, population


def flat_beta_loglik(S, X, y):
    """The integral over β of the density, for X of any rank, less a constant of X's own."""
    N = null_space(X.T)
    V, z = N.T @ S @ N, N.T @ y
    sizes = np.linalg.svd(X, compute_uv=False)
    own = np.log(sizes[sizes > 1e-9]).sum()
    return -(np.linalg.slogdet(2 * np.pi * V)[1] + z @ np.linalg.solve(V, z)) / 2 - own


def check_densities(model, dense):
    theta = np.random.default_rng(1).uniform(0.2, 1, len(model.terms))
    found = LeaveOneOut(model, model.likelihood)(theta[None] / model.variance_unit)["pointwise"][0]
    S, X, y = dense.covariance(theta), dense.X, dense.y
    rest = [
        flat_beta_loglik(S[keep][:, keep], X[keep], y[keep])
        for keep in dense.Z.T[dense.centre > 0][::5] == 0
    ]
    assert found[::5] == pytest.approx(flat_beta_loglik(S, X, y) - np.array(rest), abs=1e-6)


@pytest.mark.parametrize(("design", "name", "options"), CASES)
def test_line_densities_match_dense_deletion(design, name, options):
    check_densities(*pair(population(design), name, **options))


def test_line_densities_with_fewer_markers_than_lines(monkeypatch):
    monkeypatch.setattr(genome, "_LOW_RANK_LINES", 10)
    check_densities(*pair(population("means", 80, 42), "G"))


def grid_posterior(dense, keep, prior_scale):
    """Quadrature of the G model over log total and logit share: the log of the integral."""
    K, X, y = dense.parts["G"][keep][:, keep], dense.X[keep], dense.y[keep]
    N, kernel = null_space(X.T), dense.kernels["G"]
    sizes, axes = np.linalg.eigh(N.T @ K @ N)
    size = dense.centre @ np.diag(kernel) - dense.centre @ kernel @ dense.centre
    total, logit = np.meshgrid(
        np.log(prior_scale) + np.arange(-3, 3, 0.05), np.arange(-12, 12, 0.2)
    )
    share = expit(logit)[..., None]
    variance = np.exp(total)[..., None] * (share * sizes / size + 1 - share)
    log_density = -(np.log(2 * np.pi * variance) + (y @ N @ axes) ** 2 / variance).sum(-1) / 2
    log_density += norm.logpdf(total, np.log(prior_scale)) + np.log(share * (1 - share))[..., 0]
    return logsumexp(log_density) + np.log(0.05 * 0.2), np.linalg.slogdet(X.T @ X)[1] / 2


@pytest.fixture(scope="module")
def brute_force():
    """Each line's density from a posterior without it, and the marginal likelihood."""
    model, dense = pair(population("trials", 30), "G")
    evidence, own = grid_posterior(dense, slice(None), model.prior_scale)
    rest = [grid_posterior(dense, k, model.prior_scale) for k in dense.Z.T[dense.centre > 0] == 0]
    return model, evidence, evidence - own - np.array(rest) @ [1, -1]


def test_leave_one_out_and_evidence_match_quadrature(brute_force):
    model, evidence, densities = brute_force
    result = bgp.compare(model, "G", ess=1000)
    (row,) = result.comparison.itertuples()
    weights = np.exp(-result.idata["G"]["log_likelihood"]["y"].values)
    error = weights.std(axis=(0, 1)) / weights.mean(axis=(0, 1)) / np.sqrt(1000)
    assert (abs(result.pointwise["elpd"] - densities) < 4 * error).all()
    assert np.median(error) < 0.01
    assert abs(row.log_evidence - evidence) < 3 * row.log_evidence_se < 0.05
    assert row.aic == pytest.approx(model.reml().aic)


def test_evidence_from_nuts_matches_quadrature(brute_force):
    model, evidence, _ = brute_force
    (row,) = bgp.compare(model, "G", ess=200, sampler="nuts").comparison.itertuples()
    assert abs(row.log_evidence - evidence) < 3 * row.log_evidence_se < 0.1


def test_refits_match_quadrature(brute_force):
    model, _, densities = brute_force
    settings, rng = Settings(ess=1000), np.random.default_rng(0)
    for place in np.argsort(densities)[:2]:  # the two most surprising lines
        chains = Posterior(without_line(model, place), rng).variances(settings)
        densities_at = LeaveOneOut(model, model.dense, only=place)
        found = np.exp(densities_at(pooled(chains)["theta"])["pointwise"][:, place])
        assert abs(found.mean() - np.exp(densities[place])) < 4 * found.std() / np.sqrt(1000)


def test_an_influential_line_is_refitted_by_default():
    sim = population("means", 30)
    table = sim.phenotypes.copy()
    table.loc[0, TRAIT] += 12
    model = model_of(sim, table, keep_outliers=True)
    line = bgp.compare(model, "G").pointwise.set_index("line").loc[table["line"][0]]
    assert line["pareto_k"] > 0.7
    assert line["refitted"]


@pytest.mark.filterwarnings("ignore:Estimated shape")
def test_standard_errors_are_arviz_s():
    result = bgp.compare(model_of(population()), "G,GxG", ess=100, refit_above=np.inf)
    ours = result.comparison.set_index("model")
    efficiency = {
        name: 100 / tree["posterior"]["variance"][..., 0].size
        for name, tree in result.idata.items()
    }
    theirs = {n: loo(tree, pointwise=True, reff=efficiency[n]) for n, tree in result.idata.items()}
    table = arviz_compare(theirs, round_to="none").loc[ours.index]
    np.testing.assert_allclose(ours[["elpd", "elpd_se", "diff_se"]], table[["elpd", "se", "dse"]])


def test_a_high_k_among_equal_weights_is_refitted_only_on_request():
    model = pair(population("means", 300), "G")[0]
    result = bgp.compare(model, "G", ess=50)
    weights = np.exp(-result.idata["G"]["log_likelihood"]["y"].values)
    equal = weights.max(axis=(0, 1)) < 2 * weights.mean(axis=(0, 1))
    assert not result.pointwise["refitted"][equal].any()
    limit = result.pointwise["pareto_k"][equal].nlargest(3).min()
    asked = bgp.compare(model, "G", ess=50, refit_above=limit).pointwise
    changed = asked["refitted"] & equal
    assert changed.sum() == 2
    error = weights.std(axis=(0, 1)) / weights.mean(axis=(0, 1)) * np.sqrt(2 / 50)
    assert (abs(asked["elpd"] - result.pointwise["elpd"]) < 4 * error)[changed].all()


def test_evidence_of_seven_variances_matches_sampling_from_the_prior():
    model = pair(population("means", 30), "ABDxABD")[0]
    thetas = model.prior.draw(np.random.default_rng(0), 3000)
    heights = np.array([model.likelihood.value(theta) for theta in thetas]) + model.loglik_shift
    weights = np.exp(heights - heights.max())
    (row,) = bgp.compare(model, "ABDxABD").comparison.itertuples()
    error = np.hypot(row.log_evidence_se, weights.std() / weights.mean() / np.sqrt(len(weights)))
    assert abs(row.log_evidence - np.log(weights.mean()) - heights.max()) < 3 * error < 0.3


def test_boundary_weights_match_the_formula_for_two():
    none = np.arccos(0.6) / (2 * np.pi)
    weights = boundary_weights(np.array([[1, 0.6], [0.6, 1]]))
    assert weights == pytest.approx([none, 0.5, 0.5 - none], abs=0.01)


def test_ratio_tests_know_nesting_and_the_boundary():
    sim = population("means", 120, epistasis=0.7, heritability=0.9)
    fits = {name: model_of(sim, name=name).reml() for name in ("G", "ABD", "GxG", "ABDxABD")}
    statistic, df, boundary, p = ratio_test(fits["G"], fits["GxG"])
    assert statistic == pytest.approx(2 * (fits["GxG"].loglik - fits["G"].loglik))
    assert (df, boundary, p) == (1, 1, pytest.approx(chi2.sf(statistic, 1) / 2))
    statistic, df, boundary, p = ratio_test(fits["G"], fits["ABD"])
    assert (df, boundary, p) == (2, 0, pytest.approx(chi2.sf(statistic, 2)))
    statistic, df, boundary, p = ratio_test(fits["ABD"], fits["ABDxABD"])
    assert (df, boundary) == (3, 3)
    assert chi2.sf(statistic, 1) / 2 < p < (chi2.sf(statistic, 2) + chi2.sf(statistic, 3)) / 2
    assert ratio_test(fits["GxG"], fits["ABDxABD"]) is None
    assert ratio_test(fits["ABD"], fits["G"]) is None


def test_different_fixed_effects_are_never_ranked_by_likelihood():
    result = bgp.compare(model_of(population()), "G,G:pcs=2,GxG:pcs=2", ess=100)
    assert result.comparison[["log_evidence", "aic", "loglik"]].isna().all(axis=None)
    assert result.comparison["elpd"].is_monotonic_decreasing
    assert result.bayes_factors[["model", "baseline"]].values.tolist() == [["GxG:pcs=2", "G:pcs=2"]]
    assert result.tests[["model", "null"]].values.tolist() == [["GxG:pcs=2", "G:pcs=2"]]


@pytest.mark.slow
def test_models_share_markers_and_epistasis_is_judged_with_a_line_effect():
    sim = population("trials")
    data = bgp.Dataset(sim.genotypes, sim.phenotypes, sim.markers.iloc[::2])
    result = bgp.compare(bgp.Model(data, TRAIT), "GxG,ABD", ess=100)
    alone = bgp.Model(data, TRAIT, "GxG", mapped_only=True, line_effect=True).reml()
    assert result.comparison.set_index("model")["loglik"]["GxG"] == pytest.approx(alone.loglik)
    assert all("line_effect" in tree["posterior"]["term"] for tree in result.idata.values())
    assert any("mimic" in note.message for note in result.notes)


def test_a_line_alone_in_its_environment_is_no_obstacle():
    sim = population("trials", 30)
    table = sim.phenotypes.copy()
    table.loc[table["line"] == table["line"][0], "environment"] = "alone"
    table = table.drop_duplicates(["line", "environment"])
    points = bgp.compare(model_of(sim, table), "G", ess=100).pointwise.set_index("line")
    assert points["elpd"][table["line"][0]] == pytest.approx(0, abs=1e-6)
    assert np.isfinite(points["elpd"]).all()


def test_models_of_other_records_are_refused():
    sim = population("trials")
    with pytest.raises(bgp.InputError, match="other records"):
        bgp.compare(model_of(sim), {"all": "G", "one": model_of(sim, environment="E1")})


def test_a_model_among_the_variants_keeps_its_own_error_covariance():
    sim = bgp.simulate(40, 105, environments=3, replicates=2, coverage=0.7)
    data = bgp.Dataset(sim.genotypes, bgp.blues(sim.phenotypes, TRAIT), sim.markers)
    known, plain = (bgp.Model(data, TRAIT, "G", ignore_error_covariance=b) for b in (False, True))
    built = build_variants(known, variant_inputs(known, {"known": known, "plain": plain}))[0]
    for name, model in (("known", known), ("plain", plain)):
        assert built[name].reml().loglik == pytest.approx(model.reml().loglik)


def test_variants_share_a_kernel_only_where_it_is_the_same():
    base = bgp.Model(bgp.simulate(40, 105).dataset(), TRAIT, "ABD")
    built = build_variants(base, variant_inputs(base, "G,GxG,G:pcs=2"))[0]
    plain, epistatic, corrected = (own.terms[0].kernel.matrix for own in built.values())
    assert np.shares_memory(plain, epistatic)
    assert not np.allclose(plain, corrected)
