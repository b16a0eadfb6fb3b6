import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import DATA

import engiopt_flow as ef
from engiopt_flow.physics import heat_quirks
from engiopt_flow.physics.equations import heat
from engiopt_flow.physics.solvers.jobs import run as run_jobs


def golden(pattern):
    files = sorted((DATA / "heat").glob(pattern))
    return pytest.mark.parametrize(
        "case", [dict(np.load(f)) for f in files], ids=[f.stem for f in files]
    )


def conditions_of(case):
    return {"volume": case["volume"], "length": case["length"]}


@pytest.fixture
def task():
    return ef.load_task("heatconduction2d", workers=1)


@golden("sim_*")
def test_golden_simulations(task, case):
    design, plate = case["design"].astype(float), heat.plate(101, float(case["length"]))
    expected = pytest.approx(case.get("objective_full", case["objective"]), rel=1e-9, abs=0)
    assert heat_quirks.simulate(plate, design) == expected
    if 0 <= design.min() <= design.max() <= 1:
        assert task.simulate(case["design"][None], conditions_of(case))[0] == expected
    if "raw_gradient" in case:
        objective, gradient = heat_quirks.analyse(plate, design)
        assert objective == pytest.approx(case["raw_objective"], rel=1e-9, abs=0)
        assert np.abs(gradient - case["raw_gradient"]).max() < 1e-9 * np.abs(gradient).max()
        assert np.array_equal(heat.sink_nodes(101, float(case["length"])), case["dirichlet"])


@golden("opt_*")
def test_golden_refinements(task, case, capfd):
    if case["early_stop"]:
        [run] = task.refine(case["start"][None], conditions_of(case))
    else:
        [run] = task.reference_batch(task.spec.parse(conditions_of(case)))
    history = case.get("history_full", case["history"])
    if len(history) > 50:  # round-off takes over from there
        np.testing.assert_allclose(run.objectives[:50], history[:50], rtol=1e-6)
    else:
        np.testing.assert_allclose(run.objectives, history, rtol=1e-6)
        np.testing.assert_allclose(run.design, case["design"], atol=1e-5)
    assert run.failure is None
    assert run.volumes[-1] == pytest.approx((heat.lumped_mass(101) * run.design).sum())
    assert capfd.readouterr() == ("", "")


def test_the_mesh_is_fenicss():
    mesh = np.load(DATA / "heat" / "mesh.npz")
    np.testing.assert_allclose(heat.lumped_mass(101), mesh["mass"], rtol=1e-12)
    assert np.array_equal(heat_quirks.misread(np.indices((101, 101))[0])[:, 0], mesh["read_index"])


def test_published_pixels(task):
    runs = task.reference_batch(task.spec.parse({"volume": 0.3, "length": [0, 0.05]}))
    published = [
        [0.08114295, 0.05758529, 0.05667581, 0.05666211],
        [0.03000809, 0.02058265, 0.02039847, 0.02039603],
    ]
    # Runs this long amplify round-off, so the match is looser on some processors than on others.
    np.testing.assert_allclose([run.design[0, :4] for run in runs], published, atol=4e-3)


def test_the_correct_gradient_matches_finite_differences():
    plate = heat.Plate(13, 0.4)
    density, direction = np.random.default_rng(0).uniform(0.1, 0.9, (2, 13, 13))
    jobs = (plate.analyse(density + step * direction) for step in (0, 1e-6, -1e-6))
    (_, gradient), (above, _), (below, _) = run_jobs(jobs)
    assert (gradient * direction).sum() == pytest.approx((above - below) / 2e-6, rel=1e-7, abs=0)


