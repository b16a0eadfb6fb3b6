"""The starts that need no model."""

import numpy as np

from engiopt_flow.core.coarse import coarse_starts
from engiopt_flow.core.conditions import Conditions, Pairs
from engiopt_flow.core.fields import nearest
from engiopt_flow.core.generator import Generator, uniform_designs
from engiopt_flow.core.task import Task
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import InputError


class Uniform(Generator):
    """The cold start: the material spread evenly."""

    needs_training_data = False

    def sample(self, conditions: Conditions, seed: int) -> Array:
        return uniform_designs(self.spec, conditions)


class Nearest(Generator):
    """The training design whose conditions are nearest."""

    def fit(self, train: Pairs) -> None:
        self._train = train

    def sample(self, conditions: Conditions, seed: int) -> Array:
        return self._train.designs[nearest(self.spec, self._train.conditions, conditions)]


class Coarse(Generator):
    """The same problem, solved on coarser grids and enlarged. It needs no data."""

    needs_training_data = False
    task: Task
    """The harness sets it. No other generator is given the physics."""

    def sample(self, conditions: Conditions, seed: int) -> Array:
        found = coarse_starts(self.task, conditions)
        if found is None and self.spec.fields:
            found = self._one_by_one(conditions)
        if found is None:
            raise InputError(
                f"The grid of {self.spec.name} cannot be halved: it is too small, or its "
                "features need it. Use a finer grid, or another generator."
            )
        starts, self.solver_calls = found
        return starts

    def _one_by_one(self, conditions: Conditions) -> tuple[Array, Array] | None:
        """A case whose marks merge on the coarser grid starts cold."""
        found = [coarse_starts(self.task, conditions.take([n])) for n in range(len(conditions))]
        starts, calls = uniform_designs(self.spec, conditions), np.zeros(len(conditions))
        for case, one in enumerate(found):
            if one:
                [starts[case]], [calls[case]] = one
        return (starts, calls) if any(found) else None
