"""The limits and the console of the machine that a command runs on."""

import io
import sys
from types import SimpleNamespace

import proclimits
import psutil
import pytest
from cyclopts import App

from bayesgp import cores, limits
from bayesgp.cli import app
from bayesgp.errors import InputError


def test_a_control_group_limits_memory(monkeypatch):
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: SimpleNamespace(available=2**27))
    with pytest.raises(InputError, match=r"0\.1 GiB is free"):
        limits.require_memory(2**28, "This")


@pytest.mark.skipif(not psutil.LINUX, reason="rlimits are read on Linux")
def test_an_rlimit_limits_memory():
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 2**28, before[1]))
    try:
        free = limits.available_memory()
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)
    assert 2**27 < free < 2**28 + 2**24


def test_a_cpu_quota_limits_the_cores(monkeypatch):
    monkeypatch.delenv("BAYESGP_CORES", raising=False)
    monkeypatch.setattr(cores.os, "sched_getaffinity", lambda _: range(64), raising=False)
    for quota, count in [(0.5, 1), (3.0, 3), (None, 64)]:
        monkeypatch.setattr(cores, "_quota", lambda quota=quota: quota)
        assert cores.available() == count


def test_a_console_without_arrows(monkeypatch):
    console = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", console)
    monkeypatch.setattr(app, "build", lambda _: App(default_command=lambda word: print("é → e")))
    assert app.run(["fit"]) == 0
    assert console.buffer.getvalue().startswith(b"\xe9 \\u2192 e")
