"""engiopt exec"""

import argparse
import runpy
import sys
import traceback
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from engiopt_flow.accelerator import accelerate
from engiopt_flow.cli.display import bar
from engiopt_flow.system import progress
from engiopt_flow.system.errors import InputError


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


def main(arguments: Sequence[str]) -> None:
    """It ends as the program does: with its exit status, or with its own traceback."""
    own, sys.argv = _split(arguments)
    name = sys.argv[0]
    sys.path[: not sys.flags.safe_path] = [
        str(Path.cwd() if own.m else Path(name).resolve().parent)
    ]
    if not (find_spec(name.partition(".")[0] or "_") if own.m else Path(name).exists()):
        raise InputError(f"There is no {'module' if own.m else 'file'} {name}. Check its name.")
    accelerate(own.data)
    try:
        with progress.shown_by(_long_waits):
            if own.m:
                runpy.run_module(name, run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(name, run_name="__main__")
    except (Exception, KeyboardInterrupt) as error:
        trace = error.__traceback__
        while trace and trace.tb_frame.f_globals["__name__"] in (__name__, "runpy"):
            trace = trace.tb_next
        traceback.print_exception(type(error), error, trace)
        raise SystemExit(130 if isinstance(error, KeyboardInterrupt) else 1) from None
