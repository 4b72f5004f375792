import pytest

from bayesgp.errors import InputError
from bayesgp.io.partitions import with_partition
from tests.cases import population


@pytest.mark.parametrize(
    "text",
    [
        "id,class\nS1A_1,near génes\nS1A_2,near génes\n",
        "Set;Marker\nnear génes;S1A_1\nnear génes;S1A_2\n",
        "marker,remarks,set\nS1A_1,,near\xa0génes\nS1A_2,checked,near ge\u0301nes\n",
    ],
)
def test_a_partition_as_people_save_it(text, tmp_path):
    (tmp_path / "sets.csv").write_text(text, encoding="utf-8")
    found, _ = with_partition(population().dataset().genotypes, tmp_path / "sets.csv")
    assert found.markers["partition"][:3].tolist() == ["near génes", "near génes", ""]


@pytest.mark.parametrize("text", ["marker,set\n", "marker,a,b\nS1A_1,x,y\n", "marker\nS1A_1\n"])
def test_a_partition_without_its_sets_is_refused(text, tmp_path):
    (tmp_path / "sets.csv").write_text(text)
    with pytest.raises(InputError, match="two columns, marker and set"):
        with_partition(population().dataset().genotypes, tmp_path / "sets.csv")
