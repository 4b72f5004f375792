"""Every feature, from the command line and from Python, with peak memory, beside a floor.

    python benchmarks/breadth.py [--sizes small paper] [--features fit cv] [--seed N] [--peers]

A new seed gives inputs that nothing was tuned to. A floor is the linear algebra that the feature's
method cannot avoid, timed in the same run on all cores; a command also pays for importing the
libraries. `--peers` goes on to the scripts that race each feature against its fastest peer.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
from peers import BAYESGP, time_call, time_command
from scipy.linalg.lapack import dpotrf

import bayesgp as bgp

TRAIT = "grain_yield"
SIZES = {  # lines, markers, environments, plots; `large` has ten times the calls and the plots
    "small": (100, 1000, 3, 300),
    "paper": (600, 2000, 4, 2400),
    "large": (1900, 6300, 13, 24_000),
}
LONG = 45  # seconds; a longer command differs little from the Python call, which is then not timed
PEERS = ("sampling", "readers", "imputation", "blues", "gwas", "table1", "multitrait")
GENOTYPES = "--genotypes data/genotypes.csv --markers data/markers.csv"
DATA = f"{GENOTYPES} --phenotypes data/phenotypes.csv"
TRIALS = f"{DATA} --trait {TRAIT}"
MODEL = f"{TRIALS} --no-residual-by-environment"
FAMILIES = ("student_t", "ordinal", "binary", "binomial", "negative_binomial", "censored")
DESIGNS = {  # the folders of inputs
    "data": {"traits": [TRAIT, "height"]},
    "fields": {"columns": 20, "trend": 1},
    "hybrids": {},
    **{name: {"family": name} for name in FAMILIES},
}
STUDY = f"""
[data]
genotypes = "data/genotypes.csv"
phenotypes = "data/phenotypes.csv"
markers = "data/markers.csv"
[grid]
trait = ["{TRAIT}", "height"]
model = ["G", "RRBLUP"]
residual_by_environment = [false]
"""


@dataclass(frozen=True)
class Feature:
    """`call` gets the dataset and the saved fit. `floor` counts the operations of `primitives`,
    which are in double precision; one in single precision counts as a half. `data` is the
    folder that the command reads in place of "data"."""

    command: str
    call: Callable[[bgp.Dataset, bgp.Fit], object]
    floor: dict[str, float]
    data: str = "data"

    def words(self, size: str) -> list[str]:
        command = self.command.replace("data/", f"{self.data}/")
        return command.format(lines=SIZES[size][0], markers=SIZES[size][1]).split()


def model(data: bgp.Dataset, name: str = "ABD") -> bgp.Model:
    return bgp.Model(data, TRAIT, name, residual_by_environment=False)


def fit_with(data: str = "data", words: str = "", **options: str) -> Feature:
    """A fit with the defaults but for some `options`, and any further `words` of the command."""
    varying = {"gaussian", "adaptive"} & {*options.values()}  # a draw factorises K and V
    words += "".join(f" --{name.replace('_', '-')} {value}" for name, value in options.items())
    return Feature(
        f"fit {TRIALS} {words}",
        lambda own, _: bgp.Model(own, TRAIT, **options).sample().lines(),
        {"gram": 1, "draws": 3} | ({"cholesky": 2000 / 2} if varying else {"likelihoods": 1 / 2}),
        data,
    )


FEATURES = {
    "fit": Feature(
        f"fit {MODEL} --model ABDxABD",
        lambda data, _: model(data, "ABDxABD").sample().lines(),
        {"gram": 1, "likelihoods": 1, "draws": 6},
    ),
    "fit G": Feature(
        f"fit {MODEL} --model G",
        lambda data, _: model(data, "G").sample().lines(),
        {"gram": 1, "eigen": 1, "draws": 4 / 2},
    ),
    "reml": Feature(
        f"reml {MODEL} --model ABDxABD",
        lambda data, _: model(data, "ABDxABD").reml().lines(),
        {
            "gram": 1,
            "cholesky": 6 * 3 / 2 + 6 * 3,
        },  # six iterations, and each term's error variances
    ),
    "predict": Feature(
        "predict fit --genotypes data/genotypes.csv",
        lambda data, fit: fit.predict(data.genotypes),
        {"gram": 3, "cholesky": 6 * 4, "draws": 6 * 1.5},
    ),
    "simulate": Feature(
        "simulate --lines {lines} --markers {markers}",
        lambda data, _: bgp.simulate(*data.genotypes.dosage.shape),
        {"read": 1},
    ),
    "qc": Feature(
        f"qc {GENOTYPES}", lambda data, _: bgp.qc(data.genotypes), {"read": 1, "gram": 1}
    ),
    "cv reml": Feature(
        f"cv {MODEL} --method reml --repeats 2",
        lambda data, _: bgp.cv(model(data), method="reml", repeats=2),
        {"gram": 1, "cholesky": 10 * 4 * 3 * 0.8**3 / 2},
    ),
    "cv": Feature(
        f"cv {MODEL} --repeats 1",
        lambda data, _: bgp.cv(model(data), repeats=1),
        {"gram": 1, "cholesky": 5 * (4 * 3 + 16 * 1.75) * 0.8**3 / 2, "likelihoods": 5 * 0.05},
    ),  # in each fold, four steps to the mode and 16 draws' moments
    "compare": Feature(
        f"compare {MODEL} --models G,GxG --ess 100",
        lambda data, _: bgp.compare(model(data), "G,GxG", ess=100),
        {"gram": 3, "cholesky": 2 * (6 * 3 + 24 * 2) / 2, "likelihoods": 2 * 0.05},
    ),  # leaving one out needs the factor's inverse, at 24 draws
    "examine": Feature(
        "examine fit --no-sensitivity",
        lambda _, fit: bgp.examine(fit, priors={}),
        {"gram": 1, "draws": 6},
    ),
    "structure": Feature(
        f"structure {MODEL} --method reml --most-pcs 3",
        lambda data, _: bgp.structure(model(data), method="reml", most_pcs=3),
        {"gram": 5, "cholesky": 4 * 6 * 3 / 2},
    ),
    "calibrate": Feature(
        f"calibrate {MODEL} --model G --simulations 20",
        lambda data, _: bgp.calibrate(model(data, "G"), simulations=20),
        {"gram": 1, "eigen": 1, "draws": 20 * 0.2 * 4 / 2},
    ),
    "study": Feature(
        "study study.toml",
        lambda *_: bgp.study("study.toml", "python-study"),
        {"gram": 4, "eigen": 4, "draws": 4 * 4 / 2},
    ),
    "blues": Feature(
        f"blues --phenotypes data/phenotypes.csv --trait {TRAIT}",
        lambda data, _: bgp.blues(data, TRAIT),
        {"cholesky": 3},  # the BLUEs' full covariance
    ),
    "gwas": Feature(
        f"gwas {MODEL}",
        lambda data, _: bgp.gwas(data, TRAIT, residual_by_environment=False),
        {"gram": 2, "cholesky": 6 * 3 / 2},
    ),
    "training-set": Feature(
        f"training-set {GENOTYPES} --size 50",
        lambda data, _: bgp.training_set(data, 50),
        {"gram": 1, "cholesky": 10, "draws": 11 / 2},
    ),
    "experiment": Feature(
        f"experiment {TRIALS} --sets 3 --set-size 20 --sizes 30,60",
        lambda data, _: bgp.experiment(data, TRAIT, sets=3, set_size=20, sizes="30,60"),
        {"gram": 1, "eigen": 1},
    ),
    "select": Feature("select fit", lambda _, fit: bgp.select(fit), {"sort": 4}),
    "crosses": Feature("crosses fit", lambda _, fit: bgp.crosses(fit), {"gram": 4, "cholesky": 3}),
    "correlations": Feature(
        f"correlations {DATA} --traits {TRAIT},height",
        lambda data, _: bgp.correlations(data, [TRAIT, "height"]),
        {"gram": 1, "eigen": 1, "draws": 6},
    ),
    "fit trials": fit_with(),
    "fit fields": fit_with("fields"),
    "fit gaussian": fit_with(terms="gaussian"),
    "fit adaptive": fit_with(model="adaptive"),
    "fit dominance": fit_with("hybrids", "--pedigree data/pedigree.csv", terms="dominance"),
    "fit factors": fit_with(marker_by_environment="factors"),
    **{f"fit {name}": fit_with(name, family=name) for name in FAMILIES},
    "cv trials": Feature(
        f"cv {TRIALS} --repeats 1",
        lambda data, _: bgp.cv(bgp.Model(data, TRAIT), repeats=1),
        {"gram": 1, "cholesky": 5 * 7 * 3 * 0.8**3, "likelihoods": 5 * 0.1 / 2},
    ),
    "blues fields": Feature(
        f"blues --phenotypes data/phenotypes.csv --trait {TRAIT}",
        lambda data, _: bgp.blues(data, TRAIT),
        {"cholesky": 7 * 3},
        "fields",
    ),
    "gwas pairs": Feature(
        f"gwas {TRIALS} --pairs",
        lambda data, _: bgp.gwas(data, TRAIT, pairs=True),
        {"gram": 4, "cholesky": 7 * 3},
    ),
}


def primitives(lines: int, markers: int) -> dict[str, float]:
    """Seconds for each operation that a floor counts. `draws`, `sort` and the `likelihoods` of six
    kernels are of 1,000 draws."""
    rng = np.random.default_rng(0)
    scores, draws = rng.normal(size=(lines, markers)), rng.normal(size=(1000, lines))
    kernel = scores @ scores.T + np.eye(lines)
    operations = {
        "gram": lambda: scores @ scores.T,
        "eigen": lambda: np.linalg.eigh(kernel),
        "draws": lambda: draws @ kernel,
        "sort": lambda: np.argsort(draws),
        "read": lambda: pyarrow.csv.read_csv("data/genotypes.csv"),
        "cholesky": lambda: dpotrf(kernel.T, lower=1, clean=0),
    }
    seconds = {name: time_call(operation, repeats=3)[0] for name, operation in operations.items()}
    iterative = 3 * 7 * seconds["draws"]  # three steps of one system, with seven matrices
    return seconds | {"likelihoods": min(1000 * seconds["cholesky"], iterative) / 2}


def time_python(name: str) -> None:
    """In a process of its own, so that the peak memory is this feature's."""
    for public in bgp.__all__:
        getattr(bgp, public)
    folder = Path(FEATURES[name].data)
    files = (folder / f"{role}.csv" for role in ("genotypes", "phenotypes", "markers"))
    data = bgp.Dataset(
        *files, pedigree=folder / "pedigree.csv" if folder.name == "hybrids" else None
    )
    fit = bgp.load("fit")
    print(time_call(lambda: FEATURES[name].call(data, fit))[0])


