"""Run these with `pytest -m cuda`."""

import numpy as np
import pytest
import torch
from support import SHAPE, make

import engiopt_flow as ef
from engiopt_flow.networks.backbone import Level

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 5e-3), ("bfloat16", 0.1)])
@torch.no_grad()
def test_a_replayed_graph_equals_stock_diffusers(precision, tolerance):
    model = make("cfm", backbone="unet", device="cuda", precision=precision)
    conditions = torch.rand(3, 4, device="cuda")
    predict = model.predictor(conditions)
    for time in torch.tensor([[0.0], [400.5], [999.0]], device="cuda"):
        x = torch.randn(3, *SHAPE, device="cuda")
        expected = model.network.model(x[:, None], time, conditions[:, None]).sample[:, 0]
        torch.testing.assert_close(
            predict(x, Level(time, time, time)), expected, atol=tolerance, rtol=0
        )


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("cfm", {}),
        ("cfm", {"backbone": "unet", "train_precision": "bfloat16", "solver": "rk4", "steps": 2}),
        ("diffusion", {}),
        ("diffusion", {"backbone": "unet"}),
        ("cgan", {}),
    ],
)
def test_a_run_takes_the_gpu_and_opens_on_the_cpu(smoke, name, settings):
    result = smoke(name, device="auto", **settings)
    assert result.record["settings"]["device"] == "cuda"
    assert np.isfinite(ef.evaluate(result.run_dir, device="cpu", workers=1).metrics["cog"])


def test_a_training_step_never_waits_for_the_device():
    model = make("cfm", backbone="unet", device="cuda")
    pairs = ef.Pairs(model.spec.parse({}, rows=4), np.random.default_rng(0).random((4, *SHAPE)))
    model.prepare(pairs, 2)
    model.train_step(pairs.take(np.arange(4)))
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = model.train_step(pairs.take(np.arange(4)))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()
