"""The start that needs no data: the same problem, solved on coarser grids."""

import math
from typing import Any

import numpy as np

from engiopt_flow.core.conditions import Conditions
from engiopt_flow.core.generator import Generator, uniform_designs
from engiopt_flow.core.grids import resize
from engiopt_flow.core.task import Task
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import InputError

SMALL_GRID = 4000
"""A grid of fewer elements is not halved again."""
_MOST_CALLS, _TOLERANCE = 100, 2e-3


class Coarse(Generator):
    """The same problem, solved on coarser grids and enlarged. It needs no data."""

    needs_training_data = False
    needs_task = True
    task: Task

    def sample(self, conditions: Conditions, seed: int) -> Array:
        found = coarse_starts(self.task, conditions)
        if found is None or not found[1].any():
            raise InputError(
                f"The grid of {self.spec.name} cannot be halved: it is too small, or its "
                "features need it. Use a finer grid, or another generator."
            )
        starts, self.solver_calls = found
        return starts


def coarse_starts(
    task: Task, conditions: Conditions, proposals: Array | None = None
) -> tuple[Array, Array] | None:
    """Starts on the task's grid, and each one's cost in calls there. None if it cannot be halved.

    The coarsest grid starts cold, or from `proposals`, which have a still coarser grid. A case with
    a feature that is too fine for half the grid gets that start on the task's own.
    """
    coarse = task.coarser()
    if coarse is None or (proposals is not None and coarse.shape[0] < 1.5 * proposals.shape[1]):
        return None

    def solved(cases: Any) -> tuple[Array, Array]:
        asked, given = conditions.take(cases), None if proposals is None else proposals[cases]
        try:
            return _through(coarse, task, asked, given)
        except InputError:
            if len(cases) > 1:
                starts, calls = zip(*(solved([case]) for case in cases), strict=True)
                return np.concatenate(starts), np.concatenate(calls)
        if given is None:
            return uniform_designs(task.spec, asked), np.zeros(1)
        return resize(given, task.shape, task.nodal), np.zeros(1)

    return solved(np.arange(len(conditions)))


def _through(
    coarse: Task, task: Task, conditions: Conditions, proposals: Array | None
) -> tuple[Array, Array]:
    asked, label = task.coarser_conditions(conditions, coarse), "Solving on a coarser grid"
    starts, calls = None, np.zeros(len(conditions))
    if math.prod(coarse.shape) > SMALL_GRID and (found := coarse_starts(coarse, asked, proposals)):
        starts, calls = found
    elif proposals is not None:
        starts = resize(proposals, coarse.shape, task.nodal)
    starts = None if starts is None else coarse.polish(starts, asked)
    if type(task).optimize_batch is Task.optimize_batch:
        runs = coarse.refine(starts, asked, _MOST_CALLS, label)
    else:
        runs = coarse.optimize(starts, asked, _MOST_CALLS, _TOLERANCE, label)
    calls = (calls + [len(run.objectives) for run in runs]) * math.prod(coarse.shape)
    designs = np.array([run.design for run in runs]).clip(*task.spec.bounds)
    return resize(designs, task.shape, task.nodal), calls / math.prod(task.shape)
