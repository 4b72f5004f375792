import numpy as np
import pandas as pd
import pytest

import bayesgp as bgp
from bayesgp.breeding.experiment_runs import NONE, TOP, Plan
from bayesgp.breeding.experiment_tests import compare
from bayesgp.breeding.training_methods import METHODS, Selector

TRAIT = "grain_yield"
GENES = {"Rht-D1": 0.5, "Rht-B1": 0.2}


def nursery(lines=120, **options):
    return bgp.simulate(
        lines, 600, **{"environments": 1, "heritability": 0.8, "major_genes": GENES} | options
    )


def predict(sim, training, targets, markers=(), bayesian=False, scan=False):
    data = sim.dataset()
    treatments = {NONE: [], "fixed": list(data.genotypes.markers.index.get_indexer(markers))}
    plan = Plan(
        Selector(data.genotypes), data.records(TRAIT), [], [], treatments, [], None, bayesian
    )
    return plan.predict(training, targets, scan)


def model(sim, training, markers):
    data = bgp.Dataset(sim.genotypes, sim.phenotypes.iloc[training])
    return bgp.Model(data, TRAIT, "RRBLUP", fixed_markers=markers)


@pytest.mark.parametrize("markers", [[], list(GENES)])
def test_reml_predictions_and_effects_are_the_models(markers):
    sim, training = nursery(heritability=0.6, missing=0.03), np.arange(0, 120, 2)
    prediction, ridge, *_ = predict(sim, training, np.arange(120), markers)["fixed"]
    reml = model(sim, training, markers).reml()
    np.testing.assert_allclose(prediction - prediction[training].mean(), reml.blups(), atol=2e-4)
    for place, row in enumerate(reml.fixed_effects().to_numpy()[1:], 1):
        np.testing.assert_allclose(ridge.effect(place), row[1:5].astype(float), atol=2e-4)


def test_bayesian_predictions_and_intervals_are_the_samplers():
    sim, training, markers = nursery(heritability=0.5), np.arange(0, 120, 4), list(GENES)
    prediction, ridge, *_ = predict(sim, training, np.arange(120), markers, bayesian=True)["fixed"]
    fit = model(sim, training, markers).sample(ess=10_000, progress=False)
    lines = fit.lines("total")
    gaps = (prediction - prediction[training].mean() - lines["mean"]) / lines["sd"]
    assert gaps.abs().max() < 0.04  # four Monte Carlo errors
    for place, row in enumerate(fit.fixed_effects().iloc[1:].itertuples(), 1):
        expected = [row.mean, row.sd, row.lower, row.upper]
        assert (
            abs(np.subtract(ridge.effect(place), expected)) / row.sd < [0.04, 0.04, 0.12, 0.12]
        ).all()


def test_validation_lines_cannot_influence_the_marker_chosen():
    """The validation lines' phenotypes and genotypes both change, so that over all the lines
    another marker wins; each training set must still choose what it chose before."""
    sim, training, held = nursery(200), np.arange(0, 200, 2), np.arange(1, 200, 2)
    before = predict(sim, training, held, scan=True)[TOP]
    decoy = (sim.genotypes.iloc[:, 1:].mean() - 1).abs().idxmin()
    sim.genotypes.loc[held, "Rht-D1"] = 2 - sim.genotypes.loc[held, "Rht-D1"]
    sim.phenotypes.loc[held, TRAIT] += 3.0 * (sim.genotypes.loc[held, decoy] - 1)
    assert predict(sim, np.arange(200), held, scan=True)[TOP][2] == [decoy]
    after = predict(sim, training, held, scan=True)[TOP]
    assert before[2] == after[2] == ["Rht-D1"]


def test_validation_phenotypes_change_no_training_set_marker_or_effect():
    sim, options = nursery(), {"sizes": [60], "sets": 2, "set_size": 20, "groups": "Rht-B1"}
    options["selection"] = [method for method in METHODS if method != "PEVmean1"]
    before = bgp.experiment(sim.dataset(), TRAIT, **options)
    held = sim.phenotypes["line"].isin(before.validation.query("set == 1")["line"])
    sim.phenotypes.loc[held, TRAIT] = 100 - sim.phenotypes.loc[held, TRAIT]
    after = bgp.experiment(sim.dataset(), TRAIT, **options)
    first = [result.effects.query("set == 1") for result in (before, after)]
    assert len(first[0]) >= 3
    pd.testing.assert_frame_equal(*first)
    abilities = [result.abilities.query("set == 1")["ability"] for result in (before, after)]
    np.testing.assert_allclose(abilities[0], -abilities[1])


