"""Where jobs run: in local processes, or on Slurm. Each yields a job's failure, or None."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from engiopt_flow.study.file import RunRequest
from engiopt_flow.study.job import perform
from engiopt_flow.system.slurm import Cluster, asks_for_gpu
from engiopt_flow.system.storage import fingerprint, slug
from engiopt_flow.system.workers import THREAD_VARIABLES

Outcomes = Iterator[tuple[RunRequest, str | None]]


def visible_gpus() -> list[str]:
    import torch

    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = torch.cuda.device_count()
    return listed.split(",")[:count] if listed else [str(index) for index in range(count)]


def _uses_gpu(job: RunRequest) -> bool:
    return job.arguments["device"] in ("auto", "cuda")


def local_slots(jobs: Sequence[RunRequest], cores: int) -> list[dict[str, str]]:
    """The environment of each process that can run at once: one for each GPU, or each core."""
    gpus = visible_gpus() if any(map(_uses_gpu, jobs)) else []
    # Jobs that name one device take turns on it.
    named = any(job.arguments["device"] not in ("auto", "cuda", "cpu") for job in jobs)
    count = 1 if named else max(1, min(len(jobs), cores, len(gpus) or cores))
    threads = dict.fromkeys(THREAD_VARIABLES, str(cores // count))
    pinned = [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in gpus] if gpus and not named else [{}] * count
    return [threads | pinned[slot] for slot in range(count)]


def run_locally(
    jobs: Sequence[RunRequest], out: Path, cores: int, timing: bool = False
) -> Outcomes:
    """One process for each job, so that a crash takes no other with it. Timing runs alone."""
    free = local_slots(jobs[:1] if timing else jobs, cores)
    waiting = list(jobs)[::-1]
    running: dict[subprocess.Popen[bytes], tuple[RunRequest, dict[str, str], Path]] = {}
    try:
        while waiting or running:
            while waiting and free:
                job, slot = waiting.pop(), free.pop()
                log = out / "logs" / f"{slug(str(job))}-{fingerprint(job.arguments)}.log"
                running[_start(job, out, timing, slot, log)] = job, slot, log
            time.sleep(0.1)
            for process in [process for process in running if process.poll() is not None]:
                job, slot, log = running.pop(process)
                free.append(slot)
                yield job, _failure(process, log)
    finally:
        for process in running:
            process.kill()
            process.communicate()


def _start(
    job: RunRequest, out: Path, timing: bool, slot: dict[str, str], log: Path
) -> subprocess.Popen[bytes]:
    workers = int(slot[THREAD_VARIABLES[0]])
    request = {"job": vars(job), "out": str(out), "workers": workers, "timing": timing}
    # -P, so that a folder called like one of our imports is not imported.
    command = [sys.executable, "-P", "-m", "engiopt_flow.study.job", str(os.getpid())]
    with log.open("ab") as file:
        return subprocess.Popen(
            [*command, json.dumps(request, default=str)],
            stdout=subprocess.PIPE,
            stderr=file,
            env=os.environ | slot,
        )


def _failure(process: subprocess.Popen[bytes], log: Path) -> str | None:
    reason = process.communicate()[0].decode(errors="replace")
    if process.returncode == 0:
        return None
    return f"{reason or f'Its process was ended (status {process.returncode}).'} Log: {log}"


def pin_devices(jobs: Sequence[RunRequest], parameters: Mapping[str, Any]) -> bool:
    """Settle "auto" by what jobs will be given, not by this node. True if any needs a GPU."""
    for job in jobs:
        if job.arguments["device"] == "auto":
            job.arguments["device"] = "cuda" if asks_for_gpu(parameters) else "cpu"
    return any(job.arguments["device"].startswith("cuda") for job in jobs)


def run_on_slurm(
    cluster: Cluster, jobs: Sequence[RunRequest], out: Path, timing: bool = False
) -> Outcomes:
    """Timing takes its jobs one at a time, each with a node to itself."""
    calls = [(job, str(out), None, timing) for job in jobs]
    for index, failure in cluster.run(perform, calls, alone=timing):
        yield jobs[index], failure
