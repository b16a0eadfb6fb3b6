"""Every resumable command, as a real process under kills, a full disk and damaged files.

`pytest tests/faults --kills 20` is the long form.
"""

import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import COMMAND, command, hear_ctrl_c, wait_for

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals and limits")

STUDY = """
generators = ["cfm", "nearest"]
preset = "smoke"
shape = [10, 20]
device = "cpu"
timing = false
options = { pairs = 8, max_iter = 30 }
"""
CASES = "volfrac,rmin,forcedist\n" + "".join(f"0.35,1.5,{n / 80}\n" for n in range(80))
PARTS = "height,fill\n" + "".join(f"{height},0.4\n" for height in range(12, 48, 3))
FAMILY = Path(__file__).parents[2] / "examples" / "parts" / "family.toml"


@dataclass(frozen=True)
class Job:
    line: str
    results: str
    """The files that hold its numbers. Each is finished once it exists."""

    @property
    def arguments(self):
        return [*self.line.split(), "--workers", "2"]

    def files(self):
        return sorted(Path("work").glob(self.results))

    def numbers(self):
        return {str(file): numbers_in(file) for file in self.files()}


JOBS = {
    "run": Job(
        "run --preset smoke --shape 10x20 --device cpu --epochs 60 --check-every 5 --pairs 12 "
        "--max-iter 100 --out work/runs",
        "runs/**/metrics.json",
    ),
    "study": Job("study study.toml --out work/runs", "runs/**/metrics.json"),
    "build": Job("data build --shape 10x20 --rows 150", "cache/datasets/*/*.npz"),
    "design": Job(
        "design --conditions cases.csv --shape 20x40 --format npy stl --out work/parts",
        "parts/*.npy",
    ),
}
# The same commands on the other solver and on part files.
OTHER_PROBLEMS = {
    "3d": Job(
        "run --problem beams3d --preset smoke --shape 8x8x8 --device cpu --epochs 30 "
        "--check-every 5 --out work/runs",
        "runs/**/metrics.json",
    ),
    "family": Job(
        "run --problem family.toml --preset smoke --device cpu --epochs 30 --check-every 5 "
        "--out work/runs",
        "runs/**/metrics.json",
    ),
    "parts": Job(
        "design --problem family.toml --conditions parts.csv --format npy stl --out work/parts",
        "parts/*.npy",
    ),
}
ALL = JOBS | OTHER_PROBLEMS


def numbers_in(file):
    if file.suffix == ".json":
        record = json.loads(file.read_text())
        return record["metrics"], record["weights"]
    return np.load(file)["design"].tobytes() if file.suffix == ".npz" else file.read_bytes()


@pytest.fixture(params=JOBS)
def job(request, monkeypatch):
    Path("study.toml").write_text(STUDY)
    Path("cases.csv").write_text(CASES)
    Path("parts.csv").write_text(PARTS)
    Path("family.toml").write_text(FAMILY.read_text().replace("1.25", "2"))
    monkeypatch.setenv("ENGIOPT_FLOW_CACHE", str(Path("work/cache").resolve()))
    return ALL[request.param]


def start(job):
    """The running command, once it has begun to write, and a way to find all its processes."""
    shutil.rmtree("work", ignore_errors=True)
    mark = uuid.uuid4().hex
    with Path("errors.txt").open("w") as errors:
        process = subprocess.Popen(
            [*COMMAND, *job.arguments],
            stdout=subprocess.DEVNULL,
            stderr=errors,
            env=os.environ | {"TEST_MARK": mark},
            start_new_session=True,
            preexec_fn=hear_ctrl_c,
        )
    wait_for(lambda: Path("work").exists() or process.poll() is not None)

    def family():
        found = []
        for other in psutil.process_iter():
            with suppress(psutil.Error):
                found += [other] * (other.environ().get("TEST_MARK") == mark)
        return found

    return process, family


def kill_a_worker(process, family):
    for other in family():
        with suppress(psutil.Error):
            if other.pid != process.pid and "resource_tracker" not in str(other.cmdline()):
                return other.kill()
    return None


