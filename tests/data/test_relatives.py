"""The single step, against the H matrix of the textbooks."""

import numpy as np
import pandas as pd
import pytest

import bayesgp as bgp
from bayesgp.errors import InputError
from bayesgp.results.offspring import Offspring
from bayesgp.terms.pairs import Pairs
from tests.crossing import blup, programme, single_step, tabular

SIM = programme()
NAMES = SIM.genotypes.index.tolist()
HIDDEN = [*SIM.named("D")[::2], *SIM.pedigree["parent1"][[0, 35]]]
HIDDEN = list(dict.fromkeys(HIDDEN))
CALLS = SIM.genotypes.drop(index=HIDDEN)
A = tabular(SIM.pedigree, NAMES)


def with_rows(*rows, columns=("line", "parent1", "parent2")):
    return pd.concat([SIM.pedigree, pd.DataFrame(list(rows), columns=list(columns))])


@pytest.fixture(scope="module")
def fit():
    return bgp.Model(SIM.dataset(HIDDEN, HIDDEN[::2]), "y", "G").sample(ess=2000)


def test_each_subgenome_has_its_h_matrix():
    model = bgp.Model(SIM.dataset(HIDDEN), "y", "ABD")
    for name in "AB":
        expected = single_step(A, CALLS, SIM.markers["chromosome"].str.endswith(name).to_numpy())
        np.testing.assert_allclose(model.kernel(name).loc[NAMES, NAMES], expected, atol=1e-5)


def test_genotyped_lines_keep_their_kernel():
    plain = bgp.Model(SIM.dataset(HIDDEN, HIDDEN, None), "y", "GxG", pcs=2)
    joined = bgp.Model(SIM.dataset(HIDDEN, HIDDEN), "y", "GxG", pcs=2)
    for name in ("G", "GxG"):
        own = plain.kernel(name)
        np.testing.assert_allclose(joined.kernel(name).loc[own.index, own.index], own, atol=1e-9)
        assert np.linalg.eigvalsh(joined.kernel(name))[0] > -1e-9


def test_the_model_takes_a_pedigree_too():
    model = bgp.Model(SIM.dataset(HIDDEN, pedigree=None), "y", "G", pedigree=SIM.pedigree)
    assert len(model.y) == len(NAMES)
    with pytest.raises(InputError, match="pedigree already"):
        bgp.Model(SIM.dataset(HIDDEN), "y", pedigree=SIM.pedigree)


def test_blups_are_those_of_the_h_matrix():
    reml = bgp.Model(SIM.dataset(HIDDEN, HIDDEN[::2]), "y", "G").reml()
    y, (genetic, residual) = reml.model.y, reml.estimates
    expected = blup([genetic * single_step(A, CALLS)], residual, y, pd.DataFrame(1, NAMES, [0]))[0]
    expected -= expected[y.index].mean()
    np.testing.assert_allclose(reml.blups()[NAMES], expected, atol=1e-4)


def test_the_stated_error_is_the_error_of_the_expected_genotypes():
    sim = programme(founders=30, families=20, markers=2000, seed=1)
    hidden = [*sim.named("D")[::2], *sim.named("P")[::3]]
    genome = bgp.Model(sim.dataset(hidden), "y", "G").genome
    rows = genome.own.derived.rows
    errors = (genome.own.dosage - sim.genotypes.loc[genome.lines].to_numpy())[rows] ** 2
    stated = genome.own.derived.variances[rows] * genome.coding.variance.sum()
    np.testing.assert_allclose(errors.sum(axis=1), stated, rtol=0.15)


def test_selfing_follows_the_tabular_method():
    rows = [("F1", "P00", "P01"), ("F2", "F1", "F1"), ("F3", "F2", "F2"), ("S1", "F3", "F3")]
    rows += [("S2", "F1", "F1"), ("S3", "P02", "P02"), ("U", "P04", "")]
    pedigree, names = with_rows(*rows), [*NAMES, *(row[0] for row in rows)]
    kernel = bgp.Model(SIM.dataset(pedigree=pedigree), "y", "G").kernel("G").loc[names, names]
    a = tabular(pedigree, names, hybrids=("F1", "F2", "F3"))
    assert np.diag(a)[-7:].tolist() == [1, 1.5, 1.75, 2, 2, 2, 2]
    np.testing.assert_allclose(kernel, single_step(a, SIM.genotypes), atol=1e-5)


def test_a_stated_generation_is_the_same_from_the_cross_or_by_selfing():
    rows = [("F1", "P00", "P01", "F1"), ("X", "F1", "F1", "F4"), ("Y", "P00", "P01", "F4")]
    pedigree = with_rows(*rows, columns=("line", "parent1", "parent2", "generation"))
    kernel = bgp.Model(SIM.dataset(pedigree=pedigree), "y", "G").kernel("G")
    assert kernel.at["X", "X"] == pytest.approx(kernel.at["Y", "Y"])
    assert kernel.at["X", "X"] > kernel.at["F1", "F1"] + 0.5


def test_calls_that_belie_the_pedigree_are_noted():
    data = SIM.dataset(pedigree=with_rows(("P05", "P00", "P01")))
    (note,) = [n for n in bgp.Model(data, "y").notes if "cannot give" in n.message]
    assert note.items == ("P05",)


