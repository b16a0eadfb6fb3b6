"""engiopt check"""

from collections.abc import Sequence
from dataclasses import dataclass

import tyro

from engiopt_flow.cli import flags
from engiopt_flow.cli.display import working


@dataclass(frozen=True)
class Check:
    """Test that a generator keeps the contract: shape, repeatable seeds, save and load, resume."""

    generator: tyro.conf.Positional[str]
    """A name from `engiopt list`, or ./file.py:Class."""
    problem: str = "beams2d"
    """The problem whose shape and conditions it gets: a name, or ./file.py:Class."""
    device: str = "cpu"
    """Also auto, cuda, cuda:N or mps."""


def main(arguments: Sequence[str]) -> None:
    parsed = flags.parse("check", arguments, Check).main
    with working():
        from engiopt_flow.harness.contract import check_generator

        passed = check_generator(parsed.generator, parsed.problem, device=parsed.device)
    print(*(f"ok  {name}" for name in passed), sep="\n")
