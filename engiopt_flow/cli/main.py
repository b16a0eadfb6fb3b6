"""Dispatches to a subcommand, and turns failures into one message and an exit status."""

import importlib
import io
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

from engiopt_flow import __version__
from engiopt_flow.system.errors import EngioptError, InputError, explain, unknown

COMMANDS = {
    "run": "Train a generator, select a checkpoint, and score it on the test pairs.",
    "evaluate": "Score a finished model on any cases, without training.",
    "runs": "List the runs in a folder, with their settings, state, score and size.",
    "export": "Write a run's model as a folder that stands alone.",
    "exec": "Run an unchanged EngiBench or EngiOpt program on this package's physics.",
    "design": "Get an optimized design for given conditions, or for a CSV of them.",
    "study": "Run a grid of problems, generators, options and seeds from a TOML file.",
    "report": "Turn a folder of runs into an HTML page, and tables for a paper.",
    "data": "Build, import or inspect datasets.",
    "list": "Show the installed generators and problems.",
    "check": "Test that a generator keeps the plugin contract.",
}
USAGE = "\n".join(
    [
        "usage: engiopt COMMAND [OPTIONS]\n",
        "Generative warm starts for topology optimization.\n",
        *(f"  {name:9} {summary}" for name, summary in COMMANDS.items()),
        "\nStart with `engiopt run --generator cfm`. Each command has its own --help.",
    ]
)


class _Unbreakable:
    """A stream whose reader, such as `head`, may leave without stopping the work."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._discarding_if_closed():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._discarding_if_closed():
            self._stream.flush()

    @contextmanager
    def _discarding_if_closed(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())


def main(arguments: Sequence[str] | None = None) -> int:
    """0 when done, 2 for bad input, and 1 for any other failure."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments and arguments[0] == "exec":  # its program gets the streams as they are
        return _dispatch(*arguments)
    out, errors = _Unbreakable(sys.stdout), _Unbreakable(sys.stderr)
    with redirect_stdout(out), redirect_stderr(errors):  # type: ignore[type-var]
        try:
            return _dispatch(*arguments)
        finally:
            out.flush()


def _dispatch(command: str = "--help", *rest: str) -> int:
    try:
        if command in ("-h", "--help", "--version"):
            print(f"engiopt-flow {__version__}" if command == "--version" else USAGE)
        elif command in COMMANDS:
            importlib.import_module(f"engiopt_flow.cli.{command}").main(list(rest))
        else:
            raise unknown("command", command, COMMANDS)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print(
            "\nInterrupted. Finished work is kept: repeat the command to resume.", file=sys.stderr
        )
        # If it struck inside a library's `exec`, CPython takes it for unhandled and replaces the
        # exit status. The next `exec` clears that mark.
        exec("")
        return 1
    except (EngioptError, OSError, MemoryError) as error:
        sys.stdout.flush()
        print(f"error: {explain(error)}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return 0
