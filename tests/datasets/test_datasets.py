import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import COMMAND, SHAPE, user_columns

import engiopt_flow as ef
from engiopt_flow.datasets.readers import read_hugging_face
from engiopt_flow.datasets.sources import open_dataset


@pytest.fixture
def task(empty_cache):
    return ef.load_task("beams2d", SHAPE, workers=1)


def test_only_the_rows_asked_for_are_computed_and_only_once(task, monkeypatch):
    dataset = open_dataset(task)
    pairs = dataset.pairs("val", np.array([5, 2, 5]))
    assert np.array_equal(pairs.designs, [r.design for r in task.refine(None, pairs.conditions)])
    assert len(list(dataset.folder.glob("*.npz"))) == 2
    monkeypatch.setattr(type(task), "reference_batch", None)
    assert np.array_equal(open_dataset(task).designs("val", np.array([2]))[0], pairs.designs[1])


@pytest.mark.parametrize(
    "damage", [lambda b: b[:100], lambda b: b"", lambda b: b[:900] + b"\xff" * 8 + b[908:]]
)
def test_a_damaged_row_is_computed_again(task, damage):
    dataset = open_dataset(task)
    before = dataset.designs("train", np.arange(1))
    [file] = dataset.folder.glob("*.npz")
    file.write_bytes(damage(file.read_bytes()))
    assert np.array_equal(dataset.designs("train", np.arange(1)), before)


def test_two_builds_share_one_cache(task, engiopt):
    build = ["data", "build", "--shape", "10x20", "--rows", "70", "--workers", "1"]
    processes = [subprocess.Popen([*COMMAND, *build], stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [process.wait(200) for process in processes] == [0, 0]
    splits = json.loads(engiopt("data", "info", "--shape", "10x20", "--json")[1])["splits"]
    assert [(s["rows"], s["ready"]) for s in splits.values()] == [(3880, 70), (728, 70), (243, 70)]
    pairs = open_dataset(task).pairs("test", np.arange(70))
    assert np.array_equal(pairs.designs, [r.design for r in task.refine(None, pairs.conditions)])


def hugging_face(columns):
    import datasets

    labels = columns.pop("split")
    columns["c"] = np.zeros(len(labels))
    return datasets.DatasetDict(
        {
            split: datasets.Dataset.from_dict(
                {k: v[labels == split].tolist() for k, v in columns.items()}
            )
            for split in ("train", "val", "test")
        }
    )


def test_every_way_of_saving_gives_the_same_dataset(task, engiopt):
    columns = user_columns()
    labels = columns["split"]
    np.savez("column.npz", **columns)
    renamed = {"optimal_design": "Designs", "volfrac": "VolFrac"}
    np.savez(
        "prefixed.npz",
        **{
            f"{'validation' if split == 'val' else split}_{renamed.get(k, k)}": v[labels == split]
            for k, v in columns.items()
            if k != "split"
            for split in ("train", "val", "test")
        },
    )
    np.savez("narrow.npz", **columns | {"forcedist": columns["forcedist"].astype("f4")})
    np.savez("axes.npz", notes="ours", **{k: v[:, None] for k, v in columns.items()})
    hugging_face(dict(columns)).save_to_disk("folder")
    assert engiopt("data", "import", "folder", "--shape", "10x20", "--name", "mine")[0] == 0
    found = [
        open_dataset(task, s)
        for s in ("column.npz", "prefixed.npz", "narrow.npz", "folder", "mine", "axes.npz")
    ]
    assert len({dataset.identity for dataset in found}) == 1
    assert np.array_equal(found[3].designs("test", np.arange(5)), columns["optimal_design"][-5:])

    np.savez("other.npz", **user_columns(31))
    status, _, error = engiopt("data", "import", "other.npz", "--shape", "10x20", "--name", "mine")
    assert (status, "Other data is stored" in error) == (2, True)
    assert engiopt("data", "import", "other.npz", "--shape", "10x20", "--name", "hub")[0] == 2
    hugging_face(user_columns(31)).save_to_disk("mine")
    with pytest.raises(ef.InputError, match="both an import and a path"):
        open_dataset(task, "mine")


def test_unsplit_designs_get_disjoint_splits(task):
    columns = user_columns(50)
    del columns["split"]
    np.savez("mine.npz", **{name: np.concatenate([v, v]) for name, v in columns.items()})
    dataset = open_dataset(task, "mine.npz")
    rows = [{tuple(r) for r in dataset.conditions(s).matrix()} for s in ("train", "val", "test")]
    assert sum(map(len, rows)) == len(set.union(*rows))
    assert sum(len(dataset.conditions(s)) for s in ("train", "val", "test")) == 100


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.update(radius=c.pop("rmin")), "missing the columns: rmin. It has.*radius"),
        (lambda c: c.update(optimal_design=c["optimal_design"].reshape(30, -1)), "flattened"),
        (lambda c: c.update(optimal_design=(255 * c["optimal_design"]).astype("u1")), "rescale"),
        (lambda c: c.pop("optimal_design"), "missing the columns: optimal_design"),
        (lambda c: c.update(optimal_design=c["optimal_design"].swapaxes(1, 2)), "transposed"),
        (lambda c: c.update(optimal_design=c["optimal_design"][:, :5]), "--shape 5x20"),
        (lambda c: c.update(optimal_design=np.moveaxis(c["optimal_design"], 0, -1)), "moveaxis"),
        (lambda c: c.update(optimal_design=c["optimal_design"].T) or c.pop("split"), "moveaxis"),
        (lambda c: c.update(VolFrac=c["volfrac"]), "are one column"),
        (lambda c: c["optimal_design"].put(7, np.nan), "NaN"),
        (lambda c: c["volfrac"].put(3, 30), "volfrac must be"),
        (lambda c: c["split"].put(range(20, 25), "train"), "no val rows"),
        (lambda c: c.update(volfrac=c["volfrac"].astype(object)), "object arrays"),
        (
            lambda c: [v.__setitem__(-1, v[0]) for k, v in c.items() if k != "split"],
            "shared between",
        ),
    ],
)
def test_faulty_imports_are_named(task, change, message):
    columns = user_columns()
    change(columns)
    np.savez("mine.npz", **columns)
    with pytest.raises(ef.InputError, match=message):
        open_dataset(task, "mine.npz")


