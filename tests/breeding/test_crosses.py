from itertools import combinations

import numpy as np
import pytest

import bayesgp as bgp
from bayesgp.breeding.goal import Goal
from bayesgp.breeding.linkage import read_linkage
from bayesgp.breeding.marker_values import MarkerValues
from bayesgp.breeding.pair_search import choose
from bayesgp.breeding.progeny import Progeny
from bayesgp.io.genotypes import marker_table
from tests.breeding.decisions import fitted, inbred_progeny, population


def progeny_of(dosage, effects, markers, kind="dh"):
    linkage = read_linkage(markers, np.ones(len(markers), bool), "cM", None)
    sets = np.zeros(len(markers), int)
    return Progeny(
        dosage, np.nanmean(dosage, axis=0), effects, linkage, sets, kind, ~np.isnan(dosage)
    )


@pytest.mark.parametrize(("kind", "selfings"), [("dh", 0), ("ril", 9)])
def test_spread_matches_simulated_progeny(kind, selfings):
    genotypes, rng = population().dataset().genotypes, np.random.default_rng(0)
    first, second = genotypes.dosage[[0, 70]]
    effects = (first - second) * rng.uniform(-0.3, 1, (1, len(first)))  # linkage then matters
    family = progeny_of(genotypes.dosage, effects.astype(np.float32), genotypes.markers, kind)
    values = inbred_progeny(first, second, genotypes.markers, 6000, rng, selfings) @ effects[0]
    assert family.variances(0, 70).item() ** 0.5 == pytest.approx(values.std(), rel=0.03)


@pytest.mark.parametrize("seed", range(3))
def test_all_pairs_at_once_equal_each_pair_alone(seed):
    rng = np.random.default_rng(seed)
    dosage = rng.choice([0, 2, 1, 0.4, np.nan], (8, 40), p=[0.4, 0.4, 0.1, 0.05, 0.05])
    chromosomes = rng.choice(["1A", "1B", "Un"], 40)
    markers = marker_table(
        map(str, range(40)), chromosome=chromosomes, position=rng.random(40) * 99
    )
    family = progeny_of(dosage.astype("f4"), rng.normal(size=(9, 40)).astype("f4"), markers)
    every = family.mean_variances()
    for pair in combinations(range(8), 2):
        assert every[pair] == pytest.approx(family.variances(*pair).mean(), rel=1e-4)


def test_a_heterozygous_locus_segregates_even_between_like_parents():
    markers = marker_table(["a", "b"], chromosome="1A", position=[0.0, 50.0])
    family = progeny_of(np.array([[1, 0], [1, 0], [2, 0]], "f4"), np.ones((1, 2), "f4"), markers)
    assert family.variances(0, 1).item() == pytest.approx(np.var([0, 2]))
    assert family.variances(0, 2).item() == pytest.approx(np.var([0, 2, 2, 2]))


@pytest.mark.parametrize("sign", [1, -1])
def test_ranking_equals_brute_force_over_pairs_and_draws(sign):
    fit, parents = fitted(), [f"L{k:02}" for k in range(1, 90, 6)]
    result = bgp.crosses(fit, count=12, top=0.05, parents=parents, lower_is_better=sign < 0)
    goal, markers = Goal(fit), fit.inputs.genotypes.markers
    effects = MarkerValues(goal).effects[:500]
    chromosome, position = markers["chromosome"].to_numpy(str), markers["position"].to_numpy()
    rho = (chromosome == chromosome[:, None]) * np.exp(-abs(position - position[:, None]) / 50)
    values, dense = fit.line_draws("additive").mean(axis=0), {}
    for pair in combinations(range(0, 89, 6), 2):
        steps = effects * np.subtract(*goal.genotypes.dosage[[*pair]]) / 2
        sd = np.sqrt(np.vecdot(steps @ rho, steps)).mean()
        dense[frozenset(goal.lines[[*pair]])] = sign * values[[*pair]].mean() + 2.062713 * sd
    best = sorted(dense, key=dense.get, reverse=True)[:12]
    assert [*map(frozenset, result.table[["parent1", "parent2"]].values)] == best
    assert np.allclose(sign * result.table["usefulness"], [dense[p] for p in best], atol=1e-4)
    assert result.table["usefulness"].between(result.table["lower"], result.table["upper"]).all()


