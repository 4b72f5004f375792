"""What a model predicts for records that it has not seen, and for their lines' values.

Given θ, each is normal, with the moments that `inference.blups` derives. So the posterior is a
mixture of normals, with no further Monte Carlo noise. With several traits, k holds a target's
covariance with every trait's means.

A record in an environment, or at a level of a factor, that the model has not seen has an unknown
mean. Such directions Q are projected out of the records and their predictions.
"""

import copy
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesgp.inference.chains import Draws
from bayesgp.io.records import Records
from bayesgp.linalg.matrices import members_of
from bayesgp.model.design import build_design
from bayesgp.model.layout import combined, levels_of
from bayesgp.solvers.mixed import MixedModel, Solved
from bayesgp.solvers.traits.joint import AnyModel, JointModel
from bayesgp.solvers.traits.likelihood import JointSolution
from bayesgp.terms.term import Term


class Holdout:
    """The records `held` out of a model. `whole` is the model before they were taken out.

    `traits` has a `HeldTrait` for each trait with such records, by its place.
    """

    _likelihood: Any

    def __init__(self, model: AnyModel, held: Records, whole: AnyModel) -> None:
        trait = whole.trait_of(held)
        self.traits = {
            place: HeldTrait(model, held.take(trait == place), whole, place)
            for place in np.unique(trait).tolist()
        }

    def on(self, model: AnyModel, likelihood: Any) -> Self:
        """Ready to be called, with the kernels of `model` and a form of its `likelihood`."""
        ready = copy.copy(self)
        ready.traits = {place: own.on(model, likelihood) for place, own in self.traits.items()}
        ready._likelihood = likelihood
        return ready

    def __call__(self, thetas: np.ndarray, rng: np.random.Generator | None = None) -> Draws:
        """For rows of θ: `loglik`, and under each trait's place the rows of its `moments`."""
        draws = {"loglik": np.full(len(thetas), -np.inf)}
        for place, own in self.traits.items():
            draws[str(place)] = np.ones((len(thetas), 2, len(own.lines) + len(own.held)))
        for i, theta in enumerate(thetas):
            with suppress(np.linalg.LinAlgError):  # its likelihood stays zero
                at = self._likelihood.solve(theta)
                for place, own in self.traits.items():
                    draws[str(place)][i] = own.moments(theta, at)
                draws["loglik"][i] = at.value
        return draws


