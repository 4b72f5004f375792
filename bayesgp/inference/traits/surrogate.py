"""A likelihood of the covariance matrices that costs microseconds.

With balanced records and one kernel, -2 log L is exactly a sum over classes of contrasts,

    Σ_b n_b (log|M_b| + tr(M_b⁻¹ S_b)),      M_b = Σ_l a_bl ∘ G_l,

and a dozen classes would do for all the eigenvalues. Any other design is given that same form,
with classes that may see only some of the traits, fitted to exact gradients at points spread over
the posterior: the counts n_b to the determinant's gradient by non-negative least squares, and then
the scatters S_b, in which the form is linear, by ridge regression. A quadratic in θ, bounded far
from the mode, takes up what is left. None of this affects the posterior, only the acceptance rate.
"""

from collections.abc import Callable, Sequence

import numpy as np

from bayesgp import cores
from bayesgp.inference.mode import Density, Mode
from bayesgp.inference.surrogate import non_negative_fit
from bayesgp.model.traits.covariances import matrix_power
from bayesgp.solvers.traits.likelihood import JointLikelihood

_MOST_CHANGE = 4.0  # of an entry of Δ, whose sampling SD is about one; more would grow false modes
_SINGLE_UNDER = 1e5  # contrasts × condition number; the rounding is then under 0.01 log units


