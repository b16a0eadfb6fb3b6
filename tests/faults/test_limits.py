"""Input past a limit is refused at once, and input below it works, both within 4 GB."""

import io
import os
import re
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import COMMAND, TINY_FLAGS, command

import engiopt_flow as ef
from engiopt_flow.system import workers

posix = pytest.mark.skipif(os.name != "posix", reason="uses POSIX limits and pipes")


def capped():
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (4 * 10**9,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


def declaring(shape, dtype="<f8"):
    with (
        zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive,
        archive.open("designs.npy", "w") as f,
    ):
        np.lib.format.write_array_header_1_0(
            f, {"descr": dtype, "fortran_order": False, "shape": shape}
        )
    return buffer.getvalue()


@posix
@pytest.mark.parametrize(
    ("arguments", "content"),
    [
        ("design --out parts --conditions", lambda: b"volfrac\n" + b"1\n" * 4_999_000),
        ("design --out parts --conditions", lambda: b"volfrac" + b",1" * 4_999_000),
        ("design --out parts --conditions", lambda: b"volfrac\n" + b"0.3\n" * 3_000_000),
        ("study", lambda: b"a" + b".a" * 40_000 + b" = 1"),
        (
            "study",
            lambda: (
                b"[" + b'"a,".' * 2_000 + b"a]\n" + b"".join(b"k%d=1\n" % n for n in range(90_000))
            ),
        ),
        ("study", lambda: b"a = " + b"[" * 5000 + b"]" * 5000),
        ("study", lambda: b"options.a" + b".a" * 2000 + b" = 1"),
        ("data import", lambda: declaring((1_000_000, 50, 100))),
        ("data import", lambda: declaring((150_000, 50, 100), "|u1")),
        ("data import", lambda: declaring((10,), "<U400000000")),
    ],
)
def test_a_file_past_a_limit_is_refused(arguments, content):
    Path("file").write_bytes(content())
    result = command(*arguments.split(), "file", preexec_fn=capped)
    assert (result.returncode, "limit" in result.stderr) == (2, True), result.stderr[-300:]


@pytest.mark.parametrize(
    "arguments",
    [
        "run --width 1000000",
        "run --width 16000 --depth 60",
        "run --pairs 1000000000",
        "run --pairs 5000 --shape 400x800",
        "run --steps 1000000000",
        "run --generator diffusion --timesteps 1000000000",
        "run --generator cgan --latent 1000000000",
        "run --epochs 1000000000000",
        "run --max-iter 1000000000000",
        "run --threads 1000000",
        "run --seed 12345678901234567890123",
        "run --problem beams3d --shape 200x200x200",
        "design --seed 12345678901234567890123",
        "design --width 1e300",
        "design --max-iter 1000000000000",
    ],
)
def test_a_number_past_its_limit_is_refused(engiopt, arguments):
    status, _, error = engiopt(*arguments.split())
    assert (status, bool(re.search("must be at most|must be a whole|past the limit", error))) == (
        2,
        True,
    ), error


def test_a_radius_below_one_element_is_no_filter():
    runs = ef.load_task("beams2d", "10x20", workers=1).refine(None, {"rmin": [1e-320, 0.5, 1]}, 5)
    assert runs[0].objectives.tolist() == runs[1].objectives.tolist() == runs[2].objectives.tolist()


@posix
def test_a_tall_grid_is_drawn():
    flags = "--shape 3000x3 --max-iter 3 --out t.png t.npy"
    assert command("design", *flags.split(), preexec_fn=capped).returncode == 0
    assert Path("t.png").exists() and np.load("t.npy").shape == (3000, 3)


def test_no_more_processes_start_than_there_are_calls_or_cores(monkeypatch):
    assert workers.worker_count(500) == workers.worker_count(None)
    monkeypatch.setattr(workers, "_pool_size", 0)
    before = len(psutil.Process().children())
    assert dict(workers.compute(abs, [(-1,), (-2,)], 500)) == {0: 1, 1: 2}
    assert len(psutil.Process().children()) <= before + 4  # with two resource trackers


@posix
def test_a_reader_that_leaves_does_not_stop_the_run():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*COMMAND, "run", *TINY_FLAGS], **pipes) as process:
        process.stdout.readline()
        process.stdout.close()
    assert (process.returncode, len(list(Path("runs").rglob("metrics.json")))) == (0, 6)
