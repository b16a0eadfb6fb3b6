"""EngiBench's ThermoElastic2D and ThermoElastic3D, as release 0.2.0 has them."""

from typing import Any

import numpy as np

from engiopt_flow.interop.engibench import problem_class
from engiopt_flow.interop.extras import is_installed
from engiopt_flow.problems.base import (
    IS_NEWER_THAN_RELEASE,
    Native,
    Settings,
    history,
    one_case,
    solved,
    task_for,
    warn,
)
from engiopt_flow.problems.rows import DESIGN, Layout, last
from engiopt_flow.results.voxels import draw_voxels
from engiopt_flow.system.arrays import Array
from engiopt_flow.tasks.thermoelastic import COMPLIANCES, HELD, RADIUS_2D

if IS_NEWER_THAN_RELEASE:
    raise ImportError(
        "The installed EngiBench has changed its thermoelastic problems since release 0.2.0, which "
        "ours follow. Use its own classes, or install that release."
    )

_PLATE, _BLOCK = (problem_class(f"thermoelastic{n}d", f"ThermoElastic{n}D") for n in (2, 3))


def _mean_density(result: Any) -> float:
    return result["design"].mean()


_COLUMNS = {
    **DESIGN,
    **{name: last(name) for name in COMPLIANCES},
    "volume_fraction": _mean_density,
}


class _ThermoElastic(Native):
    conditions: Any
    Config: Any

    def _task(self, held: Any = None) -> Any:
        """The masks set the grid."""
        nodes = np.shape(self.conditions.fixed_elements if held is None else held)
        x, y, *z = (size - 1 for size in nodes)
        return task_for(f"thermoelastic{len(nodes)}d", (y, x, *z), workers=1)

    def _case(self, design: Any, config: Any, optimizing: bool) -> tuple[Any, Any]:
        settings = {**vars(self.conditions), **(config or {})}
        task = self._task(settings[HELD])
        design, row = one_case(task, design, settings)
        if optimizing and len(task.shape) == 2:
            if row["rmin"] != RADIUS_2D:
                warn("As in EngiBench, rmin is always 1.1 in 2D. `load_task` honours it.")
            if task.shape[0] != task.shape[1]:
                warn("EngiBench's filter is wrong unless the grid is square. Here it is corrected.")
            row = {**row, "rmin": RADIUS_2D}
        return design, task.case(row)

    def _values(self, design: Array, case: Any) -> Array:
        solved(case.simulate(design))
        return np.array([*case.physics.compliances[-1], abs(design.mean() - case.volume)])

    def _steps(self, start: Array | None, case: Any, config: Any) -> Any:
        # EngiBench makes one step more than it is asked for.
        steps = int((config or {}).get("max_iter", self.Config.max_iter)) + 1
        result = solved(case.refine(start, steps))
        columns = *np.transpose(case.physics.compliances), np.abs(result.volumes - case.volume)
        return result.design.astype(np.float32), history(*columns, first=1)


class ThermoElastic2D(_ThermoElastic, _PLATE):  # type: ignore[misc,valid-type]
    """A heated plate that is both stiff and cool."""

    replaces = _PLATE
    _layout = Layout(_COLUMNS, ("nely", "nelx"))

    def simulate(self, design: Array, config: Settings = None) -> Array:
        return self._values(*self._case(design, config, False))

    def optimize(self, starting_point: Array | None, config: Settings = None) -> Any:
        return self._steps(*self._case(starting_point, config, True), config)


class ThermoElastic3D(_ThermoElastic, _BLOCK):  # type: ignore[misc,valid-type]
    """A heated block that is both stiff and cool."""

    replaces = _BLOCK
    _layout = Layout(_COLUMNS, ("nely", "nelx", "nelz"))

    def simulate(self, design: Array, config: Settings = None) -> Array:
        return self._values(*self._case(design, config, False))

    def optimize(self, starting_point: Array | None, config: Settings = None) -> Any:
        return self._steps(*self._case(starting_point, config, True), config)

    def render(self, design: Array, *, open_window: bool = False) -> Array:
        """An RGBA image: EngiBench's where napari is installed."""
        if is_installed("napari"):
            return super().render(design, open_window=open_window)
        from matplotlib import pyplot

        figure, axis = pyplot.subplots()
        draw_voxels(axis, np.asarray(design), labels=True)
        figure.canvas.draw()
        image = np.array(figure.canvas.buffer_rgba())  # type: ignore[attr-defined]
        pyplot.show() if open_window else pyplot.close(figure)
        return image
