import numpy as np
import pytest

from bayesgp.linalg.packed import Packed, square_root


@pytest.mark.parametrize("n", [1, 2, 5, 6, 33, 64, 301, 530])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-11), (np.float32, 1e-4)])
def test_packed_operations_match_full_matrices(n, dtype, tolerance):
    rng = np.random.default_rng(n)
    half, right = rng.normal(size=(n, n)), rng.normal(size=(7, n))
    V, packed = half @ half.T / n + np.eye(n), Packed(n)
    stored = packed.pack(V.astype(dtype))

    def close(found, expected):
        np.testing.assert_allclose(found, expected, atol=tolerance, rtol=tolerance)

    close(packed.unpack(stored), V)
    close(stored[packed.diagonal], np.diag(V))
    close(packed.times(stored, right[0]), V @ right[0])
    close(packed.traces(stored[None], stored), [np.trace(V @ V)])
    close(packed.factorise(stored), np.linalg.slogdet(V)[1])
    for rows in (right[:1], right):
        close(packed.whiten(stored, rows), np.linalg.solve(np.linalg.cholesky(V), rows.T).T)
        close(packed.solve(stored, rows), np.linalg.solve(V, rows.T).T)
    inverse = packed.inverse(stored)
    packed.subtract_outer(inverse, right)
    close(packed.unpack(inverse), np.linalg.inv(V) - right.T @ right)


@pytest.mark.parametrize("place", [0, 200, 399])
def test_an_indefinite_matrix_is_refused(place):
    matrix, packed = np.eye(400), Packed(400)
    matrix[place, place] = -1
    with pytest.raises(np.linalg.LinAlgError):
        packed.factorise(packed.pack(matrix))


@pytest.mark.parametrize("rank", [3, 19, 40])
def test_square_root_of_any_rank(rank):
    half = np.random.default_rng(rank).normal(size=(20, rank))
    root, basis = square_root(half @ half.T)
    assert root.shape == (20, min(rank, 20))
    np.testing.assert_allclose(root @ root.T, half @ half.T, atol=1e-9)
    assert not np.triu(root[basis], 1).any()


def test_the_largest_order_is_indexed_rightly_and_a_larger_one_refused():
    packed = Packed(65_535)
    last = np.array([65_534], np.int32)
    assert packed.place(last, last)[0] == packed.diagonal[-1]
    assert len(np.unique(packed.diagonal)) == 65_535
    assert 0 <= packed.diagonal.min() < packed.diagonal.max() < min(packed.size, 2**31)
    with pytest.raises(ValueError, match="limit is 65,535"):
        Packed(65_536)
