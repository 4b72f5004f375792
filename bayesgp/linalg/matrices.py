"""Small operations on design matrices and their cross-products."""

import numpy as np
from scipy import sparse


def indicator(group: np.ndarray, weight: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """The matrix that sums weighted items into their groups."""
    return sparse.csr_array((weight, (group, np.arange(len(group)))), shape=shape)


def members_of(group: np.ndarray) -> sparse.csr_array:
    """The matrix that sums items into their groups, given each one's `group` from 0."""
    return indicator(group, np.ones(len(group)), (group.max() + 1, len(group)))


def independent_columns(products: np.ndarray, size: np.ndarray) -> list[int]:
    """The columns, taken in order, that the earlier ones do not explain, given X'X."""
    left, keep = products.copy(), []
    for j in range(len(left)):
        if left[j, j] > 1e-9 * size[j]:
            keep.append(j)
            left[j + 1 :, j + 1 :] -= np.outer(left[j + 1 :, j], left[j, j + 1 :]) / left[j, j]
    return keep


def root_rows(products: np.ndarray) -> np.ndarray:
    """At least one row, with the given cross-products."""
    used = np.flatnonzero(np.diag(products) > 1e-20)
    values, vectors = np.linalg.eigh(products[np.ix_(used, used)])
    keep = values > 1e-14 * values.max(initial=0)
    rows = np.zeros((max(1, keep.sum()), len(products)))
    rows[: keep.sum(), used] = (vectors[:, keep] * np.sqrt(values[keep])).T
    return rows
