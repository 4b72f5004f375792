import json

import pandas as pd
import pytest

import bayesgp as bgp
from bayesgp.cli.app import run

ALIKE = "--no-residual-by-environment"  # which is quicker, where a command makes many fits


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("assess") / "sim"
    bgp.simulate(40, 126, environments=2).save(folder)
    return [f"--{name}={folder / name}.csv" for name in ("genotypes", "phenotypes", "markers")]


@pytest.mark.parametrize(
    ("command", "file", "columns"),
    [
        ("cv --model G --repeats 1", "accuracy", "model repeat accuracy coverage"),
        ("cv --method reml --repeats 2 --models G,GxG", "differences", "difference se"),
        (f"compare --ess 100 {ALIKE}", "comparison", "model elpd elpd_se log_evidence aic"),
        ("structure --most-pcs 2 --method reml", "variances", "k term reml"),
        (f"calibrate --model G --simulations 20 --qtl 20 {ALIKE}", "coverage", "posterior reml"),
    ],
)
def test_commands_write_their_tables(data, tmp_path, monkeypatch, capsys, command, file, columns):
    monkeypatch.chdir(tmp_path)
    name, *options = command.split()
    assert run([name, *data, "--trait", "grain_yield", *options]) == 0
    out = tmp_path / f"bayesgp-{name}"
    assert pd.read_csv(out / f"{file}.csv")[columns.split()].notna().all(axis=None)
    details = json.loads((out / "run.json").read_text())
    assert (details["kind"], details["seed"]) == (name, 1)
    assert "sha256" in details["inputs"]["genotypes"]
    assert (out / "report.html").exists()
    assert "Results are in" in capsys.readouterr().out


def test_examine_reads_a_saved_fit(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run(["fit", *data, "--trait=grain_yield", "--ess=100", "--no-report"]) == 0
    assert run(["examine", "bayesgp-fit", "--no-sensitivity"]) == 0
    assert len(pd.read_csv("bayesgp-examine/probabilities.csv")) == 4
    assert run(["examine", "bayesgp-examine", "--out=other"]) == 2


def test_structure_needs_only_genotypes(data, tmp_path, capsys):
    assert run(["structure", data[0], f"--out={tmp_path / 'pca'}", "--no-report"]) == 0
    assert pd.read_csv(tmp_path / "pca/scores.csv").shape == (40, 11)
    assert run(["structure", *data, f"--out={tmp_path / 'pca'}"]) == 2
    assert "--trait" in capsys.readouterr().err
    assert run(["structure", data[0], "--pedigree=p.csv", f"--out={tmp_path / 'pca'}"]) == 2
