"""Factor models: accuracy in hidden cells, recovery of simulated structures, and speed.

    python benchmarks/factors.py [hidden masked masked-more recovery traits thirty calibration ...]

Accuracy is the correlation with the hidden cells' means within each environment, averaged with the
number of those cells as weight. The other models are fitted by REML, and predict by dense algebra.
"""

import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from peers import BAYESGP, SHARED, time_command
from sampling import SCRATCH

import bayesgp as bgp

CELL, TRAIT = ["line", "environment"], "grain_yield"
REAL = {
    "t3_kansas": ["grain_yield", "protein", "plant_height", "test_weight", "anthesis_day"],
    "nc_srw_dh": ["heading_date", "plant_height", "fhb_rating", "fdk", "don"],
    "t3_srw": ["grain_yield"],
    "canola_dh": ["winter_survival", "days_to_flower"],
    "wgy": ["grain_yield"],
}
BY_ENVIRONMENT = {"marker_by_environment": "all", "line_effect": True}
OTHERS = {
    "one main effect": {"model": "G"},
    "all": {"model": "G", **BY_ENVIRONMENT},
    "all, GxG, residuals": {"model": "GxG", **BY_ENVIRONMENT, "residual_by_environment": True},
}


def real(name: str) -> bgp.Dataset:
    folder = SHARED / "data" / name
    return bgp.Dataset(*(folder / n for n in ("genotypes.csv.gz", "phenotypes.csv", "markers.csv")))


def accuracy(lost: pd.DataFrame, guesses: np.ndarray) -> float:
    groups = [own for _, own in lost.assign(guess=guesses).groupby("environment") if len(own) >= 10]
    return np.average([g["value"].corr(g["guess"]) for g in groups], weights=[*map(len, groups)])


def by_factors(
    data: bgp.Dataset, trait: str, lost: pd.DataFrame, seed: int, ess: int | None = 50, **more
) -> np.ndarray:
    model = bgp.Model(data, trait, marker_by_environment="factors", keep_outliers=True, **more)
    values = model.sample(seed, ess=ess, progress=False).environment_values()
    return lost.merge(values, how="left", on=CELL)["mean"].to_numpy()


def dense(terms: list, residual: np.ndarray, model, plots: pd.DataFrame, lost: pd.DataFrame):
    """BLUPs of the `lost` cells. Each of `terms` is a G among environments and a K among lines."""
    cells = plots.groupby(CELL, as_index=False)["value"].agg(["mean", "size"])
    both, count = pd.concat([cells, lost]), len(cells)
    line = model.genome.lines.get_indexer(both["line"])
    place = pd.factorize(both["environment"], sort=True)[0]
    cross = sum(g[np.ix_(place, place[:count])] * k[np.ix_(line, line[:count])] for g, k in terms)
    covariance = cross[:count] + np.diag(residual[place[:count]] / cells["size"])
    design = np.eye(place.max() + 1)[place[:count]]
    solved = np.linalg.solve(covariance, np.c_[design, cells["mean"]])
    means = np.linalg.solve(design.T @ solved[:, :-1], design.T @ solved[:, -1])
    return cross[count:] @ (solved[:, -1] - solved[:, :-1] @ means)


def by_others(data: bgp.Dataset, trait: str, plots: pd.DataFrame, lost: pd.DataFrame) -> dict:
    found, count = {}, plots["environment"].nunique()
    centred = plots["value"] - plots.groupby("environment")["value"].transform("mean")
    found["line means"] = lost["line"].map(centred.groupby(plots["line"]).mean()).fillna(0).values

    def kernel(model, term):
        return np.eye(len(model.genome.lines)) if term.independent else term.kernel.matrix

    for name, options in OTHERS.items():
        model = bgp.Model(
            data, trait, keep_outliers=True, **{"residual_by_environment": False} | options
        )
        sizes = model.reml().estimates
        terms = [
            (
                size * (np.eye(count) if term.within else np.ones((count, count))),
                kernel(model, term),
            )
            for term, size in zip(model.terms, sizes, strict=True)
            if not term.residual
        ]
        found[name] = dense(terms, sizes[len(terms) :] * np.ones(count), model, plots, lost)
    if count <= 7:
        model = bgp.MultiTraitModel(data, trait, environments="all", keep_outliers=True)
        matrices = model.covariances.matrices(model.reml().estimates)
        terms = [
            (g, kernel(model, term)) for g, term in zip(matrices, model.terms[:-1], strict=False)
        ]
        if model.covariances.full[-1]:
            terms.append((matrices[-1], np.eye(len(model.genome.lines))))
        residual = np.diag(matrices[-1]) * (not model.covariances.full[-1])
        found["unstructured"] = dense(terms, residual, model, plots, lost)
    return found


