"""EngiOpt's checkpoint layouts, against stock diffusers. test_parity.py uses EngiOpt's own code."""

import json
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from diffusers import DDPMScheduler
from support import SHAPE, TINY

import engiopt_flow as ef
from engiopt_flow.networks.cgan import GanGenerator
from engiopt_flow.networks.unet import stock_unet

CONDITIONS = {"volfrac": [0.2, 0.4], "rmin": [1.5, 3.0], "forcedist": [0.0, 0.5]}
MATRIX = torch.tensor([[0.2, 1.5, 0.0, 0.0], [0.4, 3.0, 0.5, 0.0]])
FLOW = {"num_train_timesteps": 1000, "integration_steps": 2, "method": "euler"}


@pytest.fixture(scope="module")
def unet():
    torch.manual_seed(0)
    return stock_unet(SHAPE, 4, layers=1).eval().requires_grad_(False)


def package(content, config=None, metadata=None, name="model.pth"):
    Path("package").mkdir(exist_ok=True)
    torch.save(content, f"package/{name}")
    for file, record in (("run_config", config), ("metadata", metadata)):
        if record is not None:
            Path(f"package/{file}.json").write_text(json.dumps(record))
    return Path("package")


def gan(conditions=4, seed=0):
    torch.manual_seed(seed)
    return GanGenerator(SHAPE, conditions, 8, 32, "tanh").eval().requires_grad_(False)


def sampled(path, **settings):
    return ef.load_generator(path, "beams2d", shape=SHAPE, device="cpu", **settings).sample(
        CONDITIONS, 5
    )


def noise(*shape):
    torch.manual_seed(5)
    return torch.randn(2, *shape)


@pytest.mark.parametrize("route", ["folder", "args in the file", "flags"])
def test_a_flow(unet, route):
    x = noise(1, *SHAPE)
    for time in (0.0, 499.5):
        x = x + unet(x, torch.tensor([time] * 2), MATRIX[:, None]).sample / 2
    # A flow's recorded range is not undone: EngiOpt only clips.
    content, settings = {"model": unet.state_dict(), "design_min": 0.1, "design_max": 0.7}, {}
    if route == "args in the file":
        path = package(content | {"args": FLOW}) / "model.pth"
    elif route == "flags":
        path, settings = (
            package(content),
            {"generator": "cfm", "timesteps": 1000, "steps": 2, "solver": "euler"},
        )
    else:
        path = package(content, FLOW)
    np.testing.assert_allclose(sampled(path, **settings), x[:, 0].clamp(1e-3, 1), atol=1e-5)


@pytest.mark.parametrize("newer", [False, True])
def test_both_kinds_of_diffusion(unet, newer):
    scheduler, x = DDPMScheduler(6, clip_sample=newer), noise(1, *SHAPE)
    for t in scheduler.timesteps:
        x = scheduler.step(unet(x, t, MATRIX[:, None]).sample, t, x).prev_sample
    bounds = (
        {"design_min": torch.zeros(SHAPE), "design_max": torch.full(SHAPE, 0.8)} if newer else {}
    )
    path = package(
        {"model": unet.state_dict(), **bounds}, {"num_timesteps": 6, "noise_schedule": "linear"}
    )
    expected = (0.4 * (x + 1) if newer else x)[:, 0].clamp(1e-3, 1)
    np.testing.assert_allclose(sampled(path, solver="ddpm"), expected, atol=1e-5)
    np.testing.assert_allclose(sampled(path), expected, atol=3e-4)


def test_a_cgan_with_reordered_and_standardized_conditions():
    network = gan(conditions=2)
    metadata = {
        "condition_keys": ["rmin", "volfrac"],
        "condition_stats": {"mean": [2, 0.3], "std": [0.5, 0.1]},
    }
    path = package(
        {"generator": network.state_dict()}, {"latent_dim": 8}, metadata, "generator.pth"
    )
    expected = network(noise(8), torch.tensor([[-1.0, -1.0], [2.0, 1.0]]))
    for preset in ("paper", "quick"):  # a preset's own network must not replace the file's
        np.testing.assert_allclose(sampled(path, preset=preset), expected.clamp(1e-3, 1), atol=1e-6)


