"""engiopt runs"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import tyro

from engiopt_flow.cli import flags
from engiopt_flow.cli.display import print_table, say
from engiopt_flow.results.folder import Record
from engiopt_flow.results.listing import list_runs
from engiopt_flow.results.rows import figure, number
from engiopt_flow.system import storage


@dataclass(frozen=True)
class Runs:
    """List the runs in a folder, with their settings, state, score and size."""

    folder: tyro.conf.Positional[Path] = Path("runs")
    """The --out of a run or study."""
    json: bool = False
    """Print one JSON document."""


def main(arguments: Sequence[str]) -> None:
    own: Runs = flags.parse("runs", arguments, Runs).main
    runs = list_runs(own.folder.expanduser())
    if own.json:
        print(storage.to_json(runs))
        return
    rows = []
    for group, members in groupby(runs, lambda run: Path(run["run_dir"]).parent):
        seeds = list(members)
        name = "/".join(group.resolve().parts[-2:])
        rows.append(
            [
                f"{name}\n  {_settings(seeds)}",
                *map("\n".join, zip(*map(_cells, seeds), strict=True)),
            ]
        )
    print_table(["runs", "seed", "state", "pairs", "COG", "calls", "MB"], rows, fit=True)
    print()
    say(
        f"{len(runs)} in all, of {sum(run['bytes'] for run in runs) / 1e6:,.0f} MB. COG and the "
        "median calls to come within 1% are the model's, without polish. Repeat an unfinished "
        "run's command to resume it."
    )


def _settings(seeds: list[Record]) -> str:
    for run in seeds:
        if "preset" in run:
            changed = [f"{name}={value}" for name, value in run["changed"].items()]
            return ", ".join([run["preset"], *run["departures"], *changed])
    return ""


def _cells(run: Record) -> list[str]:
    metrics = run.get("metrics", {}) | run.get("costs", {})
    scores = [figure(m, metrics[m]) if m in metrics else "" for m in ("cog", "median_calls")]
    seed = Path(run["run_dir"]).resolve().name.removeprefix("seed-")
    return [
        str(run.get("seed", seed)),
        run["state"],
        run.get("split", ""),
        *scores,
        number(run["bytes"] / 1e6),
    ]
