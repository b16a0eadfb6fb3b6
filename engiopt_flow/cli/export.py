"""engiopt export"""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

from engiopt_flow.cli import flags
from engiopt_flow.cli.display import working
from engiopt_flow.system.errors import InputError


@dataclass(frozen=True)
class Export:
    """Write a run's model as a folder that stands alone. Nothing is uploaded."""

    run: tyro.conf.Positional[Path]
    """A finished run's folder."""
    folder: tyro.conf.Positional[Path]
    """Where the model goes."""
    format: Literal["safetensors", "engiopt"] = "safetensors"
    """engiopt is EngiOpt's own package, for a flow with the paper's U-Net."""
    overwrite: bool = False
    """Replace files that exist."""
    problem: str | None = None
    """The run's ./file.py:Class, if it is someone else's."""
    generator: str | None = None
    """The same for its generator."""


def main(arguments: Sequence[str]) -> None:
    if "out" in flags.typed(arguments):
        raise InputError("The folder is the second argument: engiopt export RUN FOLDER")
    own: Export = flags.parse("export", arguments, Export).main
    with working():
        from engiopt_flow.harness.export import export

        folder = shlex.quote(str(export(**vars(own))))
    print(f"Wrote {folder}." + " Its README.md says how to use it." * (own.format == "safetensors"))
