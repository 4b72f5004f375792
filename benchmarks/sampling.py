"""Effective draws per second against BGLR and plain PyMC, and REML against gaston.

    python benchmarks/sampling.py [wgy paper report plots single nuts reml]

A rate is the bulk ESS of the worst variance, over all chains, divided by wall time. Ours includes
everything; BGLR's leaves out its set-up and burn-in.
"""

import runpy
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from peers import BAYESGP, ROOT, SHARED, run_r, time_call, time_command

import bayesgp as bgp
from bayesgp import cores
from bayesgp.inference.diagnostics import ess_bulk

TRAIT = "grain_yield"
SCRATCH = tempfile.TemporaryDirectory()
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


@cache
def files(name: str) -> dict[str, Path]:
    """W-GY with its reconstructed map, or 1,447 simulated lines with one record or 8,692 plots."""
    if name == "wgy":
        folder, genotypes = SHARED / "data/wgy", "genotypes.csv.gz"
    else:
        folder, genotypes = Path(SCRATCH.name, name), "genotypes.csv"
        trials = {"environments": 26, "plots": 8692} if name == "plots" else {"environments": 1}
        bgp.simulate(1447, 11604, epistasis=0.25, seed=2019, **trials).save(folder)
    return {"genotypes": folder / genotypes} | {
        n: folder / f"{n}.csv" for n in ("phenotypes", "markers")
    }


def model_of(name: str, model: str = "ABDxABD", **options: object) -> bgp.Model:
    return bgp.Model(dataset(name), TRAIT, model, "E1", **options)


@cache
def dataset(name: str) -> bgp.Dataset:
    return bgp.Dataset(**files(name))


def kernels_and_response(model: bgp.Model) -> dict[str, np.ndarray]:
    kernels = [model.layout.unit_kernel(term) for term in model.layout.kernel_terms]
    return {"K": np.stack(kernels, axis=2), "y": model.records.table["value"].to_numpy()}


def run_bglr(model: bgp.Model, iterations: int, burn: int = 500) -> dict:
    """BGLR's output, with `draws` as chains × draws × variances."""
    inputs, ridge = kernels_and_response(model), model.name == "RRBLUP"
    if ridge:
        inputs["K"] = model.terms[0].scores(model.genome.sets, model.genome.own)
    found = run_r(
        "bglr.R",
        ONE_THREAD,
        iterations=iterations,
        burn=burn,
        ridge=ridge,
        ordinal=model.spec.family == "ordinal",
        chains=cores.available(),
        **inputs,
    )
    return found | {"draws": np.moveaxis(found["draws"], 2, 0)}


def bglr_rate(model: bgp.Model, iterations: int) -> float:
    found = run_bglr(model, iterations)
    ess = ess_bulk(found["draws"]).min()
    print(
        f"  BGLR: ESS {ess:.0f} in {found['seconds']:.1f} s = {ess / found['seconds']:.3g} a second"
    )
    return ess / found["seconds"]


def command(name: str, seeds: int, *more: str) -> tuple[float, float]:
    """The whole `fit` command: its rate over some seeds, and its mean seconds."""
    out, total_ess, seconds, peak = Path(SCRATCH.name, "out"), 0.0, 0.0, 0.0
    options = [word for role, path in files(name).items() for word in (f"--{role}", path)]
    options += [
        "--trait",
        TRAIT,
        "--model",
        "ABDxABD",
        "--out",
        out,
        *["--environment", "E1"] * (name == "wgy"),
    ]
    for seed in range(1, seeds + 1):
        timing = time_command([*BAYESGP, "fit", *options, "--seed", seed, *more])
        total_ess += pd.read_csv(out / "variances.csv")["ess"].min()
        seconds, peak = seconds + timing.seconds, max(peak, timing.peak_mib)
    rate = total_ess / seconds
    print(f"  bayesgp fit, {name}: {seconds / seeds:.1f} s, {rate:.3g} a second, {peak:.0f} MiB")
    return rate, seconds / seeds


def wgy() -> None:
    print(f"  ratio {command('wgy', 6)[0] / bglr_rate(model_of('wgy'), 12_000):.0f}")


def paper() -> None:
    print(f"  ratio {command('paper', 2)[0] / bglr_rate(model_of('paper'), 5_000):.0f}")


def report() -> None:
    gaps = [command("wgy", 1)[1] - command("wgy", 1, "--no-report")[1] for _ in range(4)]
    print(f"  the report adds {np.mean(gaps):.1f} s")


def plots() -> None:
    seconds = command("plots", 1, "--no-residual-by-environment")[1]
    print(f"  ratio {seconds / command('paper', 1)[1]:.2f}")


def single() -> None:
    for name in ("G", "RRBLUP"):
        model_of("wgy", name).sample(progress=False)  # imports
        runs = [
            time_call(lambda n=name, s=s: model_of("wgy", n).sample(s, progress=False).variances())
            for s in range(20)
        ]
        seconds = sum(took for took, _ in runs)
        rate = sum(table["ess"].min() for _, table in runs) / seconds
        print(f"  {name}, building and sampling: {seconds / len(runs):.2f} s, {rate:.0f} a second")
        print(f"  ratio {rate / bglr_rate(model_of('wgy', name), 15_000):.0f}")


def nuts() -> None:
    import pymc as pm

    model = model_of("wgy")
    seconds, fit = time_call(lambda: model.sample(sampler="nuts", progress=False))
    ours = fit.variances()["ess"].min() / seconds
    print(f"  sampler='nuts': {seconds:.0f} s, {ours:.3g} a second")
    print(fit)
    genotypes, used = model.genome.genotypes, model.genome.coding.columns
    y = model.records.table["value"].to_numpy()
    plain = runpy.run_path(str(ROOT / "models/abdxabd.py"))["build"](
        genotypes.dosage[:, used].astype(float),
        y,
        np.ones((len(y), 1)),
        genotypes.markers["subgenome"].to_numpy()[used],
    )
    with cores.one_blas_thread():
        seconds, trace = time_call(
            lambda: pm.sample(
                400,
                tune=150,
                chains=cores.available(),
                model=plain,
                random_seed=1,
                progressbar=False,
            )
        )
    theirs = ess_bulk(trace["posterior"]["variance"].values).min() / seconds
    print(
        f"  models/abdxabd.py: {seconds:.0f} s, {theirs:.3g} a second\n  ratio {ours / theirs:.1f}"
    )


def reml() -> None:
    for name in ("wgy", "paper"):
        model = model_of(name)
        seconds, found = time_call(lambda m=model: m.with_records(m.source).reml(), repeats=3)
        peer = run_r("reml.R", **kernels_and_response(model))
        gap = abs(found.estimates - peer["variances"]).max() / found.estimates.sum()
        print(
            f"  {name}: {seconds:.3f} s, gaston {peer['seconds']:.3f} s, "
            f"ratio {peer['seconds'] / seconds:.1f}; estimates differ by {gap:.0e} of the total"
        )


CASES = {case.__name__: case for case in (wgy, paper, report, plots, single, nuts, reml)}

if __name__ == "__main__":
    for chosen in sys.argv[1:] or CASES:
        print(chosen, flush=True)
        CASES[chosen]()
