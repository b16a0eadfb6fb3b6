"""EngiBench's Beams3D, version 0."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from engiopt_flow.core.conditions import ELEMENTS, Condition, Conditions, Row
from engiopt_flow.core.spec import Spec, shape_text
from engiopt_flow.core.symmetry import Mirror, Swap
from engiopt_flow.core.task import DesignAids, Recipe
from engiopt_flow.core.trajectory import Trajectory
from engiopt_flow.interop import engibench, hub
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import InputError
from engiopt_flow.tasks.structural import RMIN, VOLFRAC, StructuralTask

if TYPE_CHECKING:
    from engiopt_flow.physics.equations.elasticity import Loading
    from engiopt_flow.physics.optimizers.sensitivity import SensitivityCase

_SPLIT_ENDS = {"train": (0, 2000), "val": (2000, 2200), "test": (2200, 2400)}


def _load_position(axis: str) -> Condition:
    meaning = f"Where the load acts on the top face, from 0 to 1 along {axis}."
    return Condition(f"forcedist_{axis}", 0.5, 0.0, 1.0, meaning=meaning)


class Beams3D(StructuralTask):
    """The stiffest block between four clamped bottom corners and a point load on its top face.

    Designs are indexed [y, x, z], and z = 0 is the bottom.
    """

    default_spec = Spec(
        "beams3d",
        (16, 16, 16),
        (
            Condition("volfrac", 0.3, 0.001, 1.0, low_excluded=True, meaning=VOLFRAC.meaning),
            Condition("rmin", 1.5, 0.0, 50.0, True, unit=ELEMENTS, meaning=RMIN.meaning),
            _load_position("x"),
            _load_position("y"),
        ),
        volume="volfrac",
        symmetries=(
            Mirror(0, "forcedist_y"),
            Mirror(1, "forcedist_x"),
            Swap((0, 1), ("forcedist_y", "forcedist_x")),
        ),
    )
    revision = 1
    batch_size = 8
    backends = {"engibench": engibench.EngiBenchBackend}
    presets = {
        "quick": {"*": {"train_rows": 1000}},
        # The paper's U-Net is for two axes.
        "paper": {"cfm": {"backbone": "conv"}, "diffusion": {"backbone": "conv"}},
    }

    @property
    def aids(self) -> DesignAids:
        return replace(super().aids, finer_is_fine=True)

    def held(self) -> Array:
        held = np.zeros((*np.add(self.shape, 1), 3), bool)
        held[:: self.shape[0], :: self.shape[1], 0] = True
        return held

    def force(self, row: Row) -> Array:
        force = np.zeros((*np.add(self.shape, 1), 3))
        # Python rounds a half to the even node, here as in EngiBench.
        y, x = round(row["forcedist_y"] * self.shape[0]), round(row["forcedist_x"] * self.shape[1])
        force[y, x, -1, 2] = 0.5
        return force

    def _case(self, loading: "Loading", row: Row) -> "SensitivityCase":
        from engiopt_flow.physics.optimizers.sensitivity import Compliance, SensitivityCase

        return SensitivityCase(Compliance(loading), row["volfrac"], row["rmin"])

    def reference_batch(self, conditions: Conditions) -> list[Trajectory]:
        return self.refine_batch(None, conditions, 200)

    def unfilter(self, design: Array, row: Row) -> Array:
        return design

    def recipe(self) -> Recipe:
        # Drawn row by row, so that the volume and radius of a row are the same on every grid.
        draws = np.random.RandomState(42).random_sample((_SPLIT_ENDS["test"][1], 4)).T
        rows, columns, _ = self.shape
        return Recipe(
            {
                "volfrac": (0.15 + 0.25 * draws[0]).round(4),
                "rmin": (1.3 + 1.2 * draws[1]).round(3),
                "forcedist_x": np.floor(draws[2] * (columns + 1)) / columns,
                "forcedist_y": np.floor(draws[3] * (rows + 1)) / rows,
            },
            {name: np.arange(*ends) for name, ends in _SPLIT_ENDS.items()},
            "computed from this package's own recipe, since the published one is not known",
        )

    def published(self) -> Any:
        if self.shape not in [(size,) * 3 for size in (16, 32, 64)]:
            raise InputError(
                f"EngiBench publishes beams3d only at 16, 32 and 64 elements a side, not "
                f"{shape_text(self.shape)}. Use --data local."
            )
        return hub.dataset(f"IDEALLab/beams_3d_{self.shape[0]}_v0")

    def engibench_problem(self) -> Any:
        sizes = dict(zip(("nely", "nelx", "nelz"), self.shape, strict=True))
        return engibench.problem_class("beams3d", "Beams3D")(config=sizes)

    def engibench_call(self, row: Row, design: Array | None, steps: int) -> engibench.Call:
        return engibench.Call(self.engibench_problem(), design, row, {"max_iter": steps})
