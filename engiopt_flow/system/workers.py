"""Worker processes that end with their parent, however it ends."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, as_completed
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

from engiopt_flow.system.errors import EngioptError, InputError

T = TypeVar("T")

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


_threads: ContextVar[int] = ContextVar("threads", default=1)
_pool_size = 0


def worker_count(requested: int | None) -> int:
    """`requested`, up to the cores that this process may use. None takes them all."""
    if requested is not None and (not isinstance(requested, int) or requested < 1):
        raise InputError(f"workers must be a whole number of at least 1, not {requested}.")
    if requested == 1:
        return 1
    import loky

    return min(int(loky.cpu_count()), requested or sys.maxsize)


def spare_threads() -> int:
    """The cores that the running call of `compute` has to itself."""
    return _threads.get()


def one_blas_thread() -> AbstractContextManager[Any]:
    """Threaded sums round differently, and a chaotic optimizer turns that into another design."""
    return _libraries().limit(limits=1, user_api="blas")


@cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401  (so that its BLAS is among those found)
    import threadpoolctl

    return threadpoolctl.ThreadpoolController()


def _call(function: Callable[..., T], arguments: tuple[Any, ...], threads: int) -> T:
    token = _threads.set(threads)
    try:
        return function(*arguments)
    finally:
        _threads.reset(token)


def follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and exit as soon as it is gone."""
    import psutil

    def watch() -> None:
        try:
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.25)
        finally:
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def split(count: int, workers: int, largest: int) -> list[slice]:
    """Even chunks of at most `largest` cases, as many for each worker."""
    chunks = min(count, workers * -(-count // (workers * largest)))
    return [slice(count * n // chunks, count * (n + 1) // chunks) for n in range(chunks)]


def compute(
    function: Callable[..., T], calls: Sequence[tuple[Any, ...]], workers: int
) -> Iterator[tuple[int, T]]:
    """Each call's position and result, as it finishes. One worker computes in this process."""
    if workers == 1 or len(calls) < 2:
        yield from ((index, _call(function, call, workers)) for index, call in enumerate(calls))
        return
    import loky

    # No more processes than calls. A pool that is already larger is kept, since starting is slow.
    global _pool_size
    busy = min(workers, len(calls))
    _pool_size = min(workers, max(_pool_size, busy))
    pool = loky.get_reusable_executor(
        _pool_size,
        timeout=300,
        initializer=follow_parent,
        initargs=(os.getpid(),),
        # A solver's buffers would pass for a leak under loky's default limit of 300 MB.
        env=dict.fromkeys(THREAD_VARIABLES, "1") | {"LOKY_MAX_MEMORY_LEAK_SIZE": "4e9"},
    )
    try:
        pending = {
            pool.submit(_call, function, call, workers // busy): index
            for index, call in enumerate(calls)
        }
        for future in as_completed(pending):
            yield pending.pop(future), future.result()
    except BrokenExecutor as error:
        raise EngioptError(
            "A worker process died, perhaps for lack of memory. Finished work is kept: repeat "
            "the command, with fewer --workers if it happens again."
        ) from error
    except BaseException:
        pool.shutdown(wait=False, kill_workers=True)
        raise
