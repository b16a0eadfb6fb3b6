"""The paper's U-Net: diffusers' modules and weights, with a faster forward pass.

The conditions are a single token, and a softmax over one token is 1. Each cross-attention layer
is therefore a bias, computed once for a whole solve. Activations stay channels-last, where an
image is already a sequence of tokens.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from engiopt_flow.networks.backbone import Backbone, Level, Predictor
from engiopt_flow.networks.linear import linear

# Sampling on a CPU takes about this many pixels at a time, so that activations stay in its cache.
_CPU_PIXELS = 20_000
# The feed-forward layers are four times as wide, so they take fewer.
_CPU_TOKENS = 2500


def stock_unet(shape: tuple[int, ...], conditions: int, layers: int = 2) -> Any:
    """diffusers' own network, as the paper configures it."""
    from diffusers import UNet2DConditionModel

    return UNet2DConditionModel(
        sample_size=shape,  # type: ignore[arg-type]
        in_channels=1,
        out_channels=1,
        block_out_channels=(32, 64, 128, 256),
        down_block_types=(*["CrossAttnDownBlock2D"] * 3, "DownBlock2D"),
        up_block_types=("UpBlock2D", *["CrossAttnUpBlock2D"] * 3),
        layers_per_block=layers,
        cross_attention_dim=64,
        encoder_hid_dim=conditions,
        only_cross_attention=True,
    )


def _dense(layer: Any, tokens: Tensor) -> Tensor:
    """A linear layer or a 1 x 1 convolution, on tokens."""
    return linear(tokens, layer.weight.flatten(1), layer.bias)


def _resnet(block: Any, x: Tensor, time: Tensor) -> Tensor:
    hidden = block.conv1(functional.silu(block.norm1(x), inplace=True))
    hidden += block.time_emb_proj(time)[:, :, None, None]
    hidden = block.conv2(functional.silu(block.norm2(hidden), inplace=True))
    if block.conv_shortcut is not None:
        x = _dense(block.conv_shortcut, x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
    return hidden.add_(x)


def _feed_forward(block: Any, tokens: Tensor) -> Tensor:
    normal, gated, back = block.norm3(tokens), block.ff.net[0].proj, block.ff.net[2]
    halves = zip(gated.weight.chunk(2), gated.bias.chunk(2), strict=True)
    value, gate = (linear(normal, *half) for half in halves)
    if torch.is_grad_enabled():
        value = value * functional.gelu(gate)
    else:  # these are the largest activations, so fresh memory for them costs most
        value *= torch.ops.aten.gelu_(gate)
    return _dense(back, value)


def _transformer(layer: Any, x: Tensor, bias: Tensor) -> Tensor:
    [block] = layer.transformer_blocks
    tokens = _dense(layer.proj_in, layer.norm(x).permute(0, 2, 3, 1))
    if not block.only_cross_attention:
        tokens = tokens + block.attn1(block.norm1(tokens).flatten(1, 2)).view(tokens.shape)
    tokens = (tokens + bias[:, None, None]).contiguous()
    if x.is_cpu and not (torch.is_grad_enabled() or torch.compiler.is_compiling()):
        for part in tokens.flatten(0, 2).split(_CPU_TOKENS * torch.get_num_threads()):
            part += _feed_forward(block, part)
    else:
        tokens = tokens + _feed_forward(block, tokens)
    return x + _dense(layer.proj_out, tokens).permute(0, 3, 1, 2)


class UNet(Backbone):
    def __init__(self, shape: tuple[int, ...], conditions: int, layers: int) -> None:
        super().__init__()
        self.model = stock_unet(shape, conditions, layers).to(memory_format=torch.channels_last)
        self._attentions = [m for m in self.model.modules() if hasattr(m, "transformer_blocks")]
        self._pass: Callable[..., Tensor] = self._forward  # for sampling

    def compile_pass(self) -> None:
        """Fuse the normalizations and activations with `torch.compile`."""
        self._pass = torch.compile(self._forward, dynamic=False)

    def given(self, conditions: Tensor) -> Predictor:
        token = self.model.encoder_hid_proj(conditions)
        biases: list[Any] = []
        for layer in self._attentions:
            [block] = layer.transformer_blocks
            folded = [block.attn2, block.attn1][: 1 + block.only_cross_attention]
            biases.append(sum(attention.to_out[0](attention.to_v(token)) for attention in folded))

        def predict(x: Tensor, level: Level) -> Tensor:
            time = functional.silu(self.model.time_embedding(self.model.time_proj(level.time)))
            if torch.is_grad_enabled():
                # On a GPU, only the plain attention has a backward pass that repeats exactly.
                with nullcontext() if x.is_cpu else sdpa_kernel(SDPBackend.MATH):
                    return self._forward(x, time, biases)
            if not x.is_cpu:
                return self._pass(x, time, biases)
            size = max(1, _CPU_PIXELS * torch.get_num_threads() // x[0].numel())
            parts = [slice(first, first + size) for first in range(0, len(x), size)]
            return torch.cat(
                [
                    self._pass(x[p], time[p] if len(time) > 1 else time, [b[p] for b in biases])
                    for p in parts
                ]
            )

        return predict

    def _forward(self, x: Tensor, time: Tensor, biases: list[Tensor]) -> Tensor:
        model = self.model
        bias_of = dict(zip(self._attentions, biases, strict=True))

        def layer(block: Any, index: int, x: Tensor) -> Tensor:
            x = _resnet(block.resnets[index], x, time)
            for attention in getattr(block, "attentions", [])[index : index + 1]:
                x = _transformer(attention, x, bias_of[attention])
            return x

        x = model.conv_in(x[:, None]).contiguous(memory_format=torch.channels_last)
        skips = [x]
        for block in model.down_blocks:
            for index in range(len(block.resnets)):
                skips.append(x := layer(block, index, x))
            for down in block.downsamplers or []:
                skips.append(x := down.conv(x))
        for index in range(2):
            x = layer(model.mid_block, index, x)
        for block in model.up_blocks:
            for index in range(len(block.resnets)):
                x = layer(block, index, torch.cat([x, skips.pop()], dim=1))
            for up in block.upsamplers or []:
                x = up.conv(functional.interpolate(x, size=skips[-1].shape[2:]))
        return model.conv_out(functional.silu(model.conv_norm_out(x), inplace=True))[:, 0]
