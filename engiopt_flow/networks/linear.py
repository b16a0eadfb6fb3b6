"""A float32 linear layer that runs on oneDNN where torch has it.

On x86 torch sends float32 products to MKL, which runs at half speed or less on AMD processors.
oneDNN, which torch already uses for convolutions, is fast on all of them.
"""

from typing import Any

import torch
from torch import Tensor, nn

_HAS_ONEDNN = torch.backends.mkl.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
# Below this many multiply-adds, oneDNN's set-up costs more than it saves.
_WORTHWHILE = 4_000_000


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = context.saved_tensors
        wants_x, wants_weight, wants_bias = context.needs_input_grad
        rows, x = upstream.flatten(0, -2), x.flatten(0, -2)
        by_weight = None
        if wants_weight:
            # Transposing a tall matrix for oneDNN costs more than MKL loses.
            by_weight = rows.T @ x if len(x) > 512 else _product(rows.T, x.T)
        return (
            _product(upstream, weight.T) if wants_x else None,
            by_weight,
            rows.sum(0) if wants_bias else None,
        )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, for contiguous weights."""
    if (
        _HAS_ONEDNN
        and x.is_cpu
        and not torch.compiler.is_compiling()
        and x.dtype == torch.float32
        and x.numel() * len(weight) > _WORTHWHILE
        and not torch.is_autocast_enabled("cpu")
    ):
        return (_OneDnnLinear.apply if torch.is_grad_enabled() else _product)(x, weight, bias)
    return nn.functional.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
