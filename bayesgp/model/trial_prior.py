"""The prior that pools the trials' own parameters, in `blues` and in one-stage models alike.

The parameters are logarithms, on the scale of a typical trial. Those of one term form a pool:

    θ_t = c + d_t,      c ~ N(log median, doubt²),      d_t ~ Student(4, 0, τ),
    τ² ~ InverseGamma(k / 2, k spread² / 2)

So trials that are alike share their information, and one failed trial can still stand apart.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

RESIDUAL, CELLS, SCALE, UNGENOTYPED = "residual", "line_by_environment", "scale", "ungenotyped"
TAILS = 4  # Student's degrees of freedom


class Belief(NamedTuple):
    """About one term. A variance's `median` is a share of the variance within a typical trial, and
    a range's is in plots. `doubt` is the SD of its log, and `spread` a guess of τ that counts for k
    `trials`. It is firmer for the terms of which one trial says little."""

    median: float
    doubt: float
    spread: float
    trials: int = 8


_BELIEFS = {
    "line": Belief(0.3, 2.0, 0.7, 2),
    UNGENOTYPED: Belief(0.3, 2.0, 0.7),
    RESIDUAL: Belief(0.3, 2.0, 0.4, 4),
    "trend": Belief(0.2, 1.5, 0.8),
    CELLS: Belief(0.1, 1.5, 0.5),
    "row_range": Belief(4.0, 1.0, 0.5),
    "column_range": Belief(4.0, 1.0, 0.5),
    SCALE: Belief(1.0, 0.01, 0.25, 4),
}


def belief(term: str) -> Belief:
    """That of a `term`. Replicates, blocks, rows and the like are expected to be small."""
    return _BELIEFS.get(term, Belief(0.03, 1.5, 0.8))


def medians(terms: Sequence[str], scale: float) -> np.ndarray:
    """The prior median of each of the `terms`, where a typical trial's variance is `scale`."""
    return np.array([belief(term).median * scale ** is_variance(term) for term in terms])


def is_variance(term: str) -> bool:
    """Whether a parameter is a variance, which a trial's scale multiplies."""
    return term != SCALE and not term.endswith("_range")
