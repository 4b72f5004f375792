"""What a model predicts for records that it has not seen, and for their lines' values.

Given θ, a target t = g + c'β whose random part has covariance k with the units' means is normal:

    mean = c'β̂ + k'V⁻¹(ȳ - Bβ̂)        variance = Var(g) - k'V⁻¹k + r'Cov(β)r,  r = c - B'V⁻¹k.

So a draw of θ gives exact moments, and the posterior is a mixture of normals with no further
Monte Carlo noise. A record in an environment, or at a level of a factor, that the model has not
seen has an unknown mean. Such directions Q are projected out of the records and their predictions.
"""

import copy
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayesgp.inference.chains import Draws
from bayesgp.io.records import Records
from bayesgp.linalg.matrices import indicator
from bayesgp.model.design import build_design
from bayesgp.model.layout import combined, levels_of
from bayesgp.solvers.mixed import MixedModel, Solved, Working
from bayesgp.terms.term import Term


class Holdout:
    """The records `held` out of a model, and their `lines`. `whole` is the model before they were
    taken out."""

    _likelihood: Working
    _cross: np.ndarray
    _value_prior: np.ndarray
    _unit_prior: np.ndarray
    _along: np.ndarray

    def __init__(self, model: MixedModel, held: Records, whole: MixedModel) -> None:
        self._model, self._whole = model, whole
        line = model.genome.lines.get_indexer(held.table["line"])
        self.lines, self._line = np.unique(line, return_inverse=True)
        self._design, self._free = _design_rows(model, held, line)
        self.observed = self._project(held.table["value"].to_numpy(float))
        self.scored = np.vecdot(self._free, self._free) < 1 - 1e-8
        self.deviations = bool(self._free.size)
        environment, names = pd.factorize(held.table["environment"])
        self._cell = combined(line, environment)
        seen = pd.Index(model.layout.environments).get_indexer(names)
        self._noise = _noise_loadings(model, held, seen[environment])
        # The rows whose covariance with the data is needed: the lines, the training lines' mean,
        # and, if a record holds more than its line's genetic value, the held-out units too.
        terms, both = model.layout.kernel_terms, _together(model, held)
        levels = [np.split(levels_of(both, term.within), [len(model.records)]) for term in terms]
        self._unit = combined(line, *(new for _, new in levels))
        first, known = (np.unique(unit, True)[1] for unit in (self._unit, model.layout.unit))
        self._apart = apart = not all(term.genetic for term in terms)
        self._units = slice(len(self.lines) + 1, None) if apart else slice(len(self.lines))
        self._spread = indicator(self._unit, np.ones(len(line)), (len(first), len(line))).T
        self._levels = [(new[first], old[known]) for old, new in levels]
        self._unit_line, self._missing = (
            line[first],
            model.genome.uncalled(terms, model.layout.centre),
        )
        columns, uncalled = model.genome.fixed_columns()
        chosen = model.design.line_column[:, None] == np.arange(columns.shape[1])
        chosen = chosen / model.design.scales[:, None]
        self._direct = (columns[self.lines] - model.layout.centre @ columns) @ chosen.T
        self._uncalled = uncalled[self.lines] @ chosen.T**2

    def on(self, model: MixedModel, likelihood: Working) -> Self:
        """Ready to be called, with the kernels of `model` and a form of its likelihood."""
        ready = copy.copy(self)
        parts = map(self._covariances, model.layout.kernel_terms, self._levels)
        cross, *priors = map(np.array, zip(*parts, strict=True))
        ready._value_prior, ready._unit_prior, ready._along = priors
        ready._cross, ready._likelihood = likelihood.prepare(cross), likelihood
        return ready

    def __call__(self, thetas: np.ndarray, rng: np.random.Generator | None = None) -> Draws:
        """For rows of θ, `mean` and `variance` in the trait's units: first of the total value of
        each of `lines`, then of each record."""
        loglik = np.full(len(thetas), -np.inf)
        moments = np.ones((2, len(thetas), len(self.lines) + len(self._line)))
        for i, theta in enumerate(thetas):
            try:
                at = self._likelihood.solve(theta)
            except np.linalg.LinAlgError:
                continue
            loglik[i], moments[:, i] = at.value, self._moments(theta, at)
        size = self._model.variance_unit
        variance = np.maximum(moments[1], 1e-12) * size
        return {"loglik": loglik, "mean": moments[0] * np.sqrt(size), "variance": variance}

    def _moments(self, theta: np.ndarray, at: Solved) -> tuple[np.ndarray, np.ndarray]:
        kernels, count, model = theta[: len(self._cross)], len(self.lines), self._model
        cross = kernels.astype(self._cross.dtype) @ self._cross.reshape(len(kernels), -1)
        white = at.whiten(cross.reshape(self._cross.shape[1:]))
        through = white @ at.white_means.T
        random = through[:, -1] - through[:, :-1] @ at.beta
        beta = at.beta + model.offsets / np.sqrt(model.variance_unit)
        uncalled, squares = self._uncalled @ beta**2, np.vecdot(white, white)
        fixed = (self._direct - through[:count, :-1] + through[count, :-1]) @ at.beta_root.T
        gained = squares[:count] - 2 * white[:count] @ white[count] + squares[count]
        value_mean = random[:count] - random[count] + self._direct @ beta
        value_variance = kernels @ self._value_prior - gained + np.vecdot(fixed, fixed) + uncalled

        units, free = self._units, self._free
        fixed = (self._design - through[units][self._unit, :-1]) @ at.beta_root.T
        mean = random[units][self._unit] + self._design @ beta
        cell, own = theta[len(kernels)] * model.layout.cell_term, self._noise @ theta
        variance = (kernels @ self._unit_prior - squares[units])[self._unit] + cell + own
        variance += np.vecdot(fixed, fixed) + uncalled[self._line]
        if free.size:  # the diagonal of (I - QQ')Σ(I - QQ'), from ΣQ
            between = np.tensordot(kernels, self._along, 1)
            between -= white[units] @ (white[units].T @ (self._spread.T @ free))
            moved = between[self._unit] + fixed @ (fixed.T @ free) + own[:, None] * free
            moved += cell * _sums_within(self._cell, free)
            moved += uncalled[self._line, None] * _sums_within(self._line, free)
            variance += np.vecdot(free @ (free.T @ moved) - 2 * moved, free)
        return np.append(value_mean, self._project(mean)), np.append(value_variance, variance)

    def _project(self, values: np.ndarray) -> np.ndarray:
        return values - self._free @ (values @ self._free)

    def _covariances(self, term: Term, levels: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
        """Over σ²: the rows' covariance with the training units, the prior variance of each line's
        value and of each held-out unit, and the units' covariance times Q. `levels` holds the
        term's copy in the held-out units, and in the training ones."""
        units, apart = self._unit_line, self._apart
        layout, kernel, size = self._model.layout, term.kernel, 1.0
        if term.held:  # the training model knows the errors of its own lines only
            known = next(other for other in self._whole.terms if other.name == term.name)
            kernel, size = known.kernel, (known.held or 0) / term.held
        matrix, means = kernel.matrix, kernel.times(layout.centre)
        uncalled = self._missing.get(term.name, np.zeros(len(means)))
        cross = matrix[units].take(layout.unit_line, axis=1) * size
        among = matrix[units].take(units, axis=1) * size + uncalled[units] * (
            units[:, None] == units
        )
        if term.within:
            cross *= levels[0][:, None] == levels[1]
            among *= levels[0][:, None] == levels[0]
        rows = matrix[self.lines].take(layout.unit_line, axis=1) if apart else cross
        rows = np.vstack([rows, means[layout.unit_line]]) * term.genetic
        value = (np.diag(matrix) + uncalled - 2 * means)[self.lines] + layout.centre @ means
        return (
            np.vstack([rows, cross]) if apart else rows,
            value * term.genetic,
            np.diag(among),
            among @ (self._spread.T @ self._free),
        )


def _together(model: MixedModel, held: Records) -> Records:
    return replace(held, table=pd.concat([model.records.table, held.table], ignore_index=True))


def _design_rows(
    model: MixedModel, held: Records, line: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The held-out records' rows of the model's own X, and an orthonormal basis Q of what fixed
    effects that the model cannot estimate could add to them."""
    both = _together(model, held)
    joint = build_design(both, np.append(model.layout.line, line), model.genome, model.spec).matrix
    old, new = joint[: len(model.records)], joint[len(model.records) :].toarray()
    sizes, axes = np.linalg.eigh((old.T @ old).toarray())
    known = sizes > 1e-10 * sizes[-1]
    recoding = axes[:, known] / sizes[known] @ axes[:, known].T
    recoding = recoding @ (old.T @ model.design.matrix).toarray()
    directions, lengths, _ = np.linalg.svd(new @ axes[:, ~known], full_matrices=False)
    return new @ recoding, directions[:, lengths > 1e-6]


def _noise_loadings(model: MixedModel, held: Records, environment: np.ndarray) -> np.ndarray:
    """Records × θ: each record's residual variance. A new environment takes the others' mean."""
    residuals = np.array([term.residual for term in model.terms])
    loadings = np.tile(residuals / residuals.sum(), (len(held), 1))
    if residuals.sum() > 1:
        own = np.eye(len(residuals))[residuals]
        loadings[environment >= 0] = own[environment[environment >= 0]]
    return loadings / held.numbers(model.spec.weights)[:, None] if model.spec.weights else loadings


def _sums_within(group: np.ndarray, columns: np.ndarray) -> np.ndarray:
    members: sparse.csr_array = indicator(group, np.ones(len(group)), (group.max() + 1, len(group)))
    return (members @ columns)[group]
