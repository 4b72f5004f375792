"""Defaults, and the input that `Model` refuses."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesgp as bgp
from tests.cases import TRAIT, population


def names(model):
    return [term.name for term in model.terms]


def test_the_default_model_follows_the_map():
    sim = population()
    assert names(bgp.Model(sim.dataset(), TRAIT)) == ["A", "B", "D", "residual"]
    assert names(bgp.Model(bgp.Dataset(sim.genotypes, sim.phenotypes), TRAIT)) == ["G", "residual"]
    canola = population(subgenomes="AC").dataset()
    assert names(bgp.Model(canola, TRAIT, "abd×abd")) == ["A", "C", "AxC", "residual"]


def test_unplaced_markers_are_counted():
    sim = population()
    data = bgp.Dataset(sim.genotypes, sim.phenotypes, sim.markers[20:])
    (note,) = (note for note in bgp.Model(data, TRAIT).notes if note.topic == "unplaced markers")
    varying = sim.genotypes[sim.markers["marker"][:20]].var() > 0
    assert set(note.items) == set(varying.index[varying])


def test_copied_rows_are_not_replicates():
    sim = population()
    doubled = bgp.Dataset(
        sim.genotypes, pd.concat([sim.phenotypes] * 2, ignore_index=True), sim.markers
    )
    model = bgp.Model(doubled, TRAIT)
    assert "copied records" in [note.topic for note in model.notes]
    assert model.reml().loglik == pytest.approx(bgp.Model(sim.dataset(), TRAIT).reml().loglik)


def test_confounded_and_incomplete_covariates_are_reported():
    sim = population("trials")
    table = sim.phenotypes.assign(rain=lambda t: t["environment"].str[-1].astype(float))
    table.loc[:2, "stand"] = np.nan
    model = bgp.Model(bgp.Dataset(sim.genotypes, table), TRAIT, covariates="rain,stand")
    notes = {note.topic: note.items for note in model.notes}
    assert notes["confounded effects"] == ("rain",)
    assert len(notes["incomplete records"]) == len(table) - len(model.records) == 3


def test_fixed_effects_are_in_the_covariate_s_units():
    sim = population("trials")
    table = sim.phenotypes.assign(grain_yield=lambda t: t[TRAIT] + 3 * t["stand"])
    model = bgp.Model(bgp.Dataset(sim.genotypes, table), TRAIT, covariates="stand")
    for result in (model.reml(), model.sample(ess=200)):
        slope = result.fixed_effects().set_index("effect").loc["stand"]
        assert abs(slope["mean"] - 3) < 4 * slope["sd"] < 0.2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trait": "grain_yeld"}, "Did you mean 'grain_yield'"),
        ({"model": "ABC"}, "Choose from: G, ABD"),
        ({"fixed_markers": "Rhtt"}, "Unknown marker 'Rhtt'"),
        ({"environment": "E9"}, "Unknown environment"),
        ({"pc": 2}, "Did you mean 'pcs'"),
        ({"pcs": -1}, "pcs must be"),
        ({"pcs": 60}, "components"),
        ({"model": "G", "three_way": True}, "three_way needs"),
        ({"line_effect": True}, "not identified"),
        ({"line_by_environment": True}, "no line is replicated"),
        ({"prior": "flat"}, "Unknown prior"),
        ({"prior_scale": -1}, "positive"),
        ({"model": "none"}, "no genetic term"),
        ({"covariates": TRAIT}, "Unknown column"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises(bgp.InputError, match=message):
        bgp.Model(population().dataset(), **{"trait": TRAIT} | options)


def test_bad_kernels_are_refused():
    sim = population()
    lines = sim.genotypes["line"].to_numpy()
    matrix = pd.DataFrame(np.eye(50), lines, lines)
    for bad, message in (
        (matrix - 0.1, "not positive semi-definite"),
        (matrix.iloc[1:, 1:], "lacks 1 lines"),
        (matrix + np.tri(50), "symmetric"),
    ):
        with pytest.raises(bgp.InputError, match=message):
            bgp.Model(sim.dataset(), TRAIT, kernels={"P": bad})


@pytest.mark.slow
def test_replicates_do_not_invent_epistasis():
    """An additive trait on 400 W-GY lines, with the variances of Sarinelli et al.'s grain yield."""
    rng, file = np.random.default_rng(0), Path(__file__).parents[1] / "data/wgy/genotypes.csv.gz"
    calls = 2 * pd.read_csv(file, index_col="line", dtype={"line": str})[:400]
    markers = pd.DataFrame(
        {"marker": calls.columns, "chromosome": np.resize(["1A", "1B", "1D"], 1279)}
    )
    values = calls.to_numpy() @ rng.normal(size=1279)
    cells = (values * 19.8**0.5 / values.std())[:, None] + rng.normal(0, 50.7**0.5, (400, 6))
    index = pd.MultiIndex.from_product([calls.index, list("abcdef")], names=["line", "environment"])
    plots = pd.Series(cells.ravel(), index, name=TRAIT).repeat(3) + rng.normal(0, 39.7**0.5, 7200)
    model = bgp.Model(bgp.Dataset(calls, plots.reset_index(), markers), TRAIT, "ABDxABD")
    default, pooled = (
        m.sample(ess=200).draws("epistatic_share").mean()
        for m in (model, model.with_options(pool_replicates=True))
    )
    assert default < 0.2
    assert default < pooled


def test_pure_noise_has_little_heritability():
    sim = bgp.simulate(500, 2100, environments=1, heritability=0)
    assert bgp.Model(sim.dataset(), TRAIT).sample(ess=300).draws("heritability").mean() < 0.08


@pytest.mark.parametrize(
    "option",
    [
        {"marker_by_environment": "all"},
        {"interactions": "within"},
        {"partition": "chromosome"},
        {"three_way": True},
    ],
)
def test_marker_options_are_refused_without_markers(option):
    data = population("trials").dataset()
    lines = data.genotypes.lines
    own = {"own": pd.DataFrame(np.eye(len(lines)), lines, lines)}
    with pytest.raises(bgp.InputError, match=f"{next(iter(option))} needs marker terms"):
        bgp.Model(data, TRAIT, "none", kernels=own, **option)


def test_a_reopened_fit_searches_each_fold_for_its_top_marker(tmp_path):
    sim = population(lines=80, major_genes=None)
    calls = sim.genotypes.set_index("line").astype(float)
    locus = calls.loc[sim.phenotypes["line"], calls.var().idxmax()].to_numpy()
    y = sim.phenotypes[TRAIT] / sim.phenotypes[TRAIT].std() + locus
    data = bgp.Dataset(sim.genotypes, sim.phenotypes.assign(**{TRAIT: y}), sim.markers)
    model = bgp.Model(data, TRAIT, "G", fixed_markers="top")
    assert model.spec.fixed_markers
    model.sample(ess=50).save(tmp_path / "fit", report=False)
    reopened = bgp.load(tmp_path / "fit").model
    assert reopened.with_records(reopened.source.take(np.arange(12))).spec.fixed_markers == ()
    runs = [bgp.cv(own, method="reml", repeats=1).lines for own in (model, reopened)]
    pd.testing.assert_frame_equal(*runs)
