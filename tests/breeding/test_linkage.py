import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayesgp.breeding.linkage import read_linkage
from bayesgp.io.genotypes import marker_table


def linkage(chromosomes, megabases, rate=None, **columns):
    names = map(str, range(len(chromosomes)))
    positions = np.array(megabases) * 1e6
    markers = marker_table(names, chromosome=chromosomes, position=positions, **columns)
    return read_linkage(markers, np.ones(len(markers), bool), None, rate)


@pytest.mark.parametrize(("first", "second"), [("chr1A_part1", "chr1A_part2"), ("1AS", "1AL")])
@pytest.mark.parametrize("start", [0, 400])
def test_parts_of_a_chromosome_lie_end_to_end(first, second, start):
    got = linkage([second, second, first, first, "1B"], [start + 1, start + 99, 2, 400, 7], rate=1)
    assert got.chromosome.tolist() == [0, 0, 0, 0, 1]
    assert_allclose(got.morgans, [4.01, 4.99, 0.02, 4, 0.07])


def test_centimorgans_are_used_and_their_gaps_filled():
    got = linkage([*"111122"], [1, 10, 15, 20, 2, 10], cm=[0.0, 30, 0, 40, 0, 0])
    assert got.map_unit == "cM"
    assert_allclose(got.morgans, [0, 0.3, 0.35, 0.4, 0.04, 0.2])
