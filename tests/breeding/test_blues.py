import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import bayesgp as bgp
from bayesgp.breeding.stage_one.design import codes_of
from bayesgp.breeding.stage_one.likelihood import CellMeans, SeriesLikelihood
from bayesgp.io.stage_one import read_stage_one

TRAIT = "grain_yield"
VARIANCES = {
    **{"additive": 20, "year": 50, "location": 50, "environment": 100, "block": 10},
    **{"line_by_year": 10, "line_by_location": 25, "line_by_environment": 30, "residual": 40},
}
COLUMNS = {
    "line": ["line"],
    "year": ["year"],
    "location": ["location"],
    "environment": ["environment"],
    "block": ["environment", "rep"],
    "line_by_year": ["line", "year"],
    "line_by_location": ["line", "location"],
    "line_by_environment": ["line", "environment"],
}


def trials(lines=14, seed=1, **options):
    design = {"years": 3, "locations": 3, "replicates": 2, "coverage": 0.7, "error_spread": 0.5}
    plots = bgp.simulate(lines, 42, seed=seed, variances=VARIANCES, **design | options).phenotypes
    return plots.sample(frac=0.92, random_state=seed)


def dense_terms(plots, terms):
    """Each term's records × records matrix."""
    for term in terms:
        if term.startswith("residual"):
            yield np.diag(1.0 * ((plots["environment"] == term[9:-1]) | (term == "residual")))
        else:
            codes = codes_of(plots, *COLUMNS[term])
            yield 1.0 * (codes[:, None] == codes)


def dense_fit(theta, kernels, x, y):
    """The restricted log-likelihood, the projection P, and β with its covariance."""
    v = np.tensordot(theta, kernels, 1)
    inverse = np.linalg.inv(v)
    covariance = np.linalg.inv(x.T @ inverse @ x)
    p = inverse - inverse @ x @ covariance @ x.T @ inverse
    logs = np.linalg.slogdet(v)[1] - np.linalg.slogdet(covariance @ x.T @ x)[1]
    value = -0.5 * (logs + y @ p @ y + (len(y) - x.shape[1]) * np.log(2 * np.pi))
    return value, p, covariance @ x.T @ inverse @ y, covariance


def dense_reml(kernels, x, y):
    def loss(theta):
        value, p, *_ = dense_fit(theta * 30, kernels, x, y)
        return -value, 15 * np.array([np.sum(p * k) - y @ p @ k @ p @ y for k in kernels])

    bounds = [(1e-9, None)] * len(kernels)
    found = minimize(loss, np.ones(len(kernels)), jac=True, bounds=bounds, tol=1e-13)
    return found.x * 30


