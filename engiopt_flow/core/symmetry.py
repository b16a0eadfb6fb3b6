"""Symmetries of a problem, which let a generator learn one corner of it and serve all the others.

Each case is *folded*: mirrored and swapped into a standard position. A generator sees only folded
cases, and its designs are unfolded again.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from engiopt_flow.core.conditions import Conditions, Pairs
from engiopt_flow.system.arrays import Array, digest

if TYPE_CHECKING:
    from engiopt_flow.core.spec import Spec


@dataclass(frozen=True)
class Mirror:
    """Reversing a design's `axis` reflects `condition` about the middle of its range."""

    axis: int
    condition: str

    def fold(self, spec: "Spec", columns: dict[str, Array]) -> Array:
        """Move the rows of `columns` into the standard position, and say which moved."""
        limits, values = spec.condition(self.condition), columns[self.condition]
        reflected = (limits.low + limits.high - values).round(12)
        columns[self.condition] = np.minimum(values, reflected)
        return reflected < values

    def apply(self, designs: Array) -> Array:
        return np.flip(designs, self.axis + 1)


@dataclass(frozen=True)
class Swap:
    """Exchanging two `axes` of a design exchanges two `conditions`, if the axes are as long."""

    axes: tuple[int, int]
    conditions: tuple[str, str]

    def fold(self, spec: "Spec", columns: dict[str, Array]) -> Array:
        """Move the rows of `columns` into the standard position, and say which moved."""
        first, second = (columns[name] for name in self.conditions)
        moved = (first > second) & (spec.shape[self.axes[0]] == spec.shape[self.axes[1]])
        swapped = np.where(moved, second, first), np.where(moved, first, second)
        columns.update(zip(self.conditions, swapped, strict=True))
        return moved

    def apply(self, designs: Array) -> Array:
        return designs.swapaxes(self.axes[0] + 1, self.axes[1] + 1)


class Folding:
    """Some cases in their standard position, with the way there and back for their designs."""

    def __init__(self, spec: "Spec", conditions: Conditions) -> None:
        columns = {**conditions}
        moves = [(symmetry, symmetry.fold(spec, columns)) for symmetry in spec.symmetries]
        self._moves = [(symmetry, moved) for symmetry, moved in moves if moved.any()]
        self.conditions = Conditions(columns, conditions.checked) if self._moves else conditions

    def fold(self, designs: Array) -> Array:
        return self._moved(designs, self._moves)

    def unfold(self, designs: Array) -> Array:
        return self._moved(designs, self._moves[::-1])

    @staticmethod
    def _moved(designs: Array, moves: list[tuple[Mirror | Swap, Array]]) -> Array:
        designs = np.array(designs) if moves else designs
        for symmetry, rows in moves:
            designs[rows] = symmetry.apply(designs[rows])
        return designs


def folded(spec: "Spec", pairs: Pairs) -> Pairs:
    """The pairs as a generator sees them."""
    if not spec.symmetries:
        return pairs
    folding = Folding(spec, pairs.conditions)
    return Pairs(folding.conditions, folding.fold(pairs.designs))


def are_among(spec: "Spec", cases: Conditions, known: Conditions) -> Array:
    """For each case, whether it or a mirror image of it is one of the known, fields included."""

    def keys(conditions: Conditions) -> list[str]:
        arrays = Folding(spec, conditions).conditions.arrays()
        return [digest(*(a.round(6) + 0.0 for a in row)) for row in zip(*arrays, strict=True)]

    return np.isin(keys(cases), keys(known))
