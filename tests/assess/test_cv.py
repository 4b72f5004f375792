import numpy as np
import pandas as pd
import pytest
from scipy.linalg import null_space
from scipy.optimize import minimize
from scipy.stats import norm

import bayesgp as bgp
from bayesgp.assess.holdout import Holdout
from bayesgp.assess.mixtures import mixture_scores, mixture_summary
from bayesgp.assess.scores import line_targets
from bayesgp.model import genome
from bayesgp.report.pages import page_of
from tests.assess.cases import CASES, model_of
from tests.cases import TRAIT, pair, population
from tests.dense import Dense


def check_holdout(sim, name, options, held):
    """Against the conditional of a dense normal, with β flat and unknown directions removed."""
    whole, dense = pair(sim, name, **options)
    model = whole.with_records(whole.source.take(~held))
    sizes = dict(zip(dense.parts, np.random.default_rng(1).uniform(0.2, 1, 9), strict=False))
    theta = np.array([sizes[term.name] for term in model.terms])
    holdout = Holdout(model, whole.source.take(held), whole).on(model, model.likelihood)
    means, variances = holdout(theta[None] / model.variance_unit)["0"][0]
    holdout = holdout.traits[0]
    count = len(holdout.lines)
    S, X = dense.covariance(list(sizes.values())), dense.X
    inverse = np.linalg.inv(S[~held][:, ~held])
    gain, spread = (
        S[held][:, ~held] @ inverse,
        np.linalg.pinv(X[~held].T @ inverse @ X[~held], 1e-12),
    )
    beta, r = spread @ X[~held].T @ inverse @ dense.y[~held], X[held] - gain @ X[~held]
    unknown = X[held] @ null_space(X[~held])
    J = np.eye(held.sum()) - unknown @ np.linalg.pinv(unknown)
    covariance = S[held][:, held] - gain @ S[~held][:, held] + r @ spread @ r.T
    assert holdout.observed == pytest.approx(J @ dense.y[held])
    assert means[count:] == pytest.approx(J @ (gain @ dense.y[~held] + r @ beta), abs=1e-6)
    assert variances[count:] == pytest.approx(np.diag(J @ covariance @ J), rel=1e-6)
    training = Dense(sim, name, phenotypes=sim.phenotypes[~held], **options)
    mean, variance = training.line_values(theta)["total"]
    assert means[:count] == pytest.approx(mean[holdout.lines], abs=1e-6)
    assert variances[:count] == pytest.approx(variance[holdout.lines], rel=1e-6)


@pytest.mark.parametrize(("design", "name", "options"), CASES)
def test_held_out_lines_match_the_dense_conditional(design, name, options):
    sim = population(design)
    lines = sim.phenotypes["line"]
    check_holdout(sim, name, options, lines.isin(lines.unique()[::4]).to_numpy())


@pytest.mark.parametrize(
    ("name", "options"), [("G", {}), ("GxG", {"marker_by_environment": "all"})]
)
def test_a_new_environment_matches_the_dense_conditional(name, options):
    sim = population("replicates", environments=3, plots=200)
    check_holdout(sim, name, options, (sim.phenotypes["environment"] == "E2").to_numpy())


def test_fewer_markers_than_lines_match_too(monkeypatch):
    monkeypatch.setattr(genome, "_LOW_RANK_LINES", 10)
    sim = population("means", 80, 42)
    check_holdout(sim, "G", {}, np.arange(len(sim.phenotypes)) % 5 == 0)


def test_mixtures_have_their_own_quantiles_and_density():
    rng = np.random.default_rng(0)
    means, sds = rng.normal(size=(40, 6)), rng.uniform(0.1, 3, (40, 6))
    _, lower, upper = mixture_summary(means, sds**2)
    assert norm.cdf(lower, means, sds).mean(0) == pytest.approx(0.025, abs=1e-4)
    pit, density = mixture_scores(means, sds**2, upper)
    assert pit == pytest.approx(0.975, abs=1e-4)
    assert density == pytest.approx(np.log(norm.pdf(upper, means, sds).mean(0)))


