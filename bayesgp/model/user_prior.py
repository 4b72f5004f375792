"""A user's PyMC prior on the variances."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import ancestors
from pytensor.tensor.random.type import RandomType

from bayesgp.errors import InputError, unknown
from bayesgp.graphs import BatchedModel, compiled, register
from bayesgp.model.priors import Prior, SplitPrior, variable_name
from bayesgp.terms.term import Term


class UserPrior(Prior):
    """`given` is a function of (terms, prior scale) that makes PyMC variables and returns each
    term's variance by name; or a mapping that replaces parts of the default prior."""

    def __init__(
        self,
        terms: Sequence[Term],
        variance_unit: float,
        scale: float,
        given: Callable | Mapping[str, Any],
    ) -> None:
        super().__init__(terms, variance_unit)
        self._scale, self._given = scale, given

        def standard_variances() -> Any:
            variances = self.variables()
            return pt.stack([variances[term.name] for term in self.free]) / variance_unit

        self._model = BatchedModel(standard_variances)
        self.start, self.has_one_peak = self._model.start, self._model.has_one_peak
        self._split = None
        if (shapes := _split_shapes(given)) and shapes.keys().isdisjoint(t.name for t in terms):
            self._split = SplitPrior(terms, variance_unit, scale, **shapes)
            self.start = self._split.start

    @property
    def logs(self) -> int:
        return self._split.logs if self._split else 0

    @property
    def splits(self) -> list[np.ndarray]:
        return self._split.splits if self._split else []

    def _density(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._split:
            return self._split._density(points)
        log_density, free = self._model(points)
        return np.where((free >= 0).all(axis=1), log_density, -np.inf), free

    def _draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return self._model.draw(rng, count)

    def named(self, points: np.ndarray) -> dict[str, np.ndarray]:
        return (self._split or self._model).named(points)

    def describe(self) -> list[str]:
        return self._model.describe()

    def variables(self) -> Mapping[str, Any]:
        if isinstance(self._given, Mapping):
            return self._replace_parts(self._given)
        variances = self._given(self.free, self._scale)
        names = [term.name for term in self.free]
        if not isinstance(variances, Mapping) or set(variances) != set(names):
            raise InputError(f"The prior must return a dict of variances for {', '.join(names)}.")
        return variances

    def _replace_parts(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """A term's name takes a prior for its σ²; the other terms split the total as usual."""
        own = {
            t.name: register(variable_name(t), given[t.name]) for t in self.free if t.name in given
        }
        rest, values = [term for term in self.free if term.name not in given], {}
        held = [term for term in self.terms if term.held]
        if rest:
            default = SplitPrior([*rest, *held], self.variance_unit, self._scale)
            for law in default.laws:
                usual = law.dist()
                values[law.name] = register(law.name, given.get(law.name, usual))
                if (shape := values[law.name].type.shape) != usual.type.shape:
                    raise InputError(
                        f"The prior for {law.name!r} needs shape {usual.type.shape}, not {shape}."
                    )
            own |= zip((term.name for term in rest), default.variances(values), strict=True)
        for name in given.keys() - {*own, *values}:
            raise unknown("part of the prior", name, [*own, *values])
        return own


def _split_shapes(given: Callable | Mapping[str, Any]) -> dict[str, Any]:
    """The parameters of a prior that differs from the default only in those of its splits, a
    Dirichlet among them; else nothing. `SplitPrior` is then the same density, in coordinates that
    do not mix the terms as PyMC's simplex does."""
    shapes = {}
    for name, law in given.items() if isinstance(given, Mapping) else ():
        family = getattr(law.owner.op, "name", None)
        if (family, name.partition("_")[2]) not in (("beta", "share"), ("dirichlet", "split")):
            return {}
        arguments = law.owner.op.dist_params(law.owner)
        if any(map(_is_random, ancestors(arguments))):
            return {}
        shapes[name] = np.hstack(compiled([], list(arguments))())
    return shapes if any(name.endswith("_split") for name in shapes) else {}


def _is_random(variable: Any) -> bool:
    return isinstance(variable.type, RandomType)
