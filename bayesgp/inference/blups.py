"""The fixed effects and the lines' values at known variances, with their error variances.

A target g + c'β that has covariance k with the units' means has

    mean = c'β̂ + k'V⁻¹(ȳ - Bβ̂)        error variance = Var(g) - k'V⁻¹k + r'Cov(β)r,

where r = c - B'V⁻¹k. Every value is a deviation from the mean of the phenotyped lines.
"""

from functools import cached_property

import numpy as np

from bayesgp import cores
from bayesgp.inference.line_values import LineTerms, prior_diagonals, uncalled_variance
from bayesgp.solvers.mixed import MixedModel, Solved
from bayesgp.solvers.spectral import SpectralSolution
from bayesgp.solvers.trials.likelihood import HeldTrials
from bayesgp.solvers.units import PackedFactor, ThinFactor

_LINES_AT_ONCE = 256


class Blups:
    """`theta` and `at` are in standard units, and the results in the trait's. `means` and `errors`
    are `terms` × lines."""

    def __init__(self, model: MixedModel, at: Solved | HeldTrials, theta: np.ndarray) -> None:
        self._model, self._theta, self.terms = model, theta, LineTerms(model, performance=True)
        self.at, size = at, np.sqrt(model.variance_unit)
        self.fixed = (model.offsets + self.at.beta * size) / model.design.scales
        self.fixed_sd = np.linalg.norm(self.at.beta_root, axis=0) * size / model.design.scales
        self._random = [
            (theta[place], term.kernel)
            for term, place in zip(self.terms.random, self.terms.places, strict=True)
        ]

    @cached_property
    def means(self) -> np.ndarray:
        """The BLUPs."""
        dual = self.at.dual * np.sqrt(self._model.variance_unit)
        return self._targets(dual[None], self.fixed[None])[:, 0]

    @cached_property
    def errors(self) -> np.ndarray:
        """The error variance of each of `means`."""
        model, terms, at = self._model, self.terms, self.at
        through = self._targets(-at.gain, at.beta_root / model.design.scales)
        factor = at if isinstance(at, SpectralSolution) else at.factor
        explained = (
            self._whitened(factor) if isinstance(factor, PackedFactor) else self._one(factor)
        )
        variances, uncalled = self._theta * model.variance_unit, model.genome.fixed_columns()[1]
        (prior,) = uncalled_variance(terms, variances[None], self.fixed[None], {}, uncalled)
        prior = prior.astype(float)
        prior[: len(self._random)] = variances[terms.places, None] * prior_diagonals(model, terms)
        gained = explained - np.einsum("tel,tel->tl", through, through)
        return np.maximum(terms.sums @ prior - gained * model.variance_unit, 0)

    def _targets(self, duals: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """Terms × rows × lines of k'a + c'b, for rows a over the units and b over the effects."""
        layout, columns = self._model.layout, self._model.genome.fixed_columns()[0]
        duals = layout.by_line(duals)
        parts = [theta * kernel.times(duals) for theta, kernel in self._random]
        parts += [effects @ loadings @ columns.T for loadings in self.terms.loadings]
        targets = np.tensordot(self.terms.sums, parts, 1)
        return targets - (targets @ layout.centre)[..., None]

    def _one(self, at: SpectralSolution | ThinFactor) -> np.ndarray:
        """k'V⁻¹k for a single kernel, from its spectrum or among its markers."""
        layout, ((theta, kernel),) = self._model.layout, self._random
        mean = kernel.times(layout.centre)[layout.unit_line]
        shared = kernel.times(layout.by_line(at.solve(mean[None])))[0]
        forms = at.explained(kernel, layout.unit_line) - 2 * shared + shared @ layout.centre
        return np.outer(self.terms.sums[:, 0], theta**2 * forms)

    def _whitened(self, at: PackedFactor) -> np.ndarray:
        """k'V⁻¹k for any kernels, at a triangular solve for each line and term."""
        layout, terms = self._model.layout, self.terms
        means = [kernel.times(layout.centre)[layout.unit_line] for _, kernel in self._random]
        matrices = [kernel.matrix for _, kernel in self._random]

        def explained(start: int) -> np.ndarray:
            lines = slice(start, start + _LINES_AT_ONCE)
            white = np.zeros((len(terms.names), len(layout.centre[lines]), len(layout.unit_line)))
            for position, (theta, _) in enumerate(self._random):
                if theta:
                    rows = matrices[position][lines].take(layout.unit_line, axis=1)
                    white[position] = at.whiten(theta * (rows - means[position]))
            terms.add_sums(white.swapaxes(0, 1))
            return np.vecdot(white, white)

        return np.hstack(cores.spread(explained, range(0, len(layout.centre), _LINES_AT_ONCE)))
