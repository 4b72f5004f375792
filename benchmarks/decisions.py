"""Selection and crosses against simulated truth, and their speed.

python benchmarks/decisions.py [truth subgenomes speed chromosomes]
"""

import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from peers import BAYESGP, SHARED, time_call, time_command
from sampling import SCRATCH, TRAIT, bglr_rate, files, model_of

import bayesgp as bgp
from bayesgp.breeding.goal import Goal
from bayesgp.breeding.marker_values import MarkerValues
from bayesgp.simulation.genomes import _cross

CROSSES, PROGENY = 10, 200
PANELS = ("t3_kansas", "nc_srw_dh", "t3_srw", "wgy", "canola_dh")


def truth(count: int = 100) -> None:
    """Populations of 200 lines with two plots each, whose QTL are not among the markers."""
    stated, families = [], []
    for seed in range(count):
        full = bgp.simulate(200, 1350, seed=seed, environments=2, qtl=300)
        qtl = full.truth.qtl.set_index("marker")["effect"]
        data = bgp.Dataset(full.genotypes.drop(columns=qtl.index), full.phenotypes, full.markers)
        fit = bgp.Model(data, TRAIT, pool_replicates=True).sample(seed, ess=400, progress=False)
        stated += [_selection(fit, full, name) for name in ("total", *"ABD")]
        families.append(_crosses(fit, full, qtl, np.random.default_rng(seed)).assign(seed=seed))
    every = pd.concat(stated)
    for chance, event in (("p_top", "top"), ("p_beats_check", "beats")):
        bins = pd.cut(every[chance], [0, 0.05, 0.2, 0.5, 0.8, 0.95, 1], include_lowest=True)
        groups = every.groupby(["value", bins])
        print(groups[[chance, event]].mean().assign(lines=groups.size()).round(3))
    print(every.groupby("value")[["value covered", "rank covered"]].mean().round(3))
    made = pd.concat(families)
    means = made.groupby(["seed", "rule"], sort=False)[["best tenth", "best line"]].mean().unstack()
    for measure in ("best tenth", "best line"):
        gains = means[measure].rsub(means[measure, "usefulness"], axis=0)
        summary = {measure: means[measure].mean(), "usefulness gains": gains.mean()}
        print(pd.DataFrame(summary | {"se": gains.sem(), "wins": (gains > 0).mean()}).round(3))
    ours = made[made["rule"] == "usefulness"]
    covered = ours["best tenth"].between(ours["lower"], ours["upper"]).mean()
    print(ours[["sd", "true sd", "usefulness", "best tenth"]].mean().round(3).to_string())
    print(f"  intervals of usefulness cover {covered:.3f}")


def _selection(fit: bgp.Fit, sim, name: str) -> pd.DataFrame:
    weights = None if name == "total" else {name: 1}
    result = bgp.select(fit, subgenome_weights=weights, check=fit.line_names[0])
    table = result.table.set_index("line")
    true = sim.truth.values(name)[table.index]
    rank = true.rank(ascending=False)
    return table.assign(
        value="one subgenome" if weights else name,
        top=rank <= result.size,
        beats=true > true[result.check],
        **{
            "value covered": (true - true.mean()).between(table["lower"], table["upper"]),
            "rank covered": rank.between(table["rank_lower"], table["rank_upper"]),
        },
    )


