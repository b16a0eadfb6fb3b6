"""Dispatches to a subcommand, and turns failures into one message and an exit status."""

import importlib
import io
import os
import sys
from collections.abc import Sequence

from engiopt_flow import __version__
from engiopt_flow.system.errors import EngioptError, InputError, explain, unknown

COMMANDS = {
    "run": "Train a generator, select a checkpoint, and score it on the test pairs.",
    "evaluate": "Score a finished run or an EngiOpt checkpoint, without training.",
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


def main(arguments: Sequence[str] | None = None) -> int:
    """0 when done, 2 for bad input, and 1 for any other failure."""
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if command in ("-h", "--help", "--version"):
            print(f"engiopt-flow {__version__}" if command == "--version" else USAGE)
        elif command in COMMANDS:
            importlib.import_module(f"engiopt_flow.cli.{command}").main(rest)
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
    except BrokenPipeError:  # the reader, such as `head`, has all it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (EngioptError, OSError) as error:
        print(f"error: {explain(error)}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return 0
