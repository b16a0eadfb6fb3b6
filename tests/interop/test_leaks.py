"""A model that was trained elsewhere is scored on its own split, or not at all."""

import json
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch

import engiopt_flow as ef
from engiopt_flow.networks.cgan import GanGenerator
from engiopt_flow.report.collect import collect

HEAT = {"problem": "heatconduction2d", "preset": "smoke", "workers": 1, "device": "cpu"}


def heat_columns(volumes):
    designs = np.multiply.outer(volumes, np.ones((101, 101)))
    return {"optimal_design": designs, "volume": volumes, "length": [0.5] * len(volumes)}


@pytest.fixture
def published(monkeypatch, empty_cache):
    import datasets

    splits = {"train": [0.3, 0.39], "val": [0.33], "test": [0.45]}
    found = {name: datasets.Dataset.from_dict(heat_columns(v)) for name, v in splits.items()}
    monkeypatch.setattr("engiopt_flow.interop.hub.dataset", lambda _: found)


@pytest.fixture
def checkpoint():
    Path("package").mkdir()
    weights = GanGenerator((101, 101), 2, 8, 32, "tanh").state_dict()
    torch.save({"generator": weights, "args": {"seed": 1}}, "package/generator.pth")
    Path("package/metadata.json").write_text(json.dumps({"condition_keys": ["volfrac", "length"]}))
    return "package"


def test_a_heat_checkpoint_is_scored_on_the_published_split(checkpoint, published):
    assert ef.evaluate(checkpoint, **HEAT).record["data"]["source"] == "hub"
    np.savez("copy.npz", **heat_columns(np.linspace(0.3, 0.6, 21)))
    for data in ("local", "copy.npz"):
        with pytest.raises(ef.InputError, match=r"may have trained on .* Use --data hub"):
            ef.evaluate(checkpoint, data=data, **HEAT)
    np.savez("new.npz", **heat_columns(np.linspace(0.301, 0.601, 21)))
    assert ef.evaluate(checkpoint, data="new.npz", **HEAT).metrics["failed"] == 0


def test_without_the_hub_it_is_not_scored_but_still_loads(checkpoint, empty_cache):
    with pytest.raises(ef.EngioptError, match="Hugging Face Hub"):
        ef.evaluate(checkpoint, **HEAT)
    assert ef.load_generator(checkpoint, "heatconduction2d").sample({}).shape == (1, 101, 101)


def test_the_shipped_heat_model_is_not_scored_on_the_published_split(published):
    with pytest.raises(ef.InputError, match=r"trained on 2 of the 2 .* Use --data local"):
        ef.run("pretrained", data="hub", **HEAT)


def test_a_report_marks_such_a_score_from_an_earlier_release(checkpoint, published, engiopt):
    file = ef.evaluate(checkpoint, **HEAT).run_dir / "run.json"
    file.write_text(file.read_text().replace('"source": "hub"', '"source": "local"'))
    assert engiopt("report", "runs")[0] == 0
    assert "not a fair score" in Path("report/tables/table1-optimization.csv").read_text()


@pytest.fixture
def loads(monkeypatch):
    """What an installed EngiOpt is asked to load."""
    asked = []

    class Flat:
        checkpoint_hash, condition_keys = None, ("length", "volfrac")

        @classmethod
        def from_pretrained(cls, problem, *, seed, model_source, **_):
            sys.modules["engiopt"].asked.append((seed, model_source))
            return cls()

        def sample(self, conditions, n, seed):
            volumes = conditions.tensor[:, conditions.keys.index("volfrac")].numpy()
            return np.multiply.outer(volumes, np.ones((101, 101)))

    module = types.SimpleNamespace(
        BUILTIN_GENERATORS={"flat": Flat}, ConditionBatch=types.SimpleNamespace, asked=asked
    )
    for name in ("engiopt", "engiopt.core", "engiopt.utils", "engiopt.utils.all_generators"):
        monkeypatch.setitem(sys.modules, name, module)
    return asked


def test_engiopts_generator_gets_the_named_folder_the_runs_seed_and_its_split(loads, published):
    Path("weights").mkdir()
    for seed in (2, 3):
        result = ef.run("engiopt:flat", seed=seed, model_dir="weights", **HEAT)
        assert (set(loads), result.record["data"]["source"]) == ({(seed, "local")}, "hub")
        assert result.metrics["violation"] < 1e-6
        loads.clear()
    [section], _ = collect(Path("runs"))
    assert [len(series.entries) for series in section.models()] == [2]
    Path("weights/model.pth").write_text("other weights")
    assert ef.run("engiopt:flat", seed=3, model_dir="weights", **HEAT).run_dir != result.run_dir
    with pytest.raises(ef.InputError, match="--data hub"):
        ef.run("engiopt:flat", data="local", **HEAT)
