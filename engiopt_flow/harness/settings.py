"""Turns a preset and a caller's overrides into the settings of one run."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from engiopt_flow.core.settings import RESERVED, build, field_names, take
from engiopt_flow.core.task import Task
from engiopt_flow.harness.protocol import PRESETS, Protocol
from engiopt_flow.plugins.choice import Choice
from engiopt_flow.system.errors import InputError, unknown


def task_preset(task: type[Task], preset: str) -> dict[str, Any]:
    """The protocol's numbers on a task, before any generator changes them."""
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    return {**PRESETS[preset], **task.presets.get(preset, {}).get("*", {})}


def resolve(
    choice: Choice, task: type[Task], preset: str, overrides: Mapping[str, Any]
) -> tuple[Protocol, Any, Any]:
    """The protocol, options and sampling settings. Later layers win."""
    kinds = (Protocol, choice.cls.Options, choice.cls.Sampling)
    if not all(map(dataclasses.is_dataclass, kinds)):
        raise InputError(f"Options and Sampling of {choice.name!r} must be frozen dataclasses.")
    names = [name for kind in (*kinds, task.Options) for name in field_names(kind)]
    # `evaluate` takes the sampling settings beside two flags of its own.
    taken = RESERVED | ({"cases", "samples"} & set(field_names(choice.cls.Sampling)))
    for name in names:
        if name in taken or names.count(name) > 1:
            raise InputError(
                f"The option {name!r} is taken. Rename it in {choice.name!r} or in its problem."
            )
    tuned = task.presets.get(preset, {})
    values = {
        **task_preset(task, preset),
        **choice.cls.presets.get(preset, {}),
        **{k: v for k, v in tuned.get(choice.cls.presets_of or "", {}).items() if k in names},
        **tuned.get(choice.name, {}),
        **overrides,
    }
    for name in values.keys() - names:
        raise unknown(f"option of {choice.name}", name, names)
    protocol, options, sampling = (build(kind, take(kind, values)) for kind in kinds)
    return protocol, options, sampling


def resample(choice: Choice, sampling: Mapping[str, Any], changes: Mapping[str, Any]) -> Any:
    """A trained model's sampling settings with some changed."""
    changeable = field_names(choice.cls.Sampling)
    for name in changes.keys() - changeable:
        raise InputError(
            f"{name} is no sampling setting of {choice.name}, so a finished run cannot change it. "
            f"These can change: {', '.join(changeable) or 'none'}."
        )
    return build(choice.cls.Sampling, {**sampling, **changes})


def resolve_device(device: str) -> str:
    """ "auto" is CUDA where torch finds it, and else the CPU."""
    import torch

    device = str(device)
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device):
        raise unknown("device", device, ["auto", "cpu", "cuda", "cuda:N", "mps"])
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    parsed = torch.device(device)
    count = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": torch.backends.mps.is_available()}
    if (parsed.index or 0) >= count[parsed.type]:
        raise InputError(f"torch finds no device {device!r} here. Use --device auto or cpu.")
    return device


def enter_device(device: str) -> None:
    """Graphs, streams and synchronization all act on the current GPU."""
    if device.startswith("cuda:"):
        import torch

        torch.cuda.set_device(device)
