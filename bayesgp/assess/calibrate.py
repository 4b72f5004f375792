"""Simulation-based calibration (Talts et al. 2018) on the user's own genotypes and design.

Draw the variances from the prior, simulate records, and sample the posterior. If the sampler is
right, the truth is one more draw from that posterior: its rank among the draws is uniform, and
each interval covers it as often as it claims. The log-likelihood is ranked too (Modrák et al.
2023), since the variances' ranks alone would pass a sampler that ignored the data.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr

from bayesgp import cores
from bayesgp.assess.prior_truths import Truth, prior_truths
from bayesgp.assess.recovery import COVERED, KEYS, LEVELS, RANKS, Outcome, Sampler, check_simulation
from bayesgp.assess.result import Result, require_count, run_details
from bayesgp.assess.truths import (
    is_fixed,
    simulate_traits,
    true_variances,
    with_held_scale,
)
from bayesgp.assess.workers import many_fits
from bayesgp.errors import ConvergenceError, InputError, Note
from bayesgp.inference.chains import Settings, generator
from bayesgp.inference.summary import stacked
from bayesgp.model.generate import prepare_roots
from bayesgp.model.inputs import PriorChoice
from bayesgp.progress import tracked
from bayesgp.solvers.mixed import MixedModel
from bayesgp.solvers.traits.joint import AnyModel

FALSE_ALARMS = 0.01  # the chance that a right sampler fails, over all the quantities
_FAILURES = 0.01  # the share of simulations that may be lost; they tend to be the hard ones


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Calibration(Result):
    """`coverage` and `errors` set the posterior's intervals beside REML's estimate ± z SE, for each
    variance and for the lines' values. `ranks` run from 0 to 99, and `uniformity` tests them.

    `estimates` has each simulation's true variances and heritability beside both methods', and
    `line_estimates` the same for each line's total value. `failures` counts the simulations whose
    posterior did not converge, which are in no table.

    For a joint model, every table has a column `trait`, and the terms' correlations are
    checked too. REML then gives no values of lines.
    """

    kind: ClassVar = "calibrate"
    headlines: ClassVar = {
        "coverage": "Coverage of central intervals, with Monte Carlo errors",
        "errors": "Error of the estimates, and mean width of the 95% intervals",
        "uniformity": "Tests that the ranks are uniform",
    }

    coverage: pd.DataFrame
    errors: pd.DataFrame
    ranks: pd.DataFrame
    uniformity: pd.DataFrame
    estimates: pd.DataFrame
    line_estimates: pd.DataFrame
    failures: int

    @property
    def enough_converged(self) -> bool:
        """Whether at most one simulation in a hundred failed."""
        return self.failures <= _FAILURES * self.details["options"]["simulations"]

    @property
    def passed(self) -> bool:
        """Whether enough converged, and all ranks are uniform within Monte Carlo error."""
        return self.enough_converged and bool(self.uniformity["passed"].all())


def calibrate(
    model: AnyModel,
    *,
    simulations: int = 200,
    truth: PriorChoice | None = None,
    qtl: int | None = None,
    error_df: float | None = None,
    seed: int = 1,
    ess: int = 200,
    sampler: str | Sampler = "auto",
    progress: bool = True,
) -> Calibration:
    """Fit traits simulated from the model's prior, whose scale is held, and check the intervals.

    Parameters
    ----------
    model
        A `Model` or a `MultiTraitModel`.
    simulations
        How many data sets to simulate and fit.
    truth
        Another prior to simulate from, or fixed variances such as {"G": 2, "residual": 1}. Models
        that differ only in their prior get the same data from one `truth` and `seed`.
    qtl, error_df
        Make the additive values from that many markers, and the residuals from Student's t.
    sampler
        A sampler's name, or a function of your own.
    seed, ess, progress
        As for `Model.sample`.

    Returns
    -------
    Calibration
        Coverage, errors and ranks, with each simulation's truths and estimates.

    Examples
    --------
    >>> import bayesgp as bgp
    >>> model = bgp.Model(bgp.simulate(60, 210, environments=1).dataset(), "grain_yield", "G")
    >>> bgp.calibrate(model, simulations=20, ess=100).coverage["quantity"].unique().tolist()
    ['G', 'residual', 'line value: total']
    """
    require_count("simulations", simulations, 20, 1_000_000)
    if qtl is not None:
        require_count("qtl", qtl, 1, 1_000_000)
    if error_df is not None and not 2 < error_df < np.inf:
        raise InputError(f"error_df must exceed 2, or the residuals have no variance: {error_df}.")
    settings = Settings(sampler if isinstance(sampler, str) else "auto", ess, block=128)
    if ess < RANKS:
        raise InputError(f"Ranks need an ess of at least {RANKS}, not {ess}.")
    model.refuse_edits()
    notes = []
    if callable(sampler) and isinstance(model, MixedModel) and model.trials:
        model = model.with_options(residual_by_environment=False)
        notes.append(Note("assumed", "Your sampler gives variances only, so trials do not differ"))
    rng = generator(seed)
    held, departs = with_held_scale(model, model.extras.prior), qtl or error_df or is_fixed(truth)
    if isinstance(held, MixedModel) and not (held.marginal or departs):
        source = held if truth is None else held.with_prior(truth)
        truths: Any = prior_truths(source, rng, simulations)
    else:
        prior = model.extras.prior if truth is None else truth
        truths = true_variances(model, prior, rng, simulations)
        if model.parameters:
            truths = np.hstack([truths, model.parameters.model.draw(rng, simulations)])
        prepare_roots(held.layout.kernel_terms)
    model = held
    if model.marginal:
        with cores.blas_for(len(model.layout.unit_line)):
            _ = model.likelihood  # the simulations share its factorisation

    def run(job: tuple[np.ndarray | Truth, np.random.Generator]) -> Outcome | str:
        own, rng = job
        if not isinstance(own, Truth):
            own = Truth(own, *simulate_traits(model, own, rng, qtl=qtl, error_df=error_df))
        try:
            return check_simulation(model, own, sampler if callable(sampler) else settings, rng)
        except ConvergenceError as error:
            return str(error)

    jobs = list(zip(truths, rng.spawn(simulations), strict=True))
    portable = not model.extras.has_code and isinstance(sampler, str)
    runs = many_fits(run, jobs, model.genome.genotypes, portable)
    outcomes = list(tracked("Calibrating", runs, simulations, progress))
    done = {i: own for i, own in enumerate(outcomes, 1) if not isinstance(own, str)}
    failed = [f"{i}: {own}" for i, own in enumerate(outcomes, 1) if isinstance(own, str)]
    if len(done) < simulations / 2:
        raise ConvergenceError(f"Most simulations have no posterior. Simulation {failed[0]}")
    scores, ranks, estimates, lines = (
        stacked("simulation", {i: getattr(own, name) for i, own in done.items()})
        for name in ("scores", "ranks", "estimates", "line_estimates")
    )
    tables = {
        "coverage": _coverage(scores),
        "errors": _errors(scores),
        "ranks": ranks,
        "uniformity": _uniformity(ranks),
        "estimates": estimates,
        "line_estimates": lines,
    }
    if len(model.parts) == 1:
        tables = {name: table.drop(columns="trait") for name, table in tables.items()}
    notes += model.notes
    if failed:
        message = f"{len(failed):,} simulations did not converge and are not counted"
        notes.append(Note("failed simulations", message, tuple(failed)))
    if lacking := len(done) - scores["simulation"][scores["method"] == "reml"].nunique():
        notes.append(Note("failed REML", f"REML did not converge in {lacking:,} simulations"))
    if qtl or error_df or truth is not None:
        message = "The truth is not the model's, so a right sampler need not give uniform ranks"
        notes.append(Note("misspecified truth", message))
    options = {"simulations": simulations, "qtl": qtl, "error_df": error_df, "ess": ess}
    stated = truth if isinstance(truth, str | None) or is_fixed(truth) else "custom"
    return Calibration(
        title=f"Calibration of the {model.name} model on the design of {model.trait}: "
        f"{simulations:,} simulations, seed {seed}",
        details=run_details(
            model, seed, **options, truth=stated, sampler=getattr(sampler, "__name__", sampler)
        ),
        notes=tuple(notes),
        failures=len(failed),
        **tables,
    )


def _coverage(scores: pd.DataFrame) -> pd.DataFrame:
    """A simulation's lines are not independent, so the errors come from whole simulations. If all
    agree, as at 100% coverage, the error is the one that a single exception would give."""
    columns = {}
    for method in ("posterior", "reml"):
        own = scores[scores["method"] == method].groupby(KEYS, sort=False)[COVERED]
        errors = own.sem().mask(lambda error: error == 0, 1 / own.count())
        for name, table in ((method, own.mean()), (f"{method}_se", errors)):
            columns[name] = table.set_axis(LEVELS, axis=1).stack()
    return pd.DataFrame(columns).rename_axis([*KEYS, "level"]).reset_index()


def _errors(scores: pd.DataFrame) -> pd.DataFrame:
    table = scores.groupby([*KEYS, "method"], sort=False)[["bias", "rmse", "width"]].mean()
    return table.assign(rmse=np.sqrt(table["rmse"])).reset_index()


def _uniformity(ranks: pd.DataFrame) -> pd.DataFrame:
    """Three tests for each quantity, with Bonferroni's correction: of the mean rank (a bias), of
    the mean distance from the middle (a wrong spread), and of the counts in bins (any shape)."""
    rows, grid = [], np.arange(RANKS)
    for name, own in ranks.groupby(KEYS, sort=False)["rank"]:
        found, bins = own.to_numpy(), 10 if len(own) >= 50 else 4
        counts = np.bincount(found * bins // RANKS, minlength=bins)
        chances = [chdtrc(bins - 1, ((counts - counts.mean()) ** 2).sum() / counts.mean())]
        for score in (grid, (grid - grid.mean()) ** 2):
            z = (score[found].mean() - score.mean()) / score.std() * np.sqrt(len(found))
            chances.append(2 * ndtr(-abs(z)))
        rows.append((*name, min(1.0, 3 * min(chances))))
    table = pd.DataFrame(rows, columns=[*KEYS, "p"])
    return table.assign(passed=table["p"] > FALSE_ALARMS / len(table))
