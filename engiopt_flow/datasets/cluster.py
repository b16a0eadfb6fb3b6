"""Spreads the rows of a dataset over a Slurm job array."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from engiopt_flow.core.settings import plain
from engiopt_flow.datasets.local import LocalDataset
from engiopt_flow.plugins.registry import task_class
from engiopt_flow.system import progress, storage
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import EngioptError
from engiopt_flow.system.slurm import Cluster


def _build_share(
    cache: str, identity: str, arguments: tuple[Any, ...], rows: list[tuple[str, int]]
) -> None:
    os.environ["ENGIOPT_FLOW_CACHE"] = cache
    problem, shape, options = arguments
    dataset = LocalDataset(task_class(problem).restored(shape, "native", None, **options))
    if dataset.identity != identity:
        raise EngioptError("The task's code has changed since this job was submitted.")
    for split in dict(rows):
        dataset.build(split, np.array([position for name, position in rows if name == split]))


def build_on_slurm(
    dataset: LocalDataset,
    problem: str,
    wanted: Mapping[str, Array],
    parameters: Mapping[str, Any],
    jobs: int,
) -> None:
    """Compute the missing ones of the `wanted` positions of each split, in at most `jobs` jobs."""
    storage.make_folder(dataset.folder / "logs", "ENGIOPT_FLOW_CACHE")
    cluster, task = Cluster(dataset.folder / "logs", parameters), dataset.task
    rows = [(split, int(p)) for split in wanted for p in dataset.missing(split, wanted[split])]
    count = min(jobs, -(-len(rows) // task.batch_size))
    shares = [rows[first::count] for first in range(count)]
    arguments = problem, task.shape, plain(task.options)
    calls = [(str(storage.cache_folder()), dataset.identity, arguments, share) for share in shares]
    failures = []
    with progress.stage("Computing data on Slurm", len(rows)) as advance:
        for index, failure in cluster.run(_build_share, calls):
            failures += [failure] * bool(failure)
            advance(len(shares[index]))
    if failures:
        raise EngioptError(
            f"{len(failures)} of {count} jobs failed. Finished rows are kept, and repeating the "
            f"command submits the others. The first failure: {failures[0]}"
        )
    if any(len(dataset.missing(split, wanted[split])) for split in wanted):
        raise EngioptError(
            f"The jobs' rows did not appear in {dataset.folder}. Set ENGIOPT_FLOW_CACHE to a "
            "folder that all nodes share."
        )
