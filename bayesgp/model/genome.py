"""All that a model takes from the genotypes: kernels, structure scores and fixed markers.

Nothing here depends on the phenotypes, so folds and simulations share one `Genome`.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayesgp.data.coding import Coding, chunks, marker_moments, unknown_share
from bayesgp.data.excess import excess_share
from bayesgp.data.marker_sets import ALL, MarkerSet, MarkerSets
from bayesgp.data.relatives import Relatives
from bayesgp.errors import InputError, Note, unknown
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.names import match_names
from bayesgp.limits import require_memory
from bayesgp.linalg.kernel import Kernel, LowRankKernel
from bayesgp.model.presets import expand
from bayesgp.model.spec import Spec
from bayesgp.terms.additive import Additive
from bayesgp.terms.kind import Kind
from bayesgp.terms.pairs import Lines, Pairs
from bayesgp.terms.term import Term

_LOW_RANK_LINES = 1000  # below this a Cholesky factor is as cheap, and ignores the markers' order
_HUGE = 2**27  # calls


class Genome:
    """The `genotypes`, coded for the preset of `spec`, whose marker terms are `terms`.

    Lines are sorted by name, so that no result depends on the order of a file's rows. `loadings`
    are the leading components of these same markers, if they are known already. Terms `added` to
    the preset's may bring fixed effects, and dominance makes a pedigree's crosses hybrids.
    """

    def __init__(
        self,
        genotypes: Genotypes,
        spec: Spec,
        loadings: np.ndarray | None = None,
        added: Sequence[Term] = (),
    ) -> None:
        if not genotypes.lines.is_monotonic_increasing:
            order = genotypes.lines.argsort()
            genotypes = replace(
                genotypes, lines=genotypes.lines[order], dosage=genotypes.dosage[order]
            )
        self.genotypes, self.lines, self._spec = genotypes, genotypes.lines, spec
        markers, moments = genotypes.markers, marker_moments(genotypes.dosage)
        self.fixed = Coding.of(_find_markers(spec.fixed_markers, markers.index), moments)
        varies = moments[1] > 0
        candidates = varies & ~markers["fixed_only"].to_numpy(bool)
        candidates[self.fixed.columns] = False
        preset = expand(markers, candidates, spec)
        self.model, self.terms, self.preset_extras = preset.name, preset.terms, preset.extras
        flat = tuple(markers.index[~varies])
        message = f"{len(flat):,} markers do not vary and were left out"
        self.notes = ((Note("monomorphic markers", message, flat),) if flat else ()) + preset.notes
        self._every = (*self.terms, *added)
        lines, width = len(self.lines), len(preset.columns)
        alone = len(self.terms) == 1 and isinstance(self.terms[0], Additive)
        if genotypes.pedigree is not None:
            self.notes += self.relatives.notes
            alone &= not len(self.relatives.derived)
        self.low_rank = alone and not self.preset_extras and max(width, _LOW_RANK_LINES) < lines
        self.huge = self.low_rank and lines * width > _HUGE
        of_markers = width * (2 if self.huge else 4)
        require_memory(
            8 * lines * (of_markers if self.low_rank else lines * (3 * len(self.terms) // 2 + 2)),
            f"building {len(self.terms)} kernels for {lines:,} lines",
            "Fit the phenotyped lines alone, then give the others to `predict`.",
        )
        self.coding = Coding.of(preset.columns, moments)
        if spec.pcs:
            if loadings is None:
                loadings = self.coding.components(genotypes.dosage, max(spec.pcs))
            self.coding = replace(self.coding, loadings=loadings[:, np.array(spec.pcs) - 1])
        self.sets = MarkerSets(markers, self.coding)
        self.own = self.coded(self.lines, genotypes.dosage)
        self.pairs = Pairs(self.sets, self.own, self.own)
        self._kernels: dict[Hashable, Kernel] = {}
        self._excess: dict[bytes, float] = {}

    def share_products(self, other: "Genome") -> None:
        """Keep the additive covariances in common with another coding of the same genotypes, if
        that gives the same ones."""
        own, theirs = ((each.coding.columns, each.coding.loadings) for each in (self, other))
        if all(map(np.array_equal, own, theirs)):
            self.pairs.of_sets = other.pairs.of_sets

    def beyond_preset(self, given: Sequence[Term]) -> list[Term]:
        """A model's terms besides `terms`: the `preset_extras`, unless those `given` replace
        them; those given; and first any that these need."""
        words = {term.keyword for term in given}
        terms = [*(term for term in self.preset_extras if term.keyword not in words), *given]
        for term in sorted(terms, key=lambda term: term.held is not None):
            terms = [*term.needs([*self.terms, *terms]), *terms]
        return terms

    @cached_property
    def relatives(self) -> Relatives:
        """What any pedigree says of these lines."""
        factors = (factor for term in self._every for factor in term.factors)
        return Relatives.of(self.genotypes, any(own.kind is Kind.DOMINANCE for own in factors))

    def coded(
        self, names: pd.Index, dosage: np.ndarray, relatives: Relatives | None = None
    ) -> Lines:
        """Any lines, with their scores on the components that were removed from these. Those with
        no calls are derived from their `relatives`, by default through the model's pedigree."""
        if relatives is None and self.genotypes.pedigree is not None:
            relatives = self.relatives
        if derived := relatives.among(names, dosage) if relatives else None:
            dosage = derived.filled(dosage)
        return Lines(names, dosage, self.coding.scores(dosage), derived)

    def kernel(self, term: Term) -> Kernel:
        """The kernel of a term with no parameters, among these lines."""
        if term.identity not in self._kernels:
            if self.low_rank and isinstance(term, Additive):
                kernel: Kernel = LowRankKernel(self._features(term), term.nugget)
            else:
                kernel = term.kernel_for(self.pairs)
            self._kernels[term.identity] = kernel
        return self._kernels[term.identity]

    def _features(self, term: Additive) -> np.ndarray:
        """A term's F. If the genotypes are `huge`, it is held in single precision."""
        if not self.huge:
            return term.features(self.sets, self.own)
        own, found = self.own, np.empty((len(self.lines), len(self.coding.columns)), np.float32)
        for rows in chunks(np.arange(len(found))):
            some = Lines(own.names[rows], own.dosage[rows], own.scores[rows])
            found[rows] = term.features(self.sets, some)
        return found

    @property
    def kernels(self) -> dict[str, Kernel]:
        """Those of the preset's terms, by name."""
        return {term.name: self.kernel(term) for term in self.terms}

    def uncalled(
        self, terms: Iterable[Term], centre: np.ndarray, lines: Lines | None = None
    ) -> dict[str, np.ndarray]:
        """By term: what the missing calls of `lines` (default: these) add to their variance, over
        σ². `centre` averages over the phenotyped lines."""
        if lines is None and self._complete:
            return {}
        some = lines or self.own

        def share(markers: MarkerSet) -> np.ndarray:
            usual = centre @ self.own.call_rates(self.sets, markers)
            return unknown_share(some.call_rates(self.sets, markers), usual)

        added = self._added_by(share, terms, some)
        return {name: np.maximum(own, 0) for name, own in added.items()}

    def excess(
        self, terms: Iterable[Term], centre: np.ndarray, lines: Lines | None = None
    ) -> dict[str, np.ndarray]:
        """As `uncalled`, the part of each line's variance that is only noise from missing calls.
        A line with less noise than the phenotyped lines have on average has less excess."""
        if self._complete:
            return {}
        some = lines or self.own

        def share(_: MarkerSet) -> np.ndarray:
            rates, fitted = (each.call_rates(self.sets, ALL) for each in (some, self.own))
            if (key := centre.tobytes()) not in self._excess:
                self._excess[key] = excess_share(
                    self.genotypes.dosage, np.flatnonzero(centre), self.coding, 1 - centre @ fitted
                )
            usual = max(centre @ (fitted * (1 - fitted)), 1e-30)
            return -self._excess[key] * np.minimum(rates * (1 - rates) / usual, 1)

        return {name: -own for name, own in self._added_by(share, terms, some).items()}

    def _added_by(
        self, share: Callable[[MarkerSet], np.ndarray], terms: Iterable[Term], lines: Lines
    ) -> dict[str, np.ndarray]:
        """By term: how the lines' variances change if each gains a `share` of the markers'."""
        called, whole = Pairs(self.sets, lines), Pairs(self.sets, lines, unknown=share)
        return {
            term.name: whole.covariance(term) - called.covariance(term)
            for term in terms
            if (term.genetic or term.per_environment) and not term.priors
        }

    @cached_property
    def _complete(self) -> bool:
        return not np.isnan(self.own.dosage.sum())

    @cached_property
    def fixed_names(self) -> dict[str, str]:
        """The fixed effects that belong to a line, each with the term that it is part of."""
        structure = [f"PC{k}" for k in self._spec.pcs]
        structure += [f"{name}^2" for name in structure if self._spec.squared_pcs]
        markers = self.genotypes.markers.index[self.fixed.columns]
        names = dict.fromkeys(structure, "structure") | dict.fromkeys(markers, "fixed_markers")
        return names | {name: name for term in self._every for name in term.fixed_effects}

    def fixed_columns(self, lines: Lines | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The values of those effects in `lines` (default: these), and the variance of each that
        was not called."""
        lines = lines or self.own
        dosage, scores = lines.dosage, lines.scores
        structure = np.hstack([scores, scores**2]) if self._spec.squared_pcs else scores
        uncalled = np.isnan(dosage[:, self.fixed.columns]) * self.fixed.variance
        if lines.derived:
            uncalled += np.outer(lines.derived.variances, self.fixed.variance)
        of_terms = np.hstack(
            [scores[:, :0], *(t.fixed_columns(self.sets, lines) for t in self._every)]
        )
        columns = np.hstack([structure, self.fixed.centred(dosage, self.fixed.places), of_terms])
        return columns, np.hstack([np.zeros_like(structure), uncalled, np.zeros_like(of_terms)])


def _find_markers(names: tuple[str, ...], known: pd.Index) -> np.ndarray:
    if not names:
        return np.empty(0, int)
    matches = match_names(names, known)
    if not matches.found.all():
        raise unknown("marker", names[int(np.argmin(matches.found))], known)
    if len(set(matches.index)) < len(names):
        raise InputError(f"A fixed marker is named twice in {', '.join(names)}.")
    return matches.index
