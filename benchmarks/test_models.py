"""Speed does not depend on the weights, so these models are untrained."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch

import engiopt_flow as ef
from engiopt_flow.harness.experiment import Experiment
from engiopt_flow.harness.timing import time_sampling
from engiopt_flow.networks.unet import stock_unet
from engiopt_flow.plugins import registry

CUDA = pytest.param("cuda", marks=pytest.mark.cuda)
GENERATORS = [
    e.name
    for e in registry.catalogue().entries["generator"]
    if e.name not in ("engiopt:NAME", "coarse")
]


def prepared(name, device, rows=50, **settings):
    """A generator, and made-up pairs that it has been told of."""
    plan = Experiment.plan(name, device=device, **settings)
    conditions = plan.dataset.conditions("train").take(slice(rows))
    pairs = ef.Pairs(conditions, np.random.default_rng(0).random((rows, *plan.task.shape)))
    model = plan.new_generator()
    model.prepare(pairs, 1000) if isinstance(model, ef.Trainable) else model.fit(pairs)
    return model, pairs


def stock_copy(model):
    stock = stock_unet(model.spec.shape, len(model.spec.names))
    stock.load_state_dict(model.network.model.state_dict())
    return stock.to(model.device)


def stock_euler(stock, conditions, steps):
    """The call that the paper times, with the conditions already on the device."""
    token = torch.tensor(conditions.matrix(), dtype=torch.float32, device=stock.device)[:, None]

    @torch.no_grad()
    def sample():
        rng = torch.Generator(stock.device).manual_seed(0)
        x = torch.randn(len(token), 1, 50, 100, device=stock.device, generator=rng)
        for step in range(steps):
            time = torch.full((len(x),), 999 * step / steps, device=x.device)
            x = x + stock(x, time, token).sample / steps
        return x[:, 0]

    return sample


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("name", GENERATORS)
def test_throughput(note, short, name, device):
    """Table 3's protocol, on the quick preset's models."""
    for problem in ["beams2d"] if short else ["beams2d", "heatconduction2d"]:
        model, pairs = prepared(name, device, problem=problem)
        found = time_sampling(model.timed_call(pairs.conditions), len(pairs))
        label = f"sampling {name}, {problem}, batch 50, {device}"
        note(f"{label:58} {found['seconds']:8.4f} s {found['samples_per_second']:8.0f} samples/s")


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("solver", ["euler", "midpoint", "rk4"])
def test_solver_throughput(note, solver, device):
    """Table 6's protocol: the U-Net on a GPU, and the compact flow on a CPU."""
    backbone = "unet" if device == "cuda" else "compact"
    for evaluations in (16, 32, 48):
        steps = evaluations // {"euler": 1, "midpoint": 2, "rk4": 4}[solver]
        model, pairs = prepared("cfm", device, backbone=backbone, solver=solver, steps=steps)
        found = time_sampling(model.timed_call(pairs.conditions), len(pairs))
        label = f"sampling {backbone} flow, {solver} {steps}, batch 50, {device}"
        note(f"{label:58} {found['seconds']:8.4f} s {found['samples_per_second']:8.1f} samples/s")


@pytest.mark.parametrize(
    ("device", "settings", "target"),
    [
        ("cpu", {}, "1.5x"),
        ("cpu", {"precision": "bfloat16"}, "2.5x"),
        pytest.param("cuda", {}, "", marks=pytest.mark.cuda),
        pytest.param("cuda", {"precision": "bfloat16"}, "4x", marks=pytest.mark.cuda),
        pytest.param(
            "cuda", {"precision": "bfloat16", "compiled": True}, "4x", marks=pytest.mark.cuda
        ),
    ],
)
def test_unet_sampling(compare, short, device, settings, target):
    # The paper's batch of 50 at 32 steps takes minutes on a CPU.
    rows, steps = (50, 32) if device == "cuda" else (8, 2 if short else 4)
    model, pairs = prepared("cfm", device, rows, preset="paper", steps=steps, **settings)
    model.scaling.low.zero_(), model.scaling.high.fill_(1)
    ours = model.timed_call(pairs.conditions)
    peer = stock_euler(stock_copy(model).eval(), pairs.conditions, steps)
    error = (ours()[0] - peer()).abs().max().item()
    assert settings or device == "cuda" or error < 1e-4
    kind = (
        " ".join(name if value is True else value for name, value in settings.items()) or "float32"
    )
    label = f"U-Net, {rows} samples, Euler {steps}, {kind}, {device}"
    compare(label, ours, peer, f"stock float32; differs by {error:.0e}", target, peer_rounds=2)


@pytest.mark.parametrize(
    ("device", "precision"),
    [
        ("cpu", "float32"),
        *(pytest.param("cuda", p, marks=pytest.mark.cuda) for p in ("float32", "bfloat16")),
    ],
)
def test_unet_training(compare, device, precision):
    rows = 32 if device == "cuda" else 4
    model, pairs = prepared("cfm", device, rows, preset="paper", train_precision=precision)
    batch, stock = pairs.take(np.arange(rows)), stock_copy(model)
    optimizer, (x1, conditions) = torch.optim.AdamW(stock.parameters(), 4e-4), model.tensors(batch)

    def peer():
        x0, t = torch.randn_like(x1), torch.rand(rows, device=device)
        xt = torch.lerp(x0, x1, t[:, None, None])
        velocity = stock(xt[:, None], 999 * t, conditions[:, None]).sample[:, 0]
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(velocity, x1 - x0).backward()
        optimizer.step()

    ours = partial(model.train_step, batch)
    ours(), peer()
    label, target = (
        f"U-Net training step of {rows}, {precision}, {device}",
        "2x" * (precision == "bfloat16"),
    )
    compare(label, ours, peer, "stock float32", target, peer_rounds=2)


@pytest.mark.parametrize("name", ["cfm", "diffusion", "cgan"])
def test_quick_training_step(compare, name):
    model, pairs = prepared(name, "cpu", 64)
    step = partial(model.train_step, pairs.take(np.arange(64)))
    compare(f"training step of 64, quick {name}", step, rounds=10)


def test_compact_against_the_unet(compare):
    compact, pairs = prepared("cfm", "cpu")
    stock, few = stock_unet((50, 100), 4).eval(), pairs.conditions.take(slice(2))
    ours = partial(compact.sample, pairs.conditions, 0)
    ours(), stock_euler(stock, few, 1)()
    label, peer = "compact flow, 50 samples, Euler 32", "stock U-Net, per sample (2 timed)"
    compare(label, ours, stock_euler(stock, few, 32), peer, "1000x", scale=25)


def test_sampling_memory(note):
    script = (
        "import re, engiopt_flow as ef; from engiopt_flow.plugins import registry\n"
        "spec = ef.load_task('beams2d').spec; model = "
        "registry.generator_class('pretrained')(spec)\n"
        "designs = model.sample(spec.parse({{}}, rows={0}), 0)\n"
        # Not ru_maxrss, which starts at the parent's.
        "peak = re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]\n"
        "print(int(peak) / 1024 - designs.nbytes / 2**20)"
    )
    if sys.platform != "linux":
        pytest.skip("reads /proc")
    for rows in (500, 10_000):
        peak = float(subprocess.check_output([sys.executable, "-c", script.format(rows)]))
        note(f"{f'peak memory beside the result, {rows} samples':58} {peak:8.0f} MB")
