"""Statistical checks that are too slow for the tests.

python benchmarks/validation.py [reference bglr replicates noise hard sparse real]
"""

import sys
import time

import numpy as np
import pandas as pd
from peers import SHARED
from sampling import TRAIT, model_of, run_bglr

import bayesgp as bgp
from bayesgp.inference.diagnostics import ess_bulk
from bayesgp.io.genotypes import Genotypes

ALIKE = {"residual_by_environment": False}  # the trials, as in the reference values


def real_data(name: str) -> bgp.Dataset:
    folder = SHARED / "data" / name
    return bgp.Dataset(*(folder / f for f in ("genotypes.csv.gz", "phenotypes.csv", "markers.csv")))


def gaps(label: str, found: pd.DataFrame, mean: np.ndarray, sd: np.ndarray) -> None:
    shift, ratio = abs(found["mean"].to_numpy() - mean) / sd, found["sd"].to_numpy() / sd
    print(f"  {label}: means within {shift.max():.3f} SD, SDs within {abs(ratio - 1).max():.1%}")


def reference() -> None:
    """Both samplers against the posterior of a separate implementation."""
    table = pd.read_csv(SHARED / "reference/posterior.csv", keep_default_na=False)
    for (data, trait, name, environment), rows in table.groupby(list(table)[:4]):
        model = bgp.Model(real_data(data), trait, name, environment or None, **ALIKE)
        for sampler in ("tuned", "nuts"):
            found = model.sample(sampler=sampler).variances()
            gaps(f"{data} {name} {sampler}", found, rows["mean"].to_numpy(), rows["sd"].to_numpy())


def bglr() -> None:
    """BGLR's prior against a long BGLR run."""
    model = model_of("wgy", prior="bglr")
    peer, fit = run_bglr(model, 15_000, burn=1000), model.sample(ess=4000)
    draws = peer["draws"]
    print(f"  BGLR's least ESS is {ess_bulk(draws).min():.0f}")
    gaps("variances", fit.variances(), draws.mean(axis=(0, 1)), draws.std(axis=(0, 1)))
    lines = fit.lines("total")
    shift = (lines["mean"] - peer["values"] + peer["values"].mean()) / lines["sd"]
    print(f"  line values: means within {abs(shift).max():.3f} SD")


def replicates() -> None:
    """Whether replicates invent epistasis in an additive trait. The variances are those of grain
    yield in Sarinelli et al. (2019), Table 2: line × environment is its genotype × year × location
    term, or all three of its interactions."""
    wgy = real_data("wgy").genotypes
    wgy = wgy.take(markers=np.flatnonzero(wgy.markers["subgenome"] != ""))
    for source, interaction in (("W-GY", 50.7), ("families", 50.7), ("families", 83.5)):
        variances = {"environment": 249, "line_by_environment": interaction, "residual": 39.7}
        variances["additive"] = 19.8 * (source == "families")
        shares = []
        for seed in range(10):
            sim = bgp.simulate(400, environments=6, replicates=3, variances=variances, seed=seed)
            data = (
                sim.dataset() if source == "families" else on_real_lines(sim.phenotypes, wgy, seed)
            )
            models = (
                bgp.Model(data, TRAIT, "ABDxABD", pool_replicates=p, **ALIKE) for p in (False, True)
            )
            shares.append([m.sample(ess=200).draws("epistatic_share").mean() for m in models])
        print(f"  {source}, {interaction}: default and pooled {np.mean(shares, 0).round(3)}")


def on_real_lines(plots: pd.DataFrame, genotypes: Genotypes, seed: int) -> bgp.Dataset:
    """Give plots without genetic variance to random real lines, and add an additive trait."""
    rng, (line, names) = np.random.default_rng(seed), pd.factorize(plots["line"])
    chosen = genotypes.take(lines=rng.choice(len(genotypes.lines), len(names), replace=False))
    values = chosen.dosage @ rng.normal(size=len(chosen.markers))
    values = plots[TRAIT] + (values * 19.8**0.5 / values.std())[line]
    return bgp.Dataset(chosen, plots.assign(line=chosen.lines[line], grain_yield=values))


