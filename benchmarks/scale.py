"""The largest jobs, each as a whole command, with its peak memory.

python benchmarks/scale.py [CASE ...]    the functions in CASES; by default all, which takes an hour
"""

import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import ModuleType
from unittest.mock import patch

import numpy as np
import pandas as pd
from peers import BAYESGP, Timing, time_call, time_command
from scipy.linalg.lapack import dpotrf

import bayesgp as bgp
from bayesgp.folders import read_run
from bayesgp.inference import posterior
from bayesgp.io.writing import write_table
from bayesgp.model import layout
from bayesgp.solvers import iterative as solver
from bayesgp.solvers import mixed

SCRATCH = tempfile.TemporaryDirectory()
TRAIT, ONE_RESIDUAL = "grain_yield", "--no-residual-by-environment"
REPLICATED = {"environments": 20, "replicates": 2, "line_by_environment": 0.3}
UNEQUAL = {"scale_spread": 0.3, "error_spread": 0.5}
HOME = Path(SCRATCH.name)


def fit(folder: Path, *more: object, out: str = "fit", command: str = "fit") -> Timing:
    options = [
        word
        for n in ("genotypes", "phenotypes", "markers")
        for word in (f"--{n}", folder / f"{n}.csv")
    ]
    return time_command([*BAYESGP, command, *options, "--trait", TRAIT, "--out", HOME / out, *more])


def simulated(lines: int, markers: int, **options: object) -> Path:
    bgp.simulate(lines, markers, seed=8, **{"environments": 1} | options).save(HOME / "data")
    return HOME / "data"


def show(label: str, timing: Timing) -> None:
    print(f"  {label}: {timing.seconds:.1f} s, {timing.peak_mib:,.0f} MiB", flush=True)


def five_thousand() -> None:
    matrix = np.asfortranarray(np.eye(5000) + 0.5)
    cholesky = time_call(lambda: dpotrf(matrix, lower=1, clean=0), repeats=3)[0]
    timing = fit(simulated(5000, 11604, epistasis=0.25), "--model", "ABDxABD")
    ess = pd.read_csv(HOME / "fit/variances.csv")["ess"].min()
    show("ABDxABD", timing)
    print(f"  {read_run(HOME / 'fit')['sampling']}")
    print(
        f"  ESS {ess:.0f}, each {timing.seconds / ess / cholesky:.2f} Choleskys of {cholesky:.2f} s"
    )


def ten_thousand() -> None:
    show("ABDxABD", fit(simulated(10000, 11604, epistasis=0.25), "--model", "ABDxABD"))


def both_ways(build: Callable[[], bgp.Model], module: ModuleType, threshold: str) -> bgp.Fit:
    """Sample without a fast path and then with it, under other seeds, and compare the results."""
    tables = []
    for label, least in (("without", np.inf), ("with", 0)):
        with patch.object(module, threshold, least):
            seconds, found = time_call(partial(build().sample, len(tables), progress=False))
        tables.append((found.variances(), found.lines("total")))
        ess, accepted = found.variances()["ess"].min(), found.sampling["acceptance"]
        print(f"  {label}: {seconds:.1f} s, ESS {ess:.0f}, {accepted:.2f} accepted")
    error = np.sqrt(sum(1 / variances["ess"].min() for variances, _ in tables))
    for name, first, second in zip(("variances", "lines"), *tables, strict=True):
        means = (second["mean"] - first["mean"]) / first["sd"] / error
        sds = (second["sd"] / first["sd"] - 1) / error * np.sqrt(2)
        sizes = [np.sqrt(np.mean(gaps**2)) for gaps in (means, sds)]
        print(f"    {name}: means {sizes[0]:.2f}, SDs {sizes[1]:.2f} Monte Carlo errors apart")
    first, second = (variances for variances, _ in tables)
    print(f"    REML: {max(abs(first['reml'] - second['reml']) / first['reml_se']):.1g} SEs apart")
    return found


def iterative() -> None:
    """The same posterior with and without iterative solves, and the noise of their estimate."""
    for lines in (1000, 2000):
        data = bgp.simulate(lines, 6000, environments=1, epistasis=0.25, seed=9).dataset()
        found = both_ways(partial(bgp.Model, data, TRAIT, "ABDxABD"), posterior, "_ITERATIVE_FROM")
        exact = [*map(found.model.log_likelihood, found.draws("variance")[::10])]
        noise = np.std(found.draws("loglik", "sample_stats")[::10] - exact)
        print(f"    noise in the log-likelihood {noise:.3f}; {found.sampling}")
        print(f"    error from the directions {error_of_directions(found):.4f}")


