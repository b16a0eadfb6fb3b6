"""The compact flows that ship in the package."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from engiopt_flow.core.conditions import Conditions
from engiopt_flow.core.generator import Generator
from engiopt_flow.core.spec import Spec
from engiopt_flow.generators.cfm import FlowMatching
from engiopt_flow.generators.shipped import MODELS
from engiopt_flow.system import storage
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import InputError

_SCALE = ":scale"


def quantize(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Large matrices as 8-bit integers with one scale for each row: a quarter of the size."""
    packed = dict(weights)
    for name, weight in weights.items():
        if weight.ndim == 2 and weight.numel() > 100_000:
            scale = weight.abs().amax(dim=1, keepdim=True).clamp(min=1e-12) / 127
            packed |= {name: (weight / scale).round().to(torch.int8), name + _SCALE: scale}
    return packed


def dequantize(packed: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {
        name: weight * packed[name + _SCALE] if name + _SCALE in packed else weight
        for name, weight in packed.items()
        if not name.endswith(_SCALE)
    }


def _files(spec: Spec) -> tuple[dict[str, Any], Path]:
    """A problem's model card, and its weights."""
    path = MODELS / f"{spec.name}.json"
    card = storage.read_json(path) if path.exists() else None
    if card is None or tuple(card["shape"]) != spec.shape:
        raise InputError(
            f"No model ships for {spec.name} at {spec.shape}. Train one: "
            f"engiopt run --generator cfm --problem {spec.name}"
        )
    return card, path.with_suffix(".safetensors")


class Pretrained(Generator):
    """A compact flow that ships in the package, trained on the whole training split."""

    @dataclass(frozen=True)
    class Sampling(FlowMatching.Sampling):
        steps: int | None = None  # type: ignore[assignment]
        """Fixed steps of the solver. None takes the number that the model was selected with."""

    # So that the nearest neighbour beside it has the same data.
    presets = {"quick": {"train_rows": None}}
    needs_training_data = False
    trained_elsewhere = True
    trained_on = "local"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        card, weights = _files(self.spec)
        options = FlowMatching.Options(**card["options"])
        sampling = replace(self.sampling, steps=self.sampling.steps or card["steps"])
        self._flow = FlowMatching(self.spec, options, sampling, self.device)
        self._flow.load_weights(dequantize(safetensors.torch.load_file(weights)))

    def sample(self, conditions: Conditions, seed: int) -> Array:
        return self._flow.sample(conditions, seed)

    def timed_call(self, conditions: Conditions) -> Callable[[], object]:
        return self._flow.timed_call(conditions)

    @property
    def evaluations(self) -> int:
        return self._flow.evaluations

    @classmethod
    def external_state(cls, spec: Spec, options: Any) -> str:
        return storage.checksum(_files(spec)[1].read_bytes())