@pytest.mark.parametrize("seed", range(5))
def test_lazy_choice_equals_plain_greedy_choice(seed):
    rng, (first, second) = np.random.default_rng(seed), np.triu_indices(15, 1)
    worth, uses, plain = rng.normal(size=len(first)), np.zeros(15), []
    for pair in np.argsort(-worth):
        if uses[[first[pair], second[pair]]].max() < 2:
            plain.append(pair)
            uses[[first[pair], second[pair]]] += 1
    bound = worth + rng.exponential(size=len(worth))
    assert choose(bound, worth.__getitem__, first, second, 99, 2) == plain


def test_limits_hold_and_complementarity_is_the_gain_from_the_better_copies():
    fit = fitted()
    result = bgp.crosses(fit, count=20, max_relatedness=-0.1, max_uses=2, all_pairs=True)
    table = result.table
    assert table[["parent1", "parent2"]].stack().value_counts().max() == 2
    assert len(result.all_pairs) == result.pairs < 90 * 89 / 2
    assert result.all_pairs["relatedness"].max() <= -0.1
    pair = fit.line_names.get_indexer(table.loc[0, ["parent1", "parent2"]])
    w = (fit.inputs.genotypes.dosage - fit.inputs.genotypes.dosage.mean(axis=0))[pair]
    cosine = w[0] @ w[1] / np.linalg.norm(w, axis=1).prod()
    assert table["relatedness"][0] == pytest.approx(cosine, abs=1e-5)
    draws = np.stack([own[:, pair] for own in MarkerValues(Goal(fit)).by_subgenome.values()])
    gain = draws.max(axis=2).sum(axis=0) - draws.sum(axis=0).max(axis=1)
    assert table["complementarity"][0] == pytest.approx(gain.mean(), abs=1e-5)
    assert np.allclose(result.complementarity["value2"][:3], draws[:, :, 1].mean(axis=1), atol=1e-5)
    assert np.linalg.norm(result.complementarity["sd"][:3]) == pytest.approx(table["sd"][0], 0.05)


@pytest.mark.parametrize(
    ("end", "given", "unit", "morgans"),
    [
        (120.0, {}, "cM", 1.2),
        (1.2, {}, "M", 1.2),
        (600e6, {}, "bp", 1.5),
        (600.0, {}, "Mb", 1.5),
        (600e6, {"cm_per_mb": 0.5}, "bp", 3.0),
        (60.0, {"cm_per_mb": 2}, "Mb", 1.2),
        (600.0, {"map_unit": "cm"}, "cM", 6.0),
    ],
)
def test_map_units(end, given, unit, morgans):
    markers = marker_table([*"abc"], chromosome=["1A", "1A", "Un"], position=[0, end, 5])
    linkage = read_linkage(
        markers, np.ones(3, bool), **{"map_unit": None, "cm_per_mb": None} | given
    )
    assert (linkage.map_unit, linkage.morgans[1]) == (unit, pytest.approx(morgans))
    assert ("cM/Mb" in linkage.notes[0].message) == (unit in ("bp", "Mb"))
    assert linkage.notes[1].items == ("c",)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 10**6}, "all_pairs"),
        ({"top": 10}, "between 0 and 1"),
        ({"max_relatedness": -0.99}, "the least is"),
        ({"max_uses": 0}, "max_uses"),
        ({"cm_per_mb": -1}, "positive"),
        ({"cm_per_mb": 1, "map_unit": "cM"}, "bp or Mb"),
        ({"progeny": "F2"}, "Unknown kind"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(bgp.InputError, match=message):
        bgp.crosses(fitted(), **options)
