"""Forecasts of years, cells and environments, beside the line means."""

import numpy as np
import pandas as pd
import pytest

import bayesgp as bgp
from bayesgp.assess.folds import forward_folds, make_folds
from bayesgp.assess.refit import predict_by_reml
from bayesgp.errors import InputError
from bayesgp.inference.trials.mode import trial_mode

YEARS = (2019, 2020, 2021)


@pytest.fixture(scope="module")
def genotypes():
    return bgp.simulate(60, 210, seed=4).dataset().genotypes


def trials(genotypes, signs=(1, 1, 1), name="{year}_{site}"):
    """Two sites a year. A year of sign -1 ranks the lines the other way round."""
    rng = np.random.default_rng(2)
    value = genotypes.dosage @ rng.standard_normal(genotypes.dosage.shape[1])
    value = (value - value.mean()) / value.std()
    rows = [
        pd.DataFrame(
            {"line": genotypes.lines, "environment": name.format(year=year, site=site)}
        ).assign(y=20 + year % 7 + sign * value + 0.5 * rng.standard_normal(len(value)))
        for year, sign in zip(YEARS, signs, strict=True)
        for site in "ab"
    ]
    return pd.concat(rows, ignore_index=True)


def model_of(genotypes, table, **options):
    return bgp.Model(bgp.Dataset(genotypes, table), "y", "G", pool_replicates=True, **options)


@pytest.mark.parametrize("method", ["reml", "bayes"])
def test_a_forecast_never_sees_a_later_year(genotypes, method):
    table = trials(genotypes, (1, -1, -1))
    other = table.assign(y=table["y"].mask(table["environment"] > "2021", 40 - table["y"]))
    first, second = (
        bgp.cv(model_of(genotypes, own), forward=True, method=method, progress=False)
        for own in (table, other)
    )
    assert first.folds["fold"].tolist() == ["2020", "2021"]
    assert first.folds["accuracy"][0] < -0.7
    pd.testing.assert_frame_equal(*(r.cells[r.cells["fold"] == "2020"] for r in (first, second)))


def test_the_baseline_is_the_lines_earlier_means(genotypes):
    table = trials(genotypes)
    result = bgp.cv(model_of(genotypes, table), forward=True, method="reml", progress=False)
    wide = table.pivot(index="line", columns="environment", values="y")
    earlier, last = wide.iloc[:, :4].mean(axis=1), wide.iloc[:, 4:]
    row = result.folds.iloc[1]
    assert row["line_means"] == pytest.approx(earlier.corr(last.mean(axis=1)))
    assert row["line_means_within_trials"] == pytest.approx(last.corrwith(earlier).mean())
    cells = result.cells.query("fold == '2021'")
    by_trial = cells.pivot(index="line", columns="environment", values="predicted")
    assert row["within_trials"] == pytest.approx(last.corrwith(by_trial).mean())


def test_years_come_from_a_column_and_unclear_ones_are_refused(genotypes):
    table = trials(genotypes, name="trial{site}{year}x1")
    seasons = table["environment"].str[6:10].map(lambda year: f"{year}-{int(year[2:]) + 1}")
    folds, _ = forward_folds(model_of(genotypes, table.assign(year=seasons)).source, None)
    assert [fold.name for fold in folds] == ["2020-21", "2021-22"]
    unclear = table.assign(environment=table["environment"].str.replace("20", "", n=1))
    with pytest.raises(InputError, match="no single year"):
        bgp.cv(model_of(genotypes, unclear), forward=True)


def test_a_year_with_too_little_history_is_passed_over(genotypes):
    table = trials(genotypes).query("environment != '2019_b'")
    model = model_of(genotypes, table, marker_by_environment="all")
    result = bgp.cv(model, forward=True, method="reml", progress=False)
    assert result.folds["fold"].tolist() == ["2021"]
    assert "too little history" in [note.topic for note in result.notes]


def test_each_fold_of_cells_takes_its_share_of_every_trial(genotypes):
    records = model_of(genotypes, trials(genotypes)).source
    folds, _ = make_folds(records, 5, 2, None, 1, "cells")
    assert len(folds) == 10
    for fold in folds:
        assert set(records.table["environment"].iloc[fold.held].value_counts()) == {12}
    folds, _ = make_folds(records, 6, 10, None, 1, "environments")
    assert [fold.name for fold in folds] == sorted(set(records.table["environment"]))


@pytest.mark.parametrize("method", ["reml", "bayes"])
def test_hidden_cells_are_predicted_by_their_own_environments_values(genotypes, method):
    model = model_of(genotypes, trials(genotypes, (1, -1, 1)))
    models = "G,G:marker_by_environment"
    result = bgp.cv(
        model, models, scheme="cells", folds=3, repeats=1, method=method, progress=False
    )
    plain, specific = result.summary["within_trials"]
    assert specific > plain + 0.15
    assert result.summary["line_means"].nunique() == 1


def test_reml_predicts_cells_of_unequal_trials_as_the_dense_model_does(genotypes):
    rng, scores = np.random.default_rng(0), genotypes.dosage[:, ::40]
    values = scores @ rng.standard_normal((scores.shape[1], 4))
    values = values / values.std(axis=0) + 0.3 * rng.standard_normal(values.shape)
    wide = pd.DataFrame(values * [1, 1, 2, 3] + [10, 20, 30, 40], genotypes.lines, [*"abcd"])
    table = wide.rename_axis(index="line", columns="environment").stack().reset_index(name="y")
    whole = bgp.Model(bgp.Dataset(genotypes, table), "y", "G", marker_by_environment="all")
    out = rng.random(len(table)) < 0.2
    model = whole.with_records(whole.records.take(~out))
    found = predict_by_reml(model, whole.records.take(out), whole)[0].cells["predicted"]

    logs, (main, by_trial, _) = trial_mode(model).own_logs, model.reml().estimates
    trial, kernel = whole.trials.trial, model.terms[0].kernel.matrix[np.ix_(whole.line, whole.line)]
    residual, scale = np.exp(logs[trial]).T
    sigma = np.outer(scale, scale) * kernel * (main + by_trial * (trial[:, None] == trial))
    sigma += np.diag(residual * model.variance_unit)
    x, y, inverse = np.eye(4)[trial], whole.y.to_numpy(), np.linalg.inv(sigma[~out][:, ~out])
    means = x @ np.linalg.solve(x[~out].T @ inverse @ x[~out], x[~out].T @ inverse @ y[~out])
    expected = means + sigma[:, ~out] @ inverse @ (y - means)[~out]
    np.testing.assert_allclose(found, expected[out], atol=1e-6)
