"""The common part of minimum-compliance tasks. A new one only places supports and loads."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from engiopt_flow.core.spec import Condition, Conditions
from engiopt_flow.core.task import Support, Task
from engiopt_flow.core.trajectory import Trajectory
from engiopt_flow.system.arrays import Array

if TYPE_CHECKING:
    from engiopt_flow.physics.optimizers.simp import LoadCase

VOLFRAC = Condition("volfrac", 0.35, 0.0, 1.0, low_excluded=True)
RMIN = Condition("rmin", 2.0, 0.0, 50.0, low_excluded=True)


def _elements_at(nodes: Array) -> Array:
    return nodes[:-1, :-1] | nodes[1:, :-1] | nodes[:-1, 1:] | nodes[1:, 1:]


class StructuralTask(Task):
    """Its spec holds `VOLFRAC` and `RMIN`, and may hold a flag `overhang_constraint`.

    Node arrays have the shape (rows + 1, columns + 1, 2), for x to the right and y upward.
    """

    @abstractmethod
    def held(self) -> Array:
        """True where a node cannot move in that direction."""

    @abstractmethod
    def force(self, row: Mapping[str, float]) -> Array:
        """The force on each node."""

    def simulate_batch(self, designs: Array, conditions: Conditions) -> list[float]:
        return self._solve(designs, conditions, lambda case, design: case.simulate(design))

    def refine_batch(
        self, starts: Array | None, conditions: Conditions, max_iter: int
    ) -> list[Trajectory]:
        return self._solve(starts, conditions, lambda case, start: case.refine(start, max_iter))

    def optimize_batch(
        self, starts: Array | None, conditions: Conditions, max_iter: int, tolerance: float
    ) -> list[Trajectory]:
        return self._solve(
            starts, conditions, lambda case, start: case.optimize(start, max_iter, tolerance)
        )

    def unfilter(self, design: Array, row: Mapping[str, float]) -> Array:
        from engiopt_flow.physics.filters import cone_filter

        # What the optimizer filters is nearly binary, so doubling the logits comes closer still.
        sharp = cone_filter(self.shape, row["rmin"]).undo(design)
        return sharp**2 / (sharp**2 + (1 - sharp) ** 2)

    def sharper(self, row: Mapping[str, float]) -> Mapping[str, float]:
        # Below 1.5 elements the filter no longer prevents checkerboards.
        return {**row, "rmin": min(row["rmin"], max(row["rmin"] / 2, 1.5))}

    def overshoot(self, row: Mapping[str, float]) -> float:
        # The overhang filter's smoothed minimum can add half the root of its smoothing.
        return 0.005 * row.get("overhang_constraint", 0.0)

    def at_grid(self, conditions: Conditions, shape: tuple[int, ...]) -> Conditions:
        scale = np.sqrt(np.prod(shape) / np.prod(self.shape))
        return Conditions({**conditions, "rmin": conditions["rmin"] * scale})

    def support(self, row: Mapping[str, float]) -> Support:
        held = self.held()
        anchors = tuple(_elements_at(held[..., axis]) for axis in range(2))
        return Support(_elements_at(np.abs(self.force(row)).sum(axis=2) > 0), anchors)

    def _solve(
        self, designs: Array | None, conditions: Conditions, job: Callable[["LoadCase", Any], Any]
    ) -> list[Any]:
        # Imported here because numba is slow to load, and a finished run needs no physics.
        from engiopt_flow.physics.equations.elasticity import structure_for
        from engiopt_flow.physics.optimizers.simp import LoadCase

        structure = structure_for(self.held())
        cases = (
            LoadCase(
                structure,
                self.force(row),
                row["volfrac"],
                row["rmin"],
                bool(row.get("overhang_constraint")),
            )
            for row in conditions.rows()
        )
        return structure.solver.run(
            job(case, None if designs is None else np.ascontiguousarray(designs[index]))
            for index, case in enumerate(cases)
        )
