"""Simulation-based calibration (Talts et al. 2018) on the user's own genotypes and design.

Draw the variances from the prior, simulate records, and sample the posterior. If the sampler is
right, the truth is one more draw from that posterior: its rank among the draws is uniform, and
each interval covers it as often as it claims. The log-likelihood is ranked too (Modrák et al.
2023), since the variances' ranks alone would pass a sampler that ignored the data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr, ndtri

from bayesgp import cores
from bayesgp.assess.result import Result, pooled, require_count, run_details
from bayesgp.assess.truths import simulate_truth
from bayesgp.assess.workers import many_fits
from bayesgp.errors import ConvergenceError, InputError, Note
from bayesgp.inference.chains import Settings, generator
from bayesgp.inference.effects import Conditional, LineTerms
from bayesgp.inference.estimate import estimate
from bayesgp.inference.posterior import Posterior
from bayesgp.inference.tree import derived
from bayesgp.model.generate import prepare_roots
from bayesgp.model.mixed import MixedModel
from bayesgp.progress import tracked

type Sampler = Callable[[MixedModel, np.random.Generator], np.ndarray]
"""For a model of simulated records: draws × terms of σ², in the trait's units."""

LEVELS = np.array([0.5, 0.8, 0.95])
RANKS = 100
_FALSE_ALARMS = 0.01  # the chance that a right sampler fails, over all the quantities
_COVERED = [f"covered{level:.0%}" for level in LEVELS]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Calibration(Result):
    """`coverage` and `errors` set the posterior's intervals beside REML's estimate ± z SE, for each
    variance and for the lines' values. `ranks` run from 0 to 99, and `uniformity` tests them."""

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

    @property
    def passed(self) -> bool:
        """Whether every quantity's ranks are uniform, within Monte Carlo error."""
        return bool(self.uniformity["passed"].all())


def calibrate(
    model: MixedModel,
    *,
    simulations: int = 200,
    qtl: int | None = None,
    error_df: float | None = None,
    seed: int = 1,
    ess: int = 200,
    sampler: str | Sampler = "auto",
    progress: bool = True,
) -> Calibration:
    """Fit traits simulated from the model's prior, whose scale is held, and check the intervals.

    `qtl` and `error_df` give a truth that the model does not assume: additive values from that
    many markers, and residuals from Student's t. `sampler` may be a function of your own.
    """
    require_count("simulations", simulations, 20, 1_000_000)
    if qtl is not None:
        require_count("qtl", qtl, 1, 1_000_000)
    if error_df is not None and not 2 < error_df < np.inf:
        raise InputError(f"error_df must exceed 2, or the residuals have no variance: {error_df}.")
    settings = Settings(sampler if isinstance(sampler, str) else "auto", ess, block=128)
    if ess < RANKS:
        raise InputError(f"Ranks need an ess of at least {RANKS}, not {ess}.")
    bglr = str(model.extras.prior).casefold() == "bglr" and not model.spec.prior_scale
    scale = model.records.table["value"].var() if bglr else model.prior_scale
    model, rng = model.with_prior(model.extras.prior, float(scale)), generator(seed)
    try:
        truths = model.prior.draw(rng, simulations) * model.unit
    except NotImplementedError as error:
        raise InputError(f"Calibration simulates from the prior, and {error}.") from None
    with cores.blas_for(len(model.layout.unit_line)):
        _ = model.likelihood  # the simulations share its factorisation
    prepare_roots(model.terms)

    def run(job: tuple[np.ndarray, np.random.Generator]) -> tuple[list[dict], dict] | str:
        records, values = simulate_truth(model, *job, qtl, error_df)
        try:
            own = sampler if callable(sampler) else settings
            return _check(model.with_response(records), job[0], values, own, job[1])
        except ConvergenceError as error:
            return str(error)

    jobs = list(zip(truths, rng.spawn(simulations), strict=True))
    portable = isinstance(model.extras.prior, str) and isinstance(sampler, str)
    runs = many_fits(run, jobs, model.genome.genotypes, portable)
    outcomes = list(tracked("Calibrating", runs, simulations, progress))
    done = {i: own for i, own in enumerate(outcomes, 1) if not isinstance(own, str)}
    failed = [f"{i}: {own}" for i, own in enumerate(outcomes, 1) if isinstance(own, str)]
    if len(done) < simulations / 2:
        raise ConvergenceError(f"Most simulations have no posterior. Simulation {failed[0]}")
    scores = pd.DataFrame([row for rows, _ in done.values() for row in rows])
    ranks = pd.DataFrame(
        [(i, *entry) for i, (_, own) in done.items() for entry in own.items()],
        columns=["simulation", "quantity", "rank"],
    )
    notes = list(model.notes)
    if failed:
        message = f"{len(failed):,} simulations did not converge and are not counted"
        notes.append(Note("failed simulations", message, tuple(failed)))
    if lacking := len(done) - sum(rows[-1]["method"] == "reml" for rows, _ in done.values()):
        notes.append(Note("failed REML", f"REML did not converge in {lacking:,} simulations"))
    if qtl or error_df:
        message = "The truth is not the model's, so a right sampler need not give uniform ranks"
        notes.append(Note("misspecified truth", message))
    options = {"simulations": simulations, "qtl": qtl, "error_df": error_df, "ess": ess}
    return Calibration(
        title=f"Calibration of the {model.name} model on the design of {model.trait}: "
        f"{simulations:,} simulations, seed {seed}",
        details=run_details(model, seed, **options, sampler=getattr(sampler, "__name__", sampler)),
        notes=tuple(notes),
        coverage=_coverage(scores),
        errors=_errors(scores),
        ranks=ranks,
        uniformity=_uniformity(ranks),
    )


