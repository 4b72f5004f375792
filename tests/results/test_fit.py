"""Saved fits, prediction and marker effects."""

import json

import arviz as az
import numpy as np
import pandas as pd
import pytest

import bayesgp as bgp
from bayesgp.inference.markers import draw_marker_effects
from bayesgp.model import genome
from tests.cases import MODELS, TRAIT, pair, plain_model, population, slow_but


@pytest.fixture(scope="module")
def fit():
    data = population("replicates", missing=0.05).dataset()
    return plain_model(data, TRAIT, "ABDxABD", pcs=2, fixed_markers="Rht").sample(ess=400)


def test_values_add_up_and_are_centred(fit):
    parts = {term: fit.line_draws(term) for term in fit.labels("line_term")}
    additive = sum(parts[term] for term in ("A", "B", "D", "structure", "fixed_markers"))
    np.testing.assert_allclose(parts["additive"], additive, atol=1e-5)
    np.testing.assert_allclose(
        parts["total"], additive + parts["AxB"] + parts["AxD"] + parts["BxD"], atol=1e-5
    )
    phenotyped = fit.lines("total")["phenotyped"]
    assert phenotyped.sum() == len(set(fit.model.records.table["line"])) < 50
    for values in parts.values():
        np.testing.assert_allclose(values[:, phenotyped].mean(axis=1), 0, atol=1e-5)
    reliability = fit.lines("total").groupby("phenotyped")["reliability"].mean()
    assert 0 < reliability[False] < reliability[True] < 1
    heritability = fit.heritability().set_index("quantity")["mean"]
    assert heritability["heritability_with_fixed_markers"] > heritability["heritability"]
    assert heritability["heritability"] == pytest.approx(fit.variances()["share"][:6].sum())


def test_arviz_reads_the_result(fit):
    summary = az.summary(fit.idata, var_names="variance", round_to="none")
    assert "variance[AxB]" in summary.index
    np.testing.assert_allclose(summary["ess_bulk"], fit.variances()["ess"], 1e-6)


def test_a_saved_fit_reopens_whole(fit, tmp_path):
    fit.save(tmp_path / "fit", report=False)
    again = bgp.load(tmp_path / "fit")
    assert again.idata.identical(fit.idata)
    assert again.notes == fit.notes
    assert str(again.model) == str(fit.model)
    new = population(seed=4).genotypes.head(3).set_axis(population().genotypes.columns, axis=1)
    for table in (
        *(bgp.Fit.variances, bgp.Fit.lines, bgp.Fit.marker_effects),
        *(lambda f: f.reml.lines(), lambda f: f.predict(new)),
    ):
        pd.testing.assert_frame_equal(table(again), table(fit))
    assert json.loads((tmp_path / "fit/run.json").read_text())["format_version"] == 2


@pytest.mark.parametrize("name", ["posterior.nc", "inputs.npz", "run.json"])
@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: bytes(len(b))])
def test_a_damaged_fit_is_refused(fit, tmp_path, name, damage):
    fit.save(tmp_path, report=False)
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    with pytest.raises(bgp.InputError, match=r"cut short|damaged|not a bayesgp result"):
        bgp.load(tmp_path)


@pytest.mark.parametrize(
    "name",
    slow_but(MODELS, "ABDxABD"),
)
def test_a_later_line_is_predicted_as_if_it_had_been_in_the_fit(name):
    sim = population("trials", missing=0.1)
    fit = bgp.Model(sim.dataset(), TRAIT, name, pcs=1, fixed_markers="Rht").sample(ess=2000)
    table = fit.lines()
    inside = table[~table["phenotyped"]].reset_index(drop=True)
    twins = (
        sim.genotypes.set_index("line").loc[inside["line"].unique()].rename(index="new {}".format)
    )
    later = fit.predict(twins.iloc[:, ::-1])
    assert list(later["term"]) == list(inside["term"])
    for column in ("mean", "sd", "lower", "upper"):
        gap = (later[column] - inside[column]) / inside["sd"]
        assert abs(gap).max() < (0.12 if column in ("mean", "sd") else 0.45)
    alone, among = (t.drop(columns="rank") for t in (fit.predict(twins[:1]), later))
    pd.testing.assert_frame_equal(alone, among[: len(fit.line_terms)], atol=1e-4)


def test_fitted_lines_keep_their_values(fit):
    found = fit.predict(population("replicates", missing=0.05).genotypes)
    pd.testing.assert_frame_equal(
        found.drop(columns="reliability"), fit.lines().drop(columns="reliability")
    )


def test_a_missing_fixed_marker_is_refused(fit):
    with pytest.raises(bgp.InputError, match="Rht"):
        fit.predict(population("replicates", missing=0.05).genotypes.drop(columns="Rht"))


def test_a_line_without_calls_gets_the_widest_interval():
    sim = population()
    calls = sim.genotypes.set_index("line").astype(float)
    calls.loc["blank"] = np.nan
    fit = bgp.Model(bgp.Dataset(calls, sim.phenotypes, sim.markers), TRAIT, "ABDxABD").sample()
    assert fit.lines("total").set_index("line")["sd"].idxmax() == "blank"


