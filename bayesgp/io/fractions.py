"""Counts out of a number, typed as 3/20 or 3 of 20."""

import numpy as np
import pandas as pd

from bayesgp.io.numbers import is_missing, refusal, to_numbers
from bayesgp.io.reading import tidied
from bayesgp.io.records import OUT_OF

_FRACTION = r"(?i)^(?P<count>[^/]*\d)\s*(?:/|⁄|of|out of)\s*(?P<size>\d[^/]*)$"
_PLAIN = r"(?i)\d+\s*(?:/|⁄|of|out of)\s*\d+"
_DATE = r"(?i)\d{4}-\d\d-\d\d.*|\d+[/.]\d+[/.]\d+.*|\d+[- ][a-z]{3}\.?|[a-z]{3}[- ]\d+"


def are_fractions(cells: pd.Series) -> bool:
    """Whether most of the filled `cells` are typed so."""
    return bool(tidied(cells[~is_missing(cells)]).str.fullmatch(_PLAIN).mean() > 0.5)


def read_fractions(cells: pd.Series, label: str) -> dict[str, np.ndarray]:
    """As `Reading.read`, with the column `OUT_OF`. That is NaN where a cell holds a plain count."""
    if (dates := cells.str.fullmatch(_DATE)).any():
        why = (
            "is a date, as a spreadsheet makes of 3/10. Type the count and the number that it is "
            "out of in two columns, and name the second with --out-of"
        )
        raise refusal(cells, dates, label, why)
    if (percentages := cells.str.endswith("%")).any():
        raise refusal(cells, percentages, label, "is not a count. Give the number affected")
    parts = tidied(cells).str.extract(_FRACTION)
    counts, sizes = parts["count"].fillna(cells), parts["size"].fillna("")
    return {
        name: to_numbers(column.rename(cells.name), label, whole=True)
        for name, column in (("value", counts), (OUT_OF, sizes))
    }
