"""The common part of minimum-compliance tasks. A new one only places supports and loads."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from engiopt_flow.core.conditions import ELEMENTS, Condition, Conditions, Row
from engiopt_flow.core.grids import elements_at, nodes_of
from engiopt_flow.core.regions import Regions
from engiopt_flow.core.task import Attachments, DesignAids, Task
from engiopt_flow.core.trajectory import Trajectory
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import InputError, naming

if TYPE_CHECKING:
    from engiopt_flow.physics.equations.elasticity import Loading

VOLFRAC = Condition(
    "volfrac", 0.35, 0.0, 1.0, low_excluded=True, meaning="The share of the space that is material."
)
RMIN = Condition(
    "rmin",
    2.0,
    0.0,
    50.0,
    low_excluded=True,
    unit=ELEMENTS,
    meaning="The filter's radius, in elements. A wider one gives fewer and thicker members.",
)


class StructuralTask(Task):
    """Its spec holds `VOLFRAC` and `RMIN`, and in 2D may hold a flag `overhang_constraint`.

    In 2D, node arrays have the shape (rows + 1, columns + 1, 2), for x to the right and y upward.
    In 3D, designs and nodes are indexed [y, x, z], and the last axis holds x, y and z.
    """

    @property
    def aids(self) -> DesignAids:
        return DesignAids(sharpen=self._sharpen, penalty=3, overhang="overhang_constraint")

    @abstractmethod
    def held(self) -> Array:
        """True where a node cannot move in that direction."""

    @abstractmethod
    def force(self, row: Row) -> Array:
        """The force on each node."""

    def simulate_batch(self, designs: Array, conditions: Conditions) -> list[float]:
        from engiopt_flow.physics.solvers.jobs import or_nan

        return self._solve(designs, conditions, lambda case, design: or_nan(case.simulate(design)))

    def refine_batch(
        self, starts: Array | None, conditions: Conditions, max_iter: int
    ) -> list[Trajectory]:
        return self._solve(starts, conditions, lambda case, start: case.refine(start, max_iter))

    def optimize_batch(
        self, starts: Array | None, conditions: Conditions, max_iter: int, tolerance: float
    ) -> list[Trajectory]:
        # No iterates have to be matched here, and this leaves the objective good to 1e-8.
        return self._solve(
            starts, conditions, lambda case, x: case.optimize(x, max_iter, tolerance), residual=1e-4
        )

    def unfilter(self, design: Array, row: Row) -> Array:
        from engiopt_flow.physics.filters import cone_filter

        # What the optimizer filters is nearly binary, so doubling the logits comes closer still.
        sharp = cone_filter(self.shape, row["rmin"]).undo(design)
        return sharp**2 / (sharp**2 + (1 - sharp) ** 2)

    def overshoot(self, row: Row) -> float:
        # The overhang filter's smoothed minimum can add half the root of its smoothing.
        return 0.005 * row.get("overhang_constraint", 0.0)

    def support(self, row: Row) -> Attachments:
        held = self._held()
        return Attachments(
            np.abs(np.where(held, 0, self.force(row))).sum(axis=-1) > 0, held.sum(axis=-1) > 0
        )

    def _sharpen(self, design: Array, row: Row) -> Iterator[Array]:
        from engiopt_flow.physics.equations.elasticity import Loading, structure_for
        from engiopt_flow.physics.optimizers.projection import Projection, load_pads

        loaded, held = (elements_at(nodes) for nodes in vars(self.support(row)).values())
        member, nothing = max(row["rmin"] / 2, 1.5), np.zeros(self.shape, bool)
        given = self.regions(row) or Regions(nothing, nothing)
        regions = Regions(given.solid | load_pads(loaded, given, member), given.void)
        overhang = bool(row.get("overhang_constraint"))
        projection = Projection(regions, held, row["volfrac"], member, overhang)
        loading = Loading(structure_for(self._held()), self.force(row), 1e-3)
        return projection.sharpen(loading.compliance, design)

    def _held(self) -> Array:
        held, nodes = np.asarray(self.held(), bool), (*(n + 1 for n in self.shape), len(self.shape))
        if held.shape != nodes:
            raise InputError(f"held() must return the shape {nodes}, not {held.shape}.")
        return held

    def case(self, row: Row, penalty: float = 3.0, residual: float = 1e-6) -> Any:
        """What simulates, refines and optimizes one row."""
        # Imported here because numba is slow to load, and a finished run needs no physics.
        from engiopt_flow.physics.equations.elasticity import Loading, structure_for

        structure = structure_for(self._held())
        return self._case(Loading(structure, self.force(row), residual, penalty), row)

    def _case(self, loading: "Loading", row: Row) -> Any:
        from engiopt_flow.physics.optimizers.simp import LoadCase

        overhang, regions = bool(row.get("overhang_constraint")), self.regions(row)
        if overhang and len(self.shape) != 2:
            raise InputError("The overhang filter is for 2D grids. Turn overhang_constraint off.")
        if regions is not None:
            self._check_regions(regions, row)
        return LoadCase(loading, row["volfrac"], row["rmin"], overhang, regions)

    def _check_regions(self, regions: Regions, row: Row) -> None:
        if not np.shape(regions.solid) == np.shape(regions.void) == self.shape:
            raise InputError(f"Both masks of regions() must have a design's shape, {self.shape}.")
        if regions.fixed.sum() >= row["volfrac"] * regions.space:
            raise InputError(
                f"The solid regions alone fill {regions.fixed.sum() / max(regions.space, 1):.3g} "
                f"of the space, and volfrac is {row['volfrac']:g}. Raise volfrac, or shrink them."
            )
        reachable = nodes_of(np.logical_not(regions.void))
        held = self._held()
        if np.where(held, 0, self.force(row))[~reachable].any():
            raise InputError("A load acts inside a void region. Move the load or the region.")
        from engiopt_flow.physics.equations.elasticity import free_motions

        if motions := free_motions(held & reachable[..., None]):
            raise InputError(
                "With the supports that lie in void regions gone, the structure is free to "
                f"{' and to '.join(motions)}. Move the supports or the regions."
            )

    def _solve(
        self,
        designs: Array | None,
        conditions: Conditions,
        job: Callable[[Any, Any], Any],
        residual: float = 1e-6,
    ) -> list[Any]:
        from engiopt_flow.physics.solvers.jobs import run

        with naming(f"Task {self.name!r}"):
            return run(
                job(
                    self.case(row, residual=residual),
                    None if designs is None else np.ascontiguousarray(designs[index]),
                )
                for index, row in enumerate(conditions.rows())
            )
