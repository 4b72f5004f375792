"""The polygenic terms on normal records: solved at one θ, and drawn given the large loci."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesgp.inference.chains import Draws
from bayesgp.inference.effects import with_cells
from bayesgp.inference.line_values import Effects, LineValues
from bayesgp.inference.loci.regression import Regression
from bayesgp.inference.loci.scan import Scan
from bayesgp.inference.loci.state import Active
from bayesgp.linalg.kernel import Kernel
from bayesgp.linalg.packed import Packed
from bayesgp.model.generate import at_units, draw_term, prepare_roots
from bayesgp.model.loci import SIZES, LociDraws
from bayesgp.solvers.dense import DenseLikelihood, Solution
from bayesgp.solvers.mixed import MixedModel
from bayesgp.terms.gaussian import Gaussian
from bayesgp.terms.term import Term


@dataclass(frozen=True, eq=False)
class Solved:
    """The model at one `theta`: its `solution` without the loci, and their `regression`."""

    theta: np.ndarray
    solution: Solution
    regression: Regression

    def loglik(self, active: Active) -> float:
        """That of θ and the `active` loci."""
        return self.solution.value + self.regression.log_factor(active)


class Background:
    """A `model` with large loci, whose factorisations have the precision `dtype`.

    A Gaussian kernel is made for each θ straight from the packed correlations, in that precision.
    """

    def __init__(self, model: MixedModel, scan: Scan, dtype: type) -> None:
        assert model.loci
        self._model, self._loci, self._scan, self._dtype = model, model.loci, scan, dtype
        layout = self._layout = model.layout
        self._packed, terms = Packed(len(layout.unit_line)), layout.kernel_terms
        self._changing = [place for place, term in enumerate(terms) if term.priors]
        self._steady = [p for p, term in enumerate(terms) if term.held != 0 and not term.priors]
        self._stack: np.ndarray = np.empty((len(self._steady), self._packed.size), dtype)
        for place, row in zip(self._steady, self._stack, strict=True):
            self._packed.pack(layout.unit_kernel(terms[place], dtype), row)
        if any(isinstance(term, Gaussian) for term in terms):
            among_lines = Kernel(model.genome.pairs.covariance(Gaussian.correlation))
            self._among_units = self._packed.pack(among_lines.block(layout.unit_line, dtype))
        self._sizes = SIZES**2 * model.prior_scale / model.variance_unit

    def solve(self, theta: np.ndarray) -> Solved:
        """The model at `theta`. Raises `LinAlgError` where that has no valid covariance."""
        terms, values = self._layout.kernel_terms, self._values(theta)
        changing = [self._packed_at(terms[place], values) for place in self._changing]
        stack = np.vstack([self._stack, *changing]) if changing else self._stack
        order = [*self._steady, *self._changing, *range(len(terms), len(self._model.terms))]
        at = DenseLikelihood(self._model.reduced, stack).solve(theta[order])
        white, response = at.white_means[:-1], np.append(-at.beta, 1) @ at.white_means
        columns, fixed = self._scan.columns, at.beta_root @ white
        return Solved(theta, at, Regression(columns, self._sizes, at.whiten, response, fixed))

    def prepare(self) -> None:
        """Factorise the fixed kernels, before threads `draw`."""
        prepare_roots([self._layout.kernel_terms[place] for place in self._steady], self._dtype)

    def draw(
        self,
        thetas: np.ndarray,
        actives: Sequence[Active],
        loci: LociDraws,
        rng: np.random.Generator,
    ) -> Draws:
        """For rows of θ, each with its `actives` and their effects in `loci`: the draws of
        `LineValues`, the terms' `scales`, and the total value's `means` given θ and the markers."""
        model, layout = self._model, self._layout
        size = np.sqrt(model.variance_unit)
        known = self._loci.total(loci) / size
        each = []
        for row, theta in enumerate(thetas):
            if not row or (theta != thetas[row - 1]).any():
                at = self.solve(theta)
                kernels = layout.at(self._values(theta), self._dtype).kernel_terms
            each.append(self._draw_one(at, kernels, actives[row], known[row], rng))
        terms, betas, means, scales = zip(*each, strict=True)
        values = [size * np.concatenate(own) for own in zip(*terms, strict=True)]
        drawn, expected = (model.offsets + size * np.swapaxes(betas, 0, 1)) / model.design.scales
        variances = thetas[:, : len(model.terms)] * model.variance_unit
        effects = Effects(variances, drawn, values).with_loci(self._loci, loci)
        if layout.own_place is not None:
            effects = with_cells(model, effects, rng)
        line_values = LineValues(model)
        total = size * np.array(means) + sum(line_values.of_fixed(expected))
        return line_values(effects, rng) | {
            "means": (total - (total @ layout.centre)[:, None]).astype(np.float32),
            "scales": np.array(scales),
        }

    def _draw_one(
        self,
        at: Solved,
        terms: list[Term],
        active: Active,
        known: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[list[np.ndarray], np.ndarray, np.ndarray, list[float]]:
        """Matheron's rule on the records less the loci's `known` values. Beside the draw of each
        kernel term and of β, a second row with no noise gives conditional means."""
        layout, theta, solution, regression = self._layout, at.theta, at.solution, at.regression
        drawn = [draw_term(layout, t, theta[[p]], rng, self._dtype) for p, t in enumerate(terms)]
        expected = regression.effects(active) @ active.over_lines(self._loci)
        of_loci = np.stack([known, expected])[:, layout.unit_line]
        moved = -solution.whiten(of_loci) @ regression.fixed.T
        moved[0] += rng.standard_normal(moved.shape[1])
        betas = solution.beta + moved @ solution.beta_root
        gaps = solution.means[-1] - betas @ solution.means[:-1] - of_loci
        gaps[0] -= sum(at_units(layout, *own)[0] for own in zip(terms, drawn, strict=True))
        gaps[0] -= rng.standard_normal(gaps.shape[1]) / np.sqrt(solution.unit_precision)
        duals: np.ndarray = solution.solve(gaps).astype(self._dtype)
        sums = {
            within: layout.by_line(duals, t) for within, t in {t.within: t for t in terms}.items()
        }
        for term, own, variance in zip(terms, drawn, theta.tolist(), strict=False):
            if variance:
                weights = variance * sums[term.within].reshape(2, *own.shape[1:])
                own += term.kernel.times(weights[0])
                expected = expected + term.kernel.times(weights[1, 0]) if term.genetic else expected
        return drawn, betas, expected, [term.scale for term in terms + layout.terms[len(terms) :]]

    def _values(self, theta: np.ndarray) -> dict[str, Any]:
        parameters = self._model.parameters
        return parameters.values(theta[len(self._model.terms) :]) if parameters else {}

    def _packed_at(self, term: Term, values: Mapping[str, Any]) -> np.ndarray:
        if isinstance(term, Gaussian):
            return term.of(self._among_units, values)
        term = term.replace(kernel=Kernel(self._model.genome.pairs.covariance_at(term, values)))
        return self._packed.pack(self._layout.unit_kernel(term, self._dtype))
