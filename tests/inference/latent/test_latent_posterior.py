"""The latent sampler against posteriors that are known by other means."""

import numpy as np
import pytest
from scipy.special import log_ndtr, logsumexp, softmax

import bayesgp as bgp
from bayesgp.assess.result import pooled
from bayesgp.errors import ConvergenceError
from bayesgp.inference.chains import Settings
from bayesgp.inference.diagnostics import ess_bulk
from bayesgp.inference.family_posterior import FamilyPosterior
from bayesgp.inference.latent import kernel_lines, warm_up
from bayesgp.inference.latent.companion import propagated
from bayesgp.inference.latent.family import FamilyRecords
from bayesgp.inference.latent.posterior import LatentPosterior
from bayesgp.inference.latent.propagation import Propagation
from bayesgp.inference.posterior import Posterior
from bayesgp.inference.samplers import posterior_of

TRAIT = "grain_yield"


def normal_model(preset="G", lines=40, family=None, by_environment=False, **trials):
    data = bgp.simulate(lines, 210, seed=2, **trials).dataset()
    options = {"family": family, "marker_by_environment": by_environment}
    return bgp.Model(data, TRAIT, preset, residual_by_environment=False, **options)


def latent(model):
    return LatentPosterior(model, np.random.default_rng(1), FamilyRecords(model))


