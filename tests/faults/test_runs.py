"""Kills, damaged files and full disks: nothing finished is lost, and no number changes."""

import os
import runpy
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import COMMAND, DATA, SHAPE, TINY_FLAGS, command, hear_ctrl_c, wait_for

import engiopt_flow as ef
from engiopt_flow.results.folder import RunFolder
from engiopt_flow.system import storage

posix = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals and limits")


@pytest.mark.parametrize("name", ["cfm", "diffusion", "cgan"])
def test_an_interruption_after_any_write_ends_with_the_same_numbers(smoke, name, monkeypatch):
    whole = smoke(name, out="whole")
    replace, interruptions = os.replace, 0

    def replace_and_stop(source, target):
        is_new = not Path(target).exists() or Path(target).name in ("resume.pt", "shortlist.json")
        replace(source, target)
        if is_new:
            raise KeyboardInterrupt

    monkeypatch.setattr(storage.os, "replace", replace_and_stop)
    while True:
        try:
            resumed = smoke(name, out="broken")
            break
        except KeyboardInterrupt:
            interruptions += 1
            assert interruptions < 60
    assert interruptions > 20
    assert (resumed.rows, resumed.selection) == (whole.rows, whole.selection)


@posix
@pytest.mark.parametrize(
    ("stop", "after"),
    [("SIGKILL", "resume.pt"), ("SIGINT", "resume.pt"), ("SIGKILL", "metrics.json")],
)
def test_a_real_kill_leaves_no_process_and_changes_no_number(smoke, stop, after):
    settings = {"epochs": 40, "check_every": 5, "max_iter": 100, "pairs": 12}
    flags = [part for k, v in settings.items() for part in (f"--{k.replace('_', '-')}", str(v))]
    arguments = [*COMMAND, "run", *TINY_FLAGS, *flags, "--workers", "2"]
    process = psutil.Popen(
        arguments,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=hear_ctrl_c,
    )
    wait_for(lambda: any(Path().rglob(after)))
    children = process.children(recursive=True)
    process.send_signal(getattr(signal, stop))
    error = process.communicate(timeout=60)[1]
    assert process.returncode != 0
    assert stop == "SIGKILL" or ("repeat the command" in error and "Traceback" not in error)
    wait_for(lambda: not any(c.is_running() and c.status() != "zombie" for c in children), 20)
    resumed, whole = smoke(**settings), smoke(out="whole", **settings)
    assert (resumed.rows, resumed.selection) == (whole.rows, whole.selection)


def test_a_second_process_on_a_run_is_told_so(smoke):
    with RunFolder(smoke("nearest").run_dir).locked():
        second = command("run", "--generator", "nearest", *TINY_FLAGS)
    assert (second.returncode, "Another process" in second.stderr) == (1, True)


def test_a_dead_worker_is_named_and_the_next_call_works():
    from engiopt_flow.system.workers import compute

    with pytest.raises(ef.EngioptError, match="worker process died"):
        list(compute(os._exit, [(1,), (1,)], workers=2))
    assert dict(compute(abs, [(-1,), (-2,)], workers=2)) == {0: 1, 1: 2}


def test_every_truncated_file_of_a_run_is_made_again(smoke):
    whole = smoke(out="whole")
    files = [f for f in whole.run_dir.rglob("*") if f.is_file() and f.stat().st_size]
    for file in [
        f for f in files if f.parent.parent.name != "eval" or f.parent == whole.picture.parent
    ]:
        shutil.rmtree("runs", ignore_errors=True)
        shutil.copytree("whole", "runs")
        damaged = Path("runs", *file.parts[1:])
        damaged.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
        again = smoke()
        assert (again.rows, again.selection) == (whole.rows, whole.selection), file
        assert ef.load_generator(again.run_dir).sample({}).shape == (1, *SHAPE)


def test_a_damaged_resume_file_restarts_training(smoke, monkeypatch):
    whole = smoke(out="whole")
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr("engiopt_flow.harness.shortlist.Shortlist.prune", None)
        smoke()
    [file] = Path("runs").rglob("resume.pt")
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 0xFF
    file.write_bytes(content)
    assert smoke().rows == whole.rows


