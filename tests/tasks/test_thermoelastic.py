"""Thermoelasticity against EngiBench, closed forms and finite differences, and its traps."""

import json
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import datasets
import numpy as np
import pytest
from support import MEAN_PLUGIN

import engiopt_flow as ef
from engiopt_flow.core.fields import channels, nearest
from engiopt_flow.datasets.leaks import refuse_seen_rows
from engiopt_flow.datasets.sources import open_dataset
from engiopt_flow.generators.coarse import coarse_starts
from engiopt_flow.physics.equations.thermoelastic import EXPANSION, HEAT, HeatedBody
from engiopt_flow.physics.solvers.jobs import run

GRIDS = {"thermoelastic2d": (10, 10), "thermoelastic3d": (5, 5, 5)}


def drawn(task, number, **scalars):
    return {name: column[number] for name, column in task.recipe().conditions.items()} | scalars


@pytest.mark.parametrize("weight", [0, 1e-9, 0.3, 1])
@pytest.mark.parametrize("name", GRIDS)
def test_engibenchs_iterates_on_a_random_layout(name, weight, capfd):
    ours, theirs = (ef.load_task(name, GRIDS[name], b, 1) for b in ("native", "engibench"))
    row = drawn(ours, int(10 * weight), weight=weight) | ({"penal": 2.5} if "3d" in name else {})
    start = np.random.default_rng(0).uniform(0.1, 0.6, (1, *ours.shape))
    start[0, 2:4, 2:4] = 0  # on its own, EngiBench answers this with NaN
    np.testing.assert_allclose(ours.simulate(start, row), theirs.simulate(start, row), rtol=1e-8)
    [found], [expected] = (task.refine(start.clip(0.05), row, 10) for task in (ours, theirs))
    # A tiny grid's thermal gradients are no larger than what mmapy leaves unsolved in a step.
    np.testing.assert_allclose(
        found.objectives, expected.objectives, 1e-6 if weight > 0.1 else 2e-3
    )
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("name", GRIDS)
def test_engibenchs_iterates_for_heat_alone_on_its_own_grid(name):
    ours, theirs = (ef.load_task(name, None, backend, 1) for backend in ("native", "engibench"))
    row = drawn(ours, 3, weight=0)
    [found], [expected] = (task.refine(None, row, 10) for task in (ours, theirs))
    np.testing.assert_allclose(found.objectives, expected.objectives, rtol=1e-6)
    assert np.abs(found.design - expected.design).max() < 1e-3


@pytest.mark.parametrize(
    ("name", "steps", "first", "last", "tolerance"),
    [
        ("thermoelastic2d", 121, (555.4697099, 474.3163656), (27.779290, 39.518865), 1e-4),
        ("thermoelastic3d", 93, (253.4079596, 2643.293397), (7.0195818, 77.659212), 1e-6),
    ],
)
def test_the_default_case_ends_where_engibench_does(name, steps, first, last, tolerance):
    task = ef.load_task(name, workers=1)
    [found] = task.reference_batch(task.spec.parse({}))
    assert len(found.objectives) == steps
    assert found.objectives[0] == pytest.approx(np.mean(first), rel=1e-8)
    assert found.objectives[-1] == pytest.approx(np.mean(last), rel=tolerance)


@pytest.mark.parametrize("weight", [0, 0.6, 1])
@pytest.mark.parametrize("name", GRIDS)
def test_the_correct_gradient_matches_finite_differences(name, weight):
    task, rng = (
        ef.load_task(name, (6, 9, 4)[: len(GRIDS[name])], workers=1),
        np.random.default_rng(1),
    )
    [row] = task.spec.parse(drawn(task, 4, weight=weight)).rows()
    physics = task.case(row, correct=True).physics
    design, direction = rng.uniform(0.05, 0.3, task.shape), rng.normal(size=task.shape)
    [(_, benefits)] = run([physics.benefits(design)])
    up, down = (run([physics.objective(design + h * direction)])[0] for h in (1e-5, -1e-5))
    assert -(benefits / design * direction).sum() == pytest.approx((up - down) / 2e-5, rel=1e-5)


