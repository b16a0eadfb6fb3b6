import json

import numpy as np
import pytest
import torch
from support import SHAPE, make, trained

import engiopt_flow as ef
from engiopt_flow.core.generator import Model
from engiopt_flow.generators import neural
from engiopt_flow.generators.cfm import integrate
from engiopt_flow.generators.pretrained import MODELS, dequantize, quantize


def sample(model, conditions, seed=0):
    return Model(model, "test").sample(conditions, seed)


@pytest.mark.parametrize("name", ["cfm", "diffusion", "cgan", "nearest", "uniform", "pretrained"])
@pytest.mark.parametrize("problem", ["beams2d", "heatconduction2d"])
def test_every_built_in_keeps_the_contract(name, problem):
    passed = ef.check_generator(name, problem)
    assert passed[:3] == ["shape", "repeatable seeds", "save and load"]
    assert ("resume" in passed) == (name in ("cfm", "diffusion", "cgan"))


@pytest.mark.parametrize(("solver", "order"), [("euler", 1), ("midpoint", 2), ("rk4", 4)])
def test_solvers_have_their_order_and_take_exactly_their_evaluations(solver, order):
    def error(steps):
        times = []
        end = integrate(
            lambda t, x: times.append(t) or 3 * x, torch.ones(1).double(), solver, steps
        )
        assert len(times) == steps * order
        return abs(end.item() - np.exp(3))

    assert np.log2(error(32) / error(64)) == pytest.approx(order, abs=0.15)
    error(61)


@pytest.mark.parametrize("solver", ["euler", "midpoint", "rk4"])
def test_a_flow_toward_one_design_ends_on_it(solver):
    model = make("cfm", solver=solver, steps=4)
    expected = model.network.head.bias.detach().sigmoid().view(SHAPE)  # its weights start at zero
    np.testing.assert_allclose(sample(model, {})[0], expected, atol=1e-4)


def test_the_unets_loss_is_equation_2():
    model = make("cfm", backbone="unet")
    designs = np.random.default_rng(0).random((2, *SHAPE))
    designs.put([0, 1], [0, 1])
    pairs = ef.Pairs(model.spec.parse({"volfrac": [0.2, 0.3]}), designs)
    model.prepare(pairs, 1)
    torch.manual_seed(0)
    x1, x0, t = torch.tensor(designs).float(), torch.randn(designs.shape), torch.rand(2, 1, 1)
    token = torch.tensor(pairs.conditions.matrix()).float()[:, None]
    velocity = model.network.model(
        ((1 - t) * x0 + t * x1)[:, None], 999 * t.flatten(), token
    ).sample
    expected = (velocity[:, 0] - (x1 - x0)).square().mean().item()
    torch.manual_seed(0)
    assert model.train_step(pairs.take(np.arange(2))).item() == pytest.approx(expected, rel=1e-5)
    assert (
        model.optimizer.defaults | {"lr": 4e-4, "betas": (0.9, 0.999)} == model.optimizer.defaults
    )


@pytest.mark.parametrize("name", ["cfm", "diffusion", "cgan", "conv"])
def test_designs_come_back_in_their_range_and_follow_their_conditions(name):
    volumes = np.linspace(0.2, 0.6, 16)
    gan = {"reconstruction": 1000, "standardize": True, "anneal": True, "learning_rate": 1e-2}
    options = gan if name == "cgan" else {"learning_rate": 1e-2, "octaves": 0}
    model = make("cfm", backbone=name, **options) if name == "conv" else make(name, **options)
    trained(model, {"volfrac": volumes}, np.multiply.outer(volumes, np.ones(SHAPE)), epochs=200)
    means = np.array([sample(model, {"volfrac": volume}).mean() for volume in volumes])
    assert 0.17 < means.min() < means.max() < 0.63
    assert np.polyfit(volumes, means, 1)[0] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("name", ["cfm", "diffusion"])
def test_two_conditions_with_two_images_each_yield_their_own(name):
    levels = np.tile([0.02, 0.4, 0.6, 0.98], 16)
    model = make(name, learning_rate=1e-2, width=64, state_gain=1, noise_bias=0.5, steps=50)
    conditions = {"forcedist": 1.0 * (levels > 0.5)}
    trained(model, conditions, np.multiply.outer(levels, np.ones(SHAPE)), epochs=600, batch_size=64)
    for forcedist, own in ((0, [0.02, 0.4]), (1, [0.6, 0.98])):
        means = sample(model, {"forcedist": [forcedist] * 60}).mean(axis=(1, 2))
        shares = [np.mean(np.abs(means - level) < 0.05) for level in own]
        assert min(shares) > 0.15
        assert sum(shares) > 0.8