def test_later_progeny_are_predicted_as_if_they_had_been_in_the_fit(fit):
    rows = [("N1", HIDDEN[0], "P01"), ("N2", "N1", HIDDEN[1]), ("N3", "P00", ""), ("N4", "N1", "Z")]
    later = pd.DataFrame(rows, columns=SIM.pedigree.columns)
    whole = bgp.Model(SIM.dataset(HIDDEN, HIDDEN[::2], with_rows(*rows)), "y", "G").sample(ess=2000)
    expected = whole.lines("total").set_index("line").loc[later["line"]]
    found = fit.predict(pedigree=later).query("term == 'total'").set_index("line")
    assert found.index.tolist() == later["line"].tolist()
    assert (abs(found["mean"] - expected["mean"]) < 0.2 * expected["sd"]).all()
    np.testing.assert_allclose(found["sd"], expected["sd"], rtol=0.12)
    genome, offspring = fit.genome, Offspring(fit.genome, None, later, [])
    lines = offspring.together()
    new, kernel = (
        genome.coded(lines.lines, lines.dosage, offspring.relatives),
        whole.model.kernel("G"),
    )
    for columns in (new, genome.own):
        covariance = Pairs(genome.sets, new, columns).covariance(genome.terms[0])
        np.testing.assert_allclose(covariance, kernel.loc[new.names, columns.names], atol=1e-6)


def test_a_parent_may_be_genotyped_after_the_fit(fit):
    new = SIM.genotypes.loc[["P00"]].rename({"P00": "Q"}).replace({0: 2, 2: 0})
    later = pd.DataFrame([("N", "Q", "P01", "F1")], columns=[*SIM.pedigree.columns, "type"])
    means = fit.predict(new, pedigree=later, trust_coding=True).query("term == 'total'")
    means = pd.concat([means, fit.lines("total")]).set_index("line")["mean"]
    assert means["N"] == pytest.approx((means["Q"] + means["P01"]) / 2, abs=0.05)


def test_a_line_that_is_genotyped_later_counts_as_new(fit):
    later = SIM.genotypes.loc[HIDDEN]
    table = fit.predict(later)
    assert any(note.topic == "regenotyped lines" for note in table.attrs["notes"])
    with pytest.raises(InputError, match="by pedigree alone"):
        fit.predict(later, pedigree=SIM.pedigree)


def test_a_saved_fit_keeps_its_pedigree(fit, tmp_path):
    fit.save(tmp_path / "fit", report=False)
    again, later = bgp.load(tmp_path / "fit"), with_rows(("N", HIDDEN[0], "P01"))
    pd.testing.assert_frame_equal(again.model.kernel("G"), fit.model.kernel("G"))
    pd.testing.assert_frame_equal(again.predict(pedigree=later), fit.predict(pedigree=later))


@pytest.mark.parametrize("name", ["G", "RRBLUP"])
def test_marker_effects_allow_for_what_the_pedigree_leaves_unknown(name):
    model = bgp.Model(SIM.dataset(HIDDEN), "y", name)
    fit, term = model.sample(ess=1000), model.terms[0]
    w = term.scores(model.genome.sets, model.genome.own)
    c, k, y = term.divisor(model.genome.sets), term.kernel.matrix, model.y.to_numpy()
    means, variances = [], []
    for genetic, residual in fit.draws("variance")[::10]:
        p = np.linalg.inv(genetic * k + residual * np.eye(len(y)) + 1e6)
        means.append(genetic / c * w.T @ p @ y)
        variances.append(genetic / c - (genetic / c) ** 2 * np.vecdot(w.T @ p, w.T))
    sd = np.sqrt(np.mean(variances, axis=0) + np.var(means, axis=0))
    draws = fit.marker_draws(term.name)[1]
    assert np.sqrt(np.mean(((draws.mean(axis=0) - np.mean(means, axis=0)) / sd) ** 2)) < 0.05
    assert np.mean(draws.std(axis=0) / sd) == pytest.approx(1, abs=0.03)


def test_analyses_of_calls_alone_refuse_a_pedigree():
    with pytest.raises(InputError, match="uses no pedigree"):
        bgp.experiment(SIM.dataset(HIDDEN), "y")
    with pytest.raises(InputError, match="uses no pedigree"):
        bgp.training_set(SIM.dataset(HIDDEN), size=5)


def test_decisions_cover_lines_without_genotypes(fit):
    later = with_rows(("N1", HIDDEN[0], "P01"), ("N2", "P00", "P01")).tail(2)
    assert set(bgp.select(fit).table["line"]) == set(NAMES)
    assert set(bgp.select(fit, pedigree=later).table["line"]) == {"N1", "N2"}
    means = fit.lines("additive").set_index("line")["mean"]
    (cross,) = bgp.crosses(fit, parents=HIDDEN[:2]).table.itertuples()
    assert cross.mean == pytest.approx(means[HIDDEN[:2]].mean(), abs=1e-4)
    assert cross.sd > 0  # full sibs, though their expected genotypes are nearly the same
