import numpy as np
import pytest
from scipy.stats import kurtosis

import bayesgp as bgp
from bayesgp.assess.result import pooled
from bayesgp.assess.truths import simulate_truth
from bayesgp.inference.chains import Settings
from bayesgp.inference.posterior import Posterior
from tests.cases import MODELS, pair, population


def small(name, **options):
    return pair(population("trials", 30, missing=0.05), name, **options)[0]


@pytest.mark.parametrize("name", MODELS)
def test_intervals_cover_within_monte_carlo_error(name):
    count = 60 if name == "G" else 20
    result = bgp.calibrate(small(name, pcs=int(name == "G")), simulations=count, ess=100)
    table = result.coverage
    assert result.passed
    assert result.ranks["simulation"].nunique() == count
    binomial = np.sqrt(table["level"] * (1 - table["level"]) / count)
    assert (abs(table["posterior"] - table["level"]) < 3.5 * binomial).all()
    total = table[table["quantity"] == "line value: total"]
    assert (abs(total["posterior"] - total["level"]) < 3.5 * total["posterior_se"]).all()
    assert table["reml"].between(0, 1).all()


def too_narrow(model, rng):
    logs = np.log(pooled(Posterior(model, rng).variances(Settings(ess=100)))["theta"])
    return np.exp((logs + logs.mean(axis=0)) / 2) * model.unit


def ignores_the_data(model, rng):
    return model.prior.draw(rng, 100) * model.unit


@pytest.mark.parametrize(
    ("sampler", "caught"), [(too_narrow, "residual"), (ignores_the_data, "log-likelihood")]
)
def test_a_broken_sampler_is_caught(sampler, caught):
    result = bgp.calibrate(small("G"), simulations=50, sampler=sampler)
    assert not result.passed
    assert not result.uniformity.set_index("quantity")["passed"][caught]


def test_other_truths_keep_the_variances():
    model = pair(bgp.simulate(100, 420, environments=40), "ABD")[0]
    variances, rng = np.array([0.5, 1, 2, 3]), np.random.default_rng(0)
    records, values = simulate_truth(model, variances, rng, qtl=3, error_df=6)
    assert values[:3].var(axis=1) == pytest.approx(
        variances[:3] * [t.scale for t in model.terms[:3]]
    )
    assert all(len(np.unique(own.round(9))) == 2 for own in values[:3])  # one locus each
    errors = records - values[-1][model.layout.line]
    assert errors.var() == pytest.approx(3, rel=0.12)
    assert kurtosis(errors) > 1


@pytest.mark.parametrize("options", [{"simulations": 3}, {"qtl": 0}, {"error_df": 2}, {"ess": 60}])
def test_bad_options_are_refused(options):
    with pytest.raises(bgp.InputError, match=next(iter(options))):
        bgp.calibrate(small("G"), **options)