def test_transposed_square_designs_are_found_by_their_physics(empty_cache):
    task = ef.load_task("heatconduction2d", (21, 21), workers=1)
    conditions = {"volfrac": np.linspace(0.3, 0.5, 8), "length": np.linspace(0.5, 1, 8)}
    designs = np.array([run.design for run in task.optimize(None, conditions)])
    np.savez("right.npz", designs=designs, **conditions)
    np.savez("wrong.npz", designs=designs.swapaxes(1, 2), **conditions)
    assert open_dataset(task, "right.npz").conditions("train").keys() == ("volume", "length")
    with pytest.raises(ef.InputError, match="transposed"):
        open_dataset(task, "wrong.npz")


@pytest.mark.parametrize(
    ("fault", "stored"),
    [
        ("upside down", lambda designs: designs[:, ::-1]),
        ("mirrored", lambda designs: designs[:, :, ::-1]),
        ("turned", lambda designs: designs[:, ::-1, ::-1]),
        ("inverted", lambda designs: 1 - designs),
    ],
)
@pytest.mark.parametrize("volfrac", [0.3, 0.5, 0.6])
def test_designs_stored_another_way_round_are_named(task, fault, stored, volfrac):
    conditions = {**task.spec.parse({"volfrac": volfrac, "forcedist": np.linspace(0, 0.9, 14)})}
    designs = np.array([run.design for run in task.refine(None, conditions)]).clip(0, 1)
    np.savez("right.npz", designs=designs, **conditions)
    np.savez("wrong.npz", designs=stored(designs), **conditions)
    assert len(open_dataset(task, "right.npz").conditions("train")) == 12
    with pytest.raises(ef.InputError, match=f"look {fault}"):
        open_dataset(task, "wrong.npz")


def test_an_import_on_its_own_grid_says_how_to_use_it(engiopt, empty_cache):
    np.savez("lab.npz", **user_columns())
    hint = engiopt("data", "import", "lab.npz", "--shape", "10x20")[1].split("Use it with:")[1]
    assert engiopt("data", "info", *hint.split())[0] == 0
    assert "--shape 10x20" in engiopt("data", "info", "--data", "lab")[2]
    assert "There is no dataset" in engiopt("data", "info", "--data", "absent/lab")[2]


