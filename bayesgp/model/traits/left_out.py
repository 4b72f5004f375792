"""What a model of one trait would fit for the trials, and a joint model does not."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesgp.data.field_layout import LAYOUT, layout_terms, read_layout
from bayesgp.errors import Note
from bayesgp.io.names import find_name

TOPIC = "trials"


def left_out(parts: Sequence, by_environment: bool) -> list[Note]:
    """Notes for the traits' own models, which are `parts`."""
    notes, ratios = [], {}
    for part in parts:
        sds = pd.Series(part.residuals).groupby(part.layout.environment).agg(["std", "size"])
        if len(sds := sds["std"][(sds["size"] >= 10) & (sds["std"] > 0)]) > 1:
            ratios[part.trait] = sds.max() / sds.min()
    if any(len(part.layout.environments) > 1 for part in parts):
        message = "A joint model gives all trials one scale and one residual, unlike `fit`"
        if ratios:
            message += ". The widest trial's SD over the narrowest's is"
        worst = sorted(ratios, key=ratios.__getitem__, reverse=True)
        notes.append(Note(TOPIC, message, tuple(f"{ratios[n]:.1f} for {n}" for n in worst)))
    found: set[str] = set()
    for part in parts if by_environment else [max(parts, key=lambda own: len(own.records))]:
        places = read_layout(part.records.table)[0]
        if find_name("rep", part.spec.factors):
            places = places.drop(columns=places.columns.intersection(["replicate", "block"])[:1])
        for trial in np.unique(part.layout.environment):
            found |= layout_terms(places[part.layout.environment == trial])[0].keys()
    if terms := tuple(name for name in LAYOUT if name in found):
        message = (
            "A joint model does not fit the trials' layout, so its effects count as error. Give "
            "replicates as --factors rep, or a table of the traits' BLUEs from `blues`. Left out"
        )
        notes.append(Note(TOPIC, message, terms))
    return notes
