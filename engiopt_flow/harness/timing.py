"""Sampling throughput by the paper's protocol (Table 3), for studies and benchmarks alike."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

# A call this short needs the paper's 1000 warm-up calls and 1000 repeats, as its cGAN did.
_SHORT_SECONDS = 2e-3


def time_sampling(sample: Callable[[], object], samples: int) -> dict[str, Any]:
    """The median time of the sampling call alone, with the device synchronized."""

    def timed() -> float:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        started = time.perf_counter()
        sample()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter() - started

    timed()
    times = [timed() for _ in range(3)]
    if min(times) < _SHORT_SECONDS:
        times = [timed() for _ in range(2000)][1000:]
    seconds = statistics.median(times)
    return {
        "seconds": seconds,
        "samples": samples,
        "samples_per_second": samples / seconds,
        "repeats": len(times),
        "threads": torch.get_num_threads(),
    }
