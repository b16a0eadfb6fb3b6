"""Heat's peer needs FEniCS, so `tools/heat_golden.py` times that ratio."""

import itertools
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest

import engiopt_flow as ef
from engiopt_flow.datasets.local import LocalDataset


def random_beams(count, **fixed):
    rng = np.random.default_rng(2027)
    ranges = {"volfrac": (0.15, 0.4), "rmin": (1.5, 4), "forcedist": (0, 1)}
    return {name: rng.uniform(*bounds, count) for name, bounds in ranges.items()} | fixed


@pytest.mark.parametrize(
    ("label", "shape", "cases", "overhang", "budgets", "target"),
    [
        ("50x100", (50, 100), 48, False, (100, 20), "20x"),
        ("overhang", (50, 100), 16, True, (25, 10), "10x"),
        ("100x200", (100, 200), 16, False, (15, 5), "10x"),
        ("50x100", (50, 100), 1, False, (100, 100), "5x"),
    ],
)
def test_beams(compare, short, label, shape, cases, overhang, budgets, target):
    conditions, budget = random_beams(cases, overhang_constraint=overhang), budgets[short]
    ours, peer = (ef.load_task("beams2d", shape, name, 1) for name in ("native", "engibench"))
    ours.refine(None, conditions, 2)
    peer.refine(None, {}, 1)
    compare(
        f"beams {label}, {cases} cold, at most {budget} steps",
        lambda: ours.refine(None, conditions, budget),
        lambda: peer.refine(None, conditions, budget),
        "EngiBench",
        target,
        rounds=2,
    )


def test_two_workers(compare, short):
    cases = 96 if short else 192
    conditions, task = random_beams(cases), ef.load_task("beams2d", workers=2)
    task.refine(None, conditions, 2)
    halves = [{name: column[n::2].tolist() for name, column in conditions.items()} for n in (0, 1)]
    script = (
        "import engiopt_flow as ef; task = ef.load_task('beams2d', workers=1)\n"
        "task.refine(None, {0}, 2); print(flush=True); input(); task.refine(None, {0})\n"
        "print(flush=True)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    processes = [
        subprocess.Popen([sys.executable, "-c", script.format(h)], **pipes) for h in halves
    ]
    for process in processes:
        process.stdout.readline()

    def independent():
        for process in processes:
            process.stdin.write(b"\n")
        for process in processes:
            process.stdout.readline()

    label, peer = f"beams, {cases} cold on two workers", "two independent processes"
    compare(label, lambda: task.refine(None, conditions), independent, peer, "0.9x", rounds=1)
    for process in processes:
        process.communicate()


def test_heat(compare):
    task = ef.load_task("heatconduction2d", workers=1)
    task.refine(None, {})
    compare("heat 101x101, 1 cold", lambda: task.refine(None, {}))


@pytest.mark.parametrize(("problem", "rows"), [("beams2d", 32), ("heatconduction2d", 4)])
def test_dataset_building(compare, tmp_path, monkeypatch, problem, rows):
    task, caches = ef.load_task(problem, workers=1), itertools.count()
    conditions = LocalDataset(task).conditions("train").take(slice(rows))
    task.refine(None, conditions.take(slice(1)), 2)

    def build():
        monkeypatch.setenv("ENGIOPT_FLOW_CACHE", str(tmp_path / str(next(caches))))
        LocalDataset(task).designs("train", np.arange(rows))

    label = f"dataset of {problem}, {rows} rows"
    compare(label, build, lambda: task.reference_batch(conditions), "the physics alone", rounds=1)


@pytest.mark.parametrize("shape", [(50, 100), (100, 200)])
def test_design(note, short, shape):
    """Against the benchmark's full cold run. EngiBench is timed on the first few conditions."""
    conditions = random_beams(8 if short else 30)
    conditions["rmin"] *= shape[0] / 50
    task = ef.load_task("beams2d", shape, workers=1)
    rows = task.spec.parse(conditions).rows()
    ef.design("beams2d", rows[0], shape=shape)
    designs = [ef.design("beams2d", row, shape=shape)[0] for row in rows]
    cold = task.simulate([run.design for run in task.refine(None, conditions)], conditions)
    within = sum(
        d.objective <= 1.01 * objective for d, objective in zip(designs, cold, strict=True)
    )
    peer, peer_seconds = ef.load_task("beams2d", shape, "engibench", 1), []
    peer.refine(None, {}, 1)
    for row in rows[: (1 if short else 3) * (5 if shape[0] == 50 else 1)]:
        started = time.perf_counter()
        peer.refine(None, row)
        peer_seconds.append(time.perf_counter() - started)
    ours = np.median([design.seconds for design in designs])
    note(
        f"{f'design {shape[0]}x{shape[1]}, median of {len(rows)}':58} {ours:8.4f} s "
        f"{np.median(peer_seconds) / ours:8.2f}x EngiBench's cold run, median of "
        f"{len(peer_seconds)} "
        f"(target 30x); {within} within 1% of it; "
        f"{np.median([d.iterations for d in designs]):g} calls"
    )


@pytest.mark.parametrize(
    ("name", "target"), [("thermoelastic2d", "60x"), ("thermoelastic3d", "25x")]
)
def test_thermoelastic(compare, short, name, target):
    ours, peer = (ef.load_task(name, None, backend, 1) for backend in ("native", "engibench"))
    case = {key: column[1] for key, column in ours.recipe().conditions.items()}
    steps = 10 if short else 50
    ours.refine(None, case, 2)
    compare(
        f"{name}, the first {steps} cold steps",
        lambda: ours.refine(None, case, steps),
        lambda: peer.refine(None, case, steps),
        "EngiBench",
        target,
    )


def test_photonics(compare, short):
    """Ours includes condensing both wavelengths. EngiBench's steps all cost the same."""
    ours, peer = (
        ef.load_task("photonics2d", None, b, 1, version=0) for b in ("native", "engibench")
    )
    steps, lengths = 4 if short else 20, itertools.count(0.6, 0.05)
    ours.refine(None, {}, 2)
    compare(
        "photonics2d, 200 cold steps",
        lambda: ours.refine(None, {"lambda1": next(lengths), "lambda2": next(lengths) + 0.5}, 200),
        lambda: peer.refine(None, {}, steps),
        f"EngiBench, from {steps} steps",
        "150x",
        scale=200 / steps,
    )


@pytest.mark.parametrize("shape", [(50, 100), (100, 200)])
def test_engibenchs_interface(compare, short, shape):
    from engiopt_flow.problems import Beams2D

    sizes = {"nely": shape[0], "nelx": shape[1]}
    config = {"volfrac": 0.3, "forcedist": 0.25} | ({"max_iter": 10} if short else {})
    found = {}

    def optimize(kind):
        found[kind] = [s.obj_values for s in kind(config=sizes).optimize(None, config)[1]]

    optimize(Beams2D)
    ours, peer = (partial(optimize, kind) for kind in (Beams2D, Beams2D.replaces))
    compare(f"Beams2D().optimize, {shape[0]}x{shape[1]}", ours, peer, "EngiBench", "10x")
    np.testing.assert_allclose(found[Beams2D], found[Beams2D.replaces], rtol=1e-6)
