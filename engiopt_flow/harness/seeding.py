"""Makes a stretch of work repeatable, and leaves the caller's random state as it was."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def repeatable(threads: int | None, *key: int) -> Iterator[None]:
    """Seed torch, numpy and `random` from `key`, on a fixed number of threads and kernels."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    python_state, numpy_state = random.getstate(), np.random.get_state()
    threads_before = torch.get_num_threads()
    cudnn = torch.backends.cudnn
    kernels_before = cudnn.deterministic, cudnn.benchmark
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(devices):
            torch.set_num_threads(threads or threads_before)
            cudnn.deterministic, cudnn.benchmark = True, False
            # Adam's moments of idle weights decay into denormals, which are very slow.
            torch.set_flush_denormal(True)
            torch.manual_seed(seed)
            np.random.seed(seed)
            random.seed(seed)
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads_before)
        cudnn.deterministic, cudnn.benchmark = kernels_before
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def convolves_in_tf32() -> bool:
    """The older flag raises once a caller has set the newer one."""
    newer = getattr(torch.backends.cudnn, "conv", None)
    return newer.fp32_precision == "tf32" if newer else torch.backends.cudnn.allow_tf32