@pytest.mark.parametrize("shape", [(3, 4), (3, 4, 5)])
def test_a_clamped_body_pushes_with_the_pressure_of_its_expansion(shape):
    nodes = np.ones(np.add(shape, 1), bool)
    held = nodes & (np.indices(nodes.shape)[1] == 0)
    body = HeatedBody(held, held, np.zeros((*nodes.shape, len(shape))))
    pushes = body.pushes(np.full(nodes.size, HEAT + 1))
    forces = body.assembled(pushes, np.ones(np.prod(shape))).reshape(*nodes.shape, -1)
    along_x, area = forces[:, -1][..., len(shape) - 2].sum(), np.prod(shape) / shape[1]
    assert along_x == pytest.approx(area * EXPANSION / {2: 1 - 0.3, 3: 1 - 0.6}[len(shape)])


def test_heat_on_a_large_box_agrees_with_the_direct_solver(monkeypatch):
    task = ef.load_task("thermoelastic3d", (6, 7, 5), workers=1)
    row = drawn(task, 0)
    [direct] = task.refine(None, row, 20)
    monkeypatch.setattr("engiopt_flow.physics.equations.thermoelastic._LARGEST_DIRECT_BOX", 0)
    np.testing.assert_allclose(task.refine(None, row, 20)[0].objectives, direct.objectives, 1e-6)


def marked(shape, *nodes):
    mask = np.zeros(shape, int)
    for node in nodes:
        mask[node] = 1
    return mask


@pytest.mark.parametrize(
    ("axes", "conditions", "words"),
    [
        (2, {"fixed_elements": marked((7, 5), (0, 1))}, "fixed_elements leaves the body free to"),
        (3, {"fixed_elements": marked((7, 5, 4), (0, 0, 0), (1, 1, 1), (3, 3, 3))}, "in one line"),
        (3, {"fixed_elements": marked((7, 5, 4))}, "free to slide"),
        (2, {"heatsink_elements": marked((7, 5))}, "the heat cannot leave"),
        (2, {"heatsink_elements": marked((6, 4), (0, 1))}, r"Give \(7, 5\)"),
        (2, {"heatsink_elements": marked((5, 7), (0, 1))}, r"Give \(7, 5\)"),
        (2, {"heatsink_elements": 255 * marked((7, 5), (0, 1))}, "only 0 and 1, not 255"),
        (
            2,
            {"force_elements_x": marked((7, 5)), "force_elements_y": marked((7, 5)), "weight": 1},
            "No free node has a force",
        ),
        (2, {"weight": 2}, "weight must be"),
        (2, {"volfrac": 0}, "volfrac must be"),
        (3, {"rmin": 0}, "rmin must be"),
        (2, {"heatsink": marked((7, 5))}, "Did you mean 'heatsink_elements'"),
    ],
)
def test_what_engibench_scores_with_nonsense_is_refused(axes, conditions, words):
    task = ef.load_task(f"thermoelastic{axes}d", (4, 6, 3)[:axes], workers=1)
    with pytest.raises(ef.InputError, match=words):
        task.simulate(np.full((1, *task.shape), 0.5), conditions)


@pytest.mark.parametrize("entry", [np.nan, 1.05, -0.05])
def test_a_start_out_of_bounds_is_refused(entry):
    task = ef.load_task("thermoelastic2d", (4, 6), workers=1)
    with pytest.raises(ef.InputError, match=r"NaN|must lie in"):
        task.refine(np.full((1, 4, 6), entry))


def test_lists_serve_as_masks_and_rmin_counts():
    task = ef.load_task("thermoelastic2d", (10, 10), workers=1)
    row = drawn(task, 1)
    listed = {name: np.asarray(value).tolist() for name, value in row.items()}
    plain, same, wide = (task.refine(None, r, 12)[0] for r in (row, listed, row | {"rmin": 3}))
    assert plain.objectives[-1] == same.objectives[-1] != wide.objectives[-1]


@pytest.mark.parametrize("name", GRIDS)
def test_no_two_rows_of_the_recipe_share_a_layout(name):
    task = ef.load_task(name, GRIDS[name])
    masks = task.spec.parse(task.recipe().conditions).arrays()[1:]
    layouts = np.hstack([mask.reshape(len(mask), -1) for mask in masks])
    assert len(np.unique(layouts, axis=0)) == len(layouts) == sum(task.split_sizes)


