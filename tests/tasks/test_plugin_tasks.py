"""What a task can declare: options, fields and symmetries. Also a task in one file."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, TINY, TINY_FLAGS

import engiopt_flow as ef
from engiopt_flow.datasets.sources import open_dataset

WITH_OPTIONS = """
from dataclasses import dataclass
from engiopt_cantilever import Cantilever

class Pulled(Cantilever):
    @dataclass(frozen=True)
    class Options:
        newtons: float = 1.0
        "The size of the load."

    def force(self, row):
        return self.options.newtons * super().force(row)
"""


@pytest.fixture
def problem():
    Path("engiopt_cantilever.py").write_text(
        (ROOT / "examples/cantilever/engiopt_cantilever.py").read_text()
    )
    Path("mine.py").write_text(WITH_OPTIONS)
    return "./mine.py:Pulled"


def test_a_task_in_a_file_takes_its_options_through_every_command(problem, engiopt, monkeypatch):
    def run(*flags):
        status, out, error = engiopt("run", "--problem", problem, *TINY_FLAGS, "--json", *flags)
        assert status == 0, error
        return json.loads(out)

    one, three = run(), run("--newtons", 3, "--workers", 2)
    assert three["record"]["settings"]["problem_options"] == {"newtons": 3}
    assert one["record"]["settings"]["data"] != three["record"]["settings"]["data"]
    assert three["rows"]["cold"]["cog"] == pytest.approx(9 * one["rows"]["cold"]["cog"], rel=1e-4)
    assert ef.evaluate(three["run_dir"], workers=1).rows == three["rows"]
    [weak], [strong] = (ef.design(problem, model=found["run_dir"]) for found in (one, three))
    assert strong.objective == pytest.approx(9 * weak.objective, rel=0.05)
    info = "data", "info", "--problem", problem, "--shape", "10x20", "--json"
    assert json.loads(engiopt(*info, "--newtons", 3)[1])["splits"]["train"]["ready"] == 8
    assert json.loads(engiopt(*info, "--newtons", 4)[1])["splits"]["train"]["ready"] == 0
    assert engiopt("report", "runs")[0] == 0
    assert "newtons=3" in Path("report/tables/table1-optimization.csv").read_text()
    with pytest.raises(ef.InputError, match="Did you mean 'newtons'"):
        ef.load_task(problem, newton=3)
    monkeypatch.setenv("ENGIOPT_FLOW_CACHE", "another-machine")
    assert "--problem FILE.py:Class" in engiopt("evaluate", one["run_dir"])[2]


def test_an_edited_task_gets_a_new_dataset_and_its_old_run_still_opens(problem):
    first = ef.run(problem=problem, **TINY)
    Path("mine.py").write_text(WITH_OPTIONS + "\n    bandwidth = 2.0\n")
    second = ef.run(problem=problem, **TINY)
    assert second.record["settings"]["data"] != first.record["settings"]["data"]
    assert ef.evaluate(first.run_dir, workers=1).metrics["cog"] == first.metrics["cog"]
    Path("mine.py").write_text(WITH_OPTIONS.replace("force(row)", "force({**row, 'height': 0})"))
    assert ef.load_generator(first.run_dir).sample({}).shape == (1, 10, 20)
    with pytest.raises(ef.InputError, match="not what this run was made with"):
        ef.evaluate(first.run_dir, workers=1)


def test_a_file_that_a_task_reads_counts(problem, engiopt):
    Path("mine.py").write_text(
        WITH_OPTIONS.replace("self.options.newtons", "float(open('load.txt').read())")
    )
    Path("cases.csv").write_text("height\n0.5\n")
    table = "design", "--problem", problem, "--shape", "10x20", "--conditions", "cases.csv"
    datasets, objectives, scores = [], [], []
    for load in ("1", "3"):
        Path("load.txt").write_text(load)
        datasets.append(open_dataset(ef.load_task(problem, (10, 20))).identity)
        result = ef.run("uniform", problem, **TINY)
        assert result.record["settings"]["data"] == datasets[-1]
        scores.append(result.metrics["objective"])
        assert engiopt(*table, "--out", "parts", "--overwrite", "--workers", 1)[0] == 0
        objectives.append(
            np.genfromtxt("parts/results.csv", delimiter=",", names=True)["objective"]
        )
    assert datasets[0] != datasets[1]
    assert scores[1] == pytest.approx(9 * scores[0], rel=1e-3)
    assert objectives[1] == pytest.approx(9 * objectives[0], rel=1e-3)


class Copy(ef.Task):
    """The best design is the field itself, and every row has the same scalar."""

    default_spec = ef.Spec(
        "copy",
        (4, 6),
        (ef.Condition("Gain", 1.0, 0.0, 2.0),),
        fields=(ef.Field("wanted", mask=True, axes=(1, 0)),),
    )

    def recipe(self):
        masks = np.random.default_rng(0).integers(0, 2, (30, 6, 4))
        splits = dict(zip(("train", "val", "test"), np.arange(30).reshape(3, 10), strict=True))
        return ef.Recipe({"wanted": masks}, splits)

    def simulate_batch(self, designs, conditions):
        return list(((designs - conditions["wanted"].swapaxes(1, 2)) ** 2).sum(axis=(1, 2)) - 5)

    def refine_batch(self, starts, conditions, max_iter):
        best = conditions["wanted"].swapaxes(1, 2)
        first = self.simulate_batch(0 * best + 0.5 if starts is None else starts, conditions)
        return [
            ef.Trajectory(np.array([value, value]), np.zeros(2), design)
            for value, design in zip(first, best, strict=True)
        ]


def test_fields_are_checked_and_one_serves_all_rows():
    task = Copy(workers=1)
    assert task.simulate(np.zeros((2, 4, 6)), {"wanted": np.ones((6, 4))}).tolist() == [19, 19]
    for wrong, words in [
        (np.ones((4, 6)), r"Give \(6, 4\)"),
        (np.full((6, 4), 255), "only 0 and 1, not 255"),
        (np.ones((3, 6, 4)), "wanted has 3, designs has 2"),
    ]:
        with pytest.raises(ef.InputError, match=words):
            task.simulate(np.zeros((2, 4, 6)), {"wanted": wrong})


def test_cases_that_differ_only_in_their_fields_are_scored_apart():
    class Empty(ef.Generator):
        def sample(self, conditions, seed):
            return np.zeros((len(conditions), 4, 6))

    result = ef.run(Empty, Copy, "smoke", pairs=20, train_rows=10, workers=1)
    masks = Copy().recipe().conditions["wanted"]
    drawn = masks[20:][np.random.default_rng(1).choice(10, 20)]
    assert result.metrics["fog"] == pytest.approx(drawn.sum(axis=(1, 2)).mean(), rel=0.01)
    closest = (drawn[:, None] != masks[:10]).sum(axis=(2, 3)).min(axis=1)
    assert result.rows["nearest"]["fog"] == pytest.approx(closest.mean(), rel=0.01)


def test_the_flow_learns_to_copy_a_field_that_it_never_saw():
    class Many(Copy):
        def recipe(self):
            masks = np.random.default_rng(0).integers(0, 2, (220, 6, 4))
            splits = zip(
                ("train", "val", "test"), np.split(np.arange(220), [200, 210]), strict=True
            )
            return ef.Recipe({"wanted": masks}, dict(splits))

    settings = {"train_rows": 200, "epochs": 40, "batch_size": 20, "check_every": 40, "workers": 1}
    # A guess that ignores the field has a squared error of at least 6.
    assert ef.run("cfm", Many, "smoke", **settings).metrics["fog"] < 1


def test_a_dataset_holds_fields_and_conditions_with_capitals():
    masks = Copy().recipe().conditions["wanted"]
    np.savez("mine.npz", designs=masks.swapaxes(1, 2), WANTED=masks, gain=np.full(30, 0.5))
    train = open_dataset(Copy(workers=1), "mine.npz").pairs("train", np.arange(24))
    assert np.array_equal(train.conditions["wanted"].swapaxes(1, 2), train.designs)
    assert set(train.conditions["Gain"]) == {0.5}