def test_constant_and_confounded_markers_are_dropped():
    sim = nursery()
    calls = sim.genotypes
    training = np.flatnonzero(calls["Rht-B1"] == 0)
    calls["Rht-B1"] = calls["Rht-B1"].mask(
        calls.index.isin(training[:5])
    )  # varies only by its gaps
    calls["twin"] = calls["Rht-D1"].where(calls.index.isin(training), 0)
    everyone = np.arange(120)
    prediction, _, kept, lost = predict(sim, training, everyone, [*GENES, "twin"])["fixed"]
    assert (kept, lost) == (["Rht-D1"], ["Rht-B1", "twin"])
    alone = predict(sim, training, everyone, ["Rht-D1"])["fixed"][0]
    np.testing.assert_allclose(prediction, alone, atol=1e-3)
    options = {"selection": "Random", "sizes": [30], "sets": 3, "set_size": 10}
    calls["copy"] = calls["Rht-D1"]
    notes = bgp.experiment(sim.dataset(), TRAIT, fixed_markers="Rht-D1,copy", **options).notes
    assert ("copy in 3 fits of 30 lines",) in [note.items for note in notes]


def test_the_whole_design_runs_on_plots_and_each_method_stands_alone():
    data = nursery(80, environments=4, coverage=0.6, unphenotyped=5).dataset()
    options = {"sizes": "20,40", "sets": 3, "set_size": 8, "fixed_markers": list(GENES)}
    result = bgp.experiment(data, TRAIT, groups="Rht-D1", **options)
    assert len(result.abilities) == 3 * 6 * 2 * 4
    assert list(result.table["fixed_markers"][:4]) == [NONE, *GENES, "Rht-D1 + Rht-B1"]
    assert any("Stage-1 model" in note.message for note in result.notes)
    alone = bgp.experiment(data, TRAIT, selection="random", **options).abilities
    part = result.abilities.query("method == 'Random'").reset_index(drop=True)
    pd.testing.assert_frame_equal(alone, part)


def test_fixing_major_genes_helps_most_in_small_training_sets():
    options = {"selection": "Random", "sizes": [30, 200], "sets": 20, "fixed_markers": list(GENES)}
    pairs = bgp.experiment(nursery(260).dataset(), TRAIT, **options).comparisons
    gains = pairs.query("baseline == 'none' and level == 'Rht-D1 + Rht-B1'").set_index("size")
    assert gains.loc[30, "difference"] > gains.loc[200, "difference"] > 0
    assert gains.loc[30, "p_anova"] < 0.01


def test_the_comparisons_equal_scipys():
    from scipy import stats

    r = np.random.default_rng(1).normal([0.3, 0.35, 0.4], 0.1, (12, 3))
    table = pd.DataFrame(r, columns=list("abc")).reset_index(names="set")
    abilities = table.melt("set", var_name="method", value_name="ability")
    anova, pairs = compare(abilities.assign(size=50, fixed_markers=NONE), 0.25)
    z = np.arctanh(r).T
    np.testing.assert_allclose(anova[["F", "p"]].iloc[0], stats.f_oneway(*z))
    last, paired = pairs.iloc[-1], stats.ttest_rel(z[1], z[2])
    assert last["difference"] == pytest.approx(np.mean(r[:, 2] - r[:, 1]))
    assert last["p_anova"] == pytest.approx(stats.f_oneway(z[1], z[2]).pvalue)
    assert last["p_paired"] == pytest.approx(paired.pvalue)
    assert last["p_corrected"] == pytest.approx(2 * stats.t.sf(abs(paired.statistic) / 2, 11))


def test_environments_that_share_no_line_do_not_count_as_ability():
    sim = nursery(environments=3, plots=120)
    options = {"selection": "Random", "sizes": [50], "sets": 3, "top_marker": False}
    before = bgp.experiment(sim.dataset(), TRAIT, **options).abilities
    sim.phenotypes.loc[sim.phenotypes["environment"] == "E2", TRAIT] += 20
    pd.testing.assert_frame_equal(bgp.experiment(sim.dataset(), TRAIT, **options).abilities, before)


def test_default_sizes_stop_where_the_lines_do():
    result = bgp.experiment(
        nursery(170).dataset(), TRAIT, selection="Random", sets=2, top_marker=False
    )
    assert list(result.summary["size"]) == [50, 100]
    assert ("150", "200", "250", "300", "350") in [note.items for note in result.notes]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": [61]}, "what 120 lines leave"),
        ({"sizes": "50;60"}, "whole numbers"),
        ({"set_size": 100}, "Change sizes or set_size"),
        ({"sets": 1}, "at least 2"),
        ({"method": "PEVmean"}, "`selection` chooses"),
        ({"fixed_markers": "Rht-A1"}, "Unknown marker"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(bgp.InputError, match=message):
        bgp.experiment(nursery().dataset(), TRAIT, **options)