class JointSurrogate:
    """Maps rows of θ to log-likelihoods, up to a constant. `tried` holds the θ that an earlier
    surrogate proposed in vain, which show where it was wrong."""

    def __init__(
        self,
        likelihood: JointLikelihood,
        prior: Density,
        mode: Mode,
        rng: np.random.Generator,
        tried: Sequence[np.ndarray] = (),
    ) -> None:
        self._shape, self._centre = likelihood.covariances, mode.theta
        size = self._shape.size
        cloud = prior(mode.scatter(rng.standard_normal((2000, size))))[1]
        root = np.linalg.cholesky(np.cov(cloud.T))
        self._whitener, self._radius = np.linalg.inv(root).T, np.sqrt(size) + 4
        thetas = cloud[: max(30, size + size // 4 + 10) * len(mode.with_others)]
        thetas = np.vstack([thetas, *tried[: len(thetas)]])
        exact = cores.spread(likelihood.derivatives, thetas)
        traces = np.array([point.traces for point in exact]) @ root
        slopes = traces - np.array([point.squares for point in exact]) @ root
        steep = np.linalg.norm(slopes, axis=1)  # near a singular matrix, one point would rule all
        self._trust = np.minimum(np.median(steep) / steep, 1)[:, None]
        traces, slopes = traces * self._trust, slopes * self._trust
        basis = np.tensordot(root.T, self._shape.basis, 1)
        self._weights = _candidates(likelihood, mode.theta, rng)
        counts = non_negative_fit(self._slopes(self._inverses(thetas), basis), traces.ravel())
        used = counts > 0.3
        self._weights, self._counts = self._weights[used], counts[used]
        inverses = self._inverses(thetas)
        scatter = self._fit_scatter(inverses, basis, slopes)
        fitted = self._slopes(inverses - inverses @ scatter @ inverses, basis) @ self._counts
        self._slope, self._curvature = _quadratic(
            (thetas - mode.theta) @ self._whitener,
            (slopes - fitted.reshape(slopes.shape)) / self._trust,
            self._trust,
        )
        self._roots = (matrix_power(scatter, 0.5) * (1 - self._padding)).transpose(1, 2, 0)[
            ..., None
        ]
        loadings = np.einsum("blij,plij->ijbp", self._weights, self._shape.basis)
        mild = np.linalg.cond(self._matrices(mode.theta[None])).max() * counts.sum() < _SINGLE_UNDER
        dtype = np.float32 if mild else float
        self._loadings, self._roots = (
            loadings.reshape(-1, size).astype(dtype),
            self._roots.astype(dtype),
        )
        self._pads = self._padding.transpose(1, 2, 0)[..., None].astype(dtype)

    def __call__(self, thetas: np.ndarray) -> np.ndarray:
        pieces = np.array_split(thetas, -(-len(thetas) * len(self._loadings) // 2**17))
        total = np.concatenate([self._classes(piece) for piece in pieces])
        step = (thetas - self._centre) @ self._whitener
        step /= np.maximum(np.sqrt(np.vecdot(step, step)) / self._radius, 1)[:, None]
        return -0.5 * (total + step @ self._slope + 0.5 * np.vecdot(step @ self._curvature, step))

    def _classes(self, thetas: np.ndarray) -> np.ndarray:
        """Gaussian elimination on [M, √S], with classes × draws along the last axes."""
        traits = self._shape.traits
        left = (self._loadings @ thetas.T.astype(self._pads.dtype)).reshape(
            traits, traits, -1, len(thetas)
        )
        left += self._pads
        right = np.broadcast_to(self._roots, left.shape).copy()
        quadratic, determinant = np.zeros_like(left[0, 0]), np.ones(left.shape[2:])
        for k in range(traits):
            determinant *= left[k, k]
            quadratic += np.einsum("jbn,jbn->bn", right[k], right[k]) / left[k, k]
            for row, factor in enumerate(left[k + 1 :, k] / left[k, k], k + 1):
                left[row, k + 1 : row + 1] -= factor * left[k + 1 : row + 1, k]
                right[row] -= factor * right[k]
        return self._counts @ (np.log(determinant) + quadratic)

    @property
    def _padding(self) -> np.ndarray:
        return (self._weights[:, -1] == 0) * np.eye(self._shape.traits)

    def _matrices(self, thetas: np.ndarray) -> np.ndarray:
        """Points × classes × traits × traits, with the identity for traits that are not seen."""
        sums = np.einsum("nlij,blij->nbij", self._shape.matrices(thetas), self._weights)
        return sums + self._padding

    def _inverses(self, thetas: np.ndarray) -> np.ndarray:
        return np.linalg.inv(self._matrices(thetas)) - self._padding

    def _slopes(self, slopes: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """(Points · directions) × classes, from points × classes of slopes in M_b."""
        moves = np.einsum("blij,plij->bpij", self._weights, basis).reshape(
            len(self._weights), len(basis), -1
        )
        each = slopes.reshape(*slopes.shape[:2], -1).swapaxes(0, 1) @ moves.mT
        return (each * self._trust).reshape(len(each), -1).T

    def _fit_scatter(
        self, inverses: np.ndarray, basis: np.ndarray, slopes: np.ndarray
    ) -> np.ndarray:
        """S_b = M_b^½ (I + Δ_b/√n_b) M_b^½ at the mode's M_b, with Δ_b shrunk toward zero.

        A class of one or two contrasts has a singular scatter, so the bound S_b ≥ 0 is often met.
        """
        root = matrix_power(self._matrices(self._centre[None])[0], 0.5)
        whitened, size = inverses @ root, np.sqrt(self._counts)
        rest = (
            slopes.ravel() - self._slopes(inverses - whitened @ whitened.mT, basis) @ self._counts
        )
        rows, columns = np.tril_indices(self._shape.traits)
        features = []
        for row, column in zip(rows, columns, strict=True):
            outer = whitened[..., :, None, row] * whitened[..., None, :, column]
            features.append(self._slopes(outer, basis) * -size * (1 + (row != column)))
        design = np.hstack(features)
        gram, moments = design.T @ design, design.T @ rest
        identity, delta = np.eye(len(root[0])), np.zeros(root.shape)

        def valid(changes: np.ndarray) -> np.ndarray:
            delta[:, rows, columns] = delta[:, columns, rows] = (
                changes.reshape(len(rows), -1) / size
            ).T
            delta[:] = matrix_power(identity + delta, 1, least=0.01) - identity
            return (delta[:, rows, columns].T * size).ravel()

        typical = np.diag(gram).reshape(len(rows), -1).mean(axis=0)
        stiffness = np.outer(1 + (rows != columns), 0.03 * typical + 0.01).ravel()
        for ridge in 0.01 * 5.0 ** np.arange(8):
            changes = _constrained(gram + ridge * np.eye(len(gram)), moments, valid, stiffness)
            if abs(changes).max() < _MOST_CHANGE:
                break
        return root @ (identity + delta) @ root


def _constrained(
    gram: np.ndarray,
    moments: np.ndarray,
    project: Callable[[np.ndarray], np.ndarray],
    stiffness: np.ndarray,
) -> np.ndarray:
    """Least squares within a convex set, by the alternating direction method of multipliers."""
    inverse = np.linalg.inv(gram + np.diag(stiffness))
    inside, gap = np.zeros((2, len(moments)))
    for _ in range(150):
        free = inverse @ (moments + stiffness * (inside - gap))
        before, inside = inside, project(free + gap)
        gap += free - inside
        if max(abs(free - inside).max(), abs(inside - before).max()) < 1e-3:
            break
    return inside


def _candidates(
    likelihood: JointLikelihood, theta: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Classes × terms × traits × traits of weights, spread around the terms' sizes."""
    sizes = np.trace(likelihood.covariances.matrices(theta), axis1=1, axis2=2)
    count = 16 * (len(sizes) - 1)
    strata = np.column_stack([rng.permutation(count) for _ in sizes]) / (count - 1)
    weights = np.where(strata > 0.15 * (len(sizes) > 2), 10 ** (4 * strata - 2), 0)
    weights[:, -1] = 1
    weights = np.vstack([weights * sizes[-1] / sizes, np.eye(len(sizes))[-1]])
    return np.vstack([weights[:, :, None, None] * mask for mask in _masks(likelihood)])


def _masks(likelihood: JointLikelihood) -> list[np.ndarray]:
    """What a class may see of each term: everything and, if records are missing, the commonest
    sets of traits, and the share of the noise that the lines' plain means have in common."""
    patterns, traits = likelihood.patterns, likelihood.covariances.traits
    whole = np.ones((len(likelihood.groupings), traits, traits))
    if not patterns.rank.any():
        return [whole]
    kinds, lines = np.unique(patterns.observed, axis=0, return_counts=True)
    common, alone = kinds[np.argsort(-lines, kind="stable")[:6]], np.eye(traits, dtype=bool)
    subsets = np.unique(np.vstack([whole[0, :1] > 0, common, alone, ~alone]), axis=0)
    share, means = 1 / np.bincount(patterns.slot)[patterns.slot], []
    for _, members, _ in likelihood.groupings:
        each = (members @ share).reshape(-1, traits) / np.sqrt(patterns.observed.sum(axis=0))
        means.append(each.T @ each)
    means = [mean / np.diag(mean).mean() for mean in means]
    return [whole * np.outer(seen, seen) for seen in subsets] + [np.array(means)]


def _quadratic(
    steps: np.ndarray, slopes: np.ndarray, trust: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The g and symmetric H that best give slopes = g + steps·H, from a Lyapunov equation."""
    step, slope = (np.average(x, axis=0, weights=trust[:, 0] ** 2) for x in (steps, slopes))
    centred = (steps - step) * trust
    sizes, axes = np.linalg.eigh(centred.T @ centred)
    cross = axes.T @ centred.T @ (slopes * trust) @ axes
    curvature = axes @ ((cross + cross.T) / np.add.outer(sizes, sizes)) @ axes.T
    return slope - step @ curvature, curvature