@pytest.mark.parametrize("name", ["G", "RRBLUP"])
def test_the_markers_space_gives_what_the_lines_space_does(name, monkeypatch, tmp_path):
    sim = population("means", markers=30, missing=0.05)
    fit = bgp.Model(sim.dataset(), TRAIT, name, pcs=1).sample(ess=100)
    fit.save(tmp_path, report=False)
    monkeypatch.setattr(genome, "_LOW_RANK_LINES", 0)
    thin = bgp.load(tmp_path)
    assert thin.genome.low_rank
    new = sim.genotypes[:9].assign(line=list("abcdefghi"))
    new.iloc[:, 1:12] = sim.genotypes.iloc[20:29, 1:12].to_numpy()
    for table in (bgp.Fit.marker_effects, lambda f: f.predict(new), lambda f: f.reml.lines()):
        pd.testing.assert_frame_equal(table(thin), table(fit), atol=1e-4)
    assert "matrix" not in vars(thin.model.terms[0].kernel)


@pytest.mark.parametrize(("markers", "thin_from"), [(30, 0), (30, 1000), (210, 0)])
def test_marker_effects_match_ridge_regression(markers, thin_from, monkeypatch):
    monkeypatch.setattr(genome, "_LOW_RANK_LINES", thin_from)
    model, dense = pair(population(markers=markers), "RRBLUP")
    theta, rng = np.array([0.01, 0.5]), np.random.default_rng(0)
    P, W = dense.projection(theta), dense.Z @ dense.W
    mean = theta[0] * W.T @ P @ dense.y
    covariance = theta[0] * np.eye(len(mean)) - theta[0] ** 2 * W.T @ P @ W
    values = (rng.multivariate_normal(mean, covariance, 4000) @ dense.W.T).astype(np.float32)
    names, effects = draw_marker_effects(
        model.genome, model.terms[0], values, np.full(4000, theta[0]), rng
    )
    assert list(names) == list(dense.markers)
    sd = np.sqrt(np.diag(covariance))
    assert abs((effects.mean(0) - mean) / sd).max() < 4.5 / 4000**0.5
    assert abs(effects.std(0) / sd - 1).max() < 4.5 / 8000**0.5
    np.testing.assert_allclose(effects @ dense.W.T, values, atol=1e-3)


def test_ridge_effects_are_exact_and_ignore_order_and_alleles():
    sim = population("trials")
    model, dense = pair(sim, "RRBLUP", pcs=1, fixed_markers=["Rht"])
    fit = model.sample()
    names, effects = fit.marker_draws("marker")
    assert list(names) == list(dense.markers)
    values = effects @ dense.W.T
    centred = values - (values @ dense.centre)[:, None]
    np.testing.assert_allclose(centred, fit.line_draws("marker"), atol=1e-4)
    W, scores = dense.Z @ dense.W, []
    for theta, drawn in zip(fit.draws("variance"), effects, strict=True):
        gain = theta[0] * W.T @ dense.projection(theta)
        scores.append((drawn - gain @ dense.y) / np.sqrt(theta[0] * (1 - np.vecdot(gain, W.T))))
    error = fit.variances()["ess"].min() ** -0.5
    assert abs(np.mean(scores, axis=0)).max() < 4.5 * error
    assert abs(np.std(scores, axis=0) - 1).max() < 4.5 * error / 2**0.5

    other = 2 - sim.genotypes.set_index("line").iloc[:, ::-1]
    plain, turned = (
        bgp.Model(bgp.Dataset(calls, sim.phenotypes), TRAIT, "RRBLUP").sample(ess=100).lines()
        for calls in (sim.genotypes, other)
    )
    pd.testing.assert_frame_equal(plain, turned, atol=1e-4)


def test_own_kernels_predict_when_extended(tmp_path):
    sim = population()
    model, dense = pair(sim, "G")
    names = [*dense.lines, "twin"]
    twin = [*range(50), 0]
    pedigree = pd.DataFrame(dense.kernels["G"][np.ix_(twin, twin)], names, names)
    bgp.Model(sim.dataset(), TRAIT, "none", kernels={"P": pedigree}).sample().save(tmp_path, False)
    fit = bgp.load(tmp_path)
    np.testing.assert_allclose(fit.reml.estimates, model.reml().estimates, 1e-6)
    new = sim.genotypes[:1].assign(line="twin")
    with pytest.raises(bgp.InputError, match="extended to them"):
        fit.predict(new)
    np.testing.assert_allclose(
        fit.predict(new, {"P": pedigree})["mean"], fit.lines()["mean"][:4], atol=1e-3
    )


def test_a_subgenomes_best_line_is_about_as_reliable_as_the_others():
    data = bgp.simulate(120, 630, seed=2, environments=1, heritability=0.4).dataset()
    fit = bgp.Model(data, "grain_yield").sample(ess=400, progress=False)
    for lines in map(fit.lines, "ABD"):
        best = lines["reliability"][lines["mean"].idxmax()]
        assert best == pytest.approx(lines["reliability"].median(), abs=0.12)
