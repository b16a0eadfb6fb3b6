"""The real client against a Hub on loopback. It reads its address on import, so in processes."""

import io
import json
import os

import numpy as np
import pytest
import torch
from mocks import loopback_hub
from support import SHAPE, TINY_FLAGS, command

import engiopt_flow as ef
from engiopt_flow.interop import hub as client
from engiopt_flow.networks.cgan import GanGenerator


@pytest.fixture
def hub(empty_cache):
    with loopback_hub() as server:
        yield server


def parquet_files(shape, flat=False, **conditions):
    import datasets

    files = {".gitattributes": b""}
    for split, volumes in {"train": [0.2, 0.3], "val": [0.35], "test": [0.4]}.items():
        designs = np.multiply.outer(volumes, np.ones(np.prod(shape) if flat else shape))
        columns = {name: [value] * len(volumes) for name, value in conditions.items()}
        columns |= {"optimal_design": designs.tolist(), "volfrac": volumes}
        datasets.Dataset.from_dict(columns).to_parquet(buffer := io.BytesIO())
        files[f"data/{split}-00000-of-00001.parquet"] = buffer.getvalue()
    return files


def info(hub, *flags):
    return command("data", "info", "--data", "hub", "--json", *flags, env=hub.environment)


def test_the_papers_revision_arrives_despite_a_rate_limit_and_a_slow_reply(hub):
    hub.repositories["IDEALLab/beams_2d_50_100_v0"] = parquet_files((50, 100), rmin=2, forcedist=0)
    hub.troubles = [429, 6]
    result = info(hub)
    assert json.loads(result.stdout)["splits"]["train"]["rows"] == 2, result.stderr
    assert "limits the rate" in result.stderr
    own = [path for _, path in hub.requests if "beams_2d" in path]
    assert own and all("ccb64d4f09cf66a5ed9ba2081438d695b9e2438d" in path for path in own)
    hub.repositories.clear()
    assert info(hub).stdout == result.stdout


def test_flat_3d_designs_are_read(hub):
    conditions = {"rmin": 1.5, "forcedist_x": 0.5, "forcedist_y": 0.25}
    hub.repositories["IDEALLab/beams_3d_16_v0"] = parquet_files((16,) * 3, True, **conditions)
    assert json.loads(info(hub, "--problem", "beams3d").stdout)["splits"]["test"]["rows"] == 1


def test_a_grid_with_no_dataset_is_not_blamed_on_the_network(hub):
    result = info(hub, "--shape", "10x20")
    assert (result.returncode, "has no dataset IDEALLab/beams_2d_10_20" in result.stderr) == (
        2,
        True,
    )
    assert "network" not in result.stderr


def test_a_hub_that_stays_busy_is_named(monkeypatch):
    def busy():
        error = OSError()
        error.response = type("Reply", (), {"status_code": 503})
        raise error

    monkeypatch.setattr(client, "WAITS", (0, 0))
    with pytest.raises(ef.EngioptError, match=r"failing or slow \(HTTP 503\)"):
        client._patiently(busy, "dataset", "wait")


def test_only_the_named_package_is_downloaded(hub):
    weights = io.BytesIO()
    torch.save({"generator": GanGenerator(SHAPE, 4, 8, 32, "tanh").state_dict()}, weights)
    package = {"generator.pth": weights.getvalue(), "run_config.json": b'{"problem_id": "beams2d"}'}
    hub.repositories["owner/models"] = {
        f"{folder}/{name}": content
        for folder in ("beams/seed_1", "beams/seed_1/run_7", "beams/seed_2")
        for name, content in package.items()
    }
    for address in ("hf://owner/models", "hf://owner/models/beams"):
        result = command("evaluate", address, env=hub.environment)
        assert (result.returncode, "hf://owner/models/beams/seed_2" in result.stderr) == (2, True)
    assert not [path for _, path in hub.requests if "resolve" in path]
    arguments = "evaluate", "hf://owner/models/beams/seed_1", *TINY_FLAGS
    assert command(*arguments, env=hub.environment).returncode == 0
    fetched = {path.rpartition("/")[0] for _, path in hub.requests if "/resolve/" in path}
    assert fetched == {"/owner/models/resolve/main/beams/seed_1"}
    offline = hub.environment | {"HF_HUB_OFFLINE": os.environ["HF_HUB_OFFLINE"]}
    assert command(*arguments, env=offline).returncode == 0


def test_a_short_name_scores_the_papers_model_on_the_papers_data(hub):
    weights = io.BytesIO()
    torch.save({"generator": GanGenerator((50, 100), 4, 8, 32, "sigmoid").state_dict()}, weights)
    config = {"problem_id": "beams2d", "seed": 4, "generator_output_activation": "sigmoid"}
    folder = "beams2d/selected/v1/activation_sigmoid/seed_4"
    hub.repositories["IDEALLab/engiopt-engopt2026-cgan-cnn-2d"] = {
        f"{folder}/generator.pth": weights.getvalue(),
        f"{folder}/run_config.json": json.dumps(config).encode(),
    }
    hub.repositories["IDEALLab/beams_2d_50_100_v0"] = parquet_files((50, 100), rmin=2, forcedist=0)
    flags = "--seed", 4, "--max-iter", 2, "--workers", 1, "--json"
    result = command("evaluate", "paper:cgan", *flags, env=hub.environment)
    record = json.loads(result.stdout)["record"]
    assert (record["preset"], record["seed"], record["data"]["source"]) == ("paper", 4, "hub")
    assert any("638ec26ff3ef1d3d75c4775f6712140aad7c9172" in path for _, path in hub.requests)


def test_the_papers_flows_are_found_by_solver():
    address = client.paper_address("paper:cfm", "heatconduction2d", {"solver": "rk4", "seed": 10})
    assert address.endswith("flow-matching-2d-cond/heatconduction2d/selected/v1/rk4_8/seed_10")
    for problem, settings in (("beams2d", {"steps": 5}), ("beams3d", {}), ("beams2d", {"seed": 0})):
        with pytest.raises(ef.InputError):
            client.paper_address("paper:cfm", problem, settings)


def test_each_version_of_photonics_has_its_own_published_data(hub):
    for number in (0, 1):
        files = parquet_files((120, 120), lambda1=1, lambda2=1.2, blur_radius=2 + number)
        hub.repositories[f"IDEALLab/photonics_2d_120_120_v{number}"] = files
    first, second = (
        json.loads(info(hub, "--problem", "photonics2d", "--version", n).stdout)["splits"]
        for n in (0, 1)
    )
    assert first["test"]["digest"] != second["test"]["digest"]


def test_published_masks_are_read_from_nested_lists(hub):
    row = ef.load_task("thermoelastic2d").spec.parse({}).rows()[0]
    masks = {name: value.astype(int).tolist() for name, value in row.items() if np.ndim(value)}
    files = parquet_files((64, 64), rmin=1.1, weight=0.5, nelx=64, strain=[[0.0]], **masks)
    hub.repositories["IDEALLab/thermoelastic_2d_v0"] = files
    result = info(hub, "--problem", "thermoelastic2d")
    assert json.loads(result.stdout)["splits"]["train"]["rows"] == 2, result.stderr
