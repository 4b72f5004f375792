"""Stage 1 against lme4: agreement and time.

    python benchmarks/blues.py [CASE ...]

lme4 is timed inside R, without start-up or reading, by the lesser of its elapsed and processor
time. `bayesgp blues` is timed whole. The case cnlm-full takes lme4 minutes, and runs only by name.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from peers import BAYESGP, SHARED, run_r, time_call, time_command

import bayesgp as bgp
from bayesgp.breeding.stage_one.design import codes_of, find_design
from bayesgp.data.screen import screen
from bayesgp.io.phenotypes import read_phenotypes

# The grain-yield variances of Sarinelli et al. (2019), Table 2.
NURSERY = {
    **{"additive": 19.84, "year": 53.82, "location": 52.6, "environment": 142.09, "block": 3.76},
    **{"line_by_year": 6.54, "line_by_location": 26.24, "line_by_environment": 50.71},
    "residual": 39.65,
}
# Case → data, trait, our model and residuals, and lme4's model.
CASES = {
    "nc-merged": ("nc_srw_dh", "fdk", "merged", "one", "merged"),
    "nc-full": ("nc_srw_dh", "fdk", "full", "one", "full"),
    "cnlm-means": ("cnlm_partial", "plot_yield", "merged-means", "one", "merged-means"),
    "nursery": (None, "grain_yield", "full", "by-environment", "means"),
    "cnlm-full": ("cnlm_partial", "plot_yield", "full", "one", "full"),
}


def lme4(file: Path, trait: str, model: str) -> dict:
    design = find_design(screen(read_phenotypes(file).records(trait)), model)
    terms = design.own | design.shared
    if design.cell_term:
        terms["line_by_environment"] = codes_of(design.plots, "line", "environment")
    return run_r("blues.R", plots=pd.DataFrame({"value": design.plots["value"], **terms}))


def compare(case: str, scratch: Path) -> dict:
    data, trait, model, residuals, peer_model = CASES[case]
    file = SHARED / "data" / data / "phenotypes.csv" if data else scratch / "nursery.csv"
    if not data:
        trials = {"years": 9, "locations": 7, "environments": 49, "checks": 4, "replicates": 3}
        sim = bgp.simulate(467, 42, plots=7028, error_spread=0.5, variances=NURSERY, **trials)
        sim.phenotypes.to_csv(file, index=False)
    seconds, ours = time_call(lambda: bgp.blues(file, trait, model=model, residuals=residuals), 2)
    options = ["--trait", trait, "--model", model, "--residuals", residuals, "--no-report"]
    command = time_command(
        [*BAYESGP, "blues", "--phenotypes", file, *options, "--out", scratch / case]
    )
    peer = lme4(file, trait, peer_model)
    row = {"case": case, "lme4_s": peer["seconds"], "Rscript_s": peer["process"].seconds}
    row |= {"python_s": seconds, "command_s": command.seconds, "ratio": peer["seconds"] / seconds}
    if model != peer_model:
        return row
    theirs = peer["variances"].set_index("grp")["vcov"].rename({"Residual": "residual"})
    gap = ours.variances.set_index("term")["reml"] - theirs
    # lme4's criterion leaves out log|X'X|.
    loglik = (np.log(ours.blues["records"]).sum() - peer["criterion"]) / 2
    return row | {
        "blue_gap/sd": np.abs(ours.blues["blue"] - peer["blue"]).max() / peer["blue"].std(),
        "se_gap": np.abs(ours.blues["se"] / peer["se"] - 1).max(),
        "variance_gap/total": gap.abs().max(skipna=False) / theirs.sum(),
        "loglik_lead": ours.loglik - loglik,
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        rows = [compare(case, Path(folder)) for case in sys.argv[1:] or list(CASES)[:-1]]
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.3g}".format, na_rep=""))
