"""The interface that flow matching and diffusion share with their two networks."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn


class Level(NamedTuple):
    """A noisy design is signal * design + noise * ε. Each field is (batch,), or (1,) for all."""

    time: Tensor
    """The same level on the scale of diffusion's timesteps."""
    signal: Tensor
    noise: Tensor


Predictor = Callable[[Tensor, Level], Tensor]
"""From (batch, *shape) noisy designs to an output of the same shape."""


class Backbone(nn.Module):
    predicts_design = False
    """True if the output is the logits of the clean design, and not the method's own target."""

    def prepare(self, designs: Tensor, conditions: Tensor) -> None:
        """Measure whatever the network needs to know of the training data."""

    def given(self, conditions: Tensor) -> Predictor:
        """The network for (batch, n) conditions. What depends only on them is computed once."""
        raise NotImplementedError


def replayed(predict: Predictor) -> Predictor:
    """Record the first call as a CUDA graph and replay it, which saves launching each kernel."""
    graph = torch.cuda.CUDAGraph()
    slots: list[Tensor] = []

    def call(x: Tensor, level: Level) -> Tensor:
        if not slots:
            inputs = [tensor.clone() for tensor in (x, *level)]
            # Libraries choose their algorithms on a first call, which must not be recorded.
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                predict(inputs[0], Level(*inputs[1:]))
            torch.cuda.current_stream().wait_stream(side)
            with torch.cuda.graph(graph):
                slots.extend([*inputs, predict(inputs[0], Level(*inputs[1:]))])
        for slot, value in zip(slots[:-1], (x, *level), strict=True):
            slot.copy_(value)
        graph.replay()
        return slots[-1].clone()

    return call
