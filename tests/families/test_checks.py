"""Checks and other lines without genotypes under a family, and the maps of its fields."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import bayesgp as bgp
from bayesgp.results.storage import read_fit, write_fit


def with_scores(sim, phenotypes):
    scores = pd.qcut(phenotypes["grain_yield"], 5, labels=False) + 1
    return bgp.Dataset(sim.genotypes.iloc[4:], phenotypes.assign(score=scores), sim.markers)


@cache
def simulated():
    return bgp.simulate(40, 126, environments=2, replicates=2, columns=8, trend=1.5)


@cache
def fitted():
    """One plot of a check is a gross error."""
    sim = simulated()
    plots = sim.phenotypes.copy()
    place = plots.index[plots["line"] == sim.genotypes["line"].iloc[0]][0]
    plots.loc[place, "grain_yield"] += 4 * plots["grain_yield"].std()
    return bgp.Model(with_scores(sim, plots), "grain_yield", "G", family="student_t").sample(
        ess=100
    )


@pytest.mark.slow
def test_checks_link_two_trials_as_they_do_in_the_gaussian_model():
    """The second trial has better lines and the same soil. Markers know nothing of that."""
    rng, sim = np.random.default_rng(0), bgp.simulate(60, 126)
    lines, checks = list(sim.genotypes["line"]), [f"check {k}" for k in range(6)]
    tables = []
    for trial, own, gain in (("first", lines[:30], 0), ("second", lines[30:], 1.5)):
        values = np.r_[rng.normal(gain, 1, 30), np.linspace(-1, 2, 6)]
        table = pd.DataFrame({"line": own + checks, "environment": trial, "y": values})
        tables += [table.assign(rep=k, y=values + rng.normal(0, 0.3, 36)) for k in range(3)]
    plots = pd.concat(tables, ignore_index=True)
    censored, gaps = {"family": "censored", "upper_limit": 2.5}, []
    for own, options in (
        (plots, {}),
        (plots, censored),
        (plots[plots["line"].isin(lines)], censored),
    ):
        fit = bgp.Model(bgp.Dataset(sim.genotypes, own), "y", "G", **options).sample(ess=100)
        gaps.append(np.diff(fit.draws("fixed_effect")).mean())
    gaussian, with_checks, without = gaps
    assert abs(with_checks - gaussian) < 0.1
    assert without > with_checks + 0.2


def test_the_field_and_the_checks_are_those_of_the_gaussian_model():
    sim, ours = simulated(), fitted()
    theirs = bgp.Model(with_scores(sim, sim.phenotypes), "grain_yield", "G").reml().trial_tables
    assert len(ours.field()) == len(sim.phenotypes)
    assert ours.field()["trend"].corr(theirs.field["trend"]) > 0.9
    assert np.allclose(ours.trials()["heritability"], theirs.environments["heritability"], atol=0.2)
    checks = ours.trial_tables.ungenotyped
    assert checks["line"].tolist() == sorted(sim.genotypes["line"].iloc[:4])
    assert (abs(checks["mean"] - theirs.ungenotyped["mean"]) < checks["sd"]).all()


def test_a_saved_fit_keeps_its_checks_and_shows_its_field(tmp_path):
    fit = fitted()
    fit.save(tmp_path / "fit")
    again = bgp.load(tmp_path / "fit")
    assert simulated().genotypes["line"][0] == again.discounted()["line"][0]
    pd.testing.assert_frame_equal(again.field(), fit.field())
    assert "ungenotyped.csv" in (tmp_path / "fit/report.html").read_text()
    assert again.posterior_predictive().sizes["record"] == len(fit.model.records)
    assert again.idata["observed_data"].sizes["record"] == len(simulated().phenotypes)


def test_a_fit_whose_draws_lack_the_checks_reopens_without_them(tmp_path):
    sim = simulated()
    known = sim.phenotypes[sim.phenotypes["line"].isin(sim.genotypes["line"].iloc[4:])]
    data = bgp.Dataset(sim.genotypes.iloc[4:], known, sim.markers)
    fit = bgp.Model(data, "grain_yield", "G", family="student_t", spatial="none").sample(ess=50)
    write_fit(tmp_path, fit.idata, replace(fit.inputs, records=fitted().inputs.records))
    assert str(bgp.Model.of(read_fit(tmp_path, {"format_version": 2})[1])) == str(fit.model)


def test_a_class_that_only_a_check_has_is_a_class():
    sim = simulated()
    scores = pd.qcut(sim.phenotypes["grain_yield"], 2, labels=False)
    scores[sim.phenotypes["line"] == sim.genotypes["line"].iloc[0]] = 9
    data = bgp.Dataset(sim.genotypes.iloc[4:], sim.phenotypes.assign(score=scores))
    assert bgp.Model(data, "score", "G").spec.family == "gaussian"
    model = bgp.Model(data, "score", "G", family="ordinal")
    assert model.family.classes == ("0", "1", "9")
    assert model.plot_family.observed.max() == 2


def test_an_impossible_count_of_a_check_is_refused():
    sim = simulated()
    counts = np.where(
        sim.phenotypes["line"] == sim.genotypes["line"].iloc[0], 11, sim.phenotypes.index % 9
    )
    data = bgp.Dataset(sim.genotypes.iloc[4:], sim.phenotypes.assign(sick=counts))
    with pytest.raises(bgp.InputError, match="11 is more than"):
        bgp.Model(data, "sick", "G", family="binomial", out_of=10)


@pytest.mark.slow
def test_the_residuals_of_scores_keep_no_trace_of_a_strong_trend():
    sim = bgp.simulate(60, 126, environments=1, replicates=3, columns=12, trend=4, family="ordinal")
    field = bgp.Model(sim.dataset(), "grain_yield", "G", family="ordinal").sample(ess=50).field()
    assert field["trend"].corr(field["value"]) > 0.7
    assert -0.05 < field["trend"].corr(field["residual"]) < 0.3


def test_a_response_for_the_records_alone_leaves_the_checks_out():
    model = fitted().model
    alone = model.with_response(model.y.to_numpy())
    assert "ungenotyped" in model.blocks.kinds
    assert alone.blocks.kinds == model.blocks.kinds[:-1]
    assert alone.blocks.design.shape[0] == len(alone.plot_family.y) == len(model.records)


def test_the_search_for_a_marker_does_not_mix_the_checks_counts_with_logs():
    sim = bgp.simulate(80, 126, environments=2)
    plots, genotypes = sim.phenotypes.copy(), sim.genotypes.iloc[20:]
    dosages = sim.genotypes.set_index("line")
    gene = plots["line"].map(dosages[dosages.var().idxmax()])
    plots["grain_yield"] = np.exp(plots["grain_yield"] - 46 + 1.5 * gene).round()
    notes = []
    for own in (plots, plots[plots["line"].isin(genotypes["line"])]):
        data = bgp.Dataset(genotypes, own, sim.markers)
        model = bgp.Model(data, "grain_yield", "G", family="negative_binomial", fixed_markers="top")
        notes.append([note.message for note in model.extras.notes])
    assert notes[0] == notes[1]
    assert "p = " in notes[0][0]
