"""The plain words follow the truth of simulated traits."""

import pymc as pm
import pytest

import bayesgp as bgp
from bayesgp.report.findings import fit_findings
from bayesgp.report.page import chance, listed


def findings(model, variances, environments=1, lines=250, **options):
    data = bgp.simulate(lines, 420, environments=environments, variances=variances).dataset()
    fit = bgp.Model(data, "grain_yield", model, **options).sample(ess=300)
    return fit, fit_findings(fit)


def test_the_subgenome_that_carries_the_trait_is_named():
    fit, found = findings("ABD", {"D": 1, "residual": 0.3})
    row = fit.heritability().iloc[0]
    assert found["Subgenomes"].startswith("D matters most.")
    assert (
        "{mean:.2f} (95% interval {lower:.2f} to {upper:.2f})".format(**row)
        in found["Heritability"]
    )
    assert found["Epistasis"].startswith("Not estimated")
    assert found["Highest line"].startswith(fit.lines("total").nlargest(1, "mean")["line"].item())


def test_few_records_claim_nothing():
    _, found = findings("ABDxABD", {"additive": 0.1, "residual": 1}, lines=30)
    assert found["Subgenomes"].startswith("None clearly matters most.")
    assert found["Epistasis"].startswith("The data neither show epistasis nor rule it out.")
    assert "divides among AxB, AxD and BxD" in found["Not identified"]


@pytest.mark.slow
def test_a_well_measured_additive_trait_is_evidence_against_epistasis():
    _, found = findings("GxG", {"additive": 1, "residual": 0.05}, environments=3)
    assert found["Epistasis"].startswith("The evidence against epistasis is strong.")


@pytest.mark.parametrize("line_effect", [False, True])
def test_line_variance_that_markers_miss_is_not_called_epistasis(line_effect):
    variances = {"additive": 0.5, "line_effect": 0.5, "residual": 0.3}
    text = findings("GxG", variances, 3, line_effect=line_effect)[1]["Epistasis"]
    assert not text.startswith("The evidence for epistasis is strong")
    assert ("not settled" in text) != line_effect


def test_a_prior_that_forces_epistasis_is_no_evidence_for_it():
    prior = {"additive_share": pm.Beta.dist(20, 20)}
    _, found = findings("GxG", {"additive": 1, "residual": 1}, lines=40, prior=prior)
    assert found["Epistasis"].startswith("The prior all but decides")


def test_a_prior_that_cannot_be_drawn_from_is_left_out(tmp_path):
    def tilted(terms, scale):
        variances = {term.name: pm.HalfNormal(term.name, scale) for term in terms}
        pm.Potential("tilt", -variances["GxG"])
        return variances

    fit, found = findings("GxG", {"additive": 1, "residual": 1}, lines=40, prior=tilted)
    assert found["Not identified"].startswith("Not assessed")
    assert "prior" not in found["Epistasis"]
    fit.save(tmp_path)
    assert "prior=prior" in (tmp_path / "report.html").read_text("utf-8")


def test_wording():
    assert [chance(p) for p in (0, 0.004, 0.5, 1)] == ["under 1%", "under 1%", "50%", "over 99%"]
    assert [listed("ABC"[:n]) for n in range(4)] == ["", "A", "A and B", "A, B and C"]
    assert listed(range(100), 2) == "0, 1 and 98 more"
