"""What the harness asks of any dataset."""

from abc import ABC, abstractmethod

import numpy as np

from engiopt_flow.core.spec import Conditions, Pairs
from engiopt_flow.system.arrays import Array


class Dataset(ABC):
    source: str
    """The value of `--data` that opens it again."""
    identity: str
    """Equal for equal data, wherever it is stored."""
    note: str
    """What reports say of it."""

    @abstractmethod
    def conditions(self, split: str) -> Conditions:
        """All rows of a split, without their designs."""

    @abstractmethod
    def designs(self, split: str, positions: Array) -> Array: ...

    def ready(self, split: str) -> tuple[Array, Array]:
        """The positions and designs of the rows that need no computing."""
        positions = np.arange(len(self.conditions(split)))
        return positions, self.designs(split, positions)

    def pairs(self, split: str, positions: Array) -> Pairs:
        """A copy of the rows at the given positions of a split."""
        return Pairs(self.conditions(split).take(positions), self.designs(split, positions))
