"""With the same weights and noise, our samples equal EngiOpt's. Skipped where it is not installed.

RK4 is exempt: EngiOpt's is the classical rule, and torchdiffeq's the 3/8 rule.
"""

import importlib
import json
from pathlib import Path

import numpy as np
import pytest
import torch

import engiopt_flow as ef
from engiopt_flow.networks.unet import stock_unet

SHAPE = (26, 50)
CONDITIONS = {"volfrac": [0.2, 0.4], "rmin": [1.5, 3.0], "forcedist": [0.0, 0.5]}
TOKEN = torch.tensor([[0.2, 1.5, 0.0, 0.0], [0.4, 3.0, 0.5, 0.0]])[:, None]
pytest.importorskip("engiopt")


def theirs(module):
    for package in ("engiopt.generators", "engiopt"):
        try:
            return importlib.import_module(f"{package}.{module}")
        except ModuleNotFoundError:
            continue
    return pytest.skip(f"this EngiOpt has no {module}")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def check(content, config, expected):
    torch.save(content, "model.pth")
    Path("run_config.json").write_text(json.dumps(config))
    found = ef.load_generator("model.pth", "beams2d", shape=SHAPE, device="cpu").sample(
        CONDITIONS, 5
    )
    assert ((found > 1e-3) & (found < 1)).mean() > 0.05  # clipping must not do the work
    np.testing.assert_allclose(found, expected[:, 0].clamp(1e-3, 1), atol=1e-5, rtol=0)


@pytest.mark.parametrize("method", ["euler", "midpoint"])
def test_flow(method):
    flow = theirs("flow_matching_2d_cond.model")
    network = flow.build_model(SHAPE, 4, 2).eval()
    torch.manual_seed(5)
    expected = flow.integrate(network, torch.randn(2, 1, *SHAPE), TOKEN, 12, 1000, method)
    config = {"num_train_timesteps": 1000, "integration_steps": 12, "method": method}
    check({"model": network.state_dict()}, config, expected)


@pytest.mark.parametrize("schedule", ["linear", "cosine", "exp"])
def test_diffusion(schedule):
    diffusion, network = theirs("diffusion_2d_cond.diffusion_2d_cond"), stock_unet(SHAPE, 4).eval()
    options = {"cosine": schedule == "cosine", "exp_biasing": schedule == "exp"}
    sampler = diffusion.DiffusionSampler(25, diffusion.beta_schedule(25, options=options))
    torch.manual_seed(5)
    x = torch.randn(2, 1, *SHAPE)
    for t in reversed(range(25)):
        x = sampler.sample_timestep(network, x, torch.full((2,), t), TOKEN)
    content = {"model": network.state_dict()}
    if hasattr(diffusion, "denormalize_designs_from_diffusion_range"):
        bounds = {"design_min": torch.zeros(SHAPE), "design_max": torch.ones(SHAPE)}
        x, content = (
            diffusion.denormalize_designs_from_diffusion_range(x, **bounds),
            content | bounds,
        )
    elif schedule == "cosine":
        pytest.skip("with no clamp, untrained weights blow this chain up by a factor of 1,000")
    check(content, {"num_timesteps": 25, "noise_schedule": schedule}, x)


def test_cgan():
    gan = theirs("cgan_cnn_2d.cgan_cnn_2d")
    network, conditions = gan.Generator(32, 4, SHAPE), TOKEN.view(2, 4, 1, 1)
    for _ in range(30):  # so that batch norm has statistics
        network(torch.randn(2, 32, 1, 1), conditions)
    torch.manual_seed(5)
    expected = network.eval()(torch.randn(2, 32, 1, 1), conditions)
    check({"generator": network.state_dict()}, {"latent_dim": 32}, expected)
