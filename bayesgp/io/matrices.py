"""Square matrices with line names on both axes, such as a pedigree's relationships."""

import numpy as np
import pandas as pd

from bayesgp.errors import InputError, some
from bayesgp.io.cells import read_cells
from bayesgp.io.names import match_names
from bayesgp.io.tables import Source, label_of
from bayesgp.io.vocabulary import WORD


def read_matrix(source: Source) -> pd.DataFrame:
    """The matrix in a file or DataFrame (`source`), with its columns in the order of its rows."""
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


def places_in(names: pd.Index, lines: pd.Index, name: str) -> np.ndarray:
    """Where each of `lines` stands among the `names` of the user's matrix `name`."""
    matches = match_names(lines, names)
    if not matches.found.all():
        raise InputError(
            f"The matrix {name!r} lacks {(~matches.found).sum():,} lines: "
            f"{some(matches.unmatched())}. Give it again, extended to them, or leave them out of "
            "the genotypes."
        )
    return matches.index


def among(matrix: pd.DataFrame, lines: pd.Index, name: str) -> pd.DataFrame:
    """The user's matrix `name`, for just these `lines` and in their order."""
    places = places_in(matrix.index, lines, name)
    return pd.DataFrame(matrix.to_numpy(float)[np.ix_(places, places)], lines, lines)


def checked_covariance(values: np.ndarray, name: str) -> np.ndarray:
    """The `values` of the user's matrix `name`, as a valid covariance.

    Negative eigenvalues no larger than rounding to four figures explains are set to zero; any
    others are refused.
    """
    size = abs(values).max()
    if not np.isfinite(size) or abs(values - values.T).max() > 1e-4 * size:
        raise InputError(f"The matrix {name!r} must be symmetric, with no missing values.")
    values = (values + values.T) / 2
    try:
        np.linalg.cholesky(values)
    except np.linalg.LinAlgError:
        sizes, axes = np.linalg.eigh(values)
        if sizes[0] < -1e-4 * size * np.sqrt(len(values)) or sizes[-1] <= 0:
            raise InputError(
                f"The matrix {name!r} is not positive semi-definite: its least eigenvalue is "
                f"{sizes[0]:.3g}. A covariance cannot have a negative one; rebuild the matrix."
            ) from None
        values = axes * np.maximum(sizes, 0) @ axes.T
    return values
