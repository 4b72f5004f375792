"""Jobs in other processes, here or on a Dask cluster.

Whole analyses of few lines are mostly Python, and in threads would queue on the interpreter's lock.
A study's cell may also be killed for its memory, so each of its workers is replaced if it dies.
"""

import gc
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, as_completed, wait
from contextlib import closing
from itertools import pairwise
from typing import Any

from bayesgp import cores
from bayesgp.errors import InputError
from bayesgp.io.genotypes import Genotypes

type Outcomes[R] = Generator[tuple[int, R | BaseException]]
"""Each job's place and its result or its error, as they end."""

_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# glibc otherwise hands each freed matrix back to the system, and faults its pages in again.
_KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**28), "MALLOC_MMAP_THRESHOLD_": str(2**25)}

_WORTH_PROCESSES = 10.0  # seconds of work left; starting them takes about two
_PYTHON_BELOW = 800  # lines; with more, the time goes to BLAS, which threads share well
_MOST_COPIED = 2**27  # bytes of genotypes


def many_fits[T, R](
    work: Callable[[T], R], jobs: Sequence[T], genotypes: Genotypes, portable: bool = True
) -> Iterator[R]:
    """work(job) for each job, in order. They start in threads, and a long run of small fits moves
    to processes, with the same results. Work that calls a user's code is not `portable`."""
    count = cores.available()
    possible = portable and count > 1 and not multiprocessing.current_process().daemon
    small = len(genotypes.lines) < _PYTHON_BELOW and genotypes.dosage.nbytes < _MOST_COPIED
    if possible and small and len(jobs) > 2 * count:
        start = time.perf_counter()
        yield from cores.spread(work, jobs[:count])
        jobs = jobs[count:]
        if (time.perf_counter() - start) * len(jobs) / count > _WORTH_PROCESSES:
            yield from _in_processes(work, jobs, count)
            return
    yield from cores.stream(work, jobs, ahead=8)


def _in_processes[T, R](work: Callable[[T], R], jobs: Sequence[T], count: int) -> Iterator[R]:
    """The work and its data travel with each batch, and the batches shrink toward the end."""
    ends = [0]
    while left := len(jobs) - ends[-1]:
        ends.append(ends[-1] + min(max(1, left // (3 * count)), 50))
    batches = [jobs[start:end] for start, end in pairwise(ends)]
    done: dict[int, list[R]] = {}
    turn = 0
    with closing(run_locally(cores.spread, work, batches, count, count)) as outcomes:
        for place, outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome
            done[place] = outcome
            while turn in done:
                yield from done.pop(turn)
                turn += 1


def run_locally[R](
    work: Callable[[Any, Any], R], shared: object, jobs: Sequence[object], workers: int, total: int
) -> Outcomes[R]:
    """work(shared, job) for each job. Of the `total` cores, those beyond one a worker
    serve as the workers' threads."""
    from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

    workers = min(workers, len(jobs))
    env = _ONE_THREAD | _KEEP_MEMORY | {"BAYESGP_CORES": str(max(1, total // workers))}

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
                    pool = start()
                    error = MemoryError("A worker's process died, perhaps for memory.")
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
    """End this worker when its parent ends, even by a kill. Ctrl-C is for the parent."""
    import psutil

    gc.set_threshold(100_000)  # collections are a fifth of the import time
    owner = psutil.Process(parent)
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while owner.is_running() and os.getppid() == first:
            time.sleep(0.25)
        os._exit(1)

    first = os.getppid()
    threading.Thread(target=watch, daemon=True).start()
