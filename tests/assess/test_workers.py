"""Long runs of small fits move to processes, and nothing else may change."""

import os

import pandas as pd
import pytest

import bayesgp as bgp
from bayesgp.assess import workers
from tests.cases import TRAIT, population, slow_but

ANALYSES = {
    "cv": lambda data: bgp.cv(bgp.Model(data, TRAIT), repeats=1, ess=50).records,
    "calibrate": lambda data: bgp.calibrate(bgp.Model(data, TRAIT, "G"), simulations=20).errors,
    "experiment": lambda data: (
        bgp.experiment(data, TRAIT, selection="CDmean", sets=5, set_size=8, sizes="20").abilities
    ),
}


@pytest.fixture
def data(monkeypatch):
    monkeypatch.setenv("BAYESGP_CORES", "2")
    return population().dataset()


@pytest.mark.parametrize("name", slow_but(ANALYSES, "cv"))
def test_processes_give_what_threads_do(name, data, monkeypatch):
    monkeypatch.setattr(workers, "_WORTH_PROCESSES", float("inf"))
    in_threads = ANALYSES[name](data)
    monkeypatch.setattr(workers, "_WORTH_PROCESSES", 0)
    pd.testing.assert_frame_equal(ANALYSES[name](data), in_threads, rtol=1e-10)


def test_order_and_errors_come_back_from_processes(data, monkeypatch):
    def work(job):
        if job == 29:
            raise bgp.InputError("the last job")
        return job, os.getpid()

    monkeypatch.setattr(workers, "_WORTH_PROCESSES", 0)
    jobs, processes = zip(*workers.many_fits(work, range(29), data.genotypes), strict=True)
    assert jobs == tuple(range(29))
    assert os.getpid() not in processes[2:]
    with pytest.raises(bgp.InputError, match="the last job"):
        list(workers.many_fits(work, range(30), data.genotypes))
    kept = workers.many_fits(work, range(29), data.genotypes, portable=False)
    assert {process for _, process in kept} == {os.getpid()}
