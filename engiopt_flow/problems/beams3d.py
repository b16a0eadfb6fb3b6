"""EngiBench's Beams3D. No release has it yet, so its interface is here too."""

from dataclasses import dataclass, fields
from typing import Annotated, Any

import numpy as np
from engibench.constraint import THEORY, bounded, greater_than
from engibench.core import ObjectiveDirection, Problem
from gymnasium.spaces import Box

from engiopt_flow.core.conditions import Field
from engiopt_flow.interop.engibench import problem_class
from engiopt_flow.physics.equations.elasticity import Loading, structure_for
from engiopt_flow.physics.optimizers.sensitivity import Compliance, SensitivityCase
from engiopt_flow.problems.base import Native, Settings, history, one_case, solved, task_for
from engiopt_flow.problems.rows import COMPLIANCE, Layout
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import InputError

_Share = Annotated[float, bounded(lower=0.0, upper=1.0).category(THEORY)]


class _Unreleased(Problem[Array]):
    version = 0
    objectives = (("c", ObjectiveDirection.MINIMIZE),)

    @dataclass
    class Conditions:
        volfrac: _Share = 0.3
        rmin: Annotated[float, greater_than(0.0).category(THEORY)] = 1.5
        forcedist_x: _Share = 0.5
        forcedist_y: _Share = 0.5

    @dataclass
    class Config(Conditions):
        fixed_elements: Any = None
        """A mask of nodes, indexed [x, y, z]. None clamps the four bottom corners."""
        force_elements_z: Any = None
        """The same for the loads. None takes the top node at `forcedist_x` and `forcedist_y`."""
        penal: Annotated[float, bounded(lower=1.0).category(THEORY)] = 3.0
        nelx: int = 16
        nely: int = 16
        nelz: int = 16
        max_iter: int = 200

    def __init__(self, seed: int = 0, config: dict[str, Any] | None = None) -> None:
        super().__init__(seed)
        own = self.config = self.Config(**config or {})
        names = [field.name for field in fields(self.Conditions)]
        self.conditions = self.Conditions(**{name: getattr(own, name) for name in names})
        self.nelx, self.nely, self.nelz, self.max_iter = own.nelx, own.nely, own.nelz, own.max_iter
        self.design_space = Box(0.0, 1.0, (own.nely, own.nelx, own.nelz), np.float32)
        is_published = own.nelx == own.nely == own.nelz and own.nelx in (16, 32, 64)
        self.dataset_id = f"IDEALLab/beams_3d_{own.nelx}_v0" * is_published

    @property
    def dataset(self) -> Any:
        if not self.dataset_id:
            raise InputError("EngiBench publishes Beams3D only for cubes of 16, 32 and 64 a side.")
        return super().dataset


def _installed() -> Any:
    try:
        return problem_class("beams3d", "Beams3D")
    except InputError:
        return None


_THEIRS = _installed()


class Beams3D(Native, _THEIRS or _Unreleased):  # type: ignore[misc]
    """The stiffest block between four clamped corners and a load on its top face."""

    replaces = _THEIRS
    _layout = Layout(COMPLIANCE)

    def _task(self) -> Any:
        return task_for("beams3d", self.design_space.shape, workers=1)

    def _case(self, design: Any, config: Settings) -> tuple[Any, SensitivityCase]:
        task, given = self._task(), config or {}
        settings = {**vars(self.config), **given}
        if given.keys() & {"forcedist_x", "forcedist_y"}:
            settings["force_elements_z"] = given.get("force_elements_z")
        design, row = one_case(task, design, settings)
        held, force = task.held(), task.force(row)
        for name, nodes in (("fixed_elements", held), ("force_elements_z", force[..., 2:])):
            if settings[name] is not None:
                field = Field(name, mask=True, nodal=True, axes=(1, 0, 2))
                marked = field.parse_column(settings[name], task.shape).swapaxes(0, 1)
                nodes[...] = marked[..., None] * nodes.max()
        loading = Loading(structure_for(held), force, penalty=float(settings["penal"]))
        return design, SensitivityCase(Compliance(loading), row["volfrac"], row["rmin"])

    def simulate(self, design: Array, config: Settings = None) -> Array:
        design, case = self._case(design, config)
        return np.array([solved(case.simulate(design))])

    def optimize(self, starting_point: Array | None, config: Settings = None) -> Any:
        start, case = self._case(starting_point, config)
        result = solved(case.refine(start, int((config or {}).get("max_iter", self.max_iter))))
        return result.design.astype(np.float32), history(result.objectives, first=1)

    def reset(self, seed: int | None = None) -> None:
        super().reset(seed)

    def random_design(
        self, dataset_split: str = "train", design_key: str = "optimal_design"
    ) -> tuple[Array, int]:
        designs = self.dataset[dataset_split][design_key]
        index = int(self.np_random.integers(len(designs)))
        return np.array(designs[index], np.float32).reshape(self.design_space.shape), index

    def render(self, design: Array, *, open_window: bool = False) -> Any:
        from matplotlib import pyplot

        figure, axis = pyplot.subplots(subplot_kw={"projection": "3d"})
        axis.voxels(np.swapaxes(design, 0, 1) > 0.5)  # type: ignore[attr-defined]
        axis.set(xlabel="x", ylabel="y", zlabel="z")
        if open_window:
            pyplot.show()
        return figure, axis
