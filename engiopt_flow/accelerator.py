"""Puts our problems in the place of EngiBench's, for a program that knows only EngiBench."""

import importlib
import multiprocessing
import os
import pkgutil
import sys
import warnings
from collections.abc import Callable
from functools import wraps
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from inspect import unwrap
from multiprocessing import spawn
from types import ModuleType
from typing import Any, Literal

from engiopt_flow.interop import DATA_VARIABLE
from engiopt_flow.system.errors import unknown

_PROBLEMS, _TABLE = "engibench.problems", "engibench.utils.all_problems"
_announced: set[str] = set()


def accelerate(data: Literal["hub", "local"] = "hub") -> None:
    """Make EngiBench's problems run on this package's physics, in this process and its workers.

    Call it before importing any of them. With `data="local"`, `problem.dataset` is computed here.
    """
    if data not in ("hub", "local"):
        raise unknown("source of data", data, ["hub", "local"])
    os.environ[DATA_VARIABLE] = data
    _pass_to_workers(data)
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _AfterImport)]
    if "engibench" in sys.modules:
        _replace(data)
    else:  # not yet, since a program may set what its libraries read when they are imported
        sys.meta_path.insert(0, _AfterImport("engibench", lambda: _replace(data)))


def _pass_to_workers(data: str) -> None:
    """A spawned worker unpickles its parent's settings before it imports the program again."""
    settings = unwrap(spawn.get_preparation_data)

    class Accelerated:
        def __reduce__(self) -> Any:
            return _accelerate_worker, (data,)

    spawn.get_preparation_data = wraps(settings)(
        lambda name: settings(name) | {__name__: Accelerated()}
    )
    if "forkserver" in multiprocessing.get_all_start_methods():
        multiprocessing.set_forkserver_preload([])  # it would import the program too early


def _accelerate_worker(data: Any) -> None:
    _announced.add(data)
    accelerate(data)


class _AfterImport:
    """Calls a function as soon as a module has been imported."""

    def __init__(self, name: str, then: Callable[[], None]) -> None:
        self._name, self._then, self._is_searching = name, then, False

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec: Any = find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_call(module: ModuleType) -> None:
                execute(module)
                sys.meta_path.remove(self)
                self._then()

            spec.loader.exec_module = execute_and_call
        return spec


def _replace(data: str) -> None:
    from engiopt_flow import problems
    from engiopt_flow.problems.beams2d import Beams2DV0

    ours, notes = {}, []
    for name in problems.MODULES:
        try:
            ours[name] = getattr(problems, name)
        except ImportError as error:
            notes.append(f" {error}")
    for kind in (*ours.values(), Beams2DV0):
        for module in [m for name, m in list(sys.modules.items()) if name.startswith(_PROBLEMS)]:
            for name, item in list(vars(module).items()):
                if kind.replaces is not None and item is kind.replaces:
                    setattr(module, name, kind)
    if ours["Beams3D"].replaces is None:
        for name in (f"{_PROBLEMS}.beams3d", f"{_PROBLEMS}.beams3d.v0"):
            _provide(name, Beams3D=ours["Beams3D"], __path__=[])
    _replace_table({name.lower(): kind for name, kind in ours.items()})
    notice = (
        f"engiopt-flow: {', '.join(ours)} run on our physics"
        f"{', and their datasets are computed here' * (data == 'local')}. Other problems stay "
        f"EngiBench's.{''.join(dict.fromkeys(notes))}"
    )
    if data not in _announced:
        _announced.add(data)
        print(notice, file=sys.stderr)


def _provide(name: str, **members: Any) -> None:
    parent, _, own = name.rpartition(".")
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(members, __spec__=ModuleSpec(name, None))
    setattr(importlib.import_module(parent), own, module)


def _replace_table(ours: dict[str, Any]) -> None:
    """EngiBench's own imports every problem at once, and so needs every extra."""
    from engiopt_flow.interop.engibench import is_problem

    def extract_problem(module: Any) -> Any:
        [kind] = filter(is_problem, vars(module).values())
        return kind

    def find(name: str, package: str) -> Any:
        try:
            return extract_problem(importlib.import_module(f"{package}.{name}"))
        except ImportError as error:
            return _unavailable(name, error)

    def list_problems(base_module: Any = None) -> dict[str, Any]:
        package = base_module or importlib.import_module(_PROBLEMS)
        names = [module.name for module in pkgutil.iter_modules(package.__path__)]
        return {name: find(name, package.__name__) for name in names}

    # A table that a notebook has imported already is changed in place.
    table = getattr(sys.modules.get(_TABLE), "BUILTIN_PROBLEMS", {})
    with warnings.catch_warnings(action="ignore"):  # of problems that the program may never use
        table.update(list_problems() | ours)
    members = {"list_problems": list_problems, "extract_problem": extract_problem}
    _provide(_TABLE, BUILTIN_PROBLEMS=table, **members)


def _unavailable(name: str, error: ImportError) -> Any:
    def refuse(*_: Any, **__: Any) -> None:
        raise ImportError(f"EngiBench's {name} lacks a package ({error}). Install it.") from error

    return type(name, (sys.modules["engibench.core"].Problem,), {"__init__": refuse})