def tiny_binary(replicates):
    """Few enough records that draws from the prior can be weighted to the posterior."""
    sim = bgp.simulate(12 // replicates, 126, environments=1, replicates=replicates, seed=4)
    plots = sim.phenotypes.assign(sick=lambda t: (t[TRAIT] > t[TRAIT].median()) * 1)
    return bgp.Model(bgp.Dataset(sim.genotypes, plots, sim.markers), "sick", "G", family="binary")


def prior_draws(model, thetas, layout_logs, rng):
    """The lines' values and each record's log-likelihood, for rows of θ."""
    sizes, axes = np.linalg.eigh(model.kernel("G").to_numpy())
    shape = len(thetas), len(sizes)
    values = np.sqrt(thetas[:, :1]) * (rng.normal(size=shape) * np.sqrt(sizes.clip(0)) @ axes.T)
    predictor = values[:, model.line] + rng.normal(*model.fixed_prior, (len(thetas), 1))
    if model.layout.cell_term:
        predictor += np.sqrt(thetas[:, 1:2]) * rng.normal(size=shape)[:, model.line]
        sds = np.exp(layout_logs / 2)[:, model.blocks.kind]
        predictor += rng.normal(0, sds) @ model.blocks.design.T
    return values, log_ndtr((2 * model.y.to_numpy() - 1) * predictor)


def assert_mean(chains, expected, error=0.0):
    """Each quantity's mean is within four Monte Carlo errors."""
    chains = chains.reshape(*chains.shape[:2], -1).astype(float)
    errors = np.sqrt(chains.var(axis=(0, 1)) / ess_bulk(chains) + np.square(error))
    assert (abs(chains.mean(axis=(0, 1)) - expected) < 4 * errors).all()


@pytest.mark.parametrize(
    ("design", "iterative"),
    [
        ({"environments": 1}, False),
        ({"preset": "ABD", "environments": 2, "replicates": 2}, False),
        ({"preset": "ABD", "lines": 110, "environments": 1}, True),
        ({"lines": 20, "environments": 3, "by_environment": True}, False),
    ],
)
def test_normal_records_give_the_marginal_posterior(design, iterative, monkeypatch):
    if iterative:
        monkeypatch.setattr(kernel_lines, "_ITERATIVE_FROM", (0, 0))
    model = normal_model(**design)
    found = latent(model).everything(Settings(ess=300)).draws
    known = pooled(Posterior(model, np.random.default_rng(2)).everything(Settings(ess=2000)))
    for name, part in (("variances", ...), ("fixed", ...), ("values", (..., -1, slice(8)))):
        own, theirs = found[name][part], known[name][part]
        centre, error = theirs.mean(axis=0), theirs.std(axis=0) / 2000**0.5
        assert_mean(own, centre, error)
        assert_mean(abs(own - centre), abs(theirs - centre).mean(axis=0), error)
    total = known["values"][:, -1]
    assert_mean(found["means"], total.mean(axis=0), total.std(axis=0) / 2000**0.5)
    assert found["means"].std(axis=(0, 1)).mean() < 0.6 * total.std(axis=0).mean()


@pytest.mark.parametrize("replicates", [1, 2])
def test_binary_records_give_the_weighted_prior(replicates):
    model, rng, count = tiny_binary(replicates), np.random.default_rng(0), 400_000
    thetas = model.prior.draw(rng, count)
    logs = rng.normal(*model.blocks.prior(1.0), (count, 1)) if replicates > 1 else None
    values, each = prior_draws(model, thetas, logs, rng)
    weights = np.exp(each.sum(axis=1) - logsumexp(each.sum(axis=1)))
    draws = posterior_of(model, rng).everything(Settings(ess=300)).draws
    pairs = [
        (np.log(draws["theta"][..., :-1]), np.log(thetas[:, :-1])),
        (np.tanh(draws["values"][:, :, -1]), np.tanh(values - values.mean(axis=1, keepdims=True))),
    ]
    if replicates > 1:
        pairs.append((np.log(draws[model.blocks.variables[0]]), logs))
    for own, theirs in pairs:
        mean = weights @ theirs
        assert_mean(own, mean, np.sqrt(weights**2 @ (theirs - mean) ** 2))


def test_short_chains_reach_the_long_tail_of_a_binary_variance():
    """Every line's two plots agree, so the records cannot rule out a heritability of 1."""
    sim = bgp.simulate(16, 126, environments=2, seed=4)
    means = sim.phenotypes.groupby("line")[TRAIT].transform("mean")
    plots = sim.phenotypes.assign(sick=(means > means.median()) * 1)
    model = bgp.Model(bgp.Dataset(sim.genotypes, plots, sim.markers), "sick", "G")
    logs, likelihood = np.linspace(-3, 12, 31), Propagation(model)
    variances = np.c_[np.exp(logs) / model.terms[0].scale, np.ones(len(logs))]
    density = [likelihood(own, np.zeros(0), np.zeros(0))[0] for own in variances]
    weights = softmax(density + model.prior(logs[:, None])[0])
    draws = np.log(latent(model).variances(Settings(ess=100)).draws["theta"][..., :1])
    assert_mean(draws, weights @ np.log(variances[:, 0]), 0.05)
    assert draws.std() == pytest.approx(np.sqrt(np.cov(logs, aweights=weights, ddof=0)), rel=0.25)


def test_poor_working_records_leave_the_posterior_alone(monkeypatch):
    model = normal_model(environments=1)
    known = pooled(Posterior(model, np.random.default_rng(2)).variances(Settings(ess=2000)))
    tune = FamilyRecords.tune
    monkeypatch.setattr(FamilyRecords, "tune", lambda *given: 1.3 * tune(*given))
    chains = latent(model).variances(Settings(ess=200))
    assert chains.info["acceptance"] < 0.8
    assert_mean(chains.draws["theta"], known["theta"].mean(0), known["theta"].std(0) / 2000**0.5)


@pytest.mark.parametrize(
    "design", [{"environments": 2, "replicates": 2}, {"environments": 2, "by_environment": True}]
)
def test_left_out_densities_of_normal_records_are_the_exact_ones(design):
    model, found = normal_model(lines=25, **design), []
    for kind, ess in ((FamilyPosterior, 200), (Posterior, 400)):
        sampler = kind(model, np.random.default_rng(2))
        pointwise = pooled(sampler.leave_one_out(Settings(ess=ess)))["pointwise"]
        found.append(np.log(len(pointwise)) - logsumexp(-pointwise, axis=0))
    assert np.sqrt(np.mean(np.subtract(*found) ** 2)) < 0.1 * found[1].std()


def test_the_cores_do_not_change_the_draws(monkeypatch):
    monkeypatch.setattr(warm_up, "_ONE_TEAM_UNDER", 0)
    model, found = normal_model(lines=20, environments=1, family="student_t"), []
    for cores in "13":
        monkeypatch.setenv("BAYESGP_CORES", cores)
        found.append(latent(model).everything(Settings(ess=50)).draws["values"])
    assert np.array_equal(*found)


def test_what_cannot_be_sampled_is_refused():
    sampler = latent(tiny_binary(1))
    with pytest.raises(ConvergenceError, match="320 draws"):
        sampler.variances(Settings(most_draws=320))


def test_ep_is_reml_where_nothing_is_censored():
    design = {"preset": "ABD", "environments": 2, "replicates": 2}
    found, reml = (
        propagated(normal_model(family="censored", **design)),
        normal_model(**design).reml(),
    )
    assert (abs(found.estimates - reml.estimates) < 0.05 * reml.errors).all()


def test_ep_gives_the_marginal_likelihood_and_its_gradient():
    model, at = tiny_binary(2), np.array([0.8, 0.3, 1.0, -1.0])
    likelihood, count = Propagation(model), 400_000
    each = prior_draws(
        model, np.tile(at[:3], (count, 1)), np.full((count, 1), at[3]), np.random.default_rng(0)
    )[1]
    value, gradient = likelihood(at[:3], np.zeros(0), at[3:])
    assert value == pytest.approx(logsumexp(each.sum(axis=1)) - np.log(count), abs=0.1)
    for step, slope in zip(0.02 * np.eye(4), gradient, strict=True):
        up, down = (likelihood(own[:3], np.zeros(0), own[3:])[0] for own in (at + step, at - step))
        assert (up - down) / 0.04 == pytest.approx(slope, abs=5e-3)


@pytest.mark.slow
def test_a_family_takes_the_layout_of_its_trials():
    sim = bgp.simulate(24, 126, environments=2, replicates=2, columns=8, seed=2)
    plots = sim.phenotypes.assign(y=lambda t: t[TRAIT] + 3 * (t["column"] % 2))
    data = bgp.Dataset(sim.genotypes, plots, sim.markers)
    fit = bgp.Model(data, "y", "G", family="student_t").sample(ess=50, progress=False)
    means = fit.parameters().set_index("name")["mean"]
    assert means["column_variance"] > 1 > means["row_variance"]
    assert fit.check == "EP"
    assert fit.variances()["reml"].notna().all()