def test_several_epochs_are_selected_among_by_the_same_rule(engiopt):
    config = {"problem_id": "beams2d", "generator_output_activation": "sigmoid", "seed": 3}
    for epoch in range(1, 6):
        path = package(
            {"generator": gan(seed=epoch).state_dict()}, config, name=f"epoch_{epoch:04d}.pth"
        )
    result = ef.evaluate(path, **TINY | {"shortlist": 9})
    candidates = result.selection["candidates"]
    assert sorted(candidate["epoch"] for candidate in candidates) == [2, 3, 4, 5]
    assert result.selection["winner"]["cog"] == min(candidate["cog"] for candidate in candidates)
    assert (result.record["seed"], result.record["trained_elsewhere"]) == (3, True)
    chosen = path / f"epoch_{result.selection['winner']['epoch']:04d}.pth"
    assert np.array_equal(
        ef.load_generator(result.run_dir, device="cpu").sample(CONDITIONS, 5), sampled(chosen)
    )
    assert (
        "trained elsewhere"
        in engiopt("evaluate", chosen, "--preset", "smoke", "--shape", "10x20")[1]
    )
    engiopt("report", "runs")
    assert "cgan (trained elsewhere)" in Path("report/report.html").read_text()


class Exploit:
    def __reduce__(self):
        return Path.touch, (Path("exploited"),)


def test_refusals(unet, engiopt):
    def refusal(*arguments):
        status, _, error = engiopt("evaluate", "package", *arguments)
        assert status == 2
        return error

    package({"model": unet.state_dict()})
    assert "flow or a diffusion" in refusal("--problem", "beams2d")
    assert "--timesteps, --steps, --solver" in refusal("--problem", "beams2d", "--generator", "cfm")
    package({"model": unet.state_dict()}, FLOW)
    assert "another problem" in refusal("--problem", "heatconduction2d")
    package({"model": unet.state_dict()}, FLOW | {"problem_id": "beams2d"})
    assert "trained on beams2d" in refusal("--problem", "heatconduction2d")
    Path("package/model.pth").write_bytes(Path("package/model.pth").read_bytes()[:100_000])
    assert "truncated" in refusal()
    package({"model": {k: v for k, v in unet.state_dict().items() if "mid_block" not in k}})
    assert "do not fit" in refusal("--preset", "smoke")
    package({"model": Exploit()})
    assert "holds code" in refusal()
    assert not Path("exploited").exists()


def test_an_installed_engiopt_is_wrapped(smoke, monkeypatch):
    monkeypatch.setitem(sys.modules, "engiopt", None)
    with pytest.raises(ef.InputError, match="needs a recent EngiOpt"):
        smoke("engiopt:flat")

    class Flat:
        """The part of EngiOpt's `Generator` that the wrapper relies on."""

        checkpoint_hash = "abc"

        @classmethod
        def from_pretrained(
            cls, problem, *, problem_id, seed, device, model_source, local_model_dir
        ):
            assert (problem.design_space.shape, problem_id, seed) == (SHAPE, "beams2d", 4)
            return cls()

        def sample(self, conditions, n, seed):
            volumes = conditions.tensor[:, conditions.keys.index("volfrac")].numpy()
            return np.multiply.outer(volumes, np.ones(SHAPE))

    module = types.SimpleNamespace(
        BUILTIN_GENERATORS={"flat": Flat}, ConditionBatch=types.SimpleNamespace
    )
    for name in ("engiopt", "engiopt.core", "engiopt.utils", "engiopt.utils.all_generators"):
        monkeypatch.setitem(sys.modules, name, module)
    result = smoke("engiopt:flat", model_seed=4)
    assert result.metrics["cog"] == pytest.approx(result.rows["cold"]["cog"], rel=1e-4)
