"""Draws of the fixed effects and of every line's value, given the variances.

β is drawn from its conditional with the random terms integrated out. Each term then follows by
Matheron's rule: a prior draw, plus σ²_l K_l V⁻¹(data - simulated data). This reuses the
factorisation that gave the likelihood, and the products with the kernels batch across draws.
"""

import numpy as np

from bayesgp.inference.chains import Draws
from bayesgp.inference.markers import RidgeMarkers
from bayesgp.inference.summary import summarise
from bayesgp.model.generate import OWN_PART, at_units, draw_term, own_place, prepare_roots
from bayesgp.model.iterative import IterativeLikelihood
from bayesgp.model.kernels import LowRankKernel
from bayesgp.model.mixed import MixedModel, Working
from bayesgp.model.terms import GENETIC, Term

PERFORMANCE = "performance"


class LineTerms:
    """The terms drawn for each line: `random` ones, then `fixed` ones, then the two sums.

    `sums` (names × parts) says which parts each adds up, and `places` where the random ones are
    in θ. With `own`, a noise term that is a line's own part is the last random one. With
    `performance`, the sum of all parts is a third sum; draws leave it out, to save their memory.
    """

    def __init__(self, model: MixedModel, own: bool = True, performance: bool = False) -> None:
        self.random: list[Term] = [t for t in model.terms if t.kind in (*GENETIC, "line_effect")]
        self.places = [model.terms.index(term) for term in self.random]
        if own and (place := own_place(model.layout)) is not None:
            independent = LowRankKernel.identity(len(model.genome.lines))
            self.random.append(Term(OWN_PART, "line_effect", 1.0, independent))
            self.places.append(place)
        parts = np.array(list(model.genome.fixed_names.values()), dtype=str)
        self.fixed = list(dict.fromkeys(parts.tolist()))
        self.names = [*(term.name for term in self.random), *self.fixed, "additive", "total"]
        kinds = np.array([*(term.kind for term in self.random), *["additive"] * len(self.fixed)])
        self.sums = np.vstack([np.eye(len(kinds)), kinds == "additive", np.isin(kinds, GENETIC)])
        if performance:
            self.names, self.sums = [*self.names, PERFORMANCE], with_performance(self.sums)
        # Each fixed term as a map from the design's coefficients to the genome's columns.
        line_column = model.design.line_column
        chosen = line_column[:, None] == np.arange(len(parts))
        self.loadings = [chosen * (parts == name) for name in self.fixed]

    def add_sums(self, values: np.ndarray) -> None:
        """Fill the sums' places on the second axis of `values`, from the parts before them."""
        for place in range(self.sums.shape[1], len(self.sums)):
            values[:, place] = 0
            for part in np.flatnonzero(self.sums[place]):
                values[:, place] += values[:, part]


def with_performance(sums: np.ndarray) -> np.ndarray:
    """`LineTerms.sums` with a last row for performance, which adds up every part."""
    return np.vstack([sums, np.ones(sums.shape[1])])


