"""Reports of models with added terms, and of PyMC's draws, say only what is so."""

import re

import pytest

import bayesgp as bgp
from bayesgp import plots, terms
from bayesgp.report import canvas
from bayesgp.report.findings import fit_findings
from bayesgp.report.pages import page_of
from tests.cases import TRAIT, population
from tests.terms.test_covariance import data, smooth

G = terms.Additive()


def text_of(result, folder):
    result.save(folder)
    return re.sub(r"base64,[^\"]*", "", (folder / "report.html").read_text("utf-8"))


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "name"), [("G", "G + smooth"), ("none", "smooth")])
def test_a_kernel_is_not_called_epistasis_even_when_its_code_is_gone(preset, name, tmp_path):
    model = bgp.Model(data(), TRAIT, preset, terms=[smooth()])
    fit = model.sample(ess=50)
    fit.save(tmp_path / "fit", report=False)
    reopened = bgp.load(tmp_path / "fit")
    assert fit_findings(reopened) == fit_findings(fit)
    assert reopened._repr_html_() == fit._repr_html_()
    for text in (text_of(reopened, tmp_path / "again"), fit.reml._repr_html_()):
        assert f"{TRAIT}: {name} model" in text
        assert "Non-additive terms" in text
        assert not re.search("Interactions take|has no interactions|for epistasis", text)
    assert "terms=terms" in page_of(reopened).python


def test_kinds_decide_and_names_do_not():
    added = [
        G.replace(name="residual_markers"),
        (G * G).replace(name="A"),
        terms.Independent("line").replace(name="AxB"),
    ]
    variances = {"additive": 0.2, "epistatic": 1, "residual": 0.1}
    sim = bgp.simulate(100, 210, environments=3, variances=variances)
    fit = bgp.Model(sim.dataset(), TRAIT, "none", terms=added).sample(ess=50)
    labels = [text for ax in plots.variances(fit).axes for text in ax.texts]
    assert {text.get_text(): text.get_color() for text in labels} == {
        "residual_markers": canvas.WHOLE,
        "A": canvas.EPISTATIC,
        "AxB": canvas.GREY,
        "residual": canvas.GREY,
    }
    assert "not settled" not in fit_findings(fit)["Epistasis"]


def test_interactions_alone_are_no_evidence_of_epistasis():
    fit = bgp.Model(population().dataset(), TRAIT, "none", terms=[G * G]).sample(ess=50)
    assert fit_findings(fit)["Epistasis"].startswith("Not estimated: with no additive term")


def test_the_first_line_is_judged_by_performance():
    variances = {"additive": 0.05, "line_effect": 1, "residual": 0.1}
    sim = bgp.simulate(40, 210, environments=3, variances=variances)
    fit = bgp.Model(sim.dataset(), TRAIT, "G", line_effect=True).sample(ess=50)
    first = bgp.select(fit, top=1).table["p_top"][0]
    assert fit_findings(fit)["Highest line"].endswith(f" {first:.0%}.")


def test_pymcs_draws_are_not_said_to_have_converged_or_been_checked(tmp_path):
    fit = bgp.Model(population().dataset(), TRAIT, "G").sample(ess=50)
    short = bgp.Fit.from_idata(fit.model, fit.idata.isel(draw=slice(15)))
    text = text_of(short, tmp_path)
    for words in ("may not have converged", "REML was not run", "Edited model"):
        assert words in text
    assert not re.search("chains converged|did not converge|grey band|normal model|REML ±", text)
    assert "Convergence" in page_of(bgp.select(short)).findings


def test_decisions_repeat_a_fits_cautions():
    fit = bgp.Model(population(lines=25).dataset(), TRAIT, "G").sample(ess=50)
    for decide in (bgp.select, bgp.crosses, bgp.chromosome_values):
        topic, text = next(iter(page_of(decide(fit)).findings.items()))
        assert (topic, text) == ("Few lines", fit_findings(fit)["Few lines"])
