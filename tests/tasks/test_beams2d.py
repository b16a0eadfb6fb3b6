import numpy as np
import pytest
from support import DATA, SHAPE

import engiopt_flow as ef

GOLDEN = np.load(DATA / "beams2d.npz")
NAMES = ("volfrac", "rmin", "forcedist", "overhang_constraint")


def beams(shape=None, **settings):
    return ef.load_task("beams2d", shape and tuple(shape), **{"workers": 1} | settings)


@pytest.fixture(params=["native", "engibench"])
def task(request):
    return beams(SHAPE, backend=request.param)


def golden_conditions(case):
    return dict(zip(NAMES, GOLDEN[f"{case}_conditions"], strict=True))


@pytest.mark.parametrize("case", range(7))
def test_golden_simulations(case):
    design = GOLDEN[f"sim{case}_design"]
    [found] = beams(design.shape).simulate(design[None], golden_conditions(f"sim{case}"))
    misplaced_by_engibench = case in (4, 5)
    assert (
        found != pytest.approx(GOLDEN[f"sim{case}_objective"], rel=1e-6)
    ) == misplaced_by_engibench


@pytest.mark.parametrize("case", [f"opt{index}" for index in range(7)])
def test_golden_refinements(case):
    conditions, history = golden_conditions(case), GOLDEN[f"{case}_history"]
    start = GOLDEN[f"{case}_start"][None] if f"{case}_start" in GOLDEN else None
    task = beams(GOLDEN[f"{case}_shape"].tolist())
    [run] = task.refine(start, conditions)
    if conditions["overhang_constraint"]:
        np.testing.assert_allclose(run.objectives[:10], history[:10], rtol=1e-6)
        assert run.objectives[-1] == pytest.approx(history[-1], rel=0.06)
    else:
        np.testing.assert_allclose(run.objectives, history, rtol=1e-5)
        np.testing.assert_allclose(run.design, GOLDEN[f"{case}_design"], atol=1e-3)
    assert np.isfinite(task.simulate(run.design[None], conditions)).all()


def test_published_objectives_and_split_order():
    task = beams()
    recipe = task.recipe()
    grid = task.spec.parse(recipe.conditions).matrix()[:, :3]
    assert [len(rows) for rows in recipe.splits.values()] == [3880, 728, 243]
    assert {name: grid[rows[:2]].tolist() for name, rows in recipe.splits.items()} == {
        "train": [[0.2375, 3.5, 1.0], [0.35, 2.0, 0.05]],
        "val": [[0.15, 1.5, 0.15], [0.1875, 2.0, 0.2]],
        "test": [[0.3375, 1.75, 0.75], [0.4, 4.0, 0.65]],
    }
    rows = np.vstack(
        [grid[recipe.splits["train"][[1835, 1635]]], [0.3125, 2.5, 0.5], [0.2, 2.75, 0]]
    )
    designs = [run.design for run in task.refine(None, dict(zip(NAMES, rows.T, strict=False)))]
    np.testing.assert_allclose(
        task.simulate(designs, {"forcedist": [0, 0, 0.5, 0]}),
        [4501.096298, 2463.819078, 57.55086528, 344.2138438],
        rtol=1e-7,
    )


@pytest.mark.parametrize("overhang", [False, True])
def test_both_back_ends_give_the_same_iterates(overhang):
    start = np.random.default_rng(0).random((1, 7, 13))
    conditions = {"volfrac": 0.4, "rmin": 1.7, "forcedist": 0.31, "overhang": overhang}
    ours, theirs = (
        beams((7, 13), backend=b).refine(start, conditions, 8)[0] for b in ("native", "engibench")
    )
    for name in ("objectives", "volumes", "design"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-6)


@pytest.mark.parametrize("backend", ["native", "engibench"])
def test_the_load_sits_on_the_nearest_top_node(backend):
    from engibench.problems.beams2d.backend import State, calc_sensitivity

    wanted = [
        0.29,
        0.57,
        0.58,
        0.294,
        0.296,
        1.0,
        *np.float32([0.35, 0.45, 0.65, 0.7, 0.9, 0.95]).tolist(),
    ]
    found = beams((4, 100), backend=backend).simulate(np.ones((12, 4, 100)), {"forcedist": wanted})
    for forcedist, objective in zip(wanted, found, strict=True):
        state = State.new(100, 4, 1.0, 0.0)
        state.f[:] = 0
        state.f[2 * 5 * round(100 * forcedist) + 1] = -1
        expected = calc_sensitivity(np.ones(400), state, {"penal": 3, "nelx": 100, "nely": 4}).sum()
        assert objective == pytest.approx(expected, rel=1e-6)


