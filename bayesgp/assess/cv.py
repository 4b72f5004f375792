"""Cross-validation, by REML or fully Bayesian. Each fold is fitted from its own records alone."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from operator import call
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from bayesgp import cores
from bayesgp.assess.cv_tables import passed_screens, trait_tables
from bayesgp.assess.family_scores import Judge
from bayesgp.assess.folds import Fold, FoldChoice, forward_folds, make_folds
from bayesgp.assess.refit import (
    Predictions,
    predict_by_posterior,
    predict_by_reml,
    variance_columns,
)
from bayesgp.assess.result import Result, run_details
from bayesgp.assess.variants import Variants, build_variants, variant_inputs
from bayesgp.assess.workers import many_fits
from bayesgp.data.dataset import checksums
from bayesgp.errors import ConvergenceError, InputError, Note, some, unknown
from bayesgp.inference.chains import Settings, generator
from bayesgp.inference.samplers import companion
from bayesgp.inference.summary import stacked
from bayesgp.progress import tracked
from bayesgp.solvers.mixed import MixedModel
from bayesgp.solvers.traits.joint import AnyModel, JointModel

METHODS = ("bayes", "reml")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CrossValidation(Result):
    """`accuracy` pools each repeat's folds, `summary` averages the repeats, and `folds` scores each
    fold alone; `scores.score` defines their columns. `variances` has each fold's estimates, and
    `full_variances` REML's from all the records.

    For a joint model, every table has a first column `trait`.

    Where lines are on both sides of a fold, `cells` has each held-out line in each trial. The
    scores then add `line_means`, the accuracy of the lines' training means; and `within_trials` and
    `line_means_within_trials`, the mean correlations among a trial's cells.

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
    cells: pd.DataFrame

    def by_trait(self) -> dict[str, Self]:
        """Each trait's own result by its name, as if it had been cross-validated alone."""
        if "trait" not in self.summary:
            return {self.details["options"]["trait"]: self}
        found = {}
        for name in self.summary["trait"].unique():
            tables: Any = {k: v[v["trait"] == name].iloc[:, 1:] for k, v in self.tables.items()}
            details = {**self.details, "options": self.details["options"] | {"trait": name}}
            found[name] = replace(self, details=details, **tables)
        return found


def cv(
    model: AnyModel,
    models: Variants | None = None,
    *,
    method: str = "bayes",
    folds: FoldChoice = 5,
    repeats: int = 10,
    leave_out: str | None = None,
    scheme: str = "lines",
    forward: bool = False,
    seed: int = 1,
    ess: int = 100,
    sampler: str = "auto",
    progress: bool = True,
) -> CrossValidation:
    """Predict each fold's lines and records from the other folds.

    Parameters
    ----------
    model
        A `Model`; or a `MultiTraitModel`, whose held-out lines lose all their traits at once.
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
    scheme
        What random folds hold out: untested "lines", untested "cells" (a line in one environment),
        or untested "environments".
    forward
        Predict each year from earlier years alone. `leave_out` may name the column of years.
    seed, sampler, progress
        As for `Model.sample`. The seed also fixes the folds.

    Returns
    -------
    CrossValidation
        Accuracies, paired differences, and every held-out prediction.

    Examples
    --------
    >>> import bayesgp as bgp
    >>> model = bgp.Model(bgp.simulate(60, 210).dataset(), "grain_yield", "G")
    >>> bgp.cv(model, "G,GxG", method="reml", folds=3, repeats=1).summary["model"].tolist()
    ['G', 'GxG']
    """
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    settings = Settings(sampler, ess, block=64)
    model = model.for_reml() if method == "reml" and isinstance(model, MixedModel) else model
    variants, notes = build_variants(
        model, variant_inputs(model, [model] if models is None else models)
    )
    first = next(iter(variants.values()))
    if forward and (scheme != "lines" or str(folds) != "5"):
        raise InputError("With forward, the years are the folds. Leave out folds and scheme.")
    plan, more = (
        forward_folds(first.source, leave_out)
        if forward
        else make_folds(first.source, folds, repeats, leave_out, seed, scheme)
    )
    if forward:
        plan, more = _with_enough_history(plan, variants.values(), more)
    trait, kept = first.trait_of(first.source), np.zeros(len(first.source), bool)
    for place, part in enumerate(first.parts):
        kept[trait == place] = passed_screens(part)  # what they set aside is not scored
    if isinstance(first, JointModel):
        _require_joint_folds(first, plan)
    seeds = generator(seed).integers(2**62, size=len(plan))
    scored = [(fold, own) for fold, own in zip(plan, seeds, strict=True) if kept[fold.held].any()]
    jobs = [(name, fold, own) for name in variants for fold, own in scored]
    if not jobs:
        raise InputError("No fold has a record to predict. Check the folds' line names.")

    judge = Judge.among(variants.values())
    more += judge.notes if judge else ()

    checks: list[Callable] = [partial(_by_reml, own) for own in variants.values()]
    remls = []
    if method == "reml":  # else they come last, on a core that the last folds leave idle
        remls, checks = cores.spread(call, checks), []
        if lacking := [name for name, own in zip(variants, remls, strict=True) if not own]:
            raise InputError(f"REML cannot fit {some(lacking)}. Use the method 'bayes'.")
    predict = partial(_predict, kept, settings if method == "bayes" else None, judge)
    fits = [partial(predict, variants[name], fold, own) for name, fold, own in jobs] + checks
    portable = not any(own.extras.has_code for own in variants.values())
    runs = many_fits(call, fits, first.genome.genotypes, portable)
    done = list(tracked("Cross-validating", runs, len(fits), progress))
    done, remls, each = done[: len(jobs)], remls or done[len(jobs) :], {}
    for place, part in enumerate(first.parts):
        found = {job[:2]: own[place] for job, own in zip(jobs, done, strict=True) if place in own}
        if found:
            each[part.trait], cautioned = trait_tables(part, found, np.flatnonzero(trait == place))
            full = {name: own[place] for name, own in zip(variants, remls, strict=True) if own}
            each[part.trait]["full_variances"] = stacked("model", full)
            more += cautioned
    tables = next(iter(each.values()))
    if isinstance(first, JointModel):
        tables = {k: stacked("trait", {name: own[k] for name, own in each.items()}) for k in tables}
    options = {"models": list(variants), "method": method, "repeats": plan[-1].repeat}
    options |= {"scheme": scheme, "forward": forward}
    options |= {"folds": folds if isinstance(folds, int | str | Path) else "a table"}
    details = run_details(model, seed, **options, leave_out=leave_out, ess=ess, sampler=sampler)
    if isinstance(folds, str | Path) and Path(folds).is_file():
        details["inputs"] = details.get("inputs", {}) | checksums(folds=folds)
    if method == "bayes":
        text = "Coverage and log score are those of a future record, not of a line's true value"
        more += (Note("intervals", text),)
    how = "Bayesian" if method == "bayes" else "REML"
    repeats = plan[-1].repeat
    split = f"{round(len(plan) / repeats):,} folds" + f" of {scheme}" * (scheme != "lines")
    split += f", repeated {repeats:,} times" * (repeats > 1)
    split = "each year from earlier years" if forward else split
    return CrossValidation(
        title=f"{how} cross-validation of {model.trait}: {split}, seed {seed}",
        details=details,
        notes=tuple(dict.fromkeys((*notes, *more))),
        **tables,
    )


