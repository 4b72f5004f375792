"""Steps that change one part's share of a sum of variances, and keep that sum.

Records may fix a sum closely and say little of how it is split. In the variances' logs the
posterior is then a bent, narrow ridge, whose ends other steps seldom reach. Each end is where one
part vanishes, such as all the genetic variances together.
"""

from collections.abc import Sequence

import numpy as np

_STEP_SD = 2.5  # in the log odds of a share
_LOOSE = 0.35  # the SD of a share's log, from which its split has ends that need these steps


class Slides:
    """Each of the `splits` has a row for each part, which marks its logs among the first entries
    of a point. Those are used that are loose among some `points`."""

    def __init__(self, splits: Sequence[np.ndarray], points: np.ndarray) -> None:
        self._splits = []
        for parts in splits:
            sums = np.exp(points[:, : parts.shape[1]]) @ parts.T
            if np.log(sums / sums.sum(axis=1, keepdims=True)).std(axis=0).max() > _LOOSE:
                self._splits.append(parts)

    def __bool__(self) -> bool:
        return bool(self._splits)

    def __call__(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A symmetric proposal for each row: it only shifts one share's log odds."""
        part, whole = np.zeros((2, *points.shape))
        chosen = rng.integers(len(self._splits), size=len(points))
        for place, parts in enumerate(self._splits):
            rows, width = np.flatnonzero(chosen == place), parts.shape[1]
            part[rows, :width], whole[rows, :width] = (
                rng.choice(parts, len(rows)),
                parts.sum(axis=0),
            )
        step, values = rng.normal(0, _STEP_SD, (len(points), 1)), np.exp(points * whole)
        share = (np.vecdot(values, part) / np.vecdot(values, whole))[:, None]
        return points + step * part - np.log1p(share * np.expm1(step)) * whole
