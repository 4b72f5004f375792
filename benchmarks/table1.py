"""The W-GY half of paper 1's Table 1, its Bayesian counterpart, and its time against gaston.

    python benchmarks/table1.py                 1,600 REML fits, then the Bayesian folds
    python benchmarks/table1.py --race E1,E2    against gaston, on these environments' cells
    python benchmarks/table1.py --cost          Bayesian folds against one full fit

Each table is one `bayesgp study`, so a run that is stopped resumes. The subgenome models need a map
of the markers (--markers); without one, only G and GxG are run.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from peers import BAYESGP, ROOT, SHARED, run_r, time_call, time_command

import bayesgp as bgp
from bayesgp import cores
from bayesgp.assess.folds import make_folds

FILES = {
    "genotypes": ROOT / "data/wgy/genotypes.csv.gz",
    "phenotypes": ROOT / "data/wgy/phenotypes.csv",
}
ENVIRONMENTS = ["E1", "E2", "E3", "E4"]
KEYS = ["pcs", "model", "environment"]
# Santantonio, Jannink and Sorrells (2019), Table 1.
PUBLISHED = pd.DataFrame(
    {
        (0, "G"): [0.501, 0.493, 0.356, 0.457],
        (0, "ABD"): [0.492, 0.481, 0.346, 0.449],
        (0, "GxG"): [0.568, 0.494, 0.396, 0.520],
        (0, "ABDxABD"): [0.549, 0.484, 0.393, 0.509],
        (5, "G"): [0.502, 0.491, 0.354, 0.458],
        (5, "ABD"): [0.495, 0.475, 0.345, 0.453],
        (5, "GxG"): [0.526, 0.491, 0.381, 0.493],
        (5, "ABDxABD"): [0.520, 0.475, 0.373, 0.486],
    },
    ENVIRONMENTS,
).T.stack()
PUBLISHED.index.names = KEYS


def run_study(files, out, method, repeats, **grid):
    """Each repeat's scores, and the seconds that the whole command took."""
    models = ["ABDxABD", "ABD", "GxG", "G"] if "markers" in files else ["GxG", "G"]
    sections = {
        "data": {name: str(file.absolute()) for name, file in files.items()},
        "grid": {"model": models, "pcs": [0, 5], "environment": ENVIRONMENTS} | grid,
        "options": {"trait": "grain_yield", "method": method, "repeats": repeats},
    }
    lines = ['analysis = "cv"']
    for section, entries in sections.items():
        lines += [f"[{section}]", *(f"{k} = {json.dumps(v)}" for k, v in entries.items())]
    out.mkdir(parents=True, exist_ok=True)
    (out / "study.toml").write_text("\n".join(lines))
    timing = time_command([*BAYESGP, "study", out / "study.toml", "--out", out, "--no-report"])
    return pd.read_csv(out / "accuracy.csv"), timing.seconds


def show(title, values):
    values = values.reindex(PUBLISHED.index).dropna()
    print(f"\n{title}\n{values.unstack(sort=False).round(3).to_string()}", flush=True)


def tables(files, out, bayes_repeats):
    reml, seconds = run_study(files, out / "reml", "reml", 10)
    ours = reml.groupby(KEYS)["accuracy"].mean()
    show(f"REML, 10 repeats: {5 * len(reml):,} fits in {seconds:.1f} s", ours)
    show("Less the published value", gap := ours - PUBLISHED)
    print(f"Largest gap {gap.abs().max():.3f}, mean gap {gap.mean():+.3f}")
    for option in ("squared_pcs", "uncorrected_epistasis"):
        grid = {"model": ["GxG"], "pcs": [5], option: [True]}
        scores = run_study(files, out / option, "reml", 10, **grid)[0]
        show(f"REML, {option}", scores.groupby(KEYS)["accuracy"].mean())
    if bayes_repeats:
        bayes, seconds = run_study(files, out / "bayes", "bayes", bayes_repeats)
        means = bayes.groupby(KEYS).mean(numeric_only=True)
        show(f"Bayesian, {bayes_repeats} repeats, in {seconds:.0f} s", means["accuracy"])
        same = reml[reml["repeat"] <= bayes_repeats].groupby(KEYS)["accuracy"].mean()
        show("Less REML on the same folds", means["accuracy"] - same)
        show("Coverage of the 95% interval for a future record", means["coverage"])
        show("Log score", means["log_score"])


def race(files, environments):
    """Our whole command, against gaston's loop alone, on the same folds and cores."""
    data = bgp.Dataset(**files)
    order = data.genotypes.lines.argsort()
    genotypes, records = data.genotypes.take(order), data.records("grain_yield")
    yields = records.table.pivot(index="line", columns="environment", values="value")
    folds = pd.DataFrame(0, genotypes.lines, range(1, 11))
    for fold in make_folds(records, 5, 10, None, seed=1)[0]:
        folds.loc[records.table["line"][fold.held].unique(), fold.repeat] = int(fold.name)
    with tempfile.TemporaryDirectory() as scratch:
        scores, seconds = run_study(files, Path(scratch), "reml", 10, environment=environments)
    cells = scores.groupby(KEYS, sort=False)["accuracy"].mean().reset_index()
    peer = run_r(
        "table1.R",
        {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
        M=genotypes.dosage,
        Y=yields.loc[genotypes.lines, ENVIRONMENTS].to_numpy(),
        folds=folds,
        cells=cells.assign(column=cells["environment"].map(ENVIRONMENTS.index) + 1),
        markers=genotypes.markers[["subgenome"]].replace("", "none"),
        cores=cores.available(),
    )
    gap = np.abs(peer["accuracy"] - cells["accuracy"]).max()
    print(
        f"{5 * len(scores):,} fits on {cores.available()} cores: bayesgp {seconds:.1f} s, gaston "
        f"{peer['seconds']:.1f} s, ratio {peer['seconds'] / seconds:.2f}; results within {gap:.4f}"
    )


def cost(files):
    model = bgp.Model(
        bgp.Dataset(**files), "grain_yield", "ABDxABD" if "markers" in files else "GxG", "E1"
    )
    fit = time_call(model.sample, repeats=2)[0]
    folds = time_call(lambda: bgp.cv(model))[0]
    print(
        f"{model.name}: one fit {fit:.2f} s; 5 × 10 folds {folds:.1f} s, or {folds / fit:.1f} fits"
    )
    options = [word for role, file in files.items() for word in (f"--{role}", file)]
    options += ["--trait", "grain_yield", "--model", model.name, "--environment", "E1"]
    with tempfile.TemporaryDirectory() as scratch:
        fit, folds = (
            time_command([*BAYESGP, name, *options, "--out", Path(scratch, name)]).seconds
            for name in ("fit", "cv")
        )
    print(f"As commands: fit {fit:.1f} s; cv {folds:.1f} s, or {folds / fit:.1f} fits")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--markers", type=Path, default=SHARED / "data/wgy/markers.csv")
    parser.add_argument("--out", type=Path, default=Path("bayesgp-table1"))
    parser.add_argument("--bayes-repeats", type=int, default=10)
    parser.add_argument("--race", metavar="ENVIRONMENTS")
    parser.add_argument("--cost", action="store_true")
    given = parser.parse_args()
    files = FILES | ({"markers": given.markers} if given.markers.exists() else {})
    if "markers" not in files:
        print(f"There is no map at {given.markers}, so ABD and ABDxABD are left out.")
    if given.race:
        race(files, given.race.split(","))
    elif given.cost:
        cost(files)
    else:
        tables(files, given.out, given.bayes_repeats)
