import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import stdtr

import bayesgp as bgp
from bayesgp.inference.association import top_marker
from bayesgp.model.spec import Spec

TRAIT = "grain_yield"


def scores_and_kernel(calls):
    calls = calls.loc[:, calls.std() > 0]
    w, p = (calls - calls.mean()).fillna(0), calls.mean() / 2
    return w, (w @ w.T).to_numpy() / np.sum(2 * p * (1 - p)) + 0.01 * np.eye(len(w))


def gls(v, x, y):
    """The last column's effect and standard error, with the scale estimated, and -2 log L."""
    inverse = np.linalg.inv(v)
    covariance = np.linalg.inv(x.T @ inverse @ x)
    beta = covariance @ x.T @ inverse @ y
    freedom = len(y) - len(beta)
    scale = (y - x @ beta) @ inverse @ (y - x @ beta) / freedom
    loss = np.linalg.slogdet(v)[1] - np.linalg.slogdet(covariance)[1] + freedom * np.log(scale)
    return beta[-1], np.sqrt(scale * covariance[-1, -1]), loss


@pytest.mark.parametrize("pcs", [0, 3])
def test_the_scan_equals_a_dense_regression_on_each_marker(pcs):
    sim = bgp.simulate(70, 120, environments=1, missing=0.05, unphenotyped=10, heritability=0.7)
    y = sim.phenotypes.set_index("line")[TRAIT]
    w, k = scores_and_kernel(sim.genotypes.set_index("line").loc[y.index].astype(float))
    x = np.c_[np.ones(60), np.linalg.svd(w)[0][:, :pcs]]
    best = minimize_scalar(lambda t: gls(k + np.exp(t) * np.eye(60), x, y)[2], bounds=(-8, 8))
    v = k + np.exp(best.x) * np.eye(60)
    effect, se, _ = np.transpose([gls(v, np.c_[x, w[marker]], y) for marker in w])
    result = bgp.gwas(sim.dataset(), TRAIT, pcs=pcs, window=0)
    assert list(result.table["marker"]) == list(w)
    np.testing.assert_allclose(result.table[["effect", "se"]].T, [effect, se], atol=1e-4)
    np.testing.assert_allclose(result.table["p"], 2 * stdtr(58 - pcs, -abs(effect / se)), rtol=1e-3)
    assert result.threshold == 0.01 / w.shape[1]


def test_the_scan_of_plots_equals_a_dense_regression():
    options = {"environments": 3, "replicates": 2, "coverage": 0.7, "line_by_environment": 0.4}
    sim = bgp.simulate(30, 60, hidden_qtl=True, **options)
    plots = sim.phenotypes
    result = bgp.gwas(sim.dataset(), TRAIT, pcs=0, window=0, residual_by_environment=False)
    w, k = scores_and_kernel(sim.genotypes.set_index("line").astype(float))
    z, x = (pd.get_dummies(plots[name]).to_numpy(float) for name in ("line", "environment"))
    kernels = {"G": z @ k @ z.T, "line_effect": z @ z.T, "residual": np.eye(len(z))}
    kernels["line_by_environment"] = z @ z.T * (x @ x.T)
    assert set(result.variances["term"]) == set(kernels)
    v = sum(row.reml * kernels[row.term] for row in result.variances.itertuples())
    expected = [gls(v, np.c_[x, z @ w[marker]], plots[TRAIT])[:2] for marker in w]
    np.testing.assert_allclose(result.table[["effect", "se"]], expected, atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"environments": 1, "heritability": 0},
        {"environments": 1, "heritability": 0.6},
        {"environments": 6, "variances": {"line_effect": 1, "residual": 1}},
    ],
    ids=["noise", "polygenic", "line variance that no marker explains"],
)
def test_a_null_trait_in_a_structured_population_is_not_inflated(options):
    scans = [
        bgp.gwas(
            bgp.simulate(150, 1500, seed=seed, qtl=1500, divergence=0.3, **options).dataset(),
            TRAIT,
            window=0 if options.get("heritability") else 20,  # where every region has some effect
        )
        for seed in range(6)
    ]
    p = np.concatenate([scan.table["p"] for scan in scans])
    inflation = np.mean([scan.inflation for scan in scans])
    assert inflation < 1.1
    assert np.mean(p < 0.05) < 0.062
    # A genetic variance of zero can only be overestimated, which makes the tests conservative.
    assert inflation > 0.9 or not options.get("heritability")
    assert not any(scan.table["significant"].any() for scan in scans)


