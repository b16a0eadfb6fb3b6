"""engiopt exec"""

import argparse
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from engiopt_flow.accelerator import accelerate
from engiopt_flow.cli.display import bar
from engiopt_flow.system import progress
from engiopt_flow.system.errors import InputError


class _AbsentError(InputError):
    """Unlike an error of the program, this one gets no traceback."""


def _split(arguments: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """Our own flags, and the program with all that follows it, untouched."""
    parser = argparse.ArgumentParser(
        "engiopt exec",
        "engiopt exec [--data local] SCRIPT.py|-m MODULE [ARGUMENTS]",
        "Run an unchanged program with this package's problems in the place of EngiBench's.",
        allow_abbrev=False,
    )
    text = "local computes the rows of problem.dataset that are read, and needs no network."
    parser.add_argument("--data", choices=["hub", "local"], default="hub", help=text)
    parser.add_argument("-m", action="store_true", help="Run a module, as python -m does.")
    pairs = enumerate(zip(["", *arguments], arguments, strict=False))
    words = (place for place, (before, word) in pairs if word[:1] != "-" and before != "--data")
    first = next(words, len(arguments))
    own = parser.parse_args(arguments[:first])
    if first == len(arguments):
        parser.error("Name a script, or -m and a module.")
    return own, list(arguments[first:])


def _long_waits(label: str, total: int, done: int) -> Any:
    return (bar if total > 16 else progress.silent)(label, total, done)


def _program(name: str, is_module: bool) -> tuple[ModuleType, Callable[[], Any]]:
    """The main module as `python` sets it up, and what compiles its code.

    runpy's has a relative `__file__`, and is gone before threads end and `atexit` runs.
    """
    path, module = Path.cwd() / name, ModuleType("__main__")
    if not is_module and path.is_file():
        sys.path[: not sys.flags.safe_path] = [str(path.resolve().parent)]
        module.__file__ = str(path)
        return module, lambda: compile(path.read_bytes(), path, "exec")
    sys.path[: not sys.flags.safe_path] = [str(Path.cwd() if is_module else path)]
    spec: Any = None
    if not is_module:  # a folder or a zip file
        spec = PathFinder.find_spec("__main__", [str(path)])
    elif find_spec(name.partition(".")[0] or "_") and (spec := find_spec(name)):
        spec = find_spec(f"{name}.__main__") if spec.submodule_search_locations else spec
    if spec is None:
        raise _AbsentError(
            f"There is no {'module' if is_module else 'file'} {name} to run. Check its name."
        )
    module = module_from_spec(spec)
    module.__name__, sys.argv[0] = "__main__", spec.origin if is_module else name
    return module, lambda: spec.loader.get_code(spec.name)


def main(arguments: Sequence[str]) -> None:
    """It ends as the program does: with its exit status, or with its own traceback."""
    own, sys.argv = _split(arguments)
    accelerate(own.data)
    try:
        with progress.shown_by(_long_waits):
            module, code = _program(sys.argv[0], own.m)
            sys.modules["__main__"] = module
            exec(code(), vars(module))
    except _AbsentError:
        raise
    except (Exception, KeyboardInterrupt) as error:
        trace = error.__traceback__
        while trace and trace.tb_frame.f_globals["__name__"] == __name__:
            trace = trace.tb_next
        traceback.print_exception(type(error), error, trace)
        raise SystemExit(130 if isinstance(error, KeyboardInterrupt) else 1) from None
