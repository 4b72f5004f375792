"""All that a solver knows of a model.

The covariance of the records is linear in the parameters, Σ = Σ_l θ_l Σ_l, and the fixed effects
are integrated out. With P = Σ⁻¹ - Σ⁻¹X(X'Σ⁻¹X)⁻¹X'Σ⁻¹, the restricted log-likelihood is

    -(log|Σ| + log|X'Σ⁻¹X| - log|X'X| + df log 2π + y'Py) / 2.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np


@dataclass(frozen=True)
class Derivatives:
    """The log-likelihood at one point, split into its determinant and its quadratic form."""

    determinant: float  # every part of -2 log L but y'Py
    quadratic: float  # y'Py
    traces: np.ndarray  # tr(P Σ_l)
    squares: np.ndarray  # y'P Σ_l P y
    average: np.ndarray  # y'P Σ_l P Σ_m P y

    @property
    def value(self) -> float:
        """The log-likelihood."""
        return -0.5 * (self.determinant + self.quadratic)

    @property
    def gradient(self) -> np.ndarray:
        """Its gradient in θ."""
        return 0.5 * (self.squares - self.traces)

    @property
    def information(self) -> np.ndarray:
        """The average of the observed and the expected information."""
        return 0.5 * self.average


class Likelihood(Protocol):
    """A restricted likelihood. Where Σ is not positive definite, `value` is -inf and
    `derivatives` raises `numpy.linalg.LinAlgError`. Both may be called from several threads."""

    @property
    def df(self) -> float:
        """The number of error contrasts."""

    def value(self, theta: np.ndarray) -> float:
        """The log-likelihood at `theta`."""

    def derivatives(self, theta: np.ndarray) -> Derivatives:
        """The same, with its gradient and information."""


class BySolution(ABC):
    """A `Likelihood` that is read from the model solved at each θ."""

    @abstractmethod
    def solve(self, theta: np.ndarray) -> Any:
        """The model solved at `theta`. Raises `LinAlgError` where Σ is not positive definite."""

    def value(self, theta: np.ndarray) -> float:
        """The log-likelihood at `theta`."""
        try:
            return float(self.solve(theta).value)
        except np.linalg.LinAlgError:
            return -np.inf

    def derivatives(self, theta: np.ndarray) -> Derivatives:
        """The same, with its gradient and information."""
        return self.solve(theta).derivatives()


class SolvedMeans(ABC):
    """A model of one trait, solved at one θ. Cov(β) is `beta_root`'s transpose times itself."""

    beta: np.ndarray
    beta_root: np.ndarray

    @property
    @abstractmethod
    def solved_means(self) -> np.ndarray:
        """V⁻¹ times the units' means of [X y]."""

    @cached_property
    def dual(self) -> np.ndarray:
        """Z'Py: the conditional mean of term l is θ_l K_l times this."""
        return np.append(-self.beta, 1) @ self.solved_means

    @cached_property
    def gain(self) -> np.ndarray:
        """H such that Z'PZ = V⁻¹ - H'H."""
        return self.beta_root @ self.solved_means[:-1]
