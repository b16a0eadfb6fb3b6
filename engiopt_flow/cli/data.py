"""engiopt data"""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import tyro

from engiopt_flow.cli import flags
from engiopt_flow.cli.display import print_table, working
from engiopt_flow.core.spec import parse_shape, shape_text
from engiopt_flow.core.task import SPLITS
from engiopt_flow.datasets import imported
from engiopt_flow.datasets.base import Dataset
from engiopt_flow.datasets.local import LocalDataset
from engiopt_flow.datasets.sources import open_dataset
from engiopt_flow.plugins.registry import load_task
from engiopt_flow.system import storage
from engiopt_flow.system.arrays import digest
from engiopt_flow.system.errors import InputError, require_at_least, unknown


@dataclass(frozen=True)
class Common:
    problem: str = "beams2d"
    """A problem from `engiopt list`."""
    shape: str | None = None
    """Another grid, as rows x columns, such as 25x50."""
    json: bool = False
    """Print one JSON document."""


@dataclass(frozen=True)
class Build:
    """Compute a problem's dataset ahead of time. Repeating the command resumes it."""

    split: Literal["train", "val", "test", "all"] = "all"
    """The split to compute."""
    rows: int | None = None
    """Only the first rows of each split."""
    workers: int | None = None
    """Processes. None takes all cores."""


@dataclass(frozen=True)
class Import:
    """Check a dataset and keep a copy in the cache, for `engiopt run --data NAME`."""

    path: tyro.conf.Positional[Path]
    """An npz file, or a folder from Hugging Face's save_to_disk."""
    name: str | None = None
    """None takes the file's name."""


@dataclass(frozen=True)
class Info:
    """Show a dataset's splits and what is cached. It computes nothing."""

    data: str = "local"
    """local, hub, a path, or the name of an import."""


_ACTIONS: dict[str, type] = {"build": Build, "import": Import, "info": Info}


def main(arguments: Sequence[str]) -> None:
    action, *rest = arguments or ["--help"]
    if action in ("-h", "--help"):
        lines = [f"  {name:7} {kind.__doc__}" for name, kind in _ACTIONS.items()]
        print("usage: engiopt data build|import|info [OPTIONS]\n", *lines, sep="\n")
        return
    if action not in _ACTIONS:
        raise unknown("data command", action, _ACTIONS)
    parsed = flags.parse(f"data {action}", rest, _ACTIONS[action], common=Common())
    own, common = parsed.main, parsed.common
    workers = own.workers if action == "build" else 1
    task = load_task(common.problem, parse_shape(common.shape), workers=workers)
    with working():
        dataset: Dataset
        if action == "import":
            name = own.name or own.path.resolve().stem.replace(" ", "-")
            if name in ("local", "hub"):
                raise InputError(f"--data {name} has its own meaning. Give another --name.")
            imported.store(task, imported.open_path(task, own.path), name)
            dataset = imported.open_stored(task, name)
        else:
            dataset = open_dataset(task, own.data if action == "info" else "local")
        if action == "build":
            require_at_least(1, own, "rows")
            for split in SPLITS if own.split == "all" else [own.split]:
                dataset.designs(split, np.arange(len(dataset.conditions(split)))[: own.rows])
        splits = {split: _describe(dataset, split) for split in SPLITS}
    local = isinstance(dataset, LocalDataset)
    place = str(dataset.folder) if isinstance(dataset, LocalDataset) else dataset.source
    imports = sorted(file.stem for file in imported.stored_path(task, "_").parent.glob("*.npz"))
    if common.json:
        facts = {"problem": task.name, "data": dataset.source, "note": dataset.note, "place": place}
        print(storage.to_json(facts | {"splits": splits, "imports": imports}))
        return
    print(f"{task.name}, {shape_text(task.shape)}: {dataset.note}")
    rows = [
        [split, *(str(value or 0) for value in found.values())] for split, found in splits.items()
    ]
    print_table(["split", "rows", "ready", "digest of ready rows"], rows)
    use = f"--problem {task.name} --shape {shape_text(task.shape)} --data {shlex.quote(place)}"
    print(f"Cache: {place}" if local else f"Use it with: {use}")
    if local and imports:
        print(f"Imports, for --data: {', '.join(imports)}")


def _describe(dataset: Dataset, split: str) -> dict[str, object]:
    ready, designs = dataset.ready(split)
    fingerprint = digest(dataset.conditions(split).matrix()[ready], designs) if len(ready) else None
    return {"rows": len(dataset.conditions(split)), "ready": len(ready), "digest": fingerprint}
