"""Tables from draws. Intervals are central 95%."""

from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from bayesgp import cores

COLUMNS = ("mean", "sd", "lower", "upper")
Z95 = NormalDist().inv_cdf(0.975)


def summarise(draws: np.ndarray) -> np.ndarray:
    """`COLUMNS` × quantities, for draws × quantities."""

    def some(start: int) -> np.ndarray:
        ordered = np.array(draws[:, start : start + 256].T, order="C")
        ordered.sort(axis=1)
        mean = ordered.mean(axis=1, dtype=float)
        ends = []
        for place in np.array([0.025, 0.975]) * (len(draws) - 1):
            low, high = ordered[:, int(place)], ordered[:, int(np.ceil(place))]
            ends.append(low + place % 1 * (high - low))
        ordered -= mean.astype(ordered.dtype)[:, None]
        return np.stack([mean, np.sqrt(np.vecdot(ordered, ordered) / (len(draws) - 1)), *ends])

    starts = range(0, draws.shape[1], 256)
    return np.hstack(cores.spread(some, starts) if len(starts) > 1 else [some(0)])


def normal_summary(mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """`COLUMNS` × quantities, for normal ones with this `mean` and `sd`."""
    return np.stack([mean, sd, mean - Z95 * sd, mean + Z95 * sd])


def named_table(label: str, names: Sequence[str], summary: np.ndarray) -> pd.DataFrame:
    """A `summary` as a table, with the quantities' `names` in a column `label`."""
    return pd.DataFrame({label: list(names), **dict(zip(COLUMNS, summary, strict=True))})


def stacked(label: str, tables: Mapping[Any, pd.DataFrame]) -> pd.DataFrame:
    """Tables one under another, with each one's key in a first column."""
    if not tables:
        return pd.DataFrame()
    return pd.concat(tables, names=[label]).reset_index(level=0).reset_index(drop=True)


def line_table(
    lines: Sequence[str], terms: Sequence[str], summary: np.ndarray, **more: np.ndarray
) -> pd.DataFrame:
    """A row for each line and term. Each of `summary` and `more` is, or fills, terms × lines."""
    shape = len(terms), len(lines)
    columns = dict(zip(COLUMNS, summary.reshape(-1, *shape), strict=True)) | more
    return pd.DataFrame(
        {
            "line": pd.Index(lines, dtype="str").repeat(len(terms)),
            "term": pd.Index(terms, dtype="str")[np.tile(np.arange(len(terms)), len(lines))],
            **{name: np.broadcast_to(cells, shape).T.ravel() for name, cells in columns.items()},
        }
    )
