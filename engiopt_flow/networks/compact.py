"""A small denoiser that trains in a minute on one core."""

import math

import torch
from torch import Tensor, nn

from engiopt_flow.networks.backbone import Backbone, Level, Predictor
from engiopt_flow.networks.fourier import fourier_features
from engiopt_flow.networks.linear import Linear, linear

_LEVEL_OCTAVES = 4


class Compact(Backbone):
    """A residual MLP from the noisy design's principal components to the clean design's logits.

    It is too narrow to carry the noise that a velocity or an ε contains, so it predicts the design.
    """

    predicts_design = True
    basis: Tensor
    centre: Tensor
    spread: Tensor
    condition_mean: Tensor
    condition_scale: Tensor

    def __init__(
        self,
        size: int,
        conditions: int,
        width: int,
        depth: int,
        directions: int,
        octaves: int,
        state_gain: float,
    ) -> None:
        super().__init__()
        self._octaves, self._state_gain = octaves, state_gain
        self.register_buffer("basis", torch.zeros(directions, size))
        self.register_buffer("centre", torch.zeros(directions))
        self.register_buffer("spread", torch.zeros(directions))
        self.register_buffer("condition_mean", torch.zeros(conditions))
        self.register_buffer("condition_scale", torch.ones(conditions))
        self._sizes = [directions + 1 + 2 * _LEVEL_OCTAVES, conditions * (1 + 2 * octaves)]
        self.embed = Linear(sum(self._sizes), width)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width), Linear(width, width), nn.SiLU(), Linear(width, width)
            )
            for _ in range(depth)
        )
        self.norm = nn.LayerNorm(width)
        self.head = Linear(width, size)
        nn.init.zeros_(self.head.weight)

    @torch.no_grad()
    def prepare(self, designs: Tensor, conditions: Tensor) -> None:
        flat = designs.flatten(1)
        mean = flat.mean(dim=0)
        count = min(len(self.basis), *flat.shape)
        _, values, vectors = torch.svd_lowrank(flat - mean, min(count + 16, *flat.shape), niter=3)
        self.basis[:count] = vectors.T[:count]
        self.spread[:count] = values[:count] / math.sqrt(len(flat))
        self.centre.copy_(self.basis @ mean)
        self.head.bias.copy_(mean.logit(eps=0.02))
        self.condition_mean.copy_(conditions.mean(dim=0))
        # A condition that never varied has taught nothing, so it is ignored.
        deviation = conditions.std(dim=0, correction=0)
        self.condition_scale.copy_(torch.where(deviation > 1e-6, 1 / deviation, 0.0))

    def given(self, conditions: Tensor) -> Predictor:
        of_state, of_conditions = self.embed.weight.split(self._sizes, dim=1)
        standard = (conditions - self.condition_mean) * self.condition_scale
        context = nn.functional.linear(
            fourier_features(standard, self._octaves), of_conditions, self.embed.bias
        )

        def predict(x: Tensor, level: Level) -> Tensor:
            signal, noise = level.signal[:, None], level.noise[:, None]
            # Each component's Wiener estimate, in units of its spread over the training set.
            gain = signal * self.spread / ((signal * self.spread) ** 2 + noise**2 + 1e-6)
            state = (linear(x.flatten(1), self.basis) - signal * self.centre) * gain
            clarity = fourier_features(2 * signal / (signal + noise / 3), _LEVEL_OCTAVES)
            features = torch.cat([self._state_gain * state, clarity.expand(len(x), -1)], dim=1)
            hidden = context + nn.functional.linear(features, of_state)
            for block in self.blocks:
                hidden = hidden + block(hidden)
            return self.head(self.norm(hidden)).view(x.shape)

        return predict