@pytest.mark.parametrize(
    ("method", "options"), [("reml", {"fixed_markers": "top"}), ("bayes", {"pcs": 1})]
)
def test_changing_held_out_phenotypes_changes_no_prediction(method, options):
    sim = population("trials", 90)
    table = sim.phenotypes.copy()
    table.loc[table.index[-1], TRAIT] += 14  # an outlier, unless the changed records widen the SD
    lines = table["line"].unique()
    folds, held = dict.fromkeys(lines[:30], "test"), table["line"].isin(lines[:30])
    marker = sim.genotypes.set_index("line").loc[:, lambda g: g.std().idxmax()]
    changed = table.assign(**{TRAIT: table[TRAIT] + held * 9 * (table["line"].map(marker) - 1)})
    models = [model_of(sim, own, **options) for own in (table, changed)]
    assert len(models[0].records) < len(models[1].records)
    first, second = (bgp.cv(m, "G,ABD", method=method, folds=folds) for m in models)
    columns = first.lines.columns.difference(["observed", "target", "reference"])
    pd.testing.assert_frame_equal(first.lines[columns], second.lines[columns], check_exact=True)
    pd.testing.assert_frame_equal(first.variances, second.variances, check_exact=True)
    if method == "bayes":
        columns = ["predicted", "record_lower", "record_upper"]
        pd.testing.assert_frame_equal(first.records[columns], second.records[columns])
    assert not np.allclose(first.lines["observed"], second.lines["observed"])


@pytest.mark.parametrize(("lines", "tolerance"), [(60, 1e-9), (420, 0.02)])
def test_a_reml_fold_is_a_fit_to_the_other_lines(lines, tolerance):
    sim = population("means", lines)
    result = bgp.cv(model_of(sim, name="GxG"), method="reml", repeats=1)
    fold = result.lines.query("fold == '2'").set_index("line")
    alone = model_of(sim, sim.phenotypes[~sim.phenotypes["line"].isin(fold.index)], "GxG").reml()
    blups = alone.blups()[fold.index]
    assert abs(fold["predicted"] - blups).max() < tolerance * blups.std()
    gap = result.variances.query("fold == '2'")["estimate"].to_numpy() - alone.estimates
    assert (abs(gap) < 5 * tolerance * alone.variances()["reml_se"]).all()
    observed = sim.phenotypes.set_index("line")[TRAIT][result.lines["line"]]
    pooled = np.corrcoef(result.lines["predicted"], observed)[0, 1]
    assert result.accuracy["accuracy"].item() == pytest.approx(pooled)
    slope = np.polyfit(result.lines["predicted"], observed, 1)[0]
    assert result.accuracy["slope"].item() == pytest.approx(slope)


def test_both_intervals_cover_what_they_name():
    sim = bgp.simulate(250, 420, seed=2, environments=2)
    result = bgp.cv(model_of(sim), repeats=1)
    assert result.summary["coverage"].item() == pytest.approx(0.95, abs=0.03)
    lines, records = result.lines, result.records
    truth = sim.truth.values()[lines["line"]].to_numpy() - sim.truth.values().mean()
    assert ((lines["value_lower"] < truth) & (truth < lines["value_upper"])).mean() > 0.9
    inside = records["observed"].between(records["record_lower"], records["record_upper"])
    assert inside.mean() == pytest.approx(result.summary["coverage"].item(), abs=0.003)
    width = (records["record_upper"] - records["record_lower"]).mean()
    assert width > 1.5 * (lines["value_upper"] - lines["value_lower"]).mean()


def test_unbalanced_targets_are_blups_with_an_identity_kernel():
    sim = population("trials")
    model, dense = pair(sim, "G")
    dense.parts["G"] = dense.Z @ dense.Z.T
    theta = np.exp(minimize(lambda x: -dense.loglik(np.exp(x)), [0, 0], tol=1e-8).x)
    blups = pd.Series(theta[0] * dense.Z.T @ dense.projection(theta) @ dense.y, dense.lines)
    targets = line_targets(model, model.records)["target"]
    assert targets.to_numpy() == pytest.approx(blups[targets.index].to_numpy(), abs=1e-4)


