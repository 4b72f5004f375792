import json

import numpy as np
import pandas as pd
import pytest

import bayesgp as bgp
from bayesgp.cli.app import run

TRAIT = ["--trait", "grain_yield"]
GENOTYPES, PHENOTYPES = ["--genotypes", "genotypes.csv"], ["--phenotypes", "phenotypes.csv"]


@pytest.fixture
def sim(tmp_path, monkeypatch):
    options = {"environments": 5, "replicates": 2, "coverage": 0.5, "major_genes": {"Rht": 0.6}}
    simulation = bgp.simulate(90, 210, **options)
    simulation.save(tmp_path / "sim")
    monkeypatch.chdir(tmp_path / "sim")
    return simulation


def test_blues_go_straight_into_a_model_with_or_without_their_errors(sim, capsys):
    assert run(["blues", *PHENOTYPES, *TRAIT]) == 0
    assert "Model 'merged'" in capsys.readouterr().out
    result = bgp.blues(sim.phenotypes, "grain_yield")
    pd.testing.assert_frame_equal(pd.read_csv("bayesgp-blues/blues.csv"), result.blues)
    stage_two = ["reml", *GENOTYPES, "--phenotypes", "bayesgp-blues", *TRAIT, "--no-report"]
    assert run([*stage_two, "--out", "with"]) == 0
    assert run([*stage_two, "--out", "without", "--ignore-error-covariance"]) == 0
    for folder, phenotypes in (("with", result), ("without", result.phenotypes)):
        expected = bgp.Model(bgp.Dataset(sim.genotypes, phenotypes), "grain_yield").reml()
        saved = pd.read_csv(f"{folder}/variances.csv")
        np.testing.assert_allclose(saved["reml"], expected.estimates, atol=1e-6)
        assert ("known_error" in set(saved["term"])) == (folder == "with")


def test_gwas(sim):
    assert run(["gwas", *GENOTYPES, *PHENOTYPES, "--markers", "markers.csv", *TRAIT]) == 0
    table = pd.read_csv("bayesgp-gwas/associations.csv")
    np.testing.assert_allclose(table["p"], bgp.gwas(sim.dataset(), "grain_yield").table["p"])
    assert table.sort_values("p")["marker"].iloc[0] == "Rht"


def test_training_set(sim, capsys, tmp_path):
    (tmp_path / "sim/targets.txt").write_text("L01\nl02\nL99\n")
    assert run(["training-set", *GENOTYPES, "--targets", "targets.txt", "--size", "20"]) == 0
    printed = capsys.readouterr().out
    assert "L99" in printed
    assert "λ = 2" in printed
    expected = bgp.training_set(sim.genotypes, 20, ["L01", "L02"]).lines
    pd.testing.assert_frame_equal(pd.read_csv("bayesgp-training-set/training_set.csv"), expected)
    details = json.loads((tmp_path / "sim/bayesgp-training-set/run.json").read_bytes())
    assert set(details["inputs"]) == {"genotypes", "targets"}


def test_experiment(sim):
    design = [
        "--sets",
        "2",
        "--set-size",
        "10",
        "--selection",
        "Random,CDmean",
        "--method",
        "bayes",
    ]
    assert run(["experiment", *GENOTYPES, *PHENOTYPES, *TRAIT, *design]) == 0
    options = {"sets": 2, "set_size": 10, "selection": ["Random", "CDmean"], "method": "bayes"}
    expected = bgp.experiment(sim.dataset(), "grain_yield", **options).summary
    pd.testing.assert_frame_equal(pd.read_csv("bayesgp-experiment/summary.csv"), expected)
    assert list(expected["fixed_markers"]) == ["none", "top marker"] * 2
