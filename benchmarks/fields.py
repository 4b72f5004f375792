"""Stage 1 on fields: its errors beside SpATS's, and its time against the number of trials.

    python benchmarks/fields.py [accuracy] [time] [nursery]

Every timed trial has about 500 plots. In `time` they hold the same 250 lines. In `nursery` each
year brings new lines to five locations, under the model `full`; it takes minutes, and runs only by
name.
"""

import sys
import time

import pandas as pd
from peers import SHARED

import bayesgp as bgp

FIELD = {"replicates": 2, "columns": 20, "block_size": 10, "trend": 1, "scale_spread": 0.3}


def accuracy() -> pd.DataFrame:
    table = pd.read_csv(SHARED / "fields" / "peers.csv", index_col="trial").drop(columns="plots")
    for name in table.index:
        plots = pd.read_csv(SHARED / "fields" / f"{name}.csv")
        found = bgp.blues(plots.drop(columns="truth"), "y").blues.set_index("line")
        error = found["blue"] - plots.groupby("line")["truth"].first()
        covered = (error - error.mean()).abs() < 1.96 * found["se_deviation"]
        table.loc[name, ["blues", "coverage"]] = error.std(), covered.mean()
    table["blues/SpATS"] = table["blues"] / table["SpATS"]
    table.loc["mean"] = table.mean()
    return table.reset_index()


def timed(trials: int, model: str | None = None, **design: int) -> dict:
    plots = bgp.simulate(markers=42, line_by_environment=0.3, **FIELD, **design).phenotypes
    elapsed, processor = time.perf_counter(), time.process_time()
    result = bgp.blues(plots, "grain_yield", model=model)
    elapsed, processor = time.perf_counter() - elapsed, time.process_time() - processor
    sizes = {"trials": trials, "plots": len(plots), "lines": len(result.blues)}
    return sizes | {"elapsed_s": elapsed, "cpu_s": processor, "cpu_s/trial": processor / trials}


def same_lines() -> pd.DataFrame:
    """The first row includes the imports."""
    return pd.DataFrame([timed(n, lines=250, environments=n) for n in (1, 1, 10, 100)])


def nursery() -> pd.DataFrame:
    return pd.DataFrame(
        [timed(n, "full", lines=46 * n, years=n // 5, locations=5, checks=4) for n in (10, 100)]
    )


if __name__ == "__main__":
    parts = {"time": same_lines, "accuracy": accuracy, "nursery": nursery}
    for part in sys.argv[1:] or ["time", "accuracy"]:
        print(parts[part]().to_string(index=False, float_format="{:.3f}".format), end="\n\n")
