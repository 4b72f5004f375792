"""Posterior predictive checks: could the fitted model have made these records?

Each replicate takes its variances from the posterior and draws every random term afresh, so the
checks test the kernels as well as the residuals. All statistics are of what least squares on the
fixed effects leaves, which does not depend on those effects. Under another family than the Gaussian
they are on the records' own scale, and the share of each class is checked too.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from bayesgp import cores
from bayesgp.assess.result import require_count
from bayesgp.inference.summary import COLUMNS, summarise
from bayesgp.inference.trials.tables import NormalTrialTables
from bayesgp.linalg.matrices import members_of
from bayesgp.model.generate import draw_records, prepare_roots
from bayesgp.results.fit import Fit
from bayesgp.results.index_fit import IndexFit
from bayesgp.solvers.mixed import MixedModel

_LEVELS = np.array([0.001, 0.005, *np.arange(1, 100) / 100, 0.995, 0.999])
_EXTREME = 0.01


def predictive_checks(fit: Fit, replicates: int = 400) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Two tables, each with the `observed` value beside `mean, sd, lower, upper` of the replicates.

    The first has a row for each `statistic`, with `p`, the share of replicates that exceed the
    observed value, and `extreme`. The second has the residuals' quantile at each `level`.
    """
    require_count("replicates", replicates, 20, 100_000)
    model, variances = fit.model, fit.draws("variance")
    chosen = np.linspace(0, len(variances) - 1, replicates).astype(int)
    layout, plots = model.layout, np.arange(len(model.records))
    if isinstance(fit, IndexFit):  # its layout has the plots of every trait
        model, plots = model.with_records(model.source), fit.plots
    if family := fit.family_draws:  # it makes the errors itself
        variances = variances * [not term.residual for term in model.terms]
        fixed = (fit.draws("fixed_effect") * model.design.scales) @ model.design.matrix.T
    measure, of_trials = _statistics(model), fit.trial_tables
    prepare_roots(layout.kernel_terms)

    def replicate(job: tuple[np.ndarray, np.random.Generator]) -> pd.DataFrame:
        some, rng = job
        if isinstance(of_trials, NormalTrialTables):
            return measure(of_trials.draws.afresh(some, rng).T)
        values = {name: rows[some] for name, rows in fit.parameter_draws.items()}
        models = fit.model.by_draw(variances[some], values)
        records = np.vstack([draw_records(own.layout, rows, rng)[0] for own, rows in models])
        if family:
            records = family.afresh(records, fixed[some], some, rng) / family.family.size
        return measure(records.T[plots])

    blocks = np.array_split(chosen, -(-replicates // 50))
    streams = np.random.default_rng([fit.seed, 3]).spawn(len(blocks))
    copies = pd.concat(cores.spread(replicate, zip(blocks, streams, strict=True)))
    copies = copies[copies["standard deviation"] > 1e-9 * copies["standard deviation"].max()]
    observed = measure((model.family.y / model.family.size)[:, None]).iloc[0]
    table = pd.DataFrame(dict(zip(COLUMNS, summarise(copies.to_numpy()), strict=True)))
    table.insert(0, "observed", observed.to_numpy())
    checks, quantiles = table[: -len(_LEVELS)].copy(), table[-len(_LEVELS) :].reset_index(drop=True)
    checks.insert(0, "statistic", list(observed.index[: len(checks)]))
    checks["p"] = (copies >= observed).mean().to_numpy()[: len(checks)]
    quantiles.insert(0, "level", _LEVELS)
    return checks.assign(extreme=abs(checks["p"] - 0.5) > 0.5 - _EXTREME), quantiles


def _statistics(model: MixedModel) -> Callable[[np.ndarray], pd.DataFrame]:
    """The function from records × data sets to a row of statistics for each data set."""
    layout = model.layout
    line = np.searchsorted(layout.phenotyped, layout.line)
    counts, sizes = np.bincount(line), np.bincount(layout.environment)
    by_line = members_of(line) / counts[:, None]
    by_environment = (members_of(layout.environment) / sizes[:, None]).tocsr()[sizes >= 10]
    repeated, relative = counts[line] > 1, _nearest_relatives(model)

    @np.errstate(invalid="ignore")  # a replicate may be all of one class, and is then left out
    def measure(values: np.ndarray) -> pd.DataFrame:
        residuals = model.design.least_squares(values)[1]
        scores, means = _standard(residuals), by_line @ residuals
        alike = _standard(means) * _standard(means[relative])
        found = {
            "standard deviation": residuals.std(axis=0),
            "skewness": (scores**2 * scores).mean(axis=0),
            "excess kurtosis": np.square(scores**2).mean(axis=0) - 3,
            "largest standardised residual": abs(scores).max(axis=0),
            "correlation of nearest relatives": alike.mean(axis=0),
        }
        if repeated.sum() >= 20:
            within = (residuals - means[line])[repeated]
            found["share of variance within lines"] = within.var(axis=0) / residuals.var(axis=0)
            within /= np.sqrt(1 - 1 / counts[line][repeated])[:, None]
            found["excess kurtosis within lines"] = np.square(_standard(within) ** 2).mean(0) - 3
        if by_environment.shape[0] > 1:
            spread = np.sqrt(by_environment @ residuals**2)
            found["variation of environments' SDs"] = spread.std(axis=0) / spread.mean(axis=0)
        found |= model.family.statistics(values.T * model.family.size)
        quantiles = np.quantile(residuals, _LEVELS, axis=0)
        return pd.DataFrame(found | dict(zip(map(str, _LEVELS), quantiles, strict=True)))

    return measure


def _nearest_relatives(model: MixedModel) -> np.ndarray:
    """For each phenotyped line, the other one that the genetic kernels put closest to it."""
    lines = model.layout.phenotyped
    likeness = np.zeros((len(lines), len(lines)))
    for term in model.terms:
        if term.genetic:
            likeness += term.kernel.block(lines) / term.scale
    likeness -= np.diag(likeness) / 2
    np.fill_diagonal(likeness, -np.inf)
    return likeness.argmax(axis=1)


def _standard(columns: np.ndarray) -> np.ndarray:
    return (columns - columns.mean(axis=0)) / columns.std(axis=0)
