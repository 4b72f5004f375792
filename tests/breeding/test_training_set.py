from itertools import product

import numpy as np
import pandas as pd
import pytest

import bayesgp as bgp
from bayesgp.breeding.training_methods import METHODS
from bayesgp.breeding.training_search import Criterion

SIM = bgp.simulate(70, 300, divergence=0.4, families=12)
GENOTYPES = SIM.genotypes
NAMES = pd.Index(GENOTYPES["line"])
TARGETS = list(NAMES[::7])


def centred(genotypes=GENOTYPES):
    calls = genotypes.set_index("line").to_numpy(float)
    p = calls.mean(axis=0) / 2
    return calls - 2 * p, np.sum(2 * p * (1 - p))


def kernel():
    w, c = centred()
    return w @ w.T / c + 0.01 * np.eye(len(w))


def error_variance(k, t, v, noise):
    cross = k[np.ix_(t, v)]
    solved = np.linalg.solve(k[np.ix_(t, t)] + noise * np.eye(len(t)), cross)
    return k[v, v] - np.sum(cross * solved, axis=0)


def paper_criterion(scores, t, v):
    inverse = np.linalg.inv(scores[t].T @ scores[t] + 1e-6 * np.eye(scores.shape[1]))
    return np.diag(scores[v] @ inverse @ scores[v].T).mean()


def leading_scores(count, genotypes=GENOTYPES):
    u, d, _ = np.linalg.svd(centred(genotypes)[0], full_matrices=False)
    return (u * d)[:, :count]


def rincent_criterion(k, t, v):
    """Minus the mean CD, from the mixed-model equations with a fixed mean."""
    z = np.eye(len(k))[t]
    errors = 2 * np.linalg.inv(z.T @ (np.eye(len(t)) - 1 / len(t)) @ z + 2 * np.linalg.inv(k))
    return -np.mean(1 - errors[v, v] / k[v, v])


@pytest.mark.parametrize("seed", range(4))
def test_greedy_takes_the_best_line_at_every_step(seed):
    rng = np.random.default_rng(seed)
    features = rng.standard_normal((20 + [3, 12][seed % 2], 8))
    k, v = features @ features.T, np.arange(20, len(features))
    chosen = [0, 1]
    for _ in range(10):
        free = np.setdiff1d(range(20), chosen)
        chosen.append(min(free, key=lambda j: error_variance(k, [*chosen, j], v, 0.5).sum()))
    order = Criterion(features[:20], features[20:], 0.5).greedy(12, np.arange(20) >= 2)
    assert (sorted(order[:2]), list(order[2:])) == ([0, 1], chosen[2:])


@pytest.mark.parametrize(("width", "noise"), [(300, 0.5), (100, 1e-6)])
def test_a_long_greedy_search_keeps_its_precision(width, noise):
    features = np.random.default_rng(width).standard_normal((260, width))
    order = Criterion(features[:140], features[140:], noise).greedy(120, np.zeros(140))
    left = features @ features.T
    for step, line in enumerate(order):
        gains = (left[140:, :140] ** 2).sum(axis=0) / (np.diag(left)[:140] + noise)
        assert gains[line] > (1 - 1e-4) * np.delete(gains, order[:step]).max()
        left -= np.outer(left[line], left[line]) / (left[line, line] + noise)


@pytest.mark.parametrize(
    ("method", "size"), [("full-kernel", 8), ("CDmean", 8), ("PEVmean", 6), ("PEVmean", 16)]
)
def test_no_single_swap_improves_the_criterion_as_its_paper_defines_it(method, size):
    k, scores, v = kernel(), leading_scores(10), NAMES.get_indexer(TARGETS)
    criterion = {
        "full-kernel": lambda t: error_variance(k, t, v, 2).mean(),
        "CDmean": lambda t: rincent_criterion(k, t, v),
        "PEVmean": lambda t: paper_criterion(scores, t, v),
    }[method]
    result = bgp.training_set(GENOTYPES, size, TARGETS, method=method, components=10)
    chosen = NAMES.get_indexer(result.lines["line"])
    swaps = product(range(size), np.setdiff1d(range(70), [*chosen, *v]))
    best = min(criterion(np.r_[np.delete(chosen, place), line]) for place, line in swaps)
    assert criterion(chosen) <= best + 1e-5 * abs(best)


def test_pevmean1_gives_each_target_a_better_set_than_the_shared_one():
    scores = leading_scores(10)
    shared, own = (
        bgp.training_set(GENOTYPES, 15, TARGETS, method=method, components=10).lines
        for method in ("PEVmean", "pevmean1")
    )
    assert own.groupby("target")["line"].nunique().to_dict() == dict.fromkeys(TARGETS, 15)
    for target, lines in own.groupby("target"):
        sets = (NAMES.get_indexer(table["line"]) for table in (lines, shared))
        mine, common = (paper_criterion(scores, t, [NAMES.get_loc(target)]) for t in sets)
        assert mine < common


