import json
import os
import signal
import subprocess
import sys

import pandas as pd
import pytest

from bayesgp.cli.app import COMMANDS, run
from tests.cases import TRAIT, population

LINE_COLUMNS = ["line", "term", "mean", "sd", "lower", "upper"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "sim"
    population("replicates").save(folder)
    return {name: str(folder / f"{name}.csv") for name in ("genotypes", "phenotypes", "markers")}


def arguments(files):
    return [word for name, path in files.items() for word in (f"--{name}", path)] + [
        "--trait",
        TRAIT,
    ]


def test_fit_then_predict(files, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    options = ["--model", "ABDxABD", "--pcs", "2", "--fixed-markers", "Rht", "--seed", "4"]
    options += ["--ess", "200"]
    assert run(["fit", *arguments(files), *options, "--out", "out"]) == 0
    assert "line_by_environment" in capsys.readouterr().out
    variances, lines = pd.read_csv("out/variances.csv"), pd.read_csv("out/lines.csv")
    assert list(variances)[:10] == [*LINE_COLUMNS[1:], "share", "ess", "r_hat", "reml", "reml_se"]
    assert list(lines)[:6] == LINE_COLUMNS
    assert len(lines) == 50 * 11
    record = json.loads((tmp_path / "out/run.json").read_text())
    assert (record["seed"], record["options"]["pcs"]) == (4, [1, 2])
    assert set(record["inputs"]) == set(files)
    assert {"posterior.nc", "report.html"} <= set(record["files"])
    assert run(["predict", "out", "--genotypes", files["genotypes"], "--out", "new"]) == 0
    pd.testing.assert_frame_equal(pd.read_csv("new/lines.csv")[LINE_COLUMNS], lines[LINE_COLUMNS])
    assert run(["predict", "out", "--genotypes", files["genotypes"], "--out", "out"]) == 2


def test_reml(files, tmp_path):
    assert run(["reml", *arguments(files), "--pool-replicates", "--out", str(tmp_path)]) == 0
    assert list(pd.read_csv(tmp_path / "variances.csv")["term"]) == ["A", "B", "D", "residual"]
    assert json.loads((tmp_path / "run.json").read_text())["loglik"] < 0


@pytest.mark.parametrize(
    "more", [["--model", "X"], ["--colour"], ["--seed", "-1"], ["--kernels", "none.csv"]]
)
def test_refusals_exit_2_with_one_message(files, tmp_path, more, capsys):
    assert run(["fit", *arguments(files), *more, "--out", str(tmp_path / "out")]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert not (tmp_path / "out").exists()


def imported(*argv):
    script = "import sys; from bayesgp.cli.app import run; run(sys.argv[1:]); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script, *argv], capture_output=True, text=True, check=True
    )
    return set(done.stdout.split())


def test_help_lists_every_command_without_the_numerical_stack():
    words = imported("--help")
    assert set(COMMANDS) <= words
    assert not {"numpy", "pandas"} & words


def test_reml_imports_neither_samplers_nor_their_results(files, tmp_path):
    modules = imported("reml", *arguments(files), "--no-report", "--out", str(tmp_path))
    assert (tmp_path / "lines.csv").exists()
    assert not {"xarray", "matplotlib", "rich", "bayesgp.inference.samplers"} & modules


def test_a_default_fit_compiles_nothing(files, tmp_path):
    modules = imported("fit", *arguments(files), "--ess", "100", "--out", str(tmp_path))
    assert (tmp_path / "report.html").exists()
    assert not {"pytensor", "numba", "arviz", "scipy.stats"} & modules


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_ctrl_c_stops_a_fit_and_writes_nothing(files, tmp_path):
    command = [sys.executable, "-u", "-m", "bayesgp", "fit", *arguments(files), "--ess", "200000"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert not list(tmp_path.iterdir())


def test_a_disk_that_takes_no_more_leaves_the_earlier_fit(files, tmp_path):
    resource = pytest.importorskip("resource")
    words = ["fit", *arguments(files), "--ess", "100", "--no-report", "--out", str(tmp_path)]
    assert run(words) == 0
    before = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    done = subprocess.run(
        [sys.executable, "-m", "bayesgp", *words, "--seed", "2"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
    )
    assert done.returncode == 2
    assert done.stderr.count("\n") == 1
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == before