@pytest.mark.parametrize("markers", [60, 900], ids=["few markers", "more than lines in a region"])
@pytest.mark.parametrize("plots", [{"environments": 1}, {"environments": 3, "coverage": 0.7}])
def test_leaving_the_region_out_equals_a_dense_regression_with_that_kinship(markers, plots):
    sim = bgp.simulate(30, markers, chromosomes=2, missing=0.05, heritability=0.8, **plots)
    rng, table = np.random.default_rng(0), sim.phenotypes
    places = sim.markers.assign(position=rng.uniform(0, 90, len(sim.markers))).set_index("marker")
    places.iloc[::9] = np.nan
    calls = sim.genotypes.set_index("line").astype(float).loc[sorted(set(table["line"]))]
    fixed = calls.std().idxmax()
    data = bgp.Dataset(sim.genotypes, table, places.dropna().reset_index())
    options = {"pcs": 0, "fixed_markers": fixed, "residual_by_environment": False}
    result = bgp.gwas(data, TRAIT, **options)
    w, k = scores_and_kernel(calls.drop(columns=fixed))
    c = (w**2).to_numpy().sum() / (np.trace(k) - 0.01 * len(k))
    z, x = (pd.get_dummies(table[name]).to_numpy(float) for name in ("line", "environment"))
    x = np.c_[x, z @ calls[fixed].fillna(calls[fixed].mean())]
    size = result.variances.set_index("term")["reml"]
    noise = size.get("line_effect", 0) * z @ z.T + size["residual"] * np.eye(len(z))
    chromosome, stretch = data.genotypes.markers["chromosome"], places["position"] // 20
    assert size["G"] > 0.05
    whole = bgp.gwas(data, TRAIT, **options, window=0)
    assert result.whole_kinship_inflation == pytest.approx(whole.inflation)
    for row in result.table.sample(40, random_state=0).itertuples():
        near = (chromosome == row.chromosome) & (abs(stretch - stretch[row.marker]) <= 1)
        region = w.loc[:, near[w.columns]].to_numpy()
        v = size["G"] * z @ (k - region @ region.T / c) @ z.T + noise
        expected = gls(v, np.c_[x, z @ w[row.marker]], table[TRAIT])[:2]
        assert (row.effect, row.se) == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("families", [1, pytest.param(8, marks=pytest.mark.slow)])
def test_a_large_locus_stands_out_and_empty_chromosomes_stay_nominal(families):
    rng, empty, gains = np.random.default_rng(0), [], []
    for seed in range(12):
        sim = bgp.simulate(150, 630, seed=seed, families=families, environments=1)
        calls = sim.genotypes.set_index("line").astype(float)
        carries = sim.markers.set_index("marker")["chromosome"].str[-1] != "D"
        loci = calls.loc[:, carries & (calls.std() > 0.7)].sample(40, axis=1, random_state=seed)
        small = loci.iloc[:, 1:] @ rng.normal(size=39)
        y = 0.8 * loci.iloc[:, 0] + small / small.std() + rng.normal(size=150)
        data = bgp.Dataset(sim.genotypes, y.rename(TRAIT).reset_index(), sim.markers)
        p, whole = (bgp.gwas(data, TRAIT, window=w).table.set_index("marker")["p"] for w in (20, 0))
        gains.append(np.log10(whole / p)[loci.columns[0]])
        empty.append((p[~carries[p.index]] < 0.05).mean())
    assert min(gains) > 0
    assert families > 1 or np.mean(gains) > 1
    assert abs(np.mean(empty) - 0.05) < 3 * np.std(empty) / np.sqrt(12) < 0.04