def performance_draws(values: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Draws × lines of the total plus the parts that it omits, from draws × terms × lines."""
    return sum((values[:, part] for part in np.flatnonzero(sums[-1] == 0)), values[:, -1])


def summarise_lines(values: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """The `summarise` of draws × terms × lines, with performance as one more term."""
    summary = summarise(values.reshape(len(values), -1)).reshape(4, *values.shape[1:])
    performance = summary[:, -1] if sums[-1].all() else summarise(performance_draws(values, sums))
    return np.hstack([summary, performance[:, None]])


class Conditional:
    """Completes rows of θ. All results but `loglik` are in the trait's units.

    `offset` is what centring took from each term, and `uncalled` the noise added for missing
    calls: prediction undoes both. With `markers`, there is `marker_effect` too.
    """

    def __init__(
        self,
        model: MixedModel,
        likelihood: Working | IterativeLikelihood,
        dtype: type,
        markers: RidgeMarkers | None = None,
    ) -> None:
        self._model, self._likelihood, self._dtype = model, likelihood, dtype
        self.terms = LineTerms(model)
        self._columns, self._fixed_uncalled = model.genome.fixed_columns()
        self._uncalled = model.genome.uncalled_given(model.layout.centre)
        self._markers = markers
        prepare_roots(model.layout.kernel_terms[bool(markers) :], dtype)

    def __call__(self, thetas: np.ndarray, rng: np.random.Generator) -> Draws:
        model, layout, terms = self._model, self._model.layout, self.terms
        kernel_terms, size = layout.kernel_terms, np.sqrt(model.unit)
        drawn = []
        if markers := self._markers:
            effects = markers.draw(thetas[:, 0], rng)
            drawn.append((effects @ markers.scores.T)[:, None])
        for place in range(len(drawn), len(kernel_terms)):
            drawn.append(draw_term(layout, kernel_terms[place], thetas[:, place], rng, self._dtype))
        simulated = np.sum([at_units(layout, values) for values in drawn], axis=0)
        loglik, betas, duals = self._likelihood.condition(thetas, simulated, rng)
        lines = len(model.genome.lines)
        by_environment = np.zeros(
            (len(thetas), layout.unit_environment.max() + 1, lines), self._dtype
        )
        by_environment[:, layout.unit_environment, layout.unit_line] = duals
        by_line = by_environment.sum(axis=1, keepdims=True)
        for term, values, variance in zip(kernel_terms, drawn, thetas.T, strict=False):
            assert term.kernel is not None
            dual = by_environment if term.kind == "marker_by_environment" else by_line
            dual = dual * variance.astype(self._dtype)[:, None, None]
            values += term.kernel.times(dual.reshape(-1, lines)).reshape(values.shape)
            values *= size
        fixed = (model.offsets + betas * size) / model.design.scales
        draws = {"loglik": loglik, "fixed": fixed}
        if markers:
            effects += by_line[:, 0] * thetas[:, :1].astype(self._dtype) @ markers.scores
            draws["marker_effect"] = np.multiply(effects, size, dtype=np.float32)
        values = np.empty((len(thetas), len(terms.names), lines), np.float32)
        if OWN_PART in terms.names:  # it comes next in θ
            drawn.append(self._own_part(thetas, betas, drawn, rng))
        for position, place in enumerate(terms.places):
            values[:, position] = drawn[place][:, 0]
        for position, loadings in enumerate(terms.loadings, len(terms.random)):
            values[:, position] = fixed @ loadings @ self._columns.T
        parts = values[:, :-2]
        if self._uncalled or self._fixed_uncalled.any():
            variance = uncalled_variance(
                terms, thetas * model.unit, fixed, self._uncalled, self._fixed_uncalled
            )
            draws["uncalled"] = np.sqrt(variance) * rng.standard_normal(
                parts.shape, dtype=np.float32
            )
            parts += draws["uncalled"]
        draws["offset"] = parts @ layout.centre.astype(np.float32)
        parts -= draws["offset"][:, :, None]
        terms.add_sums(values)
        if varying := [term for term in drawn if term.shape[1] > 1]:
            deviation = np.sum(varying, axis=0, dtype=np.float32)
            draws["environment"] = (
                deviation - (deviation @ layout.centre.astype(np.float32))[..., None]
            )
        return draws | {"values": values}

    def _own_part(
        self,
        thetas: np.ndarray,
        betas: np.ndarray,
        drawn: list[np.ndarray],
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Given β and the kernel terms, what they leave of a line's mean is its own part plus the
        mean of its plots' errors. The errors of BLUEs are a kernel term, so there all is its own.
        """
        model, layout = self._model, self._model.layout
        means = model.rows.data[: model.rows.units]  # of [X y], as each line has one cell
        left = (means @ np.c_[-betas, np.ones(len(betas))].T).T * np.sqrt(model.unit)
        left -= np.sum([at_units(layout, values) for values in drawn], axis=0)
        variance = thetas[:, [len(drawn)]] * model.unit
        error = thetas[:, -1:] * model.unit / np.bincount(layout.unit, layout.weight)
        share = variance / (variance + error) if layout.cell_term else 1.0
        own = np.sqrt(variance) * rng.standard_normal((len(thetas), len(layout.centre)))
        own[:, layout.unit_line] = share * left + np.sqrt(1 - share) * own[:, layout.unit_line]
        return own[:, None]


def uncalled_variance(
    terms: LineTerms,
    variances: np.ndarray,
    fixed: np.ndarray,
    diagonals: dict[str, np.ndarray],
    fixed_uncalled: np.ndarray,
) -> np.ndarray:
    """Draws × terms × lines: the variance of what was not called, given σ² and β."""
    total = np.zeros((len(variances), terms.sums.shape[1], len(fixed_uncalled)), np.float32)
    for position, (term, place) in enumerate(zip(terms.random, terms.places, strict=True)):
        if term.name in diagonals:
            total[:, position] = np.outer(variances[:, place], diagonals[term.name])
    for position, loadings in enumerate(terms.loadings, len(terms.random)):
        total[:, position] = (fixed @ loadings) ** 2 @ fixed_uncalled.T
    return total


def prior_diagonals(model: MixedModel, terms: LineTerms) -> np.ndarray:
    """Random terms × lines: the prior variance, over σ², of a line's deviation from the mean."""
    centre, rows = model.layout.centre, []
    uncalled = model.genome.uncalled_given(centre)
    for term in terms.random:
        assert term.kernel is not None
        means = term.kernel.times(centre)
        rows.append(
            term.kernel.diagonal() - 2 * means + centre @ means + uncalled.get(term.name, 0)
        )
    return np.array(rows)


def reliabilities(
    sums: np.ndarray, prior: np.ndarray, means: np.ndarray, errors: np.ndarray
) -> np.ndarray:
    """1 - error variance / prior variance, for terms × lines. `prior` has the random terms; a
    fixed one has no prior variance, so its mean square stands in."""
    fixed = slice(len(prior), sums.shape[1])
    whole = sums @ np.vstack([prior, means[fixed] ** 2 + errors[fixed]])
    return np.clip(1 - errors / np.where(whole > 0, whole, np.nan), 0, 1)
