"""Training sets: the search against STPGA's figures, and the experiment on three data sets.

    python benchmarks/training_sets.py CASE [--selection A,B] [--sets N] [--out DIR]

search    the paper's criterion on W-GY, for the 60 targets that STPGA was given
methods   the default method, PEVmean and Random in each of W-GY's four environments
wgy       the whole experiment on W-GY E1 (real data)
kansas    the whole experiment on grain yield in t3_kansas (real data)
nursery   the whole experiment on plant height in a simulated nursery of the paper's shape
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from peers import ROOT, SHARED, time_call

import bayesgp as bgp
from bayesgp.breeding.training_methods import METHODS
from bayesgp.io.read_genotypes import read_genotypes

WGY = [ROOT / "data" / "wgy" / name for name in ("genotypes.csv.gz", "phenotypes.csv")]
# STPGA 5.2.1, GenAlgForSubsetSelection with PEVMEAN, 300 iterations: size → criterion, seconds.
STPGA = {50: (9.78e7, 128), 150: (0.822, 133), 300: (0.340, 157)}
# The plant-height variances of Sarinelli et al. (2019), Table 2. The genes' shares are our choice.
GENES = {"Rht-D1": 0.25, "Rht-B1": 0.10}
HEIGHT = {
    **{"additive": 4.85 * (1 - sum(GENES.values())), "year": 2.82, "location": 3.24},
    **{"environment": 4.05, "block": 0.15, "line_by_year": 0.13, "line_by_location": 0.06},
    **{"line_by_environment": 1.10, "residual": 2.42},
}


def search() -> None:
    genotypes, targets = read_genotypes(WGY[0]), SHARED / "reference" / "wgy_targets.csv"
    centred = genotypes.dosage - genotypes.dosage.mean(axis=0, dtype=float)
    u, d, _ = np.linalg.svd(centred, full_matrices=False)
    scores = pd.DataFrame((u * d)[:, :100], genotypes.lines)
    for size, (theirs, their_seconds) in STPGA.items():
        seconds, found = time_call(
            lambda size=size: bgp.training_set(genotypes, size, targets, method="PEVmean"), 2
        )
        t, v = (scores.loc[table["line"]].to_numpy() for table in (found.lines, found.targets))
        ours = np.diag(v @ np.linalg.solve(t.T @ t + 1e-6 * np.eye(100), v.T)).mean()
        print(f"{size}: {ours:.4g} in {seconds:.2f} s; STPGA {theirs:.4g} in {their_seconds} s")


def methods() -> None:
    options = {"selection": "full-kernel,PEVmean,Random", "sizes": [50, 100], "top_marker": False}
    data = bgp.Dataset(*WGY)
    runs = [bgp.experiment(data, "grain_yield", f"E{k}", **options).abilities for k in (1, 2, 3, 4)]
    table = pd.concat(runs).pivot_table("ability", ["size", "set"], "method")
    table["full-kernel - PEVmean"] = table["full-kernel"] - table["PEVmean"]
    print(table.groupby("size").agg(["mean", "sem"]).round(3).to_string())


def whole(case: str, selection: str, sets: int, out: str | None) -> None:
    if case == "wgy":
        data, options = bgp.Dataset(*WGY), {"trait": "grain_yield", "environment": "E1"}
    elif case == "kansas":
        files = (SHARED / "data" / "t3_kansas" / file.name for file in WGY)
        data, options = bgp.Dataset(*files), {"trait": "grain_yield"}
    else:
        trials = {"years": 9, "locations": 7, "environments": 44, "checks": 4, "replicates": 2}
        genetics = {"subgenomes": {"A": 13190, "B": 16522, "D": 4575}, "major_genes": GENES}
        sim = bgp.simulate(467, 34095, traits="height", variances=HEIGHT, **trials, **genetics)
        data, options = sim.dataset(), {"trait": "height", "fixed_markers": list(GENES)}
    start = time.process_time()
    seconds, result = time_call(
        lambda: bgp.experiment(data, selection=selection, sets=sets, **options)
    )
    print(f"{case}: {seconds:.0f} s, {time.process_time() - start:.0f} s of processor time")
    print(*result.notes, result, sep="\n")
    if out:
        from bayesgp import plots

        result.save(out)
        plots.training_methods(result).savefig(Path(out, "training_sets.png"), dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("case", choices=["search", "methods", "wgy", "kansas", "nursery"])
    parser.add_argument("--selection", default=",".join(METHODS))
    parser.add_argument("--sets", type=int, default=50)
    parser.add_argument("--out")
    args = parser.parse_args()
    if args.case in ("search", "methods"):
        {"search": search, "methods": methods}[args.case]()
    else:
        whole(args.case, args.selection, args.sets, args.out)