def test_any_map_unit_gives_one_scan_and_no_useful_map_gives_the_whole_kinship():
    sim = bgp.simulate(60, 210, environments=1, heritability=0.8)
    centimorgans = np.random.default_rng(0).uniform(0, 150, len(sim.markers))

    def p(markers, **options):
        data = bgp.Dataset(sim.genotypes, sim.phenotypes, markers)
        return bgp.gwas(data, TRAIT, **options).table["p"].to_numpy()

    genetic = sim.markers.assign(position=centimorgans)
    physical = sim.markers.assign(position=(centimorgans * 4e6).round())
    np.testing.assert_allclose(p(physical, cm_per_mb=0.25), p(genetic))
    whole = p(genetic, window=0)
    assert abs(np.log(whole / p(genetic))).max() > 0.3
    np.testing.assert_allclose(p(genetic.assign(position=np.nan)), whole)
    np.testing.assert_allclose(p(genetic.assign(chromosome="1A", position=centimorgans / 8)), whole)


def test_a_major_gene_is_found_and_conditioning_on_it_clears_the_scan():
    sim = bgp.simulate(200, 600, environments=2, major_genes={"Rht": 0.5}, heritability=0.7)
    data = sim.dataset()
    best = bgp.gwas(data, TRAIT).table.sort_values("p").iloc[0]
    truth = sim.truth.qtl.set_index("term").loc["Rht", "effect"]
    assert (best["marker"], best["significant"]) == ("Rht", True)
    assert abs(best["effect"] - truth) < 3 * best["se"]
    rest = bgp.gwas(
        data, TRAIT, fixed_markers="rht", min_maf=0.1, window=0
    )  # which hides small loci
    assert not rest.table["significant"].any()
    assert rest.table["frequency"].between(0.1, 0.9).all()
    assert any(note.items == ("Rht",) for note in rest.notes if "confounded" in note.message)


def test_the_top_marker_is_none_for_noise_and_never_a_rare_one():
    sim = bgp.simulate(100, 300, environments=1, heritability=0)
    sim.genotypes["rare"] = np.r_[2, 2, np.zeros(98)]
    sim.phenotypes.loc[:1, TRAIT] += 5
    data = sim.dataset()
    assert any(note.items == ("rare",) for note in bgp.gwas(data, TRAIT).notes)
    assert top_marker(data.genotypes, data.records(TRAIT), Spec())[0] is None


def test_a_model_fixes_the_top_marker_of_its_own_records_only():
    sim = bgp.simulate(200, 600, environments=1, major_genes={"Rht": 0.6}, heritability=0.8)
    decoy = (sim.genotypes.iloc[:, 1:].mean() - 1).abs().idxmin()
    held = np.arange(200) % 2 == 1
    sim.phenotypes.loc[held, TRAIT] += 3.0 * (sim.genotypes.loc[held, decoy] - 1)
    model = bgp.Model(sim.dataset(), TRAIT, "RRBLUP", fixed_markers="top")
    assert list(model.reml().fixed_effects()["effect"])[1:] == [decoy]
    fit = model.with_records(model.source.take(~held)).sample(progress=False)
    effect = fit.fixed_effects().set_index("effect").iloc[1:]
    truth = sim.truth.qtl.set_index("term").loc["Rht", "effect"]
    assert list(effect.index) == ["Rht"]
    assert 0 < effect.loc["Rht", "lower"] < truth < effect.loc["Rht", "upper"]


def test_the_errors_of_blues_enter_the_scan():
    sim = bgp.simulate(60, 120, environments=6, coverage=0.4)
    data = bgp.Dataset(sim.genotypes, bgp.blues(sim.phenotypes, TRAIT))
    assert "known_error" in set(bgp.gwas(data, TRAIT).variances["term"])
    plain = bgp.gwas(data, TRAIT, ignore_error_covariance=True)
    assert list(plain.variances["term"]) == ["G", "residual"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 5}, "alpha is 5"),
        ({"min_maf": 5}, "0 to 0.5"),
        ({"pcs": 28}, "28 components"),
        ({"window": -1}, "window is -1"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(bgp.InputError, match=message):
        bgp.gwas(bgp.simulate(30, 60).dataset(), TRAIT, **options)
