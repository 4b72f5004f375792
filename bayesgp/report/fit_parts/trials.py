"""Each trial's scale, precision, checks and field."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesgp.report.page import Block, Part, Plot, Table, count, figure, listed

if TYPE_CHECKING:
    import pandas as pd

    from bayesgp.inference.estimate import Reml
    from bayesgp.results.fit import Fit
    from bayesgp.results.joint_fit import MultiTraitFit

_MOST_MAPPED = 8  # traits
FIELDS = (
    "Red is low and blue is high, on one scale for a trial's plots and trend. The first row is at "
    "the top, and grey has no record. The trend includes the blocks, rows and columns. Patches or "
    "stripes among the residuals are a pattern that the model missed."
)
MEANINGS = {
    "scale": "How far the trial spreads its lines, against a typical trial.",
    "residual": "The variance of a plot's error.",
    "heritability": "That of a plot within the trial, where interactions count as genetic.",
    "cv": "The residual SD, in percent of the trial's mean.",
    "agreement": "The correlation with the same lines in the other trials.",
}


def part(fit: Fit | Reml) -> Part | None:
    """For a fit whose trials have parameters of their own."""
    if not (tables := fit.trial_tables):
        return None
    from bayesgp.report import plot_fields

    trials, found, factors = tables.environments, {}, "trials" in tables.tables
    if len(trials) > 1:
        sds, scales = np.sqrt(trials["residual"]), trials["scale"]
        of_sds = f", and the residual SDs from {figure(sds.min())} to {figure(sds.max())}"
        found["Trials"] = (
            f"The scales of the lines' differences run from {scales.min():.2f} to "
            f"{scales.max():.2f}{of_sds * bool(np.ptp(sds))}."
        ) + " A line's value is that in a typical trial, of scale 1." * (not factors)
    caption = "field_variances.csv has each trial's own variances."
    if len(odd := trials["environment"][~trials["typical"]]):
        caption += f" Flagged or very small, so not counted as typical: {listed(odd)}."
    shown = trials[["environment", "records", *MEANINGS, "flag"]]
    file = "trials.csv" if factors else "environments.csv"
    blocks: list[Block] = [Table(shown, caption, file, len(trials), meanings=MEANINGS)]
    if "field" in tables.tables:
        blocks.append(Plot(partial(plot_fields.fields, fit), FIELDS))
    if (others := tables.tables.get("ungenotyped")) is not None:
        caption = (
            f"{count(len(others), 'line')} without genotypes, each known by its own plots only."
        )
        others = others.sort_values("mean", ascending=False)
        blocks.append(Table(others, caption, "ungenotyped.csv", 10, "Find a line"))
    return Part(found | doubts(trials), {"Trials": blocks})


def of_traits(fit: MultiTraitFit) -> Part:
    """The same for a joint fit whose trials are held. Traits with a flag come first."""
    from bayesgp.report import plot_fields

    trials, each = fit.trials().dropna(subset="flag"), fit.tables_by_trait
    shown = trials[["trait", "environment", *MEANINGS, "flag"]]
    shown = shown.sort_values("flag", key=lambda flag: flag == "", kind="stable")
    caption = "From each trait's own model, at which the joint one holds the trials."
    blocks: list[Block] = [Table(shown, caption, "environments.csv", 30, meanings=MEANINGS)]
    mapped = [trait for trait in shown["trait"].unique() if each[trait].field is not None]
    for place, trait in enumerate(mapped[:_MOST_MAPPED]):
        more = " field.csv has the other traits." * (len(mapped) > _MOST_MAPPED)
        words = f"Fields of {trait}." + f" {FIELDS}{more}" * (not place)
        blocks.append(Plot(partial(plot_fields.fields, each[trait]), words))
    named = (trials["trait"] + " in " + trials["environment"]).str.removesuffix(" in ")
    return Part(doubts(trials.assign(environment=named)), {"Trials": blocks})


def doubts(trials: pd.DataFrame) -> dict[str, str]:
    """A finding that names the flagged `trials`, if there are any."""
    if (flagged := trials[trials["flag"] != ""]).empty:
        return {}
    names = flagged["environment"].replace("", "The trial") + " (" + flagged["flag"] + ")"
    text = f"{listed(names)}. A shifted plot list looks like this, and so does a failed trial."
    return {"Check these": text}
