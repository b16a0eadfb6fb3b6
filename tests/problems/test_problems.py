"""Our classes against EngiBench's own, through EngiBench's interface."""

import copy
import pickle

import datasets
import numpy as np
import pytest
import torch
from engibench.core import Problem
from support import DATA

import engiopt_flow as ef
from engiopt_flow import problems
from engiopt_flow.problems.beams2d import Beams2DV0

BEAM = {"nelx": 30, "nely": 12}


def assert_same_run(found, expected, tolerance=1e-6):
    for ours, theirs in zip(found[1], expected[1], strict=True):
        assert (type(ours), ours.step) == (type(theirs), theirs.step)
        np.testing.assert_allclose(ours.obj_values, theirs.obj_values, tolerance, 1e-7, strict=True)
        np.testing.assert_allclose(
            getattr(ours, "design", 0), getattr(theirs, "design", 0), atol=1e-6
        )
    np.testing.assert_allclose(found[0], expected[0], atol=1e-4, strict=True)


@pytest.mark.parametrize("kind", [problems.Beams2D, Beams2DV0])
@pytest.mark.parametrize(
    "config",
    [{}, {"penal": 2.2, "forcedist": 0.5}, {"overhang_constraint": True, "max_iter": 3}],
)
def test_beams_has_the_same_history(kind, config):
    ours, theirs = (make(config=BEAM) for make in (kind, kind.replaces))
    start = np.random.default_rng(0).uniform(0.1, 0.6, (12, 30))
    tolerance = 1e-5 if "overhang_constraint" in config else 1e-6  # that filter amplifies round-off
    for given in (start, None):
        assert_same_run(ours.optimize(given, config), theirs.optimize(given, config), tolerance)
    config = {name: value for name, value in config.items() if name != "max_iter"}
    theirs.reset()
    for design in (start, start.T.ravel(), start[None]):
        np.testing.assert_allclose(ours.simulate(design, config), theirs.simulate(design, config))


@pytest.mark.parametrize("name", ["ThermoElastic2D", "ThermoElastic3D"])
def test_thermoelasticity_has_the_same_three_objectives(name):
    kind = getattr(problems, name)
    task = ef.load_task(name.lower(), (8, 8) if "2" in name else (4, 5, 6))
    config = {key: column[1] for key, column in task.recipe().conditions.items()}
    config = {key: value.astype(int) if value.ndim else value for key, value in config.items()}
    config |= {"weight": 0.7, "max_iter": 3, "unknown": 1}
    if "3" in name:  # EngiBench takes only cubes
        task = ef.load_task(name.lower(), (5, 5, 5))
        config |= {k: c[1].astype(int) for k, c in task.recipe().conditions.items() if c.ndim > 1}
    start = np.random.default_rng(0).uniform(0.1, 0.6, task.shape)
    ours, theirs = kind(), kind.replaces()
    np.testing.assert_allclose(ours.simulate(start, config), theirs.simulate(start, config), 1e-7)
    assert_same_run(ours.optimize(start, config), theirs.optimize(start, config), 1e-5)


def test_photonics_follows_the_installed_version_with_its_settings():
    made = {"config": {"lambda1": 0.8}, "num_elems_x": 70, "num_elems_y": 106}
    ours, theirs = problems.Photonics2D(**made), problems.Photonics2D.replaces(**made)
    start, other = (p.random_design(noise=0.1, blur=2)[0] for p in (ours, theirs))
    np.testing.assert_allclose(start, other, atol=1e-6, strict=True)
    config = {"num_optimization_steps": 4, "step_size": 0.05, "eta": 0.45, "blur_radius": 3.9}
    config |= {"penalty_weight": 0.01, "initial_beta": 4}
    assert ours.simulate(start, config) == pytest.approx(theirs.simulate(start, config))
    with np.printoptions():
        assert_same_run(ours.optimize(start, config), theirs.optimize(start, config))
    with pytest.warns(UserWarning, match="num_blurs"):
        twice = ours.simulate(start, {"num_blurs": 2})
    expected = problems.Photonics2D.replaces(**made).simulate(start, {"num_blurs": 2})
    assert twice == pytest.approx(expected)


def test_heat_has_the_history_of_engibenchs_container():
    golden, problem = np.load(DATA / "heat" / "opt_cold_a.npz"), problems.HeatConduction2D()
    design, steps = problem.optimize(
        None, {name: float(golden[name]) for name in ("volume", "length")}
    )
    found = np.array([step.obj_values for step in steps])
    np.testing.assert_allclose(found, golden["history"].reshape(-1, 1), rtol=1e-5)
    assert problem.design_space.contains(design) and problem.container_id is None