def test_a_report_names_each_truncated_file_and_never_drops_a_row_silently(smoke, engiopt):
    smoke("nearest")
    whole = smoke()
    beside_picture = [whole.picture.with_name(name) for name in ("metrics.json", "cases.npz")]
    for file in [whole.run_dir / "run.json", whole.run_dir / "selection.json", *beside_picture]:
        content = file.read_bytes()
        file.write_bytes(content[: len(content) // 2])
        errors = engiopt("report", "runs")[2]
        assert f"{file} is damaged. Repeat the command" in errors
        file.write_bytes(content)


def test_a_damaged_or_unwritable_cache_of_kernels_changes_nothing():
    Path("twice.py").write_text(
        "from engiopt_flow.physics.kernels import kernel\n"
        "@kernel()\ndef twice(x):\n    return 2 * x\n"
    )

    def loaded_from_cache():
        twice = runpy.run_path("twice.py", run_name="__main__")["twice"]
        assert (twice(21), twice(0.25)) == (42, 0.5)
        return len(twice.stats.cache_hits)

    assert [loaded_from_cache(), loaded_from_cache()] == [0, 2]
    first, second = Path("__pycache__").glob("twice-*")
    first.write_bytes(first.read_bytes()[:-100])
    assert [loaded_from_cache(), loaded_from_cache()] == [1, 2]
    second.unlink()
    second.mkdir()
    assert [loaded_from_cache(), loaded_from_cache()] == [1, 1]


@posix
def test_a_disk_that_fills_during_training_is_named_and_loses_nothing(smoke):
    import resource

    whole = smoke(out="whole")
    full = command(
        "run",
        *TINY_FLAGS,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (90_000,) * 2),
    )
    assert (full.returncode, "free some space" in full.stderr, "Traceback" in full.stderr) == (
        1,
        True,
        False,
    )
    assert not list(Path("runs").rglob("*.partial"))
    assert smoke().rows == whole.rows


def test_an_unwritable_folder_is_named_before_any_work(smoke, monkeypatch):
    Path("file").write_text("mine")
    with pytest.raises(ef.InputError, match=r"Cannot write.*--out"):
        smoke(out="file/runs")
    monkeypatch.setenv("ENGIOPT_FLOW_CACHE", "file/cache")
    with pytest.raises(ef.InputError, match="ENGIOPT_FLOW_CACHE"):
        smoke()
    assert Path("file").read_text() == "mine"


def test_a_newer_format_is_refused_and_not_replaced(smoke):
    file = smoke("nearest").run_dir / "selection.json"
    file.write_text('{"format": 99}')
    with pytest.raises(ef.InputError, match="newer release"):
        smoke("nearest")
    assert file.read_text() == '{"format": 99}'


def test_a_resume_file_of_a_newer_format_is_refused():
    import torch

    from engiopt_flow.results.tensors import read_state

    torch.save({"format": 99}, "resume.pt")
    with pytest.raises(ef.InputError, match="newer release"):
        read_state(Path("resume.pt"))


def test_files_of_format_1_still_open(monkeypatch, engiopt):
    shutil.unpack_archive(DATA / "format-1.zip", ".")
    monkeypatch.setenv("ENGIOPT_FLOW_CACHE", "cache")

    def dataset():
        return {file: file.stat().st_mtime_ns for file in Path("cache/datasets").rglob("*.npz")}

    assert (before := dataset())
    for record in Path("runs").rglob("run.json"):
        [stored] = [e for e in RunFolder(record.parent).evaluations() if e.picture_file.exists()]
        cases = stored.cases()
        conditions = dict(
            zip(storage.read_json(record)["conditions"], cases.conditions.T, strict=True)
        )
        starts = ef.load_generator(record.parent, device="cpu").sample(conditions, 2001)
        np.testing.assert_allclose(starts, cases.starts, atol=1e-4)
        shutil.rmtree(stored.path)
        again = ef.evaluate(record.parent, device="cpu", workers=1)
        assert again.metrics["cog"] == pytest.approx(np.median(cases.cumulative_gaps()), rel=1e-3)
    assert len(list(Path("runs").rglob("run.json"))) == 3
    assert dataset() == before
    assert engiopt("report", "runs")[0] == 0
