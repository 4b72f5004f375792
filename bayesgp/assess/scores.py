"""Scoring held-out predictions: what they are held against, and the measures."""

from itertools import combinations

import numpy as np
import pandas as pd

from bayesgp.assess.family_scores import at_common_size
from bayesgp.data.screen import KEEP_ALL
from bayesgp.errors import ConvergenceError, InputError
from bayesgp.inference.estimate import estimate
from bayesgp.io.records import Records
from bayesgp.model.inputs import Extras, Inputs
from bayesgp.model.spec import Spec
from bayesgp.solvers.mixed import MixedModel
from bayesgp.terms.independent import UNRELATED_LINES


def line_targets(model: MixedModel, records: Records) -> pd.DataFrame:
    """Each line's `observed` mean, less the environments' and covariates' effects, and its
    `target`: the BLUP with K = I, as in paper 1. Where no variance between lines can be estimated,
    as with one record for each, the target is the observed mean. No marker is used."""
    records = at_common_size(model, records)
    spec, table = model.spec, records.table
    adjusted = table["value"] - table.groupby("environment")["value"].transform("mean")
    weight = pd.Series(records.numbers(spec.weights) if spec.weights else 1.0, table.index)
    blups, repeated = None, table["line"].duplicated().any()
    if repeated or spec.covariates or spec.factors:
        own = {name: getattr(spec, name) for name in ("covariates", "factors", "weights")}
        plain = Spec.of(model="none", pool_replicates=True, **KEEP_ALL, **own)
        genotypes = model.genome.genotypes
        recorded = np.unique(genotypes.lines.get_indexer(table["line"]))
        genotypes = genotypes.take(recorded, np.empty(0, int))
        extras = Extras(terms=(UNRELATED_LINES,))
        try:
            simple = MixedModel.of(Inputs(genotypes, records, plain, extras))
            residuals = simple.residuals
            if simple.within is not None and (reml := estimate(simple)).estimates[0] > 0:
                residuals = residuals - simple.design.matrix @ reml.solved.at.beta
                blups = reml.blups()
            table, weight = simple.records.table, pd.Series(simple.layout.weight)
            adjusted = pd.Series(residuals * np.sqrt(simple.variance_unit))
        except (InputError, ConvergenceError):
            pass  # too few records for a model: their plain means stand
    totals, weights = (own.groupby(table["line"]).sum() for own in (adjusted * weight, weight))
    observed = totals / weights
    observed -= observed.mean()
    return pd.DataFrame({"observed": observed, "target": observed if blups is None else blups})


def score(lines: pd.DataFrame, records: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """`lines, accuracy, slope, bias, rmse` for each group; with records, `coverage, log_score`.

    Accuracy is the correlation of the predictions with the targets. The next three hold the
    predictions against the lines' unshrunk means: the slope on the predictions is 1 when they are
    rightly spread, and the bias is their mean excess.
    """
    grouped = lines.groupby(by, sort=False)
    group, counts = grouped.ngroup().to_numpy(), grouped.size()

    def mean(values: np.ndarray) -> np.ndarray:
        known = ~np.isnan(values)
        return np.bincount(group, np.where(known, values, 0)) / np.bincount(group, known)

    names = "predicted", "target", "observed", "reference"
    predicted, target, observed, reference = (lines[name].to_numpy(float) for name in names)
    error = predicted - observed + reference
    with np.errstate(all="ignore"):
        x, y, z = (own - mean(own)[group] for own in (predicted, target, observed))
        spread = mean(x * x)
        spread[(counts.to_numpy() < 3) | (spread <= 1e-20 * mean(y * y))] = np.nan
        table = pd.DataFrame(
            {
                "lines": counts,
                "accuracy": mean(x * y) / np.sqrt(spread * mean(y * y)),
                "slope": mean(x * z) / spread,
                "bias": mean(error),
                "rmse": np.sqrt(mean(error**2)),
            }
        )
    if len(records):
        each = records.assign(coverage=records["pit"].between(0.025, 0.975))
        measures = each.columns.intersection(["log_score", "crps"]).insert(0, "coverage")
        table = table.join(each.groupby(by, sort=False)[measures].mean())
    return table.reset_index()


def paired_differences(
    accuracy: pd.DataFrame, lines: pd.DataFrame, records: pd.DataFrame
) -> pd.DataFrame:
    """`model, baseline, measure, difference, se, sd_repeats, wins`, for each pair of models.

    The repeats reuse the same lines, so their spread says little about other lines. `se` is for
    that: the standard error over lines, from each line's influence on the measure. For a
    correlation r of standard scores x and y, a point's influence is xy - r(x² + y²)/2.
    """
    names, rows = list(accuracy["model"].unique()), []
    if len(names) > 1:
        influences = {"accuracy": _on_correlation(lines)}
        if len(records):
            influences["log_score"] = _on_mean(records)
        for measure, influence in influences.items():
            values = accuracy.pivot(index="repeat", columns="model", values=measure)
            for baseline, model in combinations(names, 2):
                gain = values[model] - values[baseline]
                se = np.sqrt(((influence[model] - influence[baseline]) ** 2).sum())
                wins = (gain > 0).mean()
                rows.append((model, baseline, measure, gain.mean(), se, gain.std(), wins))
    columns = ["model", "baseline", "measure", "difference", "se", "sd_repeats", "wins"]
    return pd.DataFrame(rows, columns=columns)


def _on_correlation(lines: pd.DataFrame) -> pd.DataFrame:
    keys = [lines["model"], lines["repeat"]]
    x, y = (lines[n] - lines[n].groupby(keys).transform("mean") for n in ("predicted", "target"))
    x, y = (v / np.sqrt((v * v).groupby(keys).transform("mean")) for v in (x, y))
    r = (x * y).groupby(keys).transform("mean")
    return _by_line(lines, x * y - r * (x * x + y * y) / 2)


def _on_mean(records: pd.DataFrame) -> pd.DataFrame:
    means = records.groupby(["model", "repeat"])["log_score"].transform("mean")
    return _by_line(records, records["log_score"] - means)


def _by_line(table: pd.DataFrame, influence: pd.Series) -> pd.DataFrame:
    """Lines × models: each line's part in the error of a mean over the repeats."""
    sizes = table.groupby(["model", "repeat"])["line"].transform("size") * table["repeat"].nunique()
    return (influence / sizes).groupby([table["line"], table["model"]]).sum().unstack()