@pytest.mark.parametrize("method", METHODS)
def test_lines_are_forced_in_and_out_and_targets_are_never_chosen(method):
    include, exclude = ["L02", "l 69"], list(NAMES[30:50])
    options = {"method": method, "include": include, "exclude": exclude}
    lines = bgp.training_set(GENOTYPES, 30, TARGETS, **options).lines
    assert set(lines["line"][lines["forced"]]) == {"L02", "L69"}
    assert not lines["line"].isin([*TARGETS, *exclude]).any()
    assert len(lines.drop_duplicates(lines.columns.intersection(["line", "target"]))) == len(lines)
    shuffled = GENOTYPES.sample(frac=1, random_state=0)
    again = bgp.training_set(shuffled, 30, TARGETS[::-1], **options).lines
    pd.testing.assert_frame_equal(again, lines)


@pytest.mark.parametrize("heritability", [None, 0.2])
def test_reliabilities_are_those_of_the_dense_model(heritability):
    result = bgp.training_set(GENOTYPES, 20, TARGETS, heritability=heritability)
    k, v, t = kernel(), NAMES.get_indexer(TARGETS), NAMES.get_indexer(result.lines["line"])
    noise = 2 if heritability is None else 4 * k.diagonal().mean()
    curve = result.curve.set_index("size")
    np.testing.assert_allclose(
        result.targets["reliability"], 1 - error_variance(k, t, v, noise) / k[v, v]
    )
    for size in (5, 20):
        expected = np.mean(1 - error_variance(k, t[:size], v, noise) / k[v, v])
        assert curve.loc[size, "reliability"] == pytest.approx(expected)
    assert (curve["reliability"] > curve["random"])[:50].all()
    assert curve.loc[60, "reliability"] == pytest.approx(curve.loc[60, "random"])


def test_without_targets_the_set_serves_the_whole_population():
    result = bgp.training_set(GENOTYPES, 12, candidates=NAMES[:66])
    family = SIM.truth.pedigree.set_index("line")["family"]
    assert len(result.targets) == 70
    assert result.lines["line"].isin(NAMES[:66]).all()
    assert family[result.lines["line"]].nunique() >= 11


def test_clustering_matches_the_targets_share_of_each_group(tmp_path):
    group = SIM.truth.pedigree.set_index("line")["group"]
    targets = [*group.index[group == "G1"][:6], *group.index[group == "G2"][:2]]
    group.to_csv(tmp_path / "groups.csv")
    for groups in (group, tmp_path / "groups.csv"):
        result = bgp.training_set(GENOTYPES, 12, targets, method="Clustering", groups=groups)
        assert group[result.lines["line"]].value_counts().to_dict() == {"G1": 9, "G2": 3}
    large = bgp.training_set(GENOTYPES, 36, targets, method="Clustering", groups=group)
    assert large.lines["group"].value_counts().to_dict() == {"G1": 18, "G2": 18}
    assert any(note.items == ("G1 (18 of 27)",) for note in large.notes)


def test_groups_come_from_a_marker_or_from_clusters():
    calls = GENOTYPES.set_index("line")
    marker = (calls.mean() - 1).abs().idxmin()
    carriers = calls.index[calls[marker] == 2][:5]
    result = bgp.training_set(GENOTYPES, 10, carriers, method="Clustering", groups=marker)
    assert (calls.loc[result.lines["line"], marker] == 2).all()
    parts = [bgp.simulate(20, 300, seed=seed, groups=1, families=10).genotypes for seed in range(3)]
    apart = pd.concat(parts, ignore_index=True).assign(line=NAMES[:60])
    found = bgp.training_set(apart, 10, NAMES[20:25], method="Clustering")
    assert found.lines["line"].isin(NAMES[25:40]).all()


def test_identical_lines_and_more_components_than_lines_do_no_harm():
    twins = pd.concat([GENOTYPES, GENOTYPES.assign(line=NAMES + "b")], ignore_index=True)
    for method in ("full-kernel", "PEVmean", "CDmean"):
        result = bgp.training_set(twins, 100, TARGETS, method=method)
        assert result.lines["line"].nunique() == 100
        assert result.lines["line"].isin([f"{name}b" for name in TARGETS]).sum() == 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 61}, "60 lines can be chosen"),
        ({"size": 1, "include": "L02,L03"}, "2 must be"),
        ({"include": "L01"}, "both include and targets"),
        ({"include": "L02", "exclude": "L02"}, "both include and exclude"),
        ({"include": "L02,L002x"}, "L002x"),
        ({"exclude": "lost.csv"}, "no file or genotyped line"),
        ({"method": "pevmen"}, "Did you mean 'PEVmean'"),
        ({"method": "PEVmean1", "targets": None}, "Give targets"),
        ({"method": "Clustering", "groups": "lost.csv"}, "neither a file nor a marker"),
        ({"clusters": 3}, "Choose the method Clustering"),
        ({"heritability": 40}, "between 0 and 1"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(bgp.InputError, match=message):
        bgp.training_set(GENOTYPES, **{"size": 10, "targets": TARGETS} | options)


@pytest.mark.parametrize(("size", "stpga"), [(50, 9.78e7), (150, 0.822), (300, 0.340)])
def test_pevmean_is_at_least_as_good_as_stpga_on_wgy(shared, size, stpga):
    genotypes = pd.read_csv(shared / "data/wgy/genotypes.csv.gz", dtype={"line": str})
    result = bgp.training_set(
        genotypes, size, shared / "reference/wgy_targets.csv", method="PEVmean"
    )
    t, v = (
        pd.Index(genotypes["line"]).get_indexer(x["line"]) for x in (result.lines, result.targets)
    )
    assert paper_criterion(2 * leading_scores(100, genotypes), t, v) <= stpga