def test_hugging_face_arrays_are_read_in_their_selected_order():
    import datasets

    designs = np.arange(24, dtype="f4").reshape(4, 2, 3)
    features = datasets.Features(design=datasets.Array2D((2, 3), "float32"))
    table = datasets.Dataset.from_dict({"design": designs}, features).select([3, 1])
    assert np.array_equal(read_hugging_face(table, ["design"])[""]["design"], designs[[3, 1]])
    with pytest.raises(ef.InputError, match="differ in shape"):
        read_hugging_face(datasets.Dataset.from_dict({"design": [[1, 2], [3]]}), ["design"])


def test_offline_the_copy_in_engibenchs_cache_is_read_once(task, monkeypatch):
    asked = []
    published = hugging_face(user_columns())
    monkeypatch.setattr("engibench.core.load_dataset", lambda name: asked.append(name) or published)
    assert open_dataset(task, "hub").identity == open_dataset(task, "hub").identity
    assert asked == ["IDEALLab/beams_2d_10_20_v0"]


def test_without_a_network_the_hub_fails_and_no_other_source_is_used(task, engiopt, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", Path("none").resolve())
    status, _, error = engiopt("run", "--generator", "nearest", "--data", "hub", "--shape", "10x20")
    assert (status, "--data local" in error) == (1, True)
    assert not Path("runs").exists()


def test_a_truncated_import_is_named_and_importing_again_repairs_it(engiopt, empty_cache):
    np.savez("mine.npz", **user_columns())
    importing = ("data", "import", "mine.npz", "--shape", "10x20", "--json")
    showing = ("data", "info", "--data", "mine", "--shape", "10x20", "--json")
    whole = engiopt(*importing)[1]
    [stored] = empty_cache.rglob("mine.npz")
    stored.write_bytes(stored.read_bytes()[:5000])
    status, _, errors = engiopt(*showing)
    assert (status, "Repeat its `engiopt data import`" in errors) == (1, True)
    assert engiopt(*importing)[1] == engiopt(*showing)[1] == whole


def by_columns(designs):
    return np.array([design.ravel("F").reshape(design.shape) for design in designs])


@pytest.mark.parametrize(
    ("problem", "shape", "conditions"),
    [
        ("beams2d", (20, 40), {"volfrac": (0.2, 0.4), "rmin": (1.5, 2), "forcedist": (0, 1)}),
        ("beams2d", (20, 40), {"volfrac": (0.25, 0.25), "rmin": (1.5, 1.5), "forcedist": (0, 1)}),
        (
            "beams3d",
            (8, 10, 6),
            {"volfrac": (0.2, 0.2), "forcedist_x": (0, 1), "forcedist_y": (0, 1)},
        ),
    ],
)
def test_scrambled_and_shuffled_designs_are_named_with_a_remedy_that_works(
    problem, shape, conditions
):
    task, rng = ef.load_task(problem, shape, workers=1), np.random.default_rng(0)
    columns = {**task.spec.parse({k: rng.uniform(*ends, 24) for k, ends in conditions.items()})}
    right = np.array([run.design for run in task.refine(None, columns)]).clip(0, 1)

    def refusal(designs):
        np.savez("mine.npz", designs=designs, **columns)
        with pytest.raises(ef.InputError) as caught:
            open_dataset(task, "mine.npz")
        return str(caught.value)

    np.savez("right.npz", designs=right, **columns)
    open_dataset(task, "right.npz")
    for wrong in (by_columns(right), by_columns(right[..., ::-1]), right[..., ::-1]):
        remedy = re.search("better as (.*). Save", refusal(wrong))[1]
        assert np.array_equal(eval(remedy, {"designs": wrong}), right)
    assert "shuffled" in refusal(rng.permutation(right))
    assert "shuffled" in refusal(np.roll(right, 1, axis=0))
    jumbled = rng.permutation(right.reshape(24, -1), axis=1).reshape(right.shape)
    assert "scrambled" in refusal(jumbled)
    split = np.repeat(["train", "val", "test"], (12, 6, 6))
    for rows, words in ((split == "test", "test designs"), (np.arange(24) < 5, "training designs")):
        mixed = right.copy()
        mixed[rows] = by_columns(right[rows])
        np.savez("mixed.npz", designs=mixed, split=split, **columns)
        with pytest.raises(ef.InputError, match=words):
            open_dataset(task, "mixed.npz")
