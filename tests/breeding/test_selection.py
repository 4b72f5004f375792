import json

import numpy as np
import pandas as pd
import pytest

import bayesgp as bgp
from bayesgp.breeding.division import Division
from bayesgp.breeding.goal import Goal
from bayesgp.breeding.marker_values import MarkerValues
from bayesgp.cli.app import run
from bayesgp.io.weights import read_weights
from tests.breeding.decisions import fitted, population


def by_line(table):
    return table.set_index("line").sort_index()


@pytest.mark.parametrize("sign", [1, -1])
def test_probabilities_are_counts_of_draws(sign):
    fit = fitted()
    result = bgp.select(fit, top=0.2, check="l07", lower_is_better=sign < 0)
    draws = pd.DataFrame(sign * fit.line_draws(), columns=fit.line_names)
    ranks, table = draws.rank(axis=1, ascending=False), by_line(result.table)
    assert (result.size, result.check) == (18, "L07")
    assert (sign * result.table["mean"]).is_monotonic_decreasing
    assert np.allclose(table["p_top"], (ranks <= 18).mean())
    assert np.allclose(table["rank_lower"], ranks.quantile(0.025, interpolation="lower"))
    assert np.allclose(table["rank_upper"], ranks.quantile(0.975, interpolation="higher"))
    beats = draws.gt(draws["L07"], axis=0).mean().mask(draws.columns == "L07")
    assert np.allclose(table["p_beats_check"], beats, equal_nan=True)
    columns = ["mean", "sd", "lower", "upper", "phenotyped"]
    pd.testing.assert_frame_equal(table[columns], by_line(fit.lines("total"))[columns], atol=1e-5)


@pytest.mark.parametrize(
    ("decide", "weights"),
    [
        (bgp.select, {"trait_weights": "-1"}),
        (bgp.select, {"subgenome_weights": "1,0,-1"}),
        (bgp.crosses, {"trait_weights": "-1"}),
    ],
)
def test_a_negative_weight_is_not_reversed_again(decide, weights):
    with pytest.raises(bgp.InputError, match="already says that less is better"):
        decide(fitted(), lower_is_better=True, **weights)


def trusted(fit, own, whole):
    """What `select` should make of a subgenome's `own` means, given those of the `whole`."""
    labels = fit.genome.genotypes.markers["subgenome"].to_numpy(object)[fit.genome.coding.columns]
    sets = [np.flatnonzero(labels == name) for name in "ABD"]
    slope = Division.of(fit.genome, fit.model.layout.phenotyped, sets).slope
    assert 0.2 < slope < 0.9
    return slope * own + (1 - slope) * whole / 3


def test_the_division_is_that_of_leaving_each_marker_out():
    genome = bgp.Model(bgp.simulate(25, 63).dataset(), "grain_yield").genome
    scores = genome.coding.centred(genome.own.dosage, genome.coding.places)
    sets = np.split(genome.coding.places, [20, 35])
    parts = [w / np.sqrt(3 * (w**2).sum() / 25) for w in (scores[:, own] for own in sets)]
    kernels, one = np.array([w @ w.T for w in parts]), np.eye(25)
    inverse = np.linalg.inv(kernels.sum(axis=0) + one)
    product, square, reach = 0, (((kernels - kernels.mean(axis=0)) @ inverse) ** 2).sum(), 0
    for home, part in zip(np.eye(3), parts, strict=True):
        for gene in part.T:
            left = kernels - home[:, None, None] * np.outer(gene, gene)
            dual = np.linalg.solve(left.sum(axis=0) + one, gene)
            found = (left - left.mean(axis=0)) @ dual
            product += np.vdot(found, np.outer(home - 1 / 3, gene))
            square, reach = square + np.vdot(found, found), reach + gene @ dual
    division = Division.of(genome, np.arange(25), sets)
    genes = (1 - division.missed) * kernels.sum(axis=0) + division.missed * (one - 1 / 25)
    assert division.slope == pytest.approx(product / square, rel=1e-3)
    assert np.vdot(inverse, genes) == pytest.approx(reach, rel=1e-4)


