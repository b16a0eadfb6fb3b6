"""What the harness asks of any dataset."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from engiopt_flow.core.conditions import Conditions, Pairs
from engiopt_flow.system.arrays import Array

SPLIT_WORDS = {"train": "training", "val": "validation", "test": "test"}


class Dataset(ABC):
    source: str
    """The value of `--data` that opens it again."""
    identity: str
    """Equal for equal data, wherever it is stored."""
    note: str
    """What reports say of it."""
    has_users_splits = False
    """Whether its owner chose the splits, and not this package or the published dataset."""

    @abstractmethod
    def conditions(self, split: str) -> Conditions:
        """All rows of a split, without their designs."""

    @abstractmethod
    def designs(self, split: str, positions: Array) -> Array: ...

    def ready(self, split: str) -> Iterator[tuple[int, Array]]:
        """The position and design of each row that needs no computing."""
        for position in range(len(self.conditions(split))):
            yield position, self.designs(split, np.array([position]))[0]

    def pairs(self, split: str, positions: Array) -> Pairs:
        """A copy of the rows at the given positions of a split."""
        return Pairs(self.conditions(split).take(positions), self.designs(split, positions))
