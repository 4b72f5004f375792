"""Hamiltonian steps for a density that is a standard normal times a weight w.

The normal part is a rotation, which is exact, and the gradient of log w gives kicks (Beskos et al.
2011). A kick of 2 sin(angle / 2) makes the step exact when log w is linear.
"""

from collections.abc import Callable

import numpy as np

_QUARTER_TURN = np.pi / 2  # gives an independent draw when the weight is flat
_CAREFUL = 0.1  # the share of steps that are made short
_AIM = 0.75  # the share that should be accepted


class Stride:
    """The angle between the kicks of a Hamiltonian step, which adapts to how many are accepted."""

    def __init__(self, most_kicks: int, angle: float = _QUARTER_TURN) -> None:
        self._most, self.angle = most_kicks, angle
        self.accepted: list[np.ndarray] = []

    def turns(self, chains: int, rng: np.random.Generator) -> tuple[int, np.ndarray, np.ndarray]:
        """The number of kicks, and each chain's cosine and sine of half its angle. A few chains
        get a much smaller one, which frees any that is in a stiff place."""
        kicks = min(self._most, int(np.ceil(_QUARTER_TURN / self.angle - 0.1)))
        size, chance = rng.random((2, chains, 1))
        angle = self.angle * np.where(chance < _CAREFUL, 0.05**size, 0.9 + 0.4 * size)
        return kicks, np.cos(angle / 2), np.sin(angle / 2)

    def travel(
        self, place: np.ndarray, slope: Callable[[np.ndarray], np.ndarray], rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """A proposal for each row of `place`, given the `slope` of log w; and what the kicks add to
        the change of log w, in its log ratio."""
        kicks, cos, sin = self.turns(len(place), rng)
        velocity, energy = rng.standard_normal(place.shape), np.zeros(len(place))
        for _ in range(kicks):
            place, velocity = cos * place + sin * velocity, cos * velocity - sin * place
            kick = sane(2 * sin * slope(place))
            energy += np.vecdot(kick, velocity + kick / 2)
            velocity = velocity + kick
            place, velocity = cos * place + sin * velocity, cos * velocity - sin * place
        return place, -energy

    def adapt(self) -> None:
        """To the steps since the last call."""
        if self.accepted:
            angle = self.angle * np.exp(1.2 * (np.mean(self.accepted) - _AIM))
            self.angle, self.accepted = float(np.clip(angle, 0.05, _QUARTER_TURN)), []


def sane(kicks: np.ndarray) -> np.ndarray:
    """No kick where it would overflow. A kick may be any function of the place."""
    return np.where(abs(kicks).max(axis=1, keepdims=True) < 1e6, kicks, 0)