@pytest.mark.parametrize("fixed", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_the_likelihood_and_its_derivatives_equal_the_dense_ones(fixed, seed):
    plots = trials(8, seed, replicates=3)
    shared = ["year", "location", "environment", "block"]
    own = ["line", "line_by_year", "line_by_location"]
    residuals = [f"residual[{name}]" for name in sorted(plots["environment"].unique())]
    terms = [*shared, *own[fixed:], "line_by_environment", *residuals]
    y = plots[TRAIT].to_numpy()
    codes = {term: codes_of(plots, *columns) for term, columns in COLUMNS.items()}
    reduced = CellMeans(
        y, codes["environment"], [codes[t] for t in shared], [codes[t] for t in own]
    )
    likelihood = SeriesLikelihood(reduced, np.eye(10), fixed)
    theta = np.random.default_rng(seed).uniform(1, 50, len(terms))
    theta[[seed, 4 + seed]] = 0
    kernels = np.array(list(dense_terms(plots, terms)))
    x = np.eye(8)[codes["line"]] if fixed else np.ones((len(y), 1))
    value, p, *_ = dense_fit(theta, kernels, x, y)
    moves, found = kernels @ p @ y, likelihood.derivatives(theta)
    assert [found.value, likelihood.value(theta)] == pytest.approx([value, value])
    np.testing.assert_allclose(found.traces, np.tensordot(kernels, p), rtol=1e-8)
    np.testing.assert_allclose(found.squares, moves @ p @ y, rtol=1e-8)
    np.testing.assert_allclose(found.average, moves @ p @ moves.T, atol=1e-10)


@pytest.mark.parametrize(
    ("model", "residuals"),
    [("full", None), ("full", "one"), ("merged", None), ("means", None), ("merged-means", None)],
)
def test_each_model_matches_a_dense_fit(model, residuals):
    plots = trials(replicates=1 if "means" in model else 2)
    result = bgp.blues(plots, TRAIT, model=model, residuals=residuals)
    terms, theta = list(result.variances["term"]), result.variances["reml"].to_numpy()
    assert len(terms) == {"full": 8 if residuals else 16, "merged": 12, "means": 6}.get(model, 2)
    kernels, y = np.array(list(dense_terms(plots, terms))), plots[TRAIT].to_numpy()
    x = pd.get_dummies(plots["line"])[result.blues["line"]].to_numpy(float)
    np.testing.assert_allclose(theta, dense_reml(kernels, x, y), rtol=2e-3, atol=0.01)
    value, _, beta, covariance = dense_fit(theta, kernels, x, y)
    assert result.loglik == pytest.approx(value)
    np.testing.assert_allclose(result.blues["blue"], beta)
    np.testing.assert_allclose(result.error_covariance, covariance)
    np.testing.assert_allclose(result.blues["se"] ** 2, covariance.diagonal())
    centre = np.eye(len(beta)) - 1 / len(beta)
    deviation = np.diag(centre @ covariance @ centre)
    np.testing.assert_allclose(result.blues["se_deviation"] ** 2, deviation)


def test_the_likelihood_is_that_of_the_blues_where_trials_differ_in_scale():
    plots = trials(20, years=1, coverage=1)
    plots[TRAIT] *= 2.5 ** codes_of(plots, "environment")
    result = bgp.blues(plots, TRAIT)
    assert "scales" in [note.topic for note in result.notes]
    kernels = np.array(list(dense_terms(plots, result.variances["term"])))
    x, y = pd.get_dummies(plots["line"]).to_numpy(float), plots[TRAIT].to_numpy()
    assert result.loglik == pytest.approx(dense_fit(result.variances["reml"], kernels, x, y)[0])


def test_heritability_follows_its_formula_from_a_dense_fit_with_random_lines():
    plots = bgp.simulate(12, 42, years=3, locations=2, replicates=2, variances=VARIANCES).phenotypes
    result = bgp.blues(plots, TRAIT, model="full")
    terms = list(result.variances_lines_random["term"])
    kernels = np.array(list(dense_terms(plots, terms)))
    v = pd.Series(dense_reml(kernels, np.ones((144, 1)), plots[TRAIT].to_numpy()), terms)
    v = v[["line", "line_by_year", "line_by_location", "line_by_environment", "residual"]]
    expected = [v["line"] / v.sum(), v["line"] / (v / [1, 3, 2, 6, 12]).sum()]
    assert v["line"] > 1
    np.testing.assert_allclose(result.heritability["heritability"], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "model"),
    [
        ({"years": 5, "locations": 4}, "full"),
        ({"years": 5, "locations": 4, "replicates": 1}, "means"),
        ({"years": 5, "locations": 4, "environments": 19}, "merged"),
        ({"years": 2, "locations": 12}, "merged"),
        ({"replicates": 1}, "merged-means"),
    ],
)
def test_the_model_is_chosen_from_the_design(options, model):
    result = bgp.blues(trials(**options), TRAIT)
    assert result.model == model
    assert any(repr(model) in note.message for note in result.notes)


def test_one_balanced_trial_gives_the_line_means():
    plots = bgp.simulate(20, 42, environments=1, replicates=3).phenotypes
    result = bgp.blues(plots, TRAIT)
    assert list(result.variances["term"]) == ["block", "residual"]
    np.testing.assert_allclose(result.blues["blue"], plots.groupby("line")[TRAIT].mean())


def test_order_unit_spelling_and_copied_rows_do_not_change_the_result():
    plots = trials(replicates=1)
    messy = pd.concat([plots, plots.head(3)]).sample(frac=1, random_state=0)
    messy[TRAIT] = 1e4 * messy[TRAIT] + 1e7
    messy.loc[messy.index[messy["line"] == "L03"][0], "line"] = "l 03"
    clean, result = bgp.blues(plots, TRAIT), bgp.blues(messy, TRAIT)
    assert list(result.blues["line"]) == list(clean.blues["line"])
    np.testing.assert_allclose((result.blues["blue"] - 1e7) / 1e4, clean.blues["blue"])
    np.testing.assert_allclose(result.blues["se"] / 1e4, clean.blues["se"])


def test_trials_that_share_no_line_are_reported_and_their_contrasts_are_uncertain():
    plots = trials(30)
    apart = plots["environment"] == "Loc2_2012"
    plots.loc[apart, "line"] = "X" + plots["line"]
    result = bgp.blues(plots, TRAIT)
    assert [n.items for n in result.notes if n.topic == "disconnected"] == [("Loc2_2012",)]
    lines = result.blues
    assert ((lines["connected_set"] == 2) == lines["line"].str.startswith("X")).all()
    outside = (lines["connected_set"] == 2).to_numpy()
    contrast = outside / outside.sum() - ~outside / (~outside).sum()
    environment = result.variances.set_index("term").loc["environment", "reml"]
    assert contrast @ result.error_covariance @ contrast > environment > 10


