"""EngiBench's Photonics2D, versions 0 and 1."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from engiopt_flow.core.conditions import ELEMENTS, Condition, Conditions, Row
from engiopt_flow.core.regions import Regions
from engiopt_flow.core.spec import Spec, shape_text
from engiopt_flow.core.task import DesignAids, Recipe, Task
from engiopt_flow.core.trajectory import Trajectory
from engiopt_flow.interop import engibench, hub
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import InputError
from engiopt_flow.system.workers import one_blas_thread

if TYPE_CHECKING:
    from engiopt_flow.physics.optimizers.adam import Demultiplexer

STEPS = 200
_SMALLEST, _LARGEST = (64, 105), 400
_QUICK = {"train_rows": 1000, "epochs": 120, "eligible_from": 100, "shortlist": 2}


def _wavelength(port: int, default: float) -> Condition:
    meaning = f"The wavelength that should leave through port {port}, in µm."
    return Condition(f"lambda{port}", default, 0.5, 3.0, unit="µm", meaning=meaning)


def _edges(design: Array, _: Row) -> Iterator[Array]:
    """The few grey cells tune a resonance, so the best way to round them varies."""
    yield from (design.clip(0.05, 0.95), design, design.round(), design.clip(0.2, 0.8))


class Photonics2D(Task):
    """A splitter that sends each of two wavelengths of light to its own port.

    Light travels along axis 0. The objective is EngiBench's, negated.
    """

    @dataclass(frozen=True)
    class Options:
        version: Literal[0, 1] = 1
        """EngiBench's version. 0 filters a design before it scores it, and thresholds results."""

    default_spec = Spec(
        "photonics2d",
        (120, 120),
        (
            _wavelength(1, 1.5),
            _wavelength(2, 1.3),
            Condition(
                "blur_radius",
                2,
                0,
                20,
                unit=ELEMENTS,
                meaning="The filter's radius, in elements. A wider one gives larger features.",
                whole=True,
            ),
        ),
    )
    maximizes = "total_overlap"
    bandwidth = 10.0
    revision = 1
    batch_size = 5
    backends = {"engibench": engibench.EngiBenchBackend}
    presets = {"quick": {"*": {"max_iter": STEPS, **_QUICK}}, "paper": {"*": {"max_iter": STEPS}}}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if np.less(self.shape, _SMALLEST).any() or max(self.shape) > _LARGEST:
            raise InputError(
                f"{self.name} needs a grid from {shape_text(_SMALLEST)}, which its guides fill, to "
                f"{_LARGEST} a side, not {shape_text(self.shape)}. Change --shape."
            )

    @property
    def aids(self) -> DesignAids:
        remedy = "Change --max-iter, which leads to another optimum, or write the densities."
        return DesignAids(self._simulate_solids, _edges, remedy=lambda _: remedy)

    def coarser(self) -> None:
        """A cell is 40 nm on every grid, so a smaller grid is another device."""

    def regions(self, row: Row) -> Regions:
        from engiopt_flow.physics.equations.waves import splitter

        return splitter(self.shape).regions

    def case(self, row: Row, version: int | None = None, **schedule: float) -> "Demultiplexer":
        """What simulates, refines and optimizes one row."""
        from engiopt_flow.physics.optimizers.adam import Demultiplexer, FirstDemultiplexer

        version = self.options.version if version is None else version
        kind = (FirstDemultiplexer, Demultiplexer)[version]
        return kind(self.shape, row["lambda1"], row["lambda2"], int(row["blur_radius"]), **schedule)

    def simulate_batch(self, designs: Array, conditions: Conditions) -> list[float]:
        return self._solve(designs, conditions, lambda case, design: -case.simulate(design))

    def refine_batch(
        self, starts: Array | None, conditions: Conditions, max_iter: int
    ) -> list[Trajectory]:
        return self._solve(starts, conditions, lambda case, start: case.refine(start, max_iter))

    def reference_batch(self, conditions: Conditions) -> list[Trajectory]:
        return self.refine_batch(None, conditions, STEPS)

    def optimize_batch(
        self, starts: Array | None, conditions: Conditions, max_iter: int, tolerance: float
    ) -> list[Trajectory]:
        return self._solve(starts, conditions, lambda case, x: case.optimize(x, max_iter), 1)

    def _simulate_solids(self, designs: Array, conditions: Conditions) -> list[float]:
        return self._solve(designs, conditions, lambda case, design: -case.simulate(design), 1)

    def _solve(
        self,
        designs: Array | None,
        conditions: Conditions,
        work: Callable[[Any, Any], Any],
        version: int | None = None,
    ) -> list[Any]:
        cases = [self.case(row, version) for row in conditions.rows()]
        with one_blas_thread():
            return [work(c, None if designs is None else designs[n]) for n, c in enumerate(cases)]

    def views(self, design: Array, row: Row) -> dict[str, Array]:
        fields = self.case(row).fields(design)
        return {f"|Ez| at lambda{port}": np.abs(field) for port, field in enumerate(fields, 1)}

    def recipe(self) -> Recipe:
        """A pair of wavelengths has all five radii, and lies in one split."""
        rng = np.random.RandomState(42)
        first, second = np.linspace(0.5, 1.25, 20).round(4), np.linspace(0.75, 1.5, 20).round(4)
        columns = np.meshgrid(first, second, np.arange(5), indexing="ij")
        pairs = np.split(rng.permutation(400), [320, 360])
        rows = [rng.permutation((5 * chosen[:, None] + np.arange(5)).ravel()) for chosen in pairs]
        return Recipe(
            {name: column.ravel() for name, column in zip(self.spec.names, columns, strict=True)},
            dict(zip(("train", "val", "test"), rows, strict=True)),
            "computed from this package's own recipe, since the published wavelengths had no seed",
        )

    def published(self) -> Any:
        return hub.dataset_at_default_grid(
            self, f"IDEALLab/photonics_2d_120_120_v{self.options.version}"
        )

    def engibench_problem(self, config: Row | None = None) -> Any:
        version = self.options.version
        remedy = "Add --version 0" if version else "Install engibench[photonics2d]"
        kind = engibench.problem_class(f"photonics2d.v{version}", "Photonics2D", remedy)
        with engibench.silenced():
            return kind(config=config, num_elems_x=self.shape[0], num_elems_y=self.shape[1])

    def engibench_call(self, row: Row, design: Array | None, steps: int) -> engibench.Call:
        # Its version 0 reads the wavelengths only when it is constructed.
        problem = self.engibench_problem({**row, "blur_radius": int(row["blur_radius"])})
        design = problem.random_design(noise=0.001)[0] if design is None else design
        return engibench.Call(problem, design, {}, {"num_optimization_steps": steps}, weights=(-1,))
