"""engiopt run"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from engiopt_flow.cli import flags
from engiopt_flow.cli.display import working
from engiopt_flow.cli.results import print_result
from engiopt_flow.core.settings import take
from engiopt_flow.harness import settings
from engiopt_flow.harness.protocol import Protocol
from engiopt_flow.plugins import registry
from engiopt_flow.plugins.choice import choose
from engiopt_flow.system.errors import InputError


@dataclass(frozen=True)
class Scoring:
    data: str | None = None
    """local, hub, a path, or an import's name. None is local, or an imported model's own split."""
    backend: str = "native"
    """native, or engibench for EngiBench's own solver."""
    shape: str | None = None
    """Another grid, such as 25x50 (rows x columns) or 24x24x12."""
    device: str = "auto"
    """auto takes CUDA where there is one. Also cpu, cuda or cuda:N."""
    workers: int | None = None
    """Cores for the physics. None takes all cores. Results do not depend on it."""
    split: Literal["test", "val"] = "test"
    """Score on val while tuning, and the test split stays closed."""
    polish: bool = False
    """Make the polished row the headline result. The table shows both."""
    json: bool = False
    """Print one JSON document."""


@dataclass(frozen=True)
class Run:
    """Train a generator, select a checkpoint, and score it. Repeating a command resumes it."""

    generator: str = "cfm"
    """A name from `engiopt list`, or ./file.py:Class. Give it with --help to see its options."""
    problem: str = "beams2d"
    """A problem from `engiopt list`, or ./file.py:Class."""
    preset: Literal["quick", "paper", "smoke"] = "quick"
    """quick takes minutes on a CPU, paper needs a GPU, and smoke takes seconds."""
    seed: int = 1
    """Seeds the weights, the batch order and the draw of pairs."""
    out: str = "runs"
    """Where run folders go."""


def generator_groups(generator: str, problem: str, preset: str) -> dict[str, Any]:
    """The settings that become flags, holding the preset's values."""
    task = registry.task_class(problem)
    resolved = *settings.resolve(choose("generator", generator), task, preset, {}), task.Options()
    return dict(zip(("protocol", "generator", "sampling", "problem"), resolved, strict=True))


def main(arguments: Sequence[str]) -> None:
    early = flags.peek(
        arguments, generator=None, problem=Run.problem, preset=Run.preset, pairs=None
    )
    if early.pairs == "all":
        raise InputError(
            "A run draws a number of pairs. Then use: engiopt evaluate RUN --pairs all"
        )
    if early.generator is None and {"-h", "--help"} & set(arguments):
        # Importing a generator would load torch.
        task = registry.task_class(early.problem)
        protocol = Protocol(**take(Protocol, settings.task_preset(task, early.preset)))
        groups = {"protocol": protocol, "problem": task.Options()}
    else:
        with working():
            groups = generator_groups(early.generator or Run.generator, early.problem, early.preset)
    parsed = flags.parse("run", arguments, Run, scoring=Scoring(), **groups)
    scoring = dict(vars(parsed.scoring))
    as_json = scoring.pop("json")
    with working():
        from engiopt_flow.harness.run import run

        result = run(**vars(parsed.main), **scoring, **flags.given(parsed, arguments, *groups))
    print_result(result, as_json)