def error_of_directions(found: bgp.Fit) -> float:
    """The SD, over some draws, of what estimating tr(E²) adds to the log-likelihood."""
    model, logliks = found.model, []
    thetas = found.draws("variance")[::10] / model.variance_unit
    kernels = [model.layout.unit_kernel(term, np.float32) for term in model.layout.kernel_terms]
    for count in (solver._DIRECTIONS, len(kernels[0])):
        with patch.object(solver, "_DIRECTIONS", count):
            own = solver.IterativeLikelihood(model.dense.single, kernels, thetas.mean(0), thetas)
        logliks.append(own.log_likelihoods(thetas, np.random.default_rng(0)))
    return float(np.std(np.subtract(*logliks)))


def one_kernel() -> None:
    """The same for a band, and among the markers with one residual and with trials that differ."""
    data = bgp.simulate(4000, 6000, environments=1, seed=9).dataset()
    both_ways(partial(bgp.Model, data, TRAIT, "G"), mixed, "_BANDED_FROM")
    data = bgp.simulate(3000, 1500, plots=9000, seed=9, **UNEQUAL | REPLICATED).dataset()
    for options in ({"residual_by_environment": False}, {}):
        both_ways(partial(bgp.Model, data, TRAIT, "G", **options), layout, "THIN_FROM")


def many_lines() -> None:
    for markers in (2500, 5000):
        data = simulated(15000, markers)
        show(f"G, 15,000 lines, {markers:,} markers", fit(data, "--model", "G"))
        show("  by REML", fit(data, "--model", "G", command="reml", out="reml"))
        command = ["predict", HOME / "fit", "--genotypes", data / "genotypes.csv"]
        show("  predict as many", time_command([*BAYESGP, *command, "--out", HOME / "new"]))


def many_lines_in_trials() -> None:
    data = simulated(10000, 5000, plots=60_000, **REPLICATED)
    show("G, 10,000 lines, 60,000 plots", fit(data, "--model", "G"))
    show("  with one residual", fit(data, "--model", "G", ONE_RESIDUAL))


def national() -> None:
    data = simulated(50000, 10000, environments=100, plots=100_000, **UNEQUAL)
    show("G, 50,000 lines, 100,000 plots", fit(data, "--model", "G"))
    lines = pd.read_csv(HOME / "fit/lines.csv").query("term == 'total'").set_index("line")
    truth = (
        pd.read_csv(data / "truth_lines.csv").query("term == 'total'").set_index("line")["value"]
    )
    truth = truth[lines.index] - truth[lines.index].mean()
    squares = ((truth - lines["mean"]) / lines["sd"]) ** 2
    covered = truth.between(lines["lower"], lines["upper"]).mean()
    print(f"  covered {covered:.3f}, mean squared z {squares.mean():.2f}")
    print(pd.read_csv(HOME / "fit/variances.csv"), read_run(HOME / "fit")["sampling"])


def many_lines_and_markers() -> None:
    for markers in (20_000, 40_000):
        show(
            f"G, 15,000 lines, {markers:,} markers", fit(simulated(15000, markers), "--model", "G")
        )


def many_plots() -> None:
    for plots in (50_000, 200_000):
        data = simulated(
            2000, 5000, environments=100, replicates=2, plots=plots, line_by_environment=0.3
        )
        show(f"G, 2,000 lines, {plots:,} plots", fit(data, "--model", "G", ONE_RESIDUAL))


def many_markers() -> None:
    for markers in (25_000, 50_000, 100_000):
        show(f"G, 2,000 lines, {markers:,} markers", fit(simulated(2000, markers), "--model", "G"))


def predict() -> None:
    population = bgp.simulate(51_000, 5000, environments=1, unphenotyped=50_000, epistasis=0.25)
    trained = population.genotypes["line"].isin(population.phenotypes["line"])
    data = bgp.Dataset(population.genotypes[trained], population.phenotypes, population.markers)
    bgp.Model(data, "grain_yield", "ABDxABD").sample().save(HOME / "trained", report=False)
    for count in (5000, 15_000, 50_000):
        write_table(population.genotypes[~trained][:count], HOME / "new.csv")
        command = [
            "predict",
            HOME / "trained",
            "--genotypes",
            HOME / "new.csv",
            "--out",
            HOME / "new",
        ]
        show(f"{count:,} new lines", time_command([*BAYESGP, *command]))


def together() -> None:
    data = simulated(1000, 5000, epistasis=0.25)
    show("one fit", fit(data, "--model", "ABDxABD"))
    with ThreadPoolExecutor(2) as pool:
        for timing in pool.map(lambda out: fit(data, "--model", "ABDxABD", out=out), "ab"):
            show("one of two at once", timing)


CASES = (
    five_thousand,
    ten_thousand,
    iterative,
    one_kernel,
    many_lines,
    many_lines_in_trials,
    national,
    many_lines_and_markers,
    many_plots,
    many_markers,
    predict,
    together,
)

if __name__ == "__main__":
    cases = {case.__name__: case for case in CASES}
    for chosen in sys.argv[1:] or cases:
        print(chosen, flush=True)
        cases[chosen]()
