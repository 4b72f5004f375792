"""The restricted likelihood of several traits, behind the interface of `solvers.likelihood`.

As for one trait, the records reduce to the lines' means B, with covariance V, and a part within
lines: log|Σ| = log|N| + log|D| + log|V|, and Σ⁻¹ = N⁻¹ - N⁻¹Z(D⁻¹ - D⁻¹V⁻¹D⁻¹)Z'N⁻¹.
"""

import copy
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from bayesgp.linalg.matrices import indicator
from bayesgp.model.traits.covariances import Covariances
from bayesgp.solvers.likelihood import BySolution, Derivatives
from bayesgp.solvers.reduced import fixed_mixing
from bayesgp.solvers.traits.between import Between, Dense, Independent
from bayesgp.solvers.traits.noise import Patterns
from bayesgp.solvers.traits.spectral import Spectral, SpectralFactor


class JointLikelihood(BySolution):
    """The terms are the `kernels` (None for unrelated lines), any cell term, and the residual.
    `df` is the records' number less that of the fixed effects, and `constant` is all of -2 log L
    that θ does not change."""

    def __init__(
        self,
        patterns: Patterns,
        kernels: Sequence[np.ndarray | None],
        covariances: Covariances,
        df: int,
        constant: float,
    ) -> None:
        self.patterns, self.kernels, self.covariances = patterns, kernels, covariances
        self.between, self.df, self.constant = _quickest(patterns, kernels), df, constant

    @property
    def at_once(self) -> int:
        """How many θ to solve together. With no large factor, the costs are Python's overhead
        and the reading of a large rotation, and both are shared."""
        way = self.between
        if isinstance(way, Dense) or (isinstance(way, Spectral) and len(way.short)):
            return 1
        size = self.patterns.observed.size * self.patterns.records.data.shape[1]
        return max(1, 2**18 // size, min(self.patterns.lines // 100, 2**22 // size))

    @cached_property
    def single(self) -> "JointLikelihood":
        """With its factorisations in single precision, where they are what a θ costs."""
        if not isinstance(self.between, Dense) or len(self.between.line) < 400:
            return self
        other = copy.copy(self)
        other.between = self.between.single()
        return other

    def solve(self, theta: np.ndarray) -> "JointSolution":
        return JointSolution(self, np.asarray(theta, dtype=float))

    def log_likelihoods(self, thetas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The `value` of each row of θ."""
        return np.array([self.value(theta) for theta in thetas])

    def prepare(self, rows: np.ndarray) -> np.ndarray:
        """Vectors over lines in the form that `JointSolution.halves` takes."""
        return rows @ self.between.rotation if isinstance(self.between, Spectral) else rows

    @cached_property
    def groupings(self) -> list[tuple[np.ndarray, sparse.csr_array, np.ndarray | None]]:
        """For each term: every record's line, cell or plot; the sums by that and trait, weighted by
        the trials' multipliers; and the kernel among them."""
        records, traits = self.patterns.records, self.patterns.traits
        groups = [records.line] * len(self.kernels) + [records.cell] * self.patterns.cell_term
        kernels, ones = [*self.kernels, None, None], np.ones(len(records.line))
        sizes = records.sizes[1 - self.patterns.cell_term :, records.trial, records.trait]
        each = [*groups, records.plot], [*[ones] * len(self.kernels), *sizes], kernels
        return [
            (g, indicator(g * traits + records.trait, w, ((g.max() + 1) * traits, len(g))), k)
            for g, w, k in zip(*each, strict=False)
        ]


def _quickest(patterns: Patterns, kernels: Sequence[np.ndarray | None]) -> Between:
    """By the cost of one θ, in floating-point operations or their worth in moving numbers."""
    if len(kernels) == 1:
        if kernels[0] is None:
            return partial(Independent, patterns)
        short, rank = float(np.count_nonzero(patterns.rank)), float(patterns.rank.sum())
        size = float(patterns.observed.sum())
        if rank**3 / 3 + 100 * patterns.traits * rank**2 + 600 * short**2 < size**3 / 4:
            return Spectral(patterns, kernels[0])
    matrices = [np.eye(patterns.lines) if kernel is None else kernel for kernel in kernels]
    return Dense(patterns, matrices)


class JointSolution:
    """The model solved at one θ or, but for `derivatives`, at `at_once` of them."""

    def __init__(self, likelihood: JointLikelihood, theta: np.ndarray) -> None:
        if not np.isfinite(theta).all():
            raise np.linalg.LinAlgError("a covariance is not finite")
        self._likelihood, patterns = likelihood, likelihood.patterns
        self.matrices = matrices = likelihood.covariances.matrices(theta)
        self.noise = noise = patterns.solve(
            matrices[..., -2, :, :] * patterns.cell_term, matrices[..., -1, :, :]
        )
        self.factor = likelihood.between(matrices[..., : len(likelihood.kernels), :, :], noise)
        root = np.linalg.cholesky(noise.within + self.factor.products + patterns.records.known)
        self.beta_root = np.linalg.inv(root[..., :-1, :-1])  # Cov(β) is its transpose times itself
        self.beta = np.vecmat(root[..., -1, :-1], self.beta_root)
        pivots = np.diagonal(root, axis1=-2, axis2=-1)
        self._quadratic = pivots[..., -1] ** 2
        self._determinant = noise.determinant + self.factor.determinant + likelihood.constant
        self._determinant += 2 * np.log(pivots[..., :-1]).sum(axis=-1)
        self.value = -0.5 * (self._determinant + self._quadratic)

    def halves(self, prepared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For rows a, each traits × `prepared` lines: two arrays of rows, such that a'V⁻¹b is the
        product of a's row in one and b's in the other."""
        if isinstance(self.factor, SpectralFactor):
            return self.factor.halves(prepared)
        solved = self.factor.solve(np.ascontiguousarray(prepared.T)).T
        return prepared.reshape(len(prepared), -1), solved.reshape(len(prepared), -1)

    @cached_property
    def white_means(self) -> np.ndarray:
        """The second of the `halves` of the lines' means of [X y]."""
        return self.halves(self._likelihood.prepare(self.noise.means.T))[1]

    @cached_property
    def precision(self) -> sparse.csr_array:
        """N⁻¹, among the records."""
        patterns = self._likelihood.patterns
        entries = self.noise.entries[patterns.entry]
        return sparse.csr_array((entries, (patterns.first, patterns.second)))

    def apply_inverse(self, columns: np.ndarray) -> np.ndarray:
        """Σ⁻¹ times `columns` over the records."""
        patterns, variance = self._likelihood.patterns, self.noise.variance
        totals = patterns.members @ (self.precision @ columns)
        means = variance @ totals.reshape(patterns.lines, patterns.traits, -1)
        means -= variance @ self.factor.solve(means)
        return self.precision @ (columns - means[patterns.records.line, patterns.records.trait])

    def lost_precision(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The entries of N⁻¹ - Σ⁻¹ for pairs of records, `first` and `second`, of one line."""
        patterns, variance = self._likelihood.patterns, self.noise.variance
        by_trait = self.precision @ np.eye(patterns.traits)[patterns.records.trait]  # N⁻¹Z
        of_line = variance - variance @ self._inverse_sums[1] @ variance
        weighted = np.vecmat(by_trait, of_line[patterns.records.line])
        return np.vecdot(weighted[first], by_trait[second])

    @cached_property
    def _inverse_sums(self) -> tuple[np.ndarray, np.ndarray]:
        return self.factor.inverse_sums()

    def derivatives(self) -> Derivatives:
        """The log-likelihood with its gradient and average information."""
        patterns, shape = self._likelihood.patterns, self._likelihood.covariances
        records, traits = patterns.records, patterns.traits
        first, second, kernel_sums = patterns.first, patterns.second, self._inverse_sums[0]
        solved = self.apply_inverse(records.data @ fixed_mixing(self.beta, self.beta_root))
        inverse = self.noise.entries[patterns.entry] - self.lost_precision(first, second)
        pair = records.trait[first] * traits + records.trait[second]
        sums, moves = np.zeros(self.matrices.shape), np.empty((len(solved), shape.size))
        for term, (group, members, kernel) in enumerate(self._likelihood.groupings):
            size = members.sum(axis=0)
            if term < len(kernel_sums):
                sums[term] = kernel_sums[term]
            else:
                shared = inverse * (group[first] == group[second]) * size[first] * size[second]
                sums[term].flat = np.bincount(pair, shared, traits**2)
            totals = (members @ solved).reshape(-1, traits, solved.shape[1])
            related = totals if kernel is None else np.tensordot(kernel, totals, 1)
            sums[term] -= np.tensordot(totals[..., :-1], related[..., :-1], ([0, 2], [0, 2]))
            own = shape.term == term
            each = np.tensordot(related[..., -1], shape.basis[own, term].T, 1)
            moves[:, own] = each[group, records.trait] * size[:, None]  # Σ_p P y
        explained = solved[:, :-1].T @ moves
        average = moves.T @ self.apply_inverse(moves) - explained.T @ explained
        return Derivatives(
            float(self._determinant),
            float(self._quadratic),
            shape.gradient(sums),
            solved[:, -1] @ moves,
            (average + average.T) / 2,
        )
