"""The sampler of large loci, against enumeration and dense algebra."""

from collections import Counter
from functools import cache

import numpy as np
import pytest
from scipy.stats import chisquare

import bayesgp as bgp
from bayesgp.assess.result import pooled, pooled_named
from bayesgp.inference.chains import Settings
from bayesgp.inference.diagnostics import ess_bulk
from bayesgp.inference.latent.family import FamilyRecords
from bayesgp.inference.latent.posterior import LatentPosterior
from bayesgp.inference.loci.background import Background
from bayesgp.inference.loci.line_side import LociLines
from bayesgp.inference.loci.moves import LociMoves
from bayesgp.inference.loci.posterior import LociPosterior
from bayesgp.inference.loci.state import Active, variables_of
from bayesgp.model.loci import LociDraws
from bayesgp.terms import LargeEffects
from tests.cases import TRAIT, plain_model, population
from tests.dense import Dense
from tests.loci import enumerated


@cache
def at_one_theta():
    data, w = enumerated.tiny(markers=3, environments=2)
    model = bgp.Model(data, "y", "none", terms=[LargeEffects(3)])
    moves = LociMoves(model.loci, model.layout.unit_line)
    regression = Background(model, moves.scan, float).solve(np.array([0, 0, 0.9])).regression
    moves.scan.calibrate(regression, np.random.default_rng(0))
    moves.learn(np.array([0.1, 0.7, 0.2]))  # poor proposals must do no harm
    moves.search_pairs(regression, Active())
    listed = [*enumerated.weighed(model, w, 0.9 * model.variance_unit * np.eye(180), 3)]
    return moves, regression, listed


def kind(markers, links):
    return tuple(sorted(markers)), len(links)


@pytest.mark.parametrize("move", ["refresh", "relink", "birth_death", "shift"])
def test_each_move_leaves_the_enumerated_posterior_in_place(move):
    """States are drawn from it exactly, and moved. Each must be left as often as it is entered."""
    (moves, regression, listed), rng = at_one_theta(), np.random.default_rng(1)
    listed = [state for state in listed if state[1] or move != "shift"]  # it moves no others
    top = max(log.max() for *_, log, _ in listed)
    weights = np.array([np.exp(log - top).sum() for *_, log, _ in listed])
    flows = Counter()
    for place in rng.choice(len(listed), 1500, p=weights / weights.sum()):
        markers, links, sizes, log, _ = listed[place]
        size = sizes[np.argmax(log + rng.gumbel(size=len(log)))].tolist()
        slots = rng.permutation(3).tolist()
        joined = [tuple(sorted((slots[a], slots[b]))) for a, b in links]
        active = Active(
            dict(zip(slots, zip(markers, size, strict=False), strict=False)),
            dict(zip(joined, size[len(markers) :], strict=True)),
        )
        for _ in range(2):
            active = getattr(moves, move)(regression, active, rng)
        flows[kind(markers, links), kind(map(active.marker, active.loci), active.links)] += 1
    pairs = [(flows[a, b], flows[b, a]) for a, b in {tuple(sorted(own)) for own in flows} if a != b]
    counts = np.array([pair for pair in pairs if sum(pair) >= 8])
    assert counts.sum() > 60
    even = np.repeat(counts.mean(axis=1), 2)
    assert chisquare(counts.ravel(), even, ddof=len(counts) - 1).pvalue > 0.001


@pytest.mark.parametrize("latent", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_both_samplers_agree_with_the_enumerated_posterior(latent):
    (data, w), rng = enumerated.tiny(), np.random.default_rng(1)
    model = bgp.Model(data, "y", "none", terms=[LargeEffects(2)])
    grid = model.variance_unit * np.geomspace(0.4, 1.8, 15)
    counts, inclusion, interacts, residual, values = enumerated.posterior(model, w, 2, grid)
    assert 0.15 < interacts < 0.85
    if latent:
        sampler = LatentPosterior(model, rng, FamilyRecords(model), LociLines(model))
    else:
        sampler = LociPosterior(model, rng)
    chains = sampler.everything(Settings(ess=400))
    draws, named = pooled(chains), pooled_named(chains)
    found, error = (
        LociDraws.of(named),
        3 * 0.5 / ess_bulk(chains.named["loci"][1][..., None])[0] ** 0.5,
    )
    assert error < 0.12
    assert np.bincount(named["loci"]) / found.loci.draws == pytest.approx(counts, abs=error)
    assert (found.loci.by_marker(4) != 0).mean(axis=0) == pytest.approx(inclusion, abs=error)
    assert len(found.interactions.draw) / found.loci.draws == pytest.approx(interacts, abs=error)
    assert draws["variances"][:, -1].mean() == pytest.approx(residual, rel=0.025)
    assert draws["values"][:, -1].mean(axis=0) == pytest.approx(values, abs=0.06)


@pytest.mark.parametrize(
    ("design", "options"),
    [
        ("means", {"pcs": 2}),
        ("replicates", {"marker_by_environment": True, "covariates": ["stand"]}),
    ],
)
def test_the_likelihood_and_the_values_given_loci_are_the_dense_ones(design, options):
    sim, rng = population(design, lines=70), np.random.default_rng(0)
    model = plain_model(sim.dataset(), TRAIT, "G", terms="gaussian,large_effects", **options)
    dense, names = Dense(sim, "G", **options), [term.name for term in model.terms]
    G = dense.kernels["G"]
    r = G / np.sqrt(np.outer(np.diag(G), np.diag(G)))
    gaussian = (np.exp(-1.5 * (1 - r)) - np.exp(-1.5) * (1 + 1.5 * r)) / (1 - 2.5 * np.exp(-1.5))
    markers = np.argsort(-dense.W.var(axis=0))[:12]
    pair = next(
        markers[[0, k]] for k in range(12) if model.loci.products(markers[None, [0, k]]).any()
    )
    active = Active({3: (int(pair[0]), 1), 7: (int(pair[1]), 3)}, {(3, 7): 2})
    C = np.column_stack([dense.W[:, pair], model.loci.products(pair[None]).T])
    large = C * enumerated.SDS[[1, 3, 2]] ** 2 @ C.T
    usual = {name: part for name, part in dense.parts.items() if name != "G"}
    dense.kernels |= {"gaussian": gaussian, "large": large}
    dense.parts = {name: dense.Z @ K @ dense.Z.T for name, K in dense.kernels.items()} | usual

    theta = np.append(
        rng.uniform(0.2, 0.6, len(names)) * [t.held is None for t in model.terms], np.log(1.5)
    )
    same = (
        np.array([theta[names.index(n)] if n in names else 1 for n in dense.parts])
        * model.variance_unit
    )
    background = Background(model, LociMoves(model.loci, model.layout.unit_line).scan, float)
    at = background.solve(theta)
    assert at.loglik(active) + model.loglik_shift == pytest.approx(dense.loglik(same), abs=1e-3)

    count, size = 250, model.variance_unit**0.5
    effects = [
        (active, size * at.regression.effects(active, z)) for z in rng.normal(size=(count, 3))
    ]
    loci = LociDraws.of(variables_of(model.loci, effects, model.prior_scale, rng))
    draws = background.draw(np.tile(theta, (count, 1)), [active] * count, loci, rng)
    mean, variance = dense.line_values(same)["total"]
    assert draws["means"][0] == pytest.approx(mean, abs=1e-3 * size)
    z = (draws["values"][:, -1] - mean) / np.sqrt(variance)
    assert abs(z.mean(axis=0)).max() < 4.5 / count**0.5
    assert z.var() == pytest.approx(1, abs=0.06)
