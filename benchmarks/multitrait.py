"""Several traits and environments: speed against BGLR, accuracy on W-GY, and coverage.

    python benchmarks/multitrait.py [speed masked coverage coverage-all]
    python benchmarks/multitrait.py [errors-t3_srw errors-replicated errors-single errors-long]

A rate is the bulk ESS of the worst variance or covariance, divided by wall time. Ours includes
building the model, REML and the draws of line values, and for the command also its imports, files
and report. BGLR's leaves out its set-up and burn-in.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from peers import BAYESGP, SHARED, run_r, time_call, time_command
from sampling import ONE_THREAD, SCRATCH, TRAIT, dataset, files

import bayesgp as bgp
from bayesgp import cores
from bayesgp.inference.diagnostics import ess_bulk
from bayesgp.model.generate import draw_records


def speed() -> None:
    """W-GY's four environments as traits."""
    out = Path(SCRATCH.name, "joint")
    options = [word for role, path in files("wgy").items() for word in (f"--{role}", path)]
    options += ["--traits", TRAIT, "--environments", "all", "--out", out]
    timing = time_command([*BAYESGP, "correlations", *options])
    whole = pd.read_csv(out / "covariances.csv")["ess"].min() / timing.seconds
    print(f"  command: {timing.seconds:.1f} s, {whole:.3g} a second, {timing.peak_mib:.0f} MiB")
    joint = partial(bgp.correlations, dataset("wgy"), TRAIT, environments="all")
    joint(ess=50)  # imports
    runs = [time_call(partial(joint, seed=seed)) for seed in (1, 2, 3)]
    seconds = sum(took for took, _ in runs)
    ours = sum(fit.covariances()["ess"].min() for _, fit in runs) / seconds
    print(f"  from Python: {seconds / 3:.1f} s, {ours:.3g} a second")
    model = bgp.MultiTraitModel(dataset("wgy"), TRAIT, environments="all")
    y, kernel = model.table["value"].to_numpy().reshape(-1, 4), model.likelihood.kernels[0]
    sizes = {"iterations": 10_000, "burn": 500, "chains": cores.available()}
    found = run_r("multitrait.R", ONE_THREAD, Y=y, K=kernel, **sizes)
    ess = ess_bulk(np.moveaxis(found["draws"], 2, 0)).min()
    theirs = ess / found["seconds"]
    print(f"  BGLR: ESS {ess:.0f} in {found['seconds']:.1f} s = {theirs:.3g} a second")
    print(f"  ratio {ours / theirs:.1f}, or {whole / theirs:.1f} for the command")


def masked(repeats: int = 4) -> None:
    """Each line loses one environment, at random. Accuracy is the correlation with what was lost,
    within each environment."""
    genotypes, rows = dataset("wgy").genotypes, []
    table = pd.read_csv(files("wgy")["phenotypes"], dtype={"line": str})
    for seed in range(repeats):
        lost = table.groupby("line").sample(1, random_state=seed)
        data = bgp.Dataset(genotypes, table.drop(lost.index))
        fit = bgp.correlations(data, TRAIT, environments="all", seed=seed, ess=100)
        joint = fit.untested().set_index(["environment", "line"])
        for place, held in lost.groupby("environment"):
            truth = held.set_index("line")[TRAIT]
            own = joint.loc[place].loc[truth.index]
            guesses = {
                "joint": own["mean"],
                "joint, markers only": fit.trait(place).lines("total").set_index("line")["mean"],
            }
            for name in ("G", "RRBLUP", "ABD", "GxG", "ABDxABD"):
                guesses[name] = bgp.Model(data, TRAIT, name, place).reml().blups()
            row = {name: truth.corr(guess) for name, guess in guesses.items()}
            covered = truth.between(own["lower"], own["upper"]).mean()
            rows.append({"seed": seed, "environment": place, **row, "covered": covered})
    scores = pd.DataFrame(rows).set_index(["seed", "environment"])
    means = scores.groupby("environment").mean()
    print(means.T.assign(mean=means.mean()).round(3))
    best = means.iloc[:, 2:-1].mean().idxmax()
    gain = (scores["joint"] - scores[best]).groupby("seed").mean()
    print(f"  gain over {best}: {gain.mean():.3f}, standard error {gain.sem():.3f}")


