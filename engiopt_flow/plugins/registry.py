"""Finds generators and tasks. A broken plugin is reported, and the others still load."""

import ast
import importlib.util
import inspect
import pkgutil
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pluggy

from engiopt_flow.plugins import hooks
from engiopt_flow.system.errors import InputError, unknown

if TYPE_CHECKING:
    from engiopt_flow.core.generator import Generator
    from engiopt_flow.core.task import Task

FAMILY_SUFFIX = ":NAME"
"""An entry "x:NAME" answers every "x:something" with its class's `variant("something")`."""
PART_FILE = "FILE.toml"
"""This entry answers the path of any TOML file in the same way."""


def is_part_file(name: object) -> bool:
    return isinstance(name, str | Path) and str(name).lower().endswith(".toml")


@dataclass(frozen=True)
class Entry:
    name: str
    target: Any
    """A class, or "module:attribute"."""
    provider: str

    def summary(self) -> str:
        """The first line of the class's docstring, read without importing its module."""
        text = inspect.getdoc(self.target)
        if isinstance(self.target, str):
            module, _, attribute = self.target.partition(":")
            try:
                tree = ast.parse(Path(importlib.util.find_spec(module).origin).read_bytes())  # type: ignore[union-attr,arg-type]
            except Exception as error:
                return f"cannot be read: {error}"
            classes = {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}
            text = ast.get_docstring(classes[attribute]) if attribute in classes else None
        return (text or "").partition("\n")[0]


@dataclass
class Catalogue:
    entries: dict[str, list[Entry]] = field(default_factory=lambda: {"generator": [], "task": []})
    broken: dict[str, str] = field(default_factory=dict)
    """Why each plugin that failed to load did so."""


@cache
def catalogue() -> Catalogue:
    """Everything that is installed."""
    found = Catalogue()
    for point in entry_points(group=hooks.PROJECT):
        provider = f"{point.dist.name} ({point.value})" if point.dist else point.value
        # One manager for each plugin, so that a failure has one owner.
        manager = pluggy.PluginManager(hooks.PROJECT)
        manager.add_hookspecs(hooks)
        try:
            manager.register(point.load())
            manager.check_pending()
            for kind, entries in found.entries.items():
                for names in getattr(manager.hook, f"engiopt_{kind}s")():
                    entries += [Entry(name, target, provider) for name, target in names.items()]
        except (Exception, SystemExit) as error:
            found.broken[provider] = f"{type(error).__name__}: {error}"
    return found


def _import(kind: str, name: str) -> Any:
    entries = catalogue().entries[kind]
    family, colon, variant = name.partition(":")
    wanted = family + FAMILY_SUFFIX if colon else name
    if is_part_file(name):
        wanted, variant = PART_FILE, name
    matches = [entry for entry in entries if entry.name == wanted]
    if not matches:
        error = unknown("problem" if kind == "task" else kind, name, {e.name for e in entries})
        notes = [
            f" The plugin {who} failed to load: {why}" for who, why in catalogue().broken.items()
        ]
        raise InputError(str(error) + "".join(notes))
    if len(matches) > 1:
        providers = " and ".join(entry.provider for entry in matches)
        raise InputError(
            f"The {kind} {name!r} is provided by {providers}. Uninstall or rename one."
        )
    [entry] = matches
    try:
        cls = pkgutil.resolve_name(entry.target) if isinstance(entry.target, str) else entry.target
    except Exception as error:
        raise InputError(
            f"The {kind} {name!r} of {entry.provider} failed to load: "
            f"{type(error).__name__}: {error}. Repair or reinstall that plugin."
        ) from error
    return cls.variant(variant) if variant and (kind, name) != ("task", wanted) else cls


def _checked(cls: Any, base: type, name: str) -> Any:
    ancestors = [(kind.__module__, kind.__name__) for kind in getattr(cls, "__mro__", ())]
    if base.__name__ == "Task" and ("engibench.core", "Problem") in ancestors:
        cls = _import("task", "engibench" + FAMILY_SUFFIX).wrapping(cls)
    if not (inspect.isclass(cls) and issubclass(cls, base)):
        raise InputError(f"{name!r} must be a subclass of engiopt_flow.{base.__name__}.")
    if inspect.isabstract(cls):
        missing = ", ".join(sorted(cls.__abstractmethods__))  # type: ignore[attr-defined]
        raise InputError(f"{name!r} must implement: {missing}.")
    return cls


def split_reference(name: str) -> tuple[Path, str] | None:
    """The file and class of "file.py:Class", or None for a registered name."""
    file, _, attribute = name.rpartition(":")
    if name.endswith(".py"):
        raise InputError(f"Name the class too, as in {name}:MyClass.")
    return (Path(file).expanduser().resolve(), attribute) if file.endswith(".py") else None


def _find(kind: str, name: Any, base: type) -> Any:
    """The class with a registered name or at "file.py:Class". A class stands for itself."""
    name = str(name) if isinstance(name, Path) else name
    if not isinstance(name, str):
        return _checked(name, base, getattr(name, "__name__", str(name)))
    if reference := split_reference(name):
        from engiopt_flow.plugins.files import import_class

        return _checked(import_class(*reference), base, name)
    return _checked(_import(kind, name), base, name)


def generator_class(name: "str | type[Generator]") -> "type[Generator]":
    from engiopt_flow.core.generator import Generator

    return _find("generator", name, Generator)


def task_class(name: "str | type[Task]") -> "type[Task]":
    from engiopt_flow.core.task import Task

    cls = _find("task", name, Task)
    if isinstance(name, str) and name.endswith(FAMILY_SUFFIX):
        raise InputError(f"Put a problem's name in place of NAME, as in {name[:-4]}beams2d.")
    if not hasattr(cls, "default_spec"):
        raise InputError(f"The task {cls.__name__} needs a default_spec. Give it one.")
    is_registered = isinstance(name, str) and not (split_reference(name) or is_part_file(name))
    if is_registered and cls.default_spec.name != name:
        raise InputError(f"The task {name!r} must be registered as {cls.default_spec.name!r}.")
    return cls


def load_task(
    name: "str | type[Task]",
    shape: tuple[int, ...] | str | None = None,
    backend: str = "native",
    workers: int | None = None,
    **options: Any,
) -> "Task":
    """A task on the given grid, with the given fields of its `Options`.

    `name` is a registered name, a part file, "file.py:Class" or a class. `workers=1` computes on
    one core in this process, and None uses all cores.
    """
    return task_class(name)(shape, backend, workers, **options)
