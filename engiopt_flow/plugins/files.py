"""Imports "file.py:Class", as the file and the modules beside it are now."""

import hashlib
import importlib
import inspect
import sys
from pathlib import Path
from typing import Any

from engiopt_flow.system.errors import InputError, unknown


def split_reference(name: str) -> tuple[Path, str] | None:
    """The file and class of "file.py:Class", or None for a registered name."""
    file, _, attribute = name.rpartition(":")
    if name.endswith(".py"):
        raise InputError(f"Name the class too, as in {name}:MyGenerator.")
    return (Path(file).expanduser().resolve(), attribute) if file.endswith(".py") else None


_helper_folders: set[Path] = set()


def _switch_helpers(folder: Path) -> None:
    """Let a file import the modules beside it as they are now, and not another file's."""
    _helper_folders.add(folder)
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if inspect.ismodule(module) else None
        if file and not name.startswith(("engiopt_", "__")):
            top = Path(file).parents[name.count(".") + file.endswith("__init__.py") :]
            if top and top[0] in _helper_folders:
                del sys.modules[name]
    stale = set(map(str, _helper_folders))
    sys.path[:] = [*(entry for entry in sys.path if entry not in stale), str(folder)]
    importlib.invalidate_caches()


def import_class(path: Path, attribute: str) -> Any:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path in --generator.")
    from engiopt_flow.plugins.identity import (
        file_digest,  # it needs numpy, and `engiopt list` does not
    )

    try:
        # Named by its content and its helpers', so that no stale module can answer.
        name = f"engiopt_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:8]}_{file_digest(path)}"
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path} failed to import: {type(error).__name__}: {error}") from error
    if name not in sys.modules:
        _switch_helpers(path.parent)
        module = sys.modules[name] = type(sys)(name)
        module.__file__ = str(path)
        try:
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        except Exception as error:
            del sys.modules[name]
            raise InputError(f"{path} failed to import: {type(error).__name__}: {error}") from error
    classes = {key: item for key, item in vars(sys.modules[name]).items() if inspect.isclass(item)}
    if attribute not in classes:
        raise unknown(f"class in {path.name}", attribute, classes)
    return classes[attribute]
