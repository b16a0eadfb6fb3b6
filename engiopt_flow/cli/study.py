"""engiopt study"""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import tyro

from engiopt_flow.cli import flags
from engiopt_flow.cli.display import print_table, working
from engiopt_flow.system import progress, storage
from engiopt_flow.system.errors import EngioptError
from engiopt_flow.system.slurm import Cluster
from engiopt_flow.system.workers import worker_count

if TYPE_CHECKING:
    from engiopt_flow.study.plan import Planned


@dataclass(frozen=True)
class Study:
    """Run a grid of problems, generators, options and seeds. Repeating the command resumes it."""

    file: tyro.conf.Positional[str]
    """A TOML file, or controls, quick or paper for the studies that ship."""
    out: Path = Path("runs")
    """Where run folders go."""
    executor: Literal["local", "slurm"] = "local"
    """Local processes, or a Slurm job array."""
    workers: int | None = None
    """The local cores to use. None takes all."""
    dry_run: bool = False
    """Show the plan and stop."""


def main(arguments: Sequence[str]) -> None:
    own: Study = flags.parse("study", arguments, Study).main
    from engiopt_flow.study.file import expand, locate, read_study

    path, out, cores = locate(own.file), own.out.resolve(), worker_count(own.workers)
    study = read_study(path)
    jobs = expand(study, path.resolve().parent)
    from engiopt_flow.study import executors
    from engiopt_flow.study.plan import plan_study

    execute: Any = partial(executors.run_locally, out=out, cores=cores)
    if own.executor == "slurm":
        gpu = executors.pin_devices(jobs, study.slurm)
        slurm = Cluster(out / "logs", study.slurm, gpu)
        execute = partial(executors.run_on_slurm, slurm, out=out)
    with working():
        plan = plan_study(jobs, out, on_this_machine=own.executor == "local")
    todo = [item.job for item in plan if not item.finished]
    _print_plan(plan, len(executors.local_slots(todo, cores)) if own.executor == "local" else None)
    if own.dry_run:
        return
    storage.make_folder(out / "logs", "--out")
    failures = []

    def carry_out(label: str, due: list[Any], timing: bool) -> None:
        with working(), progress.stage(label, len(due)) as advance:
            for job, failure in execute(due, timing=timing):
                if failure:
                    progress.log.warning("Failed, carrying on: %s", job)
                    failures.append((job, failure))
                advance(1)

    if todo:
        carry_out("Runs", todo, timing=False)
    failed = [job for job, _ in failures]
    untimed = [item.job for item in plan if not item.timed and item.job not in failed]
    if study.timing and untimed:
        carry_out("Timing, one run at a time", untimed, timing=True)
    if failures:
        listing = "".join(f"\n  {job}: {failure}" for job, failure in failures)
        raise EngioptError(
            f"{len(failures)} of {len(plan)} runs failed. Repeating the command retries "
            f"them.{listing}"
        )
    print(f"All {len(plan)} runs are finished. Next: engiopt report {shlex.quote(str(own.out))}")


def _print_plan(plan: list["Planned"], at_once: int | None) -> None:
    from engiopt_flow.harness.estimate import duration

    groups: dict[Path, list[Planned]] = {}
    for item in plan:
        groups.setdefault(item.folder.path.parent, []).append(item)
    rows = []
    for items in groups.values():
        left = sum(item.seconds for item in items)
        counts = len(items), sum(item.finished for item in items), len(items[0].job.sampling) or 1
        rows.append([items[0].job.group, *map(str, counts), duration(left) if left else ""])
    print_table(["runs", "seeds", "finished", "samplings", "estimate"], rows)
    if total := sum(item.seconds for item in plan):
        share = f"About {duration(total / at_once)}, {at_once} at a time" if at_once else ""
        print(
            f"{share or f'About {duration(total)} of this CPU'}, plus dataset rows not yet cached."
        )
    print(end="", flush=True)
