"""The terms `gaussian` and `large_effects`, as users meet them."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import bayesgp as bgp
from bayesgp.errors import InputError

LINES, RECORDED = 260, 220


@cache
def genes():
    """Calls, a map, and three common markers on the subgenomes B, A and D."""
    sim = bgp.simulate(LINES, 315, families=60, seed=5)
    calls = sim.genotypes.set_index("line").astype(float)
    chromosome = sim.markers.set_index("marker")["chromosome"]
    evenness = abs(calls.mean() - 1)
    return (
        calls,
        sim.markers,
        [evenness[chromosome == name].idxmin() for name in ("2B", "3A", "3D")],
    )


def data_of(value, noise=0.7, recorded=RECORDED):
    known, markers, _ = genes()
    errors = noise * np.random.default_rng(0).standard_normal(LINES)
    records = pd.DataFrame({"line": known.index, "y": value + errors})[:recorded]
    return bgp.Dataset(known.reset_index(), records, markers=markers)


def polygenic(size):
    value = genes()[0].to_numpy() @ np.random.default_rng(1).standard_normal(315)
    return size * (value - value.mean()) / value.std()


def truth():
    """A locus on B, and two on A and D that have no effect but together."""
    calls, _, names = genes()
    major, one, two = (calls[name].to_numpy() - 1 for name in names)
    return polygenic(0.5) + major + 0.7 * one * two


@cache
def fitted():
    model = bgp.Model(data_of(truth()), "y", "ABD", terms="gaussian,large_effects")
    return model.sample(ess=60, progress=False)


def test_a_locus_is_found_and_counts_toward_its_subgenome():
    fit, (calls, _, (major, *_)) = fitted(), genes()
    row = fit.loci().set_index("marker").loc[major]
    assert row["inclusion"] > 0.9
    assert abs(row["mean"] - 1) < 3 * row["sd"] < 0.5
    assert major in fit.credible_sets()["marker"].tolist()
    assert np.corrcoef(fit.lines("B")["mean"], calls[major])[0, 1] > 0.9
    shares = fit.variances().set_index("term")["share"]
    assert shares["B"] > 3 * max(shares["A"], shares["D"])
    parts = sum(fit.line_draws(term) for term in "ABD")
    assert parts == pytest.approx(fit.line_draws("additive"), abs=1e-4)
    chosen = bgp.select(fit, subgenome_weights="B=1").table.set_index("line")["mean"]
    assert np.polyfit(calls[major], chosen[calls.index], 1)[0] > 0.9 * row["mean"]


def test_two_genes_with_no_effect_of_their_own_are_found():
    fit, (*_, (_, *pair)) = fitted(), genes()
    best = fit.locus_pairs().iloc[0]
    assert {best["marker1"], best["marker2"]} == set(pair)
    assert best["inclusion"] > 0.9
    assert best["mean"] == pytest.approx(0.7, abs=0.2)
    assert np.corrcoef(fit.lines("total")["mean"][RECORDED:], truth()[RECORDED:])[0, 1] > 0.9


def test_noise_yields_no_locus():
    fit = bgp.Model(data_of(0, recorded=120), "y", "adaptive").sample(ess=50, progress=False)
    assert fit.loci()["inclusion"].max() < 0.3
    assert fit.credible_sets().empty


def test_a_saved_fit_predicts_renamed_lines_as_it_fitted_them(tmp_path):
    fit, (calls, _, (major, *_)) = fitted(), genes()
    fit.save(tmp_path / "fit")
    assert "interact, with probability" in (tmp_path / "fit/report.html").read_text("utf-8")
    assert [*pd.read_csv(tmp_path / "fit/loci.csv")][:4] == ["marker", "inclusion", "mean", "sd"]
    reopened = bgp.load(tmp_path / "fit")
    pd.testing.assert_frame_equal(reopened.credible_sets(), fit.credible_sets())
    later = calls[RECORDED:].rename(index="new{}".format)
    later.loc[later.index[0], major] = np.nan
    table = reopened.predict(later.reset_index())
    for term in ("B", "large_interactions", "total"):
        new, old = table[table["term"] == term], fit.lines(term)[RECORDED:]
        assert new["mean"].values[1:] == pytest.approx(old["mean"].values[1:], abs=0.06)
        assert new["sd"].values[1:] == pytest.approx(old["sd"].values[1:], abs=0.06)
    assert new["sd"].iloc[0] > 0.9  # the locus is not known in this line


def test_a_large_locus_widens_the_crosses_in_which_it_segregates():
    fit, (calls, _, (major, *_)) = fitted(), genes()
    table = bgp.crosses(fit, count=45, parents=calls.index[:10].tolist()).table
    first, second = (calls[major][table[name]].to_numpy() for name in ("parent1", "parent2"))
    apart = abs(first - second) == 2
    assert table["sd"][apart].min() > 0.8 > table["sd"][first == second].max()


@pytest.mark.parametrize("preset", ["G", "none"])
def test_the_gaussian_kernels_linear_part_is_additive(preset):
    data, value = data_of(polygenic(1), noise=0.5), polygenic(1)
    plain = bgp.Model(data, "y", "G").reml().blups()
    found = bgp.Model(data, "y", preset, terms="gaussian").reml().blups("additive")
    assert np.corrcoef(found, value)[0, 1] > np.corrcoef(plain, value)[0, 1] - 0.01
    assert np.polyfit(plain, found, 1)[0] > 0.85


@pytest.mark.slow
def test_cv_and_compare_prefer_a_model_with_the_locus():
    calls, _, (major, *_) = genes()
    model = bgp.Model(data_of(calls[major].to_numpy(), recorded=90), "y", "G")
    quickly = {"models": "G,G:terms=large_effects", "ess": 50, "progress": False}
    accuracy = bgp.cv(model, folds=2, repeats=1, **quickly).accuracy["accuracy"]
    assert accuracy[1] > accuracy[0] + 0.1
    elpd = bgp.compare(model, **quickly).comparison.set_index("model")["elpd"]
    assert elpd["G:terms=large_effects"] > elpd["G"] + 15


def test_rounding_the_bandwidth_changes_no_prediction(monkeypatch):
    later = genes()[0][-10:].rename(index="new{}".format).reset_index()
    rounded = fitted().predict(later)
    monkeypatch.setattr(bgp.terms.Gaussian, "rounded", lambda self, draws: draws)
    exact = fitted().predict(later)
    for column in ("mean", "sd"):
        assert (abs(rounded[column] - exact[column]) <= 0.02 * exact["sd"] + 1e-6).all()


def test_the_pymc_model_gives_the_fits_variances_and_values():
    from bayesgp.graphs import compiled, interpreted

    fit = fitted()
    with interpreted():
        pymc = fit.model.to_pymc(latent=True)
    free = [own for own in pymc.free_RVs if not own.name.endswith("_standard")]
    found = compiled(free, [pymc["variance"], pymc["large_interactions_value"]])
    variance, interactions = found(*(fit.draws(own.name)[7].astype(own.dtype) for own in free))
    assert variance == pytest.approx(fit.draws("variance")[7], rel=1e-5)
    assert interactions == pytest.approx(fit.line_draws("large_interactions")[7], abs=1e-4)


def test_replicates_hold_the_loci():
    fit = fitted()
    replicates = fit.posterior_predictive().mean(["chain", "draw"]).values
    assert np.corrcoef(replicates, truth()[:RECORDED])[0, 1] > 0.93


def test_what_cannot_choose_markers_is_refused():
    model = bgp.Model(data_of(0), "y", "adaptive")
    with pytest.raises(InputError, match="REML"):
        model.reml()
    with pytest.raises(InputError, match="NUTS"):
        model.sample(sampler="nuts")
    with pytest.raises(InputError, match="large_effects"):
        bgp.Model(data_of(0), "y", "G").sample(ess=50, progress=False).loci()
    two = bgp.simulate(40, 210, traits=["a", "b"]).dataset()
    with pytest.raises(InputError, match="gaussian"):
        bgp.MultiTraitModel(two, ["a", "b"], "adaptive")
