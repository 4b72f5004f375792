"""The search for the training set that leaves the least prediction error variance.

Lines have features F, so that values have covariance K = FF', and records add noise λ. Given
records on a set t, the covariance that remains is

    S = K - K_·t B K_t·          B = (K_tt + λI)⁻¹

and the criterion is the sum of S_vv over the targets v. Adding line j lowers it by
|S_vj|² / (S_jj + λ). Every criterion in `training_methods` is this one with other features.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve, cholesky, solve_triangular
from scipy.linalg.blas import dger

_GAIN = 1e-6  # the least relative gain for which two lines are exchanged
_STEPS_AT_ONCE = 48
_FRESH = 5  # sweeps after which the updated matrices, with their rounding, are made anew


@dataclass(frozen=True, eq=False)
class Criterion:
    """Candidates' and targets' features, a row for each, and the noise λ."""

    candidates: np.ndarray
    targets: np.ndarray
    noise: float

    def explained(self) -> np.ndarray:
        """How much of each target's variance each candidate explains after those before it."""
        chosen = self.candidates
        root = cholesky(self._records(chosen), lower=True, check_finite=False)
        return solve_triangular(root, chosen @ self.targets.T, lower=True, check_finite=False) ** 2

    def greedy(self, count: int, rank: np.ndarray) -> np.ndarray:
        """The best line, then the best given that one, and so on; lower `rank`s go first.

        S = K - L'L gains a row of L for each line, as in a pivoted Cholesky factorisation.
        """
        features = self.candidates
        shared = _Shared(self._fewest_targets() @ features.T)
        own, rows = _squares(features.T) + self.noise, np.empty((count, len(features)))
        many = 32 * count > len(features) and features.shape[1] > 256
        kernel = features @ features.T if many else None
        order = np.empty(count, dtype=int)
        barred = np.full(len(features), -np.inf)
        opens = {int((rank < level).sum()): rank == level for level in np.unique(rank)}
        for k in range(count):
            if k in opens:
                barred[opens[k]] = 0
            j = order[k] = (shared.squares / own + barred).argmax()
            scale = own[j] ** -0.5
            related = features @ features[j] if kernel is None else kernel[j]
            row = rows[k] = (related - rows[:k, j] @ rows[:k]) * scale
            shared.condition(j, scale, row)
            own -= row**2
            own[j], barred[j] = np.inf, -np.inf
        return order

    def exchange(self, chosen: np.ndarray, kept: int, sweeps: int) -> np.ndarray:
        """Swap members for better lines until none helps; the first `kept` members stay."""
        chosen, targets = chosen.copy(), self._fewest_targets()
        for sweep in range(sweeps if kept < len(chosen) < len(self.candidates) else 0):
            if sweep % _FRESH == 0:
                state = _Exchange(self, targets, chosen)
            least = _GAIN * state.error
            best_gains = state.gains(np.arange(kept, len(chosen))).max(axis=1)
            replaceable = kept + np.argsort(-best_gains)[: (best_gains > least).sum()]
            if not len(replaceable):
                break
            for place in replaceable:
                gains = state.gains(np.array([place]))[0]
                if gains.max() > least:
                    state.swap(place, int(gains.argmax()))
        return chosen

    def _records(self, chosen: np.ndarray) -> np.ndarray:
        return chosen @ chosen.T + self.noise * np.eye(len(chosen))

    def _fewest_targets(self) -> np.ndarray:
        """The criterion sees the targets only through F_v'F_v, so QR can shorten a long list."""
        tall = len(self.targets) > 2 * self.targets.shape[1]
        return np.linalg.qr(self.targets, mode="r") if tall else self.targets


