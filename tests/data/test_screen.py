import numpy as np
import pandas as pd
import pytest

from bayesgp.data.screen import find_faults, screen
from bayesgp.errors import InputError
from bayesgp.io.phenotypes import read_phenotypes
from bayesgp.io.records import Records
from tests.io.files import items


def records(values, environments="E"):
    table = pd.DataFrame({"environment": environments, "value": np.asarray(values, float)})
    return Records("y", table.assign(line=table.index.astype("str"), row=table.index + 2))


def dense_outliers(values, groups):
    kept = pd.Series(values)
    while True:
        scores = {}
        for i, value in kept.items():
            rest = kept.drop(i)
            where = groups[rest.index]
            own = rest.to_numpy()[where == groups[i]]
            if len(own):
                parts = [rest.to_numpy()[where == g] for g in set(where)]
                pooled = sum(part.var() * len(part) for part in parts) / (len(rest) - len(parts))
                spread = max(pooled, own.var(ddof=1) if len(own) > 1 else 0)
                scores[i] = abs(value - own.mean()) / np.sqrt(spread)
        if scores[worst := max(scores, key=scores.get)] <= 8:
            return sorted(set(range(len(values))) - set(kept.index))
        kept = kept.drop(worst)


@pytest.mark.parametrize("seed", range(12))
def test_outliers_match_the_rule_computed_record_by_record(seed):
    random = np.random.default_rng(seed)
    groups = random.choice(4, 40, p=[0.5, 0.4, 0.06, 0.04])
    values = 100 * groups + random.normal(size=40) * (1 + groups)
    values[:3] += [10.0 ** random.integers(3, 13), random.uniform(8, 40), -random.uniform(5, 20)]
    found = find_faults(records(values, groups.astype(str))).get("outliers", [])
    assert list(found) == dense_outliers(values, groups)


def test_each_rule_and_its_option():
    values = [0, 0, *range(50, 70), 900, 7, 7, 7]
    data = records(values, ["a"] * 23 + ["b"] * 3)
    assert screen(data, keep_zeros=True, keep_outliers=True, keep_constant=True) is data
    data = records([*values[:-3], 55, 55, 55], data.table["environment"])
    kept = screen(data)
    assert kept.table["value"].tolist() == list(range(50, 70))
    assert items(kept, "outliers") == ["row 24 (22 in a: 900)"]
    assert (len(items(kept, "zeros")), len(items(kept, "constant"))) == (2, 3)
    assert len(screen(data, keep_outliers=True)) == 21


def test_true_values_stay():
    for values in ([0, *range(20)], [0, 5, 5, 6, 6, 7], [0] * 99 + [1]):
        assert len(screen(records(values))) == len(values)
    with pytest.raises(InputError, match="no variation within"):
        screen(records([1, 1, 1, 2, 2, 2], list("aaabbb")))


def test_real_errors_go_and_real_extremes_stay(shared):
    def lost(name, trait):
        before = read_phenotypes(shared / "data" / name / "phenotypes.csv").records(trait)
        return before.table["value"][~before.table["row"].isin(screen(before).table["row"])]

    assert sorted(lost("t3_kansas", "plant_height")) == [744, 822]
    assert (lost("t3_kansas", "test_weight") == 0).sum() == 801
    assert lost("canola_dh", "winter_survival").empty
    assert all(lost("nc_srw_dh", trait).empty for trait in ("fdk", "fhb_rating", "don"))
