import json

import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal

import bayesgp as bgp
from bayesgp.cli.app import run
from tests.io import files


def qc(*words):
    return run(["qc", "--no-report", *map(str, words)])


def test_the_preset_none_writes_what_it_read(tmp_path):
    p = files.panel()
    p.lines[3] = "=SUM(A1)"
    sheet = files.write(tmp_path / "genes.csv", [["line", "Fhb1"], ["NA", "no"], ["007", "Fhb1"]])
    source, out = files.vcf(p, tmp_path), tmp_path / "out"
    assert qc("--genotypes", source, "--genes", sheet, "--preset", "none", "--out", out) == 0
    before = bgp.read_genotypes(source, genes=sheet)
    after = bgp.read_genotypes(out / "genotypes.csv", out / "markers.csv")
    assert after.lines.tolist() == p.lines
    assert_array_equal(after.dosage, before.dosage)
    pd.testing.assert_frame_equal(after.markers, before.markers)
    assert "\n'=SUM(A1)," in (out / "genotypes.csv").read_text()


def test_qc_then_fit_then_predict_on_swapped_alleles(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    p = files.panel(lines=50, markers=80, inbred=True)
    y = np.nan_to_num(p.dosage, nan=1).sum(axis=1) + np.random.default_rng(0).normal(0, 4, 50)
    files.write(tmp_path / "p.csv", [["line", "y"], *zip(p.lines, y, strict=True)])
    inputs = ["--genotypes", files.hapmap(p, tmp_path), "--phenotypes", "p.csv"]
    assert qc(*inputs, "--min-maf", 0.4) == 0
    assert "min-maf 0.4" in capsys.readouterr().out
    details = json.loads((tmp_path / "bayesgp-qc/run.json").read_text())
    assert details["options"]["impute"] == "neighbours"
    assert set(details["inputs"]) == {"genotypes", "phenotypes"}
    data = bgp.Dataset(*(f"bayesgp-qc/{n}.csv" for n in ("genotypes", "phenotypes", "markers")))
    assert not np.isnan(data.genotypes.dosage).any()
    removed = pd.read_csv("bayesgp-qc/removed.csv").query("kind == 'marker'")
    assert sorted([*data.genotypes.markers.index, *removed["name"]]) == sorted(p.markers)
    fit = bgp.Model(data, "y", "G").sample(seed=1)
    same, swapped = (fit.predict(files.vcf(new, tmp_path)) for new in (p, p.swapped()))
    pd.testing.assert_frame_equal(same, swapped)


def test_an_input_is_never_overwritten(tmp_path, capsys):
    out = tmp_path / "out"
    source = files.csv(files.panel(inbred=True), tmp_path)
    assert qc("--genotypes", source, "--preset", "none", "--out", out) == 0
    before = (out / "genotypes.csv").read_bytes()
    assert qc("--genotypes", out / "genotypes.csv", "--out", out) == 2
    assert "overwritten" in capsys.readouterr().err
    assert (out / "genotypes.csv").read_bytes() == before
