"""Running NumPy work on all cores, in threads, so that there is never a process to clean up."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import proclimits
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the controller looks)
from threadpoolctl import ThreadpoolController

_state = threading.local()
_controller = cache(ThreadpoolController)
_quota = cache(proclimits.get_cpu_limit)


def available() -> int:
    """The cores that this process may use, within any CPU quota. BAYESGP_CORES overrides it."""
    if stated := os.environ.get("BAYESGP_CORES"):
        return max(1, int(stated))
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(allowed or 1, _quota() or math.inf))


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS on the calling thread: its own threads spin when the machine is shared."""
    if hasattr(_state, "stop"):
        yield
    else:
        with _controller().limit(limits=1, user_api="blas"):
            yield


def blas_for(order: int, least: int = 1000) -> AbstractContextManager[None]:
    """A context with BLAS's own threads only if a matrix of this `order` repays them."""
    return nullcontext() if order > least else one_blas_thread()


@contextmanager
def _pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """Workers, whose jobs are given up on leaving."""
    stop = threading.Event()
    pool = ThreadPoolExecutor(threads, initializer=lambda: setattr(_state, "stop", stop))
    with one_blas_thread():
        try:
            yield pool
        finally:
            stop.set()
            pool.shutdown(wait=False, cancel_futures=True)


def stream[T, R](work: Callable[[T], R], items: Iterable[T], ahead: int = 2) -> Iterator[R]:
    """Yield work(item) in order, with at most `ahead` items a core in hand.

    A call from inside a worker runs in place, and ends early if the outer call has been given up,
    as on Ctrl-C.
    """
    if hasattr(_state, "stop"):
        for item in items:
            if _state.stop.is_set():
                raise CancelledError
            yield work(item)
        return
    with _pool(available()) as pool:
        waiting: deque[Future[R]] = deque()
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > ahead * available():
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def beside[R, S](work: Callable[[], R], other: Callable[[], S]) -> tuple[R, S]:
    """The results of `work`, which may use all cores, and of an `other` job that runs meanwhile."""
    if hasattr(_state, "stop") or available() == 1:
        return work(), other()
    with _pool(1) as pool:
        meanwhile = pool.submit(other)
        return work(), meanwhile.result()


def spread[T, R](work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """The list of work(item) for the `items`, computed on all cores."""
    return list(stream(work, items, ahead=1024))
