"""Accuracy and speed of each imputation method, on masked calls of the real data sets.

    python benchmarks/imputation.py [--chromosomes 1] [--most 100] [--methods mean,neighbours]

A tenth of the known calls is hidden. The forest takes hours on a whole set, so by default every
method gets the same part of each: the first `--most` markers of its `--chromosomes` largest
chromosomes (or of as many short ones as that takes). `--most 0 --chromosomes 0` is the whole set.
Times are CPU seconds, Beagle's own process included.
"""

import argparse
import os
import shutil
import time

import numpy as np
import pandas as pd
from peers import SHARED

from bayesgp.data.imputation import chromosome_columns, impute
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.read_genotypes import read_genotypes

SETS = ("nc_srw_dh", "t3_kansas", "t3_srw", "canola_dh", "wgy")


def masked(name, chromosomes=1, most=100):
    """Part of a set with calls hidden, and the truth."""
    folder = SHARED / "data" / name
    whole = read_genotypes(folder / "genotypes.csv.gz", folder / "markers.csv")
    varies = np.nanstd(whole.dosage, axis=0) > 0
    groups = sorted(chromosome_columns(whole.markers, varies)[0], key=len, reverse=True)
    count = max(chromosomes, most // len(groups[0])) if chromosomes else None
    part = whole.take(markers=np.concatenate([group[: most or None] for group in groups[:count]]))
    hidden = (np.random.default_rng(1).random(part.dosage.shape) < 0.1) & ~np.isnan(part.dosage)
    dosage = np.where(hidden, np.float32(np.nan), part.dosage)
    return Genotypes(part.lines, part.markers, dosage), hidden, part.dosage[hidden]


def cpu_seconds():
    children = os.times()
    return time.process_time() + children.children_user + children.children_system


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chromosomes", type=int, default=1)
    parser.add_argument("--most", type=int, default=100)
    parser.add_argument("--methods", default="mean,neighbours,forest,beagle")
    parser.add_argument("--sets", default=",".join(SETS))
    options = parser.parse_args()
    methods = [m for m in options.methods.split(",") if m != "beagle" or shutil.which("beagle")]
    if "forest" in methods:
        import sklearn.ensemble  # noqa: F401  (its import is no part of the time)
    rows = []
    for name in options.sets.split(","):
        genotypes, hidden, truth = masked(name, options.chromosomes, options.most)
        for method in methods:
            start = cpu_seconds()
            filled = impute(genotypes, method).dosage[hidden]
            seconds = cpu_seconds() - start
            # The mean is no call: it is scored by the nearer homozygote.
            calls = 2 * (filled > 1) if method == "mean" else filled
            right, error = 100 * np.mean(calls == truth), np.mean((filled - truth) ** 2)
            rows.append((name, *hidden.shape, len(truth), method, right, error, seconds))
    columns = ["set", "lines", "markers", "hidden", "method", "right %", "squared error", "CPU s"]
    print(pd.DataFrame(rows, columns=columns).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