def test_masks_reach_generators_on_the_designs_axes_and_near_marks_are_near():
    spec = ef.load_task("thermoelastic2d", (4, 6)).spec
    sinks = spec.parse({"heatsink_elements": [marked((7, 5), (x, 0)) for x in (0, 2, 6, 5)]})
    marks, distances = channels(spec.fields[-1:], sinks, spec.shape)[2]
    assert np.argwhere(marks).tolist() == [[0, 5]]
    assert distances[3, 1] == pytest.approx(5 / np.hypot(4, 6))
    assert nearest(spec, sinks.take([0, 1, 2]), sinks.take([3])).tolist() == [2]


@pytest.mark.parametrize("generator", ["cfm", "diffusion", "cgan"])
@pytest.mark.parametrize("name", GRIDS)
def test_each_generator_runs_and_its_samples_follow_the_masks(name, generator):
    result = ef.run(generator, name, "smoke", shape=GRIDS[name], workers=1)
    assert (result.metrics["failed"], result.picture.exists()) == (0, True)
    model, task = ef.load_generator(result.run_dir), ef.load_task(name, GRIDS[name])
    first, again, other = (
        model.sample(drawn(task, n, volfrac=0.3, weight=0.5), 0) for n in (0, 0, 1)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_backbone_that_cannot_read_fields_says_how_to_leave_them_out():
    settings = {"shape": (10, 10), "workers": 1, "backbone": "compact"}
    with pytest.raises(ef.InputError, match="--inputs volfrac rmin weight"):
        ef.run("cfm", "thermoelastic2d", "smoke", **settings)
    blind = ef.run("cfm", "thermoelastic2d", "smoke", inputs=("volfrac", "weight"), **settings)
    assert blind.metrics["failed"] == 0


def test_own_data_with_mask_columns_opens():
    task = ef.load_task("thermoelastic2d", (10, 10), workers=1)
    pairs = open_dataset(task).pairs("train", np.arange(20))
    np.savez("mine.npz", optimal_design=pairs.designs, **pairs.conditions)
    assert len(open_dataset(task, "mine.npz").conditions("train")) == 16
    columns = {name: pairs.conditions[name].tolist() for name in pairs.conditions}
    table = datasets.Dataset.from_dict(columns | {"optimal_design": pairs.designs.tolist()})
    table.save_to_disk("nested")
    assert open_dataset(task, "nested").identity == open_dataset(task, "mine.npz").identity
    turned = {k: c.swapaxes(1, 2) if c.ndim > 1 else c for k, c in dict(pairs.conditions).items()}
    np.savez("turned.npz", optimal_design=pairs.designs, **turned)
    with pytest.raises(ef.InputError, match=r"fixed_elements are transposed.* order \(1, 0\)"):
        open_dataset(task, "turned.npz")
    sinks = pairs.conditions["heatsink_elements"] * (np.arange(20) != 4)[:, None, None]
    np.savez("hot.npz", optimal_design=pairs.designs, **columns | {"heatsink_elements": sinks})
    with pytest.raises(ef.InputError, match="In row 4, heatsink_elements marks no node"):
        open_dataset(task, "hot.npz")


@pytest.mark.parametrize(
    ("name", "shape"), [("thermoelastic2d", (24, 32)), ("thermoelastic3d", (8, 9, 7))]
)
def test_design_ends_below_engibenchs_optimizer_on_the_correct_physics(name, shape):
    task = ef.load_task(name, shape, workers=1)
    row = drawn(task, 1)
    [design] = ef.design(name, row, shape=shape, out="plate.png")
    conditions = task.spec.parse(row)
    [benchmark] = task.reference_batch(conditions)
    [rival] = task.simulate_batch(benchmark.design[None], conditions, correct=True)
    assert design.objective < 1.05 * rival
    assert design.volume == pytest.approx(row["volfrac"], rel=1e-3)
    assert Path("plate.png").exists()


def test_a_trajectory_keeps_both_compliances():
    [found] = ef.load_task("thermoelastic2d", workers=1).refine(None, {}, 1)
    first = [found.components[f"{name}_compliance"][0] for name in ("structural", "thermal")]
    assert first == pytest.approx([555.4697099, 474.3163656], rel=1e-8)


def test_the_first_solve_is_counted_for_a_generator_that_reads_it_and_for_no_other():
    settings = {"problem": "thermoelastic2d", "preset": "smoke", "shape": (10, 10), "workers": 1}
    masks = ef.run("cfm", inputs=("volfrac", "fixed_elements"), **settings)
    Path("mean.py").write_text(MEAN_PLUGIN)
    found = [masks, ef.run("./mean.py:Mean", **settings), ef.run("cfm", **settings)]
    assert [result.metrics["start_calls"] for result in found] == [0, 0, 1]


def test_the_first_solve_is_hottest_far_from_the_sink_and_strained_most_at_the_support():
    task = ef.load_task("thermoelastic2d", (8, 12), workers=1)
    row = {"heatsink_elements": marked((13, 9), (12, 0)), "weight": 1}
    row |= {"fixed_elements": marked((13, 9), (0, 7), (0, 8))}
    fields = dict(
        zip(task.spec.solved, task.first_solve(task.spec.parse(row).rows()[0]), strict=True)
    )
    peaks = {name: np.unravel_index(field.argmax(), (8, 12)) for name, field in fields.items()}
    assert (peaks["temperature"], peaks["heat_flux"]) == ((7, 0), (0, 11))
    assert peaks["strain_energy"] == (7, 0)


def test_the_coarse_start_moves_the_masks_and_beats_the_cold_one():
    result = ef.run("coarse", "thermoelastic2d", "smoke", shape=(24, 24), pairs=6, workers=1)
    assert result.metrics["iog"] < result.rows["cold"]["iog"] / 3
    assert result.metrics["start_calls"] > 0


def test_a_coarse_start_does_not_depend_on_a_case_that_cannot_be_halved():
    task = ef.load_task("thermoelastic2d", (24, 24), workers=1)
    layouts = [marked((25, 25), (0, 4), (0, 20)), marked((25, 25), (0, 3), (0, 4))]
    both = task.spec.parse({"fixed_elements": np.array(layouts)})
    (starts, calls), (alone, _) = (coarse_starts(task, c) for c in (both, both.take([0])))
    assert np.array_equal(starts[0], alone[0]) and calls[0] > 0
    assert (calls[1], np.ptp(starts[1])) == (0, 0)


def test_a_case_counts_as_seen_only_with_the_same_masks():
    task = ef.load_task("thermoelastic2d", (10, 10), workers=1)
    recipe = task.recipe()
    cases = task.spec.parse(recipe.conditions)
    train, test = (cases.take(recipe.splits[split]) for split in ("train", "test"))
    assert {tuple(row) for row in test.matrix()} & {tuple(row) for row in train.matrix()}
    for scored, is_seen in ((test, False), (train.take(slice(5)), True)):
        own = SimpleNamespace(source="mine", conditions=lambda _, scored=scored: scored)
        with pytest.raises(ef.InputError, match="10 of the 10") if is_seen else nullcontext():
            refuse_seen_rows(task, own, "local")


def test_the_command_takes_masks_from_files_and_a_table_notices_a_changed_one(engiopt):
    flags = "--problem", "thermoelastic2d", "--shape", "12x12", "--heatsink-elements", "sinks.npy"
    np.save("sinks.npy", sinks := marked((13, 13), (3, 0), (4, 0)))
    [found] = json.loads(engiopt("design", *flags, "--json", "--out", "a.png")[1])
    [expected] = ef.design("thermoelastic2d", {"heatsink_elements": sinks}, shape=(12, 12))
    assert found["objective"] == expected.objective
    Path("cases.csv").write_text("volfrac\n0.3\n")
    table = "design", *flags, "--conditions", "cases.csv", "--out", "parts"
    assert engiopt(*table)[0] == 0
    np.save("sinks.npy", sinks.T)
    assert "other settings" in engiopt(*table)[2]
    np.save("sinks.npy", np.array([print]))
    assert engiopt("design", *flags)[0] == 2


def test_a_solid_that_heat_ruins_says_why(engiopt):
    status, _, error = engiopt("design", "--problem", "thermoelastic2d", "--out", "a.svg")
    assert (status, "--weight 1" in error) == (1, True)
