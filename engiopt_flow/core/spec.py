"""What a problem's designs and conditions look like."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from engiopt_flow.core.conditions import Columns, Condition, Conditions, Field
from engiopt_flow.core.symmetry import Mirror, Swap
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.errors import InputError, unknown

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Spec:
    """All that a generator may know of a problem. It holds no data and no physics."""

    name: str
    shape: tuple[int, ...]
    conditions: tuple[Condition, ...]
    bounds: tuple[float, float] = (0.0, 1.0)
    volume: str | None = None
    """The condition that limits the mean density, if one does."""
    fields: tuple[Field, ...] = ()
    symmetries: tuple[Mirror | Swap, ...] = ()
    """Applied in this order, so mirrors come before swaps."""
    fixed_volume: float | None = None
    """The limit on the mean density, where it is no condition."""
    solved: tuple[str, ...] = ()
    """The names of the fields that one solve of the uniform design gives."""

    def __post_init__(self) -> None:
        if self.fields and self.symmetries:
            raise InputError(
                f"The symmetries of {self.name} would not move its fields. Remove the symmetries."
            )

    @property
    def names(self) -> tuple[str, ...]:
        """The scalar conditions."""
        return tuple(condition.name for condition in self.conditions)

    @property
    def spellings(self) -> dict[str, Condition]:
        """Each condition, under its name and its aliases."""
        return {name: item for item in self.conditions for name in (item.name, *item.aliases)}

    def target_volumes(self, conditions: Conditions) -> Array | None:
        """Each row's limit on the mean density, if the problem has one."""
        if self.volume is not None:
            return conditions[self.volume]
        return None if self.fixed_volume is None else np.full(len(conditions), self.fixed_volume)

    def condition(self, name: str) -> Condition:
        if name not in self.spellings:
            known = [*self.names, *(field.name for field in self.fields)]
            raise unknown(f"condition of {self.name}", name, known)
        return self.spellings[name]

    def parse(self, columns: Columns | Conditions | None, rows: int | None = None) -> Conditions:
        """Check a caller's conditions. Omitted ones take defaults, and single numbers repeat."""
        checked = self.conditions, self.fields, self.fields and self.shape
        if (
            isinstance(columns, Conditions)
            and columns.checked == checked
            and rows in (None, len(columns))
        ):
            return columns
        columns = {} if columns is None else columns
        if not hasattr(columns, "keys"):
            raise InputError(
                "Conditions are columns by name, such as {'name': [...]}, "
                f"not a {type(columns).__name__}."
            )
        fields = {field.name: field for field in self.fields}
        shapes = dict.fromkeys(self.names, ()) | {n: f.shape(self.shape) for n, f in fields.items()}
        given: dict[str, Array] = {}
        for key in columns.keys():  # noqa: SIM118  (a DataFrame is welcome too)
            if key in fields:
                given[key] = fields[key].parse_column(columns[key], self.shape)
                continue
            condition = self.condition(key)
            if condition.name in given:
                raise InputError(f"{condition.name} is given twice, once as {key}. Remove one.")
            given[condition.name] = condition.parse_column(columns[key])
        lengths = {name: len(c) for name, c in given.items() if c.shape != shapes[name]}
        if rows is not None:
            lengths["designs"] = rows
        if len(set(lengths.values())) > 1:
            found = ", ".join(f"{name} has {length}" for name, length in lengths.items())
            raise InputError(f"Every case needs one value of each, but {found}.")
        count = next(iter(lengths.values()), len(columns) if isinstance(columns, Conditions) else 1)
        defaults = {item.name: item.default for item in self.conditions}
        values = (
            defaults
            | {name: field.default_on(self.shape) for name, field in fields.items()}
            | given
        )
        return Conditions(
            {name: np.broadcast_to(values[name], (count, *shapes[name])) for name in shapes},
            checked,
            count,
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
            elif array.shape[:-1] in (self.shape, self.shape[::-1]):
                hint = " The cases look stacked along the last axis: use moveaxis(designs, -1, 0)."
            elif array.shape[:0:-1] == self.shape:
                hint = " They look transposed: swap the second axis and the last."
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


def parse_shape(text: str) -> Shape:
    if not re.fullmatch(r"\d{1,9}([x×]\d{1,9})*", text.lower()):
        raise InputError(
            f"A shape is rows x columns, such as 100x200, or 32x32x16 in 3D, not {text!r}."
        )
    return tuple(map(int, re.findall(r"\d+", text)))


def shape_text(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape))
