"""The sampler for many kernels under a sparse prior, against the prior and the dense posterior."""

import numpy as np
import pymc as pm
import pytest
from scipy.optimize import check_grad
from scipy.stats import beta, kstest

import bayesgp as bgp
from bayesgp.inference.sparse import moves, proposals, surrogate
from bayesgp.model.user_prior import UserPrior
from tests.cases import pair, population
from tests.inference.test_sampler import assert_exact

ALPHA = 1 / 6


def sparse_split(count, alpha=ALPHA):
    return {"additive_split": pm.Dirichlet.dist(np.full(count, alpha))}


def as_function(terms, scale):
    """The same prior for three kernels, in PyMC's own coordinates."""
    total, genetic = pm.LogNormal("total", np.log(scale), 1), pm.Beta("genetic_share", 1, 1)
    shares = [*(genetic * pm.Dirichlet("additive_split", np.full(3, ALPHA))), 1 - genetic]
    return {term.name: total * own / term.scale for term, own in zip(terms, shares, strict=True)}


@pytest.fixture(scope="module")
def models():
    return pair(population(), "ABD")


def test_the_posterior_is_exact(models, monkeypatch):
    monkeypatch.setattr(proposals, "_FEWEST_TERMS", 3)
    monkeypatch.setattr(surrogate, "_ITERATIONS", 60)  # a rough surrogate costs only time
    fit = models[0].with_prior(sparse_split(3)).sample()
    assert fit.sampling["sampler"] == "sparse"
    assert_exact(fit, models[1], alpha=ALPHA)


@pytest.mark.slow
def test_twenty_one_chromosomes():
    model, dense = pair(population(), "ABD", partition="chromosome")
    fit = model.with_prior(sparse_split(21)).sample()
    assert fit.sampling["sampler"] == "sparse"
    assert_exact(fit, dense, alpha=ALPHA, count=20_000)


@pytest.mark.slow
def test_mass_beyond_floating_point_is_refused(models, monkeypatch):
    monkeypatch.setattr(proposals, "_FEWEST_TERMS", 3)
    monkeypatch.setattr(surrogate, "_ITERATIONS", 60)
    with pytest.raises(bgp.ConvergenceError, match="too small to compute"):
        models[0].with_prior(sparse_split(3, 0.002)).sample(ess=50)


@pytest.mark.parametrize("kind", range(len(moves._ODDS)))
def test_each_move_keeps_the_prior(models, kind, monkeypatch):
    """In PyMC's simplex, where a shift does not change a log variance by its own length."""
    monkeypatch.setattr(moves, "_ODDS", np.eye(len(moves._ODDS))[kind])
    model, rng = models[0], np.random.default_rng(kind)
    prior = UserPrior(model.terms, 1, 1, as_function)
    logs = np.log(rng.gamma(ALPHA, size=(8000, 3)))
    simplex = (logs - logs.mean(axis=1, keepdims=True))[:, :2]
    starts = np.column_stack([rng.normal(size=8000), rng.logistic(size=8000), simplex])
    term_moves = moves.TermMoves(prior, 3)
    term_moves.learn(starts[:200] / 2)
    points, _ = term_moves.advance(starts, lambda thetas: 0, np.full(8000, 15), rng)
    assert (points != starts).any(axis=1).mean() > 0.5
    named = prior.named(points)
    assert kstest(named["additive_split"][:, 0], beta(ALPHA, 2 * ALPHA).cdf).pvalue > 1e-3
    least = named["additive_split"].min(axis=1), rng.dirichlet([ALPHA] * 3, 9000).min(axis=1)
    assert kstest(*least, method="asymp").pvalue > 1e-3
    assert kstest(named["genetic_share"], "uniform").pvalue > 1e-3


def test_which_priors_are_sparse(models):
    terms = models[0].terms
    for given in (as_function, sparse_split(3)):
        places, _, concentrations = moves.sparse_terms(UserPrior(terms, 1, 1, given), 3)
        assert places.tolist() == [0, 1, 2]
        np.testing.assert_allclose(concentrations, ALPHA, atol=0.01)
    assert not len(moves.sparse_terms(UserPrior(terms, 1, 1, sparse_split(3, 1)), 3)[0])


def test_a_dirichlet_has_the_same_density_in_both_coordinates(models):
    terms, points = models[0].terms, np.random.default_rng(0).normal(size=(5, 4))
    own, of_pymc = (UserPrior(terms, 2, 3, given) for given in (sparse_split(3), as_function))
    log_density, thetas = of_pymc(points)
    logs = np.log(thetas * [term.scale for term in terms])
    np.testing.assert_allclose(own(logs)[1], thetas)
    np.testing.assert_allclose(own(logs)[0] + np.log(3), log_density)  # the simplex's Jacobian
    for name, values in of_pymc.named(points).items():
        np.testing.assert_allclose(own.named(logs)[name], values)


def test_the_gradient_of_the_surrogates_misfit():
    rng = np.random.default_rng(0)
    data = [rng.random(shape) + 0.1 for shape in [(7, 3), 7, (7, 3), 7, (7, 3)]]
    loss, slope = (lambda logs, k=k: surrogate._misfit(logs, *data)[k] for k in range(2))
    logs = rng.normal(0, 0.3, 5 * 4)
    assert check_grad(loss, slope, logs) < 1e-5 * np.linalg.norm(slope(logs))


@pytest.mark.slow
def test_trials_take_the_same_runs_in_the_latent_sampler(monkeypatch):
    runs, propose = [], proposals.SparseProposals.propose
    monkeypatch.setattr(
        proposals.SparseProposals, "propose", lambda *given: runs.append(1) or propose(*given)
    )
    data = bgp.simulate(80, 420, environments=3, replicates=2).dataset()
    model = bgp.Model(data, "grain_yield", partition="chromosome", prior=sparse_split(21))
    fit = model.sample(ess=200)
    assert fit.sampling["sampler"] == "latent"
    assert runs
    assert fit.variances()["ess"].min() >= 200
