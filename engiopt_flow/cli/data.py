"""engiopt data"""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tyro

from engiopt_flow.cli import flags
from engiopt_flow.cli.display import print_table, working
from engiopt_flow.core.spec import shape_text
from engiopt_flow.core.task import SPLITS
from engiopt_flow.datasets import imported
from engiopt_flow.datasets.base import Dataset
from engiopt_flow.datasets.cluster import build_on_slurm
from engiopt_flow.datasets.local import LocalDataset
from engiopt_flow.datasets.sources import open_dataset
from engiopt_flow.plugins.choice import Choice, choose
from engiopt_flow.plugins.registry import task_class
from engiopt_flow.system import storage
from engiopt_flow.system.arrays import digest_in_parts
from engiopt_flow.system.errors import InputError, require_within, unknown
from engiopt_flow.system.text import read_toml


@dataclass(frozen=True)
class Common:
    problem: str = "beams2d"
    """A problem from `engiopt list`, or ./file.py:Class."""
    shape: str | None = None
    """Another grid, such as 25x50 (rows x columns) or 24x24x12."""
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
    """The local cores to use. None takes all."""
    executor: Literal["local", "slurm"] = "local"
    """Local processes, or a Slurm job array that shares this cache."""
    jobs: int = 100
    """Slurm: the most jobs to spread the rows over."""
    slurm: Path | None = None
    """Slurm: a TOML file with a [slurm] table, such as a study file."""

    def __post_init__(self) -> None:
        require_within(1, 10**9, self, "rows")
        require_within(1, 10_000, self, "jobs")
        if self.slurm and self.executor != "slurm":
            raise InputError("--slurm is for a job array. Add --executor slurm.")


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
    with working():
        kind = task_class(flags.peek(rest, problem=Common.problem).problem)
    groups = {"common": Common(), "problem": kind.Options()}
    parsed = flags.parse(f"data {action}", rest, _ACTIONS[action], **groups)
    own, common = parsed.main, parsed.common
    workers = own.workers if action == "build" else 1
    task = kind(common.shape, "native", workers, **flags.given(parsed, rest, "problem"))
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
            assert isinstance(dataset, LocalDataset)
            _build(dataset, choose("problem", common.problem), own)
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
    grid = ["--shape", shape_text(task.shape)] if common.shape else []
    use = shlex.join(["--problem", common.problem, *grid, "--data", place])
    print(f"Cache: {place}" if local else f"Use it with: {use}")
    if local and imports:
        print(f"Imports, for --data: {', '.join(imports)}")


def _build(dataset: LocalDataset, problem: Choice, own: Build) -> None:
    splits = SPLITS if own.split == "all" else [own.split]
    wanted = {split: np.arange(len(dataset.conditions(split)))[: own.rows] for split in splits}
    if own.executor == "slurm":
        parameters = read_toml(own.slurm).get("slurm") if own.slurm else {}
        if not isinstance(parameters, dict):
            raise InputError(f"{own.slurm} has no [slurm] table. Add one.")
        build_on_slurm(dataset, problem.reference or problem.name, wanted, parameters, own.jobs)
    for split, positions in wanted.items():
        dataset.build(split, positions)


def _describe(dataset: Dataset, split: str) -> dict[str, object]:
    conditions, found = dataset.conditions(split), {p: d.shape for p, d in dataset.ready(split)}
    parts: list[Any] = [(array.shape, [array]) for array in conditions.take(list(found)).arrays()]
    # Row by row, since a large dataset need not fit in memory.
    designs = (design for position, design in dataset.ready(split) if position in found)
    parts.append(((len(found), *next(iter(found.values()), ())), designs))
    fingerprint = digest_in_parts(parts) if found else None
    return {"rows": len(conditions), "ready": len(found), "digest": fingerprint}
