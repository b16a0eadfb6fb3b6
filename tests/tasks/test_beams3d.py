import json
from pathlib import Path

import numpy as np
import pytest
from support import DATA

import engiopt_flow as ef
from engiopt_flow.core.symmetry import Folding
from engiopt_flow.physics.solvers import multigrid

GOLDEN = np.load(DATA / "beams3d.npz")
SMALL = {"problem": "beams3d", "preset": "smoke", "shape": "6x6x4", "workers": 1, "device": "cpu"}


def beams(shape=None, workers=1):
    return ef.load_task("beams3d", shape, workers=workers)


@pytest.mark.parametrize("case", ["case0", "case2"])
def test_golden_cases(case):
    start = GOLDEN[f"{case}_start"][None]
    task = beams(start.shape[1:])
    conditions = dict(zip(task.spec.names, GOLDEN[f"{case}_conditions"], strict=True))
    assert task.simulate(start, conditions)[0] == pytest.approx(
        GOLDEN[f"{case}_objective"], rel=1e-8
    )
    [run] = task.refine(start, conditions, 6)
    np.testing.assert_allclose(run.objectives, GOLDEN[f"{case}_history"], rtol=1e-6)
    np.testing.assert_allclose(run.design, GOLDEN[f"{case}_design"], atol=1e-4)


@pytest.mark.parametrize("size", [8, 16])
def test_golden_cold_runs(size):
    [run], history = beams((size,) * 3).refine(None), GOLDEN[f"cold{size}_history"]
    assert abs(len(run.objectives) - len(history)) <= 1
    steps = min(len(run.objectives), len(history))
    np.testing.assert_allclose(run.objectives[:steps], history[:steps], rtol=2e-3)
    np.testing.assert_allclose(run.design, GOLDEN[f"cold{size}_design"], atol=1e-2)


def test_zeros_are_the_lowest_density_and_a_cut_design_gets_its_true_score():
    task, design = beams((6, 5, 7)), np.ones((1, 6, 5, 7))
    assert task.simulate(0 * design) == pytest.approx(1e9 * task.simulate(design), rel=1e-8)
    design[..., 3] = 0
    assert 1e6 < task.simulate(design.astype("f2"))[0] < 1e9


@pytest.mark.parametrize(
    ("density", "conditions"),
    [(2, {}), (-1, {}), (1, {"forcedist_x": 1.7}), (1, {"volfrac": 0}), (1, {"nelx": 8})],
)
def test_what_engibench_scores_in_silence_is_refused(density, conditions):
    with pytest.raises(ef.InputError):
        beams((4, 4, 4)).refine(np.full((1, 4, 4, 4), density), conditions)


def test_an_unconverged_solve_is_a_failed_case_and_never_a_score(monkeypatch):
    task, blobs = beams((9, 8, 8)), np.random.default_rng(0).random((1, 9, 8, 8)) < 0.2
    [exact] = task.simulate(blobs)
    monkeypatch.setattr(multigrid, "FALLBACK_ITERATIONS", 2)
    assert task.simulate(blobs)[0] == pytest.approx(exact, rel=1e-5)
    monkeypatch.setattr(multigrid, "MAX_ITERATIONS", 2)
    monkeypatch.setattr(multigrid, "MAX_DIRECT_WORK", 0)
    [run] = task.refine(blobs)
    assert (len(run.objectives), run.failure) == (0, "the linear solver did not converge")
    with pytest.raises(ef.EngioptError, match="case 0 did not converge"):
        task.simulate(blobs)


@pytest.mark.parametrize("shape", [(6, 6, 4), (8, 6, 4)])
def test_the_symmetries_are_those_of_the_physics(shape):
    task, rng = beams(shape), np.random.default_rng(0)
    x, y = rng.integers(0, 7, 24) / 6, rng.integers(0, shape[0] + 1, 24) / shape[0]
    conditions = task.spec.parse({"forcedist_x": x, "forcedist_y": y})
    folding, designs = Folding(task.spec, conditions), rng.uniform(0.2, 1, (24, *shape))
    np.testing.assert_allclose(
        task.simulate(folding.fold(designs), folding.conditions), task.simulate(designs, conditions)
    )
    assert np.array_equal(folding.unfold(folding.fold(designs)), designs)
    assert folding.conditions.matrix()[:, 2:].max() <= 0.5


def test_every_generator_and_the_yardstick_see_the_same_folded_cases():
    result = ef.run("nearest", **SMALL)
    assert result.metrics.items() >= result.rows["nearest"].items()
    asked = {"forcedist_x": [0.2, 0.8, 0.4], "forcedist_y": [0.4, 0.4, 0.2]}
    plain, mirrored, swapped = ef.load_generator(result.run_dir).sample(asked)
    assert np.array_equal(plain, mirrored[:, ::-1]) and not np.array_equal(plain, mirrored)
    assert np.array_equal(plain, swapped.swapaxes(0, 1))


@pytest.mark.parametrize(
    ("generator", "options"),
    [("cfm", {}), ("diffusion", {}), ("cgan", {}), ("diffusion", {"backbone": "conv"})],
)
def test_each_trainable_generator_runs(generator, options, engiopt):
    result = ef.run(generator, **SMALL, **options)
    assert result.metrics["failed"] == 0
    assert result.rows["reference"]["cog"] < result.rows["cold"]["cog"]
    assert len(ef.check_generator(generator, "beams3d", shape=(5, 7, 4), **options)) == 4
    assert engiopt("report", "runs")[0] == 0


def test_the_shipped_model_designs_on_another_grid(engiopt):
    flags = "--volfrac 0.25 --rmin 2.5 --forcedist-x 0.8 --forcedist-y 0.3 --shape 24x24x24"
    arguments = "design", "--problem", "beams3d", *flags.split(), "--compare", "--json"
    [found] = json.loads(engiopt(*arguments, "--out", "a.npy", "a.png")[1])
    assert found["objective"] < 1.01 * found["cold"]["objective"]
    assert found["iterations"] < found["cold"]["iterations"]
    [objective] = beams("24x24x24").simulate(np.load("a.npy")[None], found["conditions"])
    assert objective == pytest.approx(found["objective"], rel=1e-6)
    assert np.load("a.npy").mean() == pytest.approx(0.25, rel=1e-3)
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")