def _crosses(fit: bgp.Fit, sim, qtl: pd.Series, rng: np.random.Generator) -> pd.DataFrame:
    """The true values of doubled haploids from the crosses that each rule would make."""
    result = bgp.crosses(fit, count=CROSSES, all_pairs=True)
    leaders = bgp.select(fit, value="additive").table["line"][:5]
    rules = {
        "usefulness": result.table,
        "highest midparent": result.all_pairs.nlargest(CROSSES, "mean"),
        "top five lines": pd.DataFrame(combinations(leaders, 2), columns=["parent1", "parent2"]),
    }
    table = pd.concat(rules, names=["rule"]).reset_index(level=0)
    calls = sim.genotypes.set_index("line")[sim.markers["marker"]]
    parents = (calls.index.get_indexer(table[p]).repeat(PROGENY) for p in ("parent1", "parent2"))
    progeny = _cross(rng, sim.markers, calls.to_numpy(), *parents)
    values = (progeny - calls.mean().to_numpy()) @ qtl.reindex(
        calls.columns, fill_value=0
    ).to_numpy()
    values = np.sort(values.reshape(len(table), PROGENY))
    table["best tenth"], table["best line"] = (
        values[:, -PROGENY // 10 :].mean(axis=1),
        values[:, -1],
    )
    table["true sd"] = values.std(axis=1, ddof=1)
    return table


def subgenomes(panels: tuple[str, ...] = PANELS, count: int = 90, model: str = "ABD") -> None:
    """Up to 250 real lines with one record each, at a heritability of 2/3. A tenth of the markers
    are hidden. In turn they are QTL with equal shares of the subgenomes, QTL with Dirichlet(2)
    shares, or hold only 15 QTL. `select` stands beside the fit's own terms."""
    rows = []
    for name in panels:
        files = (SHARED / "panel" / name / n for n in ("genotypes.csv.gz", "phenotypes.csv"))
        whole = bgp.Dataset(*files, SHARED / "panel" / name / "markers.csv").genotypes
        calls = pd.DataFrame(whole.dosage, whole.lines.rename("line"), whole.markers.index)
        usable = (whole.markers["subgenome"] != "") & (calls.std() > 0.3)
        calls, places = calls.fillna(calls.mean()).round().loc[:, usable], whole.markers[usable]
        for seed in range(count):
            rng, genes = np.random.default_rng([seed, 1]), ("equal", "varied", "few")[seed % 3]
            some = calls.iloc[np.sort(rng.permutation(len(calls))[:250])]
            hidden = rng.random(len(places)) < 0.1
            true = _true_values(some.loc[:, hidden], places["subgenome"][hidden], genes, rng)
            records = true.sum(axis=1) + rng.normal(0, 0.5**0.5, len(some))
            markers = places.loc[~hidden, ["chromosome"]].rename_axis("marker").reset_index()
            data = bgp.Dataset(some.loc[:, ~hidden], records.rename(TRAIT).reset_index(), markers)
            fit = bgp.Model(data, TRAIT, model).sample(seed, ess=100, progress=False)
            values, true = MarkerValues(Goal(fit)), true.loc[fit.line_names]
            for own in true.columns[true.std() > 0]:
                mask = (fit.inputs.genotypes.markers["subgenome"] == own).to_numpy()
                plain = fit.line_draws(own) if model == "ABD" else values.summed(mask)
                for way, draws in {"fit": plain, "select": values.by_subgenome[own]}.items():
                    rows.append(_claims(draws, true[own]).assign(panel=name, genes=genes, way=way))
    every = pd.concat(rows)
    for by in (["panel", "way"], ["genes", "way"], ["way"]):
        found = every.groupby(by)[["covered", "brier", "error"]].mean()
        for least in (0.3, 0.5):
            likely = every[every["stated"] > least].groupby(by)
            found[[f"over {least}", f"true {least}"]] = likely[["stated", "top"]].mean()
        print(found.assign(lines=likely.size()).round(3).to_string())


def _true_values(
    calls: pd.DataFrame, homes: pd.Series, genes: str, rng: np.random.Generator
) -> pd.DataFrame:
    """Lines × subgenomes, whose sum has a variance of one."""
    effects = rng.normal(size=len(homes))
    if genes == "few":
        effects[rng.permutation(len(homes))[15:]] = 0
    values = ((calls - calls.mean()) * effects).T.groupby(homes).sum().T
    if genes != "few":
        shares = rng.dirichlet([2] * values.shape[1]) if genes == "varied" else 1
        values *= np.sqrt(shares) / values.std()
    return values / values.sum(axis=1).std()


def _claims(draws: np.ndarray, true: pd.Series) -> pd.DataFrame:
    """Each line's stated chance of the top tenth, and the truth. Tied lines share the places."""
    size, (lower, upper) = len(true) // 10, np.quantile(draws, [0.025, 0.975], axis=0)
    stated = ((-draws).argsort(axis=1).argsort(axis=1) < size).mean(axis=0)
    first, last = (true.round(6).rank(method=end, ascending=False) for end in ("min", "max"))
    top = ((size + 1 - first) / (last + 1 - first)).clip(0, 1)
    scores = {"brier": 100 * (stated - top) ** 2, "error": (true - draws.mean(axis=0)) ** 2}
    return pd.DataFrame(
        {"stated": stated, "top": top, "covered": true.between(lower, upper)} | scores
    )


def speed() -> None:
    """The commands on saved ABD fits of W-GY and of 1,447 lines × 11,604 markers."""
    for name in ("wgy", "paper"):
        folder, fit = (
            Path(SCRATCH.name, f"fit-{name}"),
            model_of(name, "ABD").sample(progress=False),
        )
        fit.save(folder, report=False)
        for command in ("select", "crosses"):
            timing = time_command([*BAYESGP, command, folder, "--out", f"{folder}-{command}"])
            seconds, _ = time_call(lambda c=command, f=fit: getattr(bgp, c)(f))
            print(
                f"  {name}, {command}: {timing.seconds:.1f} s and {timing.peak_mib:.0f} MiB, "
                f"or {seconds:.2f} s from Python"
            )


def chromosomes() -> None:
    """A variance for each of W-GY's 21 chromosomes: the whole command against BGLR."""
    out = Path(SCRATCH.name, "chromosomes")
    options = [word for role, path in files("wgy").items() for word in (f"--{role}", path)]
    options += ["--trait", TRAIT, "--environment", "E1", "--partition", "chromosome", "--out", out]
    seconds = time_command([*BAYESGP, "fit", *options]).seconds
    table = pd.read_csv(out / "variances.csv")
    ours = table["ess"].min() / seconds
    print(f"  bayesgp, {len(table) - 1} kernels: {seconds:.1f} s, {ours:.3g} a second")
    theirs = bglr_rate(model_of("wgy", "ABD", partition="chromosome"), 3000)
    print(f"  ratio {ours / theirs:.0f}")


CASES = {case.__name__: case for case in (truth, subgenomes, speed, chromosomes)}

if __name__ == "__main__":
    for chosen in sys.argv[1:] or CASES:
        print(chosen, flush=True)
        CASES[chosen]()
