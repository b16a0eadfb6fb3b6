"""EngiBench's HeatConduction2D, without its container."""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from engiopt_flow.core.conditions import Condition, Conditions, Row
from engiopt_flow.core.regions import Regions
from engiopt_flow.core.spec import Spec
from engiopt_flow.core.task import Attachments, DesignAids, Recipe, Task
from engiopt_flow.core.trajectory import Trajectory
from engiopt_flow.interop import engibench, hub
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import InputError

if TYPE_CHECKING:
    from engiopt_flow.physics.equations.heat import Plate


class HeatConduction2D(Task):
    """The conductor that best cools an evenly heated square through its edges.

    Column 0 holds the adiabatic strip.
    """

    default_spec = Spec(
        "heatconduction2d",
        (101, 101),
        (
            Condition(
                "volume",
                0.5,
                0.0,
                1.0,
                low_excluded=True,
                aliases=("volfrac",),
                meaning="The share of the square that is conductor.",
            ),
            Condition("length", 0.5, 0.0, 1.0, meaning="The insulated share of the left edge."),
        ),
        volume="volume",
    )
    bandwidth = 10.0
    revision = 1
    batch_size = 4
    nodal = True
    backends = {"engibench": engibench.EngiBenchBackend}
    presets = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.shape[0] != self.shape[1]:
            raise InputError(f"{self.name} needs a square grid, such as 101x101, not {self.shape}.")

    @property
    def aids(self) -> DesignAids:
        return DesignAids(simulate_solids=self._simulate_solids, sharpen=self._sharpen)

    # Physics is imported on use, because numba is slow to load and a finished run needs none.

    def simulate_batch(self, designs: Array, conditions: Conditions) -> list[float]:
        from engiopt_flow.physics.heat_quirks import simulate

        return [simulate(plate, design) for plate, design, _ in self._cases(designs, conditions)]

    def refine_batch(
        self, starts: Array | None, conditions: Conditions, max_iter: int
    ) -> list[Trajectory]:
        from engiopt_flow.physics.heat_quirks import refine

        return [refine(*case, max_iter) for case in self._cases(starts, conditions)]

    def reference_batch(self, conditions: Conditions) -> list[Trajectory]:
        from engiopt_flow.physics.heat_quirks import refine

        return [refine(*case, 100, stop_early=False) for case in self._cases(None, conditions)]

    def optimize_batch(
        self, starts: Array | None, conditions: Conditions, max_iter: int, tolerance: float
    ) -> list[Trajectory]:
        from engiopt_flow.physics.solvers.jobs import run

        return [
            run([plate.optimize(start, volume, max_iter, tolerance)])[0]
            for plate, start, volume in self._cases(starts, conditions)
        ]

    def _simulate_solids(self, designs: Array, conditions: Conditions) -> list[float]:
        from engiopt_flow.physics.solvers.jobs import run

        return [
            run([plate.analyse_solid(design)])[0][0]
            for plate, design, _ in self._cases(designs, conditions)
        ]

    def support(self, row: Row) -> Attachments:
        from engiopt_flow.physics.equations.heat import sink_nodes

        return Attachments(None, sink_nodes(self.shape[0], row["length"]))

    def _sharpen(self, design: Array, row: Row) -> Iterator[Array]:
        """With a solid rim along the sink, which is the base that makes all branches one body."""
        from engiopt_flow.physics.equations.heat import plate
        from engiopt_flow.physics.optimizers.projection import Projection

        sink = self.support(row).held_nodes
        projection = Projection(Regions(sink, np.zeros_like(sink)), sink, row["volume"], 1.3)
        return projection.sharpen(plate(self.shape[0], row["length"]).analyse_solid, design)

    def _cases(
        self, designs: Array | None, conditions: Conditions
    ) -> Iterator[tuple["Plate", Any, float]]:
        from engiopt_flow.physics.equations.heat import plate

        for index, row in enumerate(conditions.rows()):
            design = None if designs is None else designs[index]
            yield plate(self.shape[0], row["length"]), design, row["volume"]

    def recipe(self) -> Recipe:
        volume, length = np.indices((21, 21)).reshape(2, -1)
        held_out = np.isin(volume, (6, 14)) | np.isin(length, (11, 16))
        order = np.random.RandomState(42).permutation(np.flatnonzero(held_out))
        return Recipe(
            {"volume": (0.3 + 0.015 * volume).round(3), "length": (0.05 * length).round(2)},
            {"train": np.flatnonzero(~held_out), "val": order[40:], "test": order[:40]},
            "rebuilt locally; the split is this package's own, since the published one "
            "is not known",
        )

    def published(self) -> Any:
        return hub.dataset_at_default_grid(self, "IDEALLab/heat_conduction_2d_v0")

    def engibench_problem(self) -> Any:
        problem = engibench.problem_class("heatconduction2d", "HeatConduction2D")
        return problem(resolution=self.shape[0])

    def engibench_call(self, row: Row, design: Array | None, steps: int) -> engibench.Call:
        config = {**row, "length": round(row["length"], 6)}
        return engibench.Call(self.engibench_problem(), design, config, {"max_iter": steps})
