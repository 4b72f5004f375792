"""Genotypes in memory: the form that every reader gives and every model takes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesgp.errors import Note

MARKER_COLUMNS = {
    "chromosome": "",
    "position": np.nan,
    "subgenome": "",
    "counted_allele": "",
    "other_allele": "",
    "fixed_only": False,
}


@dataclass(frozen=True, eq=False)
class Genotypes:
    """Dosages of named lines at named markers.

    `dosage` is float32, lines × markers, from 0 to 2, with NaN for a missing call. `markers` is
    indexed by marker name in the order of the columns, and has `MARKER_COLUMNS`, whose values
    stand for "not known". A `fixed_only` marker (a gene call) never enters a kernel.
    """

    lines: pd.Index
    markers: pd.DataFrame
    dosage: np.ndarray
    notes: tuple[Note, ...] = ()
