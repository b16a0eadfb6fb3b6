"""Builds a command's flags from dataclasses, some of which only a plugin knows."""

import argparse
import dataclasses
from collections.abc import Sequence
from typing import Annotated, Any

import tyro


def peek(arguments: Sequence[str], **defaults: Any) -> argparse.Namespace:
    """The few flags that decide which other flags exist."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", nargs="?", default=default, const=default)
    return parser.parse_known_args(arguments)[0]


def parse(command: str, arguments: Sequence[str], main: type[Any], **groups: Any) -> Any:
    """An object with `main` and each group. A group is a dataclass that holds its defaults."""
    fields: list[Any] = [("main", Annotated[main, tyro.conf.arg(name="")])]
    for name, default in groups.items():
        if dataclasses.fields(default):
            field = dataclasses.field(default_factory=lambda default=default: default)  # type: ignore[misc]
            fields.append((name, type(default), field))
    return tyro.cli(
        dataclasses.make_dataclass("Arguments", fields),
        prog=f"engiopt {command}",
        description=main.__doc__,
        args=arguments,
        config=(tyro.conf.OmitArgPrefixes,),
    )


def typed(arguments: Sequence[str]) -> set[str]:
    """The names of the flags on a command line."""
    return {a[2:].partition("=")[0].replace("-", "_") for a in arguments if a.startswith("--")}


def given(
    parsed: Any, arguments: Sequence[str], *groups: str, aliases: Any = None
) -> dict[str, Any]:
    """The settings of the groups that the command line names. `aliases` are a spec's spellings."""
    names = typed(arguments)
    names |= {aliases[name].name for name in names if name in (aliases or ())}
    return {
        name: value
        for group in groups
        if hasattr(parsed, group)
        for name, value in vars(getattr(parsed, group)).items()
        if name in names or f"no_{name}" in names
    }
