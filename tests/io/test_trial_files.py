"""Environments, plots and several files: each form of the data gives the clean file's records."""

import numpy as np
import pandas as pd
import pytest

import bayesgp as bgp
from bayesgp.cli.app import run
from bayesgp.errors import InputError
from bayesgp.io.phenotypes import read_phenotypes
from tests.data.trials import by_trial, records_of, trials
from tests.io.files import items

T = trials()
CLEAN = by_trial(records_of(T))
BARE = T[["line", "rep", "y"]]
GENOTYPES = pd.DataFrame(
    np.random.default_rng(0).integers(0, 2, (30, 60)) * 2, index=T["line"].unique()
).add_prefix("m")


@pytest.mark.parametrize(
    "table",
    [
        BARE.assign(environment=T["location"], year=T["year"]),
        BARE.assign(environment=T["year"], Site=T["location"]),
        BARE.assign(trial="AYT", year=T["year"], location=T["location"].mask(T.index < 5, "LUND")),
        BARE.assign(location=T["location"], year="2021", season=T["year"].str[-1]),
        BARE.assign(trialName="Advanced", studyName=T["environment"]),
        BARE.assign(trial=T["environment"], study="Drought"),
        BARE.assign(**{"Site-Year": T["environment"]}),
        BARE.assign(Versuch=T["environment"]),
        BARE.assign(trial=T["environment"], location=[f"39.{i}; -96.5" for i in T.index]),
        T.assign(trial=np.tile(["AYT", "PYT"], 120)),
        T.assign(
            year=T["year"].mask(T.index % 2 == 0, T["year"] + ".0"), environment=T["location"]
        ),
        T.assign(observationLevel=np.tile(["plot", "Plot"], 120)),
        T.rename(columns={"y": "value"}).assign(trait=np.tile(["y", "y", "Y."], 80)),
        pd.concat([T, T[:120]]),
        pd.concat([T, T[7:9]]),
        pd.concat([T, T[:120]]).drop(columns="rep").sort_values("line"),
        pd.concat([T, T[20:45]]).drop(columns="rep"),
    ],
)
def test_forms_of_the_same_trials(table):
    assert by_trial(records_of(table)) == CLEAN


def test_every_command_has_the_same_environments():
    table = BARE.assign(environment=T["location"], year=T["year"])
    data = bgp.Dataset(GENOTYPES, table)
    names = sorted(T["environment"].unique())
    assert bgp.blues(table, "y").environments["environment"].tolist() == names
    assert bgp.Model(data, "y").design.names == [f"environment[{name}]" for name in names]
    assert set(data.records("y", "lund").table["environment"]) == {"Lund_2021", "Lund_2022"}


def test_a_stated_column_is_taken_at_its_word():
    pooled = records_of(T, environment_column="location")
    assert sorted(items(pooled, "environments")) == ["Gent", "Lund"]
    assert len(by_trial(pooled)) == 2
    assert by_trial(records_of(T, environment_column="location,year")) == CLEAN


