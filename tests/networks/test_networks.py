import pytest
import torch

from engiopt_flow.networks.backbone import Level
from engiopt_flow.networks.cgan import GanDiscriminator, GanGenerator
from engiopt_flow.networks.linear import linear
from engiopt_flow.networks.unet import UNet, stock_unet


def count(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.fixture(scope="module")
def unets():
    torch.manual_seed(0)
    ours, stock = UNet((50, 100), 4, 2), stock_unet((50, 100), 4)
    stock.load_state_dict(ours.model.state_dict())
    return ours, stock


def test_parameter_counts_are_the_papers(unets):
    assert count(unets[0]) == 17_488_097
    assert count(GanGenerator((50, 100), 4, 32, 256, "sigmoid")) == 628_672


@pytest.mark.parametrize("shape", [(5, 50, 100), (2, 101, 101)])
@torch.no_grad()
def test_the_fast_path_equals_stock_diffusers(unets, shape):
    x, conditions, time = torch.randn(shape), torch.rand(shape[0], 4), 999 * torch.rand(shape[0])
    expected = unets[1](x[:, None], time, conditions[:, None]).sample[:, 0]
    found = unets[0].given(conditions)(x, Level(time, time, time))
    torch.testing.assert_close(found, expected, atol=5e-5, rtol=0)


def test_its_gradients_are_stock_diffuserss_too(unets):
    x, conditions, time = torch.randn(2, 17, 30), torch.rand(2, 4), torch.tensor([3.5, 800])
    unets[0].given(conditions)(x, Level(time, time, time)).square().mean().backward()
    unets[1](x[:, None], time, conditions[:, None]).sample.square().mean().backward()
    for ours, stock in zip(unets[0].parameters(), unets[1].parameters(), strict=True):
        gradient = torch.zeros_like(ours) if ours.grad is None else ours.grad
        torch.testing.assert_close(gradient, stock.grad, atol=2e-5, rtol=1e-3)


@torch.no_grad()
def test_a_fractional_time_is_not_truncated(unets):
    predict, x = unets[0].given(torch.rand(1, 4)), torch.randn(1, 10, 20)
    early, zero = (predict(x, Level(*[torch.tensor([999 * t])] * 3)) for t in (0.0004, 0.0))
    assert (early - zero).abs().max() > 1e-4


@pytest.mark.parametrize("rows", [(64,), (3, 300)])
def test_linear_equals_torchs(rows):
    inputs = [
        torch.randn(shape, requires_grad=True) for shape in ((*rows, 200), (400, 200), (400,))
    ]
    upstream = torch.randn(*rows, 400)
    found, expected = (
        (output, *torch.autograd.grad(output, inputs, upstream))
        for output in (linear(*inputs), torch.nn.functional.linear(*inputs))
    )
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-4)


def test_the_discriminators_shortcut_equals_broadcasting_the_conditions():
    critic, designs, conditions = (
        GanDiscriminator((100, 100), 4, 32),
        torch.rand(3, 100, 100),
        torch.rand(3, 4),
    )
    broadcast = conditions[..., None, None].expand(-1, -1, 100, 100)
    joined = torch.cat([critic.img_path(designs[:, None]), critic.cond_path(broadcast)], dim=1)
    expected = critic.final_conv(critic.down_blocks(joined)).flatten()
    torch.testing.assert_close(critic(designs, conditions), expected, atol=1e-4, rtol=0)
