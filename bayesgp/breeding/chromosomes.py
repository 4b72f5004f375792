"""Each line's value for every chromosome, summed from marker effects (Bernardo and Thompson)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from bayesgp.assess.result import Result
from bayesgp.breeding.goal import Goal
from bayesgp.breeding.marker_values import MarkerValues
from bayesgp.breeding.weighing import Fits
from bayesgp.data.marker_sets import marker_labels, sorted_labels
from bayesgp.errors import InputError, Note
from bayesgp.inference.summary import line_table, named_table, summarise
from bayesgp.io.weights import Weights

UNPLACED = "unplaced"
_MOST_SETS = 500


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ChromosomeValues(Result):
    """`values` has a row for each line and set of markers, and `variances` the variance of each
    set's values among the phenotyped lines."""

    kind: ClassVar = "chromosomes"
    files: ClassVar = {"variances": "chromosome_variances", "values": "chromosome_values"}
    headlines: ClassVar = {"chromosome_variances": "Variances among the phenotyped lines"}

    values: pd.DataFrame
    variances: pd.DataFrame


def chromosome_values(
    fit: Fits, by: str = "chromosome", *, trait_weights: Weights | None = None
) -> ChromosomeValues:
    """Split the lines' additive values among sets of markers. Any model with markers will do.

    Parameters
    ----------
    fit, trait_weights
        As for `select`.
    by
        "chromosome", homoeologous "group", or a column of the map.

    Returns
    -------
    ChromosomeValues
        Each line's value for each set, and each set's variance.
    """
    goal = Goal(fit, trait_weights)
    return split_values(goal, MarkerValues(goal), by)


def split_values(goal: Goal, markers: MarkerValues, by: str) -> ChromosomeValues:
    """`chromosome_values` for a `goal` whose fits are open already, and its `markers`."""
    labels = marker_labels(goal.genotypes.markers, by)
    names = sorted_labels(labels[markers.in_use])
    if not names:
        raise InputError(f"No marker of this fit has a {by}. Fit again with a map (--markers).")
    if len(names) > _MOST_SETS:
        raise InputError(
            f"The map has {len(names):,} sets by {by}, and the limit is {_MOST_SETS}. "
            "Merge some in a column of the map."
        )
    masks = {name: (labels == name).to_numpy() & markers.in_use for name in names}
    if (rest := (labels == "").to_numpy() & markers.in_use).any():
        masks[UNPLACED] = rest
    summaries, spreads = [], []
    for mask in masks.values():
        draws = markers.summed(mask)
        summaries.append(summarise(draws))
        spreads.append(draws[:, goal.phenotyped].var(axis=1))
    values = line_table(goal.lines, list(masks), np.stack(summaries, axis=1))
    variances = named_table("set", list(masks), summarise(np.column_stack(spreads)))
    notes = list(goal.notes)
    if goal.has("structure"):
        notes.append(Note("structure", f"The removed structure is in no {by}'s value"))
    criterion = f"value of {goal.name}, by {by}"
    return ChromosomeValues(
        title=f"Additive {criterion}",
        details=goal.details(f"additive {criterion}", {"by": by}),
        notes=tuple(notes),
        values=values.rename(columns={"term": "set"}),
        variances=variances.assign(markers=[int(mask.sum()) for mask in masks.values()]),
    )