def _predict(
    kept: np.ndarray,
    settings: Settings | None,
    judge: Judge | None,
    whole: AnyModel,
    fold: Fold,
    seed: int,
) -> dict[int, Predictions]:
    """Those of a fold's records that are `kept`; by REML if there are no `settings` to sample."""
    held = whole.source.take(fold.held[kept[fold.held]])
    try:
        own = whole.with_records(fold.training(whole.source))
        if settings is None:
            return predict_by_reml(own, held, whole)
        return predict_by_posterior(own, held, whole, settings, generator(seed), judge)
    except (InputError, ConvergenceError) as error:
        raise type(error)(f"Without fold {fold.name} of repeat {fold.repeat}: {error}") from None


def _by_reml(model: AnyModel) -> list[pd.DataFrame]:
    """Each trait's variances from all the records; none if REML cannot give them."""
    with suppress(ConvergenceError):
        if reml := companion(model):
            columns = partial(
                variance_columns, reml.model, reml=reml.estimates, reml_se=reml.errors
            )
            return [pd.DataFrame(columns(place)) for place in range(len(model.parts))]
    return []


def _with_enough_history(
    plan: list[Fold], models: Iterable[AnyModel], notes: tuple[Note, ...]
) -> tuple[list[Fold], tuple[Note, ...]]:
    """The forecasts from the first year whose earlier records can support all the models."""
    while True:
        try:
            for model in models:
                model.with_records(plan[0].training(model.source))
            return plan, notes
        except InputError as error:
            message = f"{plan[0].name} cannot be predicted from the years before it. {error}"
            if not (plan := plan[1:]):
                raise InputError(message) from None
            notes += (Note("too little history", message.rstrip(".")),)


def _require_joint_folds(model: JointModel, plan: list[Fold]) -> None:
    if all(term.independent for term in model.layout.kernel_terms):
        raise InputError(
            "Independent lines tell nothing of others. Use the relationship 'markers'."
        )
    trait = model.trait_of(model.source)
    for fold in plan:
        if not fold.whole_lines:
            raise InputError(
                "A joint model is cross-validated on whole lines, and these folds have some line "
                "on both sides. Leave out lines or families, or use a model of one trait."
            )
        if lost := [model.traits[k] for k in np.setdiff1d(trait, np.delete(trait, fold.held))]:
            raise InputError(f"Fold {fold.name} has every record of {some(lost)}. Use other folds.")
