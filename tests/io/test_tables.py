import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from bayesgp.errors import InputError
from bayesgp.io.matrices import read_matrix
from bayesgp.io.names import match_names
from bayesgp.io.numbers import to_numbers
from bayesgp.io.read_genotypes import read_genotypes
from bayesgp.io.tables import read_names, read_table
from bayesgp.io.writing import write_matrix, write_table

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=80)
texts = st.text("aé1 ,;\t\"'=+-@#*.", min_size=1, max_size=6).map(str.strip).filter(bool)
floats = st.floats(allow_infinity=False)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "t.csv"


@seeded
@given(st.lists(st.tuples(texts, floats, texts | st.just("")), min_size=1, max_size=6))
def test_a_written_table_reads_back_and_holds_no_formula(path, rows):
    frame = pd.DataFrame(rows, columns=["line", "=mean", "note"])
    write_table(frame, path)
    back = read_table(path)
    assert back.columns.tolist() == frame.columns.tolist()
    assert back[["line", "note"]].to_numpy().tolist() == frame[["line", "note"]].to_numpy().tolist()
    assert_array_equal(to_numbers(back["=mean"]), frame["=mean"])
    with path.open(encoding="utf-8", newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    for cell in cells:
        assert not cell.startswith(("=", "+", "@"))
        assert not cell.startswith("-") or float(cell) <= 0


@seeded
@given(st.lists(texts, min_size=1, max_size=5, unique=True), st.integers(0, 99))
def test_written_genotypes_read_back(path, names, seed):
    dosage = np.random.default_rng(seed).uniform(0, 2, (len(names), len(names))).astype("f4")
    dosage[dosage < 0.3], dosage[0, 0] = np.nan, 2
    write_matrix(dosage, pd.Index(names), pd.Index(names), path)
    back = read_genotypes(path)
    assert back.lines.tolist() == back.markers.index.tolist() == names
    assert_array_equal(back.dosage, dosage)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "2", "1,234", "n/a"], [1.5, 2, 1.234, np.nan]),
        (["1,234.5", "2,000", "."], [1234.5, 2000, np.nan]),
        (["1.234,5", "−3", "1 200,5"], [1234.5, -3, 1200.5]),
        (["5%", "7.5 %", "NA"], [5, 7.5, np.nan]),
        (["1e3", "+2", ".5"], [1000, 2, 0.5]),
    ],
)
def test_numbers_as_typed(cells, expected):
    assert_array_equal(to_numbers(pd.Series(cells)), expected)


@pytest.mark.parametrize("cells", [["3", "1,234"], ["1,5", "1.234"], ["1", "inf"], ["1", "1e999"]])
def test_unclear_numbers_are_refused(cells):
    with pytest.raises(InputError, match=f"Row 1, column 'y': '{cells[1]}'"):
        to_numbers(pd.Series(cells, name="y"))


@pytest.mark.parametrize(
    "text",
    ["line\nNA\nLCS Shine\n007\n", "NA\nLCS Shine\n\n007\nNA", "n;Line\n1;NA\n2;LCS Shine\n3;007"],
)
def test_lists_of_names(path, text):
    path.write_text(text)
    assert read_names(path) == ["NA", "LCS Shine", "007"]


def test_matrices(path):
    path.write_text(",b,007\n007,0.1,2e7\nb,1,0.1\n")
    matrix = read_matrix(path)
    assert matrix.index.tolist() == matrix.columns.tolist() == ["007", "b"]
    assert_array_equal(matrix, [[2e7, 0.1], [0.1, 1]])
    assert read_matrix(matrix).equals(matrix)
    for text, message in [(",a,b\na,1,x\nb,0,1", "'x' is not"), (",a,c\na,1,0\nb,0,1", "name: b")]:
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            read_matrix(path)


def test_unreadable_files_name_the_cause(path):
    path.write_bytes(bytes(range(256)))
    with pytest.raises(InputError, match="UTF-8"):
        read_table(path)
    with pytest.raises(InputError, match="does not exist"):
        read_table(path.with_name("absent.csv"))


def test_name_matching():
    known = ["USG3555", "abc", "ABC", "11-1", "7", "Piranha CL", "13955-19"]
    names = ["usg_3555", "USG3555", "ABC", "Abc", "1-11", "007", "Piranha CL+", "1395519"]
    matches = match_names(names, known)
    assert matches.index.tolist() == [0, 0, 2, -1, -1, -1, -1, 6]
    assert matches.respelled() == ("usg_3555 → USG3555", "1395519 → 13955-19")
    assert matches.unmatched()[0] == "Abc (nearest: abc / ABC)"
    assert match_names(["1-11", "11-1"], ["111"]).index.tolist() == [-1, -1]