def test_a_solid_plate_converges_to_the_series_solution_at_second_order():
    odd = np.arange(1, 400, 2)
    exact = 1e-4 * (64 / np.pi**6 / (odd[:, None] * odd) ** 2 / (odd[:, None] ** 2 + odd**2)).sum()
    errors = []
    for nodes in (22, 44):  # even, so that no node lies in the strip of length 0
        plate = heat.Plate(nodes, 0.0)
        [(objective, _)] = run_jobs([plate.analyse(np.ones(plate.mass.shape))])
        errors.append(abs(objective - exact) * (len(plate.mass) - 1) ** 2)
    assert errors[0] == pytest.approx(errors[1], rel=0.02, abs=0)


@pytest.mark.parametrize("length", [0.7, 0.9])
def test_a_float32_length_gives_the_boundary_of_its_decimal(task, length):
    spellings = [length, np.float32(length), float(np.float32(length))]
    assert len(set(task.simulate(np.full((3, 101, 101), 0.4), {"length": spellings}))) == 1


def test_the_split_holds_out_whole_lines_of_the_grid(task):
    recipe = task.recipe()
    assert [len(recipe.splits[name]) for name in ("train", "val", "test")] == [361, 40, 40]
    assert sorted(np.concatenate(list(recipe.splits.values()))) == list(range(441))
    assert not {0.39, 0.51} & set(recipe.conditions["volume"][recipe.splits["train"]])
    assert not {0.55, 0.8} & set(recipe.conditions["length"][recipe.splits["train"]])


def test_bad_input_is_named(task):
    with pytest.raises(ef.InputError, match=r"\(1, 100, 100\).*101, 101"):
        task.simulate(np.ones((1, 100, 100)), {})
    with pytest.raises(ef.InputError, match="NaN"):
        task.refine(np.full((1, 101, 101), np.nan), {})
    with pytest.raises(ef.InputError, match=r"length .*\[0, 1\]"):
        task.refine(None, {"length": 1.5})
    with pytest.raises(ef.InputError, match="square"):
        ef.load_task("heatconduction2d", (20, 30))


def test_a_failed_ipopt_run_is_a_failed_case(smoke, monkeypatch):
    settings = {"problem": "heatconduction2d", "shape": (11, 11)}
    smoke("nearest", **settings)  # builds the rows while the physics still works
    monkeypatch.setattr(heat, "_gradient", lambda density, *_: (0.0, density * np.nan))
    metrics = smoke("uniform", **settings).metrics
    assert (metrics["failed"], metrics["cog"], metrics["fog"]) == (3, np.inf, np.inf)


def test_ctrl_c_inside_ipopt_is_not_swallowed():
    from engiopt_flow.physics.optimizers.ipopt import Ipopt

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Ipopt(np.ones((2, 2)), 5, True).minimize(interrupt, np.ones_like, np.full((2, 2), 0.5), 3)


def test_the_engibench_back_end_needs_an_engine_and_gives_each_case_a_folder(monkeypatch):
    from engibench.utils import container

    monkeypatch.setattr(container, "RUNTIME", None)
    with pytest.raises(ef.EngioptError, match=r"Docker.*--backend native"):
        ef.load_task("heatconduction2d", backend="engibench")

    folders = []

    def engine(command, mounts, **_):
        folders.append(mounts[0][0])
        output = Path(command[-1].replace(mounts[0][1], mounts[0][0]))
        output.parent.mkdir(parents=True)
        output.write_text(command[-2])  # the length that the template was given

    monkeypatch.setattr(container, "RUNTIME", container.Docker)
    monkeypatch.setattr(container, "run", engine)
    task = ef.load_task("heatconduction2d", backend="engibench", workers=1)
    found = task.simulate(np.ones((2, 101, 101)), {"length": [float(np.float32(0.7)), 0.2]})
    assert found.tolist() == [0.7, 0.2]
    assert len(set(folders)) == 2
    assert not list(Path().iterdir())


def test_physics_never_loads_torch():
    code = (
        "import sys, engiopt_flow as ef\n"
        "for name in ('beams2d', 'heatconduction2d'):\n"
        "    ef.load_task(name, (9, 9), workers=1).refine(None, {}, 2)\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
