"""Sampling through CUDA graphs, whose replay launches all of a network's kernels at once."""

import gc
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from engiopt_flow.networks.backbone import Level, Predictor

_KEPT_SHAPES = 4


class _Graph:
    """One recorded function. It reads weights in place, so training or loading leaves it valid."""

    def __init__(self, function: Callable[..., Any], inputs: Sequence[Tensor]) -> None:
        self._slots = [tensor.clone() for tensor in inputs]
        # Libraries choose their algorithms on a first call, which must not be recorded.
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            function(*self._slots)
        torch.cuda.current_stream().wait_stream(side)
        self._graph, was_collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()  # freeing an old graph would abort the recording
        try:
            with torch.cuda.graph(self._graph, stream=side):
                self._output = function(*self._slots)
        finally:
            if was_collecting:
                gc.enable()

    def __call__(self, *inputs: Tensor) -> Any:
        """The output, which the next call overwrites."""
        for slot, tensor in zip(self._slots, inputs, strict=True):
            slot.copy_(tensor)
        self._graph.replay()
        return self._output


class Replay:
    """For each batch size, one graph for what the conditions decide, and one for an evaluation.

    Nothing that it is given may refer to its owner, so that the graphs are freed with that owner.
    """

    def __init__(self) -> None:
        self._graphs: dict[torch.Size, list[_Graph]] = {}

    def predictor(self, given: Callable[[Tensor], Predictor], conditions: Tensor) -> Predictor:
        """`given(conditions)`. It serves until the next one is asked for."""
        graphs = self._graphs.pop(conditions.shape, None) or [_Graph(given, [conditions])]
        self._graphs = dict([*self._graphs.items(), (conditions.shape, graphs)][-_KEPT_SHAPES:])
        network = graphs[0](conditions)

        def predict(x: Tensor, level: Level) -> Tensor:
            if len(graphs) == 1:
                graphs.append(_Graph(lambda x, *level: network(x, Level(*level)), [x, *level]))
            return graphs[1](x, *level).clone()

        return predict
