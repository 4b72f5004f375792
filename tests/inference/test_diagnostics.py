import numpy as np
import pytest
from arviz_stats.base import array_stats

from bayesgp.inference.diagnostics import ess_bulk, nested_r_hat, pareto_k, r_hat, smoothed_weights
from bayesgp.inference.summary import summarise


@pytest.mark.parametrize("stay", [0, 0.3, 0.9, 0.995])
@pytest.mark.parametrize("length", [31, 400])
def test_ess_and_r_hat_are_arviz_s(stay, length):
    rng = np.random.default_rng(length)
    draws = rng.gamma(2, size=(4, length, 6))
    for t in range(1, length):
        draws[:, t] = np.where(rng.random((4, 6)) < stay, draws[:, t - 1], draws[:, t])
    axes = {"chain_axis": 0, "draw_axis": 1}
    np.testing.assert_allclose(ess_bulk(draws), array_stats.ess(draws, **axes), 1e-6)
    np.testing.assert_allclose(r_hat(draws), array_stats.rhat(draws, **axes), 1e-6)


@pytest.mark.parametrize("spread", [0.1, 1, 3])
def test_pareto_k_is_arviz_s(spread):
    log_weights = np.random.default_rng(0).normal(0, spread, 1500)
    assert pareto_k(log_weights) == pytest.approx(array_stats.psislw(-log_weights)[1], abs=0.02)


@pytest.mark.parametrize(("draws", "efficiency"), [(150, 0.6), (1500, 0.4)])
def test_smoothed_weights_are_arviz_s(draws, efficiency):
    rng = np.random.default_rng(0)
    log_weights = rng.normal(size=(300, draws)) * rng.choice([0.01, 1, 3], (300, 1))
    log_weights[0] = np.resize(np.arange(8), draws)  # ties, as where a chain sticks
    found = smoothed_weights(log_weights, efficiency)
    expected = array_stats.psislw(-log_weights[1:], r_eff=efficiency)
    for own, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(own[1:], theirs, atol=1e-8)
    assert np.isnan(found[1][0])
    assert np.ptp(found[0][0] - log_weights[0]) < 1e-12


def test_nested_r_hat_sees_a_remembered_start():
    rng = np.random.default_rng(0)
    states = rng.normal(size=(16, 64, 2)) + rng.normal(size=(16, 1, 1)) * [0, 0.5]
    forgotten, remembered = nested_r_hat(states)
    assert forgotten < 1.02 < remembered


def test_summaries_are_numpy_s():
    draws = np.random.default_rng(0).gamma(2, size=(777, 600))
    expected = [draws.mean(0), draws.std(0, ddof=1), *np.quantile(draws, [0.025, 0.975], axis=0)]
    np.testing.assert_allclose(summarise(draws), expected)
