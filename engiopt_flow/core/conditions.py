"""What tells one case of a problem from another, and the containers that hold many cases."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from engiopt_flow.system.arrays import Array, frozen
from engiopt_flow.system.errors import InputError

Columns = Mapping[str, Any]
"""Conditions as callers give them: for each name, one value for all rows or one for each."""
Row = Mapping[str, Any]
"""One case: a number for each condition, and an array for each field."""

ELEMENTS = "elements"
"""The unit of a length that is counted on the grid, and so changes with it."""
_FLAGS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


@dataclass(frozen=True)
class Condition:
    """One scalar condition and the values that the physics accepts."""

    name: str
    default: float
    low: float
    high: float
    low_excluded: bool = False
    flag: bool = False
    aliases: tuple[str, ...] = ()
    unit: str = ""
    """Empty for a pure number. A table's heading may name this unit, and no other."""
    meaning: str = ""
    """One sentence for `--help`."""
    whole: bool = False
    """Whether only whole numbers are accepted."""

    @property
    def allowed(self) -> str:
        if self.flag:
            return "true or false (1 or 0)"
        limits = f"{'(' if self.low_excluded else '['}{self.low:g}, {self.high:g}]"
        return f"a {'whole ' * self.whole}number in {limits}"

    def parse(self, value: Any) -> float:
        """One value, which may be text, as a number that the physics accepts."""
        try:
            if isinstance(value, np.float32 | np.float16):
                value = str(value)  # the decimal that was meant, not its binary neighbour
            number = float(_FLAGS.get(str(value).strip().lower(), value) if self.flag else value)
        except (TypeError, ValueError, OverflowError):
            number = np.nan
        inside = self.low <= number <= self.high and not (self.low_excluded and number == self.low)
        if not inside or ((self.flag or self.whole) and number % 1):
            shown = repr(str(value)) if isinstance(value, str) else value
            raise InputError(f"{self.name} must be {self.allowed}, not {shown}.")
        return number

    def parse_column(self, values: Any) -> Array:
        """One number for all rows, or a vector with one for each."""
        # Lists stay objects, so that mixing text or float32 into one converts nothing else.
        column = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
        if column.ndim > 1:
            raise InputError(f"{self.name} needs one value for each case, not {column.shape}.")
        parsed = np.empty(column.shape)
        for case, value in enumerate(column.flat):
            try:
                parsed.flat[case] = self.parse(value)
            except InputError as error:
                raise InputError(f"Case {case}: {error}" if column.size > 1 else error) from None
        return parsed


@dataclass(frozen=True)
class Field:
    """A condition with a value at each node or element of the grid, such as a mask of supports."""

    name: str
    default: float | Callable[[tuple[int, ...]], Array] = 0.0
    """For when the field is left out: the value everywhere, or a function of the field's shape."""
    low: float = 0.0
    high: float = 1.0
    mask: bool = False
    """Whether only 0 and 1 are accepted."""
    nodal: bool = False
    """Whether it has one more entry along each axis than a design."""
    axes: tuple[int, ...] | None = None
    """The design's axes in this field's order, if that is another."""

    def shape(self, grid: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(grid[axis] + self.nodal for axis in self.axes or range(len(grid)))

    def default_on(self, grid: tuple[int, ...]) -> Array | float:
        return self.default(self.shape(grid)) if callable(self.default) else self.default

    def parse_column(self, values: Any, grid: tuple[int, ...]) -> Array:
        """One array for all rows, or a stack with one for each."""
        shape = self.shape(grid)
        try:
            column = np.asarray(values, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"{self.name} is not an array of numbers: {error}") from error
        if shape not in (column.shape, column.shape[1:]):
            raise InputError(
                f"{self.name} has shape {column.shape}. Give {shape} for all cases, or one such "
                "array for each."
            )
        inside = (self.low <= column) & (column <= self.high)
        wrong = column[(column != 0) & (column != 1) if self.mask else ~inside]
        if len(wrong):
            allowed = "0 and 1" if self.mask else f"numbers in [{self.low:g}, {self.high:g}]"
            raise InputError(f"{self.name} must hold only {allowed}, not {wrong[0]:g}.")
        return column


class Conditions:
    """Named, read-only float64 columns. Its length is its number of rows.

    A scalar's column is (rows,), and a field's is (rows, *its shape).
    """

    def __init__(self, columns: Mapping[str, ArrayLike], checked: object = None, rows: int = 1):
        self._columns = {name: frozen(column) for name, column in columns.items()}
        self._rows = next(map(len, self._columns.values()), rows)  # a part may have no condition
        self.checked = checked
        """What `Spec.parse` held these columns to, so that it does so only once."""

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, name: str) -> Array:
        return self._columns[name]

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __repr__(self) -> str:
        return f"Conditions({len(self)} rows of {', '.join(self)})"

    def keys(self) -> tuple[str, ...]:
        return tuple(self._columns)

    def scalars(self) -> dict[str, Array]:
        return {name: column for name, column in self._columns.items() if column.ndim == 1}

    def matrix(self) -> Array:
        """(rows, scalar conditions), in the order of the spec."""
        return np.column_stack([np.empty((len(self), 0)), *self.scalars().values()])

    def arrays(self) -> list[Array]:
        """All that tells rows apart: the matrix of scalars, then each field."""
        return [self.matrix(), *(column for column in self._columns.values() if column.ndim > 1)]

    def rows(self) -> list[dict[str, Any]]:
        """One plain mapping for each row."""
        columns = [c.tolist() if c.ndim == 1 else c for c in self._columns.values()]
        return [
            dict(zip(self, row, strict=True))
            for _, *row in zip(range(len(self)), *columns, strict=True)
        ]

    def take(self, index: Any) -> "Conditions":
        """A copy of the rows at a slice or an array of positions."""
        rows = len(np.arange(len(self))[index])
        return Conditions({name: self[name][index] for name in self}, self.checked, rows)

    def ranges(self) -> dict[str, list[float]]:
        """The lowest and highest value of each scalar."""
        return {name: [column.min(), column.max()] for name, column in self.scalars().items()}


class Pairs:
    """Conditions with one design each."""

    def __init__(self, conditions: Conditions, designs: ArrayLike, index: Array | None = None):
        self.conditions = conditions
        self.designs = frozen(designs)
        self.index = None if index is None else np.array(index)
        """In a training batch, each row's position in the training pairs."""

    def __len__(self) -> int:
        return len(self.conditions)

    def arrays(self) -> list[Array]:
        """All that tells pairs apart."""
        return [*self.conditions.arrays(), self.designs]

    def take(self, index: Array) -> "Pairs":
        """A copy of the rows at the given positions."""
        return Pairs(self.conditions.take(index), self.designs[index], index)
