"""EngiBench's ThermoElastic2D and ThermoElastic3D, version 0."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from engiopt_flow.core.conditions import Condition, Conditions, Field, Row
from engiopt_flow.core.spec import Shape, Spec, shape_text
from engiopt_flow.core.task import SPLITS, Attachments, DesignAids, Recipe, Task
from engiopt_flow.core.trajectory import Trajectory
from engiopt_flow.interop import engibench, hub
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import InputError
from engiopt_flow.tasks.structural import RMIN, VOLFRAC

RADIUS_2D = 1.1
"""The filter that EngiBench uses in 2D, whatever `rmin` says."""
HELD, SINKS = "fixed_elements", "heatsink_elements"
FORCES = "force_elements_x", "force_elements_y", "force_elements_z"
COMPLIANCES = "structural_compliance", "thermal_compliance"
_SOLVED = "sensitivity", "strain_energy", "heat_flux", "temperature"
_FORCE = 0.5
_VOLFRAC = replace(VOLFRAC, default=0.3, low=0.001, low_excluded=True)
_WEIGHT = Condition(
    "weight", 0.5, 0.0, 1.0, meaning="The structural compliance's share. The rest is thermal."
)
_PENALTY = Condition("penal", 3.0, 1.0, 5.0, meaning="The power of the density in both laws.")
_PRESETS = {"epochs": 60, "batch_size": 32, "check_every": 5, "eligible_from": 55, "shortlist": 2}


def _marked(places: tuple[tuple[float, ...], ...], nodes: Shape) -> Array:
    """A mask with the nodes that are nearest to some places, given as shares of each side."""
    mask = np.zeros(nodes)
    mask[tuple((np.array(places) * np.subtract(nodes, 1)).round().astype(int).T)] = 1
    return mask


def _mask(name: str, *places: tuple[float, ...]) -> Field:
    axes = (1, 0, 2)[: len(places[0])]
    return Field(name, partial(_marked, places), mask=True, nodal=True, axes=axes)


def _solid_remedy(row: Row) -> str:
    if row["weight"] == 1:
        return ""
    return (
        "Void is heated too and barely conducts, so only a grey design stays cool. Use --weight 1, "
        "or write the densities as .npy or .vtk."
    )


class ThermoElastic(Task):
    """Its masks mark nodes, and their first two axes are a design's, swapped."""

    batch_size = 4
    backends = {"engibench": engibench.EngiBenchBackend}
    presets = {
        "quick": {"*": _PRESETS},
        # The paper's U-Net takes no fields.
        "paper": {"cfm": {"backbone": "conv"}, "diffusion": {"backbone": "conv"}},
    }
    split_sizes: ClassVar[tuple[int, int, int]]
    reference_steps: ClassVar[int]

    @property
    def aids(self) -> DesignAids:
        simulate = partial(self.simulate_batch, correct=True)
        return DesignAids(simulate_solids=simulate, penalty=3, remedy=_solid_remedy)

    def coarser_conditions(self, conditions: Conditions, coarse: Task) -> Conditions:
        """Fewer nodes receive less heat, so its weight rises to keep both terms in balance."""
        asked = super().coarser_conditions(conditions, coarse)
        weight, gain = asked["weight"], (np.prod(self.shape) / np.prod(coarse.shape)) ** 2
        return Conditions({**asked, "weight": weight / (weight + gain * (1 - weight))})

    def simulate_batch(
        self, designs: Array, conditions: Conditions, correct: bool = False
    ) -> list[float]:
        from engiopt_flow.physics.solvers.jobs import or_nan

        return self._solve(designs, conditions, lambda case, x: or_nan(case.simulate(x)), correct)

    def refine_batch(
        self, starts: Array | None, conditions: Conditions, max_iter: int
    ) -> list[Trajectory]:
        return self._solve(starts, conditions, lambda case, x: case.refine(x, max_iter))

    def reference_batch(self, conditions: Conditions) -> list[Trajectory]:
        return self.refine_batch(None, conditions, self.reference_steps)

    def optimize_batch(
        self, starts: Array | None, conditions: Conditions, max_iter: int, tolerance: float
    ) -> list[Trajectory]:
        return self._solve(
            starts, conditions, lambda case, x: case.optimize(x, max_iter, tolerance), correct=True
        )

    def first_solve(self, row: Row) -> Array:
        from engiopt_flow.physics.solvers.jobs import run

        return run([self.case(row).physics.pictures(np.full(self.shape, row["volfrac"]))])[0]

    def support(self, row: Row) -> Attachments:
        held, sinks, force = self._layout(row)
        loaded = force.sum(axis=-1) > 0
        return Attachments(loaded if row["weight"] and loaded.any() else None, held | sinks)

    def _layout(self, row: Row) -> tuple[Array, Array, Array]:
        """The held nodes, the sinks and the force, in a design's order."""
        from engiopt_flow.physics.equations.elasticity import free_motions

        axes = len(self.shape)
        held, sinks, *loaded = (
            np.ascontiguousarray(row[name].swapaxes(0, 1) > 0)
            for name in (HELD, SINKS, *FORCES[:axes])
        )
        if motions := free_motions(np.stack([held] * axes, axis=-1)):
            needed = "two nodes" if axes == 2 else "three nodes that are not in one line"
            raise InputError(
                f"{HELD} leaves the body free to {' and to '.join(motions)}. Mark {needed}."
            )
        if not sinks.any():
            raise InputError(f"{SINKS} marks no node, so the heat cannot leave. Mark one.")
        force = _FORCE * (np.stack(loaded, axis=-1) & ~held[..., None])
        if row["weight"] == 1 and not force.any():
            raise InputError(
                "No free node has a force, and with weight 1 the heat is no load either. Mark a "
                f"node in {FORCES[0]} or {FORCES[1]} that is not fixed, or lower weight."
            )
        return held, sinks, force

    def case(self, row: Row, correct: bool = False) -> Any:
        """What simulates, refines and optimizes one row."""
        from engiopt_flow.physics.equations.thermoelastic import HeatedBody
        from engiopt_flow.physics.optimizers.sensitivity import SensitivityCase
        from engiopt_flow.physics.thermoelastic_objective import (
            EngiBenchThermoelastic,
            Thermoelastic,
        )

        law = Thermoelastic if correct else EngiBenchThermoelastic
        physics = law(HeatedBody(*self._layout(row)), row["weight"], row.get("penal", 3.0))
        return SensitivityCase(physics, row["volfrac"], row["rmin"], len(self.shape) == 3)

    def _solve(
        self,
        designs: Array | None,
        conditions: Conditions,
        job: Callable[[Any, Any], Any],
        correct: bool = False,
    ) -> list[Any]:
        from engiopt_flow.physics.solvers.jobs import run

        results = []
        # Each layout has solvers of its own, so nothing is gained by running cases side by side.
        for index, row in enumerate(conditions.rows()):
            case = self.case(row, correct)
            [result] = run([job(case, None if designs is None else designs[index])])
            if isinstance(result, Trajectory):
                series = np.reshape(case.physics.compliances, (-1, 2)).T
                result = replace(result, components=dict(zip(COMPLIANCES, series, strict=True)))
            results.append(result)
        return results

    def recipe(self) -> Recipe:
        """Every row has a layout of its own, so no split shares one with another."""
        nodes, rng = self.spec.fields[0].shape(self.shape), np.random.RandomState(42)
        rows: dict[bytes, dict[str, Any]] = {}
        for _ in range(100 * sum(self.split_sizes)):
            masks = {field.name: np.zeros(nodes, bool) for field in self.spec.fields}
            scalars = self._draw(rng, masks, len(rows))
            try:
                self._layout(masks | scalars | {"weight": 1})
            except InputError:
                continue
            rows.setdefault(np.packbits(list(masks.values())).tobytes(), masks | scalars)
            if len(rows) == sum(self.split_sizes):
                break
        else:
            raise InputError(f"The grid {shape_text(self.shape)} has too few layouts. Enlarge it.")
        columns = {name: np.array([row[name] for row in rows.values()]) for name in masks | scalars}
        splits = np.split(np.arange(len(rows)), np.cumsum(self.split_sizes[:2]))
        return Recipe(
            columns,
            dict(zip(SPLITS, splits, strict=True)),
            "computed from this package's own recipe, since the published one is not known",
        )

    @abstractmethod
    def _draw(self, rng: Any, masks: dict[str, Array], number: int) -> dict[str, float]:
        """Mark a random layout in `masks`, and return the scalars of the row with that number."""

    def published(self) -> Any:
        return hub.dataset_at_default_grid(self, f"IDEALLab/thermoelastic_{len(self.shape)}d_v0")

    def engibench_problem(self) -> Any:
        if len(self.shape) == 2 and self.shape[0] != self.shape[1]:
            raise InputError("EngiBench's filter needs a square. Use one, or --backend native.")
        return engibench.problem_class(self.name, f"ThermoElastic{len(self.shape)}D")()

    def engibench_call(self, row: Row, design: Array | None, steps: int) -> engibench.Call:
        from engiopt_flow.physics.optimizers.sensitivity import LOWEST_DENSITY

        self._layout(row)
        if len(self.shape) == 2 and row["rmin"] != RADIUS_2D:
            raise InputError(f"EngiBench ignores rmin in 2D. Use {RADIUS_2D}, or --backend native.")
        config = {
            name: value.astype(int) if np.ndim(value) else value for name, value in row.items()
        }
        design = np.full(self.shape, row["volfrac"]) if design is None else design
        # Zeros break it, and it makes one step more than it is asked for.
        return engibench.Call(
            self.engibench_problem(),
            design.clip(LOWEST_DENSITY, 1),
            config,
            {"max_iter": steps - 1},
            weights=(row["weight"], 1 - row["weight"], 0),
        )


