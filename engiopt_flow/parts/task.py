"""A part file as a task."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from engiopt_flow.core.conditions import Condition, Conditions, Row
from engiopt_flow.core.regions import Regions
from engiopt_flow.core.spec import Shape, Spec
from engiopt_flow.core.task import Attachments, Recipe, Task
from engiopt_flow.core.trajectory import Trajectory
from engiopt_flow.parts.file import Part, read_part
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import InputError

if TYPE_CHECKING:
    from engiopt_flow.parts.setup import Setup

TOLERANCE, MAX_ITER = 5e-4, 300
"""The optimizer's settings in a run, which are `design`'s defaults."""
_HELD_OUT_ROWS = 50


def _swapped(counts: tuple[int, ...]) -> tuple[int, ...]:
    """From x, y and z to a design's order, or back."""
    return (counts[1], counts[0], *counts[2:])


class PartTask(Task):
    """Your own part: its size, supports, loads and holes, in a TOML file."""

    part: ClassVar[Part]
    batch_size = 8
    presets = {"quick": {"*": {"max_iter": MAX_ITER}}, "paper": {"*": {"max_iter": MAX_ITER}}}

    @classmethod
    def variant(cls, file: str) -> type["PartTask"]:
        return _task_of(read_part(Path(file).expanduser()))

    def __init__(self, shape: Any = None, *args: Any, **kwargs: Any) -> None:
        if shape is not None:
            raise InputError("A part's grid comes from its file. Remove --shape, and set element.")
        super().__init__(None, *args, **kwargs)
        self._latest: tuple[Row, Setup] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # Its class was made from the file, so a worker has to make it again.
        return _blank, (self.part,), vars(self) | {"_latest": None}

    @classmethod
    def restored(cls, shape: Shape, backend: str, workers: int | None, **options: Any) -> Task:
        task = cls(None, backend, workers, **options)
        task.spec = replace(task.spec, shape=shape)
        return task

    def coarser(self) -> Task | None:
        lowest = self.part.parameters.get(str(self.part.min_member), [self.part.min_member])[0]
        spacing = max(np.divide(self.part.size, _swapped(self.shape)))
        # A grid that cannot hold the thinnest member would choose another layout.
        return super().coarser() if float(lowest) >= 2.9 * spacing else None

    def setup(self, row: Row) -> "Setup":
        """The case on this task's grid."""
        from engiopt_flow.parts.setup import Setup

        if self._latest is None or self._latest[0] != row:
            self._latest = dict(row), Setup(self.part, row, _swapped(self.shape))
        return self._latest[1]

    def regions(self, row: Row) -> Regions:
        return self.setup(row).regions

    def support(self, row: Row) -> Attachments:
        setup = self.setup(row)
        return Attachments(setup.loaded, setup.held.sum(axis=-1) > 0)

    def recipe(self) -> Recipe:
        from scipy.stats import qmc

        ranges = self.part.parameters
        if not ranges:
            raise InputError(
                f"{self.name} is one part, so there is nothing to learn. Add [parameters] with the "
                "ranges of a family, or use `engiopt design`."
            )
        # Faults are likeliest at the ends of the ranges, and are named before any row is computed.
        corners = list(product(*ranges.values()))
        for corner in corners[:: max(len(corners) // 16 - 1, 1)]:
            self.setup(dict(zip(ranges, corner, strict=True)))
        count = min(256 * len(ranges), 1024)
        even = qmc.Halton(len(ranges), scramble=False).random(count)
        drawn = np.random.RandomState(42).random_sample((2 * _HELD_OUT_ROWS, len(ranges)))
        rows = qmc.scale(np.vstack([even, drawn]), *zip(*ranges.values(), strict=True))
        train, val, test = np.split(np.arange(len(rows)), [count, count + _HELD_OUT_ROWS])
        return Recipe(
            dict(zip(ranges, rows.T, strict=True)),
            {"train": train, "val": val, "test": test},
            "computed from the ranges in the part's file",
        )

    def simulate_batch(self, designs: Array, conditions: Conditions) -> list[float]:
        from engiopt_flow.physics.solvers.jobs import or_nan

        def simulate(setup: "Setup", design: Array) -> Any:
            return (yield from _analysis(setup, 1e-6)(setup.regions.impose(design)))[0]

        return self._solve(designs, conditions, lambda *case: or_nan(simulate(*case)))

    def refine_batch(
        self, starts: Array | None, conditions: Conditions, max_iter: int
    ) -> list[Trajectory]:
        """The steps of `optimize`, each with a second solve that scores the design itself."""

        def refine(setup: "Setup", start: Array | None) -> Any:
            analyse, score = _analysis(setup, 1e-3), _analysis(setup, 1e-4)
            found = yield from setup.projection().optimize(
                analyse, start, max_iter, TOLERANCE, score
            )
            return replace(found, failure=None) if len(found.objectives) == max_iter else found

        return self._solve(starts, conditions, refine)

    def reference_batch(self, conditions: Conditions) -> list[Trajectory]:
        runs = self.optimize_batch(None, conditions, MAX_ITER, TOLERANCE)
        return [
            replace(run, failure=None) if len(run.objectives) > MAX_ITER else run for run in runs
        ]

    def optimize_batch(
        self, starts: Array | None, conditions: Conditions, max_iter: int, tolerance: float
    ) -> list[Trajectory]:
        """The objectives are the eroded design's, but for the last, which is the design's own."""
        from engiopt_flow.physics.solvers.jobs import or_nan

        def optimize(setup: "Setup", start: Array | None) -> Any:
            analyse = _analysis(setup, 1e-3)
            found = yield from setup.projection().optimize(analyse, start, max_iter, tolerance)
            scored = yield from or_nan(_analysis(setup, 1e-5)(found.design))
            objective = scored[0] if isinstance(scored, tuple) else np.inf
            objectives = np.append(found.objectives, objective)
            volumes = np.full(len(objectives), setup.volfrac)
            return Trajectory(objectives, volumes, found.design, objective, found.failure)

        return self._solve(starts, conditions, optimize)

    def _solve(self, designs: Array | None, conditions: Conditions, job: Callable[..., Any]) -> Any:
        from engiopt_flow.physics.solvers.jobs import run

        return run(
            job(self.setup(row), None if designs is None else designs[index])
            for index, row in enumerate(conditions.rows())
        )


def _analysis(setup: "Setup", residual: float) -> Callable[[Array], Any]:
    """From densities to the sum of the cases' compliances in N·mm, and its gradient."""
    loadings = setup.loadings(residual).values()

    def analyse(density: Array) -> Any:
        total, gradient = 0.0, np.zeros(density.shape)
        for loading in loadings:
            compliance, slopes = yield from loading.compliance(density)
            total, gradient = total + compliance, gradient + slopes
        return total / setup.stiffness, gradient / setup.stiffness

    return analyse


def _task_of(part: Part) -> type[PartTask]:
    conditions = tuple(
        Condition(name, (low + high) / 2, low, high, unit=part.units[name])
        for name, (low, high) in part.parameters.items()
    )
    volume: dict[str, Any] = {
        "volume" if isinstance(part.volfrac, str) else "fixed_volume": part.volfrac
    }
    spec = Spec(part.name, _swapped(part.counts), conditions, **volume)
    members = {"part": part, "default_spec": spec, "__module__": __name__}
    return type("PartFromFile", (PartTask,), members)


def _blank(part: Part) -> PartTask:
    return object.__new__(_task_of(part))
