"""A fixed covariance matrix of the user's own."""

import numpy as np

from bayesgp.io.matrices import checked_covariance, read_matrix
from bayesgp.io.tables import Source
from bayesgp.linalg.kernel import Kernel
from bayesgp.terms.kind import Kind
from bayesgp.terms.pairs import Pairs
from bayesgp.terms.term import Term


class Matrix(Term):
    """The term `name`, with a given K, such as a pedigree's relationships.

    Parameters
    ----------
    matrix
        A DataFrame or file with line names on both axes. It must cover the genotyped lines, and
        the term predicts any others that it covers.
    additive
        Whether it counts toward the additive value. Either way it counts toward the total.
    """

    def __init__(self, name: str, matrix: Source, additive: bool = True) -> None:
        super().__init__(name, Kind.ADDITIVE if additive else Kind.EPISTATIC)
        self.table = read_matrix(matrix)
        self.arguments = (name, self.table, additive), {}  # the numbers, not a file's name

    def covariance(self, pairs: Pairs) -> np.ndarray:
        return pairs.entries(self.table.to_numpy(float), self.table.index, self.name)

    def kernel_for(self, pairs: Pairs) -> Kernel:
        return Kernel(checked_covariance(self.covariance(pairs), self.name))
