"""EngiBench's Beams2D."""

import dataclasses
from typing import Any

import numpy as np

from engiopt_flow.interop.engibench import problem_class
from engiopt_flow.interop.extras import import_without_extras
from engiopt_flow.physics.optimizers.simp import START_BLEND
from engiopt_flow.problems.base import Native, Settings, one_case, solved, task_for, warn
from engiopt_flow.problems.rows import COMPLIANCE, Layout
from engiopt_flow.system.arrays import Array

_FIRST, _LATEST = (problem_class(f"beams2d.v{version}", "Beams2D") for version in (0, 1))
_Step = import_without_extras("engibench.problems.beams2d.v0").ExtendedOptiStep


class Beams2D(Native, _LATEST):  # type: ignore[misc,valid-type]
    """The stiffest half of an MBB beam."""

    replaces = _LATEST
    _layout = Layout(COMPLIANCE)

    def _task(self, settings: Any = None) -> Any:
        settings = settings or self.config
        return task_for("beams2d", (int(settings.nely), int(settings.nelx)), workers=1)

    def _case(self, design: Any, settings: Any) -> tuple[Any, Any]:
        task = self._task(settings)
        rows, columns = task.shape
        if np.shape(design) == (rows * columns,):
            design = np.reshape(design, (columns, rows)).T
        design, row = one_case(task, design, vars(settings))
        theirs = int(1 + 2 * settings.forcedist * columns * (rows + 1))
        if theirs != 1 + 2 * task.load_node(row) * (rows + 1):
            warn(
                "EngiBench misplaces the load for this forcedist. Here it acts on the nearest top "
                "node, so the results differ."
            )
        case = task.case(row, penalty=float(settings.penal))
        return design, dataclasses.replace(case, blend=START_BLEND * self.version)

    def simulate(self, design: Array, config: Settings = None, *, ce: Array | None = None) -> Array:
        if ce is not None:  # the caller has solved already
            return self.replaces.simulate(self, design, config, ce=ce)
        design, case = self._case(design, dataclasses.replace(self.simulate_config, **config or {}))
        return np.array([solved(case.simulate(design))])

    def optimize(self, starting_point: Array | None = None, config: Settings = None) -> Any:
        settings = self.Config(**{**dataclasses.asdict(self.simulate_config), **(config or {})})
        start, case = self._case(starting_point, settings)
        iterates: list[Array] = []
        result = solved(case.refine(start, int(settings.max_iter), iterates))
        steps = enumerate(zip(result.objectives, iterates, strict=True))
        return result.design, [
            _Step(np.array([objective]), number, design=design.T.flatten())
            for number, (objective, design) in steps
        ]


class Beams2DV0(Beams2D):
    """Version 0, which takes a start as it is."""

    replaces, version = _FIRST, 0
