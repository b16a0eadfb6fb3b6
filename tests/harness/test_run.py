import json
from pathlib import Path

import numpy as np
import pytest
from support import MEAN_PLUGIN, SHAPE, user_columns

import engiopt_flow as ef
from engiopt_flow.datasets.local import LocalDataset
from engiopt_flow.generators.coarse import Coarse
from engiopt_flow.results.folder import RunFolder
from engiopt_flow.tasks.beams2d import Beams2D


def history(result):
    return [
        json.loads(line) for line in (result.run_dir / "history.jsonl").read_text().splitlines()
    ]


def test_the_metrics_follow_from_the_public_pieces(smoke):
    result = smoke(seed=2)
    task = ef.load_task("beams2d", SHAPE, workers=1)
    recipe = task.recipe()
    rows = recipe.splits["test"][np.random.default_rng(2).choice(243, 3)]
    conditions = {name: column[rows] for name, column in recipe.conditions.items()}
    targets = task.simulate([run.design for run in task.refine(None, conditions)], conditions)
    starts = ef.load_generator(result.run_dir, "beams2d", device="cpu").sample(conditions, 2002)
    gaps = [
        run.objectives - f
        for run, f in zip(task.refine(starts, conditions, 4), targets, strict=True)
    ]
    assert result.metrics["cog"] == pytest.approx(
        np.median([gap[1:].sum() for gap in gaps]), rel=1e-5
    )
    assert result.metrics["fog"] == pytest.approx(np.mean([gap[-1] for gap in gaps]), rel=1e-5)
    assert smoke(seed=2, polish=True).metrics == result.rows["model+polish"] != result.metrics


def test_all_generators_get_the_same_pairs_references_and_optimizer(smoke, monkeypatch):
    seen = {}
    refine = Beams2D.refine

    def spy(self, starts, conditions, max_iter, label):
        seen[name].add((label.startswith("Selecting"), conditions.matrix().tobytes(), max_iter))
        return refine(self, starts, conditions, max_iter, label)

    monkeypatch.setattr(Beams2D, "refine", spy)
    references = set()
    for name in ("cfm", "diffusion", "cgan"):
        seen[name] = set()
        for place in RunFolder(smoke(name).run_dir).evaluations():
            references.add(
                place.cases().references.tobytes() + place.cases().reference_objectives.tobytes()
            )
    assert seen["cfm"] == seen["diffusion"] == seen["cgan"]
    assert (len(seen["cfm"]), len(references)) == (2, 1)


def test_each_distinct_reference_is_simulated_once(smoke, monkeypatch):
    np.savez("mine.npz", **user_columns())
    simulated = []
    simulate = Beams2D.simulate_batch
    monkeypatch.setattr(
        Beams2D, "simulate_batch", lambda *a: simulated.extend(a[1]) or simulate(*a)
    )
    # Opening a dataset simulates some training designs, which are no references.
    monkeypatch.setattr("engiopt_flow.datasets.imported.refuse_other_conventions", lambda *_: None)
    smoke(data="mine.npz", pairs=40)
    assert len(simulated) == len({design.tobytes() for design in simulated}) == 10


def test_scrambled_test_designs_change_neither_weights_nor_selection(smoke):
    columns = user_columns()
    np.savez("a.npz", **columns)
    columns["optimal_design"][-5:] = np.random.default_rng(1).random((5, *SHAPE))
    np.savez("b.npz", **columns)
    a, b = smoke(data="a.npz"), smoke(data="b.npz")
    assert a.selection == b.selection  # it holds the checkpoints' digests
    assert a.metrics != b.metrics


def test_the_test_split_opens_only_after_selection(smoke, monkeypatch):
    opened, designs = [], LocalDataset.designs

    def spy(self, split, positions):
        opened.append((split, any(Path().rglob("selection.json"))))
        return designs(self, split, positions)

    monkeypatch.setattr(LocalDataset, "designs", spy)
    smoke(split="val", out="tuning")
    assert "test" not in dict(opened)
    Path("tuning").rename(Path().resolve().with_name(Path().resolve().name + "-moved"))
    smoke()
    assert {selected for split, selected in opened if split == "test"} == {True}


class Scripted(ef.Trainable):
    """After epoch n it returns a constant level that the test has written down."""

    levels = (0.3, 0.7, 0.9, 0.31, 0.8, 0.9, 0.9, 0.3)
    epoch = 0

    def train_step(self, batch):
        self.epoch += 1
        return 1.0

    def weights(self):
        return {"epoch": np.array(self.epoch)}

    def load_weights(self, weights):
        self.epoch = int(weights["epoch"])

    def sample(self, conditions, seed):
        return np.full((len(conditions), *SHAPE), self.levels[self.epoch - 1])


