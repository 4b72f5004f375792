"""Intervals and crosses with 35% of the calls hidden, on real genotypes and simulated QTL.

    python benchmarks/missing_calls.py ../shared/data/wgy [simulations]

The mean squared z of lines' values should be near 1. So should `real`, the SD of crosses over
that with nothing hidden. `twins` is the SD of a cross of two copies of a line, over theirs.
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.cluster.vq import kmeans2

import bayesgp as bgp

HIDDEN, LINES, FAMILIES, QTL = 0.35, 300, 8, 100


def hide(calls: pd.DataFrame, how: str, tested: np.ndarray, rng: np.random.Generator):
    """At random; the same markers in each cluster of relatives; or in untested lines alone."""
    if how == "by family":
        axes, sizes, _ = np.linalg.svd(calls - calls.mean(), full_matrices=False)
        family = kmeans2((axes * sizes)[:, :FAMILIES], FAMILIES, minit="++", rng=rng)[1]
        return calls.mask((rng.random((FAMILIES, calls.shape[1])) < HIDDEN)[family])
    chance = {"none": 0, "at random": HIDDEN, "untested only": HIDDEN * ~tested[:, None]}[how]
    return calls.mask(rng.random(calls.shape) < chance)


def simulation(calls: pd.DataFrame, markers, how: str, heritability: float, seed: int) -> dict:
    rng = np.random.default_rng(seed)
    effects = rng.normal(size=calls.shape[1]) * (rng.permutation(calls.shape[1]) < QTL)
    calls = pd.concat([calls[:1].set_axis(["twin"]), calls])
    tested = np.arange(len(calls)) < 0.75 * len(calls)
    truth = calls @ effects
    truth = (truth - truth[tested].mean()) / truth.std()
    records = truth + rng.normal(0, np.sqrt(1 / heritability - 1), len(truth))
    phenotypes = pd.DataFrame({"line": calls.index, "y": records.to_numpy()})[tested]
    seen, found = hide(calls, how, tested, rng), {}
    data = bgp.Dataset(seen[tested], phenotypes, markers)
    fit = bgp.Model(data, "y", "G").sample(seed, ess=200, progress=False)
    for name, table in {"fitted": fit.lines(), "predicted": fit.predict(seen[~tested])}.items():
        table = table.query("term == 'total'").set_index("line")
        found[name] = (((table["mean"] - truth[table.index]) / table["sd"]) ** 2).mean()
    if seed < 2 and how != "untested only":
        parents = list(calls.index[:12])
        plan = bgp.crosses(fit, parents=parents).table
        twins = plan[["parent1", "parent2"]].isin(parents[:2]).all(axis=1)
        found["twins"] = plan["sd"][twins].item() / plan["sd"][~twins].mean()
        found["real"] = plan["sd"][~twins].mean()
    return found


def main(folder: str, count: str = "10") -> None:
    path = Path(folder)
    genotypes = bgp.Dataset(path / "genotypes.csv.gz", path / "phenotypes.csv").genotypes
    calls = pd.DataFrame(genotypes.dosage, genotypes.lines, genotypes.markers.index)
    calls = calls.sample(min(LINES, len(calls)), random_state=0)
    calls = calls.loc[:, (calls.var() > 0) & (calls.isna().mean() < 0.1)]
    calls, rows = calls.fillna(calls.median()), []
    ways = "none", "at random", "by family", "untested only"
    for heritability, how, seed in product((0.3, 0.7), ways, range(int(count))):
        markers = path / "markers.csv" if seed % 2 else None
        found = simulation(calls, markers, how, heritability, seed)
        rows.append({"heritability": heritability, "hidden": how, **found})
    table = pd.DataFrame(rows).groupby(["heritability", "hidden"], sort=False).mean()
    table["real"] /= table["real"].xs("none", level="hidden")
    print(table.round(2).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
