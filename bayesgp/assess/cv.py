"""Cross-validation, by REML or fully Bayesian. Each fold is fitted from its own records alone."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd

from bayesgp import cores
from bayesgp.assess.folds import Fold, FoldChoice, make_folds
from bayesgp.assess.refit import Columns, Predictions, predict_by_posterior, predict_by_reml
from bayesgp.assess.result import Result, run_details
from bayesgp.assess.scores import line_targets, paired_differences, score
from bayesgp.assess.variants import Variants, build_variants, variant_inputs
from bayesgp.assess.workers import many_fits
from bayesgp.data.dataset import checksums
from bayesgp.errors import ConvergenceError, InputError, Note, unknown
from bayesgp.inference.chains import Settings, generator
from bayesgp.inference.estimate import estimate
from bayesgp.model.cautions import NEAR_COPIES, cautions, near_copies
from bayesgp.progress import tracked
from bayesgp.solvers.mixed import MixedModel

METHODS = ("bayes", "reml")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CrossValidation(Result):
    """`accuracy` pools each repeat's folds, `summary` averages the repeats, and `folds` scores each
    fold alone; `scores.score` defines their columns. `variances` has each fold's estimates, and
    `full_variances` REML's from all the records.

    Where many lines are near copies, `accuracy_distinct` omits those with a copy in training.

    In `lines`, a prediction is a deviation from the training lines' mean, which is `reference` on
    the scale of `observed`. The Bayesian method adds the 95% interval of each line's genetic value
    (`value_lower`, `value_upper`), and in `records` the wider one of a future record
    (`record_lower`, `record_upper`). Data can check only the second, so `coverage` is its own.
    """

    kind: ClassVar = "cv"
    headlines: ClassVar = {
        "summary": "Means of the repeats",
        "differences": "Paired differences, with standard errors over lines",
    }

    summary: pd.DataFrame
    accuracy: pd.DataFrame
    differences: pd.DataFrame
    folds: pd.DataFrame
    variances: pd.DataFrame
    full_variances: pd.DataFrame
    lines: pd.DataFrame
    records: pd.DataFrame


def cv(
    model: MixedModel,
    models: Variants | None = None,
    *,
    method: str = "bayes",
    folds: FoldChoice = 5,
    repeats: int = 10,
    leave_out: str | None = None,
    seed: int = 1,
    ess: int = 100,
    sampler: str = "auto",
    progress: bool = True,
) -> CrossValidation:
    """Predict each fold's lines and records from the other folds.

    Parameters
    ----------
    models
        Variants of `model` to run in its place, on the same folds, markers and records: names such
        as "G,GxG:pcs=5", dicts of options, or models.
    method
        "bayes", with `ess` effective draws for each fold, or "reml".
    folds
        A number of random folds of lines, drawn `repeats` times; or a table of line and fold.
    leave_out
        A column, such as family, year or environment, each of whose levels is a fold. It is looked
        for in the table of `folds` if there is one, else in the phenotypes.
    """
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    settings = Settings(sampler, ess, block=64)
    variants, notes = build_variants(
        model, variant_inputs(model, [model] if models is None else models)
    )
    first = next(iter(variants.values()))
    plan, more = make_folds(first.source, folds, repeats, leave_out, seed)
    key = ["row", "environment"]  # in a wide file, several records share a row
    given, screened = (
        pd.MultiIndex.from_frame(r.table[key]) for r in (first.source, first.records)
    )
    kept = given.isin(screened)  # what the screens set aside is not scored
    seeds = generator(seed).integers(2**62, size=len(plan))
    scored = [(fold, own) for fold, own in zip(plan, seeds, strict=True) if kept[fold.held].any()]
    jobs = [(name, fold, own) for name in variants for fold, own in scored]
    if not jobs:
        raise InputError("No fold has a record to predict. Check the folds' line names.")

    def run(job: tuple[str, Fold, int]) -> Predictions:
        whole, fold = variants[job[0]], job[1]
        held = whole.source.take(fold.held[kept[fold.held]])
        try:
            own = whole.with_records(whole.source.take(np.delete(np.arange(len(kept)), fold.held)))
            if method == "reml":
                return predict_by_reml(own, held)
            return predict_by_posterior(own, held, whole, settings, generator(job[2]))
        except (InputError, ConvergenceError) as error:
            where = f"Without fold {fold.name} of repeat {fold.repeat}"
            raise type(error)(f"{where}: {error}") from None

    full = cores.spread(_full_variances, variants.items())
    portable = not any(own.extras.has_code for own in variants.values())
    runs = many_fits(run, jobs, first.genome.genotypes, portable)
    done = list(tracked("Cross-validating", runs, len(jobs), progress))
    targets = _targets(first, [fold for fold, _ in scored], kept)
    labels = pd.DataFrame([{"model": n, "repeat": f.repeat, "fold": f.name} for n, f, _ in jobs])
    variances = _stack(labels, [own.variances for own in done])
    records = _stack(labels, [own.records for own in done])
    lines = _stack(
        labels,
        [
            _judged(own.lines, *targets[fold], first.genome.lines)
            for own, (_, fold, _) in zip(done, jobs, strict=True)
        ],
    )
    accuracy = score(lines, records, ["model", "repeat"]).drop(columns="lines")
    if any(note.topic == NEAR_COPIES for note in cautions(first)) and plan[0].whole_lines:
        accuracy, caution = _without_copies(first, lines, accuracy)
        more += (caution,)
    by_model = accuracy.drop(columns="repeat").groupby("model", sort=False)
    summary = by_model.mean()
    summary.insert(1, "accuracy_sd", by_model["accuracy"].std())
    options = {"models": list(variants), "method": method, "repeats": plan[-1].repeat}
    options |= {"folds": folds if isinstance(folds, int | str | Path) else "a table"}
    details = run_details(model, seed, **options, leave_out=leave_out, ess=ess)
    if isinstance(folds, str | Path) and Path(folds).is_file():
        details["inputs"] = details.get("inputs", {}) | checksums(folds=folds)
    if method == "bayes":
        text = "Coverage and log score are those of a future record, not of a line's true value"
        more += (Note("intervals", text),)
    how = "Bayesian" if method == "bayes" else "REML"
    return CrossValidation(
        title=f"{how} cross-validation of {model.trait}: {len(plan):,} folds in "
        f"{plan[-1].repeat:,} repeat{'s' * (plan[-1].repeat > 1)}, seed {seed}",
        details=details,
        notes=(*notes, *more, *dict.fromkeys(note for own in done for note in own.notes)),
        summary=summary.reset_index(),
        accuracy=accuracy,
        differences=paired_differences(accuracy, lines, records),
        folds=score(lines, records, ["model", "repeat", "fold"]),
        variances=variances,
        full_variances=pd.concat(full, ignore_index=True),
        lines=lines,
        records=records,
    )


def _without_copies(
    model: MixedModel, lines: pd.DataFrame, accuracy: pd.DataFrame
) -> tuple[pd.DataFrame, Note]:
    """Add `accuracy_distinct`: that of the held-out lines with no near copy in training."""
    phenotyped, keys = model.layout.phenotyped, ["model", "repeat"]
    near = near_copies(model.genome, phenotyped)
    place = model.genome.lines[phenotyped].get_indexer(lines["line"])
    distinct = np.zeros(len(lines), bool)
    for rows in lines.groupby([*keys, "fold"]).indices.values():
        distinct[rows] = ~np.delete(near[place[rows]], place[rows], axis=1).any(axis=1)
    own = score(lines[distinct], pd.DataFrame(), keys).set_index(keys)["accuracy"]
    accuracy = accuracy.copy()
    accuracy.insert(3, "accuracy_distinct", own.reindex(accuracy.set_index(keys).index).to_numpy())
    means = accuracy.groupby("model", sort=False)[["accuracy_distinct", "accuracy"]].mean().dropna()
    message = f"{1 - distinct.mean():.0%} of the held-out lines had a near copy in training"
    if figures := [f"{a:.2f} against {b:.2f} ({name})" for name, a, b in means.itertuples()]:
        message += (
            f". For new lines expect the others' accuracy, not that of all: {', '.join(figures)}"
        )
    return accuracy, Note(NEAR_COPIES, message)


def _full_variances(entry: tuple[str, MixedModel]) -> pd.DataFrame:
    name, model = entry
    table = estimate(model).variances().drop(columns="share")
    table.insert(0, "model", name)
    table.insert(2, "kind", [term.kind for term in model.terms])
    return table


def _stack(labels: pd.DataFrame, parts: list[Columns]) -> pd.DataFrame:
    if not parts[0]:
        return pd.DataFrame()
    sizes = [len(next(iter(part.values()))) for part in parts]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return labels.loc[labels.index.repeat(sizes)].reset_index(drop=True).assign(**columns)


def _targets(
    model: MixedModel, plan: list[Fold], kept: np.ndarray
) -> dict[Fold, tuple[np.ndarray, float | None]]:
    """For each fold: every line's observed mean and target, and the training lines' mean.

    A held-out line is judged by all its records. Where lines are on both sides, it is judged by
    those held out, whose level the training records do not tell.
    """
    lines = model.genome.lines
    found: dict[Fold, tuple[np.ndarray, float | None]] = {}
    line = lines.get_indexer(model.source.table["line"])
    overall = line_targets(model, model.records).reindex(lines).to_numpy()
    for fold in dict.fromkeys(plan):
        if fold.whole_lines:
            level = float(np.nanmean(np.delete(overall[:, 0], line[fold.held])))
            found[fold] = overall, level
        else:
            held = model.source.take(fold.held[kept[fold.held]])
            found[fold] = line_targets(model, held).reindex(lines).to_numpy(), None
    return found


def _judged(own: Columns, targets: np.ndarray, level: float | None, names: pd.Index) -> Columns:
    observed, target = targets[own["line"]].T
    reference = np.full(len(target), -own["predicted"].mean() if level is None else level)
    known = {"line": own["line"], "observed": observed, "target": target, "reference": reference}
    return known | own | {"line": names[own["line"]].to_numpy()}
