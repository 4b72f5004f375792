"""Several traits and environments: speed against BGLR, accuracy on W-GY, and coverage.

    python benchmarks/multitrait.py [speed masked coverage coverage-all]
    python benchmarks/multitrait.py [fields real]
    python benchmarks/multitrait.py [errors-t3_srw errors-replicated errors-single errors-long]

A rate is the bulk ESS of the worst variance or covariance, divided by wall time. Ours includes
building the model, REML and the draws of line values, and for the command also its imports, files
and report. BGLR's leaves out its set-up and burn-in.
"""

import sys
from functools import partial
from pathlib import Path
from time import process_time as clock

import numpy as np
import pandas as pd
from peers import BAYESGP, SHARED, run_r, time_call, time_command
from sampling import ONE_THREAD, SCRATCH, TRAIT, dataset, files
from scipy.linalg import block_diag

import bayesgp as bgp
from bayesgp import cores
from bayesgp.inference.chains import generator
from bayesgp.inference.diagnostics import ess_bulk
from bayesgp.model.generate import draw_records
from bayesgp.results.joint_fit import MultiTraitFit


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


def masked(seeds: range = range(4)) -> None:
    """Each line loses one environment, at random. Accuracy is the correlation with what was lost,
    within each environment."""
    genotypes, rows = dataset("wgy").genotypes, []
    table = pd.read_csv(files("wgy")["phenotypes"], dtype={"line": str})
    for seed in seeds:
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


def fields(count: int = 40) -> None:
    """Two traits on 90 lines, five of them without genotypes, in three unequal fields of two
    replicates. A tenth of the values are missing, and every marker has an effect."""
    names, truth, rows = ["a", "b"], {"genetic": 0.6, "residual": -0.3}, []
    design = {"environments": 3, "replicates": 2, "coverage": 0.7, "columns": 10, "trend": 1}
    design |= {"scale_spread": 0.5, "error_spread": 0.5, "line_by_environment": 0.2}
    design |= {f"{kind}_correlation": own for kind, own in truth.items()}
    models = {name: {"covariance": name} for name in ("unstructured", "factors")}
    models["trials alike"] = {"residual_by_environment": False}
    for seed in range(count):
        sim, rng = (
            bgp.simulate(90, 630, seed=seed, qtl=630, traits=names, **design),
            generator(seed),
        )
        table = sim.phenotypes.copy()
        table[names] = table[names].mask(rng.random((len(table), 2)) < 0.1)
        data = bgp.Dataset(sim.genotypes[5:], table)
        typical = np.exp(np.log(sim.truth.environments["scale"]).mean())
        for label, options in models.items():
            fit = bgp.correlations(data, names, seed=seed, ess=100, **options)
            row = {"model": label}
            for kind, true in truth.items():
                found = fit.correlations(kind).iloc[0]
                row[f"{kind} r"] = found["mean"]
                row[f"{kind} covered"] = found["lower"] < true < found["upper"]
            for name in names:
                lines = fit.trait(name).lines("total").set_index("line")
                true = typical * sim.truth.values("total", name)[lines.index]
                true -= true[fit.model.genome.lines[fit.model.layout.phenotyped]].mean()
                covered = true.between(lines["lower"], lines["upper"]).mean()
                row["lines covered"] = row.get("lines covered", 0) + covered / 2
                row["accuracy"] = row.get("accuracy", 0) + true.corr(lines["mean"]) / 2
            rows.append(row)
    scores = pd.DataFrame(rows).groupby("model", sort=False)
    print(scores.agg(["mean", "sem"]).round(3).T.to_string())


