"""Models that travel."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from diffusers import UNet2DConditionModel
from mocks import loopback_hub
from support import ROOT, SHAPE, TINY_FLAGS, command, user_columns

import engiopt_flow as ef

ROWS = {"volfrac": [0.25, 0.35], "forcedist": [0.0, 0.5]}
PLUGIN = f"{ROOT}/examples/regression/engiopt_regression.py:Regression"


def spanning_data():
    columns = user_columns()
    columns["optimal_design"][:, 0, :2] = 0, 1
    np.savez("mine.npz", **columns)
    return Path("mine.npz").resolve()


@pytest.mark.parametrize("generator", ["cfm", "diffusion", "cgan", "regressor"])
def test_an_export_stands_alone_with_the_runs_samples_and_scores(smoke, engiopt, generator):
    result = smoke(generator, seed=3)
    expected = ef.load_generator(result.run_dir, device="cpu").sample(ROWS, 5)
    assert engiopt("export", result.run_dir, "model")[0] == 0
    shutil.rmtree("runs")
    names = {file.name for file in Path("model").iterdir()}
    assert names == {"model.safetensors", "model.json", "README.md"}
    assert np.array_equal(ef.load_generator("model", device="cpu").sample(ROWS, 5), expected)
    status, printed, _ = engiopt("evaluate", "model", "--workers", 1, "--device", "cpu", "--json")
    assert (status, json.loads(printed)["metrics"]["cog"]) == (0, result.metrics["cog"])
    assert engiopt("design", "--model", "model", "--workers", 1)[1].startswith("beams2d, 10x20")


def test_it_holds_no_path_and_runs_no_code_that_was_not_named(smoke, engiopt, tmp_path):
    run = smoke(PLUGIN, data=spanning_data()).run_dir
    ef.export(run, "model")
    for file in Path("model").iterdir():
        assert not any(str(path).encode() in file.read_bytes() for path in (ROOT, tmp_path, "mine"))
    with pytest.raises(ef.InputError, match="--generator FILE"):
        ef.load_generator("model")
    found = ef.load_generator("model", generator=PLUGIN).sample(ROWS)
    assert np.array_equal(found, ef.load_generator(run).sample(ROWS))
    assert "--data" in engiopt("evaluate", "model", "--generator", PLUGIN)[2]
    Path("trap.py").write_text("open('sprung', 'w')")
    card = json.loads(Path("model/model.json").read_text())
    Path("model/model.json").write_text(json.dumps(card | {"generator_reference": "trap.py:X"}))
    assert (engiopt("evaluate", "model")[0], Path("sprung").exists()) == (2, False)


def test_nothing_is_replaced_unasked_and_damage_is_named(smoke, engiopt):
    first, second = (smoke(seed=seed).run_dir for seed in (1, 2))
    assert [engiopt("export", run, "model")[0] for run in (first, first, second)] == [0, 0, 2]
    assert engiopt("export", second, "model", "--overwrite")[0] == 0
    Path("model/model.safetensors").write_bytes(b"")
    assert "model.safetensors in model is damaged" in engiopt("evaluate", "model")[2]
    card = json.loads(Path("model/model.json").read_text())
    for part in card["settings"]:
        rest = {name: value for name, value in card["settings"].items() if name != part}
        Path("model/model.json").write_text(json.dumps(card | {"settings": rest}))
        assert "model.json in model is damaged" in engiopt("evaluate", "model")[2]
    Path("model/model.json").unlink()
    assert "lacks model.json" in engiopt("design", "--model", "model", "--out", "a.npy")[2]
    assert "no weights" in engiopt("export", smoke("nearest").run_dir, "other")[2]
    assert "U-Net" in engiopt("export", first, "other", "--format", "engiopt")[2]


def test_engiopts_package_gives_the_same_samples_in_stock_diffusers(smoke):
    run = smoke(backbone="unet", layers=1, steps=3, epochs=1, data=spanning_data()).run_dir
    ef.export(run, "package", format="engiopt")
    config = json.loads(Path("package/run_config.json").read_text())
    network = UNet2DConditionModel(
        SHAPE, 1, 1, block_out_channels=(32, 64, 128, 256), cross_attention_dim=64,
        down_block_types=(*["CrossAttnDownBlock2D"] * 3, "DownBlock2D"),
        up_block_types=("UpBlock2D", *["CrossAttnUpBlock2D"] * 3),
        layers_per_block=config["layers_per_block"], encoder_hid_dim=4, only_cross_attention=True,
    )  # fmt: skip
    network.load_state_dict(torch.load("package/model.pth", weights_only=True)["model"])
    model, steps = ef.load_generator(run, device="cpu"), config["integration_steps"]
    token = torch.tensor(model.spec.parse(ROWS).matrix(), dtype=torch.float32)[:, None]
    x = torch.randn(2, 1, *SHAPE, generator=torch.Generator().manual_seed(4))
    for step in range(steps):
        time = torch.tensor(step / steps * (config["num_train_timesteps"] - 1))
        x = x + network(x, time, token).sample.detach() / steps
    expected = x[:, 0].clamp(config["clip_min"], config["clip_max"])
    np.testing.assert_allclose(model.sample(ROWS, 4), expected, atol=1e-4)
    reopened = ef.load_generator("package", shape=SHAPE, device="cpu")
    assert np.array_equal(reopened.sample(ROWS, 4), model.sample(ROWS, 4))


def test_an_export_opens_from_the_hub(smoke):
    result = smoke()
    files = {file.name: file.read_bytes() for file in ef.export(result.run_dir, "model").iterdir()}
    with loopback_hub() as hub:
        hub.repositories["owner/flow"] = files
        scored = command("evaluate", "hf://owner/flow", "--json", *TINY_FLAGS, env=hub.environment)
        designed = command("design", "--model", "hf://owner/flow", env=hub.environment)
    assert json.loads(scored.stdout)["metrics"]["cog"] == result.metrics["cog"], scored.stderr
    assert designed.returncode == 0, designed.stderr
    assert {method for method, _ in hub.requests} <= {"GET", "HEAD"}
