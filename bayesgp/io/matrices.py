"""Square matrices with line names on both axes, such as a pedigree's relationships."""

import numpy as np
import pandas as pd

from bayesgp.errors import InputError, some
from bayesgp.io.cells import read_cells
from bayesgp.io.names import match_names
from bayesgp.io.tables import Source, label_of
from bayesgp.io.vocabulary import WORD


def read_matrix(source: Source) -> pd.DataFrame:
    """A matrix of floats whose columns are in the order of its rows."""
    label = label_of(source, "matrix")
    cells = read_cells(source, label, dtype=np.float64)
    rows, values = pd.Index(cells.names, dtype="str", name="line"), cells.values
    if values.shape[0] != values.shape[1]:
        raise InputError(
            f"{label} has {values.shape[0]:,} rows and {values.shape[1]:,} columns of numbers. "
            "Give a square matrix, with line names in the header and in the first column."
        )
    if rows.has_duplicates:
        raise InputError(f"{label} has {some(rows[rows.duplicated()])} twice. Keep one of each.")
    columns = match_names(rows, cells.columns)
    if not columns.found.all() or len(set(columns.index)) < len(rows):
        raise InputError(
            f"{label} has rows without a column of the same name: {some(columns.unmatched())}. "
            "Put the same line names in the header and in the first column."
        )
    if (bad := ~np.isfinite(values) | (values <= WORD)).any():
        raise InputError(f"{cells.locate(bad)} is not a number. Fill in the whole matrix.")
    return pd.DataFrame(values[:, columns.index], index=rows, columns=rows.rename(None))
