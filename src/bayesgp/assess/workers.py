"""Where a study's cells run: in local processes, or on a Dask cluster.

Cells are whole analyses, whose Python work would queue on one interpreter's lock, and one of them
may be killed for its memory. So each local worker is a process, replaced if it dies.
"""

import gc
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, as_completed, wait
from typing import Any

from bayesgp.errors import InputError

type Outcomes[R] = Iterator[tuple[int, R | BaseException]]
"""Each job's place and its result or its error, as they end."""

_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# glibc otherwise hands each freed matrix back to the system, and faults its pages in again.
_KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**28), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


def run_locally[R](
    work: Callable[[Any, Any], R], shared: object, jobs: Sequence[object], workers: int, cores: int
) -> Outcomes[R]:
    """work(shared, job) for each job. Cores beyond one a worker serve as the workers' threads."""
    from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

    workers = min(workers, len(jobs))
    env = _ONE_THREAD | _KEEP_MEMORY | {"BAYESGP_CORES": str(max(1, cores // workers))}

    def start() -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, initializer=_follow, initargs=(os.getpid(),), env=env)

    idle, waiting = [start() for _ in range(workers)], list(enumerate(jobs))[::-1]
    running: dict[Future, tuple[int, ProcessPoolExecutor]] = {}
    ended: list[tuple[int, Any]] = []
    try:
        while waiting or running or ended:
            while waiting and idle:
                (place, job), pool = waiting.pop(), idle.pop()
                running[pool.submit(work, shared, job)] = place, pool
            yield from ended
            ended = []
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                (place, pool), error = running.pop(future), future.exception()
                if isinstance(error, BrokenProcessPool):
                    pool.shutdown(kill_workers=True)
                    pool, error = start(), RuntimeError("Its process died, perhaps for memory.")
                idle.append(pool)
                ended.append((place, error or future.result()))
    finally:
        for pool in (*idle, *(pool for _, pool in running.values())):
            pool.shutdown(kill_workers=True)


def run_on_cluster[R](
    work: Callable[[Any, Any], R], shared: object, jobs: Sequence[object], scheduler: str
) -> Outcomes[R]:
    """The same on Dask's workers. Data and results travel, so no folder need be shared."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A cluster needs Dask: pip install 'bayesgp[cluster]'.") from None
    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler} ({error}). Give the address that `dask "
            "scheduler` printed, or leave out --scheduler to run here."
        ) from None
    with client, client.get_executor(pure=False) as pool:
        held = client.submit(lambda: shared, pure=False)  # unlike a scatter, outlives its worker
        places = {pool.submit(work, held, job): place for place, job in enumerate(jobs)}
        try:
            for future in as_completed(places):
                yield places.pop(future), future.exception() or future.result()
        finally:
            pool.shutdown(wait=False)


def _follow(parent: int) -> None:
    """End this worker when the study's process ends, even by a kill. Ctrl-C is for the study."""
    import psutil

    gc.set_threshold(100_000)  # collections are a fifth of the import time
    study = psutil.Process(parent)
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while study.is_running() and os.getppid() == first:
            time.sleep(0.25)
        os._exit(1)

    first = os.getppid()
    threading.Thread(target=watch, daemon=True).start()
