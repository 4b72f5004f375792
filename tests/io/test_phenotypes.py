import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from bayesgp.data.dataset import Dataset
from bayesgp.errors import InputError
from bayesgp.io.phenotypes import read_phenotypes
from tests.io.files import items, panel


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "p.csv").write_bytes(text.encode())
        return read_phenotypes(tmp_path / "p.csv", **options)

    return read


def triples(records):
    return sorted(records.table[["line", "environment", "value"]].itertuples(False, None))


@pytest.mark.parametrize("seed", range(40))
def test_a_table_saved_any_way_gives_the_clean_records(seed, tmp_path):
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    lines = ["NA", "007", "1E5", "A, b", "None", "Åsa 2"][: random.integers(3, 7)]
    values = random.normal(5, 5, (len(lines), 3)).round(2)
    values[random.random(values.shape) < 0.2] = np.nan
    plots = [(n, f"E{j}", values[i, j]) for i, n in enumerate(lines) for j in range(3)]
    line, env = pick("line", " LINE ", "Genotype"), pick("environment", "Trial", "Study name")
    rows = pick(
        [[line, env, "Grain Yield"], *plots],
        [[env, "trait", line, "Value"], *([e, "grain_yield", n, v] for n, e, v in plots)],
        [[line, "E0", "E1", "E2"], *([n, *v] for n, v in zip(lines, values, strict=True))],
    )
    blank = pick("", "NA", ".", "-", "n/a", "#N/A", "NaN")
    rows = [[blank if cell != cell else cell for cell in row] for row in rows]
    rows.insert(random.integers(1, len(rows)), [])
    rows = pick([], [["Trial results, 2020"], []]) + rows
    frame = pd.DataFrame(
        [[*row, None, None, None, None][: len(rows[-1])] for row in rows], dtype=object
    )
    if (delimiter := pick(",", ";", "\t", "xlsx")) == "xlsx":
        frame.to_excel(path := tmp_path / "p.xlsx", header=False, index=False)
    else:
        if delimiter != ",":
            frame = frame.map(lambda c: str(c).replace(".", ",") if isinstance(c, float) else c)
        style = {"encoding": pick("utf-8", "utf-8-sig"), "lineterminator": pick("\n", "\r\n")}
        frame.to_csv(path := tmp_path / "p.csv", sep=delimiter, header=False, index=False, **style)
    got = read_phenotypes(path).records("grain_yield")
    assert triples(got) == sorted(plot for plot in plots if not np.isnan(plot[2]))


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("Environment,Trial,Year", "a"),
        ("Year,Location,Trial", "c"),
        ("Year,Location,other", "a_b"),
        ("other,Location,more", "b"),
        ("one,two,three", ""),
    ],
)
def test_where_the_environment_comes_from(read, header, expected):
    assert triples(read(f"line,{header},y\nx,a,b,c,1\n").records("y")) == [("x", expected, 1)]


def test_a_title_as_wide_as_the_table(read):
    assert triples(read("Yield trial, 2020\nline,y\n#1,3\n").records("y")) == [("#1", "", 3)]


def test_options_name_the_columns(read):
    got = read("n,who,where,y\n1,x,a,3\n", line_column="WHO", environment_column="where")
    assert triples(got.records("y")) == [("x", "a", 3)]
    text = "line,Ithaca,Aurora,Mean\nx,1,3,2\n"
    with pytest.raises(InputError, match="--environment-columns"):
        read(text).records("yield")
    got = read(text, environment_columns="all").records("yield")
    assert triples(got) == [("x", "Aurora", 3), ("x", "Ithaca", 1)]
    assert triples(read(text).records("yield", "aurora")) == [("x", "Aurora", 3)]


def test_other_columns_stay_usable(read):
    records = read("line,Row,Sowing Depth,sown,y\nx,7,2.5,early,1\n\nz,8,NA,,2\n").records("y")
    assert records.table["row"].tolist() == [2, 4]
    assert_array_equal(records.column("row"), [7, 8])
    assert_array_equal(records.column("sowing_depth"), [2.5, np.nan])
    assert records.column("sown").isna().tolist() == [False, True]
    with pytest.raises(InputError, match="row 2, column 'sown': 'early'"):
        records.numbers("sown")


def test_placeholders_and_plants_are_set_aside(read):
    text = "line,observationLevel,y\nx,plot,1\nx,plant,5\nz,plot,-999\nMean,plot,1\n"
    records = read(text).records("y")
    assert (triples(records), items(records, "missing")) == (
        [("x", "", 1)],
        ["row 5", "row 4", "row 3"],
    )
    assert len(read("line,y\nx,-9\nz,-3\n").records("y")) == 2


@pytest.mark.parametrize(
    ("text", "asked", "message"),
    [
        ("Title\nline,y\nx,1\n\nz,lodged\n", ["y"], "row 5, column 'y': 'lodged'"),
        ("line,env,yield\nx,a,1\n", ["yeild"], "Did you mean 'yield'"),
        ("line,env,y\nx,a,1\n", ["y", "b"], "Unknown environment 'b'"),
        ("line,env,y\nx,a,1\nz,,2\n", ["y"], "row 3.*environment is blank"),
        ("line,y\nx,1\n,2\n", ["y"], "row 3.*line is blank"),
        ("line,y\nx,1,5\nz,2,5\n", ["y"], "row 2 has 3 cells"),
        ("line,y,y\nx,1,5\n", ["y"], "two columns"),
        ("line,y\nx,NA\n", ["y"], "no value"),
        ("plot,y\n1,2\n", ["y"], "--line-column"),
    ],
)
def test_refusals(read, text, asked, message):
    with pytest.raises(InputError, match=message):
        read(text).records(*asked)


def test_a_workbook_with_two_tables_asks_for_the_sheet(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "p.xlsx") as book:
        for year in (2020, 2021):
            pd.DataFrame({"line": [7], "y": year}).to_excel(book, sheet_name=str(year), index=False)
    with pytest.raises(InputError, match="2020, 2021"):
        read_phenotypes(path)
    assert triples(read_phenotypes(path, sheet="2021").records("y")) == [("7", "", 2021)]


def test_dataset_joins_by_name():
    genotypes = panel().frame
    trial = pd.DataFrame({"line": ["l 3", "007", "L-30", "NA"], "y": [1, 2, 3, 4], "flat": 1})
    data = Dataset(genotypes, trial)
    records = data.records("y")
    assert triples(records) == [("007", "", 2), ("L-3", "", 1), ("NA", "", 4)]
    assert items(records, "names matched") == ["l 3 → L-3"]
    assert items(records, "names unmatched")[0].startswith("L-30 (nearest: L-3")
    with pytest.raises(InputError, match="no variation"):
        data.records("flat")
    with pytest.raises(InputError, match="No line is in both"):
        Dataset(genotypes, trial.assign(line=list("pqrs")))


@pytest.mark.parametrize(
    ("name", "skip", "asked", "header"),
    [
        ("t3_phenotypes_wide_wheat.csv", 0, "grain_yield", "Grain yield - kg/ha|CO_321:0001218"),
        (
            "breedbase_phenotype_download_cassava.csv",
            3,
            "CO_334:0000014",
            "dry yield|CO_334:0000014",
        ),
    ],
)
def test_real_downloads(shared, name, skip, asked, header):
    path = shared / "data/formats" / name
    expected = pd.read_csv(path, skiprows=skip)[["germplasmName", "studyName", header]].dropna()
    assert triples(read_phenotypes(path).records(asked)) == sorted(expected.itertuples(False, None))
