"""What the pages of decisions and assessments say follows from their tables."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesgp as bgp
from bayesgp.cli.app import run
from bayesgp.report.page_compare import choice
from bayesgp.report.pages import page_of
from bayesgp.report.plot_checks import judged


@pytest.mark.parametrize(
    ("gap", "log_factor", "start"),
    [
        (-30, -9, "Use GxG. It predicts left-out lines clearly best"),
        (-9, 1, "The data cannot tell GxG and G apart. Use G,"),
        (-9, 9, "Use GxG. GxG and G predict left-out lines about equally well"),
        (-9, -9, "Use G. "),
        (-9, np.nan, "The data cannot tell GxG and G apart. Use G,"),
    ],
)
def test_compare_says_which_model_to_use(results, gap, log_factor, start):
    table = pd.DataFrame({"model": ["GxG", "G"], "elpd_diff": [0, gap], "diff_se": [0, 5]})
    factors = pd.DataFrame({"model": ["GxG"], "baseline": "G", "log_bayes_factor": log_factor})
    result = replace(results("compare"), comparison=table, bayes_factors=factors.dropna())
    assert choice(result).startswith(start)


def test_compare_gives_aic_its_own_direction(results):
    table = page_of(results("compare")).sections["Pairs"][0]
    assert "less the baseline's. Negative favours the model" in table.explained["aic_difference"]
    assert "favours" not in table.caption


def test_calibrate_never_passes_what_its_plot_marks(results):
    result = results("calibrate")
    table = judged(result)
    scalars = table[~table["quantity"].str.startswith("line value")]
    tail = 0.01 / len(table) / 2
    limits = stats.binom.ppf([[tail], [1 - tail]], 20, scalars["level"]) / 20
    np.testing.assert_allclose(scalars[["least", "most"]].T, limits)
    assert page_of(result).findings["Verdict"].startswith("Passed")
    assert "under 0.0020" in page_of(result).findings["Ranks"]
    coverage = result.coverage.copy()
    coverage.loc[2, "posterior"] = 0.6
    found = page_of(replace(result, coverage=coverage)).findings
    assert found["Verdict"].startswith("In doubt")
    assert found["Coverage"].endswith(": G at 95%.")


def test_cv_counts_the_folds_of_one_repeat(results):
    assert ": 5 folds, repeated 2 times" in page_of(results("cv")).title


def test_crosses_mark_little_tested_parents_and_keep_their_decimals():
    sim = bgp.simulate(30, 105, environments=2, coverage=0.7, unphenotyped=4)
    plots = sim.phenotypes.assign(grain_yield=1000 * sim.phenotypes["grain_yield"])
    fit = bgp.Model(bgp.Dataset(sim.genotypes, plots, sim.markers), "grain_yield").sample(ess=50)
    page = page_of(bgp.crosses(fit, count=435))
    table, counts = page.sections["Crosses"][0], plots["line"].value_counts()
    cross, _, usefulness, *_ = table.cells(435)
    marked = set(re.findall(r"(L\d+) †", " ".join(cross)))
    assert marked == set(fit.line_names.difference(counts.index[counts > 1])) != set(fit.line_names)
    assert all(re.search(r"\.\d$", cell) for cell in usefulness)
    explained = {name for key in table.explained for name in key.split(", ")}
    assert explained == set(table.frame) - {"cross", "rank"}


def test_decisions_name_their_model_and_purpose(results):
    for kind in ("select", "crosses", "chromosomes"):
        assert page_of(results(kind)).about.startswith("From the ABDxABD model of")
    assert "--value additive" in page_of(results("select")).findings["Varieties or parents"]


def test_the_demo_says_that_it_is_simulated_and_shows_the_truth(tmp_path, capsys):
    assert run(["demo", "--out", str(tmp_path / "demo")]) == 0
    page = (tmp_path / "demo/report.html").read_text("utf-8")
    lines = pd.read_csv(tmp_path / "demo/truth.csv")
    truth = lines.query("phenotyped")
    assert "truth" in capsys.readouterr().out
    assert lines["truth"].between(lines["lower"], lines["upper"]).mean() > 0.9
    assert re.search("<dt>(.*?)</dt>", page)[1] == "Simulated data"
    assert f"true values at {truth['mean'].corr(truth['truth']):.2f}" in page
    assert page.count("truth</") >= 3
    assert "Simulated data" in page_of(bgp.select(tmp_path / "demo")).findings


def test_a_familys_page_names_its_scale_and_its_check(results):
    page = page_of(results("ordinal"))
    assert "on the liability scale" in page.about
    assert "EP " in page.findings["Checks"]
    assert "REML" not in " ".join([*page.findings.values(), page.summary[0].caption])
