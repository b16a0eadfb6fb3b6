"""A generator or task as a caller named it, and as a run finds it again."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from engiopt_flow.plugins import registry
from engiopt_flow.plugins.identity import code_digest
from engiopt_flow.system import storage
from engiopt_flow.system.errors import InputError

_CLASSES = {"generator": registry.generator_class, "problem": registry.task_class}


@dataclass(frozen=True)
class Choice:
    """A class, with the name that tables use and the text that finds it again."""

    cls: Any
    name: str
    reference: str | None

    @cached_property
    def digest(self) -> str:
        """Taken once, since running a class may change its state."""
        return code_digest(self.cls)


def _trust_file(path: Path) -> Path:
    return storage.cache_folder() / "trusted" / hashlib.sha256(bytes(path)).hexdigest()


def choose(kind: str, named: Any) -> Choice:
    """The "generator" or "problem" that a caller named."""
    cls: Any = _CLASSES[kind](named)
    name, reference = (named, named) if isinstance(named, str) else (cls.__name__, None)
    if registry.is_part_file(named):
        reference = str(Path(named).expanduser().resolve())
    elif in_file := reference and registry.split_reference(reference):
        path, name = in_file
        reference = f"{path}:{name}"
        if not _trust_file(path).exists():
            storage.write_bytes(_trust_file(path), b"")
    return Choice(cls, cls.default_spec.name if kind == "problem" else name, reference)


def choose_recorded(kind: str, record: dict[str, Any], named: Any = None) -> Choice:
    """The "generator" or "problem" of a run. A run folder alone never gets a file executed."""
    name = record["settings"][kind]
    reference = record.get(f"{kind}_reference", name)
    if named is not None and named != name:
        choice = choose(kind, named)
        if choice.name != name:
            raise InputError(
                f"This run is for {name}, not {choice.name}. Name that {kind}, or another run."
            )
        return choice
    in_file = registry.split_reference(reference) if reference else None
    if reference is None or (in_file and not _trust_file(in_file[0]).exists()):
        raise InputError(
            f"This model's {kind}, {name}, is not an installed plugin, and opening a model never "
            f"executes code that you have not named. Name it: --{kind} FILE.py:Class "
            f"{'or FILE.toml ' * (kind == 'problem')}"
            f"(in Python, {kind}=...)."
        )
    return choose(kind, reference)
