"""Intervals and crosses against a known truth, with 35% of the calls hidden."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import bayesgp as bgp
from tests.cases import slow_but

LINES, TESTED, HIDDEN = 200, 150, 0.35


@cache
def population():
    sim = bgp.simulate(LINES, 630, seed=1)
    calls = sim.genotypes.set_index("line").astype(float)
    return calls.iloc[np.random.default_rng(0).permutation(LINES)], sim


def hide(calls, how, rng):
    if how == "by family":
        families = population()[1].truth.pedigree.set_index("line")["family"]
        family = pd.factorize(families.reindex(calls.index).bfill())[0]  # a twin comes first
        return calls.mask((rng.random((family.max() + 1, calls.shape[1])) < HIDDEN)[family])
    untested = np.arange(len(calls))[:, None] >= TESTED
    return calls.mask(rng.random(calls.shape) < HIDDEN * (untested | (how == "at random")))


def trait(calls, rng):
    """True values with a heritability of a half, and the records of the first lines."""
    truth = calls @ rng.normal(size=calls.shape[1])
    truth = (truth - truth[:TESTED].mean()) / truth.std()
    records = truth[:TESTED] + rng.normal(size=TESTED)
    return truth, records.rename("y").rename_axis("line").reset_index()


@cache
def mean_squared_z(how, count=150):
    """For tested and untested lines. One trait's lines err together, so it takes many traits."""
    calls, rng, found = population()[0], np.random.default_rng(0), []
    seen = hide(calls, how, rng) if how else calls
    model = bgp.Model(bgp.Dataset(seen, trait(calls, rng)[1]), "y", "G")
    for _ in range(count):
        truth, records = trait(calls, rng)
        values = records.set_index("line")["y"][model.records.table["line"]].to_numpy()
        table = model.with_response(values).reml().lines("total")
        found.append((table["mean"] - truth.sort_index().to_numpy()) ** 2 / table["pev"])
    return pd.Series(np.mean(found, axis=0)).groupby(model.layout.centre == 0).mean()


@pytest.mark.parametrize("how", slow_but(["at random", "by family", "untested only"], "at random"))
def test_intervals_have_the_right_width(how):
    """Relative to complete calls, since REML's intervals omit the variances' own error."""
    assert (mean_squared_z(how) / mean_squared_z(None)).between(0.8, 1.25).all()


def test_only_the_phenotyped_lines_set_the_usual_call_rate():
    calls, rng = population()[0], np.random.default_rng(0)
    seen, records = hide(calls, "untested only", rng), trait(calls, rng)[1]
    model = bgp.Model(bgp.Dataset(seen, records), "y", "RRBLUP")
    variances = seen.var(ddof=0)
    lacking = seen.sort_index().isna().astype(float) @ variances / variances.sum()
    added = model.layout.uncalled["marker"]
    np.testing.assert_allclose(added, lacking**2 * variances.sum(), atol=1e-6)


@pytest.mark.parametrize("mapped", [True, False])
@pytest.mark.parametrize("how", ["at random", "by family"])
def test_twins_promise_no_spread_and_real_crosses_keep_theirs(how, mapped):
    (calls, sim), rng = population(), np.random.default_rng(0)
    calls = pd.concat([calls[:1].set_axis(["twin"]), calls])
    records, parents = trait(calls, rng)[1], list(calls.index[:10])

    def spreads(seen):
        data = bgp.Dataset(seen, records, sim.markers if mapped else None)
        table = bgp.crosses(bgp.Model(data, "y", "G").sample(ess=200), parents=parents).table
        twins = table[["parent1", "parent2"]].isin(parents[:2]).all(axis=1)
        return table["sd"][twins].item(), table["sd"][~twins].mean()

    twins, real = spreads(hide(calls, how, rng))
    assert twins < 0.2 * real
    assert real == pytest.approx(spreads(calls)[1], rel=0.25)
