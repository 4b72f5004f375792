"""A study on a local Dask cluster of one worker, and then of two.

python benchmarks/study.py
"""

import os
import tempfile
from pathlib import Path

import pandas as pd
from distributed import LocalCluster
from peers import SHARED, time_call

import bayesgp as bgp

DATA = SHARED / "data" / "wgy"
STUDY = f"""
analysis = "fit"

[data]
genotypes = "{DATA / "genotypes.csv.gz"}"
phenotypes = "{DATA / "phenotypes.csv"}"
markers = "{DATA / "markers.csv"}"

[grid]
trait = ["grain_yield"]
environment = ["E1", "E2", "E3", "E4"]
model = ["G", "ABD", "GxG", "ABDxABD"]
"""


def on_cluster(file: Path, workers: int) -> tuple[float, pd.DataFrame]:
    """The study's time on new workers of one core each, with their imports; and its variances."""
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=workers, **local) as cluster:
        out, address = file.with_name(f"on-{workers}"), cluster.scheduler_address
        seconds, result = time_call(
            lambda: bgp.study(file, out, scheduler=address, report=False, progress=False)
        )
    if len(result.failed):
        raise SystemExit(str(result))
    busy = result.cells["seconds"].sum() / workers / seconds
    print(f"{workers}: {len(result.cells)} cells in {seconds:.1f} s; workers {busy:.0%} in cells")
    return seconds, result.results["variances"]


if __name__ == "__main__":
    os.environ["BAYESGP_CORES"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        study = Path(scratch, "study.toml")
        study.write_text(STUDY)
        (one, first), (two, second) = (on_cluster(study, workers) for workers in (1, 2))
    print(f"two workers are {one / two:.2f} times as fast; the same tables: {first.equals(second)}")
