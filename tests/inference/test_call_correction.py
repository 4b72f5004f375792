"""Intervals with 35% of the calls hidden at random, among many linked markers and among few."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import bayesgp as bgp
from bayesgp.model.genome import Genome

LINES, TESTED = 200, 150
MANY, FEW = 2520, 105


@cache
def panel(markers):
    """The complete calls and those seen. The first lines are the tested ones."""
    rng = np.random.default_rng(0)
    calls = bgp.simulate(LINES, markers, seed=1).genotypes.set_index("line").astype(float)
    calls = calls.iloc[rng.permutation(LINES)].set_axis([f"L{k:03}" for k in range(LINES)])
    return calls, calls.mask(rng.random(calls.shape) < 0.35)


def trait(calls, rng, environments=1):
    """True values, and records whose means have a heritability of 0.7."""
    truth = calls.to_numpy() @ rng.normal(size=calls.shape[1])
    truth = (truth - truth[:TESTED].mean()) / truth.std()
    index = pd.MultiIndex.from_product([calls.index[:TESTED], list("abc"[:environments])])
    noise = rng.normal(size=len(index)) * np.sqrt(environments * 3 / 7)
    records = pd.Series(truth[:TESTED].repeat(environments) + noise, index, name="y")
    return truth, records.rename_axis(["line", "environment"]).reset_index()


def model_of(seen, records, name="G", **options):
    return bgp.Model(bgp.Dataset(seen, records), "y", name, **options)


def mean_squared_z(calls, seen, environments):
    """Of tested and untested lines, as the mean squared error over the mean variance."""
    rng, found = np.random.default_rng(0), []
    model = model_of(seen, trait(calls, rng, environments)[1])
    for _ in range(40):
        truth, records = trait(calls, rng, environments)
        values = records.set_index(["line", "environment"])["y"]
        values = values[pd.MultiIndex.from_frame(model.records.table[["line", "environment"]])]
        table = model.with_response(values.to_numpy()).reml().lines("total")
        found.append(table.assign(error=(table["mean"] - truth) ** 2))
    sums = pd.concat(found).groupby("phenotyped")[["error", "pev"]].sum()
    return sums["error"] / sums["pev"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("markers", "environments"), [(MANY, 1), (FEW, 1), pytest.param(FEW, 3, marks=pytest.mark.slow)]
)
def test_intervals_are_as_honest_as_with_complete_calls(markers, environments):
    calls, seen = panel(markers)
    ratio = mean_squared_z(calls, seen, environments) / mean_squared_z(calls, calls, environments)
    assert ratio.between(0.8, 1.25).all(), ratio


def with_and_without(make, monkeypatch):
    corrected = make()
    with monkeypatch.context() as patch:
        patch.setattr(Genome, "excess", lambda *_: {})
        return corrected, make()


def test_draws_keep_their_means_sums_and_centre_and_performance(monkeypatch):
    calls, seen = panel(MANY)
    records = trait(calls, np.random.default_rng(0), 3)[1]
    model = model_of(seen, records, "GxG", line_effect=True)
    fits = with_and_without(lambda: model.sample(ess=100, progress=False), monkeypatch)
    now, plain = (fit.draws("line_value") for fit in fits)
    np.testing.assert_allclose(now.mean(axis=0), plain.mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(now[:, :, :TESTED].mean(axis=2), 0, atol=1e-4)
    np.testing.assert_allclose(now[:, -1], now[:, 0] + now[:, 1], atol=1e-4)
    np.testing.assert_allclose(*(fit.line_draws("performance") for fit in fits), atol=1e-4)
    np.testing.assert_allclose(*(fit._raw("G") for fit in fits), atol=1e-4)
    assert (now[:, -1, TESTED:].std(axis=0) < 0.95 * plain[:, -1, TESTED:].std(axis=0)).all()


@pytest.mark.slow
@pytest.mark.parametrize("markers", [MANY, FEW])
def test_fit_reml_predict_cv_and_joint_fits_correct_alike(markers, monkeypatch):
    (calls, seen), rng = panel(markers), np.random.default_rng(0)
    records = trait(calls, rng)[1].assign(other=rng.normal(size=TESTED))
    model = model_of(seen, records)

    def variances():
        fit = model.sample(ess=200, progress=False)
        joint = bgp.MultiTraitModel(bgp.Dataset(seen, records), ["y", "other"], "G")
        new = seen[TESTED:].rename("new {}".format)
        tables = {
            "reml": model.reml().lines("total")[TESTED:],
            "fit": fit.lines("total")[TESTED:],
            "predict": fit.predict(new).query("term == 'total'"),
            "joint": joint.sample(ess=100, progress=False).trait("y").lines("total")[TESTED:],
        }
        held = bgp.cv(model, folds=5, repeats=1, ess=100, progress=False).lines
        widths = held["value_upper"] - held["value_lower"]
        found = {name: (table["sd"] ** 2).mean() for name, table in tables.items()}
        return pd.Series(found | {"cv": (widths**2).mean()})

    corrected, plain = with_and_without(variances, monkeypatch)
    ratio = corrected / plain
    assert ratio["reml"] < 0.8 if markers == MANY else ratio["reml"] > 1.4
    np.testing.assert_allclose(ratio, ratio["reml"], rtol=0.15)
