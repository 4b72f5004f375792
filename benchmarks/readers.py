"""Loading genotypes from CSV and VCF, beside the library readers.

    python benchmarks/readers.py [--lines 1500] [--markers 35000]

Each reader runs in a process of its own, and is timed from after its imports until it has a
lines × markers array. Peak memory is that of the whole process.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from peers import time_command

from bayesgp.io.writing import write_matrix

OURS = ("from bayesgp.io.read_genotypes import read_genotypes", "read_genotypes(path).dosage")
ARROW = (
    "from pyarrow import csv",
    "np.array([column.to_numpy() for column in csv.read_csv(path, csv.ReadOptions("
    "block_size=2**26)).columns[1:]], np.float32).T",
)
LOADTXT = ("", "np.loadtxt(path, np.int8, delimiter=',', skiprows=1, usecols=range(1, m + 1))")
CYVCF2 = (
    "from cyvcf2 import VCF",
    "np.array([v.gt_types.astype(np.int8) for v in VCF(path, gts012=True, strict_gt=True)]).T",
)
READERS = {
    "complete.csv": {"bayesgp": OURS, "numpy.loadtxt": LOADTXT, "pyarrow": ARROW},
    "missing.csv": {"bayesgp": OURS, "pyarrow": ARROW},
    "missing.vcf": {"bayesgp": OURS, "cyvcf2": CYVCF2},
}
SCRIPT = """
import time, numpy as np
{}
path, n, m = {!r}, {}, {}
start = time.perf_counter()
array = {}
print(time.perf_counter() - start)
assert array.shape == (n, m)
"""


def write_files(folder, n, m):
    random = np.random.default_rng(1)
    calls = random.choice(np.float32([0, 1, 2]), (n, m), p=[0.6, 0.05, 0.35])
    lines, markers = pd.Index([f"L{i}" for i in range(n)]), pd.Index([f"m{j}" for j in range(m)])
    write_matrix(calls, lines, markers, folder / "complete.csv")
    calls[random.random((n, m), np.float32) < 0.1] = np.nan
    write_matrix(calls, lines, markers, folder / "missing.csv")
    cells = np.frombuffer(b"\t0/0\t0/1\t1/1\t./.", "S4")
    with (folder / "missing.vcf").open("wb") as file:
        head = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *lines]
        file.write(b"##fileformat=VCFv4.2\n##contig=<ID=1A>\n")
        file.write(b'##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">\n')
        file.write("\t".join(head).encode() + b"\n")
        for j, row in enumerate(np.nan_to_num(calls, nan=3).astype(np.int8).T):
            file.write(f"1A\t{j + 1}\tm{j}\tA\tG\t.\t.\t.\tGT".encode())
            file.write(cells[row].tobytes() + b"\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=1500)
    parser.add_argument("--markers", type=int, default=35000)
    size = tuple(vars(parser.parse_args()).values())
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder), *size)
        for file, readers in READERS.items():
            for name, (imports, call) in readers.items():
                script = SCRIPT.format(imports, str(Path(folder, file)), *size, call)
                run = time_command([sys.executable, "-c", script])
                rows.append((file, name, float(run.stdout), run.peak_mib))
    table = pd.DataFrame(rows, columns=["file", "reader", "seconds", "peak MiB"])
    best = table[table["reader"] != "bayesgp"].groupby("file")["seconds"].min()
    table["× fastest library"] = table["seconds"] / table["file"].map(best)
    print(table.round(2).to_string(index=False))


if __name__ == "__main__":
    main()