def hide(name: str, trait: str, seed: int) -> tuple[bgp.Dataset, pd.DataFrame, pd.DataFrame]:
    """The data without a fifth of the screened cells, its plots, and those cells' means."""
    whole = real(name)
    plots = bgp.Model(whole, trait, "G").records.table[[*CELL, "value"]]
    cells = plots.groupby(CELL, as_index=False)["value"].mean()
    lost = cells.sample(frac=0.2, random_state=seed)
    plots = plots[plots.merge(lost[CELL], how="left", indicator=True)["_merge"].values != "both"]
    return bgp.Dataset(whole.genotypes, plots.rename(columns={"value": trait})), plots, lost


def hidden(seed: int = 0) -> None:
    """A fifth of the cells are hidden. No model is told of blocks or rows."""
    rows = {}
    for name, traits in REAL.items():
        for trait in traits:
            data, plots, lost = hide(name, trait, seed)
            guesses = by_others(data, trait, plots, lost)
            guesses["factors"] = by_factors(data, trait, lost, seed)
            rows[name, trait] = {model: accuracy(lost, own) for model, own in guesses.items()}
    table = pd.DataFrame(rows).T
    table["gain"] = table["factors"] - table["one main effect"]
    print(table.round(3).to_string(), table.groupby(level=0).mean().round(3).to_string(), sep="\n")


def masked(seeds: range = range(4), ess: int | None = None, **more) -> None:
    """Each W-GY line loses one environment, as in `multitrait.py masked`."""
    genotypes, rows = real("wgy").genotypes, []
    table = pd.read_csv(SHARED / "data/wgy/phenotypes.csv", dtype={"line": str})
    for seed in seeds:
        lost = table.groupby("line").sample(1, random_state=seed)
        data = bgp.Dataset(genotypes, table.drop(lost.index))
        guesses = by_factors(data, TRAIT, lost, seed, ess, **more)
        each = lost.assign(guess=guesses).groupby("environment")
        rows.append({name: own[TRAIT].corr(own["guess"]) for name, own in each})
    scores = pd.DataFrame(rows)
    print(scores.round(3), scores.mean().round(3), f"mean {scores.mean().mean():.4f}", sep="\n")