def test_an_unused_column_is_named_until_it_is_used():
    water = np.where(T["rep"] == 1, "wet", "dry")
    table = T.drop(columns="rep").assign(water=water, y=T["y"] + (water == "wet"), noise="a")
    table["score"] = (table["y"] - table.groupby("environment")["y"].transform("min")).round()
    data = bgp.Dataset(GENOTYPES, table)
    assert items(bgp.Model(data, "y"), "unused column") == ["water"]
    assert not items(bgp.Model(data, "y", factors="Water"), "unused column")
    shuffled = BARE.assign(code=T.index // 60).sample(frac=1, random_state=0)
    assert items(records_of(shuffled), "unused column") == ["code"]


def test_a_class_of_lines_does_not_become_the_environment():
    table = T[:60][["line", "y"]]
    table["kind"] = np.where(table.groupby("line")["y"].transform("mean") > 3, "good", "poor")
    assert set(records_of(table).table["environment"]) == {""}


def test_replicates_and_blocks_nest_within_the_trial():
    table = T.assign(block=np.tile(np.arange(30) // 10, 8))
    for factors, keys in (("rep", ["rep"]), ("rep,block", ["rep", "block"])):
        model = bgp.Model(bgp.Dataset(GENOTYPES, table), "y", factors=factors)
        fitted = model.records.table
        means = fitted.groupby(["environment", *keys])["value"].transform("mean")
        assert model.residuals * np.sqrt(model.variance_unit) == pytest.approx(
            (fitted["value"] - means).to_numpy(), abs=1e-8
        )


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kept", [["line", "environment"], ["line", "environment", "rep"]])
def test_scores_that_agree_by_chance_are_not_copies(seed, kept):
    random = np.random.default_rng(seed)
    scores = np.tile(random.integers(0, 9, 30), 8) + (random.random(240) < 0.2)
    assert len(records_of(T[kept].assign(y=scores))) == 240


def test_repeated_measurements_are_not_replicates():
    plots = T[:30].assign(plot=range(30))
    days = ["2024-04-02", "2024-04-20", "2024-05-09"]
    book = pd.concat(
        plots.assign(timestamp=f"{day} 10:00:00", y=plots["y"] * k) for k, day in enumerate(days, 1)
    )
    for table in (book, book.drop(columns=["plot", "rep"])):
        with pytest.raises(InputError, match=", ".join(days) + ".*--date"):
            records_of(table)
    for date, k in (("first", 1), (days[1], 2), ("last", 3)):
        assert records_of(book, date=date).table["value"].tolist() == (plots["y"] * k).tolist()
    plants = records_of(book.drop(columns="timestamp").assign(plant=np.repeat([1, 2, 3], 30)))
    assert plants.table["value"].to_numpy() == pytest.approx(2 * plots["y"].to_numpy())
    harvested_by_replicate = T.assign(date=np.where(T["rep"] == 1, days[0], days[1]))
    assert by_trial(records_of(harvested_by_replicate)) == CLEAN


@pytest.mark.parametrize("mark", ["#DIV/0!", "#VALUE!", "9999", "-999", "999.9"])
def test_error_cells_and_codes_are_missing_even_where_they_repeat(mark):
    lost = (T["line"] == "L3") | (T.index % 11 == 0)
    marked = T.assign(y=T["y"].astype("str").mask(lost, mark))
    assert by_trial(records_of(marked)) == by_trial(records_of(T[~lost]))


def test_points_that_may_mark_thousands_are_refused():
    cells = (T["y"] * 300).map("{:,.0f}".format).str.replace(",", ".")
    with pytest.raises(InputError, match="thousands mark"):
        records_of(T.assign(y=cells))


def long(table):
    return table.rename(columns={"y": "value"}).assign(trait="Y")


@pytest.mark.parametrize(
    "files",
    [
        {"a": T[:100], "b": T[100:].rename(columns={"line": "Genotype", "y": "Y"})},
        {"a": T[:150], "b": long(T[150:]), "other trait": T.rename(columns={"y": "z"})},
        {"a": T[:150], "b": T[100:]},
        {"a": T, "copy of a": T},
        {name: BARE[T["environment"] == name] for name in T["environment"]},
        {site: T[T["location"] == site][["line", "year", "rep", "y"]] for site in ("Lund", "Gent")},
        {f"yield {y}": BARE.assign(site=T["location"])[T["year"] == y] for y in ("2021", "2022")},
    ],
)
def test_a_folder_of_files_is_one_data_set(files, tmp_path):
    for name, table in files.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    data = bgp.Dataset(GENOTYPES, tmp_path)
    assert by_trial(data.records("y")) == CLEAN
    assert data.records("y").table["row"].is_unique
    assert len({file["path"] for file in data.checksums.values()}) == len(files)
    assert by_trial(bgp.qc(GENOTYPES, tmp_path, traits="y").dataset().records("y")) == CLEAN


def test_files_that_split_one_trial_or_contradict_each_other():
    means = BARE[:30][["line", "y"]]
    assert by_trial(records_of([means[:9], means[9:]])) == by_trial(records_of(means))
    with pytest.raises(InputError, match=r"different values.*Lund_2021"):
        records_of([T[:60], T[:60].assign(y=T["y"] + 0.1)])
    with pytest.raises(InputError, match="Unknown trait 'x'"):
        read_phenotypes([T[:60], T[60:]]).records("x")


def test_the_option_repeats_and_a_blues_folder_is_still_stage_one(tmp_path):
    T[:120].to_csv(first := tmp_path / "a.csv", index=False)
    T[120:].to_csv(second := tmp_path / "b.csv", index=False)
    files = ["--phenotypes", str(first), "--phenotypes", str(second)]
    assert run(["blues", *files, "--trait", "y", "--out", f"{tmp_path}/out", "--no-report"]) == 0
    data = bgp.Dataset(GENOTYPES, [tmp_path / "out"])
    assert data.error_covariance.shape == (30, 30)
    expected = bgp.blues(T, "y").blues["blue"].to_numpy()
    assert data.records("y").table["value"].to_numpy() == pytest.approx(expected)
    with pytest.raises(InputError, match="cannot be joined"):
        bgp.Dataset(GENOTYPES, [tmp_path / "out", first])


@pytest.mark.parametrize(
    "form",
    [
        "{}:C1ABCACXX:1:250000",
        "{0}_{0}",
        "0_{}",
        "/data/run1/{}.sorted.bam",
        "{}_S12_L001.bam",
        "{}_P1_A07",
    ],
)
def test_results_carry_the_lines_names(form):
    data = bgp.Dataset(GENOTYPES.rename(index=form.format), T)
    assert data.genotypes.lines.tolist() == GENOTYPES.index.tolist()
    assert by_trial(data.records("y")) == CLEAN
    as_the_lab_writes = T.assign(line=T["line"].map(form.format))
    data = bgp.Dataset(GENOTYPES.rename(index=form.format), as_the_lab_writes)
    assert data.genotypes.lines[0] == form.format("L0")


def test_samples_of_one_line_merge_only_if_their_calls_agree():
    first = GENOTYPES.rename(index="{}:C1:1:1".format)
    again = GENOTYPES.loc[["L0", "L9"]].set_axis(["L0:C2:1:2", "L1:C2:1:3"])
    lines = bgp.Dataset(pd.concat([first, again]), T).genotypes.lines
    assert lines.is_unique
    assert set(lines) ^ set(GENOTYPES.index) == {"L1", "L1:C1:1:1", "L1:C2:1:3"}
    families = {name: f"{i // 10 + 1}_{i % 10 + 1}" for i, name in enumerate(GENOTYPES.index)}
    assert bgp.qc(GENOTYPES.rename(index=families)).genotypes.lines.tolist() == [*families.values()]