def make_inputs(folder: str, size: str, seed: int) -> None:
    lines, markers, environments, plots = SIZES[size]
    population = bgp.simulate(
        lines, markers, environments=environments, plots=plots, epistasis=0.2, missing=0.02,
        seed=seed, **DESIGNS[folder],
    )  # fmt: skip
    population.save(folder)
    if folder == "hybrids":  # every line gives way to its cross with one of ten testers
        names, plots = population.genotypes["line"], population.phenotypes
        crosses = {
            "line": "F1 " + names,
            "parent1": names,
            "parent2": np.resize(names[:-11:-1], lines),
        }
        pd.DataFrame(crosses)[:-10].assign(type="hybrid").to_csv(
            "hybrids/pedigree.csv", index=False
        )
        plots = plots.assign(
            line=plots["line"].mask(plots["line"].isin(names[:-10]), "F1 " + plots["line"])
        )
        plots.to_csv("hybrids/phenotypes.csv", index=False)


def prepare(size: str, names: list[str], seed: int) -> None:
    """Write all that the features of these `names` read, in the current folder."""
    for folder in {"data", *(FEATURES[name].data for name in names)}:
        make_inputs(folder, size, seed)
    Path("study.toml").write_text(STUDY)


def time_size(size: str, names: list[str], seed: int) -> None:
    lines, markers, _, plots = SIZES[size]
    prepare(size, names, seed)
    seconds = primitives(lines, markers)
    print(f"\n{size}: {lines:,} lines × {markers:,} markers, {plots:,} plots")
    print("| Feature | Command, s | MiB | Python, s | MiB | Floor, s |\n|---|--:|--:|--:|--:|--:|")
    for name in dict.fromkeys(["fit", *names]):
        feature = FEATURES[name]
        command = time_command([*BAYESGP, *feature.words(size), "--out", name])
        of_python = " | "
        if command.seconds < LONG:
            python = time_command([sys.executable, Path(__file__).absolute(), "--python", name])
            of_python = f"{float(python.stdout.split()[-1]):.2f} | {python.peak_mib:.0f}"
        floor = sum(count * seconds[operation] for operation, count in feature.floor.items())
        print(
            f"| {name} | {command.seconds:.1f} | {command.peak_mib:.0f} | {of_python} | "
            f"{floor:.2f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=list(FEATURES))
    parser.add_argument("--seed", type=int, default=77)
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--python", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.python:
        return time_python(options.python)
    for words in (["--help"], ["fit", "--help"], ["fit", "--no-such-option"]):
        seconds, _ = time_call(
            lambda w=words: subprocess.run([*BAYESGP, *w], capture_output=True), 3
        )
        print(f"bayesgp {' '.join(words)}: {seconds:.2f} s")
    libraries = [sys.executable, "-c", "import pandas, scipy.linalg, xarray, matplotlib.figure"]
    print(
        f"importing the libraries: {min(time_command(libraries).seconds for _ in range(3)):.2f} s"
    )
    for size in options.sizes:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            time_size(size, options.features, options.seed)
    for script in PEERS * options.peers:
        subprocess.run([sys.executable, Path(__file__).with_name(f"{script}.py")], check=True)


if __name__ == "__main__":
    main()