STOPS = {
    "kill": lambda process, _: process.kill(),
    "ctrl-c": lambda process, _: os.killpg(process.pid, signal.SIGINT),
    "worker": kill_a_worker,
    "terminate": lambda process, _: process.terminate(),
}


@pytest.mark.parametrize("job", ALL, indirect=True)
def test_stops_at_random_moments_lose_nothing(job, engiopt, request, record_property):
    assert engiopt(*job.arguments)[0] == 0  # compiles the kernels, which would stretch the timing
    whole = job.numbers()
    process, _ = start(job)
    started = time.time()
    assert process.wait(300) == 0
    seconds = max(file.stat().st_mtime for file in job.files()) - started
    rng = random.Random(job.line)
    for kill in range(request.config.getoption("kills")):
        # Each command starts at another kind, so that the short form covers them all.
        stop = list(STOPS)[(list(ALL.values()).index(job) + kill) % len(STOPS)]
        process, family = start(job)
        time.sleep(rng.uniform(0, seconds))
        with suppress(ProcessLookupError):
            STOPS[stop](process, family)
        status = process.wait(120)
        wait_for(lambda: not family(), 20)  # noqa: B023  (it is called at once)
        errors = Path("errors.txt").read_text()
        record_property(stop, f"status {status}, {len(job.files())} of {len(whole)} results")
        if stop in ("ctrl-c", "worker") and status and job.numbers() != whole:
            assert status == 1, (stop, errors)
            assert "repeat" in errors.lower() and "Traceback" not in errors, (stop, errors)
        finished = {file: file.stat().st_mtime_ns for file in job.files()}
        assert engiopt(*job.arguments)[0] == 0
        assert job.numbers() == whole
        redone = [file for file, at in finished.items() if file.stat().st_mtime_ns != at]
        # A design is finished only with all its files, and one was being written.
        assert len(redone) <= job.line.startswith("design"), redone


def test_a_full_disk_is_named_and_loses_nothing(job, engiopt):
    import resource

    assert engiopt(*job.arguments)[0] == 0
    whole = job.numbers()
    shutil.rmtree("work")
    full = command(
        *job.arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
    )
    assert full.returncode == 1
    assert "free some space" in full.stderr and "Traceback" not in full.stderr, full.stderr
    assert not list(Path("work").rglob("*.partial"))
    assert engiopt(*job.arguments)[0] == 0
    assert job.numbers() == whole


@pytest.mark.parametrize("job", ["study", "build", "design"], indirect=True)
def test_each_kind_of_truncated_file_is_made_again_or_named(job, engiopt):
    if job is JOBS["study"]:
        Path("study.toml").write_text(STUDY.replace('"cfm", ', "").replace("false", "true"))
    assert engiopt(*job.arguments)[0] == 0
    whole = job.numbers()
    files = sorted(f for f in Path("work").rglob("*") if f.is_file() and f.stat().st_size)
    kinds = {re.sub(r"\d", "", file.name): file for file in files if file.suffix != ".log"}
    # A run's own files have their test in test_runs.py.
    wanted = ["timing.json"] if job is JOBS["study"] else kinds
    for file in (kinds[kind] for kind in wanted):
        size = file.stat().st_size
        os.truncate(file, size // 2)
        status, _, errors = engiopt(*job.arguments)
        if job is JOBS["design"]:
            # It cannot tell damage from an edit, so it asks.
            assert (status, "--overwrite" in errors) == (2, True), file
            status = engiopt(*job.arguments, "--overwrite")[0]
        assert (status, job.numbers()) == (0, whole), file
        assert file.stat().st_size > 0.8 * size, file


def test_ctrl_c_inside_a_librarys_exec_still_exits_with_1():
    Path("interrupted.py").write_text(
        "import sys\nfrom engiopt_flow.cli import list, main\n"
        "list.main = lambda _: exec('raise KeyboardInterrupt')\nsys.exit(main.main(['list']))\n"
    )
    assert subprocess.run([sys.executable, "-m", "interrupted"], timeout=60).returncode == 1