def coverage(count: int = 200, qtl: int = 300) -> None:
    """Three traits on 200 lines in 3 unbalanced trials, with a fifth of the values missing.

    The QTL's effects are drawn with the `genetic` correlations, so their own differ by chance. The
    same intervals are also held to that of the `effects` that were drawn, each weighted by its
    locus's SD.
    """
    names, pairs = ["a", "b", "c"], np.triu_indices(3, 1)
    truth = {
        "genetic": np.array([[1, 0.8, -0.4], [0.8, 1, 0], [-0.4, 0, 1]]),
        "residual": np.array([[1, 0.3, 0], [0.3, 1, -0.5], [0, -0.5, 1]]),
    }
    rows = []
    for seed in range(count):
        options = {f"{kind}_correlation": matrix for kind, matrix in truth.items()}
        sim = bgp.simulate(
            200, 1050, seed=seed, qtl=qtl, traits=names, environments=3, coverage=0.7, **options
        )
        table = sim.phenotypes.copy()
        table[names] = table[names].mask(np.random.default_rng(seed).random((len(table), 3)) < 0.2)
        fit = bgp.correlations(bgp.Dataset(sim.genotypes, table), names, seed=seed, ess=100)
        effects = sim.truth.qtl.pivot(index="marker", columns="trait", values="effect")[names]
        effects = effects.mul(sim.genotypes[effects.index].std(), axis=0)
        effects /= np.linalg.norm(effects, axis=0)
        for kind, matrix in (truth | {"effects": (effects.T @ effects).to_numpy()}).items():
            model_kind = "residual" if kind == "residual" else "genetic"
            found, true = fit.correlations(model_kind), matrix[pairs]
            term = fit.idata["posterior"]["correlation"][:, :, -1 if kind == "residual" else 0]
            below = (term.values[:, :, *pairs] < true).mean(axis=(0, 1))
            rows.append(
                pd.DataFrame(
                    {
                        "kind": kind,
                        "asked": truth[model_kind][pairs],
                        "mean": found["mean"],
                        "50%": abs(below - 0.5) < 0.25,
                        "95%": (found["lower"] < true) & (true < found["upper"]),
                        "reml": found["reml"],
                        "reml 95%": abs(found["reml"] - true) < 1.96 * found["reml_se"],
                    }
                )
            )
    every = pd.concat(rows)
    print(every.groupby(["kind", "asked"]).mean().round(3))
    print(every.groupby("kind")[["50%", "95%", "reml 95%"]].mean().round(3))


def errors(design: str, count: int = 50, both: bool = True) -> None:
    """Coverage of 95% intervals when the trials' errors are those that REML finds in t3_srw."""
    folder = SHARED / "data/t3_srw"
    real = bgp.Dataset(*(folder / n for n in ("genotypes.csv.gz", "phenotypes.csv", "markers.csv")))
    own = bgp.Model(real, TRAIT, residual_by_environment=True)
    found, data, rows, rng = own.reml().estimates, real, [], np.random.default_rng(1)
    if design != "t3_srw":  # 250 lines, each in two of the ten trials on average
        replicates = 2 if design == "replicated" else 1
        data = bgp.simulate(
            250, 1050, environments=10, coverage=0.2, replicates=replicates
        ).dataset()
    apart = bgp.Model(data, TRAIT, residual_by_environment=True)
    models = {"one": apart.with_options(residual_by_environment=False)} | (
        {"each": apart} if both else {}
    )
    layout = apart.layout
    theta = found if layout.cell_term else np.append(found[:3], found[4:] + found[3])
    noise = theta[-10:][layout.environment]
    typical = pd.Series(noise).groupby(layout.line).agg(lambda v: 1 / np.mean(1 / v))
    noisiest = typical.index[typical >= typical.quantile(0.8)]
    for seed in range(count):
        (y,), terms = draw_records(layout, theta[None], rng)
        true = np.sum(list(terms.values()), axis=0)[0, 0]
        true -= layout.centre @ true
        for name, model in models.items():
            fit = model.with_response(y).sample(seed, ess=450, progress=False)
            lines = fit.lines("total")
            inside = (lines["lower"] < true) & (true < lines["upper"])
            ends = np.quantile(fit.draws("variance")[:, :3].sum(axis=1), [0.025, 0.975])
            rows.append(
                {
                    "residuals": name,
                    "lines": inside.mean(),
                    "noisiest fifth": inside[noisiest].mean(),
                    "genetic variance": ends[0] < theta[:3].sum() < ends[1],
                    "accuracy": np.corrcoef(lines["mean"], true)[0, 1],
                }
            )
    scores = pd.DataFrame(rows).groupby("residuals", sort=False)
    print(scores.agg(["mean", "sem"]).round(3).to_string())


CASES = {case.__name__: case for case in (speed, masked, coverage)}
CASES |= {f"errors-{name}": partial(errors, name) for name in ("t3_srw", "replicated", "single")}
CASES["errors-long"] = partial(errors, "t3_srw", 300, both=False)
CASES["coverage-all"] = partial(coverage, qtl=1050)  # every marker has an effect, as modelled

if __name__ == "__main__":
    for chosen in sys.argv[1:] or CASES:
        print(chosen, flush=True)
        CASES[chosen]()