def test_terms_that_the_design_confounds_are_left_out_or_held():
    plots = trials(45, replicates=1, coverage=1)
    plots = plots[plots["line"].str[1:].astype(int) % 3 == plots["year"] % 3]
    result = bgp.blues(plots, TRAIT, model="means")
    notes = [note.items for note in result.notes if note.topic == "terms"]
    assert notes == [
        ("line_by_location (same levels as residual)", "line_by_year (same levels as line)"),
        ("year",),
    ]
    assert np.isfinite(result.blues[["blue", "se"]]).all(axis=None)


def test_an_environment_whose_replicates_are_copies_does_not_take_over():
    plots = trials(30)
    copied = plots["environment"] == "Loc1_2011"
    plots.loc[copied, TRAIT] = plots[copied].groupby("line")[TRAIT].transform("mean")
    result = bgp.blues(plots, TRAIT)
    common = bgp.blues(plots, TRAIT, residuals="one").variances["reml"].iloc[-1]
    assert result.environments["residual"].iloc[0] == pytest.approx(common)
    assert [note.items for note in result.notes if note.topic == "residuals"] == [("Loc1_2011",)]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda p: p.drop_duplicates("line"), {}, "need no stage 1"),
        (lambda p: p[p["line"] == "L01"], {}, "one line only"),
        (lambda p: p.drop(columns="year"), {"model": "full"}, "needs a year"),
        (lambda p: p[p["rep"] == 1], {"model": "merged"}, "needs replicates"),
        (lambda p: p, {"model": "ful"}, "Did you mean 'full'"),
        (lambda p: p, {"residuals": "many"}, "by-environment, one"),
    ],
)
def test_refusals(change, options, message):
    with pytest.raises(bgp.InputError, match=message):
        bgp.blues(change(trials()), TRAIT, **options)


def test_the_posterior_is_less_sure_of_lines_with_fewer_plots_unless_told_to_ignore_that():
    sim = bgp.simulate(60, 600, families=60, environments=12, heritability=0.4)
    sparse = sim.genotypes["line"][::2]
    plots = sim.phenotypes[
        ~sim.phenotypes["line"].isin(sparse) | (sim.phenotypes["environment"] == "E1")
    ]
    data = bgp.Dataset(sim.genotypes, bgp.blues(plots, TRAIT))
    ratios = []
    for ignore in (False, True):
        fit = bgp.Model(data, TRAIT, "G", ignore_error_covariance=ignore).sample(progress=False)
        sd = fit.lines("total").set_index("line")["sd"]
        ratios.append(sd[sparse].mean() / sd.drop(sparse).mean())
    assert ratios[0] > 1.4 > ratios[1]


def test_a_model_of_blues_has_their_error_covariance_in_its_likelihood():
    sim = bgp.simulate(30, 100, environments=6, coverage=0.4)
    result = bgp.blues(sim.phenotypes, TRAIT)
    model = bgp.Model(bgp.Dataset(sim.genotypes, result), TRAIT, "G")
    reml = model.reml()
    own = reml.variances().set_index("term")["reml"]
    kernels = [model.genome.kernels["G"].matrix, np.eye(30), result.error_covariance]
    theta, y = [own["G"], own["residual"], 1], result.blues["blue"].to_numpy()
    assert reml.loglik == pytest.approx(dense_fit(theta, kernels, np.ones((30, 1)), y)[0])


def test_a_saved_result_reads_back_by_name(tmp_path):
    result = bgp.blues(trials(), TRAIT)
    result.save(tmp_path / "out")
    saved = pd.read_csv(tmp_path / "out" / "covariance.csv", index_col=0)
    np.testing.assert_allclose(saved, result.error_covariance)
    file = tmp_path / "out" / "blues.csv"
    pd.read_csv(file).iloc[:2:-1].to_csv(file, index=False)  # sorted and cut in a spreadsheet
    for source in (file.parent, str(file)):
        phenotypes, whole = read_stage_one(source)
        np.testing.assert_allclose(phenotypes[TRAIT], result.blues["blue"][:2:-1])
        pd.testing.assert_frame_equal(
            whole.error_covariance, result.error_covariance.iloc[:2:-1, :2:-1]
        )
    assert read_stage_one(tmp_path / "out" / "variances.csv") is None
    file.write_text("line,blue\nnew,1\n")
    with pytest.raises(bgp.InputError, match="lacks new"):
        read_stage_one(file)
