"""What a problem's designs and conditions look like, and the containers that hold them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from engiopt_flow.system.arrays import Array, frozen
from engiopt_flow.system.errors import InputError, unknown

Columns = Mapping[str, Any]
"""Conditions as callers give them: a number or a sequence of numbers for each name."""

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

    @property
    def allowed(self) -> str:
        if self.flag:
            return "true or false (1 or 0)"
        return f"a number in {'(' if self.low_excluded else '['}{self.low:g}, {self.high:g}]"

    def parse(self, value: Any) -> float:
        """One value, which may be text, as a number that the physics accepts."""
        try:
            if isinstance(value, np.float32 | np.float16):
                value = str(value)  # the decimal that was meant, not its binary neighbour
            number = float(_FLAGS.get(str(value).strip().lower(), value) if self.flag else value)
        except (TypeError, ValueError):
            number = np.nan
        inside = self.low <= number <= self.high and not (self.low_excluded and number == self.low)
        if not inside or (self.flag and number not in (0, 1)):
            shown = repr(str(value)) if isinstance(value, str) else value
            raise InputError(f"{self.name} must be {self.allowed}, not {shown}.")
        return number


class Conditions:
    """Named, read-only float64 columns. Its length is its number of rows."""

    def __init__(self, columns: Mapping[str, ArrayLike], checked: tuple[Condition, ...] = ()):
        self._columns = {name: frozen(column) for name, column in columns.items()}
        self.checked = checked
        """The definitions that `Spec.parse` held these columns to, so that it does so only once."""

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())))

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

    def matrix(self) -> Array:
        """(rows, conditions), in the order of the spec."""
        return np.column_stack(list(self._columns.values()))

    def rows(self) -> list[dict[str, float]]:
        """One plain mapping for each row."""
        return [dict(zip(self, row, strict=True)) for row in self.matrix().tolist()]

    def take(self, index: Any) -> "Conditions":
        """A copy of the rows at a slice or an array of positions."""
        return Conditions({name: self[name][index] for name in self}, self.checked)

    def nearest(self, queries: "Conditions") -> Array:
        """The position of the row nearest to each query, by Euclidean distance."""
        rows = self.matrix()
        # Rounding keeps round-off from breaking ties, which go to the earliest row.
        return np.array(
            [((rows - q) ** 2).sum(axis=1).round(12).argmin() for q in queries.matrix()]
        )


class Pairs:
    """Conditions with one design each."""

    def __init__(self, conditions: Conditions, designs: ArrayLike, index: Array | None = None):
        self.conditions = conditions
        self.designs = frozen(designs)
        self.index = None if index is None else np.array(index)
        """In a training batch, each row's position in the training pairs."""

    def __len__(self) -> int:
        return len(self.conditions)

    def take(self, index: Array) -> "Pairs":
        """A copy of the rows at the given positions."""
        return Pairs(self.conditions.take(index), self.designs[index], index)


@dataclass(frozen=True)
class Spec:
    """All that a generator may know of a problem. It holds no data and no physics."""

    name: str
    shape: tuple[int, ...]
    conditions: tuple[Condition, ...]
    bounds: tuple[float, float] = (0.0, 1.0)
    volume: str | None = None
    """The condition that limits the mean density, if one does."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(condition.name for condition in self.conditions)

    @property
    def spellings(self) -> dict[str, Condition]:
        """Each condition, under its name and its aliases."""
        return {name: item for item in self.conditions for name in (item.name, *item.aliases)}

    def condition(self, name: str) -> Condition:
        if name not in self.spellings:
            raise unknown(f"condition of {self.name}", name, self.names)
        return self.spellings[name]

    def parse(self, columns: Columns | Conditions | None, rows: int | None = None) -> Conditions:
        """Check a caller's conditions. Omitted ones take defaults, and single numbers repeat."""
        if (
            isinstance(columns, Conditions)
            and columns.checked == self.conditions
            and rows in (None, len(columns))
        ):
            return columns
        columns = {} if columns is None else columns
        if not hasattr(columns, "keys"):
            raise InputError(
                f"Conditions are columns by name, such as {{{self.names[0]!r}: [...]}}, "
                f"not a {type(columns).__name__}."
            )
        given: dict[str, Array] = {}
        for key in columns.keys():  # noqa: SIM118  (a DataFrame is welcome too)
            condition = self.condition(key)
            if condition.name in given:
                raise InputError(f"{condition.name} is given twice, once as {key}. Remove one.")
            given[condition.name] = _parse_column(condition, columns[key])
        lengths = {name: len(column) for name, column in given.items() if column.ndim}
        if rows is not None:
            lengths["designs"] = rows
        if len(set(lengths.values())) > 1:
            found = ", ".join(f"{name} has {length}" for name, length in lengths.items())
            raise InputError(f"Every case needs one value of each, but {found}.")
        count = next(iter(lengths.values()), 1)
        return Conditions(
            {c.name: np.broadcast_to(given.get(c.name, c.default), count) for c in self.conditions},
            self.conditions,
        )

    def check_designs(self, designs: Any, source: str = "The designs") -> Array:
        """Floating-point designs of the right shape, all finite. `source` starts each message."""
        try:
            array = np.asarray(designs)
            array = array if array.dtype in (np.float32, np.float64) else array.astype(np.float64)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{source} are not an array of numbers: {error}") from error
        if array.shape[1:] != self.shape:
            hint = ""
            if array.shape == self.shape:
                hint = " Pass a single design as design[None]."
            elif array.shape[:0:-1] == self.shape:
                hint = " They look transposed: swap the last two axes."
            elif array.shape[1:] == (np.prod(self.shape),):
                hint = " They look flattened: reshape them, in the order they were flattened in."
            expected = ", ".join(map(str, ("n", *self.shape)))
            raise InputError(
                f"{source} have shape {array.shape}, but {self.name} needs ({expected}).{hint}"
            )
        for case, design in enumerate(array):
            if not np.isfinite(design).all():
                raise InputError(
                    f"{source} hold NaN or infinity in case {case}. Every density must be finite."
                )
        return array


def parse_shape(text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    if not re.fullmatch(r"\d{1,9}([x×]\d{1,9})*", text.lower()):
        raise InputError(f"A shape is rows x columns, such as 100x200, not {text!r}.")
    return tuple(map(int, re.findall(r"\d+", text)))


def shape_text(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape))


def _parse_column(condition: Condition, values: Any) -> Array:
    # Lists stay objects, so that mixing text or float32 into one converts nothing else.
    column = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if column.ndim > 1:
        raise InputError(f"{condition.name} needs one value for each case, not {column.shape}.")
    parsed = np.empty(column.shape)
    for case, value in enumerate(column.flat):
        try:
            parsed.flat[case] = condition.parse(value)
        except InputError as error:
            raise InputError(f"Case {case}: {error}" if column.size > 1 else error) from None
    return parsed