def test_a_new_division_keeps_each_sum_and_moves_lost_certainty_into_the_errors():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(3, 1, 50)) + rng.normal(size=(3, 400, 50))
    for missed in (0, 0.2):
        new = Division(0.5, missed).applied(values, np.arange(50), rng)
        assert np.allclose(new.sum(axis=0), values.sum(axis=0), atol=1e-5)
        added = 2 / 3 * missed / (1 - missed)
        assert (new**2).mean() == pytest.approx((values**2).mean() * (1 + added), rel=0.01)


def test_weights_on_subgenomes_select_on_their_terms():
    fit = fitted()
    alone, draws = bgp.select(fit, subgenome_weights="0,0,1"), MarkerValues(Goal(fit)).by_subgenome
    expected = trusted(fit, fit.lines("D")["mean"], fit.lines("additive")["mean"])
    assert np.allclose(by_line(alone.table)["mean"], expected, atol=1e-5)
    assert list(alone.best.query("subgenome == 'D'")["line"]) == list(alone.table["line"][:10])
    mixed = bgp.select(fit, subgenome_weights={"a": 2, "D": -1})
    expected = 2 * draws["A"] - draws["D"]
    assert np.allclose(by_line(mixed.table)["sd"], expected.std(axis=0, ddof=1), atol=1e-5)
    pairs = zip(draws["A"], draws["B"], strict=True)
    each = [np.corrcoef(a, b)[0, 1] for a, b in pairs]
    assert mixed.correlations["mean"][0] == pytest.approx(np.mean(each), abs=1e-5)
    of_means = np.corrcoef(draws["A"].mean(axis=0), draws["B"].mean(axis=0))[0, 1]
    assert mixed.correlations["of_means"][0] == pytest.approx(of_means, abs=1e-5)


def test_a_fixed_gene_counts_in_its_subgenome():
    fit = fitted(fixed_markers="Rht")
    home = fit.inputs.genotypes.markers["subgenome"]["Rht"]
    table = by_line(bgp.select(fit, subgenome_weights={home: 1}).table)
    own, whole, gene = (fit.lines(term)["mean"] for term in (home, "additive", "fixed_markers"))
    assert np.allclose(table["mean"], trusted(fit, own, whole - gene) + gene, atol=1e-5)


def test_chromosome_values_are_ridge_regression_summed_by_chromosome():
    fit, sim = fitted(model="G"), population()
    values = bgp.chromosome_values(fit).values.pivot(index="line", columns="set", values="mean")
    w = sim.genotypes.set_index("line").astype(float)
    scale, w = (w.mean() * (1 - w.mean() / 2)).sum(), w - w.mean()
    dual = np.linalg.solve(w @ w.T / scale + 0.01 * np.eye(90), fit._raw("G").mean(axis=0))
    effects = w.T @ dual / scale
    dense = (w * effects).T.groupby(sim.markers.set_index("marker")["chromosome"]).sum().T
    dense -= dense[fit.lines("G")["phenotyped"].to_numpy()].mean()
    assert values.shape == (90, 21)
    assert (values - dense).stack().std() < 0.15 * dense.stack().std()  # Monte Carlo error
    groups = bgp.chromosome_values(fit, "group").values.query("set == 'group3'")
    assert np.allclose(groups["mean"], values[["3A", "3B", "3D"]].sum(axis=1), atol=1e-5)
    parts = bgp.select(fit).subgenomes.query("subgenome == 'D'")
    expected = trusted(fit, values.filter(like="D").sum(axis=1), values.sum(axis=1))
    assert np.allclose(by_line(parts)["mean"], expected, atol=1e-5)


def test_marker_effects_rebuild_additive_values_with_structure_and_genes():
    goal = Goal(fitted(model="RRBLUP", pcs=3, fixed_markers="Rht"))
    rebuilt = MarkerValues(goal).effects @ goal.genotypes.dosage.T
    rebuilt -= rebuilt[:, goal.phenotyped].mean(axis=1, keepdims=True)
    assert np.allclose(rebuilt, goal.line_draws("additive"), atol=2e-3)


