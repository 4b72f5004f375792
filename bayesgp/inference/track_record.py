"""How well each line was tested, and what puts its value on the trait's own scale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesgp.io.records import BEHIND, Records
from bayesgp.model.spec import Spec


@dataclass(frozen=True, eq=False)
class TrackRecord:
    """`counts` has the `records` and `trials` of each line that has any. Those of a BLUE are the
    ones that it was made from.

    `level` is what an average phenotyped line gives in an average trial: the mean over the trials
    of each one's mean of (record - its line's performance). So a trial counts once whatever its
    size, and is not credited with the lines that it happened to hold. For other families than the
    Gaussian it is NaN, and the fit gives its own.
    """

    counts: pd.DataFrame
    level: float
    above: Mapping[str, float] = field(default_factory=dict)  # each trial's level, less their mean

    @classmethod
    def of(cls, records: Records, performance: pd.Series, spec: Spec) -> Self:
        """From the fitted `records`, and the lines' estimated `performance` by name."""
        table = records.table
        line, lines = pd.factorize(table["line"], sort=True)
        trial, trials = pd.factorize(table["environment"], sort=True)
        cells = np.unique(line * len(trials) + trial) // len(trials)
        counts = pd.DataFrame({"records": np.bincount(line), "trials": np.bincount(cells)}, lines)
        if set(BEHIND.values()) <= set(table):
            counts = (
                table.groupby("line")[[*BEHIND.values()]].sum().set_axis(counts.columns, axis=1)
            )
        rest = table["value"].to_numpy(float) - performance.reindex(lines).to_numpy()[line]
        levels = np.bincount(trial, rest) / np.bincount(trial)
        level = levels.mean() if spec.family == "gaussian" else np.nan
        return cls(counts, level, dict(zip(trials, (levels - levels.mean()).tolist(), strict=True)))

    @classmethod
    def of_sum(cls, parts: Sequence[Self], weights: Sequence[float], apart: bool = False) -> Self:
        """That of a weighted sum of traits. As a rule they share their plots, so a line has the
        counts of its best-tested trait. Those of traits that lie `apart`, in other trials, add."""
        level = float(np.dot(weights, [part.level for part in parts]))
        if len(parts) == 1:
            return cls(parts[0].counts, level)
        by_line = pd.concat([part.counts for part in parts]).groupby(level=0)
        return cls(by_line.sum() if apart else by_line.max(), level)

    def among(self, weights: Mapping[str, float] | None) -> Self:
        """With the level of some target environments, whose `weights` sum to one. One that had no
        trial is taken as average."""
        shift = sum(weight * self.above.get(name, 0) for name, weight in (weights or {}).items())
        return replace(self, level=self.level + shift)

    def of_lines(self, lines: Sequence[str] | pd.Series) -> dict[str, np.ndarray]:
        """The columns `records` and `trials` for some `lines`, tested or not."""
        places = self.counts.index.get_indexer(lines)  # -1 picks the zero
        return {name: np.append(column, 0)[places] for name, column in self.counts.items()}

    def on_scale(self, deviations: pd.Series | np.ndarray) -> dict[str, Any]:
        """The column `trait_scale`, if there is a `level`."""
        return {} if np.isnan(self.level) else {"trait_scale": deviations + self.level}

    def beside(self, table: pd.DataFrame) -> pd.DataFrame:
        """A table of lines and terms, with `rank, records, trials, trait_scale`. Rank 1 is a term's
        highest mean."""
        rank = table.groupby("term")["mean"].rank(method="min", ascending=False).astype(int)
        phenotyped = table["phenotyped"].to_numpy()
        counts = {k: own * phenotyped for k, own in self.of_lines(table["line"]).items()}
        return table.assign(rank=rank, **counts, **self.on_scale(table["mean"]))
