"""Each line's value for every chromosome, summed from marker effects (Bernardo and Thompson)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from bayesgp.breeding.decision import Decision
from bayesgp.breeding.goal import Fits, Goal
from bayesgp.data.marker_sets import marker_labels, sorted_labels
from bayesgp.errors import InputError, Note
from bayesgp.inference.summary import line_table, named_table, summarise
from bayesgp.io.weights import Weights

UNPLACED = "unplaced"
_MOST_SETS = 500


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ChromosomeValues(Decision):
    """`values` has a row for each line and set of markers, and `variances` the variance of each
    set's values among the phenotyped lines."""

    kind: ClassVar = "chromosomes"
    files: ClassVar = {"chromosome_variances": "variances", "chromosome_values": "values"}

    values: pd.DataFrame
    variances: pd.DataFrame


def chromosome_values(
    fit: Fits, by: str = "chromosome", *, trait_weights: Weights | None = None
) -> ChromosomeValues:
    """Split the additive values by "chromosome", homoeologous "group", or a column of the map.

    Any model with markers will do: the variances need not have been partitioned.
    """
    return split_values(Goal(fit, trait_weights), by)


def split_values(goal: Goal, by: str) -> ChromosomeValues:
    labels = marker_labels(goal.genotypes.markers, by)
    names = sorted_labels(labels[goal.in_use])
    if not names:
        raise InputError(f"No marker of this fit has a {by}. Fit again with a map (--markers).")
    if len(names) > _MOST_SETS:
        raise InputError(
            f"The map has {len(names):,} sets by {by}, and the limit is {_MOST_SETS}. "
            "Merge some in a column of the map."
        )
    masks = {name: (labels == name).to_numpy() & goal.in_use for name in names}
    if (rest := (labels == "").to_numpy() & goal.in_use).any():
        masks[UNPLACED] = rest
    summaries, spreads = [], []
    for mask in masks.values():
        draws = goal.summed(mask)
        summaries.append(summarise(draws))
        spreads.append(draws[:, goal.phenotyped].var(axis=1))
    values = line_table(goal.lines, list(masks), np.stack(summaries, axis=1))
    variances = named_table("set", list(masks), summarise(np.column_stack(spreads)))
    notes = list(goal.notes)
    if goal.has("structure"):
        notes.append(Note("structure", f"The removed structure is in no {by}'s value"))
    return ChromosomeValues(
        criterion=f"additive value of {goal.name}, by {by}",
        options={"by": by, "trait_weights": goal.weights},
        inputs=goal.inputs,
        seed=goal.seed,
        notes=tuple(notes),
        values=values.rename(columns={"term": "set"}),
        variances=variances.assign(markers=[int(mask.sum()) for mask in masks.values()]),
    )