class HeldTrait:
    """The `held` records of the trait at `place`, and their `lines`. Those that are `scored` can be
    predicted, and `observed` has their values: as `deviations`, if some have an unknown mean."""

    _cross: np.ndarray
    _value_prior: np.ndarray
    _unit_prior: np.ndarray
    _along: np.ndarray

    def __init__(self, model: AnyModel, held: Records, whole: AnyModel, place: int) -> None:
        self._model, self.held, self._whole, self._place = model, held, whole, place
        part, line = model.parts[place], model.genome.lines.get_indexer(held.table["line"])
        self._centre = part.layout.centre
        self._variance_unit = model.theta_units[model.variance_places[place, 0]]
        self.lines, self._line = np.unique(line, return_inverse=True)
        design, self._free = design_rows(part, held, line)
        self.observed = self._project(held.table["value"].to_numpy(float))
        self.scored = np.vecdot(self._free, self._free) < 1 - 1e-8
        self.deviations = bool(self._free.size)
        environment, names = pd.factorize(held.table["environment"])
        self._cell = combined(line, environment)
        seen = pd.Index(model.layout.environments).get_indexer(names)
        scale, cell, residual, laid_out = new_plots(model, place, held)
        self._noise = noise_loadings(model, held, seen[environment]) * residual[:, None] ** 2
        self._of_cell, self._laid_out = cell**2, laid_out / self._variance_unit
        self._scale = np.append(np.ones(len(self.lines)), scale)
        design[:, : len(part.layout.environments)] /= scale[:, None]
        # The rows whose covariance with the data is needed: the lines, the training lines' mean,
        # and, if a record holds more than its line's genetic value, the held-out units too.
        terms, both = model.layout.kernel_terms, _together(model, held)
        levels = [np.split(levels_of(both, term.within), [len(model.records)]) for term in terms]
        self._unit = combined(line, *(new for _, new in levels))
        first, known = (np.unique(unit, True)[1] for unit in (self._unit, model.layout.unit))
        self._apart = apart = not all(term.genetic for term in terms)
        self._units = slice(len(self.lines) + 1, None) if apart else slice(len(self.lines))
        self._spread = members_of(self._unit).T
        self._levels = [(new[first], old[known]) for old, new in levels]
        self._unit_line, self._missing = line[first], model.genome.uncalled(terms, self._centre)
        columns, uncalled = model.genome.fixed_columns()
        chosen = part.design.line_column[:, None] == np.arange(columns.shape[1])
        chosen = chosen / part.design.scales[:, None]
        direct = (columns[self.lines] - self._centre @ columns) @ chosen.T
        self._direct = np.vstack([direct, design])  # c, for each value and then each record
        self._uncalled = uncalled[self.lines] @ chosen.T**2
        start = sum(len(earlier.offsets) for earlier in model.parts[:place])
        self._effects = slice(start, start + len(part.offsets))
        self._offsets = model.offsets[self._effects] / np.sqrt(self._variance_unit)

    def on(self, model: AnyModel, likelihood: Any) -> Self:
        """As `Holdout.on`."""
        ready = copy.copy(self)
        parts = map(self._covariances, model.layout.kernel_terms, self._levels)
        cross, *priors = map(np.array, zip(*parts, strict=True))
        ready._value_prior, ready._unit_prior, ready._along = priors
        ready._cross = likelihood.prepare(cross)
        return ready

    def moments(self, theta: np.ndarray, at: Solved | JointSolution) -> np.ndarray:
        """The mean and the variance, in the trait's units, of the total value of each of `lines`
        and then of each record. `at` is the model solved at `theta`."""
        theta = theta[self._model.variance_places[self._place]]
        kernels, count, units = theta[: len(self._cross)], len(self.lines), self._units
        left, right = self._halves(kernels, at)
        through, squares = left @ at.white_means.T, np.vecdot(left, right)
        through = np.vstack([through[:count] - through[count], through[units][self._unit]])
        rest = -through[:, :-1].astype(float)
        rest[:, self._effects] += self._direct
        mean = through[:, -1] + rest @ at.beta + self._direct @ self._offsets
        fixed = rest @ at.beta_root.T
        uncalled = self._uncalled @ (at.beta[self._effects] + self._offsets) ** 2
        gained = squares[:count] - 2 * left[:count] @ right[count] + squares[count]
        of_values = kernels @ self._value_prior - gained + uncalled

        cell = theta[len(kernels)] * self._model.layout.cell_term * self._of_cell
        own = self._noise @ theta + self._laid_out
        of_records = (kernels @ self._unit_prior - squares[units])[self._unit] + cell + own
        variance = np.append(of_values, of_records + uncalled[self._line]) + np.vecdot(fixed, fixed)
        if (free := self._free).size:  # the diagonal of (I - QQ')Σ(I - QQ'), from ΣQ
            between = np.tensordot(kernels, self._along, 1)
            between -= left[units] @ (right[units].T @ (self._spread.T @ free))
            moved = between[self._unit] + fixed[count:] @ (fixed[count:].T @ free)
            moved += own[:, None] * free
            moved += cell[:, None] * (members_of(self._cell) @ free)[self._cell]
            moved += (uncalled[:, None] * (members_of(self._line) @ free))[self._line]
            variance[count:] += np.vecdot(free @ (free.T @ moved) - 2 * moved, free)
            mean[count:] = self._project(mean[count:])
        factor = self._variance_unit * self._scale**2
        return np.stack([mean * np.sqrt(factor), np.maximum(variance, 1e-12) * factor])

    def _halves(
        self, kernels: np.ndarray, at: Solved | JointSolution
    ) -> tuple[np.ndarray, np.ndarray]:
        """Two arrays with a row for each k, whose inner products are those of k'V⁻¹k."""
        if isinstance(at, JointSolution):
            with_each_trait = at.matrices[: len(kernels), self._place]
            return at.halves(np.einsum("lt,lrn->rtn", with_each_trait, self._cross))
        cross = kernels.astype(self._cross.dtype) @ self._cross.reshape(len(kernels), -1)
        white = at.whiten(cross.reshape(self._cross.shape[1:]))
        return white, white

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
        matrix, means = kernel.matrix, kernel.times(self._centre)
        uncalled = self._missing.get(term.name, np.zeros(len(means)))
        cross = matrix[units].take(layout.unit_line, axis=1) * size
        among = matrix[units].take(units, axis=1) * size
        among += uncalled[units] * (units[:, None] == units)
        if term.within:
            cross *= levels[0][:, None] == levels[1]
            among *= levels[0][:, None] == levels[0]
        rows = matrix[self.lines].take(layout.unit_line, axis=1) if apart else cross
        rows = np.vstack([rows, means[layout.unit_line]]) * term.genetic
        value = (np.diag(matrix) + uncalled - 2 * means)[self.lines] + self._centre @ means
        return (
            np.vstack([rows, cross]) if apart else rows,
            value * term.genetic,
            np.diag(among),
            among @ (self._spread.T @ self._free),
        )


def new_plots(model: AnyModel, place: int, held: Records) -> np.ndarray:
    """`HeldTrials.new_plots` for the `held` records of the trait at `place`, in any `model`."""
    if isinstance(model, JointModel) and model.held:
        return model.held[place].new_plots(held.table["environment"])
    return np.outer([1.0, 1, 1, 0], np.ones(len(held)))


def _together(model: AnyModel, held: Records) -> Records:
    return replace(held, table=pd.concat([model.records.table, held.table], ignore_index=True))


def design_rows(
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


def noise_loadings(model: AnyModel, held: Records, environment: np.ndarray) -> np.ndarray:
    """Records × θ: each record's residual variance. A new environment takes the others' mean."""
    residuals = np.array([term.residual for term in model.terms])
    loadings = np.tile(residuals / residuals.sum(), (len(held), 1))
    if residuals.sum() > 1:
        own = np.eye(len(residuals))[residuals]
        loadings[environment >= 0] = own[environment[environment >= 0]]
    return loadings / held.numbers(model.spec.weights)[:, None] if model.spec.weights else loadings
