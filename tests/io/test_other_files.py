"""Further files of the kinds that breeders have give the clean file's records."""

import doctest

import numpy as np
import pandas as pd
import pytest

import bayesgp as bgp
from bayesgp.errors import InputError
from bayesgp.io.numbers import to_numbers
from bayesgp.io.read_genotypes import read_genotypes
from tests.data.trials import by_trial, records_of, trials

PLOTS = trials()
NAMED = PLOTS[["line", "environment", "rep", "y"]]
LAST = NAMED[180:]
FILES = {
    "test site": PLOTS.drop(columns="environment").rename(columns={"location": "Test Site"}),
    "german": PLOTS.drop(columns="environment").rename(columns={"year": "Jahr", "location": "Ort"}),
    "numbered trials": NAMED.assign(Occ=NAMED.index // 60 + 101).drop(columns="environment"),
    "running number": pd.concat([NAMED, LAST]).assign(No=range(300)),
    "renamed copy": pd.concat([NAMED, LAST.assign(environment="Gent_2023")]),
}


@pytest.mark.parametrize("name", FILES)
def test_the_trials_are_the_clean_ones(name):
    assert by_trial(records_of(FILES[name])) == by_trial(records_of(NAMED))


def test_another_trait_is_not_taken_for_the_trials():
    table = PLOTS[["line", "y"]].assign(height=(PLOTS["y"] * 4).round()).sort_values("height")
    assert set(records_of(table).table["environment"]) == {""}


def test_the_plants_of_a_replicate_are_one_plot():
    plants = pd.concat(NAMED.assign(Plant=k, y=NAMED["y"] + k - 2) for k in (1, 2, 3))
    assert records_of(plants).table["value"].tolist() == pytest.approx(NAMED["y"].tolist())
    with_checks = pd.concat([NAMED, NAMED[:2].assign(y=3)]).assign(spike_number=40)
    assert len(records_of(with_checks)) == 242


def test_minus_one_is_missing_in_a_measured_trait_only():
    coded = NAMED.assign(y=NAMED["y"].mask(NAMED.index < 40, -1))
    assert by_trial(records_of(coded)) == by_trial(records_of(NAMED[40:]))
    for values in (np.tile([-1, 1, 2], 80), coded["y"].mask(NAMED.index == 99, -0.4)):
        assert len(records_of(NAMED.assign(y=values))) == 240


def test_a_breedbase_download(tmp_path):
    trait = "Grain yield - kg/ha|CO_321:0001218"
    table = PLOTS.set_axis(
        ["germplasmName", "studyName", "studyYear", "locationName", "replicate", trait], axis=1
    ).assign(studyDbId=PLOTS.index // 60, observationLevel="plot", plotNumber=PLOTS.index % 60)
    titles = '"Date of Download: 2024-01-05"\n"Search Parameters: Data Level:plot"\n\n'
    (tmp_path / "trials.csv").write_text(titles + table.to_csv(index=False))
    for name in ("grain_yield", "CO_321:0001218"):
        records = bgp.read_phenotypes(tmp_path / "trials.csv").records(name)
        assert by_trial(records) == by_trial(records_of(NAMED))


def test_silico_dart_is_presence_and_absence(tmp_path):
    rows = ["*,*,*,p1,p1,p1", "CloneID,AlleleSequence,Reproducibility,a,b,c"]
    (tmp_path / "dart.csv").write_text("\n".join([*rows, "11,ACGT,1,0,1,-", "12,TTGA,0.98,1,1,0"]))
    got = read_genotypes(tmp_path / "dart.csv")
    assert (got.lines.tolist(), got.markers.index.tolist()) == (list("abc"), ["11", "12"])
    np.testing.assert_array_equal(got.dosage, [[0, 2], [2, 2], [np.nan, 0]])


def test_digits_of_other_scripts_are_read_or_refused():
    assert to_numbers(pd.Series(["５．１７", "１2.5", "－３", "4"])).tolist() == [5.17, 12.5, -3, 4]
    calls = pd.DataFrame({"line": list("abc"), "m1": ["２", "0", "1"]})
    assert read_genotypes(calls).dosage.ravel().tolist() == [2, 0, 1]
    for cell in ("٣", "٣,٥", "5²"):
        with pytest.raises(InputError, match="is not a number"):
            to_numbers(pd.Series([cell, "4"]))


@pytest.mark.parametrize("form", ["P1_A07_{}", "a55_{}_DNA3", "{}|x99", "{}.fastq.gz"])
def test_a_line_is_found_among_a_lab_s_fields(form):
    lines = [f"KS_{k}-1" for k in range(8)]
    calls = pd.DataFrame(np.eye(8) * 2, [form.format(line) for line in lines]).add_prefix("m")
    assert read_genotypes(calls, known_lines=lines[:6]).lines.tolist() == lines


@pytest.mark.parametrize("name", ["Dataset", "read_genotypes", "read_phenotypes", "qc", "simulate"])
def test_the_docstring_s_example_runs(name):
    example = doctest.DocTestParser().get_doctest(getattr(bgp, name).__doc__, {}, name, None, 0)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted
    assert not result.failed
