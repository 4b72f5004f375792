from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesgp as bgp
from bayesgp.assess.from_draws import held_draws
from bayesgp.assess.result import pooled
from bayesgp.graphs import compiled, interpreted
from bayesgp.inference.chains import Settings
from bayesgp.inference.samplers import posterior_of
from bayesgp.model.factors.prior import parameters_of
from bayesgp.results.storage import read_fit, write_fit
from tests.factors.small import matrices

RAIN = np.array([-1.2, -0.7, -0.2, 0.3, 0.8, 1.3, 1.0, -1.0])
NAMES = [f"E{j}" for j in range(8)]


@cache
def trials():
    """Six tested environments of unequal scale, whose second factor follows the rain; and two more.
    The last five lines have no records."""
    rng, genotypes = np.random.default_rng(3), bgp.simulate(45, 105).dataset().genotypes
    scores = (genotypes.dosage - genotypes.dosage.mean(axis=0)) @ rng.normal(size=(105, 2))
    scores /= scores.std(axis=0)
    scales = np.array([1, 10, 2, 5, 1, 3, 1, 1])
    values = (scores[:, [0]] + scores[:, [1]] * RAIN) * scales
    line, place = np.nonzero(rng.random((40, 6)) < 0.8)
    noise = 0.4 * scales[place] * rng.normal(size=len(line))
    table = pd.DataFrame({"line": genotypes.lines[line], "environment": np.take(NAMES, place)})
    table["y"] = 100 + values[line, place] + noise
    covariates = pd.DataFrame({"environment": NAMES, "rain": 500 + 100 * RAIN})
    return (
        bgp.Dataset(genotypes, table),
        table,
        covariates,
        values - values[:40].mean(axis=0),
        scores,
    )


@cache
def fitted():
    data, _, covariates, *_ = trials()
    model = bgp.Model(data, "y", "G", environment_covariates=covariates)
    chains = posterior_of(model, np.random.default_rng(1)).everything(Settings(ess=50))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(posterior_of(model, None)), "everything", lambda *_, **__: chains)
        return model.sample(ess=50, progress=False), chains


def test_a_simulated_structure_is_recovered():
    (fit, _), (*_, values, scores) = fitted(), trials()
    cells = fit.environment_values()
    means = cells["mean"].to_numpy().reshape(45, 8)
    assert min(np.corrcoef(means[:40, j], values[:40, j])[0, 1] for j in range(8)) > 0.9
    assert np.mean((cells["lower"] < values.ravel()) & (values.ravel() < cells["upper"])) > 0.85
    assert cells["tested"].sum() == len(fit.model.records)
    first, second = np.triu_indices(6, 1)
    true = np.corrcoef(values[:, :6].T)[first, second]
    assert abs(fit.environment_correlations()["mean"] - true).max() < 0.25
    stability = fit.stability()
    assert np.corrcoef(stability["instability"][:40], values[:40, :6].std(axis=1))[0, 1] > 0.9
    assert np.allclose(stability["mean"], means[:, :6].mean(axis=1), atol=1e-3)
    assert np.allclose(stability["mean"], fit.lines("performance")["mean"], atol=1e-3)
    slope = np.polyfit(scores[:40, 1], fit.responses()["mean"][:40], 1)[0]
    assert slope == pytest.approx(np.mean([1, 10, 2, 5, 1, 3]) / 100, rel=0.35)


def test_a_fit_reopens_and_decides(tmp_path):
    (fit, _), (data, *_, values, _) = fitted(), trials()
    fit.save(tmp_path / "fit")
    again = bgp.load(tmp_path / "fit")
    pd.testing.assert_frame_equal(again.environment_values(), fit.environment_values())
    assert again.model.factor_model.names == NAMES
    assert "log scale" in str(again.model)
    assert {"line", "mean", "sd", "instability"} <= set(pd.read_csv(tmp_path / "fit/stability.csv"))
    assert "Genetic correlations" in (tmp_path / "fit/report.html").read_text(encoding="utf-8")
    renamed = pd.DataFrame(
        data.genotypes.dosage, "new" + fit.line_names, data.genotypes.markers.index
    )
    predicted = again.predict(renamed).query("term == 'total'")["mean"]
    assert np.corrcoef(predicted, fit.lines("total")["mean"])[0, 1] > 0.99
    for place in (6, 7):
        best = bgp.select(again, environments=NAMES[place]).table["line"].iloc[0]
        assert values[fit.line_names.get_loc(best), place] >= np.sort(values[:, place])[-4]


def test_a_fit_reopens_as_the_model_that_was_the_default_then(tmp_path):
    fit = fitted()[0]
    write_fit(tmp_path, fit.idata, replace(fit.inputs, spec=replace(fit.inputs.spec, model=None)))
    assert read_fit(tmp_path, {"format_version": 2})[1].spec.model == "G"