def trials(
    lines: int, tested: int, share: float, seed: int, untested: int = 0, epistasis: float = 0
) -> tuple:
    """Sparse trials with three checks: the data, covariates, true values and true correlations.

    There are three factors, whose scores are three quarters QTL and a quarter each line's own. With
    `untested` environments, the second follows `rain`; two more covariates mean nothing. Pairs of
    QTL give the share `epistasis` of what genes do.
    """
    rng, count = np.random.default_rng(seed), tested + untested
    genotypes = bgp.simulate(lines, 1050, seed=seed).dataset().genotypes
    dosage = genotypes.dosage[:, genotypes.dosage.std(axis=0) > 0].astype(float)
    loci = (dosage - dosage.mean(axis=0))[:, rng.choice(dosage.shape[1], 300, replace=False)]
    loci /= np.sqrt(loci.var(axis=0).sum())
    if epistasis:
        pairs = loci * loci[:, rng.permutation(300)]
        pairs = (pairs - pairs.mean(axis=0)) / np.sqrt(pairs.var(axis=0).sum())
        loci = np.hstack([(1 - epistasis) ** 0.5 * loci, epistasis**0.5 * pairs])
    genes = loci.shape[1]
    scores = 0.75**0.5 * loci @ rng.normal(size=(genes, 3)) + rng.normal(0, 0.5, (lines, 3))
    loadings = rng.normal([0.6, 0, 0], [0.15, 0.35, 0.2], (count, 3))
    specific, scales = rng.uniform(0.15, 0.35, count), np.exp(rng.normal(6, 0.4, count))
    values = (scores @ loadings.T + loci @ rng.normal(size=(genes, count)) * specific) * scales
    records = 5000 + values + rng.normal(size=values.shape) * rng.uniform(0.5, 0.9, count) * scales
    names = pd.Index([f"E{j:03d}" for j in range(count)], name="environment")
    seen = rng.random((lines, tested)) < share
    seen[:3] = True
    i, j = np.nonzero(seen)
    table = pd.DataFrame(
        {"line": genotypes.lines[i], "environment": names[j], TRAIT: records[i, j]}
    )
    covariates = pd.DataFrame(rng.normal(size=(count, 2)), names, ["heat", "clay"])
    covariates["rain"] = 400 + 300 * loadings[:, 1]
    covariance = (loadings @ loadings.T + np.diag(specific**2))[:tested, :tested]
    correlation = covariance / np.sqrt(np.outer(*[np.diag(covariance)] * 2))
    values = pd.DataFrame(values - values[seen.any(axis=1)].mean(axis=0), genotypes.lines, names)
    responses = scores[:, 1] / 300 * scales[:tested].mean()
    return genotypes, table, covariates, values, correlation[np.triu_indices(tested, 1)], responses


def scored(table: pd.DataFrame, truth, prefix: str = "") -> dict:
    mean, lower, upper = (
        table[n].values for n in (prefix[:-1] or "mean", f"{prefix}lower", f"{prefix}upper")
    )
    truth = np.asarray(truth)
    return {
        "correlation": np.corrcoef(mean, truth)[0, 1],
        "95%": np.mean((lower < truth) & (truth < upper)),
    }


def recovered(fit, values: pd.DataFrame, correlation: np.ndarray) -> dict:
    """How well a fit finds the truth. Values are judged within each environment."""
    tested, cells = fit.labels("tested_environment"), fit.environment_values()
    each = pd.DataFrame({n: scored(own, values[n]) for n, own in cells.groupby("environment")})
    found = {
        "correlations": scored(fit.environment_correlations(), correlation),
        "values": each[tested].mean(axis=1).to_dict(),
        "overall": scored(fit.stability(), values[tested].mean(axis=1)),
        "instability": scored(fit.stability(), values[tested].std(axis=1, ddof=0), "instability_"),
    }
    if untested := each.columns.difference(tested).tolist():
        found["untested"] = each[untested].mean(axis=1).to_dict()
        overall = [fit.stability()["mean"].corr(values[n].reset_index(drop=True)) for n in untested]
        found["untested, by overall"] = {"correlation": np.mean(overall)}
    return found


def recovery(seeds: range = range(100, 130)) -> None:
    """100 lines, each in 40% of 16 trials, and 6 more environments known by their covariates. In
    every second simulation, a third of the genes' variance is epistatic."""
    rows = []
    for seed in seeds:
        found = trials(100, 16, 0.4, seed, 6, epistasis := seed % 2 / 3)
        genotypes, table, covariates, values, correlation, slopes = found
        model = bgp.Model(bgp.Dataset(genotypes, table), TRAIT, environment_covariates=covariates)
        fit = model.sample(seed, ess=100, progress=False)
        responses = fit.responses().query("covariate == 'rain'")
        found = recovered(fit, values, correlation) | {
            "rain": scored(responses, slopes - slopes.mean())
        }
        rows.append(pd.DataFrame(found).T.assign(epistasis=epistasis > 0))
    every = pd.concat(rows).reset_index().groupby(["epistasis", "index"], sort=False)
    print(every.agg(["mean", "sem"]).round(3))


