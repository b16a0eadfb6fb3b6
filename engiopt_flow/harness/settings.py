"""Turns a preset and a caller's overrides into the settings of one run."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from engiopt_flow.core.generator import Generator
from engiopt_flow.core.task import Task
from engiopt_flow.harness.protocol import PRESETS, Protocol
from engiopt_flow.plugins import files, registry
from engiopt_flow.system import storage
from engiopt_flow.system.errors import InputError, unknown

RESERVED = {
    *("generator", "problem", "preset", "seed", "out", "data", "backend", "device", "workers"),
    *("polish", "json", "split", "shape", "path", "help"),
}
"""The names of `run`'s own arguments, which no option may take."""


@dataclass(frozen=True)
class Choice:
    """A generator class, with the name that tables use and the text that finds it again."""

    cls: type[Generator]
    name: str
    reference: str | None


def _trust_file(path: object) -> Any:
    return storage.cache_folder() / "trusted" / hashlib.sha256(str(path).encode()).hexdigest()


def choose(generator: str | type[Generator]) -> Choice:
    """The generator that a caller named."""
    cls = registry.generator_class(generator)
    if not isinstance(generator, str):
        return Choice(cls, cls.__name__, None)
    in_file = files.split_reference(generator)
    if in_file is None:
        return Choice(cls, generator, generator)
    path, attribute = in_file
    if not _trust_file(path).exists():
        storage.write_bytes(_trust_file(path), b"")
    return Choice(cls, attribute, f"{path}:{attribute}")


def choose_recorded(record: Mapping[str, Any], named: str | type[Generator] | None) -> Choice:
    """The generator of a run. A run folder alone never gets a file executed."""
    name, reference = record["settings"]["generator"], record["generator_reference"]
    if named is not None:
        choice = choose(named)
        if choice.name != name:
            raise InputError(f"This run is of {name}, not {choice.name}. Name that generator.")
        return choice
    in_file = files.split_reference(reference) if reference else None
    if reference is None or (in_file and not _trust_file(in_file[0]).exists()):
        raise InputError(
            f"This run's generator, {name}, is not an installed plugin, and opening a run never "
            "executes code that you have not named. Name it: --generator FILE.py:Class "
            "(in Python, generator=...)."
        )
    return choose(reference)


def build(kind: type[Any], values: Mapping[str, Any]) -> Any:
    """A settings dataclass, from values that are checked against its annotations."""
    from pydantic import TypeAdapter, ValidationError

    try:
        # Through JSON, strict mode takes 1 for a float and a list for a tuple, but not "1".
        text = json.dumps(values, default=lambda item: getattr(item, "tolist", item.__str__)())
        return TypeAdapter(kind).validate_json(text, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:
            raise InputError(first["msg"].removeprefix("Value error, ")) from None
        name = first["loc"][0]
        given = f", not {values[str(name)]!r}" if name in values else ""
        raise InputError(f"Setting {name}: {first['msg']}{given}.") from None


def field_names(kind: type[Any]) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


def plain(settings: Any) -> dict[str, Any]:
    """A settings dataclass as it reads back from JSON."""
    return json.loads(json.dumps(dataclasses.asdict(settings), default=str))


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
    names = [name for kind in kinds for name in field_names(kind)]
    for name in names:
        if name in RESERVED or names.count(name) > 1:
            raise InputError(f"The option name {name!r} of {choice.name!r} is taken. Rename it.")
    values = {
        **task_preset(task, preset),
        **choice.cls.presets.get(preset, {}),
        **task.presets.get(preset, {}).get(choice.name, {}),
        **overrides,
    }
    for name in values.keys() - names:
        raise unknown(f"option of {choice.name}", name, names)
    protocol, options, sampling = (
        build(kind, {name: values[name] for name in field_names(kind) if name in values})
        for kind in kinds
    )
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
    if parsed.type == "cuda" and parsed.index is not None:
        # Graphs, streams and synchronization all act on the current GPU.
        torch.cuda.set_device(parsed)
    return device


def fingerprint(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def slug(text: str) -> str:
    """Text that is safe as a file name on every system. Different texts stay different."""
    safe = re.sub(r"[^A-Za-z0-9_.-]+", "_", text).strip(".")[:48]
    return safe if safe == text else f"{safe}-{fingerprint(text)}"
