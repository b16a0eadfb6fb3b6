"""Problems that have only EngiBench's interface."""

import json
from pathlib import Path

import numpy as np
import pytest

import engiopt_flow as ef

OWN = '''
from dataclasses import dataclass

import datasets
import numpy as np
from engibench.core import ObjectiveDirection, OptiStep, Problem
from gymnasium import spaces


def best(tilt):
    return np.linspace(-1, 1, 9) * tilt


class Ramp(Problem):
    """Each step halves the distance to a ramp."""

    objectives = (("fit", ObjectiveDirection.MAXIMIZE),)
    design_space = spaces.Box(-2.0, 2.0, (9,), np.float64)
    container_id = None

    @dataclass
    class Conditions:
        tilt: float = 1.0

    @dataclass
    class Config(Conditions):
        max_iter: int = 50

    conditions = Conditions()

    @property
    def dataset(self):
        tilts = {"train": np.linspace(0.2, 1.8, 9), "val": [0.5, 1.1], "test": [0.7]}
        return {
            split: datasets.Dataset.from_dict({"tilt": t, "optimal_design": list(map(best, t))})
            for split, t in tilts.items()
        }

    def simulate(self, design, config=None):
        return np.array([10 - ((design - best(config["tilt"])) ** 2).sum()])

    def optimize(self, design, config=None):
        steps = []
        for step in range(config["max_iter"]):
            steps.append(OptiStep(self.simulate(design, config), step))
            design = (design + best(config["tilt"])) / 2
        return design, steps
'''


def test_a_users_problem_is_scored_on_its_own_physics_and_data(engiopt):
    Path("mine.py").write_text(OWN)
    arguments = "run", "--problem", "./mine.py:Ramp", "--preset", "smoke", "--json"
    status, printed, error = engiopt(*arguments, "--workers", 2)
    assert status == 0, error
    result = json.loads(printed)
    first = ((0.7 * np.linspace(-1, 1, 9)) ** 2).sum()
    assert result["rows"]["cold"]["iog"] == pytest.approx(first)
    assert result["rows"]["cold"]["cog"] == pytest.approx(first * (1 / 4 + 1 / 16 + 1 / 64))
    assert result["record"]["maximizes"] == "fit"
    assert ef.load_generator(result["run_dir"]).sample({"tilt": 1.0}).shape == (1, 9)
    assert json.loads(engiopt(*arguments, "--workers", 1)[1])["run_dir"] == result["run_dir"]
    Path("mine.py").write_text(OWN.replace("[0.7]", "[0.9]"))
    edited = json.loads(engiopt(*arguments, "--workers", 1)[1])
    assert edited["rows"]["cold"]["iog"] == pytest.approx(first * 81 / 49)


def test_engibenchs_beams_scores_as_ours_does():
    task = ef.load_task("beams2d", workers=1)
    conditions = {"volfrac": np.linspace(0.25, 0.4, 6), "rmin": 2.0, "forcedist": 0.5}
    columns = task.spec.parse(conditions)
    designs = [run.design for run in task.refine(None, columns, 20)]
    np.savez("few.npz", optimal_design=designs, split=["train"] * 4 + ["val", "test"], **columns)
    ours, theirs = (
        ef.run("cfm", problem, "smoke", data="few.npz", workers=1, pairs=1, eligible_from=4)
        for problem in ("beams2d", "engibench:beams2d")
    )
    for row in ("model", "cold", "nearest", "reference"):
        for name in ("cog", "fog", "violation"):
            assert theirs.rows[row][name] == pytest.approx(ours.rows[row][name], 1e-6, 1e-9)


def test_two_objectives_are_mixed_by_weight_and_masks_become_fields():
    ours, theirs = (
        ef.load_task(n, workers=1) for n in ("thermoelastic2d", "engibench:thermoelastic2d")
    )
    design = np.random.default_rng(0).uniform(0.2, 0.6, (1, 64, 64)).astype(np.float32)
    row = {name: column[2] for name, column in ours.recipe().conditions.items()} | {"weight": 0.2}
    assert theirs.simulate(design, row) == pytest.approx(ours.simulate(design, row), rel=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("def optimize", "def other", "no optimizer"),
        ("spaces.Box(-2.0, 2.0, (9,), np.float64)", "spaces.Dict()", "Dict"),
        ("-2.0, 2.0", "-np.inf, 2.0", "finite range"),
        ("tilt: float = 1.0", "tilt: str = 'steep'", "tilt is neither"),
        (
            "MAXIMIZE),",
            "MAXIMIZE), ('cost', ObjectiveDirection.MINIMIZE)",
            "--objective: fit, cost",
        ),
        ("conditions = Conditions()", "def __init__(self, size): pass", "no arguments"),
        ("def dataset", "def other", "names no dataset"),
    ],
)
def test_one_that_cannot_be_scored_is_refused_with_the_reason(engiopt, old, new, words):
    Path("mine.py").write_text(OWN.replace(old, new))
    status, _, error = engiopt("run", "--problem", "./mine.py:Ramp", "--preset", "smoke")
    assert (status, words in error) == (2, True), error


@pytest.mark.parametrize(("name", "words"), [("beam2d", "beams2d"), ("NAME", "in place of NAME")])
def test_an_unknown_name(name, words):
    with pytest.raises(ef.InputError, match=words):
        ef.load_task(f"engibench:{name}")


def test_it_designs_with_its_own_optimizer():
    Path("mine.py").write_text(OWN)
    [found] = ef.design("./mine.py:Ramp", {"tilt": 0.5}, max_iter=3, workers=1)
    np.testing.assert_allclose(found.density, 0.5 * 7 / 8 * np.linspace(-1, 1, 9))
    assert found.objective == pytest.approx(((found.density / 7) ** 2).sum() - 10)


def test_a_history_that_leaves_out_the_start_or_is_missing_is_named(engiopt):
    arguments = "run", "--generator", "uniform", "--problem", "./mine.py:Ramp", "--workers", 1
    for ending, words in (("steps", ""), ("steps[1:]", "before the first update")):
        Path("mine.py").write_text(OWN.replace("design, steps\n", f"design, {ending}\n"))
        status, _, error = engiopt(*arguments)
        assert (status, words in error, "history" in error) == (0, True, bool(words))
    Path("mine.py").write_text(OWN.replace("design, steps\n", "design\n"))
    assert "must return the design and" in engiopt(*arguments)[2]
