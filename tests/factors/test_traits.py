from functools import cache

import numpy as np
import pytest

import bayesgp as bgp
from bayesgp.graphs import compiled, interpreted
from bayesgp.model.factors.prior import parameters_of
from tests.traits.joint import with_checks

NAMES = [f"t{k}" for k in range(31)]


@cache
def data(traits, **options):
    sim = bgp.simulate(40, 105, traits=NAMES[:traits], genetic_correlation=0.7, **options)
    table = sim.phenotypes.copy()
    lost = np.random.default_rng(0).random((len(table), traits)) < 0.15
    table[NAMES[:traits]] = table[NAMES[:traits]].mask(lost)
    return bgp.Dataset(sim.genotypes, table)


def test_many_traits_take_factors_unless_their_prior_is_given():
    replicated = data(5, environments=2, replicates=2)
    assert bgp.MultiTraitModel(replicated, NAMES[:4]).options["covariance"] == "unstructured"
    assert bgp.MultiTraitModel(replicated, NAMES[:5]).options["covariance"] == "factors"
    assert bgp.MultiTraitModel(replicated, NAMES[:5], lkj=2).options["covariance"] == "unstructured"
    with pytest.raises(bgp.InputError, match="own prior"):
        bgp.MultiTraitModel(replicated, NAMES[:5], lkj=2, covariance="factors")
    thirty = bgp.MultiTraitModel(data(31), NAMES[:30])
    assert thirty.prior.draw(np.random.default_rng(0), 2).shape == (2, 930)
    with pytest.raises(bgp.InputError, match="limit is 165"):
        thirty.reml()
    with pytest.raises(bgp.InputError, match="2 to 30"):
        bgp.MultiTraitModel(data(31), NAMES)


def test_two_traits_may_correlate():
    model = bgp.MultiTraitModel(data(2), NAMES[:2], covariance="factors")
    g = model.covariances.matrices(model.prior.draw(np.random.default_rng(0), 4000))[:, 0]
    assert np.mean(g[:, 0, 1] ** 2 > 0.25 * g[:, 0, 0] * g[:, 1, 1]) > 0.4  # LKJ(1) gives 0.5


@pytest.mark.slow
def test_a_joint_fit_with_factors_agrees_with_the_dense_solver(tmp_path):
    """Its line values are those that the unstructured model's algebra gives at its draws of θ."""
    from bayesgp.inference.traits.effects import JointConditional

    model = bgp.MultiTraitModel(with_checks(), "a,b,c", covariance="factors", pcs=1)
    model.sample(ess=50, progress=False).save(tmp_path / "fit", report=False)
    fit = bgp.load(tmp_path / "fit")
    thetas = model.covariances.entries(fit.draws("covariance")) / model.theta_units
    dense = JointConditional(model, model.likelihood)(thetas, np.random.default_rng(0))["values"]
    found, spread = fit.draws("line_value"), dense.std(axis=0)
    assert np.mean(((found.mean(axis=0) - dense.mean(axis=0)) / spread) ** 2) < 0.15**2
    assert np.mean(found.std(axis=0) / spread) == pytest.approx(1, abs=0.05)
    assert fit.model.factor_model
    assert fit.correlations()["mean"].min() > 0.2
    assert fit.correlations()["reml"].notna().any()


def test_the_pymc_prior_gives_the_samplers_matrices():
    model = bgp.MultiTraitModel(data(5, environments=2, replicates=2), NAMES[:5])
    rng, point, (structure, scales) = np.random.default_rng(0), {}, model.factor_model.on(model)
    parameters = parameters_of(
        structure, lambda name, *own: point.setdefault(f"{name}_standard", rng.normal(size=own))
    )
    expected = np.array(model.factor_model.matrices(model, *parameters, scales))
    with interpreted():
        pymc = model.to_pymc()
        function = compiled(pymc.value_vars, pymc.replace_rvs_by_values([pymc["covariance"]]))
    (found,) = function(*(point[own.name] for own in pymc.value_vars))
    assert np.allclose(found, expected * np.sqrt(np.outer(model.units, model.units)))
    assert [stratum.name for stratum in structure.strata] == [
        "line",
        "line_by_environment",
        "residual",
    ]
