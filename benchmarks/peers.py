"""What the benchmarks share: running an R peer on our data, and timing a command.

An R script run by `run_r` has three functions:

    input("M")               what Python passed as M: a numeric array, a data frame or a string
    output("p", value)       hand back a numeric vector or matrix, or a data frame
    clock("seconds", expr)   the value of expr; its elapsed time is handed back
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
BAYESGP = [sys.executable, "-m", "bayesgp"]

# An array travels as doubles: its number of dimensions, its shape, then its values by column.
_PRELUDE = """
.folder <- commandArgs(TRUE)[1]
.path <- function(...) file.path(.folder, paste0(...))
input <- function(name) {
  if (file.exists(.path(name, ".csv"))) return(read.csv(.path(name, ".csv"), check.names = FALSE))
  if (file.exists(.path(name, ".txt"))) return(readLines(.path(name, ".txt"), warn = FALSE))
  file <- file(.path(name, ".bin"), "rb")
  on.exit(close(file))
  shape <- readBin(file, "double", readBin(file, "double"))
  values <- readBin(file, "double", prod(shape))
  if (length(shape) > 1) dim(values) <- shape
  values
}
output <- function(name, value) {
  if (is.data.frame(value)) return(write.csv(value, .path("out/", name, ".csv"), row.names = FALSE))
  shape <- if (is.null(dim(value))) length(value) else dim(value)
  writeBin(as.double(c(length(shape), shape, value)), .path("out/", name, ".bin"))
}
clock <- function(name, expr) {
  start <- Sys.time()
  force(expr)
  output(name, as.numeric(Sys.time() - start, units = "secs"))
  invisible(expr)
}
source(commandArgs(TRUE)[2])
"""

# A child's peak memory starts from its parent's, so a small process stands between the two.
_STOPWATCH = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print("", time.perf_counter() - start, usage.ru_maxrss, file=sys.stderr)
sys.exit(status != 0)
"""


@dataclass(frozen=True)
class Timing:
    """A finished command."""

    seconds: float
    peak_mib: float
    stdout: str


def rscript() -> str:
    """The path of Rscript."""
    if found := shutil.which("Rscript"):
        return found
    raise SystemExit(
        "Rscript is not on PATH. Install the peers, and add DIR/bin to PATH:\n  micromamba create "
        "-p DIR -c conda-forge r-base=4.5 r-bglr r-rrblup r-gaston r-lme4 r-coda"
    )


def time_command(command: Sequence[object], env: dict[str, str] | None = None) -> Timing:
    """Run a command to its end, with `env` added to the environment; stop if it fails."""
    words = [str(word) for word in command]
    done = subprocess.run(
        [sys.executable, "-S", "-c", _STOPWATCH, *words],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
    )
    if done.returncode:
        raise SystemExit(f"{' '.join(words)} failed:\n{done.stderr}")
    seconds, peak = map(float, done.stderr.split()[-2:])
    return Timing(seconds, peak / (2**20 if sys.platform == "darwin" else 2**10), done.stdout)


def time_call[T](work: Callable[[], T], repeats: int = 1) -> tuple[float, T]:
    """The shortest of some runs of a function, in seconds, and its last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def run_r(script: str | Path, env: dict[str, str] | None = None, **inputs: object) -> dict:
    """Run an R script of this folder on `inputs`, in a scratch folder, and return its outputs.

    An output of one number is a float. The key "process" holds the `Timing` of all of Rscript.
    """
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "out").mkdir()
        (folder / "prelude.R").write_text(f"setwd(commandArgs(TRUE)[1])\n{_PRELUDE}")
        for name, value in inputs.items():
            _hand_over(folder, name, value)
        script = Path(__file__).absolute().parent / script
        timing = time_command([rscript(), folder / "prelude.R", folder, script], env)
        results = {file.stem: _take_back(file) for file in (folder / "out").iterdir()}
    return results | {"process": timing}


def _hand_over(folder: Path, name: str, value: object) -> None:
    if isinstance(value, pd.DataFrame):
        value.to_csv(folder / f"{name}.csv", index=False)
    elif isinstance(value, str | Path):
        (folder / f"{name}.txt").write_text(str(value))
    else:
        array = np.atleast_1d(np.asarray(value, dtype=float))
        np.r_[array.ndim, array.shape, array.ravel(order="F")].tofile(folder / f"{name}.bin")


def _take_back(file: Path) -> pd.DataFrame | np.ndarray | float:
    if file.suffix == ".csv":
        return pd.read_csv(file)
    raw = np.fromfile(file)
    start = 1 + int(raw[0])
    array = raw[start:].reshape(raw[1:start].astype(int), order="F")
    return array.item() if array.shape == (1,) else array
