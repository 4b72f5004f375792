from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import bayesgp as bgp
from bayesgp.data.duplicates import find_duplicates
from bayesgp.errors import InputError
from tests.io.files import Panel, panel


def dense_paper1(frame):
    while True:
        shape, p = frame.shape, frame.mean() / 2
        good = (np.minimum(p, 1 - p) >= 0.01) & (frame.isna().mean() <= 0.3)
        frame = frame.loc[:, good & ((frame == 1).sum() / frame.count() <= 0.1)]
        het = (frame == 1).sum(axis=1) / frame.count(axis=1)
        frame = frame[(het <= 0.2) & (frame.isna().mean(axis=1) <= 0.5)]
        if frame.shape == shape:
            return frame


@pytest.mark.parametrize("seed", range(5))
def test_paper1_matches_its_dense_version_and_accounts_for_everything(seed):
    random, p = np.random.default_rng(seed), panel(seed, 90, 120)
    dosage = 2.0 * (random.random((90, 120)) < random.beta(0.5, 2, 120))
    for value, scale in ((1, 0.25), (np.nan, 0.45)):
        rate = np.outer(random.exponential(scale, 90), random.exponential(scale, 120))
        dosage[random.random(rate.shape) < rate] = value
    frame = Panel(dosage, p.lines, p.map).frame
    cleaned, expected = bgp.qc(frame, impute="none"), dense_paper1(frame)
    assert_array_equal(cleaned.genotypes.dosage, expected)
    gone = cleaned.removed.groupby("kind")["name"].agg(sorted)
    assert gone["marker"] == sorted(frame.columns.difference(expected.columns))
    assert gone["line"] == sorted(frame.index.difference(expected.index))
    assert_array_equal(cleaned.marker_quality["kept"], frame.columns.isin(expected.columns))
    assert cleaned.line_quality["missing"].to_numpy() == pytest.approx(frame.isna().mean(axis=1))


def test_paper2_drops_only_near_markers_with_the_same_calls():
    p = panel(lines=40, markers=5, inbred=True, missing=0)
    p.dosage[:, [1, 3]], p.dosage[:, 4] = p.dosage[:, [0]], 2 - p.dosage[:, 0]
    table = p.map.assign(chromosome="1A", position=[1000, 1063, 1010, 1064, 1070])
    cleaned = bgp.qc(p.frame, markers=table, preset="paper2")
    assert cleaned.removed["name"].tolist() == ["x1q", "x4q"]
    assert bgp.qc(p.frame, markers=table, preset="paper2", min_distance=0).removed.empty


def test_duplicates_match_all_pairs_compared_in_full():
    p, random = panel(lines=30, markers=1500), np.random.default_rng(0)
    for copy, errors in zip(range(20, 30), np.linspace(0, 0.025, 10), strict=True):
        p.dosage[copy] = np.where(random.random(1500) < errors, 1, p.dosage[copy - 15])
    expected = [
        [p.lines[i], p.lines[j]]
        for i, j in combinations(range(30), 2)
        if np.nanmean(np.sign(np.abs(p.dosage[i] - p.dosage[j]))) <= 0.01
    ]
    found = find_duplicates(bgp.read_genotypes(p.frame))
    assert 3 < len(expected) < 10
    assert found[["line1", "line2"]].to_numpy().tolist() == expected


def test_plots_go_with_their_reasons():
    p = panel(lines=60, inbred=True, missing=0)
    trial = pd.DataFrame({"line": p.lines * 2, "trial": np.repeat(["a", "b"], 60)})
    trial["y"] = 50 + np.random.default_rng(0).uniform(-1.7, 1.7, 120)
    trial["z"] = trial["y"]
    trial.loc[[3, 4, 5], "y"] = 0, 500, 56
    assert bgp.qc(p.frame, trial).removed.query("trait == 'y'")["row"].tolist() == [4, 5]
    trial = pd.concat([trial, trial[:1].assign(line="stranger")])
    cleaned = bgp.qc(p.frame, trial, preset="paper1")
    reasons = cleaned.removed.query("trait == 'y'").set_index("row")["reason"].str[:9]
    few = dict.fromkeys([64, 65, 66], "line in f")
    assert reasons.to_dict() == {
        4: "zeros tha",
        5: "over 8 SD",
        6: "over 4 SD",
        **few,
        121: "line not ",
    }
    data = cleaned.dataset()
    assert (len(data.records("y")), len(data.records("z"))) == (114, 120)


def test_heterozygotes_can_become_the_mode():
    frame = pd.DataFrame({"line": list("wxyz"), "a": [0, 0, 1, 2], "b": [2, 1, 2, 0]})
    cleaned = bgp.qc(frame, preset="none", heterozygotes="mode")
    assert_array_equal(cleaned.genotypes.dosage.T, [[0, 0, 0, 2], [2, 2, 2, 0]])


def test_refusals():
    frame = panel(lines=90).frame
    with pytest.raises(InputError, match=r"leave no marker.*heterozygous"):
        bgp.qc(frame)
    with pytest.raises(InputError, match=r"--min-maf is 5.*0\.05"):
        bgp.qc(frame, min_maf=5)
