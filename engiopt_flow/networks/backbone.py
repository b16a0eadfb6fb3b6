"""The interface that flow matching and diffusion share with their networks."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from engiopt_flow.networks.fourier import fourier_features

_LEVEL_OCTAVES = 4
LEVEL_FEATURES = 1 + 2 * _LEVEL_OCTAVES


class Level(NamedTuple):
    """A noisy design is signal * design + noise * ε. Each field is (batch,), or (1,) for all."""

    time: Tensor
    """The same level on the scale of diffusion's timesteps."""
    signal: Tensor
    noise: Tensor


Predictor = Callable[[Tensor, Level], Tensor]
"""From (batch, *shape) noisy designs to an output of the same shape."""


def split_fields(conditions: Tensor, scalars: int, shape: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The (batch, scalars) that rows begin with, and the (batch, channels, *shape) after them."""
    fields = conditions[:, scalars:]
    return conditions[:, :scalars], fields.unflatten(
        1, (fields.shape[1] // math.prod(shape), *shape)
    )


class Backbone(nn.Module):
    predicts_design = False
    """True if the output is the logits of the clean design, and not the method's own target."""

    def prepare(self, designs: Tensor, conditions: Tensor) -> None:
        """Measure whatever the network needs to know of the training data."""

    def given(self, conditions: Tensor) -> Predictor:
        """The network for (batch, n) conditions. What depends only on them is computed once."""
        raise NotImplementedError


class DesignPredictor(Backbone):
    """A network too small to carry the noise in a velocity or an ε, so it predicts the design."""

    predicts_design = True
    condition_mean: Tensor
    condition_scale: Tensor

    def __init__(self, conditions: int, octaves: int) -> None:
        super().__init__()
        self._octaves, self.condition_features = octaves, conditions * (1 + 2 * octaves)
        self.register_buffer("condition_mean", torch.zeros(conditions))
        self.register_buffer("condition_scale", torch.ones(conditions))

    def prepare(self, designs: Tensor, conditions: Tensor) -> None:
        self.condition_mean.copy_(conditions.mean(dim=0))
        # A condition that never varied has taught nothing, so it is ignored.
        deviation = conditions.std(dim=0, correction=0)
        self.condition_scale.copy_(torch.where(deviation > 1e-6, 1 / deviation, 0.0))

    def embed_conditions(self, conditions: Tensor) -> Tensor:
        """(batch, condition_features)"""
        standard = (conditions - self.condition_mean) * self.condition_scale
        return fourier_features(standard, self._octaves)

    def embed_level(self, level: Level) -> Tensor:
        """(batch or 1, LEVEL_FEATURES)"""
        signal, noise = level.signal[:, None], level.noise[:, None]
        return fourier_features(2 * signal / (signal + noise / 3), _LEVEL_OCTAVES)
