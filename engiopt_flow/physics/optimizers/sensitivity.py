"""Optimization with a sensitivity filter, as in EngiBench's 3D and thermoelastic problems.

The filter smooths the gradient and never the densities, so a design is scored as it is.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from engiopt_flow.core.trajectory import Trajectory
from engiopt_flow.physics.equations.elasticity import Loading
from engiopt_flow.physics.filters import cone_filter
from engiopt_flow.physics.optimizers.converge import converge
from engiopt_flow.physics.optimizers.mma import MovingAsymptotes
from engiopt_flow.physics.optimizers.simp import MOVE_LIMIT
from engiopt_flow.physics.solvers.jobs import Job, NotConvergedError
from engiopt_flow.system.arrays import Array

LOWEST_DENSITY = 1e-3
"""The modulus is the density cubed, with no floor of its own."""
CONVERGED_CHANGE = 0.01
FEWEST_UPDATES = 10


class Physics(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    def objective(self, design: Array) -> Job[float]: ...

    def benefits(self, design: Array) -> Job[tuple[float, Array]]:
        """The objective, and each density times the objective's fall with it."""


@dataclass(frozen=True)
class Compliance:
    loading: Loading

    @property
    def shape(self) -> tuple[int, ...]:
        return self.loading.structure.shape

    def objective(self, design: Array) -> Job[float]:
        return (yield from self.benefits(design))[0]

    def benefits(self, design: Array) -> Job[tuple[float, Array]]:
        stiffness = self.loading.secant(design) * design
        compliance, energy = yield from self.loading.analyse(stiffness)
        return compliance, self.loading.penalty * stiffness * energy


@dataclass(frozen=True)
class SensitivityCase:
    """One problem. Its methods return jobs."""

    physics: Physics
    volume: float
    radius: float
    remembers_asymptotes: bool = True

    def simulate(self, design: Array) -> Job[float]:
        return self.physics.objective(self._densities(design))

    def refine(self, start: Array | None, max_iter: int) -> Job[Trajectory]:
        """EngiBench's iterates, by the method of moving asymptotes. The result is not scored."""
        design = self._densities(start)
        rule = MovingAsymptotes(self.volume, LOWEST_DENSITY, self.remembers_asymptotes)
        objectives: list[float] = []
        volumes, change, failure = [], 1.0, None
        try:
            while len(objectives) < max_iter and (
                change >= CONVERGED_CHANGE or len(objectives) < FEWEST_UPDATES
            ):
                objective, benefit, _ = yield from self._analyse(design)
                objectives.append(objective)
                volumes.append(design.mean())
                design, previous = rule.update(design, -benefit), design
                change = np.abs(design - previous).max()
        except NotConvergedError as error:
            failure = str(error)
        return Trajectory(np.array(objectives), np.array(volumes), design, failure=failure)

    def optimize(self, start: Array | None, max_iter: int, tolerance: float) -> Job[Trajectory]:
        """By optimality criteria, which need fewer calls and leave fine grids less grey."""
        return converge(
            self._densities(start),
            self._analyse,
            lambda design: float(design.mean()),
            self.volume,
            move=MOVE_LIMIT,
            lowest=LOWEST_DENSITY,
            window=1,  # under this filter the objective falls steadily, with no plateau to wait out
            max_iter=max_iter,
            tolerance=tolerance,
        )

    def _densities(self, start: Array | None) -> Array:
        if start is None:
            return np.full(self.physics.shape, self.volume)
        return start.clip(LOWEST_DENSITY, 1.0)

    def _analyse(self, design: Array) -> Job[tuple[float, Array, Array]]:
        """The objective, the filtered fall of it with each density, and the design."""
        objective, benefits = yield from self.physics.benefits(design)
        return objective, cone_filter(design.shape, self.radius)(benefits) / design, design
