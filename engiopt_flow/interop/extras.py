"""Imports EngiBench's problems without the packages that only their solvers and viewers use."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

_EXTRAS = ("autograd", "ceviche", "cvxopt", "mmapy", "napari", "pyamg", "seaborn")


def is_installed(package: str) -> bool:
    if package in sys.modules:
        return sys.modules[package] is not None
    try:
        return find_spec(package) is not None
    except ImportError:  # from a hook that blocks it
        return False


class _Absent(ModuleType):
    """Stands for a missing package, and for anything in it, until that is called."""

    def __getattr__(self, name: str) -> "_Absent":
        if name.startswith("__"):
            raise AttributeError(name)
        return _Absent(f"{self.__name__}.{name}")

    def __call__(self, *_: Any, **__: Any) -> None:
        package = self.__name__.partition(".")[0]
        raise ModuleNotFoundError(f"This needs {package}. Install it: pip install {package}")


class _AbsentFinder:
    def __init__(self, packages: set[str]) -> None:
        self._packages = packages

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        loader: Any = self
        is_absent = name.partition(".")[0] in self._packages
        return ModuleSpec(name, loader, is_package=True) if is_absent else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Absent(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def import_without_extras(name: str) -> ModuleType:
    """Only that module keeps the stand-ins. For all other code, the packages stay missing."""
    importlib.import_module("engibench")  # first, so that its libraries see what is really there
    if name in sys.modules:
        return sys.modules[name]
    missing = {package for package in _EXTRAS if not is_installed(package)}
    blocked = {package: sys.modules.pop(package) for package in missing & sys.modules.keys()}
    sys.meta_path.insert(0, finder := _AbsentFinder(missing))
    try:
        return importlib.import_module(name)
    finally:
        sys.meta_path.remove(finder)
        for module in [module for module in sys.modules if module.partition(".")[0] in missing]:
            del sys.modules[module]
        sys.modules.update(blocked)
