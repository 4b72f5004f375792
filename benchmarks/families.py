"""Checks of the families: against NUTS, by calibration, and on real disease scores.

    python benchmarks/families.py nuts [FAMILY ...]
    python benchmarks/families.py calibration [FAMILY ...]
    python benchmarks/families.py high [FAMILY ...]
    python benchmarks/families.py more [FAMILY ...]
    python benchmarks/families.py trials [FAMILY ...]
    python benchmarks/families.py scores FOLDER

FOLDER holds the data set nc_srw_dh. The tables are those of docs/validation.md.
"""

import sys
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import bayesgp as bgp
from bayesgp.inference.diagnostics import ess_bulk
from bayesgp.model.priors import SplitPrior

FAMILIES = ["student_t", "ordinal", "binary", "binomial", "negative_binomial", "censored"]
OPTIONS = {"ordinal": {"classes": 4}, "binomial": {"out_of": 20}}
NUTS = Path(__file__).parents[1] / "tests" / "families" / "nuts"


class HighHeritability(bgp.Model):
    """Its heritability has the prior Beta(17, 3), whose mean is 0.85."""

    @cached_property
    def prior(self):
        return SplitPrior(self.terms, self.variance_unit, self.prior_scale, genetic_share=(17, 3))


def small_model(family, preset="ABD", kind=bgp.Model, replicates=2):
    design = {"environments": 2, "replicates": replicates, "line_by_environment": 0.2}
    sim = bgp.simulate(30, 126, qtl=60, family=family, **OPTIONS.get(family, {}), **design)
    return kind(sim.dataset(), "grain_yield", preset, family=family, residual_by_environment=False)


def moments(fit):
    """The mean, the SD and the mean's Monte Carlo error, of everything that a fit reports."""
    posterior = fit.idata["posterior"]
    names = ["share", "fixed_effect", *(own.name for own in fit.model.family.parameters)]
    parts = [np.log(posterior[n]) if n in names[2:] else posterior[n] for n in names]
    parts += [np.log(posterior["variance"]), posterior["line_value"].sel(line_term="total")]
    draws = np.concatenate([np.atleast_3d(part.values) for part in parts], axis=2).astype(float)
    draws = draws[:, :, np.ptp(draws, axis=(0, 1)) > 0]
    sd = draws.std(axis=(0, 1))
    return draws.mean(axis=(0, 1)), sd, sd / np.sqrt(ess_bulk(draws))


def against_nuts(family):
    """NUTS's moments are also written for the tests."""
    model = small_model(family)
    latent = model.to_pymc(latent=True)
    options = {"chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}
    idata = pm.sample(1500, tune=500, model=latent, target_accept=0.9, **options)
    nuts = bgp.Fit.from_idata(model, idata, pymc=latent)
    ours, theirs = moments(model.sample(ess=1000, progress=False)), moments(nuts)
    header = f"mean, sd, error: benchmarks/families.py nuts {family}; PyMC {pm.__version__}"
    np.savetxt(NUTS / f"{family}.txt", np.transpose(theirs), "%.4f", header=header)
    gap = abs(ours[0] - theirs[0])
    print(
        f"{family}: {len(gap)} quantities; means within {(gap / theirs[1]).max():.3f} SD, or "
        f"{(gap / np.hypot(ours[2], theirs[2])).max():.1f} Monte Carlo errors; SDs within "
        f"{abs(ours[1] / theirs[1] - 1).max():.1%}; {nuts.sampling['divergences']} divergences",
        flush=True,
    )


def unequal_model(family):
    """Four trials of two replicates, each with its own scale and any residual. Six of the lines
    have no genotypes."""
    design = {"environments": 4, "replicates": 2, "coverage": 0.7, "scale_spread": 0.4}
    sim = bgp.simulate(36, 126, qtl=60, family=family, **OPTIONS.get(family, {}), **design)
    data = bgp.Dataset(sim.genotypes.iloc[6:], sim.phenotypes, sim.markers)
    return bgp.Model(data, "grain_yield", "G", family=family)


def calibration(family, kind=bgp.Model, simulations=200, seed=1):
    model = small_model(family, "G", kind, replicates=1) if kind else unequal_model(family)
    result = bgp.calibrate(model, simulations=simulations, seed=seed, ess=100, progress=False)
    name = kind.__name__ if kind else "unequal trials"
    tests, wide = result.uniformity, result.coverage.query("level == 0.95")
    covered = wide.groupby(wide["quantity"].str.partition("[")[0], sort=False)["posterior"].mean()
    print(
        f"{family}, {name}: passed {result.passed}, with {result.failures} failures; "
        f"least p {tests['p'].min():.3f} of {len(tests)}; 95% intervals cover "
        + ", ".join(f"{quantity} {share:.1%}" for quantity, share in covered.items()),
        flush=True,
    )


def scores(folder):
    """Both traits are counts out of their top score too. The few half scores are rounded up.
    Every family has one scale and one residual for all trials."""
    plots = pd.read_csv(folder / "phenotypes.csv")
    plots = plots.assign(fhb_rating=np.ceil(plots["fhb_rating"]), fdk=plots["fdk"] / 5)
    data = bgp.Dataset(folder / "genotypes.csv.gz", plots, folder / "markers.csv")
    for trait, top in (("fhb_rating", 9), ("fdk", 20)):
        models = {name: {"family": name} for name in ("gaussian", "student_t", "ordinal")}
        models["binomial"] = {"family": "binomial", "out_of": top}
        model = bgp.Model(
            data, trait, "G", family="ordinal", keep_outliers=True, residual_by_environment=False
        )
        result = bgp.cv(model, models, repeats=1, progress=False)
        gains = result.differences.query("baseline == 'gaussian' and measure == 'log_score'")
        table = result.summary[["model", "accuracy", "coverage", "crps", "log_score"]]
        table = table.merge(gains[["model", "difference", "se"]], how="left")
        print(
            f"{trait}: {len(model.y):,} plots\n{table.round(3).to_string(index=False)}", flush=True
        )


if __name__ == "__main__":
    task, *arguments = sys.argv[1:]
    if task == "scores":
        scores(Path(arguments[0]))
    else:
        high = partial(calibration, kind=HighHeritability)
        more = partial(calibration, simulations=400, seed=2)
        tasks = {"nuts": against_nuts, "calibration": calibration, "high": high, "more": more}
        tasks["trials"] = partial(calibration, kind=None, simulations=25)
        for family in arguments or FAMILIES:
            tasks[task](family)
