"""Each trial's heritability and CV, and whether it can be believed."""

import numpy as np
import pandas as pd

NO_SIGNAL, DISAGREES = "no signal", "disagrees"
FLAGS = {
    NO_SIGNAL: "A trial shows next to no differences among its lines",
    DISAGREES: "A trial ranks its lines unlike the other trials",
}
_FEWEST = 10  # degrees of freedom for an error variance, and lines for a correlation
_LOW_HERITABILITY = (0.1, 0.2)  # always low; and low if chance could give it
_LEAST_EXPECTED = 0.3  # the agreement that is expected even if no other trial has it
_BY_CHANCE, _SURE = 1.645, 2.5  # standard errors


def check_trials(
    plots: pd.DataFrame,
    corrected: pd.Series,
    residual: np.ndarray,
    genetic: np.ndarray | None = None,
) -> pd.DataFrame:
    """`heritability`, `cv`, `agreement` and `flag`, for each trial in the order of their names.

    `corrected` has the plots' values less the effects of their layout. `residual` and `genetic` are
    the model's variances in each trial, the second with the interactions. Without `genetic`, the
    error is that among a trial's own replicates, where it has enough, and the rest is genetic.
    `agreement` is the correlation of a trial's line means with the same lines in the other trials.
    """
    trial = plots["environment"]
    cells = corrected.groupby([trial, plots["line"]])
    repeats = (cells.size() - 1).groupby("environment").sum()
    if genetic is None:
        within = ((corrected - cells.transform("mean")) ** 2).groupby(trial).sum() / repeats
        residual = np.where(repeats >= _FEWEST, within, residual)
        genetic = np.maximum(corrected.groupby(trial).var().to_numpy() - residual, 0)
    heritability = genetic / np.maximum(genetic + residual, np.finfo(float).tiny)
    mean = plots["value"].groupby(trial).mean().to_numpy()
    from_zero = plots["value"].min() >= 0  # a CV means nothing on any other scale

    agreement, lines = _agreement(cells.mean())
    error = 1 / np.sqrt(np.maximum(lines - 3, 1))  # of Fisher's z
    z = np.arctanh(agreement.clip(-0.999, 0.999))
    known = np.flatnonzero(np.isfinite(z))
    usual = np.zeros(len(z))
    if len(known) > 1:
        usual[known] = [np.median(z[known[known != own]]) for own in known]
    agrees = z > _BY_CHANCE * error
    below = z < np.maximum(usual, _LEAST_EXPECTED) - _SURE * error
    pairs = (cells.size() * (cells.size() - 1) / 2).groupby("environment").sum()
    by_chance = (_BY_CHANCE / np.sqrt(pairs)).clip(*_LOW_HERITABILITY)
    silent = (heritability < by_chance) & (repeats >= _FEWEST) & ~agrees
    values = plots["value"].groupby(trial)
    silent |= (values.nunique() == 1) & (values.size() > 1)
    flag = np.select([silent, below & (~agrees | (z < usual / 2))], [NO_SIGNAL, DISAGREES], "")
    return pd.DataFrame(
        {
            "heritability": heritability,
            "cv": 100 * np.sqrt(residual) / np.where(from_zero & (mean > 0), mean, np.nan),
            "agreement": agreement,
            "flag": flag,
        }
    )


def _agreement(means: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each trial's correlation with the mean standard score elsewhere, and its number of lines."""
    own = _scores(means)
    by_line = own.groupby("line")
    elsewhere = (by_line.transform("sum") - own) / (by_line.transform("count") - 1)
    shared = np.isfinite(elsewhere)
    products = (_scores(own.where(shared)) * _scores(elsewhere.where(shared))).groupby(
        "environment"
    )
    lines = products.count().to_numpy()
    return np.where(lines >= _FEWEST, products.sum() / np.maximum(lines - 1, 1), np.nan), lines


def _scores(values: pd.Series) -> pd.Series:
    by_trial = values.groupby("environment")
    return (values - by_trial.transform("mean")) / by_trial.transform("std")