def noise() -> None:
    """The heritability found in pure noise, on 500 lines."""
    found = []
    for seed in range(10):
        data = bgp.simulate(500, environments=1, heritability=0, seed=seed).dataset()
        fits = (bgp.Model(data, TRAIT, name).sample(ess=200) for name in ("G", "ABD", "ABDxABD"))
        found.append([fit.draws("heritability").mean() for fit in fits])
    print(f"  G, ABD, ABDxABD: mean {np.mean(found, 0).round(3)}, most {np.max(found, 0).round(3)}")


def hard() -> None:
    """21 chromosome kernels on real lines: the default against NUTS."""
    model = bgp.Model(real_data("nc_srw_dh"), "plant_height", partition="chromosome", **ALIKE)
    tuned, nuts = (model.sample(sampler=sampler) for sampler in ("auto", "nuts"))
    print(f"  {tuned.sampling}")
    gaps("against NUTS", tuned.variances(), *nuts.variances()[["mean", "sd"]].to_numpy().T)


def sparse(sweeps: int = 6000) -> None:
    """21 chromosomes with Dirichlet(1/6) shares, on W-GY and on replicated trials. The last fit is
    set against plain Metropolis steps of one log variance at a time."""
    import pymc as pm

    prior = {"additive_split": pm.Dirichlet.dist(np.full(21, 1 / 6))}
    options = {"partition": "chromosome", "prior": prior}
    trials = bgp.Model(real_data("nc_srw_dh"), "plant_height", **options)
    for model in (model_of("wgy", "ABD", **options), trials, trials.with_options(**ALIKE)):
        began = time.process_time()
        table = (fit := model.sample(progress=False)).variances()
        print(f"  {time.process_time() - began:.0f} s of processor time: {fit.sampling}")
        print(f"  least ESS {table['ess'].min():.0f}, greatest R-hat {table['r_hat'].max():.3f}")

    def log_posterior(point: np.ndarray) -> float:
        (log_prior,), (theta,) = model.prior(point[None])
        return log_prior + model.likelihood.value(theta)

    rng, point, points = np.random.default_rng(1), model.prior.start, []
    here = log_posterior(point)
    for _ in range(sweeps):
        for step in np.diag(rng.normal(size=len(point)) * 10 ** rng.uniform(-0.7, 1, len(point))):
            if (there := log_posterior(point + step)) - here > -rng.exponential():
                point, here = point + step, there
        points.append(point)
    draws = model.prior(np.array(points[sweeps // 10 :]))[1] * model.variance_unit
    gaps("against Metropolis", table, draws.mean(axis=0), draws.std(axis=0))
    ours = fit.draws("variance")
    for level in (0.1, 0.5, 0.9, 0.99):  # an absent term's SD rests on a few rare draws
        cut = np.quantile(ours, level, axis=0)
        ess = [ess_bulk(1.0 * (own < cut)[None]) for own in (draws, ours)]
        gap = abs((draws < cut).mean(axis=0) - level)
        z = gap / np.sqrt(level * (1 - level) * (1 / ess[0] + 1 / ess[1]))
        print(f"  share below our {level} quantile: within {gap.max():.3f}, {z.max():.1f} errors")


def real() -> None:
    """ABDxABD on each real data set."""
    for data, trait, environment in (
        ("wgy", TRAIT, "E1"),
        ("t3_srw", TRAIT, None),
        ("t3_kansas", TRAIT, None),
        ("nc_srw_dh", "plant_height", None),
        ("canola_dh", "days_to_flower", None),
    ):
        fit = bgp.Model(real_data(data), trait, "ABDxABD", environment, **ALIKE).sample()
        print(data, fit.sampling, fit, fit.heritability(), sep="\n")


if __name__ == "__main__":
    cases = {
        case.__name__: case for case in (reference, bglr, replicates, noise, hard, sparse, real)
    }
    for chosen in sys.argv[1:] or cases:
        print(chosen, flush=True)
        cases[chosen]()
