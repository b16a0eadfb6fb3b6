"""EngiBench's HeatConduction2D."""

from typing import Any

import numpy as np

from engiopt_flow.interop.engibench import problem_class
from engiopt_flow.problems.base import Native, Settings, finished, history, one_case, task_for
from engiopt_flow.problems.rows import DESIGN, Layout
from engiopt_flow.system.arrays import Array

_THEIRS = problem_class("heatconduction2d", "HeatConduction2D")


class HeatConduction2D(Native, _THEIRS):  # type: ignore[misc,valid-type]
    """The conductor that best cools an evenly heated square."""

    replaces = _THEIRS
    _layout = Layout(DESIGN)

    def _task(self, resolution: int | None = None) -> Any:
        nodes = int(resolution or self.config.resolution)
        return task_for("heatconduction2d", (nodes, nodes), workers=1)

    def _case(self, design: Any, config: Settings) -> tuple[Any, Array, Any, int]:
        settings = {**vars(self.config), **(config or {})}
        task = self._task(settings["resolution"])
        design, row = one_case(task, design, settings)
        design = np.full(task.shape, row["volume"]) if design is None else design
        return task, design[None], task.spec.parse(row), int(settings["max_iter"])

    def simulate(self, design: Array | None = None, config: Settings = None) -> Array:
        task, designs, conditions, _ = self._case(design, config)
        return np.array(task.simulate_batch(designs, conditions))

    def optimize(self, starting_point: Array | None = None, config: Settings = None) -> Any:
        task, starts, conditions, steps = self._case(starting_point, config)
        [result] = map(finished, task.refine_batch(starts, conditions, steps))
        return result.design.clip(0, 1), history(result.objectives)

    def initialize_design(
        self, volume: float | None = None, resolution: int | None = None
    ) -> Array:
        volume = self.config.volume if volume is None else volume
        return np.full(self._task(resolution).shape, volume, float)