def test_the_default_schedule_ends_in_noise_and_its_last_step_adds_none():
    scheduler = make("diffusion", steps=None).scheduler
    assert len(scheduler.timesteps) == 1000
    assert scheduler.alphas_cumprod[-1].sqrt() < 0.01
    x, output = torch.randn(2, 1, 5)

    def step(t, seed):
        return scheduler.step(
            output, t, x, generator=torch.Generator().manual_seed(seed)
        ).prev_sample

    assert torch.equal(step(0, 1), step(0, 2))
    assert not torch.equal(step(1, 1), step(1, 2))


@pytest.mark.parametrize("solver", ["ddpm", "ddim"])
@pytest.mark.parametrize("steps", [1, 16, 61, 300])
def test_a_short_chain_starts_at_pure_noise_and_ends_on_the_design(solver, steps):
    model = make("diffusion", solver=solver, steps=steps)
    assert (model.times[-1], len(model.times)) == (999, steps)
    expected = model.network.head.bias.detach().sigmoid().view(SHAPE)
    np.testing.assert_allclose(sample(model, {})[0], expected, atol=1e-4)


@pytest.mark.parametrize("steps", [150, 500, 600, 1000])
def test_ddim_with_an_exact_denoiser_gives_the_datas_spread(steps):
    model = make("diffusion", solver="ddim", steps=steps, clamp=False)
    scheduler, x = model.scheduler, torch.ones(1)
    for step, t in reversed(list(enumerate(model.times))):
        kept = (1 - torch.linspace(1e-4, 0.02, 1000)).cumprod(0)[t]
        x = scheduler.step(x * kept.sqrt() * 0.25 / (kept * 0.25 + 1 - kept), step, x).prev_sample
    assert x.item() == pytest.approx(0.5, abs=0.012)


@pytest.mark.parametrize(("activation", "expected"), [("sigmoid", 0.5), ("tanh", 1e-3)])
def test_a_zero_last_layer(activation, expected):
    model = make("cgan", activation=activation)
    torch.nn.init.zeros_(model.generator.up_blocks[9].weight)
    np.testing.assert_allclose(sample(model, {}), expected, rtol=1e-5)


def test_the_network_never_sees_more_than_a_chunk():
    model, sizes = make("cfm", steps=1), []
    model.network.head.register_forward_hook(lambda _, inputs, __: sizes.append(len(inputs[0])))
    assert sample(model, {"volfrac": np.full(1000, 0.3)}).shape == (1000, *SHAPE)
    assert (max(sizes), sum(sizes)) == (neural.CHUNK, 1000)


def test_bfloat16_stays_close_to_float32():
    exact, narrow = (
        make("cfm", backbone="unet", steps=4, precision=p) for p in ("float32", "bfloat16")
    )
    assert 0 < np.abs(sample(exact, {}) - sample(narrow, {})).mean() < 0.02


def test_nearest_returns_the_design_of_the_nearest_conditions():
    model = make("nearest")
    levels = np.array([0.2, 0.5, 0.8])
    model.fit(
        ef.Pairs(model.spec.parse({"volfrac": levels}), np.multiply.outer(levels, np.ones(SHAPE)))
    )
    assert sample(model, {"volfrac": [0.7, 0.1, 0.35]})[:, 0, 0].tolist() == [0.8, 0.2, 0.2]


def test_quantizing_loses_at_most_half_a_level():
    weight = torch.randn(400, 300)
    error = (dequantize(quantize({"w": weight}))["w"] - weight).abs().amax(dim=1)
    assert (error <= weight.abs().amax(dim=1) / 253).all()


@pytest.mark.parametrize("problem", ["beams2d", "heatconduction2d", "beams3d"])
def test_shipped_models_are_small_carded_and_meet_the_volume(problem):
    assert sum(file.stat().st_size for file in MODELS.iterdir()) <= 25e6  # for a wheel under 30 MB
    card = json.loads((MODELS / f"{problem}.json").read_text())
    task = ef.load_task(problem)
    assert card["data"]["train_rows"] == len(task.recipe().splits["train"])
    assert card["scores"]["method"].startswith("test")
    volumes = np.linspace(0.3, 0.4, 6)
    designs = sample(make("pretrained", None, problem), {task.spec.volume: volumes})
    assert np.abs(designs.reshape(6, -1).mean(axis=1) - volumes).mean() < 0.015


@pytest.mark.parametrize("problem", ["beams2d", "heatconduction2d"])
@pytest.mark.parametrize("preset", ["quick", "paper", "smoke"])
def test_flow_and_diffusion_share_their_network_and_budget(problem, preset):
    from engiopt_flow.harness.experiment import Experiment

    flow, diffusion = (Experiment.plan(name, problem, preset) for name in ("cfm", "diffusion"))
    assert flow.protocol == diffusion.protocol
    for size in ("backbone", "layers", "width", "depth", "directions", "octaves"):
        assert getattr(flow.options, size) == getattr(diffusion.options, size)
