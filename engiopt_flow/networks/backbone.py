"""The interface that flow matching and diffusion share with their two networks."""

from collections.abc import Callable, Sequence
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


class Replay:
    """Records a function of tensors as a CUDA graph, whose replay launches all kernels at once.

    The graph reads the weights in place, so it stays valid while they are trained or loaded.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self._function = function
        self._inputs: list[Tensor] = []

    def __call__(self, *inputs: Tensor) -> Tensor:
        if [tensor.shape for tensor in inputs] != [slot.shape for slot in self._inputs]:
            self._record(inputs)
        for slot, tensor in zip(self._inputs, inputs, strict=True):
            slot.copy_(tensor)
        self._graph.replay()
        return self._output.clone()

    def _record(self, inputs: Sequence[Tensor]) -> None:
        slots = [tensor.clone() for tensor in inputs]
        # Libraries choose their algorithms on a first call, which must not be recorded.
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            self._function(*slots)
        torch.cuda.current_stream().wait_stream(side)
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=side):
            self._output = self._function(*slots)
        self._inputs = slots
