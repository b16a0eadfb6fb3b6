"""The control that answers whether generating helps."""

import torch
from torch import Tensor

from engiopt_flow.core.conditions import Pairs
from engiopt_flow.generators.denoising import Denoising, DenoisingOptions, NetworkSampling
from engiopt_flow.networks.backbone import Level


class Regressor(Denoising):
    """The flow's network and training without noise: one pass from conditions to a design."""

    Options = DenoisingOptions
    Sampling = NetworkSampling
    presets_of = "cfm"

    def train_step(self, batch: Pairs) -> Tensor:
        design, conditions = self.tensors(batch)
        blank = torch.zeros_like(design)
        return self.regress(blank, self._no_signal(), conditions, target=design, design=design)

    def generate(self, conditions: Tensor, rng: torch.Generator) -> Tensor:
        blank = conditions.new_zeros(len(conditions), *self.spec.shape)
        return self.predictor(conditions)(blank, self._no_signal())

    def _no_signal(self) -> Level:
        zero = torch.zeros(1, device=self.device)
        return Level(zero, zero, zero + 1)
