"""Paper 2's imputation: Beagle, where it is installed."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from bayesgp.errors import InputError
from bayesgp.io.maps import in_base_pairs
from bayesgp.io.variant_files import read_vcf

_CALLS = np.frombuffer(b"\t0/0\t0/1\t1/1\t./.", "S4")
_HEADER = "##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t"
_LAST_POSITION = 2e9
_THREADS = 4  # Beagle's calls depend on the number, so it is the same on every machine


def find_beagle() -> str:
    """The command that runs Beagle."""
    if (command := shutil.which("beagle")) is None:
        raise InputError(
            "Beagle is not installed: there is no `beagle` on the PATH. Install it "
            "(apt-get install beagle), or use --impute neighbours."
        )
    return command


def fill(
    dosage: np.ndarray, chromosomes: list[np.ndarray], positions: np.ndarray, seed: int
) -> np.ndarray:
    """Beagle's calls for the markers of `chromosomes`, each a list of columns in map order.

    `dosage` and `positions` cover all markers, and `seed` is Beagle's. Beagle sees made-up names
    and alleles. It takes 1 Mb as 1 cM, so a map in cM is scaled to that, and each chromosome is one
    window, since it stops at a window with a single marker.
    """
    to_base_pairs = 1 if in_base_pairs(positions) else 1e6
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "in.vcf").open("wb") as file:
            file.write((_HEADER + "\t".join(f"s{i}" for i in range(len(dosage))) + "\n").encode())
            for number, columns in enumerate(chromosomes, 1):
                places = (positions[columns] - positions[columns[0]]) * to_base_pairs
                places = places * min(1, _LAST_POSITION / max(places[-1], 1)) + 1
                calls = np.nan_to_num(np.rint(dosage[:, columns].T), nan=3).astype(np.int8)
                for k, row in enumerate(calls):
                    site = f"{number}\t{int(places[k]) + k}\tm{columns[k]}\tA\tC\t.\t.\t.\tGT"
                    file.write(site.encode() + _CALLS[row].tobytes() + b"\n")
        options = ["gt=in.vcf", "out=out", f"seed={seed}", f"nthreads={_THREADS}", "window=2100"]
        run = subprocess.run([find_beagle(), *options], cwd=folder, capture_output=True, text=True)
        if run.returncode or not Path(folder, "out.vcf.gz").exists():
            said = " ".join((run.stderr.strip() or run.stdout.strip()).splitlines()[:3])
            raise InputError(f"Beagle failed: {said} Use --impute neighbours instead.")
        return read_vcf(Path(folder, "out.vcf.gz")).dosage