def test_a_line_without_calls_is_not_known_better_than_others():
    sim = population()
    genotypes = sim.genotypes.set_index("line").astype(float)
    genotypes.loc["new"] = np.nan
    genotypes.loc["new", genotypes.columns[:5]] = 0.0
    fit = bgp.Model(bgp.Dataset(genotypes, sim.phenotypes, sim.markers), "yield", "G").sample(
        ess=99
    )
    sd = by_line(bgp.select(fit, subgenome_weights="D=1").table)["sd"]
    assert sd["new"] > sd.median()


def test_separate_fits_with_one_seed_are_combined_as_independent():
    fits = [fitted("yield"), fitted("height")]
    table = by_line(bgp.select(fits, trait_weights="yield=1,height=-2").table)
    first, second = (by_line(fit.lines("total")) for fit in fits)
    assert np.allclose(table["mean"], first["mean"] - 2 * second["mean"], atol=0.05)
    ratio = table["sd"] / np.hypot(first["sd"], 2 * second["sd"])
    assert ratio.mean() == pytest.approx(1, abs=0.02)
    assert "per genetic SD" in str(bgp.select(fits).notes[-1])


def test_candidates_compete_among_themselves_against_any_check():
    result = bgp.select(fitted(), candidates="L01,L02, l03,L04,nobody", top=1, check="L50")
    assert sorted(result.table["line"]) == ["L01", "L02", "L03", "L04"]
    assert result.table["p_top"].sum() == pytest.approx(1)
    assert result.table["p_beats_check"].notna().all()
    assert "nobody" in str(result.notes[-1])


@pytest.mark.parametrize("given", ["0,0,1", " 0, 0, 1.0", "d=1", "A=0,D=1", [0, 0, 1], {"D": 1}])
def test_weights_as_people_type_them(given):
    assert read_weights(given, ["A", "B", "D"], "subgenome") == {"A": 0, "B": 0, "D": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subgenome_weights": "1,2"}, "3 subgenomes"),
        ({"subgenome_weights": "C=1"}, "Unknown subgenome"),
        ({"subgenome_weights": "0,0,0"}, "is zero"),
        ({"subgenome_weights": "0,x,1"}, "must be a number"),
        ({"trait_weights": "protein=1"}, "Unknown trait"),
        ({"top": 0}, "top must be"),
        ({"top": 90}, "top must be"),
        ({"check": "Caledonia"}, "Unknown check"),
        ({"value": "D"}, "Unknown value"),
        ({"candidates": ["x", "y"]}, "Only 0 of the candidates"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(bgp.InputError, match=message):
        bgp.select(fitted(), **options)


def test_a_fit_without_a_map_still_selects_and_crosses():
    sim = population()
    fit = bgp.Model(bgp.Dataset(sim.genotypes, sim.phenotypes), "yield").sample(ess=99)
    assert bgp.select(fit).subgenomes.empty
    assert "unlinked" in str(bgp.crosses(fit, count=2).notes[0])
    with pytest.raises(bgp.InputError, match="--markers"):
        bgp.select(fit, subgenome_weights="0,0,1")
    with pytest.raises(bgp.InputError, match="--markers"):
        bgp.chromosome_values(fit)


def test_commands_need_only_the_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fitted().save("fit", report=False)
    assert run(["select", "fit"]) == run(["crosses", "fit"]) == 0
    assert "taken as cM" in capsys.readouterr().out
    saved = pd.read_csv("bayesgp-select/selection.csv")
    assert np.allclose(saved["p_top"], bgp.select(fitted()).table["p_top"])
    saved = pd.read_csv("bayesgp-crosses/crosses.csv")
    assert np.allclose(saved["usefulness"], bgp.crosses(fitted()).table["usefulness"])
    assert run(["select", "fit", "--subgenome-weights", "-1,0,1", "--chromosomes"]) == 0
    details = json.loads((tmp_path / "bayesgp-select/run.json").read_text())
    assert details["options"]["subgenome_weights"] == {"A": -1, "B": 0, "D": 1}
    assert "chromosome_values.csv" in details["files"]
    assert run(["select", "bayesgp-crosses"]) == run(["select", "fit", "--out", "fit"]) == 2
