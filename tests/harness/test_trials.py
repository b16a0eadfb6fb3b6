"""Scoring on any cases, the further metrics against their definitions, and what people see."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import SHAPE, TINY_FLAGS, user_columns

import engiopt_flow as ef
from engiopt_flow.datasets.local import LocalDataset
from engiopt_flow.results import metrics

ONE = {"workers": 1, "device": "cpu"}
NOISY = """
import numpy as np
from engiopt_flow import Generator

class Noisy(Generator):
    def sample(self, conditions, seed):
        noise = np.random.RandomState(seed).normal(0, 0.02, (len(conditions), *self.spec.shape))
        return conditions["volfrac"][:, None, None] + noise
"""


def arrays(result):
    return np.load(result.picture.with_name("cases.npz"))


def test_a_table_of_conditions_gets_references_and_names_the_trained_cases(smoke, engiopt):
    run, task = smoke().run_dir, ef.load_task("beams2d", SHAPE, workers=1)
    seen = LocalDataset(task).conditions("train").rows()[3]
    lines = f"old;{seen['volfrac']};{seen['rmin']};{seen['forcedist']}\nheavy;0,6;2;0,5\n"
    Path("cases.csv").write_text("Name;VolFrac;rmin;forcedist\n" + lines)
    result = ef.evaluate(run, cases="cases.csv", **ONE)
    expected = task.refine(None, {"volfrac": 0.6, "rmin": 2, "forcedist": 0.5})[0].design
    np.testing.assert_allclose(arrays(result)["references"][1], expected, atol=1e-7)
    assert (result.trial["trained_on"], result.trial["names"]) == ([0], ["old", "heavy"])
    assert (
        "flatters it: old." in engiopt("evaluate", run, "--cases", "cases.csv", "--workers", 1)[1]
    )
    Path("cases.csv").write_text("volfrac\n0.55\n")
    assert arrays(ef.evaluate(run, cases="cases.csv", **ONE))["conditions"][:, 0].tolist() == [0.55]


def test_a_dataset_is_scored_on_its_test_rows_or_on_all(smoke):
    run, columns = smoke("nearest").run_dir, user_columns()
    np.savez("split.npz", **columns)
    del columns["split"]
    np.savez("whole.npz", **columns)
    for file, rows in (("split.npz", slice(25, 30)), ("whole.npz", slice(30))):
        references = arrays(ef.evaluate(run, cases=file, **ONE))["references"]
        np.testing.assert_allclose(references, columns["optimal_design"][rows], atol=1e-7)


def test_a_mirror_image_of_a_training_case_counts_as_trained_on():
    result = ef.run("nearest", "beams3d", "smoke", shape=(4, 4, 4), workers=1)
    row = LocalDataset(ef.load_task("beams3d", (4, 4, 4))).conditions("train").rows()[0]
    row["forcedist_x"] = 1 - row["forcedist_x"]
    Path("cases.csv").write_text(f"{','.join(row)}\n{','.join(map(str, row.values()))}\n")
    assert ef.evaluate(result.run_dir, cases="cases.csv", **ONE).trial["trained_on"] == [0]


def test_all_pairs_are_each_row_once(smoke, engiopt):
    np.savez("mine.npz", **(columns := user_columns()))
    run = smoke("nearest", data="mine.npz").run_dir
    found = arrays(ef.evaluate(run, pairs="all", **ONE))["conditions"][:, 0]
    assert np.array_equal(found, columns["volfrac"][25:])
    assert "all 5 test rows" in engiopt("evaluate", run, "--pairs", "all", "--workers", 1)[1]
    assert len(arrays(ef.evaluate(run, pairs=7, **ONE))["conditions"]) == 7


@pytest.mark.parametrize(
    "flags",
    ["--samples 0", "--pairs 0", "--pairs some", "--cases absent.csv", "--cases a.csv --split val"],
)
def test_bad_trials_are_refused(smoke, engiopt, flags):
    assert engiopt("evaluate", smoke("nearest").run_dir, *flags.split())[0] == 2


def test_the_best_of_n_is_the_best_and_its_simulations_count(smoke):
    Path("noisy.py").write_text(NOISY)
    single = smoke("./noisy.py:Noisy")
    best = ef.evaluate(single.run_dir, samples=5, **ONE)
    model, task = ef.load_generator(single.run_dir), ef.load_task("beams2d", SHAPE, workers=1)
    asked = dict(zip(task.spec.names, arrays(best)["conditions"].T, strict=True))
    scores = [task.simulate(model.sample(asked, 2001 + n * 1_000_003), asked) for n in range(5)]
    found = task.simulate(arrays(best)["starts"], asked)
    np.testing.assert_allclose(found, np.min(scores, axis=0), rtol=1e-5)
    assert (best.metrics["start_calls"], single.metrics["start_calls"]) == (5, 0)


def test_diversity_and_sensitivity_match_their_closed_forms(smoke):
    Path("noisy.py").write_text(NOISY)
    result = smoke("./noisy.py:Noisy", pairs=8)
    volumes = np.array(list(dict.fromkeys(map(tuple, arrays(result)["conditions"]))))[:, 0]
    assert result.metrics["diversity"] == pytest.approx(0.02 * 2**0.5, rel=0.05)
    assert result.metrics["cond_sens"] == pytest.approx(
        np.abs(volumes - np.roll(volumes, 1)).mean()
    )
    assert smoke("regressor").metrics["diversity"] == 0


def test_the_distance_to_the_training_set_is_a_ratio_to_the_references(smoke):
    result, task = smoke(), ef.load_task("beams2d", SHAPE, workers=1)
    train = LocalDataset(task).designs("train", np.arange(8))
    own, references = (
        np.sqrt(((arrays(result)[name][:, None] - train) ** 2).mean(axis=(2, 3))).min(axis=1).mean()
        for name in ("starts", "references")
    )
    assert result.metrics["train_distance_ratio"] == pytest.approx(own / references, rel=1e-5)
    assert smoke("nearest").metrics["train_distance_ratio"] < 0.01


def test_vendi_counts_distinct_designs():
    apart = 100 * np.eye(4)
    assert metrics.vendi(apart, 1.0) == pytest.approx(4)
    assert metrics.vendi(apart[[0, 0, 0, 0]], 1.0) == pytest.approx(1)
    assert metrics.vendi(apart[[0, 0, 0, 1]], 1.0) == pytest.approx(0.75**-0.75 * 0.25**-0.25)


def cases(*histories):
    table, count = np.array(histories, float), len(histories)
    blank = dict.fromkeys(("conditions", "references", "starts", "designs"), np.empty(0))
    return metrics.Cases(
        **blank, objectives=table, volumes=table * 0, reference_objectives=np.full(count, 10.0),
        target_volumes=np.ones(count), failures=np.full(count, ""),
    )  # fmt: skip


def test_early_gaps_medians_and_break_even():
    quick, slow, stuck = [14, 10, np.nan, np.nan], [20, 15, 12, 10], [32, 20, 16, 16]
    found = metrics.history_metrics(cases(quick, slow, stuck))
    names = ("iog", "gap_after_1_calls", "gap_after_2_calls", "gap_after_5_calls")
    assert [found[name] for name in names] == [12, 12, 5, 2]
    assert metrics.median_calls(cases(quick, slow, stuck)) == 3
    assert metrics.median_calls(cases(quick, stuck)) == np.inf
    warm, cold = metrics.costs(cases(quick), 0.5, 2.0), metrics.costs(cases(slow), 0.0, 2.0)
    assert (warm["seconds_to_target"], cold["seconds_to_target"]) == (4.5, 8)
    assert metrics.break_even(70, warm, cold)["break_even"] == 20
    assert metrics.break_even(70, cold, warm)["break_even"] == np.inf
    assert "break_even" not in metrics.break_even(70, warm, metrics.costs(cases(stuck), 0, 2))


def test_set_up_counts_the_dataset_and_the_training(smoke):
    result = smoke()
    history = (result.run_dir / "history.jsonl").read_text().splitlines()
    training = sum(json.loads(line)["seconds"] for line in history)
    data = result.costs["nearest"]["setup_seconds"]
    assert data > 0 and result.costs["model"]["setup_seconds"] == pytest.approx(data + training)
    assert smoke("uniform").costs["model"]["setup_seconds"] == 0


@pytest.mark.parametrize("problem", ["beams2d", "heatconduction2d", "thermoelastic2d"])
def test_the_regressor_has_the_flows_network_and_training(problem):
    from engiopt_flow.harness.experiment import Experiment

    flow, control = (Experiment.plan(name, problem) for name in ("cfm", "regressor"))
    assert flow.protocol == control.protocol
    assert vars(control.options).items() <= vars(flow.options).items()


def test_the_terminal_fits_80_columns_and_shows_the_training(engiopt):
    status, printed, progress = engiopt("run", "--generator", "regressor", *TINY_FLAGS)
    lines = [line for line in printed.splitlines() if not line.startswith(("Run:", "Picture:"))]
    assert (status, max(map(len, lines)) <= 80) == (0, True)
    assert printed.index("saved") < printed.index("COG") and "never" in printed
    assert "Training, loss" in progress and "val MMD" in progress


def test_runs_are_listed_with_their_state(smoke, engiopt):
    finished, stopped, broken = (smoke(seed=seed, width=16) for seed in (1, 2, 3))
    for name in ("selection.json", "shortlist.json"):
        (stopped.run_dir / name).unlink()
    (broken.run_dir / "run.json").write_text("{")
    listed = json.loads(engiopt("runs", "--json")[1])
    assert [run["state"] for run in listed] == ["finished", "epoch 4/4", "damaged"]
    assert listed[0]["metrics"] == finished.metrics
    on_disk = [file for file in finished.run_dir.rglob("*") if file.is_file()]
    assert listed[0]["bytes"] == sum(file.stat().st_size for file in on_disk)
    assert "smoke, 10x20, width=16" in engiopt("runs")[1]
    assert engiopt("runs", "absent")[0] == 2


@pytest.mark.parametrize(("problem", "row"), [("beams2d", 1023), ("heatconduction2d", 100)])
def test_a_shipped_row_is_its_recipes(problem, row, empty_cache):
    task = ef.load_task(problem, workers=1)
    shipped = LocalDataset(task, shipped=True).pairs("train", np.array([row]))
    assert not list(empty_cache.rglob("*.npz"))
    exact = LocalDataset(task).designs("train", np.array([row]))
    # A long heat run ends in another tree on another processor, of about the same objective.
    assert problem != "beams2d" or np.abs(shipped.designs - exact).max() < 0.0021
    found, expected = (task.simulate(d, shipped.conditions) for d in (shipped.designs, exact))
    assert found == pytest.approx(expected, rel=0.1)


def test_the_cost_of_a_dataset_is_that_of_its_own_grid(smoke, empty_cache):
    for shape in (SHAPE, (12, 24)):
        smoke("nearest", shape=shape)
    assert len(list(empty_cache.rglob("cost.json"))) == 2


def test_helpers_beside_the_training_change_no_number(smoke, tmp_path, monkeypatch):
    found = []
    for workers in (1, 2):
        monkeypatch.setenv("ENGIOPT_FLOW_CACHE", str(tmp_path / f"cache{workers}"))
        result = smoke(workers=workers, out=f"runs{workers}", eligible_from=4)
        history = (result.run_dir / "history.jsonl").read_text().splitlines()
        found.append((result.rows, [json.loads(line)["mmd"] for line in history]))
    assert found[0] == found[1]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("evaluate runs --max-iter 9", "cannot change --max-iter"),
        ("evaluate runs --shape 20x40", "cannot change --shape"),
        ("evaluate runs --conditions far.csv", "--cases"),
        ("run --pairs all", "evaluate RUN --pairs all"),
        ("export runs --out model", "second argument"),
    ],
)
def test_a_flag_of_another_command_is_named(smoke, engiopt, arguments, words):
    smoke("nearest")
    status, _, error = engiopt(*arguments.split())
    assert (status, words in error) == (2, True)
