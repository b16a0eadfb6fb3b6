"""EngiBench's Beams2D, version 1."""

from dataclasses import replace
from typing import Any

import numpy as np

from engiopt_flow.core.conditions import Condition, Row
from engiopt_flow.core.spec import Spec
from engiopt_flow.core.task import DesignAids, Recipe
from engiopt_flow.interop import engibench, hub
from engiopt_flow.system.arrays import Array
from engiopt_flow.tasks.structural import RMIN, VOLFRAC, StructuralTask


class Beams2D(StructuralTask):
    """The stiffest right half of an MBB beam, under a point load on its top edge.

    Row 0 is the top, and column 0 the symmetry edge.
    """

    default_spec = Spec(
        "beams2d",
        (50, 100),
        (
            VOLFRAC,
            RMIN,
            Condition(
                "forcedist",
                0.0,
                0.0,
                1.0,
                meaning="Where the load acts: 0 at the whole beam's centre, 1 above the support.",
            ),
            Condition(
                "overhang_constraint",
                0.0,
                0.0,
                1.0,
                flag=True,
                aliases=("overhang",),
                meaning="Print from the bottom edge upward, with no overhang past 45°.",
            ),
        ),
        volume="volfrac",
    )
    revision = 1
    backends = {"engibench": engibench.EngiBenchBackend}
    presets = {
        "quick": {
            "*": {"train_rows": 1024},
            "cfm": {"eligible_from": 200},
            "diffusion": {"eligible_from": 200},
        }
    }

    @property
    def aids(self) -> DesignAids:
        return replace(super().aids, half=True)

    def held(self) -> Array:
        held = np.zeros((self.shape[0] + 1, self.shape[1] + 1, 2), bool)
        held[:, 0, 0] = held[-1, -1, 1] = True
        return held

    def force(self, row: Row) -> Array:
        force = np.zeros(self.held().shape)
        force[0, self.load_node(row), 1] = -1.0
        return force

    def load_node(self, row: Row) -> int:
        """The nearest top node. A tie goes right, also after a float32 round trip."""
        return int(round(row["forcedist"], 6) * self.shape[1] + 0.5 + 1e-9)

    def recipe(self) -> Recipe:
        forcedist, rmin, volfrac = np.meshgrid(
            np.linspace(0, 1, 21),
            np.linspace(1.5, 4, 11),
            np.linspace(0.15, 0.4, 21),
            indexing="ij",
        )
        grid = {"volfrac": volfrac, "rmin": rmin, "forcedist": forcedist}
        order = np.random.RandomState(42).permutation(volfrac.size)
        held_out = order[:971][np.random.RandomState(42).permutation(971)]
        return Recipe(
            {name: column.ravel().round(4) for name, column in grid.items()},
            {"train": order[971:], "val": held_out[243:], "test": held_out[:243]},
            "rebuilt locally, in the published order and splits",
            published_splits=True,
        )

    def published(self) -> Any:
        return hub.dataset("IDEALLab/beams_2d_{}_{}_v0".format(*self.shape))

    def engibench_problem(self) -> Any:
        sizes = {"nely": self.shape[0], "nelx": self.shape[1]}
        return engibench.problem_class("beams2d", "Beams2D")(config=sizes)

    def engibench_call(self, row: Row, design: Array | None, steps: int) -> engibench.Call:
        rows, columns = self.shape
        # EngiBench truncates the load's index, so aim a quarter of an index past the right one.
        forcedist = (self.load_node(row) + 0.125 / (rows + 1)) / columns
        overhang = bool(row["overhang_constraint"])
        config = {**row, "forcedist": forcedist, "overhang_constraint": overhang}
        return engibench.Call(self.engibench_problem(), design, config, {"max_iter": steps})