def dense_lines(fit: MultiTraitFit) -> tuple[np.ndarray, np.ndarray]:
    """The means and SDs of traits × lines at the mean covariances, from one matrix of all the
    plots. Each layout has its whole covariance, and the ungenotyped lines their own mean."""
    model, blocks, designs, columns = fit.model, [], [], []
    for place, held in enumerate(model.held):
        trials, logs = held.own.trials, np.array(held.estimate[0])
        each = zip(trials.covariances, logs, trials.columns, strict=True)
        order, other = np.argsort(np.concatenate(trials.rows)), trials.other >= 0
        own = block_diag(*(f.matrix(row[at]) for f, row, at in each))[np.ix_(order, order)]
        scale, cell = held.sizes[:2, trials.trial]
        same = trials.line[:, None] == trials.line
        own += np.outer(scale * other, scale) * same * np.exp(held.estimate[1])
        noise = np.exp(logs[trials.trial, :2]) * ~other[:, None]  # the joint model has its own
        own -= np.diag(noise[:, 0]) + noise[:, 1:] * (trials.cell[:, None] == trials.cell)
        blocks.append(own * held.own.variance_unit)
        designs.append(
            np.c_[trials.sums.T.toarray(), (scale * other)[:, None][:, : int(other.any())]]
        )
        at = np.pad(model.by_trait(model.plot)[place], (0, other.sum()))
        codes = np.full(len(at), place), trials.line * ~other, model.layout.cell[at], at
        plot = noise[:, 0] / scale**2  # without the layout's rough part, which `own` has
        plot *= held.noise[1] / plot[~other].mean()
        columns.append([*codes, scale * ~other, cell, np.sqrt(plot), trials.values])
    *codes, scale, of_cell, of_plot, y = np.hstack(columns)
    trait, line, cell, plot = np.array(codes, int)
    matrices, kernel = fit.draws("covariance").mean(axis=0), model.terms[0].kernel.matrix
    among = [kernel[np.ix_(line, line)], np.outer(of_cell, of_cell) * (cell[:, None] == cell)]
    among.append(np.outer(of_plot, of_plot) * (plot[:, None] == plot))
    v = sum(m[np.ix_(trait, trait)] * k for m, k in zip(matrices, among, strict=True))
    inverse = np.linalg.inv(np.outer(scale, scale) * v + block_diag(*blocks))
    x = block_diag(*designs)
    projection = inverse - inverse @ x @ np.linalg.solve(x.T @ inverse @ x, x.T @ inverse)
    centring = np.eye(len(kernel)) - model.layout.centre
    cross = matrices[0][:, None, trait] * (centring @ kernel)[:, line] * scale
    prior = np.outer(matrices[0].diagonal(), np.diag(centring @ kernel @ centring.T))
    return cross @ (projection @ y), np.sqrt(prior - np.vecdot(cross @ projection, cross))


def real() -> None:
    """Against each trait's own `fit`, and against a dense calculation."""
    cases = [
        ("nc_srw_dh", "fdk,don", {}),
        ("t3_srw", TRAIT, {"environments": "2017_WestLafayette,2018_WestLafayette"}),
        ("nc_srw_dh", "heading_date,plant_height,fhb_rating,fdk,don", {}),
    ]
    for name, traits, options in cases:
        folder = SHARED / "data" / name
        data, start = bgp.Dataset(folder / "genotypes.csv.gz", folder / "phenotypes.csv"), clock()
        fit = bgp.correlations(data, traits, **options)
        print(f"  {name}, {traits}: {fit.options['covariance']}, {clock() - start:.0f} CPU s")
        for row in fit.heritability().itertuples():
            where = (TRAIT, "G", row.trait) if options else (row.trait, "G")
            alone = bgp.Model(data, *where).sample(ess=100, progress=False).heritability()
            print(f"    {row.trait}: heritability {row.mean:.3f}, alone {alone['mean'][0]:.3f}")
        if len(fit.traits) == 2:
            draws, (means, sds) = fit.draws("line_value")[:, :, 0], dense_lines(fit)
            if "uncalled" in fit.idata["latent"]:
                draws = draws - fit.draws("uncalled", "latent")[:, :, 0]
                draws -= (draws @ fit.model.layout.centre)[..., None]
            gap, ratio = (draws.mean(axis=0) - means) / sds, draws.std(axis=0) / sds
            print(f"    dense: means within {gap.std():.2f} SD (RMS); SD ratio {ratio.mean():.3f}")


CASES = {case.__name__: case for case in (speed, masked, coverage, fields, real)}
CASES |= {f"errors-{name}": partial(errors, name) for name in ("t3_srw", "replicated", "single")}
CASES["masked-more"] = partial(masked, range(4, 8))
CASES["errors-long"] = partial(errors, "t3_srw", 300, both=False)
CASES["coverage-all"] = partial(coverage, qtl=1050)  # every marker has an effect, as modelled

if __name__ == "__main__":
    for chosen in sys.argv[1:] or CASES:
        print(chosen, flush=True)
        CASES[chosen]()
