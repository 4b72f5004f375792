"""Epistasis from standardised markers."""

import numpy as np

from bayesgp.data.marker_sets import ALL
from bayesgp.terms.additive import Additive
from bayesgp.terms.gaussian import Correlation
from bayesgp.terms.kind import Kind
from bayesgp.terms.pairs import Pairs
from bayesgp.terms.term import Term


class _Standardised(Term):
    """Genomic relationships in which every marker has about the same variance."""

    def __init__(self, corrected: bool) -> None:
        super().__init__("standardised", Kind.ADDITIVE)
        self._corrected = corrected

    def covariance(self, pairs: Pairs) -> np.ndarray:
        coding = pairs.sets.coding
        products = pairs.products(ALL, corrected=self._corrected, standardised=True)
        return pairs.with_nugget(products / (coding.variance @ coding.evening), Additive.nugget)


class Kin(Term):
    """Interactions between pairs of markers, weighted toward rare alleles: K = r², where r is two
    lines' correlation over standardised markers.

    A rare allele that two lines share is a better sign of kinship than a common one. Unlike in
    `GxG`, each line has a variance of one, however unusual it is.

    Parameters
    ----------
    corrected
        As for `Additive`.

    Examples
    --------
    >>> Kin()
    <Kin term 'kin': epistatic>
    """

    keyword = "kin"

    def __init__(self, corrected: bool = True) -> None:
        super().__init__("kin", Kind.EPISTATIC)
        self._correlation = Correlation(_Standardised(corrected))

    def covariance(self, pairs: Pairs) -> np.ndarray:
        return self._correlation.covariance(pairs) ** 2