def test_held_out_records_take_their_environments_own_values_and_noise():
    (fit, chains), model = fitted(), fitted()[0].model
    parts, environment = held_draws(model, model.records, pooled(chains)), model.layout.environment
    errors = model.y.to_numpy() - parts.fixed - parts.genetic
    assert np.mean(errors**2 / parts.residual) == pytest.approx(1, abs=0.15)
    residual = fit.environments().query("quantity == 'residual'")["mean"].to_numpy()
    assert np.allclose(parts.residual.mean(axis=0), residual[environment])
    assert residual[1] > 20 * residual[0]


def test_the_pymc_model_has_the_samplers_covariance():
    """With the parameters held, the predictor is linear in the standard normals."""
    import pymc as pm
    import pytensor.tensor as pt

    rng, genotypes = np.random.default_rng(0), bgp.simulate(6, 63).dataset().genotypes
    line, place = np.tile(np.arange(6), 5), np.repeat([0, 0, 1, 1, 2], 6)
    table = pd.DataFrame({"line": genotypes.lines[line], "environment": np.take(NAMES, place)})
    table.loc[[5, 11, 29], "line"] = "check"
    table = table.assign(y=rng.normal(size=30) * (1 + place), rep=np.arange(30) // 6)
    table = table.assign(row=np.where(place < 1, line, np.nan), column=table["rep"])
    model = bgp.Model(bgp.Dataset(genotypes, table), "y", "G", marker_by_environment="factors")
    (structure, scales), point = model.factor_model.on(model), {}
    assert {"line", "block", "row", "trend"} <= {stratum.name for stratum in structure.strata}

    def standard(name, *shape):
        return point.setdefault(f"{name}_standard", rng.normal(size=shape))

    strata, residual = parameters_of(structure, standard)
    column, expected = structure.column, 0
    for stratum, parameters in zip(structure.strata, strata, strict=True):
        for g, k in matrices(stratum, parameters):
            expected += g[np.ix_(column, column)] * k[np.ix_(stratum.place, stratum.place)]
    with interpreted():
        pymc = model.to_pymc()
        wanted = pymc.replace_rvs_by_values([pymc["predictor"], pymc["sigma"], pymc["variance"]])
        inputs = [pt.as_tensor(own) for own in pymc.value_vars]
        function = compiled(inputs, wanted)
        own = pymc["line_effect_scores_standard"]
        scores = rng.normal(0, 2, (7, 3))
        density = compiled([], pm.logp(own, scores))()
    usual, wide = (stats.norm.pdf(scores, 0, sd / 1.8**0.5).prod(axis=1) for sd in (1, 3))
    assert np.allclose(density, np.log(0.9 * usual + 0.1 * wide))
    shapes = {"fixed_standard": 3, own.name: scores.shape}
    start = [point.get(x.name, np.zeros(shapes.get(x.name, x.type.shape))) for x in inputs]
    centre, sigma, variances = function(*start)
    slopes = []
    for own, values in zip(inputs, start, strict=True):
        for index in np.ndindex(values.shape) if own.name not in (*point, "fixed_standard") else ():
            values[index] = 1
            slopes.append((function(*start)[0] - centre) / scales[column])
            values[index] = 0
    assert np.allclose(np.transpose(slopes) @ slopes, expected, atol=1e-6)
    assert np.allclose(sigma, (scales * residual**0.5)[column])
    whole = sum(np.diag(own) for own in strata[0].covariances[:2]) + residual
    assert variances @ [term.scale for term in model.terms] == pytest.approx(
        np.mean(whole * scales**2)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "student_t"}, "Gaussian records"),
        ({"terms": "gaussian"}, "fixed kernel"),
        ({"terms": "large_effects"}, "fixed kernel"),
        ({"prior": "bglr"}, "its own prior"),
        ({"pool_replicates": True}, "own residual"),
        ({"environment": "E1"}, "from 2 to"),
        ({"line_by_environment": True}, "cannot be told"),
        ({"marker_by_environment": "all", "environment_covariates": 8}, "through factors"),
        ({"environment_covariates": 5}, "no row for E5"),
    ],
)
def test_what_factors_cannot_do_is_refused(options, message):
    data, _, covariates, *_ = trials()
    if rows := options.get("environment_covariates"):
        options = options | {"environment_covariates": covariates[:rows]}
    with pytest.raises(bgp.InputError, match=message):
        bgp.Model(data, "y", **{"marker_by_environment": "factors"} | options)


def test_there_is_no_result_without_a_likelihood_or_convergence():
    fit = fitted()[0]
    for call in (fit.model.reml, lambda: bgp.compare(fit.model, "G"), lambda: bgp.examine(fit)):
        with pytest.raises(bgp.InputError, match="factor model"):
            call()
    with pytest.raises(bgp.ConvergenceError, match="ESS"):
        fit.model.sample(most_draws=40, progress=False)