def test_no_load_is_kept_between_cases(task):
    solid = np.ones((1, *SHAPE))
    alone = beams(SHAPE).simulate(solid, {"forcedist": 0.5})
    task.refine(None, {"forcedist": 0.0}, max_iter=2)
    task.simulate(solid, {"forcedist": 0.1})
    assert task.simulate(solid, {"forcedist": 0.5}) == pytest.approx(alone)


@pytest.mark.parametrize(
    ("value", "message"),
    [(np.nan, "NaN.*case 1"), (1.01, r"case 1.*\[0, 1\]"), (-0.001, r"case 1.*\[0, 1\]")],
)
def test_bad_densities_are_refused(task, value, message):
    starts = np.full((2, *SHAPE), 0.5)
    starts[1, 3, 4] = value
    for call in (task.simulate, task.refine, task.polish):
        with pytest.raises(ef.InputError, match=message):
            call(starts, {})


def test_a_transposed_design_is_refused_with_both_shapes(task):
    with pytest.raises(ef.InputError, match=r"\(1, 20, 10\).*\(n, 10, 20\).*transposed"):
        task.simulate(np.ones((1, 20, 10)), {})


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ({"rmin": [0]}, r"rmin must be a number in \(0, 50\]"),
        ({"volfrac": [0.3, 0]}, r"Case 1: volfrac .* \(0, 1\]"),
        ({"volfrac": 1.1}, r"\(0, 1\]"),
        ({"forcedist": [-0.1]}, r"\[0, 1\]"),
        ({"forcedist": [np.nan]}, r"\[0, 1\]"),
        ({"overhang_constraint": ["maybe"]}, "true or false"),
        ({"volfrak": [0.3]}, "Did you mean 'volfrac'"),
        ({"volfrac": [0.3, 0.4], "rmin": [1, 2, 3]}, "volfrac has 2, rmin has 3"),
        ([0.3, 2.0], "columns by name"),
    ],
)
def test_bad_conditions_are_refused(task, conditions, message):
    with pytest.raises(ef.InputError, match=message):
        task.refine(None, conditions)


def test_the_text_false_turns_overhang_off_and_the_budget_holds(task):
    text, off, on = task.refine(None, {"overhang_constraint": ["False", 0, 1]}, max_iter=3)
    assert len(text.objectives) == 3
    assert np.array_equal(text.objectives, off.objectives)
    assert not np.allclose(text.objectives, on.objectives)


def test_odd_starts_are_used_and_recover(task):
    starts = np.stack([np.zeros(SHAPE), np.ones(SHAPE), np.ones(SHAPE)])
    starts[2, :, 8:11] = 0
    conditions = {"volfrac": 0.5, "rmin": 1.5}
    runs, [cold] = task.refine(starts, conditions), task.refine(None, conditions)
    assert len({run.objectives[0] for run in runs}) == 3
    for run in runs:
        assert run.objectives[-1] < 1.3 * cold.objectives[-1]
        assert run.design.mean() == pytest.approx(0.5, abs=0.002)


def test_two_workers_give_the_numbers_of_one(task):
    conditions = {"volfrac": np.linspace(0.2, 0.5, 7), "forcedist": np.linspace(0, 1, 7)}
    two = beams(SHAPE, backend=task.backend, workers=2).refine(None, conditions, 6)
    for a, b in zip(task.refine(None, conditions, 6), two, strict=True):
        assert np.array_equal(a.objectives, b.objectives)


def test_polish_meets_the_volume_and_removes_the_blur():
    task, conditions = beams((25, 50)), {"volfrac": 0.35, "rmin": 2.0, "forcedist": 0.2}
    reference = task.refine(None, conditions)[0].design[None]
    polished = task.polish(reference, conditions)
    [target] = task.simulate(reference, conditions)
    plain, sharp = (
        task.refine(start, conditions, 2)[0].objectives[1] for start in (reference, polished)
    )
    assert polished.mean() == pytest.approx(0.35, abs=1e-9)
    assert sharp < 1.01 * target < plain


@pytest.mark.parametrize("shape", [(4000, 8000), (50,), (0, 10), (2.5, 10)])
def test_impossible_grids_are_refused(shape):
    with pytest.raises(ef.InputError, match=r"limit|whole numbers"):
        beams(shape)


def test_conditions_are_parsed_once_and_only_for_the_spec_that_parsed_them():
    spec = ef.load_task("beams2d").spec
    some = spec.parse({"volfrac": [0.2, 0.3, 0.9]}).take(slice(1, 3))
    assert spec.parse(some) is some
    with pytest.raises(ef.InputError, match="designs has 3"):
        spec.parse(some, rows=3)
    with pytest.raises(ef.InputError, match="volfrac must be"):
        spec.parse(ef.Conditions({**some, "volfrac": [0.3, 2.0]}))
    with pytest.raises(ef.InputError, match="Unknown condition"):
        ef.load_task("heatconduction2d").spec.parse(some)
