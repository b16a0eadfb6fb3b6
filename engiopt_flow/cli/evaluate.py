"""engiopt evaluate"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import tyro

from engiopt_flow.cli import flags
from engiopt_flow.cli.display import working
from engiopt_flow.cli.results import print_result
from engiopt_flow.cli.run import Run, Scoring, generator_groups
from engiopt_flow.core.settings import build
from engiopt_flow.harness.protocol import Protocol
from engiopt_flow.plugins.choice import choose_recorded
from engiopt_flow.system import storage
from engiopt_flow.system.errors import InputError


@dataclass(frozen=True)
class Evaluate:
    """Score a finished model, without training. Give its path with --help to see its options."""

    path: tyro.conf.Positional[str]
    """A run, an export, an EngiOpt checkpoint, hf://OWNER/REPOSITORY/FOLDER or paper:cfm."""
    cases: str | None = None
    """Score on a CSV of conditions, whose references are computed, or on a dataset."""
    pairs: int | Literal["all"] | None = None
    """all scores each row of the split once, and a number draws so many."""
    samples: int = 1
    """Draw so many starts for each pair, and refine the one that simulates best."""
    problem: str | None = None
    """For a checkpoint that does not record it; or a run's ./file.py:Class."""
    generator: str | None = None
    """cfm or diffusion, for a checkpoint that does not say; or a run's ./file.py:Class."""
    seed: int | None = None
    """For a checkpoint: the draw of pairs. None takes its training seed, or else 1."""
    preset: str | None = None
    """For a checkpoint: the protocol. None takes paper."""
    out: str | None = None
    """For a checkpoint: where its run folder goes. None takes runs."""


@dataclass(frozen=True)
class _Protocol(Protocol):
    """Selection and evaluation."""

    pairs: tyro.conf.Suppress[int] = Protocol.pairs


def _groups(path: str, generator: str | None, typed: set[str]) -> dict[str, Any]:
    """The settings that this model takes as flags."""
    from engiopt_flow.harness.load import find_run, is_papers, open_package
    from engiopt_flow.interop import hub

    folder = find_run(path)
    if folder is None:
        kind = path.removeprefix(hub.PAPER)
        if is_papers(path):  # which package it is depends on the other flags
            hub.paper_address(path, Run.problem, {})
        else:
            kind = open_package(path, generator).generator
        groups = generator_groups(kind, Run.problem, "paper")
        return groups | {"protocol": _Protocol(**vars(groups["protocol"]))}
    record = storage.read_json(folder.record_file)
    fixed = {"shape", *record["settings"]["options"], *record["settings"]["protocol"]} - {"pairs"}
    for name in sorted(fixed & typed):
        flag = f"--{name.replace('_', '-')}"
        raise InputError(f"A finished run cannot change {flag}. Give it to `engiopt run`.")
    choice = choose_recorded("generator", record, generator)
    return {"sampling": build(choice.cls.Sampling, record["settings"]["sampling"])}


def _path(arguments: Sequence[str]) -> str | None:
    """The first argument that is no flag and no flag's value."""
    switches = ("--polish", "--no-polish", "--json", "--no-json", "--compiled", "--no-compiled")
    for before, argument in zip(["", *arguments], arguments, strict=False):
        takes_value = before.startswith("--") and "=" not in before and before not in switches
        if not argument.startswith("-") and not takes_value:
            return argument
    return None


def main(arguments: Sequence[str]) -> None:
    path, typed = _path(arguments), flags.typed(arguments)
    if "conditions" in typed:
        raise InputError("Here a table of conditions is given with --cases, not --conditions.")
    with working():
        groups = (
            _groups(path, flags.peek(arguments, generator=None).generator, typed) if path else {}
        )
    parsed = flags.parse("evaluate", arguments, Evaluate, scoring=Scoring(), **groups)
    given = flags.given(parsed, arguments, "main", "scoring", *groups)
    given.pop("json", None)
    with working():
        from engiopt_flow.harness.run import evaluate

        result = evaluate(parsed.main.path, **given)
    print_result(result, parsed.scoring.json)
