"""V, the covariance of the units' means, factorised: the kernel terms' Σ θ_l K_l, plus errors.

Any kernels can be packed into a stack, and V then has a Cholesky factor of units × units. One
kernel K = FF' + νI with fewer markers than units is *thin*. If the errors are diagonal, let
W = (errors + θν)⁻¹ and C = I + θF'WF, which is markers × markers. By Woodbury's identity,

    V⁻¹b = W(b - θFu),      u = C⁻¹F'Wb,      log|V| = log|C| - log|W|.

Vectors over units are the rows of arrays.
"""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from bayesgp.linalg.kernel import Kernel, LowRankKernel
from bayesgp.linalg.lapack import call, checked
from bayesgp.linalg.packed import Packed

_SLAB = 2048  # lines
_WIDE_FROM = 3000  # markers


class PackedFactor:
    """For a `stack` of packed kernels, in its precision. `errors` is a diagonal or a matrix."""

    def __init__(
        self, stack: np.ndarray, packed: Packed, theta: np.ndarray, errors: np.ndarray
    ) -> None:
        self.stack, self.packed, self.root = stack, packed, theta.astype(stack.dtype) @ stack
        if errors.ndim == 1:
            self.root[packed.diagonal] += errors
        else:
            self.root += packed.pack(errors)
        self.determinant = packed.factorise(self.root)

    def whiten(self, right: np.ndarray) -> np.ndarray:
        """Rows whose inner products are a'V⁻¹b."""
        return self.packed.whiten(self.root, right)

    def finish(self, white: np.ndarray) -> np.ndarray:
        """V⁻¹b, from what `whiten` made of b."""
        return self.packed.whiten(self.root, white, back=True)

    def inverse(self) -> np.ndarray:
        """V⁻¹, packed."""
        return self.packed.inverse(self.root)

    def slopes(
        self, dual: np.ndarray, gain: np.ndarray, others: Iterable[np.ndarray] = ()
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The diagonal of V⁻¹; and for each K, and any `others`, tr((V⁻¹ - H'H)K) and K `dual`.
        H is the `gain`."""
        packed, inverse = self.packed, self.inverse()
        diagonal = inverse[packed.diagonal].astype(float)
        packed.subtract_outer(inverse, gain)
        traces, moves = [], []
        for stack in (self.stack, *(kernel[None] for kernel in others)):
            traces.append(packed.traces(stack, inverse))
            moves += [packed.times(kernel, dual) for kernel in stack]
        return diagonal, np.concatenate(traces), np.array(moves, dtype=float)

    def signal(self, theta: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Σ θ_l K_l times each row."""
        return right @ self.packed.unpack(theta @ self.stack)


class ThinKernel:
    """A `kernel` among some of its `lines`, as FF' + nugget·I, with F in single precision."""

    def __init__(self, kernel: Kernel, lines: np.ndarray) -> None:
        self.nugget, self.lines, self.whole = kernel.nugget, lines, kernel.root(np.float32)

    @cached_property
    def root(self) -> np.ndarray:
        """F, which is a copy unless it has every line."""
        every = np.array_equal(self.lines, np.arange(len(self.whole)))
        return self.whole if every else self.whole[self.lines]

    def __len__(self) -> int:
        return 1

    @property
    def is_wide(self) -> bool:
        """Whether the `coarse` kernel has markers enough to be like this one."""
        return self.root.shape[1] >= _WIDE_FROM

    def coarse(self) -> "ThinKernel":
        """A like kernel from a quarter of the markers, at a sixteenth of the cost."""
        fewer = LowRankKernel(2 * self.root[:, ::4], self.nugget)
        return ThinKernel(fewer, np.arange(len(self.lines)))

    def of_markers(self, effects: np.ndarray) -> np.ndarray:
        """Fu for each row u."""
        return (effects.astype(np.float32, copy=False) @ self.root.T).astype(float)

    def to_markers(self, right: np.ndarray) -> np.ndarray:
        """F'b for each row b."""
        return right.astype(np.float32, copy=False) @ self.root

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """The lower triangle of F'WF, for diagonal `weights`."""
        width, sizes = self.root.shape[1], np.sqrt(weights, dtype=np.float32)[:, None]
        total = np.zeros((width, width), np.float32)
        for start in range(0, len(sizes), _SLAB):
            slab = self.root[start : start + _SLAB] * sizes[start : start + _SLAB]
            call("syrk", total, b"U", b"N", width, len(slab), 1.0, slab, width, 1.0, total, width)
        return total


class ThinFactor:
    """As `PackedFactor`, for a thin `kernel` and a diagonal of `errors`."""

    def __init__(self, kernel: ThinKernel, theta: np.ndarray, errors: np.ndarray) -> None:
        self._kernel, self._theta = kernel, float(theta[0])
        self._weights = 1 / (errors + self._theta * kernel.nugget)
        self._root, width = kernel.gram(self._theta * self._weights), kernel.root.shape[1]
        self._root[np.diag_indices(width)] += 1
        checked("potrf", self._root, b"U", width, self._root, width)
        self.determinant = float(
            2 * np.log(self._root.diagonal(), dtype=float).sum() - np.log(self._weights).sum()
        )

    def whiten(self, right: np.ndarray) -> np.ndarray:
        """√W(b - θFu), and then √θ u. The square is least at the true u, so an error in u hardly
        changes it."""
        effects = self._divided(self._divided(self._kernel.to_markers(right * self._weights)), True)
        left = right - self._theta * self._kernel.of_markers(effects)
        return np.hstack([np.sqrt(self._weights) * left, self._theta**0.5 * effects.astype(float)])

    def finish(self, white: np.ndarray) -> np.ndarray:
        """See `PackedFactor`."""
        return white[:, : len(self._weights)] * np.sqrt(self._weights)

    def solve(self, right: np.ndarray) -> np.ndarray:
        """V⁻¹b."""
        return self.finish(self.whiten(right))

    def slopes(
        self, dual: np.ndarray, gain: np.ndarray, others: Iterable[np.ndarray] = ()
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """See `PackedFactor`. A thin kernel has no parameters, and so no `others`."""
        kernel, weights = self._kernel, self._weights
        diagonal = weights - self._theta * weights**2 * self._leverages
        trace = weights @ self._leverages - np.square(kernel.to_markers(gain), dtype=float).sum()
        trace += kernel.nugget * (diagonal.sum() - np.vdot(gain, gain))
        return diagonal, np.array([trace]), self.signal(np.ones(1), dual[None])

    def signal(self, theta: np.ndarray, right: np.ndarray) -> np.ndarray:
        """See `PackedFactor`."""
        kernel = self._kernel
        return theta[0] * (kernel.of_markers(kernel.to_markers(right)) + kernel.nugget * right)

    def explained(self, kernel: Kernel, lines: np.ndarray) -> np.ndarray:
        """k'V⁻¹k for each row k of the `kernel`, whose `lines` are the units. That is what the
        units' means take from a line's prior variance, over θ²."""
        prior = kernel.diagonal()
        if not self._theta:  # the result is then multiplied by zero
            return 0 * prior
        others, left = np.setdiff1d(np.arange(len(prior)), lines), np.empty(len(prior))
        free = 1 - self._theta * kernel.nugget * self._weights
        left[lines] = free**2 * self._leverages + free * kernel.nugget
        left[others] = self._squares(self._kernel.whole, others) + kernel.nugget
        return (prior - left) / self._theta

    @cached_property
    def _leverages(self) -> np.ndarray:
        return self._squares(self._kernel.whole, self._kernel.lines)

    def _squares(self, features: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """f'C⁻¹f for some `rows` f."""
        found = np.empty(len(rows))
        for start in range(0, len(rows), _SLAB):
            white = self._divided(features[rows[start : start + _SLAB]])
            found[start : start + _SLAB] = np.vecdot(white, white)
        return found

    def _divided(self, rows: np.ndarray, back: bool = False) -> np.ndarray:
        """In place: L⁻¹b for each row b, or L⁻ᵀb going `back`, where C = LL'."""
        width, form = len(self._root), (b"L", b"U", b"N" if back else b"T", b"N")
        call("trsm", rows, *form, width, len(rows), 1.0, self._root, width, rows, width)
        return rows


type Factor = PackedFactor | ThinFactor