class ThermoElastic2D(ThermoElastic):
    """A heated plate that is both stiff and cool, for any supports, loads and heat sinks."""

    default_spec = Spec(
        "thermoelastic2d",
        (64, 64),
        (_VOLFRAC, replace(RMIN, default=RADIUS_2D), _WEIGHT),
        volume="volfrac",
        solved=_SOLVED,
        fields=(
            _mask(HELD, (0, 21 / 64), (0, 32 / 64), (0, 43 / 64)),
            *(_mask(name, (31 / 64, 1)) for name in FORCES[:2]),
            _mask(SINKS, (0, 31 / 64), (0, 32 / 64), (0, 33 / 64)),
        ),
    )
    revision = 1
    split_sizes, reference_steps = (1200, 100, 100), 121

    def _draw(self, rng: Any, masks: dict[str, Array], number: int) -> dict[str, float]:
        for name, counts, lengths in ((HELD, (2, 5), (1, 3, 5)), (SINKS, (1, 4), (5, 9, 13, 17))):
            left, top, bottom = masks[name][0], masks[name][:, 0], masks[name][:, -1]
            edges = ([left], [top], [left, top], [left, top, bottom])[rng.randint(4)]
            for _ in range(rng.randint(*counts)):
                edge = edges[rng.randint(len(edges))]
                length = max(round(rng.choice(lengths) * len(edge) / 65), 1)
                first = rng.randint(len(edge) - length + 1)
                edge[first : first + length] = True
        right = masks[FORCES[rng.randint(2)]][-1]
        right[rng.randint(len(right), size=rng.randint(1, 3))] = True
        return {"volfrac": rng.randint(25, 41) / 100, "weight": number % 3 / 2}


class ThermoElastic3D(ThermoElastic):
    """A heated block that is both stiff and cool, for any supports, loads and heat sinks."""

    default_spec = Spec(
        "thermoelastic3d",
        (16, 16, 16),
        (_VOLFRAC, replace(RMIN, default=1.5), _PENALTY, _WEIGHT),
        volume="volfrac",
        solved=_SOLVED,
        fields=(
            _mask(HELD, (0, 0, 0), (0, 1, 1), (0, 1, 0)),
            *(_mask(name, (1, 1, 1)) for name in FORCES),
            _mask(SINKS, (1, 1, 0)),
        ),
    )
    revision = 1
    split_sizes, reference_steps = (300, 40, 40), 201

    def _draw(self, rng: Any, masks: dict[str, Array], number: int) -> dict[str, float]:
        def node(face: Array) -> tuple[int, ...]:
            return tuple(rng.randint(face.shape))

        for _ in range(3):
            masks[HELD][0][node(masks[HELD][0])] = True
        loaded = node(masks[HELD][-1])
        for name in FORCES:
            masks[name][-1][loaded] = True
        masks[SINKS][..., 0][node(masks[SINKS][..., 0])] = True
        return {"volfrac": rng.randint(5, 10) / 20}
