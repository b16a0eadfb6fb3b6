"""Worker processes that end with their parent, however it ends."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, as_completed
from typing import Any, TypeVar

from engiopt_flow.system.errors import EngioptError, InputError

T = TypeVar("T")

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def worker_count(requested: int | None) -> int:
    """`requested`, or all the cores that this process may use."""
    if requested is None:
        import loky

        return int(loky.cpu_count())
    if not isinstance(requested, int) or requested < 1:
        raise InputError(f"workers must be a whole number of at least 1, not {requested}.")
    return requested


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
        yield from ((index, function(*call)) for index, call in enumerate(calls))
        return
    import loky

    pool = loky.get_reusable_executor(
        workers,
        timeout=300,
        initializer=follow_parent,
        initargs=(os.getpid(),),
        # A solver's buffers would pass for a leak under loky's default limit of 300 MB.
        env=dict.fromkeys(THREAD_VARIABLES, "1") | {"LOKY_MAX_MEMORY_LEAK_SIZE": "4e9"},
    )
    try:
        pending = {pool.submit(function, *call): index for index, call in enumerate(calls)}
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
