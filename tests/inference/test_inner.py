"""The inner chains on densities whose quantiles are known."""

import numpy as np
import pytest

import bayesgp as bgp
from bayesgp.inference.inner import InnerChains
from bayesgp.inference.shape import Mixture, Shape
from bayesgp.inference.slides import Slides
from tests.cases import TRAIT, pair, population


@pytest.mark.parametrize("options", [{"model": "G"}, {"model": "ABD", "partition": "chromosome"}])
def test_the_first_draws_reach_both_ends_of_a_share_that_records_leave_open(options):
    """The records fix the total within a tenth, so the genetic share keeps its uniform prior."""
    prior = pair(population(), **options)[0].prior

    def log_density(points):
        return prior(points)[0] - 50 * np.log(np.exp(points).sum(axis=1)) ** 2

    ones = np.ones(len(prior.start))
    mixture = Mixture([Shape(prior.start, ones, 0 * ones, np.diag(ones))], [1])
    streams = np.random.default_rng(0).spawn(4)
    runs = [InnerChains(log_density, mixture, rng, 2048, None, prior.splits) for rng in streams]
    share = prior.named(np.vstack([run.take(1024) for run in runs]))["genetic_share"]
    for level in (0.025, 0.1, 0.5, 0.975):
        error = np.sqrt(level * (1 - level) / len(share))
        assert np.mean(share < level) == pytest.approx(level, abs=4 * error)


def test_a_slide_changes_one_traits_shares_and_keeps_its_total():
    data = bgp.simulate(40, 105, environments=1, traits=[TRAIT, "height"]).dataset()
    prior, rng = bgp.MultiTraitModel(data, [TRAIT, "height"], "GxG").prior, np.random.default_rng(0)
    points = prior.start + rng.normal(size=(200, len(prior.start)))
    old, new = map(prior.named, (points, Slides(prior.splits, points)(points, rng)))
    changed = {name for name in old if not np.allclose(old[name], new[name])}
    shares = ("genetic_share", "additive_share")
    assert changed == {f"{trait}::{name}" for trait in (TRAIT, "height") for name in shares}
    assert sum(~np.isclose(old[name], new[name]) for name in changed).max() == 1
