import inspect
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import psutil
import pytest

import bayesgp as bgp
from bayesgp.assess.study_file import MODEL_OPTIONS, pymc_prior, read_study
from bayesgp.assess.workers import run_locally
from bayesgp.folders import read_run

DATA = """
[data]
genotypes = "sim/genotypes.csv"
phenotypes = "sim/phenotypes.csv"
markers = "sim/markers.csv"
"""
GRID = """
[grid]
traits = ["grain_yield", "absent"]
models = ["G", "ABD"]
k = [0, 1]
prior = ["default", "wide"]
[options]
ess = 100
[priors.wide]
prior_scale = 10.0
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    bgp.simulate(40, 126, environments=1).save(folder / "sim")
    (folder / "study.toml").write_text(DATA + GRID)
    return folder


@pytest.fixture(scope="module")
def alone(folder):
    return bgp.study(folder / "study.toml", folder / "alone", workers=1, report=False)


def assert_same(result, expected):
    assert list(result.results) == list(expected.results)
    for name, table in result.results.items():
        pd.testing.assert_frame_equal(table, expected.results[name], check_exact=True)


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("waited two minutes")


def test_failed_cells_lose_no_others_and_each_cell_is_a_fit(folder, alone):
    assert set(alone.failed["trait"]) == {"absent"}
    assert alone.failed["error"].str.contains("Unknown trait").all()
    table = alone.results["variances"].query("model == 'ABD' and pcs == 1 and prior == 'wide'")
    data = bgp.Dataset(*(folder / f"sim/{n}.csv" for n in ("genotypes", "phenotypes", "markers")))
    fit = bgp.Model(data, "grain_yield", "ABD", pcs=1, prior_scale=10.0).sample(ess=100)
    assert table["mean"].tolist() == pytest.approx(fit.variances()["mean"].tolist())
    saved = bgp.load(folder / "alone/cells" / table["cell"].iloc[0])
    assert saved.variances()["mean"].tolist() == table["mean"].tolist()


@pytest.mark.slow
def test_a_killed_study_resumes_and_workers_change_nothing(folder, alone):
    out = folder / "killed"
    command = ["-m", "bayesgp", "study", folder / "study.toml", "--out", out, "--workers", "2"]
    with subprocess.Popen([sys.executable, *command]) as process:
        wait_until(lambda: len(list(out.glob("cells/*/run.json"))) >= 2)
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    before = {file: file.stat().st_mtime_ns for file in out.glob("cells/*/run.json")}
    cut = min(before, key=before.get)
    cut.with_name("variances.csv").write_text("term")
    with pytest.raises(bgp.InputError, match=r"would be lost: variances\.csv"):
        bgp.study(folder / "study.toml", out, workers=2, report=False)
    cut.with_name("variances.csv").unlink()
    result = bgp.study(folder / "study.toml", out, workers=2, report=False)
    assert_same(result, alone)
    assert 1 <= (result.cells["status"] == "reused").sum() < 8
    kept = [file for file, when in before.items() if file.stat().st_mtime_ns == when]
    assert len(kept) == (result.cells["status"] == "reused").sum() >= len(before) - 2
    assert cut not in kept
    wait_until(lambda: not any(c.is_running() and c.status() != "zombie" for c in children))


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_results(folder, alone):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, processes=True, **options) as cluster:
        address = cluster.scheduler_address
        result = bgp.study(folder / "study.toml", folder / "dask", scheduler=address, report=False)
        assert address.startswith("tcp://127.0.0.1")
    assert_same(result, alone)
    assert len(result.failed) == 8


@pytest.mark.slow
def test_a_dead_worker_loses_one_job():
    def work(shared, job):
        return os.kill(os.getpid(), signal.SIGTERM) if job == 1 else shared + job

    outcomes = dict(run_locally(work, 10, [0, 1, 2], workers=1, total=1))
    assert (outcomes[0], outcomes[2]) == (10, 12)
    assert "died" in str(outcomes[1])


def test_cells_are_named_by_all_that_decides_their_result(folder):
    def names(text):
        (folder / "other.toml").write_text(text)
        return {cell.name for cell in read_study(folder / "other.toml")[1]}

    usual = names(DATA + GRID)
    assert names(DATA + GRID.replace("[0, 1]", "[2, 1, 0]")) > usual
    assert not names(DATA + GRID.replace("ess = 100", "ess = 200")) & usual
    assert len(names(DATA + GRID.replace("10.0", "20.0")) & usual) == 8
    lines = (folder / "sim/phenotypes.csv").read_text().splitlines()
    (folder / "fewer.csv").write_text("\n".join(lines[:-1]))
    assert not names(DATA.replace("sim/phenotypes", "fewer") + GRID) & usual


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[grid", "not valid TOML"),
        (DATA + "[gird]", "Did you mean 'grid'"),
        (DATA + "[grid]\nmodel = ['G']", "needs a trait"),
        (DATA + "[grid]\ntrait = []", "has 0 cells"),
        (DATA + "[grid]\ntrait = 'a'\nmodle = 'G'", "Did you mean 'model'"),
        (DATA + "[grid]\ntrait = 'a'\nmodel = 'ABC'", "Unknown model"),
        (DATA + "[grid]\ntrait = 'a'\nprior = 'flat'", "Unknown prior"),
        (DATA + "[grid]\ntrait = 'a'\nline_effect = 'false'", "true or false"),
        (DATA + f"[grid]\ntrait = 'a'\nseed = {[*range(400)]}\nk = {[*range(400)]}", "160,000"),
        ("[grid]\ntrait = 'a'", "to \\[data\\]"),
    ],
    ids=range(10),
)
def test_a_faulty_study_is_refused_before_any_work(folder, text, message):
    (folder / "bad.toml").write_text(text)
    with pytest.raises(bgp.InputError, match=message):
        bgp.study(folder / "bad.toml", folder / "bad")
    assert not (folder / "bad").exists()


def test_priors_are_pymc_distributions():
    (beta,) = pymc_prior({"genetic_share": {"Beta": {"alpha": 1, "beta": 4}}}).values()
    assert [own.data.item() for own in beta.owner.inputs[-2:]] == [1, 4]
    with pytest.raises(bgp.InputError, match="no continuous distribution 'sample'"):
        pymc_prior({"genetic_share": {"sample": {}}})


def test_labels_say_what_each_cell_ran_with(folder):
    lines = pd.read_csv(folder / "sim/genotypes.csv")["line"]
    for name, shared in (("a", 0.0), ("b", 0.5)):
        block = np.kron(np.eye(10), np.ones((4, 4)))
        pd.DataFrame(np.eye(40) + shared * block, lines, lines).to_csv(folder / f"{name}.csv")
    grid = """
