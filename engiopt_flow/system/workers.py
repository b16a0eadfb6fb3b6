"""Worker processes that end with their parent, however it ends."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, as_completed
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from engiopt_flow.system import progress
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


@dataclass
class Stopwatch:
    seconds: float = 0.0
    """As if there had been one worker: calls that ran side by side are added up."""
    cpu_seconds: float = 0.0
    """Of this process and its workers. Other work on the machine barely changes it."""


_stopwatches: ContextVar[tuple[Stopwatch, ...]] = ContextVar("stopwatches", default=())


@contextmanager
def stopwatch() -> Iterator[Stopwatch]:
    watch, started, cpu_started = Stopwatch(), time.perf_counter(), time.process_time()
    token = _stopwatches.set((*_stopwatches.get(), watch))
    try:
        yield watch
    finally:
        _stopwatches.reset(token)
        watch.seconds += time.perf_counter() - started
        watch.cpu_seconds += time.process_time() - cpu_started


def _call(
    function: Callable[..., T], arguments: tuple[Any, ...], threads: int, speaks: bool = False
) -> tuple[T, Stopwatch]:
    """One worker `speaks` for all: its notices go to stderr."""
    token = _threads.set(threads)
    try:
        with progress.notices_on_stderr() if speaks else nullcontext(), stopwatch() as watch:
            return function(*arguments), watch
    finally:
        _threads.reset(token)


def _speaks(index: int) -> bool:
    return index == 0 and progress.shows_notices()


def _pool_options() -> dict[str, Any]:
    # A solver's buffers would pass for a leak under loky's default limit of 300 MB.
    environment = dict.fromkeys(THREAD_VARIABLES, "1") | {"LOKY_MAX_MEMORY_LEAK_SIZE": "4e9"}
    return {"initializer": follow_parent, "initargs": (os.getpid(),), "env": environment}


@contextmanager
def in_background(
    function: Callable[..., object], calls: Sequence[tuple[Any, ...]]
) -> Iterator[Callable[[], bool]]:
    """Make each call in a process of its own until the block ends, and tell whether one still runs.

    It is for filling a cache: results and failures are dropped.
    """
    import loky

    pool = loky.ProcessPoolExecutor(len(calls), timeout=1, **_pool_options())
    try:
        futures = [
            pool.submit(_call, function, call, 1, _speaks(n)) for n, call in enumerate(calls)
        ]
        yield lambda: not all(future.done() for future in futures)
    finally:
        pool.shutdown(kill_workers=True)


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
    if multiprocessing.current_process().daemon:  # such as a DataLoader's, which can start no other
        workers = 1
    if workers == 1 or len(calls) < 2:
        yield from ((index, _call(function, call, workers)[0]) for index, call in enumerate(calls))
        return
    import loky

    # No more processes than calls. A pool that is already larger is kept, since starting is slow.
    global _pool_size
    busy = min(workers, len(calls))
    _pool_size = min(workers, max(_pool_size, busy))
    pool = loky.get_reusable_executor(_pool_size, timeout=300, **_pool_options())
    worked, started = [], time.perf_counter()
    try:
        pending = {
            pool.submit(_call, function, call, workers // busy, _speaks(index)): index
            for index, call in enumerate(calls)
        }
        for future in as_completed(pending):
            result, took = future.result()
            worked.append(took)
            yield pending.pop(future), result
        for watch in _stopwatches.get():
            watch.seconds += sum(took.seconds for took in worked) - (time.perf_counter() - started)
            watch.cpu_seconds += sum(took.cpu_seconds for took in worked)
    except BrokenExecutor as error:
        raise EngioptError(
            "A worker process died, perhaps for lack of memory. Finished work is kept: repeat "
            "the command, with fewer --workers if it happens again."
        ) from error
    except BaseException:
        pool.shutdown(wait=False, kill_workers=True)
        raise


def in_own_process(function: Callable[..., T], *arguments: Any) -> T:
    """For work whose traces, such as a context on a GPU, must end with it."""
    import loky

    with loky.ProcessPoolExecutor(1, **_pool_options()) as pool:
        return pool.submit(function, *arguments).result()
