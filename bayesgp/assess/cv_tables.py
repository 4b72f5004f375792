"""One trait's tables of a cross-validation, from what each model predicted in each fold."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesgp.assess.family_scores import at_common_size
from bayesgp.assess.folds import Fold
from bayesgp.assess.forecasts import beside_line_means, held_cells, line_means
from bayesgp.assess.from_draws import Columns
from bayesgp.assess.refit import Predictions
from bayesgp.assess.scores import line_targets, paired_differences, score
from bayesgp.errors import Note
from bayesgp.model.cautions import NEAR_COPIES, near_copies
from bayesgp.solvers.mixed import MixedModel


def passed_screens(model: MixedModel) -> np.ndarray:
    """For each record of `source`, whether it is fitted. In a wide file, several share a row."""
    tables = model.source.table, model.records.table
    given, fitted = (pd.MultiIndex.from_frame(table[["row", "environment"]]) for table in tables)
    return given.isin(fitted)


def trait_tables(
    model: MixedModel, done: dict[tuple[str, Fold], Predictions], places: np.ndarray
) -> tuple[dict[str, pd.DataFrame], tuple[Note, ...]]:
    """One trait's tables and notes, from the predictions of each model and fold. `places` has those
    of the trait's records among all that the folds count."""
    folds = dict.fromkeys(fold for _, fold in done)
    overall = line_targets(model, model.records).reindex(model.genome.lines).to_numpy()
    targets = {fold: _targets(model, overall, np.isin(places, fold.held), fold) for fold in folds}
    labels = pd.DataFrame([{"model": n, "repeat": f.repeat, "fold": f.name} for n, f in done])
    judged = [_judged(own.lines, *targets[f], model.genome.lines) for (_, f), own in done.items()]
    lines, records = _stack(labels, judged), _stack(labels, [own.records for own in done.values()])
    by_repeat, by_fold, cells = ["model", "repeat"], ["model", "repeat", "fold"], pd.DataFrame()
    accuracy, each_fold = (score(lines, records, by) for by in (by_repeat, by_fold))
    if not all(fold.whole_lines for fold in folds):
        cells = _cells(model, done, labels)
        lines = lines.merge(cells.groupby([*by_fold, "line"])["line_mean"].first().reset_index())
        accuracy, each_fold = (
            table.merge(beside_line_means(lines, cells, by), how="left")
            for table, by in ((accuracy, by_repeat), (each_fold, by_fold))
        )
    accuracy = accuracy.drop(columns="lines")
    notes = tuple(dict.fromkeys(note for own in done.values() for note in own.notes))
    copied = any(note.topic == NEAR_COPIES for note in model.cautions)
    if copied and next(iter(folds)).whole_lines:
        accuracy, caution = _without_copies(model, lines, accuracy)
        notes = (caution, *notes)
    by_model = accuracy.drop(columns="repeat").groupby("model", sort=False)
    summary = by_model.mean()
    summary.insert(1, "accuracy_sd", by_model["accuracy"].std())
    return {
        "summary": summary.reset_index(),
        "accuracy": accuracy,
        "differences": paired_differences(accuracy, lines, records),
        "folds": each_fold,
        "variances": _stack(labels, [own.variances for own in done.values()]),
        "lines": lines,
        "records": records,
        "cells": cells,
    }, notes


def _cells(
    model: MixedModel, done: dict[tuple[str, Fold], Predictions], labels: pd.DataFrame
) -> pd.DataFrame:
    """Every held-out cell, beside its line's mean in the fold's training records."""
    fitted, sides = passed_screens(model), {}
    for fold in dict.fromkeys(fold for _, fold in done):
        training = model.family.screened(
            fold.training(model.source), model.genome.genotypes, **model.spec.screening
        )
        held = model.source.take(fold.held[fitted[fold.held]])
        means = line_means(model, training)
        sides[fold] = at_common_size(model, held), at_common_size(model, training), means
    tables = [
        held_cells(*sides[fold], replace(own, records=own.cells or own.records))
        for (_, fold), own in done.items()
    ]
    return _stack(labels, [{name: own[name].to_numpy() for name in own} for own in tables])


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
            f". For new lines' {model.trait} expect the others' accuracy, not that of all: "
            + ", ".join(figures)
        )
    return accuracy, Note(NEAR_COPIES, message)


def _stack(labels: pd.DataFrame, parts: list[Columns]) -> pd.DataFrame:
    if not parts[0]:
        return pd.DataFrame()
    sizes = [len(next(iter(part.values()))) for part in parts]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return labels.loc[labels.index.repeat(sizes)].reset_index(drop=True).assign(**columns)


def _targets(
    model: MixedModel, overall: np.ndarray, held: np.ndarray, fold: Fold
) -> tuple[np.ndarray, float | None]:
    """Every line's observed mean and target, and the training lines' mean. `held` marks the fold's
    records in `source`.

    A held-out line is judged by all its records, as in `overall`. Where lines are on both sides, it
    is judged by those held out, whose level the training records do not tell.
    """
    lines = model.genome.lines
    if fold.whole_lines:
        training = pd.Index(model.source.table["line"].array[held].unique()).get_indexer(lines) < 0
        return overall, float(np.nanmean(overall[training, 0]))
    scored = model.source.take(held & passed_screens(model))
    return line_targets(model, scored).reindex(lines).to_numpy(), None


def _judged(own: Columns, targets: np.ndarray, level: float | None, names: pd.Index) -> Columns:
    observed, target = targets[own["line"]].T
    reference = np.full(len(target), -own["predicted"].mean() if level is None else level)
    known = {"line": own["line"], "observed": observed, "target": target, "reference": reference}
    return known | own | {"line": names[own["line"]].to_numpy()}
