"""One-stage models of unequal trials: exactness, calibration, gain and time.

    python benchmarks/trials.py dense | heritability | calibration [SIMULATIONS] | gain | nuts |
    time | real

`time` runs `fit` on 1,447 lines in 26 trials, with and without fields, beside the plain model.
`real` times default fits of real trials from Python.
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from peers import SHARED, time_call

import bayesgp as bgp
from bayesgp.inference.mode import difference_steps, slope_from
from bayesgp.inference.trials.whole_prior import WholePrior
from bayesgp.results.trials import pooled_draws

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests import dense_trials

TRAIT = "grain_yield"


def real(name: str) -> bgp.Dataset:
    folder = SHARED / "data" / name
    genotypes = next(folder.glob("genotypes.*"))
    return bgp.Dataset(genotypes, folder / "phenotypes.csv", folder / "markers.csv")


def dense(count: int = 30) -> None:
    """The lines' values beside the dense model's at the same draws. The draws themselves must give
    the log posterior a mean slope of zero, and a mean of -1 for slope × distance from the
    centre."""
    model = bgp.Model(real("t3_srw"), TRAIT, "G")
    fit = model.sample(ess=200, progress=False)
    print(fit, fit.trials().round(2), fit.heritability(), fit.sampling, sep="\n")
    draws, prior = pooled_draws(fit.idata), WholePrior(model)
    scales = np.array([term.scale for term in model.terms])
    draws["point"] = np.log(draws["variances"] * scales / model.variance_unit)
    points, chosen = prior.points(draws), np.linspace(0, len(draws["point"]) - 1, count).astype(int)
    means, variances, gaps = [], [], []
    for draw in chosen:
        own = dense_trials.by_trial(model, draws["trial_parameter"][draw])
        mean, errors, loglik = dense_trials.line_values(model, draws["variances"][draw], own)
        means.append(mean), variances.append(errors.diagonal())
        psi = prior(points[[draw]])[1][0]
        gaps.append(prior.marginal.value(psi) + prior.marginal.loglik_shift - loglik)
    lines, sds = fit.lines("total"), np.sqrt(np.mean(variances, axis=0) + np.var(means, axis=0))
    z = (lines["mean"] - np.mean(means, axis=0)) / sds
    print(f"log-likelihood, largest gap {np.abs(gaps).max():.1e}")
    print(
        f"line means, in posterior SDs: RMS {np.sqrt(np.mean(z**2)):.3f}, most {abs(z).max():.3f}"
    )
    print("SD over dense SD", np.quantile(lines["sd"] / sds, [0, 0.5, 1]).round(3))
    chosen, slopes = np.arange(0, len(points), 2), []
    for point in points[chosen]:
        log_priors, psis = prior(point + difference_steps(len(point)))
        slopes.append(slope_from(log_priors + psis @ prior.marginal.derivatives(psis[0]).gradient))
    products = (points[chosen] - points.mean(axis=0)) * slopes + 1
    for name, own in {"slopes": np.array(slopes), "slope × distance + 1": products}.items():
        z = own.mean(axis=0) / own.std(axis=0) * np.sqrt(len(own))
        print(f"{len(z)} {name}, in SEs: RMS {np.sqrt(np.mean(z**2)):.2f}, most {max(abs(z)):.2f}")
    plain = model.with_options(residual_by_environment=False).reml().blups()
    print(f"correlation with the plain model's BLUPs {np.corrcoef(plain, lines['mean'])[0, 1]:.3f}")


def heritability() -> None:
    for name, trait in (("nc_srw_dh", "don"), ("nc_srw_dh", "plant_height")):
        data = real(name)
        model = bgp.Model(data, trait, "G")
        found = {
            "fit": model.sample(ess=200, progress=False).heritability()["mean"][0],
            "reml": model.reml().heritability,
            "blues": bgp.blues(data, trait).heritability["heritability"][0],
            "plain reml": model.with_options(residual_by_environment=False).reml().heritability,
        }
        print(name, trait, {route: round(float(own), 2) for route, own in found.items()})


def calibration(simulations: str = "100") -> None:
    """Truths from the PyMC model's prior, which makes the trials unequal."""
    designs = {
        "plain": {"environments": 4},
        "fields": {"environments": 2, "replicates": 2, "columns": 6, "trend": 1},
    }
    for name, design in designs.items():
        sim = bgp.simulate(30, 210, **design)
        model = bgp.Model(
            bgp.Dataset(sim.genotypes.iloc[2:], sim.phenotypes, sim.markers), TRAIT, "G"
        )
        result = bgp.calibrate(
            model,
            simulations=int(simulations) // design.get("replicates", 1),
            ess=100,
            progress=False,
        )
        table = result.coverage.query("level == 0.95").drop(columns="level")
        print(name, "passed" if result.passed else "FAILED", f"{result.failures} did not converge")
        print(table.round(3).to_string(index=False), f"least p {result.uniformity['p'].min():.3f}")


def gain(repeats: int = 20) -> None:
    """The accuracy of REML's BLUPs, and the plain model's."""
    designs = {"equal": {}, "unequal": {"scale_spread": 0.7}, "fields": {"columns": 10, "trend": 1}}
    for name, design in designs.items():
        found = []
        for seed in range(repeats):
            sim = bgp.simulate(100, 420, environments=4, seed=seed, **design)
            model = bgp.Model(sim.dataset(), TRAIT, "G")
            both = model, model.with_options(residual_by_environment=False)
            truth = sim.truth.values()
            found.append([own.reml().blups().corr(truth) for own in both])
        table = pd.DataFrame(found, columns=["default", "plain"]).eval("gain = default - plain")
        print(name, table.mean().round(4).to_dict(), f"± {table['gain'].sem():.4f}")


def nuts() -> None:
    """The two samplers on one small trial with replicates."""
    model = bgp.Model(bgp.simulate(24, 105, environments=1, replicates=2).dataset(), TRAIT, "G")
    for sampler in ("auto", "nuts"):
        print(model.sample(sampler=sampler, ess=100, progress=False))


def timed() -> None:
    for name, design in {"no layout": {}, "fields": {"columns": 18, "trend": 1}}.items():
        with tempfile.TemporaryDirectory() as folder:
            bgp.simulate(1447, 11604, environments=26, plots=8692, seed=2019, **design).save(folder)
            files = [
                f"--{role}={folder}/{role}.csv" for role in ("genotypes", "phenotypes", "markers")
            ]
            command = [
                sys.executable,
                "-m",
                "bayesgp",
                "fit",
                *files,
                f"--trait={TRAIT}",
                f"--out={folder}/fit",
            ]
            for options in ([], ["--no-residual-by-environment"]):
                began = time.perf_counter()
                subprocess.run([*command, *options], check=True, capture_output=True)
                print(name, *options, f"{time.perf_counter() - began:.1f} s")


def timed_real() -> None:
    for name, trait, kind in (
        ("nc_srw_dh", "heading_date", "G"),
        ("t3_kansas", TRAIT, "G"),
        ("t3_srw", TRAIT, "G"),
        ("nc_srw_dh", "heading_date", "adaptive"),
    ):
        seconds, fit = time_call(partial(bgp.Model(real(name), trait, kind).sample, progress=False))
        print(name, kind, f"{seconds:.1f} s", fit.variances()["ess"].round().tolist(), flush=True)


if __name__ == "__main__":
    cases = {
        "dense": dense,
        "heritability": heritability,
        "calibration": calibration,
        "gain": gain,
        "nuts": nuts,
        "time": timed,
        "real": timed_real,
    }
    cases[sys.argv[1]](*sys.argv[2:])
