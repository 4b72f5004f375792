"""The route from draws, held to the exact one on models that can take either."""

import numpy as np
import pytest

import bayesgp as bgp
from bayesgp.assess.refit import predict_by_posterior
from bayesgp.inference.chains import Settings
from bayesgp.inference.posterior import Posterior


class FromDraws(bgp.Model):
    marginal = False


@pytest.fixture(autouse=True)
def plain_sampler(monkeypatch):
    for module in ("refit", "recovery"):
        monkeypatch.setattr(f"bayesgp.assess.{module}.posterior_of", Posterior)
    monkeypatch.setattr("bayesgp.assess.recovery.companion", lambda model: None)


@pytest.mark.slow
@pytest.mark.parametrize("held_out", ["lines", "environment"])
def test_held_out_records_agree_with_their_exact_moments(held_out):
    data = bgp.simulate(50, 105, environments=3).dataset()
    found = []
    for kind in (bgp.Model, FromDraws):
        whole = kind(data, "grain_yield", "G", marker_by_environment="all", pool_replicates=True)
        table = whole.source.table
        column = table["line" if held_out == "lines" else "environment"]
        held = column.isin(column.unique()[::4]).to_numpy()
        model = whole.with_records(whole.source.take(~held))
        settings, rng = Settings(ess=2000), np.random.default_rng(1)
        found.append(predict_by_posterior(model, whole.source.take(held), whole, settings, rng)[0])
    exact, drawn = found
    sd = np.mean(exact.records["record_upper"] - exact.records["record_lower"]) / 3.92
    for name in ("observed", "predicted", "record_lower", "record_upper"):
        np.testing.assert_allclose(drawn.records[name], exact.records[name], atol=0.12 * sd)
    np.testing.assert_allclose(drawn.lines["predicted"], exact.lines["predicted"], atol=0.08 * sd)
    assert drawn.records["log_score"].mean() == pytest.approx(
        exact.records["log_score"].mean(), abs=0.01
    )


@pytest.mark.slow
def test_truths_from_the_pymc_model_calibrate():
    model = FromDraws(bgp.simulate(30, 105).dataset(), "grain_yield", "G", pool_replicates=True)
    result = bgp.calibrate(model, simulations=100, ess=100, progress=False)
    assert result.passed
    assert "log-likelihood" not in set(result.ranks["quantity"])
    lines = result.coverage.query("quantity == 'line value: total' and level == 0.95")
    assert lines["posterior"].item() == pytest.approx(0.95, abs=0.02)
