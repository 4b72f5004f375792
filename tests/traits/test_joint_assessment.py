"""`cv`, `compare` and `calibrate` of several traits, against the dense joint model."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import null_space
from scipy.special import logsumexp

import bayesgp as bgp
from bayesgp.assess.holdout import Holdout, new_plots
from bayesgp.assess.truths import simulate_traits
from bayesgp.cli.app import run
from bayesgp.inference.loo import LeaveOneOut, without_line
from tests.traits.joint import CASES, DenseJoint, data_of, model_of, some_theta

RELATED = [case for case in CASES if case != "independent"]


@pytest.mark.parametrize("case", CASES)
def test_a_lines_density_is_that_of_all_its_traits_given_the_other_lines(case):
    model = model_of(case)
    dense, theta = DenseJoint(model), some_theta(model)
    found = LeaveOneOut(model, model.likelihood)(theta[None])["pointwise"][0]
    P = dense.projection(theta * model.variance_unit)
    for line, density in zip(model.layout.phenotyped, found, strict=True):
        own = dense.line == line
        block, z = P[own][:, own], (P @ dense.y)[own]
        exact = np.linalg.slogdet(block / 2 / np.pi)[1] - z @ np.linalg.solve(block, z)
        assert density == pytest.approx(exact / 2, abs=1e-6)
    others, reduced = dense.line != model.layout.phenotyped[3], without_line(model, 3).likelihood
    second = some_theta(model, 5)
    exact = [dense.loglik(each * model.variance_unit, others) for each in (theta, second)]
    assert reduced.value(theta) - reduced.value(second) == pytest.approx(exact[0] - exact[1])


@pytest.mark.parametrize("case", RELATED)
def test_held_out_lines_match_the_dense_conditional(case):
    whole = model_of(case)
    dense, out = DenseJoint(whole), whole.layout.phenotyped[::5]
    marked = whole.source.table["line"].isin(whole.genome.lines[out]).to_numpy()
    model, held = whole.with_records(whole.source.take(~marked)), np.isin(dense.line, out)
    theta = some_theta(model)
    holdout = Holdout(model, whole.source.take(marked), whole).on(model, model.likelihood)
    found, theta = holdout(theta[None]), theta * model.variance_unit
    sizes = np.empty((4, len(held)))  # as the training model has them
    for place, rows in enumerate(whole.by_trait(np.arange(len(held)))):
        sizes[:, rows] = new_plots(model, place, whole.parts[place].records)
    training, dense = DenseJoint(model), DenseJoint(whole, sizes[:3], np.diag(sizes[3]))
    S = dense.covariance(theta)
    of_means = whole.design.line_column < 0
    dense.x[:, ~of_means] *= (sizes[0] / whole.sizes[0])[:, None]
    recoding = np.linalg.lstsq(dense.x[~held], training.x)[0]
    matrices, columns = model.covariances.matrices(theta), model.genome.fixed_columns()[0]
    for place, own in holdout.traits.items():
        (means, variances), count = found[str(place)][0], len(own.lines)
        rows = held & (dense.trait == place)
        exact = training.predict(
            theta, S[rows][:, ~held], np.diag(S)[rows], dense.x[rows] @ recoding
        )
        order, dense_order = np.argsort(own.observed), np.argsort(dense.y[rows])
        centring = (np.eye(len(columns)) - model.parts[place].layout.centre)[own.lines]
        terms = list(
            zip(matrices, (t.kernel.matrix for t in model.layout.kernel_terms), strict=False)
        )
        cross = sum(G[place, training.trait] * (centring @ K)[:, training.line] for G, K in terms)
        cross *= training.scale
        prior = sum(G[place, place] * np.diag(centring @ K @ centring.T) for G, K in terms)
        mine, plain = training.trait == place, np.column_stack([np.ones(len(columns)), columns])
        common = training.x[mine] / training.scale[mine, None]
        direct = np.linalg.lstsq(plain[training.line[mine]], common)[0]
        direct = centring @ plain @ direct * (model.design.line_column >= 0)
        values = training.predict(theta, cross, prior, direct)
        np.testing.assert_allclose(means[count:][order], exact[0][dense_order], rtol=1e-6)
        np.testing.assert_allclose(means[:count], values[0], atol=1e-6 * abs(values[0]).max())
        if not model.layout.uncalled:  # else missing calls add to the variances
            np.testing.assert_allclose(variances[count:][order], exact[1][dense_order], rtol=1e-6)
            np.testing.assert_allclose(variances[:count], values[1], rtol=1e-6)


def test_cv_holds_out_whole_lines_and_scores_each_trait():
    data = data_of("gaps")
    table = data.phenotypes.table[["line"]].join(
        data.phenotypes.table[[*"ab"]].apply(pd.to_numeric)
    )
    result = bgp.cv(bgp.MultiTraitModel(data, "a,b"), folds=2, repeats=1, ess=50)
    assert all(table.columns[0] == "trait" for table in result.tables.values())
    assert result.summary["trait"].tolist() == ["a", "b"]
    assert (result.lines.groupby("line")["fold"].nunique() == 1).all()
    assert len(result.records) == table[[*"ab"]].count().sum()
    assert result.summary["coverage"].min() > 0.85
    first = result.lines.query("fold == '1'")
    moved = table["line"].isin(first["line"])
    table.loc[moved, ["a", "b"]] += 0.5
    other = bgp.MultiTraitModel(bgp.Dataset(data.genotypes, table), "a,b")
    again = bgp.cv(other, folds=2, repeats=1, ess=50).lines.query("fold == '1'")
    np.testing.assert_allclose(again["predicted"], first["predicted"])


def test_cv_refuses_what_a_joint_model_cannot_predict():
    with pytest.raises(bgp.InputError, match="whole lines"):
        bgp.cv(model_of("unbalanced"), leave_out="environment")
    with pytest.raises(bgp.InputError, match="Independent lines"):
        bgp.cv(model_of("independent"))
    with pytest.raises(bgp.InputError, match="option of a joint model"):
        bgp.cv(model_of("balanced"), "G:residual_by_environment")
    with pytest.raises(bgp.InputError, match="other records"):
        bgp.cv(model_of("balanced"), ["G", bgp.Model(data_of("balanced"), "a", "GxG")])


@pytest.mark.slow
def test_compare_matches_prior_draws_weighted_by_the_dense_likelihood():
    model, rng = bgp.MultiTraitModel(data_of("gaps", 14), "a,b"), np.random.default_rng(0)
    result = bgp.compare(model, "G", ess=1000)
    thetas, dense = model.prior.draw(rng, 30_000), DenseJoint(model)
    steps = np.array([dense.covariance(step) for step in np.diag(model.variance_unit)])

    def log_evidence(among):
        """Of the contrasts, less the constant by which they differ from a flat prior on β."""
        x = dense.x[among]
        contrasts = null_space(x.T)
        v = np.tensordot(thetas, contrasts.T @ steps[:, among][:, :, among] @ contrasts, 1)
        z = contrasts.T @ dense.y[among]
        logs = -0.5 * (np.linalg.slogdet(2 * np.pi * v)[1] + np.linalg.solve(v, z) @ z)
        return logsumexp(logs) - np.log(len(logs)), -0.5 * np.linalg.slogdet(x.T @ x)[1]

    whole = log_evidence(dense.line >= 0)
    assert result.comparison["log_evidence"][0] == pytest.approx(whole[0], abs=0.1)
    for place in (0, 5):
        rest = log_evidence(dense.line != model.layout.phenotyped[place])
        assert result.pointwise["elpd"][place] == pytest.approx(sum(whole) - sum(rest), abs=0.1)


@pytest.mark.parametrize("case", ["replicated", "replicated environments"])
def test_a_new_response_has_the_dense_likelihood(case):
    model = model_of(case)
    other = model.with_response(np.random.default_rng(0).normal(size=len(model.table)))
    theta = some_theta(other)
    exact = DenseJoint(other).loglik(theta * other.variance_unit)
    assert other.likelihood.value(theta) + other.loglik_shift == pytest.approx(exact)


def test_simulated_truths_have_the_dense_covariance():
    model, rng = model_of("fields", 20), np.random.default_rng(0)
    dense, theta = DenseJoint(model), some_theta(model) * model.variance_unit
    records, values = zip(*(simulate_traits(model, theta, rng) for _ in range(150)), strict=True)
    root = np.linalg.cholesky(dense.covariance(theta))
    assert np.linalg.solve(root, np.transpose(records)).var() == pytest.approx(1, abs=0.04)
    left = np.array(records) - np.array(values)[:, dense.trait, -1, dense.line] * dense.scale
    noise = dense.covariance(theta * (model.covariances.term > 0))
    contrasts = null_space(dense.x.T)  # the values are centred
    root = np.linalg.cholesky(contrasts.T @ noise @ contrasts)
    assert np.linalg.solve(root, (left @ contrasts).T).var() == pytest.approx(1, abs=0.04)


@pytest.mark.slow
def test_calibration_passes_the_exact_posterior_and_fails_one_that_ignores_correlations():
    model = bgp.MultiTraitModel(data_of("balanced", 14), "a,b")
    thetas = model.prior.draw(np.random.default_rng(0), 1000) * model.variance_unit

    def resampled(own, rng):
        logs = own.likelihood.solve(thetas / own.variance_unit).value
        return thetas[rng.choice(len(logs), 100, p=np.exp(logs - logsumexp(logs)))]

    def uncorrelated(own, rng):
        return resampled(own, rng) * (model.covariances.row == model.covariances.column)

    right = bgp.calibrate(model, simulations=20, sampler=resampled)
    assert right.passed
    assert set(right.coverage["trait"]) == {"a", "b", "a and b"}
    wrong = bgp.calibrate(model, simulations=20, sampler=uncorrelated).uniformity
    assert "correlation: residual" in set(wrong["quantity"][~wrong["passed"]])


@pytest.mark.slow
def test_the_commands_take_several_traits_and_write_reports(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    bgp.simulate(50, 105, traits=["a", "b"], environments=2).save("sim")
    files = ["--genotypes", "sim/genotypes.csv", "--phenotypes", "sim/phenotypes.csv"]
    quick = ["--method", "reml", "--folds", "2", "--repeats", "1", "--models", "G,G:pcs=1"]
    assert run(["cv", *files, "--traits", "a", "--environments", "all", *quick]) == 0
    assert pd.read_csv("bayesgp-cv/differences.csv")["trait"].tolist() == ["E1", "E2"]
    assert "E2: Accuracy" in Path("bayesgp-cv/report.html").read_text(encoding="utf-8")
    assert run(["compare", *files, "--traits", "a,b", "--models", "G,G:pcs=1", "--ess", "50"]) == 0
    assert len(pd.read_csv("bayesgp-compare/pointwise.csv")) == 100
    fixed = ["--simulations", "20", "--ess", "100", "--truth", "G=1,residual=2"]
    assert run(["calibrate", *files, "--traits", "a,b", *fixed]) == 0
    truths = pd.read_csv("bayesgp-calibrate/estimates.csv").groupby("quantity")["truth"].max()
    assert truths[["G", "residual", "correlation: G"]].tolist() == [1, 2, 0]
    for wrong in (["--traits", "a,b", "--weights", "a"], ["--trait", "a", "--lkj", "2"], []):
        assert run(["cv", *files, *wrong, "--out", "no"]) == 2
        assert "--trait" in capsys.readouterr().err