def test_beams3d_takes_masks_in_engibenchs_order():
    problem = problems.Beams3D(config={"nelx": 6, "nely": 4, "nelz": 3, "max_iter": 3})
    start = np.random.default_rng(0).uniform(0.1, 0.6, (4, 6, 3))
    row = {"forcedist_x": 1 / 6, "forcedist_y": 0.75}
    [expected] = ef.load_task("beams3d", (4, 6, 3), workers=1).refine(start[None], row, 3)
    loads, corners = np.zeros((2, 7, 5, 4), int)
    loads[1, 3, -1] = corners[::6, ::4, 0] = 1
    for config in (row, {"force_elements_z": loads, "fixed_elements": corners}):
        design, steps = problem.optimize(start, config)
        assert [(s.step, *s.obj_values) for s in steps] == list(enumerate(expected.objectives, 1))
        assert problem.design_space.contains(design)


@pytest.mark.parametrize("name", problems.__all__)
def test_each_is_engibenchs_class_and_renders_and_pickles(name, capsys):
    from matplotlib import pyplot

    problem = getattr(problems, name)(seed=3)
    assert isinstance(problem, problem.replaces or Problem) and capsys.readouterr().out == ""
    design = np.full(problem.design_space.shape, 0.4, problem.design_space.dtype)
    assert pickle.loads(pickle.dumps(problem)).simulate(design).shape == (len(problem.objectives),)
    assert problem.render(design) is not None
    pyplot.close("all")


@pytest.mark.parametrize(
    ("name", "config", "words"),
    [
        ("Beams2D", {"forcedist": 0.29, "max_iter": 1}, "misplaces"),
        ("Photonics2D", {"lambda1": 1.0, "num_optimization_steps": 1}, "ignores wavelengths"),
        ("ThermoElastic2D", {"rmin": 2, "max_iter": 0}, "always 1.1"),
    ],
)
def test_no_result_changes_in_silence(name, config, words):
    with pytest.warns(UserWarning, match=words) as caught:
        getattr(problems, name)().optimize(None, config)
    assert caught[0].filename == __file__


def test_a_transposed_design_is_refused():
    with pytest.raises(ef.InputError, match=r"\(100, 50\)"):
        problems.Beams2D().simulate(np.ones((100, 50)))


@pytest.fixture
def local(monkeypatch, empty_cache):
    monkeypatch.setenv("ENGIOPT_FLOW_DATA", "local")
    return lambda: len(list(empty_cache.rglob("0*.npz")))


def test_local_data_computes_only_the_rows_that_are_read(local):
    problem = problems.Beams2D(config=BEAM)
    data = copy.deepcopy(problem.dataset).with_format("torch")["train"]
    assert isinstance(data, datasets.Dataset)
    assert (len(data), data.column_names[0]) == (3880, "optimal_design")
    assert data["volfrac"][:].dtype == torch.float32
    assert len(data.select_columns(problem.conditions_keys).filter(lambda row: True)) == 3880
    assert local() == 0
    design, index = problem.random_design()
    row = problem.dataset["train"][index]
    config = {name: row[name] for name in problem.conditions_keys}
    expected, steps = problem.replaces(config=BEAM).optimize(
        None, config | {"forcedist": (int(config["forcedist"] * 30 + 0.5) + 1e-4) / 30}
    )
    np.testing.assert_allclose(design, expected, atol=1e-5)
    assert row["optimization_history"] == pytest.approx([step.obj_values[0] for step in steps])
    assert (row["c"], row["overhang_constraint"]) == (row["optimization_history"][-1], 0)
    assert local() == 1


def test_lazy_rows_behave_as_the_dataset_that_they_become(local):
    lazy = problems.Beams2D(config=BEAM).dataset["val"].shuffle(seed=1).select(range(5))
    real = copy.deepcopy(lazy).map(lambda row: row)
    assert (type(real), lazy.features, lazy.shape) == (datasets.Dataset, real.features, real.shape)
    for key in (0, -1, slice(1, 4), [3, 1], range(2)):
        assert lazy[key] == real[key]
    assert list(lazy.remove_columns("c")) == list(real.remove_columns("c"))
    assert np.array_equal(np.array(lazy["optimal_design"]), np.array(real["optimal_design"]))
    ours, theirs = (
        next(iter(torch.utils.data.DataLoader(rows.with_format("torch", ["optimal_design"]), 3)))
        for rows in (pickle.loads(pickle.dumps(lazy)), real)
    )
    torch.testing.assert_close(ours, theirs)
    assert local() == 5


def test_an_earlier_releases_row_gains_its_history(local, empty_cache):
    rows = problems.Beams2D(config=BEAM).dataset["test"]
    expected = rows[0]
    [file] = empty_cache.rglob("0*.npz")
    np.savez(file, format=1, design=expected["optimal_design"])
    assert rows[0] == expected


def test_a_data_loaders_own_processes_can_compute_rows(local):
    rows = problems.Beams2D(config=BEAM).dataset["val"].select_columns("optimal_design")
    loader = torch.utils.data.DataLoader(
        rows.select(range(4)).with_format("torch"), 4, num_workers=1
    )
    assert next(iter(loader))["optimal_design"].shape == (4, 12, 30)


def test_a_subclass_that_changes_what_only_engibench_reads_is_told():
    with pytest.warns(UserWarning, match="_epsr_max"):
        type("Glass", (problems.Photonics2D,), {"_epsr_max": 4, "__module__": __name__})
