"""From the training lines' values to lines genotyped later.

Given a term's values g on the training lines, nothing else depends on the phenotypes. With
K = LL' on a basis of those lines, a new line with cross-kernel k has mean (L⁻¹k)'(L⁻¹g) and
variance σ²(k** - |L⁻¹k|²), draw by draw.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesgp import cores
from bayesgp.errors import InputError, Note, some
from bayesgp.inference.basis import LineBasis, MarkerBasis, basis_of
from bayesgp.inference.effects import (
    PERFORMANCE,
    LineTerms,
    reliabilities,
    summarise_lines,
    uncalled_variance,
    with_performance,
)
from bayesgp.inference.summary import line_table
from bayesgp.io.genotypes import Genotypes
from bayesgp.model.generate import OWN_PART
from bayesgp.model.kernels import places_in
from bayesgp.model.mixed import MixedModel

_BLOCK = 512


@dataclass(frozen=True)
class TrainingDraws:
    """Draws × ...: σ², β, the lines' centred values, the centring, and each random term raw."""

    variances: np.ndarray
    fixed: np.ndarray
    values: np.ndarray
    offset: np.ndarray
    raw: Mapping[str, np.ndarray]


class Predictor:
    """Summarises each new line on its own. All lines share their residual normal draws, so a
    line's result does not depend on what else is in the file."""

    def __init__(
        self,
        model: MixedModel,
        draws: TrainingDraws,
        kernels: Mapping[str, pd.DataFrame],
        rng: np.random.Generator,
    ) -> None:
        self._model, self._draws = model, draws
        self._terms = LineTerms(model, own=OWN_PART in draws.raw)
        if lacking := model.extras.kernels.keys() - kernels.keys():
            raise InputError(
                f"This fit has kernels of your own ({some(sorted(lacking))}). Give each again, "
                "extended to the new lines."
            )
        lines = model.genome.lines
        self._given = {
            n: (kernels[n], places_in(kernels[n], lines, n)) for n in model.extras.kernels
        }
        for name, (matrix, places) in self._given.items():
            fitted = model.extras.kernels[name][1].matrix
            if (
                abs(matrix.to_numpy(float)[np.ix_(places, places)] - fitted).max()
                > 1e-2 * fitted.max()
            ):
                raise InputError(
                    f"The matrix {name!r} differs from the fitted one among the fit's lines."
                )
        self._noise = rng.standard_normal((*draws.offset.shape, 1), dtype=np.float32)
        self._bases = cores.spread(self._prepare, range(len(self._terms.random)))

    def table(self, blocks: Iterable[Genotypes]) -> tuple[pd.DataFrame, tuple[Note, ...]]:
        notes: list[Note] = []

        def pieces() -> Iterable[tuple[pd.Index, np.ndarray]]:
            for block in blocks:
                notes.extend(note for note in block.notes if note not in notes)
                for start in range(0, len(block.lines), _BLOCK):
                    yield block.lines[start : start + _BLOCK], block.dosage[start : start + _BLOCK]

        tables, changed = zip(
            *cores.stream(lambda p: self._piece(*p), pieces(), ahead=1), strict=True
        )
        if names := tuple(name for piece in changed for name in piece):
            message = f"{len(names):,} fitted lines have other calls here, and count as new lines"
            notes.append(Note("regenotyped lines", message, names))
        return pd.concat(tables, ignore_index=True), tuple(notes)

    def _prepare(self, position: int) -> tuple[LineBasis | MarkerBasis, np.ndarray, float]:
        term, centre = self._terms.random[position], self._model.layout.centre
        assert term.kernel is not None
        basis = basis_of(term.kernel)
        white = basis.whiten(self._draws.raw[term.name]).astype(np.float32)
        return basis, white, float(centre @ term.kernel.times(centre))

    def _piece(self, lines: pd.Index, dosage: np.ndarray) -> tuple[pd.DataFrame, list[str]]:
        genome, centre = self._model.genome, self._model.layout.centre
        terms, draws = self._terms, self._draws
        cross, (diagonal, uncalled) = genome.cross(dosage), genome.diagonals(dosage, centre)
        for name, (matrix, training) in self._given.items():
            places, numbers = places_in(matrix, lines, name), matrix.to_numpy(float)
            cross[name], diagonal[name] = numbers[np.ix_(places, training)], numbers[places, places]
        columns, fixed_uncalled = genome.fixed_columns(dosage)
        values = np.empty((len(draws.fixed), len(terms.names), len(lines)), np.float32)
        unknown, prior = {}, []
        for position, (term, (basis, white, mean)) in enumerate(
            zip(terms.random, self._bases, strict=True)
        ):
            covariance = cross.get(term.name, np.zeros((len(lines), len(centre))))
            own = diagonal.get(term.name, 1) + uncalled.get(term.name, 0)
            weights, with_mean = basis.weights(covariance, centre)
            values[:, position] = white @ weights.T.astype(np.float32)
            unknown[term.name] = np.maximum(own - np.vecdot(weights, weights), 0)
            prior.append(own - 2 * with_mean + mean)
        for position, loadings in enumerate(terms.loadings, len(terms.random)):
            values[:, position] = draws.fixed @ loadings @ columns.T
        spread = uncalled_variance(terms, draws.variances, draws.fixed, unknown, fixed_uncalled)
        values[:, :-2] += np.sqrt(spread, out=spread) * self._noise - draws.offset[:, :, None]
        terms.add_sums(values)
        fitted = genome.lines.get_indexer(lines)
        named = np.flatnonzero(fitted >= 0)
        conflict = (abs(dosage[named] - genome.genotypes.dosage[fitted[named]]) > 1e-3).any(axis=1)
        same = named[~conflict]
        values[:, :, same] = draws.values[:, :, fitted[same]]
        summary = summarise_lines(values, terms.sums)
        expected = draws.variances.mean(axis=0)[terms.places, None] * np.array(prior)
        reliability = reliabilities(
            with_performance(terms.sums), expected, summary[0], summary[1] ** 2
        )
        phenotyped = np.isin(np.arange(len(lines)), same) & (centre[fitted] > 0)
        table = line_table(
            lines,
            [*terms.names, PERFORMANCE],
            summary,
            reliability=reliability,
            phenotyped=phenotyped,
        )
        return table, lines[named[conflict]].tolist()
