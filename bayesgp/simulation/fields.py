"""Simulated fields: where each plot lies, and what the soil adds there."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayesgp.errors import InputError
from bayesgp.simulation.traits import correlated

# Term → the option that lays it out, and the columns that give its levels within a trial.
_TERMS = {
    "incomplete_block": ("block_size", ["rep", "block"]),
    "row": ("columns", ["row"]),
    "column": ("columns", ["column"]),
    "trend": ("columns", ["row", "column"]),
}


def place_plots(
    rng: np.random.Generator, plots: pd.DataFrame, columns: int | None, block_size: int | None
) -> pd.DataFrame:
    """The plots in the order of sowing, with lines at random within each replicate.

    `columns` adds `row` and `column`: the plots fill rows of that length, to and fro. `block_size`
    adds `block`, for each run of that many plots in a replicate.
    """
    if not (columns or block_size):
        return plots
    order = np.lexsort(
        (rng.random(len(plots)), plots["rep"], pd.factorize(plots["environment"])[0])
    )
    plots = plots.iloc[order].reset_index(drop=True)
    if block_size:
        plots["block"] = plots.groupby(["environment", "rep"]).cumcount() // block_size + 1
    if columns:
        row, along = divmod(plots.groupby("environment").cumcount(), columns)
        plots["row"], plots["column"] = row + 1, np.where(row % 2, columns - along, along + 1)
    return plots


def field_effects(
    rng: np.random.Generator,
    plots: pd.DataFrame,
    variances: Mapping[str, float],
    correlation: float,
    root: np.ndarray,
) -> np.ndarray:
    """The sum of each plot's block, row, column and trend effects, plots × traits.

    `variances` gives each term's, and `root` is a square root of the traits' correlation matrix.
    The trend is AR1 × AR1, with this `correlation` between neighbours in both directions.
    """
    total = np.zeros((len(plots), len(root)))
    for term, (option, columns) in _TERMS.items():
        if not variances[term]:
            continue
        if not set(columns) <= set(plots):
            raise InputError(f"A variance for {term} needs a layout. Give {option} too.")
        for _, trial in plots.groupby("environment"):
            places = trial[columns].to_numpy() - 1
            shape = places.max(axis=0) + 1
            grid = correlated(rng, shape.prod(), root).reshape(*shape, -1)
            if term == "trend":
                for lanes in (grid, grid.swapaxes(0, 1)):
                    for k in range(1, len(lanes)):
                        lanes[k] *= np.sqrt(1 - correlation**2)
                        lanes[k] += correlation * lanes[k - 1]
            total[trial.index] += np.sqrt(variances[term]) * grid[*places.T]
    return total


def trial_scales(rng: np.random.Generator, trials: int, scale_spread: float) -> np.ndarray:
    """A log-normal scale for each of so many `trials`, with a geometric mean of 1.

    `scale_spread` is the SD of their logs.
    """
    logs = scale_spread * rng.standard_normal(trials)
    return np.exp(logs - logs.mean())
