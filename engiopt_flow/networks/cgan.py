"""EngiOpt's convolutional cGAN, with its layer names so that its checkpoints load."""

import torch
from torch import Tensor, nn

_CANVAS = (100, 100)


def _resize(images: Tensor, shape: tuple[int, ...]) -> Tensor:
    return nn.functional.interpolate(images, size=shape, mode="bilinear", antialias=True)


def _up(inputs: int, outputs: int, *geometry: int) -> list[nn.Module]:
    kernel, stride, padding = geometry
    convolution = nn.ConvTranspose2d(inputs, outputs, kernel, stride, padding, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


def _down(inputs: int, outputs: int, kernel: int, norm: bool = True) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride=2, padding=1, bias=False)
    norms = [nn.BatchNorm2d(outputs)] if norm else []
    return [convolution, *norms, nn.LeakyReLU(0.2, inplace=True)]


class GanGenerator(nn.Module):
    """Noise and conditions grow from 7 x 7 to 100 x 100, and are resized to the design."""

    def __init__(
        self, shape: tuple[int, ...], conditions: int, latent: int, filters: int, activation: str
    ) -> None:
        super().__init__()
        self._shape = shape
        self.z_path = nn.Sequential(*_up(latent, filters // 2, 7, 1, 0))
        self.c_path = nn.Sequential(*_up(conditions, filters // 2, 7, 1, 0))
        self.up_blocks = nn.Sequential(
            *_up(filters, filters // 2, 3, 2, 1),
            *_up(filters // 2, filters // 4, 3, 2, 1),
            *_up(filters // 4, filters // 8, 4, 2, 1),
            nn.ConvTranspose2d(filters // 8, 1, 4, 2, 1, bias=False),
            nn.Sigmoid() if activation == "sigmoid" else nn.Tanh(),
        )

    def forward(self, noise: Tensor, conditions: Tensor) -> Tensor:
        stems = self.z_path(noise[..., None, None]), self.c_path(conditions[..., None, None])
        joined = torch.cat(stems, dim=1).contiguous(memory_format=torch.channels_last)
        return _resize(self.up_blocks(joined), self._shape)[:, 0]


class GanDiscriminator(nn.Module):
    """The logit that a design is real. EngiOpt's closing sigmoid is part of the loss here."""

    stretch: Tensor

    def __init__(self, conditions: int, filters: int) -> None:
        super().__init__()
        self.img_path = nn.Sequential(*_down(1, filters // 16, 4, norm=False))
        self.cond_path = nn.Sequential(*_down(conditions, filters // 16, 4, norm=False))
        self.down_blocks = nn.Sequential(
            *_down(filters // 8, filters // 4, 4),
            *_down(filters // 4, filters // 2, 3),
            *_down(filters // 2, filters, 3),
        )
        self.final_conv = nn.Sequential(nn.Conv2d(filters, 1, 7, bias=False))
        stretch = torch.eye(3)[[0, *[1] * (_CANVAS[0] // 2 - 2), 2]]
        self.register_buffer("stretch", stretch, persistent=False)

    def forward(self, designs: Tensor, conditions: Tensor) -> Tensor:
        # A constant map's convolution differs only along the border, so a 6 x 6 map holds it all.
        small = self.cond_path(conditions[..., None, None].expand(-1, -1, 6, 6))
        spread = self.stretch @ small @ self.stretch.T
        stems = self.img_path(_resize(designs[:, None], _CANVAS)), spread
        joined = torch.cat(stems, dim=1).contiguous(memory_format=torch.channels_last)
        return self.final_conv(self.down_blocks(joined)).flatten()
