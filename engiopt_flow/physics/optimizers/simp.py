"""Minimum-compliance topology optimization of a `Structure`."""

from dataclasses import dataclass

import numpy as np

from engiopt_flow.core.trajectory import Trajectory
from engiopt_flow.physics.equations.elasticity import Structure
from engiopt_flow.physics.filters import cone_filter, print_layers, print_layers_adjoint
from engiopt_flow.physics.optimizers.converge import converge
from engiopt_flow.physics.optimizers.optimality import OptimalityCriteria, weighted_sum
from engiopt_flow.physics.solvers.direct import Job
from engiopt_flow.system.arrays import Array

MOVE_LIMIT = 0.2
CONVERGED_CHANGE = 0.025
# A multiplicative update could never bring back an element that starts at zero.
START_BLEND = 1e-4


@dataclass(frozen=True)
class LoadCase:
    """One problem. Its methods return jobs for `structure.solver.run`."""

    structure: Structure
    force: Array
    volume: float
    radius: float
    overhang: bool = False

    def simulate(self, design: Array) -> Job[float]:
        """The compliance of the design as it is, with no filter."""
        compliance, _ = yield from self.structure.compliance(design, self.force)
        return compliance

    def refine(self, start: Array | None, max_iter: int) -> Job[Trajectory]:
        """EngiBench's iterates: the start is scored unfiltered, and the result is not scored."""
        rule = OptimalityCriteria(MOVE_LIMIT, tolerance=1e-3)
        variables = smooth = self._variables(start)
        objectives: list[float] = []
        volumes, change = [], 1.0
        while change > CONVERGED_CHANGE and len(objectives) < max_iter:
            objective, benefit, physical = yield from self._analyse(smooth)
            objectives.append(objective)
            volumes.append(physical.sum() / physical.size)
            updated = rule.update(variables, benefit, self._too_heavy)
            change = np.abs(updated - variables).max()
            variables, smooth = updated, self._smooth(updated)
        return Trajectory(np.array(objectives), np.array(volumes), self._printed(smooth))

    def optimize(self, start: Array | None, max_iter: int, tolerance: float) -> Job[Trajectory]:
        """The best feasible design met before the objective settles."""
        return converge(
            self._variables(start),
            lambda variables: self._analyse(self._smooth(variables)),
            self._physical_volume,
            self.volume,
            move=MOVE_LIMIT,
            max_iter=max_iter,
            tolerance=tolerance,
        )

    def _variables(self, start: Array | None) -> Array:
        if start is None:
            return np.full(self.structure.shape, self.volume)
        return (1 - START_BLEND) * start + START_BLEND * self.volume

    def _smooth(self, variables: Array) -> Array:
        return cone_filter(self.structure.shape, self.radius)(variables)

    def _printed(self, smooth: Array) -> Array:
        return print_layers(smooth)[0] if self.overhang else smooth

    def _physical_volume(self, variables: Array) -> float:
        if self.overhang:
            return float(self._printed(self._smooth(variables)).mean())
        weights = cone_filter(self.structure.shape, self.radius).volume_weights
        return weighted_sum(weights, variables) / variables.size

    def _too_heavy(self, variables: Array) -> bool:
        return self._physical_volume(variables) > self.volume

    def _analyse(self, smooth: Array) -> Job[tuple[float, Array, Array]]:
        """The compliance, each variable's benefit per volume, and the design that was scored."""
        cone = cone_filter(self.structure.shape, self.radius)
        physical = self._printed(smooth)
        objective, gradient = yield from self.structure.compliance(physical, self.force)
        cost = cone.volume_weights
        if self.overhang:
            both = print_layers_adjoint(smooth, np.stack([gradient, np.ones_like(gradient)]))
            gradient, cost = both[0], cone.adjoint(both[1])
        return objective, -cone.adjoint(gradient) / cost, physical
