"""Draws that need no factorisation of their own: iterative solves, preconditioned at the mode.

Let V⁰ = LL' be the V of `dense` at the mode. Any other is τL(I + E)L', with τ such that tr E = 0.
Over the posterior E is small, so conjugate gradients solve with I + E in a few steps. Their
products with the kernels batch across draws, and cost n² a draw where a factorisation costs n³/3.

The determinant is replaced by an unbiased estimate. With f(e) = (1 + e) exp(e²/2 - e),

    log|I + E| = -tr(E²)/2 + log|f(E)|      and      |f(E)|^-½ = mean of exp(-z'(f(E) - I)z/2)

over standard normal z. The trace is a known quadratic in θ and D⁻¹. And f(e) - 1 is about e³/3,
so a single z leaves little noise. β is drawn from a normal approximation to its conditional, and
weighted by the true density over that one, which is unbiased too. Metropolis-Hastings with an
unbiased likelihood that stays with its draw has the exact posterior (Andrieu and Roberts 2009).

Two savings leave one system for each θ. Matheron's rule solves for simulated data anyway, and those
give z. The weights then tilt them, but a draw is independent of its own simulated data.
And V⁻¹r lies close to the span of its values at a few other θ, so that system starts nearly solved.

A θ whose E may be large is factorised. That choice depends on θ alone, so it adds no bias.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from bayesgp import cores
from bayesgp.linalg.krylov import Krylov, conjugate_gradients
from bayesgp.linalg.lapack import triangular_times
from bayesgp.linalg.packed import times_transpose
from bayesgp.solvers.dense import DenseLikelihood
from bayesgp.solvers.reduced import draw_fixed

_LEAST, _MOST = -0.8, 1.5  # of E's eigenvalues; beyond them the estimate grows noisy
_TOLERANCE = 3e-3  # which leaves an error under 0.01 in a log-likelihood, at the worst E
_DIRECTIONS = 640  # for 1,000 effective draws; they leave tr(E²) an error of about 0.3%


class IterativeLikelihood:
    """Stands in for `dense` around `theta`. `kernels` are among the units, in its precision.

    The data are solved for in advance at those `others` that are near. `second` holds
    tr(P K_l P K_m) at `theta`, which the products here give for nothing. Its error shrinks with
    the Monte Carlo error of the `ess` that is wanted.
    """

    def __init__(
        self,
        dense: DenseLikelihood,
        kernels: Sequence[np.ndarray],
        theta: np.ndarray,
        others: np.ndarray,
        ess: int = 1000,
    ) -> None:
        self._dense, self._kernels, self._centre = dense, kernels, theta[: len(kernels)]
        self._theta, at = theta, dense.solve(theta)
        self._noise, self._determinant = 1 / at.unit_precision, at.factor.determinant
        self._whitener = at.whitener()
        inverse = times_transpose(self._whitener)
        self._diagonal = np.diag(inverse).astype(float)
        self._traces = np.array([np.vecdot(inverse, own).sum(dtype=float) for own in kernels])
        self._find_squares(inverse, _DIRECTIONS * max(ess, 250) // 1000)

        moved = np.array([self._times(at.gain, kernel) for kernel in kernels])
        inside = moved @ at.gain.T
        across = np.einsum("lin,min->lm", moved, [self._times(own, inverse) for own in moved])
        self.second = self._products - 2 * across + np.einsum("lij,mij->lm", inside, inside)

        _, sizes, axes = np.linalg.svd(at.white_means, full_matrices=False)
        self._basis = self._whiten(axes[sizes > 1e-4 * sizes[0]], back=True).astype(float)
        self._among = np.array([self._times(self._basis, own) @ self._basis.T for own in kernels])

        start = np.random.default_rng(0).standard_normal((len(kernels), len(inverse)))
        alone = self._solve(np.diag(self._centre), 0 * start, start, 1e-6)
        self._largest_shares = alone.nodes.max(axis=1)
        self._span = self._solved_span(np.vstack([theta, others[self.is_near(others)]]))
        self._moved = np.array([self._times(self._span, kernel) for kernel in kernels])
        self._in_span = np.vstack([self._moved, [self._span * self._noise]]) @ self._span.T

    def log_likelihoods(self, thetas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For each θ, the log of an unbiased estimate of the likelihood."""
        return self.condition(thetas, None, rng)[0]

    def condition(
        self, thetas: np.ndarray, simulated: np.ndarray | None, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As `DenseLikelihood.condition`, with that estimate for the log-likelihood."""
        rows, near = self._dense.rows, self.is_near(thetas)
        loglik, betas = np.empty(len(thetas)), np.empty((len(thetas), rows.data.shape[1] - 1))
        duals = np.empty((len(thetas), rows.units))
        for some, method in ((near, self._estimate), (~near, self._dense.condition)):
            if some.any():
                own = None if simulated is None else simulated[some]
                loglik[some], betas[some], duals[some] = method(thetas[some], own, rng)
        return loglik, betas, duals

    def is_near(self, thetas: np.ndarray) -> np.ndarray:
        """Whether E's eigenvalues are within the limits.

        In any direction, E is the terms' relative changes, weighted by their shares of V⁰ there.
        The extremes give the most changed terms the largest shares that they have anywhere.
        """
        with np.errstate(all="ignore"):
            _, steps, shifts = self._departures(thetas)
            caps, ends = np.append(self._largest_shares, 1), []
            for sign in (-1, 1):
                changes = np.c_[sign * steps / self._centre, (sign * shifts / self._noise).max(1)]
                order = np.argsort(-changes, axis=1)
                shares = np.diff(np.minimum(caps[order].cumsum(axis=1), 1), prepend=0)
                ends.append(sign * np.vecdot(shares, np.take_along_axis(changes, order, 1)))
        return (ends[0] > _LEAST) & (ends[1] < _MOST)

    def rounding_error(self, exact: DenseLikelihood, thetas: np.ndarray) -> float:
        """The worst error that rounding gives a log-likelihood, over those `thetas` that are near
        and the centre. `exact` is the same likelihood in double precision.

        For any x near V⁻¹r, 2r'x - x'Vx gives the quadratic form to second order, and needs only
        products. The traces must obey tr(SK) = tr(SKSV⁰), which holds as far as S inverts V⁰.
        """
        thetas = np.vstack([self._theta, thetas[self.is_near(thetas)]]).repeat(2, axis=0)
        *_, residuals, noise = self._draw_fixed(thetas, np.random.default_rng(0))
        scale, steps, shifts = self._departures(thetas)
        guess, left = self._guess(thetas, noise, residuals)
        guess[::2], left[::2] = 0, residuals[::2]  # as for the simulated data
        solved = self._solve(steps, shifts, self._whiten(left / np.sqrt(scale)).astype(float), 1e-5)
        duals = guess + self._whiten(solved.solutions, back=True) / np.sqrt(scale)
        products = noise * duals
        for kernel, variances in zip(exact.stack, thetas.T, strict=False):
            products += variances[:, None] * cores.spread(
                partial(exact.packed.times, kernel), duals
            )
        errors = np.vecdot(guess, residuals + left) + solved.forms(lambda e: 1 / (1 + e))
        errors -= np.vecdot(2 * residuals - products, duals)
        traces = self._products @ self._centre + self._diagonals @ self._noise
        return float(np.ptp(errors) + abs(steps @ (traces - self._own_traces)).max()) / 2

    def _find_squares(self, inverse: np.ndarray, count: int) -> None:
        """What tr(E²) is made of. With S = V⁻¹ and Ŝ = Y'Y, these are tr(SK_l ŜK_m), the diagonal
        of SK_l Ŝ, S∘Ŝ and tr(ŜK_l). Ŝ is S, or its estimate from a `count` of `_directions`."""
        root = self._whiten(_directions(len(inverse), count), back=True)

        def sums(rows: np.ndarray) -> tuple[np.ndarray, ...]:
            moved = np.array([rows @ kernel for kernel in self._kernels])
            solved = moved @ inverse
            products = np.tensordot(solved.astype(float), moved, ([1, 2], [1, 2]))
            return products, (solved * rows).sum(1, float), np.vecdot(moved, rows).sum(1, float)

        each = cores.spread(sums, np.array_split(root, 2))
        self._products, self._diagonals, self._own_traces = map(
            partial(np.sum, axis=0), zip(*each, strict=True)
        )
        self._squares = inverse * (root.T @ root)

    def _departures(self, thetas: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """τ, and the changes from the mode of the kernels' variances and of D⁻¹, once over τ."""
        rows, count = self._dense.rows, len(self._kernels)
        noise = 1 / rows.unit_precision(1 / (thetas[:, count:] @ rows.loadings.T))
        scale = (thetas[:, :count] @ self._traces + noise @ self._diagonal)[:, None] / rows.units
        return scale, thetas[:, :count] / scale - self._centre, noise / scale - self._noise

    def _estimate(
        self, thetas: np.ndarray, simulated: np.ndarray | None, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows, count = self._dense.rows, len(thetas)
        deviances, betas, residuals, noise = self._draw_fixed(thetas, rng)
        scale, steps, shifts = self._departures(thetas)

        guess, left = self._guess(thetas, noise, residuals)
        probes, root = rng.standard_normal(noise.shape), np.sqrt(scale)
        if simulated is not None:  # their covariance is then I + E
            probes = self._whiten((simulated + np.sqrt(noise) * probes) / root)
        right = np.vstack([probes, self._whiten(left / root)], dtype=float)
        solved = self._solve(np.tile(steps, (2, 1)), np.tile(shifts, (2, 1)), right, _TOLERANCE)

        def remainder(e: np.ndarray) -> np.ndarray:
            return np.expm1(np.log1p(e) - e + e * e / 2) / (1 if simulated is None else 1 + e)

        squared = np.vecdot(steps @ self._products + 2 * shifts @ self._diagonals.T, steps)
        squared += np.vecdot(self._times(shifts, self._squares), shifts)
        deviances += self._determinant + rows.units * np.log(scale[:, 0]) - squared / 2
        deviances += solved.forms(remainder)[:count] + np.vecdot(guess, residuals + left)
        deviances += solved.forms(lambda e: 1 / (1 + e))[count:]
        of_simulated, of_data = np.split(solved.solutions, 2)
        duals = guess + self._whiten(of_data - of_simulated, back=True) / root
        return -0.5 * (deviances + self._dense.df * np.log(2 * np.pi)), betas, duals

    def _solved_span(self, thetas: np.ndarray) -> np.ndarray:
        """Rows that span V⁻¹r at these θ."""

        def solve(some: np.ndarray) -> np.ndarray:
            residuals = self._draw_fixed(some, np.random.default_rng(0))[2]
            scale, steps, shifts = self._departures(some)
            white = self._whiten(residuals / np.sqrt(scale)).astype(float)
            return self._solve(steps, shifts, white, _TOLERANCE / 10).solutions

        solutions = np.vstack(cores.spread(solve, np.array_split(thetas, min(2, len(thetas)))))
        _, sizes, axes = np.linalg.svd(solutions, full_matrices=False)
        return self._whiten(axes[sizes**2 > _TOLERANCE], back=True).astype(float)

    def _guess(
        self, thetas: np.ndarray, noise: np.ndarray, residuals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """An x in that span that is near V⁻¹r, and what it leaves: s = r - Vx. Whatever x is,
        r'V⁻¹r = x'(r + s) + s'V⁻¹s."""
        variances = thetas[:, : len(self._kernels)]
        weights = np.c_[variances, np.mean(noise / self._noise, axis=1)]
        among = np.tensordot(weights, self._in_span, 1)
        mixing = np.linalg.solve(among, (residuals @ self._span.T)[..., None])[..., 0]
        guess = mixing @ self._span
        signal = np.tensordot(variances[..., None] * mixing[:, None], self._moved, 2)
        return guess, residuals - signal - noise * guess

    def _draw_fixed(self, thetas: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """β, with V⁻¹ projected on the span U of the mode's V⁻¹B, as U(U'VU)⁻¹U'. Before it comes
        the deviance less log|V| + r'V⁻¹r, and after it the units' residuals r, and D⁻¹."""
        batches = min(len(thetas), 1 + len(thetas) * self._dense.rows.data.shape[1] // 128)
        drawn = [self._draw_batch(some, rng) for some in np.array_split(thetas, batches)]
        return tuple(map(np.concatenate, zip(*drawn, strict=True)))

    def _draw_batch(self, thetas: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        rows, basis, count = self._dense.rows, self._basis, len(self._kernels)
        precision = 1 / (thetas[:, count:] @ rows.loadings.T)
        weight, means, within = rows.collapse(precision)
        among = np.tensordot(thetas[:, :count], self._among, 1) + basis / weight[:, None] @ basis.T
        white = np.linalg.solve(np.linalg.cholesky(among), basis @ means.mT)
        deviances, betas = draw_fixed(np.linalg.cholesky(within + white.mT @ white), rng)
        mixing = np.c_[-betas, np.ones(len(betas))]
        deviances += rows.log_determinant(precision) + np.log(weight).sum(axis=1)
        deviances -= (np.matvec(white, mixing) ** 2).sum(axis=1)
        return deviances, betas, np.vecmat(mixing, means), 1 / weight

    def _solve(
        self, steps: np.ndarray, shifts: np.ndarray, right: np.ndarray, tolerance: float
    ) -> Krylov:
        """V⁰ whitens to I, so a multiple of it stands for the largest kernel, to save a product."""
        largest, *others = np.argsort(-self._centre * self._traces)
        whole, dtype = steps[:, [largest]] / self._centre[largest], self._squares.dtype
        steps = (steps - whole * self._centre).astype(dtype)
        shifts = (shifts - whole * self._noise).astype(dtype)

        def times(live: np.ndarray, white: np.ndarray) -> np.ndarray:
            vectors = self._whiten(white, back=True)
            total = shifts[live] * vectors
            for place in others:
                total += steps[live, place, None] * vectors @ self._kernels[place]
            return self._whiten(total) + whole[live] * white

        return conjugate_gradients(times, right, tolerance)

    def _whiten(self, right: np.ndarray, back: bool = False) -> np.ndarray:
        """L⁻¹b for each row b, or L⁻ᵀb going `back`."""
        return triangular_times(right, self._whitener, back)

    @staticmethod
    def _times(right: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        return (right.astype(matrix.dtype) @ matrix).astype(float)


def _directions(units: int, count: int) -> np.ndarray:
    """Rows Z for which Z'Z is I on average, and exactly if the units are few: some of a cosine
    basis, with random signs for the units."""
    rng, halves = np.random.default_rng(0), np.arange(units) + 0.5
    waves = np.cos(np.pi / units * np.outer(rng.permutation(halves)[:count], halves))
    return waves * rng.choice([-1, 1], units) * np.sqrt(2 / len(waves))
