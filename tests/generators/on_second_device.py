"""Run by test_devices.py, in a process of its own."""

from pathlib import Path

import numpy as np
import pytest
import second_device
import torch
from support import TINY, make

import engiopt_flow as ef

FAR = {"device": "far:0"}
UNET = {"backbone": "unet", "layers": 1}
FIELDS = {"problem": "thermoelastic2d", "shape": (8, 8)}
CUBE = {"problem": "beams3d", "shape": (4, 4, 4)}


@pytest.fixture(scope="module", autouse=True)
def emulation():
    with second_device.install():
        yield


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("cfm", {"solver": "rk4", "steps": 2}),
        ("cfm", {**UNET, "steps": 1}),
        ("cfm", {**FIELDS, "steps": 1}),
        ("diffusion", {"steps": 2}),
        ("diffusion", {**CUBE, "backbone": "conv", "solver": "ddim", "steps": 2}),
        ("diffusion", {**UNET, "timesteps": 2, "steps": None, "solver": "engiopt"}),
        ("regressor", {}),
        ("regressor", UNET),
        ("regressor", FIELDS),
        ("cgan", {"standardize": True, "octaves": 2}),
        ("cgan", FIELDS),
        ("cgan", CUBE),
    ],
)
def test_training_resuming_sampling_and_design(name, settings):
    arguments = TINY | FAR | settings
    del arguments["preset"]
    assert "resume" in ef.check_generator(name, **arguments)
    result = ef.run(name, preset="smoke", epochs=1, train_rows=4, **arguments)
    assert result.record["settings"]["device"] == "far"
    problem = settings.get("problem", "beams2d")
    [design] = ef.design(problem, model=str(result.run_dir), max_iter=3, **FAR)
    assert np.isfinite(design.objective)
    on_cpu, on_device = (ef.load_generator(result.run_dir, device=d) for d in ("cpu", "far:0"))
    np.testing.assert_allclose(on_cpu.sample({}), on_device.sample({}), atol=2e-3)


def test_the_shipped_model_designs():
    [near], [far] = (ef.design(max_iter=3, device=device) for device in ("cpu", "far:0"))
    assert far.objective == pytest.approx(near.objective, rel=1e-3)


@pytest.mark.parametrize("solver", ["euler", "rk4"])
def test_a_flow_waits_for_each_step_and_not_for_each_evaluation(solver):
    counts = []
    for steps in (2, 6):
        model = make("cfm", solver=solver, steps=steps, **FAR)
        sample = model.timed_call(model.spec.parse({}))
        second_device.reads.clear()
        sample()
        counts.append(len(second_device.reads))
    assert counts[1] - counts[0] == 4


def test_a_misplaced_tensor_is_caught():
    with pytest.raises(RuntimeError, match="two devices"):
        torch.ones(2, device="far:0") + torch.ones(2)


def test_what_a_device_lacks_is_refused_before_any_data(empty_cache):
    second_device.missing.add(torch.ops.aten.convolution.default)
    try:
        with pytest.raises(ef.InputError, match="--device cpu"):
            ef.run("cgan", **TINY | FAR)
    finally:
        second_device.missing.clear()
    assert not list(Path(empty_cache).rglob("*.npz"))
