"""A model's kernel terms on working records: the likelihood of θ, its modes and its surrogates."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesgp.inference.interpolated import InterpolatedSurrogate, Node
from bayesgp.inference.latent.sides import Working
from bayesgp.inference.latent.solvers import Factored
from bayesgp.inference.mode import Density, Mode, find_mode
from bayesgp.inference.proposals import Approximation, Refit
from bayesgp.inference.surrogate import Surrogate, WideSurrogate
from bayesgp.model.layout import Layout
from bayesgp.solvers.likelihood import Derivatives
from bayesgp.solvers.mixed import MixedModel

_STEP = 1e-3  # of differences in a kernel's parameters; single precision allows no less


class WorkingModel:
    """A `Likelihood` of all of θ, which reaches the noise variances only through their level.

    `kernels` are those of `Layout.stack`, in the precision of the factorisations.
    """

    def __init__(self, model: MixedModel, kernels: np.ndarray, working: Working) -> None:
        self.model, self.working, self.df = model, working, len(working.values)
        self.dense = Factored(np.vstack([kernels, kernels[:1]]), working.values)
        self.dense.packed.pack(working.covariance, self.dense.stack[-1])
        self._count = len(model.terms)
        self._to_weights = np.c_[np.eye(self._count, len(kernels)), working.loadings]

    def weights(self, thetas: np.ndarray) -> np.ndarray:
        """The solvers' weights for rows of θ: the kernels' variances, then the level."""
        weights = thetas[..., : self._count] @ self._to_weights
        weights[..., -1] += self.working.constant
        return weights

    def at(self, theta: np.ndarray) -> tuple[Layout, Factored]:
        """The layout and the solver, with the kernels at the parameters in `theta`."""
        if not (parameters := self.model.parameters):
            return self.model.layout, self.dense
        values, stack = parameters.values(theta[self._count :]), self.dense.stack
        layout = self.model.layout.at(values, stack.dtype.type)
        return layout, Factored(layout.stack(stack.dtype.type, stack), self.working.values)

    def value(self, theta: np.ndarray) -> float:
        """The log-likelihood at `theta`."""
        return self.at(theta)[1].value(self.weights(theta))

    def derivatives(self, theta: np.ndarray) -> Derivatives:
        """The same with its gradient and information. The slope of V in a parameter counts as one
        more kernel, of weight zero."""
        weights, dense, extra = self.weights(theta), self.at(theta)[1], len(theta) - self._count
        slopes = [
            weights
            @ (self.at(theta + step)[1].stack - self.at(theta - step)[1].stack)
            / (2 * _STEP)
            for step in _STEP * np.eye(len(theta))[self._count :]
        ]
        if slopes:
            dense = Factored(
                np.vstack([dense.stack, *slopes], dtype=dense.stack.dtype), dense.values
            )
        found = dense.derivatives(np.append(weights, np.zeros(extra)))
        link = np.zeros((len(theta), len(dense.stack)))
        link[: self._count, : len(weights)] = self._to_weights
        link[self._count :, len(weights) :] = np.eye(extra)
        traces, squares = link @ found.traces, link @ found.squares
        average = link @ found.average @ link.T
        return Derivatives(found.determinant, found.quadratic, traces, squares, average)

    def surrogates(
        self, mode: Mode, rng: np.random.Generator, known: np.ndarray | None = None
    ) -> tuple[Approximation, Refit]:
        """A surrogate around `mode`, and what makes one for many θ that are far apart. Their
        derivatives are differences, so this model must be in double precision. `known` is as for
        `Surrogate`."""
        if self.model.parameters:
            between = _Interpolated(self, mode, rng)
            return between, between.extended
        wide = WideSurrogate(self.dense, rng)
        local = Surrogate(self.dense, self.weights(mode.theta), known=known)
        return self.of_theta(local), lambda thetas: self.of_theta(wide.fitted(self.weights(thetas)))

    def of_theta(self, of_weights: Approximation) -> Approximation:
        """A function of rows of weights, as one of rows of θ."""
        return lambda thetas: of_weights(self.weights(thetas))


@dataclass(frozen=True)
class Started:
    """A `Density` with another `start`."""

    density: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    start: np.ndarray

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.density(points)


class _Interpolated(InterpolatedSurrogate):
    """Its nodes are built on the working records."""

    def __init__(self, working: WorkingModel, mode: Mode, rng: np.random.Generator) -> None:
        self._working = working
        scales = [term.scale for term in working.at(mode.theta)[0].kernel_terms]
        self._explained = np.maximum(working.weights(mode.theta) * [*scales, 1], 1e-9)
        super().__init__(working.model, mode, rng)

    def _node_at(self, point: np.ndarray) -> Node:
        layout, dense = self._working.at(np.append(np.zeros(self._count), point))
        log_scales = np.log([term.scale for term in layout.terms])
        centre = np.log(self._explained / [*(term.scale for term in layout.kernel_terms), 1])
        if not self._working.working.loadings.any():
            centre[-1] = 0
        prior: Density = Started(partial(_around, centre), centre)
        weights = find_mode(prior, dense).theta
        surrogate = self._working.of_theta(Surrogate(dense, weights))
        return Node(point, log_scales, dense.value(weights), surrogate)


def _around(centre: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A log-normal law of the weights, which keeps a node's own near those of the mode."""
    return -np.sum((points - centre) ** 2, axis=1), np.exp(points)
