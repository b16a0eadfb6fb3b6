"""The starts that need no model."""

from engiopt_flow.core.conditions import Conditions, Pairs
from engiopt_flow.core.fields import nearest
from engiopt_flow.core.generator import Generator, uniform_designs
from engiopt_flow.system.arrays import Array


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
