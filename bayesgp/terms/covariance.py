"""A covariance function of the user's own, with parameters to sample."""

from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd

from bayesgp.errors import InputError
from bayesgp.io.matrices import checked_covariance
from bayesgp.linalg.kernel import Kernel
from bayesgp.terms.kind import Kind
from bayesgp.terms.pairs import Pairs
from bayesgp.terms.term import Term


class Covariance(Term):
    """The term `name`, whose covariance is σ² times a function's matrix, unscaled.

    Parameters
    ----------
    function
        Takes each parameter by name, as a PyTensor variable, and gives lines × lines. It must be
        smooth in them, and positive semi-definite wherever their priors allow.
    lines
        The names of the matrix's lines, in its order. They must include the genotyped lines, and
        the term predicts any others among them.
    additive
        Whether it counts toward the additive value. Either way it counts toward the total.
    **priors
        A PyMC `.dist()` for each parameter. The draws of `rate` are called `NAME_rate`.

    Examples
    --------
    >>> import numpy as np, pymc as pm
    >>> D = np.array([[0.0, 1.0], [1.0, 0.0]])
    >>> smooth = Covariance(
    ...     "smooth", lambda rate: pm.math.exp(-rate * D), ["a", "b"], rate=pm.LogNormal.dist(0, 1)
    ... )
    >>> list(smooth.priors)
    ['smooth_rate']
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        lines: Iterable[str],
        *,
        additive: bool = False,
        **priors: Any,
    ) -> None:
        self._function, self._names = function, {key: f"{name}_{key}" for key in priors}
        self.lines = pd.Index([str(line) for line in lines])
        if self.lines.has_duplicates:
            twice = self.lines[self.lines.duplicated()][0]
            raise InputError(f"The lines of {name!r} name {twice!r} twice. List each once.")
        named = {self._names[key]: prior for key, prior in priors.items()}
        super().__init__(name, Kind.ADDITIVE if additive else Kind.EPISTATIC, priors=named)

    def covariance(self, pairs: Pairs) -> Any:
        import pytensor.tensor as pt

        from bayesgp.graphs import compiled

        values = {key: pairs.parameters[name] for key, name in self._names.items()}
        matrix, count = pt.as_tensor(self._function(**values)), len(self.lines)
        if matrix.ndim != 2 or not set(matrix.type.shape) <= {count, None}:
            raise InputError(
                f"The function of {self.name!r} gives shape {matrix.type.shape}, and its lines "
                f"need ({count}, {count})."
            )
        entries = pairs.entries(matrix, self.lines, self.name)
        return entries if self.priors else compiled([], entries)()

    def kernel_for(self, pairs: Pairs) -> Kernel:
        return Kernel(checked_covariance(self.covariance(pairs), self.name))