def traits(count: int = 3, size: int = 8, lines: int = 150, ess: int | None = 100) -> None:
    """Correlated traits in two unbalanced trials, with a fifth of the values missing. The true
    matrices are Wishart, and so have no factor structure."""
    names, pairs, rows = [f"t{k}" for k in range(size)], np.triu_indices(size, 1), []
    for seed in range(count):
        rng = np.random.default_rng(seed)
        truth = {k: np.corrcoef(rng.normal(size=(size, 3 * size))) for k in ("genetic", "residual")}
        options = {f"{kind}_correlation": matrix for kind, matrix in truth.items()}
        options |= {"environments": 2, "replicates": 2, "coverage": 0.7}
        sim = bgp.simulate(lines, 1050, seed=seed, qtl=1050, traits=names, **options)
        table = sim.phenotypes.copy()
        table[names] = table[names].mask(rng.random((len(table), size)) < 0.2)
        data = bgp.Dataset(sim.genotypes, table)
        model, start = bgp.MultiTraitModel(data, names, covariance="factors"), time.process_time()
        fit = model.sample(seed, ess=ess, progress=False)
        print(f"  {len(model.table):,} records: {time.process_time() - start:.0f} CPU seconds")
        rows.append(
            pd.DataFrame({k: scored(fit.correlations(k), m[pairs]) for k, m in truth.items()}).T
        )
    print(pd.concat(rows).groupby(level=0).agg(["mean", "sem"]).round(3))


def thirty() -> None:
    """Thirty such traits on 300 lines, sampled with the defaults."""
    traits(1, 30, 300, None)


def calibration(count: int = 20) -> None:
    """`calibrate` on 30 lines in 70% of the cells of four environments, with a covariate."""
    data = bgp.simulate(30, 105, environments=4, coverage=0.7).dataset()
    rain = pd.DataFrame({"environment": ["E1", "E2", "E3", "E4"], "rain": [1, 2, 4, 3]})
    model = bgp.Model(data, TRAIT, "G", environment_covariates=rain)
    found = bgp.calibrate(model, simulations=count, ess=100, progress=False)
    kinds = found.coverage["quantity"].str.partition("[")[0]
    print(found.coverage.groupby([kinds, "level"])["posterior"].mean().unstack().round(3))
    print(f"  {len(found.uniformity)} quantities; passed: {found.passed}; {found.failures} failed")


def speed() -> None:
    """Two whole commands, with their defaults."""
    genotypes, table, _, values, correlation, _ = trials(300, 90, 0.2, 0)
    folder, real_data = Path(SCRATCH.name), SHARED / "data/nc_srw_dh"
    table.to_csv(folder / "plots.csv", index=False)
    pd.DataFrame(genotypes.dosage, genotypes.lines, genotypes.markers.index).to_csv(
        folder / "g.csv"
    )
    commands = {
        "300 × 90": ["fit", "--genotypes", folder / "g.csv", "--phenotypes", folder / "plots.csv"],
        "five traits": ["correlations", "--genotypes", real_data / "genotypes.csv.gz"],
    }
    commands["300 × 90"] += ["--trait", TRAIT, "--marker-by-environment", "factors"]
    commands["five traits"] += ["--phenotypes", real_data / "phenotypes.csv"]
    commands["five traits"] += ["--traits", ",".join(REAL["nc_srw_dh"])]
    for number, (name, words) in enumerate(commands.items()):
        timing = time_command([*BAYESGP, *words, "--out", folder / str(number)])
        print(f"  {name}: {timing.seconds:.0f} s, {timing.peak_mib:.0f} MiB")
    print(pd.DataFrame(recovered(bgp.load(folder / "0"), values, correlation)).T.round(3))


CASES = {
    case.__name__: case for case in (hidden, masked, recovery, traits, thirty, calibration, speed)
}
CASES["masked-more"] = partial(masked, range(4, 8), 50)
CASES["masked-pedigree"] = partial(
    masked, ess=50, kernels={"pedigree": SHARED / "data/wgy/pedigree_A.csv.gz"}
)

if __name__ == "__main__":
    for chosen in sys.argv[1:] or CASES:
        print(chosen, flush=True)
        CASES[chosen]()