def _check(
    model: MixedModel,
    variances: np.ndarray,
    values: np.ndarray,
    sampler: Settings | Sampler,
    rng: np.random.Generator,
) -> tuple[list[dict], dict[str, int]]:
    """One simulation's scores for each quantity and method, and its ranks."""
    if isinstance(sampler, Settings):
        draws = pooled(Posterior(model, rng).everything(sampler))
    else:
        thetas = np.asarray(sampler(model, rng), dtype=float) / model.unit
        if thetas.shape[1:] != variances.shape or len(thetas) < RANKS:
            raise InputError(f"A sampler must return {RANKS} or more rows of one variance a term.")
        draws = Conditional(model, model.likelihood, np.float64)(thetas, rng) | {"theta": thetas}
    terms, sampled = LineTerms(model), draws["theta"] * model.unit
    free = [place for place, term in enumerate(model.terms) if term.held is None]
    places = [*range(len(terms.random))] * (len(terms.random) > 1) + [len(terms.names) - 1]
    names = [model.terms[place].name for place in free]
    names += [f"line value: {terms.names[place]}" for place in places]
    truths = [*variances[free, None], *values[places]]
    samples = [*(sampled[:, [place]] for place in free), *(draws["values"][:, p] for p in places)]
    rows, ranks = [], {}
    thin = np.linspace(0, len(sampled) - 1, RANKS - 1).astype(int)
    line = rng.integers(values.shape[1])
    for name, truth, sample in zip(names, truths, samples, strict=True):
        # The k-th of n draws has k/(n + 1) of the distribution below it, on average.
        order = np.clip((len(sample) + 1) * (0.5 + np.outer([-0.5, 0.5], LEVELS)) - 1, 0, None)
        ordered, low, part = np.sort(sample, axis=0), order.astype(int), order[..., None] % 1
        ends = ordered[low] * (1 - part) + ordered[low + 1] * part
        rows.append(_score(name, "posterior", truth, sample.mean(axis=0), *ends))
        column = line % len(truth)  # one line, so that the simulations' ranks are independent
        ranks[name] = int((sample[thin, column] < truth[column]).sum())
    shares = derived(model.terms, np.vstack([variances, sampled[thin]]))["heritability"][1]
    ranks["heritability"] = int((shares[1:] < shares[0]).sum())
    height = model.likelihood.value(variances / model.unit)
    ranks["log-likelihood"] = int((draws["loglik"][thin] < height).sum())
    try:
        reml = estimate(model)
    except ConvergenceError:
        return rows, ranks
    lines = reml.lines()[["mean", "sd"]].to_numpy().reshape(values.shape[1], -1, 2)
    lines = lines.transpose(1, 2, 0)
    own = np.stack([reml.estimates, np.sqrt(np.diag(reml.covariance))], axis=1)[free, :, None]
    for name, truth, (mean, sd) in zip(names, truths, [*own, *lines[places]], strict=True):
        reach = np.outer(ndtri(0.5 + LEVELS / 2), sd)
        rows.append(_score(name, "reml", truth, mean, mean - reach, mean + reach))
    return rows, ranks


def _score(
    name: str, method: str, truth: np.ndarray, mean: np.ndarray, low: np.ndarray, high: np.ndarray
) -> dict:
    covered = ((low <= truth) & (truth <= high)).mean(axis=1)
    row = {"quantity": name, "method": method, "bias": (mean - truth).mean()}
    row |= {"rmse": ((mean - truth) ** 2).mean(), "width": (high - low)[-1].mean()}
    return row | dict(zip(_COVERED, covered, strict=True))


def _coverage(scores: pd.DataFrame) -> pd.DataFrame:
    """A simulation's lines are not independent, so the errors come from whole simulations."""
    columns = {}
    for method in ("posterior", "reml"):
        own = scores[scores["method"] == method].groupby("quantity", sort=False)[_COVERED]
        for name, table in ((method, own.mean()), (f"{method}_se", own.sem())):
            columns[name] = table.set_axis(LEVELS, axis=1).stack()
    return pd.DataFrame(columns).rename_axis(["quantity", "level"]).reset_index()


def _errors(scores: pd.DataFrame) -> pd.DataFrame:
    table = scores.groupby(["quantity", "method"], sort=False)[["bias", "rmse", "width"]].mean()
    table = table.assign(rmse=np.sqrt(table["rmse"])).loc[scores["quantity"].unique()]
    return table.reset_index()


def _uniformity(ranks: pd.DataFrame) -> pd.DataFrame:
    """Three tests for each quantity, with Bonferroni's correction: of the mean rank (a bias), of
    the mean distance from the middle (a wrong spread), and of the counts in bins (any shape)."""
    rows, grid = [], np.arange(RANKS)
    for name, own in ranks.groupby("quantity", sort=False)["rank"]:
        found, bins = own.to_numpy(), 10 if len(own) >= 50 else 4
        counts = np.bincount(found * bins // RANKS, minlength=bins)
        chances = [chdtrc(bins - 1, ((counts - counts.mean()) ** 2).sum() / counts.mean())]
        for score in (grid, (grid - grid.mean()) ** 2):
            z = (score[found].mean() - score.mean()) / score.std() * np.sqrt(len(found))
            chances.append(2 * ndtr(-abs(z)))
        rows.append((name, min(1.0, 3 * min(chances))))
    table = pd.DataFrame(rows, columns=["quantity", "p"])
    return table.assign(passed=table["p"] > _FALSE_ALARMS / len(table))
