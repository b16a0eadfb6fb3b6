"""Finds designs that are stored another way round than the task reads them.

Their shape cannot tell, but the physics can: an optimized design is good only one way round.
"""

from collections.abc import Iterator

import numpy as np

from engiopt_flow.core.spec import Pairs
from engiopt_flow.core.task import Task
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import InputError

_BETTER = 1.1
_SAME_VOLUME = 0.02
_PROBED_ELEMENTS = 500_000


def _readings(task: Task, designs: Array) -> Iterator[tuple[str, str, Array]]:
    """How the designs may have been stored, the remedy, and the designs after it."""
    if task.shape[0] == task.shape[1]:
        yield "transposed", "designs.swapaxes(1, 2)", designs.swapaxes(1, 2)
    yield "upside down", "designs[:, ::-1]", designs[:, ::-1]
    yield "mirrored", "designs[:, :, ::-1]", designs[:, :, ::-1]
    yield "turned by 180°", "designs[:, ::-1, ::-1]", designs[:, ::-1, ::-1]
    if task.spec.volume:
        total = sum(task.spec.bounds)
        yield "inverted", f"{total:g} - designs", (total - designs).clip(*task.spec.bounds)


def refuse_other_conventions(task: Task, train: Pairs) -> None:
    if len(task.shape) != 2:
        return
    count = np.clip(_PROBED_ELEMENTS // train.designs[0].size, 3, 12)
    probe = train.take(np.unique(np.linspace(0, len(train) - 1, count).astype(int)))
    target = probe.conditions[task.spec.volume] if task.spec.volume else 0

    def measure(designs: Array) -> tuple[Array, Array]:
        objectives = task.simulate_batch(np.ascontiguousarray(designs), probe.conditions)
        return np.array(objectives), np.abs(designs.mean(axis=(1, 2)) - target)

    given, given_error = measure(probe.designs)
    suspects = []
    for fault, remedy, designs in _readings(task, probe.designs):
        objectives, error = measure(designs)
        # More material always scores better, so a change of volume decides first.
        by_volume = np.abs(error - given_error) > _SAME_VOLUME
        margin = (_BETTER - 1) * np.minimum(np.abs(given), np.abs(objectives))
        better = np.where(by_volume, error < given_error, objectives < given - margin)
        worse = np.where(by_volume, error > given_error, objectives > given + margin)
        if better.mean() > 0.5 and not worse.any():
            suspects.append((np.median(error).round(2), np.median(objectives), fault, remedy))
    if suspects:
        *_, fault, remedy = min(suspects)
        raise InputError(
            f"Its designs look {fault}: most of {len(probe)} training designs fit {task.name} "
            f"clearly better as {remedy}. Save them that way."
        )
