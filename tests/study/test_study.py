import json
import subprocess
from pathlib import Path

import psutil
import pytest
from support import COMMAND, MEAN_PLUGIN, wait_for

from engiopt_flow.study import executors
from engiopt_flow.study.file import SHIPPED, RunRequest, expand, read_study
from engiopt_flow.system import slurm

HEAD = 'preset = "smoke"\nshape = [10, 20]\ndevice = "cpu"\n'


def jobs(text):
    Path("study.toml").write_text(HEAD + text)
    return expand(read_study(Path("study.toml")), Path())


def test_the_grid_is_the_product_of_its_axes():
    text = 'generators = ["cfm"]\nseeds = [1, 2]\nsampling = [{steps = 2}, {steps = 4}]\n'
    options = "[options]\nwidth = [8, 16]\nepochs = 2\n"
    shared, retrained = jobs(text + options), jobs(text + "retrain = true\n" + options)
    assert [(j.arguments["width"], j.arguments["seed"], len(j.sampling)) for j in shared] == [
        (8, 1, 2), (8, 2, 2), (16, 1, 2), (16, 2, 2),
    ]  # fmt: skip
    assert [(j.arguments["steps"], j.sampling) for j in retrained] == [(2, [])] * 4 + [(4, [])] * 4


def test_a_shape_may_be_written_as_on_the_command_line():
    [job] = jobs('[[grid]]\ngenerators = ["cfm"]\nshape = "15x30"')
    assert job.arguments["shape"] == [15, 30]


def test_the_shipped_studies_cover_the_papers_tables():
    from engiopt_flow.harness.experiment import Experiment
    from engiopt_flow.results.published import published_result

    paper, quick = (expand(read_study(SHIPPED / f"{n}.toml"), SHIPPED) for n in ("paper", "quick"))
    assert (len(paper), len(quick)) == (2 * 11 * 10, 25)
    rows = set()
    for job in paper[::10]:
        plan = Experiment.plan(**job.arguments | {"device": "cpu"})
        rows.add(published_result(plan.task.name, plan.choice.name, vars(plan.sampling))["seconds"])
        assert (plan.protocol.epochs, plan.protocol.batch_size, plan.protocol.train_rows) == (
            500,
            32,
            None,
        )
    assert len(rows) == 22


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('generator = ["cfm"]', "Did you mean 'generators'"),
        ('[[grid]]\ngenerators = ["cfm"]\nseed = [1]', "grid 1: Unknown key 'seed'"),
        ('generators = ["cfm"]\nseeds = ["1"]', "seeds: Input should be a valid integer"),
        ('generators = ["cfm"]\nseeds = []', "seeds is empty"),
        ("", "grid is empty"),
        ('generators = ["cfm"]\n[options]\nwidth = []', "width is empty"),
        ('generators = ["cfm"]\n[options]\nwidht = 3', "Did you mean 'width'"),
        ('generators = ["cfm"]\n[options]\nwidth = "3"', "width: Input should be a valid integer"),
        ('generators = ["nearest", "cmf"]', "Did you mean 'cfm'"),
        ('generators = ["cfm"]\nsampling = [{width = 3}]', "no sampling setting"),
        ('generators = ["cfm", "nearest"]\n[options]\nwidth = 3', "in a [[grid]] of its own"),
        ('[[grid]]\ngenerators = ["cfm"]\nshape = "9 by 9"', "grid 1: A shape is rows x columns"),
        ("generators = [cfm]", "not valid TOML"),
    ],
)
def test_a_faulty_study_is_named_before_any_work(engiopt, text, words):
    Path("study.toml").write_text(HEAD + text)
    status, _, error = engiopt("study", "study.toml")
    assert (status, words in error) == (2, True), error
    assert not Path("runs").exists()


def test_a_study_survives_a_kill_and_a_failure_and_matches_single_runs(engiopt, smoke):
    Path("mine.py").write_text(MEAN_PLUGIN.replace("np.stack(", "np.nan * np.stack("))
    jobs(
        '[[grid]]\ngenerators = ["cfm"]\nseeds = [1, 2]\nsampling = [{steps = 2}]\n'
        '[[grid]]\ngenerators = ["./mine.py:Mean"]'
    )
    process = psutil.Popen(
        [*COMMAND, "study", "study.toml", "--workers", "1"], stdout=subprocess.DEVNULL
    )
    wait_for(lambda: any(Path("runs").rglob("seed-02")))
    children = process.children(recursive=True)
    process.kill()
    process.wait()
    wait_for(lambda: not any(c.is_running() and c.status() != "zombie" for c in children), 20)
    finished = {
        f: f.stat().st_mtime_ns for f in Path("runs").glob("*/*/seed-01/eval/*/metrics.json")
    }

    status, out, error = engiopt("study", "study.toml", "--workers", 2)
    assert (status, "estimate" in out) == (1, True)
    assert "1 of 3 runs failed" in error and "'Mean' hold NaN" in error
    assert len(finished) == 7
    assert finished == {file: file.stat().st_mtime_ns for file in finished}
    timings = [json.loads(file.read_text()) for file in Path("runs").rglob("timing.json")]
    assert [timing["samples"] for timing in timings] == [3] * 4
    assert smoke(seed=2).rows == smoke(seed=2, out="alone").rows


def test_a_generator_that_crashes_while_it_is_timed_does_not_stop_the_plan(engiopt):
    crashing = "    def train_step(self, batch): 1 / 0\n    def fit("
    source = MEAN_PLUGIN.replace("Generator", "Trainable").replace("    def fit(", crashing)
    Path("mine.py").write_text(source)
    jobs('generators = ["./mine.py:Mean", "nearest"]')
    assert engiopt("study", "study.toml", "--dry-run")[0] == 0


def test_slots_share_cores_and_gpus_without_oversubscribing(monkeypatch):
    many = [RunRequest({"device": "auto"}, "test", [])] * 9

    def slots(count, cores, gpus):
        monkeypatch.setattr(executors, "visible_gpus", lambda: gpus)
        found = executors.local_slots(many[:count], cores)
        return [(slot["OMP_NUM_THREADS"], slot.get("CUDA_VISIBLE_DEVICES")) for slot in found]

    assert slots(9, 4, []) == [("1", None)] * 4
    assert slots(2, 8, []) == [("4", None)] * 2
    assert slots(9, 16, ["2", "5"]) == [("8", "2"), ("8", "5")]


def test_the_slurm_path_on_submitits_local_executor(tmp_path):
    good, bad = jobs('generators = ["nearest", "unheard-of"]')
    executor = slurm.Cluster(tmp_path, {"timeout_min": 5}, kind="local")
    outcomes = {
        str(job): failure
        for job, failure in executors.run_on_slurm(executor, [good, bad], tmp_path)
    }
    assert outcomes[str(good)] is None
    assert "Unknown generator" in outcomes[str(bad)]
    assert len(list(tmp_path.rglob("metrics.json"))) == 6
    assert slurm._Requeued().checkpoint(print, good, "out", None, False).args[1] == good
