import threading
from concurrent.futures import CancelledError

import pytest

from bayesgp import cores


def test_nested_work_keeps_its_order(monkeypatch):
    monkeypatch.setenv("BAYESGP_CORES", "3")
    table = cores.spread(lambda i: cores.spread(lambda j: i * j, range(4)), range(9))
    assert table == [[i * j for j in range(4)] for i in range(9)]


def test_workers_stop_once_the_caller_is_interrupted():
    started, interrupted, ended = (threading.Event() for _ in range(3))
    done, outcome = [], []

    def step(item):
        started.set()
        interrupted.wait(30)
        done.append(item)

    def work(_):
        try:
            cores.spread(step, range(100))
        except CancelledError as error:
            outcome.append(error)
        ended.set()

    def jobs():
        yield 0
        started.wait(30)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cores.spread(work, jobs())
    interrupted.set()
    assert ended.wait(30)
    assert (done, len(outcome)) == ([0], 1)


def test_a_job_runs_beside_work_that_is_spread(monkeypatch):
    monkeypatch.setenv("BAYESGP_CORES", "2")
    all_three = threading.Barrier(3, timeout=30)

    def meet(name):
        all_three.wait()
        return name

    found = cores.beside(lambda: cores.spread(meet, "ab"), lambda: meet("c"))
    assert found == (["a", "b"], "c")
