"""Records as people type them, the screens, and the choice of a family."""

import numpy as np
import pandas as pd
import pytest

import bayesgp as bgp
from tests.families.traits import dataset, model_of, population


def plots(**columns):
    return population().phenotypes.assign(**columns)


def model(table, trait, **options):
    return bgp.Model(dataset(table), trait, "G", **options)


def topics(model):
    return {note.topic: note for note in model.notes}


def relabelled(trait, labels):
    column = plots()[trait]
    return plots(**{trait: column.map(dict(zip(sorted(column.unique()), labels, strict=True)))})


@pytest.mark.parametrize(
    "labels",
    [
        ["R", "MR", "MS", "S"],
        ["none", "Slight", "moderate", "SEVERE"],
        ["-", "+", "++", "+++"],
        ["<5%", "5-20%", "20-50%", ">50%"],
        ["2 = fine", "4 = poor", "6 = bad", "10 = dead"],
        [0, 2.5, 40, 99],
    ],
)
def test_ordered_labels_are_the_same_classes(labels):
    own = model(relabelled("ordinal", labels), "ordinal", family="ordinal")
    assert own.spec.classes == tuple(map(str, labels))
    np.testing.assert_array_equal(own.family.observed, model_of("ordinal").family.observed)


def test_other_labels_need_their_order():
    order = ["white", "amber", "red", "purple"]
    table, plain = relabelled("ordinal", order), model_of("ordinal").family.observed
    with pytest.raises(bgp.InputError, match=r"order of the labels.*amber, purple.*--classes"):
        model(table, "ordinal", family="ordinal")
    unused = model(table, "ordinal", family="ordinal", classes="White,amber,pink,red,purple,black")
    np.testing.assert_array_equal(unused.family.observed, plain + (plain > 1))
    table["ordinal"] = pd.Categorical(table["ordinal"], order, ordered=True)
    np.testing.assert_array_equal(model(table, "ordinal", family="ordinal").family.observed, plain)


@pytest.mark.parametrize("labels", [(0, 1), (1, 2), ("no", "Yes"), (False, True), ("R", "S")])
def test_two_values_are_binary_by_default_and_gaussian_under_reml(labels):
    own = model(relabelled("binary", labels), "binary")
    assert own.spec.family == "binary"
    assert "assumed family" in topics(own)
    np.testing.assert_array_equal(own.family.observed, model_of("binary").family.observed)
    gaussian = model(plots(), "binary", family="gaussian")
    np.testing.assert_allclose(own.reml().estimates, gaussian.reml().estimates)
    assert {"assumed family", "better family"} & topics(own.reml()).keys() == {"better family"}
    assert "better family" not in topics(own)


def test_spellings_of_yes_and_no_are_one_class_each():
    table = relabelled("binary", ["no", "yes"])
    table.loc[::3, "binary"] = table["binary"].str[0].str.upper()
    table.loc[:3, "binary"] = ["", "NA", "-", "none"]
    own = model(table, "binary")
    assert own.spec.classes == ("no", "yes")
    assert own.y.sum() == plots()["binary"][4:].sum()
    assert len(own.y) == len(table) - 4


def test_the_family_and_the_classes_are_decided_before_any_fold():
    scores = model_of("ordinal")
    fold = scores.with_records(scores.source.take(scores.source.table["value"] < 3))
    assert fold.family.classes == ("1", "2", "3", "5")
    three = model(plots(binary=[2, *plots()["binary"][1:]]), "binary")
    assert three.with_records(three.source.take(np.arange(1, 60))).spec.family == "gaussian"


def test_counts_out_of_a_number():
    typed = model_of("binomial").family
    words = plots(binomial=plots()["binomial"].str.replace("/", " of "))
    for other in (
        model(plots(), "diseased", family="binomial", out_of="plants").family,
        model(words, "binomial", family="binomial").family,
    ):
        np.testing.assert_array_equal([other.y, other.size], [typed.y, typed.size])
    assert (typed.y.sum(), typed.size.sum()) == tuple(plots()[["diseased", "plants"]].sum())
    assert set(model(plots(), "diseased", family="binomial", out_of=30).family.size) == {30}


def test_limits_as_they_are_typed(tmp_path):
    plain, table = model_of("censored").family, plots()
    assert [(plain.side == s).sum() for s in (-1, 1)] == [
        table["censored"].str.startswith(sign).sum() for sign in "<>"
    ]
    european = table["censored"].str.replace(".", ",").str.replace("<", "≤ ")
    table.assign(censored=european).to_csv(file := tmp_path / "plots.csv", sep=";", index=False)
    words = table["censored"].replace({"<2.5": "ND", ">4.5": "never\xa0headed"})
    numbers = table["censored"].replace({"<2.5": "0", ">4.5": "4.5"})
    limits = {"lower_limit": 2.5, "upper_limit": 4.5}
    for source, options in [(file, {}), *((plots(censored=c), limits) for c in (words, numbers))]:
        own = model(source, "censored", family="censored", **options).family
        np.testing.assert_array_equal([own.y, own.side], [plain.y, plain.side])


