import numpy as np
import pandas as pd
import pytest

from bayesgp import InputError, simulate
from bayesgp.cli.app import run


def test_tables_have_the_shape_asked_for():
    sim = simulate(60, 500, subgenomes={"A": 3, "C": 1}, chromosomes=2, missing=0.2, unphenotyped=9)
    calls = sim.genotypes.set_index("line")
    assert calls.shape == (60, 500)
    assert list(calls) == list(sim.markers["marker"])
    assert calls.isna().to_numpy().mean() == pytest.approx(0.2, abs=0.01)
    assert set(calls.stack().dropna()) == {0, 2}
    counts = sim.markers["chromosome"].value_counts()
    assert set(counts.index) == {"1A", "2A", "1C", "2C"}
    assert counts["1A"] / counts["1C"] == pytest.approx(3, rel=0.05)
    assert sim.phenotypes["line"].nunique() == 51


def test_a_seed_fixes_the_result_and_trials_do_not_change_the_genetics():
    first, again, other = (simulate(30, 100, seed=seed) for seed in (3, 3, 4))
    pd.testing.assert_frame_equal(first.phenotypes, again.phenotypes)
    assert not first.genotypes.equals(other.genotypes)
    larger = simulate(30, 100, seed=3, environments=9, replicates=2)
    pd.testing.assert_frame_equal(first.genotypes, larger.genotypes)
    pd.testing.assert_frame_equal(first.truth.lines, larger.truth.lines)


def test_true_values_follow_from_the_genotypes_and_the_listed_effects():
    sim = simulate(80, 400, qtl=30, epistasis=0.3, major_genes={"Rht": 0.2}, heritability=0.6)
    calls = sim.genotypes.set_index("line").astype(float)
    centred = calls - calls.mean()
    centred[""] = 1.0
    subgenome = sim.markers.set_index("marker")["chromosome"].str[-1]
    for term, qtl in sim.truth.qtl.groupby("term"):
        value = centred[qtl["marker"]].to_numpy() * centred[qtl["partner"]].to_numpy()
        value = value @ qtl["effect"].to_numpy()
        np.testing.assert_allclose(value - value.mean(), sim.truth.values(term), atol=1e-12)
        if term != "Rht":
            assert set(subgenome[qtl["marker"]]) == {term[0]}
    expected = {"A": 0.1, "B": 0.1, "D": 0.1, "AxB": 0.06, "AxD": 0.06, "BxD": 0.06, "Rht": 0.12}
    assert {term: sim.truth.variance(term) for term in expected} == pytest.approx(expected)
    np.testing.assert_allclose(sum(map(sim.truth.values, expected)), sim.truth.values("total"))
    additive = sum(map(sim.truth.values, ["A", "B", "D", "Rht"]))
    np.testing.assert_allclose(additive, sim.truth.values("additive"))


def test_recombination_follows_haldane():
    sim = simulate(4000, 60, subgenomes="A", chromosomes=1, families=1, groups=1)
    calls = sim.genotypes.set_index("line").to_numpy()
    segregating = calls.std(axis=0) > 0
    position = sim.markers["position"].to_numpy()[segregating]
    expected = np.exp(-2 * np.abs(position[:, None] - position) / 100)
    assert np.abs(np.abs(np.corrcoef(calls[:, segregating].T)) - expected).max() < 0.06


def test_families_are_closer_than_groups_and_groups_than_strangers():
    sim = simulate(200, 1000, divergence=0.2)
    alike = np.corrcoef(sim.genotypes.set_index("line"))
    family, group = (pd.factorize(sim.truth.pedigree[name])[0] for name in ("family", "group"))
    sibs, kin = family[:, None] == family, group[:, None] == group
    assert alike[sibs].mean() > alike[kin & ~sibs].mean() + 0.1
    assert alike[kin & ~sibs].mean() > alike[~kin].mean() + 0.1


def test_plots_carry_the_stated_interaction_and_error_variances():
    variances = {"additive": 1, "line_by_environment": 2, "residual": 3}
    sim = simulate(2000, 50, environments=3, replicates=2, variances=variances, error_spread=0.7)
    plots = sim.phenotypes
    plots["rest"] = plots["grain_yield"] - plots["line"].map(sim.truth.values())
    pairs = plots.pivot(index=["environment", "line"], columns="rep", values="rest")
    assert pairs.cov().loc[1, 2] == pytest.approx(2, rel=0.1)
    error = ((pairs[1] - pairs[2]) ** 2 / 2).groupby("environment").mean()
    np.testing.assert_allclose(error, sim.truth.environments["error_variance"], rtol=0.1)
    assert sim.truth.environments["error_variance"].mean() == pytest.approx(3)


