"""The start that needs no data: the same problem, solved on coarser grids."""

import math

import numpy as np

from engiopt_flow.core.conditions import Conditions
from engiopt_flow.core.grids import resize
from engiopt_flow.core.task import Task
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import InputError

SMALL_GRID = 4000
"""A grid of fewer elements is not halved again."""
_MOST_CALLS, _TOLERANCE = 100, 2e-3


def coarse_starts(
    task: Task, conditions: Conditions, proposals: Array | None = None
) -> tuple[Array, Array] | None:
    """Starts on the task's grid, and each one's cost in calls there. None if it cannot be halved.

    The coarsest grid starts cold, or from `proposals`, which have a still coarser grid.
    """
    coarse = task.coarser()
    if coarse is None or (proposals is not None and coarse.shape[0] < 1.5 * proposals.shape[1]):
        return None
    asked = task.coarser_conditions(conditions, coarse)
    starts, calls = None, np.zeros(len(conditions))
    if math.prod(coarse.shape) > SMALL_GRID and (found := coarse_starts(coarse, asked, proposals)):
        starts, calls = found
    elif proposals is not None:
        starts = resize(proposals, coarse.shape, task.nodal)
    try:
        starts = None if starts is None else coarse.polish(starts, asked)
        if type(task).optimize_batch is Task.optimize_batch:
            runs = coarse.refine(starts, asked, _MOST_CALLS, "Solving on a coarser grid")
        else:
            runs = coarse.optimize(
                starts, asked, _MOST_CALLS, _TOLERANCE, "Solving on a coarser grid"
            )
    except InputError:  # a feature of the case is too fine for that grid
        return None
    calls = (calls + [len(run.objectives) for run in runs]) * math.prod(coarse.shape)
    designs = np.array([run.design for run in runs]).clip(*task.spec.bounds)
    return resize(designs, task.shape, task.nodal), calls / math.prod(task.shape)