class _Shared:
    """S between the targets and the candidates, and the `squares` of its columns.

    With many targets, a step only reads S: it is rewritten now and then, or once the updates of
    the squares have cancelled too many digits.
    """

    def __init__(self, matrix: np.ndarray) -> None:
        self._matrix, self.squares = matrix, _squares(matrix)
        self._columns, self._rows = (np.empty((_STEPS_AT_ONCE, size)) for size in matrix.shape)
        self._waiting, self._size = 0, self.squares.sum()

    def condition(self, line: int, scale: float, row: np.ndarray) -> None:
        """Subtract the outer product of `scale` times a line's column with `row`."""
        matrix, waiting = self._matrix, self._waiting
        if len(matrix) <= 2 * _STEPS_AT_ONCE:
            _add_outer(matrix, -scale, matrix[:, line].copy(), row)
            self.squares = _squares(matrix)
            return
        columns, rows = self._columns[:waiting], self._rows[:waiting]
        column = (matrix[:, line] - rows[:, line] @ columns) * scale
        along = column @ matrix - columns @ column @ rows
        self.squares += row * (row * (column @ column) - 2 * along)
        self._columns[waiting], self._rows[waiting] = column, row
        self._waiting = waiting = waiting + 1
        if waiting == _STEPS_AT_ONCE or self.squares.sum() < 0.1 * self._size:
            matrix -= self._columns[:waiting].T @ self._rows[:waiting]
            self.squares = _squares(matrix)
            self._waiting, self._size = 0, self.squares.sum()


class _Exchange:
    """S and A = B [K_t·, K_tv, I] for a set, kept up to date through swaps.

    Dropping member i adds A_i'A_i / B_ii to S, which prices every swap without a new solve.
    """

    def __init__(self, criterion: Criterion, targets: np.ndarray, chosen: np.ndarray) -> None:
        self.chosen, self.noise = chosen, criterion.noise
        self.features = np.vstack([criterion.candidates, targets])
        lines, known = len(criterion.candidates), len(self.features)
        self.lines, self.targets, self.known = slice(lines), slice(lines, known), known
        members = self.features[chosen]
        kernel = members @ self.features.T
        root = cho_factor(criterion._records(members), check_finite=False)
        sides = np.hstack([kernel, np.eye(len(chosen))])
        self.weights = np.ascontiguousarray(cho_solve(root, sides, check_finite=False))
        fitted = self.weights[:, :known]
        left = _squares(self.features.T) - np.einsum("ij,ij->j", kernel, fitted)
        self.own, self.error = left[self.lines] + self.noise, left[self.targets].sum()
        self.own[chosen] = np.inf
        self.shared = targets @ criterion.candidates.T
        self.shared -= kernel[:, self.targets].T @ fitted[:, self.lines]

    def gains(self, places: np.ndarray) -> np.ndarray:
        """What the criterion gains if the member at each place makes way for each line."""
        rows = self.weights[places] / np.sqrt(self.weights[places, self.known + places])[:, None]
        lines, targets = rows[:, self.lines], rows[:, self.targets]
        loss = _squares(targets.T)[:, None]
        gain = _squares(self.shared) + lines * (2 * targets @ self.shared + lines * loss)
        return gain / (self.own + lines**2) - loss

    def swap(self, place: int, line: int) -> None:
        """Put `line` in the place of a member."""
        row = self.weights[place].copy()
        leaving, pivot = self.chosen[place], row[self.known + place]
        self._update(1 / pivot, -self.weights[:, self.known + place], row)
        self.weights[place] = 0
        self.own[leaving] = 1 / pivot
        kernel = self.features @ self.features[line]
        row = -kernel[self.chosen] @ self.weights
        row[: self.known] += kernel
        row[self.known + place] = 1
        column = self.weights[:, line].copy()
        column[place] = -1
        self._update(-1 / self.own[line], column, row)
        self.chosen[place], self.own[line] = line, np.inf

    def _update(self, scale: float, column: np.ndarray, row: np.ndarray) -> None:
        _add_outer(self.weights, scale, column, row)
        _add_outer(self.shared, scale, row[self.targets], row[self.lines])
        self.own += scale * row[self.lines] ** 2


def _squares(matrix: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", matrix, matrix)


def _add_outer(matrix: np.ndarray, scale: float, column: np.ndarray, row: np.ndarray) -> None:
    """matrix += scale * outer(column, row), in place; `matrix` must be in C order."""
    dger(scale, row, column, a=matrix.T, overwrite_a=True)
