"""What all the problems share."""

import os
import warnings
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
from engibench import core

from engiopt_flow.core.conditions import Row
from engiopt_flow.core.task import Task
from engiopt_flow.core.trajectory import Trajectory
from engiopt_flow.interop import DATA_VARIABLE
from engiopt_flow.physics.solvers.jobs import Job, NotConvergedError, run
from engiopt_flow.plugins.origin import PACKAGE, top_level
from engiopt_flow.plugins.registry import load_task
from engiopt_flow.problems.rows import Layout, local_dataset
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import EngioptError, InputError

Settings = Mapping[str, Any] | None
IS_NEWER_THAN_RELEASE = hasattr(core, "SimulationResult")
"""EngiBench's main branch still calls itself 0.2.0."""

task_for = lru_cache(maxsize=8)(load_task)


class Native:
    """Comes before EngiBench's class among the bases."""

    replaces: ClassVar[Any] = None
    """EngiBench's own class."""
    container_id = None
    _dataset: Any
    _layout: ClassVar[Layout]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if top_level(cls.__module__) != PACKAGE and cls.replaces:
            inner = [name for name in vars(cls) if name[0] == "_" and name[:2] != "__"]
            # Only EngiBench's beams call `simulate` at each step.
            inner += ["simulate"] * ("simulate" in vars(cls) and cls.replaces.__name__ == "Beams2D")
            if unused := [
                name for name in inner if hasattr(cls.replaces, name) and name != "_dataset"
            ]:
                warnings.warn(
                    f"{cls.__name__} changes {', '.join(unused)}, which engiopt-flow's optimizer "
                    "does not use. If that should change the results, subclass `.replaces` "
                    "instead.",
                    stacklevel=2,
                )

    def _task(self) -> Task:
        raise NotImplementedError

    @property
    def dataset(self) -> Any:
        if self._dataset is None and os.environ.get(DATA_VARIABLE) == "local":
            task = self._task()
            self._dataset = local_dataset(
                type(task)(task.shape, **vars(task.options)), self._layout
            )
        return super().dataset if self._dataset is None else self._dataset  # type: ignore[misc]

    if IS_NEWER_THAN_RELEASE:

        def simulate_verbose(self: Any, *args: Any, **kwargs: Any) -> Any:
            return core.SimulationResult(self.simulate(*args, **kwargs))


def one_case(task: Task, design: Any, settings: Mapping[str, Any]) -> tuple[Any, Row]:
    """A checked design, or None, and the task's conditions among the settings."""
    names = (*task.spec.names, *(field.name for field in task.spec.fields))
    given = {name: settings[name] for name in names if name in settings}
    if design is None:
        return None, task.spec.parse(given, rows=1).rows()[0]
    if np.squeeze(design).shape != task.shape:
        raise InputError(
            f"The design has shape {tuple(np.shape(design))}, and this problem's is {task.shape}. "
            "Check the order of its axes, and the problem's grid."
        )
    designs, parsed = task.check(np.reshape(design, (1, *task.shape)), given, "The design's values")
    return np.ascontiguousarray(designs[0]), parsed.rows()[0]


def solved(job: Job[Any]) -> Any:
    """A job's result. EngiBench's interface has no place for a failure, so that raises."""
    try:
        [result] = run([job])
    except NotConvergedError as error:
        raise EngioptError(
            f"There is no result: {error}. Join the loads to the supports."
        ) from None
    return finished(result) if isinstance(result, Trajectory) else result


def finished(result: Trajectory) -> Trajectory:
    if result.failure:
        raise EngioptError(f"The optimizer gave up: {result.failure}. Try another start.")
    return result


def history(*columns: Array, first: int = 0) -> list[Any]:
    """One step for each entry of the objectives' columns."""
    steps = enumerate(zip(*columns, strict=True), first)
    return [core.OptiStep(np.array(values), number) for number, values in steps]


def warn(difference: str) -> None:
    """Python shows it once for each of the caller's lines."""
    warnings.warn(difference, stacklevel=4)
