"""The scan against gaston and rrBLUP: agreement and time.

    python benchmarks/gwas.py

Each is timed from genotypes in memory to p-values, with the whole K and the components.
rrBLUP, much the slowest, runs on W-GY only. gaston's score statistic s is compared through
t² = s(df - 1)/(df - s).
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from peers import BAYESGP, ROOT, run_r, time_call, time_command

import bayesgp as bgp

TRAIT = "grain_yield"


def compare(name: str, genotypes: Path, phenotypes: Path, out: Path) -> dict:
    data = bgp.Dataset(genotypes, phenotypes)
    seconds, ours = time_call(lambda: bgp.gwas(data, TRAIT, "E1", window=0), 3)
    files = ["--genotypes", genotypes, "--phenotypes", phenotypes, "--out", out / name]
    options = ["--trait", TRAIT, "--environment", "E1", "--window", "0", "--no-report"]
    command = time_command([*BAYESGP, "gwas", *files, *options])
    y = data.records(TRAIT, "E1").table.set_index("line")["value"][data.genotypes.lines]
    calls = data.genotypes.dosage[:, data.genotypes.markers.index.get_indexer(ours.table["marker"])]
    gaston = run_r("gwas.R", M=calls, y=y, peer="gaston")
    fastest, score = min(gaston["seconds"], gaston["seconds_own_kinship"]), gaston["score"]
    t = np.sqrt(score * (len(y) - 5) / (len(y) - 4 - score))
    row = {"case": name, "python_s": seconds, "command_s": command.seconds, "gaston_s": fastest}
    row |= {"ratio": fastest / seconds}
    row["gaston_t_gap"] = np.abs((ours.table["effect"] / ours.table["se"]).abs() - t).max()
    if name == "W-GY":
        rrblup = run_r("gwas.R", M=calls, y=y, peer="rrBLUP")
        row["rrBLUP_s"] = rrblup["seconds"]
        row["rrBLUP_log10p_gap"] = np.abs(np.log10(ours.table["p"]) + rrblup["minus_log_p"]).max()
    return row


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        out, wgy = Path(folder), ROOT / "data" / "wgy"
        rows = [compare("W-GY", wgy / "genotypes.csv.gz", wgy / "phenotypes.csv", out)]
        for lines, markers in ((467, 34095), (1447, 11604)):
            bgp.simulate(lines, markers, environments=1).save(out / "sim")
            files = (out / "sim" / f"{table}.csv" for table in ("genotypes", "phenotypes"))
            rows.append(compare(f"{lines} x {markers}", *files, out))
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.3g}".format, na_rep=""))