def test_eligibility_patience_shortlist_and_selection(smoke):
    columns = user_columns()
    columns["optimal_design"][:] = 0.3
    np.savez("flat.npz", **columns)
    settings = {"epochs": 8, "batch_size": 8, "eligible_from": 2, "patience": 2, "shortlist": 2}
    result = smoke(Scripted, data="flat.npz", max_iter=2, **settings)
    # Epoch 1 is best but too early. Epoch 4 is the next best, and two checks later it stops.
    assert [entry["epoch"] for entry in history(result)] == [1, 2, 3, 4, 5, 6]
    assert [candidate["epoch"] for candidate in result.selection["candidates"]] == [4, 2]
    # With one step to go, more material gives the lower COG although its MMD is higher.
    assert result.selection["winner"]["epoch"] == 2
    assert len(list((result.run_dir / "checkpoints").iterdir())) == 2


def test_a_finished_run_computes_nothing_and_evaluate_does_not_retrain(smoke, monkeypatch):
    first = smoke()
    monkeypatch.setattr("engiopt_flow.generators.cfm.FlowMatching.train_step", None)
    other = ef.evaluate(first.run_dir.parent, solver="midpoint", steps=2, workers=1, device="cpu")
    assert other.metrics != first.metrics
    assert other.rows["cold"] == first.rows["cold"]
    monkeypatch.setattr(Beams2D, "refine_batch", None)
    assert smoke() == first
    with pytest.raises(ef.InputError, match="cannot change"):
        ef.evaluate(first.run_dir, width=8)
    with pytest.raises(ef.InputError, match="is for beams2d"):
        ef.load_generator(first.run_dir, "heatconduction2d")


def test_the_folder_follows_what_changes_a_result_and_nothing_else(smoke):
    first = smoke()
    two = smoke(out="elsewhere", workers=2)
    assert (two.run_dir.parent.name, two.rows) == (first.run_dir.parent.name, first.rows)
    assert smoke(seed=2).run_dir.parent == first.run_dir.parent
    assert smoke(width=16).run_dir.parent != first.run_dir.parent


def test_an_edited_plugin_is_never_answered_with_its_old_run(smoke):
    Path("mine.py").write_text(MEAN_PLUGIN)
    first = smoke("./mine.py:Mean")
    Path("mine.py").write_text(MEAN_PLUGIN + "# only a comment\n")
    assert smoke("./mine.py:Mean").run_dir == first.run_dir
    Path("mine.py").write_text(MEAN_PLUGIN.replace("mean(axis=0)", "max(axis=0)"))
    edited = smoke("./mine.py:Mean")
    assert edited.run_dir != first.run_dir
    assert (
        ef.evaluate(first.run_dir, workers=1, device="cpu").metrics
        == edited.metrics
        != first.metrics
    )


def test_a_plugins_own_helpers_count_as_its_source(smoke):
    source = "import level\n" + MEAN_PLUGIN.replace("mean(axis=0)", "mean(axis=0) * level.SCALE")
    results = []
    for folder, scale in (("a", "1"), ("b", "0.5"), ("a", "0.25")):
        Path(folder).mkdir(exist_ok=True)
        Path(folder, "mine.py").write_text(source)
        Path(folder, "level.py").write_text(f"SCALE = {scale}")
        results.append(smoke(f"{folder}/mine.py:Mean"))
    assert len({r.run_dir for r in results}) == len({r.metrics["cog"] for r in results}) == 3


@pytest.mark.parametrize("edit", ["0.1", "0.2", "0.3", "0.4"])
def test_edits_in_a_notebook_count_too(edit):
    from engiopt_flow.plugins.identity import code_digest

    cell = (
        "def helper(x=0.1): return x * 0.2\n"
        "class Mine(Generator):\n"
        "    sizes = [0.3]\n"
        "    level = property(lambda self: 0.4)\n"
        "    def sample(self, conditions, seed): return [helper() for _ in conditions]"
    )

    def digest(code):
        exec(code, names := {"Generator": ef.Generator, "__name__": "notebook"})
        return code_digest(names["Mine"])

    assert digest(cell) == digest(cell) != digest(cell.replace(edit, "0.9"))


def test_someone_elses_run_folder_executes_nothing(smoke, monkeypatch):
    Path("mine.py").write_text(MEAN_PLUGIN)
    folder = smoke("./mine.py:Mean").run_dir
    Path("mine.py").write_text(MEAN_PLUGIN + "open('executed', 'w').close()")
    monkeypatch.setenv("ENGIOPT_FLOW_CACHE", "another-machine")
    with pytest.raises(ef.InputError, match="--generator"):
        ef.load_generator(folder)
    assert not Path("executed").exists()
    assert ef.load_generator(folder, generator="./mine.py:Mean").sample({}).shape == (1, *SHAPE)


