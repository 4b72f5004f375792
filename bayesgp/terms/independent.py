"""Independent effects of lines, environments, blocks, or the levels of any column."""

import numpy as np

from bayesgp.errors import InputError
from bayesgp.linalg.kernel import Kernel, LowRankKernel
from bayesgp.terms.kind import Kind
from bayesgp.terms.pairs import Pairs
from bayesgp.terms.term import Term


class Independent(Term):
    """An independent effect for each level of a column of the records, or each combination of the
    levels of several. Only an effect of "line" alone counts toward a line's performance.

    Examples
    --------
    >>> Independent("environment", "block").within
    ('environment', 'block')
    """

    independent = True

    def __init__(self, *columns: str, name: str | None = None) -> None:
        if not columns:
            raise InputError("Independent needs a column, as in Independent('line').")
        self._by_line = "line" in columns
        within = tuple(column for column in columns if column != "line")
        kinds = {(): Kind.LINE_EFFECT, ("environment",): Kind.LINE_BY_ENVIRONMENT}
        kind = kinds.get(within, Kind.DESIGN) if self._by_line else Kind.DESIGN
        super().__init__(name or "_by_".join(columns), kind, within)

    def covariance(self, pairs: Pairs) -> np.ndarray | float:
        """Within one level of the other columns, lines are unrelated or share one effect."""
        return pairs.with_nugget(np.zeros(pairs.shape), 1.0) if self._by_line else 1.0

    def kernel_for(self, pairs: Pairs) -> Kernel:
        lines = pairs.shape[0]
        if self._by_line:
            return LowRankKernel.identity(lines)
        return LowRankKernel(np.ones((lines, 1)), 0.0)


UNRELATED_LINES = Independent("line").replace(kind=Kind.ADDITIVE)
"""The genetic term of a model that uses no markers."""
