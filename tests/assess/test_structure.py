import numpy as np
import pytest

import bayesgp as bgp
from tests.cases import pair, population
from tests.dense import Dense


def test_components_and_kernels_match_a_dense_svd():
    sim = population(missing=0.05)
    result = bgp.structure(sim.dataset(), most_pcs=3)
    U, D, _ = np.linalg.svd(Dense(sim, "G").W)
    assert result.components["share"].to_numpy() == pytest.approx(D[:3] ** 2 / (D**2).sum())
    assert abs(result.scores["PC2"].to_numpy()) == pytest.approx(abs(U[:, 1] * D[1]), abs=1e-6)
    table = result.kernel_correlations.set_index(["k", "term1", "term2"])["correlation"]
    for k in (0, 3):
        kernels, below = Dense(sim, "ABD", pcs=k).kernels, np.tril_indices(len(U), -1)
        expected = np.corrcoef(kernels["A"][below], kernels["D"][below])[0, 1]
        assert table[k, "A", "D"] == pytest.approx(expected)
    assert result.variances.empty


def test_variances_are_those_of_each_fit():
    sim, options = population(), {"squared_pcs": True, "uncorrected_epistasis": True}
    model = pair(sim, "GxG", pcs=2, **options)[0]
    result = bgp.structure(model.with_options(pcs=[1, 3]), most_pcs=2, ess=100)
    assert result.variances["k"].unique().tolist() == [0, 1, 2]
    assert result.variances.query("k == 2")["reml"].to_numpy() == pytest.approx(
        model.reml().estimates
    )
    assert result.variances.eval("lower < mean < upper").all()
    chosen = model.with_options(pcs=[1, 3]).reml().estimates
    assert result.chosen["reml"].to_numpy() == pytest.approx(chosen)


def test_too_many_components_are_refused():
    with pytest.raises(bgp.InputError, match="most_pcs up to"):
        bgp.structure(population().dataset(), most_pcs=99)


def test_uncorrected_epistasis_recovers_accuracy_on_real_wheat(shared):
    data = bgp.Dataset(shared / "data/wgy/genotypes.csv.gz", shared / "data/wgy/phenotypes.csv")
    models = "GxG,GxG:pcs=5,GxG:pcs=5:uncorrected_epistasis"
    model = bgp.Model(data, "grain_yield", "GxG", "E1")
    plain, lost, kept = bgp.cv(model, models, method="reml", repeats=2).summary["accuracy"]
    assert (plain, lost) == pytest.approx((0.568, 0.526), abs=0.03)  # paper 1, Table 1
    assert kept > plain - 0.01 > lost