def test_a_nursery_has_the_exact_plots_and_its_checks_in_every_year():
    sim = simulate(
        200, 50, years=5, locations=4, environments=17, checks=3, replicates=3, plots=2001
    )
    plots = sim.phenotypes
    assert (len(plots), plots["environment"].nunique(), plots["line"].nunique()) == (2001, 17, 200)
    assert not plots.duplicated(["line", "environment", "rep"]).any()
    years = plots.groupby("line")["year"].nunique()
    assert (years == 5).sum() == 3
    assert (years == 1).mean() > 0.8


def test_traits_are_correlated_and_qtl_can_be_hidden():
    sim = simulate(100, 300, traits=["a", "b"], qtl=2000, hidden_qtl=True, genetic_correlation=-0.7)
    effects = sim.truth.qtl.query("term == 'A'").pivot(index="marker", columns="trait")["effect"]
    assert effects.corr().loc["a", "b"] == pytest.approx(-0.7, abs=0.06)
    assert len(sim.markers) == 300
    assert effects.index.intersection(sim.markers["marker"]).empty


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"heritability": 50}, "heritability is 50"),
        ({"markers": 5}, "at least 21"),
        ({"lines": 10**9}, "fewer lines"),
        ({"plots": 10**6}, "not 1,000,000"),
        ({"variances": {"residul": 1}}, "Did you mean 'residual'"),
        ({"variances": {"year": 1}}, "needs years"),
        ({"major_genes": {"a": 0.8}, "epistasis": 0.3}, "at most 1"),
        ({"traits": list("abc"), "genetic_correlation": -0.9}, "from -0.5 to 1"),
        ({"years": 2, "locations": 2, "environments": 5}, "2 to 4"),
    ],
)
def test_impossible_requests_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        simulate(**{"lines": 30, "markers": 100} | options)


def test_the_command_writes_what_python_simulates(tmp_path):
    options = ["--lines", "30", "--markers", "90", "--major-genes", "Rht=0.3", "--missing", "0.1"]
    assert run(["simulate", *options, "--out", str(tmp_path / "sim")]) == 0
    sim = simulate(30, 90, major_genes={"Rht": 0.3}, missing=0.1)
    for name in ("genotypes", "phenotypes", "markers"):
        written = pd.read_csv(tmp_path / "sim" / f"{name}.csv")
        pd.testing.assert_frame_equal(written, getattr(sim, name), check_dtype=False)
    assert run(["simulate", "--variances", "additive", "--out", str(tmp_path / "bad")]) == 2


def test_a_field_holds_each_plot_once_in_blocks_of_neighbours():
    plain = simulate(23, 42, environments=2, replicates=2)
    sim = simulate(23, 42, environments=2, replicates=2, columns=6, block_size=5)
    plots, keys = sim.phenotypes, ["environment", "rep", "line"]
    assert sorted(plots[keys].to_numpy().tolist()) == plain.phenotypes[keys].to_numpy().tolist()
    assert not plots.duplicated(["environment", "row", "column"]).any()
    assert plots[["row", "column", "block"]].max().tolist() == [8, 6, 5]
    steps = plots.groupby("environment")[["row", "column"]].diff().dropna().abs().sum(axis=1)
    assert (steps == 1).all()
    assert plots["line"][:23].tolist() != plots["line"][23:46].tolist()
    assert plain.truth.field is None
    with pytest.raises(InputError, match="Give columns too"):
        simulate(23, 42, trend=1)


def test_a_trend_has_the_stated_variance_and_correlations():
    sim = simulate(100, 42, environments=200, columns=10, trend=3, trend_correlation=0.6)
    soil = sim.truth.field.sort_values(["environment", "row", "column"])["grain_yield"]
    soil = soil.to_numpy().reshape(200, 10, 10)
    products = [np.mean(soil[:, r:, c:] * soil[:, : 10 - r, : 10 - c]) for r, c in np.ndindex(2, 2)]
    assert products == pytest.approx([3, 1.8, 1.8, 1.08], abs=0.15)
    rest = (sim.phenotypes["grain_yield"] - sim.truth.field["grain_yield"]).to_numpy()
    error = rest - sim.truth.values()[sim.phenotypes["line"]].to_numpy()
    assert error.reshape(200, 100).var(axis=1).mean() == pytest.approx(0.5, abs=0.03)


def test_a_scale_multiplies_the_differences_within_a_trial():
    plain, scaled = (simulate(30, 42, replicates=2, scale_spread=spread) for spread in (0, 0.5))
    scales = scaled.truth.environments["scale"].to_numpy()
    before, after = (s.phenotypes["grain_yield"].to_numpy().reshape(4, 60) for s in (plain, scaled))
    np.testing.assert_allclose(np.diff(after), scales[:, None] * np.diff(before), atol=1e-12)
    assert scales.prod() == pytest.approx(1)
    assert np.ptp(scales) > 0.2