def returning(function):
    return type("Faulty", (ef.Generator,), {"sample": lambda self, c, seed: function(len(c))})


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda n: np.full((n, *SHAPE), np.nan), "'Faulty' hold NaN or infinity in case 0"),
        (lambda n: np.ones((n, 20, 10)), "'Faulty' have shape .3, 20, 10."),
        (lambda n: np.ones((n - 1, *SHAPE)), "number 2, for 3 rows"),
        (lambda n: None, "'Faulty' have shape"),
    ],
)
def test_a_faulty_generator_is_named(smoke, function, message):
    with pytest.raises(ef.EngioptError, match=message):
        smoke(returning(function))


def test_a_collapsed_generator_is_clipped_and_gets_finite_metrics_and_low_diversity(smoke):
    result = smoke(returning(lambda n: np.full((n, *SHAPE), 7.0)))
    assert np.isfinite(list(result.metrics.values())).all()
    assert result.metrics["dpp"] < 1e-10 < result.rows["reference"]["dpp"]
    assert result.metrics["violation"] < 1


@pytest.mark.parametrize("name", ["cfm", "diffusion"])
def test_a_diverging_loss_is_named(smoke, name):
    with pytest.raises(ef.EngioptError, match=r"diverged.*lower learning rate"):
        smoke(name, learning_rate=1e12)


def test_the_paper_preset_trains_the_real_unet_and_says_how_long_first(smoke, caplog):
    import safetensors.numpy

    small = {"epochs": 2, "train_rows": 4, "pairs": 2, "max_iter": 2, "steps": 2}
    result = smoke(preset="paper", **small)
    assert "Training will take about" in caplog.text
    [file] = (result.run_dir / "checkpoints").iterdir()
    weights = safetensors.numpy.load_file(file)
    assert sum(w.size for name, w in weights.items() if name.startswith("network.")) == 17_488_097


def test_the_engibench_back_end_gives_the_same_scores(smoke):
    native, theirs = (smoke("nearest", backend=backend) for backend in ("native", "engibench"))
    assert theirs.run_dir != native.run_dir
    assert theirs.metrics == pytest.approx(native.metrics, rel=1e-5)


def test_yardsticks_are_computed_once_for_a_task_and_seed(smoke, empty_cache, monkeypatch):
    from engiopt_flow.harness.bench import Bench

    labels, score = [], Bench.refine
    monkeypatch.setattr(Bench, "refine", lambda *a, **k: labels.append(a[2]) or score(*a, **k))
    first = smoke("nearest")
    labels.clear()
    second = smoke("uniform", out="elsewhere")
    assert labels == ["Refining: uniform", "Refining: uniform + polish"]
    assert second.rows["nearest+polish"] == first.rows["nearest+polish"]
    assert smoke("uniform", max_iter=5).rows["cold"] != first.rows["cold"]
    for file in empty_cache.glob("yardsticks/*/cases.npz"):
        file.write_bytes(b"")
    assert smoke("uniform").rows == second.rows


def test_a_shape_may_be_text_and_the_shipped_model_loads_by_name(smoke):
    assert smoke("nearest", shape="10x20") == smoke("nearest")
    starts = ef.load_generator("pretrained").sample({"volfrac": [0.2, 0.35]})
    assert starts.mean(axis=(1, 2)) == pytest.approx([0.2, 0.35], abs=0.01)


def test_the_coarse_start_counts_its_calls_by_their_share_of_the_elements(smoke):
    result = smoke("coarse", shape=(20, 40), max_iter=50)
    cases = RunFolder(result.run_dir).evaluation("test-model").cases()
    conditions = dict(zip(result.record["conditions"], cases.conditions.T, strict=True))
    conditions["rmin"] = np.maximum(conditions["rmin"] / 2, 1.2)
    runs = ef.load_task("beams2d", SHAPE, workers=1).optimize(None, conditions, 100, 2e-3)
    spent = np.mean([len(run.objectives) for run in runs]) / 4
    assert result.metrics["start_calls"] == pytest.approx(spent)
    fine = np.nan_to_num(cases.calls_to_target(), nan=50).mean()
    assert result.metrics["calls_to_target"] == pytest.approx(fine + spent)
    assert result.metrics["cog_with_start"] < result.rows["cold"]["cog_with_start"] / 2
    assert smoke(Coarse, shape=(20, 40), max_iter=50).metrics == result.metrics
    assert smoke("coarse", problem="heatconduction2d", shape=(21, 21)).metrics["start_calls"] > 0
    with pytest.raises(ef.InputError, match="cannot be halved"):
        smoke("coarse", shape=(4, 20))
