"""Additive terms, from markers."""

import numpy as np

from bayesgp.data.marker_sets import ALL, MarkerSets
from bayesgp.terms.kind import Kind
from bayesgp.terms.pairs import Lines, Pairs
from bayesgp.terms.term import Term


class Additive(Term):
    """Genomic relationships: K = WW'/c + 0.01 I, with W = M - 2p and c = Σ 2p(1 - p).

    Parameters
    ----------
    label
        Use only the markers with this label, such as the subgenome "A". Default: all, named "G".
    by
        Where the labels are: "subgenome", "chromosome", homoeologous "group", or a map's column.
    corrected
        Whether the components that `pcs` names are taken out of W.

    Examples
    --------
    >>> Additive("3B", by="chromosome")
    <Additive term '3B': additive>
    """

    nugget = 0.01

    def __init__(self, label: str = "", by: str = "subgenome", corrected: bool = True) -> None:
        super().__init__(label or "G", Kind.ADDITIVE)
        self.markers, self.corrected = (by, label) if label else ALL, corrected
        self.identity = type(self), self.markers, corrected

    def divisor(self, sets: MarkerSets) -> float:
        """c, by which WW' is divided."""
        return sets.coding.scale(sets[self.markers])

    def covariance(self, pairs: Pairs) -> np.ndarray:
        products = pairs.products(self.markers, corrected=self.corrected, rough=self.nugget > 0)
        products /= self.divisor(pairs.sets)
        return pairs.with_nugget(products, self.nugget)

    def squared(self, pairs: Pairs) -> np.ndarray:
        """K∘K - (W∘W)(W∘W)'/c², which leaves out each marker's pairing with itself."""
        own = pairs.products(self.markers, 2, self.corrected) / self.divisor(pairs.sets) ** 2
        return pairs.covariance(self) ** 2 - own

    def scores(self, sets: MarkerSets, lines: Lines) -> np.ndarray:
        """W for some lines."""
        structure = lines.scores if self.corrected else None
        return sets.coding.centred(lines.dosage, sets[self.markers], structure)

    def features(self, sets: MarkerSets, lines: Lines) -> np.ndarray:
        """F for some lines, where K = FF' + nugget I."""
        scores = self.scores(sets, lines)
        scores /= np.sqrt(self.divisor(sets))
        return scores


class Ridge(Additive):
    """Ridge regression on all markers, whose effects are N(0, σ² I): K = WW'."""

    nugget = 0.0

    def __init__(self) -> None:
        super().__init__()
        self.name = "marker"

    def divisor(self, sets: MarkerSets) -> float:
        return 1.0
