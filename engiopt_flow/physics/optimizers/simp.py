"""Minimum compliance with a density filter and optimality criteria."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from engiopt_flow.core.regions import Regions, volume_fraction
from engiopt_flow.core.trajectory import Trajectory
from engiopt_flow.physics.equations.elasticity import Loading
from engiopt_flow.physics.filters import ConeFilter, cone_filter, print_layers, print_layers_adjoint
from engiopt_flow.physics.optimizers.converge import converge
from engiopt_flow.physics.optimizers.optimality import OptimalityCriteria, weighted_sum
from engiopt_flow.physics.solvers.jobs import Job, NotConvergedError
from engiopt_flow.system.arrays import Array

MOVE_LIMIT = 0.2
CONVERGED_CHANGE = 0.025
# A multiplicative update could never bring back an element that starts at zero.
START_BLEND = 1e-4


@dataclass(frozen=True)
class LoadCase:
    """One problem. Its methods return jobs."""

    loading: Loading
    volume: float
    radius: float
    overhang: bool = False
    regions: Regions | None = None
    blend: float = START_BLEND

    def simulate(self, design: Array) -> Job[float]:
        """The compliance of the design as it is, with no filter."""
        compliance, _ = yield from self.loading.compliance(self._imposed(design))
        return compliance

    def refine(
        self, start: Array | None, max_iter: int, iterates: list[Array] | None = None
    ) -> Job[Trajectory]:
        """EngiBench's iterates: the start is scored unfiltered, and the result is not scored.

        Each design that is scored is added to `iterates`.
        """
        rule = OptimalityCriteria(MOVE_LIMIT, tolerance=1e-3)
        variables = smooth = self._variables(start)
        objectives: list[float] = []
        volumes, change, failure = [], 1.0, None
        try:
            while change > CONVERGED_CHANGE and len(objectives) < max_iter:
                objective, benefit, physical = yield from self._analyse(smooth)
                objectives.append(objective)
                volumes.append(volume_fraction(physical, self.regions))
                if iterates is not None:
                    iterates.append(physical)
                # The search for the multiplier has fixed bounds, which suit a force of one.
                benefit /= self.loading.force_squared
                updated = rule.update(variables, benefit, self._too_heavy)
                change = np.abs(updated - variables).max()
                variables, smooth = updated, self._cone(updated)
        except NotConvergedError as error:
            failure = str(error)
        design = self._physical(smooth)
        return Trajectory(np.array(objectives), np.array(volumes), design, failure=failure)

    def optimize(self, start: Array | None, max_iter: int, tolerance: float) -> Job[Trajectory]:
        """The best feasible design met before the objective settles."""
        return converge(
            self._variables(start),
            lambda variables: self._analyse(self._cone(variables)),
            self._physical_volume,
            self.volume,
            move=MOVE_LIMIT,
            max_iter=max_iter,
            tolerance=tolerance,
        )

    def _variables(self, start: Array | None) -> Array:
        if start is None:
            return np.full(self.loading.structure.shape, self.volume)
        return (1 - self.blend) * start + self.blend * self.volume

    @cached_property
    def _cone(self) -> ConeFilter:
        return cone_filter(self.loading.structure.shape, self.radius)

    @cached_property
    def _volume_weights(self) -> Array:
        """What each variable adds to the material, without the overhang filter."""
        if self.regions is None:
            return self._cone.volume_weights
        return self._cone.adjoint(self.regions.free.astype(float))

    def _imposed(self, design: Array) -> Array:
        return design if self.regions is None else self.regions.impose(design)

    def _free(self, gradient: Array) -> Array:
        return gradient if self.regions is None else gradient * self.regions.free

    def _physical(self, smooth: Array) -> Array:
        design = self._imposed(smooth)
        return self._imposed(print_layers(design)[0]) if self.overhang else design

    def _physical_volume(self, variables: Array) -> float:
        if self.overhang:
            return volume_fraction(self._physical(self._cone(variables)), self.regions)
        material = weighted_sum(self._volume_weights, variables)
        if self.regions is None:
            return material / variables.size
        return (material + self.regions.fixed.sum()) / self.regions.space

    def _too_heavy(self, variables: Array) -> bool:
        return self._physical_volume(variables) > self.volume

    def _analyse(self, smooth: Array) -> Job[tuple[float, Array, Array]]:
        """The compliance, each variable's benefit per volume, and the design that was scored."""
        physical = self._physical(smooth)
        objective, gradient = yield from self.loading.compliance(physical)
        gradient, cost = self._free(gradient), self._volume_weights
        if self.overhang:
            both = np.stack([gradient, self._free(np.ones_like(gradient))])
            both = self._free(print_layers_adjoint(self._imposed(smooth), both))
            gradient, cost = both[0], self._cone.adjoint(both[1])
        if self.regions is not None:
            cost = np.maximum(cost, 1e-9)  # deep in a passive region, a variable changes nothing
        return objective, -self._cone.adjoint(gradient) / cost, physical
