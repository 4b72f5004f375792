"""Lines without genotypes in a factor model, and what it says of its fields."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesgp as bgp
from bayesgp.results.storage import read_fit, write_fit
from tests.factors import small

CHECKS = np.array([3.0, 4.0, 8.0])  # far above the lines, whose SD is 1


@cache
def augmented():
    """Three fields of 6 × 7 plots, with 30 of 50 lines once, and three checks four times."""
    rng, genotypes = np.random.default_rng(0), bgp.simulate(50, 105).dataset().genotypes
    values = (genotypes.dosage - genotypes.dosage.mean(axis=0)) @ rng.normal(size=105)
    values = pd.Series([*values / values.std(), *CHECKS], [*genotypes.lines, "C1", "C2", "C3"])
    (row, column), tables = divmod(np.arange(42), 7), []
    for trial in range(3):
        line = rng.permutation([*range(10 * trial, 10 * trial + 30), *[50, 51, 52] * 4])
        soil = np.sin(row / 2 + trial) + np.cos(column / 2 - trial)
        y = 50 + values.iloc[line].to_numpy() + soil + rng.normal(0, 0.4, 42)
        own = {"line": values.index[line], "row": row, "column": column, "y": y}
        tables.append(pd.DataFrame(own | {"soil": soil - soil.mean(), "environment": f"E{trial}"}))
    return genotypes, pd.concat(tables, ignore_index=True), values


def model_of(table):
    data = bgp.Dataset(augmented()[0], table.drop(columns="soil"))
    return bgp.Model(data, "y", "G", marker_by_environment="factors", keep_outliers=True)


@cache
def fitted():
    return model_of(augmented()[1]).sample(ess=50, progress=False)


def test_checks_map_the_field_and_stay_out_of_the_lines_tables(tmp_path):
    fit, (genotypes, table, values) = fitted(), augmented()
    assert "36 plots of 3 lines without genotypes" in fit.description
    lines = fit.lines("performance").set_index("line")["mean"]
    assert list(lines.index) == list(genotypes.lines)
    assert abs(lines.mean()) < 1e-4
    assert lines.corr(values[:50]) > 0.88
    assert fit.line_draws("performance").var(axis=1).mean() == pytest.approx(1, abs=0.25)
    assert np.allclose(fit.trial_tables.ungenotyped["mean"], CHECKS, atol=0.4)
    plots = fit.field().merge(table, on=["environment", "line", "row", "column"])
    assert len(plots) == len(table)
    assert np.sqrt(np.mean((plots["trend"] - plots["soil"]) ** 2)) < 0.35
    trials = fit.trials()
    assert np.allclose(trials["cv"], 100 * trials["residual"] ** 0.5 / trials["mean"])

    fit.save(tmp_path / "fit")
    assert {"trials", "field", "ungenotyped"} <= {file.stem for file in tmp_path.glob("fit/*.csv")}
    assert "quantity" in pd.read_csv(tmp_path / "fit/environments.csv")
    assert "Patches or stripes" in (tmp_path / "fit/report.html").read_text(encoding="utf-8")
    pd.testing.assert_frame_equal(bgp.load(tmp_path / "fit").field(), fit.field())


def test_a_fit_that_set_the_checks_aside_reopens_without_them(tmp_path):
    posterior = fitted().idata["posterior"].to_dataset()[["variance"]]
    write_fit(tmp_path, xr.DataTree.from_dict({"posterior": posterior}), fitted().inputs)
    assert read_fit(tmp_path, {"format_version": 2})[1].records.ungenotyped is None


def test_checks_alone_may_link_the_trials_and_other_values_may_leave_them_out():
    table = augmented()[1]
    model = model_of(table[~table.duplicated("line") | table["line"].str.fullmatch(r"C\d")])
    plain = model.with_response(model.y.to_numpy())
    sizes = [own.factor_model.on(own)[0].strata[0].size for own in (model, plain)]
    assert sizes == [53, 50]
    with pytest.raises(bgp.InputError, match="two environments"):
        model_of(table.drop_duplicates("line"))


@pytest.mark.slow
def test_the_chains_agree_with_importance_sampling_of_the_stated_covariance():
    rng, genotypes = np.random.default_rng(1), bgp.simulate(6, 63).dataset().genotypes
    names = np.array([*genotypes.lines, "C1", "C2"])
    line = np.array([0, 1, 2, 6, 6, 7, 2, 3, 4, 6, 7, 7, 0, 4, 5, 6, 7])
    table = pd.DataFrame({"line": names[line], "environment": np.repeat([*"abc"], [6, 6, 5])})
    table["y"] = (rng.normal(size=8) + (names >= "C") * (names < "D"))[line] + rng.normal(size=17)
    model = bgp.Model(bgp.Dataset(genotypes, table), "y", "GxG", marker_by_environment="factors")
    own = model.factor_model.on(model)[0]
    (lines,), average = own.strata, np.vstack([np.eye(6), np.full((2, 6), 1 / 6)])
    kernels = [average @ t.kernel.matrix @ average.T / t.scale for t in model.terms[:2]]
    kernels += [np.eye(8), np.pad(np.eye(2) + 1, (6, 0))]
    sources = [
        replace(source, among=lambda places, k=k: k[np.ix_(places, places)])
        for source, k in zip(lines.sources, kernels, strict=True)
    ]
    stated = replace(own, strata=(replace(lines, sources=(*sources,)),))
    exact, error = small.by_importance(stated, 30_000, rng)
    found, noise = small.by_gibbs(own, 100, 25, rng)
    assert abs((found - exact) / np.hypot(error, noise)).max() < 4
    assert np.median(np.hypot(error, noise)) < 0.08
