"""The experiment's comparisons of predictive ability, all on Fisher's z."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import stdtr
from scipy.stats import f_oneway

from bayesgp.breeding.experiment_runs import NONE

_FACTORS = ("method", "fixed_markers")
_WHERE = ["factor", "size", "within"]


def summarise(abilities: pd.DataFrame) -> pd.DataFrame:
    """The mean over validation sets, with its standard error."""
    grouped = abilities.groupby(["method", "fixed_markers", "size"], sort=False)["ability"]
    table = grouped.agg(mean="mean", se="sem").reset_index()
    order = np.lexsort([table["size"], *(pd.factorize(table[f])[0] for f in _FACTORS[::-1])])
    return table.iloc[order].reset_index(drop=True)


def compare(abilities: pd.DataFrame, held_out: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    """One-way ANOVAs of each factor at each size and level of the other, and every pair's tests.

    `p_anova` is the ANOVA of the pair alone, and `p_paired` the t test over the validation sets
    that both share. Those sets overlap, so more of them would make any difference significant:
    `p_corrected` adds `held_out`, the validation lines over the rest, to 1/sets in the variance
    (Nadeau and Bengio's correction), and speaks for other lines from the same population.
    """
    anovas, pairs = [], []
    for factor, other in (_FACTORS, _FACTORS[::-1]):
        for (size, within), part in abilities.groupby(["size", other], sort=False):
            levels = part[factor].unique()
            table = part.pivot(index="set", columns=factor, values="ability")[levels].to_numpy()
            z, sets = np.arctanh(table.clip(-1 + 1e-12, 1 - 1e-12)), len(table)
            if len(levels) > 1:
                freedom = (len(levels) - 1, len(levels) * (sets - 1))
                anovas.append((factor, size, within, *freedom, *f_oneway(*z.T)))
            for a, b in combinations(range(len(levels)), 2):
                gain, change = table[:, b] - table[:, a], z[:, b] - z[:, a]
                errors = change.std(ddof=1) * np.sqrt([1 / sets, 1 / sets + held_out])
                paired = 2 * stdtr(sets - 1, -abs(change.mean()) / np.maximum(errors, 1e-12))
                row = (levels[a], levels[b], gain.mean(), gain.std(ddof=1) / np.sqrt(sets))
                unpaired = f_oneway(z[:, a], z[:, b]).pvalue
                pairs.append((factor, size, within, *row, unpaired, *paired))
    tests = ["baseline", "level", "difference", "se", "p_anova", "p_paired", "p_corrected"]
    return (
        pd.DataFrame(anovas, columns=[*_WHERE, "df", "df_error", "F", "p"]),
        pd.DataFrame(pairs, columns=[*_WHERE, *tests]),
    )


def starred(summary: pd.DataFrame, comparisons: pd.DataFrame) -> pd.DataFrame:
    """Mean abilities with a column for each size. Against no fixed marker, by ANOVA, * marks
    p < 0.05 and ** p < 0.01."""
    own = comparisons[
        (comparisons["factor"] == "fixed_markers") & (comparisons["baseline"] == NONE)
    ]
    p = own.set_index(["within", "level", "size"])["p_anova"].to_dict()
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for method, fixed, size, mean, _ in summary.itertuples(index=False):
        stars = "*" * sum(p.get((method, fixed, size), 1) < level for level in (0.05, 0.01))
        row = rows.setdefault((method, fixed), {"method": method, "fixed_markers": fixed})
        row[str(size)] = f"{mean:.2f}{stars}"
    return pd.DataFrame(list(rows.values()))