[grid]
trait = "grain_yield"
kernels = [{pedigree = "a.csv"}, {pedigree = "b.csv"}]
prior = ["default", "wide"]
prior_scale = [400.0]
pcs = [2, [2]]
[priors.wide]
prior_scale = 1e5
"""
    (folder / "labels.toml").write_text('analysis = "reml"' + DATA + grid)
    cells = bgp.study(folder / "labels.toml", folder / "labels", workers=1, report=False).cells
    assert len(cells.drop_duplicates(["kernels", "prior", "pcs"])) == 8
    assert set(cells["kernels"]) == {"pedigree=a.csv", "pedigree=b.csv"}
    for row in cells.itertuples():
        ran = read_run(folder / "labels/cells" / row.cell)["options"]["prior_scale"]
        assert row.prior_scale == ran == {"default": 400, "wide": 1e5}[row.prior]


def test_every_argument_of_a_model_can_be_given(folder):
    arguments = set(inspect.signature(bgp.Model).parameters) - {"data", "options"}
    assert arguments <= set(MODEL_OPTIONS)
    (folder / "parents.csv").write_text("line,parent1,parent2\nF1,L01,L40\n")
    options = '[options]\ntrait = "grain_yield"\nmodel = "G"\npedigree = "parents.csv"\n'
    grid = '[grid]\nterms = [[], "gaussian"]\n'
    (folder / "terms.toml").write_text(f'analysis = "reml"\n{DATA}{options}{grid}')
    result = bgp.study(folder / "terms.toml", folder / "terms", workers=1, report=False)
    terms = result.results["variances"].groupby("terms")["term"].agg(list).to_dict()
    assert terms == {"": ["G", "residual"], "gaussian": ["G", "gaussian", "residual"]}
    lines = pd.read_csv(folder / "terms" / "cells" / result.cells["cell"][0] / "lines.csv")
    assert "F1" in set(lines["line"])
