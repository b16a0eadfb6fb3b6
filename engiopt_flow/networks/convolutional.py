"""A small convolutional denoiser for two or three axes, for grids too large for a dense head."""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from engiopt_flow.networks.backbone import (
    LEVEL_FEATURES,
    DesignPredictor,
    Level,
    Predictor,
    split_fields,
)
from engiopt_flow.system.errors import InputError

_CONTEXT = 128
_COARSEST_CELLS = 100


def _halves(x: Tensor) -> Tensor:
    """Each block of two cells a side as channels of one cell. An odd side is padded."""
    x = functional.pad(x, [side for size in x.shape[:1:-1] for side in (0, size % 2)])
    axes = range(x.ndim - 2)
    blocks = x.view(*x.shape[:2], *(part for size in x.shape[2:] for part in (size // 2, 2)))
    order = [0, 1, *(3 + 2 * axis for axis in axes), *(2 + 2 * axis for axis in axes)]
    return blocks.permute(order).flatten(1, x.ndim - 1)


def _doubles(x: Tensor, shape: Any) -> Tensor:
    """The inverse of `_halves`."""
    count = len(shape)
    blocks = x.unflatten(1, (-1, *[2] * count))
    order = [0, 1, *(place for axis in range(count) for place in (2 + count + axis, 2 + axis))]
    whole = blocks.permute(order).reshape(len(x), -1, *(2 * size for size in x.shape[2:]))
    return whole[(..., *map(slice, shape))]


class _Block(nn.Module):
    """A residual convolution, whose channels the conditions and the noise level scale and shift."""

    def __init__(self, convolution: Any, channels: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(1, channels, affine=False)
        self.modulate = nn.Linear(_CONTEXT, 2 * channels)
        self.mix = convolution(channels, channels, 3, padding=1)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        scale, shift = self.modulate(context)[(..., *[None] * (x.ndim - 2))].chunk(2, dim=1)
        return x + self.mix(functional.silu(torch.addcmul(shift, self.norm(x), 1 + scale)))


class Convolutional(DesignPredictor):
    """A U-Net from the noisy design to the clean design's logits.

    Scalar conditions decide the whole layout, so a dense layer draws them onto the coarsest level.
    Fields come in as `fields` more channels beside the design.
    """

    mean: Tensor
    spread: Tensor

    def __init__(
        self,
        shape: tuple[int, ...],
        conditions: int,
        channels: int,
        octaves: int,
        gain: float,
        fields: int = 0,
    ) -> None:
        super().__init__(conditions, octaves)
        if len(shape) not in (2, 3):
            raise InputError("The conv backbone needs 2D or 3D designs. Use --backbone compact.")
        convolution, block = (nn.Conv2d, nn.Conv3d)[len(shape) - 2], 2 ** len(shape)
        coarsest, widths = [math.ceil(size / 2) for size in shape], [channels]
        while math.prod(coarsest) > _COARSEST_CELLS:
            coarsest = [math.ceil(size / 2) for size in coarsest]
            widths.append(min(2 * widths[-1], 4 * channels))
        self._gain = gain
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("spread", torch.ones(()))
        self.embed = nn.Sequential(
            nn.Linear(self.condition_features + LEVEL_FEATURES, _CONTEXT),
            nn.SiLU(),
            nn.Linear(_CONTEXT, _CONTEXT),
            nn.SiLU(),
        )
        self.layout = nn.Linear(_CONTEXT, widths[-1] * math.prod(coarsest))
        # The mean design comes in beside the noisy one, and tells each cell where it is.
        self.stem = convolution((2 + fields) * block, channels, 1)
        self.downs = nn.ModuleList(convolution(block * a, b, 1) for a, b in pairwise(widths))
        self.ups = nn.ModuleList(convolution(b, block * a, 1) for a, b in pairwise(widths))
        # A mark anywhere can change the whole layout, so with fields these must span the grid.
        self.middle = nn.ModuleList(
            _Block(convolution, widths[-1]) for _ in range(5 if fields else 2)
        )
        self.blocks = nn.ModuleList(_Block(convolution, width) for width in widths[:-1])
        self.head = convolution(channels, block, 3, padding=1)
        nn.init.zeros_(self.head.weight)

    @torch.no_grad()
    def prepare(self, designs: Tensor, conditions: Tensor) -> None:
        super().prepare(designs, conditions[:, : len(self.condition_mean)])
        self.mean.copy_(designs.mean(dim=0))
        self.spread.copy_(designs.var(dim=0, correction=0).mean().sqrt())

    def given(self, conditions: Tensor) -> Predictor:
        scalars, fields = split_fields(conditions, len(self.condition_mean), self.mean.shape)
        features = self.embed_conditions(scalars)
        offset = self.mean.logit(eps=0.02)

        def predict(x: Tensor, level: Level) -> Tensor:
            clarity = self.embed_level(level).expand(len(x), -1)
            context = self.embed(torch.cat([features, clarity], dim=1))
            signal, noise = (part.view(-1, *[1] * self.mean.ndim) for part in level[1:])
            deviation = ((signal * self.spread) ** 2 + noise**2 + 1e-6).sqrt()
            # Of unit size at every level, and fading as the noise drowns the design.
            state = (x - signal * self.mean) / deviation * (signal / (signal + noise / 8))
            inputs = torch.stack([self._gain * state, self.mean.expand_as(x)], dim=1)
            skips = [self.stem(_halves(torch.cat([inputs, fields], dim=1)))]
            for down in self.downs:
                skips.append(down(functional.silu(_halves(skips[-1]))))
            hidden = skips.pop()
            hidden = hidden + self.layout(context).view(hidden.shape)
            for block in self.middle:
                hidden = block(hidden, context)
            for up, block in reversed(list(zip(self.ups, self.blocks, strict=True))):
                skip = skips.pop()
                hidden = block(skip + _doubles(up(hidden), skip.shape[2:]), context)
            return offset + _doubles(self.head(functional.silu(hidden)), x.shape[1:])[:, 0]

        return predict
