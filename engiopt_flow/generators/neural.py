"""What the three neural generators share: scaling, data on the device, and sampling in chunks."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from engiopt_flow.core.conditions import Conditions, Pairs
from engiopt_flow.core.fields import channel_count, channels
from engiopt_flow.core.generator import Trainable
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import InputError

Precision = Literal["float32", "bfloat16"]
CHUNK = 256
"""Designs sampled at once, which bounds the working memory."""
CHUNK_VALUES = 2**21
"""In 3D, also no more densities than this."""


@dataclass(frozen=True)
class NeuralOptions:
    inputs: tuple[str, ...] | None = None
    """The conditions and fields that the network sees, in order. None gives it all."""


class Scaling(nn.Module):
    """Networks see (design - low) / (high - low) and (conditions - mean) / deviation."""

    low: Tensor
    high: Tensor
    mean: Tensor
    deviation: Tensor

    def __init__(self, shape: tuple[int, ...], bounds: tuple[float, float], conditions: int):
        super().__init__()
        self.register_buffer("low", torch.full(shape, float(bounds[0])))
        self.register_buffer("high", torch.full(shape, float(bounds[1])))
        self.register_buffer("mean", torch.zeros(conditions))
        self.register_buffer("deviation", torch.ones(conditions))


class Neural(Trainable):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        fields = {field.name: field for field in self.spec.fields}
        seen = self.options.inputs or (*self.spec.names, *fields, *self.spec.solved)
        self.inputs = [
            self.spec.condition(name).name
            for name in seen
            if name not in (*fields, *self.spec.solved)
        ]
        self._solved = [self.spec.solved.index(name) for name in seen if name in self.spec.solved]
        self.fields = [fields[name] for name in seen if name in fields]
        self.field_channels = channel_count(self.fields) + len(self._solved)
        if not self.inputs:
            raise InputError(f"{self.spec.name} has no scalar condition for a network to see.")
        self.scaling = Scaling(self.spec.shape, self.spec.bounds, len(self.inputs)).to(self.device)
        # glibc returns large blocks to the system until it has seen a larger one freed, and
        # faulting them back in at every step would cost more than the arithmetic.
        np.empty(30_000_000, np.uint8)

    def prepare(self, train: Pairs, total_steps: int) -> None:
        designs = torch.tensor(train.designs, dtype=torch.float32, device=self.device)
        self._designs = (designs - self.scaling.low) / (self.scaling.high - self.scaling.low)
        self._conditions = self._scaled(train.conditions)

    def tensors(self, batch: Pairs) -> tuple[Tensor, Tensor]:
        """A training batch's scaled designs and conditions, from the copy on the device."""
        index = torch.as_tensor(batch.index)
        if self._designs.is_cuda:
            index = index.pin_memory().to(self.device, non_blocking=True)
        return self._designs[index], self._conditions[index]

    def _scaled(self, conditions: Conditions) -> Tensor:
        """One vector for each row, which `split_fields` takes apart."""
        columns = np.column_stack([conditions[name] for name in self.inputs])
        raw = torch.tensor(columns, dtype=torch.float32, device=self.device)
        scalars = (raw - self.scaling.mean) / self.scaling.deviation
        if not self.field_channels:
            return scalars
        pictures = channels(self.fields, conditions, self.spec.shape)
        if self._solved:
            pictures = np.hstack([pictures, self.solved_fields(conditions)[:, self._solved]])
        return torch.cat([scalars, torch.from_numpy(pictures).flatten(1).to(self.device)], dim=1)

    @torch.no_grad()
    def sample(self, conditions: Conditions, seed: int) -> Array:
        rng = torch.Generator(self.device).manual_seed(int(seed))
        low, high = self.scaling.low, self.scaling.high
        designs = np.empty((len(conditions), *self.spec.shape), np.float32)
        for rows in self._chunks(len(conditions)):
            scaled = self.generate(self._scaled(conditions.take(rows)), rng)
            designs[rows] = torch.addcmul(low, scaled, high - low).cpu().numpy()
        return designs

    def timed_call(self, conditions: Conditions) -> Callable[[], object]:
        """As in the paper, the conditions are on the device, and the designs stay there."""
        rng = torch.Generator(self.device).manual_seed(0)
        chunks = [self._scaled(conditions.take(rows)) for rows in self._chunks(len(conditions))]
        return torch.no_grad()(lambda: [self.generate(chunk, rng) for chunk in chunks])

    def _chunks(self, count: int) -> list[slice]:
        size, low = CHUNK, self.scaling.low
        if low.ndim >= 3:
            size = min(CHUNK, max(1, CHUNK_VALUES // low.numel()))
        return [slice(first, first + size) for first in range(0, count, size)]

    @abstractmethod
    def generate(self, conditions: Tensor, rng: torch.Generator) -> Tensor:
        """Scaled designs for scaled conditions."""

    def noise(self, rng: torch.Generator, *shape: int) -> Tensor:
        return torch.randn(shape, generator=rng, device=self.device)


def descend(optimizer: torch.optim.Optimizer, loss: Tensor, keep_graph: bool = False) -> Tensor:
    """One step on the optimizer's own parameters."""
    optimizer.zero_grad()
    loss.backward(inputs=optimizer.param_groups[0]["params"], retain_graph=keep_graph)
    optimizer.step()
    return loss.detach()
