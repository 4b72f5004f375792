"""From the training lines' values to marker effects, and to lines genotyped later.

Given a term's values g on the training lines, nothing else depends on the phenotypes. With
K = LL' on a basis of those lines, a new line with cross-kernel k has mean (L⁻¹k)'(L⁻¹g) and
variance σ²(k** - |L⁻¹k|²), draw by draw.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesgp import cores
from bayesgp.data.genotypes import Genotypes
from bayesgp.errors import InputError, Note, some
from bayesgp.inference.effects import LineTerms, reliabilities, uncalled_variance
from bayesgp.inference.summary import line_table, summarise
from bayesgp.model.kernels import Kernel, places_in
from bayesgp.model.mixed import MixedModel
from bayesgp.model.packed import Packed, square_root

_BLOCK = 512


class _Basis:
    """The Cholesky factor of a kernel, on lines that span it."""

    def __init__(self, kernel: Kernel) -> None:
        root, self.lines = square_root(kernel.matrix)
        self._packed = Packed(len(self.lines))
        self._factor = self._packed.pack(root[self.lines].T)

    def whiten(self, right: np.ndarray) -> np.ndarray:
        """For rows over all the training lines."""
        return self._packed.whiten(self._factor, right.take(self.lines, axis=1))

    def solve(self, right: np.ndarray) -> np.ndarray:
        """For rows over the basis."""
        return self._packed.solve(self._factor, right)


def draw_marker_effects(
    model: MixedModel,
    term: str,
    values: np.ndarray,
    variances: np.ndarray,
    rng: np.random.Generator,
) -> tuple[pd.Index, np.ndarray]:
    """An additive term's markers, and their effects for each draw of its raw values and its σ².

    The term is Wu plus the nugget's noise, with u ~ N(0, σ²/c), and Matheron's rule conditions u
    on it. An effect is per copy of the counted allele, on W less any structure removed.
    """
    genome = model.genome
    key = next(recipe for recipe in genome.recipes if recipe.name == term).products[0][0]
    names, scores = genome.marker_scores(key)
    basis, scale = _Basis(genome.kernels[term]), genome.scale(key)
    scores = scores[basis.lines].astype(
        np.float32 if genome.nugget or len(names) > len(values[0]) else float
    )
    effects = np.empty((len(values), len(names)), np.float32)

    def draw(job: tuple[int, np.random.Generator]) -> None:
        some, rng = slice(job[0], job[0] + 256), job[1]
        size = np.sqrt(variances[some, None], dtype=np.float32)
        prior = rng.standard_normal(effects[some].shape, dtype=np.float32) * (size / scale**0.5)
        gap = values[some].take(basis.lines, axis=1) - prior @ scores.T
        if genome.nugget:
            gap -= size * genome.nugget**0.5 * rng.standard_normal(gap.shape, dtype=np.float32)
        effects[some] = prior + (basis.solve(gap) / scale).astype(scores.dtype) @ scores

    starts = range(0, len(values), 256)
    cores.spread(draw, zip(starts, rng.spawn(len(starts)), strict=True))
    return names, effects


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
        self._model, self._draws, self._terms = model, draws, LineTerms(model)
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

    def _prepare(self, position: int) -> tuple[_Basis, np.ndarray, float]:
        term, centre = self._terms.random[position], self._model.layout.centre
        assert term.kernel is not None
        basis = _Basis(term.kernel)
        white = basis.whiten(self._draws.raw[term.name]).astype(np.float32)
        return basis, white, float(centre @ term.kernel.times(centre))

    def _piece(self, lines: pd.Index, dosage: np.ndarray) -> tuple[pd.DataFrame, list[str]]:
        genome, centre = self._model.genome, self._model.layout.centre
        terms, draws = self._terms, self._draws
        cross, (diagonal, uncalled) = genome.cross(dosage), genome.diagonals(dosage)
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
            weights = basis.whiten(covariance)
            values[:, position] = white @ weights.T.astype(np.float32)
            unknown[term.name] = np.maximum(own - np.vecdot(weights, weights), 0)
            prior.append(own - 2 * covariance @ centre + mean)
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
        summary = summarise(values.reshape(len(values), -1)).reshape(4, len(terms.names), -1)
        expected = draws.variances.mean(axis=0)[terms.places, None] * np.array(prior)
        reliability = reliabilities(terms.sums, expected, summary[0], summary[1] ** 2)
        phenotyped = np.isin(np.arange(len(lines)), same) & (centre[fitted] > 0)
        table = line_table(
            lines, terms.names, summary, reliability=reliability, phenotyped=phenotyped
        )
        return table, lines[named[conflict]].tolist()
