"""The restricted likelihood of a series of trials, using the sparsity of its design.

Terms are of two kinds. A line's own terms (line, line × year, line × location, line × environment,
residual) tie only that line's cells together, so their covariance D is block diagonal, with a small
block for each line. The shared terms (year, location, environment, block) have few levels: design
Z, variances Γ. With N = D⁻¹, less each block's projection on its ones when lines are fixed,

    P = N - N Z C Z'N          C = Γ^½ (I + Γ^½ Z'NZ Γ^½)⁻¹ Γ^½

which holds at Γ = 0 too. When lines are random, the mean is one more column of Z, without the I.
The cost is linear in plots and lines, and cubic only in the levels of the shared terms. That of
`solvers.field` is cubic in a trial's plots, which is why it serves only trials with a layout.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayesgp.linalg.matrices import indicator
from bayesgp.solvers.likelihood import Derivatives
from bayesgp.solvers.reduced import reduce_records

_ENTRIES_AT_ONCE = 8_000_000


class CellMeans:
    """Plots reduced to cell means, sorted so that lines with equally many cells are adjacent.

    Every argument but `value` gives each plot's level as a code from 0; `shared` and `own` have an
    array for each term, and `own` starts with the lines.
    """

    def __init__(
        self,
        value: np.ndarray,
        environment: np.ndarray,
        shared: Sequence[np.ndarray],
        own: Sequence[np.ndarray],
    ) -> None:
        line, plots, environments = own[0], len(value), int(environment.max()) + 1
        cells, cell = np.unique(line * environments + environment, return_inverse=True)
        size = np.bincount(cells // environments)
        cell = np.argsort(np.argsort(size[cells // environments], kind="stable"))[cell]
        ones = np.ones(plots)
        designs = [indicator(codes, ones, (codes.max() + 1, plots)).T for codes in shared]
        data = sparse.hstack([*designs, sparse.csr_array(np.c_[ones, value])], format="csr")
        rows = reduce_records(
            data, unit=line, cell=cell, group=environment, weight=ones, cell_term=True
        )
        self.data, self.count = rows.data, rows.count
        self.loadings = sparse.csr_array(rows.loadings)[rows.kind]
        self.term = np.repeat(np.arange(len(shared)), [design.shape[1] for design in designs])
        self.shared, self.cells, self.line_plots = len(shared), len(cells), np.bincount(line)
        self.constant = np.log(np.bincount(cell)).sum()
        first = np.unique(cell, return_index=True)[1]
        row_count = len(rows.kind)
        self.own = [
            indicator(codes[first], np.ones(len(first)), (codes.max() + 1, row_count))
            for codes in own
        ]
        self.blocks, columns = [], []  # lines × cells, and whether two cells share each own term
        for width in np.unique(size):
            block = np.flatnonzero(size[rows.unit] == width).reshape(-1, width)
            levels = np.array([codes[first[block]] for codes in own])
            self.blocks.append((block, levels[..., None] == levels[..., None, :]))
            columns.append(np.repeat(block, width, axis=0).ravel())
        widths = np.r_[0, size[rows.unit], np.ones(row_count - len(cells), dtype=int)]
        self.pattern = (
            np.concatenate([*columns, np.arange(len(cells), row_count)]),
            np.cumsum(widths),
        )


@dataclass(frozen=True, eq=False)
class _Solution:
    absorbed: sparse.csr_array  # N
    sums: np.ndarray  # D⁻¹1, for cells
    own_traces: np.ndarray  # tr(N Σ_l)
    products: np.ndarray  # Z'NZ
    root: np.ndarray  # C = root @ root.T
    effects: np.ndarray  # û
    residual: np.ndarray  # y - Zû
    determinant: float


class SeriesLikelihood:
    """θ: the shared terms, the own terms (without the line when it is fixed), then the noise.

    `noise` maps the noise parameters to the cell variance and each environment's residual.
    """

    def __init__(self, trials: CellMeans, noise: np.ndarray, fixed_lines: bool) -> None:
        self.trials, self.fixed_lines = trials, fixed_lines
        self._loadings = trials.loadings @ sparse.csr_array(noise)
        self._own = slice(int(fixed_lines), None)
        self._design = trials.data[:, : -1 - fixed_lines]
        self._value = trials.data[:, [-1]].toarray()[:, 0]
        counts = trials.line_plots if fixed_lines else trials.line_plots.sum(keepdims=True)
        self.df = int(counts.sum()) - len(counts)
        self._constant = trials.constant - np.log(counts).sum() + self.df * np.log(2 * np.pi)

    def value(self, theta: np.ndarray) -> float:
        """The restricted log-likelihood at θ, or -∞ where θ gives no valid covariance."""
        try:
            at = self._solve(theta)
        except np.linalg.LinAlgError:
            return -np.inf
        return float(-0.5 * (at.determinant + self._value @ (at.absorbed @ at.residual)))

    def derivatives(self, theta: np.ndarray) -> Derivatives:
        """The parts of the likelihood's gradient and of its average information at θ.

        These are tr(PΣ_l), y'PΣ_lPy and W'PW, where W has the working variates Σ_lPy.
        """
        trials, at, design = self.trials, self._solve(theta), self._design
        own, levels = trials.own[self._own], len(trials.term)
        projected = at.absorbed @ at.residual  # Py
        # That of Z'PZ.
        shared_diagonal = at.products.diagonal() - ((at.products @ at.root) ** 2).sum(axis=1)
        own_traces, diagonal = at.own_traces.copy(), at.absorbed.diagonal() * trials.count
        step = max(1, _ENTRIES_AT_ONCE // len(projected))
        for start in range(0, len(at.root), step):
            factor = at.absorbed @ (design @ at.root[:, start : start + step])
            diagonal -= np.einsum("ij,ij->i", factor, factor)
            own_traces -= [np.linalg.norm(term @ factor) ** 2 for term in own]
        scores = np.zeros((design.shape[1], trials.shared))
        scores[np.arange(levels), trials.term] = (projected @ design)[:levels]
        working = np.column_stack([design @ scores, *(term @ projected @ term for term in own)])
        working = sparse.hstack(
            [sparse.csr_array(working), sparse.diags_array(projected) @ self._loadings],
            format="csr",
        )  # Σ_l P y
        solved = at.absorbed @ working
        explained = at.root.T @ (design.T @ solved).toarray()
        average = (working.T @ solved).toarray() - explained.T @ explained
        shared_traces = np.bincount(trials.term, shared_diagonal[:levels], trials.shared)
        return Derivatives(
            at.determinant,
            float(self._value @ projected),
            np.concatenate([shared_traces, own_traces, diagonal @ self._loadings]),
            projected @ working,
            (average + average.T) / 2,
        )

    def estimates(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The fixed lines' BLUEs, with d and H such that their covariance is diag(d) + HH'."""
        at = self._solve(theta)
        weights = self.trials.own[0] * np.pad(at.sums, (0, len(at.residual) - len(at.sums)))
        variance = 1 / weights.sum(axis=1)
        shared = (weights @ self._design) @ at.root * variance[:, None]
        return weights @ at.residual * variance, variance, shared

    def shared_effects(self, theta: np.ndarray) -> list[np.ndarray]:
        """The predicted effect of each level, for each shared term."""
        effects, term = self._solve(theta).effects, self.trials.term
        return [effects[: len(term)][term == k] for k in range(self.trials.shared)]

    def _solve(self, theta: np.ndarray) -> _Solution:
        trials, design = self.trials, self._design
        ends = [trials.shared, len(theta) - self._loadings.shape[1]]
        shared, own, noise = np.split(np.asarray(theta, dtype=float), ends)
        variance, within = self._loadings @ noise, slice(trials.cells, None)
        if not (variance.min() > 0 and np.min(theta) >= 0):
            raise np.linalg.LinAlgError("a variance is not positive")
        determinant = self._constant + trials.count[within] @ np.log(variance[within])
        inverses, sums, own_traces = [], [], np.zeros(len(own))
        for block, same in trials.blocks:
            covariance = np.einsum("l,lbij->bij", own, same[self._own])
            np.einsum("bii->bi", covariance)[:] += variance[block]
            determinant += np.linalg.slogdet(covariance)[1].sum()
            inverse = np.linalg.inv(covariance)
            ones = inverse.sum(axis=2)
            if self.fixed_lines:
                total = ones.sum(axis=1, keepdims=True)
                inverse -= ones[:, :, None] * (ones / total)[:, None, :]
                determinant += np.log(total).sum()
            own_traces += np.einsum("bij,lbij->l", inverse, same[self._own])
            inverses.append(inverse.ravel())
            sums.append(ones.ravel())
        entries = np.concatenate([*inverses, 1 / variance[within]])
        absorbed = sparse.csr_array((entries, *trials.pattern))
        products = (design.T @ (absorbed @ design)).toarray()
        scale = np.append(np.sqrt(shared)[trials.term], [] if self.fixed_lines else [1])
        prior = np.diag(np.arange(len(scale)) < len(trials.term))
        factor = np.linalg.cholesky(prior + products * scale * scale[:, None])
        determinant += 2 * np.log(factor.diagonal()).sum()
        root = np.linalg.inv(factor).T * scale[:, None]
        effects = root @ (absorbed @ self._value @ design @ root)
        parts = absorbed, np.concatenate(sums), own_traces, products, root, effects
        return _Solution(*parts, self._value - design @ effects, float(determinant))
