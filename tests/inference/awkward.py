"""Awkward designs and priors, and their posteriors from dense matrices.

The variances are a direction, times a size. One factorisation gives the likelihood at every size,
which is integrated on a grid. The directions are weighted draws: first from the prior, which no
mode with mass can escape for long, and then from around the best so far.
"""

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats
from scipy.linalg import lapack, null_space
from scipy.special import gammaln, logsumexp, softmax

import bayesgp as bgp
from tests.cases import TRAIT
from tests.dense import Dense

LEVELS = np.array([0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95])


def trial(seed, lines, markers, heritability, environments=1, replicates=1):
    """A population whose environments have unrelated marker effects."""
    rng = np.random.default_rng(seed)
    calls = 2 * rng.binomial(1, rng.uniform(0.2, 0.8, markers), (lines, markers))
    names, labels = [f"L{i:03}" for i in range(lines)], [f"m{i:03}" for i in range(markers)]
    tables = []
    for place in range(environments):
        genetic = calls @ rng.normal(size=markers)
        genetic = (genetic - genetic.mean()) / genetic.std() * heritability**0.5
        for replicate in range(replicates):
            values = 10 + genetic + rng.normal(0, (1 - heritability) ** 0.5, lines)
            columns = {"line": names, "environment": f"E{place}", "rep": replicate + 1}
            tables.append(pd.DataFrame(columns | {TRAIT: values}))
    return SimpleNamespace(
        genotypes=pd.DataFrame(calls, pd.Index(names, name="line"), labels).reset_index(),
        phenotypes=pd.concat(tables, ignore_index=True),
        markers=pd.DataFrame(
            {"marker": labels, "chromosome": np.resize(["1A", "1B", "1D"], markers)}
        ).assign(position=range(markers)),
    )


def models(sim, name, prior="default", **options):
    """The package's model, and the dense one."""
    data = bgp.Dataset(sim.genotypes, sim.phenotypes, sim.markers)
    model = bgp.Model(data, TRAIT, name, prior=prior, **options)
    return model, Dense(sim, name, **options)


@dataclass(frozen=True)
class TwoWays:
    """A prior as the package takes it, and in SciPy. Both functions are given the model. `draw`
    gives rows of θ; `log_density` is that of log θ, for directions × sizes × terms."""

    given: object
    draw: Callable
    log_density: Callable


def independent(make, components):
    """Each variance from `make(name)`: an equal mixture of these SciPy laws of its log."""

    def draw(model, rng, count):
        shape = count, len(model.terms)
        each = [law.rvs(size=shape, random_state=rng) for law in components]
        return np.exp(np.choose(rng.integers(len(each), size=shape), each))

    def log_density(model, logs):
        each = np.logaddexp.reduce([law.logpdf(logs) for law in components])
        return (each - np.log(len(components))).sum(axis=-1)

    def given(terms, scale):
        return {term.name: make(f"v{place}") for place, term in enumerate(terms)}

    return TwoWays(given, draw, log_density)


def gamma(shape):
    law = stats.loggamma(shape, loc=-np.log(shape))
    return independent(lambda name: pm.Gamma(name, shape, shape), [law])


def two_sizes(small, large, sd):
    def make(name):
        return pm.math.exp(pm.NormalMixture(name, [0.5, 0.5], np.log([small, large]), sigma=sd))

    return independent(make, [stats.norm(np.log(size), sd) for size in (small, large)])


def split(additive_peaks=None, alpha=1.0):
    """The default, perhaps with a mixture of Betas for the additive share, or a sparse split."""

    def divisions(model):
        """Each is groups × terms, and the Dirichlet laws of an equal mixture for their shares."""
        kinds = np.array([term.kind for term in model.terms])
        additive, epistatic, residual = (kinds == k for k in ("additive", "epistatic", "residual"))
        genetic, alone = additive | epistatic, np.eye(len(kinds), dtype=bool)
        yield np.array([genetic, ~genetic]), [(1, 1)]
        if epistatic.any():
            yield np.array([additive, epistatic]), additive_peaks or [(2, 1)]
        noise = np.array([*alone[~genetic & ~residual], residual])
        for groups, a in (
            (alone[additive], alpha),
            (alone[epistatic], 1),
            (noise, 1),
            (alone[residual], 2),
        ):
            if len(groups) > 1:
                yield groups, [[a] * len(groups)]

    def draw(model, rng, count):
        shares = np.ones((count, len(model.terms)))
        for groups, laws in divisions(model):
            each = np.array([rng.dirichlet(law, count) for law in laws])
            fractions = each[rng.integers(len(laws), size=count), range(count)]
            shares *= fractions @ groups + ~groups.any(axis=0)
        return shares / [term.scale for term in model.terms]

    def log_density(model, logs):
        explained = np.exp(logs) * [term.scale for term in model.terms]
        total = stats.norm(np.log(model.prior_scale)).logpdf(np.log(explained.sum(axis=-1)))
        for groups, laws in divisions(model):
            sums = explained[:, -1:] @ groups.T  # the shares are the same at every size
            fractions = np.log(sums / sums.sum(axis=-1, keepdims=True))
            each = [fractions @ a + gammaln(sum(a)) - gammaln(a).sum() for a in laws]
            total += np.logaddexp.reduce(each) - np.log(len(laws))
        return total

    given = {}
    if additive_peaks:
        peaks = [pm.Beta.dist(*peak) for peak in additive_peaks]
        given["additive_share"] = pm.Mixture.dist(np.full(len(peaks), 1 / len(peaks)), peaks)
    if alpha != 1:
        given["additive_split"] = pm.Dirichlet.dist(np.full(3, alpha))
    return TwoWays(given or "default", draw, log_density)


