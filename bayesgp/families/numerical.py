"""Derivatives and integrals of a record's log density, for families that have no formula."""

from collections.abc import Callable
from typing import Any

import numpy as np

type Derivatives = tuple[np.ndarray, np.ndarray, np.ndarray]  # value, slope, minus the second
type Gradient = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
type Density = Callable[[np.ndarray], np.ndarray]

_NODES = np.linspace(-1, 1, 33)
_RADIUS = 7  # SDs of the normal that the nodes span, on each side
_NEWTON_STEPS = 3


def derivatives(density: Density, at: Any, step: Any) -> Derivatives:
    """By central differences."""
    below, value, above = density(at - step), density(at), density(at + step)
    return value, (above - below) / (2 * step), (2 * value - above - below) / step**2


def slopes(density: Density, size: int) -> np.ndarray:
    """Those at zero of a function of a vector of this `size`, along a new last axis."""
    steps = 1e-5 * np.eye(size)
    return np.stack([(density(step) - density(-step)) / 2e-5 for step in steps], axis=-1)


def integrated(
    density: Density,
    local: Callable[[np.ndarray], Derivatives],
    normal: tuple[Any, Any],
    rough: tuple[Any, Any],
) -> Derivatives:
    """log Z = log ∫ N(x; m, v) exp(density(x)) dx with its derivatives in m, for (m, v) = `normal`.
    `local` gives the density's derivatives, and `rough` its place and squared width, roughly.

    The trapezoid rule is used in t, where x = mode + width × sinh t. Its nodes crowd at the
    integrand's mode however narrow that is, and still reach the tails of the normal. With the
    integrand's own moments, the slope is (E x - m) / v and the curvature (v - var x) / v².
    """
    mean, variance = normal[0], np.maximum(normal[1], 1e-10 * rough[1])

    def integrand(x: np.ndarray) -> np.ndarray:
        return density(x) - 0.5 * (x - mean) ** 2 / variance

    between = mean + (rough[0] - mean) * variance / (variance + rough[1])
    mode = np.where(integrand(between) > integrand(mean), between, mean)
    for _ in range(_NEWTON_STEPS):
        _, slope, curvature = local(mode)
        width = (np.maximum(curvature, 0) + 1 / variance) ** -0.5
        ahead = mode + (slope - (mode - mean) / variance) * width**2
        tried = np.stack([mode, (3 * mode + ahead) / 4, ahead])
        mode = np.take_along_axis(tried, integrand(tried).argmax(axis=0)[None], axis=0)[0]
    width = np.minimum(width, np.sqrt(rough[1]))
    end = np.arcsinh(_RADIUS * np.sqrt(variance) / width)
    t = np.multiply.outer(_NODES, end)
    offset = width * np.sinh(t)
    logs = integrand(mode + offset)
    weights = np.exp(logs - (top := logs.max(axis=0))) * np.cosh(t)
    total = weights.sum(axis=0)
    first, second = ((weights * offset**power).sum(axis=0) / total for power in (1, 2))
    area = total * width * end * (_NODES[1] - _NODES[0]) / np.sqrt(2 * np.pi * variance)
    slope, spread = (mode + first - mean) / variance, second - first**2
    return top + np.log(area), slope, (variance - spread) / variance**2