def test_paired_differences_share_folds_and_have_a_bootstrap_error():
    result = bgp.cv(model_of(population("means", 120)), "G,GxG:pcs=3", method="reml", repeats=2)
    wide = result.lines.pivot(index="line", columns=["model", "repeat"])
    assert (wide["fold"]["G"] == wide["fold"]["GxG:pcs=3"]).all(axis=None)
    values = np.column_stack([wide["target"].iloc[:, 0], wide["predicted"]]).astype(float)

    def gain(rows):
        return np.corrcoef(values[rows].T)[0, 1:] @ [-0.5, -0.5, 0.5, 0.5]

    (row,) = result.differences.itertuples()
    samples = np.random.default_rng(0).integers(len(values), size=(2000, len(values)))
    assert row.difference == pytest.approx(gain(slice(None)))
    assert row.se == pytest.approx(np.std([gain(rows) for rows in samples]), rel=0.15)


@pytest.mark.parametrize("column", ["family", "year", "environment"])
def test_leaving_out_a_level(column):
    sim = bgp.simulate(60, 210, families=4, years=2, locations=2)
    table = sim.phenotypes.merge(sim.truth.pedigree[["line", "family"]])
    result = bgp.cv(model_of(sim, table), method="reml", leave_out=column)
    expected = table.groupby(table[column].astype(str))["line"].agg(set).to_dict()
    assert result.lines.groupby("fold")["line"].agg(set).to_dict() == expected
    assert result.accuracy["accuracy"].notna().all()


def test_own_folds_in_each_layout(tmp_path):
    model = model_of(population())
    random = bgp.cv(model, method="reml", folds=3, repeats=2)
    long = (
        random.lines[["repeat", "line", "fold"]]
        .sample(frac=1, random_state=0)
        .sort_values("repeat")
    )
    wide = long.pivot(index="line", columns="repeat", values="fold").add_prefix("fold")
    wide.set_axis(wide.index.str.lower()).to_csv(tmp_path / "folds.csv", sep=";")
    for folds in (long, tmp_path / "folds.csv"):
        pd.testing.assert_frame_equal(bgp.cv(model, method="reml", folds=folds).lines, random.lines)
    some = bgp.cv(model, method="reml", folds=wide["fold1"][:20])
    assert len(some.lines) == 20
    assert "never held out" in [note.topic for note in some.notes]


def test_results_do_not_depend_on_the_cores(monkeypatch):
    results = []
    for count in "13":
        monkeypatch.setenv("BAYESGP_CORES", count)
        results.append(bgp.cv(model_of(population()), folds=2, repeats=1).records)
    pd.testing.assert_frame_equal(*results, check_exact=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "folds must be a whole number from 2"),
        ({"folds": "2.5"}, "folds must be a whole number"),
        ({"folds": 5000}, "from 2 to"),
        ({"repeats": 0}, "repeats must be"),
        ({"method": "gibbs"}, "Unknown method"),
        ({"leave_out": "family"}, "file of line and family"),
        ({"leave_out": "rep"}, "part the replicates"),
        ({"folds": {"nobody": 1}}, "No line of the folds"),
        ({"folds": pd.DataFrame({"line": ["a"], "x": [1], "y": [2]})}, "Which of these columns"),
        ({"models": "G,g"}, "Two models"),
        ({"models": "G:pcs"}, "needs a value"),
        ({"models": "G:colour=red"}, "Unknown option"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(bgp.InputError, match=message):
        bgp.cv(model_of(population("replicates")), **{"method": "reml"} | options)


def test_near_copies_do_not_pass_for_accuracy():
    sim = bgp.simulate(100, 420, environments=1, families=1, heritability=0)
    assert "accuracy_distinct" not in bgp.cv(model_of(sim), method="reml", repeats=1).summary
    copies = sim.genotypes["line"][:15]
    sim.genotypes.iloc[:15, 1:] = sim.genotypes.iloc[[0] * 15, 1:].to_numpy()
    sim.phenotypes.loc[sim.phenotypes["line"].isin(copies), TRAIT] += 4
    model = model_of(sim)
    result = bgp.cv(model, method="reml", repeats=1)
    others, (row,) = result.lines[~result.lines["line"].isin(copies)], result.summary.itertuples()
    assert row.accuracy_distinct == pytest.approx(others["predicted"].corr(others["target"]))
    assert row.accuracy_distinct < 0.3 < 0.6 < row.accuracy
    assert (
        f"{row.accuracy_distinct:.2f} against" in page_of(result).findings["Near-identical lines"]
    )
    for fitted in (model.reml(), model.sample(ess=100)):
        assert next(iter(page_of(fitted).findings)) == "Near-identical lines"
