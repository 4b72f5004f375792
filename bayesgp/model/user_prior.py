"""A user's PyMC prior, evaluated on batches of points with nothing to compile."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.printing import str_for_dist
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.graph import Apply, FunctionGraph, node_rewriter, vectorize_graph
from pytensor.graph.rewriting.basic import MergeOptimizer, dfs_rewriter

from bayesgp.errors import InputError, unknown
from bayesgp.model.priors import Prior, SplitPrior, variable_name
from bayesgp.model.terms import Term

_INTERPRETED = Mode(linker="py", optimizer=None)
_lock = threading.RLock()  # PyTensor's flags and compiled functions are not thread-safe


@contextmanager
def _interpreted() -> Iterator[None]:
    with _lock, pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"):
        yield


@node_rewriter([OpFromGraph])
def _inline(_: FunctionGraph, node: Apply) -> list[Any]:
    """An inner graph, such as log-sum-exp, would be looped over the batch in Python."""
    return inline_ofg_node(node)


class UserPrior(Prior):
    """`given` is a function of (terms, prior scale) that makes PyMC variables and returns each
    term's variance by name; or a mapping that replaces parts of the default prior."""

    def __init__(
        self, terms: Sequence[Term], unit: float, scale: float, given: Callable | Mapping[str, Any]
    ) -> None:
        super().__init__(terms, unit)
        self._scale, self._given = scale, given
        with _interpreted(), pm.Model(model=None) as self._model:
            variances = self.variables()
            self._variances = pt.stack([variances[term.name] for term in self.free]) / unit
            values = self._model.value_vars
            if not values or self._model.discrete_value_vars or self._variances.ndim != 1:
                raise InputError(
                    "A prior must be made of continuous PyMC variables, and give each term one "
                    "variance."
                )
            first = self._model.initial_point()
            self._shapes = [np.shape(first[value.name]) for value in values]
            self._start = np.concatenate([np.ravel(first[value.name]) for value in values])
            outputs = [self._model.logp(), *self._model.replace_rvs_by_values([self._variances])]
            graph = FunctionGraph(values, outputs)
            dfs_rewriter(_inline, ignore_newtrees=False).rewrite(graph)
            MergeOptimizer().rewrite(graph)
            batches = [pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in values]
            outputs = vectorize_graph(graph.outputs, dict(zip(graph.inputs, batches, strict=True)))
            self._function = pytensor.function(batches, outputs, mode=_INTERPRETED)

    @property
    def start(self) -> np.ndarray:
        return self._start

    def _density(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self._shapes])
        pieces = zip(np.split(points, ends[:-1], axis=1), self._shapes, strict=True)
        with _lock, np.errstate(all="ignore"):
            log_density, free = self._function(*(p.reshape(-1, *shape) for p, shape in pieces))
        return np.where((free >= 0).all(axis=1), log_density, -np.inf), free

    def _draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Raises NotImplementedError for a prior that cannot be drawn from."""
        if self._model.potentials or self._model.observed_RVs:
            raise NotImplementedError(
                "a prior with a Potential or an observed variable cannot be drawn from"
            )
        with _interpreted():
            return pm.draw(self._variances, count, random_seed=rng, mode=_INTERPRETED).reshape(
                count, -1
            )

    def variables(self) -> Mapping[str, Any]:
        if isinstance(self._given, Mapping):
            return self._replace_parts(self._given)
        variances = self._given(self.free, self._scale)
        names = [term.name for term in self.free]
        if not isinstance(variances, Mapping) or set(variances) != set(names):
            raise InputError(f"The prior must return a dict of variances for {', '.join(names)}.")
        return variances

    def describe(self) -> list[str]:
        with _interpreted():
            return [str_for_dist(variable) for variable in self._model.free_RVs]

    def _replace_parts(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """A term's name takes a prior for its σ²; the other terms split the total as usual."""
        model, offered = pm.modelcontext(None), [term.name for term in self.free]

        def add(name: str, distribution: Any) -> Any:
            if not isinstance(distribution, pt.TensorVariable) or distribution.owner is None:
                raise InputError(
                    f"The prior for {name!r} must be a PyMC .dist(), such as pm.HalfNormal.dist(1)."
                )
            return model.register_rv(change_dist_size(distribution, (), expand=True), name)

        def register(name: str, usual: Any) -> Any:
            offered.append(name)
            chosen = given.get(name, usual)
            if (shape := getattr(chosen, "type", usual.type).shape) != usual.type.shape:
                raise InputError(
                    f"The prior for {name!r} needs shape {usual.type.shape}, not {shape}."
                )
            return add(name, chosen)

        own = {t.name: add(variable_name(t), given[t.name]) for t in self.free if t.name in given}
        if rest := [term for term in self.free if term.name not in given]:
            own |= SplitPrior(rest, self.unit, self._scale).variables(register)
        for name in given.keys() - set(offered):
            raise unknown("part of the prior", name, offered)
        return own