def along(dense, directions):
    """For each direction: the size with most likelihood, and that log-likelihood; then the df."""
    null = null_space(dense.X.T)
    z, parts = null.T @ dense.y, np.array([null.T @ part @ null for part in dense.parts.values()])
    sizes, logliks = np.ones(len(directions)), np.full(len(directions), -np.inf)
    for place, direction in enumerate(directions):
        root, failed = lapack.dpotrf(np.tensordot(direction, parts, 1).T, lower=1, overwrite_a=1)
        if not failed:
            sizes[place] = np.mean(lapack.dtrtrs(root, z, lower=1)[0] ** 2)
            logliks[place] = -np.log(np.diag(root)).sum()
    return sizes, logliks - len(z) / 2 * np.log(2 * np.pi * np.e * sizes), len(z)


def reference(model, dense, prior, rng, count=4000):
    """Rows of θ from the posterior, and their weights, by adaptive importance sampling."""
    drawn = np.log(np.maximum(prior.draw(model, rng, count // 2), 1e-100))
    found, clouds = [_integrate_sizes(model, dense, prior, drawn, rng)], []
    thetas, log_priors, log_posteriors = found[0]
    best = np.argsort(np.nan_to_num(log_priors - log_posteriors, nan=np.inf))[:20]
    base = np.log(thetas[best]).mean(axis=0).argmax()  # directions are log ratios to this variance
    ratios = np.delete(drawn - drawn[:, [base]], base, axis=1)
    while True:
        thetas, log_priors, log_posteriors = map(np.concatenate, zip(*found, strict=True))
        parts = [log_priors + np.log(4), *(_log_cloud(ratios, *cloud) for cloud in clouds)]
        weights = softmax(np.nan_to_num(log_posteriors - logsumexp(parts, axis=0), nan=-np.inf))
        if len(clouds) == 4:
            return thetas, weights
        flatter = weights ** (0.3, 0.5, 0.8, 1)[len(clouds)]
        centres = rng.choice(ratios, 50, p=flatter / flatter.sum())
        widths = rng.choice([0.15, 0.3, 0.6], (50, 1)) * np.maximum(1, abs(centres) / 2)
        own = rng.integers(50, size=count // 8)
        new = centres[own] + widths[own] * rng.standard_normal((len(own), ratios.shape[1]))
        clouds.append((centres, widths))
        found.append(_integrate_sizes(model, dense, prior, np.insert(new, base, 0, axis=1), rng))
        ratios = np.vstack([ratios, new])


def _log_cloud(points, centres, widths):
    each = stats.norm.logpdf(points[:, None], centres, widths).sum(axis=2)
    return logsumexp(each, axis=1) - np.log(len(centres))


def _integrate_sizes(model, dense, prior, logs, rng):
    """For each row of log θ: a draw along it, and its direction's log prior and posterior."""
    logs = logs - logs.max(axis=1, keepdims=True)
    sizes, logliks, freedom = along(dense, np.exp(logs))
    logs += np.log(sizes)[:, None]
    nodes = np.arange(-5.5, 3, 0.04)
    shifts, widths = 1.5 * np.sinh(nodes), 1.5 * 0.04 * np.cosh(nodes)
    with np.errstate(all="ignore"):
        log_prior = prior.log_density(model, logs[:, None] + shifts[:, None]) + np.log(widths)
    log_prior = np.nan_to_num(log_prior, nan=-1e300, neginf=-1e300)
    joint = log_prior + logliks[:, None] - freedom / 2 * (shifts + np.expm1(-shifts))
    node = np.argmax(joint + rng.gumbel(size=joint.shape), axis=1)
    shift = shifts[node] + widths[node] * rng.uniform(-0.5, 0.5, len(logs))
    return np.exp(logs + shift[:, None]), logsumexp(log_prior, axis=1), logsumexp(joint, axis=1)


def worst_gap(draws, thetas, weights):
    """The largest difference in probability, over quantiles of each variance and of each share."""
    ours, theirs = (np.c_[t, np.minimum(t.T / t.sum(axis=1), 1 - 1e-6).T] for t in (draws, thetas))
    ours, theirs = (np.maximum(t, 1e-7) for t in (ours, theirs))  # all that is less is zero
    gaps = []
    for limits in np.quantile(ours, LEVELS, axis=0):
        gaps.append((ours <= limits).mean(axis=0) - weights @ (theirs <= limits))
    return float(np.abs(gaps).max())
