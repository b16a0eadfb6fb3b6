"""A small denoiser that trains in a minute on one core."""

import math

import torch
from torch import Tensor, nn

from engiopt_flow.networks.backbone import LEVEL_FEATURES, DesignPredictor, Level, Predictor
from engiopt_flow.networks.linear import Linear, linear


class Compact(DesignPredictor):
    """A residual MLP from the noisy design's principal components to the clean design's logits."""

    basis: Tensor
    centre: Tensor
    spread: Tensor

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
        super().__init__(conditions, octaves)
        self._state_gain = state_gain
        self.register_buffer("basis", torch.zeros(directions, size))
        self.register_buffer("centre", torch.zeros(directions))
        self.register_buffer("spread", torch.zeros(directions))
        self._sizes = [directions + LEVEL_FEATURES, self.condition_features]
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
        # On the CPU, since MPS lacks it in all but the latest torch.
        centred, sought = (flat - mean).cpu(), min(count + 16, *flat.shape)
        _, values, vectors = torch.svd_lowrank(centred, sought, niter=3)
        self.basis[:count] = vectors.T[:count].to(flat.device)
        self.spread[:count] = values[:count].to(flat.device) / math.sqrt(len(flat))
        self.centre.copy_(self.basis @ mean)
        self.head.bias.copy_(mean.logit(eps=0.02))
        super().prepare(designs, conditions)

    def given(self, conditions: Tensor) -> Predictor:
        of_state, of_conditions = self.embed.weight.split(self._sizes, dim=1)
        features = self.embed_conditions(conditions)
        context = nn.functional.linear(features, of_conditions, self.embed.bias)

        def predict(x: Tensor, level: Level) -> Tensor:
            signal, noise = level.signal[:, None], level.noise[:, None]
            # Each component's Wiener estimate, in units of its spread over the training set.
            gain = signal * self.spread / ((signal * self.spread) ** 2 + noise**2 + 1e-6)
            state = (linear(x.flatten(1), self.basis) - signal * self.centre) * gain
            clarity = self.embed_level(level)
            features = torch.cat([self._state_gain * state, clarity.expand(len(x), -1)], dim=1)
            hidden = context + nn.functional.linear(features, of_state)
            for block in self.blocks:
                hidden = hidden + block(hidden)
            return self.head(self.norm(hidden)).view(x.shape)

        return predict
