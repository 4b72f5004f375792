"""Simulated trials: which line grows where, and all that adds to its genetic value there."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayesgp.errors import InputError
from bayesgp.simulation.genomes import numbered
from bayesgp.simulation.traits import correlated

_FIRST_YEAR = 2011
_RETESTED = 0.08  # share of a nursery's entries that return for a second year
_OF_THE_TRIAL = ("environment", "year", "location")  # shift a whole trial, and are not scaled
_GROUPINGS = {
    "environment": ["environment"],
    "year": ["year"],
    "location": ["location"],
    "block": ["environment", "rep"],
    "line_effect": ["line"],
    "line_by_year": ["line", "year"],
    "line_by_location": ["line", "location"],
    "line_by_environment": ["line", "environment"],
}


def make_environments(
    rng: np.random.Generator, environments: int | None, years: int | None, locations: int | None
) -> pd.DataFrame:
    """A table of so many `environments`: E1, E2, ..., or pairs of `years` and `locations`.

    The pairs are all of them, or some, spread over the years.
    """
    if years is None and locations is None:
        return pd.DataFrame({"environment": [f"E{k + 1}" for k in range(environments or 4)]})
    years, locations = years or 1, locations or 1
    count = environments or years * locations
    if not years <= count <= years * locations:
        raise InputError(
            f"{years} years at {locations} locations cannot make {count} environments. "
            f"Ask for {years} to {years * locations}."
        )
    turn = rng.permuted(np.tile(np.arange(locations), (years, 1)), axis=1).ravel()
    year, location = np.divmod(np.sort(np.argsort(turn, kind="stable")[:count]), locations)
    table = pd.DataFrame(
        {"year": year + _FIRST_YEAR, "location": numbered("Loc", locations)[location]}
    )
    table.insert(0, "environment", table["location"] + "_" + table["year"].astype(str))
    return table


def lay_out(
    rng: np.random.Generator,
    lines: np.ndarray,
    environments: pd.DataFrame,
    replicates: int,
    coverage: float,
    plots: int | None,
    checks: int | None,
) -> pd.DataFrame:
    """A row for each plot, with `line` as a position among the genotyped lines.

    A share `coverage` of the `lines` × `environments` is grown in `replicates`, or else exactly so
    many `plots`. With `checks`, the trials are a nursery: that many lines grow every year, and the
    others in one year or two. Cells are then dropped at random, each line's last cell last.
    """
    possible = np.ones((len(lines), len(environments)), dtype=bool)
    if checks is not None:
        if "year" not in environments:
            raise InputError("A nursery with checks runs over years. Give years too.")
        year = environments["year"].to_numpy() - _FIRST_YEAR
        turn = rng.permutation(len(lines))[:, None]
        since = year - turn % (year.max() + 1)
        again = rng.random((len(lines), 1)) < _RETESTED
        possible = (turn < checks) | (since == 0) | (again & (since == 1))
    cells = int(possible.sum())
    if plots is None:
        plots = max(len(lines), round(coverage * cells)) * replicates
    if not len(lines) <= plots <= cells * replicates:
        raise InputError(
            f"These trials hold {len(lines):,} to {cells * replicates:,} plots, not {plots:,}. "
            "Change plots, or the environments or replicates."
        )
    priority = np.where(possible, rng.random(possible.shape), np.inf)
    priority[np.arange(len(lines)), priority.argmin(axis=1)] = -1
    wanted = max(len(lines), -(-plots // replicates))
    cell = np.argpartition(priority, wanted - 1, axis=None)[:wanted]
    rep, which = np.divmod(np.arange(plots), wanted)
    line, environment = np.divmod(rng.permutation(np.sort(cell))[which], len(environments))
    order = np.lexsort((line, rep, environment))
    table = environments.iloc[environment[order]].reset_index(drop=True)
    table.insert(0, "line", lines[line[order]])
    return table.assign(rep=rep[order] + 1)


def error_variances(
    rng: np.random.Generator, environments: int, residual: float, error_spread: float
) -> np.ndarray:
    """A log-normal variance for each of so many `environments`, with the mean `residual`.

    `error_spread` is the SD of their logs.
    """
    relative = np.exp(error_spread * rng.standard_normal(environments))
    return residual * relative / relative.mean()


def deviations(
    rng: np.random.Generator,
    plots: pd.DataFrame,
    variances: Mapping[str, float],
    error_variance: np.ndarray,
    scale: np.ndarray,
    root: np.ndarray,
) -> np.ndarray:
    """The sum of each plot's non-genetic effects, plots × traits, but for those of its place.

    `variances` gives each term's, and `root` is a square root of the traits' correlation matrix.
    `error_variance` and `scale` are each plot's. The scale multiplies all that varies in a trial.
    """
    total = correlated(rng, len(plots), root) * (scale * np.sqrt(error_variance))[:, None]
    for term, columns in _GROUPINGS.items():
        if not variances[term]:
            continue
        if not set(columns) <= set(plots):
            raise InputError(f"A variance for {term} needs years and locations. Give them too.")
        level = plots.groupby(columns).ngroup().to_numpy()
        effects = np.sqrt(variances[term]) * correlated(rng, level.max() + 1, root)[level]
        total += effects if term in _OF_THE_TRIAL else effects * scale[:, None]
    return total