def test_a_plot_that_never_headed_is_later_than_the_last_of_its_trial():
    days = (plots()["grain_yield"] * 2).round()
    table = plots(heading=days.astype(object))
    table.loc[[0, 59], "heading"], table.loc[1, "heading"] = ["DNH", "not headed"], "nd"
    own = model(table, "heading", family="censored")
    late = own.records.table[own.family.side > 0].sort_values("row")
    latest = days.drop([0, 1, 59]).groupby(table["environment"]).max()
    assert late["value"].tolist() == latest.tolist()
    assert "ND was read as missing in 1 cell" in topics(own)["missing"].message


def test_the_screens_leave_scores_counts_and_outliers_alone():
    first = plots()["environment"] == "E1"
    for family, values in {
        "binary": plots()["binary"].mask(first, 0),
        "ordinal": plots()["ordinal"].mask(first, 1),
        "negative_binomial": np.r_[0, 900, 100 + np.arange(58)],
        "student_t": np.r_[5000, plots()["student_t"][1:]],
        "censored": plots()["censored"].mask(first, "<0.01"),
    }.items():
        assert len(model(plots(y=values), "y", family=family).y) == 60
        if family != "censored":
            assert len(model(plots(y=values), "y", family="gaussian").y) < 60
    typo = model(plots(y=np.r_[5000, plots()["student_t"][1:]]), "y", family="student_t")
    assert typo.prior_scale == pytest.approx(model_of("student_t").prior_scale, rel=0.1)


def test_scores_of_one_plot_are_not_averaged():
    table = plots(plot=np.arange(60))
    twice = pd.concat([table, table.assign(ordinal=5 - table["ordinal"] // 2)]).assign(
        plant=[1] * 60 + [2] * 60
    )
    assert len(model(twice, "ordinal", family="gaussian").y) == 60
    assert sorted(model(twice, "ordinal", family="ordinal").y) == sorted(twice["ordinal"])


def test_notes_name_a_better_family():
    assert "--family ordinal" in topics(model(plots(), "ordinal"))["better family"].message
    assert "better family" not in topics(model(plots(), "ordinal", family="gaussian"))
    for family, expected in (("student_t", True), ("gaussian", False)):
        sim = bgp.simulate(150, 42, family=family, error_spread=0.7, qtl=20)
        note = topics(bgp.Model(sim.dataset(), "grain_yield", "G")).get("better family")
        assert ("student_t" in str(note)) == expected


@pytest.mark.parametrize(
    ("trait", "cell", "options", "message"),
    [
        ("censored", "<2", {}, "'<2' is not a number.*--family censored"),
        ("binomial", "1/9", {}, "--family binomial"),
        ("ordinal", "3x", {"family": "ordinal"}, "row 1.*'3x' is not a number"),
        ("ordinal", 4, {"family": "ordinal", "classes": "1,2,3,5"}, "row 1: 4 is not among"),
        ("ordinal", 1, {"family": "binary"}, "takes 2 classes, not 4"),
        ("ordinal", 1, {"family": "ordinal", "classes": "1,2,2,3,5"}, "twice"),
        ("ordinal", 1, {"family": "ordinl"}, "Did you mean 'ordinal'"),
        ("ordinal", 1, {"exposure": "area"}, "exposure needs the family negative_binomial"),
        ("ordinal", 1, {"family": "ordinal", "prior_scale": 2}, "no total variance"),
        ("binary", 1, {"residual_by_environment": True}, "holds the residual variance at 1"),
        ("binomial", "12/10", {"family": "binomial"}, "row 1: 12 is more than"),
        ("binomial", "3-Oct", {"family": "binomial"}, "'3-Oct' is a date"),
        ("binomial", "3", {"family": "binomial"}, "does not say out of how many"),
        ("diseased", 0.35, {"family": "binomial", "out_of": 30}, "0.35 is not a count"),
        ("diseased", -2, {"family": "negative_binomial"}, "-2 is not a count"),
        ("censored", "<low", {"family": "censored"}, "'<low' is not a number"),
        ("student_t", 1, {"family": "censored", "lower_limit": 99}, "Every record"),
    ],
)
def test_refusals(trait, cell, options, message):
    with pytest.raises(bgp.InputError, match=message):
        model(plots(**{trait: [cell, *plots()[trait][1:]]}), trait, **options)


def test_qc_keeps_typed_cells_and_screens_only_measurements(tmp_path):
    sim, traits = population(), ["ordinal", "binomial", "censored"]
    table = relabelled("ordinal", ["none", "slight", "moderate", "severe"])
    table = table[["line", "environment", *traits]]
    measured = table.index[table["censored"].str.match(r"\d")]
    table.loc[measured[0], "censored"], table.loc[59, "line"] = "744", "stranger"
    cleaned = bgp.qc(sim.genotypes, table, preset="none")
    removed = cleaned.removed.set_index("reason")
    assert sorted(removed.loc["line not genotyped", "trait"]) == sorted(traits)
    assert removed.drop("line not genotyped")["value"].tolist() == [744]
    cleaned.save(tmp_path / "clean", report=False)
    for family in traits:
        given, written = (
            model(source, family, family=family)
            for source in (table, tmp_path / "clean" / "phenotypes.csv")
        )
        pd.testing.assert_series_equal(written.y, given.y)
        assert str(written.family) == str(given.family)


def test_another_traits_labels_are_not_taken_for_trials():
    table = relabelled("ordinal", ["R", "MR", "MS", "S"])[["line", "grain_yield", "ordinal"]]
    own = model(table, "grain_yield")
    assert own.layout.environments == [""]
    assert "unused column" not in topics(own)
