"""EngiOpt's convolutional cGAN, with its layer names so that its checkpoints load.

In 3D it has the same layers on a smaller canvas.
"""

import math
from functools import cache

import torch
from torch import Tensor, nn


@cache
def _resizing(old: int, new: int, antialias: bool, device: torch.device) -> Tensor:
    """(old, new): interpolation along one axis."""
    units = torch.eye(old)[None, None]
    resized = nn.functional.interpolate(units, (old, new), mode="bilinear", antialias=antialias)
    return resized[0, 0].to(device)


class _Canvas:
    """The square or cube that both networks work on, and its kinds of layer."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.axes = len(shape)
        self.seed = 7 if self.axes == 2 else min(math.ceil((max(shape) + 12) / 16), 5)
        """The side of the coarsest level."""
        self.shape = (16 * self.seed - 12,) * self.axes
        self.convolution = (nn.Conv2d, nn.Conv3d)[self.axes - 2]
        self.transposed = (nn.ConvTranspose2d, nn.ConvTranspose3d)[self.axes - 2]
        self._norm = (nn.BatchNorm2d, nn.BatchNorm3d)[self.axes - 2]
        self.layout = (torch.channels_last, torch.channels_last_3d)[self.axes - 2]

    def resize(self, images: Tensor, shape: tuple[int, ...]) -> Tensor:
        if images.is_cpu:
            mode = "bilinear" if self.axes == 2 else "trilinear"
            return nn.functional.interpolate(images, shape, mode=mode, antialias=self.axes == 2)
        # Its own backward pass adds in any order on CUDA, and is missing on MPS.
        for size in shape:
            matrix = _resizing(images.shape[2], size, self.axes == 2, images.device)
            images = images.movedim(2, -1) @ matrix
        return images

    def as_map(self, vectors: Tensor) -> Tensor:
        return vectors[(..., *[None] * self.axes)]

    def up(
        self, inputs: int, outputs: int, kernel: int, stride: int, padding: int
    ) -> list[nn.Module]:
        convolution = self.transposed(inputs, outputs, kernel, stride, padding, bias=False)
        return [convolution, self._norm(outputs), nn.ReLU(inplace=True)]

    def down(self, inputs: int, outputs: int, kernel: int, norm: bool = True) -> list[nn.Module]:
        convolution = self.convolution(inputs, outputs, kernel, stride=2, padding=1, bias=False)
        norms = [self._norm(outputs)] if norm else []
        return [convolution, *norms, nn.LeakyReLU(0.2, inplace=True)]


class GanGenerator(nn.Module):
    """Noise and conditions grow to the canvas, 100 x 100 in 2D, and are resized to the design."""

    def __init__(
        self,
        shape: tuple[int, ...],
        conditions: int,
        latent: int,
        filters: int,
        activation: str,
        fields: int = 0,
    ) -> None:
        super().__init__()
        self._shape, canvas = shape, _Canvas(shape)
        self._canvas = canvas
        self.z_path = nn.Sequential(*canvas.up(latent, filters // 2, canvas.seed, 1, 0))
        self.c_path = nn.Sequential(*canvas.up(conditions, filters // 2, canvas.seed, 1, 0))
        if fields:
            self.field_path = nn.Sequential(
                *canvas.down(fields, filters // 8, 4, norm=False),
                *canvas.down(filters // 8, filters // 4, 4),
                canvas.convolution(filters // 4, filters // 2, 5, padding=2),
                nn.LeakyReLU(0.2),
                canvas.convolution(filters // 2, filters, 5, padding=2),
            )
        self.up_blocks = nn.Sequential(
            *canvas.up(filters, filters // 2, 3, 2, 1),
            *canvas.up(filters // 2, filters // 4, 3, 2, 1),
            *canvas.up(filters // 4, filters // 8, 4, 2, 1),
            canvas.transposed(filters // 8, 1, 4, 2, 1, bias=False),
            nn.Sigmoid() if activation == "sigmoid" else nn.Tanh(),
        )

    def forward(self, noise: Tensor, conditions: Tensor, fields: Tensor | None = None) -> Tensor:
        canvas = self._canvas
        stems = self.z_path(canvas.as_map(noise)), self.c_path(canvas.as_map(conditions))
        joined = torch.cat(stems, dim=1).contiguous(memory_format=canvas.layout)
        if fields is not None:
            small = canvas.resize(fields, (4 * canvas.seed,) * canvas.axes)
            joined = joined + self.field_path(small)
        return canvas.resize(self.up_blocks(joined), self._shape)[:, 0]


class GanDiscriminator(nn.Module):
    """The logit that a design is real. EngiOpt's closing sigmoid is part of the loss here."""

    stretch: Tensor

    def __init__(
        self, shape: tuple[int, ...], conditions: int, filters: int, fields: int = 0
    ) -> None:
        super().__init__()
        canvas = self._canvas = _Canvas(shape)
        self.img_path = nn.Sequential(*canvas.down(1 + fields, filters // 16, 4, norm=False))
        self.cond_path = nn.Sequential(*canvas.down(conditions, filters // 16, 4, norm=False))
        self.down_blocks = nn.Sequential(
            *canvas.down(filters // 8, filters // 4, 4),
            *canvas.down(filters // 4, filters // 2, 3),
            *canvas.down(filters // 2, filters, 3),
        )
        self.final_conv = nn.Sequential(canvas.convolution(filters, 1, canvas.seed, bias=False))
        stretch = torch.eye(3)[[0, *[1] * (canvas.shape[0] // 2 - 2), 2]]
        self.register_buffer("stretch", stretch, persistent=False)

    def forward(self, designs: Tensor, conditions: Tensor, fields: Tensor | None = None) -> Tensor:
        canvas = self._canvas
        images = designs[:, None] if fields is None else torch.cat([designs[:, None], fields], 1)
        # A constant map's convolution differs only along the border, so a side of 6 holds it all.
        small = self.cond_path(canvas.as_map(conditions).expand(-1, -1, *[6] * canvas.axes))
        spread = self.stretch @ small @ self.stretch.T
        if canvas.axes == 3:
            spread = torch.einsum("ij,bcjkl->bcikl", self.stretch, spread)
        stems = self.img_path(canvas.resize(images, canvas.shape)), spread
        joined = torch.cat(stems, dim=1).contiguous(memory_format=canvas.layout)
        return self.final_conv(self.down_blocks(joined)).flatten()
